//! `create_agents` gives the verdicts that VeADK gives, but for three differences.

use serde_json::{Value, json};

use crate::support::{Model, Server, hub::Hub, proto::*, teams::*};

const CASES: &str = include_str!("../data/conformance/create_agents.jsonl");

/// The cases that VeADK refuses and we accept.
const DIFFERENCES: [(&str, &str); 3] = [
    ("three_levels", "containers nest to --max-depth, by default 8, not 2"),
    ("workflow_inside_sequential", "a workflow may sit inside any container"),
    ("resources_null", "null means absent"),
];

fn cases() -> Vec<Value> {
    CASES.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn call(server: &Server, session_id: &str, name: &str, arguments: &Value) -> (CallToolResponse, Value) {
    let request =
        CallToolRequest { session_id: session_id.into(), name: name.into(), arguments_json: arguments.to_string() };
    let response = server.client().call_tool(request).await.unwrap().into_inner();
    let result = serde_json::from_str(&response.result_json).unwrap();
    (response, result)
}

/// Also checks that the response agrees with itself, and that each failure says where.
async fn verdict(server: &Server, case: &Value) -> (&'static str, Value) {
    let (name, mut arguments) = (case["name"].as_str().unwrap(), case["arguments"].clone());
    if arguments["collection_id"] == "$COLLECTED" {
        let (_, catalog) = call(server, name, "collect_resources", &json!({"skill_hub_keywords": ["report"]})).await;
        arguments["collection_id"] = catalog["collection_id"].clone();
    }
    let (response, result) = call(server, name, "create_agents", &arguments).await;
    let results = result["results"].as_array();
    let verdict = match (results, response.handoff_to.is_empty()) {
        (None, _) => "request_rejected",
        (Some(_), true) => "target_failed",
        (Some(results), false) if results.iter().any(|agent| agent["status"] == "failed") => {
            "accepted_with_failed_sibling"
        }
        (Some(_), false) => "accepted",
    };

    assert_eq!(response.is_error, !verdict.starts_with("accepted"), "{name}: {result}");
    assert_eq!(result["handoff_to"].is_null(), response.is_error, "{name}: {result}");
    match results {
        None => assert!(result["error"].is_string(), "{name}: {result}"),
        Some(results) => {
            assert_eq!(results.len(), arguments["agents"].as_array().unwrap().len(), "{name}: {result}");
            for (index, agent) in results.iter().enumerate().filter(|(_, agent)| agent["status"] == "failed") {
                assert!(agent.to_string().contains(&format!("agents[{index}].nodes[")), "{name}: {result}");
            }
        }
    }
    (verdict, result)
}

#[tokio::test]
async fn every_case_gets_its_verdict() {
    let (hub, model) = (Hub::start().await, Model::script([]).await);
    hub.add("acme/report", "report-writer", "Writes a report.");
    let server = Server::setup().model(&model).envs(hub.env()).start().await;

    let (cases, mut wrong) = (cases(), Vec::new());
    for case in &cases {
        let differs = DIFFERENCES.iter().any(|(name, _)| case["name"] == *name);
        assert!(!differs || case["verdict"] != "accepted");
        let expected = if differs { "accepted" } else { case["verdict"].as_str().unwrap() };
        let (verdict, result) = verdict(&server, case).await;
        if verdict != expected {
            wrong.push(format!("{}: {verdict}, not {expected}: {result}", case["name"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(cases.len(), 64);
    assert_eq!(hub.downloads(), ["acme/report"]);
}

#[tokio::test]
async fn with_veadks_depth_three_levels_fail_as_they_do_there() {
    let model = Model::script([]).await;
    let server = Server::setup().model(&model).flag("--max-depth", "2").start().await;
    let case = |name: &str| cases().into_iter().find(|case| case["name"] == name).unwrap();

    assert_eq!(verdict(&server, &case("sequential_of_parallel")).await.0, "accepted");
    let (verdict, result) = verdict(&server, &case("three_levels")).await;
    assert_eq!(verdict, "target_failed");
    assert!(result.to_string().contains("HANDOFF_MAX_DEPTH"), "{result}");
}

#[tokio::test]
async fn a_typed_request_gets_every_problem_with_its_path() {
    use tonic_types::StatusExt;

    let model = Model::script([]).await;
    let server = Server::with_model(&model).await;
    let kindless = Node { id: "odd".into(), ..Default::default() };
    let wrong_policy = parallel("all", ["odd", "a b"]).with_parallel(|parallel| parallel.on_failure = 9);
    let agents = vec![
        team([wrong_policy, kindless, llm("a b", "")]),
        AgentBlueprint { name: "bare".into(), ..Default::default() },
    ];
    let request = CreateAgentsRequest { agents, handoff_to: "teem".into(), ..Default::default() };

    let status = server.client().create_agents(request).await.unwrap_err();
    let violations = status.get_details_bad_request().unwrap().field_violations;
    assert_eq!(
        Vec::from_iter(violations.iter().map(|violation| violation.field.as_str())),
        ["agents[0].nodes[0].on_failure", "agents[0].nodes[1]", "agents[1]", "agents[0].nodes[2].id", "handoff_to"]
    );
}
