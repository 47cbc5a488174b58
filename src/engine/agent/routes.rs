//! The routes that a node may choose from.

use std::collections::HashSet;

use serde_json::json;

use crate::{
    base::{ToolSpec, one_line, shorten},
    blueprint::{DEFAULT_ROUTE, Node},
};

pub const CHOOSE_ROUTE: &str = "choose_route";
const MAX_DESCRIPTION_CHARS: usize = 300;

/// Many models write no text in a reply that has a call, so the call can carry it.
pub const OUTPUT_PARAMETER: &str = "output";

#[derive(Debug, Default)]
pub struct Routes {
    names: Vec<String>,
    /// One line for each edge: its routes, and the node that it leads to.
    destinations: Vec<String>,
    default_destinations: Vec<String>,
}

impl Routes {
    /// Adds an edge that is taken on any of `names`, or by default if there are none.
    pub fn add_edge(&mut self, names: &[String], target: &Node) {
        let destination = match one_line(&target.description) {
            about if about.is_empty() => target.id.clone(),
            about => format!("{} ({})", target.id, shorten(&about, MAX_DESCRIPTION_CHARS)),
        };
        if names.is_empty() {
            return self.default_destinations.push(destination);
        }
        self.destinations.push(format!("{} leads to {destination}", json!(names)));
        let known: HashSet<_> = self.names.iter().cloned().collect();
        let mut added = HashSet::new();
        self.names.extend(names.iter().filter(|name| !known.contains(*name) && added.insert(*name)).cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn has_default(&self) -> bool {
        !self.default_destinations.is_empty()
    }

    pub fn tool(&self) -> ToolSpec {
        let otherwise = match self.default_destinations.as_slice() {
            [] => "You must choose one.".to_owned(),
            targets => format!("If none fits, do not call it, and the work goes to {}.", targets.join(" and ")),
        };
        let about = format!(
            "Choose where the work goes after you. This ends your step. {otherwise} If several apply, call it for each \
             in one reply, and all are taken.\n{}",
            self.destinations.join("\n")
        );
        let output = "What the next step needs from you, unless you wrote it as text in this reply.";
        let properties = json!({"route": {"type": "string", "enum": self.names}, OUTPUT_PARAMETER: {"type": "string", "description": output}});
        ToolSpec::new(CHOOSE_ROUTE, about, json!({"type": "object", "properties": properties, "required": ["route"]}))
    }

    /// The route that `text` is the name of, forgiving case and the marks that models put around a word.
    pub fn named(&self, text: &str) -> Option<&str> {
        let text = text.trim();
        if let Some(name) = self.names.iter().find(|name| *name == text) {
            return Some(name);
        }
        let bare = text.trim_matches(['`', '"', '\'', '*', '.', '。', '!', ' ']).to_lowercase();
        let mut alike = self.names.iter().filter(|name| name.to_lowercase() == bare);
        match (alike.next(), alike.next()) {
            (Some(name), None) => Some(name),
            _ => (self.has_default() && text == DEFAULT_ROUTE).then_some(DEFAULT_ROUTE),
        }
    }

    pub fn listed(&self) -> String {
        json!(self.names).to_string()
    }
}
