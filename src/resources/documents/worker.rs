//! The child's side of [`super::Reader`].

use std::panic::catch_unwind;

use super::{Document, Format, parse};
use crate::base::subprocess::Role;

pub const CRASHED: &str = "the parser failed on it: it is malformed, or needs over 2 GiB of memory";
pub const ROLE: Role =
    Role { argument: "--internal-document-reader", max_memory_bytes: 2 << 30, max_answer_bytes: 256 << 20 };

/// In a process that a reader started, serves it and exits. Call this first in `main`.
pub fn serve_if_worker() {
    ROLE.serve_if_child(|[format, content]| {
        let format: Format = serde_json::from_slice(&format)?;
        let document = catch_unwind(|| parse(&format, &content)).unwrap_or_else(|_| Err(CRASHED.to_owned()));
        let answer = serde_json::to_vec(&document)?;
        if answer.len() <= ROLE.max_answer_bytes {
            return Ok(answer);
        }
        let too_long = format!("it has over {} MiB of text; split it", ROLE.max_answer_bytes >> 20);
        Ok(serde_json::to_vec(&Err::<Document, _>(too_long))?)
    });
}
