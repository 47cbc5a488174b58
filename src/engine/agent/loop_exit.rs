//! The `exit_loop` tool, and what the text beside a call of it means.

use serde_json::{Map, Value, json};

use super::place::{Draft, LoopPart, Review};
use crate::base::ToolSpec;

pub const EXIT_LOOP: &str = "exit_loop";
/// What a node that may not end its loop is told if it tries.
pub const LOOP_GOES_ON: &str = "the loop cannot end yet, since its result still has to be written and reviewed";

const NEW_VERSION: &str = "new_version";
/// A text this long is taken to be more than a closing remark.
const LONGEST_REMARK: usize = 200;
const MIN_LIKENESS: f64 = 0.4;

pub fn tool(part: &LoopPart) -> ToolSpec {
    let (about, asks) = match &part.draft {
        None => (
            "End the loop, when its result needs no further round. The rest of this round is skipped. This is your last \
             reply, so give your verdict in it.",
            false,
        ),
        Some(Draft { review: Review::AfterWriter, .. }) => (
            "End the loop with your last version as its result, unchanged. Call it only if the review asks for no \
             change. Otherwise write the whole new version, and do not call it.",
            false,
        ),
        Some(Draft { latest, .. }) if latest.is_empty() => (
            "End the loop, when its result needs no further round. Your text in this reply is that result, so write \
             all of it, even if you changed nothing.",
            false,
        ),
        Some(_) => ("End the loop, when its result needs no further round. This is your last reply.", true),
    };
    let meaning = "true if your text in this reply is the whole new result; false if your last version stands.";
    let parameters = match asks {
        true => {
            json!({"type": "object", "properties": {NEW_VERSION: {"type": "boolean", "description": meaning}}, "required": [NEW_VERSION]})
        }
        false => json!({"type": "object", "properties": {}}),
    };
    ToolSpec::new(EXIT_LOOP, about, parameters)
}

/// Whether the text that a loop's writer gave beside `exit_loop` replaces its draft, or is only a remark on it.
pub fn is_new_version(draft: &Draft, text: &str, arguments: Option<&Map<String, Value>>) -> bool {
    if draft.latest.is_empty() {
        return true;
    }
    if let Some(stated) = arguments.and_then(|arguments| arguments.get(NEW_VERSION)?.as_bool()) {
        return stated;
    }
    // The model has not said. A new version is about as long as the old, and if both are short, much like it.
    let text = text.trim();
    draft.review == Review::Never
        || (text.len() >= draft.latest.len() / 2
            && (text.len() > LONGEST_REMARK || strsim::sorensen_dice(text, &draft.latest) >= MIN_LIKENESS))
}
