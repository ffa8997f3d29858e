//! The limits that a route's partitions share, on requests in flight and requests a second.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::settings::Speed;
use crate::runtime::{self, lock};

/// How to wake each partition that was refused a permit.
type Waiting = HashMap<u64, Sender<()>>;

pub struct Limits {
    speed: Speed,
    permits: Arc<Mutex<(InFlightPermits, Waiting)>>,
    pace: Option<Arc<Mutex<Pace>>>,
}

impl Limits {
    /// A limit that is the same as in `earlier` goes on with its count.
    pub fn new(speed: Speed, earlier: Option<&Self>) -> Self {
        let permits = earlier.filter(|it| it.speed.max_in_flight == speed.max_in_flight);
        let fresh = || Mutex::new((InFlightPermits::new(speed.max_in_flight), HashMap::new()));
        let pace = match earlier.filter(|it| it.speed.request_gap == speed.request_gap) {
            Some(earlier) => earlier.pace.clone(),
            None => speed.request_gap.map(|gap| Mutex::new(Pace::new(gap, runtime::now())).into()),
        };
        Self {
            speed,
            permits: permits.map_or_else(|| fresh().into(), |it| it.permits.clone()),
            pace,
        }
    }

    /// See [`InFlightPermits::claim`]. A partition that is refused is woken when its turn comes.
    pub fn claim(&self, partition: u64, wake: &Sender<()>, using: usize, wants_more: bool) -> bool {
        if self.speed.concurrency == 1 {
            return false;
        }
        let (permits, waiting) = &mut *lock(&self.permits);
        let granted = permits.claim(partition, using, wants_more);
        if wants_more && !granted {
            waiting.insert(partition, wake.clone());
        } else {
            waiting.remove(&partition);
        }
        if let Some(next) = permits.next_in_line().and_then(|next| waiting.get(&next)) {
            _ = next.try_send(());
        }
        granted
    }

    /// Whether a partition may go from one to the other with requests in flight.
    pub fn shares_permits_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.permits, &other.permits)
            && self.speed.concurrency == other.speed.concurrency
    }

    /// When the rate limit allows the caller's request, if there is one.
    pub fn reserve_turn(&self) -> Option<Instant> {
        Some(lock(self.pace.as_ref()?).reserve(runtime::now()))
    }
}

/// The permits of `maxInFlight`. A partition's first request needs none, so none can starve.
#[derive(Debug)]
struct InFlightPermits {
    free: usize,
    holders: HashMap<u64, Holder>,
    /// Fewest permits first, then longest wait: `(permits, turn, partition)`.
    queue: BTreeSet<(usize, u64, u64)>,
    turns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Holder {
    permits: usize,
    turn: Option<u64>,
}

impl InFlightPermits {
    pub fn new(permits: usize) -> Self {
        Self { free: permits, holders: HashMap::new(), queue: BTreeSet::new(), turns: 0 }
    }

    /// A partition keeps `using` of its permits, gives back the rest, and may ask for one more. If it
    /// is refused, it stays in the queue until it next calls.
    pub fn claim(&mut self, partition: u64, using: usize, wants_more: bool) -> bool {
        let old = self.holders.remove(&partition).unwrap_or_default();
        if let Some(turn) = old.turn {
            self.queue.remove(&(old.permits, turn, partition));
        }
        let mut new = Holder { permits: using.min(old.permits), turn: None };
        self.free += old.permits - new.permits;
        self.turns += 1;
        let place = (new.permits, old.turn.unwrap_or(self.turns), partition);
        let granted =
            wants_more && self.free > 0 && self.queue.first().is_none_or(|first| place < *first);
        if granted {
            self.free -= 1;
            new.permits += 1;
        } else if wants_more {
            new.turn = Some(place.1);
            self.queue.insert(place);
        }
        if new.permits > 0 || new.turn.is_some() {
            self.holders.insert(partition, new);
        }
        granted
    }

    /// The partition that would get a permit if it asked again.
    pub fn next_in_line(&self) -> Option<u64> {
        self.queue.first().filter(|_| self.free > 0).map(|place| place.2)
    }
}

/// A sleep overshoots, and a little catching up keeps that from lowering the rate.
const CATCH_UP: Duration = Duration::from_millis(2);

/// Spaces requests evenly, in the order in which they ask.
#[derive(Debug)]
struct Pace {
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
            let (mut permits, mut held) = (InFlightPermits::new(total), vec![0; count]);
            for _ in 0..2_000 {
                let mut asking = Some(rng.random_range(0..count));
                asking
                    .iter()
                    .for_each(|ended| held[*ended] = usize::saturating_sub(held[*ended], 1));
                while let Some(partition) = asking {
                    while permits.claim(partition as u64, held[partition], true) {
                        held[partition] += 1;
                    }
                    asking = permits.next_in_line().map(|next| next as usize);
                }
                assert_eq!(held.iter().sum::<usize>(), total, "seed {seed}");
            }
            let spread = held.iter().max().unwrap() - held.iter().min().unwrap();
            assert!(spread <= 1, "seed {seed}: {held:?}");
        }
    }

    #[test]
    fn among_equals_the_longest_wait_wins_and_one_that_holds_nothing_is_forgotten() {
        let mut permits = InFlightPermits::new(1);
        assert_eq!(
            [1, 3, 2].map(|partition| permits.claim(partition, 0, true)),
            [true, false, false]
        );
        assert_eq!(permits.next_in_line(), None);
        permits.claim(1, 0, false);
        assert_eq!(permits.next_in_line(), Some(3));
        assert_eq!([2, 3].map(|partition| permits.claim(partition, 0, true)), [false, true]);
        assert!(!permits.holders.contains_key(&1));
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
