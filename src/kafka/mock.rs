//! The demo's Kafka: librdkafka's mock cluster on loopback, and clients that write to it and
//! check on it.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::ffi::producer::set_up_mock;
use crate::engine::ports::{KafkaError, KafkaResult};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Every topic has one partition. The cluster ends when this is dropped.
pub struct MockKafka {
    brokers: String,
    /// Shares the group's id so that it can read its commits, and never joins it.
    observer: BaseConsumer,
    /// The cluster lives inside this client, so it is dropped last.
    host: BaseProducer,
}

/// A record as it was read back.
pub struct Stored {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub headers: Vec<(String, String)>,
}

impl MockKafka {
    pub fn start(topics: &[&str], group: &str) -> KafkaResult<Self> {
        let host: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("linger.ms", "0").create()?;
        let brokers = {
            let missing = KafkaError::new(Code::Fail, "the mock cluster did not start");
            let cluster = host.client().mock_cluster().ok_or(missing)?;
            topics.iter().try_for_each(|topic| cluster.create_topic(topic, 1, 1))?;
            cluster.bootstrap_servers()
        };
        // Left alone, the cluster names a controller that does not exist, so admin requests time
        // out, and a group's first member waits 3 s for others.
        set_up_mock(&host, 1);
        let observer = ClientConfig::new()
            .set("bootstrap.servers", &brokers)
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "50")
            .set("reconnect.backoff.ms", "20")
            .create()?;
        Ok(Self { brokers, observer, host })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub fn produce(
        &self,
        topic: &str,
        key: &str,
        value: &str,
        header: (&str, &str),
    ) -> KafkaResult<()> {
        let headers = OwnedHeaders::new().insert(Header { key: header.0, value: Some(header.1) });
        let record = BaseRecord::to(topic).key(key).payload(value).headers(headers);
        self.host.send(record).map_err(|(error, _)| error)?;
        Ok(self.host.flush(REQUEST_TIMEOUT)?)
    }

    /// The group's next offset, or 0 before its first commit.
    pub fn committed(&self, topic: &str) -> KafkaResult<i64> {
        let found = self.observer.committed_offsets(beginning(topic)?, REQUEST_TIMEOUT)?;
        Ok(match found.find_partition(topic, 0).map(|entry| entry.offset()) {
            Some(Offset::Offset(next)) => next,
            _ => 0,
        })
    }

    pub fn read(&self, topic: &str) -> KafkaResult<Vec<Stored>> {
        let (_, end) = self.host.client().fetch_watermarks(topic, 0, REQUEST_TIMEOUT)?;
        self.observer.assign(&beginning(topic)?)?;
        let stored = (0..end).map(|_| self.next()).collect();
        self.observer.unassign()?;
        stored
    }

    fn next(&self) -> KafkaResult<Stored> {
        let message = self
            .observer
            .poll(REQUEST_TIMEOUT)
            .ok_or(KafkaError::new(Code::OperationTimedOut, ""))??;
        let headers = message.headers().into_iter().flat_map(Headers::iter).map(|header| {
            (
                header.key.to_owned(),
                String::from_utf8_lossy(header.value.unwrap_or_default()).into(),
            )
        });
        Ok(Stored {
            key: message.key().unwrap_or_default().to_vec(),
            value: message.payload().unwrap_or_default().to_vec(),
            headers: headers.collect(),
        })
    }
}

fn beginning(topic: &str) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Beginning)?;
    Ok(list)
}
