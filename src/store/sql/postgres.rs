//! PostgreSQL: each piece of work runs as a task, on a connection of its own.
//!
//! The connections are not in sqlx's pool, which retries a refused connection until its deadline and then reports a
//! timeout without the cause, and which costs a round trip each time a connection comes back.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, PgConnection, Postgres, Row as _, ValueRef,
    postgres::{PgArguments, PgConnectOptions, PgRow},
    query::Query,
};
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

use super::{Access, Param, Row, Sql, Work, WorkResult, closed, hints::Hints, row::Value, too_slow};
use crate::store::{Error, Result, postgres_url::Servers, settings::Limits};

/// A firewall may have forgotten a connection that was idle for longer.
const MAX_IDLE_TIME: Duration = Duration::from_secs(60);
/// A statement's plan is cached, often while its table is tiny and any plan looks cheap. This leaves the planner only
/// what stays cheap. Releases before 18 would take the penalty for a reason to compile the statement.
const INDEX_ORDER_ONLY: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off";

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(cause) if matches!(cause.code().as_deref(), Some("XX001" | "XX002")) => Self::corrupt(cause.message()),
            Some(cause) => Self::Unavailable(format!("PostgreSQL says: {}{}", cause.message(), advice(&error))),
            None => Self::Unavailable(format!("PostgreSQL: {error}{}", advice(&error))),
        }
    }
}

/// The way round an error of a first connection, where its own words do not show one.
fn advice(error: &sqlx::Error) -> &'static str {
    const ADVICE: [(&str, &str); 5] = [
        ("UnknownIssuer", "; the server's certificate is not from an authority in sslrootcert"),
        ("CaUsedAsEndEntity", "; the server's certificate is marked as an authority: reissue it with CA:FALSE"),
        ("not valid for name", "; sslmode=verify-full needs the host among the certificate's subjectAltName"),
        ("no schema has been selected", "; create the schema that search_path names, and grant this user CREATE on it"),
        ("permission denied for schema", "; grant this user CREATE on it, or name another in search_path"),
    ];
    let words = error.to_string();
    ADVICE.iter().find(|(sign, _)| words.contains(sign)).map_or("", |(_, advice)| advice)
}

pub struct Connection(tokio::sync::Mutex<PgConnection>);

impl Connection {
    pub(super) async fn execute(&self, statement: &'static str, params: &[Param<'_>]) -> Result<usize> {
        Ok(self.0.lock().await.execute(bind(statement, params)).await?.rows_affected() as usize)
    }

    pub(super) async fn all(&self, statement: &'static str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        self.0.lock().await.fetch_all(bind(statement, params)).await?.iter().map(decode).collect()
    }

    pub(super) async fn script(&self, script: String) -> Result<()> {
        self.0.lock().await.execute(sqlx::raw_sql(AssertSqlSafe(script))).await?;
        Ok(())
    }
}

fn bind<'a>(statement: &'static str, params: &[Param<'a>]) -> Query<'a, Postgres, PgArguments> {
    params.iter().fold(sqlx::query(statement), |query, param| match *param {
        Param::Int(value) => query.bind(value),
        Param::Text(text) => query.bind(text.as_bytes()),
        Param::Bytes(bytes) => query.bind(bytes),
    })
}

fn decode(row: &PgRow) -> Result<Row> {
    let values = (0..row.len()).map(|column| {
        let value = row.try_get_raw(column)?;
        Ok(if value.is_null() {
            Value::Null
        } else if *value.type_info() == <Vec<u8> as sqlx::Type<Postgres>>::type_info() {
            Value::Bytes(row.try_get_unchecked(column)?)
        } else {
            // This reads integers of every width.
            Value::Int(row.try_get_unchecked(column)?)
        })
    });
    values.collect::<Result<_>>().map(Row::new)
}

pub struct Database {
    servers: Servers,
    /// The candidate that last gave a connection, which is tried first.
    current: AtomicUsize,
    pub(super) limits: Limits,
    pub(super) hints: Hints,
    /// Where all work runs. A socket belongs to the runtime that opened it, and any caller may get any connection. Were
    /// they opened on the callers' cores, one busy core would stall the commits of the others, and the lease.
    runtime: Handle,
    permits: Semaphore,
    /// The most recently used is last.
    idle: Mutex<Vec<(Arc<Connection>, Instant)>>,
}

impl Database {
    pub(super) fn new(servers: Servers, limits: Limits, process: i64) -> Self {
        Self {
            servers,
            current: AtomicUsize::new(0),
            limits,
            hints: Hints::new(process),
            runtime: Handle::current(),
            permits: Semaphore::new(limits.connections),
            idle: Mutex::default(),
        }
    }

    pub(super) async fn run(self: &Arc<Self>, access: Access, deadline: Instant, work: Work) -> WorkResult {
        let database = self.clone();
        // A task, so that a caller who goes away does not cost a connection.
        let task = self.runtime.spawn(async move { timeout_at(deadline, database.perform(access, work)).await });
        task.await.map_err(|_| closed())?.map_err(|_| too_slow())?
    }

    /// A connection that failed is dropped, which also rolls its transaction back.
    async fn perform(&self, access: Access, work: Work) -> WorkResult {
        let _permit = match access {
            Access::PriorityWrite if !self.permits.is_closed() => None,
            _ => Some(self.permits.acquire().await.map_err(|_| closed())?),
        };
        let connection = self.connection().await?;
        let transaction = !matches!(access, Access::Read | Access::Single);
        let answer = async {
            if transaction {
                connection.script("BEGIN".into()).await?;
            }
            let answer = match work(Sql::Postgres(connection.clone())).await {
                Err(error @ (Error::Unavailable(_) | Error::Unusable(_))) => return Err(error),
                answer => answer,
            };
            if transaction {
                connection.script(if answer.is_ok() { "COMMIT" } else { "ROLLBACK" }.into()).await?;
            }
            Ok(answer)
        };
        let answer = answer.await.inspect_err(|_| self.forget_connections())?;
        self.idle.lock().push((connection, Instant::now()));
        answer
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let reused = {
            let mut idle = self.idle.lock();
            idle.retain(|(_, since)| since.elapsed() < MAX_IDLE_TIME);
            idle.pop()
        };
        if let Some((connection, _)) = reused {
            return Ok(connection);
        }
        let connection = Connection(self.connect().await?.into());
        // A process that freezes inside a transaction must lose its row locks along with its lease.
        let millis = |time: Duration| time.as_millis().min(i32::MAX as u128);
        let setup = format!(
            "SET idle_in_transaction_session_timeout = {}; SET statement_timeout = {}; \
             SET default_transaction_isolation = 'read committed'; {INDEX_ORDER_ONLY}",
            millis(self.limits.lease),
            millis(self.limits.timeout),
        );
        connection.script(setup).await?;
        Ok(Arc::new(connection))
    }

    pub(super) fn options(&self) -> &PgConnectOptions {
        &self.servers.candidates[self.current.load(Ordering::Relaxed)]
    }

    /// Connects to the first candidate that takes writes. Each has a share of the time, so that all get a turn.
    async fn connect(&self) -> Result<PgConnection> {
        let Servers { candidates, connect_timeout } = &self.servers;
        let share = self.limits.timeout / candidates.len() as u32;
        let patience = connect_timeout.unwrap_or(share).min(share);
        let first = self.current.load(Ordering::Relaxed);
        let mut reasons = Vec::new();
        for index in (first..candidates.len()).chain(0..first) {
            let options = &candidates[index];
            let reason = match timeout(patience, open(options, candidates.len() > 1)).await {
                Ok(Ok(connection)) => {
                    self.current.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Ok(Err(Error::Unavailable(reason))) => reason,
                Ok(Err(error)) => return Err(error),
                Err(_) => "it did not answer in time (connect_timeout or HANDOFF_STORE_TIMEOUT)".to_owned(),
            };
            reasons.push(format!("{}:{}: {reason}", options.get_host(), options.get_port()));
        }
        Err(Error::Unavailable(reasons.join("; ")))
    }

    /// When one connection has broken, the others probably have too.
    pub(super) fn forget_connections(&self) {
        self.idle.lock().clear();
    }

    pub(super) async fn close(&self) {
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle.into_iter().filter_map(|(connection, _)| Arc::into_inner(connection)) {
            let _ = timeout(self.limits.timeout, connection.0.into_inner().close()).await;
        }
    }
}

async fn open(options: &PgConnectOptions, has_alternatives: bool) -> Result<PgConnection> {
    let mut connection = options.connect().await?;
    if has_alternatives {
        let row = connection.fetch_one(sqlx::raw_sql("SHOW transaction_read_only")).await?;
        if row.try_get::<&str, _>(0)? == "on" {
            return Err(Error::Unavailable("it is read-only, as a standby is".into()));
        }
    }
    Ok(connection)
}
