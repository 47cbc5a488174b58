//! Settings of the SQLite library as a whole.

use rusqlite::ffi;

/// Stops SQLite from counting its memory, for which it takes a global lock at every allocation. Call this before the
/// process has a second thread. If the program has already used SQLite, it changes nothing.
#[allow(unsafe_code)]
pub fn configure() {
    // SAFETY: this option takes one `int`, and no other thread is in SQLite yet.
    unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}
