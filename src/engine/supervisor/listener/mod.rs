//! One stream's view of a run, whichever process holds it.

mod channel;
mod reader;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{LiveRun, Origin, Supervisor, inputs::is_open, policy::PRESENCE_INTERVAL};
use crate::{
    base::{Refusal, RefusalKind},
    engine::{
        format::{Answer, Awaited, Interest, Pages, Purpose, RunCommand, UserMessage},
        journal::{Messages, OpenWork},
    },
    store::RunHead,
};
pub use channel::{Batch, EventReceiver, EventSender, channel};
use reader::Reader;

/// No compaction takes a user's message out of a prompt, so their size and number are bounded.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_MESSAGES: usize = 100;

/// What a caller sends after its first message.
pub enum Input {
    Answer {
        call_id: String,
        answer: Answer,
    },
    Message(UserMessage),
    /// A message that answers the oldest open question if there is one, and otherwise steers.
    Reply(UserMessage),
    Cancel,
}

/// What a run's holder knows of one stream. The stream's reading, its inputs and its reminders to a remote holder run
/// side by side in one task, and share this.
pub struct Listener {
    id: u64,
    state: Mutex<State>,
    presence_changed: Notify,
}

struct State {
    interest: Interest,
    /// As the run's holder sees this listener. A holder in another process has to be reminded of it.
    origin: Origin,
    /// Answers that went to the inbox. A holder may die with them, so the next one gets them again.
    posted: BTreeMap<(String, Awaited), Answer>,
    /// The same for the user's messages, oldest first.
    posted_messages: Vec<UserMessage>,
}

impl Listener {
    pub fn new(watch_only: bool) -> Self {
        // A run's listeners may come from several replicas, so ids start at a random number.
        static NEXT_ID: std::sync::LazyLock<AtomicU64> =
            std::sync::LazyLock::new(|| AtomicU64::new(uuid::Uuid::new_v4().as_u64_pair().1));
        let interest = if watch_only { Interest::Watching } else { Interest::Answering };
        let state =
            Mutex::new(State { interest, origin: Origin::Local, posted: BTreeMap::new(), posted_messages: Vec::new() });
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), state, presence_changed: Notify::new() }
    }

    pub(super) fn presence(&self) -> RunCommand {
        RunCommand::Present { listener: self.id, interest: self.state.lock().interest }
    }

    /// What a holder that has not met this listener needs to know.
    fn introduction(&self) -> Vec<RunCommand> {
        let posted = self.state.lock().posted.clone();
        let answers = posted.into_iter().map(|((call_id, _), answer)| RunCommand::Answer { call_id, answer });
        // An answer lets a node go on, which should by then have the messages.
        self.posted_messages().chain(answers).chain([self.presence()]).collect()
    }

    fn posted_messages(&self) -> impl Iterator<Item = RunCommand> + use<> {
        let messages = self.state.lock().posted_messages.clone();
        messages.into_iter().map(|message| RunCommand::Message { message, may_answer: false })
    }

    /// How many messages a run has, with this listener's that are on their way. `None` if `id` is among them.
    fn count_before(&self, id: &str, received: &Messages) -> Option<usize> {
        let posted = &self.state.lock().posted_messages;
        let is_known = received.has(id) || posted.iter().any(|message| message.id == id);
        let on_their_way = posted.iter().filter(|message| !received.has(&message.id));
        (!is_known).then(|| received.after(0).len() + on_their_way.count())
    }

    fn is_remote(&self) -> bool {
        self.state.lock().origin == Origin::Remote
    }

    fn is_watching(&self) -> bool {
        self.state.lock().interest == Interest::Watching
    }
}

/// A listener, and the run that it follows.
pub struct Following<'a> {
    pub supervisor: &'a Arc<Supervisor>,
    pub listener: &'a Listener,
    pub head: &'a RunHead,
}

impl Following<'_> {
    /// Sends the events after a sequence until the run stops or the caller goes, and takes the caller's input.
    pub async fn follow(
        &self,
        live: Option<Arc<LiveRun>>,
        after: u64,
        inputs: impl Stream<Item = Result<Input, Refusal>> + Unpin,
        events: &EventSender,
    ) -> Result<(), Refusal> {
        let mut reader = Reader::new(self, events, after);
        let serve = async {
            // Inputs wait for the join, so that they find the run live, or its journal already read.
            let mut stored = StoredOpenWork::new(self.head);
            let live = match live {
                Some(started) => Some(started),
                None => Box::pin(reader.join(&mut stored)).await?,
            };
            tokio::select! {
                biased;
                result = reader.read(live) => result,
                Err(refusal) = self.take_inputs(inputs, stored) => Err(refusal),
                never = self.stay_present() => never,
            }
        };
        let result = tokio::select! {
            biased;
            () = events.closed() => Ok(()),
            result = serve => result,
        };
        let left = RunCommand::Left { listener: self.listener.id };
        if let Some(live) = self.supervisor.live(self.head.key) {
            live.tell(left, Origin::Local);
        } else if self.listener.is_remote() {
            let _ = Box::pin(self.supervisor.post(self.head.key, &left)).await;
        }
        result
    }

    async fn take_inputs(
        &self,
        mut inputs: impl Stream<Item = Result<Input, Refusal>> + Unpin,
        mut stored: StoredOpenWork,
    ) -> Result<(), Refusal> {
        while let Some(input) = inputs.next().await {
            match input? {
                _ if self.listener.is_watching() => {
                    return Err(Refusal::invalid(
                        "request",
                        "a watch_only stream cannot answer, steer or cancel; resume without it",
                    ));
                }
                Input::Cancel => {
                    Box::pin(self.supervisor.cancel(self.head.key)).await?;
                }
                reply @ Input::Reply(_) => Box::pin(self.supervisor.give(self.head.clone(), reply)).await?,
                Input::Message(message) => Box::pin(self.steer(message, &mut stored)).await?,
                Input::Answer { call_id, answer } => Box::pin(self.answer(call_id, answer, &mut stored)).await?,
            }
        }
        if !self.listener.is_watching() {
            self.listener.state.lock().interest = Interest::Listening;
            match self.supervisor.live(self.head.key) {
                Some(live) => {
                    live.tell(self.listener.presence(), Origin::Local);
                }
                None => self.listener.presence_changed.notify_one(),
            }
        }
        Ok(())
    }

    async fn answer(&self, call_id: String, answer: Answer, stored: &mut StoredOpenWork) -> Result<(), Refusal> {
        let question = answer.awaited();
        let awaited = match self.supervisor.live(self.head.key) {
            Some(live) => live.journal.awaits(&call_id, question),
            None => stored.catch_up(self.supervisor).await?.awaits(&call_id, question),
        };
        if !is_open(awaited, &call_id, question)? {
            return Ok(());
        }
        let is_large = self.supervisor.check_room_for(self.head, &answer).await?;
        let command = RunCommand::Answer { call_id: call_id.clone(), answer: answer.clone() };
        if let Some(live) = self.tell_here(&command) {
            // The check of the next large result must see this one counted.
            if is_large {
                tokio::select! {
                    () = live.journal.settle() => {}
                    _ = live.stopped.wait() => {}
                }
            }
            return Ok(());
        }
        self.listener.state.lock().posted.entry((call_id, question)).or_insert(answer);
        self.supervisor.post(self.head.key, &command).await
    }

    async fn steer(&self, message: UserMessage, stored: &mut StoredOpenWork) -> Result<(), Refusal> {
        let count_before = |received: &Messages| self.listener.count_before(&message.id, received);
        let count = loop {
            if let Some(live) = self.supervisor.live(self.head.key) {
                break live.journal.messages(count_before);
            }
            let stored = stored.catch_up(self.supervisor).await?;
            // A run that came to this process during the read has messages that the store may lack.
            if self.supervisor.live(self.head.key).is_none() {
                break count_before(&stored.messages);
            }
        };
        let Some(count) = count else { return Ok(()) };
        check_message(&message, count)?;
        let command = RunCommand::Message { message: message.clone(), may_answer: false };
        if self.tell_here(&command).is_some() {
            return Ok(());
        }
        self.listener.state.lock().posted_messages.push(message);
        self.supervisor.post(self.head.key, &command).await
    }

    /// The run, if this process holds it and it took the command. Posted messages go first, so that none is overtaken.
    fn tell_here(&self, command: &RunCommand) -> Option<Arc<LiveRun>> {
        let live = self.supervisor.live(self.head.key)?;
        live.tell_all(self.listener.posted_messages().chain([command.clone()])).then_some(live)
    }

    /// Reminds a remote holder of this listener. It runs apart from the reading, which a slow caller holds up.
    async fn stay_present(&self) -> Result<(), Refusal> {
        loop {
            let changed = self.listener.presence_changed.notified();
            if self.listener.is_remote() {
                Box::pin(self.supervisor.post(self.head.key, &self.listener.presence())).await?;
                let _ = Box::pin(tokio::time::timeout(PRESENCE_INTERVAL, changed)).await;
            } else {
                changed.await;
            }
        }
    }
}

/// Whether a run that has had `count` messages may take this one.
pub(super) fn check_message(message: &UserMessage, count: usize) -> Result<(), Refusal> {
    let limit = match message.text.len() {
        bytes if bytes > MAX_MESSAGE_BYTES => format!("no message of more than {MAX_MESSAGE_BYTES} bytes"),
        _ if count >= MAX_MESSAGES => format!("at most {MAX_MESSAGES} messages"),
        _ => return Ok(()),
    };
    let advice = "send it as a new turn once the run has ended";
    Err(RefusalKind::ResourceExhausted.because(format!("a run that is under way takes {limit}; {advice}")))
}

/// Where a run stands, as far as the store has it.
pub(super) struct StoredOpenWork {
    pages: Pages,
    /// Made on first use. Most listeners never need it, and each keeps this for as long as it lives.
    open_work: Option<Box<OpenWork>>,
}

impl StoredOpenWork {
    pub(super) fn new(head: &RunHead) -> Self {
        Self { pages: Pages::new(head.key, Purpose::Replay), open_work: None }
    }

    pub(super) async fn catch_up(&mut self, supervisor: &Supervisor) -> Result<&OpenWork, Refusal> {
        let open_work = self.open_work.get_or_insert_default();
        loop {
            let rows = self.pages.next(supervisor.store(), 0).await?;
            if rows.is_empty() {
                return Ok(open_work);
            }
            rows.iter().flat_map(|row| &row.items).for_each(|item| open_work.apply_stored(item));
        }
    }
}
