//! The rules for the session and run ids that callers choose.

use crate::base::{Problem, Refusal, new_id};

const MAX_ID_BYTES: usize = 256;

pub fn problem(field: &str, id: &str) -> Option<Problem> {
    let is_bad = id.len() > MAX_ID_BYTES || id.contains(char::is_control);
    is_bad.then(|| Problem::new(field, format!("must have at most {MAX_ID_BYTES} bytes and no control characters")))
}

/// `None` for an empty id.
pub fn optional<'a>(field: &str, id: &'a str) -> Result<Option<&'a str>, Refusal> {
    match problem(field, id) {
        Some(problem) => Err(Refusal::malformed(vec![problem])),
        None if id.is_empty() => Ok(None),
        None => Ok(Some(id)),
    }
}

/// An empty id begins a new session.
pub fn session_or_new(id: &str) -> Result<String, Refusal> {
    Ok(optional("session_id", id)?.map_or_else(|| new_id("session"), str::to_owned))
}

pub fn required_session(id: &str) -> Result<&str, Refusal> {
    optional("session_id", id)?.ok_or_else(|| Refusal::invalid("session_id", "is required"))
}
