//! The results of collecting and creating as messages.

use crate::{
    blueprint::Limits,
    catalog::{Resource, ResourceKind, SourceReport, SourceStatus},
    delegation::{AgentResult, AgentStatus},
    proto::{self, resource::Kind},
    sandbox::Capability,
    types::{Problem, ToolSpec},
};

pub fn resource(resource: &Resource) -> proto::Resource {
    proto::Resource {
        r#ref: resource.reference.clone(),
        name: resource.name.clone(),
        description: resource.description.clone(),
        source: resource.source.clone(),
        version: resource.version.clone(),
        kind: Some(match resource.kind {
            ResourceKind::Skill => Kind::Skill(proto::SkillResource {}),
            ResourceKind::KnowledgeBase => Kind::KnowledgeBase(proto::KnowledgeBaseResource {}),
            ResourceKind::Tool => Kind::Tool(proto::ToolResource {}),
        }),
    }
}

pub fn source(report: SourceReport) -> proto::SourceReport {
    let status = match report.status {
        SourceStatus::Ok => proto::SourceStatus::Ok,
        SourceStatus::Skipped => proto::SourceStatus::Skipped,
        SourceStatus::Error => proto::SourceStatus::Error,
    };
    proto::SourceReport {
        source: report.source,
        status: status.into(),
        count: report.count as u32,
        omitted: report.omitted as u32,
        message: report.message,
        notes: report.notes.into_iter().map(|(subject, message)| proto::SourceNote { subject, message }).collect(),
    }
}

pub fn capabilities(limits: &Limits, python: &Capability) -> proto::Capabilities {
    proto::Capabilities {
        agent_types: limits.node_types.iter().map(|&name| name.to_owned()).collect(),
        max_orchestration_depth: limits.max_depth as u32,
        python: Some(proto::PythonCapability {
            available: python.available,
            confined: python.confined,
            reason: python.reason.clone(),
            version: python.version.clone(),
            packages: python.packages.clone(),
        }),
    }
}

pub fn agent_result(result: AgentResult) -> proto::AgentResult {
    let status = match result.status {
        AgentStatus::Created => proto::AgentStatus::Created,
        AgentStatus::Failed => proto::AgentStatus::Failed,
        AgentStatus::Skipped => proto::AgentStatus::Skipped,
    };
    let convert = |problems: Vec<Problem>| {
        problems.into_iter().map(|Problem { field, message }| proto::Problem { field, message }).collect()
    };
    proto::AgentResult {
        name: result.name,
        status: status.into(),
        problems: convert(result.problems),
        warnings: convert(result.warnings),
    }
}

pub fn tool(spec: &ToolSpec) -> proto::ToolDefinition {
    proto::ToolDefinition {
        name: spec.name.clone(),
        description: spec.description.clone(),
        parameters_json: spec.parameters.to_string(),
    }
}
