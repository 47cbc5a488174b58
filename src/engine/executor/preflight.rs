//! Warns, before anything is paid for or done, of what will not go as the caller meant.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    base::ToolSpec,
    blueprint,
    engine::{
        agent::{PreparedNode, RESERVED_TOOLS},
        context::RunContext,
        format::{Team, Warning, WarningCode},
    },
};

/// The coordinator can call the caller's tools before there is a team, whose own tools are not known yet.
pub fn check_coordinator(context: &RunContext, tools: &[Arc<ToolSpec>]) {
    if !context.require_approval.is_empty() {
        let specs = context.client_tools.iter().chain(tools.iter().map(AsRef::as_ref));
        let known: BTreeSet<&str> = specs.map(|spec| spec.name.as_str()).collect();
        for tool in &known {
            context.require_approval.resolve(tool, tool);
        }
        warn(context, WarningCode::UnmatchedApproval, context.require_approval.slips(&known));
    }
}

/// For a team that has not begun, and so has all its tools and calls before it.
pub fn check_team(context: &RunContext, team: &Team, nodes: &[Option<PreparedNode>]) {
    let flaws = blueprint::flaws(&team.blueprint, &team.plan, "", context.model_calls_left());
    warn(context, WarningCode::FlawedTeam, flaws.iter().map(ToString::to_string).collect());
    if context.require_approval.is_empty() {
        return;
    }
    let mut known: BTreeSet<&str> = context.client_tools.iter().map(|spec| spec.name.as_str()).collect();
    for node in nodes.iter().flatten() {
        known.extend(node.tools.iter().map(|tool| tool.spec().name.as_str()));
        known.extend(node.tool_refs.iter().map(|(reference, _)| reference.as_str()));
    }
    // A node gets these only where it needs them.
    for tool in RESERVED_TOOLS.into_iter().chain(["read_file"]) {
        context.require_approval.resolve(tool, tool);
    }
    warn(context, WarningCode::UnmatchedApproval, context.require_approval.slips(&known));
    warn(context, WarningCode::UnmatchedApproval, context.require_approval.strangers(&known));
}

fn warn(context: &RunContext, code: WarningCode, messages: Vec<String>) {
    for message in messages {
        context.journal.warn(None, Warning { code, message });
    }
}
