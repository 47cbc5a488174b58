//! When a live run has to stop: the whole policy of cancelling, timing out, suspending and releasing. Nothing here
//! reads a clock or changes anything else, so every case has a unit test.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{
    base::{Failure, Refusal},
    engine::format::Interest,
};

/// A listener on another replica repeats its presence this often, and is forgotten after missing a few.
pub const PRESENCE_INTERVAL: Duration = Duration::from_secs(3);
const PRESENCE_LIFETIME: Duration = Duration::from_secs(10);
/// How long deltas may wait for their commit while a listener reads them from the store.
const REMOTE_DELTA_DELAY: Duration = Duration::from_millis(100);
/// A run's branches pass through idleness between two steps, so idleness counts only once it has lasted.
const SETTLING_TIME: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Patience {
    /// How long a run goes on without a listener.
    pub grace: Duration,
    /// How long an idle run stays live for a listener who could answer it.
    pub answer_wait: Duration,
}

/// Where a listener's stream is served.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Local,
    Remote,
}

/// What the run has been told to do. It only moves down this list.
pub enum Course {
    Work,
    /// Start nothing new, and let the run go when it is idle or at the deadline.
    Release {
        deadline: Instant,
        reason: Refusal,
    },
    /// End for good, at once.
    Fail(Failure),
    /// The run is stopping, and further commands are for its next holder.
    Stopping,
}

/// Why a run stops before its executor is done.
#[derive(Debug)]
pub enum Interruption {
    Fail(Failure),
    OutOfTime,
    Suspend,
    /// Listeners are given the refusal, and any server may go on with the run.
    Release(Refusal),
}

/// What the executor is doing.
#[derive(Clone, Copy)]
pub enum Progress {
    Working { time_left: Duration },
    Idle { since: Instant, awaits_caller: bool },
}

#[derive(Debug)]
pub enum Decision {
    Stop(Interruption),
    /// Decide again at `until`, or when something changes. While `paused`, no model call or tool may start.
    Wait {
        until: Instant,
        paused: bool,
    },
}

struct Presence {
    interest: Interest,
    /// Set for a remote listener.
    expires: Option<Instant>,
}

/// Who listens to a run, and what it has been told.
pub struct Policy {
    patience: Patience,
    is_detached: bool,
    course: Course,
    listeners: HashMap<u64, Presence>,
    /// When a command last came. The run gets time to act on it before it counts as idle.
    told_at: Instant,
    /// Set while the run needs a listener and has none.
    alone_since: Option<Instant>,
}

impl Policy {
    pub fn new(patience: Patience, is_detached: bool, now: Instant) -> Self {
        let alone_since = (!is_detached).then_some(now);
        Self { patience, is_detached, course: Course::Work, listeners: HashMap::new(), told_at: now, alone_since }
    }

    pub fn course(&self) -> &Course {
        &self.course
    }

    /// Changes course, unless the present one comes later in the list, or is the same and no further off.
    pub fn set_course(&mut self, course: Course) {
        let overrides = match (&self.course, &course) {
            (Course::Release { deadline: old, .. }, Course::Release { deadline: new, .. }) => new < old,
            (Course::Work, _) | (Course::Release { .. }, Course::Fail(_)) | (_, Course::Stopping) => true,
            _ => false,
        };
        if overrides {
            self.course = course;
        }
    }

    /// Adds a listener, or renews its presence. A mere renewal does not count as a command.
    pub fn admit(&mut self, listener: u64, interest: Interest, origin: Origin, now: Instant) {
        let expires = (origin == Origin::Remote).then(|| now + PRESENCE_LIFETIME);
        let before = self.listeners.insert(listener, Presence { interest, expires });
        if before.is_none_or(|before| before.interest != interest) {
            self.note_command(now);
        }
    }

    pub fn dismiss(&mut self, listener: u64, now: Instant) {
        self.listeners.remove(&listener);
        self.note_command(now);
    }

    pub fn note_command(&mut self, now: Instant) {
        self.told_at = now;
        self.count_listeners(now);
    }

    /// Forgets remote listeners who have fallen silent, and notes whether the run is alone.
    pub fn count_listeners(&mut self, now: Instant) {
        self.listeners.retain(|_, presence| presence.expires.is_none_or(|expires| expires > now));
        if self.is_detached || self.has_listener(Interest::Listening) {
            self.alone_since = None;
        } else {
            self.alone_since.get_or_insert(now);
        }
    }

    pub fn has_remote_listener(&self) -> bool {
        self.listeners.values().any(|presence| presence.expires.is_some())
    }

    fn has_listener(&self, at_least: Interest) -> bool {
        self.listeners.values().any(|presence| presence.interest >= at_least)
    }

    pub fn decide(&self, progress: Progress, now: Instant) -> Decision {
        let grace_ends = self.alone_since.map(|since| since + self.patience.grace);
        let is_deserted = grace_ends.is_some_and(|end| end <= now);
        let mut until = now + if self.has_remote_listener() { REMOTE_DELTA_DELAY } else { LONGEST_WAIT };
        if let Some(end) = grace_ends.filter(|end| *end > now) {
            until = until.min(end);
        }
        match self.next_stop(progress, is_deserted, now) {
            Some((moment, interruption)) if moment <= now => return Decision::Stop(interruption),
            Some((moment, _)) => until = until.min(moment),
            None => {}
        }
        Decision::Wait { until, paused: is_deserted || matches!(self.course, Course::Release { .. }) }
    }

    /// When and why the run stops if nothing changes.
    fn next_stop(&self, progress: Progress, is_deserted: bool, now: Instant) -> Option<(Instant, Interruption)> {
        match (&self.course, progress) {
            (Course::Stopping, _) => None,
            (Course::Fail(failure), _) => Some((now, Interruption::Fail(failure.clone()))),
            (Course::Release { deadline, reason }, Progress::Working { time_left })
                if !time_left.is_zero() && *deadline < now + time_left =>
            {
                Some((*deadline, Interruption::Release(reason.clone())))
            }
            (_, Progress::Working { time_left }) => Some((now + time_left, Interruption::OutOfTime)),
            (Course::Release { reason, .. }, Progress::Idle { since, .. }) => {
                Some((since.max(self.told_at) + SETTLING_TIME, Interruption::Release(reason.clone())))
            }
            (Course::Work, Progress::Idle { since, awaits_caller }) if is_deserted || awaits_caller => {
                let wait =
                    if self.has_listener(Interest::Answering) { self.patience.answer_wait } else { SETTLING_TIME };
                Some((since.max(self.told_at) + wait, Interruption::Suspend))
            }
            (Course::Work, Progress::Idle { .. }) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{FailureCode, RefusalKind};

    const SECOND: Duration = Duration::from_secs(1);
    const PATIENCE: Patience = Patience { grace: Duration::from_secs(30), answer_wait: Duration::from_secs(50) };
    const WORKING: Progress = Progress::Working { time_left: Duration::from_secs(1000) };

    fn heard_by(interest: Interest, origin: Origin) -> (Policy, Instant) {
        let start = Instant::now();
        let mut policy = Policy::new(PATIENCE, false, start);
        policy.admit(1, interest, origin, start);
        (policy, start)
    }

    fn release(deadline: Instant) -> Course {
        Course::Release { deadline, reason: RefusalKind::Unavailable.because("draining") }
    }

    #[track_caller]
    fn wait(decision: Decision) -> (Instant, bool) {
        let Decision::Wait { until, paused } = decision else { panic!("{decision:?}") };
        (until, paused)
    }

    #[test]
    fn a_question_waits_only_for_a_listener_who_can_answer() {
        for (interest, patience) in [(Interest::Answering, PATIENCE.answer_wait), (Interest::Listening, SETTLING_TIME)]
        {
            let (policy, start) = heard_by(interest, Origin::Local);
            let asking = Progress::Idle { since: start, awaits_caller: true };
            assert_eq!(wait(policy.decide(asking, start)), (start + patience, false));
            assert!(matches!(policy.decide(asking, start + patience), Decision::Stop(Interruption::Suspend)));
            wait(policy.decide(Progress::Idle { since: start, awaits_caller: false }, start + patience));
        }
    }

    #[test]
    fn an_answer_restarts_the_wait_and_a_renewed_presence_does_not() {
        let (mut policy, start) = heard_by(Interest::Answering, Origin::Local);
        let (asking, later) = (Progress::Idle { since: start, awaits_caller: true }, start + SECOND);
        policy.admit(1, Interest::Answering, Origin::Local, later);
        assert_eq!(wait(policy.decide(asking, later)).0, start + PATIENCE.answer_wait);
        policy.note_command(later);
        assert_eq!(wait(policy.decide(asking, later)).0, later + PATIENCE.answer_wait);
    }

    #[test]
    fn a_deserted_run_is_paused_after_its_grace_and_suspended_once_idle() {
        let (mut policy, start) = heard_by(Interest::Answering, Origin::Local);
        policy.admit(2, Interest::Watching, Origin::Local, start);
        policy.dismiss(1, start + SECOND);
        let end = start + SECOND + PATIENCE.grace;
        assert_eq!(wait(policy.decide(WORKING, start + SECOND)), (end, false));
        assert!(wait(policy.decide(WORKING, end)).1);
        let idle = Progress::Idle { since: end, awaits_caller: false };
        assert!(matches!(policy.decide(idle, end + SETTLING_TIME), Decision::Stop(Interruption::Suspend)));

        policy.admit(3, Interest::Listening, Origin::Local, end);
        assert!(!wait(policy.decide(idle, end + SECOND)).1);
        assert!(!wait(Policy::new(PATIENCE, true, start).decide(idle, end + SECOND)).1, "it is detached");
    }

    #[test]
    fn a_silent_remote_listener_is_forgotten() {
        let (mut policy, start) = heard_by(Interest::Answering, Origin::Remote);
        assert_eq!(wait(policy.decide(WORKING, start)).0, start + REMOTE_DELTA_DELAY);
        let expiry = start + PRESENCE_LIFETIME;
        policy.count_listeners(expiry);
        assert_eq!(wait(policy.decide(WORKING, expiry)), (expiry + PATIENCE.grace, false));
    }

    #[test]
    fn a_release_waits_for_idleness_the_deadline_or_the_time_budget() {
        let (mut policy, start) = heard_by(Interest::Answering, Origin::Local);
        let deadline = start + 5 * SECOND;
        for deadline in [deadline + SECOND, deadline, deadline + SECOND] {
            policy.set_course(release(deadline));
        }
        assert_eq!(wait(policy.decide(WORKING, start)), (deadline, true));
        assert!(matches!(policy.decide(WORKING, deadline), Decision::Stop(Interruption::Release(_))));
        let idle = Progress::Idle { since: start, awaits_caller: true };
        assert!(matches!(policy.decide(idle, start + SETTLING_TIME), Decision::Stop(Interruption::Release(_))));
        assert_eq!(wait(policy.decide(Progress::Working { time_left: SECOND }, start)).0, start + SECOND);
        let spent = Progress::Working { time_left: Duration::ZERO };
        assert!(matches!(policy.decide(spent, deadline + SECOND), Decision::Stop(Interruption::OutOfTime)));
    }

    #[test]
    fn a_cancel_overrides_a_release_and_nothing_overrides_stopping() {
        let (mut policy, start) = heard_by(Interest::Answering, Origin::Local);
        let cancel = || Course::Fail(FailureCode::Cancelled.because("cancelled"));
        for course in [release(start), cancel(), release(start)] {
            policy.set_course(course);
        }
        assert!(matches!(policy.decide(WORKING, start), Decision::Stop(Interruption::Fail(_))));
        policy.set_course(Course::Stopping);
        policy.set_course(cancel());
        assert!(matches!(policy.course(), Course::Stopping));
    }
}
