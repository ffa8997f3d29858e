//! A group's commits while a transaction that would move one is open. [`Consumer::committed`] waits
//! for its end, and these don't.

use std::collections::BTreeSet;
use std::ffi::CString;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, bindings as sys};

use super::consumer::list;
use super::inspect::no_error;
use super::{Consumer, KafkaError, Positions, native};
use crate::record::{Partition, Position};

impl Consumer {
    /// The commits that no open transaction is part of. A partition with none is left out.
    pub fn committed_so_far(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<Positions, KafkaError> {
        let mut positions = Positions::new();
        for (partition, offset) in self.list_commits(group, partitions, false)? {
            match offset {
                Ok(at) if at >= 0 => _ = positions.insert(partition, Position(at)),
                Err(error) if error.code() != Code::UnknownTopicOrPartition => return Err(error),
                _ => {}
            }
        }
        Ok(positions)
    }

    /// The partitions whose commit an open transaction would move.
    pub fn withheld(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<BTreeSet<Partition>, KafkaError> {
        let is_open = |error: KafkaError| error.code() == Code::UnstableOffsetCommit;
        let entries = self.list_commits(group, partitions, true)?.into_iter();
        Ok(entries
            .filter_map(|(partition, offset)| offset.is_err_and(is_open).then_some(partition))
            .collect())
    }

    fn list_commits(
        &self,
        group: &str,
        partitions: &[Partition],
        only_stable: bool,
    ) -> Result<Vec<native::Entry>, KafkaError> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let asked = list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        let group = CString::new(group).map_err(|_| KafkaError::new(Code::InvalidGroupId, ""))?;
        // SAFETY: each call copies what it is given, and setting the option on options for any
        // request can't fail. The result belongs to the reply, which is live to the end of the block.
        unsafe {
            let reply = self.ask_coordinator(|options, queue| {
                sys::rd_kafka_AdminOptions_set_require_stable_offsets(options, only_stable.into());
                let mut request =
                    sys::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), asked.ptr());
                sys::rd_kafka_ListConsumerGroupOffsets(self.ptr(), &mut request, 1, options, queue);
                sys::rd_kafka_ListConsumerGroupOffsets_destroy(request);
            })?;
            let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(reply.ptr());
            let mut count = 0;
            let groups = sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let first = native::items(groups, count).and_then(<[_]>::first);
            let group = *first.ok_or_else(KafkaError::unanswered)?;
            no_error(sys::rd_kafka_group_result_error(group))?;
            Ok(native::entries(sys::rd_kafka_group_result_partitions(group)))
        }
    }
}
