//! `run_code` on this machine, for servers that have no remote sandbox.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    base::{ToolSpec, shorten},
    resources::tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
    sandbox::{Language, Program, Sandbox, Source},
};

/// The tool. Offer it only if `sandbox.capability().await.available`.
pub fn local(sandbox: &Sandbox) -> Arc<dyn Tool> {
    let description = format!(
        "Runs a Python or bash program and returns what it prints. The session's files are in the working folder, which \
         lasts: what you write, change or remove there stays so for later calls and for the user, under the same path \
         (a result's `name` only labels the version that was saved). Variables do not last between calls, and nothing \
         can be installed. {}A call may take {}.",
        if sandbox.allows_network() { "" } else { "There is no network. " },
        humantime::format_duration(sandbox.timeout()),
    );
    let parameters = parameters_of::<Arguments>();
    Arc::new(RunCode { sandbox: sandbox.clone(), spec: ToolSpec::new("run_code", description, parameters) })
}

struct RunCode {
    sandbox: Sandbox,
    spec: ToolSpec,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The whole program. Print what you want to see.
    code: String,
    /// python3 or bash.
    #[schemars(extend("default" = "python3"))]
    language: Option<String>,
    /// Seconds after which to stop it, if sooner than the limit.
    #[schemars(with = "Option<u64>")]
    timeout: Option<f64>,
}

#[async_trait]
impl Tool for RunCode {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn uses_sandbox(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let Arguments { code, language, timeout } = parse_arguments(arguments)?;
        let name = language.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or("python3");
        let language = Language::named(name)
            .ok_or_else(|| ToolError::new(format!("language must be python3 or bash, not {:?}", shorten(name, 40))))?;
        if timeout.is_some_and(|seconds| seconds <= 0.0) {
            return Err(ToolError::new("timeout must be a number of seconds above 0"));
        }
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let program = Program { language, source: Source::Text(code), arguments: Vec::new(), timeout };
        Ok(json!(self.sandbox.run(context, program).await?))
    }
}
