//! The steps that earlier holders of a run finished, which a replay takes instead of doing them again.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::OpenWork;
use crate::{
    engine::format::{CallOutcome, Compaction, Ending, Entry, Fact, Fork, Item, Pages, Purpose, Reused, Subteam},
    model::Reply,
    store::{self, Fence, RunKey, Store},
};

/// Executions are named by their paths. What is large is handed out once, so that it is freed as the replay goes on.
#[derive(Default)]
pub struct ReplayLog {
    pub handed_off: bool,
    /// Every execution that was reported, with its ending if it has one.
    pub executions: HashMap<String, Option<Ending>>,
    compactions: HashMap<String, Vec<Compaction>>,
    /// For each message that an execution was given, the index of the reply that it came before.
    deliveries: HashMap<String, Vec<usize>>,
    pub map_items: HashMap<String, Arc<[String]>>,
    /// By call id.
    pub subteams: HashMap<String, Subteam>,
    pub announced_calls: HashSet<String>,
    replies: Mutex<HashMap<String, VecDeque<Reply>>>,
    outcomes: Mutex<HashMap<String, CallOutcome>>,
    /// Executions whose model call may have been streaming when the last holder stopped.
    interrupted: Mutex<HashSet<String>>,
    /// The executions that a fork has from its original, each with its ending if it has all of it.
    inherited: HashMap<String, Option<Ending>>,
    /// Those of them that the fork's own journal does not have yet.
    unrecorded: Mutex<HashMap<String, Reused>>,
}

/// All that a journal says, ready to go on from.
#[derive(Default)]
pub struct Recovered {
    pub worked: Duration,
    /// The size of the journal's rows.
    pub bytes: u64,
    /// `None` for a new run.
    pub(super) run: Option<RunKey>,
    pub(super) replay: ReplayLog,
    pub(super) open_work: OpenWork,
}

impl Recovered {
    /// What a new run starts from.
    pub fn new(fork: Option<Fork>) -> Self {
        let mut recovered = Self::before_journal(fork);
        recovered.replay.apply_unrecorded();
        recovered
    }

    /// Whether the run is new, and no fork.
    pub(super) fn is_blank(&self) -> bool {
        self.run.is_none() && self.replay.inherited.is_empty()
    }

    fn before_journal(fork: Option<Fork>) -> Self {
        let mut recovered = Self::default();
        let Some(Fork { messages, executions, .. }) = fork else { return recovered };
        for message in messages {
            let read = Fact::Delivered { message_id: message.id.clone(), before_reply: 0 };
            for fact in [Fact::Received { message: Box::new(message), answers: None }, read] {
                recovered.open_work.apply(&Arc::new(Entry { sequence: 0, time: 0, execution: None, fact }));
            }
        }
        for reused in executions {
            recovered.replay.inherited.insert(reused.path.clone(), reused.ending.clone());
            recovered.replay.unrecorded.get_mut().insert(reused.path.clone(), reused);
        }
        recovered
    }

    /// What the holder of `fence` starts from.
    pub async fn load(store: &Store, fence: Fence, fork: Option<Fork>) -> store::Result<Self> {
        let mut recovered = Self { run: Some(fence.run), ..Self::before_journal(fork) };
        let mut rested = false;
        let mut pages = Pages::new(fence.run, Purpose::Replay);
        loop {
            let rows = pages.next(store, 0).await?;
            if rows.is_empty() {
                break;
            }
            for row in rows {
                recovered.worked = row.worked;
                recovered.bytes += row.bytes as u64;
                for item in &row.items {
                    recovered.open_work.apply_stored(item);
                    rested = false;
                    if let Item::Entry(entry) = item {
                        let path = entry.execution.as_ref().map_or("", |execution| &execution.path);
                        recovered.replay.apply(path, &entry.fact);
                        rested = matches!(entry.fact, Fact::RunSuspended { .. } | Fact::Rested);
                    }
                }
            }
        }
        recovered.replay.apply_unrecorded();
        // A holder in between may have sent deltas and died before its first commit.
        if !rested || (recovered.open_work.last_sequence >> 32) + 1 < u64::from(fence.epoch) {
            let streaming = recovered.open_work.open.iter().filter(|(_, open)| open.calls.is_empty());
            *recovered.replay.interrupted.get_mut() = streaming.map(|(path, _)| path.clone()).collect();
        }
        Ok(recovered)
    }
}

impl ReplayLog {
    pub fn has_ended(&self, path: &str) -> bool {
        matches!(self.executions.get(path), Some(Some(_)))
    }

    /// Whether the execution will only replay: it has ended, or a fork has all of it.
    pub fn is_settled(&self, path: &str) -> bool {
        self.has_ended(path) || self.reused_ending(path).is_some()
    }

    pub fn is_inherited(&self, path: &str) -> bool {
        self.inherited.contains_key(path)
    }

    pub fn reused_ending(&self, path: &str) -> Option<&Ending> {
        self.inherited.get(path)?.as_ref()
    }

    pub(super) fn take_unrecorded(&self, path: &str) -> Option<Reused> {
        self.unrecorded.lock().remove(path)
    }

    pub fn has_reply(&self, path: &str) -> bool {
        self.replies.lock().get(path).is_some_and(|replies| !replies.is_empty())
    }

    /// The execution's next stored reply.
    pub fn take_reply(&self, path: &str) -> Option<Reply> {
        self.replies.lock().get_mut(path)?.pop_front()
    }

    /// Those that the execution made when it had had this many replies.
    pub fn compactions(&self, path: &str, replies: usize) -> impl Iterator<Item = &Compaction> {
        self.compactions.get(path).into_iter().flatten().filter(move |compaction| compaction.after_replies == replies)
    }

    /// How many of the user's messages the execution had been given before its reply with this index.
    pub fn delivered(&self, path: &str, reply: usize) -> usize {
        self.deliveries.get(path).map_or(0, |replies| replies.partition_point(|before| *before <= reply))
    }

    pub fn take_outcome(&self, call_id: &str) -> Option<CallOutcome> {
        self.outcomes.lock().remove(call_id)
    }

    /// True, once, if listeners may have deltas of a reply that the execution never finished.
    pub fn take_interruption(&self, path: &str) -> bool {
        self.interrupted.lock().remove(path)
    }

    fn apply_unrecorded(&mut self) {
        let unrecorded = std::mem::take(self.unrecorded.get_mut());
        for (path, reused) in &unrecorded {
            reused.steps.iter().chain(&reused.events).for_each(|fact| self.apply(path, fact));
        }
        *self.unrecorded.get_mut() = unrecorded;
    }

    fn apply(&mut self, execution: &str, fact: &Fact) {
        let path = || execution.to_owned();
        match fact {
            Fact::Reused(steps) => {
                self.unrecorded.get_mut().remove(execution);
                steps.iter().for_each(|step| self.apply(execution, step));
            }
            Fact::Handoff(_) => self.handed_off = true,
            Fact::NodeStarted { .. } => {
                self.executions.insert(path(), None);
            }
            Fact::NodeFinished { ending, .. } => {
                self.executions.insert(path(), Some((**ending).clone()));
            }
            Fact::Reply(reply) => self.replies.get_mut().entry(path()).or_default().push_back((**reply).clone()),
            Fact::Compacted(compaction) => self.compactions.entry(path()).or_default().push((**compaction).clone()),
            Fact::Delivered { before_reply, .. } => self.deliveries.entry(path()).or_default().push(*before_reply),
            Fact::Items(items) => {
                self.map_items.insert(path(), items.clone());
            }
            Fact::Subteam(subteam) => {
                self.subteams.insert(subteam.call_id.clone(), Subteam::clone(subteam));
            }
            Fact::ToolCall { call, .. } => {
                self.announced_calls.insert(call.id.clone());
            }
            Fact::ToolResult { call_id, outcome } => {
                self.outcomes.get_mut().insert(call_id.clone(), (**outcome).clone());
            }
            _ => {}
        }
    }
}
