//! What a newer release has written is left for a server that can read it.

use tonic::Code;

use super::{database::Database, *};
use crate::support::{Model, model::Gate};

/// A table and column, text in it, and what a newer release might have written in its place.
const NEWER: &[(&str, &str, &str, &str)] = &[
    ("journal", "records", r#"{"spent":"#, r#"{"priced":"#),
    ("journal", "records", r#"{"run_suspended":{"#, r#"{"run_suspended":{"until":5,"#),
    ("journal", "records", r#""model_failed""#, r#""model_retired""#),
    ("journal", "records", r#"{"version":1,"#, r#"{"version":9,"#),
    ("runs", "request", r#"{"parallel":"#, r#"{"race":"#),
    ("runs", "request", r#""budget":{"#, r#""budget":{"carbon":5,"#),
    ("runs", "request", r#"{"executor":"#, r#"{"executor":9"#),
];
const NEWER_COMMAND: &str = r#"{"pause":{"seconds":5}}"#;

fn post(database: &Database, command: &str) {
    database.execute(&format!("INSERT INTO inbox (run, message) SELECT key, {} FROM runs", database.bytes(command)));
}

async fn answer_and_finish(server: &Server) -> String {
    let mut run = server.open(from_start("s")).await;
    let call = run.tool_call().await;
    run.answer(&call.call_id, json!(7));
    run.finish().await.output().to_owned()
}

#[tokio::test]
async fn a_run_that_cannot_be_read_is_left_as_it_was() {
    for (database, setup) in Database::each() {
        let model = Model::start(|request| match request.instruction() {
            "Fail." => Reply::error(400, "no"),
            _ => ask_and_tell(request),
        })
        .await;
        let server = setup.model(&model).start().await;
        let both = parallel("both", ["fails", "asks"]).with_parallel(|both| both.set_on_failure(OnFailure::Continue));
        let start = with_ask(named("s", start(team([both, llm("fails", "Fail."), llm("asks", "Ask.")]), "go")));
        assert_eq!(server.run(StartRun { detach: true, ..start }).await.state(), RunState::Suspended);

        let assert_left = async |change: &str| {
            let resumed = server.run(from_start("s")).await;
            let cancel = CancelRunRequest { session_id: "s".into(), ..Default::default() };
            for status in [resumed.refusal(), &server.client().cancel_run(cancel).await.unwrap_err()] {
                assert_eq!(status.code(), Code::Unavailable, "{change}");
                assert!(status.message().contains("newer release"), "{change}: {status:?}");
            }
            assert_eq!(get_session(server.client(), "s").await.unwrap().runs[0].state(), RunState::Suspended);
        };
        for (table, column, old, new) in NEWER {
            database.replace(table, column, old, new);
            assert_left(new).await;
            database.replace(table, column, new, old);
        }
        post(&database, NEWER_COMMAND);
        assert_left(NEWER_COMMAND).await;
        database.execute("DELETE FROM inbox; UPDATE runs SET executor = executor + 1");
        let epoch = database.number("SELECT epoch FROM runs");
        assert_left("the executor").await;
        assert_eq!(database.number("SELECT epoch FROM runs"), epoch, "it was claimed");
        database.execute("UPDATE runs SET executor = executor - 1");

        assert!(answer_and_finish(&server).await.contains("told 7"));
        assert_eq!(model.count(), 3);
    }
}

#[tokio::test]
async fn an_unknown_entry_that_is_only_for_display_is_skipped() {
    let model = Model::start(|request| match request.round() {
        0 => Reply::reasoning("hmm").and_text("asking").and_call("ask", "{}"),
        _ => ask_and_tell(request),
    })
    .await;
    let server = Server::with_model(&model).await;
    assert_eq!(server.run(with_ask(named("s", start(agent("Ask."), "go")))).await.reasoning(), "hmm");
    Database::sqlite(&server.setup).replace("journal", "records", r#"{"reasoning":"hmm"}"#, r#"{"humming":"hmm"}"#);

    assert_eq!(answer_and_finish(&server).await, "told 7");
    let stored = server.run(watch("s")).await;
    assert_eq!((stored.reasoning().as_str(), stored.text().as_str()), ("", "askingtold 7"));
}

#[tokio::test]
async fn a_damaged_record_fails_its_run() {
    let model = Model::start(ask_and_tell).await;
    let server = Server::with_model(&model).await;
    server.run(with_ask(named("s", start(agent("Ask."), "go")))).await;
    Database::sqlite(&server.setup).execute("UPDATE runs SET request = substr(request, 1, 9)");
    assert!(server.run(from_start("s")).await.error().message.contains("damaged"));
}

#[tokio::test]
async fn an_unknown_command_releases_a_live_run_and_its_adoption_backs_off() {
    let gate = Gate::default();
    let model = Model::script([Reply::text("one").wait(&gate), Reply::text("two")]).await;
    let server = Server::setup().model(&model).env("HANDOFF_LEASE_TIME", "250ms").env(GRACE, "1ms").start().await;
    let database = Database::sqlite(&server.setup);
    let run = server.open(StartRun { detach: true, ..named("s", start(agent("Work."), "go")) }).await;
    model.wait_for(1).await;
    post(&database, NEWER_COMMAND);
    assert_eq!(run.finish().await.refusal().code(), Code::Unavailable);

    // More attempts than a run that kills its servers is allowed. Their pauses add up to 1.55 s.
    let released = std::time::Instant::now();
    eventually("five adoptions", async || database.number("SELECT epoch FROM runs") >= 5).await;
    assert!(released.elapsed().as_millis() > 750, "adoption did not back off");
    assert_eq!((model.count(), database.number("SELECT COUNT(*) FROM inbox")), (1, 1));
    database.execute("DELETE FROM inbox");
    assert_eq!(reaches(&server, "s", RunState::Completed).await.output, "two");
}
