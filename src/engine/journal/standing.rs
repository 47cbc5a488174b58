//! Where a run stands: what is open, what it awaits and what it has used. It follows from the entries alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use crate::{
    base::{Tokens, Usage},
    engine::format::{Answer, Entry, Fact, Place, Question},
};

#[derive(Default)]
pub struct Standing {
    pub last_sequence: u64,
    pub(super) open: BTreeMap<String, OpenExecution>,
    pub(super) total: Tokens,
    usage: BTreeMap<String, Usage>,
    asked: BTreeMap<(String, Question), Asked>,
}

pub(super) struct OpenExecution {
    pub place: Arc<Place>,
    pub calls: BTreeSet<String>,
    /// Deltas after this sequence belong to a reply that is not finished.
    pub settled_after: u64,
    /// Deltas after this sequence include those of the last finished reply.
    pub replied_after: u64,
}

enum Asked {
    Waiting(Arc<Entry>),
    Answered(Answer),
    Closed,
}

impl Standing {
    pub fn apply(&mut self, entry: &Arc<Entry>) {
        self.last_sequence = self.last_sequence.max(entry.sequence);
        if let Fact::Answer { call_id, answer } = &entry.fact {
            self.asked.insert((call_id.clone(), answer.question()), Asked::Answered(answer.clone()));
        }
        let Some(place) = &entry.place else { return };
        match &entry.fact {
            Fact::NodeStarted { .. } => {
                let mark = entry.sequence;
                let open = OpenExecution {
                    place: place.clone(),
                    calls: BTreeSet::new(),
                    settled_after: mark,
                    replied_after: mark,
                };
                self.open.insert(place.execution.clone(), open);
            }
            Fact::NodeFinished { .. } => drop(self.open.remove(&place.execution)),
            Fact::Spent { model, tokens } => {
                self.total.add(tokens);
                self.usage.entry(place.execution.clone()).or_default().add(model, tokens);
            }
            Fact::Reply(_) => {
                if let Some(open) = self.open.get_mut(&place.execution) {
                    open.replied_after = std::mem::replace(&mut open.settled_after, self.last_sequence);
                }
            }
            Fact::ApprovalRequest(call) => self.open_call(entry, place, &call.id, Some(Question::Decision)),
            Fact::ToolCall { call, client } => {
                self.open_call(entry, place, &call.id, client.then_some(Question::Result))
            }
            Fact::ToolResult { call_id, .. } => self.close_call(place, call_id),
            _ => {}
        }
    }

    fn open_call(&mut self, entry: &Arc<Entry>, place: &Place, call_id: &str, question: Option<Question>) {
        if let Some(open) = self.open.get_mut(&place.execution) {
            open.calls.insert(call_id.to_owned());
        }
        if let Some(question) = question {
            self.asked.insert((call_id.to_owned(), question), Asked::Waiting(entry.clone()));
        }
    }

    fn close_call(&mut self, place: &Place, call_id: &str) {
        if let Some(open) = self.open.get_mut(&place.execution) {
            open.calls.remove(call_id);
        }
        for question in [Question::Result, Question::Decision] {
            if let Some(asked) = self.asked.get_mut(&(call_id.to_owned(), question)) {
                *asked = Asked::Closed;
            }
        }
    }

    /// Whether the question still awaits its answer, or `None` if it was never put.
    pub fn awaits(&self, call_id: &str, question: Question) -> Option<bool> {
        self.asked.get(&(call_id.to_owned(), question)).map(|asked| matches!(asked, Asked::Waiting(_)))
    }

    pub(super) fn answer(&self, call_id: &str, question: Question) -> Option<Answer> {
        match self.asked.get(&(call_id.to_owned(), question)) {
            Some(Asked::Answered(answer)) => Some(answer.clone()),
            _ => None,
        }
    }

    /// The id and the event of each call that awaits the caller.
    pub fn waiting(&self) -> impl Iterator<Item = (&str, &Arc<Entry>)> {
        self.asked.iter().filter_map(|((call_id, _), asked)| match asked {
            Asked::Waiting(entry) => Some((call_id.as_str(), entry)),
            _ => None,
        })
    }

    /// What an execution and those inside it have used, or the whole run for `None`.
    pub fn usage(&self, place: Option<&Place>) -> Usage {
        let own = place.and_then(|place| self.usage.get(&place.execution));
        let mut sum = Usage::default();
        for (model, tokens) in inside(&self.usage, place).chain(own).flat_map(|usage| &usage.0) {
            sum.add(model, tokens);
        }
        sum
    }
}

/// The values for the executions inside `place`, outermost first, or all of them for `None`.
pub(super) fn inside<'a, T>(
    by_execution: &'a BTreeMap<String, T>,
    place: Option<&Place>,
) -> impl Iterator<Item = &'a T> {
    let prefix = place.map_or(String::new(), |place| format!("{}/", place.execution));
    by_execution
        .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
        .take_while(move |(execution, _)| execution.starts_with(&prefix))
        .map(|(_, value)| value)
}
