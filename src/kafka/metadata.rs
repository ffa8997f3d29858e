//! Questions to the cluster: its brokers, topics and offsets, and what this user may do. Each blocks
//! for a bounded time, so none is asked by the coordinator.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use percent_encoding::{CONTROLS, utf8_percent_encode};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::Consumer;
use super::ffi::admin::Node;
use super::ffi::{self, Entry};
use crate::engine::checkpoint::Checkpoint;
use crate::engine::owner_status::OrdersRead;
use crate::engine::ports::{
    ByTopic, Checkpoints, ControlTopic, GroupEvent, KafkaError, KafkaResult, Listing, Metadata,
    Place, Positions, QUERY_TIMEOUT, Rights, TopicConfig, TopicFacts,
};
use crate::record::{Partition, Position};

/// By any of the process's clients.
static HAS_DESCRIBED: AtomicBool = AtomicBool::new(false);

impl Consumer {
    /// The brokers that are up.
    pub fn nodes(&self) -> KafkaResult<Vec<Node>> {
        self.client.describe_cluster()
    }

    /// Known once any broker has taken the login and answered, even if no advertised address works.
    pub fn cluster_id(&self, wait: Duration) -> Option<String> {
        self.raw.client().fetch_cluster_id(wait)
    }

    /// The partition count of one topic, or of all that this user may see.
    pub fn topics(&self, only: Option<&str>) -> KafkaResult<ByTopic<i32>> {
        Ok(self.listing(only)?.topics)
    }

    /// Unlike [`Metadata::checkpoints`], it waits for no open transaction.
    pub fn checkpoints_so_far(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> KafkaResult<Checkpoints> {
        let entries = self.group_offsets(group, partitions, false)?;
        offsets(entries.into_iter().filter(may_have_commit), Checkpoint::read)
    }

    pub(super) fn find_control_topic(&self, name: &str) -> KafkaResult<ControlTopic> {
        Ok(match self.topics(Some(name))?.remove(name) {
            Some(Ok(_)) => ControlTopic::Present(self.end_of_orders(name)),
            Some(Err(error)) if error.is_missing() => ControlTopic::Absent,
            Some(Err(error)) if error.code() == Code::LeaderNotAvailable => return Err(error),
            // Whatever else a service says of a name that it does not like must stop no delivery.
            _ => ControlTopic::Denied,
        })
    }

    fn end_of_orders(&self, name: &str) -> KafkaResult<OrdersRead> {
        let facts = self.facts(&[name])?.remove(name);
        if facts.is_none() && !self.cannot_describe(Some(name)) {
            return Err(KafkaError::unanswered());
        }
        if facts.as_ref().and_then(|it| it.rights).is_some_and(|may| !may.read) {
            return Err(KafkaError::new(Code::TopicAuthorizationFailed, ""));
        }
        let end = self.locate(&[Partition::new(name, 0)], Place::End)?.into_values().next();
        let id = facts.and_then(|it| it.id).map_or(0, |id| id.1 as u32);
        Ok(OrdersRead(id, end.ok_or_else(KafkaError::unanswered)?.0))
    }

    /// `None` from a broker that doesn't tell.
    pub fn group_rights(&self, group: &str) -> KafkaResult<Option<Rights>> {
        Ok(self.describe_group(group)?.rights)
    }
}

impl Metadata for Consumer {
    /// librdkafka drops its bootstrap broker after the first answer, and waits half the reconnect
    /// backoff before it picks another, unless a request names one, as this does.
    fn connect(&self) -> KafkaResult<()> {
        self.nodes().map(drop)
    }

    fn last_error(&self) -> Option<KafkaError> {
        self.context().last_error()
    }

    fn listing(&self, only: Option<&str>) -> KafkaResult<Listing> {
        let metadata = self.raw.fetch_metadata(only, QUERY_TIMEOUT);
        if self.context().rebootstrap.needs_new_client(metadata.is_ok()) {
            self.context().tell(GroupEvent::Stranded);
        }
        let metadata = metadata?;
        let topics = metadata.topics().iter().map(|topic| {
            let count =
                topic.error().map_or(Ok(topic.partitions().len() as i32), |code| Err(code.into()));
            (topic.name().to_owned(), count)
        });
        let brokers = metadata.brokers().iter();
        let brokers = brokers.map(|node| (node.id(), format!("{}:{}", node.host(), node.port())));
        Ok(Listing { topics: topics.collect(), brokers: brokers.collect() })
    }

    /// Needs Describe on each topic, which Read and Write both imply. No name may be repeated.
    fn describe_topics(&self, topics: &[&str]) -> KafkaResult<ByTopic<TopicFacts>> {
        let describe = |names: &_| {
            self.client.describe_topics(names).inspect(|_| HAS_DESCRIBED.store(true, Relaxed))
        };
        by_topic(topics, describe)
    }

    fn cannot_describe(&self, topic: Option<&str>) -> bool {
        let has_none = |it: Listing| {
            let controller = self.client.controller();
            it.brokers.iter().all(|(id, _)| *id != controller)
        };
        !HAS_DESCRIBED.load(Relaxed) && self.listing(topic).is_ok_and(has_none)
    }

    /// Needs DescribeConfigs on each topic, which neither Read nor Write implies.
    fn topic_configs(&self, topics: &[&str]) -> KafkaResult<ByTopic<TopicConfig>> {
        by_topic(topics, |names| self.client.describe_configs(names))
    }

    fn is_compacted(&self, topic: &str) -> KafkaResult<bool> {
        self.cleanup_policy.is_compact(self, topic)
    }

    fn cluster_id(&self) -> Option<String> {
        let id = self.cluster_id(Duration::ZERO).filter(|id| !id.is_empty())?;
        Some(utf8_percent_encode(&id, CONTROLS).to_string())
    }

    /// The request waits behind any fetch on its connection, and at the
    /// timeout librdkafka closes that connection.
    fn locate_within(
        &self,
        partitions: &[Partition],
        place: Place,
        timeout: Duration,
    ) -> KafkaResult<Positions> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let offset = match place {
            Place::Oldest => Offset::Beginning,
            Place::End => Offset::End,
            Place::Time(millis) => Offset::Offset(millis),
        };
        let answer = self.raw.offsets_for_times(ffi::list_at(partitions, offset)?, timeout)?;
        let found = offsets(ffi::entries(&answer), |at, _| at)?;
        if found.len() < partitions.len() && !matches!(place, Place::Time(_)) {
            return Err(KafkaError::new(Code::LeaderNotAvailable, ""));
        }
        Ok(found)
    }

    fn checkpoints(&self, partitions: &[Partition]) -> KafkaResult<Checkpoints> {
        if partitions.is_empty() {
            return Ok(Checkpoints::new());
        }
        let asked = ffi::list_at(partitions, Offset::Invalid)?;
        let answer = self.raw.committed_offsets(asked, QUERY_TIMEOUT)?;
        offsets(ffi::entries(&answer).into_iter().filter(may_have_commit), Checkpoint::read)
    }

    fn committed_so_far(&self, group: &str, partitions: &[Partition]) -> KafkaResult<Positions> {
        let commits = self.checkpoints_so_far(group, partitions)?.into_iter();
        Ok(commits.map(|(partition, commit)| (partition, commit.position)).collect())
    }
}

/// Leaves out a name that no topic can have, and asks nothing about no topics.
fn by_topic<T>(
    topics: &[&str],
    ask: impl FnOnce(&[CString]) -> KafkaResult<ByTopic<T>>,
) -> KafkaResult<ByTopic<T>> {
    let names = topics.iter().copied().filter(|name| !name.is_empty());
    let names = Vec::from_iter(names.filter_map(|name| CString::new(name).ok()));
    if names.is_empty() { Ok(ByTopic::new()) } else { ask(&names) }
}

/// Some brokers call a partition with no commit unknown.
fn may_have_commit(entry: &Entry) -> bool {
    !entry.offset.as_ref().is_err_and(KafkaError::is_missing)
}

/// Reads each entry that has an offset, with its metadata. An error on any fails the whole: taking
/// it for "no offset" would move a start position.
fn offsets<T>(
    entries: impl IntoIterator<Item = Entry>,
    read: impl Fn(Position, &[u8]) -> T,
) -> KafkaResult<BTreeMap<Partition, T>> {
    let mut found = BTreeMap::new();
    for entry in entries {
        if let at @ 0.. = entry.offset? {
            found.insert(entry.partition, read(Position(at), &entry.metadata));
        }
    }
    Ok(found)
}
