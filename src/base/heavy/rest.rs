//! Makes the heavy pool rest while cores are short and another tenant has light work.
//!
//! A low priority is not enough, since each heavy step makes more work that has the usual one: storing its events,
//! and sending them. A rest holds that back too.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::base::Tenant;

/// A thread that rests still works for an eighth of the time, so that no heavy run starves.
const SHARE: u32 = 8;
/// Cores are short if a thread waited for one for over a quarter of the time that it ran.
const TOLERATED_WAIT: u32 = 4;
/// Rests are short, since the timers of all heavy runs may have to wait for one to end.
const LONGEST_REST: Duration = Duration::from_millis(50);
const BETWEEN_READINGS: Duration = Duration::from_millis(2);
/// For how long after it was noted a tenant counts as having light work.
const ACTIVE_FOR: Duration = Duration::from_millis(50);
/// A light task is noted this often at most, since all cores share the lock.
pub const BETWEEN_NOTES: Duration = Duration::from_millis(10);

thread_local! {
    static LAST_READING: Cell<Option<Reading>> = const { Cell::new(None) };
}

/// The two tenants that last had light work, the later first. That is enough to tell any one tenant of another.
#[derive(Default)]
pub struct LightWork(Mutex<[Option<(Tenant, Instant)>; 2]>);

impl LightWork {
    pub fn note(&self, tenant: &Tenant, now: Instant) {
        let [latest, earlier] = &mut *self.0.lock();
        match latest {
            Some((same, noted)) if same == tenant => *noted = now,
            _ => *earlier = latest.replace((tenant.clone(), now)),
        }
    }

    fn has_other_than(&self, tenant: &Tenant, now: Instant) -> bool {
        self.0.lock().iter().flatten().any(|(other, noted)| other != tenant && now < *noted + ACTIVE_FOR)
    }

    /// Call this on a thread of the heavy pool, after each poll of a task of `tenant`. It may block the thread.
    pub fn give_way(&self, tenant: &Tenant) {
        let (last, now) = (LAST_READING.get(), Instant::now());
        if last.is_some_and(|last| now < last.time + BETWEEN_READINGS) || !self.has_other_than(tenant, now) {
            return;
        }
        let Some(mut reading) = Reading::take(now) else { return };
        if let Some(rest) = last.and_then(|last| reading.rest_since(last)) {
            std::thread::sleep(rest);
            reading.time += rest;
        }
        LAST_READING.set(Some(reading));
    }
}

/// What the system has counted for the current thread.
#[derive(Clone, Copy)]
struct Reading {
    time: Instant,
    ran: Duration,
    waited_for_core: Duration,
}

impl Reading {
    /// Only Linux tells, so elsewhere nothing rests.
    fn take(time: Instant) -> Option<Self> {
        Self::parse(&std::fs::read_to_string("/proc/thread-self/schedstat").ok()?, time)
    }

    fn parse(counts: &str, time: Instant) -> Option<Self> {
        let mut times = counts.split(' ').map(|nanos| nanos.parse().ok().map(Duration::from_nanos));
        Some(Self { time, ran: times.next()??, waited_for_core: times.next()?? })
    }

    fn rest_since(self, last: Self) -> Option<Duration> {
        let ran = self.ran.saturating_sub(last.ran);
        let are_cores_short = self.waited_for_core.saturating_sub(last.waited_for_core) > ran / TOLERATED_WAIT;
        let rest = (ran * SHARE).checked_sub(self.time - last.time)?;
        are_cores_short.then_some(rest.min(LONGEST_REST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rest after a stretch of so many milliseconds.
    fn rest(passed: u64, ran: u64, waited: u64) -> Option<u128> {
        let (start, millis) = (Instant::now(), Duration::from_millis);
        let last = Reading { time: start, ran: millis(100), waited_for_core: millis(30) };
        let now =
            Reading { time: start + millis(passed), ran: millis(100 + ran), waited_for_core: millis(30 + waited) };
        now.rest_since(last).map(|rest| rest.as_millis())
    }

    #[test]
    fn a_thread_rests_only_if_cores_are_short_and_it_has_had_over_its_share() {
        assert_eq!(rest(4, 4, 0), None, "there is a core to spare");
        assert_eq!(rest(5, 2, 3), Some(11));
        assert_eq!(rest(30, 2, 28), None, "the system already gives it less");
        assert_eq!(rest(1000, 2, 3), None, "it was mostly idle");
        assert_eq!(rest(300, 200, 100), Some(50));
    }

    #[test]
    fn only_recent_light_work_of_another_tenant_counts() {
        let (work, start) = (LightWork::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let (loud, quiet) = (Tenant::new("loud"), Tenant::new("quiet"));
        work.note(&loud, at(0));
        assert!(!work.has_other_than(&loud, at(1)));
        work.note(&quiet, at(10));
        (11..40).for_each(|millis| work.note(&loud, at(millis)));
        assert!(work.has_other_than(&loud, at(59)), "a tenant's own work must not hide another's");
        assert!(!work.has_other_than(&loud, at(60)));
        assert!(work.has_other_than(&quiet, at(60)));
    }

    #[test]
    fn a_reading_has_the_time_on_a_core_and_the_time_waiting_for_one() {
        let Reading { ran, waited_for_core, .. } = Reading::parse("5000000 70000 12\n", Instant::now()).unwrap();
        assert_eq!((ran.as_micros(), waited_for_core.as_micros()), (5000, 70));
        assert!(Reading::parse("", Instant::now()).is_none());
    }
}
