//! Shows a run on standard error: as a live tree on a terminal, and otherwise as a line for each step.

use std::{
    io::{self, IsTerminal},
    time::Instant,
};

use console::Term;

use super::{
    editor::Editor,
    follow::{MESSAGE_PROMPT, Typing},
    row::{seconds, state_name, tokens},
    screen::Screen,
    tree::Tree,
};
use crate::{
    api::wire::{NodeState, RunFinished, RunHandoffResponse, run_handoff_response::Event},
    base::{dollars, shorten},
    blueprint::Blueprint,
    cli::terminal::{counted, draw, note, one_line},
};

const LONGEST_DETAIL: usize = 200;

pub struct Progress {
    tree: Tree,
    screen: Option<Screen>,
    began: Instant,
    hint: &'static str,
    /// The terminal does not show what is typed.
    has_editor: bool,
}

/// Whether the tree can be drawn. Lines of JSON on the same terminal would tear it apart.
pub fn is_live(json: bool) -> bool {
    Term::stderr().is_term() && !console::is_dumb() && !(json && io::stdout().is_terminal())
}

impl Progress {
    pub fn new(json: bool, typing: Typing, has_editor: bool) -> Self {
        Self {
            tree: Tree::default(),
            screen: is_live(json).then(Screen::default),
            began: Instant::now(),
            hint: if typing == Typing::Steers { "type to steer; Ctrl-C cancels" } else { "Ctrl-C cancels" },
            has_editor,
        }
    }

    pub fn observe(&mut self, response: &RunHandoffResponse) {
        let line = self.tree.observe(response, |tree| {
            let step = step(response.event.as_ref().filter(|_| self.screen.is_none())?, tree)?;
            let node = if response.node.is_empty() { "run" } else { tree.name_in(response) };
            Some(one_line(&format!("{node}: {step}")))
        });
        if let Some(Event::Warning(warning)) = &response.event {
            self.say(&format!("warning: {}", warning.message));
        }
        if let Some(line) = line {
            note(format!("[{:>6}] {line}", seconds(self.began.elapsed())));
        }
    }

    pub fn hand_to(&mut self, team: &Blueprint, returns: bool) {
        self.tree.add_team(team, returns);
    }

    pub fn cancelling(&mut self) {
        self.hint = "cancelling; Ctrl-C again leaves at once";
        if self.screen.is_none() {
            note(self.hint);
        }
    }

    /// A line that stays, above the tree.
    pub fn say(&mut self, text: &str) {
        self.erase();
        note(one_line(text));
    }

    /// Shows whole lines, which must be inert, and then the prompt for an answer to them.
    pub fn ask(&mut self, lines: &str, prompt: &str) {
        self.erase();
        draw(lines);
        if !self.has_editor {
            draw(prompt);
        }
    }

    /// Keeps a line that the user has entered on the screen.
    pub fn echo(&mut self, prompt: &str, line: &str) {
        if self.has_editor {
            self.erase();
            note(format!("{prompt}{line}"));
        }
    }

    /// Takes the tree off the screen until it is next drawn.
    fn erase(&mut self) {
        self.screen.iter_mut().for_each(|screen| screen.show(Vec::new(), None));
    }

    /// The tree, and below it the message being typed.
    pub fn draw(&mut self, editor: Option<&Editor>) {
        if let Some(screen) = &mut self.screen {
            let cost = self.tree.cost().map(|micros| format!("  {}", dollars(micros))).unwrap_or_default();
            let footer = format!("{}{cost}  {}", seconds(self.began.elapsed()), self.hint);
            let (rows, columns) = Screen::size();
            let typed = editor.map(|editor| editor.view(MESSAGE_PROMPT, columns));
            screen.show(self.tree.frame(rows, columns, &footer), typed);
        }
    }

    /// The answer being typed, in place of the tree.
    pub fn draw_prompt(&mut self, prompt: &str, editor: &Editor) {
        if let Some(screen) = &mut self.screen {
            screen.show(Vec::new(), Some(editor.view(prompt, Screen::size().1)));
        }
    }

    /// Leaves the whole tree, however tall, and the totals.
    pub fn finish(&mut self, finished: Option<&RunFinished>) {
        if let Some(screen) = &mut self.screen {
            screen.show(self.tree.last_frame(Screen::size().1), None);
        }
        if let Some(usage) = finished.and_then(|finished| finished.usage.as_ref()) {
            let (time, calls) = (seconds(self.began.elapsed()), counted(usage.model_calls, "model call"));
            let cost = usage.cost_micros.map(|micros| format!(", {}", dollars(micros))).unwrap_or_default();
            note(format!(
                "{time}, {calls}, {} tokens in, {} out{cost}",
                tokens(usage.input_tokens),
                tokens(usage.output_tokens)
            ));
        }
    }
}

fn step(event: &Event, tree: &Tree) -> Option<String> {
    let brief = |text: &str| shorten(text, LONGEST_DETAIL);
    Some(match event {
        Event::Handoff(handoff) if handoff.return_result => {
            format!("gave a task to {}", handoff.blueprint.as_ref()?.name)
        }
        Event::Handoff(handoff) => format!("handed to {}", handoff.blueprint.as_ref()?.name),
        Event::NodeStarted(started) if started.reused => "is reused".to_owned(),
        Event::NodeStarted(started) if started.iteration > 0 && tree.counts_rounds(started) => {
            format!("started round {}", started.iteration.saturating_add(1))
        }
        Event::NodeStarted(_) => "started".to_owned(),
        Event::MapStarted(map) => format!("has {}", counted(map.item_count, "item")),
        Event::Question(question) => format!("asks: {}", brief(&question.text)),
        Event::MessageDelivered(_) => "read a message".to_owned(),
        Event::NodeRetrying(retry) => format!("retrying: {}", brief(&retry.reason)),
        Event::Compacted(_) => "shortened its prompt to fit the model".to_owned(),
        Event::ToolCall(call) => format!("calls {}", call.name),
        Event::ToolResult(result) if result.is_error => format!("a tool failed: {}", brief(&result.result_json)),
        Event::Artifact(file) if !file.is_result => {
            format!("added {} ({})", super::downloads::path_of(file), bytesize::ByteSize(file.size))
        }
        Event::NodeFinished(finished) => match &finished.error {
            Some(error) if finished.state() == NodeState::Failed => format!("failed: {}", brief(&error.message)),
            _ => state_name(finished.state()).to_owned(),
        },
        _ => return None,
    })
}
