//! Writing a run's journal behind its fence, and reading it back.

use bytes::Bytes;

use super::{
    AfterCommit, Change, Commit, Cursor, Error, Fence, Limits, Outcome, Result, RunKey, Store,
    history::Details,
    long::{Owner, Staging, Stored},
    runs::{lock_session_of, session_of, state_code},
    sessions::check_room,
    sql::{Access, Sql, args},
    terms,
};
use crate::base::RunState;

const PAGE_BYTES: usize = 256 << 10;
const PAGE_ROWS: usize = 512;

/// The size of all the rows of the run `$1`, and of its request if that is long.
macro_rules! row_bytes {
    () => {
        "(SELECT CAST(COALESCE(SUM(length(records) + COALESCE(length(sent_index) + length(sent_text), 0)), 0) AS BIGINT)
            FROM journal WHERE run = $1) + (SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM long_values WHERE run = $1)"
    };
}

/// A `Commit` whose long values have been written.
struct StagedRow {
    number: u64,
    last_sequence: u64,
    records: Stored,
    sent_index: Bytes,
    sent_text: Stored,
}

impl StagedRow {
    async fn new(commit: Commit, staging: &mut Staging<'_>) -> Result<Self> {
        let Commit { number, last_sequence, records, sent_index, sent_text } = commit;
        let (records, sent_text) = (staging.add(records).await?, staging.add(sent_text).await?);
        Ok(Self { number, last_sequence, records, sent_index, sent_text })
    }
}

#[derive(PartialEq)]
enum Appended {
    Now,
    /// An earlier attempt at the same commit went through, with all that followed the row in it.
    Before,
}

/// Checks the fence and appends the row in one statement. The run stays locked until the transaction ends.
async fn append(sql: &Sql, fence: Fence, process: i64, row: Option<StagedRow>, progress: bool) -> Result<Appended> {
    let Fence { run, epoch } = fence;
    let held = match row {
        Some(StagedRow { number, last_sequence, records, sent_index, sent_text }) => {
            let insert = "INSERT INTO journal (run, number, last_sequence, progress, records, long_records, sent_index,
                    sent_text, long_sent_text)
                SELECT key, $4, $5, $6, $7, $8, $9, $10, $11 FROM runs WHERE key = $1 AND epoch = $2 AND holder = $3
                FOR UPDATE ON CONFLICT DO NOTHING";
            let values = args![
                run,
                epoch,
                process,
                number,
                last_sequence,
                progress,
                &records.short,
                records.long,
                &sent_index,
                &sent_text.short,
                sent_text.long
            ];
            let added = sql.execute(insert, values).await?;
            for value in [records, sent_text].into_iter().filter(|value| added > 0 && value.long.is_some()) {
                value.keep(sql, Owner::Journal(session_of(sql, run).await?, run)).await?;
            }
            let find = "SELECT 1 FROM journal WHERE run = $1 AND number = $2";
            if added == 0 && sql.any(find, args![run, number]).await? {
                return Ok(Appended::Before);
            }
            added
        }
        None if progress => {
            let reset = "UPDATE runs SET adoptions = 0 WHERE key = $1 AND epoch = $2 AND holder = $3";
            sql.execute(reset, args![run, epoch, process]).await?
        }
        None => {
            let check = "SELECT 1 FROM runs WHERE key = $1 AND epoch = $2 AND holder = $3 FOR UPDATE";
            usize::from(sql.any(check, args![run, epoch, process]).await?)
        }
    };
    if held > 0 {
        return Ok(Appended::Now);
    }
    let exists = "SELECT 1 FROM runs r JOIN sessions s ON s.key = r.session WHERE r.key = $1";
    Err(if sql.any(exists, args![run]).await? { Error::Fenced } else { Error::SessionGone })
}

/// Records how a run stopped, with the outcome's output as it was staged. Returns the bytes that the tenant has yet to
/// be charged for.
async fn stop(sql: &Sql, run: RunKey, state: RunState, outcome: Outcome, output: &Stored) -> Result<i64> {
    let sizes = concat!(
        "SELECT journal_bytes + outcome_bytes, message_bytes, length(request), ",
        row_bytes!(),
        " FROM runs WHERE key = $1"
    );
    let (counted, message_bytes, request_bytes, row_bytes): (i64, usize, usize, usize) =
        sql.first(sizes, args![run]).await?.ok_or(Error::SessionGone)?;
    let record_size = outcome.record.size();
    let details =
        Details { failure: outcome.failure, usage: outcome.usage, record: outcome.record, nodes: outcome.nodes }
            .encode();
    let outcome_bytes = outcome.output.len() + details.len();
    let journal_bytes = row_bytes + request_bytes;
    // A run is a turn of the conversation once it is final, even if it has no text.
    let turn_bytes = if state.is_final() { (message_bytes + outcome.output.len() + record_size).max(1) } else { 0 };
    sql.execute(
        "UPDATE runs SET state = $2, holder = NULL, journal_bytes = $3, outcome_bytes = $4, turn_bytes = $5,
            output = $6, long_output = $8, details = $7,
            finished = CASE WHEN $2 >= 2 THEN (SELECT now FROM clock) END
         WHERE key = $1",
        args![
            run,
            state_code(state),
            journal_bytes,
            outcome_bytes,
            turn_bytes,
            &*output.short_text(),
            &details,
            output.long
        ],
    )
    .await?;
    if state.is_final() {
        sql.execute("DELETE FROM inbox WHERE run = $1", args![run]).await?;
    }
    Ok((journal_bytes + outcome_bytes) as i64 - counted)
}

async fn commit(
    sql: Sql,
    fence: Fence,
    process: i64,
    row: Option<StagedRow>,
    then: AfterCommit,
    output: Stored,
    limits: Limits,
) -> Result<()> {
    match then {
        AfterCommit::Continue { progress } => append(&sql, fence, process, row, progress).await.map(drop),
        AfterCommit::Release => let_go(&sql, fence, process, row, RunState::Running).await,
        AfterCommit::GiveBack(state) => let_go(&sql, fence, process, row, state).await,
        AfterCommit::Stop(state, outcome) => {
            let session = lock_session_of(&sql, fence.run, &limits).await?;
            if append(&sql, fence, process, row, false).await? == Appended::Before {
                return Ok(());
            }
            terms::stop(&sql, fence.run, &session.tenant, state, &outcome.team).await?;
            output.keep(&sql, Owner::Session(session.key)).await?;
            let bytes = stop(&sql, fence.run, state, *outcome, &output).await?;
            session.count(&sql, bytes).await
        }
    }
}

async fn let_go(sql: &Sql, fence: Fence, process: i64, row: Option<StagedRow>, state: RunState) -> Result<()> {
    if append(sql, fence, process, row, false).await? == Appended::Now {
        // Being handed on in good order is no sign that the run kills its servers.
        let update = "UPDATE runs SET state = $2, holder = NULL, adoptions = 0 WHERE key = $1";
        sql.execute(update, args![fence.run, state_code(state)]).await?;
    }
    Ok(())
}

pub enum JournalPage {
    /// With the cursor after them.
    Rows(Vec<Bytes>, Cursor),
    /// The rows have this many bytes, which is more than the reader would take, so they were not read.
    TooLarge(usize),
}

impl Store {
    /// Appends a row, if there is one, and moves the run on. `Fenced` if the epoch or the holder has changed.
    ///
    /// After `Unavailable` the row may or may not be there. Repeat the very same commit, or `abandon` the run.
    pub async fn commit(&self, fence: Fence, row: Option<Commit>, then: AfterCommit) -> Result<()> {
        let shared = &self.shared;
        let (process, limits, mut staging) = (shared.process, shared.limits, self.staging());
        let row = match row {
            Some(row) => Some(StagedRow::new(row, &mut staging).await?),
            None => None,
        };
        let output = match &then {
            AfterCommit::Stop(_, outcome) => staging.add(outcome.output.clone().into()).await?,
            _ => Stored::default(),
        };
        let access =
            staging.access(if matches!(then, AfterCommit::Continue { .. }) { Access::Single } else { Access::Write });
        shared.run(access, move |sql| commit(sql, fence, process, row, then, output, limits)).await?;
        shared.database.announce(Change::Journal(fence.run));
        Ok(())
    }

    /// Charges the tenant for the rows that a live run has so far. `Full` if that takes the tenant past
    /// its cap. The rows are written by then, so they count either way.
    pub async fn charge_journal(&self, fence: Fence) -> Result<()> {
        let (process, limits) = (self.shared.process, self.shared.limits);
        let verdict = self.write(move |sql| async move {
            let session = lock_session_of(&sql, fence.run, &limits).await?;
            append(&sql, fence, process, None, false).await?;
            let owed = concat!("SELECT ", row_bytes!(), " + length(request) - journal_bytes FROM runs WHERE key = $1");
            let owed = sql.number(owed, args![fence.run]).await?;
            let update = "UPDATE runs SET journal_bytes = journal_bytes + $2 WHERE key = $1";
            sql.execute(update, args![fence.run, owed]).await?;
            session.count(&sql, owed).await?;
            match check_room(&sql, &session.tenant, 0, &limits).await {
                Err(full @ Error::Full(_)) => Ok(Err(full)),
                checked => checked.map(Ok),
            }
        });
        verdict.await?
    }

    /// The rows after `cursor` whose last sequence is at least `min_sequence`: about 256 KiB of them, and none only at
    /// the end. A journal that has expired or whose session is gone has none.
    pub async fn journal(
        &self,
        run: RunKey,
        cursor: Cursor,
        min_sequence: u64,
        max_bytes: usize,
    ) -> Result<JournalPage> {
        self.read(move |sql| async move {
            let sizes =
                "SELECT key, COALESCE((SELECT size FROM long_values v WHERE v.key = long_records), length(records))
                FROM journal WHERE run = $1 AND key > $2 AND last_sequence >= $3 ORDER BY key LIMIT $4";
            let (mut range, mut bytes) = (None, 0);
            for (key, size) in sql.all::<(i64, usize)>(sizes, args![run, cursor.0, min_sequence, PAGE_ROWS]).await? {
                range = Some((range.map_or(key, |(first, _)| first), key));
                bytes += size;
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
            let Some((first, last)) = range else { return Ok(JournalPage::Rows(Vec::new(), cursor)) };
            if bytes > max_bytes {
                return Ok(JournalPage::TooLarge(bytes));
            }
            let select =
                "SELECT records, long_records FROM journal WHERE run = $1 AND key BETWEEN $2 AND $3 AND EXISTS (
                    SELECT 1 FROM runs r JOIN sessions s ON s.key = r.session WHERE r.key = $1 AND r.expired = 0
                ) ORDER BY key";
            let mut rows = Vec::new();
            for stored in sql.all::<Stored>(select, args![run, first, last]).await? {
                let is_long = stored.long.is_some();
                let records = stored.load(&sql).await?;
                // The journal has expired since the statement before.
                if is_long && records.is_empty() {
                    return Ok(JournalPage::Rows(Vec::new(), cursor));
                }
                rows.push(records);
            }
            Ok(JournalPage::Rows(rows, Cursor(last)))
        })
        .await
    }
}
