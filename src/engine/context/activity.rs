//! Whether a run is working, for how long it has, and the gate that holds back new work.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub struct Activity {
    state: Mutex<State>,
    /// Signalled when the run starts or stops working, and when the gate opens.
    pub changed: Notify,
}

struct State {
    busy: usize,
    paused: bool,
    /// When `busy` last left or reached 0.
    since: Instant,
    worked_before: Duration,
}

/// Counts as work until it is dropped.
pub struct Work<'a>(&'a Activity);

impl Activity {
    pub fn new(worked_before: Duration) -> Self {
        let state = State { busy: 0, paused: false, since: Instant::now(), worked_before };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// Waits until work is allowed, and counts as work until the guard is dropped.
    ///
    /// A run must hold a guard whenever it awaits anything other than its caller. The supervisor takes a run with no
    /// guard to be idle, and may suspend it, which drops whatever it was awaiting.
    pub async fn begin(&self) -> Work<'_> {
        loop {
            let changed = self.changed.notified();
            if !self.state.lock().paused {
                return self.continue_work();
            }
            changed.await;
        }
    }

    /// As `begin`, for what has to be finished even while the gate is shut.
    pub fn continue_work(&self) -> Work<'_> {
        let mut state = self.state.lock();
        state.busy += 1;
        if state.busy == 1 {
            state.since = Instant::now();
            self.changed.notify_waiters();
        }
        Work(self)
    }

    pub fn set_paused(&self, paused: bool) {
        if std::mem::replace(&mut self.state.lock().paused, paused) && !paused {
            self.changed.notify_waiters();
        }
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().paused
    }

    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.busy == 0).then_some(state.since)
    }

    pub fn worked(&self) -> Duration {
        let state = self.state.lock();
        state.worked_before + if state.busy == 0 { Duration::ZERO } else { state.since.elapsed() }
    }
}

impl Drop for Work<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.busy -= 1;
        if state.busy == 0 {
            let started = std::mem::replace(&mut state.since, Instant::now());
            state.worked_before += started.elapsed();
            self.0.changed.notify_waiters();
        }
    }
}
