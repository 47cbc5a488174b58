//! Builds a reply from its chunks, and passes its text on as it comes.

use serde_json::{Map, Value, value::RawValue};

use super::{
    CutOff, Observer, Reply,
    calls::{self, Calls},
    chunk::{self, CallPiece, Choice, Chunk, Delta, Part, Strings},
    fault::{Fault, Kind},
    message::Echo,
    think::{Piece, ThinkSplitter},
};
use crate::base::{Tokens, ToolSpec, shorten};

const TOKEN_LIMIT: [&str; 4] = ["length", "max_tokens", "model_length", "model_context_window_exceeded"];
const FILTERED: [&str; 6] = ["content_filter", "sensitive", "safety", "recitation", "prohibited", "blocklist"];
const BROKEN: [&str; 5] = ["error", "abort", "insufficient", "malformed", "timeout"];

pub struct Assembly<'a> {
    /// The most bytes of text, reasoning and calls.
    pub limit: usize,
    pub tokens: Option<Tokens>,
    pub finish_reason: Option<String>,
    /// Nothing more belongs to the reply.
    pub done: bool,
    output: Output<'a>,
    /// The bytes of text, reasoning and calls so far.
    pub size: usize,
    strings: Strings,
    think: ThinkSplitter,
    calls: Calls,
    echoed: Map<String, Value>,
    /// What came after the last choice and is no part of a reply. With no finish reason, it explains a failure.
    stray: Option<String>,
    has_choices: bool,
}

struct Output<'a> {
    observer: &'a mut dyn Observer,
    text: String,
}

impl Output<'_> {
    fn emit(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Text("") | Piece::Reasoning("") => {}
            Piece::Text(text) => {
                self.text += text;
                self.observer.text(text);
            }
            Piece::Reasoning(text) => self.observer.reasoning(text),
        }
    }
}

impl<'a> Assembly<'a> {
    pub fn new(observer: &'a mut dyn Observer, limit: usize) -> Self {
        Self {
            limit,
            tokens: None,
            finish_reason: None,
            done: false,
            output: Output { observer, text: String::new() },
            size: 0,
            strings: Strings::default(),
            think: ThinkSplitter::default(),
            calls: Calls::default(),
            echoed: Map::new(),
            stray: None,
            has_choices: false,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    /// Takes one event's data, which is several chunks if the server put no blank lines between them.
    pub fn push(&mut self, data: &str) -> Result<(), Fault> {
        let mut rest = data;
        loop {
            // Words such as "ping", or a second "data:" from a gateway, may come before a chunk or in its place.
            let (words, json) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
            self.done |= words.contains("[DONE]");
            if self.done {
                return Ok(());
            }
            let mut chunks = serde_json::Deserializer::from_str(json).into_iter::<Chunk<'_>>();
            match chunks.next() {
                Some(Ok(chunk)) => self.chunk(chunk, &json[..chunks.byte_offset()])?,
                // Only usage can have been lost.
                Some(Err(error)) if error.is_eof() && self.is_complete() => return Ok(()),
                Some(Err(error)) if error.is_eof() => return Err(Fault::incomplete()),
                Some(Err(error)) => return Err(Fault::malformed(error)),
                None if words.trim().is_empty() => return Ok(()),
                None => {
                    self.stray = Some(words.to_owned());
                    return Ok(());
                }
            }
            rest = &json[chunks.byte_offset()..];
        }
    }

    fn chunk(&mut self, chunk: Chunk<'_>, json: &str) -> Result<(), Fault> {
        let usage = chunk.usage.or(chunk.x_groq.and_then(|extension| extension.usage));
        let choices = chunk.choices.as_deref().unwrap_or_default();
        for usage in choices.iter().filter_map(|choice| choice.usage).chain(usage) {
            self.tokens = chunk::tokens(usage).or(self.tokens);
        }
        if chunk::is_error(chunk.error)
            || chunk::scalar(chunk.object) == "error"
            || choices.iter().any(|choice| chunk::is_error(choice.error))
        {
            return Err(Fault::reported(json));
        }
        if chunk.choices.is_none() && usage.is_none() {
            self.stray = Some(json.to_owned());
        }
        for choice in chunk.choices.into_iter().flatten() {
            self.choice(choice)?;
        }
        if self.size > self.limit { Err(Fault::too_large(self.limit)) } else { Ok(()) }
    }

    fn choice(&mut self, choice: Choice<'_>) -> Result<(), Fault> {
        (self.has_choices, self.stray) = (true, None);
        match (choice.delta, choice.message) {
            (Some(delta), _) => self.delta(delta)?,
            // After deltas, a message only repeats them.
            (None, Some(message)) if self.size == 0 => {
                self.delta(serde_json::from_str(message.get()).map_err(Fault::malformed)?)?;
                self.finish_reason = Some("stop".to_owned());
            }
            _ => {}
        }
        let reason = chunk::scalar(choice.finish_reason);
        // A closing "stop" does not undo an earlier "length".
        if !matches!(&*reason, "" | "null") && (reason != "stop" || self.finish_reason.is_none()) {
            self.finish_reason = Some(shorten(&reason, 64).to_lowercase());
        }
        Ok(())
    }

    fn delta(&mut self, delta: Delta<'_>) -> Result<(), Fault> {
        // A gateway may give the same reasoning under both names.
        for (field, raw) in [("reasoning_content", delta.reasoning_content), ("reasoning", delta.reasoning)] {
            if let Some(reasoning) = self.strings.decode(raw).map_err(Fault::malformed)? {
                self.keep(field, &reasoning);
                self.output.emit(Piece::Reasoning(&reasoning));
                if !reasoning.is_empty() {
                    break;
                }
            }
        }
        let encrypted = chunk::scalar(delta.encrypted_content);
        if !encrypted.is_empty() {
            self.keep("encrypted_content", &encrypted);
        }
        delta.reasoning_details.into_iter().flatten().for_each(|detail| self.keep_detail(detail));
        self.content(delta.content, false)?;
        self.content(delta.refusal, false)?;
        delta.tool_calls.into_iter().flatten().try_for_each(|piece| self.call_piece(piece))
    }

    fn content(&mut self, content: Option<&RawValue>, is_thinking: bool) -> Result<(), Fault> {
        if let Some(text) = self.strings.decode(content).map_err(Fault::malformed)? {
            self.size += text.len();
            match is_thinking {
                true => self.output.emit(Piece::Reasoning(&text)),
                false => self.think.push(&text, |piece| self.output.emit(piece)),
            }
        } else if let Some(content) = content {
            let json = content.get();
            // Some servers send a token that looks like a number as one.
            if !json.starts_with(['[', '{']) {
                self.size += json.len();
                self.think.push(json, |piece| self.output.emit(piece));
                return Ok(());
            }
            for part in serde_json::from_str::<Vec<Part<'_>>>(json).map_err(Fault::malformed)? {
                // Parts nest one level, which also bounds this recursion.
                self.content(part.thinking.filter(|_| !is_thinking), true)?;
                self.content(part.text.filter(|text| text.get().starts_with('"')), is_thinking)?;
            }
        }
        Ok(())
    }

    fn call_piece(&mut self, piece: CallPiece<'_>) -> Result<(), Fault> {
        let function = piece.function.unwrap_or_default();
        let text = self.strings.decode(function.arguments).map_err(Fault::malformed)?;
        let piece = calls::Piece {
            index: chunk::scalar(piece.index).parse().ok(),
            id: &chunk::scalar(piece.id),
            name: &chunk::scalar(function.name),
            arguments: text.as_deref().or(function.arguments.map(RawValue::get)).unwrap_or_default(),
            extra_content: piece.extra_content,
        };
        self.size += self.calls.push(piece)?;
        Ok(())
    }

    fn keep(&mut self, field: &str, text: &str) {
        self.size += text.len();
        match self.echoed.get_mut(field) {
            Some(Value::String(kept)) => *kept += text,
            _ => drop(self.echoed.insert(field.to_owned(), text.into())),
        }
    }

    /// OpenRouter's blocks of reasoning come in pieces, and their signatures hold only for the joined text.
    fn keep_detail(&mut self, detail: Map<String, Value>) {
        let Value::Array(details) = self.echoed.entry("reasoning_details").or_insert(Value::Array(Vec::new())) else {
            return;
        };
        let continues = |last: &&mut Map<String, Value>| {
            !detail.contains_key("data") && ["type", "index"].iter().all(|key| last.get(*key) == detail.get(*key))
        };
        let Some(last) = details.last_mut().and_then(Value::as_object_mut).filter(continues) else {
            let detail = Value::Object(detail);
            self.size += detail.to_string().len();
            return details.push(detail);
        };
        for (key, value) in detail {
            match (last.get_mut(&key), value) {
                (Some(Value::String(kept)), Value::String(text)) if key == "text" || key == "summary" => {
                    self.size += text.len();
                    *kept += &text;
                }
                (Some(kept), value) if *kept == value || value.is_null() || value == "" => {}
                (_, value) => {
                    self.size += key.len() + value.to_string().len();
                    last.insert(key, value);
                }
            }
        }
    }

    pub fn finish(mut self, model: &str, tools: &[&ToolSpec]) -> Result<Reply, Fault> {
        let is_whole = self.finish_reason.is_some() || (self.done && self.has_choices && self.stray.is_none());
        if !is_whole {
            return Err(self.stray.as_deref().map_or_else(Fault::incomplete, Fault::reported));
        }
        let reason = self.finish_reason.unwrap_or_default();
        for (kind, words) in [(Kind::Lasting, FILTERED.as_slice()), (Kind::Passing, &BROKEN)] {
            if words.iter().any(|word| reason.contains(word)) {
                return Err(Fault::new(kind, "stopped", format!("the provider stopped the reply: {reason}")));
            }
        }
        self.think.finish(|piece| self.output.emit(piece));
        let mut reply = Reply { text: self.output.text, ..Reply::default() };
        if TOKEN_LIMIT.contains(&reason.as_str()) {
            reply.cut_off = Some(if self.calls.is_empty() { CutOff::InText } else { CutOff::InCall });
        } else if !self.calls.is_empty() {
            reply.calls = self.calls.finish(tools);
            // The details hold the same words, with their signatures.
            if self.echoed.contains_key("reasoning_details") {
                self.echoed.remove("reasoning");
            }
            reply.echo = Some(Box::new(Echo { model: model.to_owned(), fields: self.echoed }));
        }
        Ok(reply)
    }
}
