//! Carries a listener's events from its task to its stream.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use crate::{
    base::Refusal,
    engine::{format::Entry, journal::Journal},
};

pub struct Batch {
    pub entries: Vec<Arc<Entry>>,
    /// The sequences of the questions among them that were closed before the listener joined.
    pub answered: Vec<u64>,
}

impl Batch {
    pub fn of(entries: Vec<Arc<Entry>>) -> Self {
        Self { entries, answered: Vec::new() }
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
pub struct EventSender(mpsc::Sender<Item>);

pub struct EventReceiver {
    items: mpsc::Receiver<Item>,
    cursor: Option<Cursor>,
}

pub fn channel() -> (EventSender, EventReceiver) {
    let (sender, items) = mpsc::channel(1);
    (EventSender(sender), EventReceiver { items, cursor: None })
}

impl EventSender {
    /// A caller who has gone is noticed through `closed`.
    pub async fn send(&self, batch: Result<Batch, Refusal>) {
        let _ = self.0.send(Item::Batch(batch)).await;
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Lets the response stream read the journal itself for as long as only deltas come, so that a delta need not pass
    /// through the listener's task. Returns the sequence that the stream got to.
    pub(super) async fn lend(&self, journal: &Arc<Journal>, after: u64) -> u64 {
        let (give_back, returned) = oneshot::channel();
        let _ = self.0.send(Item::Cursor(Cursor { journal: journal.clone(), after, give_back })).await;
        returned.await.unwrap_or(after)
    }
}

impl EventReceiver {
    /// `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Batch, Refusal>> {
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
            match item? {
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
    /// `None` if something else comes next.
    async fn deltas(&mut self) -> Option<Vec<Arc<Entry>>> {
        let events = self.journal.read(self.after).await?;
        self.after = events.last().filter(|_| are_deltas(&events))?.sequence;
        Some(events)
    }
}

pub fn are_deltas(events: &[Arc<Entry>]) -> bool {
    events.iter().all(|event| event.fact.is_delta())
}
