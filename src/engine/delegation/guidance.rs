//! What a main agent is told. Users pay for every word on every turn.

use std::sync::Arc;

use serde_json::json;

use crate::{
    base::ToolSpec,
    blueprint::{Limits, request_schema},
};

pub const COLLECT_RESOURCES: &str = "collect_resources";
pub const CREATE_AGENTS: &str = "create_agents";
pub const REUSE_AGENT: &str = "reuse_agent";
pub const TOOL_NAMES: [&str; 3] = [COLLECT_RESOURCES, CREATE_AGENTS, REUSE_AGENT];

const MAX_AGENTS_DESCRIBED: usize = 30;

pub const INSTRUCTION: &str = "\
You coordinate agents. Answer greetings, small talk and questions about this conversation yourself. If your other tools \
can do the job, use them, unless the user asks for an agent. Delegate all other work:

1. Call collect_resources with 2 to 5 short keywords for the work, in English and in the \
user's language. If the user forbids outside resources, skip this and \
use the collection_id \"\".
2. Design the smallest team that will do. One llm node usually does; add nodes only for separate steps, independent parts \
or a review. Bind a collected skill if it is relevant, and only collected refs. Every node sees the conversation, can \
read its files and has your other tools; to compute on a file, bind run_code. Prefer reasoning to a Python tool for \
small problems.
3. Call create_agents once, with all agents. Keep names, ids, descriptions and instructions reusable, and put everything \
particular to this request in task, in the user's language, with anything that you have already done.

The agent in handoff_to then answers the user: add nothing. If a call reports problems, correct them all and call again. \
The next message comes to you.";

/// The tools of a main agent.
pub struct Tools {
    collect: Arc<ToolSpec>,
    create: Arc<ToolSpec>,
    create_without_python: Arc<ToolSpec>,
}

impl Tools {
    pub fn new(limits: &Limits) -> Self {
        let keywords = json!({"type": "array", "items": {"type": "string"}, "description": "2 to 5 search words, some in English."});
        let collect = ToolSpec::new(
            COLLECT_RESOURCES,
            "List the skills, knowledge bases and tools that agents can bind. Its collection_id is good for one team.",
            json!({"type": "object", "properties": {"skill_hub_keywords": keywords}}),
        );
        let create = |python_tools: bool| {
            let about = "Create agents and hand the conversation to one of them.";
            Arc::new(ToolSpec::new(CREATE_AGENTS, about, request_schema(limits, python_tools)))
        };
        Self { collect: Arc::new(collect), create: create(true), create_without_python: create(false) }
    }

    /// `agents` has the name and description of each agent of the session.
    pub fn offer(&self, python_tools: bool, agents: &[(String, String)]) -> Vec<Arc<ToolSpec>> {
        let create = if python_tools { &self.create } else { &self.create_without_python };
        let reuse = (!agents.is_empty()).then(|| Arc::new(reuse_tool(agents)));
        [self.collect.clone(), create.clone()].into_iter().chain(reuse).collect()
    }
}

fn reuse_tool(agents: &[(String, String)]) -> ToolSpec {
    let described: serde_json::Map<_, _> =
        agents.iter().take(MAX_AGENTS_DESCRIBED).map(|(name, about)| (name.clone(), json!(about))).collect();
    let names: Vec<_> = agents.iter().map(|(name, _)| name).collect();
    let properties = json!({
        "agent_name": {"type": "string", "enum": names},
        "task": {"type": "string", "description": "This request's goal and particulars. It replaces the old task."},
    });
    ToolSpec::new(
        REUSE_AGENT,
        format!("Hand the conversation to an existing agent that fits, instead of creating one: {}", json!(described)),
        json!({"type": "object", "properties": properties, "required": ["agent_name", "task"]}),
    )
}
