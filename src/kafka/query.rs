//! Questions to the cluster. Each blocks for a bounded time, so none is asked by the coordinator.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_char};
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use super::consumer::list;
use super::native::{self, Reply};
use super::{Consumer, KafkaError};
use crate::record::{Partition, Position};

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

/// Tells a topic from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicId(pub i64, pub i64);

pub type Positions = BTreeMap<Partition, Position>;

impl Consumer {
    /// Opens a connection. librdkafka drops its bootstrap broker after the first answer, and waits
    /// half the reconnect backoff before it picks another, unless a request names one, as this does.
    pub fn connect(&self) -> Result<(), KafkaError> {
        // SAFETY: the client is live, and so are the options and the queue during the call.
        self.admin(|options, queue| unsafe {
            sys::rd_kafka_DescribeCluster(self.ptr(), options, queue)
        })
        .map(drop)
    }

    /// The partition count of one topic, or of all that this user may see.
    pub fn topics(
        &self,
        only: Option<&str>,
    ) -> Result<BTreeMap<String, Result<i32, KafkaError>>, KafkaError> {
        let metadata = self.client.fetch_metadata(only, QUERY_TIMEOUT)?;
        let topics = metadata.topics().iter().map(|topic| {
            let count =
                topic.error().map_or(Ok(topic.partitions().len() as i32), |code| Err(code.into()));
            (topic.name().to_owned(), count)
        });
        Ok(topics.collect())
    }

    /// The group's commits. A partition with none is left out.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Positions, KafkaError> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        positions(&self.client.committed_offsets(asked, QUERY_TIMEOUT)?)
    }

    /// A partition with no record as late as a [`Place::Time`] is left out.
    pub fn locate(&self, partitions: &[Partition], place: Place) -> Result<Positions, KafkaError> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let offset = match place {
            Place::Oldest => Offset::Beginning,
            Place::End => Offset::End,
            Place::Time(millis) => Offset::Offset(millis),
        };
        let asked = list(partitions.iter().map(|partition| (partition, offset)))?;
        let found = positions(&self.client.offsets_for_times(asked, QUERY_TIMEOUT)?)?;
        if found.len() < partitions.len() && !matches!(place, Place::Time(_)) {
            return Err(KafkaError::new(Code::LeaderNotAvailable, ""));
        }
        Ok(found)
    }

    /// One partition's oldest position and its last stable offset.
    pub fn bounds(&self, partition: &Partition) -> Result<(Position, Position), KafkaError> {
        let (oldest, end) =
            self.client.fetch_watermarks(&partition.topic, partition.index, QUERY_TIMEOUT)?;
        Ok((Position(oldest), Position(end)))
    }

    /// A topic that is missing, or whose broker gives no ids, is left out.
    pub fn topic_ids<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<BTreeMap<String, TopicId>, KafkaError> {
        let names: Vec<CString> =
            topics.into_iter().filter_map(|name| CString::new(name).ok()).collect();
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names outlive the calls that copy them. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.admin(|options, queue| {
                let topics =
                    sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
                sys::rd_kafka_DescribeTopics(self.ptr(), topics, options, queue);
                sys::rd_kafka_TopicCollection_destroy(topics);
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeTopics_result(reply.ptr());
            let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let read = |&topic: &*const sys::rd_kafka_TopicDescription_t| {
                let id = sys::rd_kafka_TopicDescription_topic_id(topic);
                let id = TopicId(
                    sys::rd_kafka_Uuid_most_significant_bits(id),
                    sys::rd_kafka_Uuid_least_significant_bits(id),
                );
                let known =
                    sys::rd_kafka_TopicDescription_error(topic).is_null() && id != TopicId(0, 0);
                known.then(|| (native::text(sys::rd_kafka_TopicDescription_name(topic)), id))
            };
            Ok(native::items(topics, count).unwrap_or_default().iter().filter_map(read).collect())
        }
    }

    /// The partitions that the group's other members hold, or `None` while it is rebalancing.
    pub fn held_by_others(&self, group: &str) -> Result<Option<BTreeSet<Partition>>, KafkaError> {
        let name = CString::new(group).map_err(|_| KafkaError::new(Code::InvalidGroupId, ""))?;
        // SAFETY: the name outlives the call that copies it, the member id is freed after it is
        // read, and every other pointer belongs to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.admin(|options, queue| {
                sys::rd_kafka_DescribeConsumerGroups(
                    self.ptr(),
                    &mut name.as_ptr(),
                    1,
                    options,
                    queue,
                );
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(reply.ptr());
            let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let stable = sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE;
            let Some(&[group]) = native::items(groups, count) else { return Ok(None) };
            if sys::rd_kafka_ConsumerGroupDescription_state(group) != stable {
                return Ok(None);
            }
            let raw_id = sys::rd_kafka_memberid(self.ptr());
            let own_id = native::text(raw_id);
            sys::rd_kafka_mem_free(self.ptr(), raw_id.cast());

            let mut held = BTreeSet::new();
            for index in 0..sys::rd_kafka_ConsumerGroupDescription_member_count(group) {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                if native::text(sys::rd_kafka_MemberDescription_consumer_id(member)) != own_id {
                    let list = sys::rd_kafka_MemberAssignment_partitions(
                        sys::rd_kafka_MemberDescription_assignment(member),
                    );
                    held.extend(native::entries(list).into_iter().map(|(partition, _)| partition));
                }
            }
            Ok(Some(held))
        }
    }

    /// Makes one admin request and waits for its answer.
    pub(super) fn admin(
        &self,
        request: impl FnOnce(*const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Reply, KafkaError> {
        let queue = self.reply_queue()?;
        let mut complaint = [0; 128];
        // SAFETY: the client is live, and a request copies the options that it is given.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(
                self.ptr(),
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY,
            );
            let timeout = native::millis(QUERY_TIMEOUT / 2);
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                timeout,
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            request(options, queue.ptr());
            sys::rd_kafka_AdminOptions_destroy(options);
        }
        queue.reply(Some(QUERY_TIMEOUT))
    }
}

/// An error on any entry fails the whole: taking it for "no offset" would move a start position.
fn positions(list: &TopicPartitionList) -> Result<Positions, KafkaError> {
    let mut found = Positions::new();
    for entry in list.elements() {
        match (entry.error().map_err(KafkaError::from), entry.offset()) {
            (Ok(()), Offset::Offset(at)) => {
                found.insert(Partition::new(entry.topic(), entry.partition()), Position(at));
            }
            (Err(error), _) if error.code != Code::UnknownTopicOrPartition => return Err(error),
            _ => {}
        }
    }
    Ok(found)
}
