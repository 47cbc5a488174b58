//! Counts of model calls and tokens.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What was used of one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub calls: u32,
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
}

impl Tokens {
    // Providers report these, so they may be anything.
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.output = self.output.saturating_add(other.output);
    }
}

/// What was used, by model name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage(pub BTreeMap<String, Tokens>);

impl Usage {
    pub fn add(&mut self, model: &str, tokens: &Tokens) {
        self.0.entry(model.to_owned()).or_default().add(tokens);
    }

    pub fn total(&self) -> Tokens {
        let mut total = Tokens::default();
        self.0.values().for_each(|tokens| total.add(tokens));
        total
    }
}
