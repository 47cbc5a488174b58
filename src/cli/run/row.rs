//! One node's line in the tree: its state, time, tokens, cost and what it is doing.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use console::{Alignment, Style, pad_str, truncate_str};

use crate::{
    api::wire::{NodeFinished, NodeState, run_handoff_response::Event},
    base::{Tokens, dollars, shorten},
    cli::terminal::one_line,
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const SHOWN_CALLS: usize = 3;

const TIME_WIDTH: usize = 8;
const TOKENS_WIDTH: usize = 11;
const COST_WIDTH: usize = 11;
/// Labels are cut to this before the tokens make way.
const SHORT_LABEL: usize = 32;

pub struct Columns {
    label: usize,
    has_tokens: bool,
    has_cost: bool,
}

impl Columns {
    pub fn fit(widest_label: usize, width: usize, is_priced: bool) -> Self {
        let fits = |figures: usize| widest_label.min(SHORT_LABEL) + figures <= width;
        let has_cost = is_priced && fits(TIME_WIDTH + COST_WIDTH);
        let figures = TIME_WIDTH + if has_cost { COST_WIDTH } else { 0 };
        let has_tokens = fits(figures + TOKENS_WIDTH);
        let figures = figures + if has_tokens { TOKENS_WIDTH } else { 0 };
        Self { label: widest_label.min(width.saturating_sub(figures).max(width / 2)), has_tokens, has_cost }
    }
}

#[derive(Default)]
pub struct Row {
    pub stem: String,
    pub id: String,
    /// The type of a container, and empty for an LLM node.
    pub container: &'static str,
    pub is_delegate: bool,
    /// Of a map, the child whose end is that of an item.
    pub last_step: Option<String>,
    items: Option<Items>,
    pub state: State,
    starts: u32,
    /// Those of the starts that a fork has from its original.
    reused: u32,
    /// Several run at once in a map, or as delegates.
    running: u32,
    /// While any of them ran.
    spent: Duration,
    pub used: Tokens,
    /// What to show of the calls that have no result yet, by id.
    calls: BTreeMap<String, String>,
    remark: String,
    /// The cause of the latest failure, which the success of another item, task or round must not hide.
    failure: Option<String>,
    /// The count of events when it last started or finished.
    pub changed: u64,
}

#[derive(Default)]
struct Items {
    all: u64,
    completed: u64,
    failed: u64,
}

#[derive(Clone, Copy, Default)]
pub enum State {
    #[default]
    Waiting,
    /// By this machine's clock and by the server's.
    Running(Instant, Option<SystemTime>),
    Ended(NodeState),
}

impl Row {
    pub fn new(id: &str) -> Self {
        Self { id: one_line(id), ..Self::default() }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, State::Running(..))
    }

    pub fn is_map(&self) -> bool {
        self.last_step.is_some()
    }

    pub fn observe(&mut self, event: &Event, time: Option<SystemTime>, events: u64) {
        match event {
            Event::NodeStarted(started) => {
                self.reused += u32::from(started.reused);
                if self.running == 0 {
                    self.state = State::Running(Instant::now(), time);
                }
                (self.starts, self.running, self.changed) = (self.starts + 1, self.running + 1, events);
                self.remark.clear();
            }
            Event::MapStarted(map) => self.items.get_or_insert_default().all += u64::from(map.item_count),
            Event::TextDelta(_) | Event::ReasoningDelta(_) => self.remark.clear(),
            Event::NodeRetrying(retry) => self.remark = remark(&format!("retrying: {}", retry.reason)),
            Event::MessageDelivered(_) => self.remark = "read a message".to_owned(),
            Event::ToolCall(call) => self.note_call(&call.call_id, &call.name),
            Event::ApprovalRequest(call) => self.note_call(&call.call_id, &format!("{} (needs approval)", call.name)),
            Event::Question(question) => self.note_call(&question.call_id, &format!("asks: {}", question.text)),
            Event::ToolResult(result) => drop(self.calls.remove(&result.call_id)),
            // A node that a later round passes over keeps what it did before.
            Event::NodeFinished(finished) if finished.state() == NodeState::Skipped && self.starts > 0 => {}
            Event::NodeFinished(finished) => {
                self.changed = events;
                self.finish(finished, time);
            }
            _ => {}
        }
    }

    /// Notes the end of a node that ran directly inside this one.
    pub fn count_step(&mut self, node: &str, state: NodeState) {
        match (&mut self.items, state) {
            (Some(items), NodeState::Completed) if self.last_step.as_deref() == Some(node) => items.completed += 1,
            (Some(items), NodeState::Failed) => items.failed += 1,
            _ => {}
        }
    }

    fn finish(&mut self, finished: &NodeFinished, time: Option<SystemTime>) {
        self.used.add(&used_by(finished));
        if finished.state() == NodeState::Failed {
            let cause = finished.error.as_ref().filter(|_| self.container.is_empty());
            self.failure = Some(cause.map_or_else(|| "failed".to_owned(), |error| remark(&error.message)));
        }
        self.running = self.running.saturating_sub(1);
        if self.running > 0 {
            return;
        }
        if let State::Running(since, began) = self.state {
            let measured = time.zip(began).and_then(|(ended, began)| ended.duration_since(began).ok());
            self.spent = self.spent.saturating_add(measured.unwrap_or_else(|| since.elapsed()));
        }
        self.calls.clear();
        (self.state, self.remark) = match (self.failure.clone(), finished.state()) {
            (Some(cause), _) => (State::Ended(NodeState::Failed), cause),
            (None, NodeState::Completed) => (State::Ended(NodeState::Completed), String::new()),
            (None, state) => (State::Ended(state), state_name(state).to_owned()),
        };
    }

    fn note_call(&mut self, call_id: &str, shown: &str) {
        self.calls.insert(call_id.to_owned(), remark(shown));
        self.remark.clear();
    }

    pub fn label(&self, live: bool) -> String {
        let plain = Style::new().for_stderr();
        let mark = match self.state {
            State::Waiting => plain.dim().apply_to("○"),
            State::Running(since, _) if live => {
                plain.cyan().apply_to(SPINNER[since.elapsed().subsec_millis() as usize / 100])
            }
            State::Running(..) => plain.yellow().apply_to("?"),
            State::Ended(NodeState::Completed) => plain.green().apply_to("✓"),
            State::Ended(NodeState::Failed) => plain.red().apply_to("✗"),
            State::Ended(NodeState::Cancelled) => plain.yellow().apply_to("■"),
            State::Ended(_) => plain.dim().apply_to("–"),
        };
        let kinds = [self.container, if self.is_delegate { "delegate" } else { "" }];
        let kinds: String = kinds.iter().filter(|kind| !kind.is_empty()).map(|kind| dim(&format!(" {kind}"))).collect();
        format!("{}{mark} {}{kinds}", dim(&self.stem), self.id)
    }

    pub fn line(&self, columns: &Columns, live: bool) -> String {
        let label = self.label(live);
        let label =
            pad_str(&truncate_str(&label, columns.label, "…"), columns.label, Alignment::Left, None).into_owned();
        let time = match self.state {
            State::Running(since, _) => seconds(self.spent.saturating_add(since.elapsed())),
            _ if self.starts == 0 => String::new(),
            _ => seconds(self.spent),
        };
        let count = self.used.input.saturating_add(self.used.output);
        let tokens = if count == 0 { String::new() } else { format!("{} tok", tokens(count)) };
        let cost = self.used.cost_micros.map(dollars).unwrap_or_default();
        let cost = if columns.has_cost { format!("{cost:>COST_WIDTH$}") } else { String::new() };
        let counts = [
            (self.starts > 1).then(|| format!("×{}", self.starts)),
            (self.reused > 0).then(|| {
                if self.reused == self.starts { "reused".to_owned() } else { format!("{} reused", self.reused) }
            }),
            (self.running > 1).then(|| format!("{} at once", self.running)),
            self.items.as_ref().map(|items| format!("{}/{} items", items.completed, items.all)),
            self.items.as_ref().filter(|items| items.failed > 0).map(|items| format!("{} failed", items.failed)),
        ];
        let calls = self.calls.values().take(SHOWN_CALLS).map(|shown| format!("→ {shown}"));
        let more_calls = (self.calls.len() > SHOWN_CALLS).then(|| format!("+{}", self.calls.len() - SHOWN_CALLS));
        let remarks = counts.into_iter().flatten().chain(calls).chain(more_calls).chain([self.remark.clone()]);
        let remarks: Vec<_> = remarks.collect();
        let tokens = if columns.has_tokens { format!("{tokens:>TOKENS_WIDTH$}") } else { String::new() };
        format!("{label}{time:>TIME_WIDTH$}{tokens}{cost}  {}", remarks.join("  ")).trim_end().to_owned()
    }
}

/// What a node and those inside it used.
pub fn used_by(finished: &NodeFinished) -> Tokens {
    finished.usage.as_ref().map_or_else(Tokens::default, |usage| Tokens {
        calls: usage.model_calls,
        input: usage.input_tokens,
        output: usage.output_tokens,
        cost_micros: usage.cost_micros,
        ..Tokens::default()
    })
}

fn remark(text: &str) -> String {
    one_line(&shorten(text, 300))
}

pub fn dim(text: &str) -> String {
    Style::new().for_stderr().dim().apply_to(text).to_string()
}

pub fn state_name(state: NodeState) -> &'static str {
    match state {
        NodeState::Completed => "completed",
        NodeState::Failed => "failed",
        NodeState::Cancelled => "cancelled",
        NodeState::Skipped => "skipped",
        NodeState::Unspecified => "ended",
    }
}

pub fn seconds(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}

pub fn tokens(count: u64) -> String {
    match count {
        0..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}
