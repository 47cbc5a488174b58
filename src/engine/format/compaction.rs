//! What one compaction did to a node's transcript, so that a replay can do the same.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compaction {
    /// How many replies the node had had.
    pub after_replies: usize,
    /// How large a prompt its model was then thought to take.
    pub max_bytes: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<MovedText>,
    /// The attachments and the newest images went too, and not only older images.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_files: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

/// A text that gave way to a pointer to its file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedText {
    pub at: TextAt,
    /// `None` if it could not be saved.
    pub file: Option<String>,
    /// How much of its two ends stays in the prompt.
    pub kept_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextAt {
    /// By its position among the notes that the node was given.
    Note(usize),
    Result {
        reply: usize,
        call: usize,
    },
}

/// Stands for the oldest part of a transcript, and for any earlier summary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub text: String,
    pub kept: Kept,
}

/// What a summary leaves in place.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kept {
    /// How many of the newest earlier turns.
    pub turns: usize,
    /// The node's own replies from this one on, with their results.
    pub from_reply: usize,
}
