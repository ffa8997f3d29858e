//! The broker's side of the group: generations, assignments and commits, under either protocol.

use std::collections::{BTreeMap, BTreeSet};

use duraton_kafka::engine::checkpoint::Checkpoint;
use duraton_kafka::engine::ports::{ErrorKind, KafkaError, KafkaResult};
use duraton_kafka::record::Partition as Named;
use duraton_kafka::runtime::now;
use rand::Rng;

use crate::faults::Fault;
use crate::history::{Event, Member, Partition, Place};
use crate::log::index;
use crate::membership::FromGroup;
use crate::network::error;
use crate::scheduler::elapsed;
use crate::settings::Protocol;
use crate::world::World;

/// A client joins under a new id after the group has dropped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    pub member: Member,
    pub client: usize,
    pub attempt: u32,
}

/// What a commit shows of its sender.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    pub id: MemberId,
    pub generation: u32,
    /// Counts the commits of all clients.
    number: u64,
}

#[derive(Default)]
struct Standing {
    /// Its member epoch, under `group.protocol=consumer`.
    generation: u32,
    owned: BTreeSet<Partition>,
    /// It has told what it owns since its last assignment.
    has_joined: bool,
}

#[derive(Default)]
pub struct Group {
    generation: u32,
    members: BTreeMap<MemberId, Standing>,
    gone: BTreeSet<MemberId>,
    rebalancing: bool,
    /// Turns the assignment, so that partitions move between the same members.
    shift: usize,
    pub commits: u64,
    /// The number of each client's latest commit or transaction.
    latest: BTreeMap<usize, u64>,
}

impl Group {
    pub fn has_dropped(&self, id: MemberId) -> bool {
        self.gone.contains(&id)
    }

    /// The generation is all that is checked, and never who owns a partition.
    pub fn accepts(&self, sender: Credentials) -> bool {
        self.members.get(&sender.id).is_some_and(|it| it.generation == sender.generation)
    }
}

type Refusals = KafkaResult<BTreeMap<Named, KafkaError>>;

impl World {
    pub fn credentials(&mut self, client: usize) -> Credentials {
        self.group.commits += 1;
        self.group.latest.insert(client, self.group.commits);
        let generation = self.clients[client].membership.generation;
        Credentials { id: self.member_id(client), generation, number: self.group.commits }
    }

    pub fn join(&mut self, id: MemberId, owned: BTreeSet<Partition>) {
        if !self.group.gone.contains(&id) {
            let standing = self.group.members.entry(id).or_default();
            (standing.owned, standing.has_joined) = (owned, true);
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
    pub fn evict(&mut self, id: MemberId) -> Option<()> {
        self.group.members.get(&id)?;
        self.note(Event::CutOff { member: id.member, partition: None });
        for partition in self.group.members[&id].owned.clone() {
            self.excuse_rewind(partition);
        }
        self.leave(id);
        let delay = self.lasting(0..=600);
        self.tell_member(id, delay, FromGroup::Evicted);
        Some(())
    }

    pub fn reshuffle(&mut self) {
        self.group.shift += 1;
        self.rebalance();
    }

    /// `None` during a rebalance.
    pub fn owned(&self, but: Option<usize>) -> Option<BTreeSet<Partition>> {
        let others = self.group.members.iter().filter(|(id, _)| Some(id.client) != but);
        (!self.group.rebalancing).then(|| others.flat_map(|(_, it)| it.owned.clone()).collect())
    }

    pub fn rebalance(&mut self) {
        let is_classic = self.settings.protocol != Protocol::Consumer;
        let ids = Vec::from_iter(self.group.members.keys().copied());
        if is_classic && !self.group.members.values().all(|it| it.has_joined) {
            if !std::mem::replace(&mut self.group.rebalancing, true) {
                for id in ids {
                    let heartbeat = self.millis(0..=120);
                    self.tell_member(id, heartbeat, FromGroup::Rebalancing(self.group.generation));
                }
            }
            return;
        }
        (self.group.rebalancing, self.group.generation) = (false, self.group.generation + 1);
        for (id, share) in ids.iter().zip(self.shares()) {
            let standing = self.group.members.get_mut(id).expect("it is a member");
            if is_classic
                || standing.has_joined && (standing.owned != share || standing.generation == 0)
            {
                // A member's epoch rises only once it has given up what it must.
                if is_classic || standing.owned.is_subset(&share) {
                    standing.generation = self.group.generation;
                }
                standing.has_joined = false;
                standing.owned.extend(&share);
                let (message, delay) = (FromGroup::Synced(standing.generation, share), self.hop());
                self.tell_member(*id, delay, message);
            }
        }
    }

    /// A partition that another member still owns goes to nobody until the next round.
    fn shares(&self) -> Vec<BTreeSet<Partition>> {
        let Group { members, shift, .. } = &self.group;
        let share = |(place, standing): (usize, &Standing)| {
            let is_its = |partition: &Partition| {
                (*partition as usize + shift) % members.len() == place
                    && (standing.owned.contains(partition)
                        || !members.values().any(|other| other.owned.contains(partition)))
            };
            (0..self.logs.len() as Partition).filter(is_its).collect()
        };
        members.values().enumerate().map(share).collect()
    }

    pub fn commit_as_outsider(&mut self, by: Member, commits: &[(Named, Checkpoint)]) -> Refusals {
        if !self.group.members.is_empty() {
            return Err(error(ErrorKind::Membership));
        }
        for (named, commit) in commits {
            let partition = index(named);
            // Another member has come and gone since this one found no commit. Kafka has no
            // conditional commit that could tell.
            let rewinds = self.log(partition).committed() > Some(commit.position.0);
            let drops_proof = self.log(partition).commit.iter().any(|it| it.furthest.is_some());
            self.store_late(partition, commit, by, rewinds);
            self.log(partition).lost_proof = drops_proof;
            self.excuse_rewind(partition);
        }
        Ok(BTreeMap::new())
    }

    pub fn commit(&mut self, sender: Credentials, commits: &[(Named, Checkpoint)]) -> Refusals {
        if !self.group.accepts(sender) {
            self.fired(Fault::CommitFenced);
            return Err(error(ErrorKind::Membership));
        }
        if self.strikes(Fault::CommitMeetsRebalance) {
            return Err(error(ErrorKind::Membership));
        }
        let unlucky = index(&commits[self.rng.random_range(0..commits.len())].0);
        if self.strikes(Fault::CommitBarred) {
            self.log(unlucky).barred_until = Some(now() + self.lasting(200..=2_000));
        }
        let partly = commits.len() > 1 && self.strikes(Fault::CommitPartlyRefused);
        let mut refused = BTreeMap::new();
        for (named, commit) in commits {
            let partition = index(named);
            if self.log(partition).barred_until > Some(now()) {
                refused.insert(named.clone(), error(ErrorKind::Lasting));
            } else if !commit.done.is_empty() && self.strikes(Fault::CommitTooLarge) {
                refused.insert(named.clone(), error(ErrorKind::MetadataTooLarge));
            } else if partly && partition == unlucky {
                refused.insert(named.clone(), error(ErrorKind::Other));
            } else {
                self.land(sender, partition, commit);
            }
        }
        // librdkafka calls a commit a success if any one partition was taken.
        match refused.values().next().filter(|_| refused.len() == commits.len()) {
            Some(error) => Err(error.clone()),
            None => Ok(refused),
        }
    }

    /// A late commit that moves the offset back can be made good only by an owner that is staying.
    fn land(&mut self, sender: Credentials, partition: Partition, commit: &Checkpoint) {
        let has_let_go = !self.clients[sender.id.client].readers.contains_key(&partition);
        let is_late = has_let_go || self.group.latest[&sender.id.client] > sender.number;
        let log = self.log(partition);
        let overtakes = log.transactions.overtake();
        // One from before a log was replaced goes back too, whatever its offset.
        let is_older = |it: &Checkpoint| it.position > commit.position || it.log != commit.log;
        let rewinds = is_late && (log.is_rewound || log.commit.as_ref().is_some_and(is_older));
        let tells_less = |it: &Checkpoint| it.furthest > commit.furthest || it.log != commit.log;
        let drops_proof =
            is_late && (log.lost_proof || log.commit.as_ref().is_some_and(tells_less));
        // The next owner may have read the commit before this one, and will make that its first.
        if has_let_go {
            self.note(Event::CommitFailed);
        }
        self.store_late(partition, commit, sender.id.member, rewinds);
        self.log(partition).lost_proof = drops_proof;
        let reader = self.clients[sender.id.client].readers.get(&partition);
        let stays = reader.is_some_and(|it| !it.is_leaving && it.commits_before < sender.number);
        if is_late && overtakes {
            self.rewound_for_good.push((Place { partition, offset: commit.position.0 }, elapsed()));
        } else if !stays || self.settings.exit_at_end {
            self.excuse_rewind(partition);
        }
    }

    fn store_late(&mut self, partition: Partition, commit: &Checkpoint, by: Member, rewinds: bool) {
        if rewinds {
            self.note(Event::CommitFailed);
            self.fired(Fault::OffsetRewound);
        }
        self.store_commit(partition, commit, by);
        self.log(partition).is_rewound = rewinds;
    }

    /// If a late commit has moved the offset back, nothing can now move it on before it is read.
    pub fn excuse_rewind(&mut self, partition: Partition) {
        let log = self.log(partition);
        if let Some(offset) = log.committed().filter(|_| log.is_rewound) {
            self.rewound_for_good.push((Place { partition, offset }, elapsed()));
        }
    }

    /// The process may begin a stop at any moment, whose last commit nothing follows.
    pub fn may_be_stopping(&mut self, member: Member) {
        let clients = self.clients.iter_mut().filter(|client| client.member == member);
        clients.flat_map(|it| it.readers.values_mut()).for_each(|reader| reader.is_leaving = true);
    }

    /// The commit is withheld while an open transaction may move it.
    pub fn stable_commit(&mut self, partition: Partition) -> KafkaResult<Option<Checkpoint>> {
        if self.log(partition).transactions.holds_an_offset() {
            return Err(error(ErrorKind::Other));
        }
        // A transaction's outcome is read from the commit, which a late one can belie.
        if self.log(partition).is_copying {
            self.excuse_rewind(partition);
        }
        if self.log(partition).lost_proof {
            self.misled.insert(partition);
        }
        Ok(self.log(partition).commit.clone())
    }
}
