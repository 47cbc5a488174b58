//! Messages for a run that another process holds.

use bytes::Bytes;

use super::{Change, Error, Letter, Result, RunKey, Store, sql::args};

const MAX_WAITING: usize = 1000;
const MAX_WAITING_BYTES: usize = 64 << 20;

impl Store {
    /// Leaves a message for whoever holds a run. It is dropped if the run is final, and `Full` if 1,000 are waiting.
    pub async fn post(&self, run: RunKey, message: Bytes) -> Result<()> {
        self.write(move |sql| async move {
            if !sql.any("SELECT 1 FROM runs WHERE key = $1 AND state < 2 FOR UPDATE", args![run]).await? {
                return Ok(());
            }
            let waiting = "SELECT COUNT(*), CAST(SUM(length(message)) AS BIGINT) FROM inbox WHERE run = $1";
            let waiting: Option<(usize, Option<usize>)> = sql.first(waiting, args![run]).await?;
            if waiting.is_some_and(|(count, bytes)| count >= MAX_WAITING || bytes.unwrap_or(0) >= MAX_WAITING_BYTES) {
                return Err(Error::Full("too many messages are waiting for the server that has the run".into()));
            }
            sql.execute("INSERT INTO inbox (run, message) VALUES ($1, $2)", args![run, &message]).await.map(drop)
        })
        .await?;
        self.shared.database.announce(Change::Inbox);
        Ok(())
    }

    /// The messages for the runs that this process holds, in order. They come again until they are discarded.
    pub async fn inbox(&self) -> Result<Vec<Letter>> {
        let process = self.shared.process;
        self.read(move |sql| async move {
            let select =
                "SELECT key, run, message FROM inbox WHERE (SELECT holder FROM runs WHERE key = inbox.run) = $1
                ORDER BY key";
            let letter = |(key, run, message)| Letter { key, run, message };
            Ok(sql.all(select, args![process]).await?.into_iter().map(letter).collect())
        })
        .await
    }

    /// Removes messages that have been delivered.
    pub async fn discard(&self, letters: Vec<Letter>) -> Result<()> {
        if letters.is_empty() {
            return Ok(());
        }
        self.write(move |sql| async move {
            for Letter { key, run, message } in letters {
                // SQLite gives the key of a row that is gone to the next one.
                let delete = "DELETE FROM inbox WHERE key = $1 AND run = $2 AND message = $3";
                sql.execute(delete, args![key, run, &message]).await?;
            }
            Ok(())
        })
        .await
    }
}
