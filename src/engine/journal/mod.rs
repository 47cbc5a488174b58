//! A run's journal while this process holds it. Recording never waits; `write` commits behind it, and `settle` waits
//! for that before anything outside may depend on a step.

mod feed;
mod open_work;
mod replay;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::engine::format::{Answer, CallOutcome, Ending, Entry, Execution, Fact, Question, Warning, row};
use crate::store::{self, AfterCommit, Commit, Fence, RunHead, Store};
use feed::Feed;
pub use open_work::OpenWork;
pub use replay::{Recovered, ReplayLog};

/// This many waiting entries are committed without waiting for a step.
const MAX_PENDING: usize = 256;

pub struct Journal {
    state: Mutex<State>,
    write_due: Notify,
    /// Wakes the run's own branches, which deltas must not do.
    stepped: Notify,
    readable: Notify,
}

struct State {
    next_sequence: u64,
    open_work: OpenWork,
    replay: ReplayLog,
    feed: Feed,
    pending: Vec<Arc<Entry>>,
    /// Counts of the entries that cannot wait.
    recorded: u64,
    committed: u64,
    flush: bool,
    then: Option<AfterCommit>,
    closed: bool,
    ended: bool,
}

impl Journal {
    pub fn new(epoch: u32, recovered: Recovered) -> Self {
        let state = State {
            next_sequence: u64::from(epoch) << 32 | 1,
            feed: Feed::after(recovered.open_work.last_sequence),
            open_work: recovered.open_work,
            replay: recovered.replay,
            pending: Vec::new(),
            recorded: 0,
            committed: 0,
            flush: false,
            then: None,
            closed: false,
            ended: false,
        };
        Self { state: Mutex::new(state), write_due: Notify::new(), stepped: Notify::new(), readable: Notify::new() }
    }

    pub fn record(&self, execution: Option<&Arc<Execution>>, fact: Fact) {
        let mut state = self.state.lock();
        if state.closed {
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
        state.recorded += u64::from(!entry.fact.can_wait());
        state.pending.push(entry);
        if state.write_is_due() {
            self.write_due.notify_one();
        }
    }

    /// Records the first event, and says so, unless an earlier holder did.
    pub fn begin(&self, run: &RunHead) -> bool {
        let is_blank = self.open_work().last_sequence == 0;
        if is_blank {
            self.record(None, Fact::RunStarted { session_id: run.session_id.clone(), run_id: run.run_id.clone() });
        }
        is_blank
    }

    pub fn open_work(&self) -> MappedMutexGuard<'_, OpenWork> {
        MutexGuard::map(self.state.lock(), |state| &mut state.open_work)
    }

    pub fn replay(&self) -> MappedMutexGuard<'_, ReplayLog> {
        MutexGuard::map(self.state.lock(), |state| &mut state.replay)
    }

    /// The calls and tokens of the whole run.
    pub fn used(&self) -> crate::base::Tokens {
        self.open_work().total
    }

    /// Tells listeners to drop the deltas of the reply under way or, with `last_reply`, of the one just finished.
    pub fn retry(&self, execution: &Arc<Execution>, reason: &str, last_reply: bool) {
        let mark = |open: &open_work::OpenExecution| if last_reply { open.replied_after } else { open.settled_after };
        let discard_after = self.open_work().open.get(&execution.path).map_or(0, mark);
        self.record(Some(execution), Fact::Retrying { reason: reason.to_owned(), discard_after });
    }

    /// Records a warning about an execution, or about the whole run, unless it has had that very one. So a replay repeats none.
    pub fn warn(&self, execution: Option<&Arc<Execution>>, warning: Warning) {
        let key = (execution.map(|execution| execution.path.clone()).unwrap_or_default(), warning);
        let is_known = self.open_work().warned.contains(&key);
        if !is_known {
            self.record(execution, Fact::Warning(Box::new(key.1)));
        }
    }

    /// Ends an execution, unless an earlier holder did.
    pub fn finish(&self, execution: &Arc<Execution>, ending: Ending) {
        if !matches!(self.replay().executions.get(&execution.path), Some(Some(_))) {
            let usage = self.open_work().usage(Some(execution));
            self.record(Some(execution), Fact::NodeFinished { ending: Box::new(ending), usage });
        }
    }

    /// Gives a result to every open call of `execution` and inside it, and ends the executions inside it as cancelled.
    /// `None` is the whole run. Their futures must be gone.
    pub fn abandon(&self, execution: Option<&Arc<Execution>>) {
        let open: Vec<_> = {
            let open_work = self.open_work();
            let own = execution.and_then(|execution| open_work.open.get(&execution.path));
            let inner = open_work::inside(&open_work.open, execution.map(AsRef::as_ref));
            own.into_iter().chain(inner).map(|open| (open.execution.clone(), open.calls.clone())).collect()
        };
        for (inner, calls) in open.into_iter().rev() {
            for call_id in calls {
                let outcome = Box::new(CallOutcome::error("the call was cancelled"));
                self.record(Some(&inner), Fact::ToolResult { call_id, outcome });
            }
            if execution.is_none_or(|execution| execution.path != inner.path) {
                self.finish(&inner, Ending::Cancelled);
            }
        }
    }

    /// Records the caller's answer if the call still awaits one. Calls to this must not overlap.
    pub fn accept(&self, call_id: String, answer: Answer) {
        if self.open_work().awaits(&call_id, answer.question()) == Some(true) {
            self.record(None, Fact::Answer { call_id, answer });
            self.stepped.notify_waiters();
        }
    }

    pub async fn answer(&self, call_id: &str, question: Question) -> Answer {
        self.wait(&self.stepped, |state| state.open_work.answer(call_id, question)).await
    }

    /// Waits until every step so far is committed.
    pub async fn settle(&self) {
        let recorded = self.state.lock().recorded;
        self.wait(&self.stepped, |state| (state.committed >= recorded).then_some(())).await;
    }

    /// Commits waiting deltas too, for listeners who read from the store.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        if !state.pending.is_empty() {
            state.flush = true;
            self.write_due.notify_one();
        }
    }

    /// Commits even if nothing is waiting, so that `write` fails if another holder has taken the run.
    pub fn check_fence(&self) {
        self.state.lock().flush = true;
        self.write_due.notify_one();
    }

    /// Asks for the last commit. Nothing more is recorded.
    pub fn close(&self, then: AfterCommit) {
        let mut state = self.state.lock();
        state.then = Some(then);
        state.closed = true;
        self.write_due.notify_one();
    }

    /// Commits what is recorded, until the commit that `close` asks for or a failure.
    pub async fn write(&self, store: &Store, fence: Fence, worked: impl Fn() -> Duration) -> store::Result<()> {
        loop {
            let (entries, recorded, last_sequence, then) = self
                .wait(&self.write_due, |state| {
                    state.write_is_due().then(|| {
                        state.flush = false;
                        let entries = std::mem::take(&mut state.pending);
                        (entries, state.recorded, state.open_work.last_sequence, state.then.take())
                    })
                })
                .await;
            let last = then.is_some();
            let progress = entries.iter().any(|entry| matches!(entry.fact, Fact::Reply(_) | Fact::ToolResult { .. }));
            let row = if entries.is_empty() {
                None
            } else {
                Some(Commit { last_sequence, records: row::encode(&entries, worked())? })
            };
            drop(entries);
            store.commit(fence, row, then.unwrap_or(AfterCommit::Continue { progress })).await?;
            let mut state = self.state.lock();
            state.committed = recorded;
            state.feed.committed(last_sequence);
            self.stepped.notify_waiters();
            self.readable.notify_waiters();
            if last {
                return Ok(());
            }
        }
    }

    /// Tells readers that nothing more will be committed.
    pub fn end(&self) {
        self.state.lock().ended = true;
        self.readable.notify_waiters();
    }

    /// Waits for events that can be shown after a sequence. Empty at the end, and `None` if the next ones are only in
    /// the store.
    pub async fn read(&self, after: u64) -> Option<Vec<Arc<Entry>>> {
        let news = |state: &mut State| {
            Some(state.feed.read(after)).filter(|read| state.ended || !read.as_ref().is_some_and(Vec::is_empty))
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

impl State {
    fn write_is_due(&self) -> bool {
        self.recorded > self.committed || self.flush || self.then.is_some() || self.pending.len() >= MAX_PENDING
    }
}

/// Milliseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}
