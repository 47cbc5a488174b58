//! `format-1.db` has one session of two turns, whose second run sees the first.

use super::{cases::TABLE, fixture};
use crate::{durability::*, support::Model};

fn reply(request: &Request) -> Reply {
    match (request.instruction(), request.tool_results().as_slice()) {
        ("Draft.", []) => Reply::call("load_skill", json!({"skill_name": "greeting"})),
        ("Draft.", [skill]) => Reply::chunks(["draft ", if skill.to_string().contains("ahoy") { "ahoy" } else { "?" }]),
        _ if request.tool_names().contains(&"ask") => ask_and_tell(request),
        _ => Reply::text("checked"),
    }
}

#[tokio::test]
async fn a_store_of_format_1_opens_and_its_run_resumes() {
    let model = Model::start(reply).await;
    let forever = [("HANDOFF_SESSION_RETENTION", "90years"), ("HANDOFF_EVENT_RETENTION", "90years")];
    let setup =
        Server::setup().model(&model).envs(forever).file("store.db", std::fs::read(fixture("format-1.db")).unwrap());
    let server = setup.start().await;

    let session = get_session(server.client(), "s").await.unwrap();
    let runs: Vec<_> = session.runs.iter().map(|run| (run.run_id.as_str(), run.state(), run.output.as_str())).collect();
    assert_eq!(runs, [("waiting", RunState::Suspended, ""), ("finished", RunState::Completed, "checked")]);
    assert_eq!(session.agents[0].name, "team");
    assert_eq!(artifact(server.client(), "s", "cities.csv").await, TABLE.as_bytes());
    let finished = server.run(ResumeRun { run_id: "finished".into(), ..from_start("s") }).await;
    assert_eq!((finished.text().as_str(), finished.usage().model_calls), ("draft ahoychecked", 3));

    let mut resumed = server.open(from_start("s")).await;
    let call = resumed.until(|event| matches!(event, Event::ToolCall(call) if call.client)).await;
    let Some(Event::ToolCall(call)) = call.event else { unreachable!() };
    resumed.answer(&call.call_id, json!(7));
    assert_eq!(resumed.finish().await.output(), "told 7");
    assert_eq!(model.count(), 1);
    assert!(
        ["first message", "checked", "second message", "draft ahoy"].iter().all(|text| model.request(0).mentions(text))
    );

    // This server has no folder of skills, so the agent's skill comes from the store.
    assert_eq!(server.run(start_agent("s", "team", "again")).await.node("draft").output, "draft ahoy");
}
