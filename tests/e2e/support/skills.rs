//! Short ways to collect resources, bind them and call a node's tools.

use serde_json::{Value, json};

use super::{Model, Reply, Server, proto::*, teams::*};

/// A model that makes the calls that the user's message lists, and answers with the results that it was sent.
pub async fn puppet() -> Model {
    Model::start(|request| {
        let calls: Vec<(String, Value)> = request.json_line().unwrap();
        match request.round() {
            0 => calls.iter().fold(Reply::empty(), |reply, (name, arguments)| reply.and_call(name, arguments)),
            _ => Reply::text(json!(request.tool_results()).to_string()),
        }
    })
    .await
}

pub type Call = (&'static str, Value);

pub fn load(skill: &str) -> Call {
    ("load_skill", json!({"skill_name": skill}))
}

pub fn read(skill: &str, path: &str) -> Call {
    ("load_skill_resource", json!({"skill_name": skill, "file_path": path}))
}

pub fn binding(refs: &[&str]) -> AgentBlueprint {
    agent_with("Use what you have.", |llm| llm.resources = strings(refs.iter().copied()))
}

pub async fn collect(server: &Server, keywords: &[&str]) -> Collection {
    collect_with(server, keywords, |_| {}).await
}

pub async fn collect_with(
    server: &Server,
    keywords: &[&str],
    change: impl FnOnce(&mut CollectResourcesRequest),
) -> Collection {
    let skill_hub_keywords = strings(keywords.iter().copied());
    let mut request = CollectResourcesRequest { skill_hub_keywords, ..Default::default() };
    change(&mut request);
    Collection(server.client().collect_resources(request).await.unwrap().into_inner())
}

/// Runs a saved team that binds `refs` on the [`puppet`], and gives the results of its calls.
pub async fn call_saved(server: &Server, refs: &[&str], calls: &[Call]) -> Vec<Value> {
    serde_json::from_str(server.run(start(binding(refs), &json!(calls).to_string())).await.output()).unwrap()
}

#[derive(Debug)]
pub struct Collection(pub CollectResourcesResponse);

impl Collection {
    /// The refs of the skills, in order.
    pub fn skills(&self) -> Vec<&str> {
        let skills = self.0.resources.iter().filter(|found| matches!(found.kind, Some(resource::Kind::Skill(_))));
        skills.map(|skill| skill.r#ref.as_str()).collect()
    }

    #[track_caller]
    pub fn resource(&self, reference: &str) -> &Resource {
        let found = self.0.resources.iter().find(|resource| resource.r#ref == reference);
        found.unwrap_or_else(|| panic!("no {reference} in {:#?}", self.0))
    }

    #[track_caller]
    pub fn source(&self, name: &str) -> &SourceReport {
        let found = self.0.sources.iter().find(|report| report.source == name);
        found.unwrap_or_else(|| panic!("no {name} in {:#?}", self.0.sources))
    }

    /// What any source says of `subject`, or nothing.
    pub fn note(&self, subject: &str) -> &str {
        let mut notes = self.0.sources.iter().flat_map(|report| &report.notes);
        notes.find(|note| note.subject == subject).map_or("", |note| &note.message)
    }

    /// Creates an agent that binds `refs`.
    pub async fn create(&self, server: &Server, refs: &[&str]) -> AgentResult {
        let request = CreateAgentsRequest {
            session_id: self.0.session_id.clone(),
            collection_id: self.0.collection_id.clone(),
            agents: vec![binding(refs)],
            handoff_to: "solo".to_owned(),
        };
        server.client().create_agents(request).await.unwrap().into_inner().results.remove(0)
    }

    pub async fn bind(&self, server: &Server, refs: &[&str]) -> AgentResult {
        let result = self.create(server, refs).await;
        assert_eq!(result.status(), AgentStatus::Created, "{result:?}");
        result
    }

    /// Why an agent that binds `refs` cannot be created.
    pub async fn problem(&self, server: &Server, refs: &[&str]) -> String {
        let mut result = self.create(server, refs).await;
        assert_eq!(result.status(), AgentStatus::Failed, "{refs:?}");
        result.problems.remove(0).message
    }

    /// Runs the created agent on the [`puppet`], and gives the results of its calls.
    pub async fn call(&self, server: &Server, calls: &[Call]) -> Vec<Value> {
        let events = server.run(start_agent(&self.0.session_id, "solo", &json!(calls).to_string())).await;
        serde_json::from_str(events.output()).unwrap()
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
