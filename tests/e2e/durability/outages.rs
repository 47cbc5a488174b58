//! A passing fault of the store, of a tool's server or of another tenant costs a run only time.

use tonic::Code;

use super::{
    database::Database,
    ledger::{CHARGE, Ledger},
    *,
};
use crate::support::{
    Model,
    events::{Events, Run},
    model::Gate,
};

async fn resume_and_answer(server: &Server, session: &str) -> Events {
    let mut run = server.open(from_start(session)).await;
    while let Some(response) = run.next().await {
        if let Some(Event::ToolCall(ToolCall { call_id, client: true, .. })) = response.event {
            run.answer(&call_id, json!(1));
        }
    }
    run.finish().await
}

#[tokio::test]
async fn a_run_waits_for_an_mcp_server_only_if_a_node_still_needs_it() {
    let ledger = Ledger::start().await;
    let model = Model::start(|request| match (request.instruction(), request.round()) {
        ("Pay.", 0) => Reply::call(CHARGE, json!({"item": "paid"})),
        ("Pay.", _) => Reply::text("paid"),
        _ => ask_and_tell(request),
    })
    .await;
    let mut server = ledger.offer(Server::setup().model(&model)).start().await;
    let roots = [
        ("paid", sequential("root", ["pay", "ask"])),
        ("paid-in-flow", workflow("root", [edge("START", "pay"), edge("pay", "ask")])),
        ("to-pay", sequential("root", ["ask", "pay"])),
        ("to-pay-again", looped("root", ["pay", "ask"], 2)),
    ];
    for (session, root) in roots {
        let team = team([root, llm("pay", "Pay.").with_llm(Ledger::bind), llm("ask", "Ask.")]);
        assert_eq!(server.run(with_ask(named(session, start(team, "go")))).await.state(), RunState::Suspended);
    }
    ledger.set_down(true);
    server.restart().await;

    for session in ["paid", "paid-in-flow"] {
        assert_eq!(resume_and_answer(&server, session).await.output(), "told 1");
    }
    for session in ["to-pay", "to-pay-again"] {
        let refused = resume_and_answer(&server, session).await;
        assert_eq!(refused.refusal().code(), Code::Unavailable);
        assert!(refused.refusal().message().contains("mcp:ledger/"), "{:?}", refused.refusal());
    }
    ledger.set_down(false);
    for session in ["to-pay", "to-pay-again"] {
        eventually("the run to go on", async || resume_and_answer(&server, session).await.status.is_none()).await;
        assert_eq!(reaches(&server, session, RunState::Completed).await.output, "paid");
    }
    assert_eq!(ledger.items().len(), 5);
}

#[tokio::test]
async fn a_detached_run_outlasts_any_number_of_adoptions_without_its_mcp_server() {
    let ledger = Ledger::start().await;
    let model = Model::script([Reply::hang(), Reply::text("done")]).await;
    let mut server = ledger.offer(Server::setup().model(&model)).env("HANDOFF_LEASE_TIME", "250ms").start().await;
    let _run =
        server.open(StartRun { detach: true, ..named("s", start(agent_with("Pay.", Ledger::bind), "go")) }).await;
    model.wait_for(1).await;
    ledger.set_down(true);
    server.restart().await;

    let database = Database::sqlite(&server.setup);
    eventually("five adoptions", async || database.number("SELECT epoch FROM runs") >= 5).await;
    ledger.set_down(false);
    assert_eq!(reaches(&server, "s", RunState::Completed).await.output, "done");
}

#[tokio::test]
async fn a_tenants_backlog_of_orphans_does_not_hide_anothers() {
    let gate = Gate::default();
    let held = gate.clone();
    let model = Model::start(move |request| match request.instruction() {
        "Finish." => Reply::text("done").wait(&held),
        _ => Reply::hang(),
    })
    .await;
    let mut server = Server::setup().model(&model).env("HANDOFF_TRUST_TENANT_HEADER", "true").start().await;
    let detached =
        |session: &str, instruction| StartRun { detach: true, ..named(session, start(agent(instruction), "go")) };
    for index in 0..112 {
        let start = detached(&index.to_string(), "Hang.");
        Run::open(server.client(), start, &[("x-tenant-id", "busy")]).await.next().await.unwrap();
    }
    Run::open(server.client(), detached("s", "Finish."), &[("x-tenant-id", "other")]).await.next().await.unwrap();
    server.setup = server.setup.clone().env("HANDOFF_MAX_TENANT_RUNS", "2");
    server.restart().await;
    gate.open();

    let database = Database::sqlite(&server.setup);
    eventually("the adoption", async || database.number("SELECT COUNT(*) FROM runs WHERE state = 2") == 1).await;
}

#[tokio::test]
async fn a_failed_commit_is_repeated_while_the_tools_go_on() {
    for (database, setup) in Database::each() {
        let (ledger, gate) = (Ledger::start().await, Gate::default());
        let held = gate.clone();
        let model = Model::start(move |request| match (request.instruction(), request.tool_results().first()) {
            ("Pay.", None) => Reply::call(CHARGE, json!({"item": "slow"})),
            ("Pay.", Some(result)) => Reply::text(result.to_string()),
            _ => Reply::text("said").wait(&held),
        })
        .await;
        let server = ledger.offer(setup.model(&model)).env("HANDOFF_LEASE_TIME", "1h").start().await;
        let team =
            team([parallel("both", ["pay", "say"]), llm("pay", "Pay.").with_llm(Ledger::bind), llm("say", "Say.")]);
        let run = server.open(start(team, "go")).await;
        eventually("the tool to start", async || !ledger.items().is_empty()).await;

        database.refuse("INSERT ON journal");
        gate.open();
        eventually("a commit to fail", async || server.logs().contains("a fault")).await;
        database.mend();
        ledger.gate.open();
        let events = run.finish().await;
        assert!(events.output().contains("booked") && events.output().contains("said"), "{}", events.output());
    }
}

#[tokio::test]
async fn an_answer_from_another_replica_arrives_even_if_the_inbox_cannot_be_emptied() {
    for (database, setup) in Database::each() {
        let model =
            Model::start(|request| if request.round() == 0 { ask_and_tell(request) } else { Reply::hang() }).await;
        let setup = setup.model(&model);
        let (holder, other) = (setup.clone().start().await, setup.start().await);
        let mut near = holder.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
        let call = near.tool_call().await;
        database.refuse("DELETE ON inbox");
        let far = other.open(from_start("s")).await;
        far.answer(&call.call_id, json!("from afar"));
        assert!(model.wait_for(2).await.mentions("from afar"));

        database.mend();
        eventually("the inbox to be emptied", async || database.count("inbox", "message", "from afar") == 0).await;
        assert_eq!((model.count(), database.count("journal", "records", r#"{"answer":{"call_id""#)), (2, 1));
    }
}

#[tokio::test]
async fn a_listener_joins_a_live_run_without_reading_its_journal() {
    let model = Model::start(ask_and_tell).await;
    let server = Server::with_model(&model).await;
    let mut first = server.open(with_ask(named("s", start(agent("Ask."), "go")))).await;
    let call = first.tool_call().await;
    let database = Database::sqlite(&server.setup);
    database.execute(&format!("UPDATE journal SET records = {}", database.bytes("not to be read")));

    let mut second = server.open(first.resume()).await;
    assert_eq!(second.tool_call().await, call);
    second.answer(&call.call_id, json!(1));
    assert_eq!(second.finish().await.output(), "told 1");
}

#[tokio::test]
async fn the_deepest_arguments_that_can_be_parsed_can_be_resumed() {
    let arguments = (1..127).fold(json!({}), |inner, _| json!({"a": inner}));
    let model = Model::script([Reply::call("ask", &arguments), Reply::text("done")]).await;
    let server = Server::with_model(&model).await;
    let suspended = server.run(with_ask(named("s", start(agent("Ask."), "go")))).await;
    assert_eq!(suspended.tool_calls()[0].arguments_json, arguments.to_string());
    assert_eq!(resume_and_answer(&server, "s").await.output(), "done");
}

#[tokio::test]
async fn a_tools_file_outlasts_a_fault_of_the_store() {
    let code = "def draw() -> str:\n    open('chart.txt', 'w').write('a chart')\n    return 'drawn'\n";
    let tool =
        PythonTool { name: "draw".into(), description: "Draws.".into(), code: code.into(), ..Default::default() };
    let model = Model::start(|request| match request.tool_results().first() {
        Some(result) if result.to_string().contains("drawn") => Reply::text("done"),
        _ => Reply::call("draw", "{}"),
    })
    .await;
    // A save is repeated for a lease time. After that the run stops.
    for (lease_time, is_brief) in [("1h", true), ("500ms", false)] {
        let server = Server::setup().model(&model).env("HANDOFF_LEASE_TIME", lease_time).start().await;
        let database = Database::sqlite(&server.setup);
        database.refuse("INSERT ON files");
        let agent = agent_with("Draw.", |llm| llm.python_tools = vec![tool.clone()]);
        let mut run = server.open(named("s", start(agent, "go"))).await;
        if is_brief {
            eventually("a save to fail", async || server.logs().contains("a fault")).await;
            database.mend();
        } else {
            let stopped = run.finish().await;
            assert_eq!((stopped.refusal().code(), stopped.tool_results().len()), (Code::Unavailable, 0));
            database.mend();
            run = server.open(stopped.resume()).await;
        }
        assert_eq!(run.finish().await.output(), "done");
        assert_eq!(artifact(server.client(), "s", "chart.txt").await, b"a chart");
    }
}
