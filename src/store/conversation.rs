//! A session's earlier turns, for prompts. Reading them costs the same however long the session or any turn is.

use bytes::Bytes;

use super::{
    Result, RunKey, SessionKey,
    history::Details,
    long,
    runs::state_of_code,
    sql::{Dialect, FromRow, Row, Sql, args},
    turn_budget::TurnBudget,
};
use crate::base::{Failure, RunState, TurnRecord, cut_middle_of};

const TURNS_PER_QUERY: usize = 256;

#[derive(Default)]
pub struct EarlierTurns {
    /// Oldest first.
    pub turns: Vec<PastTurn>,
    pub older_left_out: bool,
}

/// A final run. A message or an output that is too long has lost its middle, and says so.
pub struct PastTurn {
    /// `None` if a caller's history opens with an answer.
    pub message: Option<String>,
    pub output: String,
    pub state: RunState,
    pub failure: Option<Failure>,
    pub record: TurnRecord,
}

/// A text of which perhaps only the two ends were read.
struct Excerpt {
    text: String,
    whole_size: usize,
}

impl Excerpt {
    fn whole(text: String) -> Self {
        Self { whole_size: text.len(), text }
    }

    fn of_ends(whole_size: usize, start: &[u8], end: &[u8]) -> Self {
        // The two ends may meet inside a character.
        Self { whole_size, text: String::from_utf8_lossy(&[start, end].concat()).into_owned() }
    }

    /// As `select_turns!` reads a short text.
    async fn of_long(sql: &Sql, key: i64, end_bytes: usize) -> Result<Self> {
        let size = sql.number("SELECT size FROM long_values WHERE key = $1", args![key]).await? as usize;
        let cut = end_bytes.min(size);
        let start = long::read(sql, key, 0..cut).await?;
        let end = long::read(sql, key, (size - cut).max(cut)..size).await?;
        Ok(Self::of_ends(size, &start, &end))
    }
}

impl FromRow for Excerpt {
    fn read(row: &mut Row) -> Option<Self> {
        // In SQLite, a part of an empty blob is null.
        let (whole_size, start, end): (usize, Option<Bytes>, Option<Bytes>) = row.take()?;
        Some(Self::of_ends(whole_size, &start.unwrap_or_default(), &end.unwrap_or_default()))
    }
}

/// Cuts a message and its output to `room` between them. The shorter gets what it needs, up to half.
fn fit(message: Excerpt, output: Excerpt, room: usize) -> (String, String) {
    let for_message = message.whole_size.min(room.saturating_sub(output.whole_size).max(room / 2));
    let cut = |excerpt: Excerpt, room: usize| match excerpt.whole_size <= room {
        true => excerpt.text,
        false => cut_middle_of(&excerpt.text, excerpt.whole_size, room),
    };
    (cut(message, for_message), cut(output, room - for_message))
}

impl EarlierTurns {
    /// From messages and their outputs, oldest first, that were never stored.
    pub fn of_texts(mut texts: Vec<(Option<String>, String)>, max_bytes: usize) -> Self {
        let mut budget = TurnBudget::new(max_bytes);
        for (position, (message, output)) in texts.iter().enumerate().rev() {
            if !budget.offer(position as i64, message.as_ref().map_or(0, String::len) + output.len()) {
                break;
            }
        }
        let (allowances, older_left_out) = budget.finish();
        let kept = texts.split_off(texts.len() - allowances.len());
        let turns = kept.into_iter().zip(allowances).map(|((message, output), allowance)| {
            let has_message = message.is_some();
            let (message, output) =
                fit(Excerpt::whole(message.unwrap_or_default()), Excerpt::whole(output), allowance.bytes);
            let message = has_message.then_some(message);
            PastTurn { message, output, state: RunState::Completed, failure: None, record: TurnRecord::default() }
        });
        Self { turns: turns.collect(), older_left_out }
    }
}

/// Selects the size of each text, then up to `$4` bytes of its start, then as many of its end if there is more.
macro_rules! select_turns {
    ($message:literal, $output:literal) => {
        concat!(
            "SELECT state, details, long_message, long_output, ",
            select_turns!($message),
            ", ",
            select_turns!($output),
            " FROM runs WHERE session = $1 AND key >= $2 AND key < $3 AND turn_bytes > 0 ORDER BY key"
        )
    };
    ($text:literal) => {
        concat!(
            "CAST(length(",
            $text,
            ") AS BIGINT), substr(",
            $text,
            ", 1, CAST($4 AS INTEGER)), ",
            "substr(",
            $text,
            ", CAST(CASE WHEN length(",
            $text,
            ") > 2 * $4 THEN length(",
            $text,
            ") - $4 ELSE $4 END + 1 AS INTEGER))"
        )
    };
}

/// The turns before `run` that fit `max_bytes`.
pub async fn before(sql: &Sql, session: SessionKey, run: RunKey, max_bytes: usize) -> Result<EarlierTurns> {
    let (allowances, older_left_out) = share_out(sql, session, run, max_bytes).await?.finish();
    let Some(oldest) = allowances.first() else { return Ok(EarlierTurns::default()) };
    // SQLite counts characters in text, and stops at a NUL.
    let select = match sql.dialect() {
        Dialect::Sqlite => select_turns!("CAST(message AS BLOB)", "CAST(output AS BLOB)"),
        Dialect::Postgres => select_turns!("message", "output"),
    };
    let end_bytes = max_bytes.min(1 << 29);
    type Turn = (usize, Bytes, Option<i64>, Option<i64>, Excerpt, Excerpt);
    let mut rows: Vec<Turn> = sql.all(select, args![session, RunKey(oldest.key), run, end_bytes]).await?;
    for (_, _, long_message, long_output, message, output) in &mut rows {
        for (long, excerpt) in [(long_message, message), (long_output, output)] {
            if let Some(key) = *long {
                *excerpt = Excerpt::of_long(sql, key, end_bytes).await?;
            }
        }
    }
    let turns = rows.into_iter().zip(allowances).map(|((state, details, _, _, message, output), allowance)| {
        let state = state_of_code(state);
        let Details { failure, record, .. } = Details::decode(&details);
        // The record is never cut, but it cannot take all of the turn's room either.
        let room = allowance.bytes.saturating_sub(record.size()).max(allowance.bytes / 2);
        let (message, output) = fit(message, output, room);
        PastTurn { message: Some(message), output, state, failure, record }
    });
    Ok(EarlierTurns { turns: turns.collect(), older_left_out })
}

async fn share_out(sql: &Sql, session: SessionKey, mut before: RunKey, max_bytes: usize) -> Result<TurnBudget> {
    let sizes = "SELECT key, turn_bytes FROM runs WHERE session = $1 AND key < $2 AND turn_bytes > 0
        ORDER BY key DESC LIMIT $3";
    let mut budget = TurnBudget::new(max_bytes);
    loop {
        let rows: Vec<(RunKey, usize)> = sql.all(sizes, args![session, before, TURNS_PER_QUERY]).await?;
        let is_last_page = rows.len() < TURNS_PER_QUERY;
        for (key, size) in rows {
            before = key;
            if !budget.offer(before.0, size) {
                return Ok(budget);
            }
        }
        if is_last_page {
            return Ok(budget);
        }
    }
}
