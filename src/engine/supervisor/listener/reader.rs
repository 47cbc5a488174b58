//! A listener's cursor into a run's events, in memory or in the store.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Batch, EventSender, Following, StoredOpenWork, channel::are_deltas};
use crate::{
    base::{Hold, Memory, Refusal, RunState},
    engine::{
        format::{Entry, Fact, Item, Pages, Purpose, row::Row},
        journal,
        supervisor::{LiveRun, Origin, Takeover, gone, shutting_down, state_of},
    },
    store::{Holder, RunHead},
};

/// How the run's stop in this process concerns a listener.
enum LiveEnd {
    /// The stream is complete.
    Settled,
    /// The run stopped without knowing of the listener or of an answer from it, so it has to be taken up again.
    Missed,
}

pub struct Reader<'a> {
    following: &'a Following<'a>,
    events: &'a EventSender,
    after: u64,
    pages: Pages,
    /// A suspension ends a stream, so it is held back until it is known that nothing follows it.
    suspension: Option<Arc<Entry>>,
    /// The run's last sequence when this listener joined it, and those of the questions that were open then.
    joined_at: u64,
    open: Vec<u64>,
}

impl<'a> Reader<'a> {
    const POLL_INTERVAL: Duration = Duration::from_millis(250);
    /// In the store's driver, as read, and decoded.
    const PAGE_COPIES: usize = 3;

    pub fn new(following: &'a Following<'a>, events: &'a EventSender, after: u64) -> Self {
        let pages = Pages::new(following.head.key, Purpose::Display);
        Self { following, events, after, pages, suspension: None, joined_at: 0, open: Vec::new() }
    }

    pub async fn read(&mut self, mut live: Option<Arc<LiveRun>>) -> Result<(), Refusal> {
        let Following { supervisor, head, .. } = *self.following;
        loop {
            match live.take().or_else(|| supervisor.live(head.key)) {
                Some(live) => match self.read_live(&live).await? {
                    LiveEnd::Settled => break,
                    LiveEnd::Missed => {}
                },
                None => match Box::pin(self.read_stored()).await? {
                    Some(taken) => live = Some(taken),
                    None => break,
                },
            }
        }
        if let Some(suspension) = self.suspension.take() {
            self.events.send(Ok(Batch::of(vec![suspension]))).await;
        }
        Ok(())
    }

    /// Takes the run over if it is free, learns which questions are open, and restates those that the caller has already
    /// been sent. Returns the run if this process holds it. Only otherwise is `stored` read.
    pub async fn join(&mut self, stored: &mut StoredOpenWork) -> Result<Option<Arc<LiveRun>>, Refusal> {
        let Following { supervisor, listener, head } = *self.following;
        if head.state.is_final() {
            self.joined_at = u64::MAX;
            return Ok(None);
        }
        let mut live = supervisor.live(head.key);
        if live.is_none() && self.may_take_over(head) {
            live = supervisor.take_over(head, Takeover::Resume, listener.introduction()).await?;
        }
        let questions = match &live {
            Some(live) => live.journal.open_questions(),
            None => stored.catch_up(supervisor).await?.open_questions(),
        };
        self.joined_at = questions.at_sequence;
        self.open = questions.events.iter().map(|event| event.sequence).collect();
        let seen = questions.events.iter().filter(|event| event.sequence <= self.after);
        let restated: Vec<_> = seen.map(|event| Arc::new(Entry { sequence: 0, ..Entry::clone(event) })).collect();
        if !restated.is_empty() && !listener.is_watching() {
            self.events.send(Ok(Batch::of(restated))).await;
        }
        Ok(live)
    }

    fn may_take_over(&self, head: &RunHead) -> bool {
        head.holder != Holder::Another && !head.state.is_final() && !self.following.listener.is_watching()
    }

    /// Follows a run that this process holds, until it stops.
    async fn read_live(&mut self, live: &LiveRun) -> Result<LiveEnd, Refusal> {
        let (listener, _reading) = (self.following.listener, live.journal.begin_reading());
        let heard = live.tell_all(listener.introduction());
        if heard {
            let mut state = listener.state.lock();
            state.origin = Origin::Local;
            state.posted = BTreeMap::new();
            state.posted_messages = Vec::new();
        }
        loop {
            match live.journal.read(self.after).await {
                Some(events) if events.is_empty() => {
                    live.stopped.wait().await.clone()?;
                    let state = listener.state.lock();
                    let is_settled = heard && state.posted.is_empty() && state.posted_messages.is_empty();
                    return Ok(if is_settled { LiveEnd::Settled } else { LiveEnd::Missed });
                }
                Some(events) => {
                    let is_streaming = are_deltas(&events);
                    self.send(events, None).await;
                    if is_streaming {
                        self.after = self.events.lend(&live.journal, self.after).await;
                    }
                }
                None if Box::pin(self.send_page()).await? => {}
                None => return Err(gone()),
            }
        }
    }

    /// Follows the store until the run stops, or until this process holds it.
    async fn read_stored(&mut self) -> Result<Option<Arc<LiveRun>>, Refusal> {
        let Following { supervisor, listener, head } = *self.following;
        let mut changes = supervisor.store().changes();
        let mut introduced_at = None;
        loop {
            if let Some(live) = supervisor.live(head.key) {
                return Ok(Some(live));
            }
            let head = supervisor.store().run(head.key).await?.ok_or_else(gone)?;
            let resting = state_of(&head) == RunState::Suspended;
            if self.may_take_over(&head) {
                match supervisor.take_over(&head, Takeover::Resume, listener.introduction()).await? {
                    Some(live) => return Ok(Some(live)),
                    None => {
                        supervisor.await_change(head.key, &mut changes, Self::POLL_INTERVAL).await;
                        continue;
                    }
                }
            }
            if head.holder == Holder::Another && introduced_at != Some(head.epoch) {
                introduced_at = Some(head.epoch);
                for command in listener.introduction() {
                    supervisor.post(head.key, &command).await?;
                }
                listener.state.lock().origin = Origin::Remote;
                listener.presence_changed.notify_one();
            }
            while self.send_page().await? {}
            if head.state.is_final() || resting {
                if head.state == RunState::Running && self.suspension.is_none() {
                    // Its holder died, so no event says that it has stopped.
                    let fact = Fact::RunSuspended { call_ids: Vec::new() };
                    self.suspension =
                        Some(Arc::new(Entry { sequence: 0, time: journal::now(), execution: None, fact }));
                }
                listener.state.lock().origin = Origin::Local;
                return Ok(None);
            }
            if supervisor.draining.is_cancelled() {
                return Err(shutting_down());
            }
            supervisor.await_change(head.key, &mut changes, Self::POLL_INTERVAL).await;
        }
    }

    /// Sends the events of the next stored rows. False if there are no more rows for now.
    async fn send_page(&mut self) -> Result<bool, Refusal> {
        let room = self.events.room();
        let rows = self.read_page(&room).await?;
        let more = !rows.is_empty();
        let (mut entries, mut last_skipped) = (Vec::new(), 0);
        for item in rows.into_iter().flat_map(|row| row.items) {
            match item {
                Item::Entry(entry) => entries.push(entry),
                Item::Skipped { sequence } => last_skipped = last_skipped.max(sequence),
            }
        }
        self.send(entries, Some(room)).await;
        self.after = self.after.max(last_skipped);
        Ok(more)
    }

    /// Reads a page only once there is room for it.
    async fn read_page(&mut self, room: &Hold) -> Result<Vec<Row>, Refusal> {
        let (store, from) = (self.following.supervisor.store(), self.after.saturating_add(1));
        loop {
            let max_bytes = room.size().max(Memory::UNCOUNTED_BYTES) / Self::PAGE_COPIES;
            match self.pages.next_within(store, from, max_bytes).await? {
                Ok(rows) => return Ok(rows),
                Err(bytes) => room.grow_to(bytes * Self::PAGE_COPIES, Memory::WAIT).await.map_err(Memory::refusal)?,
            }
        }
    }

    async fn send(&mut self, mut entries: Vec<Arc<Entry>>, room: Option<Hold>) {
        entries.retain(|entry| entry.sequence > self.after);
        let Some(last) = entries.last() else { return };
        let is_suspension = |entry: &Entry| matches!(entry.fact, Fact::RunSuspended { .. });
        self.after = last.sequence;
        self.suspension = is_suspension(last).then(|| last.clone());
        entries.retain(|entry| !is_suspension(entry));
        let answered = entries
            .iter()
            .filter(|entry| entry.fact.awaits_caller())
            .map(|question| question.sequence)
            .filter(|sequence| *sequence <= self.joined_at && !self.open.contains(sequence))
            .collect();
        self.events.send(Ok(Batch { entries, answered, room })).await;
    }
}
