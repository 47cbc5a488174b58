//! Lists of runs, one run in full, sums of usage and the library's teams, as messages.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;

use super::{NodeState, UsageGrouping, blueprints, events, resources};
use crate::{
    api::wire,
    base::{Refusal, RunState, Utterance},
    engine::format::{Ending, ForkPoint, Request},
    service::{ExecutionRecord, Grouping, Paging, RunDetails, RunFilter, TeamVersion, UsageGroup, UsagePage},
};

pub fn list_request(request: wire::ListRunsRequest) -> Result<(RunFilter, Paging), Refusal> {
    let wire::ListRunsRequest { session_id, labels, states, team, since, until, page_size, page_token } = request;
    let filter = RunFilter {
        session_id,
        run_id: String::new(),
        labels: labels.into_iter().collect(),
        states: states.into_iter().map(state).collect::<Result<_, _>>()?,
        team,
        since: time("since", since)?,
        until: time("until", until)?,
    };
    Ok((filter, Paging { size: page_size, token: page_token }))
}

pub fn usage_request(request: wire::GetUsageRequest) -> Result<(RunFilter, Grouping, Paging), Refusal> {
    let wire::GetUsageRequest { session_id, labels, states, team, since, until, page_size, page_token, .. } = request;
    let grouping = match UsageGrouping::try_from(request.group_by) {
        Ok(UsageGrouping::Label) => Grouping::Label(request.label_key),
        _ if !request.label_key.is_empty() => return Err(Refusal::invalid("label_key", "needs USAGE_GROUPING_LABEL")),
        Ok(UsageGrouping::Unspecified) => Grouping::Nothing,
        Ok(UsageGrouping::Model) => Grouping::Model,
        Ok(UsageGrouping::Node) => Grouping::Node,
        Ok(UsageGrouping::Team) => Grouping::Team,
        Ok(UsageGrouping::Day) => Grouping::Day,
        Err(_) => return Err(Refusal::invalid("group_by", "is not a grouping that this server knows")),
    };
    let list = wire::ListRunsRequest { session_id, labels, states, team, since, until, page_size, page_token };
    let (filter, paging) = list_request(list)?;
    Ok((filter, grouping, paging))
}

fn state(number: i32) -> Result<RunState, Refusal> {
    let known = RunState::ALL.into_iter().find(|state| i32::from(events::state(*state)) == number);
    known.ok_or_else(|| Refusal::invalid("states", format!("{number} is not a state that a run can be in")))
}

fn time(field: &str, time: Option<Timestamp>) -> Result<Option<SystemTime>, Refusal> {
    time.map(SystemTime::try_from).transpose().map_err(|_| Refusal::invalid(field, "is out of range"))
}

pub fn run_details(details: RunDetails) -> wire::GetRunResponse {
    wire::GetRunResponse {
        run: Some(events::run(details.run)),
        blueprint: details.team.as_ref().map(blueprints::to_proto),
        returned_blueprint: details.returned_team.map(|team| blueprints::to_proto(&team.blueprint)),
        warnings: details.warnings.iter().map(events::warning).collect(),
        needs_input: details.needs_input,
        start: details.request.map(start),
        pending: details.pending.iter().filter_map(|entry| events::response(entry, false)).collect(),
        pending_omitted: details.pending_omitted as u32,
        executions: details.executions.into_iter().map(execution).collect(),
        next_page_token: details.next_page_token,
        events_expired: details.expired,
        messages: details
            .messages
            .into_iter()
            .map(|message| wire::UserMessage { message_id: message.id, text: message.text.to_string() })
            .collect(),
    }
}

fn start(request: Request) -> wire::StartRun {
    let message = |utterance| match utterance {
        Utterance::User(text) => wire::HistoryMessage { role: wire::Role::User.into(), text },
        Utterance::Assistant(text) => wire::HistoryMessage { role: wire::Role::Assistant.into(), text },
    };
    wire::StartRun {
        model_name: request.main_models,
        history: request.history.map(|history| wire::History { messages: history.into_iter().map(message).collect() }),
        client_tools: request.client_tools.iter().map(resources::tool).collect(),
        require_approval: request.require_approval,
        output_schema_json: request.output_schema,
        instruction: request.house_rules,
        fork: request.fork.map(|fork| {
            let ForkPoint { session_id, run_id, from_node } = fork.point;
            wire::Fork { session_id, run_id, from_node }
        }),
        ..Default::default()
    }
}

fn execution(record: ExecutionRecord) -> wire::Execution {
    let ExecutionRecord { execution, iteration, is_reused, item, started, finished, usage } = record;
    let at = |millis| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).map(Into::into);
    let (state, output, failure) = match finished.as_ref().map(|(_, ending)| ending) {
        Some(Ending::Completed(output)) => (NodeState::Completed, output.as_ref(), None),
        Some(Ending::Failed(failure)) => (NodeState::Failed, "", Some(failure)),
        Some(Ending::Cancelled) => (NodeState::Cancelled, "", None),
        Some(Ending::Skipped) => (NodeState::Skipped, "", None),
        None => (NodeState::Unspecified, "", None),
    };
    wire::Execution {
        execution_id: execution.path.clone(),
        agent: execution.agent.clone(),
        node: execution.node.clone(),
        parent_execution_id: execution.parent_path().to_owned(),
        iteration,
        item_start: item,
        start_time: started.and_then(at),
        finish_time: finished.as_ref().and_then(|(time, _)| at(*time)),
        state: state.into(),
        usage: Some(events::usage(&usage)),
        output_start: output.to_owned(),
        error: failure.map(events::error),
        reused: is_reused,
    }
}

pub fn usage_page(UsagePage { total, groups, next_page_token }: UsagePage) -> wire::GetUsageResponse {
    let group = |(key, UsageGroup { runs, usage, time, finished })| wire::UsageGroup {
        key,
        runs,
        usage: Some(events::usage(&usage)),
        duration: time.and_then(|time| time.try_into().ok()),
        finished,
    };
    let total = Some(group((String::new(), total)));
    wire::GetUsageResponse { total, groups: groups.into_iter().map(group).collect(), next_page_token }
}

pub fn team(TeamVersion { name, version, saved, description }: TeamVersion) -> wire::LibraryTeam {
    wire::LibraryTeam { name, version, description, save_time: Some(saved.into()), read_only: version == 0 }
}
