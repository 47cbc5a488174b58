//! Changes to a request that some models insist on and others refuse. A model's own complaint selects them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// Leave `stream_options` out, and so perhaps get no usage.
    NoStreamOptions,
    /// Name the token limit `max_completion_tokens`.
    CompletionTokens,
    /// Give every assistant message a `reasoning_content`, if only an empty one.
    AlwaysReasoning,
    /// Send no reasoning back.
    NoEcho,
    /// Mark calls that have no thought signature as another model's.
    SignCalls,
    /// Put the system prompt in the first user message.
    NoSystemRole,
    /// Leave `response_format` out, and state the reply's schema in the prompt.
    NoResponseFormat,
    /// Send a note in place of each image.
    NoImages,
    /// Leave `read_file` out if it is the only tool. The server adds it unasked, so a node must work without it.
    NoTools,
}

/// Each quirk, with the subjects of a complaint that calls for it, and words of which it must also have one.
const COMPLAINTS: [(Quirk, &[&str], &[&str]); 8] = [
    (Quirk::NoStreamOptions, &["stream_options", "include_usage"], &[]),
    (Quirk::CompletionTokens, &["max_completion_tokens"], &[]),
    (Quirk::AlwaysReasoning, &["reasoning_content"], &["missing", "passed back", "required"]),
    (Quirk::NoEcho, &["reasoning", "encrypted_content"], &[]),
    (Quirk::SignCalls, &["thought_signature", "thought signature"], &[]),
    (Quirk::NoSystemRole, &["system"], &["not supported", "unsupported", "not support"]),
    (Quirk::NoResponseFormat, &["response_format", "response format", "schema", "structured output", "grammar"], &[]),
    (Quirk::NoTools, &["tool", "function call"], &["not supported", "unsupported", "not support", "enable"]),
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks(u16);

impl Quirks {
    pub fn has(self, quirk: Quirk) -> bool {
        self.with(quirk) == self
    }

    pub fn with(self, quirk: Quirk) -> Self {
        Self(self.0 | 1 << quirk as u8)
    }

    pub fn without(self, quirk: Quirk) -> Self {
        Self(self.0 & !(1 << quirk as u8))
    }

    /// These quirks with one more, in each way that might satisfy a provider's complaint.
    pub fn remedies(self, complaint: &str) -> impl Iterator<Item = Self> {
        let complaint = complaint.to_lowercase();
        let says = move |words: &[&str]| words.is_empty() || words.iter().any(|word| complaint.contains(word));
        let called_for = COMPLAINTS.into_iter().filter(move |(_, subjects, words)| says(subjects) && says(words));
        called_for.map(move |(quirk, ..)| self.with(quirk)).filter(move |quirks| *quirks != self)
    }
}
