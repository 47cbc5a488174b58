//! The thread that owns the connection. Whatever writes are waiting share a transaction and its sync.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    runtime::Runtime,
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{
    Connection, Job, Request,
    bulk::{BulkQueue, TURN_TIME},
    disk::{Disk, Growth},
};
use crate::store::{
    Error, Result,
    sql::{Access, Sql, Work, WorkResult, too_slow},
};

const MAX_BATCH: usize = 512;
/// A transaction takes no more work after this long, so that large writes do not hold up small ones' answers.
const MAX_BATCH_TIME: Duration = Duration::from_millis(50);
/// How long to wait for another process's lock after the previous wait was in vain.
const SHORT_BUSY_WAIT: Duration = Duration::from_millis(100);
const PAGES_PER_COMPACTION: u64 = 1024;

pub struct Worker {
    connection: Arc<Connection>,
    disk: Option<Disk>,
    page_bytes: u64,
    busy_wait: Duration,
    impatient: bool,
    syncing: bool,
    /// Once damage is seen nothing more is written, so that it cannot spread.
    corruption: Option<Error>,
}

impl Worker {
    pub fn new(connection: Arc<Connection>, disk: Option<Disk>, busy_wait: Duration) -> Result<Self> {
        let page_bytes = connection.value("PRAGMA page_size")?;
        Ok(Self { connection, disk, page_bytes, busy_wait, impatient: false, syncing: true, corruption: None })
    }

    /// `clock` is only for waiting with a time limit.
    pub fn serve(mut self, mut queue: mpsc::Receiver<Request>, clock: Runtime) {
        let (mut requests, mut reads, mut writes, mut essentials) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut bulk = BulkQueue::new(Instant::now());
        let (mut is_open, mut closing) = (true, None);
        while is_open && closing.is_none() {
            is_open = receive(&mut queue, &mut requests, bulk.next_turn(), &clock);
            let round_began = Instant::now();
            for request in requests.drain(..) {
                match request {
                    Request::Job(job) if job.access == Access::Read => reads.push(job),
                    Request::Job(job) if job.access == Access::EssentialWrite => essentials.push(job),
                    Request::Job(job) if job.access == Access::BulkWrite => bulk.push(job, Instant::now()),
                    Request::Job(job) => writes.push(job),
                    Request::Compact(reply) => drop(reply.send(self.with_reserve(Self::compact))),
                    Request::Close(reply) => closing = Some(reply),
                }
            }
            if !is_open || closing.is_some() {
                writes.extend(bulk.jobs());
            }
            // Reads go first: they then see only what is committed, and do not wait for the sync.
            self.read(reads.drain(..));
            let mut waiting = writes.drain(..);
            while waiting.len() > 0 {
                match self.disk.as_ref().map_or(Ok(()), Disk::fill_reserve) {
                    Ok(()) => self.write(needs_sync(waiting.as_slice()), &mut waiting, MAX_BATCH_TIME),
                    Err(error) => refuse(&mut waiting, &error),
                }
            }
            let mut waiting = essentials.drain(..);
            while waiting.len() > 0 {
                self.with_reserve(|worker, _| worker.write(true, &mut waiting, MAX_BATCH_TIME));
            }
            if bulk.next_turn().is_some_and(|turn| turn <= Instant::now()) {
                self.write_bulk(&mut bulk, round_began.elapsed().max(TURN_TIME));
            }
        }
        drop(self);
    }

    fn write_bulk(&mut self, bulk: &mut BulkQueue, max_time: Duration) {
        let began = Instant::now();
        match self.disk.as_ref().map_or(Ok(()), Disk::make_ready_for_bulk) {
            Ok(()) => self.write(true, &mut bulk.jobs(), max_time),
            Err(error) => refuse(&mut bulk.jobs(), &error),
        }
        bulk.end_turn(began, Instant::now());
    }

    /// Runs `action`, which is told how many pages it may write. A disk that is short of room gives it the reserve and
    /// the log's space, and takes the reserve back before another program can.
    fn with_reserve<T>(&mut self, action: impl FnOnce(&mut Self, u64) -> T) -> T {
        let is_sound = self.corruption.is_none();
        let Some(disk) = self.disk.as_ref().filter(|disk| is_sound && disk.release_reserve_if_short()) else {
            return action(self, u64::MAX);
        };
        let pages = disk.reserve_bytes / self.page_bytes;
        let _ = self.empty_log();
        let result = action(self, pages);
        let _ = self.empty_log();
        let _ = self.disk.as_ref().map(Disk::fill_reserve);
        result
    }

    fn perform(&mut self, work: Work, deadline: Instant) -> WorkResult {
        if Instant::now() > deadline {
            return Err(too_slow());
        }
        // Nothing restarts this thread, so a fault in one piece of work must cost only that piece.
        let polled = catch_unwind(AssertUnwindSafe(|| work(Sql::Sqlite(self.connection.clone())).now_or_never()));
        let Ok(Some(answer)) = polled else {
            return Err(Error::Unavailable("a store call panicked, or awaited something other than its SQL".into()));
        };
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
    fn write(&mut self, sync: bool, jobs: &mut dyn ExactSizeIterator<Item = Job>, max_time: Duration) {
        if let Err(error) = self.begin(sync) {
            return refuse(jobs, &error);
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
            if outcome.is_err() || started.elapsed() > max_time {
                break;
            }
        }
        let outcome = outcome.and_then(|()| self.commit());
        self.end_transaction();
        if let Err(Error::Unavailable(_)) = outcome {
            // On a full disk, this lets the next transaction reuse the log's space.
            let _ = self.connection.all("PRAGMA wal_checkpoint(PASSIVE)", &[]);
        }
        for (reply, answer) in answers {
            let _ = reply.send(outcome.clone().and(answer));
        }
    }

    fn commit(&self) -> Result<()> {
        let mut growth = Growth::Small;
        if let Some(disk) = &self.disk {
            growth = disk.check_growth(self.pragma("PRAGMA page_count")? * self.page_bytes)?;
        }
        self.connection.command("COMMIT")?;
        if growth == Growth::Large {
            let _ = self.connection.all("PRAGMA wal_checkpoint(PASSIVE)", &[]);
        }
        Ok(())
    }

    fn pragma(&self, statement: &'static str) -> Result<u64> {
        self.connection.value(statement)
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
    fn compact(&mut self, max_written_pages: u64) -> Result<bool> {
        self.corruption.clone().map_or(Ok(()), Err)?;
        // Moving a page also changes those that point to it.
        let pages = PAGES_PER_COMPACTION.min(max_written_pages / 4).max(1) as i64;
        let before = self.pragma("PRAGMA freelist_count")?;
        self.connection.with(|connection| connection.pragma(None, "incremental_vacuum", pages, |_| Ok(())))?;
        if (1..before).contains(&self.pragma("PRAGMA freelist_count")?) {
            return Ok(true);
        }
        self.empty_log()?;
        Ok(false)
    }

    fn empty_log(&self) -> Result<()> {
        // A backup may be reading the log, and writers must not wait for it.
        self.connection.with(|connection| connection.busy_timeout(Duration::ZERO))?;
        let emptied = self.connection.all("PRAGMA wal_checkpoint(TRUNCATE)", &[]);
        self.restore_busy_wait()?;
        emptied.map(drop)
    }
}

/// Takes what is in the queue, and waits for something only until `limit`. False once the queue is closed.
fn receive(
    queue: &mut mpsc::Receiver<Request>,
    requests: &mut Vec<Request>,
    limit: Option<Instant>,
    clock: &Runtime,
) -> bool {
    match limit.filter(|_| queue.is_empty()) {
        None => queue.blocking_recv_many(requests, MAX_BATCH) > 0,
        Some(limit) if limit <= Instant::now() => true,
        Some(limit) => clock.block_on(async { timeout_at(limit, queue.recv_many(requests, MAX_BATCH)).await }) != Ok(0),
    }
}

fn needs_sync(jobs: &[Job]) -> bool {
    jobs.iter().any(|job| job.access != Access::UnsyncedWrite)
}

fn refuse(jobs: &mut dyn ExactSizeIterator<Item = Job>, error: &Error) {
    for job in jobs {
        let _ = job.reply.send(Err(error.clone()));
    }
}
