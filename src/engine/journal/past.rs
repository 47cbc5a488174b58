//! The steps that earlier holders of a run finished, which a replay takes instead of doing them again.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use super::Standing;
use crate::{
    engine::format::{CallOutcome, Ending, Entry, Fact, Pages},
    model::Reply,
    store::{self, Fence, Store},
};

#[derive(Default)]
pub struct Past {
    pub handed_off: bool,
    /// Every execution that was reported, with its ending if it has one.
    pub executions: HashMap<String, Option<Ending>>,
    pub replies: HashMap<String, VecDeque<Reply>>,
    pub announced_calls: HashSet<String>,
    pub outcomes: HashMap<String, CallOutcome>,
    /// Executions whose model call may have been streaming when the last holder stopped.
    pub interrupted: HashSet<String>,
}

/// All that a journal says, ready to go on from.
#[derive(Default)]
pub struct History {
    pub worked: Duration,
    pub(super) past: Past,
    pub(super) standing: Standing,
}

impl History {
    /// What the holder of `fence` starts from.
    pub async fn load(store: &Store, fence: Fence) -> store::Result<Self> {
        let mut history = Self::default();
        let mut rested = false;
        let mut pages = Pages::new(fence.run);
        loop {
            let rows = pages.next(store, 0).await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                history.worked = row.worked;
                for entry in &row.entries {
                    history.standing.apply(entry);
                    history.past.apply(entry);
                    rested = matches!(entry.fact, Fact::RunSuspended { .. } | Fact::Rested);
                }
            }
        }
        // A holder in between may have sent deltas and died before its first commit.
        if !rested || (history.standing.last_sequence >> 32) + 1 < u64::from(fence.epoch) {
            let streaming = history.standing.open.iter().filter(|(_, open)| open.calls.is_empty());
            history.past.interrupted = streaming.map(|(execution, _)| execution.clone()).collect();
        }
        Ok(history)
    }
}

impl Past {
    fn apply(&mut self, entry: &Entry) {
        let execution = || entry.place.as_ref().map(|place| place.execution.clone()).unwrap_or_default();
        match &entry.fact {
            Fact::Handoff(_) => self.handed_off = true,
            Fact::NodeStarted { .. } => drop(self.executions.insert(execution(), None)),
            Fact::NodeFinished { ending, .. } => drop(self.executions.insert(execution(), Some((**ending).clone()))),
            Fact::Reply(reply) => self.replies.entry(execution()).or_default().push_back((**reply).clone()),
            Fact::ToolCall { call, .. } => drop(self.announced_calls.insert(call.id.clone())),
            Fact::ToolResult { call_id, outcome } => drop(self.outcomes.insert(call_id.clone(), (**outcome).clone())),
            _ => {}
        }
    }
}
