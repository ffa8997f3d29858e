//! How the partitions that a process holds are stopped and given up.

use std::time::Instant;

use super::partition::Machine;
use super::release::{Next, Release};
use crate::record::Partition;

/// One tenure of a partition, as the coordinator and the committer see it.
pub trait Held {
    type Record: Clone;

    fn with<T>(&self, change: impl FnOnce(&mut Machine<Self::Record>) -> T) -> T;
    /// Ends whichever wait the partition's thread is in, or its next one.
    fn wake(&self);
    /// Has the thread and its senders look again at what may start.
    fn interrupt(&self);
    /// Ends whatever is in flight, and lets nothing more start or settle.
    fn fence(&self);
    /// Whether its last commit was refused for a reason that waiting will not mend.
    fn is_barred(&self) -> bool;
    fn set_barred(&self, barred: bool);
}

/// The partitions' threads, and the committer.
pub trait Crew {
    type Slot: Held;

    fn partitions(&self) -> Vec<Partition>;
    fn slot(&self, partition: &Partition) -> Option<&Self::Slot>;
    fn has_thread(&self, partition: &Partition) -> bool;
    /// Takes a fenced partition's queue away, and holds it no more.
    fn remove(&mut self, partition: &Partition) -> Option<Self::Slot>;
    fn hurry_commit(&mut self);
    /// No commit starts for the partition once this returns.
    fn commit_no_more(&mut self, partition: &Partition);
    fn is_committing(&self) -> bool;
}

fn among<'a, C: Crew>(
    crew: &'a C,
    partitions: &'a [Partition],
) -> impl Iterator<Item = &'a C::Slot> {
    partitions.iter().filter_map(|partition| crew.slot(partition))
}

fn is_unconfirmed(slot: &impl Held) -> bool {
    slot.with(|machine| machine.is_unconfirmed())
}

/// Has the threads start nothing new.
pub(super) fn stop(crew: &impl Crew, partitions: &[Partition], now: Instant) {
    for slot in among(crew, partitions) {
        slot.with(|machine| machine.stop(now));
        slot.interrupt();
    }
}

/// Moves the release of stopped partitions on, and returns whether it is over.
pub(super) fn advance(
    crew: &mut impl Crew,
    partitions: &[Partition],
    release: Release,
    now: Instant,
) -> bool {
    // In this order, since only a thread that has ended can't settle one more record.
    let running = partitions.iter().any(|partition| {
        crew.has_thread(partition)
            && crew.slot(partition).is_some_and(|slot| !slot.with(|machine| machine.is_over()))
    });
    let unconfirmed = among(crew, partitions).any(|slot| is_unconfirmed(slot) && !slot.is_barred());
    if unconfirmed {
        crew.hurry_commit();
    }
    match release.next(now, running, unconfirmed) {
        Next::Wait => false,
        Next::Commit => {
            among(crew, partitions).for_each(Held::fence);
            false
        }
        Next::LetGo => true,
    }
}

/// Cuts the partitions off from their queues and the committer, whatever their threads are doing.
/// Returns those whose last position was never confirmed.
pub(super) fn let_go(crew: &mut impl Crew, partitions: &[Partition]) -> Vec<Partition> {
    for partition in partitions {
        if let Some(slot) = crew.slot(partition) {
            slot.fence();
            crew.commit_no_more(partition);
        }
    }
    let mut unconfirmed = Vec::new();
    for partition in partitions {
        if crew.remove(partition).is_some_and(|slot| is_unconfirmed(&slot)) {
            unconfirmed.push(partition.clone());
        }
    }
    unconfirmed
}
