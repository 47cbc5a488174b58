//! The bound on the bytes that payloads take in this process, across all requests.
//!
//! It has three parts, so that nothing waits for room that only its own progress would free.

use std::time::Duration;

use bytes::Bytes;

use super::{Capacity, Full, Hold, Refusal, RefusalKind, Variables};

const SETTING: &str = "HANDOFF_MAX_BYTES_IN_FLIGHT";

#[derive(Clone)]
pub struct Memory {
    /// Requests, and what live runs and open streams keep. It may be held for hours, so nothing waits for it.
    pub requests: Capacity,
    /// Model requests and replies, and callers' tool results. Accepted runs wait for it.
    pub work: Capacity,
    /// What is on its way to callers, who may be slow to read it.
    pub responses: Capacity,
}

impl Memory {
    /// The limits on runs, streams and calls bound what is this small, and a cancel always gets through.
    pub const UNCOUNTED_BYTES: usize = 32 << 10;
    /// How long a stream waits for room.
    pub const WAIT: Duration = Duration::from_secs(60);

    pub fn read(variables: &Variables) -> Self {
        let total = usize::try_from(variables.bytes(SETTING, 1 << 30)).unwrap_or(usize::MAX);
        let part = |divisor: usize| Capacity::new(total / divisor, Self::UNCOUNTED_BYTES);
        Self { requests: part(2), work: part(4), responses: part(4) }
    }

    pub fn no_room(full: Full) -> String {
        format!("{full} has no room in memory for more data just now ({SETTING})")
    }

    pub fn refusal(full: Full) -> Refusal {
        RefusalKind::ResourceExhausted.because(format!("{}; try again later", Self::no_room(full)))
    }
}

impl Hold {
    /// Keeps the hold for as long as any part of the bytes lives, such as in a socket's queue.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        if self.size() == 0 { bytes } else { Bytes::from_owner(Held { bytes, _hold: self }) }
    }
}

struct Held {
    bytes: Bytes,
    _hold: Hold,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
