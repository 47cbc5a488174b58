//! What a caller asks of a run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Budget, Team};
use crate::base::{ToolSpec, Utterance};

/// Raised when the same journal would no longer replay the same way.
pub const EXECUTOR_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub executor: u32,
    pub message: String,
    /// `None` for the coordinator.
    pub team: Option<Arc<Team>>,
    pub main_models: Vec<String>,
    pub history: Option<Vec<Utterance>>,
    pub client_tools: Vec<ToolSpec>,
    pub require_approval: Vec<String>,
    pub output_schema: Option<String>,
    pub budget: Budget,
}
