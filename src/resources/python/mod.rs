//! A blueprint's Python functions as tools.

pub mod run_code;
mod sandboxed;
pub mod script;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::{
    base::{Problem, Tenant, ToolSpec},
    blueprint::PythonTool,
    resources::tool::{Tool, ToolContext, ToolError},
    sandbox::{Function, Returned, Sandbox},
};

/// Loads the code in the sandbox and derives the tool's schema. Problems have bare field names, such as `code`.
pub async fn load(sandbox: &Sandbox, tenant: &Tenant, tool: &PythonTool) -> Result<ToolSpec, Vec<Problem>> {
    let parameters = function(sandbox, tool).parameters(tenant, &tool.dependencies).await?;
    Ok(ToolSpec::new(&tool.name, &tool.description, parameters))
}

/// A tool that `load` accepted.
pub fn mount(sandbox: &Sandbox, tool: &PythonTool, spec: ToolSpec) -> Arc<dyn Tool> {
    Arc::new(Mounted { function: function(sandbox, tool), spec })
}

fn function(sandbox: &Sandbox, tool: &PythonTool) -> Function {
    Function::new(sandbox, &tool.code, tool.entrypoint.as_deref().unwrap_or(&tool.name))
}

struct Mounted {
    function: Function,
    spec: ToolSpec,
}

#[async_trait]
impl Tool for Mounted {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn uses_sandbox(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let Returned { value, printed, files } = self.function.call(context, arguments).await?;
        let mut extras = json!(files).as_object().cloned().unwrap_or_default();
        if !printed.is_empty() {
            extras.insert("stdout".to_owned(), printed.into());
        }
        if value.is_object() && extras.is_empty() {
            return Ok(value);
        }
        Ok([("result".to_owned(), value)].into_iter().chain(extras).collect())
    }
}
