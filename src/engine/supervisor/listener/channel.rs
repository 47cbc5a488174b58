//! Carries a listener's events from its task to its stream.

use std::{io, sync::Arc};

use tokio::sync::{mpsc, oneshot};

use crate::{
    base::{Burst, Capacity, Hold, Memory, Refusal, Tenant},
    engine::{
        format::{Entry, Fact},
        journal::Journal,
    },
};

pub struct Batch {
    pub entries: Vec<Arc<Entry>>,
    /// The sequences of the questions among them that were closed before the listener joined.
    pub answered: Vec<u64>,
    /// Keep this until the entries have been sent.
    pub room: Option<Hold>,
}

impl Batch {
    pub fn of(entries: Vec<Arc<Entry>>) -> Self {
        Self { entries, answered: Vec::new(), room: None }
    }
}

enum Item {
    Batch(Result<Batch, Refusal>),
    Cursor(Cursor),
}

/// A listener's place in a live run, on loan to its stream.
struct Cursor {
    journal: Arc<Journal>,
    after: u64,
    give_back: oneshot::Sender<u64>,
}

#[derive(Clone)]
pub struct EventSender {
    /// Boxed, since a channel keeps room for 32.
    items: mpsc::Sender<Box<Item>>,
    capacity: Capacity,
    tenant: Tenant,
}

pub struct EventReceiver {
    items: mpsc::Receiver<Box<Item>>,
    cursor: Option<Cursor>,
    /// A stream is written on its connection's core, even if its run has left it.
    burst: Burst,
}

/// Events that wait for the stream take room in `capacity`.
pub fn channel(capacity: Capacity, tenant: Tenant) -> (EventSender, EventReceiver) {
    let (sender, items) = mpsc::channel(1);
    (EventSender { items: sender, capacity, tenant }, EventReceiver { items, cursor: None, burst: Burst::default() })
}

impl EventSender {
    /// A caller who has gone is noticed through `closed`.
    pub async fn send(&self, batch: Result<Batch, Refusal>) {
        let batch = match batch {
            Ok(batch) => self.make_room(batch).await,
            refused => refused,
        };
        let _ = self.items.send(Box::new(Item::Batch(batch))).await;
    }

    /// An empty hold, for events that are yet to be read.
    pub(super) fn room(&self) -> Hold {
        self.capacity.hold(&self.tenant)
    }

    async fn make_room(&self, mut batch: Batch) -> Result<Batch, Refusal> {
        let bytes = size(&batch.entries);
        if let Some(room) = &batch.room {
            room.resize(bytes);
        } else if bytes > Memory::UNCOUNTED_BYTES {
            Box::pin(batch.room.insert(self.room()).grow_to(bytes, Memory::WAIT)).await.map_err(Memory::refusal)?;
        }
        Ok(batch)
    }

    pub async fn closed(&self) {
        self.items.closed().await;
    }

    /// Lets the response stream read the journal itself for as long as only deltas come, so that a delta need not pass
    /// through the listener's task. Returns the sequence that the stream got to.
    pub(super) async fn lend(&self, journal: &Arc<Journal>, after: u64) -> u64 {
        let (give_back, returned) = oneshot::channel();
        let cursor = Box::new(Item::Cursor(Cursor { journal: journal.clone(), after, give_back }));
        let _ = self.items.send(cursor).await;
        returned.await.unwrap_or(after)
    }
}

impl EventReceiver {
    /// `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Batch, Refusal>> {
        self.burst.yield_if_long().await;
        let batch = self.receive().await?;
        self.burst.count(batch.as_ref().map_or(0, |batch| batch.entries.len()));
        Some(batch)
    }

    async fn receive(&mut self) -> Option<Result<Batch, Refusal>> {
        loop {
            let item = match &mut self.cursor {
                None => self.items.recv().await,
                Some(cursor) => tokio::select! {
                    biased;
                    item = self.items.recv() => item,
                    deltas = cursor.deltas() => match deltas {
                        Some(deltas) => return Some(Ok(Batch::of(deltas))),
                        None => {
                            self.return_cursor();
                            continue;
                        }
                    },
                },
            };
            self.return_cursor();
            match *item? {
                Item::Batch(batch) => return Some(batch),
                Item::Cursor(cursor) => self.cursor = Some(cursor),
            }
        }
    }

    fn return_cursor(&mut self) {
        if let Some(Cursor { after, give_back, .. }) = self.cursor.take() {
            let _ = give_back.send(after);
        }
    }
}

impl Cursor {
    /// `None` if something else comes next, or so much that it needs room.
    async fn deltas(&mut self) -> Option<Vec<Arc<Entry>>> {
        let events = self.journal.read(self.after).await?;
        let is_light = are_deltas(&events) && size(&events) <= Memory::UNCOUNTED_BYTES;
        self.after = events.last().filter(|_| is_light)?.sequence;
        Some(events)
    }
}

pub fn are_deltas(events: &[Arc<Entry>]) -> bool {
    events.iter().all(|event| event.fact.is_delta())
}

/// About how many bytes the events take, with the copy that is made to send them.
fn size(events: &[Arc<Entry>]) -> usize {
    let mut counter = Counter(0);
    for event in events {
        match &event.fact {
            Fact::Text(delta) | Fact::Reasoning(delta) => counter.0 += delta.len(),
            // Counting cannot fail.
            other => _ = serde_json::to_writer(&mut counter, other),
        }
    }
    2 * counter.0
}

struct Counter(usize);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
