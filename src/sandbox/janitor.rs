//! The folder that holds all working folders, and the process that cleans up even if the server is killed.

use std::{
    fs::{self, File},
    io::{self, PipeWriter, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::process::{Child, Command};

use super::folder;

const PREFIX: &str = "handoff-sandbox-";

pub struct Janitor {
    root: PathBuf,
    /// The janitor acts when the pipe closes, whether by `dismiss`, a drop or the server's death.
    process: Mutex<Option<(PipeWriter, Child)>>,
    /// Tells other servers, and systemd's cleaning of old files, that the root is in use.
    _lock: File,
}

impl Janitor {
    pub fn start(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let parent = parent.canonicalize()?;
        let private = fs::Permissions::from_mode(0o700);
        let root = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(&parent)?;
        let lock = File::open(root.path())?;
        lock.lock()?;
        let (reader, writer) = io::pipe()?;
        let child = Command::new("/bin/sh")
            .args(["-c", include_str!("janitor.sh"), "handoff-janitor"])
            .arg(root.path())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .current_dir("/")
            .process_group(0)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        tokio::task::spawn_blocking(move || remove_abandoned(&parent));
        Ok(Self { root: root.keep(), process: Mutex::new(Some((writer, child))), _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Has the process group killed if the server goes first.
    pub fn watch(&self, group: Pid) -> io::Result<()> {
        match self.tell("add", group) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                tracing::warn!("the sandbox's janitor has been killed; if the server is too, code may outlive it");
                Ok(())
            }
            told => told,
        }
    }

    /// Must follow a group's end, since its number will be used again.
    pub fn forget(&self, group: Pid) {
        // If the janitor is gone there is nothing to forget.
        let _ = self.tell("drop", group);
    }

    fn tell(&self, action: &str, group: Pid) -> io::Result<()> {
        let mut process = self.process.lock();
        let (pipe, _) = process.as_mut().ok_or_else(|| io::Error::other("the server is shutting down"))?;
        pipe.write_all(format!("{action} {}\n", group.as_raw_nonzero()).as_bytes())
    }

    /// Returns once every process is killed and the root is gone.
    pub async fn dismiss(&self) {
        let Some((pipe, mut child)) = self.process.lock().take() else { return };
        drop(pipe);
        let ended = tokio::time::timeout(Duration::from_secs(10), child.wait()).await;
        if !matches!(ended, Ok(Ok(status)) if status.success()) {
            let root = self.root.clone();
            let _ = tokio::task::spawn_blocking(move || folder::remove(&root)).await;
        }
    }
}

/// Removes the roots of servers that were killed together with their janitors, as when a container is.
fn remove_abandoned(parent: &Path) {
    let is_abandoned = |entry: &fs::DirEntry| -> io::Result<bool> {
        let metadata = entry.metadata()?;
        // A new root is not locked yet.
        let old = metadata.modified()?.elapsed().is_ok_and(|age| age > Duration::from_secs(60));
        let ours = metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
        Ok(old && ours && File::open(entry.path())?.try_lock().is_ok())
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_abandoned(&entry).unwrap_or(false) {
            folder::remove(&entry.path());
        }
    }
}
