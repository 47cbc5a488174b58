//! What runs used, summed by model, node, team, label or day.

use std::{collections::BTreeMap, time::Duration};

use super::{Paging, check_filter, is_label_key};
use crate::{
    base::{Refusal, Usage},
    service::{Caller, Service},
    store::{RunFilter, RunUsage},
};

const MAX_PAGE_SIZE: usize = 1000;
/// Begins a token, since the key that follows may be empty.
const TOKEN_MARK: &str = ">";
/// Callers choose models' names, so a sum could otherwise have any number of them.
const MAX_MODELS: usize = 16;
const OTHER_MODELS: &str = "(others)";

pub enum Grouping {
    Nothing,
    Model,
    Node,
    Team,
    Label(String),
    Day,
}

#[derive(Clone, Default)]
pub struct UsageGroup {
    pub runs: u64,
    pub usage: Usage,
    /// `None` where time has no meaning.
    pub time: Option<Duration>,
    /// How many runs or executions the time is of.
    pub finished: u64,
}

#[derive(Default)]
pub struct UsagePage {
    pub total: UsageGroup,
    pub groups: BTreeMap<String, UsageGroup>,
    pub next_page_token: String,
}

impl UsageGroup {
    fn of_run(run: &RunUsage) -> Self {
        let time = run.finished.map(|finished| finished.duration_since(run.started).unwrap_or_default());
        Self { runs: 1, usage: run.details.usage.clone(), time, finished: time.is_some().into() }
    }

    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.finished += other.finished;
        self.time = self.time.into_iter().chain(other.time).reduce(Duration::saturating_add);
        for (model, tokens) in other.usage.by_model() {
            let known = self.usage.by_model();
            let has_place = known.len() < MAX_MODELS || known.iter().any(|(name, _)| name == model);
            self.usage.add(if has_place { model } else { OTHER_MODELS }, tokens);
        }
    }
}

impl Grouping {
    /// What a run adds to each of the groups that it has a part in.
    fn shares(&self, run: RunUsage, whole: UsageGroup) -> Vec<(String, UsageGroup)> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Team => vec![(run.team, whole)],
            Self::Label(key) => vec![(run.labels.get(key).cloned().unwrap_or_default(), whole)],
            Self::Day => {
                let time = jiff::Timestamp::try_from(run.started).unwrap_or_default();
                vec![(time.strftime("%F").to_string(), whole)]
            }
            Self::Model => {
                let share = |(model, tokens): &(String, _)| {
                    let usage = Usage::of(model, *tokens);
                    (model.clone(), UsageGroup { runs: 1, usage, ..UsageGroup::default() })
                };
                whole.usage.by_model().iter().map(share).collect()
            }
            // Format 1 has no usage by node.
            Self::Node if run.details.nodes.is_empty() && !whole.usage.by_model().is_empty() => {
                vec![(String::new(), whole)]
            }
            Self::Node => {
                let shares = run.details.nodes.into_iter().map(|(key, node)| {
                    let time = Some(Duration::from_millis(node.millis));
                    (key, UsageGroup { runs: 1, usage: node.usage, time, finished: node.finished })
                });
                shares.collect()
            }
        }
    }
}

impl Service {
    /// Each page reads all runs that pass the filter, and keeps only its own groups.
    pub async fn usage(
        &self,
        caller: &Caller,
        filter: RunFilter,
        grouping: Grouping,
        paging: Paging,
    ) -> Result<UsagePage, Refusal> {
        check_filter(&filter)?;
        if matches!(&grouping, Grouping::Label(key) if !is_label_key(key)) {
            return Err(Refusal::invalid("label_key", "must be the key of a label"));
        }
        let after = paging.token(|token| token.strip_prefix(TOKEN_MARK))?;
        let size = paging.size(MAX_PAGE_SIZE, MAX_PAGE_SIZE);
        let (mut page, mut has_more, mut before) = (UsagePage::default(), false, None);
        loop {
            let (runs, next) = self.services.store.list_usage(&caller.tenant, filter.clone(), before).await?;
            for run in runs {
                let whole = UsageGroup::of_run(&run);
                page.total.add(&whole);
                for (key, share) in grouping.shares(run, whole) {
                    if after.is_none_or(|after| key.as_str() > after) {
                        page.groups.entry(key).or_default().add(&share);
                    }
                    if page.groups.len() > size {
                        page.groups.pop_last();
                        has_more = true;
                    }
                }
            }
            before = next;
            if before.is_none() {
                break;
            }
        }
        if let Some(last) = page.groups.keys().next_back().filter(|_| has_more) {
            page.next_page_token = format!("{TOKEN_MARK}{last}");
        }
        Ok(page)
    }
}
