//! A producing client: its messages, its transactions, and its main queue.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::{ClientConfig, TopicPartitionList, bindings as sys};

use super::{
    Client, GroupMetadata, Headers, Owned, Queue, c_name, check, millis, take_error, text,
};
use crate::engine::ports::{Ack, KafkaError, KafkaResult, QUERY_TIMEOUT};

pub type OnError = dyn Fn(&Client, &KafkaError) + Send + Sync;

/// A step of a transaction.
pub enum Step<'a> {
    Init,
    Begin,
    SendOffsets(&'a TopicPartitionList, &'a GroupMetadata),
    Commit,
    Abort,
}

impl Client {
    /// A producer and its main queue, which the caller must [serve](Queue::serve).
    pub fn producer(properties: &ClientConfig) -> KafkaResult<(Arc<Self>, Queue)> {
        Self::new(sys::rd_kafka_type_t::RD_KAFKA_PRODUCER, properties, drop)
    }

    /// Queues a message for that partition, or else for its key's. It is written only once the receiver
    /// says so.
    pub fn produce(
        &self,
        (topic, partition): (&str, Option<i32>),
        [key, value]: [&Option<Vec<u8>>; 2],
        headers: Headers,
    ) -> KafkaResult<Receiver<Ack>> {
        use sys::rd_kafka_vtype_t::*;
        use sys::{
            rd_kafka_vu_s__bindgen_ty_1 as Value,
            rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
        };

        let topic = c_name(topic, Code::InvalidTopic)?;
        // An empty vector's pointer is not null, which is what keeps empty apart from null.
        let memory = |bytes: &Option<Vec<u8>>| Value {
            mem: match bytes {
                Some(bytes) => Memory { ptr: bytes.as_ptr().cast_mut().cast(), size: bytes.len() },
                None => Memory { ptr: ptr::null_mut(), size: 0 },
            },
        };
        let list = headers.0.as_ref().map_or(ptr::null_mut(), Owned::ptr);
        let (sender, ack) = bounded(1);
        let sender: *mut Sender<Ack> = Box::into_raw(Box::new(sender));
        let fields = [
            (RD_KAFKA_VTYPE_TOPIC, Value { cstr: topic.as_ptr() }),
            (RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition.unwrap_or(-1) }),
            (RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
            (RD_KAFKA_VTYPE_KEY, memory(key)),
            (RD_KAFKA_VTYPE_VALUE, memory(value)),
            (RD_KAFKA_VTYPE_HEADERS, Value { headers: list }),
            (RD_KAFKA_VTYPE_OPAQUE, Value { ptr: sender.cast() }),
        ]
        .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });
        // SAFETY: the key and value are copied during the call. On success librdkafka takes the
        // headers, and `sender` comes back in the delivery report. On failure both are still ours.
        unsafe {
            take_error(sys::rd_kafka_produceva(self.raw, fields.as_ptr(), fields.len()))
                .inspect_err(|_| drop(Box::from_raw(sender)))?;
        }
        std::mem::forget(headers);
        Ok(ack)
    }

    pub fn transaction(&self, step: Step) -> KafkaResult<()> {
        let (raw, timeout) = (self.raw, millis(QUERY_TIMEOUT));
        // SAFETY: the client is live and copies its arguments. Each call's error is null or ours.
        unsafe {
            take_error(match step {
                Step::Init => sys::rd_kafka_init_transactions(raw, timeout),
                Step::Begin => sys::rd_kafka_begin_transaction(raw),
                Step::SendOffsets(list, GroupMetadata(member)) => {
                    sys::rd_kafka_send_offsets_to_transaction(
                        raw,
                        list.ptr(),
                        member.ptr(),
                        timeout,
                    )
                }
                Step::Commit => sys::rd_kafka_commit_transaction(raw, timeout),
                Step::Abort => sys::rd_kafka_abort_transaction(raw, timeout),
            })
        }
    }

    /// Whether it has met an error after which it refuses every message.
    pub fn has_fatal_error(&self) -> bool {
        // SAFETY: the client is live, and writes no text where there is no room for any.
        check(unsafe { sys::rd_kafka_fatal_error(self.raw, ptr::null_mut(), 0) }).is_err()
    }

    /// Gives up each message that has no answer yet. Its delivery report follows.
    pub fn purge(&self) {
        let unanswered = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_purge(self.raw, unanswered) };
    }

    /// Whether every message has had its delivery report.
    pub fn is_flushed(&self) -> bool {
        // SAFETY: the client is live.
        check(unsafe { sys::rd_kafka_flush(self.raw, 0) }).is_ok()
    }
}

impl Queue {
    /// Waits for one event on the main queue. A delivery report goes to its messages' receivers.
    pub fn serve(
        &self,
        timeout: Option<Duration>,
        on_log: fn(i32, &str, &str),
        on_error: &OnError,
    ) {
        let Some(owned) = self.next(timeout) else { return };
        let event = owned.ptr();
        // SAFETY: the event is live and owns all that is read, and each arm reads it as the type that
        // it has. Each message is reported once, with the sender that `produce` gave it.
        unsafe {
            match sys::rd_kafka_event_type(event) {
                sys::RD_KAFKA_EVENT_DR => {
                    while let Some(message) = sys::rd_kafka_event_message_next(event).as_ref() {
                        let sender = Box::from_raw(message._private.cast::<Sender<Ack>>());
                        _ = sender.try_send(check(message.err));
                    }
                }
                sys::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                    if sys::rd_kafka_event_log(event, &mut facility, &mut line, &mut level) == 0 {
                        on_log(level, text(facility).trim(), text(line).trim());
                    }
                }
                sys::RD_KAFKA_EVENT_ERROR => {
                    let code = sys::rd_kafka_event_error(event).into();
                    let reason = text(sys::rd_kafka_event_error_string(event));
                    on_error(&self.client, &KafkaError::new(code, reason.trim()));
                }
                _ => {}
            }
        }
    }
}

impl Headers {
    /// These headers, followed by `extra`.
    pub fn and(&self, extra: &[(&str, String)]) -> Self {
        // SAFETY: the source list is live, the new one is ours, and `header_add` copies its bytes.
        unsafe {
            let list = match &self.0 {
                Some(list) => sys::rd_kafka_headers_copy(list.ptr()),
                None => sys::rd_kafka_headers_new(extra.len()),
            };
            for (name, value) in extra {
                let (name_len, len) = (name.len() as isize, value.len() as isize);
                let (name, value) = (name.as_ptr().cast(), value.as_ptr().cast());
                sys::rd_kafka_header_add(list, name, name_len, value, len);
            }
            Self(Owned::new(list, sys::rd_kafka_headers_destroy))
        }
    }
}

/// Sets the controller of the mock cluster inside `host`, and ends a new group's wait for members.
pub fn set_up_mock(host: &BaseProducer, controller: i32) {
    // SAFETY: the client is live, and its cluster is null or lives as long.
    unsafe {
        let cluster = sys::rd_kafka_handle_mock_cluster(host.client().native_ptr());
        if !cluster.is_null() {
            sys::rd_kafka_mock_set_controller_id(cluster, controller);
            sys::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
        }
    }
}
