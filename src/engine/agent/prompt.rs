//! What an LLM node is sent. All text goes in as it is: nothing here is a template.

use std::{fmt::Write, sync::Arc};

use super::LlmInput;
use crate::{
    base::{Utterance, one_line, shorten},
    engine::context::RunContext,
    model::Message,
};

const SHORTENED_CHARS: usize = 4000;
/// Stands in for an empty message, which providers refuse.
const NO_MESSAGE: &str = "Do your task.";

pub fn system(input: &LlmInput<'_>) -> String {
    let mut text = input.prepared.instruction.clone();
    let mut section = |heading: &str, body: &str| {
        if !body.trim().is_empty() {
            let gap = if text.is_empty() { "" } else { "\n\n" };
            let _ = write!(text, "{gap}{heading}\n{body}");
        }
    };
    section("Your task:", input.task);
    let skills: Vec<_> =
        input.prepared.skills.iter().map(|(name, about)| format!("- {name}: {}", one_line(about))).collect();
    section("Skills (call load_skill before you use one):", &skills.join("\n"));
    if let Some(schema) = input.schema {
        section("Your final answer must be only a JSON value that matches this JSON Schema:", schema.text());
    }
    text
}

/// The messages after the system one.
pub struct Transcript {
    pub messages: Vec<Message>,
    /// How many of them are earlier turns. The current message comes next.
    earlier: usize,
}

impl Transcript {
    pub fn new(context: &RunContext, notes: &[Arc<str>]) -> Self {
        let current = if context.message.trim().is_empty() { NO_MESSAGE.into() } else { context.message.clone() };
        let rest = [current].into_iter().chain(notes.iter().cloned()).map(Message::User);
        Self {
            messages: context.conversation.iter().cloned().chain(rest).collect(),
            earlier: context.conversation.len(),
        }
    }

    /// Puts what shows the files after the current message.
    pub fn show_files(&mut self, messages: Vec<Message>) {
        let after = self.earlier + 1;
        self.messages.splice(after..after, messages);
    }

    /// Drops the earlier turns but for a short last one, and cuts long notes and results. False if nothing changed.
    pub fn shorten(&mut self) -> bool {
        let is_short = |message: &Message| match message {
            Message::User(text) | Message::Assistant(text) => text.len() <= SHORTENED_CHARS,
            Message::Exchange { .. } | Message::Image(_) => false,
        };
        let last_turn = self.messages[..self.earlier].iter().rposition(|message| matches!(message, Message::User(_)));
        let dropped = last_turn
            .filter(|&start| start > 0 && self.messages[start..self.earlier].iter().all(is_short))
            .unwrap_or(self.earlier);
        self.messages.drain(..dropped);
        self.earlier -= dropped;
        let mut changed = dropped > 0;
        let mut cut = |text: &str| {
            let long = text.chars().nth(SHORTENED_CHARS).is_some();
            changed |= long;
            long.then(|| shorten(text, SHORTENED_CHARS))
        };
        for message in &mut self.messages[self.earlier + 1..] {
            match message {
                Message::User(text) | Message::Assistant(text) => {
                    if let Some(short) = cut(text) {
                        *text = short.into();
                    }
                }
                Message::Image(_) => {}
                Message::Exchange { results, .. } => {
                    for result in results {
                        if let Some(start) = cut(result) {
                            *result = serde_json::json!({"truncated": true, "start": start}).to_string();
                        }
                    }
                }
            }
        }
        changed
    }
}

/// The newest whole turns that fit `max_bytes`.
pub fn conversation(utterances: Vec<Utterance>, max_bytes: usize) -> Vec<Message> {
    let (mut size, mut start) = (0, utterances.len());
    for (index, utterance) in utterances.iter().enumerate().rev() {
        let (Utterance::User(text) | Utterance::Assistant(text)) = utterance;
        size += text.len();
        if size > max_bytes {
            break;
        }
        if index == 0 || matches!(utterance, Utterance::User(_)) {
            start = index;
        }
    }
    let message = |utterance| match utterance {
        Utterance::User(text) if text.trim().is_empty() => Some(Message::User(NO_MESSAGE.into())),
        Utterance::User(text) => Some(Message::User(text.into())),
        Utterance::Assistant(text) => (!text.trim().is_empty()).then(|| Message::Assistant(text.into())),
    };
    utterances.into_iter().skip(start).filter_map(message).collect()
}
