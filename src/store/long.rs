//! Long values, which are written a part at a time before the row that names them.
//!
//! SQLite has one writer, so a transaction of many megabytes would hold up every tenant's runs. Each part is a short
//! transaction instead, and a last one takes the value into a session. Until then nothing can read it, so a write is
//! still all or nothing. Retention removes a value that no session took.

use std::{ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Error, Result, RunKey, SessionKey, Shared, Store,
    sql::{Access, FromRow, Row, Sql, args},
};

/// Also the most that one write keeps in its rows.
pub const PART_BYTES: usize = 1 << 20;
const MAX_LIGHT_BYTES: usize = 64 << 10;
/// How long a value waits for its row. Only a server that died leaves one for so long.
const WAIT_FOR_ROW: Duration = Duration::from_secs(3600);

/// The content of a column `x` and of its `long_x`.
#[derive(Default)]
pub struct Stored {
    /// Empty if the value is long.
    pub short: Bytes,
    pub long: Option<i64>,
}

/// How long a value lasts.
#[derive(Clone, Copy)]
pub enum Owner {
    Session(SessionKey),
    Journal(SessionKey, RunKey),
}

/// The values of one write. Keep it until that write has returned: dropping it gives up those that no row took.
pub struct Staging<'a> {
    shared: &'a Arc<Shared>,
    short_bytes: usize,
    long: Vec<i64>,
}

impl Store {
    pub(super) fn staging(&self) -> Staging<'_> {
        Staging { shared: &self.shared, short_bytes: 0, long: Vec::new() }
    }
}

impl Staging<'_> {
    /// Writes the value now, unless the write's own transaction has room for it.
    pub async fn add(&mut self, value: Bytes) -> Result<Stored> {
        if self.short_bytes + value.len() <= PART_BYTES {
            self.short_bytes += value.len();
            return Ok(Stored { short: value, long: None });
        }
        Ok(Stored { short: Bytes::new(), long: Some(Box::pin(self.write(value)).await?) })
    }

    /// How to run the write's own transaction: as `usual`, unless it has more than a few pages or long values to take.
    pub fn access(&self, usual: Access) -> Access {
        if self.short_bytes > MAX_LIGHT_BYTES || !self.long.is_empty() { Access::BulkWrite } else { usual }
    }

    async fn write(&mut self, value: Bytes) -> Result<i64> {
        let size = value.len();
        let begin = "INSERT INTO long_values (size, expires) VALUES ($1, (SELECT now FROM clock) + $2) RETURNING key";
        let begun = move |sql: Sql| async move { sql.number(begin, args![size, WAIT_FOR_ROW]).await };
        let key = self.shared.run(Access::UnsyncedWrite, begun).await?;
        self.long.push(key);
        for (part, data) in value.chunks(PART_BYTES).enumerate() {
            self.write_part(key, part, value.slice_ref(data)).await?;
        }
        Ok(key)
    }

    async fn write_part(&self, key: i64, part: usize, data: Bytes) -> Result<()> {
        let insert = "INSERT INTO long_parts (value, part, data)
            SELECT key, $2, $3 FROM long_values WHERE key = $1 AND expires > (SELECT now FROM clock) FOR UPDATE";
        let work = move |sql: Sql| async move { sql.execute(insert, args![key, part, &data]).await.and_then(found) };
        self.shared.run(Access::BulkWrite, work).await
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        if self.long.is_empty() {
            return;
        }
        let keys = std::mem::take(&mut self.long);
        let give_up = move |sql: Sql| async move {
            let mut any = false;
            for key in keys {
                any |= give_up(&sql, key).await?;
            }
            Ok(any)
        };
        // If this fails, the values expire.
        self.shared.spawn(|shared| async move {
            if let Ok(true) = shared.run(Access::EssentialWrite, give_up).await {
                shared.sweep_soon.notify_one();
            }
        });
    }
}

/// Makes sure that no row can take the value any more. False if one already has.
pub async fn give_up(sql: &Sql, key: i64) -> Result<bool> {
    Ok(sql.execute("UPDATE long_values SET expires = 0 WHERE key = $1 AND session = 0", args![key]).await? > 0)
}

fn found(rows: usize) -> Result<()> {
    if rows == 0 { Err(Error::Unavailable("a long value expired while it was being written".into())) } else { Ok(()) }
}

impl FromRow for Stored {
    fn read(row: &mut Row) -> Option<Self> {
        row.take().map(|(short, long)| Self { short, long })
    }
}

impl Stored {
    /// For a column of text.
    pub fn short_text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.short)
    }

    /// Call this in the transaction that writes the row.
    pub async fn keep(&self, sql: &Sql, owner: Owner) -> Result<()> {
        let Some(key) = self.long else { return Ok(()) };
        let (session, run) = match owner {
            Owner::Session(session) => (session, RunKey(0)),
            Owner::Journal(session, run) => (session, run),
        };
        let update = "UPDATE long_values SET session = $2, run = $3, expires = 0
            WHERE key = $1 AND expires > (SELECT now FROM clock)";
        sql.execute(update, args![key, session, run]).await.and_then(found)
    }

    /// The whole value. It is empty if retention has taken it since its row was read.
    pub async fn load(self, sql: &Sql) -> Result<Bytes> {
        match self.long {
            Some(key) => read(sql, key, 0..usize::MAX).await,
            None => Ok(self.short),
        }
    }

    pub async fn load_text(self, sql: &Sql) -> Result<String> {
        String::from_utf8(self.load(sql).await?.into()).map_err(Error::corrupt)
    }
}

/// As much of the range as the value has.
pub async fn read(sql: &Sql, key: i64, range: Range<usize>) -> Result<Bytes> {
    // The join keeps a value that is being removed from looking like a shorter one.
    let select = "SELECT p.data FROM long_values v JOIN long_parts p ON p.value = v.key
        WHERE v.key = $1 AND v.session <> 0 AND p.part BETWEEN $2 AND $3 ORDER BY p.part";
    let (first, last) = (range.start / PART_BYTES, range.end.saturating_sub(1) / PART_BYTES);
    let parts = Bytes::from(sql.all::<Bytes>(select, args![key, first, last]).await?.concat());
    let [start, end] = [range.start, range.end].map(|offset| (offset - first * PART_BYTES).min(parts.len()));
    Ok(parts.slice(start..end))
}

/// Copies a value, if there is one, into another session.
pub async fn copy(sql: &Sql, key: Option<i64>, to: SessionKey) -> Result<Option<i64>> {
    let Some(key) = key else { return Ok(None) };
    let value = "INSERT INTO long_values (size, session, expires) SELECT size, $2, 0 FROM long_values WHERE key = $1
        RETURNING key";
    let copy = sql.number(value, args![key, to]).await?;
    let parts = "INSERT INTO long_parts (value, part, data) SELECT $2, part, data FROM long_parts WHERE value = $1";
    sql.execute(parts, args![key, copy]).await?;
    Ok(Some(copy))
}
