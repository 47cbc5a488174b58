//! Writes the stores in `tests/data/stores` with a released binary.

use std::{fs, process::Command};

use rustix::process::Signal;

use super::{cases, fixture};
use crate::{
    durability::{database::Database, ledger::Ledger, *},
    support::{Model, events::events_of},
};

/// Pieces of JSON, by the table and column that must have them. Together they are every stored variant.
const VARIANTS: &[(&str, &str, &str)] = &[
    (
        "journal",
        "records",
        r#"{"run_started" ,{"handoff" "node_started" ,{"text" {"reasoning" "retrying" "tool_call" "tool_result"
        "approval_request" "artifact" "node_finished" "run_suspended" "run_finished" "spent" "reply" "rested"
        "answer":{"result" "answer":{"decision" "steer":"exit_loop" "steer":{"route" "steer":{"handoff"
        "ending":{"completed" "ending":{"failed" "ending":"cancelled" "ending":"skipped" "in_text" "in_call"
        {"Ok" {"Err" "echo" "extra_content" {"skill" {"knowledge_base" {"tool" "python":[{"#,
    ),
    (
        "runs",
        "request",
        r#"{"llm" {"sequential" {"parallel" {"loop" {"workflow" "continue" "always" "when":{"routes" "default"
        {"user" {"assistant" "team":null"#,
    ),
    ("agents", "payload", r#""on_failure":"fail""#),
    ("inbox", "message", r#""watching" "listening" "answering" "left" {"answer" "cancel""#),
    ("collections", "payload", r#""kind":"skill" "kind":"knowledge_base" "kind":"tool""#),
    ("collections", "spent_result", r#""created" "failed" "problems":[{ "warnings":[{"#),
];

#[tokio::test]
#[ignore = "it overwrites files in tests/data, and needs HANDOFF_RELEASED_BINARY"]
async fn write_the_released_stores() {
    let setup = Server::setup();
    let database = Database::sqlite(&setup);
    fill(setup.clone(), &database).await;
    // Small pages keep the file small.
    database.execute("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM");
    fs::write(fixture("0.1.0.db"), fs::read(setup.path("store.db")).unwrap()).unwrap();

    let database = Database::postgres();
    fill(Server::setup(), &database).await;
    let Database::Postgres(url) = &database else { unreachable!() };
    let mut dump = Command::new("pg_dump");
    let dump = dump.args(["--no-owner", "--inserts", url]).env("PGOPTIONS", "-c bytea_output=escape").output().unwrap();
    assert!(dump.status.success(), "{dump:?}");
    // What is dropped differs between versions of PostgreSQL.
    let is_kept = |line: &&str| !line.is_empty() && !["--", "\\", "SET "].iter().any(|start| line.starts_with(start));
    let dump = String::from_utf8(dump.stdout).unwrap();
    fs::write(fixture("0.1.0.sql"), dump.lines().filter(is_kept).collect::<Vec<_>>().join("\n") + "\n").unwrap();
}

async fn fill(setup: crate::support::server::Setup, database: &Database) {
    let binary = std::env::var_os("HANDOFF_RELEASED_BINARY").expect("set HANDOFF_RELEASED_BINARY to its path");
    let (model, ledger) = (Model::start(cases::reply).await, Ledger::start().await);
    let skill = "---\nname: greeting\ndescription: How to greet.\n---\nAlways say ahoy.\n";
    let setup = cases::setup(database.serve(setup), &model, &ledger)
        .program(binary.into())
        .file("skills/greeting/SKILL.md", skill)
        .flag("--skills-dir", "skills")
        .env("HANDOFF_LEASE_TIME", "1h");
    let mut server = setup.clone().start().await;

    for case in cases::suspended().into_iter().chain(cases::deep()) {
        suspend(&server, case.start).await;
    }
    for (start, code) in cases::finished() {
        assert_eq!(server.run(start).await.finished().error.as_ref().map(Error::code), code);
    }
    let collect = CollectResourcesRequest { session_id: "created".into(), ..Default::default() };
    let collection_id = server.client().collect_resources(collect).await.unwrap().into_inner().collection_id;
    server.client().create_agents(cases::creation(collection_id)).await.unwrap();

    suspend(&server, cases::waiting("cancelled")).await;
    server
        .client()
        .cancel_run(CancelRunRequest { session_id: "cancelled".into(), ..Default::default() })
        .await
        .unwrap();
    suspend(&server, cases::waiting("damaged")).await;
    database.execute("UPDATE runs SET request = substr(request, 1, 9) WHERE key = (SELECT MAX(key) FROM runs)");
    assert_eq!(server.run(from_start("damaged")).await.error().code(), ErrorCode::Internal);
    suspend(&server, with_ask(named("tool-gone", start(agent_with("Ask.", Ledger::bind), "go")))).await;
    let mut without_tools = setup.clone().unset("HANDOFF_MCP_CONFIG").start().await;
    assert_eq!(without_tools.run(from_start("tool-gone")).await.error().code(), ErrorCode::ResourceUnavailable);

    let mut drained = without_tools.open(cases::waiting("drained")).await;
    drained.tool_call().await;
    without_tools.signal(Signal::TERM);
    without_tools.exited().await;
    fill_inbox(&mut server, database).await;

    // Leases would outlast the servers, and the folder of skills means nothing on another machine.
    database.execute("DELETE FROM processes");
    database.replace("collections", "payload", setup.path("skills").to_str().unwrap(), "/skills");
    for (table, column, pieces) in VARIANTS {
        for piece in pieces.split_whitespace() {
            assert!(database.count(table, column, piece) > 0, "{table}.{column} lacks {piece}");
        }
    }
}

/// Starts a run, and answers only the questions whose item says how.
async fn suspend(server: &Server, start: StartRun) {
    let mut events = server.run(start).await;
    let resume = events.resume();
    loop {
        assert_eq!(events.state(), RunState::Suspended, "{events:#?}");
        let after_sequence = events.last_sequence();
        let open = &events_of!(events, RunSuspended)[0].call_ids[0];
        let asked =
            events_of!(events, ApprovalRequest).into_iter().map(|asked| (&asked.call_id, &asked.arguments_json));
        let called = events.tool_calls().into_iter().map(|call| (&call.call_id, &call.arguments_json));
        let (call_id, arguments) = asked.chain(called).find(|(id, _)| *id == open).unwrap();
        let call_id = call_id.clone();
        let answer: run_handoff_request::Request = match arguments.as_str() {
            r#"{"item":"approved"}"# => Approval { call_id, approved: true, ..Default::default() }.into(),
            r#"{"item":"refused"}"# => Approval { call_id, reason: "too dear".into(), ..Default::default() }.into(),
            r#"{"item":"answered"}"# => ToolResult { call_id, result_json: "7".into(), ..Default::default() }.into(),
            _ => return,
        };
        let mut run = server.open(ResumeRun { after_sequence, ..resume.clone() }).await;
        run.send(answer);
        run.close_requests();
        events = run.finish().await;
    }
}

/// Freezes the holder of two runs, so that what another server posts for them stays in the inbox. Both servers end.
async fn fill_inbox(holder: &mut Server, database: &Database) {
    let other = holder.setup.clone().start().await;
    let mut answered = holder.open(cases::waiting("answer-posted")).await;
    let mut cancelled = holder.open(cases::waiting("cancel-posted")).await;
    let (call, _) = tokio::join!(answered.tool_call(), cancelled.tool_call());
    holder.signal(Signal::STOP);

    let posted = async |piece| eventually(piece, async || database.count("inbox", "message", piece) > 0).await;
    let watcher = other.open(watch("answer-posted")).await;
    posted("watching").await;
    drop(watcher);
    posted("left").await;
    let mut listener = other.open(from_start("answer-posted")).await;
    posted("answering").await;
    listener.answer(&call.call_id, json!("posted"));
    listener.close_requests();
    posted("listening").await;
    let canceller = other.open(from_start("cancel-posted")).await;
    canceller.send(Cancel::default());
    posted("cancel").await;
    drop(other);
    holder.kill();
}
