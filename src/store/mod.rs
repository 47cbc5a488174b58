//! Durable state on SQLite, PostgreSQL or in memory. Payloads are opaque bytes: the layers above own their formats.
//!
//! Every method is one atomic step, and takes effect or not even if its future is dropped.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::broadcast;

use crate::types::{Artifact, Failure, Refusal, RefusalKind, RunState, Tenant, Usage, Utterance, Variables};

pub struct Settings {}

impl Settings {
    pub fn read(_variables: &Variables) -> Self {
        todo!()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Corrupt, or from a newer release.
    #[error("{0}")]
    Unusable(String),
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
            Error::Unavailable(_) | Error::Fenced => RefusalKind::Unavailable,
            Error::Unusable(_) => RefusalKind::Internal,
            Error::Full(_) => RefusalKind::ResourceExhausted,
            Error::SessionGone => RefusalKind::NotFound,
        };
        kind.because(error.to_string())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Never reused, even after its session is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey(i64);

/// Never reused, and rising within a session, so it also serves as a page token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunKey(pub i64);

/// The right to write a run's journal, until someone claims a later epoch.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub run: RunKey,
    /// 0 for a new run, and one more at each claim.
    pub epoch: u32,
}

/// Who works on a run. A holder whose lease has expired is `Nobody`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Nobody,
    ThisProcess,
    Another,
}

#[derive(Clone, Debug)]
pub struct RunHead {
    pub key: RunKey,
    pub session: SessionKey,
    pub tenant: Tenant,
    pub session_id: String,
    pub run_id: String,
    pub request_digest: String,
    pub state: RunState,
    pub holder: Holder,
    pub epoch: u32,
    pub detach: bool,
    /// Retention has removed its journal.
    pub expired: bool,
}

pub struct RunSummary {
    pub head: RunHead,
    pub message: String,
    pub outcome: Outcome,
    pub started: SystemTime,
    pub finished: Option<SystemTime>,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub output: String,
    pub failure: Option<Failure>,
    pub usage: Usage,
}

#[derive(Clone)]
pub struct NewFile {
    pub name: String,
    pub media_type: String,
    pub data: Bytes,
}

pub struct NewRun {
    pub session: SessionKey,
    pub run_id: String,
    pub request_digest: String,
    pub message: String,
    pub detach: bool,
    /// What a claim needs to run it again.
    pub request: Bytes,
    pub attachments: Vec<NewFile>,
}

pub enum Begun {
    /// Running, and held by this process at epoch 0.
    Started(RunHead),
    /// The session already has a run of that id. Nothing was written.
    Known(RunHead),
    /// The session has another run that is not final. Nothing was written.
    Busy(RunHead),
}

/// What a run starts from.
pub struct RunContext {
    /// Oldest first, from whole final runs: a completed one gives its message and output, a cancelled one its message.
    pub conversation: Vec<Utterance>,
    /// The session's files, oldest first, each with whether it was attached to this run.
    pub files: Vec<(Artifact, bool)>,
}

/// One row of a journal.
#[derive(Clone)]
pub struct Commit {
    /// The highest sequence of the run so far. It never falls, but may repeat.
    pub last_sequence: u64,
    pub records: Bytes,
}

/// What becomes of a run with a commit.
pub enum Then {
    /// It goes on. `progress` says that a step finished, which resets the count of adoptions.
    Continue { progress: bool },
    /// It stays running with no holder.
    Release,
    /// It is suspended or final, with no holder.
    Stop(RunState, Outcome),
}

pub struct Claimed {
    /// Running, and held by this process at a new epoch.
    pub head: RunHead,
    pub request: Bytes,
    /// How often it was adopted since it last made progress, this time included.
    pub adoptions: u32,
}

/// The position after a journal row. The default is the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor(i64);

pub struct NewAgent {
    pub name: String,
    pub description: String,
    pub payload: Bytes,
}

/// The call that used a collection up, and what it was told.
#[derive(Clone)]
pub struct Spent {
    pub request_digest: String,
    pub result: Bytes,
}

pub struct CollectionHead {
    pub id: String,
    pub spent: Option<Spent>,
}

pub enum Registered {
    Done,
    AlreadySpent(Spent),
    /// The collection was replaced or has expired.
    CollectionGone,
}

/// A hint that another process changed something. Hints may be lost or absent, so readers also poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Journal(RunKey),
    Inbox,
}

/// A cheap handle. It renews this process's lease and applies retention in the background.
#[derive(Clone)]
pub struct Store {}

#[allow(unused_variables)]
impl Store {
    pub async fn open(settings: Settings) -> Result<Self> {
        todo!()
    }
    /// Stops the background work and gives up the lease.
    pub async fn close(&self) {
        todo!()
    }
    /// Whether the store has answered lately.
    pub fn health(&self) -> tokio::sync::watch::Receiver<bool> {
        todo!()
    }
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        todo!()
    }
    /// How long a lease lasts.
    pub fn lease_time(&self) -> Duration {
        todo!()
    }

    /// Finds or creates a session, and marks it as in use.
    pub async fn open_session(&self, tenant: &Tenant, id: &str) -> Result<SessionKey> {
        todo!()
    }
    pub async fn find_session(&self, tenant: &Tenant, id: &str) -> Result<Option<SessionKey>> {
        todo!()
    }
    pub async fn delete_session(&self, session: SessionKey) -> Result<()> {
        todo!()
    }

    /// Replaces the session's collection.
    pub async fn put_collection(
        &self,
        session: SessionKey,
        id: &str,
        payload: Bytes,
        lifetime: Duration,
    ) -> Result<()> {
        todo!()
    }
    /// The session's current collection, unless it has expired.
    pub async fn collection(&self, session: SessionKey) -> Result<Option<CollectionHead>> {
        todo!()
    }
    pub async fn collection_payload(&self, session: SessionKey, id: &str) -> Result<Option<Bytes>> {
        todo!()
    }
    /// Adds or replaces agents and, in the same transaction, spends the collection with this id.
    pub async fn register(
        &self,
        session: SessionKey,
        spend: Option<(String, Spent)>,
        agents: Vec<NewAgent>,
    ) -> Result<Registered> {
        todo!()
    }
    pub async fn agent(&self, session: SessionKey, name: &str) -> Result<Option<Bytes>> {
        todo!()
    }
    /// The name and description of each agent, by name.
    pub async fn agents(&self, session: SessionKey) -> Result<Vec<(String, String)>> {
        todo!()
    }

    /// Saves a file. A name that is taken, in any case, gets a suffix: `chart.png`, then `chart-2.png`.
    pub async fn put_file(&self, session: SessionKey, file: NewFile) -> Result<Artifact> {
        todo!()
    }
    /// Oldest first.
    pub async fn files(&self, session: SessionKey) -> Result<Vec<Artifact>> {
        todo!()
    }
    /// One chunk of at most 1 MiB, counting from 0: empty past the end, and `None` if there is no such file.
    pub async fn file_chunk(&self, session: SessionKey, name: &str, index: u32) -> Result<Option<Bytes>> {
        todo!()
    }

    /// Keeps the blob with this digest for as long as the session lasts. False if the store does not have it.
    pub async fn keep_blob(&self, session: SessionKey, digest: &str) -> Result<bool> {
        todo!()
    }
    /// Saves a blob, and keeps it for the session.
    pub async fn put_blob(&self, session: SessionKey, digest: &str, data: Bytes) -> Result<()> {
        todo!()
    }
    pub async fn blob(&self, digest: &str) -> Result<Option<Bytes>> {
        todo!()
    }

    /// Starts a run and saves its attachments.
    pub async fn begin_run(&self, run: NewRun) -> Result<Begun> {
        todo!()
    }
    /// The run with this id or, for `None`, the session's latest.
    pub async fn find_run(&self, session: SessionKey, run_id: Option<&str>) -> Result<Option<RunHead>> {
        todo!()
    }
    pub async fn run(&self, run: RunKey) -> Result<Option<RunHead>> {
        todo!()
    }
    /// Runs older than `before`, newest first: at most `limit`, fewer once their text passes 2 MiB, but never none if
    /// there are any. The flag says that more follow.
    pub async fn runs(
        &self,
        session: SessionKey,
        before: Option<RunKey>,
        limit: usize,
    ) -> Result<(Vec<RunSummary>, bool)> {
        todo!()
    }
    /// The newest turns that fit `max_bytes`, at a cost that does not grow with the session, and the files.
    pub async fn run_context(&self, run: &RunHead, max_bytes: usize) -> Result<RunContext> {
        todo!()
    }

    /// Takes over a run that is not final and that no other process holds, if it is still at `epoch`.
    pub async fn claim(&self, run: RunKey, epoch: u32, adoption: bool) -> Result<Option<Claimed>> {
        todo!()
    }
    /// Running, detached runs that nobody holds.
    pub async fn orphans(&self, limit: usize) -> Result<Vec<RunHead>> {
        todo!()
    }
    /// Appends a row, if there is one, and moves the run on. `Fenced` if the epoch or the holder has changed.
    pub async fn commit(&self, fence: Fence, row: Option<Commit>, then: Then) -> Result<()> {
        todo!()
    }
    /// The rows after `cursor` whose last sequence is at least `min_sequence`: about 256 KiB of them, and none only at
    /// the end.
    pub async fn journal(&self, run: RunKey, cursor: Cursor, min_sequence: u64) -> Result<(Vec<Bytes>, Cursor)> {
        todo!()
    }

    /// Leaves a message for whoever holds a run. It is dropped if the run is final, and `Full` if 1,000 are waiting.
    pub async fn post(&self, run: RunKey, message: Bytes) -> Result<()> {
        todo!()
    }
    /// Removes and returns, in order, the messages for the runs that this process holds.
    pub async fn take_inbox(&self) -> Result<Vec<(RunKey, Bytes)>> {
        todo!()
    }
}
