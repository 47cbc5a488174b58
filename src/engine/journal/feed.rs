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
    /// The events that may not be shown before their commit, and that hold back all later ones.
    uncommitted: VecDeque<u64>,
}

impl Feed {
    pub fn after(floor: u64) -> Self {
        Self { events: VecDeque::new(), floor, uncommitted: VecDeque::new() }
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
        let stored = self.count_up_to(sequence);
        if let Some(last) = self.events.drain(..stored.saturating_sub(KEPT_EVENTS)).next_back() {
            self.floor = last.sequence;
        }
    }

    /// The visible events after a sequence, or `None` if some of them are only in the store.
    pub fn read(&self, after: u64) -> Option<Vec<Arc<Entry>>> {
        let start = self.count_up_to(after);
        let end = self.uncommitted.front().map_or(self.events.len(), |held| self.count_up_to(held - 1)).max(start);
        (after >= self.floor).then(|| self.events.range(start..end).take(KEPT_EVENTS).cloned().collect())
    }

    fn count_up_to(&self, sequence: u64) -> usize {
        let later = self.events.back().map_or(0, |newest| newest.sequence.saturating_sub(sequence));
        self.events.len().saturating_sub(later as usize)
    }
}
