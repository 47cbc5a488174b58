//! Moves a task that would hold up the other runs of its core to a pool of threads for heavy work.
//!
//! The tasks of a core take turns, so each waits for all the others. The system shares time among threads much more
//! finely. A task moves once, either because it says that heavy work follows or because it has used much time lately.

mod rest;

use std::{
    cell::Cell,
    future::poll_fn,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use tokio::runtime::Handle;

use super::Tenant;
use rest::{BETWEEN_NOTES, LightWork};

/// A light task uses up to a tenth of its thread's time, and this much more for a short while.
const TOLERATED_EXCESS: Duration = Duration::from_millis(20);
const LIGHT_SHARE: u32 = 10;
/// The system may have given the thread's time to another, so one poll counts for this much at most.
const DOUBTFUL_POLL: Duration = Duration::from_millis(5);
/// Unless it is too long for that.
const LONG_POLL: Duration = Duration::from_millis(100);
/// Against a thread of the usual priority, this gets about a sixth of a core.
const NICENESS: i32 = 7;

thread_local! {
    /// Set by the task that is being polled.
    static ASKS_TO_MOVE: Cell<bool> = const { Cell::new(false) };
}

/// Call this before heavy work. In a task that cannot move, or already has, it only yields.
pub async fn step_aside() {
    ASKS_TO_MOVE.set(true);
    tokio::task::yield_now().await;
}

/// What each thread of the heavy pool calls first, so that the system runs the server's other threads before it.
/// Processes that such a thread starts inherit that. Only Linux gives each thread a priority of its own.
pub(super) fn giving_way() -> impl Fn() + Send + Sync + 'static {
    let usual = rustix::process::getpriority_process(None).ok().filter(|_| cfg!(target_os = "linux"));
    move || {
        // Where this is forbidden, heavy work only gets an equal share.
        let _ = usual.map(|usual| rustix::process::setpriority_process(None, usual + NICENESS));
    }
}

pub(super) struct HeavyPool {
    pub runtime: Handle,
    light_work: LightWork,
}

impl HeavyPool {
    pub fn new(runtime: Handle) -> Self {
        Self { runtime, light_work: LightWork::default() }
    }

    /// Runs the task where it is until it proves heavy, and then takes it.
    pub async fn run_while_light(self: Arc<Self>, tenant: Tenant, mut task: BoxFuture<'static, ()>) {
        let mut next_note = Instant::now();
        let mut load = Load::new(next_note);
        let must_move = poll_fn(|context| {
            ASKS_TO_MOVE.set(false);
            let started = Instant::now();
            if started >= next_note {
                self.light_work.note(&tenant, started);
                next_note = started + BETWEEN_NOTES;
            }
            if task.as_mut().poll(context).is_ready() {
                return Poll::Ready(false);
            }
            load.add(started, Instant::now());
            if ASKS_TO_MOVE.get() || load.is_heavy() { Poll::Ready(true) } else { Poll::Pending }
        });
        if must_move.await {
            self.take(tenant, task);
        }
    }

    pub fn take(self: Arc<Self>, tenant: Tenant, mut task: BoxFuture<'static, ()>) {
        self.runtime.clone().spawn(poll_fn(move |context| {
            let polled = task.as_mut().poll(context);
            self.light_work.give_way(&tenant);
            polled
        }));
    }
}

/// The time that a task has used beyond a light one's share.
struct Load {
    excess: Duration,
    as_of: Instant,
}

impl Load {
    fn new(now: Instant) -> Self {
        Self { excess: Duration::ZERO, as_of: now }
    }

    fn add(&mut self, poll_started: Instant, now: Instant) {
        let poll = now - poll_started;
        let counted = if poll < LONG_POLL { poll.min(DOUBTFUL_POLL) } else { poll };
        self.excess = self.excess.saturating_sub((poll_started - self.as_of) / LIGHT_SHARE) + counted;
        self.as_of = now;
    }

    fn is_heavy(&self) -> bool {
        self.excess > TOLERATED_EXCESS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Cores;

    /// After how many of 1,000 such polls a task is heavy.
    fn polls_until_heavy(poll_micros: u64, pause_micros: u64) -> Option<usize> {
        let mut now = Instant::now();
        let mut load = Load::new(now);
        (1..=1000).find(|_| {
            let started = now + Duration::from_micros(pause_micros);
            now = started + Duration::from_micros(poll_micros);
            load.add(started, now);
            load.is_heavy()
        })
    }

    #[test]
    fn only_much_work_in_a_short_time_is_heavy() {
        assert_eq!(polls_until_heavy(200, 5000), None, "a reply that streams");
        assert_eq!(polls_until_heavy(30_000, 1_000_000), None, "a thread that is put aside now and then");
        assert_eq!(polls_until_heavy(1000, 0), Some(21));
        assert_eq!(polls_until_heavy(150_000, 60_000_000), Some(1));
    }

    #[tokio::test]
    async fn a_task_that_steps_aside_goes_on_in_the_heavy_pool_with_its_timers() {
        let (cores, _threads) = Cores::start().unwrap();
        let (report, names) = tokio::sync::oneshot::channel();
        cores.spawn(&cores.each()[0], Tenant::default(), async {
            let name = || std::thread::current().name().unwrap().to_owned();
            let before = name();
            tokio::join!(tokio::time::sleep(Duration::from_millis(10)), step_aside());
            report.send([before, name()]).unwrap();
        });
        assert_eq!(names.await.unwrap(), ["core", "heavy"]);
    }
}
