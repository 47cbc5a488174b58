//! What the operator allows in a blueprint.

use super::NodeType;
use crate::base::Variables;

/// The executor nests as deeply as a team does, so no setting lifts this.
const DEEPEST: usize = 32;
pub const MAX_CALLS_SETTING: &str = "MODEL_AGENT_MAX_LLM_CALLS";

#[derive(Clone, Debug)]
pub struct Limits {
    pub node_types: Vec<NodeType>,
    pub max_depth: usize,
    pub max_blueprints: usize,
    pub max_nodes: usize,
    pub max_iterations: u32,
    pub max_tools: usize,
    /// In one run.
    pub max_model_calls: u32,
}

impl Limits {
    pub fn read(variables: &Variables) -> Self {
        let max_depth = variables.count("HANDOFF_MAX_DEPTH", 8);
        if max_depth > DEEPEST {
            variables.reject("HANDOFF_MAX_DEPTH", format!("{max_depth} is more than the most possible, {DEEPEST}"));
        }
        Self {
            node_types: read_node_types(variables),
            max_depth: max_depth.min(DEEPEST),
            max_blueprints: variables.count("HANDOFF_MAX_BLUEPRINTS", 32),
            max_nodes: variables.count("HANDOFF_MAX_NODES", 256),
            max_iterations: u32::try_from(variables.count("HANDOFF_MAX_ITERATIONS", 100)).unwrap_or(u32::MAX),
            max_tools: variables.count("HANDOFF_MAX_TOOLS", 128),
            max_model_calls: variables.count(MAX_CALLS_SETTING, 100) as u32,
        }
    }

    /// What no server could exceed, for a client that leaves the limits to its server.
    pub fn widest() -> Self {
        let many = i32::MAX as usize;
        Self {
            node_types: NodeType::ALL.to_vec(),
            max_depth: DEEPEST,
            max_blueprints: many,
            max_nodes: many,
            max_iterations: u32::MAX,
            max_tools: many,
            max_model_calls: u32::MAX,
        }
    }

    pub(super) fn allows(&self, node_type: NodeType) -> bool {
        self.node_types.contains(&node_type)
    }
}

/// `llm` is always allowed, since no team can be made without it.
fn read_node_types(variables: &Variables) -> Vec<NodeType> {
    let chosen = variables.list("HANDOFF_NODE_TYPES");
    for unknown in chosen.iter().filter(|name| NodeType::named(name).is_none()) {
        let known = NodeType::join(NodeType::ALL, ", ");
        variables.reject("HANDOFF_NODE_TYPES", format!("{unknown:?} is not one of {known}"));
    }
    let is_chosen = |node_type: NodeType| chosen.is_empty() || chosen.iter().any(|name| name == node_type.name());
    NodeType::ALL.iter().copied().filter(|node_type| *node_type == NodeType::Llm || is_chosen(*node_type)).collect()
}
