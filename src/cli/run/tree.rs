//! A team's nodes as the events describe them, laid out to fit a terminal.

use std::{
    cmp::Reverse,
    collections::HashMap,
    time::{Duration, Instant, SystemTime},
};

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};

use crate::{
    blueprint::{Blueprint, NodeKind},
    cli::{
        outline::outline,
        terminal::{inert, one_line},
    },
    proto::{NodeState, RunHandoffResponse, run_handoff_response::Event},
    types::shorten,
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const TEXT_ROWS: usize = 5;
/// Enough of a node's text to fill those rows on a wide terminal.
const KEPT_BYTES: usize = 4096;
/// Among nodes that write at once, the view stays with one until it falls silent for this long.
const TURN: Duration = Duration::from_secs(1);
/// The time and the tokens.
const FIGURES_WIDTH: usize = 19;

#[derive(Default)]
pub struct Tree {
    rows: Vec<Row>,
    /// By agent and node id.
    positions: HashMap<(String, String), usize>,
    /// The row whose text is shown, and when it last wrote.
    speaker: Option<(usize, Instant)>,
    events: u64,
}

#[derive(Default)]
struct Row {
    stem: String,
    id: String,
    /// The type of a container, and empty for an LLM node.
    container: &'static str,
    state: State,
    starts: u32,
    spent: Duration,
    tokens: u64,
    /// The calls that have no result yet: the id, and what to show.
    calls: Vec<(String, String)>,
    remark: String,
    text: String,
    is_reasoning: bool,
    /// The count of events when it last started or finished.
    changed: u64,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Waiting,
    /// By this machine's clock and by the server's.
    Running(Instant, Option<SystemTime>),
    Ended(NodeState),
}

impl Tree {
    pub fn add_team(&mut self, team: &Blueprint) {
        for branch in outline(team) {
            let position = self.position(&team.name, &branch.node.id);
            let row = &mut self.rows[position];
            row.stem = branch.stem;
            if !matches!(branch.node.kind, NodeKind::Llm(_)) {
                row.container = branch.node.kind.type_name();
            }
        }
    }

    fn position(&mut self, agent: &str, node: &str) -> usize {
        *self.positions.entry((agent.to_owned(), node.to_owned())).or_insert_with(|| {
            self.rows.push(Row { id: one_line(node), ..Row::default() });
            self.rows.len() - 1
        })
    }

    pub fn observe(&mut self, response: &RunHandoffResponse) {
        let Some(event) = response.event.as_ref().filter(|_| !response.node.is_empty()) else { return };
        let position = self.position(&response.agent, &response.node);
        let time = response.time.and_then(|time| SystemTime::try_from(time).ok());
        self.events += 1;
        self.rows[position].observe(event, time, self.events);

        let has_floor = self.speaker.is_none_or(|(speaker, spoke)| {
            speaker == position || spoke.elapsed() > TURN || !self.rows[speaker].is_running()
        });
        if has_floor && matches!(event, Event::TextDelta(_) | Event::ReasoningDelta(_)) {
            self.speaker = Some((position, Instant::now()));
        }
    }

    /// At most `height` lines of at most `width` columns: the nodes, the latest text and `footer`.
    pub fn frame(&self, height: usize, width: usize, footer: &str) -> Vec<String> {
        let mut below = self.latest_text(TEXT_ROWS.min(height / 4), width);
        below.extend((height > 2).then(|| dim(footer)));
        let mut lines = self.nodes(height - below.len(), width, true);
        lines.extend(below);
        lines.iter().map(|line| truncate_str(line, width, "…").into_owned()).collect()
    }

    pub fn last_frame(&self, width: usize) -> Vec<String> {
        self.nodes(usize::MAX, width, false).iter().map(|line| truncate_str(line, width, "…").into_owned()).collect()
    }

    /// If not all fit, the last line counts the rest. Nodes at work stay, then failed ones, then the latest to change.
    fn nodes(&self, height: usize, width: usize, live: bool) -> Vec<String> {
        let mut shown: Vec<_> = (0..self.rows.len()).collect();
        let mut hidden = Vec::new();
        if shown.len() > height {
            shown.sort_by_key(|position| {
                let row = &self.rows[*position];
                let failed = matches!(row.state, State::Ended(NodeState::Failed));
                (!row.is_running(), !failed, Reverse(if row.is_running() { 0 } else { row.changed }))
            });
            hidden = shown.split_off((height - 1).max(1));
            shown.sort_unstable();
        }
        let widest = self.rows.iter().map(|row| measure_text_width(&row.label(true))).max().unwrap_or_default();
        let label_width = widest.min(width.saturating_sub(FIGURES_WIDTH).max(width / 2));
        let mut lines: Vec<_> =
            shown.iter().map(|position| self.rows[*position].line(label_width, widest, live)).collect();
        if !hidden.is_empty() && lines.len() < height {
            let count = |wanted: fn(State) -> bool| {
                hidden.iter().filter(|position| wanted(self.rows[**position].state)).count()
            };
            let counts = [
                (count(|state| matches!(state, State::Running(..))), "running"),
                (count(|state| matches!(state, State::Waiting)), "waiting"),
                (count(|state| matches!(state, State::Ended(_))), "ended"),
            ];
            let counts: Vec<_> = counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, state)| format!("{count} {state}"))
                .collect();
            lines.push(dim(&format!("… and {}", counts.join(", "))));
        }
        lines
    }

    /// The speaker's name, and its last `height` lines.
    fn latest_text(&self, height: usize, width: usize) -> Vec<String> {
        let speaker = self.speaker.map(|(position, _)| &self.rows[position]);
        let Some(row) = speaker.filter(|row| height > 0 && !row.text.trim().is_empty()) else { return Vec::new() };
        let mut lines = wrap(&inert(&row.text), width.saturating_sub(2));
        lines.drain(..lines.len().saturating_sub(height));
        let heading = dim(&format!("╭ {}{}", row.id, if row.is_reasoning { " (reasoning)" } else { "" }));
        [heading].into_iter().chain(lines.iter().map(|line| format!("{} {line}", dim("│")))).collect()
    }
}

impl Row {
    fn is_running(&self) -> bool {
        matches!(self.state, State::Running(..))
    }

    fn observe(&mut self, event: &Event, time: Option<SystemTime>, events: u64) {
        match event {
            Event::NodeStarted(_) => {
                (self.state, self.changed) = (State::Running(Instant::now(), time), events);
                self.starts += 1;
                self.text.clear();
                self.remark.clear();
            }
            Event::TextDelta(delta) => self.write(&delta.text, false),
            Event::ReasoningDelta(delta) => self.write(&delta.text, true),
            Event::NodeRetrying(retry) => {
                self.text.clear();
                self.remark = remark(&format!("retrying: {}", retry.reason));
            }
            Event::ToolCall(call) => self.note_call(&call.call_id, &call.name),
            Event::ApprovalRequest(call) => self.note_call(&call.call_id, &format!("{} (needs approval)", call.name)),
            Event::ToolResult(result) => {
                self.calls.retain(|(id, _)| *id != result.call_id);
                self.text.push('\n');
            }
            // A node that a later round passes over keeps what it did before.
            Event::NodeFinished(finished) if finished.state() == NodeState::Skipped && self.starts > 0 => {}
            Event::NodeFinished(finished) => {
                if let State::Running(since, began) = self.state {
                    let measured = time.zip(began).and_then(|(ended, began)| ended.duration_since(began).ok());
                    self.spent = self.spent.saturating_add(measured.unwrap_or_else(|| since.elapsed()));
                }
                let used = finished.usage.iter().flat_map(|usage| [usage.input_tokens, usage.output_tokens]);
                self.tokens = used.fold(self.tokens, u64::saturating_add);
                (self.state, self.changed) = (State::Ended(finished.state()), events);
                self.calls.clear();
                self.remark = match (finished.state(), &finished.error) {
                    (NodeState::Completed, _) => String::new(),
                    (NodeState::Failed, Some(error)) if self.container.is_empty() => remark(&error.message),
                    (state, _) => state_name(state).to_owned(),
                };
            }
            _ => {}
        }
    }

    fn note_call(&mut self, call_id: &str, shown: &str) {
        self.calls.retain(|(id, _)| id != call_id);
        self.calls.push((call_id.to_owned(), remark(shown)));
        self.remark.clear();
    }

    fn write(&mut self, text: &str, is_reasoning: bool) {
        if std::mem::replace(&mut self.is_reasoning, is_reasoning) != is_reasoning {
            self.text.clear();
        }
        self.remark.clear();
        self.text.push_str(text);
        if self.text.len() > 2 * KEPT_BYTES {
            self.text.drain(..self.text.floor_char_boundary(self.text.len() - KEPT_BYTES));
        }
    }

    fn label(&self, live: bool) -> String {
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
        let container = if self.container.is_empty() { String::new() } else { dim(&format!(" {}", self.container)) };
        format!("{}{mark} {}{container}", dim(&self.stem), self.id)
    }

    fn line(&self, label_width: usize, widest: usize, live: bool) -> String {
        let label = self.label(live);
        let label = pad_str(&label, label_width, Alignment::Left, (widest > label_width).then_some("…"));
        let time = match self.state {
            State::Running(since, _) => seconds(self.spent.saturating_add(since.elapsed())),
            _ if self.starts == 0 => String::new(),
            _ => seconds(self.spent),
        };
        let tokens = if self.tokens == 0 { String::new() } else { format!("{} tok", tokens(self.tokens)) };
        let rounds = (self.starts > 1).then(|| format!("×{}", self.starts));
        let calls = self.calls.iter().map(|(_, shown)| format!("→ {shown}"));
        let remarks: Vec<_> = rounds.into_iter().chain(calls).chain([self.remark.clone()]).collect();
        format!("{label} {time:>7} {tokens:>10}  {}", remarks.join("  ")).trim_end().to_owned()
    }
}

fn remark(text: &str) -> String {
    one_line(&shorten(text, 300))
}

fn dim(text: &str) -> String {
    Style::new().for_stderr().dim().apply_to(text).to_string()
}

/// The lines that are not blank, broken at spaces where that is possible.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.replace('\t', "  ").lines() {
        let (mut line, mut used) = (String::new(), 0);
        for letter in paragraph.chars() {
            let columns = measure_text_width(letter.encode_utf8(&mut [0; 4]));
            if used + columns > width {
                let rest = line.rfind(' ').map_or_else(String::new, |space| line.split_off(space + 1));
                used = measure_text_width(&rest);
                lines.push(std::mem::replace(&mut line, rest));
            }
            line.push(letter);
            used += columns;
        }
        lines.push(line);
    }
    lines.retain(|line| !line.trim().is_empty());
    lines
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
