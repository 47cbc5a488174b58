//! A blueprint's Python functions as tools.

use std::sync::Arc;

use super::Tool;
use crate::{
    blueprint::PythonTool,
    sandbox::Sandbox,
    types::{Problem, Tenant, ToolSpec},
};

/// Loads the code in the sandbox and derives the tool's schema. Problems have bare field names, such as `code`.
pub async fn load(_sandbox: &Sandbox, _tenant: &Tenant, _tool: &PythonTool) -> Result<ToolSpec, Vec<Problem>> {
    Err(vec![Problem::new("", "Python tools are not available")])
}

/// A tool that `load` accepted.
pub fn mount(_sandbox: &Sandbox, _tool: &PythonTool, _spec: ToolSpec) -> Arc<dyn Tool> {
    todo!()
}
