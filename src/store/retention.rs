//! Removes what has expired or was deleted, in transactions short enough that runs do not notice.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{
    Limits, Result, RunKey, SessionKey, Shared, long,
    runs::{latest_run, session_of},
    sessions::Locked,
    sql::{Access, Dialect, Sql, args},
};

/// Lets a short-lived process start first, and gathers a burst of deletions into one sweep.
const PAUSE: Duration = Duration::from_secs(1);
const BATCH_ITEMS: usize = 256;
/// A batch takes no further item after this long.
const BATCH_TIME: Duration = Duration::from_millis(20);
const JOURNAL_ROWS: usize = 1000;
const LONG_PARTS: usize = 4;

/// What a deleted session leaves, with the most rows to remove at once. Caps keep the other tables' rows few.
const LARGE_REMAINS: [(&str, usize); 4] = [
    (
        "DELETE FROM run_terms WHERE (run, kind, value) IN (
            SELECT t.run, t.kind, t.value FROM runs r JOIN run_terms t ON t.run = r.key WHERE r.session = $1 LIMIT $2)",
        500,
    ),
    (
        "DELETE FROM journal WHERE key IN (
            SELECT j.key FROM runs r JOIN journal j ON j.run = r.key WHERE r.session = $1 LIMIT $2)",
        JOURNAL_ROWS,
    ),
    ("DELETE FROM runs WHERE key IN (SELECT key FROM runs WHERE session = $1 LIMIT $2)", 200),
    ("DELETE FROM chunks WHERE key IN (SELECT key FROM chunks WHERE session = $1 LIMIT $2)", 16),
];
const SMALL_REMAINS: [&str; 6] = [
    "UPDATE long_values SET session = 0, run = 0 WHERE session = $1",
    "DELETE FROM files WHERE session = $1",
    "DELETE FROM agents WHERE session = $1",
    "DELETE FROM collections WHERE session = $1",
    "DELETE FROM blob_uses WHERE session = $1",
    "DELETE FROM deleted_sessions WHERE key = $1",
];

#[derive(Clone, Copy)]
enum Chore {
    IdleSessions,
    DeletedSessions,
    Journals,
    Collections,
    Blobs,
    LongValues,
}

/// How much one transaction removes.
#[derive(Clone, Copy)]
enum Stride {
    Usual,
    /// Removing rows takes room in SQLite's log, of which a full disk has only the reserve.
    Short,
}

impl Stride {
    fn of(self, usual_count: usize) -> usize {
        match self {
            Self::Usual => usual_count,
            Self::Short => usual_count.div_ceil(128),
        }
    }
}

/// One transaction of a sweep.
struct Batch {
    sql: Sql,
    limits: Limits,
    stride: Stride,
    /// Counted last, to keep the order of locks.
    freed: Vec<(Locked, i64)>,
}

impl Batch {
    /// Returns whether there was anything to do.
    async fn run(mut self, chore: Chore) -> Result<bool> {
        // Replicas take turns.
        self.sql.any("SELECT 1 FROM handoff_format FOR UPDATE", args![]).await?;
        let started = Instant::now();
        let due = self.due(chore).await?;
        for &key in &due {
            match chore {
                Chore::IdleSessions => self.remove_idle_session(SessionKey(key)).await?,
                Chore::DeletedSessions => self.remove_remains(SessionKey(key)).await?,
                Chore::Journals => self.remove_journal(RunKey(key)).await?,
                Chore::Collections => self.remove_collection(SessionKey(key)).await?,
                Chore::Blobs => self.remove_blob().await?,
                Chore::LongValues => self.remove_long_value(key).await?,
            }
            if started.elapsed() > BATCH_TIME {
                break;
            }
        }
        for (session, bytes) in &self.freed {
            session.count(&self.sql, *bytes).await?;
        }
        Ok(!due.is_empty())
    }

    fn idle_time(&self) -> Duration {
        self.limits.session_lifetime + self.limits.use_slack()
    }

    /// The keys of the sessions, runs or values that the chore is due for. For blobs, only their number matters.
    async fn due(&self, chore: Chore) -> Result<Vec<i64>> {
        let (sql, items) = (&self.sql, self.stride.of(BATCH_ITEMS));
        Ok(match chore {
            Chore::IdleSessions => {
                let select = concat!(
                    "SELECT key FROM sessions s WHERE used < (SELECT now FROM clock) - $2 AND NOT EXISTS (
                        SELECT 1 FROM runs r JOIN processes p ON p.id = r.holder
                        WHERE p.expires > (SELECT now FROM clock) AND r.key = (",
                    latest_run!("s.key"),
                    ")) ORDER BY used LIMIT $1"
                );
                sql.all(select, args![items, self.idle_time()]).await?
            }
            Chore::DeletedSessions => sql.all("SELECT key FROM deleted_sessions LIMIT $1", args![items]).await?,
            Chore::Journals => {
                let select = "SELECT key FROM runs WHERE finished IS NOT NULL AND expired < 2
                    AND finished < (SELECT now FROM clock) - $2 ORDER BY finished LIMIT $1";
                sql.all(select, args![items, self.limits.event_lifetime]).await?
            }
            Chore::Collections => {
                let select = "SELECT session FROM collections WHERE expires <= (SELECT now FROM clock) LIMIT $1";
                sql.all(select, args![items]).await?
            }
            Chore::Blobs => {
                let select = "SELECT 1 FROM blobs WHERE NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = blobs.digest) LIMIT $1";
                sql.all(select, args![items]).await?
            }
            Chore::LongValues => {
                let select =
                    "SELECT key FROM long_values WHERE session = 0 AND expires <= (SELECT now FROM clock) LIMIT $1";
                sql.all(select, args![items]).await?
            }
        })
    }

    async fn remove_idle_session(&mut self, session: SessionKey) -> Result<()> {
        // It may have been used since it was listed.
        let idle_time = self.idle_time().as_millis() as i64;
        if let Some(session) = Locked::find(&self.sql, session).await?.filter(|session| session.idle > idle_time) {
            let (bytes, _) = session.remove(&self.sql).await?;
            self.freed.push((session, bytes));
        }
        Ok(())
    }

    async fn remove_remains(&self, session: SessionKey) -> Result<()> {
        for (delete, limit) in LARGE_REMAINS {
            let limit = self.stride.of(limit);
            if self.sql.execute(delete, args![session, limit]).await? == limit {
                return Ok(());
            }
        }
        for delete in SMALL_REMAINS {
            self.sql.execute(delete, args![session]).await?;
        }
        Ok(())
    }

    async fn remove_journal(&mut self, run: RunKey) -> Result<()> {
        let sql = &self.sql;
        let session = Locked::find(sql, session_of(sql, run).await?).await?;
        let bytes = sql.number("SELECT journal_bytes FROM runs WHERE key = $1", args![run]).await?;
        let delete = "DELETE FROM journal WHERE key IN (SELECT key FROM journal WHERE run = $1 LIMIT $2)";
        let limit = self.stride.of(JOURNAL_ROWS);
        let all_gone = sql.execute(delete, args![run, limit]).await? < limit;
        let update = "UPDATE runs SET journal_bytes = 0, request = $3, long_request = NULL, expired = 1 + $2
            WHERE key = $1";
        sql.execute(update, args![run, all_gone, &Bytes::new()]).await?;
        sql.execute("UPDATE long_values SET session = 0, run = 0 WHERE run = $1", args![run]).await?;
        self.freed.extend(session.map(|session| (session, -bytes)));
        Ok(())
    }

    async fn remove_collection(&mut self, session: SessionKey) -> Result<()> {
        let locked = Locked::find(&self.sql, session).await?;
        let delete =
            "DELETE FROM collections WHERE session = $1 AND expires <= (SELECT now FROM clock) RETURNING bytes";
        let bytes = self.sql.number(delete, args![session]).await?;
        self.freed.extend(locked.map(|session| (session, -bytes)));
        Ok(())
    }

    async fn remove_long_value(&self, key: i64) -> Result<()> {
        let delete = "DELETE FROM long_parts WHERE key IN (SELECT key FROM long_parts WHERE value = $1 LIMIT $2)";
        let limit = self.stride.of(LONG_PARTS);
        if long::give_up(&self.sql, key).await? && self.sql.execute(delete, args![key, limit]).await? < limit {
            self.sql.execute("DELETE FROM long_values WHERE key = $1", args![key]).await?;
        }
        Ok(())
    }

    /// The blob's uses are checked again once it is locked, since a session may have been taking the blob up.
    async fn remove_blob(&self) -> Result<()> {
        let lock = "SELECT digest FROM blobs WHERE NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = blobs.digest)
            LIMIT 1 FOR UPDATE";
        if let Some(digest) = self.sql.first::<String>(lock, args![]).await? {
            let delete =
                "DELETE FROM blobs WHERE digest = $1 AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE digest = $1)";
            self.sql.execute(delete, args![&digest]).await?;
        }
        Ok(())
    }
}

impl Shared {
    pub(super) async fn keep_sweeping(&self) {
        let pause = self.limits.sweep_interval.min(PAUSE);
        loop {
            sleep(pause).await;
            if self.sweep(Stride::Usual).await.is_err()
                && let Err(error) = self.sweep(Stride::Short).await
            {
                tracing::debug!(%error, "retention will be applied later");
            }
            let _ = timeout(self.limits.sweep_interval - pause, self.sweep_soon.notified()).await;
        }
    }

    async fn sweep(&self, stride: Stride) -> Result<()> {
        let limits = self.limits;
        let chores = [
            Chore::IdleSessions,
            Chore::DeletedSessions,
            Chore::Journals,
            Chore::Collections,
            Chore::Blobs,
            Chore::LongValues,
        ];
        let mut removed = false;
        // The chores take turns, and all get another while any finds work, since one makes work for the next.
        loop {
            let mut busy = false;
            for chore in chores {
                let batch = move |sql| Batch { sql, limits, stride, freed: Vec::new() }.run(chore);
                busy |= self.run(Access::EssentialWrite, batch).await?;
            }
            if !busy {
                break;
            }
            removed = true;
        }
        self.run(Access::EssentialWrite, |sql| async move {
            // On SQLite, file locks say when a process has gone.
            if sql.dialect() == Dialect::Postgres {
                sql.execute("DELETE FROM processes WHERE expires < (SELECT now FROM clock)", args![]).await?;
            }
            Ok(())
        })
        .await?;
        if removed { self.database.compact().await } else { Ok(()) }
    }
}
