//! Keeps a way out of a full disk.
//!
//! Deleting rows takes room before it frees any: the changes go to the log, and the log can be emptied only once the
//! main file has grown to hold what is in it. So a file beside the store holds a reserve, which is given up for writes
//! that make room. Other writes need the reserve in place, and never leave more in the log than it could take.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::file::beside;
use crate::store::{Error, Result};

const RESERVE_BYTES: u64 = 2 << 20;
/// With less free space than this, an essential write does not count on finding room.
const SHORT_BYTES: u64 = 16 << 20;

pub struct Disk {
    store: PathBuf,
    reserve: File,
    /// Less than usual on a tiny disk.
    pub reserve_bytes: u64,
}

/// What a transaction that is about to commit leaves to do.
#[derive(PartialEq)]
pub enum Growth {
    /// It can stay in the log.
    Small,
    /// The log must be moved into the main file at once.
    Large,
}

impl Disk {
    pub fn open(store: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let reserve = options.write(true).create(true).truncate(false).mode(0o600).open(beside(store, "-reserve"))?;
        let space = rustix::fs::fstatvfs(&reserve)?;
        // Some file systems report no size.
        let reserve_bytes = RESERVE_BYTES.min(space.f_blocks.saturating_mul(space.f_frsize) / 8);
        Ok(Self { store: store.to_owned(), reserve, reserve_bytes })
    }

    /// Opening a store makes files beside it, so on a full disk that needs the reserve too.
    pub fn make_room_to_open(store: &Path) {
        if beside(store, "-reserve").exists()
            && let Ok(disk) = Self::open(store)
        {
            disk.release_reserve_if_short();
        }
    }

    /// Returns whether the disk is short of room.
    pub fn release_reserve_if_short(&self) -> bool {
        self.free_bytes() < SHORT_BYTES && self.reserve.set_len(0).is_ok()
    }

    /// Takes as much of the reserve as there is room for, and fails unless that is all of it.
    pub fn fill_reserve(&self) -> Result<()> {
        let held = self.reserve.metadata().map_err(unavailable)?.len();
        let zeros = vec![0; self.reserve_bytes.saturating_sub(held) as usize];
        self.reserve.write_all_at(&zeros, held).map_err(unavailable)
    }

    /// Refuses a transaction after which the database would have `new_bytes`, if the main file could not follow.
    pub fn check_growth(&self, new_bytes: u64) -> Result<Growth> {
        let growth = new_bytes.saturating_sub(self.store.metadata().map_err(unavailable)?.len());
        if growth <= self.reserve_bytes / 2 || self.reserve_bytes == 0 {
            return Ok(Growth::Small);
        }
        // The new pages are written twice: to the log, and then to the main file.
        if self.free_bytes() < 2 * growth { Err(full()) } else { Ok(Growth::Large) }
    }

    /// Bulk writes stop a little early, so that a long value which does not fit leaves room for other writes.
    pub fn make_ready_for_bulk(&self) -> Result<()> {
        self.fill_reserve()?;
        if self.free_bytes() < 2 * self.reserve_bytes { Err(full()) } else { Ok(()) }
    }

    fn free_bytes(&self) -> u64 {
        rustix::fs::fstatvfs(&self.reserve).map_or(u64::MAX, |space| space.f_bavail.saturating_mul(space.f_frsize))
    }
}

fn unavailable(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::StorageFull { full() } else { Error::Unavailable(error.to_string()) }
}

fn full() -> Error {
    Error::Unavailable("its disk is full; free some space, or delete sessions".into())
}
