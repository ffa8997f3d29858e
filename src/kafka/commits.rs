//! A group's commits, with their leader epochs and metadata, and the ids that they are held against.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use super::consumer::list;
use super::{Checkpoints, Consumer, KafkaError, QUERY_TIMEOUT, native};
use crate::engine::checkpoint::Checkpoint;
use crate::record::{Partition, Position};

/// A commit that is on its way.
pub struct Commit<'a> {
    queue: native::Queue,
    _consumer: &'a Consumer,
}

impl Consumer {
    /// The group's commits. A partition with none is left out. It waits for the end of any open
    /// transaction that would move one.
    pub fn checkpoints(&self, partitions: &[Partition]) -> Result<Checkpoints, KafkaError> {
        let mut found = Checkpoints::new();
        if partitions.is_empty() {
            return Ok(found);
        }
        let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        let answer = self.client.committed_offsets(asked, QUERY_TIMEOUT)?;
        // SAFETY: the list is live, and each entry owns as much metadata as it says. The crate's own
        // reader would panic on metadata that is not UTF-8.
        unsafe {
            let entries = native::entries(answer.ptr());
            for ((partition, offset), raw) in entries.into_iter().zip(elements(&answer)) {
                let metadata = native::items((*raw).metadata.cast::<u8>(), (*raw).metadata_size);
                match offset {
                    Ok(at) if at >= 0 => {
                        let commit = Checkpoint::read(Position(at), metadata.unwrap_or_default());
                        found.insert(partition, commit);
                    }
                    // Some brokers answer so for a partition with no commit. Any other error fails
                    // the whole: taking it for "no commit" would move a start position.
                    Err(error) if error.code() != Code::UnknownTopicOrPartition => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    /// Hands a commit to librdkafka, which does not check that the partitions are ours. No other
    /// may be started until this one is answered, or the older could land last.
    pub fn start_commit(
        &self,
        commits: &[(Partition, Checkpoint)],
    ) -> Result<Commit<'_>, KafkaError> {
        if self.may_have_lost() {
            return Err(KafkaError::new(Code::AssignmentLost, ""));
        }
        let (list, queue) = (commit_list(commits)?, self.reply_queue()?);
        // SAFETY: all three handles are live, and librdkafka copies the list.
        native::check(unsafe {
            let none = std::ptr::null_mut();
            sys::rd_kafka_commit_queue(self.ptr(), list.ptr(), queue.ptr(), None, none)
        })?;
        Ok(Commit { queue, _consumer: self })
    }
}

impl Commit<'_> {
    /// Waits for the answer, and returns the partitions that the broker refused. librdkafka calls a
    /// commit a success if any one partition was taken, so each is checked.
    pub fn wait(
        self,
        timeout: Option<Duration>,
    ) -> Result<BTreeMap<Partition, KafkaError>, KafkaError> {
        let reply = self.queue.reply(timeout)?;
        // SAFETY: the list belongs to the reply, which is live.
        let entries =
            unsafe { native::entries(sys::rd_kafka_event_topic_partition_list(reply.ptr())) };
        Ok(entries
            .into_iter()
            .filter_map(|(partition, result)| Some((partition, result.err()?)))
            .collect())
    }
}

pub(super) fn commit_list(
    commits: &[(Partition, Checkpoint)],
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::with_capacity(commits.len());
    for (partition, commit) in commits {
        let mut entry = list.add_partition(&partition.topic, partition.index);
        entry.set_offset(Offset::Offset(commit.position.0))?;
        entry.set_metadata(commit.metadata());
    }
    set_leader_epochs(&mut list, commits.iter().map(|(_, commit)| commit.leader_epoch));
    Ok(list)
}

/// Gives the entries one epoch each, in their order.
pub(super) fn set_leader_epochs(
    list: &mut TopicPartitionList,
    epochs: impl IntoIterator<Item = Option<i32>>,
) {
    for (entry, epoch) in elements(list).zip(epochs) {
        // SAFETY: the entry belongs to the list, which nothing else is using.
        unsafe { sys::rd_kafka_topic_partition_set_leader_epoch(entry, epoch.unwrap_or(-1)) }
    }
}

pub(super) fn leader_epochs(list: &TopicPartitionList) -> impl Iterator<Item = i32> {
    // SAFETY: the entry belongs to the list, which is live.
    elements(list).map(|entry| unsafe { sys::rd_kafka_topic_partition_get_leader_epoch(entry) })
}

fn elements(
    list: &TopicPartitionList,
) -> impl Iterator<Item = *mut sys::rd_kafka_topic_partition_t> {
    // SAFETY: the list is live, and holds this many entries.
    (0..list.count()).map(|index| unsafe { (*list.ptr()).elems.add(index) })
}
