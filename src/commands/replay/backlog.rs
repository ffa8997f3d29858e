//! What a replay remembers of the copies, in bounded memory: which are left, and why they were refused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use serde::Serialize;

use crate::commands::output::some_of;
use crate::kafka::Stretch;
use crate::record::{Offset, Partition, Position};
use crate::verdict::MAX_REASON_BYTES;

/// Past this many steps a partition's floor gets coarser, which can only repeat more.
const MOST_STEPS: usize = 1 << 16;

/// What is left to replay, which partition goes next, and the time from which to go on.
///
/// One time must stand for a position in every partition, though timestamps may go back within one.
/// So each partition has a floor, the oldest time among its copies that are left, and the one with
/// the lowest floor goes next: only that can raise the time to go on from.
#[derive(Default)]
pub(super) struct Backlog {
    partitions: BTreeMap<Partition, Stairs>,
    /// Each unfinished partition, by its floor.
    floors: BTreeSet<(i64, Partition)>,
    newest: Option<i64>,
}

struct Stairs {
    start: Position,
    /// Up to each offset, the floor is that time. Both rise.
    steps: VecDeque<(Offset, i64)>,
    /// The least rise between two steps, in milliseconds.
    grain: i64,
}

impl Stairs {
    fn push(&mut self, offset: Offset, time: i64) {
        while self.steps.pop_back_if(|(_, floor)| *floor >= time).is_some() {}
        match self.steps.back_mut() {
            Some((last, floor)) if time - *floor < self.grain => *last = offset,
            _ => self.steps.push_back((offset, time)),
        }
    }

    fn floor(&self) -> Option<i64> {
        self.steps.front().map(|(_, floor)| *floor)
    }
}

impl Backlog {
    /// A partition's copies must come in their order. `time` is not negative.
    pub(super) fn add(&mut self, partition: &Partition, offset: Offset, time: i64) {
        self.newest = self.newest.max(Some(time));
        let new = || Stairs { start: offset.at(), steps: VecDeque::new(), grain: 1 };
        self.partitions.entry(partition.clone()).or_insert_with(new);
        self.change(partition, |stairs| {
            stairs.push(offset, time);
            while stairs.steps.len() > MOST_STEPS {
                stairs.grain = stairs.grain.saturating_mul(2);
                for (offset, time) in std::mem::take(&mut stairs.steps) {
                    stairs.push(offset, time);
                }
            }
        });
    }

    /// What is left of the partition that goes next.
    pub(super) fn next(&self) -> Option<Stretch> {
        let (_, partition) = self.floors.first()?;
        let stairs = self.partitions.get(partition)?;
        Some((partition.clone(), stairs.start..stairs.steps.back()?.0.after()))
    }

    /// All of this partition below `position` is dealt with.
    pub(super) fn advance(&mut self, partition: &Partition, position: Position) {
        self.change(partition, |stairs| {
            stairs.start = position;
            while stairs.steps.pop_front_if(|(last, _)| last.at() < position).is_some() {}
        });
    }

    /// No copy that is left is older. With none left, it is just past the newest there was.
    pub(super) fn mark(&self) -> Option<i64> {
        let floor = self.floors.first().map(|(floor, _)| *floor);
        floor.or(self.newest.map(|newest| newest.saturating_add(1)))
    }

    fn change(&mut self, partition: &Partition, change: impl FnOnce(&mut Stairs)) {
        let Some(stairs) = self.partitions.get_mut(partition) else { return };
        if let Some(floor) = stairs.floor() {
            self.floors.remove(&(floor, partition.clone()));
        }
        change(stairs);
        self.floors.extend(stairs.floor().map(|floor| (floor, partition.clone())));
    }
}

/// A reason may name its record, so there can be as many reasons as records.
const MOST_KEPT: usize = 1_000;
const MOST_SHOWN: usize = 20;

/// Counts refusals by status and reason. Under a reason of `None` are those that there was no room for.
#[derive(Default)]
pub(super) struct Tally {
    counts: BTreeMap<(Option<u16>, Option<String>), u64>,
    total: u64,
}

#[derive(Serialize)]
pub(super) struct Group<'a> {
    pub count: u64,
    pub status: Option<u16>,
    /// `None` for all the other reasons with this status.
    pub reason: Option<&'a str>,
}

impl Tally {
    pub(super) fn add(&mut self, status: Option<u16>, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let mut key = (status, Some(reason.to_owned()));
        if self.counts.len() >= MOST_KEPT && !self.counts.contains_key(&key) {
            key.1 = None;
        }
        *self.counts.entry(key).or_default() += 1;
        self.total += 1;
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    /// The commonest first, and then the rest by status. They add up to the total.
    pub(super) fn groups(&self) -> Vec<Group<'_>> {
        let mut all = Vec::from_iter(&self.counts);
        all.sort_by_key(|(_, count)| Reverse(**count));
        let (mut groups, mut others) = (Vec::new(), BTreeMap::new());
        for ((status, reason), &count) in all {
            if reason.is_some() && groups.len() < MOST_SHOWN {
                groups.push(Group { count, status: *status, reason: reason.as_deref() });
            } else {
                *others.entry(*status).or_default() += count;
            }
        }
        let others =
            others.into_iter().map(|(status, count)| Group { count, status, reason: None });
        groups.into_iter().chain(others).collect()
    }
}

/// Counts dead letters, and keeps the names of the Connect sinks that wrote them.
#[derive(Default)]
pub(super) struct SinkNames {
    pub letters: u64,
    pub names: BTreeSet<String>,
}

impl SinkNames {
    pub(super) fn add(&mut self, mut name: String) {
        self.letters += 1;
        name.truncate(name.floor_char_boundary(MAX_REASON_BYTES));
        if self.names.len() < MOST_KEPT {
            self.names.insert(name);
        }
    }
}

impl fmt::Display for SinkNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.names.len() == 1 { "" } else { "s" };
        write!(f, "the Kafka Connect sink{plural} {}", some_of(&self.names))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_mark_is_always_the_time_of_the_oldest_copy_left() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (mut backlog, mut left) = (Backlog::default(), BTreeMap::new());
            for offset in 0..40 {
                let partition = Partition::new("poison", rng.random_range(0..4));
                let time = offset + rng.random_range(0..=seed as i64 % 30);
                backlog.add(&partition, Offset(offset), time);
                left.insert((partition, Offset(offset)), time);
            }
            let newest = *left.values().max().unwrap();
            while let Some((partition, rest)) = backlog.next() {
                assert_eq!(backlog.mark(), left.values().min().copied(), "seed {seed}");
                let first = left.keys().find(|(other, _)| *other == partition).unwrap().clone();
                assert!(rest.contains(&first.1.at()), "seed {seed}");
                backlog.advance(&partition, first.1.after());
                left.remove(&first);
            }
            assert_eq!((left.len(), backlog.mark()), (0, Some(newest + 1)), "seed {seed}");
        }
    }

    #[test]
    fn a_long_partition_is_held_in_bounds_and_its_mark_errs_early() {
        let (mut backlog, partition) = (Backlog::default(), Partition::new("poison", 0));
        let count = MOST_STEPS as i64 + 100;
        (0..count).for_each(|at| backlog.add(&partition, Offset(at), at));
        assert!(backlog.partitions[&partition].steps.len() <= MOST_STEPS);
        for at in (0..count).step_by(997) {
            backlog.advance(&partition, Position(at));
            assert!((at - 1..=at).contains(&backlog.mark().unwrap()));
        }
    }

    #[test]
    fn endless_reasons_are_lumped_and_still_add_up() {
        let mut tally = Tally::default();
        for number in 0..3_000 {
            tally.add(None, "common");
            tally.add(Some(422), &format!("no customer {number}"));
        }
        let groups = tally.groups();
        assert_eq!((tally.counts.len(), groups.len()), (MOST_KEPT + 1, MOST_SHOWN + 1));
        assert_eq!((groups[0].count, groups[0].reason), (3_000, Some("common")));
        assert_eq!(groups.iter().map(|group| group.count).sum::<u64>(), 6_000);
    }
}
