//! The thread that owns the connection. Whatever writes are waiting share a transaction and its sync.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{sync::mpsc, time::Instant};

use super::{Connection, Job, Request};
use crate::store::{
    Error, Result,
    sql::{Access, Row, Sql, Work, WorkResult, too_slow},
};

const MAX_BATCH: usize = 512;
/// A transaction takes no more work after this long, so that large writes do not hold up small ones' answers.
const MAX_BATCH_TIME: Duration = Duration::from_millis(50);
/// How long to wait for another process's lock after the previous wait was in vain.
const SHORT_BUSY_WAIT: Duration = Duration::from_millis(100);
const PAGES_PER_COMPACTION: i64 = 1024;

pub struct Worker {
    connection: Arc<Connection>,
    busy_wait: Duration,
    impatient: bool,
    syncing: bool,
    /// Once damage is seen nothing more is written, so that it cannot spread.
    corruption: Option<Error>,
}

impl Worker {
    pub fn new(connection: Arc<Connection>, busy_wait: Duration) -> Self {
        Self { connection, busy_wait, impatient: false, syncing: true, corruption: None }
    }

    pub fn serve(mut self, mut queue: mpsc::Receiver<Request>) {
        let (mut requests, mut reads, mut writes) = (Vec::new(), Vec::new(), Vec::new());
        let mut closing = None;
        while closing.is_none() && queue.blocking_recv_many(&mut requests, MAX_BATCH) > 0 {
            for request in requests.drain(..) {
                match request {
                    Request::Job(job) if job.access == Access::Read => reads.push(job),
                    Request::Job(job) => writes.push(job),
                    Request::Compact(reply) => drop(reply.send(self.compact())),
                    Request::Close(reply) => closing = Some(reply),
                }
            }
            // Reads go first: they then see only what is committed, and do not wait for the sync.
            self.read(reads.drain(..));
            let mut waiting = writes.drain(..);
            while waiting.len() > 0 {
                self.write(&mut waiting);
            }
        }
        drop(self);
    }

    fn perform(&mut self, work: Work, deadline: Instant) -> WorkResult {
        if Instant::now() > deadline {
            return Err(too_slow());
        }
        let answer = work(Sql::Sqlite(self.connection.clone())).now_or_never().expect("work awaits only its Sql");
        if let Err(error @ Error::Unusable(_)) = &answer {
            self.corruption = Some(error.clone());
        }
        answer
    }

    fn read(&mut self, jobs: std::vec::Drain<'_, Job>) {
        if jobs.len() == 0 {
            return;
        }
        // One snapshot for all saves locking the file for each statement. They work without it, too.
        let _ = self.connection.command("BEGIN");
        for job in jobs {
            let _ = job.reply.send(self.perform(job.work, job.deadline));
        }
        self.end_transaction();
    }

    /// Runs some of the jobs in one transaction, and answers them once it is durable.
    fn write(&mut self, jobs: &mut std::vec::Drain<'_, Job>) {
        if let Err(error) = self.begin(jobs.as_slice().iter().any(|job| job.access != Access::UnsyncedWrite)) {
            return jobs.for_each(|job| drop(job.reply.send(Err(error.clone()))));
        }
        let started = Instant::now();
        let alone = jobs.len() == 1;
        let mut answers = Vec::with_capacity(jobs.len());
        let mut outcome = Ok(());
        for job in jobs {
            let answer = if alone {
                self.perform(job.work, job.deadline).map(Ok)
            } else {
                self.perform_in_savepoint(job.work, job.deadline)
            };
            outcome = answer.as_ref().map(drop).map_err(Error::clone);
            answers.push((job.reply, answer.flatten()));
            if outcome.is_err() || started.elapsed() > MAX_BATCH_TIME {
                break;
            }
        }
        let outcome = outcome.and_then(|()| self.connection.command("COMMIT"));
        self.end_transaction();
        if let Err(Error::Unavailable(_)) = outcome {
            // On a full disk, this lets the next transaction reuse the log's space.
            let _ = self.connection.all("PRAGMA wal_checkpoint(PASSIVE)", &[]);
        }
        for (reply, answer) in answers {
            let _ = reply.send(outcome.clone().and(answer));
        }
    }

    /// The outer error means that the whole transaction is lost.
    fn perform_in_savepoint(&mut self, work: Work, deadline: Instant) -> Result<WorkResult> {
        self.connection.command("SAVEPOINT job")?;
        let answer = self.perform(work, deadline);
        if let Err(error) = &answer {
            if self.corruption.is_some() {
                return Err(error.clone());
            }
            self.connection.command("ROLLBACK TO job").map_err(|_| error.clone())?;
        }
        self.connection.command("RELEASE job")?;
        Ok(answer)
    }

    /// The log is one file, so a sync also covers every transaction before it.
    fn begin(&mut self, sync: bool) -> Result<()> {
        self.corruption.clone().map_or(Ok(()), Err)?;
        if self.syncing != sync {
            self.connection.script(if sync { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" })?;
            self.syncing = sync;
        }
        let begun = self.connection.command("BEGIN IMMEDIATE");
        if self.impatient != begun.is_err() {
            self.impatient = begun.is_err();
            self.restore_busy_wait()?;
        }
        begun
    }

    fn restore_busy_wait(&self) -> Result<()> {
        let wait = if self.impatient { self.busy_wait.min(SHORT_BUSY_WAIT) } else { self.busy_wait };
        Ok(self.connection.with(|connection| connection.busy_timeout(wait))?)
    }

    fn end_transaction(&self) {
        if !self.connection.with(rusqlite::Connection::is_autocommit) {
            let _ = self.connection.command("ROLLBACK");
        }
    }

    /// Gives some free pages back, and after the last of them empties the log, which still has the removed rows.
    fn compact(&mut self) -> Result<bool> {
        let free_pages = |connection: &Connection| -> Result<i64> {
            Ok(connection.all("PRAGMA freelist_count", &[])?.first_mut().map_or(0, Row::int))
        };
        self.corruption.clone().map_or(Ok(()), Err)?;
        let before = free_pages(&self.connection)?;
        self.connection
            .with(|connection| connection.pragma(None, "incremental_vacuum", PAGES_PER_COMPACTION, |_| Ok(())))?;
        if (1..before).contains(&free_pages(&self.connection)?) {
            return Ok(true);
        }
        // A backup may be reading the log, and writers must not wait for it.
        self.connection.with(|connection| connection.busy_timeout(Duration::ZERO))?;
        let emptied = self.connection.all("PRAGMA wal_checkpoint(TRUNCATE)", &[]);
        self.restore_busy_wait()?;
        emptied.map(|_| false)
    }
}
