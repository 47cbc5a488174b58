//! One stream's view of a run, whichever process holds it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::{
    Sessions, Takeover, gone,
    live::{Interest, Live, Notice, PRESENCE_INTERVAL},
    shutting_down, state_of,
};
use crate::{
    journal::{self, Answer, Entry, Fact, Pages, Question, Standing},
    store::{Holder, RunHead},
    types::{Refusal, RefusalKind, RunState, shorten},
};

/// What a caller sends after its first message.
pub enum Input {
    Answer { call_id: String, answer: Answer },
    Cancel,
}

pub type Events = mpsc::Sender<Result<Batch, Refusal>>;

pub struct Batch {
    pub entries: Vec<Arc<Entry>>,
    /// The sequences of the questions among them that were closed before the listener joined.
    pub answered: Vec<u64>,
}

pub struct Listener {
    id: u64,
    state: Mutex<State>,
    presence_changed: Notify,
}

struct State {
    interest: Interest,
    /// Whether the holder is another process, which has to be reminded of this listener.
    remote: bool,
    /// Answers that went to the inbox. A holder may die with them, so the next one gets them again.
    posted: BTreeMap<(String, Question), Answer>,
}

impl Listener {
    pub fn new(watch_only: bool) -> Self {
        // Ids meet those of other replicas in a run's audience.
        static NEXT_ID: std::sync::LazyLock<AtomicU64> =
            std::sync::LazyLock::new(|| AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1));
        let interest = if watch_only { Interest::Watching } else { Interest::Answering };
        let state = Mutex::new(State { interest, remote: false, posted: BTreeMap::new() });
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), state, presence_changed: Notify::new() }
    }

    pub(super) fn presence(&self) -> Notice {
        Notice::Present { listener: self.id, interest: self.state.lock().interest }
    }

    /// What a holder that has not met this listener needs to know.
    fn introduction(&self) -> Vec<Notice> {
        let posted = self.state.lock().posted.clone();
        let answers = posted.into_iter().map(|((call_id, _), answer)| Notice::Answer { call_id, answer });
        answers.chain([self.presence()]).collect()
    }

    fn is_watching(&self) -> bool {
        self.state.lock().interest == Interest::Watching
    }
}

/// A listener, and the run that it follows.
pub struct Following<'a> {
    pub sessions: &'a Arc<Sessions>,
    pub listener: &'a Listener,
    pub head: &'a RunHead,
}

impl Following<'_> {
    /// Sends the events after a sequence until the run stops or the caller goes, and takes the caller's input.
    pub async fn follow(
        &self,
        live: Option<Arc<Live>>,
        after: u64,
        inputs: impl Stream<Item = Result<Input, Refusal>> + Unpin,
        events: &Events,
    ) -> Result<(), Refusal> {
        let pages = Pages::new(self.head.key);
        let mut reader =
            Reader { following: self, events, after, pages, suspension: None, joined_at: 0, open: Vec::new() };
        let result = tokio::select! {
            biased;
            () = events.closed() => Ok(()),
            result = reader.read(live) => result,
            Err(refusal) = self.take_inputs(inputs) => Err(refusal),
            never = self.stay_present() => never,
        };
        let left = Notice::Left { listener: self.listener.id };
        if let Some(live) = self.sessions.live(self.head.key) {
            live.tell(left, false);
        } else if self.listener.state.lock().remote {
            let _ = self.sessions.post(self.head.key, &left).await;
        }
        result
    }

    async fn take_inputs(&self, mut inputs: impl Stream<Item = Result<Input, Refusal>> + Unpin) -> Result<(), Refusal> {
        let mut stored = StoredStanding::new(self.head);
        while let Some(input) = inputs.next().await {
            match input? {
                _ if self.listener.is_watching() => {
                    return Err(Refusal::invalid(
                        "request",
                        "a watch_only stream cannot answer or cancel; resume without it",
                    ));
                }
                Input::Cancel => drop(Box::pin(self.sessions.cancel(self.head.key)).await?),
                Input::Answer { call_id, answer } => Box::pin(self.answer(call_id, answer, &mut stored)).await?,
            }
        }
        if !self.listener.is_watching() {
            self.listener.state.lock().interest = Interest::Listening;
            match self.sessions.live(self.head.key) {
                Some(live) => drop(live.tell(self.listener.presence(), false)),
                None => self.listener.presence_changed.notify_one(),
            }
        }
        Ok(())
    }

    async fn answer(&self, call_id: String, answer: Answer, stored: &mut StoredStanding) -> Result<(), Refusal> {
        let question = answer.question();
        let awaited = match self.sessions.live(self.head.key) {
            Some(live) => live.journal.standing().awaits(&call_id, question),
            None => stored.catch_up(self.sessions).await?.awaits(&call_id, question),
        };
        match (awaited, question) {
            (Some(true), _) => {}
            (Some(false), _) => return Ok(()),
            (None, Question::Result) => {
                let message = format!("no tool_call with client set has the id {:?}", shorten(&call_id, 80));
                return Err(Refusal::invalid("tool_result.call_id", message));
            }
            (None, Question::Decision) => {
                let message = format!("no approval_request has the id {:?}", shorten(&call_id, 80));
                return Err(Refusal::invalid("approval.call_id", message));
            }
        }
        let notice = Notice::Answer { call_id: call_id.clone(), answer: answer.clone() };
        if self.sessions.live(self.head.key).is_some_and(|live| live.tell(notice.clone(), false)) {
            return Ok(());
        }
        self.listener.state.lock().posted.entry((call_id, question)).or_insert(answer);
        self.sessions.post(self.head.key, &notice).await
    }

    /// Runs apart from the reading, which a slow caller holds up.
    async fn stay_present(&self) -> Result<(), Refusal> {
        loop {
            let changed = self.listener.presence_changed.notified();
            if self.listener.state.lock().remote {
                self.sessions.post(self.head.key, &self.listener.presence()).await?;
                let _ = tokio::time::timeout(PRESENCE_INTERVAL, changed).await;
            } else {
                changed.await;
            }
        }
    }
}

/// Where a run stands, as far as the store has it.
struct StoredStanding {
    pages: Pages,
    standing: Standing,
}

impl StoredStanding {
    fn new(head: &RunHead) -> Self {
        Self { pages: Pages::new(head.key), standing: Standing::default() }
    }

    async fn catch_up(&mut self, sessions: &Sessions) -> Result<&Standing, Refusal> {
        loop {
            let rows = self.pages.next(sessions.store(), 0).await?;
            if rows.is_empty() {
                return Ok(&self.standing);
            }
            rows.iter().flat_map(|row| &row.entries).for_each(|entry| self.standing.apply(entry));
        }
    }
}

/// A cursor into a run's events.
struct Reader<'a> {
    following: &'a Following<'a>,
    events: &'a Events,
    after: u64,
    pages: Pages,
    /// It ends a stream, so it is held back until it is known that nothing follows.
    suspension: Option<Arc<Entry>>,
    /// The run's last sequence when this listener joined it, and those of the questions that were open then.
    joined_at: u64,
    open: Vec<u64>,
}

impl Reader<'_> {
    const POLL_INTERVAL: Duration = Duration::from_millis(250);

    async fn read(&mut self, mut live: Option<Arc<Live>>) -> Result<(), Refusal> {
        let Following { sessions, head, .. } = *self.following;
        if head.state.is_final() {
            self.joined_at = u64::MAX;
        } else if live.is_none() {
            Box::pin(self.join()).await?;
        }
        loop {
            match live.take().or_else(|| sessions.live(head.key)) {
                Some(live) if self.read_live(&live).await? => break,
                Some(_) => {}
                None => match Box::pin(self.read_stored()).await? {
                    Some(taken) => live = Some(taken),
                    None => break,
                },
            }
        }
        if let Some(suspension) = self.suspension.take() {
            let _ = self.events.send(Ok(Batch { entries: vec![suspension], answered: Vec::new() })).await;
        }
        Ok(())
    }

    /// Learns which questions are open, and restates those that the caller has already been sent.
    async fn join(&mut self) -> Result<(), Refusal> {
        let mut stored = StoredStanding::new(self.following.head);
        let standing = stored.catch_up(self.following.sessions).await?;
        self.joined_at = standing.last_sequence;
        self.open = standing.waiting().map(|(_, event)| event.sequence).collect();
        let seen = standing.waiting().filter(|(_, event)| event.sequence <= self.after);
        let restated: Vec<_> = seen.map(|(_, event)| Arc::new(Entry { sequence: 0, ..Entry::clone(event) })).collect();
        if !restated.is_empty() && !self.following.listener.is_watching() {
            let _ = self.events.send(Ok(Batch { entries: restated, answered: Vec::new() })).await;
        }
        Ok(())
    }

    /// Follows this process's own run until it stops. False if that stop took no account of this listener.
    async fn read_live(&mut self, live: &Live) -> Result<bool, Refusal> {
        let listener = self.following.listener;
        let heard = listener.introduction().into_iter().all(|notice| live.tell(notice, false));
        if heard {
            let mut state = listener.state.lock();
            (state.remote, state.posted) = (false, BTreeMap::new());
        }
        loop {
            let events = tokio::select! {
                biased;
                events = live.journal.read_more(self.after) => events,
                stopped = live.stopped.wait() => match live.journal.read(self.after) {
                    Some(events) if events.is_empty() => {
                        return stopped.clone().map(|()| heard && listener.state.lock().posted.is_empty());
                    }
                    events => events,
                },
            };
            match events {
                Some(events) => self.send(events).await,
                None if Box::pin(self.send_page()).await? => {}
                None => return Err(gone()),
            }
        }
    }

    /// Follows the store until the run stops, or until this process holds it.
    async fn read_stored(&mut self) -> Result<Option<Arc<Live>>, Refusal> {
        let Following { sessions, listener, head } = *self.following;
        let mut changes = sessions.store().changes();
        let mut introduced_at = None;
        loop {
            if let Some(live) = sessions.live(head.key) {
                return Ok(Some(live));
            }
            let head = sessions.store().run(head.key).await?.ok_or_else(gone)?;
            let resting = state_of(&head) == RunState::Suspended;
            if head.holder != Holder::Another && !head.state.is_final() && !listener.is_watching() {
                match sessions.take_over(&head, Takeover::Resume, listener.introduction()).await? {
                    Some(live) => return Ok(Some(live)),
                    None => {
                        sessions.await_change(head.key, &mut changes, Self::POLL_INTERVAL).await;
                        continue;
                    }
                }
            }
            if head.holder == Holder::Another && introduced_at.replace(head.epoch) != Some(head.epoch) {
                for notice in listener.introduction() {
                    sessions.post(head.key, &notice).await?;
                }
                listener.state.lock().remote = true;
                listener.presence_changed.notify_one();
            }
            while self.send_page().await? {}
            if head.state.is_final() || resting {
                if head.state == RunState::Running && self.suspension.is_none() {
                    // Its holder died, so no event says that it has stopped.
                    let fact = Fact::RunSuspended { call_ids: Vec::new() };
                    self.suspension = Some(Arc::new(Entry { sequence: 0, time: journal::now(), place: None, fact }));
                }
                listener.state.lock().remote = false;
                return Ok(None);
            }
            if sessions.draining.is_cancelled() {
                return Err(shutting_down());
            }
            sessions.await_change(head.key, &mut changes, Self::POLL_INTERVAL).await;
        }
    }

    /// False at the present end of the store.
    async fn send_page(&mut self) -> Result<bool, Refusal> {
        let rows = self.pages.next(self.following.sessions.store(), self.after.saturating_add(1)).await?;
        let more = !rows.is_empty();
        self.send(rows.into_iter().flat_map(|row| row.entries).collect()).await;
        Ok(more)
    }

    async fn send(&mut self, mut entries: Vec<Arc<Entry>>) {
        entries.retain(|entry| entry.sequence > self.after);
        let Some(last) = entries.last() else { return };
        let is_suspension = |entry: &Entry| matches!(entry.fact, Fact::RunSuspended { .. });
        self.after = last.sequence;
        self.suspension = is_suspension(last).then(|| last.clone());
        entries.retain(|entry| !is_suspension(entry));
        let answered = entries
            .iter()
            .filter(|entry| matches!(entry.fact, Fact::ToolCall { client: true, .. } | Fact::ApprovalRequest(_)))
            .map(|question| question.sequence)
            .filter(|sequence| *sequence <= self.joined_at && !self.open.contains(sequence))
            .collect();
        // A caller who has gone is noticed in `follow`.
        let _ = self.events.send(Ok(Batch { entries, answered })).await;
    }
}

impl RunHead {
    /// Whether a listener can go on from `after`.
    pub(super) fn check_position(&self, after: u64) -> Result<(), Refusal> {
        if self.expired {
            let message = "the run's events have expired; GetSession still has its outcome";
            return Err(RefusalKind::OutOfRange.because(message));
        }
        if after >> 32 > u64::from(self.epoch) {
            return Err(RefusalKind::OutOfRange.because(format!("the run has no event with the sequence {after}")));
        }
        Ok(())
    }
}
