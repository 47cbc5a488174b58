//! What is said before a team runs: that it cannot answer, or that an approval would hold nothing.

use super::*;
use crate::support::events::{Event, Events, events_of};

fn chain(length: usize) -> AgentBlueprint {
    let ids: Vec<_> = (0..length).map(|number| format!("n{number}")).collect();
    team([sequential("root", ids.clone())].into_iter().chain(ids.iter().map(|id| llm(id, "Work."))))
}

fn create_arguments(nodes: Value) -> Value {
    let agent = json!({"name": "team", "task": "Go.", "root_node": "root", "nodes": nodes});
    json!({"collection_id": "", "agents": [agent], "handoff_to": "team"})
}

fn chain_arguments(length: usize) -> Value {
    let ids: Vec<_> = (0..length).map(|number| format!("n{number}")).collect();
    let nodes = ids.iter().map(|id| json!({"id": id, "type": "llm", "instruction": "Work."}));
    create_arguments(nodes.chain([json!({"id": "root", "type": "sequential", "children": ids})]).collect())
}

/// The messages of the warnings of one kind, all of which must come before the first node starts.
fn early_warnings(events: &Events, code: WarningCode) -> Vec<&str> {
    let early = events.all.iter().take_while(|response| !matches!(response.event, Some(Event::NodeStarted(_))));
    let early = early.filter(|response| matches!(&response.event, Some(Event::Warning(given)) if given.code() == code));
    let warnings: Vec<_> = events_of!(events, Warning).into_iter().filter(|warning| warning.code() == code).collect();
    assert_eq!(early.count(), warnings.len());
    warnings.into_iter().map(|warning| warning.message.as_str()).collect()
}

#[tokio::test]
async fn a_team_that_cannot_fit_its_budget_is_a_warning_for_a_caller() {
    let model = Model::start(|_| Reply::text("Done.")).await;
    let server = Server::with_model(&model).await;
    let created = create(&mut server.client(), "s", "", vec![chain(120)]).await.unwrap().results.remove(0);
    assert_eq!((created.status(), created.warnings[0].field.as_str()), (AgentStatus::Created, "agents[0].nodes"));
    assert!(created.warnings[0].message.contains("at least 120 model calls"));

    let budget = Some(Budget { max_model_calls: Some(3), ..Default::default() });
    let events = server.run(StartRun { budget, ..start(chain(4), "go") }).await;
    assert!(matches!(early_warnings(&events, WarningCode::FlawedTeam)[..], [only] if only.contains("leaves it 3")));
    let events = server.run(StartRun { budget, ..start(chain(3), "go") }).await;
    assert_eq!((events.output(), early_warnings(&events, WarningCode::FlawedTeam)), ("Done.", vec![]));

    let setup = server.setup.clone().file("long.json", chain_arguments(120).to_string());
    let checked = setup.cli(["check", "long.json"]).await;
    assert!(checked.code == Some(0) && checked.stderr.contains("at least 120 model calls"), "{checked:?}");
}

#[tokio::test]
async fn a_main_agent_gets_a_flaw_as_a_problem_and_can_mend_it() {
    let model = Model::start(|request| match request.instruction() {
        "Work." => Reply::text("Done."),
        _ => Reply::call("create_agents", chain_arguments([5, 3][request.round()])),
    })
    .await;
    let server = Server::with_model(&model).await;
    let budget = Some(Budget { max_model_calls: Some(5), ..Default::default() });
    assert_eq!(server.run(StartRun { budget, ..ask("go") }).await.output(), "Done.");
    let told = model.request(1).tool_results()[0]["results"][0]["problems"].to_string();
    assert!(told.contains("at least 5 model calls") && told.contains("leaves it 4"), "{told}");

    let edges = json!([{"from": "START", "to": "a"}, {"from": "a", "to": "a", "route": "again"}]);
    let nodes =
        json!([{"id": "root", "type": "workflow", "edges": edges}, {"id": "a", "type": "llm", "instruction": "A."}]);
    for (arguments, words) in [(create_arguments(nodes), "has no end"), (chain_arguments(120), "at least 120")] {
        let (response, result) = call_tool(&mut server.client(), "own", "create_agents", arguments).await;
        assert!(response.is_error && result["results"][0]["problems"].to_string().contains(words), "{result}");
    }
}

#[tokio::test]
async fn a_ref_holds_its_tools_for_approval() {
    let model = Model::start(|request| match request.instruction() {
        "Fetch." => Reply::call("web_fetch", json!({"url": "no URL"})),
        _ => Reply::call("load_skill", json!({"skill_name": "report-writer"})),
    })
    .await;
    let server = with_skill(&model).env("HANDOFF_REQUIRE_APPROVAL", SKILL).start().await;
    let fetcher = agent_with("Fetch.", |llm| llm.resources = strings(["veadk_tool:web_fetch"]));
    let fetching = StartRun { require_approval: strings(["veadk_tool:web_fetch"]), ..start(fetcher, "go") };
    for request in [fetching, start(binding(&[SKILL]), "go")] {
        let mut run = server.open(request).await;
        run.close_requests();
        let events = run.finish().await;
        assert_eq!((events_of!(events, ApprovalRequest).len(), events.tool_calls().len()), (1, 0));
        assert_eq!(early_warnings(&events, WarningCode::UnmatchedApproval), [""; 0]);
    }
}

#[tokio::test]
async fn an_approval_that_matches_no_tool_is_warned_of_with_the_nearest() {
    let model = Model::start(|_| Reply::text("Done.")).await;
    let server = Server::setup().model(&model).env("HANDOFF_REQUIRE_APPROVAL", "another_teams_tool").start().await;
    let with_refund = |request: StartRun, names: &[&str]| StartRun {
        client_tools: vec![client_tool("refund", json!({}))],
        require_approval: strings(names.iter().copied()),
        ..request
    };
    let events = server.run(with_refund(start(agent("a"), "go"), &["refund", "refunds", "wire_money"])).await;
    let [slip, stranger] = early_warnings(&events, WarningCode::UnmatchedApproval)[..] else { panic!("not two") };
    assert!(slip.contains(r#""refunds""#) && slip.ends_with(r#"did you mean "refund"?"#), "{slip}");
    assert!(stranger.contains("wire_money") && stranger.ends_with("it has refund"), "{stranger}");

    let events = server.run(with_refund(ask("go"), &["refunds", "create_agents"])).await;
    assert_eq!(early_warnings(&events, WarningCode::UnmatchedApproval), [slip]);
}
