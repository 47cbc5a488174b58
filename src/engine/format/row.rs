//! One commit as bytes.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Entry, Execution, Fact};
use crate::store::{self, Cursor, RunKey, Store};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    version: u32,
    worked_ms: u64,
    #[serde(rename = "places")]
    executions: Vec<Arc<Execution>>,
    /// Sequence, time, index in `executions`, and the fact.
    entries: Vec<(u64, u64, Option<usize>, Cow<'a, Fact>)>,
}

pub struct Row {
    /// The run's working time so far.
    pub worked: Duration,
    pub entries: Vec<Arc<Entry>>,
}

pub fn encode(entries: &[Arc<Entry>], worked: Duration) -> store::Result<Bytes> {
    let mut executions = Vec::new();
    let mut indices = HashMap::new();
    let entries = entries
        .iter()
        .map(|entry| {
            let execution = entry.execution.as_ref().map(|execution| {
                *indices.entry(execution.path.as_str()).or_insert_with(|| {
                    executions.push(execution.clone());
                    executions.len() - 1
                })
            });
            (entry.sequence, entry.time, execution, Cow::Borrowed(&entry.fact))
        })
        .collect();
    store::encode(&Stored { version: VERSION, worked_ms: worked.as_millis() as u64, executions, entries })
}

fn decode(bytes: &[u8]) -> store::Result<Row> {
    let stored: Stored<'_> = store::decode(bytes)?;
    if stored.version > VERSION {
        return Err(store::Error::Unusable("the run was written by a newer release".to_owned()));
    }
    let entries = stored.entries.into_iter().map(|(sequence, time, execution, fact)| {
        let execution = execution.and_then(|index| stored.executions.get(index).cloned());
        Arc::new(Entry { sequence, time, execution, fact: fact.into_owned() })
    });
    Ok(Row { worked: Duration::from_millis(stored.worked_ms), entries: entries.collect() })
}

/// Reads a run's rows a page at a time.
pub struct Pages {
    run: RunKey,
    cursor: Cursor,
}

impl Pages {
    pub fn new(run: RunKey) -> Self {
        Self { run, cursor: Cursor::default() }
    }

    /// The next rows that reach `min_sequence`. Empty at the present end.
    pub async fn next(&mut self, store: &Store, min_sequence: u64) -> store::Result<Vec<Row>> {
        let (rows, cursor) = store.journal(self.run, self.cursor, min_sequence).await?;
        let rows = rows.iter().map(|row| decode(row)).collect::<store::Result<_>>()?;
        self.cursor = cursor;
        Ok(rows)
    }
}
