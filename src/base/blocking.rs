//! Runs work that would hold up an async thread, such as reading files or compressing.

use std::io;

/// The work panicked, or the runtime is shutting down.
#[derive(Debug, thiserror::Error)]
#[error("background work stopped: {0}")]
pub struct Stopped(tokio::task::JoinError);

/// Dropping the future does not stop the work.
pub async fn blocking<T, E>(work: impl FnOnce() -> Result<T, E> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<Stopped> + Send + 'static,
{
    tokio::task::spawn_blocking(work).await.map_err(Stopped)?
}

impl From<Stopped> for String {
    fn from(stopped: Stopped) -> Self {
        stopped.to_string()
    }
}

impl From<Stopped> for io::Error {
    fn from(stopped: Stopped) -> Self {
        Self::other(stopped)
    }
}
