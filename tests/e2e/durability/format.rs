//! Stores that earlier releases wrote must go on working.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::*;
use crate::support::Model;

const TABLE: &str = "city,people\nOslo,717710\n";

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/stores/format-1.db")
}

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
    let setup = Server::setup().model(&model).envs(forever).file("store.db", std::fs::read(fixture()).unwrap());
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

/// Only for a format that has not been released: a released one's file never changes.
#[tokio::test]
#[ignore = "it overwrites a file in tests/data"]
async fn rebuild_the_fixture() {
    let model = Model::start(reply).await;
    let skill = "---\nname: greeting\ndescription: How to greet.\n---\nAlways say ahoy.\n";
    let setup = Server::setup().model(&model).file("skills/greeting/SKILL.md", skill).flag("--skills-dir", "skills");
    let mut server = setup.start().await;
    let collect = CollectResourcesRequest { session_id: "s".into(), ..Default::default() };
    let collection_id = server.client().collect_resources(collect).await.unwrap().into_inner().collection_id;
    let agents = vec![team([
        workflow("flow", [edge("START", "draft"), edge("draft", "rounds")]),
        llm("draft", "Draft.").with_llm(|llm| llm.resources = strings(["local:greeting"])),
        looped("rounds", ["check"], 1),
        llm("check", "Check."),
    ])];
    let create = CreateAgentsRequest { session_id: "s".into(), collection_id, agents, handoff_to: "team".into() };
    server.client().create_agents(create).await.unwrap();
    let run = |id: &str, message| StartRun { run_id: id.into(), ..start_agent("s", "team", message) };
    server.run(attach("cities.csv", TABLE, run("finished", "first message"))).await.output();
    assert_eq!(server.run(with_ask(run("waiting", "second message"))).await.state(), RunState::Suspended);
    server.signal(Signal::TERM);
    server.exited().await;

    // The collection goes, as it would within the hour, because it names the folder of skills. Small pages keep the
    // file small.
    let store = rusqlite::Connection::open(server.setup.path("store.db")).unwrap();
    store
        .execute_batch("DELETE FROM collections; PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")
        .unwrap();
    std::fs::create_dir_all(fixture().parent().unwrap()).unwrap();
    std::fs::write(fixture(), std::fs::read(server.setup.path("store.db")).unwrap()).unwrap();
}
