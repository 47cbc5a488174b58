use futures::{StreamExt, stream};

use super::*;

async fn server() -> (Model, Server) {
    let model = Model::start(|_| Reply::text("written")).await;
    let server = with_skill(&model).start().await;
    (model, server)
}

#[tokio::test]
async fn collect_create_and_run() {
    let (model, server) = server().await;
    let client = &mut server.client();
    let collected = collect(client, "").await;
    assert_eq!(collected.resources[0].r#ref, SKILL);
    assert_eq!(collected.capabilities.unwrap().max_orchestration_depth, 8);
    let id = collected.session_id;

    // A turn in between does not cost the collection.
    server.run(StartRun { session_id: id.clone(), ..start(agent("Chat."), "one question first") }).await;
    let created = create(client, &id, &collected.collection_id, vec![binding(&[SKILL])]).await.unwrap();
    assert_eq!((created.handoff_to.as_str(), created.results[0].status()), ("solo", AgentStatus::Created));
    assert_eq!(created.results[0].warnings, []);

    // The agent outlives its collection.
    collect(client, &id).await;
    let events = server.run(StartRun { task: Some("Cover Q3.".into()), ..start_agent(&id, "solo", "write it") }).await;
    assert_eq!(events.output(), "written");
    assert!(model.request(1).user_text().contains("Cover Q3."));
    assert!(
        model.request(1).system().contains("Skills (call load_skill before you use one):\n- report-writer: Writes")
    );

    let session = session(client, &id).await.unwrap();
    assert_eq!(session.agents[0].name, "solo");
    assert_eq!(
        session.runs.iter().map(|run| run.message.as_str()).collect::<Vec<_>>(),
        ["write it", "one question first"]
    );
}

#[tokio::test]
async fn a_collection_is_used_once_and_an_equal_retry_gets_the_first_result() {
    let (_model, server) = server().await;
    let client = &mut server.client();
    let id = collect(client, "s").await.collection_id;
    let failed = create(client, "s", &id, vec![binding(&["local:report-writr"])]).await.unwrap();
    assert_eq!(failed.handoff_to, "");
    let problem = &failed.results[0].problems[0];
    assert_eq!(problem.field, "agents[0].nodes[0].resources[0]");
    assert!(problem.message.contains(r#"did you mean "local:report-writer""#));

    let first = create(client, "s", &id, vec![binding(&[SKILL])]).await.unwrap();
    assert_eq!(create(client, "s", &id, vec![binding(&[SKILL])]).await.unwrap(), first);
    assert_eq!(call_tool(client, "s", "create_agents", arguments(&id, "solo", &[SKILL])).await.0.handoff_to, "solo");
    assert_eq!(create(client, "s", &id, vec![binding(&[])]).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(create(client, "s", "", vec![binding(&[])]).await.unwrap().handoff_to, "solo");
}

#[tokio::test]
async fn of_different_calls_at_once_only_one_spends_the_collection() {
    let (_model, server) = server().await;
    let id = &collect(&mut server.client(), "s").await.collection_id;
    let server = &server;
    let attempts = (0..8).map(|n| async move {
        create(&mut server.client(), "s", id, vec![AgentBlueprint { name: format!("agent{n}"), ..binding(&[SKILL]) }])
            .await
    });
    let results = futures::future::join_all(attempts).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(session(&mut server.client(), "s").await.unwrap().agents.len(), 1);
}

#[tokio::test]
async fn a_replaced_foreign_or_expired_collection_is_not_found() {
    let (model, server) = server().await;
    let client = &mut server.client();
    let replaced = collect(client, "s").await.collection_id;
    let current = collect(client, "s").await.collection_id;
    for (session, id) in [("s", &replaced), ("other", &current)] {
        for agent in [binding(&[]), binding(&["local:none"])] {
            assert_eq!(create(client, session, id, vec![agent]).await.unwrap_err().code(), Code::NotFound);
        }
    }
    let server = with_skill(&model).env("HANDOFF_COLLECTION_TTL", "50ms").start().await;
    let id = collect(&mut server.client(), "s").await.collection_id;
    let is_gone = async || {
        create(&mut server.client(), "s", &id, vec![binding(&["local:none"])])
            .await
            .is_err_and(|status| status.code() == Code::NotFound)
    };
    crate::support::eventually("the collection to expire", is_gone).await;
}

#[tokio::test]
async fn offline_binds_nothing_and_a_failed_target_registers_nothing() {
    let (_model, server) = server().await;
    let client = &mut server.client();
    let sibling = AgentBlueprint { name: "sibling".into(), ..binding(&[]) };
    let created = create(client, "s", "", vec![binding(&[SKILL]), sibling]).await.unwrap();
    let statuses: Vec<_> = created.results.iter().map(AgentResult::status).collect();
    assert_eq!(statuses, [AgentStatus::Failed, AgentStatus::Skipped]);
    assert!(created.results[0].problems[0].message.contains("offline"));
    assert_eq!(session(client, "s").await.unwrap().agents, []);
}

#[tokio::test]
async fn what_could_not_run_is_not_created_and_every_problem_is_reported() {
    let (model, server) = server().await;
    let stranger = llm("a", "A.").with_llm(|llm| llm.model_provider = Some("nobody".into()));
    let unbound = llm("b", "B.").with_llm(|llm| llm.resources = strings(["local:none"]));
    let team = team([sequential("root", ["a", "b", "ghost"]), stranger, unbound]);
    let created = create(&mut server.client(), "s", "", vec![team]).await.unwrap();
    let fields: Vec<_> = created.results[0].problems.iter().map(|problem| problem.field.as_str()).collect();
    assert_eq!(
        fields,
        ["agents[0].nodes[0].children[2]", "agents[0].nodes[1].model_provider", "agents[0].nodes[2].resources[0]"]
    );
    assert_eq!(model.count(), 0);
}

#[tokio::test]
async fn repeats_are_bound_once_or_named_plainly() {
    let (model, server) = server().await;
    let client = &mut server.client();
    let id = collect(client, "s").await.collection_id;
    let tool = PythonTool {
        name: "one".into(),
        description: "Gives 1.".into(),
        code: "def one():\n    return 1".into(),
        ..Default::default()
    };
    let twice = agent_with("Write.", |llm| {
        (llm.resources, llm.python_tools) = (strings([SKILL, SKILL]), vec![tool.clone(), tool])
    });
    let repeated_child = team([sequential("root", ["a", "a"]), llm("a", "A.")]);
    let created = create(client, "s", &id, vec![twice, repeated_child]).await.unwrap();
    assert_eq!(
        (created.results[0].status(), created.results[0].warnings.len()),
        (AgentStatus::Created, 2),
        "{created:?}"
    );
    assert_eq!(created.results[1].problems[0].field, "agents[1].nodes[0].children[1]");

    server.run(start_agent("s", "solo", "go")).await;
    let request = model.request(0);
    assert_eq!(request.tool_names().iter().filter(|name| ["one", "load_skill"].contains(name)).count(), 2);
    assert_eq!(request.system().matches("report-writer").count(), 1);
}

#[tokio::test]
async fn a_thousand_sessions_hold_collections_at_once_and_all_go_on() {
    let model = Model::start(|request| Reply::text(request.user_text().lines().next().unwrap())).await;
    // A cache smaller than the crowd shows that it is only a cache.
    let server =
        with_skill(&model).env("HANDOFF_COLLECTION_CACHE", "128").env("HANDOFF_SKILL_HUB_URL", "off").start().await;
    let client = &server.client();
    let collecting = stream::iter(0..1000).map(async |n| collect(&mut client.clone(), &format!("s{n}")).await);
    let collections: Vec<_> = collecting.buffered(50).collect().await;
    let running =
        stream::iter(collections).map(async |CollectResourcesResponse { session_id, collection_id, .. }| {
            create(&mut client.clone(), &session_id, &collection_id, vec![binding(&[SKILL])]).await.unwrap();
            let run =
                crate::support::events::Run::open(client.clone(), start_agent(&session_id, "solo", &session_id), &[])
                    .await;
            assert_eq!(run.finish().await.output(), session_id);
        });
    assert_eq!(running.buffer_unordered(50).count().await, 1000);
}

#[tokio::test]
async fn deleting_a_session_cancels_its_run_and_can_be_repeated() {
    let model = Model::start(|_| Reply::hang()).await;
    let server = Server::with_model(&model).await;
    let run = server.open(StartRun { session_id: "s".into(), ..start(agent("a"), "go") }).await;
    let request = model.wait_for(1).await;
    for _ in 0..2 {
        server.client().delete_session(DeleteSessionRequest { session_id: "s".into() }).await.unwrap();
    }
    assert_eq!(run.finish().await.state(), RunState::Cancelled);
    request.dropped().await;
    assert_eq!(session(&mut server.client(), "s").await.unwrap_err().code(), Code::NotFound);
}
