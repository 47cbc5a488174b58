//! Collecting, creating and handing off: typed, as tools, and hosted.

mod bad_requests;
mod catalog_view;
mod collections;
mod coordinator;
mod guided;
mod own_agent;
mod schemas;
mod warnings;

use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::support::{
    Model, Reply, Server,
    proto::*,
    server::{Client, Setup},
    teams::*,
};

const SKILL: &str = "local:report-writer";

fn with_skill(model: &Model) -> Setup {
    let skill = "---\nname: report-writer\ndescription: Writes quarterly reports.\n---\nLead with the total.\n";
    Server::setup().model(model).file("skills/report-writer/SKILL.md", skill).flag("--skills-dir", "skills")
}

fn binding(refs: &[&str]) -> AgentBlueprint {
    agent_with("Write.", |llm| llm.resources = strings(refs.iter().copied()))
}

async fn collect(client: &mut Client, session: &str) -> CollectResourcesResponse {
    let request = CollectResourcesRequest {
        session_id: session.into(),
        skill_hub_keywords: strings(["report"]),
        ..Default::default()
    };
    client.collect_resources(request).await.unwrap().into_inner()
}

/// Hands off to the first blueprint.
async fn create(
    client: &mut Client,
    session: &str,
    collection: &str,
    agents: Vec<AgentBlueprint>,
) -> Result<CreateAgentsResponse, Status> {
    let handoff_to = agents[0].name.clone();
    let request =
        CreateAgentsRequest { session_id: session.into(), collection_id: collection.into(), agents, handoff_to };
    client.create_agents(request).await.map(tonic::Response::into_inner)
}

async fn call_tool(
    client: &mut Client,
    session: &str,
    name: &str,
    arguments: impl ToString,
) -> (CallToolResponse, Value) {
    let request =
        CallToolRequest { session_id: session.into(), name: name.into(), arguments_json: arguments.to_string() };
    let response = client.call_tool(request).await.unwrap().into_inner();
    let result = serde_json::from_str(&response.result_json).unwrap();
    (response, result)
}

/// The arguments of `create_agents` for the same agent as `binding`, under another name if wanted.
fn arguments(collection: &str, name: &str, refs: &[&str]) -> Value {
    let node = json!({"id": name, "type": "llm", "instruction": "Write.", "resources": refs});
    let agent = json!({"name": name, "task": "Do the job.", "root_node": name, "nodes": [node]});
    json!({"collection_id": collection, "agents": [agent], "handoff_to": name})
}

async fn session(client: &mut Client, id: &str) -> Result<GetSessionResponse, Status> {
    let request = GetSessionRequest { session_id: id.into(), ..Default::default() };
    client.get_session(request).await.map(tonic::Response::into_inner)
}
