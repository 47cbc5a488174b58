//! A caller's request to start a run, and every problem of form that it can have.

use std::{collections::HashSet, time::Duration};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    Caller, IfBusy, Service, Settings,
    fork::{self, Forking},
    ids,
};
use crate::{
    base::{Problem, Refusal, RefusalKind, ToolSpec, Utterance, new_id},
    blueprint::{self, Blueprint},
    engine::{
        agent::RESERVED_TOOLS,
        delegation::guidance,
        format::{
            Budget, EXECUTOR_VERSION, ForkPoint, Request,
            budget::{MAX_CALLS_SETTING, TIMEOUT_SETTING},
        },
        schemas::NoVerdict,
        supervisor::Start,
    },
    model::Choice,
    resources::tool::{media_type_of, safe_file_name},
    store::{Labels, NewFile},
};

const MAX_ATTACHMENTS: usize = 100;
const MAX_NAMES: usize = 256;

/// As the caller gave it: nothing is checked or defaulted yet. Problems name the fields of the proto's `StartRun`.
#[derive(Default)]
pub struct StartRun {
    pub session_id: String,
    pub run_id: String,
    /// The digest that release 0.1.0 took of this request, if it had the protocol. A run that it began is joined by that.
    pub released_digest: Option<String>,
    pub labels: Labels,
    pub message: String,
    pub target: Target,
    pub task: Option<String>,
    pub house_rules: String,
    pub model_names: Vec<String>,
    pub history: Option<Vec<Utterance>>,
    pub attachments: Vec<Attachment>,
    pub client_tools: Vec<ClientTool>,
    pub require_approval: Vec<String>,
    pub output_schema_json: Option<String>,
    pub max_model_calls: Option<u32>,
    pub max_total_tokens: Option<u64>,
    pub max_cost_micros: Option<u64>,
    pub timeout: Option<Duration>,
    pub detach: bool,
    pub interactive: bool,
    pub if_busy: IfBusy,
    pub fork: Option<ForkPoint>,
    /// Those that the protocol met in reading the request. They are reported together with the rest.
    pub problems: Vec<Problem>,
}

impl StartRun {
    /// Gives it the ids that it lacks, for a protocol that has to know them before the run's first event.
    pub fn choose_ids(&mut self) -> (String, String) {
        for (id, kind) in [(&mut self.session_id, "session"), (&mut self.run_id, "run")] {
            if id.is_empty() {
                *id = new_id(kind);
            }
        }
        (self.session_id.clone(), self.run_id.clone())
    }
}

/// Who answers.
#[derive(Default)]
pub enum Target {
    #[default]
    Coordinator,
    Agent(String),
    Blueprint(Blueprint),
    /// Of the library, perhaps with `@` and a version.
    Team(String),
    BlueprintText(String),
}

pub struct Attachment {
    pub name: String,
    /// Empty: guessed from the name.
    pub media_type: String,
    pub data: Bytes,
}

pub struct ClientTool {
    pub name: String,
    pub description: String,
    pub parameters_json: String,
}

/// A well-formed start whose target is yet to be resolved.
pub(super) struct CheckedStart {
    /// The caller chose the run's id.
    pub may_be_retry: bool,
    pub target: Target,
    pub task: Option<String>,
    pub forking: Option<Forking>,
    pub start: Start,
}

impl Service {
    pub(super) async fn check_start(&self, caller: &Caller, mut given: StartRun) -> Result<CheckedStart, Refusal> {
        let digest = given.digest();
        let mut problems = check_ids(&given);
        problems.extend(super::records::check_labels(&given.labels));
        problems.extend(self.check_target(&given));
        problems.extend(check_lengths(&given));
        problems.extend(fork::check(&given));
        problems.append(&mut given.problems);

        let request = Request {
            executor: EXECUTOR_VERSION,
            designer: self.delegation.designer,
            budget: self.settings.budget(&given),
            message: given.message,
            house_rules: given.house_rules,
            interactive: given.interactive,
            team: None,
            fork: None,
            main_models: given.model_names.into_iter().filter_map(blueprint::unless_blank).collect(),
            history: given.history,
            client_tools: read_tools(given.client_tools, self.services.max_tools, &mut problems),
            require_approval: given.require_approval,
            output_schema: given.output_schema_json.and_then(blueprint::unless_blank),
        };
        let attachments = read_attachments(given.attachments, &mut problems);
        problems.extend(self.settings.check_budget(&request.budget));
        if let Some(schema) = &request.output_schema {
            problems.extend(self.check_output_schema(caller, schema).await?);
        }
        problems.extend(check_tool_names(&request.client_tools));
        if !problems.is_empty() {
            return Err(Refusal::malformed(problems));
        }
        if matches!(given.target, Target::Coordinator)
            && given.fork.is_none()
            && let Err(problems) = self.services.models.select(&Choice::default(), &request.main_models)
        {
            return Err(RefusalKind::FailedPrecondition.because(Refusal::malformed(problems).message));
        }

        let may_be_retry = !given.run_id.is_empty();
        let start = Start {
            tenant: caller.tenant.clone(),
            session_id: ids::session_or_new(&given.session_id)?,
            session: None,
            run_id: if may_be_retry { given.run_id } else { new_id("run") },
            digest,
            labels: given.labels,
            detach: given.detach,
            if_busy: given.if_busy,
            request,
            prepared: Default::default(),
            attachments,
            inheritance: None,
        };
        let forking =
            given.fork.map(|point| Forking { point, max_model_calls: given.max_model_calls, timeout: given.timeout });
        Ok(CheckedStart { may_be_retry, target: given.target, task: given.task, forking, start })
    }

    async fn check_output_schema(&self, caller: &Caller, schema: &str) -> Result<Option<Problem>, Refusal> {
        let fault = match self.services.schemas.accept(&caller.tenant, schema).await {
            Ok(verdict) => verdict.err(),
            Err(reason @ (NoVerdict::TooSlow(_) | NoVerdict::TooLarge)) => Some(reason.to_string()),
            Err(reason @ NoVerdict::NoWorker(_)) => {
                return Err(RefusalKind::Unavailable.because(format!("the output schema {reason}")));
            }
        };
        Ok(fault.map(|fault| Problem::new("output_schema_json", fault)))
    }

    fn check_target(&self, given: &StartRun) -> Vec<Problem> {
        let mut problems = Vec::new();
        match &given.target {
            Target::Coordinator => {
                if given.message.trim().is_empty() && given.fork.is_none() {
                    problems.push(Problem::new("message", "is empty; the coordinator needs a request"));
                }
                if given.task.is_some() {
                    problems
                        .push(Problem::new("task", "needs an agent or a blueprint; give the coordinator a message"));
                }
            }
            Target::Agent(_) | Target::Team(_) | Target::BlueprintText(_) => {}
            Target::Blueprint(team) => problems = blueprint::check_form(team, "blueprint", self.blueprint_limits()),
        }
        problems
    }
}

impl Settings {
    /// The server's limits, narrowed by the caller's.
    fn budget(&self, given: &StartRun) -> Budget {
        Budget {
            model_calls: given.max_model_calls.unwrap_or(self.max_model_calls),
            tokens: given.max_total_tokens,
            cost_micros: given.max_cost_micros,
            time: given.timeout.unwrap_or(self.max_run_time),
        }
    }

    fn check_budget(&self, budget: &Budget) -> Vec<Problem> {
        let mut problems = Vec::new();
        if !(1..=self.max_model_calls).contains(&budget.model_calls) {
            let message = format!("must be 1 to {} ({MAX_CALLS_SETTING})", self.max_model_calls);
            problems.push(Problem::new("budget.max_model_calls", message));
        }
        if budget.tokens == Some(0) {
            problems.push(Problem::new("budget.max_total_tokens", "must be above 0; leave it out for no limit"));
        }
        if budget.cost_micros == Some(0) {
            problems.push(Problem::new("budget.max_cost_micros", "must be above 0; leave it out for no limit"));
        }
        if budget.time.is_zero() || budget.time > self.max_run_time {
            let limit = humantime::format_duration(self.max_run_time);
            problems.push(Problem::new(
                "budget.timeout",
                format!("must be above 0 and at most {limit} ({TIMEOUT_SETTING})"),
            ));
        }
        problems
    }
}

fn check_ids(StartRun { session_id, run_id, .. }: &StartRun) -> Vec<Problem> {
    let mut problems = Vec::from_iter(ids::problem("session_id", session_id));
    problems.extend(ids::problem("run_id", run_id));
    if session_id.is_empty() && !run_id.is_empty() {
        problems.push(Problem::new("session_id", "is needed with a run_id, or a retry would begin another session"));
    }
    problems
}

fn check_lengths(given: &StartRun) -> impl Iterator<Item = Problem> {
    let lengths = [
        ("model_name", given.model_names.len(), MAX_NAMES),
        ("require_approval", given.require_approval.len(), MAX_NAMES),
        ("attachments", given.attachments.len(), MAX_ATTACHMENTS),
    ];
    let too_long = lengths.into_iter().filter(|(_, length, limit)| length > limit);
    too_long.map(|(field, _, limit)| Problem::new(field, format!("can have at most {limit} items")))
}

fn read_tools(tools: Vec<ClientTool>, max_tools: usize, problems: &mut Vec<Problem>) -> Vec<ToolSpec> {
    if tools.len() > max_tools {
        problems.push(Problem::new("client_tools", format!("there can be at most {max_tools} (HANDOFF_MAX_TOOLS)")));
    }
    let mut specs = Vec::new();
    for (index, ClientTool { name, description, parameters_json }) in tools.into_iter().enumerate().take(max_tools) {
        let parameters = read_parameters(&parameters_json).unwrap_or_else(|fault| {
            problems.push(Problem::new(format!("client_tools[{index}].parameters_json"), fault));
            Value::Null
        });
        specs.push(ToolSpec::new(name, description, parameters));
    }
    specs
}

fn check_tool_names(tools: &[ToolSpec]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut taken: HashSet<&str> = RESERVED_TOOLS.into_iter().chain(guidance::TOOL_NAMES).collect();
    for (index, ToolSpec { name, .. }) in tools.iter().enumerate() {
        let field = format!("client_tools[{index}].name");
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_allowed) {
            problems.push(Problem::new(field, "must be 1 to 64 ASCII letters, digits, underscores or hyphens"));
        } else if !taken.insert(name) {
            problems.push(Problem::new(field, format!("{name:?} is already the name of another tool")));
        }
    }
    problems
}

fn read_parameters(text: &str) -> Result<Value, String> {
    let mut parameters = json!({"type": "object", "properties": {}});
    if text.trim().is_empty() {
        return Ok(parameters);
    }
    match serde_json::from_str(text).map_err(|error| format!("is not JSON: {error}"))? {
        Value::Object(schema) if schema.get("type").is_none_or(|kind| kind == "object") => {
            schema.into_iter().for_each(|(key, value)| parameters[key] = value);
            Ok(parameters)
        }
        _ => Err("must be a JSON Schema of type object".to_owned()),
    }
}

fn read_attachments(attachments: Vec<Attachment>, problems: &mut Vec<Problem>) -> Vec<NewFile> {
    let mut files = Vec::new();
    for (index, Attachment { name, media_type, data }) in attachments.into_iter().enumerate().take(MAX_ATTACHMENTS) {
        let mut note =
            |field: &str, fault: &str| problems.push(Problem::new(format!("attachments[{index}].{field}"), fault));
        if name.trim().is_empty() || name.contains(['/', '\\']) {
            note("name", "must be a file name with no folder, such as sales.csv");
        }
        if media_type.len() > 255 || media_type.contains(char::is_control) {
            note("media_type", "must be a media type such as text/csv, or empty");
        }
        let name = safe_file_name(&name);
        let media_type = blueprint::unless_blank(media_type).unwrap_or_else(|| media_type_of(&name));
        files.push(NewFile { media_type, name, data });
    }
    files
}
