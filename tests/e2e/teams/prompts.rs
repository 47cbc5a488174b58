use serde_json::json;

use super::*;

fn in_session(message: &str) -> StartRun {
    StartRun { session_id: "s".into(), ..start(agent("Answer."), message) }
}

#[tokio::test]
async fn a_single_node_sees_the_message_and_the_conversation() {
    let model =
        Model::script([Reply::text("first answer"), Reply::error(400, "no"), Reply::text("third answer")]).await;
    let server = Server::with_model(&model).await;
    for message in ["first question", "doomed question", "third question"] {
        server.run(in_session(message)).await;
    }
    let request = model.request(2);
    assert_eq!(request.system(), "Answer.\n\nYour task:\nDo the job.");
    assert_eq!(request.roles(), ["system", "user", "assistant", "user"]);
    assert_eq!(request.contents("user"), ["first question", "third question"]);
    assert_eq!(request.contents("assistant"), ["first answer"]);
    assert!(request.body.get("tools").is_none());
}

#[tokio::test]
async fn a_cancelled_run_keeps_its_message() {
    let model = Model::script([Reply::text("half").and_hang(), Reply::text("ok")]).await;
    let server = Server::with_model(&model).await;
    let run = server.open(in_session("never mind")).await;
    model.wait_for(1).await;
    run.send(Cancel {});
    assert_eq!(run.finish().await.state(), RunState::Cancelled);
    server.run(in_session("again")).await;
    assert!(model.request(1).mentions("never mind") && !model.request(1).mentions("half"));
}

#[tokio::test]
async fn braces_mean_nothing() {
    let text = "{name} {{name}} ${HOME} /u/{id} {中文} {artifact.x} {name?} {MODEL_AGENT_API_KEY}";
    let model = Model::start(|_| Reply::text("ok")).await;
    let server = Server::with_model(&model).await;
    let events = server.run(StartRun { task: Some(text.into()), ..start(agent(text), text) }).await;
    assert_eq!(events.output(), "ok");
    assert_eq!(model.request(0).system(), format!("{text}\n\nYour task:\n{text}"));
    assert_eq!(model.request(0).user_text(), text);
}

#[tokio::test]
async fn a_history_replaces_the_stored_conversation_for_one_run() {
    let model = Model::start(|request| Reply::text(format!("answer {}", request.index))).await;
    let server = Server::with_model(&model).await;
    server.run(in_session("stored")).await;
    let said = |role: Role, text: &str| HistoryMessage { role: role.into(), text: text.into() };
    let messages = vec![said(Role::User, "kept elsewhere"), said(Role::Assistant, "noted")];
    server.run(StartRun { history: Some(History { messages }), ..in_session("second") }).await;
    server.run(StartRun { history: Some(History::default()), ..in_session("third") }).await;
    server.run(in_session("fourth")).await;
    assert_eq!(model.request(1).contents("user"), ["kept elsewhere", "second"]);
    assert_eq!(model.request(2).contents("user"), ["third"]);
    assert_eq!(model.request(3).contents("user"), ["stored", "second", "third", "fourth"]);
}

#[tokio::test]
async fn prompts_take_the_newest_whole_turns_that_fit() {
    let model = Model::start(|_| Reply::text("a".repeat(30))).await;
    let server = Server::setup().model(&model).env("HANDOFF_MAX_HISTORY_BYTES", "100").start().await;
    for turn in 0..5 {
        server.run(in_session(&format!("question {turn}"))).await;
    }
    assert_eq!(model.request(4).contents("user"), ["question 2", "question 3", "question 4"]);
    assert_eq!(model.request(4).roles()[1], "user");
}

#[tokio::test]
async fn a_prompt_that_is_too_long_is_shortened_once() {
    let too_long = || Reply::error(400, "This model's maximum context length is 4096 tokens");
    let model =
        Model::script([Reply::text("old answer"), too_long(), Reply::text("fits"), too_long(), too_long()]).await;
    let server = Server::with_model(&model).await;
    server.run(in_session("old question")).await;
    assert_eq!(server.run(in_session("new question")).await.output(), "fits");
    assert!(model.request(1).mentions("old answer"));
    assert_eq!(model.request(2).contents("user"), ["new question"]);

    let events = server.run(in_session("last question")).await;
    assert_eq!(events.error().code(), ErrorCode::ContextTooLong);
    assert!(events.error().message.contains("4096 tokens"));
    assert_eq!(model.count(), 5);
}

#[tokio::test]
async fn a_node_is_told_of_the_files_under_their_real_names() {
    let model = Model::start(|_| Reply::text("ok")).await;
    let server = Server::with_model(&model).await;
    let attachments = vec![Attachment { name: "sales.csv".into(), data: "a,b".into(), ..Default::default() }];
    server.run(StartRun { attachments: attachments.clone(), ..in_session("one") }).await;
    let events = server.run(StartRun { attachments, ..in_session("two") }).await;
    let announced = crate::support::events::events_of!(events, Artifact);
    let (name, path, media_type) = ("sales-2.csv".into(), "sales.csv".into(), "text/csv".into());
    assert_eq!(announced, [&Artifact { name, path, media_type, size: 3, is_result: false }]);
    assert!(model.request(1).mentions("\nsales.csv (3 B; attached to the current message; shown above)\n"));
}

#[tokio::test]
async fn a_node_sees_no_other_nodes_instruction_or_tool_traffic() {
    let model = Model::start(|request| match (request.instruction(), request.round()) {
        ("secret method", 0) => Reply::text("a remark").and_call("missing_tool", json!({"private": "argument"})),
        ("secret method", _) => Reply::text("the finding"),
        _ => Reply::text("done"),
    })
    .await;
    run(&model, team([sequential("root", ["a", "b"]), llm("a", "secret method"), leaf("b")])).await;
    let request = &model.requests_of("b")[0];
    assert_eq!(request.roles(), ["system", "user"]);
    assert_eq!(request.user_text(), "go\n\n[Output of a]\nthe finding");
    assert!(!request.mentions("secret method"));
}
