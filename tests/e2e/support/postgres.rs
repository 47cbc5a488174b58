//! A real PostgreSQL, run by `tests/services/postgres`. The store's own tests use this file too.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use super::port::quiet_port;

pub const PASSWORD: &str = "open-sesame";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/services/postgres");

pub struct Postgres {
    folder: PathBuf,
    port: u16,
    options: &'static str,
    databases: AtomicU32,
    /// Stops the server and removes its folder when its input closes, however this process ends.
    janitor: Child,
}

fn script(action: &str, folder: &Path) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(action).arg(folder).stdin(Stdio::null());
    command
}

fn output_of(command: &mut Command) -> String {
    let program = command.get_program().to_owned();
    let output = command.output().unwrap_or_else(|error| panic!("these tests need {program:?} on PATH: {error}"));
    assert!(output.status.success(), "{program:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Postgres {
    /// One server for all the tests that do not stop it.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::new);
        &SHARED
    }

    pub fn new() -> Self {
        // The tests stop the server, never the machine, so nothing needs to reach the disk.
        Self::with_options("-c fsync=off -c shared_buffers=16MB")
    }

    /// With PostgreSQL's own settings for syncing and memory, for a benchmark.
    #[allow(dead_code)]
    pub fn durable() -> Self {
        Self::with_options("")
    }

    #[allow(dead_code)]
    pub fn pid(&self) -> u32 {
        let lines = fs::read_to_string(self.folder.join("data/postmaster.pid")).unwrap();
        lines.lines().next().unwrap().parse().unwrap()
    }

    fn with_options(options: &'static str) -> Self {
        let folder = tempfile::Builder::new().prefix("handoff-postgres").tempdir().unwrap().keep();
        let janitor = script("keep", &folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let postgres = Self { folder, port: quiet_port(), options, databases: AtomicU32::new(0), janitor };
        output_of(script("create", &postgres.folder).arg(PASSWORD));
        postgres.start();
        postgres
    }

    pub fn start(&self) {
        output_of(script("start", &self.folder).arg(self.port.to_string()).arg(self.options));
    }

    /// Stops it as a crash would: the next start recovers from its log.
    pub fn stop(&self) {
        output_of(&mut script("stop", &self.folder));
    }

    /// Restarts it with these files in its data folder.
    #[allow(dead_code)]
    pub fn restart_with(&self, files: &[(&str, &str)]) {
        self.stop();
        for (name, content) in files {
            // It refuses a key that is not its own user's, or is open to others.
            let (path, owner) = (self.folder.join("data").join(name), self.folder.metadata().unwrap());
            fs::write(&path, content).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            std::os::unix::fs::chown(&path, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        self.start();
    }

    /// The URL of a new, empty database.
    pub fn database(&self) -> String {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let url = |name: &str| format!("postgres://handoff:{PASSWORD}@127.0.0.1:{}/{name}", self.port);
        psql(&url("postgres"), &format!("CREATE DATABASE {name}"));
        url(&name)
    }
}

/// Runs SQL as an operator would, and returns the bare values.
pub fn psql(url: &str, sql: &str) -> String {
    let arguments = ["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, url];
    output_of(Command::new("psql").args(arguments).env("LC_ALL", "C").env("PGPASSWORD", PASSWORD))
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}
