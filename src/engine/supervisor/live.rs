//! A run that this process holds.
//!
//! The run's own task owns the executor and calls `supervise`. Listeners, the inbox reader and the drain reach the run
//! from other tasks, through `tell` and `set_course`. Both sides go through one lock, so a command is either taken into
//! account or refused, and never accepted and then ignored.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    time::Instant,
};

use super::{
    driver::cancelled,
    policy::{Course, Decision, Interruption, Origin, Patience, Policy, Progress},
};
use crate::{
    base::{Failure, Refusal},
    engine::{
        context::Activity,
        format::RunCommand,
        journal::{Journal, Recovered},
    },
    store::RunHead,
};

/// What became of a command.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    Taken,
    /// The run is stopping, so the command is for its next holder.
    TooLate,
}

pub struct LiveRun {
    pub head: RunHead,
    pub journal: Arc<Journal>,
    pub activity: Arc<Activity>,
    /// The size of the journal when this process took the run.
    pub recovered_bytes: u64,
    /// Set once the run has stopped: `Ok` if its last event says how, and otherwise what listeners are told.
    pub stopped: SetOnce<Result<(), Refusal>>,
    policy: Mutex<Policy>,
    changed: Notify,
}

impl LiveRun {
    pub(super) fn new(head: RunHead, recovered: Recovered, patience: Patience) -> Self {
        Self {
            activity: Arc::new(Activity::new(recovered.worked)),
            recovered_bytes: recovered.bytes,
            journal: Arc::new(Journal::new(head.epoch, recovered)),
            policy: Mutex::new(Policy::new(patience, head.detach, Instant::now())),
            head,
            stopped: SetOnce::new(),
            changed: Notify::new(),
        }
    }

    pub(super) fn tell(&self, command: RunCommand, origin: Origin) -> Delivery {
        let mut policy = self.policy.lock();
        if matches!(policy.course(), Course::Stopping) {
            return Delivery::TooLate;
        }
        let now = Instant::now();
        match command {
            RunCommand::Present { listener, interest } => policy.admit(listener, interest, origin, now),
            RunCommand::Left { listener } => policy.dismiss(listener, now),
            RunCommand::Answer { call_id, answer } => {
                self.journal.accept(call_id, answer);
                policy.note_command(now);
            }
            RunCommand::Message { message, may_answer } => {
                self.journal.receive(message, may_answer);
                policy.note_command(now);
            }
            RunCommand::Cancel => policy.set_course(Course::Fail(cancelled())),
        }
        self.changed.notify_waiters();
        Delivery::Taken
    }

    /// Tells a local caller's commands in order. False if the run was stopping before it had taken them all.
    pub(super) fn tell_all(&self, commands: impl IntoIterator<Item = RunCommand>) -> bool {
        commands.into_iter().all(|command| self.tell(command, Origin::Local) == Delivery::Taken)
    }

    pub(super) fn set_course(&self, course: Course) {
        self.policy.lock().set_course(course);
        self.changed.notify_waiters();
    }

    /// The failure that the run has been told to end with.
    pub(super) fn ordered_failure(&self) -> Option<Failure> {
        match self.policy.lock().course() {
            Course::Fail(failure) => Some(failure.clone()),
            _ => None,
        }
    }

    /// Returns when the run has to stop.
    pub(super) async fn supervise(&self, time_budget: Duration) -> Interruption {
        loop {
            let (told, activity_changed) = (self.changed.notified(), self.activity.changed.notified());
            match self.apply_policy(time_budget) {
                Decision::Stop(interruption) => return interruption,
                Decision::Wait { until, .. } => tokio::select! {
                    () = told => {}
                    () = activity_changed => {}
                    () = tokio::time::sleep_until(until) => {}
                },
            }
        }
    }

    fn apply_policy(&self, time_budget: Duration) -> Decision {
        let mut policy = self.policy.lock();
        let now = Instant::now();
        policy.count_listeners(now);
        if policy.has_remote_listener() {
            self.journal.flush();
        }
        let progress = match self.activity.idle_since() {
            Some(since) => Progress::Idle { since, awaits_caller: self.journal.awaits_caller() },
            None => Progress::Working { time_left: time_budget.saturating_sub(self.activity.worked()) },
        };
        let decision = policy.decide(progress, now);
        match decision {
            Decision::Stop(_) => policy.set_course(Course::Stopping),
            Decision::Wait { paused, .. } => self.activity.set_paused(paused),
        }
        decision
    }
}
