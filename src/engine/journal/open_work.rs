//! Where a run stands: what is open, what it awaits and what it has used. It follows from the entries alone.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Bound,
    sync::Arc,
};

use super::{Messages, tally::Tally, turn_log::TurnLog};
use crate::{
    base::{Tokens, Usage},
    engine::format::{Answer, Awaited, Entry, Execution, Fact, Item, Warning},
};

const MAX_WARNINGS_KEPT: usize = 20;

#[derive(Default)]
pub struct OpenWork {
    pub last_sequence: u64,
    pub(super) began: u64,
    pub(super) turn_log: TurnLog,
    pub(super) tally: Tally,
    /// Boxed, since a map keeps room for eleven.
    pub(super) open: BTreeMap<String, Box<OpenExecution>>,
    pub(super) total: Tokens,
    usage: BTreeMap<String, Usage>,
    /// The event of each call that awaits the caller.
    waiting: BTreeMap<(String, Awaited), Arc<Entry>>,
    /// Those that no longer do, with the answer until the call has its result.
    settled: BTreeMap<(String, Awaited), Option<Answer>>,
    pub messages: Messages,
    pub(super) subteams: u32,
    /// The first few, for the run's last event.
    pub warnings: Vec<Warning>,
    /// Every warning so far, with its execution's path.
    pub(super) warned: HashSet<(String, Warning)>,
}

pub(super) struct OpenExecution {
    pub execution: Arc<Execution>,
    pub calls: BTreeSet<String>,
    /// Deltas after this sequence belong to a reply that is not finished.
    pub settled_after: u64,
    /// Deltas after this sequence include those of the last finished reply.
    pub replied_after: u64,
}

/// The questions that awaited the caller at one point of a run.
pub struct OpenQuestions {
    pub at_sequence: u64,
    /// The events that put them.
    pub events: Vec<Arc<Entry>>,
}

impl OpenWork {
    pub fn apply_stored(&mut self, item: &Item) {
        match item {
            Item::Entry(entry) => self.apply(entry),
            Item::Skipped { sequence } => self.last_sequence = self.last_sequence.max(*sequence),
        }
    }

    pub fn apply(&mut self, entry: &Arc<Entry>) {
        self.last_sequence = self.last_sequence.max(entry.sequence);
        let facts = if let Fact::Reused(steps) = &entry.fact { steps } else { std::slice::from_ref(&entry.fact) };
        for fact in facts {
            self.turn_log.apply(entry, fact);
            self.tally.apply(entry, fact);
        }
        self.messages.apply(&entry.fact);
        match &entry.fact {
            Fact::RunStarted { .. } => self.began = entry.time,
            Fact::Subteam(_) => self.subteams += 1,
            Fact::Answer { call_id, answer } => self.take_answer(call_id, answer.clone()),
            Fact::Received { message, answers: Some(call_id) } => {
                let json = serde_json::Value::from(&*message.text).to_string();
                self.take_answer(call_id, Answer::Result { json, is_error: false });
            }
            _ => {}
        }
        if let Fact::Warning(warning) = &entry.fact {
            let path = entry.execution.as_ref().map(|execution| execution.path.clone()).unwrap_or_default();
            self.warned.insert((path, Warning::clone(warning)));
            if self.warnings.len() < MAX_WARNINGS_KEPT {
                self.warnings.push(Warning::clone(warning));
            }
        }
        let Some(execution) = &entry.execution else { return };
        match &entry.fact {
            Fact::NodeStarted { .. } => {
                let mark = entry.sequence;
                let open = OpenExecution {
                    execution: execution.clone(),
                    calls: BTreeSet::new(),
                    settled_after: mark,
                    replied_after: mark,
                };
                self.open.insert(execution.path.clone(), Box::new(open));
            }
            Fact::NodeFinished { .. } => {
                self.open.remove(&execution.path);
            }
            Fact::Used { model, tokens } => {
                self.total.add(tokens);
                self.usage.entry(execution.path.clone()).or_default().add(model, tokens);
            }
            Fact::Reply(_) => {
                if let Some(open) = self.open.get_mut(&execution.path) {
                    open.replied_after = open.settled_after;
                    open.settled_after = self.last_sequence;
                }
            }
            Fact::ApprovalRequest(call) => self.open_call(entry, execution, &call.id, Some(Awaited::Decision)),
            Fact::ToolCall { call, client } => {
                self.open_call(entry, execution, &call.id, client.then_some(Awaited::Result))
            }
            Fact::Question(question) => self.open_call(entry, execution, &question.call_id, Some(Awaited::Result)),
            Fact::ToolResult { call_id, .. } => self.close_call(execution, call_id),
            _ => {}
        }
    }

    fn open_call(&mut self, entry: &Arc<Entry>, execution: &Execution, call_id: &str, awaited: Option<Awaited>) {
        if let Some(open) = self.open.get_mut(&execution.path) {
            open.calls.insert(call_id.to_owned());
        }
        if let Some(awaited) = awaited {
            self.waiting.insert((call_id.to_owned(), awaited), entry.clone());
        }
    }

    fn take_answer(&mut self, call_id: &str, answer: Answer) {
        let key = (call_id.to_owned(), answer.awaited());
        self.waiting.remove(&key);
        self.settled.insert(key, Some(answer));
    }

    fn close_call(&mut self, execution: &Execution, call_id: &str) {
        if let Some(open) = self.open.get_mut(&execution.path) {
            open.calls.remove(call_id);
        }
        for awaited in [Awaited::Result, Awaited::Decision] {
            let key = (call_id.to_owned(), awaited);
            if self.waiting.remove(&key).is_some() || self.settled.contains_key(&key) {
                self.settled.insert(key, None);
            }
        }
    }

    /// How many requests to models an execution has made, without those inside it.
    pub(super) fn own_calls(&self, execution: &Execution) -> u32 {
        self.usage.get(&execution.path).map_or(0, |usage| usage.total().calls)
    }

    /// Whether the question still awaits its answer, or `None` if it was never put.
    pub fn awaits(&self, call_id: &str, awaited: Awaited) -> Option<bool> {
        let key = (call_id.to_owned(), awaited);
        let is_waiting = self.waiting.contains_key(&key);
        (is_waiting || self.settled.contains_key(&key)).then_some(is_waiting)
    }

    pub(super) fn answer(&self, call_id: &str, awaited: Awaited) -> Option<Answer> {
        self.settled.get(&(call_id.to_owned(), awaited))?.clone()
    }

    /// The id and the event of each call that awaits the caller.
    pub fn waiting(&self) -> impl Iterator<Item = (&str, &Arc<Entry>)> {
        self.waiting.iter().map(|((call_id, _), entry)| (call_id.as_str(), entry))
    }

    /// The id of the call whose question to the user has waited longest.
    pub fn oldest_user_question(&self) -> Option<&str> {
        let questions = self.waiting().filter(|(_, event)| matches!(event.fact, Fact::Question(_)));
        questions.min_by_key(|(_, event)| event.sequence).map(|(call_id, _)| call_id)
    }

    pub fn open_questions(&self) -> OpenQuestions {
        let events = self.waiting().map(|(_, event)| event.clone()).collect();
        OpenQuestions { at_sequence: self.last_sequence, events }
    }

    /// What an execution and those inside it have used, or the whole run for `None`.
    pub fn usage(&self, execution: Option<&Execution>) -> Usage {
        let own = execution.and_then(|execution| self.usage.get(&execution.path));
        let mut sum = Usage::default();
        for (model, tokens) in inside(&self.usage, execution).chain(own).flat_map(Usage::by_model) {
            sum.add(model, tokens);
        }
        sum
    }
}

/// The values for the executions inside `execution`, outermost first, or all of them for `None`.
pub(super) fn inside<'a, T>(
    by_path: &'a BTreeMap<String, T>,
    execution: Option<&Execution>,
) -> impl Iterator<Item = &'a T> {
    let prefix = execution.map_or(String::new(), |execution| format!("{}/", execution.path));
    by_path
        .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
        .take_while(move |(path, _)| path.starts_with(&prefix))
        .map(|(_, value)| value)
}
