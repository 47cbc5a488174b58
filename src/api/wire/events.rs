//! A run's journal entries as messages.

use std::time::{Duration, SystemTime};

use super::{NodeState, blueprints, run_handoff_response::Event};
use crate::{
    api::wire,
    base::{Artifact, Failure, FailureCode, RunState, Usage},
    engine::format::{Call, Ending, Entry, Fact, UserQuestion, Warning, WarningCode},
    service::RunRecord,
};

/// `None` for a step that listeners are not sent.
pub fn response(entry: &Entry, answered: bool) -> Option<wire::RunHandoffResponse> {
    let execution = entry.execution.as_deref();
    Some(wire::RunHandoffResponse {
        event: Some(event(entry)?),
        sequence: entry.sequence,
        time: SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(entry.time)).map(Into::into),
        agent: execution.map(|execution| execution.agent.clone()).unwrap_or_default(),
        node: execution.map(|execution| execution.node.clone()).unwrap_or_default(),
        execution_id: execution.map(|execution| execution.path.clone()).unwrap_or_default(),
        answered,
    })
}

pub fn heartbeat() -> wire::RunHandoffResponse {
    let event = Some(Event::Heartbeat(wire::Heartbeat {}));
    wire::RunHandoffResponse { time: Some(SystemTime::now().into()), event, ..Default::default() }
}

fn event(entry: &Entry) -> Option<Event> {
    Some(match &entry.fact {
        Fact::RunStarted { session_id, run_id } => {
            Event::RunStarted(wire::RunStarted { session_id: session_id.clone(), run_id: run_id.clone() })
        }
        Fact::Handoff(blueprint) => {
            Event::Handoff(wire::Handoff { blueprint: Some(blueprints::to_proto(blueprint)), return_result: false })
        }
        Fact::Subteam(subteam) => {
            let blueprint = Some(blueprints::to_proto(&subteam.team.blueprint));
            Event::Handoff(wire::Handoff { blueprint, return_result: true })
        }
        Fact::Items(items) => Event::MapStarted(wire::MapStarted { item_count: items.len() as u32 }),
        Fact::Question(question) => {
            let UserQuestion { call_id, text, choices } = UserQuestion::clone(question);
            Event::Question(wire::Question { call_id, text, choices })
        }
        Fact::Delivered { message_id, .. } => {
            Event::MessageDelivered(wire::MessageDelivered { message_id: message_id.clone() })
        }
        Fact::NodeStarted { iteration, is_final, is_reused } => Event::NodeStarted(wire::NodeStarted {
            parent_execution_id: entry.execution.as_ref()?.parent_path().to_owned(),
            iteration: *iteration,
            answer: *is_final,
            reused: *is_reused,
        }),
        Fact::Text(text) => Event::TextDelta(wire::TextDelta { text: text.clone() }),
        Fact::Reasoning(text) => Event::ReasoningDelta(wire::ReasoningDelta { text: text.clone() }),
        Fact::Retrying { reason, discard_after } => {
            Event::NodeRetrying(wire::NodeRetrying { reason: reason.clone(), discard_after: *discard_after })
        }
        Fact::ToolCall { call, client } => {
            let Call { id: call_id, name, arguments_json } = Call::clone(call);
            Event::ToolCall(wire::ToolCall { call_id, name, arguments_json, client: *client })
        }
        Fact::ToolResult { call_id, outcome } => Event::ToolResult(wire::ToolResult {
            call_id: call_id.clone(),
            result_json: outcome.result_json.clone(),
            is_error: outcome.is_error,
        }),
        Fact::ApprovalRequest(call) => {
            let Call { id: call_id, name, arguments_json } = Call::clone(call);
            Event::ApprovalRequest(wire::ApprovalRequest { call_id, name, arguments_json })
        }
        Fact::Artifact(file) => Event::Artifact(artifact(Artifact::clone(file))),
        Fact::NodeFinished { ending, usage: used } => {
            let (state, output, failure) = match &**ending {
                Ending::Completed(output) => (NodeState::Completed, output.as_ref(), None),
                Ending::Failed(failure) => (NodeState::Failed, "", Some(failure)),
                Ending::Cancelled => (NodeState::Cancelled, "", None),
                Ending::Skipped => (NodeState::Skipped, "", None),
            };
            let (output, usage) = (output.to_owned(), Some(usage(used)));
            Event::NodeFinished(wire::NodeFinished { state: state.into(), output, usage, error: failure.map(error) })
        }
        Fact::RunSuspended { call_ids } => Event::RunSuspended(wire::RunSuspended { call_ids: call_ids.clone() }),
        Fact::RunFinished(end) => Event::RunFinished(wire::RunFinished {
            state: state(end.state).into(),
            output: end.output.to_string(),
            usage: Some(usage(&end.usage)),
            error: end.failure.as_ref().map(error),
            warnings: end.warnings.iter().map(warning).collect(),
            needs_input: end.needs_input,
        }),
        Fact::Compacted(compaction) => Event::Compacted(wire::Compacted {
            moved_to_files: compaction.moved.len() as u32,
            summary: compaction.summary.as_ref().map(|summary| summary.text.clone()).unwrap_or_default(),
        }),
        Fact::Warning(given) => Event::Warning(warning(given)),
        Fact::Used { .. }
        | Fact::Reply(_)
        | Fact::Answer { .. }
        | Fact::Received { .. }
        | Fact::Reused(_)
        | Fact::Rested => return None,
    })
}

pub fn warning(warning: &Warning) -> wire::Warning {
    let code = match warning.code {
        WarningCode::GuidedDesign => wire::WarningCode::GuidedDesign,
        WarningCode::OutOfRounds => wire::WarningCode::OutOfRounds,
        WarningCode::LastCall => wire::WarningCode::LastCall,
        WarningCode::ImageNotShown => wire::WarningCode::ImageNotShown,
        WarningCode::FlawedTeam => wire::WarningCode::FlawedTeam,
        WarningCode::UnmatchedApproval => wire::WarningCode::UnmatchedApproval,
        WarningCode::FailedItems => wire::WarningCode::FailedItems,
        WarningCode::UnreadMessage => wire::WarningCode::UnreadMessage,
        WarningCode::UnmatchedTool => wire::WarningCode::UnmatchedTool,
        WarningCode::PromptTruncated => wire::WarningCode::PromptTruncated,
        WarningCode::SettingRefused => wire::WarningCode::SettingRefused,
        WarningCode::Unknown => wire::WarningCode::Unspecified,
    };
    wire::Warning { code: code.into(), message: warning.message.clone() }
}

pub fn artifact(Artifact { name, media_type, size, path, is_result }: Artifact) -> wire::Artifact {
    wire::Artifact { name, media_type, size, path, is_result }
}

pub fn state(state: RunState) -> wire::RunState {
    match state {
        RunState::Running => wire::RunState::Running,
        RunState::Suspended => wire::RunState::Suspended,
        RunState::Completed => wire::RunState::Completed,
        RunState::Failed => wire::RunState::Failed,
        RunState::Cancelled => wire::RunState::Cancelled,
        RunState::BudgetExceeded => wire::RunState::BudgetExceeded,
    }
}

pub fn usage(usage: &Usage) -> wire::Usage {
    let total = usage.total();
    let models = usage.by_model().iter().map(|(model, tokens)| wire::ModelUsage {
        model: model.clone(),
        model_calls: tokens.calls,
        input_tokens: tokens.input,
        cached_input_tokens: tokens.cached_input,
        output_tokens: tokens.output,
        cache_write_tokens: tokens.cache_write,
        cost_micros: tokens.cost_micros,
    });
    wire::Usage {
        model_calls: total.calls,
        input_tokens: total.input,
        cached_input_tokens: total.cached_input,
        output_tokens: total.output,
        cache_write_tokens: total.cache_write,
        cost_micros: total.cost_micros,
        models: models.collect(),
    }
}

pub fn error(failure: &Failure) -> wire::Error {
    use wire::ErrorCode as Code;
    let code = match failure.code {
        FailureCode::ModelFailed => Code::ModelFailed,
        FailureCode::ContextTooLong => Code::ContextTooLong,
        FailureCode::OutputLimit => Code::OutputLimit,
        FailureCode::EmptyOutput => Code::EmptyOutput,
        FailureCode::InvalidOutput => Code::InvalidOutput,
        FailureCode::NoRoute => Code::NoRoute,
        FailureCode::IterationLimit => Code::IterationLimit,
        FailureCode::BudgetExceeded => Code::BudgetExceeded,
        FailureCode::Cancelled => Code::Cancelled,
        FailureCode::ResourceUnavailable => Code::ResourceUnavailable,
        FailureCode::InvalidItems => Code::InvalidItems,
        FailureCode::Internal => Code::Internal,
    };
    wire::Error { code: code.into(), message: failure.message.clone(), retryable: failure.retryable }
}

pub fn run(record: RunRecord) -> wire::Run {
    wire::Run {
        state: state(record.state).into(),
        session_id: record.session_id,
        run_id: record.run_id,
        labels: record.labels.into_iter().collect(),
        team: record.team,
        message: record.message,
        output: record.output,
        error: record.failure.as_ref().map(error),
        usage: Some(usage(&record.usage)),
        start_time: Some(record.started.into()),
        finish_time: record.finished.map(Into::into),
    }
}
