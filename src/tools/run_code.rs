//! `run_code` on this machine, for servers that have no remote sandbox.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolError};
use crate::{sandbox::Sandbox, types::ToolSpec};

/// The tool. Offer it only if `sandbox.capability().await.available`.
pub fn local(_sandbox: &Sandbox) -> Arc<dyn Tool> {
    Arc::new(RunCode { spec: ToolSpec::new("run_code", "Runs Python or shell code.", json!({"type": "object"})) })
}

struct RunCode {
    spec: ToolSpec,
}

#[async_trait]
impl Tool for RunCode {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, _arguments: Value, _context: &ToolContext) -> Result<Value, ToolError> {
        Err(ToolError::new("run_code is not available"))
    }
}
