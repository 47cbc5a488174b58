//! A session's past runs: as pages for callers, and as the conversation for prompts.

use serde::{Deserialize, Serialize};

use super::{
    Outcome, Result, RunHead, RunKey, RunSummary, SessionContents, SessionKey, Store, files,
    runs::{read_head, select_heads},
    sql::{Sql, args},
};
use crate::base::{Failure, Usage, Utterance};

const PAGE_BYTES: usize = 2 << 20;
const TURNS_PER_QUERY: usize = 256;

#[derive(Default, Serialize, Deserialize)]
struct Details {
    failure: Option<Failure>,
    usage: Usage,
}

pub fn encode_details(failure: Option<Failure>, usage: Usage) -> String {
    serde_json::to_string(&Details { failure, usage }).expect("its maps have text keys")
}

/// The oldest run before `before` from which on the turns fit.
async fn oldest_turn(sql: &Sql, session: SessionKey, before: RunKey, mut room: usize) -> Result<RunKey> {
    let sizes = "SELECT key, turn_bytes FROM runs WHERE session = $1 AND key < $2 AND turn_bytes > 0
        ORDER BY key DESC LIMIT $3";
    let mut oldest = before;
    loop {
        let rows = sql.all(sizes, args![session, oldest, TURNS_PER_QUERY]).await?;
        let last_page = rows.len() < TURNS_PER_QUERY;
        for mut row in rows {
            let key = RunKey(row.int());
            let Some(left) = room.checked_sub(row.size()) else { return Ok(oldest) };
            (oldest, room) = (key, left);
        }
        if last_page {
            return Ok(oldest);
        }
    }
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
            let mut sizes = sql.all(sizes, args![session, before, limit.saturating_add(1)]).await?;
            let (mut keys, mut bytes) = (Vec::new(), 0);
            for row in sizes.iter_mut().take(limit) {
                let key = row.int();
                bytes += row.size();
                if bytes > PAGE_BYTES && !keys.is_empty() {
                    break;
                }
                keys.push(key);
            }
            let (Some(&newest), Some(&oldest)) = (keys.first(), keys.last()) else { return Ok((Vec::new(), false)) };
            let select = select_heads!(
                ", r.started, r.finished, r.message, r.output, r.details",
                "WHERE r.session = $1 AND r.key BETWEEN $2 AND $3 ORDER BY r.key DESC"
            );
            let runs = sql.all(select, args![session, oldest, newest]).await?.into_iter().map(|mut row| {
                let head = read_head(&mut row, process);
                let (started, finished) = (row.time().unwrap_or(std::time::UNIX_EPOCH), row.time());
                let (message, output) = (row.text(), row.text());
                // A run that has never stopped has no details.
                let Details { failure, usage } = serde_json::from_slice(&row.bytes()).unwrap_or_default();
                RunSummary { head, message, outcome: Outcome { output, failure, usage }, started, finished }
            });
            Ok((runs.collect(), sizes.len() > keys.len()))
        })
        .await
    }

    /// The newest turns that fit `max_bytes`, at a cost that does not grow with the session, and the files. Empty
    /// messages are left out.
    pub async fn session_contents(&self, run: &RunHead, max_bytes: usize) -> Result<SessionContents> {
        let (session, run) = (run.session, run.key);
        self.read(move |sql| async move {
            let mut conversation = Vec::new();
            let oldest = oldest_turn(&sql, session, run, max_bytes).await?;
            if oldest != run {
                let select = "SELECT message, CASE WHEN state = 2 THEN output END FROM runs
                    WHERE session = $1 AND key >= $2 AND key < $3 AND turn_bytes > 0 ORDER BY key";
                for mut row in sql.all(select, args![session, oldest, run]).await? {
                    let mut next_text = || Some(row.text()).filter(|text| !text.is_empty());
                    conversation.extend(next_text().map(Utterance::User));
                    conversation.extend(next_text().map(Utterance::Assistant));
                }
            }
            let files = files::at_start(&sql, session, run).await?;
            Ok(SessionContents { conversation, files })
        })
        .await
    }
}
