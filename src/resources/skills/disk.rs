//! Downloaded archives on disk. Any number of processes may share the folder, and it may be emptied at any time.

use std::{
    fs,
    io::{self, Read, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use crate::base::sha256_hex;

const DIGEST_CHARS: usize = 64;
/// Each write lists the folder, so this bounds its cost.
const MAX_ENTRIES: usize = 10_000;
const ENTRY_SUFFIX: &str = ".cached-skill";
const PARTIAL_SUFFIX: &str = ".partial-skill";
/// A partial file this old was left by a process that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Each entry is the archive's digest and then the archive, so one that a crash or a disk damaged is seen as missing.
#[derive(Clone)]
pub struct Disk {
    pub folder: PathBuf,
    pub max_bytes: u64,
}

impl Disk {
    pub fn get(&self, key: &str) -> Option<Bytes> {
        let mut file = fs::File::open(self.path(key)).ok()?;
        let mut content = Vec::new();
        file.read_to_end(&mut content).ok()?;
        let (digest, archive) = content.split_at_checked(DIGEST_CHARS)?;
        // The time is the last use, which decides what is evicted. A read-only cache works without it.
        file.set_modified(SystemTime::now()).ok();
        (digest == sha256_hex(archive).as_bytes()).then_some(()).map(|()| Bytes::from(content).slice(DIGEST_CHARS..))
    }

    pub fn put(&self, key: &str, digest: &str, archive: &[u8]) -> io::Result<()> {
        let Some(room_for_others) = self.max_bytes.checked_sub((DIGEST_CHARS + archive.len()) as u64) else {
            return Ok(());
        };
        fs::create_dir_all(&self.folder)?;
        self.shrink_to(room_for_others)?;
        let mut file = tempfile::Builder::new().suffix(PARTIAL_SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(digest.as_bytes())?;
        file.write_all(archive)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(sha256_hex(key.as_bytes()) + ENTRY_SUFFIX)
    }

    /// Removes only files with this cache's own endings. Another process may remove one first.
    fn shrink_to(&self, max_bytes: u64) -> io::Result<()> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let (name, used) = (entry.file_name().to_string_lossy().into_owned(), metadata.modified()?);
            if name.ends_with(ENTRY_SUFFIX) {
                entries.push((used, metadata.len(), entry.path()));
            } else if name.ends_with(PARTIAL_SUFFIX) && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                fs::remove_file(entry.path()).ok();
            }
        }
        entries.sort();
        let mut kept = 0;
        for (newer, (_, size, path)) in entries.into_iter().rev().enumerate() {
            kept += size;
            if kept > max_bytes || newer >= MAX_ENTRIES {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}
