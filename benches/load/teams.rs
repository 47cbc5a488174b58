//! Saved teams of any size.

use crate::{
    proto::{self, agent_blueprint::Body, node::Kind},
    turn::INSTRUCTION,
};

pub fn llm() -> proto::LlmNode {
    proto::LlmNode { instruction: INSTRUCTION.to_owned(), ..Default::default() }
}

pub fn ids(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("n{index}")).collect()
}

pub fn alone(llm: proto::LlmNode) -> proto::AgentBlueprint {
    proto::AgentBlueprint { name: "team".into(), task: "Work.".into(), body: Some(Body::Llm(llm)) }
}

/// A container over the LLM nodes named by [`ids`].
pub fn team(root: Kind, leaves: usize) -> proto::AgentBlueprint {
    let node = |id, kind| proto::Node { id, description: String::new(), kind: Some(kind) };
    let leaves = ids(leaves).into_iter().map(|id| node(id, Kind::Llm(llm())));
    let nodes = [node("root".into(), root)].into_iter().chain(leaves).collect();
    proto::AgentBlueprint { body: Some(Body::Graph(proto::Graph { root_node: "root".into(), nodes })), ..alone(llm()) }
}

pub fn parallel(leaves: usize) -> proto::AgentBlueprint {
    team(Kind::Parallel(proto::ParallelNode { children: ids(leaves), ..Default::default() }), leaves)
}

pub fn sequential(leaves: usize) -> proto::AgentBlueprint {
    team(Kind::Sequential(proto::SequentialNode { children: ids(leaves) }), leaves)
}

pub fn looping(rounds: u32) -> proto::AgentBlueprint {
    team(Kind::Loop(proto::LoopNode { children: ids(1), max_iterations: Some(rounds), output_node: None }), 1)
}

/// A workflow in which each node has edges to the `reach` that follow it.
pub fn workflow(leaves: usize, reach: usize) -> proto::AgentBlueprint {
    let ids = ids(leaves);
    let edge = |from: &str, to: &str| proto::Edge { from_node: from.into(), to_node: to.into(), routes: Vec::new() };
    let mut edges = vec![edge("START", &ids[0])];
    for (index, from) in ids.iter().enumerate() {
        edges.extend(ids[index + 1..].iter().take(reach).map(|to| edge(from, to)));
    }
    team(Kind::Workflow(proto::WorkflowNode { edges, ..Default::default() }), leaves)
}

pub fn start(blueprint: proto::AgentBlueprint, message: String) -> proto::StartRun {
    proto::StartRun { message, target: Some(proto::start_run::Target::Blueprint(blueprint)), ..Default::default() }
}

pub fn attach(name: &str, data: Vec<u8>, mut start: proto::StartRun) -> proto::StartRun {
    start.attachments.push(proto::Attachment { name: name.into(), data: data.into(), ..Default::default() });
    start
}

/// Starts a map of one LLM node over `lines`, each of which is an item in JSON.
pub fn start_map(lines: String, message: String) -> proto::StartRun {
    let map = proto::MapNode { over: "file:items.jsonl".into(), children: ids(1), ..Default::default() };
    attach("items.jsonl", lines.into_bytes(), start(team(Kind::Map(map), 1), message))
}
