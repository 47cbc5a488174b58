//! Durable state on SQLite, PostgreSQL or in memory. Payloads are opaque bytes: the layers above own their formats.
//!
//! Every method is one atomic step, and takes effect or not even if its future is dropped.
//!
//! The logic is written once, over `sql`. On PostgreSQL transactions run side by side, so they take row locks in one
//! order: the session, then a run or a blob, and the tenant's byte count last.

mod agents;
mod blobs;
mod conversation;
mod files;
mod history;
mod inbox;
mod inheritance;
mod journal;
mod lease;
mod library;
mod listing;
mod long;
mod payload;
mod postgres_url;
mod records;
mod retention;
mod runs;
mod schema;
mod sent;
mod sessions;
mod settings;
mod sql;
mod terms;
#[cfg(test)]
mod tests;
mod turn_budget;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast, watch};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

pub use conversation::{EarlierTurns, PastTurn};
pub use files::{FilesAtStart, Placement, SessionFolder};
#[cfg(test)]
pub use history::Details;
pub use inheritance::Inheritance;
pub use journal::JournalPage;
pub use library::TeamVersion;
pub use listing::{Position, RunFilter, RunUsage};
pub use payload::{decode, decode_known_fields, encode};
pub use records::*;
use settings::Limits;
pub use settings::Settings;
pub use sql::configure_sqlite;
use sql::{Access, Database, Sql};

use crate::base::{Refusal, RefusalKind};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The store or a record is damaged, or the store as a whole is not for this release.
    #[error("{0}")]
    Unusable(String),
    /// A record is sound JSON that this release does not understand, so another server may.
    #[error("a newer release wrote this, and this server cannot read it ({0}); try again on an upgraded server")]
    Newer(String),
    /// A cap was reached; the text names its setting.
    #[error("{0}")]
    Full(String),
    #[error("the session was deleted")]
    SessionGone,
    #[error("another server has taken over the run")]
    Fenced,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Unavailable(_) | Error::Newer(_) | Error::Fenced => RefusalKind::Unavailable,
            Error::Unusable(_) => RefusalKind::Internal,
            Error::Full(_) => RefusalKind::ResourceExhausted,
            Error::SessionGone => RefusalKind::NotFound,
        };
        kind.because(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// How long a call waits for a store that is known to be failing.
const WAIT_WHILE_FAILING: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A cheap handle. It renews this process's lease and applies retention in the background.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    /// Stops the background work when the last handle goes.
    _stop: Arc<DropGuard>,
}

struct Shared {
    database: Database,
    /// Names this process as the holder of runs.
    process: i64,
    limits: Limits,
    health: watch::Sender<bool>,
    changes: broadcast::Sender<Change>,
    /// Runs that the database may list as ours although nothing here works on them.
    abandoned: Arc<Mutex<Vec<lease::Abandoned>>>,
    lease_gaps: watch::Sender<()>,
    renew_now: Notify,
    sweep_soon: Notify,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Store {
    pub async fn open(settings: Settings) -> Result<Self> {
        let Settings { location, limits } = settings;
        let process = lease::random_id();
        let changes = broadcast::Sender::new(1024);
        let stop = CancellationToken::new();
        let guard = Arc::new(stop.clone().drop_guard());
        let shared = Arc::new(Shared {
            database: Database::open(location, limits, process).await?,
            process,
            limits,
            health: watch::Sender::new(true),
            changes,
            abandoned: Arc::default(),
            lease_gaps: watch::Sender::new(()),
            renew_now: Notify::new(),
            sweep_soon: Notify::new(),
            stop,
            tasks: TaskTracker::new(),
        });
        shared.run(Access::EssentialWrite, schema::migrate).await?;
        shared.renew_lease(Access::EssentialWrite).await?;
        shared.spawn(|shared| async move { shared.keep_lease().await });
        shared.spawn(|shared| async move { shared.keep_sweeping().await });
        shared.spawn(|shared| async move { shared.database.exchange_hints(&shared.changes).await });
        Ok(Self { shared, _stop: guard })
    }

    /// Stops the background work and gives up the lease.
    pub async fn close(&self) {
        let shared = &self.shared;
        shared.stop.cancel();
        if !shared.tasks.close() {
            return;
        }
        shared.tasks.wait().await;
        if let Err(error) = shared.give_up_lease().await {
            tracing::warn!(%error, "the lease was not given up, and will expire instead");
        }
        shared.database.close().await;
    }

    /// Whether the store has answered lately.
    pub fn health(&self) -> watch::Receiver<bool> {
        self.shared.health.subscribe()
    }

    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.shared.changes.subscribe()
    }

    /// How long a lease lasts.
    pub fn lease_time(&self) -> Duration {
        self.shared.limits.lease
    }

    /// Repeats a call while the store is unavailable, for one lease time after its first failure. By then another
    /// server may have the run. A failed call may have taken effect, so it must be safe to repeat.
    pub async fn persist<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let mut failing_since = None;
        loop {
            let result = call().await;
            let Err(error @ Error::Unavailable(_)) = &result else { return result };
            let since = failing_since.get_or_insert_with(|| {
                tracing::warn!(%error, "a store call failed, and will be tried again");
                Instant::now()
            });
            if since.elapsed() >= self.lease_time() || self.shared.stop.is_cancelled() {
                return result;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn read<T: Send + 'static, F>(&self, work: impl FnOnce(Sql) -> F + Send + 'static) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.shared.run(Access::Read, work).await
    }

    async fn write<T: Send + 'static, F>(&self, work: impl FnOnce(Sql) -> F + Send + 'static) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.write_as(Durable::Now, work).await
    }

    async fn write_as<T: Send + 'static, F>(
        &self,
        durable: Durable,
        work: impl FnOnce(Sql) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let access = match durable {
            Durable::Now => Access::Write,
            Durable::WithJournal => Access::UnsyncedWrite,
        };
        self.shared.run(access, work).await
    }
}

impl Shared {
    async fn run<T: Send + 'static, F>(&self, access: Access, work: impl FnOnce(Sql) -> F + Send + 'static) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let has_priority = access == Access::PriorityWrite;
        let patient = has_priority || *self.health.borrow();
        let wait = if patient { self.limits.timeout } else { self.limits.timeout.min(WAIT_WHILE_FAILING) };
        let result = self.database.run(access, wait, work).await;
        if !has_priority && matches!(result, Err(Error::Unavailable(_) | Error::Unusable(_))) {
            self.renew_now.notify_one();
        }
        result
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task(self.clone())));
    }
}
