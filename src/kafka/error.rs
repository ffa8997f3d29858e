//! Kafka's errors, each with what to check.

use std::fmt;

use rdkafka::error::{KafkaError as Raw, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;

use crate::rules::verdict::Failure;

#[derive(Clone, Debug)]
pub struct KafkaError {
    pub(super) code: Code,
    detail: String,
}

impl KafkaError {
    pub(super) fn new(code: Code, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        // librdkafka names an error for when it happened, and the remedy depends on what it was.
        let code = match code {
            Code::Authentication if detail.contains("Local: Broker transport failure") => {
                Code::BrokerTransportFailure
            }
            // Under TLS 1.3 a refused client certificate shows only at the first read.
            Code::BrokerTransportFailure if detail.contains("SSL alert number") => Code::SSL,
            code => code,
        };
        Self { code, detail }
    }

    pub fn producer_replaced() -> Self {
        Self::new(Code::Fatal, "the producer failed before the broker answered")
    }

    pub fn no_coordinator() -> Self {
        Self::new(Code::OperationTimedOut, "the group's coordinator did not answer")
    }

    /// The same error, with what it is about in front.
    pub fn about(&self, subject: &str) -> Self {
        Self::new(self.code, format!("{subject}: {self}"))
    }

    /// The group is changing, or has members of which this client is not one.
    pub fn is_membership(&self) -> bool {
        matches!(
            self.code,
            Code::RebalanceInProgress
                | Code::IllegalGeneration
                | Code::UnknownMemberId
                | Code::StaleMemberEpoch
                | Code::AssignmentLost
        )
    }

    /// The group still counts an earlier member as the holder of this `group.instance.id`.
    pub fn is_instance_held(&self) -> bool {
        self.code == Code::UnreleasedInstanceId
    }

    /// The cluster answered, and the topic is missing, forbidden or misnamed.
    pub fn is_about_a_topic(&self) -> bool {
        matches!(
            self.code,
            Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed | Code::InvalidTopic
        )
    }

    /// Only a person can mend it.
    pub fn is_lasting(&self) -> bool {
        self.is_about_a_topic()
            || matches!(self.code, Code::GroupAuthorizationFailed | Code::UnknownTopicId)
    }

    pub fn remedy(&self) -> Option<&'static str> {
        Some(match self.code {
            Code::Resolve => {
                "check the host names in --brokers, and those that the brokers advertise"
            }
            Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut => {
                "check that the brokers are up at --brokers and at the addresses that they \
                 advertise, and that security.protocol matches the listener"
            }
            Code::Authentication | Code::SaslAuthenticationFailed => {
                "check sasl.username, sasl.password and sasl.mechanism, or for OAUTHBEARER the token server and the scope"
            }
            Code::SSL => "check ssl.ca.location, the client certificate and security.protocol",
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
                "it does not exist: check the name, or create it"
            }
            Code::TopicAuthorizationFailed => {
                "this user is not authorized: check the topic's ACLs (Read to consume, Write to copy)"
            }
            Code::GroupAuthorizationFailed => {
                "this user is not authorized: grant it Read on the group, or change --group"
            }
            Code::TransactionalIdAuthorizationFailed => {
                "this user is not authorized: grant it Write on the transactional ids that start \
                 with duraton-kafka:GROUP:"
            }
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => {
                "another member took the transactional id, or the transaction timed out; the next \
                 attempt takes it back"
            }
            Code::PurgeQueue | Code::PurgeInflight => {
                "the producer or its transaction had failed, and an earlier Kafka line says why"
            }
            Code::InvalidTransactionTimeout => {
                "set -X producer.transaction.timeout.ms within the broker's transaction.max.timeout.ms"
            }
            // The batch has passed its CRC, and the broker unpacked it when it was written.
            Code::BadCompression if self.detail.contains("(codec 0x4)") => {
                "this zstd batch unpacks to more than the limit allows: set -X \
                 receive.message.max.bytes to three times its unpacked size (at most 2147483647)"
            }
            Code::BadMessage
            | Code::BadCompression
            | Code::InvalidMessage
            | Code::NotImplemented => {
                "the batch is corrupt or unreadable: repair the broker's log or move the leader \
                 to a sound replica; to give the batch up, reset the group's offset past it"
            }
            Code::MessageSizeTooLarge => {
                "raise the topic's max.message.bytes, or set -X producer.compression.type=zstd"
            }
            Code::InvalidRecord => {
                "a compacted topic takes no record without a key: use cleanup.policy=delete"
            }
            Code::MessageTimedOut
            | Code::NotEnoughReplicas
            | Code::NotEnoughReplicasAfterAppend => {
                "check that the topic exists, has a leader and has min.insync.replicas in sync"
            }
            Code::FencedInstanceId | Code::UnreleasedInstanceId => {
                "another process has the same group.instance.id: give each its own"
            }
            Code::InconsistentGroupProtocol => {
                "the group's other members use another partition.assignment.strategy or group.protocol"
            }
            Code::InvalidSessionTimeout => {
                "set -X session.timeout.ms within the broker's group.min.session.timeout.ms and \
                 group.max.session.timeout.ms"
            }
            _ => return None,
        })
    }

    /// The error as one sentence: what happened, then what to check.
    pub fn explained(&self) -> String {
        match self.remedy() {
            Some(remedy) => format!("{self}; {remedy}"),
            None => self.to_string(),
        }
    }
}

impl fmt::Display for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.detail.is_empty() { self.code.fmt(f) } else { f.write_str(&self.detail) }
    }
}

impl From<RDKafkaRespErr> for KafkaError {
    fn from(code: RDKafkaRespErr) -> Self {
        Self::new(code.into(), "")
    }
}

impl From<Raw> for KafkaError {
    fn from(error: Raw) -> Self {
        match error {
            // The crate's own text would show the property's value.
            Raw::ClientConfig(_, _, name, _) => {
                Self::new(Code::InvalidArgument, format!("librdkafka refuses the value of {name}"))
            }
            Raw::ClientCreation(detail) => Self::new(Code::InvalidArgument, detail),
            other => match other.rdkafka_error_code() {
                Some(code) => Self::new(code, ""),
                None => Self::new(Code::Fail, other.to_string()),
            },
        }
    }
}

impl From<KafkaError> for Failure {
    fn from(error: KafkaError) -> Self {
        Self { cause: error.to_string(), remedy: error.remedy().map(Into::into), ..Self::default() }
    }
}
