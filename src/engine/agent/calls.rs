//! Runs the tool calls of one reply. Every call gets a result, whatever goes wrong with it.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::join_all};
use serde_json::{Map, Value};
use tracing::Instrument;

use super::loop_exit::LOOP_GOES_ON;
use super::{
    files, results,
    toolbox::{Action, Toolbox},
};
use crate::{
    base::telemetry::{self, METRICS},
    engine::{
        context::{RunContext, Work},
        format::{Answer, Call, CallOutcome, Control, Execution, Fact, Question},
    },
    model,
    resources::tool::{Tool, ToolContext},
    sandbox,
};

const MAX_CALLS: usize = 128;

pub struct Calls<'a> {
    pub context: &'a RunContext,
    pub execution: &'a Arc<Execution>,
    pub toolbox: &'a Toolbox<'a>,
    /// Which reply of the execution this is.
    pub reply: usize,
}

type Task<'a> = Result<(Action<'a>, &'a Map<String, Value>), String>;

impl Calls<'_> {
    /// One outcome for each call, in order.
    pub async fn run(&self, calls: &[model::Call]) -> Vec<CallOutcome> {
        let (in_turn, at_once): (Vec<_>, Vec<_>) = calls
            .iter()
            .enumerate()
            .partition(|(_, call)| matches!(self.toolbox.find(&call.name), Some(Action::Delegate(_))));
        let at_once = at_once
            .into_iter()
            .map(|(index, call)| async move { (index, self.call(index, call, self.task(index, call), None).await) });
        let (mut outcomes, delegated) = tokio::join!(join_all(at_once), self.delegate(in_turn));
        outcomes.extend(delegated);
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    /// The coordinator's calls run in order, so that the first handoff wins and no other reports success.
    async fn delegate(&self, calls: Vec<(usize, &model::Call)>) -> Vec<(usize, CallOutcome)> {
        let mut outcomes = Vec::new();
        let mut handoff: Option<(&model::Call, CallOutcome)> = None;
        for (index, call) in calls {
            let settled = handoff.as_ref().map(|(first, outcome)| {
                if (&first.name, &first.arguments) == (&call.name, &call.arguments) {
                    CallOutcome { control: None, ..outcome.clone() }
                } else {
                    CallOutcome::error("not run: an earlier call in this reply has already handed the conversation off")
                }
            });
            let outcome = self.call(index, call, self.task(index, call), settled).await;
            if outcome.control.is_some() {
                handoff = Some((call, outcome.clone()));
            }
            outcomes.push((index, outcome));
        }
        outcomes
    }

    fn task<'a>(&'a self, index: usize, call: &'a model::Call) -> Task<'a> {
        if index >= MAX_CALLS {
            return Err(format!("not run: one reply can make at most {MAX_CALLS} calls"));
        }
        let action = self.toolbox.find(&call.name).ok_or_else(|| self.toolbox.unknown(&call.name))?;
        Ok((action, call.arguments.as_ref().map_err(String::clone)?))
    }

    async fn call(
        &self,
        index: usize,
        call: &model::Call,
        task: Task<'_>,
        settled: Option<CallOutcome>,
    ) -> CallOutcome {
        let journal = &self.context.journal;
        let id = format!("call_{}_{}_{index}", self.execution.path.replace(['/', '.'], "-"), self.reply);
        if let Some(outcome) = journal.replay().take_outcome(&id) {
            return outcome;
        }
        let arguments = call.arguments.as_ref().ok().and_then(|arguments| serde_json::to_string(arguments).ok());
        let call = Call { id, name: call.name.clone(), arguments_json: arguments.unwrap_or_else(|| "{}".to_owned()) };
        let span = telemetry::child_span(|| {
            tracing::info_span!(
                "execute_tool",
                otel.name = format!("execute_tool {}", call.name),
                otel.status_code = tracing::field::Empty,
                gen_ai.operation.name = "execute_tool",
                gen_ai.tool.name = call.name,
                gen_ai.tool.call.id = call.id,
            )
        });
        let task = match settled {
            Some(outcome) => Err(outcome),
            None => task.map_err(|message| CallOutcome::error(&message)),
        };
        let outcome = self.perform(&call, task).instrument(span.clone()).await;
        METRICS.tool_calls.get_or_create(&telemetry::outcome(outcome.is_error)).inc();
        if outcome.is_error {
            span.record("otel.status_code", "error");
        }
        journal.record(Some(self.execution), Fact::ToolResult { call_id: call.id, outcome: Box::new(outcome.clone()) });
        outcome
    }

    async fn perform(&self, call: &Call, task: Result<(Action<'_>, &Map<String, Value>), CallOutcome>) -> CallOutcome {
        let RunContext { journal, activity, .. } = self.context;
        let announced = journal.replay().announced_calls.contains(&call.id);
        let announce = |client: bool| {
            if !announced {
                journal.record(Some(self.execution), Fact::ToolCall { call: Box::new(call.clone()), client });
            }
        };
        let allowed = match task {
            Ok(task) if !announced => self.approval(call).await.map(|()| task),
            task => task,
        };
        let (action, arguments) = match allowed {
            Ok(task) => task,
            Err(outcome) => {
                announce(false);
                return outcome;
            }
        };
        let mut slot = None;
        let _work = match action {
            Action::Run(tool) if tool.uses_sandbox() && !announced => {
                let (work, reserved) = Box::pin(self.wait_for_sandbox()).await;
                slot = Some(reserved);
                Some(work)
            }
            Action::Run(_) | Action::Delegate(_) => Some(activity.begin().await),
            _ => None,
        };
        announce(matches!(action, Action::AskCaller));
        match action {
            Action::ExitLoop => control(Control::ExitLoop),
            Action::StayInLoop => CallOutcome::error(LOOP_GOES_ON),
            Action::ChooseRoute(routes) => {
                let route =
                    arguments.get("route").map(|route| route.as_str().map_or_else(|| route.to_string(), str::to_owned));
                match route.as_deref().and_then(|route| routes.named(route)) {
                    Some(route) => control(Control::Route(route.to_owned())),
                    None => CallOutcome::error(&format!("route must be one of {}", routes.listed())),
                }
            }
            Action::AskCaller => match journal.answer(&call.id, Question::Result).await {
                Answer::Result { json, is_error } => {
                    let _work = activity.continue_work();
                    self.outcome(call, &self.tool_context(call), json, is_error).await
                }
                Answer::Decision { .. } => CallOutcome::error("the caller gave no result"),
            },
            Action::Delegate(delegator) => {
                journal.settle().await;
                delegator.call(self.context, &call.name, arguments).await
            }
            Action::Run(tool) if announced && !tool.repeatable() => CallOutcome::error(
                "the server stopped while this call was running, so its outcome is unknown; check before you repeat it",
            ),
            Action::Run(tool) => {
                journal.settle().await;
                let running = Box::pin(self.run_tool(call, tool, arguments));
                match slot {
                    None => running.await,
                    Some(Ok(slot)) => slot.lend_to(running).await,
                    Some(Err(error)) => CallOutcome::error(&error.to_string()),
                }
            }
        }
    }

    /// A call counts as begun once it is announced. So it queues before that, and if the server stops meanwhile, the
    /// run's next holder still runs it.
    async fn wait_for_sandbox(&self) -> (Work<'_>, Result<sandbox::Slot, sandbox::Error>) {
        let RunContext { activity, services, scope, .. } = self.context;
        loop {
            let work = activity.begin().await;
            let slot = services.sandbox.reserve(&scope.tenant).await;
            if !activity.is_paused() {
                return (work, slot);
            }
        }
    }

    /// Waits for the caller's decision if the call needs one.
    async fn approval(&self, call: &Call) -> Result<(), CallOutcome> {
        let journal = &self.context.journal;
        let asked = journal.awaits(&call.id, Question::Decision).is_some();
        if !asked {
            if !self.context.require_approval.contains(&call.name) {
                return Ok(());
            }
            journal.record(Some(self.execution), Fact::ApprovalRequest(Box::new(call.clone())));
        }
        match journal.answer(&call.id, Question::Decision).await {
            Answer::Decision { approved: true, .. } => Ok(()),
            Answer::Decision { reason, .. } if !reason.trim().is_empty() => {
                Err(CallOutcome::error(&format!("the user refused this call: {reason}")))
            }
            _ => Err(CallOutcome::error("the user refused this call")),
        }
    }

    async fn run_tool(&self, call: &Call, tool: &Arc<dyn Tool>, arguments: &Map<String, Value>) -> CallOutcome {
        let tool_context = self.tool_context(call);
        // A tool of an embedding program may panic, and that should cost only its call.
        match AssertUnwindSafe(tool.call(Value::Object(arguments.clone()), &tool_context)).catch_unwind().await {
            Ok(Ok(value)) => self.outcome(call, &tool_context, value.to_string(), false).await,
            Ok(Err(error)) => self.outcome(call, &tool_context, error.to_json().to_string(), true).await,
            Err(_) => CallOutcome::error("the tool crashed"),
        }
    }

    /// A result as the model is shown it.
    async fn outcome(&self, call: &Call, tool_context: &ToolContext, json: String, is_error: bool) -> CallOutcome {
        let json = results::take_out_images(tool_context, &call.name, json).await;
        let limit = self.context.services.max_result_bytes;
        let json = results::fit(tool_context, &call.name, json, limit, self.toolbox.reader_name()).await;
        CallOutcome { images: std::mem::take(&mut tool_context.images.lock()), ..CallOutcome::new(json, is_error) }
    }

    fn tool_context(&self, call: &Call) -> ToolContext {
        files::tool_context(self.context, self.execution, call.id.clone())
    }
}

fn control(control: Control) -> CallOutcome {
    CallOutcome { control: Some(control), ..CallOutcome::new(r#"{"ok":true}"#.to_owned(), false) }
}
