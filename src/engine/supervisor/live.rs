//! A run that this process holds: who listens to it, and when it has to stop.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    time::Instant,
};

use super::Settings;
use crate::{
    base::Refusal,
    engine::{
        context::Activity,
        format::{Interest, RunCommand},
        journal::{Journal, Recovered},
    },
    store::RunHead,
};

/// A listener on another replica repeats its presence this often, and is forgotten after missing a few.
pub const PRESENCE_INTERVAL: Duration = Duration::from_secs(3);
const PRESENCE_LIFETIME: Duration = Duration::from_secs(10);
const REMOTE_DELTA_DELAY: Duration = Duration::from_millis(100);
/// Branches pass through idleness between two steps, so it counts only once it has lasted.
const SETTLING_TIME: Duration = Duration::from_millis(2);

/// Why a run stops before its executor is done.
pub enum Interruption {
    Cancel,
    OutOfTime,
    Suspend,
    /// The server is draining.
    Release,
}

pub struct LiveRun {
    pub head: RunHead,
    pub journal: Arc<Journal>,
    pub activity: Arc<Activity>,
    /// Set once the run has stopped. It is `Ok` if its last event says how.
    pub stopped: SetOnce<Result<(), Refusal>>,
    listeners: Mutex<Listeners>,
    changed: Notify,
}

struct Listeners {
    /// Those on other replicas have an expiry.
    present: HashMap<u64, (Interest, Option<Instant>)>,
    changed_at: Instant,
    alone_since: Option<Instant>,
    cancel: bool,
    release_by: Option<Instant>,
    stopping: bool,
}

impl LiveRun {
    pub fn new(head: RunHead, recovered: Recovered) -> Self {
        let listeners = Listeners {
            present: HashMap::new(),
            changed_at: Instant::now(),
            alone_since: None,
            cancel: false,
            release_by: None,
            stopping: false,
        };
        Self {
            activity: Arc::new(Activity::new(recovered.worked)),
            journal: Arc::new(Journal::new(head.epoch, recovered)),
            head,
            stopped: SetOnce::new(),
            listeners: Mutex::new(listeners),
            changed: Notify::new(),
        }
    }

    /// False if it comes too late, because the run is stopping.
    pub fn tell(&self, command: RunCommand, remote: bool) -> bool {
        let mut listeners = self.listeners.lock();
        if listeners.stopping {
            return false;
        }
        match command {
            RunCommand::Present { listener, interest } => {
                let expiry = remote.then(|| Instant::now() + PRESENCE_LIFETIME);
                if listeners.present.insert(listener, (interest, expiry)).is_some_and(|(known, _)| known == interest) {
                    return true;
                }
            }
            RunCommand::Left { listener } => drop(listeners.present.remove(&listener)),
            RunCommand::Answer { call_id, answer } => self.journal.accept(call_id, answer),
            RunCommand::Cancel => listeners.cancel = true,
        }
        listeners.changed_at = Instant::now();
        self.changed.notify_waiters();
        true
    }

    pub fn release_by(&self, deadline: Instant) {
        self.listeners.lock().release_by = Some(deadline);
        self.changed.notify_waiters();
    }

    pub fn is_cancelled(&self) -> bool {
        self.listeners.lock().cancel
    }

    /// From now on, notices are for the next holder.
    pub fn begin_stopping(&self) {
        self.listeners.lock().stopping = true;
    }

    /// Returns when the run has to stop.
    pub async fn supervise(&self, settings: &Settings, time_budget: Duration) -> Interruption {
        loop {
            let (listeners_changed, activity_changed) = (self.changed.notified(), self.activity.changed.notified());
            let next_review = match self.review(settings, time_budget) {
                Ok(next_review) => next_review,
                Err(interruption) => return interruption,
            };
            tokio::select! {
                () = listeners_changed => {}
                () = activity_changed => {}
                () = tokio::time::sleep_until(next_review) => {}
            }
        }
    }

    /// Decides under the audience's lock, so that no notice is accepted and then ignored.
    fn review(&self, settings: &Settings, time_budget: Duration) -> Result<Instant, Interruption> {
        let now = Instant::now();
        let mut listeners = self.listeners.lock();
        let mut next_review = now + Duration::from_secs(60);
        let mut has_come = |moment: Instant| {
            if moment > now {
                next_review = next_review.min(moment);
            }
            moment <= now
        };

        listeners.present.retain(|_, (_, expiry)| expiry.is_none_or(|expiry| expiry > now));
        if listeners.present.values().any(|(_, expiry)| expiry.is_some()) {
            self.journal.flush();
            has_come(now + REMOTE_DELTA_DELAY);
        }
        let has = |wanted: Interest| listeners.present.values().any(|(interest, _)| *interest >= wanted);
        let (attended, answerable) = (self.head.detach || has(Interest::Listening), has(Interest::Answering));
        listeners.alone_since = if attended { None } else { listeners.alone_since.or(Some(now)) };
        let deserted = listeners.alone_since.is_some_and(|since| has_come(since + settings.grace));
        self.activity.set_paused(deserted || listeners.release_by.is_some());

        let idle_since = self.activity.idle_since().map(|since| since.max(listeners.changed_at));
        let patience = if answerable { settings.answer_wait } else { SETTLING_TIME };
        let awaits_caller = || self.journal.open_work().waiting().next().is_some();
        let interruption = match (idle_since, listeners.release_by) {
            _ if listeners.cancel => Interruption::Cancel,
            (None, _) if has_come(now + time_budget.saturating_sub(self.activity.worked())) => Interruption::OutOfTime,
            (None, Some(deadline)) if has_come(deadline) => Interruption::Release,
            (Some(since), Some(_)) if has_come(since + SETTLING_TIME) => Interruption::Release,
            (Some(since), None) if (deserted || awaits_caller()) && has_come(since + patience) => Interruption::Suspend,
            _ => return Ok(next_review),
        };
        listeners.stopping = true;
        Err(interruption)
    }
}
