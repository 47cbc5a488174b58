//! The routes that a node may choose from.

use serde_json::json;

use crate::base::ToolSpec;

pub const CHOOSE_ROUTE: &str = "choose_route";
const DEFAULT: &str = "__DEFAULT__";

#[derive(Debug, Default)]
pub struct Routes {
    pub names: Vec<String>,
    pub has_default: bool,
}

impl Routes {
    pub fn tool(&self) -> ToolSpec {
        let otherwise = if self.has_default { "If none fits, do not call it." } else { "You must choose one." };
        ToolSpec::new(
            CHOOSE_ROUTE,
            format!("Choose where the work goes after you. {otherwise} Write your answer in the same reply."),
            json!({"type": "object", "properties": {"route": {"type": "string", "enum": self.names}}, "required": ["route"]}),
        )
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
            _ => (self.has_default && text == DEFAULT).then_some(DEFAULT),
        }
    }

    pub fn listed(&self) -> String {
        json!(self.names).to_string()
    }
}
