use super::*;
use crate::support::{model::Gate, terminal::Terminal};

#[tokio::test]
async fn the_tree_shows_states_tokens_and_text_but_obeys_no_escape() {
    let gate = Gate::default();
    let hostile = "Look \u{1b}]0;title\u{7}\u{9b}2J\u{202e} here";
    let last = Reply::text(hostile).wait(&gate).and_text(", and done.");
    let model = Model::script([Reply::text("Not a fault.").usage(1200, 34), last]).await;
    let setup = setup(&model).file("team.yaml", SUPPORT_TEAM);

    let mut terminal = Terminal::open(&setup, &["run", "Thanks!", "--blueprint", "team.yaml"]);
    for part in ["├─ ✓ triage", "1234 tok", "│  ├─ ○ draft", "╭ reply", "│ Look \\u{1b}]0;title"] {
        terminal.expect(part).await;
    }
    gate.open();
    terminal.expect("└─ ✓ reply").await;

    let (code, written) = terminal.finish().await;
    assert_eq!(code, Some(0));
    assert!(written.ends_with("\\u{202e} here, and done.\r\n"), "{written}");
    assert!(!written.contains(['\u{7}', '\u{9b}', '\u{202e}']) && !written.contains("\u{1b}]"), "{written:?}");
}

#[tokio::test]
async fn approvals_are_asked_and_what_was_typed_ahead_answers_none() {
    let gate = Gate::default();
    let model = Model::script([load_skill().wait(&gate), load_skill(), load_skill(), Reply::text("Done.")]).await;
    let setup = with_skill(setup(&model)).env("HANDOFF_REQUIRE_APPROVAL", "load_skill");

    let mut terminal = Terminal::open(&setup, &["run", "Go", "--blueprint", "noter.yaml"]);
    model.wait_for(1).await;
    terminal.type_in("yes\n").await;
    terminal.expect("yes\r\n").await;
    gate.open();
    for answer in ["not that one\n", "\n", "Y\n"] {
        terminal.expect("a wants to call load_skill\r\n  skill_name: \"notes\"\r\nAllow it?").await;
        terminal.type_in(answer).await;
    }
    let (code, written) = terminal.finish().await;
    assert_eq!(code, Some(0));
    assert!(!written.contains("refuse] \r\u{1b}"), "the tree was drawn over a question: {written:?}");

    for (index, words) in ["not that one", "the user said no", "The skill's body."].into_iter().enumerate() {
        let result = model.request(index + 1).tool_results().remove(0);
        assert!(result.to_string().contains(words), "{result}");
    }
}

#[tokio::test]
async fn ctrl_c_at_a_question_cancels_the_run() {
    let model = Model::script([load_skill()]).await;
    let setup = with_skill(setup(&model));
    let mut terminal =
        Terminal::open(&setup, &["run", "Go", "--blueprint", "noter.yaml", "--require-approval", "load_skill"]);
    terminal.expect("Allow it?").await;
    terminal.type_in("\u{3}").await;
    terminal.expect("the run was cancelled").await;
    assert_eq!((terminal.finish().await.0, model.count()), (Some(130), 1));
}
