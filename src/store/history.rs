//! A session's past runs: as pages for callers, and as what a new run starts from.

use std::{array, collections::BTreeMap, time::SystemTime};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Labels, NodeUsage, Outcome, Result, RunHead, RunKey, RunSummary, SessionContents, SessionKey, Store, conversation,
    files,
    long::Stored,
    runs::{HeadRow, select_heads},
    sql::{Param, Sql, args},
};
use crate::base::{Failure, TurnRecord, Usage};

pub const PAGE_BYTES: usize = 2 << 20;

/// The column `details` of a run.
#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    pub failure: Option<Failure>,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "TurnRecord::is_empty")]
    pub record: TurnRecord,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nodes: BTreeMap<String, NodeUsage>,
}

impl Details {
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("its maps have text keys")
    }

    /// A run that has never stopped has none.
    pub fn decode(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }
}

/// Reads the column `labels` of a run.
pub fn labels(json: &[u8]) -> Labels {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Those of these runs that still exist, in the same order.
pub async fn summaries(sql: &Sql, runs: &[RunKey], process: i64) -> Result<Vec<RunSummary>> {
    let select = select_heads!(
        ", r.started, r.finished, r.message, r.long_message, r.output, r.long_output, r.details, r.team, r.labels",
        "WHERE r.key IN ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
    );
    type Summary = (HeadRow, (SystemTime, Option<SystemTime>), (Stored, Stored), Bytes, String, Bytes);
    let mut summaries = Vec::with_capacity(runs.len());
    for keys in runs.chunks(10) {
        let params: [Param; 10] = array::from_fn(|index| keys.get(index).map(|key| key.0).into());
        let rows: Vec<Summary> = sql.all(select, &params).await?;
        for (head, (started, finished), (message, output), details, team, labels_json) in rows {
            let (message, output) = (message.load_text(sql).await?, output.load_text(sql).await?);
            let Details { failure, usage, record, nodes } = Details::decode(&details);
            let outcome = Outcome { output, failure, usage, record, team, nodes };
            let (head, labels) = (head.seen_by(process), labels(&labels_json));
            summaries.push(RunSummary { head, labels, message, outcome, started, finished });
        }
    }
    summaries.sort_by_cached_key(|summary| runs.iter().position(|run| *run == summary.head.key));
    Ok(summaries)
}

impl Store {
    /// Runs older than `before`, newest first: at most `limit`, fewer once their text passes 2 MiB, but never none if
    /// there are any. The flag says that more follow.
    pub async fn runs(
        &self,
        session: SessionKey,
        before: Option<RunKey>,
        limit: usize,
    ) -> Result<(Vec<RunSummary>, bool)> {
        let (process, limit) = (self.shared.process, limit.max(1));
        self.read(move |sql| async move {
            let sizes = "SELECT key, message_bytes + outcome_bytes FROM runs WHERE session = $1 AND key < $2
                ORDER BY key DESC LIMIT $3";
            let before = before.unwrap_or(RunKey(i64::MAX));
            let sizes: Vec<(RunKey, usize)> = sql.all(sizes, args![session, before, limit.saturating_add(1)]).await?;
            let (mut keys, mut bytes) = (Vec::new(), 0);
            for &(key, size) in sizes.iter().take(limit) {
                bytes += size;
                if bytes > PAGE_BYTES && !keys.is_empty() {
                    break;
                }
                keys.push(key);
            }
            Ok((summaries(&sql, &keys, process).await?, sizes.len() > keys.len()))
        })
        .await
    }

    /// The newest turns that fit `max_bytes`, and the files.
    pub async fn session_contents(&self, run: &RunHead, max_bytes: usize) -> Result<SessionContents> {
        let (session, run) = (run.session, run.key);
        self.read(move |sql| async move {
            let earlier_turns = conversation::before(&sql, session, run, max_bytes).await?;
            let files = files::at_start(&sql, session, run).await?;
            Ok(SessionContents { earlier_turns, files })
        })
        .await
    }
}
