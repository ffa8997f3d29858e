//! One partition's own queue of fetched records.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use log::warn;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr as Resp;
use rdkafka::{TopicPartitionList, bindings as sys};

use super::commits::set_leader_epochs;
use super::consumer::{list, start_offset};
use super::native::{self, Headers, Queue};
use super::{Consumer, Fetched, KafkaError};
use crate::record::{Offset, Partition, Position, Record};

/// A seek is local work for librdkafka's main thread; this only bounds a wait that should not happen.
const SEEK_TIMEOUT: Duration = Duration::from_millis(500);

/// Every handle to a partition is the same queue underneath, so an old one of these must be dropped before
/// a new one is made: it would take the new one's records.
pub struct PartitionQueue {
    queue: Queue,
    partition: Partition,
    topic: CString,
    paused: bool,
    /// Boxed, because librdkafka keeps its address.
    _wake: Box<Sender<()>>,
    consumer: Arc<Consumer>,
}

impl PartitionQueue {
    /// Must come before the partition is assigned, or its first records go to the main queue.
    /// `wake` gets a message when the queue stops being empty.
    pub fn split(
        consumer: &Arc<Consumer>,
        partition: &Partition,
        wake: Sender<()>,
    ) -> Result<Self, KafkaError> {
        unsafe extern "C" fn ring(_: *mut sys::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: `Self` owns the sender, and unregisters this callback before dropping it.
            _ = unsafe { &*wake.cast::<Sender<()>>() }.try_send(());
        }
        let topic =
            CString::new(&*partition.topic).map_err(|_| KafkaError::new(Code::InvalidTopic, ""))?;
        let wake = Box::new(wake);
        // SAFETY: the client is live and outlives the queue, which is dropped first.
        let queue = unsafe {
            let queue = Queue::own(sys::rd_kafka_queue_get_partition(
                consumer.ptr(),
                topic.as_ptr(),
                partition.index,
            ))?;
            sys::rd_kafka_queue_forward(queue.ptr(), ptr::null_mut());
            sys::rd_kafka_queue_cb_event_enable(
                queue.ptr(),
                Some(ring),
                ptr::from_ref(&*wake).cast_mut().cast(),
            );
            queue
        };
        let (partition, consumer) = (partition.clone(), consumer.clone());
        Ok(Self { queue, partition, topic, paused: false, _wake: wake, consumer })
    }

    /// Never blocks. The crate's own `poll` is not used, because it drops the position that comes
    /// with the end of a partition.
    pub fn poll(&self) -> Option<Fetched> {
        // SAFETY: the queue is live. The message is ours until it is destroyed, and all that is kept
        // of it is copied or detached first.
        unsafe {
            let raw = NonNull::new(sys::rd_kafka_consume_queue(self.queue.ptr(), 0))?.as_ptr();
            let message = &*raw;
            let bytes =
                |at: *mut c_void, len| native::items(at.cast::<u8>(), len).map(<[u8]>::to_vec);
            let fetched = match message.err {
                Resp::RD_KAFKA_RESP_ERR_NO_ERROR => {
                    let record = Record {
                        partition: self.partition.clone(),
                        offset: Offset(message.offset),
                        mark: None,
                        timestamp: sys::rd_kafka_message_timestamp(raw, ptr::null_mut()),
                        key: bytes(message.key, message.key_len),
                        value: bytes(message.payload, message.len),
                    };
                    let mut headers = ptr::null_mut();
                    if sys::rd_kafka_message_detach_headers(raw, &mut headers)
                        == Resp::RD_KAFKA_RESP_ERR__BAD_MSG
                    {
                        warn!(
                            "the headers of {}:{} can't be read, so it goes on without them",
                            self.partition, record.offset
                        );
                    }
                    let epoch = Some(sys::rd_kafka_message_leader_epoch(raw)).filter(|it| *it >= 0);
                    Fetched::Record(record, Headers(NonNull::new(headers)), epoch)
                }
                Resp::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
                    Fetched::CaughtUp(Position(message.offset))
                }
                code => Fetched::Failed(KafkaError::new(
                    code.into(),
                    native::text(sys::rd_kafka_message_errstr(raw)),
                )),
            };
            sys::rd_kafka_message_destroy(raw);
            Some(fetched)
        }
    }

    /// Where the log started at the last fetch.
    pub fn oldest(&self) -> Option<Position> {
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the client and the name are live, and the call writes only the two numbers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                self.consumer.ptr(),
                self.topic.as_ptr(),
                self.partition.index,
                &mut low,
                &mut high,
            );
        }
        (low >= 0).then_some(Position(low))
    }

    /// Stops fetching and frees what is queued. Only [`PartitionQueue::restart`] may follow.
    pub fn shed(&mut self) -> Result<(), KafkaError> {
        self.consumer.client.pause(&self.only(None)?)?;
        self.paused = true;
        while self.poll().is_some() {}
        Ok(())
    }

    /// Drops what is queued, and fetches from `start` or the beginning. With the leader `epoch` of
    /// the record before `start`, librdkafka goes further back if the log diverges below it.
    pub fn restart(
        &mut self,
        start: Option<Position>,
        epoch: Option<i32>,
    ) -> Result<(), KafkaError> {
        self.shed()?;
        let mut list = self.only(start)?;
        set_leader_epochs(&mut list, [epoch]);
        let sought = self.consumer.client.seek_partitions(list, SEEK_TIMEOUT)?;
        sought.elements().iter().try_for_each(|entry| entry.error())?;
        self.resume()
    }

    /// Resumes again, unless shed. librdkafka silently drops a resume that races one of its own
    /// pauses in a rebalance; on a partition that is not paused this does nothing.
    pub fn nudge(&mut self) {
        if !self.paused {
            _ = self.resume();
        }
    }

    fn resume(&mut self) -> Result<(), KafkaError> {
        self.consumer.client.resume(&self.only(None)?)?;
        self.paused = false;
        Ok(())
    }

    fn only(&self, start: Option<Position>) -> Result<TopicPartitionList, KafkaError> {
        list([(&self.partition, start_offset(start))])
    }
}

impl Drop for PartitionQueue {
    fn drop(&mut self) {
        // A pause outlives a revoke, and would hold the partition still if it came back.
        if self.paused {
            _ = self.resume();
        }
        // SAFETY: the queue is live. The callback runs under its lock, so none is running after this.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) }
    }
}
