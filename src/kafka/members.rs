//! Who is in a group, and what they hold. Asking neither joins the group nor creates it.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fmt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Rights;
use super::inspect::{ask_for_rights, no_error, rights};
use super::{Consumer, KafkaError, native};
use crate::record::Partition;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub client_id: String,
    pub host: String,
    id: String,
    partitions: Vec<Partition>,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.client_id, self.host.trim_start_matches('/'))
    }
}

/// The default is a group that does not exist.
#[derive(Default)]
struct Group {
    stable: bool,
    members: Vec<Member>,
    rights: Option<Rights>,
}

impl Consumer {
    pub fn members(&self, group: &str) -> Result<Vec<Member>, KafkaError> {
        Ok(self.describe_group(group)?.members)
    }

    /// `None` from a broker that doesn't tell.
    pub fn group_rights(&self, group: &str) -> Result<Option<Rights>, KafkaError> {
        Ok(self.describe_group(group)?.rights)
    }

    /// The partitions that the group's other members hold, or `None` while it is rebalancing.
    pub fn held_by_others(&self, group: &str) -> Result<Option<BTreeSet<Partition>>, KafkaError> {
        let Group { stable, members, .. } = self.describe_group(group)?;
        let own_id = self.member_id();
        let others = members.into_iter().filter(|member| member.id != own_id);
        Ok(stable.then(|| others.flat_map(|member| member.partitions).collect()))
    }

    /// The partitions that have an owner, or `None` while the group is rebalancing or without us.
    pub fn owned_in(&self, group: &str) -> Result<Option<BTreeSet<Partition>>, KafkaError> {
        let own_id = self.member_id();
        if own_id.is_empty() {
            return Ok(None);
        }
        let Group { stable, members, .. } = self.describe_group(group)?;
        let settled = stable && members.iter().any(|member| member.id == own_id);
        Ok(settled.then(|| members.into_iter().flat_map(|member| member.partitions).collect()))
    }

    /// Whether it is a static member of a classic group, whose return starts no rebalance.
    pub fn keeps_old_assignment(&self) -> bool {
        self.client.context().is_static && !self.broker_assigns
    }

    /// Gives up a static member's place, which [`Consumer::close`] would keep. Only that may follow.
    pub fn give_up_place(&self, deadline: Instant) {
        if self.keeps_old_assignment() {
            self.client.context().closing.store(true, Ordering::Relaxed);
            self.client.unsubscribe();
            // librdkafka forgets the id as it sends LeaveGroup, and a close waits for the answer.
            while !self.member_id().is_empty() && Instant::now() < deadline {
                self.client.poll(Duration::from_millis(5));
            }
        }
    }

    /// Whether the group has taken back part of an assignment that is still unanswered.
    ///
    /// Under `group.protocol=consumer`, a heartbeat that follows a failed one lists only what the
    /// member has answered for. The broker takes the rest as released and may hand it on, while
    /// librdkafka tells of that only after the answer. The other protocol has no such gap.
    pub fn is_overtaken(&self, group: &str, assigned: &[Partition]) -> Result<bool, KafkaError> {
        if !self.broker_assigns || assigned.is_empty() {
            return Ok(false);
        }
        let members = match self.members(group) {
            Err(error) if error.is_passing() => return Err(error),
            Ok(members) if !members.is_empty() => members,
            // This user may not ask, or this broker does not tell.
            _ => return Ok(false),
        };
        let own_id = self.member_id();
        let own = members.into_iter().filter(|member| member.id == own_id);
        let held: BTreeSet<_> = own.flat_map(|member| member.partitions).collect();
        Ok(!assigned.iter().all(|partition| held.contains(partition)))
    }

    fn member_id(&self) -> String {
        // SAFETY: the client is live, and the id, which may be null, is ours to free once it is read.
        unsafe {
            let raw = sys::rd_kafka_memberid(self.ptr());
            let id = native::text(raw);
            sys::rd_kafka_mem_free(self.ptr(), raw.cast());
            id
        }
    }

    fn describe_group(&self, group: &str) -> Result<Group, KafkaError> {
        let name = CString::new(group).map_err(|_| KafkaError::new(Code::InvalidGroupId, ""))?;
        // SAFETY: the name outlives the call that copies it. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.ask_coordinator(|options, queue| {
                ask_for_rights(options);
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
            let Some(&[group]) = native::items(groups, count) else {
                return Err(KafkaError::unanswered());
            };
            match no_error(sys::rd_kafka_ConsumerGroupDescription_error(group)) {
                Err(error) if error.code() == Code::GroupIdNotFound => return Ok(Group::default()),
                other => other?,
            }
            let read = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                let held = sys::rd_kafka_MemberAssignment_partitions(
                    sys::rd_kafka_MemberDescription_assignment(member),
                );
                Member {
                    client_id: native::text(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: native::text(sys::rd_kafka_MemberDescription_host(member)),
                    id: native::text(sys::rd_kafka_MemberDescription_consumer_id(member)),
                    partitions: native::entries(held)
                        .into_iter()
                        .map(|(partition, _)| partition)
                        .collect(),
                }
            };
            let allowed =
                sys::rd_kafka_ConsumerGroupDescription_authorized_operations(group, &mut count);
            Ok(Group {
                stable: sys::rd_kafka_ConsumerGroupDescription_state(group)
                    == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
                members: (0..sys::rd_kafka_ConsumerGroupDescription_member_count(group))
                    .map(read)
                    .collect(),
                rights: rights(native::items(allowed, count)),
            })
        }
    }
}
