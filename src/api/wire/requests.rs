//! Reads a `start` message, with every problem of form that it has.

use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};

use super::{
    Service,
    rpcs::{check_id, session_id_or_new},
};
use crate::{
    api::wire::{self, blueprints, start_run},
    base::{Problem, Refusal, RefusalKind, Tenant, ToolSpec, Utterance, new_id, sha256_hex},
    blueprint::{self, Blueprint},
    engine::{
        delegation::guidance,
        format::{EXECUTOR_VERSION, Request},
        supervisor::Start,
    },
    model::Choice,
    resources::tool::{media_type_of, safe_file_name},
    store::NewFile,
};

const MAX_ATTACHMENTS: usize = 100;
const MAX_NAMES: usize = 256;

/// A well-formed start whose target is yet to be resolved.
pub struct Order {
    /// The caller chose the run's id, so this may be a retry.
    pub may_be_known: bool,
    pub target: Target,
    pub task: Option<String>,
    pub start: Start,
}

pub enum Target {
    Coordinator,
    Agent(String),
    Saved(Blueprint),
}

impl Service {
    pub(super) fn read_start(&self, tenant: Tenant, mut message: wire::StartRun) -> Result<Order, Refusal> {
        let (session_id, run_id) = (std::mem::take(&mut message.session_id), std::mem::take(&mut message.run_id));
        let digest = sha256_hex(&message.encode_to_vec());
        let mut problems =
            Vec::from_iter(check_id("session_id", &session_id).into_iter().chain(check_id("run_id", &run_id)));
        if session_id.is_empty() && !run_id.is_empty() {
            problems
                .push(Problem::new("session_id", "is needed with a run_id, or a retry would begin another session"));
        }
        let target = self.read_target(message.target, &mut problems);
        if matches!(target, Target::Coordinator) {
            if message.message.trim().is_empty() {
                problems.push(Problem::new("message", "is empty; the coordinator needs a request"));
            }
            if message.task.is_some() {
                problems.push(Problem::new("task", "needs an agent or a blueprint; give the coordinator a message"));
            }
        }
        let lengths = [
            ("model_name", message.model_name.len(), MAX_NAMES),
            ("require_approval", message.require_approval.len(), MAX_NAMES),
            ("attachments", message.attachments.len(), MAX_ATTACHMENTS),
        ];
        for (field, _, limit) in lengths.into_iter().filter(|(_, length, limit)| length > limit) {
            problems.push(Problem::new(field, format!("can have at most {limit} items")));
        }

        let executor = &self.supervisor.executor;
        let budget = message.budget.unwrap_or_default();
        // A time that is negative or out of range becomes zero, which the check refuses.
        let timeout = budget.timeout.map(|timeout| Duration::try_from(timeout).unwrap_or_default());
        let max_tools = executor.services.max_tools;
        let request = Request {
            executor: EXECUTOR_VERSION,
            message: message.message,
            team: None,
            main_models: message.model_name.into_iter().filter_map(blueprint::unless_blank).collect(),
            history: message.history.map(|history| read_history(history, &mut problems)),
            client_tools: each(message.client_tools, max_tools + 1, "client_tools", &mut problems, read_tool),
            require_approval: message.require_approval,
            output_schema: message.output_schema_json.and_then(blueprint::unless_blank),
            budget: executor.settings.budget(budget.max_model_calls, budget.max_total_tokens, timeout),
        };
        let attachments = each(message.attachments, MAX_ATTACHMENTS, "attachments", &mut problems, read_attachment);
        problems.extend(request.check(&executor.settings, max_tools, &guidance::TOOL_NAMES));
        if !problems.is_empty() {
            return Err(Refusal::malformed(problems));
        }
        if matches!(target, Target::Coordinator)
            && let Err(problems) = executor.services.models.select(&Choice::default(), &request.main_models)
        {
            return Err(RefusalKind::FailedPrecondition.because(Refusal::malformed(problems).message));
        }
        let may_be_known = !run_id.is_empty();
        let run_id = if may_be_known { run_id } else { new_id("run") };
        let session_id = session_id_or_new(&session_id)?;
        let start =
            Start { tenant, session_id, session: None, run_id, digest, detach: message.detach, request, attachments };
        Ok(Order { may_be_known, target, task: message.task, start })
    }

    fn read_target(&self, target: Option<start_run::Target>, problems: &mut Vec<Problem>) -> Target {
        match target {
            Some(start_run::Target::Agent(name)) if !name.is_empty() => Target::Agent(name),
            Some(start_run::Target::Blueprint(message)) if message != wire::AgentBlueprint::default() => {
                let saved = blueprints::from_proto(message, "blueprint", problems);
                problems.extend(blueprint::check_form(&saved, "blueprint", &self.delegation.limits));
                Target::Saved(saved)
            }
            _ => Target::Coordinator,
        }
    }
}

/// Takes a bare field name and what is wrong with it.
type Note<'a> = &'a mut dyn FnMut(&str, String);

/// Reads up to `limit` items.
fn each<M, T>(
    messages: Vec<M>,
    limit: usize,
    field: &str,
    problems: &mut Vec<Problem>,
    read: fn(M, Note<'_>) -> T,
) -> Vec<T> {
    let mut read_one = |(index, message)| {
        read(message, &mut |name, fault| problems.push(Problem::new(format!("{field}[{index}].{name}"), fault)))
    };
    messages.into_iter().take(limit).enumerate().map(&mut read_one).collect()
}

fn read_history(history: wire::History, problems: &mut Vec<Problem>) -> Vec<Utterance> {
    if let Some(index) = history.messages.iter().position(|message| message.role() == wire::Role::Unspecified) {
        problems.push(Problem::new(format!("history.messages[{index}].role"), "must be ROLE_USER or ROLE_ASSISTANT"));
    }
    let utterance = |message: wire::HistoryMessage| match message.role() {
        wire::Role::Assistant => Utterance::Assistant(message.text),
        _ => Utterance::User(message.text),
    };
    history.messages.into_iter().filter(|message| !message.text.is_empty()).map(utterance).collect()
}

fn read_tool(tool: wire::ToolDefinition, note: Note<'_>) -> ToolSpec {
    let mut parameters = json!({"type": "object", "properties": {}});
    match serde_json::from_str(&tool.parameters_json) {
        _ if tool.parameters_json.trim().is_empty() => {}
        Ok(Value::Object(schema)) if schema.get("type").is_none_or(|kind| kind == "object") => {
            schema.into_iter().for_each(|(key, value)| parameters[key] = value);
        }
        Ok(_) => note("parameters_json", "must be a JSON Schema of type object".to_owned()),
        Err(error) => note("parameters_json", format!("is not JSON: {error}")),
    }
    ToolSpec::new(tool.name, tool.description, parameters)
}

fn read_attachment(attachment: wire::Attachment, note: Note<'_>) -> NewFile {
    let wire::Attachment { name, media_type, data } = attachment;
    if name.trim().is_empty() || name.contains(['/', '\\']) {
        note("name", "must be a file name with no folder, such as sales.csv".to_owned());
    }
    if media_type.len() > 255 || media_type.contains(char::is_control) {
        note("media_type", "must be a media type such as text/csv, or empty".to_owned());
    }
    let name = safe_file_name(&name);
    NewFile { media_type: blueprint::unless_blank(media_type).unwrap_or_else(|| media_type_of(&name)), name, data }
}
