//! Shares out the room for earlier turns in a prompt.
//!
//! A long turn gets a part of the room and is cut, so that it cannot push out the rest. Providers cache the start of a
//! prompt, so both the cuts and the choice of the oldest turn change as seldom as they can.

/// Below this, cutting a turn would leave too little to be of use.
const SMALLEST_SHARE: usize = 1 << 10;

pub struct TurnBudget {
    max_bytes: usize,
    /// What a long turn is sure to get.
    share: usize,
    /// Newest first.
    turns: Vec<Allowance>,
    used: usize,
    is_full: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Names the turn for as long as the conversation lasts.
    pub key: i64,
    size: usize,
    pub bytes: usize,
}

impl TurnBudget {
    pub fn new(max_bytes: usize) -> Self {
        let share = (max_bytes / 4).max(SMALLEST_SHARE).min(max_bytes).max(1);
        Self { max_bytes, share, turns: Vec::new(), used: 0, is_full: false }
    }

    /// Offers the next older turn. False if there is no room for it, and so for no older one.
    pub fn offer(&mut self, key: i64, size: usize) -> bool {
        // A follow-up is most often about the newest turn, so that one stays whole for longer.
        let stays_whole = self.turns.is_empty() && size <= self.max_bytes / 2;
        let bytes = if stays_whole { size } else { size.min(self.share) };
        self.is_full |= self.used + bytes > self.max_bytes;
        if !self.is_full {
            self.used += bytes;
            self.turns.push(Allowance { key, size, bytes });
        }
        !self.is_full
    }

    /// The turns to send, oldest first, and whether older ones are left out.
    pub fn finish(mut self) -> (Vec<Allowance>, bool) {
        let mut spare = self.max_bytes - self.used;
        for turn in &mut self.turns {
            let lacking = turn.size - turn.bytes;
            // In whole shares, so that the cut stays where it is while the conversation grows.
            let more = if lacking <= spare { lacking } else { spare / self.share * self.share };
            turn.bytes += more;
            spare -= more;
        }
        self.turns.reverse();
        if self.is_full {
            self.turns.drain(..self.steady_start());
        }
        (self.turns, self.is_full)
    }

    /// Where to start once turns have to be left out. The oldest that fits would be another one each time. Instead each
    /// turn in the oldest quarter draws a lot by its key, and so the same one wins until it has to go or is beaten.
    fn steady_start(&self) -> usize {
        let mut skipped = 0;
        let candidates = self.turns.iter().take_while(|turn| {
            let is_candidate = skipped <= self.max_bytes / 4;
            skipped += turn.bytes;
            is_candidate
        });
        let lot = |turn: &Allowance| fastrand::Rng::with_seed(turn.key.cast_unsigned()).u64(..);
        candidates.enumerate().max_by_key(|(_, turn)| lot(turn)).map_or(0, |(position, _)| position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key and the allowance of each turn that is sent. Sizes and results are oldest first.
    fn shared(sizes: &[usize]) -> Vec<(i64, usize)> {
        let mut budget = TurnBudget::new(64_000);
        for (key, size) in sizes.iter().enumerate().rev() {
            budget.offer(key as i64, *size);
        }
        budget.finish().0.iter().map(|turn| (turn.key, turn.bytes)).collect()
    }

    #[test]
    fn what_fits_is_whole_and_a_long_turn_leaves_room_for_the_rest() {
        assert_eq!(shared(&[100, 63_000, 100]), [(0, 100), (1, 63_000), (2, 100)]);
        assert_eq!(shared(&[100, 70_000]), [(0, 100), (1, 48_000)]);
        assert_eq!(shared(&[9_000_000, 70_000, 100]), [(0, 16_000), (1, 32_000), (2, 100)]);
    }

    #[test]
    fn no_conversation_gets_more_than_the_room_or_loses_its_newest_turn() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let sizes: Vec<_> = (0..random.usize(1..60)).map(|_| 1 << random.usize(..18)).collect();
            let turns = shared(&sizes);
            assert!(turns.iter().map(|(_, bytes)| bytes).sum::<usize>() <= 64_000, "{sizes:?}");
            assert_eq!(turns.last().unwrap().0 as usize, sizes.len() - 1, "{sizes:?}");
        }
    }

    #[test]
    fn a_long_conversation_seldom_changes_its_start() {
        let starts: Vec<_> = (100..300).map(|count| shared(&vec![1000; count])[0].0).collect();
        let changes = starts.windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!((1..40).contains(&changes), "{changes}");
    }
}
