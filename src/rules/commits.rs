//! The committer's decisions: what may be committed, what an answer confirms, and when to go again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::Rng;

use super::backoff::Backoff;
use super::checkpoint::Checkpoint;
use super::crew::Held;
use super::ledger::Snapshot;
use crate::record::{Partition, Position};

/// The least wait after a refusal. A rebalance refuses commits only briefly, and a revoke may be
/// waiting for this one.
const RETRY_SOON: Duration = Duration::from_millis(50);

pub trait CommitError {
    /// The group is changing, or has members of which this client is not one.
    fn is_membership(&self) -> bool;
    /// Only a person can mend it.
    fn is_lasting(&self) -> bool;
}

/// The partitions that the broker refused, or why the whole commit failed.
pub type Reply<E> = Result<BTreeMap<Partition, E>, E>;

/// The partitions that may be committed. The broker checks no ownership, so this is the only check.
pub struct Roll<S>(BTreeMap<Partition, S>);

impl<S> Default for Roll<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Held + Clone> Roll<S> {
    pub fn follow(&mut self, slots: impl IntoIterator<Item = (Partition, S)>) {
        self.0.extend(slots);
    }

    pub fn forget(&mut self, partition: &Partition) {
        self.0.remove(partition);
    }

    pub fn doubt(&self, partitions: &[Partition]) {
        let slots = partitions.iter().filter_map(|partition| self.0.get(partition));
        slots.for_each(|slot| slot.with(|machine| machine.doubt_commit()));
    }

    pub fn renew(&self) {
        self.0.values().for_each(|slot| slot.with(|machine| machine.renew_commit()));
    }

    /// Every position that has moved or is to be renewed, if there is any.
    pub fn due(&self) -> Option<Commit<S>> {
        let due = self.0.iter().filter_map(|(partition, slot)| {
            Some((partition.clone(), slot.clone(), slot.with(|machine| machine.due())?))
        });
        Some(Commit(due.collect())).filter(|commit| !commit.0.is_empty())
    }
}

/// It keeps the tenures that it was made for, so a late answer confirms nothing of a later one.
pub struct Commit<S>(Vec<(Partition, S, Snapshot)>);

impl<S: Held> Commit<S> {
    pub fn positions(&self) -> Vec<(Partition, Position)> {
        self.0
            .iter()
            .map(|(partition, _, it)| (partition.clone(), it.checkpoint.position))
            .collect()
    }

    pub fn checkpoints(&self) -> Vec<(Partition, Checkpoint)> {
        self.0.iter().map(|(partition, _, it)| (partition.clone(), it.checkpoint.clone())).collect()
    }

    /// Confirms what the broker took, and tells `stored` of each.
    pub fn answered<E: CommitError>(
        self,
        reply: Reply<E>,
        now: Instant,
        mut stored: impl FnMut(&Partition, Position),
    ) -> Round<E> {
        for (partition, slot, snapshot) in &self.0 {
            let refusal = reply.as_ref().map_or_else(Some, |refused| refused.get(partition));
            slot.set_barred(refusal.is_some_and(E::is_lasting));
            if refusal.is_none() {
                stored(partition, snapshot.checkpoint.position);
                if slot.with(|machine| machine.confirm(snapshot, now)) {
                    slot.wake();
                }
            }
        }
        match reply {
            Ok(refused) => refused.into_values().next().map_or(Round::Confirmed, Round::Partly),
            Err(error) if error.is_membership() => Round::MetRebalance(error),
            Err(error) => Round::Failed(error),
        }
    }
}

#[derive(Debug)]
pub enum Round<E> {
    Confirmed,
    Partly(E),
    MetRebalance(E),
    Failed(E),
}

/// The wait between two commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// However hard the committer is hurried, it does not hammer a broker that refuses.
    pub rest: Duration,
    /// After the rest, and only until it is hurried.
    pub linger: Duration,
}

#[derive(Debug)]
pub struct Cadence {
    interval: Duration,
    backoff: Backoff,
    failures: u64,
}

impl Cadence {
    pub fn new(interval: Duration, backoff: Backoff) -> Self {
        Self { interval, backoff, failures: 0 }
    }

    pub fn pause_after<E>(&mut self, round: &Round<E>, rng: &mut impl Rng) -> Pause {
        let (rest, whole) = match round {
            Round::Confirmed => {
                self.failures = 0;
                (Duration::ZERO, self.interval)
            }
            Round::MetRebalance(_) => (RETRY_SOON, Duration::ZERO),
            // The other partitions are not made to wait for the one that is refused.
            Round::Partly(_) => (RETRY_SOON, self.interval),
            Round::Failed(_) => {
                self.failures += 1;
                (RETRY_SOON, self.backoff.wait(self.failures, None, rng))
            }
        };
        Pause { rest, linger: whole.saturating_sub(rest) }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn a_refusal_forces_a_rest_and_only_failures_in_a_row_back_off() {
        let (rng, millis) = (&mut StdRng::seed_from_u64(0), Duration::from_millis);
        let mut cadence =
            Cadence::new(millis(200), Backoff::new(millis(1_000), millis(60_000)).unwrap());
        let mut pause = |round| {
            let Pause { rest, linger } = cadence.pause_after(&round, rng);
            (rest.as_millis(), linger.as_millis())
        };
        assert_eq!(pause(Round::MetRebalance(())), (50, 0));
        assert_eq!(pause(Round::Partly(())), (50, 150));
        assert_eq!(pause(Round::Failed(())), (50, 950));
        assert!((0..10).map(|_| pause(Round::Failed(())).1).max() > Some(10_000));
        assert_eq!(pause(Round::Confirmed), (0, 200));
        assert_eq!(pause(Round::Failed(())), (50, 950));
    }
}
