//! What the cluster says of itself: its brokers, its topics' configuration, and what this user may
//! do. Nothing here changes the cluster.

use std::ffi::{CString, c_char};
use std::time::Duration;

use rdkafka::bindings::{self as sys, rd_kafka_AclOperation_t as Operation};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{ByTopic, Consumer, KafkaError, Rights, TopicConfig, TopicFacts, native};
use crate::engine::identity::TopicId;

/// A broker, at the address that it advertises.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: i32,
    pub host: String,
    pub port: u16,
}

impl KafkaError {
    /// For a topic that an answer leaves out.
    pub fn unanswered() -> Self {
        Self::new(Code::Fail, "the broker's answer leaves it out")
    }

    pub fn is_missing(&self) -> bool {
        self.code() == Code::UnknownTopicOrPartition
    }

    /// An ACL stands in the way.
    pub fn is_denied(&self) -> bool {
        matches!(
            self.code(),
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
        )
    }

    /// A broker was reached, and did not take the credentials.
    pub fn is_login(&self) -> bool {
        matches!(self.code(), Code::Authentication | Code::SaslAuthenticationFailed)
    }

    /// Whoever should answer is not there yet, so the same question may fare better in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(
            self.code(),
            Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::TimedOutQueue
                | Code::BrokerTransportFailure
                | Code::BrokerDestroy
                | Code::DestroyBroker
                | Code::AllBrokersDown
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable
                | Code::NotCoordinator
        )
    }
}

impl Consumer {
    /// Known once any broker has taken the login and answered, even if no advertised address works.
    pub fn cluster_id(&self, wait: Duration) -> Option<String> {
        self.client.client().fetch_cluster_id(wait)
    }

    /// The brokers that are up.
    pub fn nodes(&self) -> Result<Vec<Node>, KafkaError> {
        // SAFETY: the client is live, and every pointer read belongs to the reply, which is live
        // until the end of the block.
        unsafe {
            let reply = self.admin(|options, queue| {
                sys::rd_kafka_DescribeCluster(self.ptr(), options, queue);
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeCluster_result(reply.ptr());
            let nodes = sys::rd_kafka_DescribeCluster_result_nodes(result, &mut count);
            let read = |&node: &*const sys::rd_kafka_Node_t| Node {
                id: sys::rd_kafka_Node_id(node),
                host: native::text(sys::rd_kafka_Node_host(node)),
                port: sys::rd_kafka_Node_port(node),
            };
            Ok(native::items(nodes, count).unwrap_or_default().iter().map(read).collect())
        }
    }

    /// Needs Describe on each topic, which Read and Write both imply. No name may be repeated.
    pub fn describe_topics<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<ByTopic<TopicFacts>, KafkaError> {
        let names = c_names(topics);
        if names.is_empty() {
            return Ok(ByTopic::new());
        }
        let mut names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        // SAFETY: the names outlive the calls that copy them. Every pointer read afterwards belongs
        // to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.admin(|options, queue| {
                ask_for_rights(options);
                let topics =
                    sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
                sys::rd_kafka_DescribeTopics(self.ptr(), topics, options, queue);
                sys::rd_kafka_TopicCollection_destroy(topics);
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeTopics_result(reply.ptr());
            let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            let read = |&topic: &*const sys::rd_kafka_TopicDescription_t| {
                (native::text(sys::rd_kafka_TopicDescription_name(topic)), facts(topic))
            };
            Ok(native::items(topics, count).unwrap_or_default().iter().map(read).collect())
        }
    }

    /// Needs DescribeConfigs on each topic, which neither Read nor Write implies. No name may be
    /// repeated.
    pub fn topic_configs<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<ByTopic<TopicConfig>, KafkaError> {
        let names = c_names(topics);
        if names.is_empty() {
            return Ok(ByTopic::new());
        }
        // SAFETY: the request copies the resources, which are then freed. Every pointer read
        // afterwards belongs to the reply, which is live until the end of the block.
        unsafe {
            let reply = self.admin(|options, queue| {
                let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
                let new = |name: &CString| sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                let mut asked: Vec<_> = names.iter().map(new).collect();
                let (first, count) = (asked.as_mut_ptr(), asked.len());
                sys::rd_kafka_DescribeConfigs(self.ptr(), first, count, options, queue);
                sys::rd_kafka_ConfigResource_destroy_array(first, count);
            })?;
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeConfigs_result(reply.ptr());
            let topics = sys::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            let read = |&topic: &*const sys::rd_kafka_ConfigResource_t| {
                (native::text(sys::rd_kafka_ConfigResource_name(topic)), config(topic))
            };
            Ok(native::items(topics, count).unwrap_or_default().iter().map(read).collect())
        }
    }
}

/// librdkafka makes no resource of an empty name, and no topic has one.
fn c_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<CString> {
    let names = names.into_iter().filter(|name| !name.is_empty());
    names.filter_map(|name| CString::new(name).ok()).collect()
}

pub(super) fn rights(operations: Option<&[Operation]>) -> Option<Rights> {
    // Whoever got this far may at least describe, so an empty list is a broker that doesn't tell.
    let operations = operations.filter(|list| !list.is_empty())?;
    let may = |operation| {
        operations.contains(&operation)
            || operations.contains(&Operation::RD_KAFKA_ACL_OPERATION_ALL)
    };
    Some(Rights {
        read: may(Operation::RD_KAFKA_ACL_OPERATION_READ),
        write: may(Operation::RD_KAFKA_ACL_OPERATION_WRITE),
    })
}

/// # Safety
/// `options` is live, and nothing else uses it meanwhile.
pub(super) unsafe fn ask_for_rights(options: *mut sys::rd_kafka_AdminOptions_t) {
    // SAFETY: by the caller's promise. The error is ours to free, and may be null.
    unsafe {
        let error = sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        sys::rd_kafka_error_destroy(error);
    }
}

/// # Safety
/// `error` is null, or live.
pub(super) unsafe fn no_error(error: *const sys::rd_kafka_error_t) -> Result<(), KafkaError> {
    // SAFETY: by the caller's promise. librdkafka reads null as no error.
    native::check(unsafe { sys::rd_kafka_error_code(error) })
}

/// # Safety
/// `topic` is live.
unsafe fn facts(topic: *const sys::rd_kafka_TopicDescription_t) -> Result<TopicFacts, KafkaError> {
    // SAFETY: each list belongs to the description, and holds as many items as it says.
    unsafe {
        no_error(sys::rd_kafka_TopicDescription_error(topic))?;
        let mut count = 0;
        let list = sys::rd_kafka_TopicDescription_partitions(topic, &mut count);
        let partitions = native::items(list, count).unwrap_or_default();
        let leaderless = partitions.iter().filter(|&&partition| {
            let leader = sys::rd_kafka_TopicPartitionInfo_leader(partition);
            leader.is_null() || sys::rd_kafka_Node_id(leader) < 0
        });
        let list = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let id = TopicId(
            sys::rd_kafka_Uuid_most_significant_bits(id),
            sys::rd_kafka_Uuid_least_significant_bits(id),
        );
        Ok(TopicFacts {
            id: (id != TopicId(0, 0)).then_some(id),
            partitions: partitions.len() as i32,
            leaderless: leaderless
                .map(|&p| sys::rd_kafka_TopicPartitionInfo_partition(p))
                .collect(),
            rights: rights(native::items(list, count)),
        })
    }
}

/// # Safety
/// `topic` is live.
unsafe fn config(topic: *const sys::rd_kafka_ConfigResource_t) -> Result<TopicConfig, KafkaError> {
    // SAFETY: the entries belong to the resource, which holds as many as it says.
    unsafe {
        native::check(sys::rd_kafka_ConfigResource_error(topic))?;
        let mut count = 0;
        let entries = sys::rd_kafka_ConfigResource_configs(topic, &mut count);
        let read = |&entry: &*const sys::rd_kafka_ConfigEntry_t| {
            let name = native::text(sys::rd_kafka_ConfigEntry_name(entry));
            (name, native::text(sys::rd_kafka_ConfigEntry_value(entry)))
        };
        Ok(native::items(entries, count).unwrap_or_default().iter().map(read).collect())
    }
}
