//! `run_code` and `coding`, in sandboxes that the account has made in AgentKit.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use console::strip_ansi_codes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Needs, Offer, in_range, not_blank, required};
use crate::{
    base::{ToolSpec, Variables, sha256_hex},
    resources::{
        tool::{Tool, ToolContext, ToolError, parameters_of, parse_arguments},
        volcengine::cloud::{Api, Cloud, Endpoint, Retry, Scope, Style, text_at},
    },
};

const LAUNCHER: &str = include_str!("launcher.py");
const MAX_CODE_SECONDS: u64 = 300;
const DEFAULT_CODING_SECONDS: u64 = 900;
/// The launcher stops the agent this long before the sandbox would, so that its output is not lost.
const CODING_MARGIN_SECONDS: u64 = 10;
const DEFAULT_OUTPUT_CHARS: u64 = 30_000;

pub fn offers(variables: &Variables, cloud: &Cloud) -> [Offer; 2] {
    let settings = cloud.settings();
    let service = variables.text("AGENTKIT_TOOL_SERVICE_CODE").unwrap_or("agentkit".to_owned());
    let host = format!("{service}.{}.{}", settings.region, settings.provider.pick("volces.com", "bytepluses.com"));
    let endpoint = Endpoint::read_host(variables, &["AGENTKIT_TOOL_HOST"], &["AGENTKIT_TOOL_SCHEME"], &host);
    let api = Api::new(endpoint, Scope::new(Style::Action, service, &settings.region), "2025-10-30");
    let remote = |variable: &str| {
        let tool_id = required(variables, &[variable, "AGENTKIT_TOOL_ID"])?;
        Ok(Remote { cloud: cloud.clone(), api: api.clone(), tool_id })
    };
    let lifetime = variables.count("AGENTKIT_TOOL_TTL", 1800);
    let passed = ["SKILL_SPACE_ID", "SKILL_SPACE_POLICY"];
    let environment = passed.into_iter().filter_map(|name| Some((name, variables.text(name)?))).collect();
    let run_code = remote("AGENTKIT_TOOL_ID_SCRIPT").map(|remote| RunCode { spec: run_code_spec(), remote, lifetime });
    let coding = remote("AGENTKIT_TOOL_ID_OPENCODE").map(|remote| Coding { spec: coding_spec(), remote, environment });
    [
        Offer::new("run_code", run_code.map(|tool| (tool, Needs::Credentials))),
        Offer::new("coding", coding.map(|tool| (tool, Needs::Credentials))),
    ]
}

struct Remote {
    cloud: Cloud,
    api: Api,
    tool_id: String,
}

impl Remote {
    /// `body` has the fields that differ between calls. The answer is parsed if it is JSON.
    async fn invoke(&self, mut body: Value, seconds: u64, context: &ToolContext) -> Result<Value, ToolError> {
        body["ToolId"] = self.tool_id.as_str().into();
        body["UserSessionId"] = remote_session(context).into();
        let timeout = Duration::from_secs((seconds + 30).max(60));
        let api = Api { timeout, retry: Retry::NotAccepted(2), ..self.api.clone() };
        let result = self.cloud.call(&api, "InvokeTool", &body).await?;
        let text = result["Result"].as_str().ok_or_else(|| ToolError::new("the sandbox gave no result"))?;
        let mut answer = serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or(json!({"result": text}));
        remove_colours(&mut answer);
        Ok(answer)
    }
}

/// A digest of a list, so that no two tenants' names can run together. The store's key keeps a deleted session's
/// sandbox from a new session of the same id.
fn remote_session(context: &ToolContext) -> String {
    let owner = json!([context.tenant(), context.session_id(), format!("{:?}", context.session)]);
    format!("handoff-{}", &sha256_hex(owner.to_string().as_bytes())[..40])
}

fn operation(kind: &str, payload: &Value) -> Value {
    json!({"OperationType": kind, "OperationPayload": payload.to_string()})
}

fn remove_colours(value: &mut Value) {
    match value {
        Value::String(text) if text.contains('\x1b') => *text = strip_ansi_codes(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(remove_colours),
        Value::Object(fields) => fields.values_mut().for_each(remove_colours),
        _ => {}
    }
}

fn run_code_spec() -> ToolSpec {
    let parameters = parameters_of::<Code>();
    let description = "Runs Python or shell code in a remote sandbox and returns what it prints. \
        The sandbox keeps its own files between calls, and does not have the session's.";
    ToolSpec::new("run_code", description, parameters)
}

struct RunCode {
    spec: ToolSpec,
    remote: Remote,
    /// Of the remote session, in seconds.
    lifetime: usize,
}

#[derive(Deserialize, JsonSchema)]
struct Code {
    code: String,
    /// python3 or bash.
    language: String,
    /// 1 to 300 seconds.
    #[schemars(extend("default" = MAX_CODE_SECONDS))]
    timeout: Option<u64>,
    /// For bash: the working folder.
    #[schemars(extend("default" = "/tmp"))]
    exec_dir: Option<String>,
    /// For bash: variables.
    env: Option<BTreeMap<String, String>>,
    /// For bash: seconds until the command is killed, up to 300.
    #[schemars(extend("default" = MAX_CODE_SECONDS))]
    hard_timeout: Option<u64>,
    /// For bash.
    #[schemars(extend("default" = DEFAULT_OUTPUT_CHARS))]
    max_output_length: Option<u64>,
}

impl Code {
    /// The operation, and the longest that it may take.
    fn into_operation(self) -> Result<(Value, u64), ToolError> {
        not_blank("code", &self.code)?;
        let seconds =
            |name, given: Option<u64>| in_range(name, given.unwrap_or(MAX_CODE_SECONDS), 1..=MAX_CODE_SECONDS);
        let timeout = seconds("timeout", self.timeout)?;
        let language = not_blank("language", &self.language)?.to_lowercase();
        if !matches!(language.as_str(), "bash" | "shell" | "sh") {
            let kernel = if language == "python" { "python3" } else { &language };
            let payload = json!({"code": self.code, "timeout": timeout, "kernel_name": kernel});
            return Ok((operation("RunCode", &payload), timeout));
        }
        let hard_timeout = seconds("hard_timeout", self.hard_timeout)?;
        let mut payload = json!({
            "command": self.code,
            "timeout": timeout,
            "exec_dir": self.exec_dir.as_deref().unwrap_or("/tmp"),
            "hard_timeout": hard_timeout,
            "max_output_length": self.max_output_length.unwrap_or(DEFAULT_OUTPUT_CHARS),
        });
        if let Some(env) = self.env {
            payload["env"] = json!(env);
        }
        Ok((operation("ExecBash", &payload), timeout.max(hard_timeout)))
    }
}

#[async_trait]
impl Tool for RunCode {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let (mut body, seconds) = parse_arguments::<Code>(arguments)?.into_operation()?;
        body["Ttl"] = self.lifetime.into();
        let mut answer = self.remote.invoke(body, seconds, context).await?;
        for output in answer.pointer_mut("/data/outputs").and_then(Value::as_array_mut).into_iter().flatten() {
            // A kernel shows a plot as base64, which is of no use to a model.
            if let Some(plot) = output.pointer_mut("/data/image~1png")
                && let Some(Ok(png)) = plot.as_str().map(|text| BASE64_STANDARD.decode(text.replace('\n', "")))
            {
                *plot = match context.save_file("plot.png", png.into()).await {
                    Ok(file) => json!({"file": file.name}),
                    Err(error) => error.to_json(),
                };
            }
        }
        Ok(answer)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Job {
    /// The whole job; the agent sees nothing else.
    workflow_prompt: String,
    /// Seconds.
    #[schemars(extend("default" = DEFAULT_CODING_SECONDS))]
    timeout: Option<u64>,
}

fn coding_spec() -> ToolSpec {
    let parameters = parameters_of::<Job>();
    let description = "Gives a programming job to a coding agent in a remote sandbox, and returns its report. \
        It cannot see or change the session's files.";
    ToolSpec::new("coding", description, parameters)
}

struct Coding {
    spec: ToolSpec,
    remote: Remote,
    environment: BTreeMap<&'static str, String>,
}

#[async_trait]
impl Tool for Coding {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Value, context: &ToolContext) -> Result<Value, ToolError> {
        let Job { workflow_prompt, timeout } = parse_arguments(arguments)?;
        let timeout = in_range("timeout", timeout.unwrap_or(DEFAULT_CODING_SECONDS), CODING_MARGIN_SECONDS + 1..=3600)?;
        let mut job = json!({
            "prompt": not_blank("workflow_prompt", &workflow_prompt)?,
            "seconds": timeout - CODING_MARGIN_SECONDS,
            "environment": self.environment,
        });
        job["environment"]["TOOL_USER_SESSION_ID"] = remote_session(context).into();
        // In base64, no prompt can become code.
        let code = format!("{LAUNCHER}\nlaunch(\"{}\")\n", BASE64_STANDARD.encode(job.to_string()));
        let body = operation("RunCode", &json!({"code": code, "timeout": timeout, "kernel_name": "python3"}));
        let answer = self.remote.invoke(body, timeout, context).await?;

        let Some(outputs) = answer["data"]["outputs"].as_array().filter(|_| answer["success"] != false) else {
            let raised = answer["data"]["outputs"].as_array().into_iter().flatten();
            let raised = raised.flat_map(|output| [text_at(output, &["ename"]), text_at(output, &["evalue"])]);
            let reasons: Vec<&str> =
                [text_at(&answer, &["message", "result"])].into_iter().chain(raised).flatten().collect();
            return Err(ToolError::new(format!("the coding agent failed: {}", reasons.join(": "))));
        };
        let report: String = outputs.iter().filter_map(|output| output["text"].as_str()).collect();
        Ok(json!({"result": report.trim()}))
    }
}
