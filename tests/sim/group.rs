//! The broker's side of the group: generations, assignments and commits, under the classic protocol.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;

use crate::faults::Fault;
use crate::history::{Event, Member, Partition};
use crate::membership::FromGroup;
use crate::network::KafkaError;
use crate::world::World;

/// A process joins under a new id after the group has dropped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    pub member: Member,
    pub attempt: u32,
}

/// What a commit shows of its sender.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    pub id: MemberId,
    pub generation: u32,
}

#[derive(Default)]
pub struct Group {
    generation: u32,
    /// With what it still owns, once it has joined the rebalance that is under way.
    members: BTreeMap<MemberId, Option<BTreeSet<Partition>>>,
    gone: BTreeSet<MemberId>,
    rebalancing: bool,
    /// Turns the assignment, so that partitions move between the same members.
    shift: usize,
}

impl Group {
    pub fn has(&self, id: MemberId) -> bool {
        self.members.contains_key(&id)
    }

    /// The generation is all that is checked, and never who owns a partition.
    pub fn accepts(&self, sender: Credentials) -> bool {
        self.has(sender.id) && sender.generation == self.generation
    }
}

impl World {
    pub fn join(&mut self, id: MemberId, owned: BTreeSet<Partition>) {
        if !self.group.gone.contains(&id) {
            self.group.members.insert(id, Some(owned));
            self.rebalance();
        }
    }

    pub fn leave(&mut self, id: MemberId) {
        self.group.gone.insert(id);
        if self.group.members.remove(&id).is_some() {
            self.rebalance();
        }
    }

    /// Drops a member that is still running, which finds out a while later.
    pub fn evict(&mut self, id: MemberId) -> bool {
        let evicted = self.group.has(id);
        if evicted {
            self.note(Event::CutOff { member: id.member, partition: None });
            self.leave(id);
            let delay = self.lasting(0..=600);
            self.tell_member(id, delay, FromGroup::Evicted);
        }
        evicted
    }

    pub fn reshuffle(&mut self) {
        self.group.shift += 1;
        self.rebalance();
    }

    fn rebalance(&mut self) {
        let ids: Vec<_> = self.group.members.keys().copied().collect();
        if self.group.members.values().all(Option::is_some) {
            self.group.rebalancing = false;
            self.assign(&ids);
        } else if !std::mem::replace(&mut self.group.rebalancing, true) {
            for id in ids {
                let heartbeat = self.millis(0..=120);
                self.tell_member(id, heartbeat, FromGroup::Rebalancing(self.group.generation));
            }
        }
    }

    /// A partition that another member still owns goes to nobody until the next round.
    fn assign(&mut self, ids: &[MemberId]) {
        self.group.generation += 1;
        let owned: Vec<_> = self.group.members.values_mut().filter_map(Option::take).collect();
        for (place, id) in ids.iter().enumerate() {
            let is_its = |partition: &Partition| {
                (*partition as usize + self.group.shift) % ids.len() == place
                    && (owned[place].contains(partition)
                        || !owned.iter().any(|other| other.contains(partition)))
            };
            let share = (0..self.settings.partitions).filter(is_its).collect();
            let delay = self.hop();
            self.tell_member(*id, delay, FromGroup::Synced(self.group.generation, share));
        }
    }

    /// Returns the partitions that it refuses.
    pub fn commit(
        &mut self,
        sender: Credentials,
        positions: &[(Partition, i64)],
    ) -> Result<Vec<(Partition, KafkaError)>, KafkaError> {
        if !self.group.accepts(sender) {
            self.fired(Fault::CommitFenced);
            return Err(KafkaError::Membership);
        }
        if self.strikes(Fault::CommitMeetsRebalance) {
            return Err(KafkaError::Membership);
        }
        let unlucky = positions[self.rng.random_range(0..positions.len())].0;
        if self.strikes(Fault::CommitBarred) {
            self.logs[unlucky as usize].barred_until = Some(self.now() + self.lasting(200..=2_000));
        }
        let partly = positions.len() > 1 && self.strikes(Fault::CommitPartlyRefused);
        let mut refused = Vec::new();
        for &(partition, position) in positions {
            if self.logs[partition as usize].barred_until > Some(self.now()) {
                refused.push((partition, KafkaError::Lasting));
            } else if partly && partition == unlucky {
                refused.push((partition, KafkaError::Passing));
            } else {
                self.transactional_ids[partition as usize].overtake();
                self.store_commit(partition, position, sender.id.member);
            }
        }
        // librdkafka calls a commit a success if any one partition was taken.
        if refused.len() == positions.len() { Err(refused[0].1) } else { Ok(refused) }
    }

    /// The commit is withheld while an open transaction may move it.
    pub fn stable_commit(&self, partition: Partition) -> Result<Option<i64>, KafkaError> {
        if self.transactional_ids[partition as usize].holds_an_offset() {
            return Err(KafkaError::Passing);
        }
        Ok(self.logs[partition as usize].committed)
    }
}
