//! The newest events, and how far listeners may read them.

use std::{collections::VecDeque, sync::Arc};

use crate::engine::format::Entry;

/// A listener that is further behind than this reads from the store.
const KEPT_EVENTS: usize = 128;

pub struct Feed {
    /// One holder made them all, so their sequences have no gaps.
    events: VecDeque<Arc<Entry>>,
    /// Events up to this sequence are only in the store.
    floor: u64,
    committed: u64,
    /// How many listeners follow it.
    pub readers: usize,
    /// The events that may not be shown before their commit, and that hold back all later ones.
    uncommitted: VecDeque<u64>,
}

impl Feed {
    pub fn after(floor: u64) -> Self {
        Self { events: VecDeque::new(), floor, committed: floor, readers: 0, uncommitted: VecDeque::new() }
    }

    /// Adds an event, and says whether listeners can see it yet.
    pub fn push(&mut self, event: Arc<Entry>) -> bool {
        if !event.fact.can_wait() {
            self.uncommitted.push_back(event.sequence);
        }
        self.events.push_back(event);
        self.uncommitted.is_empty()
    }

    pub fn committed(&mut self, sequence: u64) {
        while self.uncommitted.pop_front_if(|held| *held <= sequence).is_some() {}
        self.committed = sequence;
        self.drop_oldest(self.count_up_to(sequence).saturating_sub(KEPT_EVENTS));
    }

    /// The visible events after a sequence, or `None` if some of them are only in the store.
    pub fn read(&mut self, after: u64) -> Option<Vec<Arc<Entry>>> {
        // Tool results are large, and an only listener will not ask for these again.
        if self.readers == 1 {
            self.drop_oldest(self.count_up_to(after.min(self.committed)));
        }
        let start = self.count_up_to(after);
        let end = self.uncommitted.front().map_or(self.events.len(), |held| self.count_up_to(held - 1)).max(start);
        (after >= self.floor).then(|| self.events.range(start..end).take(KEPT_EVENTS).cloned().collect())
    }

    fn drop_oldest(&mut self, count: usize) {
        if let Some(last) = self.events.drain(..count).next_back() {
            self.floor = last.sequence;
        }
    }

    fn count_up_to(&self, sequence: u64) -> usize {
        let later = self.events.back().map_or(0, |newest| newest.sequence.saturating_sub(sequence));
        self.events.len().saturating_sub(later as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::format::Fact;

    #[test]
    fn an_event_is_dropped_early_only_once_it_is_committed_and_the_only_listener_has_it() {
        let mut feed = Feed::after(0);
        for sequence in 1..=5 {
            feed.push(Arc::new(Entry { sequence, time: 0, execution: None, fact: Fact::Text("a".into()) }));
        }
        feed.committed(3);
        let mut count_after = |readers, after| {
            feed.readers = readers;
            feed.read(after).map(|events| events.len())
        };
        assert_eq!((count_after(2, 5), count_after(2, 0)), (Some(0), Some(5)));
        assert_eq!((count_after(1, 2), count_after(2, 1)), (Some(3), None));
        assert_eq!((count_after(1, 5), count_after(2, 3), count_after(2, 2)), (Some(0), Some(2), None));
    }
}
