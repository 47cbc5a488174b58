//! The steps that earlier holders of a run finished, which a replay takes instead of doing them again.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use super::OpenWork;
use crate::{
    engine::format::{CallOutcome, Ending, Entry, Fact, Pages},
    model::Reply,
    store::{self, Fence, Store},
};

#[derive(Default)]
pub struct ReplayLog {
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
pub struct Recovered {
    pub worked: Duration,
    pub(super) replay: ReplayLog,
    pub(super) open_work: OpenWork,
}

impl Recovered {
    /// What the holder of `fence` starts from.
    pub async fn load(store: &Store, fence: Fence) -> store::Result<Self> {
        let mut recovered = Self::default();
        let mut rested = false;
        let mut pages = Pages::new(fence.run);
        loop {
            let rows = pages.next(store, 0).await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                recovered.worked = row.worked;
                for entry in &row.entries {
                    recovered.open_work.apply(entry);
                    recovered.replay.apply(entry);
                    rested = matches!(entry.fact, Fact::RunSuspended { .. } | Fact::Rested);
                }
            }
        }
        // A holder in between may have sent deltas and died before its first commit.
        if !rested || (recovered.open_work.last_sequence >> 32) + 1 < u64::from(fence.epoch) {
            let streaming = recovered.open_work.open.iter().filter(|(_, open)| open.calls.is_empty());
            recovered.replay.interrupted = streaming.map(|(path, _)| path.clone()).collect();
        }
        Ok(recovered)
    }
}

impl ReplayLog {
    fn apply(&mut self, entry: &Entry) {
        let path = || entry.execution.as_ref().map(|execution| execution.path.clone()).unwrap_or_default();
        match &entry.fact {
            Fact::Handoff(_) => self.handed_off = true,
            Fact::NodeStarted { .. } => drop(self.executions.insert(path(), None)),
            Fact::NodeFinished { ending, .. } => drop(self.executions.insert(path(), Some((**ending).clone()))),
            Fact::Reply(reply) => self.replies.entry(path()).or_default().push_back((**reply).clone()),
            Fact::ToolCall { call, .. } => drop(self.announced_calls.insert(call.id.clone())),
            Fact::ToolResult { call_id, outcome } => drop(self.outcomes.insert(call_id.clone(), (**outcome).clone())),
            _ => {}
        }
    }
}
