//! A session's collection, before and after it is spent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Team;
use crate::{base::Problem, resources::source::Resource};

/// What a main agent was shown.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub resources: Vec<Arc<Resource>>,
    /// Only format 1 has any, and nothing reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matching_skills: Vec<String>,
}

/// The result of the call that spent a collection, kept so that a retry gets it again.
#[derive(Serialize, Deserialize)]
pub struct Created {
    /// Empty if the target failed.
    pub handoff_to: String,
    pub results: Vec<AgentResult>,
    /// The target, unless it failed or this is a retry.
    #[serde(skip)]
    pub team: Option<Team>,
}

#[derive(Serialize, Deserialize)]
pub struct AgentResult {
    pub name: String,
    pub status: AgentStatus,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentStatus {
    Created,
    Failed,
    Skipped,
}
