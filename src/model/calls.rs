//! Joins the pieces of tool calls. Providers omit, repeat and reuse `index` and `id`, so neither is trusted alone.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Call, decode_arguments,
    fault::{Fault, Kind},
};
use crate::base::ToolSpec;

const MAX_CALLS: usize = 256;

pub struct Piece<'a> {
    pub index: Option<u64>,
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    pub extra_content: Option<Value>,
}

#[derive(Default)]
pub struct Calls(Vec<Draft>);

#[derive(Default)]
struct Draft {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Where the latest piece of the arguments starts.
    latest: usize,
    /// Whether some piece did not begin with the one before it, as each does from a server that resends all so far.
    is_incremental: bool,
    extra_content: Option<Value>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the number of bytes that were kept.
    pub fn push(&mut self, piece: Piece<'_>) -> Result<usize, Fault> {
        let position = match self.continued_by(&piece) {
            Some(position) => position,
            // A placeholder, which some servers put in every chunk.
            None if [piece.id, piece.name, piece.arguments] == [""; 3] => return Ok(0),
            None if self.0.len() == MAX_CALLS => {
                let words = format!("the reply has more than {MAX_CALLS} tool calls");
                return Err(Fault::new(Kind::Lasting, "reply_too_large", words));
            }
            None => {
                self.0.push(Draft { index: piece.index, ..Draft::default() });
                self.0.len() - 1
            }
        };
        Ok(self.0[position].add(piece))
    }

    fn continued_by(&self, piece: &Piece<'_>) -> Option<usize> {
        let at_index = |draft: &Draft| piece.index.is_none() || draft.index == piece.index;
        let has_id = |draft: &Draft| !piece.id.is_empty() && draft.id == piece.id;
        let found = (self.0.iter().rposition(|draft| at_index(draft) && has_id(draft)))
            .or_else(|| self.0.iter().rposition(at_index))
            // With no name and no id of its own, a piece cannot be a new call, whatever its index.
            .or_else(|| self.0.iter().rposition(|draft| piece.name.is_empty() && has_id(draft)))
            .or_else(|| self.0.len().checked_sub(1).filter(|last| piece.is_bare() && !self.0[*last].is_whole()));
        found.filter(|position| !self.0[*position].is_ended_by(piece))
    }

    pub fn finish(self, tools: &[&ToolSpec]) -> Vec<Call> {
        let mut calls: Vec<Call> = Vec::new();
        for draft in self.0 {
            let call = draft.finish(tools);
            let repeats = |earlier: &Call| {
                !call.id.is_empty()
                    && (&earlier.id, &earlier.name, &earlier.arguments) == (&call.id, &call.name, &call.arguments)
            };
            if !calls.iter().any(repeats) {
                calls.push(call);
            }
        }
        calls
    }
}

impl Piece<'_> {
    fn is_bare(&self) -> bool {
        self.id.is_empty() && self.name.is_empty()
    }
}

impl Draft {
    fn is_ended_by(&self, piece: &Piece<'_>) -> bool {
        let is_named = !piece.name.is_empty() && !self.name.is_empty();
        let opens_object = piece.arguments.trim_start().starts_with('{');
        if !piece.id.is_empty() && !self.id.is_empty() && piece.id != self.id {
            // Some servers make up an id for every piece.
            return match is_named {
                true => opens_object || piece.arguments.is_empty() || piece.name != self.name,
                false => opens_object && self.is_whole(),
            };
        }
        // A server that gives ids would have given a new call one.
        if !is_named || (piece.id.is_empty() && !self.id.is_empty() && piece.index.is_some()) {
            return false;
        }
        match piece.name == self.name {
            // An empty object is often a placeholder for the arguments that follow.
            true => opens_object && self.arguments != "{}" && self.is_whole(),
            false => piece.index.is_none() || self.is_whole(),
        }
    }

    fn is_whole(&self) -> bool {
        self.arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn add(&mut self, piece: Piece<'_>) -> usize {
        let mut kept = piece.arguments.len();
        for (field, value) in [(&mut self.id, piece.id), (&mut self.name, piece.name)] {
            if field.is_empty() {
                *field += value;
                kept += value.len();
            }
        }
        if self.extra_content.is_none() {
            kept += piece.extra_content.as_ref().map_or(0, |extra| extra.to_string().len());
            self.extra_content = piece.extra_content;
        }
        if !piece.arguments.is_empty() {
            self.is_incremental |= !piece.arguments.starts_with(&self.arguments[self.latest..]);
            self.latest = self.arguments.len();
            self.arguments += piece.arguments;
        }
        kept
    }

    fn finish(self, tools: &[&ToolSpec]) -> Call {
        // Some models leak their chat format into the name, as in `functions.add` or `add<|channel|>`.
        let bare = self.name.trim().trim_start_matches("functions.").split("<|").next().unwrap_or_default();
        let tool = tools.iter().find(|tool| tool.name == bare);
        let decode = |text: &str| decode_arguments(text, tool.map(|tool| &tool.parameters));
        let mut arguments = decode(&self.arguments);
        // Pieces such as `{"a":` and `{"a":1}` could also be a nested object that was cut short, so this comes second.
        if arguments.is_err() && !self.is_incremental {
            arguments = decode(&self.arguments[self.latest..]).or(arguments);
        }
        let name = tool.map_or(self.name, |tool| tool.name.clone());
        Call { name, arguments, id: self.id, extra_content: self.extra_content }
    }
}
