//! Each user of a SQLite file locks a file of its own. The system drops the lock when the process dies, so others
//! can take over its runs without waiting for its lease to expire.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use super::file::create_private_folder;

pub struct Presence {
    folder: PathBuf,
    process: i64,
    _lock: File,
}

impl Presence {
    pub(super) fn enter(folder: PathBuf, process: i64) -> io::Result<Self> {
        create_private_folder(&folder)?;
        let lock = File::create(folder.join(process.to_string()))?;
        lock.try_lock()?;
        Ok(Self { folder, process, _lock: lock })
    }

    /// Whether a process has certainly ended. If so, its file is removed.
    pub fn has_ended(&self, process: i64) -> bool {
        let path = self.folder.join(process.to_string());
        match File::open(&path) {
            Ok(file) => file.try_lock().is_ok() && fs::remove_file(path).is_ok(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    pub(super) fn leave(&self) {
        let _ = fs::remove_file(self.folder.join(self.process.to_string()));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.leave();
    }
}
