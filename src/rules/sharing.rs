//! The limits that all partitions share: requests in flight, and requests a second.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// The seats of `maxInFlight`. A partition's first request needs none, so none can starve.
#[derive(Debug)]
pub struct Seats {
    free: usize,
    holders: HashMap<u64, Holder>,
    /// Fewest seats first, then longest wait: `(seats, turn, partition)`.
    queue: BTreeSet<(usize, u64, u64)>,
    turns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Holder {
    seats: usize,
    turn: Option<u64>,
}

impl Seats {
    pub fn new(seats: usize) -> Self {
        Self { free: seats, holders: HashMap::new(), queue: BTreeSet::new(), turns: 0 }
    }

    /// A partition keeps `using` of its seats, gives back the rest, and may ask for one more. If it
    /// is refused, it stays in the queue until it next calls.
    pub fn claim(&mut self, partition: u64, using: usize, wants_more: bool) -> bool {
        let old = self.holders.remove(&partition).unwrap_or_default();
        if let Some(turn) = old.turn {
            self.queue.remove(&(old.seats, turn, partition));
        }
        let mut new = Holder { seats: using.min(old.seats), turn: None };
        self.free += old.seats - new.seats;
        self.turns += 1;
        let place = (new.seats, old.turn.unwrap_or(self.turns), partition);
        let granted =
            wants_more && self.free > 0 && self.queue.first().is_none_or(|first| place < *first);
        if granted {
            self.free -= 1;
            new.seats += 1;
        } else if wants_more {
            new.turn = Some(place.1);
            self.queue.insert(place);
        }
        if new.seats > 0 || new.turn.is_some() {
            self.holders.insert(partition, new);
        }
        granted
    }

    /// The partition that would get a seat if it asked again.
    pub fn next_in_line(&self) -> Option<u64> {
        self.queue.first().filter(|_| self.free > 0).map(|place| place.2)
    }
}

/// A sleep overshoots, and a little catching up keeps that from lowering the rate.
const CATCH_UP: Duration = Duration::from_millis(2);

/// Spaces requests evenly, in the order in which they ask.
#[derive(Debug)]
pub struct Pace {
    gap: Duration,
    next: Instant,
}

impl Pace {
    pub fn new(gap: Duration, now: Instant) -> Self {
        Self { gap, next: now }
    }

    /// When the caller's request may start.
    pub fn reserve(&mut self, now: Instant) -> Instant {
        let at = self.next.max(now.checked_sub(CATCH_UP).unwrap_or(now));
        self.next = at + self.gap;
        at
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn greedy_partitions_end_with_even_shares_and_never_more_than_there_is() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (total, count) = (rng.random_range(1..40), rng.random_range(1..6));
            let (mut seats, mut held) = (Seats::new(total), vec![0; count]);
            for _ in 0..2_000 {
                let mut asking = Some(rng.random_range(0..count));
                asking
                    .iter()
                    .for_each(|ended| held[*ended] = usize::saturating_sub(held[*ended], 1));
                while let Some(partition) = asking {
                    while seats.claim(partition as u64, held[partition], true) {
                        held[partition] += 1;
                    }
                    asking = seats.next_in_line().map(|next| next as usize);
                }
                assert_eq!(held.iter().sum::<usize>(), total, "seed {seed}");
            }
            let spread = held.iter().max().unwrap() - held.iter().min().unwrap();
            assert!(spread <= 1, "seed {seed}: {held:?}");
        }
    }

    #[test]
    fn among_equals_the_longest_wait_wins_and_one_that_holds_nothing_is_forgotten() {
        let mut seats = Seats::new(1);
        assert_eq!(
            [1, 3, 2].map(|partition| seats.claim(partition, 0, true)),
            [true, false, false]
        );
        assert_eq!(seats.next_in_line(), None);
        seats.claim(1, 0, false);
        assert_eq!(seats.next_in_line(), Some(3));
        assert_eq!([2, 3].map(|partition| seats.claim(partition, 0, true)), [false, true]);
        assert!(!seats.holders.contains_key(&1));
    }

    #[test]
    fn requests_are_spaced_and_a_lull_saves_up_no_burst() {
        let start = Instant::now();
        let mut pace = Pace::new(Duration::from_millis(100), start);
        let given = [0, 0, 50, 1_000, 1_000]
            .map(|asked| (pace.reserve(start + Duration::from_millis(asked)) - start).as_millis());
        assert_eq!(given, [0, 100, 200, 998, 1_098]);
    }
}
