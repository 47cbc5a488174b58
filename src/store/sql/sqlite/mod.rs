//! SQLite, as a queue of work for one thread.

mod bulk;
mod connection;
mod disk;
mod file;
mod library;
mod presence;
mod worker;

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::{
    runtime::Builder,
    sync::{mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};

use super::{Access, Work, WorkResult, closed, too_slow};
use crate::store::{Error, Result};
pub use connection::Connection;
pub use library::configure;
pub use presence::Presence;
use worker::Worker;

const QUEUE: usize = 4096;

struct Job {
    access: Access,
    work: Work,
    deadline: Instant,
    reply: oneshot::Sender<WorkResult>,
}

enum Request {
    Job(Job),
    /// Answers whether there is more to do.
    Compact(oneshot::Sender<Result<bool>>),
    /// The sender is dropped once the file is closed.
    Close(oneshot::Sender<()>),
}

pub struct Database {
    requests: mpsc::Sender<Request>,
    timeout: Duration,
    pub(super) presence: Option<Arc<Presence>>,
}

impl Database {
    /// Opens a file or, with no path, a database in memory.
    pub(super) async fn open(path: Option<PathBuf>, timeout: Duration, process: i64) -> Result<Self> {
        let (requests, queue) = mpsc::channel(QUEUE);
        let (report, opened) = oneshot::channel();
        // Half, so that the caller hears that the database is locked and not merely that it is slow.
        let busy_wait = (timeout / 2).min(Duration::from_secs(3600));
        let no_thread = |error| Error::Unavailable(format!("its thread did not start: {error}"));
        let open = move || -> Result<_> {
            let clock = Builder::new_current_thread().enable_time().build().map_err(no_thread)?;
            let file::Opened { connection, presence, disk } = file::open(path.as_deref(), busy_wait, process)?;
            Ok((clock, presence, Worker::new(connection, disk, busy_wait)?))
        };
        let serve = move || match open() {
            Ok((clock, presence, worker)) => {
                let _ = report.send(Ok(presence.map(Arc::new)));
                worker.serve(queue, clock);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = std::thread::Builder::new().name("store".into()).spawn(serve);
        thread.map_err(no_thread)?;
        Ok(Self { requests, timeout, presence: opened.await.map_err(|_| closed())?? })
    }

    pub(super) async fn run(&self, access: Access, deadline: Instant, work: Work) -> WorkResult {
        let (reply, answer) = oneshot::channel();
        let request = Request::Job(Job { access, work, deadline, reply });
        timeout_at(deadline, self.ask(request, answer)).await.map_err(|_| too_slow())??
    }

    pub(super) async fn compact(&self) -> Result<()> {
        loop {
            let (reply, more) = oneshot::channel();
            if !self.ask(Request::Compact(reply), more).await?? {
                return Ok(());
            }
        }
    }

    pub(super) async fn close(&self) {
        let (reply, done) = oneshot::channel();
        let _ = timeout(self.timeout, self.ask(Request::Close(reply), done)).await;
        if let Some(presence) = &self.presence {
            presence.leave();
        }
    }

    async fn ask<T>(&self, request: Request, answer: oneshot::Receiver<T>) -> Result<T> {
        self.requests.send(request).await.map_err(|_| closed())?;
        answer.await.map_err(|_| closed())
    }
}
