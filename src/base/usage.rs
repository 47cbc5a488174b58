//! Counts of model calls, tokens and money.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

/// What was used of one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub calls: u32,
    /// The whole prompt, with the parts that were read from and written to the provider's cache.
    pub input: u64,
    pub cached_input: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: u64,
    pub output: u64,
    /// Millionths of a US dollar. `None` if any part has no known cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_micros: Option<u64>,
    /// How many of the calls a rate limit refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rate_limited: u32,
    /// How many of the calls had a reply whose tokens the provider did not report.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub uncounted: u32,
}

fn is_zero<N: Default + PartialEq>(count: &N) -> bool {
    *count == N::default()
}

impl Tokens {
    // Providers report these, so they may be anything.
    pub fn add(&mut self, other: &Self) {
        self.cost_micros = match (self.is_nothing(), other.is_nothing()) {
            (true, _) => other.cost_micros,
            (_, true) => self.cost_micros,
            _ => self.cost_micros.zip(other.cost_micros).map(|(own, other)| own.saturating_add(other)),
        };
        self.calls = self.calls.saturating_add(other.calls);
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.output = self.output.saturating_add(other.output);
        self.rate_limited = self.rate_limited.saturating_add(other.rate_limited);
        self.uncounted = self.uncounted.saturating_add(other.uncounted);
    }

    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }

    /// The calls that count toward a budget. A rate limit is to slow a run, and not to end it.
    pub fn budgeted_calls(&self) -> u32 {
        self.calls.saturating_sub(self.rate_limited)
    }
}

/// What was used, in order of the models' names. A live run has several of these, most with one model, and a map would
/// take a kilobyte for that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<String, Tokens>")]
pub struct Usage(Vec<(String, Tokens)>);

impl From<BTreeMap<String, Tokens>> for Usage {
    fn from(by_model: BTreeMap<String, Tokens>) -> Self {
        Self(by_model.into_iter().collect())
    }
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(model, tokens)| (model, tokens)))
    }
}

impl Usage {
    pub fn of(model: &str, tokens: Tokens) -> Self {
        Self(vec![(model.to_owned(), tokens)])
    }

    pub fn by_model(&self) -> &[(String, Tokens)] {
        &self.0
    }

    pub fn add(&mut self, model: &str, tokens: &Tokens) {
        match self.0.binary_search_by(|(name, _)| name.as_str().cmp(model)) {
            Ok(index) => self.0[index].1.add(tokens),
            Err(index) => {
                self.0.reserve_exact(1);
                self.0.insert(index, (model.to_owned(), *tokens));
            }
        }
    }

    pub fn total(&self) -> Tokens {
        let mut total = Tokens::default();
        self.0.iter().for_each(|(_, tokens)| total.add(tokens));
        total
    }
}

/// Millionths of a dollar as people read them, such as `$12.50` and `$0.0042`. No cost above zero is shown as zero.
pub fn dollars(micros: u64) -> String {
    let decimals = match micros {
        0 | 1_000_000.. => 2,
        1000.. => 4,
        _ => 6,
    };
    format!("${:.decimals$}", micros as f64 / 1e6)
}
