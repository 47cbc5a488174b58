//! Values that every layer shares. The serialisable ones are part of the stored format.

mod error;
mod ids;
mod settings;
mod usage;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use error::{Failure, FailureCode, Problem, Refusal, RefusalKind};
pub use ids::{Tenant, new_id, sha256_hex};
pub use settings::Variables;
pub use usage::{Tokens, Usage};

/// A function as a model is told of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolSpec {
    /// Up to 64 ASCII letters, digits, underscores and hyphens.
    pub name: String,
    /// What it does and when to call it.
    pub description: String,
    /// A JSON Schema of type `object`.
    pub parameters: Value,
}

impl ToolSpec {
    /// Describes a tool.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// A file of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// Unique in the session, and safe to use as a file name.
    pub name: String,
    /// Such as `image/png`.
    pub media_type: String,
    /// In bytes.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Suspended,
    Completed,
    Failed,
    Cancelled,
    BudgetExceeded,
}

impl RunState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Suspended)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::BudgetExceeded => "budget_exceeded",
        }
    }
}

/// One message of the conversation between the user and the agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Utterance {
    User(String),
    Assistant(String),
}

/// At most `max_chars` characters of `text`, the last being an ellipsis if some were cut.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        None => text.to_owned(),
        Some(_) => text.chars().take(max_chars.saturating_sub(1)).chain(['…']).collect(),
    }
}

/// The words of `text`, with one space between them.
pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Text from bytes as editors save them: UTF-8, or UTF-16 with a byte order mark. `None` for anything else.
pub fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

/// How many damaged inputs a parser's test tries: `usual`, times `HANDOFF_TEST_MUTATION_FACTOR` if that is set.
#[cfg(test)]
pub fn mutations(usual: u64) -> u64 {
    usual * std::env::var("HANDOFF_TEST_MUTATION_FACTOR").map_or(1, |factor| factor.parse().unwrap())
}
