//! Ports for programs that must come back at the same address.

/// A free port below the range that the system hands out by itself, so that it stays free during a restart.
pub fn quiet_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
