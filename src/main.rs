fn main() -> std::process::ExitCode {
    handoff::Builder::new().run()
}

/// Takes the place of the C library's `fsync`, which in this program only SQLite calls.
///
/// SQLite would call `fdatasync` itself if it were compiled with `HAVE_FDATASYNC`, but a crate has no way to pass that
/// flag on. `fdatasync` makes the data as durable, and saves writing the file's times at every commit.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
// SAFETY: the signature is that of the function which it replaces.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: libc::c_int) -> libc::c_int {
    // SAFETY: the call takes no pointer, and reports a bad descriptor as an error.
    unsafe { libc::fdatasync(descriptor) }
}
