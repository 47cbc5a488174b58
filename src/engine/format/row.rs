//! One commit of a journal as bytes, and reading such rows back.

use std::{collections::HashMap, ops::Not, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Entry, Execution, Fact};
use crate::store::{self, Cursor, RunKey, Store};

const VERSION: u32 = 1;
/// A larger page is decoded on a blocking thread, so that it does not hold up the other runs of its core.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// Facts are written as values and read as text, so that each is decoded, or left alone, by itself.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow<F> {
    version: u32,
    worked_ms: u64,
    #[serde(rename = "places")]
    executions: Vec<Arc<Execution>>,
    entries: Vec<StoredEntry<F>>,
}

/// The sequence, the time, an index in `executions`, the fact, and `true` if that is display-only.
#[derive(Serialize, Deserialize)]
struct StoredEntry<F>(u64, u64, Option<usize>, F, #[serde(default, skip_serializing_if = "Not::not")] bool);

/// What rows are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To know where the run stands. Display-only entries are skipped unread, and the rest must be known in full.
    Replay,
    /// To send events. Unknown fields are ignored, and display-only entries are skipped only if they are unknown.
    Display,
}

pub struct Row {
    /// The run's working time so far.
    pub worked: Duration,
    /// The row's size in the store.
    pub bytes: usize,
    pub items: Vec<Item>,
}

pub enum Item {
    Entry(Arc<Entry>),
    Skipped { sequence: u64 },
}

pub fn encode(entries: &[Arc<Entry>], worked: Duration) -> store::Result<Bytes> {
    let mut executions = Vec::new();
    let mut indices = HashMap::new();
    let entries = entries
        .iter()
        .map(|entry| {
            let index = entry.execution.as_ref().map(|execution| {
                *indices.entry(execution.path.as_str()).or_insert_with(|| {
                    executions.push(execution.clone());
                    executions.len() - 1
                })
            });
            StoredEntry(entry.sequence, entry.time, index, &entry.fact, entry.fact.is_display_only())
        })
        .collect();
    store::encode(&StoredRow { version: VERSION, worked_ms: worked.as_millis() as u64, executions, entries })
}

impl Purpose {
    fn decode<'a, T: Deserialize<'a>>(self, bytes: &'a [u8]) -> store::Result<T> {
        match self {
            Self::Replay => store::decode(bytes),
            Self::Display => store::decode_known_fields(bytes),
        }
    }
}

fn decode(bytes: &[u8], purpose: Purpose) -> store::Result<Row> {
    let StoredRow::<&RawValue> { version, worked_ms, executions, entries } = purpose.decode(bytes)?;
    if version > VERSION {
        return Err(store::Error::Newer(format!("a journal row has the version {version}")));
    }
    let mut items = Vec::with_capacity(entries.len());
    for StoredEntry(sequence, time, index, fact, is_display_only) in entries {
        if is_display_only && purpose == Purpose::Replay {
            items.push(Item::Skipped { sequence });
            continue;
        }
        let execution = index.and_then(|index| executions.get(index).cloned());
        items.push(match purpose.decode::<Fact>(fact.get().as_bytes()) {
            Ok(fact) => Item::Entry(Arc::new(Entry { sequence, time, execution, fact })),
            Err(store::Error::Newer(_)) if is_display_only => Item::Skipped { sequence },
            Err(error) => return Err(error),
        });
    }
    Ok(Row { worked: Duration::from_millis(worked_ms), bytes: bytes.len(), items })
}

/// Reads a run's rows a page at a time.
pub struct Pages {
    run: RunKey,
    purpose: Purpose,
    cursor: Cursor,
}

impl Pages {
    pub fn new(run: RunKey, purpose: Purpose) -> Self {
        Self { run, purpose, cursor: Cursor::default() }
    }

    /// The next rows that reach `min_sequence`. Empty at the present end.
    pub async fn next(&mut self, store: &Store, min_sequence: u64) -> store::Result<Vec<Row>> {
        Ok(self.next_within(store, min_sequence, usize::MAX).await?.unwrap_or_default())
    }

    /// As `next`, but rows of more than `max_bytes` are not read, and their size is given instead.
    pub async fn next_within(
        &mut self,
        store: &Store,
        min_sequence: u64,
        max_bytes: usize,
    ) -> store::Result<Result<Vec<Row>, usize>> {
        let (rows, cursor) = match store.journal(self.run, self.cursor, min_sequence, max_bytes).await? {
            store::JournalPage::Rows(rows, cursor) => (rows, cursor),
            store::JournalPage::TooLarge(bytes) => return Ok(Err(bytes)),
        };
        let (bytes, purpose) = (rows.iter().map(Bytes::len).sum::<usize>(), self.purpose);
        let decode_all = move || rows.iter().map(|row| decode(row, purpose)).collect::<store::Result<_>>();
        let rows = if bytes <= MAX_INLINE_BYTES {
            decode_all()?
        } else {
            let decoded = tokio::task::spawn_blocking(decode_all).await;
            decoded.map_err(|error| store::Error::Unavailable(format!("reading a journal stopped: {error}")))??
        };
        self.cursor = cursor;
        Ok(Ok(rows))
    }
}
