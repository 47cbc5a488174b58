//! What later turns remember of earlier ones.

use serde_json::json;

use super::*;
use crate::support::{events::Event, postgres::Postgres};

#[tokio::test]
async fn a_node_sees_every_earlier_message_and_how_its_turn_ended() {
    let replies = [
        Reply::text("first answer"),
        Reply::error(400, "no credit"),
        Reply::text("half").and_hang(),
        Reply::text("ok"),
    ];
    let model = Model::script(replies).await;
    let server = Server::with_model(&model).await;
    server.run(in_session("first")).await;
    server.run(in_session("doomed")).await;
    let run = server.open(in_session("never mind")).await;
    model.wait_for(3).await;
    run.send(Cancel {});
    assert_eq!(run.finish().await.state(), RunState::Cancelled);
    server.run(in_session("last")).await;

    let request = model.request(3);
    assert_eq!(request.contents("user"), ["first", "doomed", "never mind", "last"]);
    let answers = request.contents("assistant");
    assert_eq!((answers[0], answers[2]), ("first answer", "(This turn was cancelled before I answered.)"));
    assert!(answers[1].starts_with("(This turn failed") && answers[1].contains("no credit"), "{answers:?}");
}

#[tokio::test]
async fn a_refund_is_remembered_among_many_searches_though_its_run_ran_out_of_budget() {
    let model = Model::start(|request| match request.index {
        0 => Reply::call("refund", json!({"order": 42})),
        1 => (0..60).fold(Reply::empty(), |reply, page| reply.and_call("search", json!({"page": page}))),
        _ => Reply::text("It was already refunded."),
    })
    .await;
    let mut server = Server::with_model(&model).await;
    let team = team_of([sequential("root", ["act", "reply"])], ["act", "reply"]);
    let first = StartRun {
        session_id: "s".into(),
        client_tools: vec![client_tool("refund", json!({})), client_tool("search", json!({}))],
        budget: Some(Budget { max_model_calls: Some(2), ..Default::default() }),
        attachments: vec![Attachment { name: "receipt.txt".into(), data: "paid".into(), ..Default::default() }],
        ..start(team, "Refund order 42")
    };
    let mut run = server.open(first).await;
    for _ in 0..61 {
        let call = run.tool_call().await;
        run.answer(
            &call.call_id,
            if call.name == "refund" { json!({"receipt": "R-7"}) } else { json!("x".repeat(5000)) },
        );
    }
    assert_eq!(run.finish().await.state(), RunState::BudgetExceeded);
    server.restart().await;
    server.run(in_session("try again")).await;

    let remembered = model.request(2).contents("user")[0].to_owned();
    assert!(
        remembered.starts_with("Refund order 42\n\n<handoff:files_attached_to_this_message>\nreceipt.txt\n"),
        "{remembered}"
    );
    assert!(remembered.contains(r#"refund({"order":42}) ran, and returned {"receipt":"R-7"}"#), "{remembered}");
    assert!(remembered.contains("and 37 more calls") && remembered.len() < 8000, "{remembered}");
}

#[tokio::test]
async fn calls_that_were_open_when_a_new_message_came_are_remembered_as_such() {
    let calls = Reply::call("ship", json!({"order": 1})).and_call("refund", json!({"order": 2}));
    let model = Model::script([calls, Reply::text("ok")]).await;
    let server = Server::with_model(&model).await;
    let client_tools = vec![client_tool("ship", json!({})), client_tool("refund", json!({}))];
    let events = server.run(StartRun { client_tools, require_approval: strings(["refund"]), ..in_session("go") }).await;
    assert!(matches!(events.all.last().unwrap().event, Some(Event::RunSuspended(_))));
    server.run(in_session("well?")).await;
    assert!(model.request(1).mentions(r#"ship({"order":1}) was started, and its outcome is unknown"#));
    assert!(model.request(1).mentions(r#"refund({"order":2}) was not run: it was still waiting for approval"#));
}

#[tokio::test]
async fn a_long_turn_is_cut_in_the_middle_and_the_rest_stays_on_both_stores() {
    let postgres = Postgres::shared();
    for store in ["memory".to_owned(), postgres.database()] {
        let long = |name: &str, size: usize| format!("{name} starts \0{} {name} ends", "文x".repeat(size / 4));
        let (message, answer) = (long("message", 300_000), long("answer", 70_000));
        let model = Model::script(["noted", "read", &answer, "ok"].map(Reply::text)).await;
        let server = Server::setup().model(&model).env("HANDOFF_STORE", store).start().await;
        for message in ["My name is Ada.", &message, "Write an essay.", "Make that shorter."] {
            server.run(in_session(message)).await;
        }
        let request = model.request(3);
        let (asked, answered) = (request.contents("user"), request.contents("assistant"));
        assert_eq!([asked[0], answered[1], asked[2]], ["My name is Ada.", "read", "Write an essay."]);
        for (name, whole, cut) in [("message", &message, asked[1]), ("answer", &answer, answered[2])] {
            let (start, rest) = cut.split_once("\n[… ").unwrap();
            let (count, end) = rest.split_once(" bytes are left out here …]\n").unwrap();
            assert!(whole.starts_with(start) && whole.ends_with(end) && end.len() > 4000, "{name}");
            assert_eq!(start.len() + count.parse::<usize>().unwrap() + end.len(), whole.len());
        }
        assert!(asked[1].len() + answered[2].len() <= 66_000);
    }
}

#[tokio::test]
async fn a_history_replaces_the_stored_conversation_for_one_run_within_the_same_limit() {
    let model = Model::start(|request| Reply::text(format!("answer {}", request.index))).await;
    let server = Server::with_model(&model).await;
    server.run(in_session("stored")).await;
    let said = |role: Role, text: &str| HistoryMessage { role: role.into(), text: text.into() };
    let messages = vec![said(Role::User, "kept elsewhere"), said(Role::Assistant, &"long ".repeat(20_000))];
    server.run(StartRun { history: Some(History { messages }), ..in_session("second") }).await;
    server.run(StartRun { history: Some(History::default()), ..in_session("third") }).await;
    server.run(in_session("fourth")).await;
    assert_eq!(model.request(1).contents("user"), ["kept elsewhere", "second"]);
    assert!(model.request(1).contents("assistant")[0].contains("bytes are left out here"));
    assert_eq!(model.request(2).contents("user"), ["third"]);
    assert_eq!(model.request(3).contents("user"), ["stored", "second", "third", "fourth"]);
}

#[tokio::test]
async fn prompts_take_the_newest_turns_that_fit_and_say_that_there_were_more() {
    let model = Model::start(|_| Reply::text("a".repeat(30))).await;
    let server = Server::setup().model(&model).env("HANDOFF_MAX_HISTORY_BYTES", "100").start().await;
    for turn in 0..5 {
        server.run(in_session(&format!("question {turn}"))).await;
    }
    let request = model.request(4);
    let oldest = "<handoff:note>\nOlder turns of this conversation are left out.\n</handoff:note>\n\nquestion 2";
    assert_eq!(request.contents("user"), [oldest, "question 3", "question 4"]);
}
