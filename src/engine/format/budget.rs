//! What one run may use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Failure, FailureCode, Tokens};

pub use crate::blueprint::MAX_CALLS_SETTING;
pub const TIMEOUT_SETTING: &str = "HANDOFF_RUN_TIMEOUT";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub model_calls: u32,
    pub tokens: Option<u64>,
    pub time: Duration,
}

impl Budget {
    /// Whether one more model call may start.
    pub fn allow_call(&self, spent: &Tokens) -> Result<(), Failure> {
        if spent.calls >= self.model_calls {
            return Err(FailureCode::BudgetExceeded.because(format!(
                "the run has made its {} model calls (budget.max_model_calls, up to {MAX_CALLS_SETTING})",
                self.model_calls
            )));
        }
        let used = spent.input.saturating_add(spent.output);
        match self.tokens {
            Some(limit) if used >= limit => Err(FailureCode::BudgetExceeded
                .because(format!("the run has used {used} of its {limit} tokens (budget.max_total_tokens)"))),
            _ => Ok(()),
        }
    }

    /// Whether the next call is sure to be the last, if its prompt has at least `input_tokens`.
    pub fn allows_only_one_call(&self, used: &Tokens, input_tokens: u64) -> bool {
        let mut after = *used;
        after.add(&Tokens { calls: 1, input: input_tokens, ..Tokens::default() });
        self.allow_call(used).is_ok() && self.allow_call(&after).is_err()
    }

    pub fn out_of_time(&self) -> Failure {
        let time = humantime::format_duration(self.time);
        FailureCode::BudgetExceeded
            .because(format!("the run has worked for its {time} (budget.timeout, up to {TIMEOUT_SETTING})"))
    }
}
