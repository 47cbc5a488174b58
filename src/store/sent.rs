//! Reads the requests to models that a journal's rows carry beside their records.

use std::ops::Range;

use bytes::Bytes;

use super::{Cursor, Result, RunKey, Store, long, sql::args};

const PAGE_ROWS: usize = 64;

impl Store {
    /// The indexes after `cursor`, each with its row. None only at the end.
    pub async fn sent_indexes(&self, run: RunKey, cursor: Cursor) -> Result<Vec<(Cursor, Bytes)>> {
        self.read(move |sql| async move {
            let select = "SELECT key, sent_index FROM journal WHERE run = $1 AND key > $2 AND length(sent_index) > 0
                ORDER BY key LIMIT $3";
            let rows: Vec<(i64, Bytes)> = sql.all(select, args![run, cursor.0, PAGE_ROWS]).await?;
            Ok(rows.into_iter().map(|(key, index)| (Cursor(key), index)).collect())
        })
        .await
    }

    /// Part of one row's text. `None` once the run's journal has begun to expire, since other rows may then be gone.
    pub async fn sent_text(&self, run: RunKey, row: Cursor, part: Range<usize>) -> Result<Option<Bytes>> {
        self.read(move |sql| async move {
            let select = "SELECT substr(sent_text, CAST($3 AS INTEGER), CAST($4 AS INTEGER)), long_sent_text
                FROM journal WHERE key = $2 AND run = $1 AND EXISTS (
                    SELECT 1 FROM runs r JOIN sessions s ON s.key = r.session WHERE r.key = $1 AND r.expired = 0
                )";
            match sql.first(select, args![run, row.0, part.start + 1, part.len()]).await? {
                Some((_, Some(key))) => Ok(Some(long::read(&sql, key, part).await?).filter(|text| !text.is_empty())),
                Some((text, None)) => Ok(text),
                None => Ok(None),
            }
        })
        .await
    }
}
