//! Teams whose size is not known in advance, as the terminal and the log show them.

use super::*;
use crate::support::{model::Gate, terminal::Terminal};

const MAP: &str = "
name: batch
root_node: all
nodes:
  - {id: all, type: sequential, children: [each, editor]}
  - {id: each, type: map, over: 'file:items.json', children: [worker], max_concurrency: 4, on_failure: continue}
  - {id: worker, type: llm, instruction: Work.}
  - {id: editor, type: llm, instruction: Merge.}
";
const RUN_MAP: [&str; 6] = ["run", "Go", "--blueprint", "map.yaml", "--attach", "items.json"];

/// The item `bad` fails, and each item `slow` waits for the gate.
async fn map_model(gate: &Gate) -> Model {
    let gate = gate.clone();
    Model::start(move |request| {
        let text = request.user_text();
        match text.rsplit_once("<handoff:item").filter(|_| request.instruction() == "Work.") {
            Some((_, item)) if item.contains("bad") => Reply::error(400, "not this one"),
            Some((_, item)) if item.contains("slow") => Reply::text("Halfway").wait(&gate),
            _ => Reply::text("Done."),
        }
    })
    .await
}

/// The lines from the last time that the root was drawn as completed.
fn last_frame<'a>(written: &'a str, root: &str) -> Vec<&'a str> {
    written[written.rfind(&format!("✓ {root}")).unwrap()..].lines().collect()
}

#[tokio::test]
async fn a_map_takes_one_row_for_all_its_items() {
    let gate = Gate::default();
    let model = map_model(&gate).await;
    let items = [vec!["bad"], vec!["fine"; 37], vec!["slow"; 2]].concat();
    let setup = setup(&model).file("map.yaml", MAP).file("items.json", json!(items).to_string());

    let mut terminal = Terminal::open(&setup, &RUN_MAP);
    terminal.expect("37/40 items  1 failed").await;
    terminal.expect("×40  2 at once").await;
    terminal.expect("╭ worker[").await;
    gate.open();
    terminal.expect("└─ ✓ editor").await;
    let (code, written) = terminal.finish().await;

    assert_eq!(code, Some(0));
    let last_frame = last_frame(&written, "all");
    let rows = [" sequential", "39/40 items  1 failed", "✗ worker", "└─ ✓ editor"];
    assert!(last_frame.iter().zip(rows).all(|(line, part)| line.contains(part)), "{last_frame:#?}");
}

#[tokio::test]
async fn a_later_success_does_not_hide_a_failure() {
    let model = map_model(&Gate::default()).await;
    let one_by_one = MAP.replace("max_concurrency: 4", "max_concurrency: 1");
    let setup = setup(&model).file("map.yaml", one_by_one).file("items.json", r#"["bad", "fine"]"#);

    let (code, written) = Terminal::open(&setup, &RUN_MAP).finish().await;
    assert_eq!(code, Some(0));
    let worker = last_frame(&written, "all")[2];
    assert!(worker.contains("✗ worker") && worker.contains("status 400"), "{worker}");
}

#[tokio::test]
async fn the_log_names_each_item() {
    let model = map_model(&Gate::default()).await;
    let output = setup(&model).file("map.yaml", MAP).file("items.json", r#"["fine", "bad"]"#).cli(RUN_MAP).await;
    assert_eq!(output.answer(), "Done.\n");
    for line in ["each: has 2 items\n", "worker[1]: completed\n", "worker[2]: started\n", "worker[2]: failed: "] {
        assert!(output.stderr.contains(line), "{}", output.stderr);
    }
}

#[tokio::test]
async fn delegates_and_a_team_that_returns_stand_under_their_callers() {
    let nodes = json!([
        {"id": "lead", "type": "llm", "instruction": "Lead.", "delegates": ["helper"]},
        {"id": "helper", "type": "llm", "instruction": "Help."},
    ]);
    let team = json!({"name": "crew", "task": "Work.", "root_node": "lead", "nodes": nodes});
    let create = json!({"collection_id": "", "agents": [team], "handoff_to": "crew", "return_result": true});
    let task = json!({"node": "helper", "task": "Help me."});
    let model = Model::start(move |request| match (request.instruction(), request.round()) {
        ("Lead.", 0) => Reply::call("delegate", &task).and_call("delegate", &task),
        ("Lead." | "Help.", _) => Reply::text("A part."),
        (_, 0) => Reply::call("create_agents", &create),
        _ => Reply::text("The whole."),
    })
    .await;
    let setup = setup(&model);

    let (code, written) = Terminal::open(&setup, &["run", "Go"]).finish().await;
    assert!(code == Some(0) && written.ends_with("The whole.\r\n"), "{written}");
    let last_frame = last_frame(&written, "coordinator");
    assert!(last_frame[1].contains("↳ ✓ lead"), "{last_frame:#?}");
    assert!(last_frame[2].contains("  └─ ✓ helper delegate") && last_frame[2].ends_with("×2"), "{last_frame:#?}");

    let log = setup.cli(["run", "Go"]).await.stderr;
    assert!(log.contains("gave a task to crew\n") && !log.contains("round"), "{log}");
}
