//! The engine's Kafka ports, on the model cluster. Each is a handle to state that the world holds.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use duraton_kafka::engine::buffer::{Buffer, Share};
use duraton_kafka::engine::checkpoint::{Checkpoint, TopicId};
use duraton_kafka::engine::ports::{
    self, ByTopic, Checkpoints, ErrorKind, GroupEvent, KafkaError, KafkaResult, Listing,
    PartitionQueue, PendingCommit, Place, Positions, TopicConfig, TopicFacts,
};
use duraton_kafka::record::{Offset, Partition as Named, Position};
use duraton_kafka::runtime::now;

use crate::faults::Fault;
use crate::history::{Event, Member, Partition};
use crate::log::{Queue, Reader, TOPIC, index, named};
use crate::membership::Membership;
use crate::network::{Mishap, Mishaps, answer, call, error};
use crate::transactions::{Producer, Transactor};
use crate::world::{World, world};

const OF_A_QUESTION: Mishaps = &[(Fault::QuestionFails, Mishap::Fails)];

const OF_ORDERS: Mishaps =
    &[(Fault::OrdersUnread, Mishap::Fails), (Fault::OrdersSlow, Mishap::Slow)];

const OF_A_LOOKUP: Mishaps = &[
    (Fault::LookupFails, Mishap::Fails),
    (Fault::LookupSlow, Mishap::Slow),
    (Fault::LookupHangs, Mishap::Hangs),
];

const OF_A_COMMIT: Mishaps = &[
    (Fault::CommitFails, Mishap::Fails),
    (Fault::CommitSlow, Mishap::Slow),
    (Fault::CommitAnswerLost, Mishap::AnswerLost),
    (Fault::CommitLandsLate, Mishap::LandsLate),
];

/// Longer than the committer's rest and a few turns of the coordinator.
const RECOVERY: Duration = Duration::from_millis(200);

pub struct Client {
    pub member: Member,
    pub wake: Sender<()>,
    pub membership: Membership,
    pub readers: BTreeMap<Partition, Reader>,
    pub is_broken: bool,
    /// When the commit that is on its way was sent.
    committing: Option<Instant>,
    last_commit_failed: bool,
    /// Until then the last failed or slow commit may be why a later one is not confirmed.
    recovers_at: Instant,
}

impl World {
    pub fn break_client(&mut self, client: usize, event: GroupEvent) {
        self.clients[client].is_broken = true;
        self.tell_coordinator(client, event);
    }

    /// Whether a fault can be why the client's last commit is not confirmed now.
    pub fn hinders_commits(&mut self, client: usize) -> bool {
        let it = &self.clients[client];
        it.is_broken
            || it.membership.lost
            || it.last_commit_failed
            || it.committing.is_some_and(|since| now() > since + RECOVERY)
            || now() < it.recovers_at
            || self.was_frozen(it.member)
    }
}

pub struct Cluster(pub Member);

impl Cluster {
    fn client(&self, wake: Sender<()>, is_outsider: bool) -> KafkaResult<Arc<dyn ports::Consumer>> {
        let member = self.0;
        let client = world(|world| {
            world.clients.push(Client {
                member,
                wake,
                membership: Membership::default(),
                readers: BTreeMap::new(),
                is_broken: false,
                committing: None,
                last_commit_failed: false,
                recovers_at: now(),
            });
            let client = world.clients.len() - 1;
            world.process(member).client = (!is_outsider).then_some(client);
            client
        });
        Ok(Arc::new(Consumer { member, client, is_outsider }))
    }
}

impl ports::Cluster for Cluster {
    fn credentials(&self) -> u64 {
        world(|world| world.process(self.0).credentials)
    }

    fn outsider(&self, wake: Sender<()>) -> KafkaResult<Arc<dyn ports::Consumer>> {
        self.client(wake, true)
    }

    fn consumer(&self, _: &Arc<Buffer>, wake: Sender<()>) -> KafkaResult<Arc<dyn ports::Consumer>> {
        self.client(wake, false)
    }

    fn producer(&self) -> KafkaResult<Box<dyn ports::Producer>> {
        Ok(Box::new(Producer(self.0)))
    }

    fn transactor(&self, partition: &Named) -> KafkaResult<Arc<dyn ports::Transactor>> {
        Ok(Arc::new(Transactor::new(self.0, index(partition))))
    }

    fn read_orders(&self, _: &str, range: Range<Position>) -> KafkaResult<Vec<(Offset, Vec<u8>)>> {
        call(self.0, OF_ORDERS, |world| Ok(world.operator.read(range)))
    }
}

#[derive(Clone, Copy)]
struct Consumer {
    member: Member,
    client: usize,
    is_outsider: bool,
}

impl Consumer {
    fn ask<T: 'static>(&self, read: impl FnOnce(&mut World) -> T + 'static) -> KafkaResult<T> {
        call(self.member, OF_A_QUESTION, |world| Ok(read(world)))
    }

    fn owned(&self, but: Option<usize>) -> KafkaResult<Option<BTreeSet<Named>>> {
        self.ask(move |world| Some(world.owned(but)?.into_iter().map(named).collect()))
    }
}

impl ports::Metadata for Consumer {
    fn connect(&self) -> KafkaResult<()> {
        self.ask(|_| ())
    }

    fn last_error(&self) -> Option<KafkaError> {
        None
    }

    fn listing(&self, _: Option<&str>) -> KafkaResult<Listing> {
        let count = self.ask(|world| world.logs.len() as i32)?;
        Ok(Listing { topics: [(TOPIC.into(), Ok(count))].into(), brokers: BTreeMap::new() })
    }

    fn describe_topics(&self, topics: &[&str]) -> KafkaResult<ByTopic<TopicFacts>> {
        let (partitions, id) = self.ask(|world| (world.logs.len() as i32, world.topic_id))?;
        let facts =
            TopicFacts { partitions, leaderless: vec![], id: Some(TopicId(1, id)), rights: None };
        Ok(topics.iter().map(|topic| (topic.to_string(), Ok(facts.clone()))).collect())
    }

    fn topic_configs(&self, _: &[&str]) -> KafkaResult<ByTopic<TopicConfig>> {
        Ok(ByTopic::new())
    }

    fn is_compacted(&self, _: &str) -> KafkaResult<bool> {
        Ok(false)
    }

    fn cluster_id(&self) -> Option<String> {
        Some("cluster".into())
    }

    fn locate_within(
        &self,
        partitions: &[Named],
        place: Place,
        _: Duration,
    ) -> KafkaResult<Positions> {
        let locate = |partition: &Named| {
            let (oldest, end) = ports::Consumer::bounds(self, partition)?;
            Ok((partition.clone(), if matches!(place, Place::End) { end } else { oldest }))
        };
        partitions.iter().map(locate).collect()
    }

    fn checkpoints(&self, partitions: &[Named]) -> KafkaResult<Checkpoints> {
        let (member, partitions) = (self.member, partitions.to_vec());
        if partitions.is_empty() {
            return Ok(Checkpoints::new());
        }
        call(member, if self.is_outsider { OF_A_QUESTION } else { OF_A_LOOKUP }, move |world| {
            let mut found = Checkpoints::new();
            for partition in partitions {
                found.extend(world.stable_commit(index(&partition))?.map(|it| (partition, it)));
            }
            Ok(found)
        })
    }

    fn committed_so_far(&self, _: &str, partitions: &[Named]) -> KafkaResult<Positions> {
        let partitions = partitions.to_vec();
        self.ask(|world| {
            let commit =
                |it: Named| Some((it.clone(), Position(world.log(index(&it)).committed()?)));
            partitions.into_iter().filter_map(commit).collect()
        })
    }
}

impl ports::Consumer for Consumer {
    fn poll(&self) -> Vec<GroupEvent> {
        world(|world| std::mem::take(&mut world.clients[self.client].membership.events))
    }

    fn subscribe(&self, _: &[&str]) -> KafkaResult<()> {
        world(|world| world.keep_membership(self.client));
        Ok(())
    }

    fn queue(
        &self,
        partition: &Named,
        start: Option<Position>,
        share: Arc<Share>,
        wake: Sender<()>,
    ) -> Box<dyn PartitionQueue> {
        Box::new(Queue::open(self.client, index(partition), start, share, wake))
    }

    fn assign(&self, partitions: &[Named]) -> KafkaResult<()> {
        world(|world| {
            world.answer_group(self.client, true, partitions.iter().map(index).collect())
        });
        Ok(())
    }

    fn unassign(&self, partitions: &[Named]) -> KafkaResult<()> {
        world(|world| {
            world.answer_group(self.client, false, partitions.iter().map(index).collect())
        });
        Ok(())
    }

    fn start_commit(&self, commits: &[(Named, Checkpoint)]) -> KafkaResult<PendingCommit<'_>> {
        let (Self { member, client, is_outsider }, commits) = (*self, commits.to_vec());
        let request = world(|world| {
            if is_outsider {
                return Ok(world.request(member, OF_A_QUESTION, move |it| {
                    it.commit_as_outsider(member, &commits)
                }));
            }
            commits
                .iter()
                .for_each(|(it, _)| world.note(Event::Acted { member, partition: index(it) }));
            if world.clients[client].membership.lost {
                return Err(error(ErrorKind::Membership));
            }
            let earlier = world.clients[client].committing.replace(now());
            assert!(earlier.is_none(), "two commits are on their way");
            let sender = world.credentials(client);
            Ok(world.request(member, OF_A_COMMIT, move |world| world.commit(sender, &commits)))
        })?;
        Ok(Box::new(move |_| {
            let reply = answer(&request);
            world(|world| {
                let client = &mut world.clients[client];
                let was_slow =
                    client.committing.take().is_some_and(|since| now() > since + RECOVERY);
                client.last_commit_failed = !reply.as_ref().is_ok_and(BTreeMap::is_empty);
                if was_slow || client.last_commit_failed {
                    // A second commit follows, which may be slow too.
                    client.recovers_at = now() + 2 * RECOVERY;
                }
            });
            reply
        }))
    }

    fn membership(&self) -> KafkaResult<Box<dyn Any + Send>> {
        world(|world| match world.clients[self.client].membership.lost {
            true => Err(error(ErrorKind::Membership)),
            false => Ok(Box::new(world.credentials(self.client)) as Box<dyn Any + Send>),
        })
    }

    fn close(&self, _: Instant, _: bool) {
        let id = world(|world| {
            world.clients[self.client].membership.closed = true;
            world.member_id(self.client)
        });
        _ = call(self.member, &[], move |world| {
            world.leave(id);
            Ok(())
        });
    }

    fn discard(self: Arc<Self>) {}

    fn ping(&self) {}

    fn control_topic(&self, _: &str) -> KafkaResult<ports::ControlTopic> {
        call(self.member, OF_ORDERS, |world| Ok(world.operator.topic()))
    }

    fn bounds(&self, partition: &Named) -> KafkaResult<(Position, Position)> {
        let partition = index(partition);
        self.ask(move |it| (Position(it.log(partition).start), Position(it.log(partition).end())))
    }

    fn withheld(&self, _: &str, partitions: &[Named]) -> KafkaResult<BTreeSet<Named>> {
        let mut partitions = BTreeSet::from_iter(partitions.iter().cloned());
        self.ask(|world| {
            partitions.retain(|it| world.log(index(it)).transactions.holds_an_offset());
            partitions
        })
    }

    fn is_overtaken(&self, _: &str, _: &[Named]) -> KafkaResult<bool> {
        Ok(false)
    }

    fn owned_in(&self, _: &str) -> KafkaResult<Option<BTreeSet<Named>>> {
        self.owned(None)
    }

    fn held_by_others(&self, _: &str) -> KafkaResult<Option<BTreeSet<Named>>> {
        self.owned(Some(self.client))
    }

    fn keeps_old_assignment(&self) -> bool {
        false
    }
}
