//! One way to run SQL on both databases.
//!
//! Statements are written for PostgreSQL, in the subset that SQLite shares. `FOR UPDATE` is dropped for SQLite,
//! where one transaction writes at a time. The view `clock` has the database's time.

mod hints;
mod param;
mod postgres;
mod row;
mod sqlite;

use std::{any::Any, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
pub(super) use param::{Param, args};
pub(super) use row::{FromRow, Row};
pub use sqlite::configure as configure_sqlite;
use tokio::{sync::broadcast, time::Instant};

use super::{
    Change, Error, Result,
    settings::{Limits, Location},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Each statement may see a later state than the one before.
    Read,
    /// A transaction, which an error rolls back.
    Write,
    /// A transaction that SQLite syncs only with the next one. PostgreSQL syncs it, as it may crash without us.
    UnsyncedWrite,
    /// A write that needs no transaction around it, because only one of its statements changes anything.
    Single,
    /// A transaction that writes much. On SQLite it gives way to others, for the writer's time and the disk's last room.
    BulkWrite,
    /// A transaction that must not wait for a busy pool.
    PriorityWrite,
    /// A transaction that must work on a full disk, because it makes room or lets a server start. On SQLite it may use
    /// the reserve.
    EssentialWrite,
}

/// A connection, lent to one piece of work.
pub enum Sql {
    Sqlite(Arc<sqlite::Connection>),
    Postgres(Arc<postgres::Connection>),
}

impl Sql {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
        }
    }

    /// Returns how many rows it changed.
    pub async fn execute(&self, statement: &'static str, params: &[Param<'_>]) -> Result<usize> {
        match self {
            Self::Sqlite(connection) => connection.execute(statement, params),
            Self::Postgres(connection) => connection.execute(statement, params).boxed().await,
        }
    }

    async fn rows(&self, statement: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(connection) => connection.all(statement, params),
            Self::Postgres(connection) => connection.all(statement, params).boxed().await,
        }
    }

    /// Every row, each as a value or a tuple with a part for each column.
    pub async fn all<T: FromRow>(&self, statement: &'static str, params: &[Param<'_>]) -> Result<Vec<T>> {
        self.rows(statement, params).await?.into_iter().map(Row::into_typed).collect()
    }

    pub async fn first<T: FromRow>(&self, statement: &'static str, params: &[Param<'_>]) -> Result<Option<T>> {
        self.rows(statement, params).await?.into_iter().next().map(Row::into_typed).transpose()
    }

    /// Whether there is a row.
    pub async fn any(&self, statement: &'static str, params: &[Param<'_>]) -> Result<bool> {
        Ok(!self.rows(statement, params).await?.is_empty())
    }

    /// The one column of the first row: 0 if there is no row, or if it is null.
    pub async fn number(&self, statement: &'static str, params: &[Param<'_>]) -> Result<i64> {
        Ok(self.first::<Option<i64>>(statement, params).await?.flatten().unwrap_or(0))
    }

    /// Several statements with no parameters.
    pub async fn script(&self, script: String) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.script(&script),
            Self::Postgres(connection) => connection.script(script).boxed().await,
        }
    }
}

type WorkResult = Result<Box<dyn Any + Send>>;

/// A piece of work may await only its `Sql`: on SQLite it is polled once, on the database's thread.
type Work = Box<dyn FnOnce(Sql) -> BoxFuture<'static, WorkResult> + Send>;

pub enum Database {
    Sqlite(sqlite::Database),
    Postgres(Arc<postgres::Database>),
}

impl Database {
    pub async fn open(location: Location, limits: Limits, process: i64) -> Result<Self> {
        Ok(match location {
            Location::Memory => Self::Sqlite(sqlite::Database::open(None, limits.timeout, process).await?),
            Location::File(path) => Self::Sqlite(sqlite::Database::open(Some(path), limits.timeout, process).await?),
            Location::Postgres(servers) => Self::Postgres(Arc::new(postgres::Database::new(servers, limits, process))),
        })
    }

    pub async fn run<T: Send + 'static, F>(
        &self,
        access: Access,
        wait: Duration,
        work: impl FnOnce(Sql) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work: Work = Box::new(|sql| work(sql).map_ok(|value| Box::new(value) as Box<dyn Any + Send>).boxed());
        let answer = self.dispatch(access, Instant::now() + wait, work).await?;
        Ok(*answer.downcast().expect("work is answered with its own result"))
    }

    async fn dispatch(&self, access: Access, deadline: Instant, work: Work) -> WorkResult {
        match self {
            Self::Sqlite(database) => database.run(access, deadline, work).await,
            Self::Postgres(database) => database.run(access, deadline, work).await,
        }
    }

    /// Tells other processes of a change, if the database can.
    pub fn announce(&self, change: Change) {
        if let Self::Postgres(database) = self {
            database.hints.announce(change);
        }
    }

    /// Sends this process's hints and passes on those of others, until it is dropped.
    pub async fn exchange_hints(&self, changes: &broadcast::Sender<Change>) {
        if let Self::Postgres(database) = self {
            tokio::join!(hints::send(database), hints::receive(database, changes));
        }
    }

    /// What knows whether the other users of a SQLite file are alive.
    pub fn presence(&self) -> Option<Arc<sqlite::Presence>> {
        match self {
            Self::Sqlite(database) => database.presence.clone(),
            Self::Postgres(_) => None,
        }
    }

    /// Returns the space of removed rows to the disk. PostgreSQL's autovacuum needs no prompt.
    pub async fn compact(&self) -> Result<()> {
        match self {
            Self::Sqlite(database) => database.compact().await,
            Self::Postgres(_) => Ok(()),
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(database) => database.close().await,
            Self::Postgres(database) => database.close().await,
        }
    }
}

fn too_slow() -> Error {
    Error::Unavailable("it did not answer in time (HANDOFF_STORE_TIMEOUT)".into())
}

fn closed() -> Error {
    Error::Unavailable("it has been closed".into())
}
