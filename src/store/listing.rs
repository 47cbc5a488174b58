//! A tenant's runs, newest first, under any filter and at a cost that does not grow with the store.
//!
//! Each condition of a filter is a range of the index of terms. A call walks a bounded stretch of the sparsest range,
//! and checks the other conditions on the runs that it meets. So it may find few runs or none, and still not be done.

use std::{
    cmp::Reverse,
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{
    Labels, Result, RunHead, RunKey, RunSummary, Store,
    history::{self, Details, PAGE_BYTES},
    long::Stored,
    runs::{HeadRow, select_heads},
    sql::{FromRow, Row, Sql, args},
    terms::{Term, team_names},
};
use crate::base::{RunState, Tenant};

/// How many runs of one term a page may pass over, when it has other conditions to check.
const STRETCH: usize = 128;
/// The same for a caller who wants every run. Other work gets its turn between stretches.
const LONG_STRETCH: usize = 512;

/// An empty field is no condition.
#[derive(Clone, Default)]
pub struct RunFilter {
    pub session_id: String,
    pub run_id: String,
    pub labels: Labels,
    pub states: Vec<RunState>,
    pub team: String,
    pub since: Option<SystemTime>,
    pub until: Option<SystemTime>,
}

/// A run's place in the order of time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// Milliseconds since 1970.
    pub started: i64,
    pub run: i64,
}

/// A run without its texts.
pub struct RunUsage {
    pub head: RunHead,
    pub team: String,
    pub labels: Labels,
    pub started: SystemTime,
    pub finished: Option<SystemTime>,
    pub details: Details,
    /// The size of its texts.
    bytes: usize,
}

impl FromRow for Position {
    fn read(row: &mut Row) -> Option<Self> {
        row.take().map(|(started, run)| Self { started, run })
    }
}

/// Times are stored in whole milliseconds, so a bound between two counts as the later.
fn millis(time: SystemTime) -> i64 {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_1970.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

impl RunFilter {
    /// A run must have one term of each. Those that are likely to be rare come first.
    fn conditions(&self) -> Vec<Vec<Term>> {
        let named = |text: &str, term: fn(&str) -> Term| (!text.is_empty()).then(|| term(text));
        let ids = [named(&self.run_id, Term::run_id), named(&self.session_id, Term::session)].into_iter().flatten();
        let terms = ids.chain(self.labels.iter().map(Term::label)).chain(named(&self.team, Term::team));
        let mut conditions: Vec<_> = terms.map(|term| vec![term]).collect();
        if conditions.is_empty() || !self.states.is_empty() {
            let mut states: Vec<_> =
                RunState::ALL.into_iter().filter(|state| self.has(*state)).map(Term::state).collect();
            states.dedup();
            conditions.push(states);
        }
        conditions
    }

    fn has(&self, state: RunState) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }

    fn admits(&self, RunUsage { head, team, labels, .. }: &RunUsage) -> bool {
        self.has(head.shown_state())
            && (self.session_id.is_empty() || self.session_id == head.session_id)
            && (self.run_id.is_empty() || self.run_id == head.run_id)
            && (self.team.is_empty() || team_names(team).any(|name| name == self.team))
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// One step back in time.
struct Walk {
    sql: Sql,
    process: i64,
    tenant: Tenant,
    filter: RunFilter,
    before: Position,
    since: i64,
    with_details: bool,
}

impl Walk {
    fn new(sql: Sql, process: i64, tenant: Tenant, filter: RunFilter, before: Option<Position>) -> Self {
        let until = Position { started: filter.until.map_or(i64::MAX, millis), run: 0 };
        let (before, since) = (before.map_or(until, |before| before.min(until)), filter.since.map_or(0, millis));
        Self { sql, process, tenant, filter, before, since, with_details: false }
    }

    /// Where `count` runs of one of these terms end soonest, or `None` if none of them has that many.
    async fn reach(&self, terms: &[Term], count: usize) -> Result<Option<Position>> {
        let select = "SELECT started, run FROM run_terms
            WHERE tenant = $1 AND kind = $2 AND value = $3 AND run <> 0 AND started >= $4 AND (started, run) < ($5, $6)
            ORDER BY started DESC, run DESC LIMIT 1 OFFSET $7";
        let (tenant, Position { started, run }) = (self.tenant.as_str(), self.before);
        let mut reach = None;
        for Term { kind, value } in terms {
            let end = self.sql.first(select, args![tenant, *kind, value, self.since, started, run, count - 1]).await?;
            reach = reach.max(end);
        }
        Ok(reach)
    }

    /// The runs that pass the filter in the next stretch, and where that ends unless it is the last.
    async fn step(&self, stretch: usize) -> Result<(Vec<(Position, RunUsage)>, Option<Position>)> {
        let mut sparsest: Option<(Option<Position>, Vec<Term>)> = None;
        for terms in self.filter.conditions() {
            let reach = self.reach(&terms, stretch).await?;
            if sparsest.as_ref().is_none_or(|(furthest, _)| reach < *furthest) {
                sparsest = Some((reach, terms));
            }
            if reach.is_none() {
                break;
            }
        }
        let (end, terms) = sparsest.unwrap_or_default();
        let mut runs = Vec::new();
        for term in &terms {
            runs.extend(self.runs_of(term, end.unwrap_or(Position { started: self.since, run: 0 })).await?);
        }
        runs.retain(|(_, run)| self.filter.admits(run));
        runs.sort_by_key(|(position, _)| Reverse(*position));
        // A run that ended meanwhile may have been met under two states.
        runs.dedup_by_key(|(position, _)| *position);
        Ok((runs, end))
    }

    async fn runs_of(&self, Term { kind, value }: &Term, last: Position) -> Result<Vec<(Position, RunUsage)>> {
        let select = select_heads!(
            ", t.started, r.finished, r.team, r.labels, r.message_bytes + r.outcome_bytes,
                CASE WHEN $8 = 1 THEN r.details END",
            "JOIN run_terms t ON t.run = r.key
             WHERE t.tenant = $1 AND t.kind = $2 AND t.value = $3 AND t.run <> 0
                AND (t.started, t.run) >= ($4, $5) AND (t.started, t.run) < ($6, $7)
             ORDER BY t.started DESC, t.run DESC"
        );
        let (tenant, before) = (self.tenant.as_str(), self.before);
        let params = args![tenant, *kind, value, last.started, last.run, before.started, before.run, self.with_details];
        let rows: Vec<(HeadRow, (i64, _), _, Bytes, _, Option<Bytes>)> = self.sql.all(select, params).await?;
        let runs = rows.into_iter().map(|(head, (started, finished), team, labels, bytes, details)| {
            let head = head.seen_by(self.process);
            let position = Position { started, run: head.key.0 };
            let started = SystemTime::UNIX_EPOCH + Duration::from_millis(started.unsigned_abs());
            let details = details.map(|json| Details::decode(&json)).unwrap_or_default();
            (position, RunUsage { head, team, labels: history::labels(&labels), started, finished, details, bytes })
        });
        Ok(runs.collect())
    }
}

impl Store {
    /// At most `limit` runs older than `before`, fewer once their text passes 2 MiB, and where to go on from.
    pub async fn list_runs(
        &self,
        tenant: &Tenant,
        filter: RunFilter,
        before: Option<Position>,
        limit: usize,
    ) -> Result<(Vec<RunSummary>, Option<Position>)> {
        let (tenant, process) = (tenant.clone(), self.shared.process);
        self.read(move |sql| async move {
            let stretch = if filter.conditions().len() == 1 { limit + 1 } else { STRETCH };
            let walk = Walk::new(sql, process, tenant, filter, before);
            let (found, mut next) = walk.step(stretch).await?;
            let (mut keys, mut bytes) = (Vec::new(), 0);
            for (index, (_, run)) in found.iter().enumerate() {
                bytes += run.bytes;
                if index > 0 && (index == limit || bytes > PAGE_BYTES) {
                    next = Some(found[index - 1].0);
                    break;
                }
                keys.push(run.head.key);
            }
            Ok((history::summaries(&walk.sql, &keys, process).await?, next))
        })
        .await
    }

    /// What some of the runs older than `before` used, and where to go on from.
    pub async fn list_usage(
        &self,
        tenant: &Tenant,
        filter: RunFilter,
        before: Option<Position>,
    ) -> Result<(Vec<RunUsage>, Option<Position>)> {
        let (tenant, process) = (tenant.clone(), self.shared.process);
        self.read(move |sql| async move {
            let walk = Walk { with_details: true, ..Walk::new(sql, process, tenant, filter, before) };
            let (found, next) = walk.step(LONG_STRETCH).await?;
            Ok((found.into_iter().map(|(_, run)| run).collect(), next))
        })
        .await
    }

    /// A run with its request, which is empty once the run's journal has expired.
    pub async fn run_with_request(&self, run: RunKey) -> Result<Option<(RunSummary, Bytes)>> {
        let process = self.shared.process;
        self.read(move |sql| async move {
            let select = "SELECT request, long_request FROM runs WHERE key = $1";
            let request = sql.first::<Stored>(select, args![run]).await?.unwrap_or_default().load(&sql).await?;
            Ok(history::summaries(&sql, &[run], process).await?.pop().map(|summary| (summary, request)))
        })
        .await
    }
}
