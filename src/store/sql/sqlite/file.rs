//! Opens a SQLite database, changing nothing in a file until it is known to be a sound store.

use std::{
    fs::{DirBuilder, OpenOptions},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use rusqlite::{ErrorCode, OpenFlags, config::DbConfig};

use super::{Connection, Presence, disk::Disk};
use crate::store::{Error, Result, schema, sql::Sql};

/// Checking every page of a larger file would slow each start. Its damage is found when it is read.
const MAX_CHECKED_BYTES: u64 = 4 << 20;

const TUNING: &str = "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST;
    PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -8192;";

pub struct Opened {
    pub connection: Arc<Connection>,
    /// These two are `None` for a database in memory.
    pub presence: Option<Presence>,
    pub disk: Option<Disk>,
}

pub fn open(path: Option<&Path>, busy_wait: Duration, process: i64) -> Result<Opened> {
    let Some(path) = path else {
        let connection = Connection::new(rusqlite::Connection::open_in_memory()?);
        connection.script("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA temp_store = MEMORY;")?;
        return Ok(Opened { connection, presence: None, disk: None });
    };
    open_file(path, busy_wait, process).map_err(|error| match error {
        Error::Unusable(cause) => Error::Unusable(format!("{}: {cause}", path.display())),
        Error::Unavailable(cause) => Error::Unavailable(format!("{}: {cause}", path.display())),
        other => other,
    })
}

fn open_file(path: &Path, busy_wait: Duration, process: i64) -> Result<Opened> {
    let unavailable = |error: io::Error| Error::Unavailable(error.to_string());
    let path = create_private_file(path).map_err(unavailable)?;
    Disk::make_room_to_open(&path);
    let size = path.metadata().map_err(unavailable)?.len();
    let has_log = beside(&path, "-wal").exists();
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let raw = rusqlite::Connection::open_with_flags(&path, flags)?;
    raw.busy_timeout(busy_wait)?;
    // Closing would otherwise move the log into a file that we have refused.
    raw.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    let connection = Connection::new(raw);

    let sql = Sql::Sqlite(connection.clone());
    let format = schema::inspect(&sql).now_or_never().expect("SQLite answers at once")?;
    if format == 0 && size > 0 && connection.value::<u64>("PRAGMA page_count")? == 0 {
        return Err(Error::corrupt("file is not a database"));
    }
    if format > 0 && size <= MAX_CHECKED_BYTES {
        let verdict: String = connection.value("PRAGMA quick_check(1)")?;
        if verdict != "ok" {
            return Err(Error::corrupt(verdict.lines().last().unwrap_or_default()));
        }
    }

    connection.with(|raw| {
        raw.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // Otherwise a statement with a parameter for its LIMIT is compiled again at each use.
        raw.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        use_write_ahead_log(raw, format == 0, busy_wait)?;
        raw.execute_batch(TUNING)
    })?;
    let presence = Presence::enter(beside(&path, "-processes"), process).map_err(unavailable)?;
    let disk = Disk::open(&path).map_err(unavailable)?;
    Ok(Opened { connection, presence: Some(presence), disk: Some(disk) })
}

/// SQLite does not wait for the lock that this needs, and another process may be creating the same store.
fn use_write_ahead_log(connection: &rusqlite::Connection, new: bool, wait: Duration) -> rusqlite::Result<()> {
    let deadline = Instant::now() + wait;
    let script =
        if new { "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL" } else { "PRAGMA journal_mode = WAL" };
    loop {
        match connection.execute_batch(script) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)));
            }
            result => return result,
        }
    }
}

/// Returns its real path. SQLite gives the files beside it the same permissions.
fn create_private_file(path: &Path) -> io::Result<PathBuf> {
    if path.is_dir() {
        return Err(io::Error::other("this is a folder; name a file in it"));
    }
    // Closing a file drops all of a process's locks on it, so one that exists is left for SQLite to open.
    if !path.exists() {
        path.parent().map(create_private_folder).transpose()?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        match options.write(true).create_new(true).open(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    path.canonicalize()
}

pub(super) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
