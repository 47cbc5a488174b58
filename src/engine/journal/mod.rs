//! A run's journal while this process holds it.
//!
//! Recording an entry never waits. The writer commits behind the run, and `settle` waits for it before anything outside
//! may depend on a step. One mutex guards the state, and no guard leaves this module, so callers cannot deadlock on it.

mod feed;
mod messages;
mod open_work;
mod outbox;
mod replay;
pub mod sent;
mod tally;
mod turn_log;
mod writer;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::{
    base::{RunState, Tokens, TurnRecord, Usage},
    engine::format::{Answer, Awaited, CallOutcome, Ending, Entry, Execution, Fact, Reused, UserMessage, Warning},
    store::{self, AfterCommit, RunHead},
};
use feed::Feed;
pub use messages::Messages;
pub use open_work::{OpenQuestions, OpenWork};
use outbox::Outbox;
pub use replay::{Recovered, ReplayLog};
pub use writer::Writer;

pub struct Journal {
    state: Mutex<State>,
    /// `None` if there is nothing to replay, as in most runs.
    replay: Option<Box<ReplayLog>>,
    sent: sent::Recorder,
    /// Why the run has to stop as if a commit had failed.
    interruption: SetOnce<store::Error>,
    write_due: Notify,
    /// Wakes the run's own branches, which deltas must not do.
    stepped: Notify,
    /// Wakes listeners.
    readable: Notify,
}

struct State {
    next_sequence: u64,
    open_work: OpenWork,
    feed: Feed,
    outbox: Outbox,
}

/// Counts a listener until it is dropped.
pub struct Reading<'a>(&'a Journal);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.state.lock().feed.readers -= 1;
    }
}

impl Journal {
    pub fn new(epoch: u32, recovered: Recovered) -> Self {
        let is_blank = recovered.is_blank();
        let state = State {
            next_sequence: u64::from(epoch) << 32 | 1,
            feed: Feed::after(recovered.open_work.last_sequence),
            open_work: recovered.open_work,
            outbox: Outbox::default(),
        };
        Self {
            state: Mutex::new(state),
            replay: (!is_blank).then(|| Box::new(recovered.replay)),
            sent: sent::Recorder::new(recovered.run),
            interruption: SetOnce::new(),
            write_due: Notify::new(),
            stepped: Notify::new(),
            readable: Notify::new(),
        }
    }

    /// Does nothing once the journal is closed.
    pub fn record(&self, execution: Option<&Arc<Execution>>, fact: Fact) {
        let mut state = self.state.lock();
        if !state.outbox.is_open() {
            return;
        }
        let sequence = if fact.is_event() { state.next_sequence } else { 0 };
        let entry = Arc::new(Entry { sequence, time: now(), execution: execution.cloned(), fact });
        state.open_work.apply(&entry);
        if sequence != 0 {
            state.next_sequence += 1;
            if state.feed.push(entry.clone()) {
                self.readable.notify_waiters();
            }
        }
        state.outbox.push(entry);
        if state.outbox.is_due() {
            self.write_due.notify_one();
        }
    }

    /// Records the run's first event and returns true, unless an earlier holder recorded it.
    pub fn begin(&self, run: &RunHead) -> bool {
        let is_blank = self.state.lock().open_work.last_sequence == 0;
        if is_blank {
            self.record(None, Fact::RunStarted { session_id: run.session_id.clone(), run_id: run.run_id.clone() });
        }
        is_blank
    }

    /// For an execution of a fork that has just started: records what it has from the original, unless an earlier holder did.
    pub fn record_reused(&self, execution: &Arc<Execution>) {
        let Some(Reused { ending, steps, events, .. }) = self.replay().take_unrecorded(&execution.path) else { return };
        for event in events {
            match &event {
                Fact::Subteam(subteam) => self.record(Some(&subteam.team.execution()), event),
                _ => self.record(Some(execution), event),
            }
        }
        // Clients build an answer from its deltas.
        if let Some(Ending::Completed(output)) = ending.as_ref()
            && !output.is_empty()
        {
            self.record(Some(execution), Fact::Text(output.to_string()));
        }
        self.record(Some(execution), Fact::Reused(steps));
    }

    pub fn replay(&self) -> &ReplayLog {
        static EMPTY: LazyLock<ReplayLog> = LazyLock::new(ReplayLog::default);
        self.replay.as_deref().unwrap_or(&EMPTY)
    }

    /// The calls and tokens of the whole run.
    pub fn used(&self) -> Tokens {
        self.state.lock().open_work.total
    }

    /// What an execution and those inside it have used, or the whole run for `None`.
    pub fn usage(&self, execution: Option<&Execution>) -> Usage {
        self.state.lock().open_work.usage(execution)
    }

    /// Whether the question still awaits its answer, or `None` if it was never put.
    pub fn awaits(&self, call_id: &str, awaited: Awaited) -> Option<bool> {
        self.state.lock().open_work.awaits(call_id, awaited)
    }

    pub fn awaits_caller(&self) -> bool {
        self.state.lock().open_work.waiting().next().is_some()
    }

    /// The ids of the calls that await the caller.
    pub fn waiting_calls(&self) -> Vec<String> {
        self.state.lock().open_work.waiting().map(|(call_id, _)| call_id.to_owned()).collect()
    }

    pub fn open_questions(&self) -> OpenQuestions {
        self.state.lock().open_work.open_questions()
    }

    /// Tells listeners to drop the deltas of the reply under way or, with `last_reply`, of the one just finished.
    pub fn retry(&self, execution: &Arc<Execution>, reason: &str, last_reply: bool) {
        let discard_after = match self.state.lock().open_work.open.get(&execution.path) {
            Some(open) if last_reply => open.replied_after,
            Some(open) => open.settled_after,
            None => 0,
        };
        self.record(Some(execution), Fact::Retrying { reason: reason.to_owned(), discard_after });
    }

    /// Records a warning about an execution, or about the whole run, unless it has had that very one. So a replay repeats none.
    pub fn warn(&self, execution: Option<&Arc<Execution>>, warning: Warning) {
        let key = (execution.map(|execution| execution.path.clone()).unwrap_or_default(), warning);
        let is_known = self.state.lock().open_work.warned.contains(&key);
        if !is_known {
            self.record(execution, Fact::Warning(Box::new(key.1)));
        }
    }

    /// When the run began, in milliseconds since 1970.
    pub fn began(&self) -> u64 {
        self.state.lock().open_work.began
    }

    /// The outcome of a run that stops now, but for how it ended.
    pub fn outcome(&self, state: RunState) -> store::Outcome {
        let open_work = &self.state.lock().open_work;
        let (team, nodes) = open_work.tally.totals(state);
        store::Outcome { usage: open_work.usage(None), team, nodes, ..Default::default() }
    }

    /// What later turns are to remember.
    pub fn turn_record(&self, skipped_tools: &[&str]) -> TurnRecord {
        self.state.lock().open_work.turn_log.record(skipped_tools)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.state.lock().open_work.warnings.clone()
    }

    /// Ends an execution, unless an earlier holder did.
    pub fn finish(&self, execution: &Arc<Execution>, ending: Ending) {
        if !self.replay().has_ended(&execution.path) {
            let usage = self.usage(Some(execution));
            self.record(Some(execution), Fact::NodeFinished { ending: Box::new(ending), usage });
        }
    }

    /// Gives a result to every open call of `execution` and inside it, and ends the executions inside it as cancelled.
    /// `None` is the whole run. Their futures must be gone.
    pub fn abandon(&self, execution: Option<&Arc<Execution>>) {
        let open: Vec<_> = {
            let open = &self.state.lock().open_work.open;
            let own = execution.and_then(|execution| open.get(&execution.path));
            let inner = open_work::inside(open, execution.map(AsRef::as_ref));
            own.into_iter().chain(inner).map(|open| (open.execution.clone(), open.calls.clone())).collect()
        };
        for (inner, calls) in open.into_iter().rev() {
            for call_id in calls {
                let outcome = Box::new(CallOutcome::cancelled());
                self.record(Some(&inner), Fact::ToolResult { call_id, outcome });
            }
            if execution.is_none_or(|execution| execution.path != inner.path) {
                self.finish(&inner, Ending::Cancelled);
            }
        }
    }

    /// Records the caller's answer if the call still awaits one. Calls to this must not overlap.
    pub fn accept(&self, call_id: String, answer: Answer) {
        if self.awaits(&call_id, answer.awaited()) == Some(true) {
            self.record(None, Fact::Answer { call_id, answer });
            self.stepped.notify_waiters();
        }
    }

    /// Records the user's message unless the run has it. Calls to this must not overlap, or with those to `accept`.
    pub fn receive(&self, message: UserMessage, may_answer: bool) {
        let answers = {
            let open_work = &self.state.lock().open_work;
            if open_work.messages.has(&message.id) {
                return;
            }
            open_work.oldest_user_question().filter(|_| may_answer).map(str::to_owned)
        };
        self.record(None, Fact::Received { message: Box::new(message), answers });
        self.stepped.notify_waiters();
    }

    /// `read` must not use the journal.
    pub fn messages<T>(&self, read: impl FnOnce(&Messages) -> T) -> T {
        read(&self.state.lock().open_work.messages)
    }

    /// How many teams have run inside the coordinator's calls.
    pub fn subteams(&self) -> u32 {
        self.state.lock().open_work.subteams
    }

    pub async fn answer(&self, call_id: &str, awaited: Awaited) -> Answer {
        self.wait(&self.stepped, |state| state.open_work.answer(call_id, awaited)).await
    }

    /// Waits until every step so far is committed. If the writer fails first, it never returns.
    pub async fn settle(&self) {
        let steps = self.state.lock().outbox.steps_recorded();
        self.wait(&self.stepped, |state| state.outbox.has_committed(steps).then_some(())).await;
    }

    /// Commits waiting deltas too, for listeners who read from the store.
    pub fn flush(&self) {
        let outbox = &mut self.state.lock().outbox;
        if !outbox.is_empty() {
            outbox.ask_for_commit();
            self.write_due.notify_one();
        }
    }

    /// Commits whatever is waiting, and waits for that as `settle` does.
    pub async fn commit_waiting(&self) {
        self.state.lock().outbox.treat_waiting_as_step();
        self.write_due.notify_one();
        self.settle().await;
    }

    /// Commits even if nothing is waiting, so that the writer fails if another holder has taken the run.
    pub fn check_fence(&self) {
        self.state.lock().outbox.ask_for_commit();
        self.write_due.notify_one();
    }

    /// Makes the writer fail, for a write outside the journal that the run cannot go on without.
    pub fn interrupt(&self, error: store::Error) {
        let _ = self.interruption.set(error);
    }

    /// Asks for the last commit. Nothing more is recorded.
    pub fn close(&self, then: AfterCommit) {
        self.state.lock().outbox.close(then);
        self.write_due.notify_one();
    }

    /// Tells listeners that nothing more will be committed.
    pub fn end(&self) {
        self.state.lock().outbox.end();
        self.readable.notify_waiters();
    }

    /// Hold this while calling `read`.
    pub fn begin_reading(&self) -> Reading<'_> {
        self.state.lock().feed.readers += 1;
        Reading(self)
    }

    /// Waits for events that can be shown after a sequence. Empty at the end, and `None` if the next ones are only in
    /// the store.
    pub async fn read(&self, after: u64) -> Option<Vec<Arc<Entry>>> {
        let news = |state: &mut State| match state.feed.read(after) {
            Some(events) if events.is_empty() && !state.outbox.has_ended() => None,
            events => Some(events),
        };
        self.wait(&self.readable, news).await
    }

    async fn wait<T>(&self, signal: &Notify, ready: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let signalled = signal.notified();
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            signalled.await;
        }
    }
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().as_ref().map_or(0, Duration::as_millis) as u64
}
