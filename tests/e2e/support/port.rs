//! Ports for programs that must come back at the same address.

use std::sync::{
    LazyLock,
    atomic::{AtomicU16, Ordering},
};

/// A free port below the range that the system hands out by itself, so that it stays free during a restart.
pub fn quiet_port() -> u16 {
    // No port is given twice, since it looks free until its program listens.
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(12_000..30_000)));
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
