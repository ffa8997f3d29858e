//! Kafka's errors, each with what to check.

use rdkafka::error::{KafkaError as Raw, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;

use crate::engine::ports::{ErrorKind, KafkaError};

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
        let remedy = remedy(code, &detail);
        let cause = if detail.is_empty() { code.to_string() } else { detail };
        Self { kind: kind(code), code: code as i32, cause, remedy }
    }

    pub(super) fn code(&self) -> Code {
        RDKafkaRespErr::try_from(self.code).map_or(Code::Unknown, Code::from)
    }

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

fn kind(code: Code) -> ErrorKind {
    match code {
        Code::RebalanceInProgress
        | Code::IllegalGeneration
        | Code::UnknownMemberId
        | Code::StaleMemberEpoch
        | Code::AssignmentLost => ErrorKind::Membership,
        Code::UnreleasedInstanceId => ErrorKind::InstanceHeld,
        Code::OffsetMetadataTooLarge => ErrorKind::MetadataTooLarge,
        Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed | Code::InvalidTopic => {
            ErrorKind::Topic
        }
        Code::GroupAuthorizationFailed | Code::UnknownTopicId => ErrorKind::Lasting,
        _ => ErrorKind::Other,
    }
}

fn remedy(code: Code, detail: &str) -> Option<&'static str> {
    Some(match code {
        Code::Resolve => "check the host names in --brokers, and those that the brokers advertise",
        Code::BrokerTransportFailure | Code::AllBrokersDown | Code::OperationTimedOut => {
            "check that the brokers are up at --brokers and at the addresses that they \
                 advertise, and that security.protocol matches the listener"
        }
        Code::Authentication | Code::SaslAuthenticationFailed => {
            "check sasl.username, sasl.password and sasl.mechanism, or for OAUTHBEARER the token server \
             and the scope, or for Kerberos the keytab and the KDC"
        }
        Code::SSL => "check ssl.ca.location, the client certificate and security.protocol",
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
            "it does not exist: check the name, or create it"
        }
        Code::TopicAuthorizationFailed => {
            "this user is not authorized: check the topic's ACLs (Read to consume, Write to copy) \
                 or IAM policy"
        }
        Code::GroupAuthorizationFailed => {
            "this user is not authorized: grant it Read on the group (in IAM, AlterGroup), or change --group"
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
        Code::BadCompression if detail.contains("(codec 0x4)") => {
            "this zstd batch unpacks to more than the limit allows: set -X \
                 receive.message.max.bytes to three times its unpacked size (at most 2147483647)"
        }
        Code::BadMessage | Code::BadCompression | Code::InvalidMessage | Code::NotImplemented => {
            "the batch is corrupt or unreadable: repair the broker's log or move the leader \
                 to a sound replica; to give the batch up, reset the group's offset past it"
        }
        Code::MessageSizeTooLarge => {
            "raise the topic's max.message.bytes, or set -X producer.compression.type=zstd"
        }
        Code::InvalidRecord => {
            "a compacted topic takes no record without a key: use cleanup.policy=delete"
        }
        Code::MessageTimedOut | Code::NotEnoughReplicas | Code::NotEnoughReplicasAfterAppend => {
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
