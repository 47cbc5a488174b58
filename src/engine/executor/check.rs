//! Checks what a caller asks of a run against the operator's limits.

use std::{collections::HashSet, time::Duration};

use super::Settings;
use crate::{
    base::{Problem, ToolSpec},
    engine::{
        agent::{OutputSchema, RESERVED_TOOLS},
        format::{
            Budget, Request,
            budget::{MAX_CALLS_SETTING, TIMEOUT_SETTING},
        },
    },
};

const MAX_SCHEMA_BYTES: usize = 256 << 10;

impl Settings {
    /// The server's limits, narrowed by the caller's.
    pub fn budget(&self, model_calls: Option<u32>, tokens: Option<u64>, time: Option<Duration>) -> Budget {
        Budget { model_calls: model_calls.unwrap_or(self.max_model_calls), tokens, time: time.unwrap_or(self.timeout) }
    }
}

impl Request {
    /// Every problem, with the field paths of `start`. `taken` has further names that client tools cannot have.
    pub fn check(&self, settings: &Settings, max_tools: usize, taken: &[&str]) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut note = |field: &str, message: String| problems.push(Problem::new(field, message));
        let Budget { model_calls, tokens, time } = self.budget;
        if !(1..=settings.max_model_calls).contains(&model_calls) {
            note("budget.max_model_calls", format!("must be 1 to {} ({MAX_CALLS_SETTING})", settings.max_model_calls));
        }
        if tokens == Some(0) {
            note("budget.max_total_tokens", "must be above 0; leave it out for no limit".to_owned());
        }
        if time.is_zero() || time > settings.timeout {
            let limit = humantime::format_duration(settings.timeout);
            note("budget.timeout", format!("must be above 0 and at most {limit} ({TIMEOUT_SETTING})"));
        }
        match self.output_schema.as_deref() {
            Some(schema) if schema.len() > MAX_SCHEMA_BYTES => {
                note("output_schema_json", format!("is longer than {MAX_SCHEMA_BYTES} bytes"));
            }
            Some(schema) => {
                OutputSchema::parse(schema).err().into_iter().for_each(|wrong| note("output_schema_json", wrong))
            }
            None => {}
        }
        if self.client_tools.len() > max_tools {
            note("client_tools", format!("there can be at most {max_tools} (HANDOFF_MAX_TOOLS)"));
        }
        let mut names: HashSet<&str> = RESERVED_TOOLS.iter().chain(taken).copied().collect();
        for (index, ToolSpec { name, .. }) in self.client_tools.iter().enumerate().take(max_tools) {
            let field = format!("client_tools[{index}].name");
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            if !(1..=64).contains(&name.len()) || !name.bytes().all(is_allowed) {
                note(&field, "must be 1 to 64 ASCII letters, digits, underscores or hyphens".to_owned());
            } else if !names.insert(name) {
                note(&field, format!("{name:?} is already the name of another tool"));
            }
        }
        problems
    }
}
