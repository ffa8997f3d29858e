//! Access rules and SCRAM passwords, set through librdkafka: Kafka's own tools take seconds to start.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use rdkafka::bindings::rd_kafka_AclOperation_t::*;
use rdkafka::bindings::rd_kafka_AclPermissionType_t::*;
use rdkafka::bindings::rd_kafka_ResourcePatternType_t::*;
use rdkafka::bindings::rd_kafka_ResourceType_t::*;
use rdkafka::bindings::rd_kafka_ScramMechanism_t::*;
use rdkafka::bindings::*;

use super::{Cluster, PATIENCE};

#[derive(Clone, Debug, PartialEq)]
pub struct Acl {
    /// As `kafka-acls` spells it.
    pub operation: &'static str,
    pub name: String,
    kind: rd_kafka_ResourceType_t,
    pattern: rd_kafka_ResourcePatternType_t,
    permission: rd_kafka_AclPermissionType_t,
}

impl Acl {
    pub fn topic(operation: &'static str, name: &str) -> Self {
        Self {
            operation,
            name: name.into(),
            kind: RD_KAFKA_RESOURCE_TOPIC,
            pattern: RD_KAFKA_RESOURCE_PATTERN_LITERAL,
            permission: RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
        }
    }

    pub fn group(operation: &'static str, name: &str) -> Self {
        Self { kind: RD_KAFKA_RESOURCE_GROUP, ..Self::topic(operation, name) }
    }

    /// Those of a connector in this group.
    pub fn transactional_ids(operation: &'static str, group: &str) -> Self {
        let prefix = Self::topic(operation, &format!("duraton-kafka:{group}:")).prefixed();
        Self { kind: RD_KAFKA_RESOURCE_TRANSACTIONAL_ID, ..prefix }
    }

    pub fn cluster(operation: &'static str) -> Self {
        Self { kind: RD_KAFKA_RESOURCE_BROKER, ..Self::topic(operation, "kafka-cluster") }
    }

    pub fn prefixed(self) -> Self {
        Self { pattern: RD_KAFKA_RESOURCE_PATTERN_PREFIXED, ..self }
    }

    pub fn denied(self) -> Self {
        Self { permission: RD_KAFKA_ACL_PERMISSION_TYPE_DENY, ..self }
    }
}

pub fn add_rules(cluster: &Cluster, user: &str, rules: &[Acl]) {
    let principal = CString::new(format!("User:{user}")).unwrap();
    for rule in rules {
        let name = CString::new(&*rule.name).unwrap();
        let operation = match rule.operation {
            "All" => RD_KAFKA_ACL_OPERATION_ALL,
            "Read" => RD_KAFKA_ACL_OPERATION_READ,
            "Write" => RD_KAFKA_ACL_OPERATION_WRITE,
            "Create" => RD_KAFKA_ACL_OPERATION_CREATE,
            "Describe" => RD_KAFKA_ACL_OPERATION_DESCRIBE,
            "DescribeConfigs" => RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
            other => panic!("no operation {other}"),
        };
        // SAFETY: librdkafka copies the strings and the binding, and the event outlives its results.
        unsafe {
            let mut binding = rd_kafka_AclBinding_new(
                rule.kind,
                name.as_ptr(),
                rule.pattern,
                principal.as_ptr(),
                c"*".as_ptr(),
                operation,
                rule.permission,
                null_mut(),
                0,
            );
            assert!(!binding.is_null(), "{rule:?}");
            let event = request(cluster, |client, queue| {
                rd_kafka_CreateAcls(client, &raw mut binding, 1, null(), queue);
            });
            let results =
                rd_kafka_CreateAcls_result_acls(rd_kafka_event_CreateAcls_result(event), &mut 0);
            expect_success(rd_kafka_acl_result_error(*results));
            rd_kafka_event_destroy(event);
            rd_kafka_AclBinding_destroy(binding);
        }
    }
}

pub(super) fn set_password(cluster: &Cluster, user: &str, password: &str) {
    let user = CString::new(user).unwrap();
    // The broker takes one change to a user in each request.
    for mechanism in [RD_KAFKA_SCRAM_MECHANISM_SHA_256, RD_KAFKA_SCRAM_MECHANISM_SHA_512] {
        // SAFETY: as for the rules. With no salt given, librdkafka makes one.
        unsafe {
            let mut change = rd_kafka_UserScramCredentialUpsertion_new(
                user.as_ptr(),
                mechanism,
                4096,
                password.as_ptr(),
                password.len(),
                null(),
                0,
            );
            let event = request(cluster, |client, queue| {
                rd_kafka_AlterUserScramCredentials(client, &raw mut change, 1, null(), queue);
            });
            let result = rd_kafka_event_AlterUserScramCredentials_result(event);
            let responses = rd_kafka_AlterUserScramCredentials_result_responses(result, &mut 0);
            expect_success(rd_kafka_AlterUserScramCredentials_result_response_error(*responses));
            rd_kafka_event_destroy(event);
            rd_kafka_UserScramCredentialAlteration_destroy(change);
        }
    }
}

/// The answer to an admin request, which the caller must destroy.
fn request(
    cluster: &Cluster,
    send: impl FnOnce(*mut rd_kafka_t, *mut rd_kafka_queue_t),
) -> *mut rd_kafka_event_t {
    let client = cluster.admin().inner().native_ptr();
    // SAFETY: the cluster keeps its client alive, and the event is checked before it is read.
    unsafe {
        let queue = rd_kafka_queue_new(client);
        send(client, queue);
        let event = rd_kafka_queue_poll(queue, PATIENCE.as_millis() as i32);
        rd_kafka_queue_destroy(queue);
        assert!(!event.is_null(), "no answer to an admin request");
        assert_eq!(rd_kafka_event_error(event), rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR);
        event
    }
}

unsafe fn expect_success(error: *const rd_kafka_error_t) {
    // SAFETY: the caller passes null or a live error.
    unsafe {
        assert!(
            error.is_null()
                || rd_kafka_error_code(error) == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR,
            "{:?}",
            CStr::from_ptr(rd_kafka_error_string(error))
        );
    }
}
