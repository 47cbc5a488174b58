//! The only place where code can write. Whatever it holds is hostile: no link is followed and every walk is bounded.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Metadata, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use super::{
    Error,
    files::{Contents, Entry},
    settings::Limits,
};
use crate::base::new_id;

const MAX_ENTRIES: usize = 4096;
const MAX_DEPTH: usize = 32;

/// Its methods block. It is removed when dropped.
pub struct Folder {
    path: PathBuf,
    limits: Limits,
    placed: Mutex<Placed>,
}

/// What the working folder has of the session's, by relative path.
#[derive(Default)]
struct Placed {
    files: HashMap<PathBuf, (Entry, Stamp)>,
    subfolders: HashSet<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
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
    pub removed: Vec<Entry>,
    /// Those with nothing in them to save.
    pub new_subfolders: Vec<PathBuf>,
    pub removed_subfolders: Vec<String>,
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

    pub fn has(&self, entry: &Entry) -> bool {
        self.placed.lock().files.get(Path::new(&entry.path)).is_some_and(|(placed, _)| placed == entry)
    }

    /// Whether all that was placed here is still in the session's folder, unchanged.
    pub fn is_part_of(&self, contents: &Contents) -> bool {
        let files: HashSet<&Entry> = contents.files.iter().collect();
        let subfolders: HashSet<&Path> = contents.subfolders.iter().map(Path::new).collect();
        let placed = self.placed.lock();
        placed.files.values().all(|(entry, _)| files.contains(entry))
            && placed.subfolders.iter().all(|path| subfolders.contains(path.as_path()))
    }

    /// Puts one of the session's files in the working folder.
    pub fn place(&self, entry: Entry, data: &[u8]) -> io::Result<()> {
        let mut file = File::create_new(self.make_way_for(&entry)?)?;
        file.write_all(data)?;
        self.remember(entry, &file)
    }

    /// Moves one of the session's files here from an earlier call's folder, if it is there and code has not touched it.
    pub fn take_from(&self, earlier: &Self, entry: Entry) -> io::Result<()> {
        if self.has(&entry) {
            return Ok(());
        }
        let Some(file) = earlier.open_untouched(&entry) else { return Ok(()) };
        // Code may have made the file with any mode, which a copy would not have.
        file.set_permissions(Permissions::from_mode(0o644))?;
        fs::rename(earlier.work().join(&entry.path), self.make_way_for(&entry)?)?;
        self.remember(entry, &file)
    }

    fn open_untouched(&self, entry: &Entry) -> Option<File> {
        let path = Path::new(&entry.path);
        let stamp = self.placed.lock().files.get(path).filter(|(placed, _)| placed == entry)?.1;
        let file = self.open(path).ok()?;
        file.metadata().is_ok_and(|found| Stamp::of(&found) == stamp && found.nlink() == 1).then_some(file)
    }

    /// Makes the subfolders above a file, and gives its full path.
    fn make_way_for(&self, entry: &Entry) -> io::Result<PathBuf> {
        let path = Path::new(&entry.path);
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok(self.make_subfolder(parent)?.join(name))
    }

    pub fn placed_bytes(&self) -> u64 {
        self.placed.lock().files.values().map(|(_, stamp)| stamp.size).sum()
    }

    pub fn place_subfolder(&self, path: &str) -> io::Result<()> {
        self.make_subfolder(path.as_ref())?;
        self.placed.lock().subfolders.insert(path.into());
        Ok(())
    }

    /// Goes part by part, because `create_dir_all` would follow a link.
    fn make_subfolder(&self, relative: &Path) -> io::Result<PathBuf> {
        let mut path = self.work();
        for part in relative.components() {
            let Component::Normal(part) = part else { return Err(io::ErrorKind::InvalidFilename.into()) };
            path.push(part);
            if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                fs::create_dir(&path)?;
            }
        }
        Ok(path)
    }

    /// Notes that a file which the code wrote is now the session's, at the same path.
    pub fn adopt(&self, entry: Entry) -> io::Result<()> {
        let file = self.open(entry.path.as_ref())?;
        self.remember(entry, &file)
    }

    fn remember(&self, entry: Entry, file: &File) -> io::Result<()> {
        // File times are coarse, so a change made at once would otherwise leave the same one.
        file.set_modified(SystemTime::now() - Duration::from_secs(2))?;
        let stamp = Stamp::of(&file.metadata()?);
        self.placed.lock().files.insert(entry.path.clone().into(), (entry, stamp));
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
        let (found, work) = (self.files_within_limits(0)?, self.work());
        let placed = self.placed.lock();
        let mut changes = Changes::default();
        let (mut files, mut subfolders, mut occupied) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (path, metadata) in &found {
            let Some(relative) = path.strip_prefix(&work).ok().filter(|_| *path != work) else { continue };
            let hidden = relative.iter().any(|part| part.as_encoded_bytes().starts_with(b".") || part == "__pycache__");
            if metadata.is_dir() {
                if !hidden {
                    subfolders.insert(relative);
                    occupied.extend(relative.parent());
                }
                continue;
            }
            files.insert(relative);
            if hidden || !metadata.is_file() || metadata.nlink() != 1 {
                changes.ignored.push(relative.to_owned());
                continue;
            }
            occupied.extend(relative.parent());
            if placed.files.get(relative).is_none_or(|(_, stamp)| *stamp != Stamp::of(metadata)) {
                changes.written.push(relative.to_owned());
            }
        }
        let gone = placed.files.iter().filter(|(path, _)| !files.contains(path.as_path()));
        changes.removed = gone.map(|(_, (entry, _))| entry.clone()).collect();
        let gone = placed.subfolders.iter().filter(|path| !subfolders.contains(path.as_path()));
        changes.removed_subfolders = gone.map(|path| path.to_string_lossy().into_owned()).collect();
        let empty = subfolders.difference(&occupied).filter(|path| !placed.subfolders.contains(**path));
        changes.new_subfolders = empty.map(PathBuf::from).collect();
        changes.written.sort();
        changes.ignored.sort();
        changes.new_subfolders.sort();
        changes.removed.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(changes)
    }

    fn files_within_limits(&self, unlinked: u64) -> Result<Vec<(PathBuf, Metadata)>, Error> {
        let count: usize = {
            let placed = self.placed.lock();
            placed.files.keys().chain(&placed.subfolders).map(|path| path.iter().count()).sum()
        };
        let size = self.placed_bytes();
        let found = list(&self.path, MAX_ENTRIES + count).map_err(|error| Error::new(error.to_string()))?;
        let sizes = found.iter().filter(|(_, metadata)| !metadata.is_dir()).map(|(_, metadata)| metadata.len());
        let total = sizes.fold(unlinked, u64::saturating_add);
        if total.saturating_sub(size) > self.limits.disk { Err(self.limits.disk_exceeded()) } else { Ok(found) }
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

/// Everything under `top`.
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
            let Some(metadata) = unless_gone(entry.metadata())? else { continue };
            if metadata.is_dir() {
                folders.push((entry.path(), depth + 1));
            }
            files.push((entry.path(), metadata));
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
