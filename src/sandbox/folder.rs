//! The only place where code can write. Whatever it holds is hostile: no link is followed and every walk is bounded.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::{Error, settings::Limits};
use crate::base::new_id;

const MAX_ENTRIES: usize = 4096;
const MAX_DEPTH: usize = 32;

/// Its methods block. It is removed when dropped.
pub struct Folder {
    path: PathBuf,
    limits: Limits,
    /// The session's files that are in the working folder.
    placed: Mutex<HashMap<String, Version>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// How the working folder differs from what was placed in it, by relative path.
#[derive(Default)]
pub struct Changes {
    pub written: Vec<PathBuf>,
    /// Links, special files and hidden files.
    pub ignored: Vec<PathBuf>,
    pub some_removed: bool,
}

impl Folder {
    pub fn create(root: &Path, limits: Limits) -> io::Result<Self> {
        // Code can `stat` any path that it can guess.
        let folder = Self { path: root.join(new_id("call")), limits, placed: Mutex::default() };
        for path in [folder.path.clone(), folder.work(), folder.temporary()] {
            fs::create_dir(path)?;
        }
        Ok(folder)
    }

    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    /// The code's home and temporary folder, from which nothing is saved.
    pub fn temporary(&self) -> PathBuf {
        self.path.join("tmp")
    }

    pub fn has(&self, name: &str) -> bool {
        self.placed.lock().contains_key(name)
    }

    /// Puts one of the session's files in the working folder.
    pub fn place(&self, name: &str, data: &[u8]) -> io::Result<()> {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let mut file = File::create_new(self.work().join(name))?;
        file.write_all(data)?;
        self.remember(name, &file)
    }

    /// Notes that a file which the code wrote is now the session's, under the same name.
    pub fn adopt(&self, name: &str) -> io::Result<()> {
        self.remember(name, &self.open(name.as_ref())?)
    }

    fn remember(&self, name: &str, file: &File) -> io::Result<()> {
        // File times are coarse, so a change made at once would otherwise leave the same one.
        file.set_modified(SystemTime::now() - Duration::from_secs(2))?;
        self.placed.lock().insert(name.to_owned(), Version::of(&file.metadata()?));
        Ok(())
    }

    pub fn read(&self, relative: &Path) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        self.open(relative)?.take(self.limits.disk).read_to_end(&mut data)?;
        Ok(data)
    }

    fn open(&self, relative: &Path) -> io::Result<File> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(self.work().join(relative))?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
    }

    /// Fails if the code has written too much, counting `unlinked` bytes in files that it holds open.
    pub fn check_size(&self, unlinked: u64) -> Result<(), Error> {
        self.files_within_limits(unlinked).map(drop)
    }

    pub fn changes(&self) -> Result<Changes, Error> {
        let (files, work) = (self.files_within_limits(0)?, self.work());
        let placed = self.placed.lock();
        let mut changes = Changes::default();
        let mut unchanged = 0;
        for (path, metadata) in files {
            let Ok(relative) = path.strip_prefix(&work) else { continue };
            let hidden = relative.iter().any(|part| part.as_encoded_bytes().starts_with(b".") || part == "__pycache__");
            if relative.to_str().and_then(|name| placed.get(name)) == Some(&Version::of(&metadata)) {
                unchanged += 1;
            } else if metadata.is_file() && metadata.nlink() == 1 && !hidden {
                changes.written.push(relative.to_owned());
            } else {
                changes.ignored.push(relative.to_owned());
            }
        }
        changes.written.sort();
        changes.ignored.sort();
        changes.some_removed = unchanged < placed.len();
        Ok(changes)
    }

    fn files_within_limits(&self, unlinked: u64) -> Result<Vec<(PathBuf, Metadata)>, Error> {
        let (count, size) = {
            let placed = self.placed.lock();
            (placed.len(), placed.values().map(|version| version.size).sum::<u64>())
        };
        let files = list(&self.path, MAX_ENTRIES + count).map_err(|error| Error::new(error.to_string()))?;
        let total = files.iter().fold(unlinked, |total, (_, metadata)| total.saturating_add(metadata.len()));
        if total.saturating_sub(size) > self.limits.disk { Err(self.limits.disk_exceeded()) } else { Ok(files) }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let path = std::mem::take(&mut self.path);
        // Without a runtime the server is ending, and the janitor removes it.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || remove(&path));
        }
    }
}

/// Everything under `top` that is not a folder.
fn list(top: &Path, max_entries: usize) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let mut files = Vec::new();
    let mut folders = vec![(top.to_owned(), 0)];
    let mut seen = 0;
    while let Some((folder, depth)) = folders.pop() {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("the code nested folders more than {MAX_DEPTH} deep")));
        }
        for entry in unless_gone(fs::read_dir(folder))?.into_iter().flatten() {
            seen += 1;
            if seen > max_entries {
                return Err(io::Error::other(format!("the code made more than {MAX_ENTRIES} files and folders")));
            }
            let Some(entry) = unless_gone(entry)? else { break };
            match unless_gone(entry.metadata())? {
                Some(metadata) if metadata.is_dir() => folders.push((entry.path(), depth + 1)),
                Some(metadata) => files.push((entry.path(), metadata)),
                None => {}
            }
        }
    }
    Ok(files)
}

/// Running code may remove what a walk has just seen.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub fn remove(path: &Path) {
    // `remove_dir_all` recurses, so a deep enough tree would overflow the stack. `rm` takes any tree.
    if list(path, MAX_ENTRIES).and_then(|_| unless_gone(fs::remove_dir_all(path))).is_err() {
        let removed = std::process::Command::new("rm").arg("-rf").arg(path).output();
        if !removed.is_ok_and(|output| output.status.success()) {
            tracing::warn!(path = %path.display(), "cannot remove a sandbox folder");
        }
    }
}
