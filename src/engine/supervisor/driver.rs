//! The task of one live run: the executor, its supervisor and the journal's writer side by side.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;

use super::{
    Supervisor,
    live::{Interruption, LiveRun},
    quota::Permit,
};
use crate::{
    base::{Failure, FailureCode, RefusalKind, RunState, telemetry::METRICS},
    engine::{
        executor::Stop,
        format::{Conclusion, Fact, Request},
    },
    store::{self, AfterCommit, Fence, Outcome},
};

/// A run that is to fail at once has the failure in place of its request.
pub type Work = Result<Request, Failure>;

impl Supervisor {
    pub(super) async fn drive(self: Arc<Self>, live: Arc<LiveRun>, work: Work, permit: Option<Permit>) {
        let fence = Fence { run: live.head.key, epoch: live.head.epoch };
        let writing = live.journal.write(self.store(), fence, || live.activity.worked());
        let result = tokio::try_join!(self.work(&live, work), writing);
        live.begin_stopping();
        self.forget(&live);
        drop(permit);
        if let Ok((state, ())) = &result {
            METRICS.runs.get_or_create(&[("state", state.as_str())]).inc();
            if state.is_final() {
                METRICS.run_duration.observe(live.activity.worked().as_secs_f64());
            }
        }
        let _ = live.stopped.set(match &result {
            Ok((RunState::Running, ())) => {
                Err(RefusalKind::Unavailable.because("the server is shutting down; resume the run"))
            }
            Ok(_) => Ok(()),
            Err(error) => Err(error.clone().into()),
        });
        live.journal.end();
        match result {
            Ok((state, ())) => tracing::info!(state = state.as_str(), "run stopped"),
            Err(error) => {
                tracing::warn!(%error, "run interrupted");
                self.store().abandon(fence);
            }
        }
    }

    /// Runs until the journal can be closed, and gives the state that the run is left in.
    async fn work(&self, live: &LiveRun, work: Work) -> store::Result<RunState> {
        let request = match work {
            Ok(_) if live.is_cancelled() => return Ok(finish(live, Err(cancelled()))),
            Err(failure) => return Ok(finish(live, Err(failure))),
            Ok(request) => request,
        };
        let budget = request.budget;
        let executor = self.executor.execute(&live.head, request, live.journal.clone(), live.activity.clone());
        let mut executor = Box::pin(AssertUnwindSafe(executor).catch_unwind());
        let stop = tokio::select! {
            biased;
            result = &mut executor => Ok(result),
            interruption = live.supervise(&self.settings, budget.time) => Err(interruption),
        };
        let was_idle = live.activity.idle_since().is_some();
        drop(executor);
        Ok(match stop {
            Ok(Ok(Ok(output))) => finish(live, Ok(output)),
            Ok(Ok(Err(Stop::Failed(failure)))) => finish(live, Err(failure)),
            Ok(Ok(Err(Stop::Store(error)))) => return Err(error),
            Ok(Err(_panic)) => {
                finish(live, Err(FailureCode::Internal.because("the executor crashed; see the server's log")))
            }
            Err(Interruption::Cancel) => finish(live, Err(cancelled())),
            Err(Interruption::OutOfTime) => finish(live, Err(budget.out_of_time())),
            Err(Interruption::Suspend) => suspend(live),
            Err(Interruption::Release) => {
                if was_idle {
                    live.journal.record(None, Fact::Rested);
                }
                live.journal.close(AfterCommit::Release);
                RunState::Running
            }
        })
    }
}

pub fn cancelled() -> Failure {
    FailureCode::Cancelled.because("the run was cancelled")
}

fn suspend(live: &LiveRun) -> RunState {
    let journal = &live.journal;
    let call_ids = journal.open_work().waiting().map(|(call_id, _)| call_id.to_owned()).collect();
    let usage = journal.open_work().usage(None);
    journal.record(None, Fact::RunSuspended { call_ids });
    journal.close(AfterCommit::Stop(RunState::Suspended, Outcome { usage, ..Outcome::default() }));
    RunState::Suspended
}

fn finish(live: &LiveRun, result: Result<Arc<str>, Failure>) -> RunState {
    let (journal, head) = (&live.journal, &live.head);
    live.begin_stopping();
    journal.begin(head);
    journal.abandon(None);
    let state = match result.as_ref().map_err(|failure| failure.code) {
        Ok(_) => RunState::Completed,
        Err(FailureCode::Cancelled) => RunState::Cancelled,
        Err(FailureCode::BudgetExceeded) => RunState::BudgetExceeded,
        Err(_) => RunState::Failed,
    };
    let (output, failure) = result.map_or_else(|failure| (Arc::default(), Some(failure)), |output| (output, None));
    let usage = journal.open_work().usage(None);
    let outcome = Outcome { output: output.to_string(), failure: failure.clone(), usage: usage.clone() };
    let warnings = journal.open_work().warnings.clone();
    journal.record(None, Fact::RunFinished(Box::new(Conclusion { state, output, usage, failure, warnings })));
    journal.close(AfterCommit::Stop(state, outcome));
    state
}
