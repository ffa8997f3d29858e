//! Admin requests, made with a consumer's own connections. The crate has few of them, and only on a
//! client of their own. None joins or creates a group.

use std::ffi::CString;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as sys, rd_kafka_AclOperation_t as Operation};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    Client, Entry, Event, Owned, c_name, check, items, millis, read_list, take_error, text,
};
use crate::engine::checkpoint::TopicId;
use crate::engine::ports::{
    ByTopic, KafkaError, KafkaResult, QUERY_TIMEOUT, Rights, TopicConfig, TopicFacts,
};
use crate::record::Partition;

/// A broker, at the address that it advertises.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    pub host: String,
    pub port: u16,
}

/// The default is a group that does not exist.
#[derive(Default)]
pub struct Group {
    pub stable: bool,
    pub members: Vec<Member>,
    pub rights: Option<Rights>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub client_id: String,
    host: String,
    pub id: String,
    pub partitions: Vec<Partition>,
}

impl Member {
    pub fn host(&self) -> &str {
        self.host.trim_start_matches('/')
    }

    /// By the client id that a Connect worker gives a sink's consumers, unless the sink overrides it.
    pub fn is_connect_task(&self) -> bool {
        self.client_id.starts_with("connector-consumer-")
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.client_id, self.host())
    }
}

impl Client {
    /// The broker that the latest metadata names as the controller, or -1.
    pub fn controller(&self) -> i32 {
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_controllerid(self.raw, 0) }
    }

    /// Makes one request, and waits [`QUERY_TIMEOUT`] for its answer. librdkafka's own `timer` for it
    /// is half of that unless one is given.
    fn request(
        self: &Arc<Self>,
        timer: Option<Duration>,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> KafkaResult<Event> {
        let queue = self.new_queue()?;
        let (timer, mut reason) = (millis(timer.unwrap_or(QUERY_TIMEOUT / 2)), [0; 128]);
        // SAFETY: the client is live, and a request copies the options that it is given.
        unsafe {
            let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = sys::rd_kafka_AdminOptions_new(self.raw, any);
            let (reason, room) = (reason.as_mut_ptr(), reason.len());
            sys::rd_kafka_AdminOptions_set_request_timeout(options, timer, reason, room);
            send(options, queue.raw.ptr());
            sys::rd_kafka_AdminOptions_destroy(options);
        }
        queue.reply(Some(QUERY_TIMEOUT))
    }

    pub fn describe_cluster(self: &Arc<Self>) -> KafkaResult<Vec<Node>> {
        // SAFETY: the client is live, and every pointer read belongs to the reply, which is live
        // until the end of the block.
        unsafe {
            let reply = self.request(None, |options, queue| {
                sys::rd_kafka_DescribeCluster(self.raw, options, queue);
            })?;
            let result = sys::rd_kafka_event_DescribeCluster_result(reply.ptr());
            let nodes = array(|len| sys::rd_kafka_DescribeCluster_result_nodes(result, len));
            let read = |node| Node {
                id: sys::rd_kafka_Node_id(node),
                host: text(sys::rd_kafka_Node_host(node)),
                port: sys::rd_kafka_Node_port(node),
            };
            Ok(nodes.map(read).collect())
        }
    }

    pub fn describe_topics(
        self: &Arc<Self>,
        names: &[CString],
    ) -> KafkaResult<ByTopic<TopicFacts>> {
        let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        // SAFETY: the names outlive the calls that copy them. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.request(None, |options, queue| {
                _ = take_error(sys::rd_kafka_AdminOptions_set_include_authorized_operations(
                    options, 1,
                ));
                let topics =
                    sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
                sys::rd_kafka_DescribeTopics(self.raw, topics, options, queue);
                sys::rd_kafka_TopicCollection_destroy(topics);
            })?;
            let facts = |topic| {
                check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
                let partitions = array(|len| sys::rd_kafka_TopicDescription_partitions(topic, len));
                let count = partitions.len() as i32;
                let leaderless = partitions.filter(|&partition| {
                    let leader = sys::rd_kafka_TopicPartitionInfo_leader(partition);
                    leader.is_null() || sys::rd_kafka_Node_id(leader) < 0
                });
                let id = sys::rd_kafka_TopicDescription_topic_id(topic);
                let id = TopicId(
                    sys::rd_kafka_Uuid_most_significant_bits(id),
                    sys::rd_kafka_Uuid_least_significant_bits(id),
                );
                let allowed =
                    array(|len| sys::rd_kafka_TopicDescription_authorized_operations(topic, len));
                Ok(TopicFacts {
                    id: (id != TopicId(0, 0)).then_some(id),
                    partitions: count,
                    leaderless: leaderless
                        .map(|it| sys::rd_kafka_TopicPartitionInfo_partition(it))
                        .collect(),
                    rights: rights(allowed.collect()),
                })
            };
            let result = sys::rd_kafka_event_DescribeTopics_result(reply.ptr());
            let topics = array(|len| sys::rd_kafka_DescribeTopics_result_topics(result, len));
            Ok(topics
                .map(|it| (text(sys::rd_kafka_TopicDescription_name(it)), facts(it)))
                .collect())
        }
    }

    pub fn describe_configs(
        self: &Arc<Self>,
        topics: &[CString],
    ) -> KafkaResult<ByTopic<TopicConfig>> {
        // SAFETY: the request copies the resources, which are then freed. librdkafka makes none of
        // an empty name, so those are left out. Every pointer read afterwards belongs to the reply,
        // which is live until the end of the block.
        unsafe {
            let reply = self.request(None, |options, queue| {
                let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                let new = |name: &CString| sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                let mut asked = Vec::from_iter(topics.iter().map(new).filter(|it| !it.is_null()));
                let (first, count) = (asked.as_mut_ptr(), asked.len());
                sys::rd_kafka_DescribeConfigs(self.raw, first, count, options, queue);
                sys::rd_kafka_ConfigResource_destroy_array(first, count);
            })?;
            let config = |topic| {
                check(sys::rd_kafka_ConfigResource_error(topic))?;
                let read = |entry| {
                    let name = text(sys::rd_kafka_ConfigEntry_name(entry));
                    (name, text(sys::rd_kafka_ConfigEntry_value(entry)))
                };
                Ok(array(|len| sys::rd_kafka_ConfigResource_configs(topic, len))
                    .map(read)
                    .collect())
            };
            let result = sys::rd_kafka_event_DescribeConfigs_result(reply.ptr());
            let topics = array(|len| sys::rd_kafka_DescribeConfigs_result_resources(result, len));
            Ok(topics.map(|it| (text(sys::rd_kafka_ConfigResource_name(it)), config(it))).collect())
        }
    }

    /// With one partition.
    pub fn create_compacted_topic(self: &Arc<Self>, name: &str, replicas: i32) -> KafkaResult<()> {
        let (name, mut reason) = (c_name(name, Code::InvalidTopic)?, [0; 128]);
        // SAFETY: the request copies the topic, which is then freed. Every pointer read afterwards
        // belongs to the reply, which is live until the end of the block.
        unsafe {
            let topic = sys::rd_kafka_NewTopic_new(
                name.as_ptr(),
                1,
                replicas,
                reason.as_mut_ptr(),
                reason.len(),
            );
            let topic = Owned::new(topic, sys::rd_kafka_NewTopic_destroy);
            let topic = topic.ok_or_else(|| KafkaError::new(Code::InvalidTopic, ""))?;
            check(sys::rd_kafka_NewTopic_set_config(
                topic.ptr(),
                c"cleanup.policy".as_ptr(),
                c"compact".as_ptr(),
            ))?;
            let reply = self.request(Some(QUERY_TIMEOUT), |options, queue| {
                sys::rd_kafka_CreateTopics(self.raw, &mut topic.ptr(), 1, options, queue);
            })?;
            let result = sys::rd_kafka_event_CreateTopics_result(reply.ptr());
            let made = array(|len| sys::rd_kafka_CreateTopics_result_topics(result, len)).next();
            let made = made.ok_or_else(KafkaError::unanswered)?;
            let detail = || text(sys::rd_kafka_topic_result_error_string(made));
            check(sys::rd_kafka_topic_result_error(made))
                .map_err(|it| KafkaError::new(it.code(), detail()))
        }
    }

    pub fn describe_group(self: &Arc<Self>, group: &str, timer: Duration) -> KafkaResult<Group> {
        let name = c_name(group, Code::InvalidGroupId)?;
        // SAFETY: the name outlives the call that copies it. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.request(Some(timer), |options, queue| {
                _ = take_error(sys::rd_kafka_AdminOptions_set_include_authorized_operations(
                    options, 1,
                ));
                sys::rd_kafka_DescribeConsumerGroups(
                    self.raw,
                    &mut name.as_ptr(),
                    1,
                    options,
                    queue,
                );
            })?;
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(reply.ptr());
            let mut groups =
                array(|len| sys::rd_kafka_DescribeConsumerGroups_result_groups(result, len));
            let group = groups.next().ok_or_else(KafkaError::unanswered)?;
            let error = sys::rd_kafka_ConsumerGroupDescription_error(group);
            match check(sys::rd_kafka_error_code(error)) {
                Err(error) if error.code() == Code::GroupIdNotFound => return Ok(Group::default()),
                other => other?,
            }
            let read = |index| {
                let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
                let assignment = sys::rd_kafka_MemberDescription_assignment(member);
                let held = read_list(sys::rd_kafka_MemberAssignment_partitions(assignment));
                Member {
                    client_id: text(sys::rd_kafka_MemberDescription_client_id(member)),
                    host: text(sys::rd_kafka_MemberDescription_host(member)),
                    id: text(sys::rd_kafka_MemberDescription_consumer_id(member)),
                    partitions: held.into_iter().map(|entry| entry.partition).collect(),
                }
            };
            let count = sys::rd_kafka_ConsumerGroupDescription_member_count(group);
            let allowed = array(|len| {
                sys::rd_kafka_ConsumerGroupDescription_authorized_operations(group, len)
            });
            Ok(Group {
                stable: sys::rd_kafka_ConsumerGroupDescription_state(group)
                    == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
                members: (0..count).map(read).collect(),
                rights: rights(allowed.collect()),
            })
        }
    }

    /// With `only_stable`, a commit that an open transaction would move is an error.
    pub fn list_group_offsets(
        self: &Arc<Self>,
        group: &str,
        asked: &TopicPartitionList,
        only_stable: bool,
        timer: Duration,
    ) -> KafkaResult<Vec<Entry>> {
        let name = c_name(group, Code::InvalidGroupId)?;
        // SAFETY: each call copies what it is given, and setting the option on options for any
        // request can't fail. The result belongs to the reply, which is live to the end of the block.
        unsafe {
            let reply = self.request(Some(timer), |options, queue| {
                sys::rd_kafka_AdminOptions_set_require_stable_offsets(options, only_stable.into());
                let mut request =
                    sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), asked.ptr());
                sys::rd_kafka_ListConsumerGroupOffsets(self.raw, &mut request, 1, options, queue);
                sys::rd_kafka_ListConsumerGroupOffsets_destroy(request);
            })?;
            let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(reply.ptr());
            let mut groups =
                array(|len| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, len));
            let group = groups.next().ok_or_else(KafkaError::unanswered)?;
            check(sys::rd_kafka_error_code(sys::rd_kafka_group_result_error(group)))?;
            Ok(read_list(sys::rd_kafka_group_result_partitions(group)))
        }
    }
}

/// The items of an array that `get` returns, along with its length.
///
/// # Safety
/// The array is null, or is that long and outlives the result.
unsafe fn array<'a, T: Copy + 'a>(
    get: impl FnOnce(*mut usize) -> *const T,
) -> impl ExactSizeIterator<Item = T> + 'a {
    let mut len = 0;
    let first = get(&mut len);
    // SAFETY: by the caller's promise.
    unsafe { items(first, len) }.unwrap_or_default().iter().copied()
}

fn rights(allowed: Vec<Operation>) -> Option<Rights> {
    let may =
        |it| allowed.contains(&it) || allowed.contains(&Operation::RD_KAFKA_ACL_OPERATION_ALL);
    // Whoever got this far may at least describe, so an empty list is a broker that doesn't tell.
    (!allowed.is_empty()).then(|| Rights {
        read: may(Operation::RD_KAFKA_ACL_OPERATION_READ),
        write: may(Operation::RD_KAFKA_ACL_OPERATION_WRITE),
    })
}
