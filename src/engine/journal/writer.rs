//! Commits a journal's entries, one row at a time, and keeps count of their size.

use std::time::Duration;

use super::{Journal, outbox::Batch};
use crate::{
    engine::format::row,
    store::{self, AfterCommit, Commit, Fence, Store},
};

/// The tenant is charged each time the journal has grown by this much, so that most commits stay one statement.
const CHARGE_STEP_BYTES: usize = 1 << 20;

pub struct Writer<'a> {
    pub journal: &'a Journal,
    pub store: &'a Store,
    pub fence: Fence,
    /// The size of the rows that earlier holders wrote.
    pub stored_bytes: u64,
    pub max_bytes: u64,
}

impl Writer<'_> {
    /// Commits until the journal's last commit, or until the store has failed for too long.
    ///
    /// `on_stored` is told the journal's size after each commit.
    /// `on_full` is told of a cap that the journal has passed. Writing goes on, since the run has yet to record its end.
    pub async fn write(
        self,
        worked: impl Fn() -> Duration,
        on_stored: impl Fn(u64),
        on_full: impl Fn(String),
    ) -> store::Result<()> {
        let Self { journal, store, fence, mut stored_bytes, max_bytes } = self;
        let mut uncharged_bytes = 0;
        let mut number = u64::from(fence.epoch) << 32;
        loop {
            let next = |state: &mut super::State| Some((state.outbox.take()?, state.open_work.last_sequence));
            let (Batch { entries, then, steps }, last_sequence) = tokio::select! {
                biased;
                due = journal.wait(&journal.write_due, next) => due,
                error = journal.interruption.wait() => return Err(error.clone()),
            };
            let mut row = None;
            if !entries.is_empty() {
                let records = row::encode(&entries, worked())?;
                let (sent_index, sent_text) = journal.sent.take()?;
                stored_bytes += records.len() as u64;
                uncharged_bytes += records.len() + sent_index.len() + sent_text.len();
                number += 1;
                row = Some(Commit { number, last_sequence, records, sent_index, sent_text });
            }
            drop(entries);
            // Boxed, so that a run does not keep room for it between commits.
            Box::pin(store.persist(|| store.commit(fence, row.clone(), then.clone()))).await?;

            let is_last = !matches!(then, AfterCommit::Continue { .. });
            on_stored(stored_bytes);
            if !is_last && stored_bytes > max_bytes {
                let limit = bytesize::ByteSize(max_bytes);
                on_full(format!("the run's replies and tool results take over {limit} (HANDOFF_MAX_RUN_BYTES)"));
            } else if !is_last && uncharged_bytes >= CHARGE_STEP_BYTES {
                uncharged_bytes = 0;
                match Box::pin(store.persist(|| store.charge_journal(fence))).await {
                    Err(store::Error::Full(cause)) => on_full(cause),
                    charged => charged?,
                }
            }

            let mut state = journal.state.lock();
            state.outbox.committed(steps);
            state.feed.committed(last_sequence);
            journal.stepped.notify_waiters();
            journal.readable.notify_waiters();
            if is_last {
                return Ok(());
            }
        }
    }
}
