//! Bulk writes, which get at most half of the writer's time, in short turns.
//!
//! A run makes many small commits, one after another. Were bulk writes done as they came, each of those would wait
//! for one.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Job;

/// A turn takes no more work after this long, unless the other writes before it took longer.
pub const TURN_TIME: Duration = Duration::from_millis(2);
/// Once a write has waited this long the store is overloaded, and rests would only make writes time out.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct BulkQueue<T = Job> {
    /// Each with the time at which it came.
    waiting: VecDeque<(T, Instant)>,
    rests_until: Instant,
}

impl<T> BulkQueue<T> {
    pub fn new(now: Instant) -> Self {
        Self { waiting: VecDeque::new(), rests_until: now }
    }

    pub fn push(&mut self, job: T, now: Instant) {
        self.waiting.push_back((job, now));
    }

    /// `None` if nothing waits.
    pub fn next_turn(&self) -> Option<Instant> {
        self.waiting.front().map(|(_, came)| self.rests_until.min(*came + PATIENCE))
    }

    /// Oldest first. Those that are not taken go on waiting.
    pub fn jobs(&mut self) -> impl ExactSizeIterator<Item = T> {
        (0..self.waiting.len()).map(|_| self.waiting.pop_front().expect("they were counted").0)
    }

    pub fn end_turn(&mut self, began: Instant, now: Instant) {
        self.rests_until = now + (now - began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_is_as_long_as_the_turn_before_it_unless_a_write_has_waited_too_long() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut queue = BulkQueue::new(start);
        assert_eq!(queue.next_turn(), None);
        queue.push("first", at(5));
        queue.push("second", at(6));
        assert!(queue.next_turn() <= Some(at(5)));

        assert_eq!(queue.jobs().next(), Some("first"));
        queue.end_turn(at(10), at(30));
        assert_eq!(queue.next_turn(), Some(at(50)));
        queue.end_turn(at(50), at(950));
        assert_eq!(queue.next_turn(), Some(at(1006)));
    }
}
