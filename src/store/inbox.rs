//! Messages for a run that another process holds.

use bytes::Bytes;

use super::{Change, Error, Result, RunKey, Store, sql::args};

const MAX_WAITING: usize = 1000;
const MAX_WAITING_BYTES: usize = 64 << 20;

impl Store {
    /// Leaves a message for whoever holds a run. It is dropped if the run is final, and `Full` if 1,000 are waiting.
    pub async fn post(&self, run: RunKey, message: Bytes) -> Result<()> {
        self.write(move |sql| async move {
            if sql.first("SELECT 1 FROM runs WHERE key = $1 AND state < 2 FOR UPDATE", args![run]).await?.is_none() {
                return Ok(());
            }
            let waiting = "SELECT COUNT(*), CAST(SUM(length(message)) AS BIGINT) FROM inbox WHERE run = $1";
            let waiting = sql.first(waiting, args![run]).await?;
            if waiting.is_some_and(|mut row| row.size() >= MAX_WAITING || row.size() >= MAX_WAITING_BYTES) {
                return Err(Error::Full("too many messages are waiting for the server that has the run".into()));
            }
            sql.execute("INSERT INTO inbox (run, message) VALUES ($1, $2)", args![run, &message]).await.map(drop)
        })
        .await?;
        self.shared.database.announce(Change::Inbox);
        Ok(())
    }

    /// Removes and returns, in order, the messages for the runs that this process holds.
    pub async fn take_inbox(&self) -> Result<Vec<(RunKey, Bytes)>> {
        let process = self.shared.process;
        // This is polled, and nearly always finds nothing.
        let any = self.read(move |sql| async move {
            let select = "SELECT 1 FROM inbox WHERE (SELECT holder FROM runs WHERE key = inbox.run) = $1 LIMIT 1";
            Ok(sql.first(select, args![process]).await?.is_some())
        });
        if !any.await? {
            return Ok(Vec::new());
        }
        self.write(move |sql| async move {
            let take = "DELETE FROM inbox WHERE (SELECT holder FROM runs WHERE key = inbox.run) = $1
                RETURNING key, run, message";
            let mut rows: Vec<_> =
                sql.all(take, args![process]).await?.into_iter().map(|mut row| (row.int(), row)).collect();
            rows.sort_by_key(|(key, _)| *key);
            Ok(rows.into_iter().map(|(_, mut row)| (RunKey(row.int()), row.bytes())).collect())
        })
        .await
    }
}
