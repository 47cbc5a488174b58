//! Runs a skill's script in the sandbox.

use std::path::Path;

use serde_json::Value;

use super::{ToolContext, ToolError};
use crate::sandbox::Sandbox;

/// Runs `script`, a file inside the skill's `folder`, which it may read but not change. The caller has checked that the
/// path stays inside. The result has `exit_code`, `stdout`, `stderr` and the `files` that the script made.
pub async fn run(
    _sandbox: &Sandbox,
    _folder: &Path,
    _script: &Path,
    _arguments: &[String],
    _context: &ToolContext,
) -> Result<Value, ToolError> {
    Err(ToolError::new("scripts are not available"))
}
