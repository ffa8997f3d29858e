//! What the engine needs from Kafka and from Duraton. `kafka` and the `run` command give the real
//! ones, and the simulation its models. Time and threads come from `runtime`.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crossbeam_channel::{Receiver, Sender};

use super::buffer::{Allocation, Buffer, Share};
use super::checkpoint::{Checkpoint, ClusterIds, TopicId};
use super::owner_status::OrdersRead;
use crate::event::{Outcome, Split};
use crate::record::{Header, Offset, Partition, Position, Record};
use crate::verdict::{AcceptResult, Failure, Refusal, Verdict};

#[derive(Clone)]
pub struct Ports {
    pub cluster: Arc<dyn Cluster>,
    /// One for each route of the settings.
    pub deliveries: Vec<Arc<dyn Delivery>>,
    pub poison_log: PoisonLog,
}

/// Returns once a poison record's line is written, whatever the log's filter.
pub type PoisonLog = fn(&log::Record) -> io::Result<()>;

pub type KafkaResult<T> = Result<T, KafkaError>;

/// Makes Kafka clients. `wake` gets a message whenever [`Consumer::poll`] has work.
pub trait Cluster: Send + Sync {
    /// Changes when the credentials do, and clients that were made before must be replaced.
    fn credentials(&self) -> u64;
    /// A client that joins no group. It commits as an outsider, which only an empty group allows.
    fn outsider(&self, wake: Sender<()>) -> KafkaResult<Arc<dyn Consumer>>;
    fn consumer(&self, buffer: &Arc<Buffer>, wake: Sender<()>) -> KafkaResult<Arc<dyn Consumer>>;
    fn producer(&self) -> KafkaResult<Box<dyn Producer>>;
    fn transactor(&self, partition: &Partition) -> KafkaResult<Arc<dyn Transactor>>;
    /// The values in a control topic's first partition.
    fn read_orders(
        &self,
        topic: &str,
        range: Range<Position>,
    ) -> KafkaResult<Vec<(Offset, Vec<u8>)>>;
}

/// Questions to the cluster. Each blocks for a bounded time, so the coordinator asks none.
pub trait Metadata: Send + Sync {
    fn connect(&self) -> KafkaResult<()>;
    /// The latest failure to connect or log in.
    fn last_error(&self) -> Option<KafkaError>;
    /// One topic, or all that this user may see.
    fn listing(&self, only: Option<&str>) -> KafkaResult<Listing>;
    fn describe_topics(&self, topics: &[&str]) -> KafkaResult<ByTopic<TopicFacts>>;
    fn topic_configs(&self, topics: &[&str]) -> KafkaResult<ByTopic<TopicConfig>>;
    /// False where it can't be known.
    fn is_compacted(&self, topic: &str) -> KafkaResult<bool>;
    /// In ASCII, as the last answer gave it.
    fn cluster_id(&self) -> Option<String>;
    /// A partition with no record as late as a [`Place::Time`] is left out.
    fn locate_within(
        &self,
        partitions: &[Partition],
        place: Place,
        timeout: Duration,
    ) -> KafkaResult<Positions>;
    /// The group's commits. It waits for the end of any open transaction that would move one.
    fn checkpoints(&self, partitions: &[Partition]) -> KafkaResult<Checkpoints>;
    /// The commits that no open transaction is part of.
    fn committed_so_far(&self, group: &str, partitions: &[Partition]) -> KafkaResult<Positions>;

    fn locate(&self, partitions: &[Partition], place: Place) -> KafkaResult<Positions> {
        self.locate_within(partitions, place, QUERY_TIMEOUT)
    }

    fn committed(&self, partitions: &[Partition]) -> KafkaResult<Positions> {
        let commits = self.checkpoints(partitions)?.into_iter();
        Ok(commits.map(|(partition, commit)| (partition, commit.position)).collect())
    }

    /// Whether [`Metadata::describe_topics`] has never been answered, and the cluster says why: it
    /// names no controller that could be asked. `topic` is any of ours.
    fn cannot_describe(&self, _topic: Option<&str>) -> bool {
        false
    }

    /// What the cluster tells of these topics. One that it refuses to describe is left out.
    fn facts(&self, topics: &[&str]) -> KafkaResult<BTreeMap<String, TopicFacts>> {
        let topics = match self.describe_topics(topics) {
            // Its topics can be read all the same.
            Err(_) if self.cannot_describe(topics.first().copied()) => return Ok(BTreeMap::new()),
            topics => topics?.into_iter(),
        };
        Ok(topics.filter_map(|(name, facts)| Some((name, facts.ok()?))).collect())
    }

    fn ids_among(&self, facts: &BTreeMap<String, TopicFacts>) -> ClusterIds {
        let topics = facts.iter().filter_map(|(name, it)| Some((name.clone(), it.id?))).collect();
        // Read after the topics, so that no topic of a new cluster is taken for a new topic of the old one.
        ClusterIds { cluster: self.cluster_id(), topics }
    }

    /// It fails if no broker answers, since an id from memory may be that of a deleted topic.
    fn ids(&self, topics: &[&str]) -> KafkaResult<ClusterIds> {
        Ok(self.ids_among(&self.facts(topics)?))
    }
}

/// The membership of a group, and its commits.
pub trait Consumer: Metadata {
    /// Never blocks. Calling it is also what keeps the membership.
    fn poll(&self) -> Vec<GroupEvent>;
    /// With no topics, leaves the group.
    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()>;
    /// Starts fetching at `start`, or at the beginning, for as long as `share` has room. `wake` gets
    /// a message when the queue stops being empty.
    fn queue(
        &self,
        partition: &Partition,
        start: Option<Position>,
        share: Arc<Share>,
        wake: Sender<()>,
    ) -> Box<dyn PartitionQueue>;
    /// Only answers the group, and fetches nothing.
    fn assign(&self, partitions: &[Partition]) -> KafkaResult<()>;
    fn unassign(&self, partitions: &[Partition]) -> KafkaResult<()>;
    /// Nothing checks that the partitions are ours. No other commit may be started until this one is
    /// answered, or the older could land last.
    fn start_commit(&self, commits: &[(Partition, Checkpoint)]) -> KafkaResult<PendingCommit<'_>>;
    /// The member's id and generation, for [`Transactor::pass`].
    fn membership(&self) -> KafkaResult<Box<dyn Any + Send>>;
    /// Leaves the group. A static member keeps its place unless it `gives_up_place`.
    fn close(&self, deadline: Instant, gives_up_place: bool);
    /// Lets go of a client that never joined, without waiting for it.
    fn discard(self: Arc<Self>);
    /// Returns once librdkafka's own threads have answered. No broker is asked.
    fn ping(&self);

    fn control_topic(&self, name: &str) -> KafkaResult<ControlTopic>;
    /// One partition's oldest position and its last stable offset.
    fn bounds(&self, partition: &Partition) -> KafkaResult<(Position, Position)>;
    /// The partitions whose commit an open transaction would move.
    fn withheld(&self, group: &str, partitions: &[Partition]) -> KafkaResult<BTreeSet<Partition>>;
    /// Whether some of a new assignment may be another member's by now.
    fn is_overtaken(&self, group: &str, assigned: &[Partition]) -> KafkaResult<bool>;
    /// What any member owns. `None` during a rebalance.
    fn owned_in(&self, group: &str) -> KafkaResult<Option<BTreeSet<Partition>>>;
    /// Whether tasks of a Kafka Connect sink are known to be in the group.
    fn has_connect_tasks(&self, _group: &str) -> bool {
        false
    }
    /// What the other members own. `None` during a rebalance.
    fn held_by_others(&self, group: &str) -> KafkaResult<Option<BTreeSet<Partition>>>;
    /// Whether a restart is handed the old assignment, as a static member of a classic group is.
    fn keeps_old_assignment(&self) -> bool;
}

pub enum ControlTopic {
    Absent,
    /// The cluster answers, and does not tell whether it exists.
    Denied,
    /// With its end.
    Present(KafkaResult<OrdersRead>),
}

/// Waits for the answer, for at most the time given, and returns the partitions that were refused.
pub type PendingCommit<'a> =
    Box<dyn FnOnce(Option<Duration>) -> KafkaResult<BTreeMap<Partition, KafkaError>> + 'a>;

/// One partition's fetched records. The old one must be dropped before a new one is made.
pub trait PartitionQueue: Send {
    /// Never blocks.
    fn poll(&mut self) -> Option<Queued>;
    /// Where the log started at the last fetch.
    fn oldest(&self) -> Option<Position>;
    /// As of the latest answer to a fetch. No broker is asked.
    fn high_watermark(&self) -> Option<Position>;
    /// Stops fetching and frees what is queued. Only [`Self::restart`] may follow.
    fn shed(&mut self);
    /// Drops what is queued, and fetches from `start` or the beginning. With the leader `epoch` of
    /// the record before `start`, it goes further back if the log diverges below it.
    fn restart(&mut self, start: Option<Position>, epoch: Option<i32>);
}

pub type Queued = Fetched<(Box<dyn Headers>, Allocation)>;

/// A record's headers in the client's own form, which a copy keeps to the byte.
pub trait Headers: Any + Send + Sync {
    fn to_vec(&self) -> Vec<Header>;
    /// The value of the last header of that name, unless it is null.
    fn last(&self, name: &str) -> Option<&[u8]>;
}

impl Headers for Vec<Header> {
    fn to_vec(&self) -> Vec<Header> {
        self.clone()
    }

    fn last(&self, name: &str) -> Option<&[u8]> {
        self.iter().rfind(|header| header.name == name.as_bytes())?.value.as_deref()
    }
}

/// A refused record, on its way to the poison topic.
pub struct PoisonCopy<'a> {
    pub topic: &'a str,
    pub record: &'a Record,
    pub headers: &'a dyn Headers,
    pub why: &'a Refusal,
}

/// The broker's answer to one message.
pub type Ack = KafkaResult<()>;

pub trait Producer: Send + Sync {
    /// Queues the copy. It is written only once the receiver says so.
    fn copy(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>>;
}

/// The producer of one transactional id. After a failure it is of no more use, and only the next
/// one's [`Transactor::fence`] tells what became of the transaction.
pub trait Transactor: Send + Sync {
    /// Shuts out the id's earlier producers, and ends a transaction that one of them left open.
    fn fence(&self) -> KafkaResult<()>;
    /// Opens a transaction, and queues the copy in it.
    fn begin(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>>;
    /// Adds the commit that passes the record. The group refuses it if `member` is out of date.
    fn pass(
        self: Arc<Self>,
        commit: (Partition, Checkpoint),
        member: Box<dyn Any + Send>,
    ) -> Receiver<Ack>;
    fn commit(&self) -> KafkaResult<()>;
    /// Spares the poison topic's readers the wait for a timeout, where that can be done.
    fn abort(&self);
}

pub trait Delivery: Send + Sync {
    /// May wait for the schema registry. `kept` takes the place of the route's own split.
    fn event(&self, record: &Record, headers: &dyn Headers, kept: Option<&Split>) -> Outcome;
    fn connection(&self) -> Box<dyn Connection>;
}

/// Makes one request to Duraton at a time.
pub trait Connection {
    /// `headers` are the record's, of which the route may have some go on the request.
    fn send(&mut self, body: &[u8], headers: &dyn Headers) -> Verdict;
    /// How many of those could not.
    fn last_left_out(&self) -> u64;
    fn last_status(&self) -> Option<u16>;
    fn last_result(&self) -> AcceptResult;
    fn abort_handle(&self) -> Abort;
}

/// Ends a connection's request from another thread.
pub type Abort = Box<dyn Fn() + Send>;

/// What the group, or the client itself, has to tell the coordinator.
#[derive(Debug)]
pub enum GroupEvent {
    /// The group waits until this is answered with [`Consumer::assign`].
    Assigned(Vec<Partition>),
    /// The group waits until this is answered with [`Consumer::unassign`].
    Revoked(Vec<Partition>),
    /// As `Revoked`, but others may own the partitions already.
    Lost(Vec<Partition>),
    /// The group has gone on to a later generation in the middle of a rebalance.
    Overtaken,
    /// The group may not be joined.
    Denied,
    /// No broker is connected.
    CutOff,
    /// No broker has given metadata for so long that only a new client may get any.
    Stranded,
    /// The client is of no more use.
    Fatal(KafkaError),
}

pub enum Fetched<H> {
    /// With the epoch of the leader that wrote it.
    Record(Record, H, Option<i32>),
    /// The partition holds nothing more below this position.
    CaughtUp(Position),
    /// What follows in the queue may have skipped records: see [`PartitionQueue::restart`].
    Failed(KafkaError),
}

pub type Checkpoints = BTreeMap<Partition, Checkpoint>;

pub const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// A place in a log.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Oldest,
    /// The last stable offset.
    End,
    /// The first record at or after this time, in epoch milliseconds.
    Time(i64),
}

pub type Positions = BTreeMap<Partition, Position>;

pub struct Listing {
    pub topics: ByTopic<i32>,
    /// Each one's address, by its id.
    pub brokers: BTreeMap<i32, String>,
}

/// An answer for each topic that was asked about.
pub type ByTopic<T> = BTreeMap<String, Result<T, KafkaError>>;

/// A topic's configuration by name, defaults included.
pub type TopicConfig = BTreeMap<String, String>;

/// What this user may do with a topic or a group.
#[derive(Clone, Copy, Debug)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
}

#[derive(Clone, Debug)]
pub struct TopicFacts {
    pub partitions: i32,
    pub leaderless: Vec<i32>,
    /// `None` from a broker that gives no ids.
    pub id: Option<TopicId>,
    /// `None` from a broker that doesn't tell.
    pub rights: Option<Rights>,
}

#[derive(Clone, Debug)]
pub struct KafkaError {
    pub kind: ErrorKind,
    /// The client's own number for it.
    pub code: i32,
    pub cause: String,
    /// What the operator should check.
    pub remedy: Option<&'static str>,
}

/// As much of an error as the engine acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The group is changing, or has members of which this client is not one.
    Membership,
    /// The group still counts an earlier member as the holder of this `group.instance.id`.
    InstanceHeld,
    /// The cluster answered, and the topic is missing, forbidden or misnamed.
    Topic,
    /// A commit's metadata is longer than the broker allows.
    MetadataTooLarge,
    /// Anything else that only a person can fix.
    Lasting,
    Other,
}

impl KafkaError {
    pub fn is_membership(&self) -> bool {
        self.kind == ErrorKind::Membership
    }

    pub fn is_about_a_topic(&self) -> bool {
        self.kind == ErrorKind::Topic
    }

    /// Only a person can fix it.
    pub fn is_lasting(&self) -> bool {
        matches!(self.kind, ErrorKind::Topic | ErrorKind::Lasting)
    }

    /// The same error, with what it is about in front.
    pub fn about(&self, subject: &str) -> Self {
        Self { cause: format!("{subject}: {self}"), ..*self }
    }

    /// The error as one sentence: what happened, then what to check.
    pub fn explained(&self) -> String {
        Failure::from(self.clone()).to_string()
    }
}

impl fmt::Display for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<KafkaError> for Failure {
    fn from(error: KafkaError) -> Self {
        Self { cause: error.cause, remedy: error.remedy.map(Into::into), ..Self::default() }
    }
}
