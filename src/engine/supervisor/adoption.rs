//! Going on with detached runs whose holder has died, drained or let them go.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use tokio::time::Instant;

use super::{Supervisor, Takeover};
use crate::{
    base::RefusalKind,
    engine::format::EXECUTOR_VERSION,
    store::{self, RunKey},
};

const ORPHANS_PER_PAGE: usize = 100;
const MAX_PAUSE: Duration = Duration::from_secs(30);
const MAX_POSTPONED: u64 = 100_000;

/// The runs that this process had to let go, and does not adopt again for a while. The pause doubles each time. Other
/// processes know nothing of it, since one of them may be able to go on at once.
pub struct Postponed {
    first_pause: Duration,
    /// When the run was let go, and its pause.
    runs: Cache<RunKey, (Instant, Duration)>,
}

impl Postponed {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, runs: Cache::builder().max_capacity(MAX_POSTPONED).time_to_live(MAX_PAUSE * 10).build() }
    }

    pub fn note(&self, run: RunKey) {
        let pause = self.runs.get(&run).map_or(self.first_pause, |(_, pause)| pause * 2);
        self.runs.insert(run, (Instant::now(), pause.min(MAX_PAUSE)));
    }

    fn is_due(&self, run: RunKey, now: Instant) -> bool {
        self.runs.get(&run).is_none_or(|(since, pause)| now >= since + pause)
    }
}

/// The time between two searches for orphans.
pub fn interval(store: &store::Store) -> Duration {
    store.lease_time() / 5
}

impl Supervisor {
    pub fn adopt_orphans(self: &Arc<Self>) {
        let supervisor = self.clone();
        tokio::spawn(self.draining.clone().run_until_cancelled_owned(async move {
            loop {
                if let Err(error) = supervisor.adopt_all().await {
                    tracing::debug!(%error, "orphans will be looked for later");
                }
                tokio::time::sleep(interval(supervisor.store())).await;
            }
        }));
    }

    /// Goes through every orphan, so that those which cannot be adopted now do not hide the rest.
    async fn adopt_all(self: &Arc<Self>) -> store::Result<()> {
        let mut after = RunKey(0);
        loop {
            let orphans = self.store().orphans(EXECUTOR_VERSION, after, ORPHANS_PER_PAGE).await?;
            for head in orphans.iter().filter(|head| self.postponed.is_due(head.key, Instant::now())) {
                if let Err(refusal) = self.take_over(head, Takeover::Adopt, Vec::new()).await
                    && refusal.kind != RefusalKind::ResourceExhausted
                {
                    tracing::warn!(%refusal, run_id = head.run_id, "could not adopt a run");
                }
            }
            match orphans.last() {
                Some(last) if orphans.len() == ORPHANS_PER_PAGE => after = last.key,
                _ => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_postponed_run_waits_twice_as_long_each_time_up_to_a_limit() {
        let (postponed, run) = (Postponed::new(Duration::from_secs(10)), RunKey(1));
        for seconds in [10, 20, 30, 30] {
            let (before, pause) = (Instant::now(), Duration::from_secs(seconds));
            postponed.note(run);
            assert!(!postponed.is_due(run, before + pause - Duration::from_millis(1)));
            assert!(postponed.is_due(run, Instant::now() + pause) && postponed.is_due(RunKey(2), before));
        }
    }
}
