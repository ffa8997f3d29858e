//! The engine's ports, on this module's clients.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::poison::PlainProducer;
use super::{Access, Consumer, Headers, PartitionQueue, Transactor};
use crate::config::Cluster;
use crate::engine::checkpoint::Checkpoint;
use crate::engine::ports::{
    self, Ack, Answer, ByTopic, Checkpoints, Fetched, GroupEvent, KafkaError, Listing,
    PendingCommit, Place, PoisonCopy, Positions, TopicConfig, TopicFacts,
};
use crate::record::{Header, Partition, Position};

const FOREIGN: &str = "the engine hands back only what these clients gave it";

pub struct Clients {
    pub config: Arc<Cluster>,
    pub access: Arc<Access>,
}

impl Clients {
    pub fn new(cluster: &Cluster, access: &Arc<Access>) -> Self {
        Self { config: Arc::new(cluster.clone()), access: access.clone() }
    }
}

impl ports::Cluster for Clients {
    fn credentials(&self) -> u64 {
        self.access.generation()
    }

    fn outsider(&self, wake: Sender<()>) -> Answer<Arc<dyn ports::Consumer>> {
        Ok(Arc::new(Consumer::outsider(&self.config, &self.access, wake)?))
    }

    fn consumer(&self, partitions: usize, wake: Sender<()>) -> Answer<Arc<dyn ports::Consumer>> {
        Ok(Arc::new(Consumer::new(&self.config, &self.access, partitions, wake)?))
    }

    fn producer(&self) -> Answer<Box<dyn ports::Producer>> {
        Ok(Box::new(PlainProducer::new(&self.config, &self.access)?))
    }

    fn transactor(&self, partition: &Partition) -> Answer<Arc<dyn ports::Transactor>> {
        Ok(Arc::new(Transactor::new(&self.config, &self.access, &partition.to_string())?))
    }
}

impl ports::Metadata for Consumer {
    fn connect(&self) -> Answer<()> {
        self.connect()
    }

    fn last_error(&self) -> Option<KafkaError> {
        self.last_error()
    }

    fn listing(&self, only: Option<&str>) -> Answer<Listing> {
        self.listing(only)
    }

    fn locate_within(
        &self,
        partitions: &[Partition],
        place: Place,
        timeout: Duration,
    ) -> Answer<Positions> {
        self.locate_within(partitions, place, timeout)
    }

    fn checkpoints(&self, partitions: &[Partition]) -> Answer<Checkpoints> {
        self.checkpoints(partitions)
    }

    fn committed_so_far(&self, group: &str, partitions: &[Partition]) -> Answer<Positions> {
        self.committed_so_far(group, partitions)
    }

    fn describe_topics(&self, topics: &[&str]) -> Answer<ByTopic<TopicFacts>> {
        self.describe_topics(topics.iter().copied())
    }

    fn topic_configs(&self, topics: &[&str]) -> Answer<ByTopic<TopicConfig>> {
        self.topic_configs(topics.iter().copied())
    }

    fn is_compacted(&self, topic: &str) -> Answer<bool> {
        self.cleanup_policy.is_compact(self, topic)
    }

    fn cluster_id(&self) -> Option<String> {
        let id = self.cluster_id(Duration::ZERO).filter(|id| !id.is_empty())?;
        Some(utf8_percent_encode(&id, CONTROLS).to_string())
    }
}

impl ports::Consumer for Consumer {
    fn poll(&self) -> Vec<GroupEvent> {
        self.poll()
    }

    fn subscribe(&self, topics: &[&str]) -> Answer<()> {
        self.subscribe(topics)
    }

    fn assign(&self, starts: &[(Partition, Option<Position>)]) -> Answer<()> {
        self.assign(starts)
    }

    fn unassign(&self, partitions: &[Partition]) -> Answer<()> {
        self.unassign(partitions)
    }

    fn discard(self: Arc<Self>) {
        self.discard()
    }

    fn ping(&self) {
        self.ping()
    }

    fn bounds(&self, partition: &Partition) -> Answer<(Position, Position)> {
        self.bounds(partition)
    }

    fn high_watermark(&self, partition: &Partition) -> Option<Position> {
        self.high_watermark(partition)
    }

    fn withheld(&self, group: &str, partitions: &[Partition]) -> Answer<BTreeSet<Partition>> {
        self.withheld(group, partitions)
    }

    fn is_overtaken(&self, group: &str, assigned: &[Partition]) -> Answer<bool> {
        self.is_overtaken(group, assigned)
    }

    fn owned_in(&self, group: &str) -> Answer<Option<BTreeSet<Partition>>> {
        self.owned_in(group)
    }

    fn held_by_others(&self, group: &str) -> Answer<Option<BTreeSet<Partition>>> {
        self.held_by_others(group)
    }

    fn keeps_old_assignment(&self) -> bool {
        self.keeps_old_assignment()
    }

    fn queue(
        self: Arc<Self>,
        partition: &Partition,
        wake: Sender<()>,
    ) -> Answer<Box<dyn ports::PartitionQueue>> {
        Ok(Box::new(PartitionQueue::split(&self, partition, wake)?))
    }

    fn start_commit(&self, commits: &[(Partition, Checkpoint)]) -> Answer<PendingCommit<'_>> {
        let commit = self.start_commit(commits)?;
        Ok(Box::new(|timeout| commit.wait(timeout)))
    }

    fn membership(&self) -> Answer<Box<dyn Any + Send>> {
        Ok(Box::new(self.membership()?))
    }

    fn close(&self, deadline: Instant, gives_up_place: bool) {
        if gives_up_place {
            self.give_up_place(deadline);
        }
        self.close(deadline);
    }
}

impl ports::PartitionQueue for PartitionQueue {
    fn poll(&mut self) -> Option<Fetched<Box<dyn ports::Headers>>> {
        Some(match Self::poll(self)? {
            Fetched::Record(record, headers, epoch) => {
                Fetched::Record(record, Box::new(headers), epoch)
            }
            Fetched::CaughtUp(position) => Fetched::CaughtUp(position),
            Fetched::Failed(error) => Fetched::Failed(error),
        })
    }

    fn oldest(&self) -> Option<Position> {
        self.oldest()
    }

    fn shed(&mut self) -> Answer<()> {
        self.shed()
    }

    fn restart(&mut self, start: Option<Position>, epoch: Option<i32>) -> Answer<()> {
        self.restart(start, epoch)
    }

    fn nudge(&mut self) {
        self.nudge()
    }
}

impl ports::Headers for Headers {
    fn to_vec(&self) -> Vec<Header> {
        self.to_vec()
    }

    fn bytes(&self) -> usize {
        self.bytes()
    }
}

fn headers<'a>(copy: &PoisonCopy<'a>) -> &'a Headers {
    (copy.headers as &dyn Any).downcast_ref().expect(FOREIGN)
}

impl ports::Producer for PlainProducer {
    fn copy(&self, copy: &PoisonCopy) -> Answer<Receiver<Ack>> {
        self.copy(copy.topic, copy.record, headers(copy), copy.why)
    }
}

impl ports::Transactor for Transactor {
    fn fence(&self) -> Answer<()> {
        self.fence()
    }

    fn commit(&self) -> Answer<()> {
        self.commit()
    }

    fn abort(&self) {
        self.abort()
    }

    fn begin(&self, copy: &PoisonCopy) -> Answer<Receiver<Ack>> {
        self.begin(copy.topic, copy.record, headers(copy), copy.why)
    }

    fn pass(
        self: Arc<Self>,
        commit: (Partition, Checkpoint),
        member: Box<dyn Any + Send>,
    ) -> Receiver<Ack> {
        Self::pass(&self, commit, *member.downcast().expect(FOREIGN))
    }
}
