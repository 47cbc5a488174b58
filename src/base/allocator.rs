//! Settings of the system's allocator.

/// Limits glibc to about one arena for each core. Call this before the process has a second thread.
///
/// By default each thread gets an arena, up to eight for each core, and an arena keeps much of what is freed in it. Work
/// that blocks goes to ever new threads, so a server would grow until it had filled them all.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // SAFETY: the call takes two numbers, and only sets a limit.
        #[allow(unsafe_code)]
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, cores as libc::c_int + 2)
        };
    }
}
