//! Questions to the cluster. Each blocks for a bounded time, so none is asked by the coordinator.

use std::ffi::CString;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use super::consumer::list;
use super::native::{self, Reply};
use super::{ByTopic, Consumer, KafkaError, Listing, Place, Positions, QUERY_TIMEOUT};
use crate::record::{Partition, Position};

impl Consumer {
    /// Opens a connection. librdkafka drops its bootstrap broker after the first answer, and waits
    /// half the reconnect backoff before it picks another, unless a request names one, as this does.
    pub fn connect(&self) -> Result<(), KafkaError> {
        // SAFETY: the client is live, and so are the options and the queue during the call.
        self.admin(|options, queue| unsafe {
            sys::rd_kafka_DescribeCluster(self.ptr(), options, queue)
        })
        .map(drop)
    }

    /// The partition count of one topic, or of all that this user may see.
    pub fn topics(&self, only: Option<&str>) -> Result<ByTopic<i32>, KafkaError> {
        Ok(self.listing(only)?.topics)
    }

    /// As [`Consumer::topics`], with the brokers that the same answer names.
    pub fn listing(&self, only: Option<&str>) -> Result<Listing, KafkaError> {
        let metadata = self.client.fetch_metadata(only, QUERY_TIMEOUT);
        self.client.context().asked_for_metadata(metadata.is_ok());
        let metadata = metadata?;
        let topics = metadata.topics().iter().map(|topic| {
            let count =
                topic.error().map_or(Ok(topic.partitions().len() as i32), |code| Err(code.into()));
            (topic.name().to_owned(), count)
        });
        let brokers = metadata.brokers().iter();
        let brokers = brokers.map(|node| (node.id(), format!("{}:{}", node.host(), node.port())));
        Ok(Listing { topics: topics.collect(), brokers: brokers.collect() })
    }

    /// The request waits behind any fetch on its connection, and at the
    /// timeout librdkafka closes that connection.
    pub fn locate_within(
        &self,
        partitions: &[Partition],
        place: Place,
        timeout: Duration,
    ) -> Result<Positions, KafkaError> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let offset = match place {
            Place::Oldest => Offset::Beginning,
            Place::End => Offset::End,
            Place::Time(millis) => Offset::Offset(millis),
        };
        let asked = list(partitions.iter().map(|partition| (partition, offset)))?;
        let found = positions(&self.client.offsets_for_times(asked, timeout)?)?;
        if found.len() < partitions.len() && !matches!(place, Place::Time(_)) {
            return Err(KafkaError::new(Code::LeaderNotAvailable, ""));
        }
        Ok(found)
    }

    /// One partition's oldest position and its last stable offset.
    pub fn bounds(&self, partition: &Partition) -> Result<(Position, Position), KafkaError> {
        let (oldest, end) =
            self.client.fetch_watermarks(&partition.topic, partition.index, QUERY_TIMEOUT)?;
        Ok((Position(oldest), Position(end)))
    }

    /// The high watermark in the latest answer to a fetch. No broker is asked.
    pub fn high_watermark(&self, partition: &Partition) -> Option<Position> {
        let (topic, mut low, mut high) = (CString::new(&*partition.topic).ok()?, -1, -1);
        // SAFETY: the client and the name are live, and the call writes only the two numbers.
        unsafe {
            let (client, name) = (self.ptr(), topic.as_ptr());
            sys::rd_kafka_get_watermark_offsets(client, name, partition.index, &mut low, &mut high);
        }
        (high >= 0).then_some(Position(high))
    }

    /// Makes one admin request and waits for its answer.
    pub(super) fn admin(
        &self,
        request: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Reply, KafkaError> {
        self.request(QUERY_TIMEOUT / 2, request)
    }

    /// As [`Consumer::admin`], for a request that goes to a group's coordinator. If librdkafka's timer
    /// ends one while the coordinator is away, its return makes librdkafka use freed memory and abort.
    /// So that timer is as long as it can be, and only our own wait ends.
    pub(super) fn ask_coordinator(
        &self,
        request: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Reply, KafkaError> {
        self.request(Duration::from_secs(3_600), request)
    }

    fn request(
        &self,
        timer: Duration,
        request: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Reply, KafkaError> {
        let queue = self.reply_queue()?;
        let mut complaint = [0; 128];
        // SAFETY: the client is live, and a request copies the options that it is given.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(
                self.ptr(),
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY,
            );
            let timeout = native::millis(timer);
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                timeout,
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            request(options, queue.ptr());
            sys::rd_kafka_AdminOptions_destroy(options);
        }
        queue.reply(Some(QUERY_TIMEOUT))
    }
}

/// An error on any entry fails the whole: taking it for "no offset" would move a start position.
fn positions(list: &TopicPartitionList) -> Result<Positions, KafkaError> {
    let mut found = Positions::new();
    for entry in list.elements() {
        match (entry.error().map_err(KafkaError::from), entry.offset()) {
            (Ok(()), Offset::Offset(at)) => {
                found.insert(Partition::new(entry.topic(), entry.partition()), Position(at));
            }
            (Err(error), _) => return Err(error),
            _ => {}
        }
    }
    Ok(found)
}
