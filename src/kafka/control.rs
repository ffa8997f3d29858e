//! A group's control topic: reading it, making it and writing to it. Its orders are all in
//! its first partition.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::bounded;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::Consumer;
use super::producer::Producer;
use super::properties::Access;
use super::scan::Scan;
use crate::config::Cluster;
use crate::engine::orders::Order;
use crate::engine::ports::{Consumer as _, KafkaError, KafkaResult, Metadata, QUERY_TIMEOUT};
use crate::record::{Offset, Partition, Position};

/// Far more than operators ever write, so a topic with more is some other topic.
const MOST_BYTES: usize = 16 << 20;
const BYTES_OF_A_RECORD: usize = 64;

/// It leaves room to find the leader of a topic that has just been made.
const WRITE_TIMEOUT: Duration = Duration::from_secs(12);

/// With a client of its own, so that nothing is kept between two orders.
pub(super) fn read(
    cluster: &Cluster,
    access: &Arc<Access>,
    topic: &str,
    range: Range<Position>,
) -> KafkaResult<Vec<(Offset, Vec<u8>)>> {
    let no_group = Cluster { group: None, ..cluster.clone() };
    let client = Arc::new(Consumer::probe(&no_group, access, bounded(1).0)?);
    let (mut values, mut bytes) = (Vec::new(), 0);
    let scan = || Scan::new(&client, [(Partition::new(topic, 0), range)], QUERY_TIMEOUT);
    let read = client.connect().and_then(|()| {
        scan().try_for_each(|read| {
            let (record, _) = read?;
            bytes += BYTES_OF_A_RECORD + record.value.as_ref().map_or(0, Vec::len);
            values.extend(record.value.map(|value| (record.offset, value)));
            let why = "it holds over 16 MiB, so it is no control topic; check --control-topic";
            if bytes > MOST_BYTES { Err(KafkaError::new(Code::Fail, why)) } else { Ok(()) }
        })
    });
    client.discard();
    read.map(|()| values)
}

impl Consumer {
    /// With one compacted partition, on up to three brokers.
    pub fn create_control_topic(&self, name: &str) -> KafkaResult<()> {
        let replicas = self.nodes()?.len().clamp(1, 3) as i32;
        match self.client.create_compacted_topic(name, replicas) {
            Err(error) if error.code() == Code::TopicAlreadyExists => Ok(()),
            result => result,
        }
    }
}

/// Returns once all in-sync replicas have it.
pub fn write_order(
    cluster: &Cluster,
    access: &Arc<Access>,
    topic: &str,
    order: &Order,
) -> KafkaResult<()> {
    let producer = Producer::new(cluster, access, None)?;
    let written = producer.write(&Partition::new(topic, 0), order.key().into(), order.value());
    let timed_out = |_| Err(KafkaError::new(Code::MessageTimedOut, ""));
    let answer = written.and_then(|ack| ack.recv_timeout(WRITE_TIMEOUT).unwrap_or_else(timed_out));
    crate::engine::discard(producer);
    answer
}
