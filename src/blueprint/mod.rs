//! Agents as data: reading, checking and compiling them. Nothing here does I/O.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::{Problem, Variables};

/// The arguments of `create_agents`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CreateRequest {
    pub collection_id: String,
    pub agents: Vec<Blueprint>,
    pub handoff_to: String,
}

/// Typed and JSON input that mean the same give equal values. The serde form is the stored one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    pub name: String,
    pub task: String,
    pub root_node: String,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: String,
    pub description: String,
    pub kind: NodeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Llm(LlmNode),
    Sequential { children: Vec<String> },
    Parallel { children: Vec<String>, on_failure: OnFailure, max_concurrency: Option<u32> },
    Loop { children: Vec<String>, max_iterations: Option<u32>, output_node: Option<String> },
    Workflow { edges: Vec<Edge>, max_concurrency: Option<u32>, max_iterations: Option<u32> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LlmNode {
    pub instruction: String,
    pub resources: Vec<String>,
    pub python_tools: Vec<PythonTool>,
    pub model_name: Vec<String>,
    pub model_provider: Option<String>,
    pub model_api_base: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonTool {
    pub name: String,
    pub description: String,
    pub code: String,
    pub entrypoint: Option<String>,
    pub dependencies: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    Fail,
    Continue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub routes: Vec<String>,
}

/// A sound blueprint with its ids resolved and its defaults filled in. It is stored beside the blueprint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Depth first from the root, which is at 0. Children and members are indices into this list.
    pub nodes: Vec<PlanNode>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlanNode {
    /// The node's index in `Blueprint::nodes`.
    pub declared: usize,
    pub shape: Shape,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Llm,
    Sequential {
        children: Vec<usize>,
    },
    Parallel {
        children: Vec<usize>,
        on_failure: OnFailure,
        max_concurrency: Option<u32>,
    },
    /// `output` is one of `children`.
    Loop {
        children: Vec<usize>,
        max_iterations: u32,
        output: usize,
    },
    Workflow(Flow),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// In order of first mention in the edges.
    pub members: Vec<usize>,
    /// In declared order.
    pub edges: Vec<FlowEdge>,
    pub max_concurrency: Option<u32>,
    pub max_iterations: u32,
}

/// An edge between positions in `Flow::members`. It is from `START` if `from` is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowEdge {
    pub from: Option<usize>,
    pub to: usize,
    pub when: Condition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Always,
    Routes(Vec<String>),
    Default,
}

/// What the operator allows in a blueprint.
#[derive(Clone, Debug)]
pub struct Limits {
    pub node_types: Vec<&'static str>,
    pub max_depth: usize,
    pub max_blueprints: usize,
    pub max_nodes: usize,
    pub max_iterations: u32,
    pub max_tools: usize,
}

impl Limits {
    pub fn read(_variables: &Variables) -> Self {
        todo!()
    }
}

/// The verdict on a well-formed blueprint. There is a plan exactly when there are no problems.
pub struct Compiled {
    pub plan: Option<Plan>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Reads the JSON arguments of `create_agents`. On failure it gives every problem of form, `check_request`'s too.
pub fn read_request(_arguments: &Value, _limits: &Limits) -> Result<CreateRequest, Vec<Problem>> {
    todo!()
}

/// Every problem of form, which refuses the whole request.
pub fn check_request(_request: &CreateRequest, _limits: &Limits) -> Vec<Problem> {
    todo!()
}

/// Every problem of form in one blueprint, with paths under `field`, such as `agents[0]` or `blueprint`.
pub fn check_form(_blueprint: &Blueprint, _field: &str, _limits: &Limits) -> Vec<Problem> {
    todo!()
}

/// Checks the tree and the graphs of a well-formed blueprint, with paths under `field`.
pub fn compile(_blueprint: &Blueprint, _field: &str, _limits: &Limits) -> Compiled {
    todo!()
}

/// The flat JSON Schema of `create_agents`, offering only what is allowed.
pub fn request_schema(_limits: &Limits, _python_tools: bool) -> Value {
    todo!()
}
