//! Paging, retention, caps and backups, as callers see them.

use std::fs;

use tonic::Code;

use super::{database::Database, *};
use crate::support::{
    Model,
    postgres::{Postgres, psql},
};

pub fn say(session: &str, message: &str) -> StartRun {
    StartRun { session_id: session.into(), ..start(agent("Say."), message) }
}

pub async fn delete(server: &Server, session: &str) {
    server.client().delete_session(DeleteSessionRequest { session_id: session.into() }).await.unwrap();
}

#[tokio::test]
async fn pages_list_each_run_once_even_while_runs_are_added() {
    let model = Model::start(|_| Reply::text("ok")).await;
    let server = Server::with_model(&model).await;
    for message in 1..=5 {
        server.run(attach("a.txt", "text", say("s", &message.to_string()))).await.output();
    }
    let mut request = GetSessionRequest { session_id: "s".into(), page_size: 2, page_token: String::new() };
    let mut pages = Vec::new();
    loop {
        let page = server.client().get_session(request.clone()).await.unwrap().into_inner();
        pages.push((page.runs.iter().map(|run| run.message.as_str()).collect::<String>(), page.artifacts.len()));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
        server.run(say("s", "later")).await.output();
    }
    assert_eq!(pages, [("54".into(), 5), ("32".into(), 0), ("1".into(), 0)]);
    request.page_token = "not a token".into();
    assert_eq!(server.client().get_session(request).await.unwrap_err().code(), Code::InvalidArgument);
}

/// PostgreSQL plans a statement while the tables are small, and keeps the plan as they grow.
#[tokio::test]
async fn turns_of_a_long_session_read_few_of_its_runs_whatever_the_planner_believed() {
    const PAST_RUNS: usize = 30_000;
    let add_runs = |session: &str, count: usize| {
        format!(
            "INSERT INTO runs (session, id, request_digest, state, detached, attempt, started, journal_bytes,
                message_bytes, turn_bytes, message, request)
             SELECT {session}, int4send(n), '', 2, 0, 0, 0, 0, 100, 100, 'old', '' FROM generate_series(1, {count}) n"
        )
    };
    let model = Model::start(|_| Reply::text("ok")).await;
    for beliefs in ["SELECT 1".to_owned(), "VACUUM ANALYZE".to_owned(), add_runs("-n", 500) + "; ANALYZE"] {
        let url = Postgres::shared().database();
        let settings = [("HANDOFF_STORE", url.as_str()), ("HANDOFF_MAX_HISTORY_BYTES", "1KiB")];
        let mut server = Server::setup().model(&model).envs(settings).start().await;
        psql(&url, "ALTER TABLE runs SET (autovacuum_enabled = off)");
        psql(&url, &beliefs);
        for turn in 0..20 {
            if turn == 10 {
                psql(&url, &add_runs("(SELECT key FROM sessions)", PAST_RUNS));
            }
            server.run(StartRun { run_id: format!("run-{turn}"), ..say("s", "go") }).await.output();
        }
        // A connection reports its counts when it ends.
        server.kill();
        let others =
            "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        eventually("the connections to end", async || psql(&url, others) == "0").await;
        let read = "SELECT seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'runs')
            FROM pg_stat_user_tables WHERE relname = 'runs'";
        let read: usize = psql(&url, read).parse().unwrap();
        assert!((100..PAST_RUNS / 2).contains(&read), "{read} rows were read after {beliefs}");
    }
}

#[tokio::test]
async fn events_expire_before_their_session_does() {
    let model = Model::start(|_| Reply::text("an answer")).await;
    let setup = Server::setup().model(&model).env("HANDOFF_SWEEP_INTERVAL", "50ms");
    let mut server = setup.clone().env("HANDOFF_EVENT_RETENTION", "500ms").start().await;
    server.run(say("s", "first")).await.output();
    eventually("the events to expire", async || {
        server.run(from_start("s")).await.status.is_some_and(|status| status.code() == Code::OutOfRange)
    })
    .await;
    assert_eq!(get_session(server.client(), "s").await.unwrap().runs[0].output, "an answer");
    server.run(say("s", "second")).await.output();
    assert_eq!(model.request(1).contents("assistant"), ["an answer"]);

    server.setup = setup.env("HANDOFF_SESSION_RETENTION", "100ms");
    server.restart().await;
    eventually("the session to expire", async || {
        get_session(server.client(), "s").await.is_err_and(|status| status.code() == Code::NotFound)
    })
    .await;
}

#[tokio::test]
async fn a_full_tenant_is_refused_until_it_deletes_and_the_file_shrinks_again() {
    const MEGABYTE: usize = 1_000_000;
    let model = Model::start(|_| Reply::text("ok")).await;
    let limits = [("HANDOFF_MAX_TENANT_BYTES", "3MB"), ("HANDOFF_SWEEP_INTERVAL", "50ms")];
    let server = Server::setup().model(&model).envs(limits).start().await;
    let upload = |session| attach("data.bin", vec![7; 2 * MEGABYTE], say(session, "keep this"));
    let size = || ["store.db", "store.db-wal"].map(|name| server.setup.path(name).metadata().unwrap().len() as usize);
    for _ in 0..3 {
        server.run(upload("first")).await.output();
        let refused = server.run(upload("second")).await;
        assert_eq!(refused.refusal().code(), Code::ResourceExhausted);
        assert!(refused.refusal().message().contains("HANDOFF_MAX_TENANT_BYTES"));
        assert!(size().iter().sum::<usize>() > 2 * MEGABYTE);
        delete(&server, "first").await;
        eventually("the file to shrink", async || size().iter().sum::<usize>() < MEGABYTE).await;
    }
}

#[tokio::test]
async fn a_run_of_megabytes_is_whole_after_a_kill() {
    let text = |word: &str| (0..200_000).map(|number| format!("{word}{number}")).collect::<String>();
    let (message, first, second) = (text("m"), text("f"), text("s"));
    let model = Model::script([Reply::text(&first), Reply::hang(), Reply::text(&second)]).await;
    let mut server = Server::with_model(&model).await;
    let team = team([sequential("root", ["first", "second"]), llm("first", "First."), llm("second", "Second.")]);
    let run = server.open(attach("data.bin", text("d"), named("s", start(team, &message)))).await;
    let interrupted = model.wait_for(2).await;
    server.kill();
    run.finish().await;
    server.restart().await;

    let resumed = server.run(ResumeRun { session_id: "s".into(), ..Default::default() }).await;
    assert!(resumed.output() == second && resumed.node("first").output == first);
    assert!(model.count() == 3 && model.request(2).messages() == interrupted.messages());
    assert!(interrupted.mentions(&message));
    let stored = get_session(server.client(), "s").await.unwrap().runs.remove(0);
    assert!(stored.message == message && stored.output == second);
    assert!(artifact(server.client(), "s", "data.bin").await == text("d").as_bytes());
}

#[tokio::test]
async fn a_server_refuses_to_start_on_a_file_that_is_no_store() {
    let setup = Server::setup().file("store.db", "my notes\n".repeat(1000));
    let logs = setup.clone().try_start().await.err().unwrap();
    assert!(logs.contains("store.db") && logs.contains("corrupt"), "{logs}");
    assert_eq!(fs::read_to_string(setup.path("store.db")).unwrap(), "my notes\n".repeat(1000));
}

#[tokio::test]
async fn a_backup_of_a_live_store_can_be_served() {
    let model = Model::start(ask_and_tell).await;
    let server = Server::with_model(&model).await;
    let mut run = server.open(with_ask(start(agent("Ask."), "go"))).await;
    let call = run.tool_call().await;
    let restored = Server::setup().model(&model).env("HANDOFF_LEASE_TIME", "1h");
    let live = rusqlite::Connection::open(server.setup.path("store.db")).unwrap();
    live.execute("VACUUM INTO ?1", [restored.path("store.db").to_str().unwrap()]).unwrap();

    let restored = restored.start().await;
    let resumed = restored.open(run.resume()).await;
    resumed.answer(&call.call_id, json!(1));
    assert_eq!(resumed.finish().await.output(), "told 1");
}

#[tokio::test]
async fn client_results_stop_near_the_tenants_cap() {
    let answer_all = async |result_bytes: usize| {
        let calls = (0..10).fold(Reply::empty(), |reply, _| reply.and_call("ask", "{}"));
        let model = Model::script([calls, Reply::text("done")]).await;
        let server = Server::setup().model(&model).env("HANDOFF_MAX_TENANT_BYTES", "5MiB").start().await;
        let mut run = server.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
        for _ in 0..10 {
            run.tool_call().await;
        }
        for call in run.tool_calls() {
            run.answer(&call.call_id, json!("x".repeat(result_bytes)));
        }
        let events = run.finish().await;
        let stored = Database::sqlite(&server.setup).number("SELECT SUM(length(records)) FROM journal");
        assert!(stored < 6 << 20, "{stored} bytes are stored");
        (model, server, events)
    };
    // Each of these would fit by itself.
    answer_all(1 << 20).await;

    let (_model, server, refused) = answer_all(10 << 20).await;
    assert_eq!(refused.refusal().code(), Code::ResourceExhausted);
    assert!(refused.refusal().message().contains("HANDOFF_MAX_TENANT_BYTES"));
    let resumed = server.open(refused.resume()).await;
    for call in refused.tool_calls() {
        resumed.answer(&call.call_id, json!("short"));
    }
    assert_eq!(resumed.finish().await.output(), "done");
}

#[tokio::test]
async fn a_growing_journal_ends_its_run_near_either_cap() {
    let model = Model::start(|_| Reply::text("x".repeat(200_000))).await;
    for cap in ["HANDOFF_MAX_RUN_BYTES", "HANDOFF_MAX_TENANT_BYTES"] {
        let server = Server::setup().model(&model).env(cap, "2MiB").start().await;
        let events = server.run(start(team([looped("rounds", ["talk"], 10), llm("talk", "Talk.")]), "go")).await;
        assert_eq!(events.state(), RunState::BudgetExceeded);
        assert!(events.error().message.contains(cap), "{:?}", events.error());
        let stored = Database::sqlite(&server.setup).number("SELECT SUM(length(records)) FROM journal");
        assert!((2 << 20..4 << 20).contains(&stored), "{stored} bytes are stored");
    }
}
