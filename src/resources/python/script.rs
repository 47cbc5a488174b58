//! Runs a skill's script in the sandbox.

use std::path::Path;

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::{
    resources::tool::{ToolContext, ToolError},
    sandbox::{Language, Program, Sandbox, Source},
};

/// Runs `script`, a file inside the skill's `folder`, which it may read but not change. The caller has checked that the
/// path stays inside. The result has `exit_code`, `stdout`, `stderr` and the `files` that the script made; a status
/// other than 0 is an error with the same facts.
pub async fn run(
    sandbox: &Sandbox,
    folder: &Path,
    script: &Path,
    arguments: &[String],
    context: &ToolContext,
) -> Result<Value, ToolError> {
    let language = language_of(&folder.join(script)).await.ok_or_else(|| {
        ToolError::new(format!(
            "{} is not a Python, shell or JavaScript script, so it cannot run",
            script.strip_prefix(folder).unwrap_or(script).display()
        ))
    })?;
    let source = Source::File { folder: folder.to_owned(), path: script.to_owned() };
    let program = Program { language, source, arguments: arguments.to_vec(), timeout: None };
    Ok(json!(sandbox.run(context, program).await?))
}

/// By the extension or, failing that, the `#!` line.
async fn language_of(script: &Path) -> Option<Language> {
    if let Some(language) = script.extension().and_then(|extension| Language::named(extension.to_str()?)) {
        return Some(language);
    }
    let mut start = Vec::new();
    tokio::fs::File::open(script).await.ok()?.take(256).read_to_end(&mut start).await.ok()?;
    let start = String::from_utf8_lossy(&start);
    let command = start.trim_start_matches('\u{feff}').lines().next()?.strip_prefix("#!")?;
    command.split(['/', ' ', '\t']).find_map(Language::named)
}
