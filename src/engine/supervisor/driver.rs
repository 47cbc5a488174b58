//! The task of one live run: the executor, its supervisor and the journal's writer side by side.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    LiveRun, Supervisor,
    policy::{Course, Interruption},
    quota::RunPermit,
};
use crate::{
    base::{
        Failure, FailureCode, Memory, Refusal, RefusalKind, RunState, shorten,
        telemetry::{self, METRICS},
    },
    engine::{
        agent::{PreparedNodes, RESERVED_TOOLS},
        delegation::guidance,
    },
    engine::{
        executor::Stop,
        format::{Conclusion, Fact, Request, Warning, WarningCode},
        journal::Writer,
    },
    store::{self, AfterCommit, Fence, Outcome},
};

/// How long the calls under way may go on in a run that is released for want of memory.
const MAKING_WAY: Duration = Duration::from_secs(300);

/// A run that is to fail at once has the failure in place of its request.
pub type Work = Result<Job, Failure>;

pub struct Job {
    /// Boxed, since every future that it is passed through keeps room for it.
    pub request: Box<Request>,
    pub prepared: PreparedNodes,
}

/// How this process leaves a run.
enum Parting {
    /// Suspended or final, as the run's last event says.
    Stopped(RunState),
    /// Unfinished, and free for any server.
    Released(Refusal),
}

/// What a completed run ends with.
#[derive(Default)]
struct Output {
    text: Arc<str>,
    /// It is a question.
    needs_input: bool,
}

impl Supervisor {
    pub(super) async fn drive(self: Arc<Self>, live: Arc<LiveRun>, work: Work, permit: Option<RunPermit>) {
        let fence = Fence { run: live.head.key, epoch: live.head.epoch };
        let writer = Writer {
            journal: &live.journal,
            store: self.store(),
            fence,
            stored_bytes: live.recovered_bytes,
            max_bytes: self.settings.max_run_bytes,
        };
        let on_full = |cause| live.set_course(Course::Fail(FailureCode::BudgetExceeded.because(cause)));
        let on_stored = |bytes| {
            if let Some(Err(full)) = permit.as_ref().map(|permit| permit.keep_journal(bytes)) {
                let reason =
                    RefusalKind::Unavailable.because(format!("{}; resume the run later", Memory::no_room(full)));
                live.set_course(Course::Release { deadline: Instant::now() + MAKING_WAY, reason });
            }
        };
        let writing = writer.write(|| live.activity.worked(), on_stored, on_full);
        let result = tokio::try_join!(self.work(&live, work), writing);
        live.set_course(Course::Stopping);
        self.forget(&live);
        drop(permit);
        let told = match result {
            Ok((Parting::Stopped(state), ())) => {
                METRICS.runs.get_or_create(&[("state", state.as_str())]).inc();
                if state.is_final() {
                    METRICS.run_duration.observe(live.activity.worked().as_secs_f64());
                }
                tracing::info!(state = state.as_str(), "run stopped");
                Ok(())
            }
            Ok((Parting::Released(reason), ())) => {
                METRICS.runs.get_or_create(&[("state", RunState::Running.as_str())]).inc();
                tracing::info!(state = RunState::Running.as_str(), %reason, "run stopped");
                Err(reason)
            }
            Err(error) => {
                tracing::warn!(%error, "run interrupted");
                telemetry::fail(&tracing::Span::current(), "interrupted");
                self.store().abandon(fence);
                Err(error.into())
            }
        };
        let _ = live.stopped.set(told);
        live.journal.end();
    }

    /// Runs until the journal can be closed.
    async fn work(&self, live: &LiveRun, work: Work) -> store::Result<Parting> {
        let Job { request, prepared } = match (work, live.ordered_failure()) {
            (Err(failure), _) | (_, Some(failure)) => return Ok(finish(live, Err(failure))),
            (Ok(job), None) => job,
        };
        let budget = request.budget;
        let execution =
            self.executor.execute(&live.head, request, prepared, live.journal.clone(), live.activity.clone());
        let mut execution = Box::pin(AssertUnwindSafe(execution).catch_unwind());
        let stop = tokio::select! {
            biased;
            result = &mut execution => Ok(result),
            interruption = live.supervise(budget.time) => Err(interruption),
        };
        let was_idle = live.activity.idle_since().is_some();
        drop(execution);
        Ok(match stop {
            Ok(Ok(Ok(text))) => finish(live, Ok(Output { text, needs_input: false })),
            Ok(Ok(Err(Stop::NeedsInput(question)))) => {
                finish(live, Ok(Output { text: question.into(), needs_input: true }))
            }
            Ok(Ok(Err(Stop::Failed(failure)))) => finish(live, Err(failure)),
            Ok(Ok(Err(Stop::NotNow(cause)))) => {
                self.release(live, RefusalKind::Unavailable.because(format!("{cause}; resume the run later")))
            }
            Ok(Ok(Err(Stop::Store(error @ store::Error::Newer(_))))) => self.release(live, error.into()),
            Ok(Ok(Err(Stop::Store(error)))) => return Err(error),
            Ok(Err(_panic)) => {
                finish(live, Err(FailureCode::Internal.because("the executor crashed; see the server's log")))
            }
            Err(Interruption::Fail(failure)) => finish(live, Err(failure)),
            Err(Interruption::OutOfTime) => finish(live, Err(budget.out_of_time())),
            Err(Interruption::Suspend) => suspend(live),
            Err(Interruption::Release(reason)) => {
                if was_idle {
                    live.journal.record(None, Fact::Rested);
                }
                self.release(live, reason)
            }
        })
    }

    fn release(&self, live: &LiveRun, reason: Refusal) -> Parting {
        live.set_course(Course::Stopping);
        self.postponed.note(live.head.key);
        live.journal.close(AfterCommit::Release);
        Parting::Released(reason)
    }
}

pub fn cancelled() -> Failure {
    FailureCode::Cancelled.because("the run was cancelled")
}

fn suspend(live: &LiveRun) -> Parting {
    let journal = &live.journal;
    let call_ids = journal.waiting_calls();
    let outcome = journal.outcome(RunState::Suspended);
    journal.record(None, Fact::RunSuspended { call_ids });
    journal.close(AfterCommit::Stop(RunState::Suspended, Box::new(outcome)));
    Parting::Stopped(RunState::Suspended)
}

fn finish(live: &LiveRun, result: Result<Output, Failure>) -> Parting {
    let (journal, head) = (&live.journal, &live.head);
    live.set_course(Course::Stopping);
    journal.begin(head);
    journal.abandon(None);
    for unread in journal.messages(|messages| messages.unread().to_vec()) {
        let text = shorten(&unread.text, 100);
        let message = format!("no node read the message {:?} ({text:?}); send it again as a new turn", unread.id);
        journal.warn(None, Warning { code: WarningCode::UnreadMessage, message });
    }
    let state = match result.as_ref().map_err(|failure| failure.code) {
        Ok(_) => RunState::Completed,
        Err(FailureCode::Cancelled) => RunState::Cancelled,
        Err(FailureCode::BudgetExceeded) => RunState::BudgetExceeded,
        Err(_) => RunState::Failed,
    };
    let (Output { text: output, needs_input }, failure) =
        result.map_or_else(|failure| (Output::default(), Some(failure)), |output| (output, None));
    if let Some(failure) = failure.as_ref().filter(|_| state != RunState::Cancelled) {
        telemetry::fail(&tracing::Span::current(), failure.code.label());
    }
    let usage = journal.usage(None);
    let record = journal.turn_record(&[&guidance::TOOL_NAMES[..], &RESERVED_TOOLS].concat());
    let outcome = Outcome { output: output.to_string(), failure: failure.clone(), record, ..journal.outcome(state) };
    let warnings = journal.warnings();
    journal
        .record(None, Fact::RunFinished(Box::new(Conclusion { state, output, usage, failure, warnings, needs_input })));
    journal.close(AfterCommit::Stop(state, Box::new(outcome)));
    Parting::Stopped(state)
}
