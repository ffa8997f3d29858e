//! Fetching with no group: a client, the partitions that it reads, and their messages.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_channel::Sender;
use log::warn;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr as Resp};
use rdkafka::{ClientConfig, Offset, bindings as sys};

use super::{Client, Headers, Owned, Queue, c_name, check, items, take_error, text};
use crate::engine::ports::{Fetched, KafkaError, KafkaResult};
use crate::record::{self, Partition, Position, Record};
use crate::threads::lock;

/// A seek is local work for librdkafka's main thread; this only bounds a wait that should not happen.
const SEEK_TIMEOUT_MS: c_int = 5_000;

/// Called with the size of each response to a fetch, on the thread of its broker.
type OnResponse = Box<dyn Fn(usize) + Send + Sync>;

/// A consumer outside any group, with one queue for all of its partitions.
pub struct FetchClient {
    pub records: Arc<Queue>,
    pub main: Queue,
    pub client: Arc<Client>,
    pub partitions: Arc<Partitions>,
}

#[derive(Default)]
pub struct Partitions {
    /// How many the client reads.
    pub count: AtomicUsize,
    paused: Mutex<BTreeSet<Partition>>,
}

impl Partitions {
    /// A call waits for librdkafka's main thread, so there is none that would resume nothing.
    fn set_paused(&self, client: &Client, partition: &Partition, pause: bool) -> KafkaResult<()> {
        let call = if pause {
            lock(&self.paused).insert(partition.clone());
            sys::rd_kafka_pause_partitions
        } else if lock(&self.paused).remove(partition) {
            sys::rd_kafka_resume_partitions
        } else {
            return Ok(());
        };
        let list = super::list([(partition, Offset::Invalid)])?;
        // SAFETY: the client and the list are live.
        let call = || check(unsafe { call(client.raw, list.ptr()) });
        // A resume that meets a seek of librdkafka's own is dropped, and a needless one does nothing.
        if pause { call() } else { call().and_then(|()| call()) }
    }
}

impl FetchClient {
    /// `wake` gets a message when either queue stops being empty. `on_response` is also given the
    /// number of partitions.
    pub fn new(
        properties: &ClientConfig,
        wake: &Sender<()>,
        on_response: impl Fn(usize, usize) + Send + Sync + 'static,
    ) -> KafkaResult<Self> {
        let partitions = Arc::new(Partitions::default());
        let read = partitions.clone();
        let callback: Box<OnResponse> =
            Box::new(Box::new(move |size| on_response(size, read.count.load(Relaxed))));
        let intercept = |conf| {
            let opaque = ptr::from_ref(&*callback).cast_mut().cast();
            // SAFETY: the configuration is live, and the callback is kept until the client is gone.
            unsafe { sys::rd_kafka_conf_interceptor_add_on_new(conf, NAME, Some(on_new), opaque) };
            callback
        };
        let (client, main) =
            Client::new(sys::rd_kafka_type_t::RD_KAFKA_CONSUMER, properties, intercept)?;
        let records = Arc::new(client.new_queue()?.waking(wake.clone()));
        // It may have got its first lines before anyone was listening.
        let main = main.waking(wake.clone());
        _ = wake.try_send(());
        Ok(Self { records, main, client, partitions })
    }

    /// Fetches from `start`, or from the beginning, until the result is dropped. With an `epoch`, it
    /// first [validates](Client::seek) the start.
    pub fn start(
        &self,
        partition: &Partition,
        start: Option<Position>,
        epoch: Option<i32>,
    ) -> KafkaResult<Fetching> {
        let (name, index) = (c_name(&partition.topic, Code::InvalidTopic)?, partition.index);
        let offset = start.map_or(sys::RD_KAFKA_OFFSET_BEGINNING.into(), |start| start.0);
        let validated = start.zip(epoch);
        // SAFETY: the client and its queue are live, and each handle that comes back is ours.
        let fetching = unsafe {
            let topic = sys::rd_kafka_topic_new(self.client.raw, name.as_ptr(), ptr::null_mut());
            let topic = Owned::new(topic, sys::rd_kafka_topic_destroy);
            let topic = topic.ok_or_else(|| sys::rd_kafka_last_error())?;
            let queue = self.client.partition_queue(&name, index)?;
            sys::rd_kafka_queue_forward(queue.raw.ptr(), self.records.raw.ptr());
            // A fetch that slipped in before the seek could be out of range, and the reset that
            // follows would pass for the point at which the logs diverge.
            self.partitions.set_paused(&self.client, partition, validated.is_some())?;
            if sys::rd_kafka_consume_start(topic.ptr(), index, offset) != 0 {
                return Err(sys::rd_kafka_last_error().into());
            }
            self.partitions.count.fetch_add(1, Relaxed);
            let (shared, partitions) = (self.records.clone(), self.partitions.clone());
            let (partition, is_answered) = (partition.clone(), Cell::new(false));
            Fetching { topic, name, partition, queue, shared, partitions, is_answered }
        };
        if let Some((at, epoch)) = validated {
            self.client.seek(partition, at, epoch)?;
            self.partitions.set_paused(&self.client, partition, false)?;
        }
        Ok(fetching)
    }
}

const NAME: *const c_char = c"duraton-kafka".as_ptr();

unsafe extern "C" fn on_new(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    opaque: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> Resp {
    // SAFETY: this is the one moment at which a client takes interceptors.
    unsafe {
        sys::rd_kafka_interceptor_add_on_response_received(client, NAME, Some(on_response), opaque)
    }
}

unsafe extern "C" fn on_response(
    _: *mut sys::rd_kafka_t,
    _socket: c_int,
    _broker_name: *const c_char,
    _broker_id: i32,
    api_key: i16,
    _api_version: i16,
    _correlation_id: i32,
    size: usize,
    _round_trip: i64,
    _: Resp,
    opaque: *mut c_void,
) -> Resp {
    if api_key == RDKafkaApiKey::Fetch as i16 {
        // SAFETY: `FetchClient::new` gave this callback, which outlives the client.
        unsafe { (*opaque.cast::<OnResponse>())(size) };
    }
    Resp::RD_KAFKA_RESP_ERR_NO_ERROR
}

/// A partition that a [`FetchClient`] reads. Once this is dropped, none of its messages come.
pub struct Fetching {
    /// Before the queues, which keep the client alive.
    topic: Owned<sys::rd_kafka_topic_t>,
    name: CString,
    partition: Partition,
    queue: Queue,
    shared: Arc<Queue>,
    partitions: Arc<Partitions>,
    /// A message has come, so its start was found and is in range.
    pub is_answered: Cell<bool>,
}

impl Fetching {
    /// The low and the high watermark in the latest answer to a fetch. No broker is asked.
    pub fn watermarks(&self) -> [Option<Position>; 2] {
        let (client, topic, mut low, mut high) =
            (self.queue.client.raw, self.name.as_ptr(), -1, -1);
        // SAFETY: the client and the name are live, and the call writes only the two numbers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                client,
                topic,
                self.partition.index,
                &mut low,
                &mut high,
            )
        };
        [low, high].map(|at| (at >= 0).then_some(Position(at)))
    }
}

impl Drop for Fetching {
    fn drop(&mut self) {
        self.partitions.count.fetch_sub(1, Relaxed);
        // A late answer about where to start sets a stopped partition going again.
        if !self.is_answered.get() {
            _ = self.partitions.set_paused(&self.queue.client, &self.partition, true);
        }
        // SAFETY: all three handles are live.
        unsafe {
            sys::rd_kafka_consume_stop(self.topic.ptr(), self.partition.index);
            // A stop ends the forwarding, and a response that is on its way would stay in memory.
            sys::rd_kafka_queue_forward(self.queue.raw.ptr(), self.shared.raw.ptr());
        }
    }
}

impl Client {
    fn partition_queue(self: &Arc<Self>, topic: &CString, index: i32) -> KafkaResult<Queue> {
        // SAFETY: the client is live, and gives us a handle of our own.
        unsafe { self.queue(|raw| sys::rd_kafka_queue_get_partition(raw, topic.as_ptr(), index)) }
    }

    /// Takes a partition's messages out of the main queue. It must come before the partition is
    /// assigned. `wake` gets a message when the queue stops being empty.
    pub fn split(self: &Arc<Self>, partition: &Partition, wake: Sender<()>) -> KafkaResult<Queue> {
        let topic = c_name(&partition.topic, Code::InvalidTopic)?;
        let queue = self.partition_queue(&topic, partition.index)?;
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_forward(queue.raw.ptr(), ptr::null_mut()) };
        Ok(queue.waking(wake))
    }

    /// Moves a partition that is being fetched to `at`, once its leader has confirmed that `epoch`
    /// reaches so far. Otherwise it goes on from where the logs diverge.
    pub fn seek(&self, partition: &Partition, at: Position, epoch: i32) -> KafkaResult<()> {
        let mut list = super::list([(partition, Offset::Offset(at.0))])?;
        super::set_leader_epochs(&mut list, [Some(epoch)]);
        // SAFETY: the client and the list are live, and the error is null or ours.
        unsafe {
            take_error(sys::rd_kafka_seek_partitions(self.raw, list.ptr(), SEEK_TIMEOUT_MS))
        }?;
        super::entries(&list).into_iter().try_for_each(|entry| entry.offset.map(drop))
    }
}

impl Queue {
    /// Never blocks. The crate's own reader drops the position that comes with the end of a partition.
    pub fn message(&self) -> Option<Message<'_>> {
        // SAFETY: the queue is live, and the message that comes back is ours.
        let raw = unsafe {
            let raw = sys::rd_kafka_consume_queue(self.raw.ptr(), 0);
            Owned::new(raw, sys::rd_kafka_message_destroy)
        };
        Some(Message(raw?, PhantomData))
    }
}

/// A record, the end of a partition, or an error. It pins the whole response that it came in.
pub struct Message<'a>(Owned<sys::rd_kafka_message_t>, PhantomData<&'a Queue>);

impl Message<'_> {
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message is live.
        unsafe { self.0.0.as_ref() }
    }

    /// `None` for an error that is about no topic.
    pub fn partition(&self) -> Option<Partition> {
        let topic = Some(self.fields().rkt).filter(|topic| !topic.is_null())?;
        // SAFETY: the message keeps its topic, and the topic its name.
        let name = unsafe { text(sys::rd_kafka_topic_name(topic)) };
        Some(Partition::new(name, self.fields().partition))
    }

    pub fn is_of(&self, fetching: &Fetching) -> bool {
        (self.fields().rkt, self.fields().partition)
            == (fetching.topic.ptr(), fetching.partition.index)
    }

    /// Of a record's key and value.
    pub fn bytes(&self) -> usize {
        self.fields().key_len + self.fields().len
    }

    pub fn read(self, partition: &Partition) -> Fetched<Headers> {
        let (raw, message) = (self.0.ptr(), self.fields());
        // SAFETY: the message is live, and all that is kept of it is copied or detached.
        unsafe {
            let bytes = |at: *mut c_void, len| items(at.cast::<u8>(), len).map(<[u8]>::to_vec);
            if message.err == Resp::RD_KAFKA_RESP_ERR__PARTITION_EOF {
                return Fetched::CaughtUp(Position(message.offset));
            } else if check(message.err).is_err() {
                let reason = text(sys::rd_kafka_message_errstr(raw));
                return Fetched::Failed(KafkaError::new(message.err.into(), reason));
            }
            let record = Record {
                partition: partition.clone(),
                offset: record::Offset(message.offset),
                mark: None,
                timestamp: sys::rd_kafka_message_timestamp(raw, ptr::null_mut()),
                key: bytes(message.key, message.key_len),
                value: bytes(message.payload, message.len),
            };
            let mut headers = ptr::null_mut();
            if sys::rd_kafka_message_detach_headers(raw, &mut headers)
                == Resp::RD_KAFKA_RESP_ERR__BAD_MSG
            {
                let offset = record.offset;
                warn!(
                    event = "headers_unreadable";
                    "the headers of {partition}:{offset} can't be read, so it goes on without them"
                );
            }
            let headers = Headers(Owned::new(headers, sys::rd_kafka_headers_destroy));
            let epoch = Some(sys::rd_kafka_message_leader_epoch(raw)).filter(|it| *it >= 0);
            Fetched::Record(record, headers, epoch)
        }
    }
}
