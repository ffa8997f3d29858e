//! Safe types for the parts of librdkafka that the `rdkafka` crate leaves out, or reads with a loss.
//! No pointer leaves this module.

#![allow(unsafe_code)]

pub mod admin;
pub mod fetch;
pub mod producer;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Sender;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr as Resp;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList, bindings as sys};

use crate::engine::checkpoint::Checkpoint;
use crate::engine::ports::{self, KafkaError, KafkaResult};
use crate::record::{Header, Partition};

type Destroy<T> = unsafe extern "C" fn(*mut T);

/// A handle, with the function that frees it.
struct Owned<T>(NonNull<T>, Destroy<T>);

// SAFETY: librdkafka locks a client or a queue in every call. The other handles are plain memory
// that belongs to no thread, and are only read while they are shared.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `raw` is null, or is the caller's to free with `destroy`.
    unsafe fn new(raw: *mut T, destroy: Destroy<T>) -> Option<Self> {
        NonNull::new(raw).map(|raw| Self(raw, destroy))
    }

    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { self.1(self.ptr()) }
    }
}

/// A consumer or a producer, which is live for as long as this is.
pub struct Client {
    raw: *mut sys::rd_kafka_t,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: a client may be called from any thread.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

impl Client {
    /// A client that the crate has no part in, and its main queue, which the caller must
    /// [serve](Queue::serve). Each client that the crate makes leaks its main queue, some 200 bytes,
    /// and these come and go for as long as the process runs.
    ///
    /// `prepare` is given the live configuration, and what it returns outlives the client.
    fn new<T: Send + Sync + 'static>(
        kind: sys::rd_kafka_type_t,
        properties: &ClientConfig,
        prepare: impl FnOnce(*mut sys::rd_kafka_conf_t) -> T,
    ) -> KafkaResult<(Arc<Self>, Queue)> {
        let native = properties.clone().set("log.queue", "true").create_native_config()?;
        // Requests for a token are taken and ignored: `Access` hands one over unasked.
        let events = sys::RD_KAFKA_EVENT_DR
            | sys::RD_KAFKA_EVENT_ERROR
            | sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;
        let (kept, mut reason) = (prepare(native.ptr()), [0; 512]);
        // SAFETY: a client that is made takes the properties over, and the reason ends in a NUL.
        unsafe {
            sys::rd_kafka_conf_set_events(native.ptr(), events);
            let raw = sys::rd_kafka_new(kind, native.ptr(), reason.as_mut_ptr(), reason.len());
            let refused = || KafkaError::new(Code::InvalidArgument, text(reason.as_ptr()));
            let owner = Owned::new(raw, sys::rd_kafka_destroy).ok_or_else(refused)?;
            std::mem::forget(native);
            let client = Arc::new(Self { raw, _owner: Box::new((owner, kept)) });
            sys::rd_kafka_set_log_level(raw, properties.log_level as i32);
            // Null stands for the main queue.
            check(sys::rd_kafka_set_log_queue(raw, ptr::null_mut()))?;
            let queue = client.queue(|raw| sys::rd_kafka_queue_get_main(raw))?;
            Ok((client, queue))
        }
    }

    /// Adds the addresses that the client does not have.
    pub fn add_brokers(&self, addresses: &CStr) {
        // SAFETY: the client is live, and copies the list.
        unsafe { sys::rd_kafka_brokers_add(self.raw, addresses.as_ptr()) };
    }

    /// Open connections keep their login until they are next asked for it.
    pub fn set_credentials(&self, user: &CStr, password: &CStr) {
        // SAFETY: the client is live, and copies both strings. Only a null one gives an error.
        unsafe { sys::rd_kafka_sasl_set_credentials(self.raw, user.as_ptr(), password.as_ptr()) };
    }

    /// `expires` is in epoch milliseconds, and `extensions` holds names and values in turn.
    pub fn set_token(
        &self,
        token: &CStr,
        expires: i64,
        extensions: &[CString],
    ) -> Result<(), String> {
        let mut extensions = Vec::from_iter(extensions.iter().map(|text| text.as_ptr()));
        let mut reason = [0; 256];
        // SAFETY: the client is live and copies the strings, and the reason ends in a NUL.
        unsafe {
            match sys::rd_kafka_oauthbearer_set_token(
                self.raw,
                token.as_ptr(),
                expires,
                // The broker takes the principal from the token, and librdkafka only logs this one.
                c"duraton-kafka".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                reason.as_mut_ptr(),
                reason.len(),
            ) {
                // This client logs in some other way.
                Resp::RD_KAFKA_RESP_ERR__STATE => Ok(()),
                code => check(code).map_err(|_| text(reason.as_ptr())),
            }
        }
    }

    /// # Safety
    /// `get` returns null, or a new handle to one of this client's queues.
    unsafe fn queue(
        self: &Arc<Self>,
        get: impl FnOnce(*mut sys::rd_kafka_t) -> *mut sys::rd_kafka_queue_t,
    ) -> KafkaResult<Queue> {
        // SAFETY: by the caller's promise.
        let raw = unsafe { Owned::new(get(self.raw), sys::rd_kafka_queue_destroy) };
        let raw = raw.ok_or(Resp::RD_KAFKA_RESP_ERR__STATE)?;
        Ok(Queue { raw, client: self.clone(), wake: None })
    }

    fn new_queue(self: &Arc<Self>) -> KafkaResult<Queue> {
        // SAFETY: the client is live, and the new queue is ours.
        unsafe { self.queue(|raw| sys::rd_kafka_queue_new(raw)) }
    }
}

pub struct Queue {
    /// Before the client, which it must not outlive.
    raw: Owned<sys::rd_kafka_queue_t>,
    client: Arc<Client>,
    /// Boxed, because librdkafka keeps its address.
    wake: Option<Box<Sender<()>>>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.wake.is_some() {
            // SAFETY: the queue is live. The callback runs under its lock, so none is running after this.
            unsafe { sys::rd_kafka_queue_cb_event_enable(self.raw.ptr(), None, ptr::null_mut()) }
        }
    }
}

/// One that is leaked blocks its client's destruction, so none leaves this module.
type Event = Owned<sys::rd_kafka_event_t>;

impl Queue {
    /// `wake` gets a message when the queue stops being empty.
    fn waking(mut self, wake: Sender<()>) -> Self {
        unsafe extern "C" fn notify(_: *mut sys::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: the queue owns the sender, and unregisters this callback before dropping it.
            _ = unsafe { &*wake.cast::<Sender<()>>() }.try_send(());
        }
        let sender = ptr::from_ref(&**self.wake.insert(Box::new(wake))).cast_mut().cast();
        // SAFETY: the queue is live, and the sender stays where it is.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.raw.ptr(), Some(notify), sender) };
        self
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_length(self.raw.ptr()) == 0 }
    }

    /// Ends the wait that is under way, or else the next.
    pub fn interrupt(&self) {
        // SAFETY: the queue is live.
        unsafe { sys::rd_kafka_queue_yield(self.raw.ptr()) }
    }

    /// The next event, unless the time passes or the wait is interrupted; `None` waits for ever.
    fn next(&self, timeout: Option<Duration>) -> Option<Event> {
        // SAFETY: the queue is live, and the event that comes back is ours.
        unsafe {
            let event = sys::rd_kafka_queue_poll(self.raw.ptr(), timeout.map_or(-1, millis));
            Owned::new(event, sys::rd_kafka_event_destroy)
        }
    }

    /// Waits for the answer to the request that was given this queue.
    fn reply(&self, timeout: Option<Duration>) -> KafkaResult<Event> {
        let reply = self.next(timeout).ok_or(Resp::RD_KAFKA_RESP_ERR__TIMED_OUT)?;
        // SAFETY: the event is live.
        check(unsafe { sys::rd_kafka_event_error(reply.ptr()) }).map(|()| reply)
    }
}

// Consumers

pub type RawConsumer<C> = BaseConsumer<Context<C>>;

/// Called by whoever polls the consumer, which it also does while it is dropped.
pub trait Callbacks: Sized + Send + Sync + 'static {
    fn on_log(&self, level: i32, facility: &str, message: &str);
    fn on_error(&self, client: &Client, code: Code, reason: &str);
    fn on_rebalance(&self, consumer: &RawConsumer<Self>, assign: bool, list: &TopicPartitionList);
}

/// Lends a client to its own error callback, which the crate does not.
pub struct Context<C> {
    /// Owns nothing: a client is live during its callbacks, and only they see this.
    client: OnceLock<Client>,
    callbacks: C,
}

impl<C> Deref for Context<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.callbacks
    }
}

impl<C: Callbacks> ClientContext for Context<C> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.on_log(level as i32, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        if let Some(client) = self.client.get() {
            self.on_error(client, error.rdkafka_error_code().unwrap_or(Code::Fail), reason);
        }
    }
}

impl<C: Callbacks> ConsumerContext for Context<C> {
    fn rebalance(&self, consumer: &RawConsumer<C>, kind: Resp, list: &mut TopicPartitionList) {
        self.on_rebalance(consumer, kind == Resp::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, list);
    }
}

impl Client {
    /// One consumer, as the crate sees it and as this module does, and its main queue. `wake` gets
    /// a message when that stops being empty.
    pub fn consumer<C: Callbacks>(
        properties: &ClientConfig,
        callbacks: C,
        wake: Sender<()>,
    ) -> KafkaResult<(Arc<RawConsumer<C>>, Arc<Self>, Queue)> {
        let context = Context { client: OnceLock::new(), callbacks };
        let mut consumer: RawConsumer<C> = properties.create_with_context(context)?;
        consumer.set_nonempty_callback(move || _ = wake.try_send(()));
        let (raw, consumer) = (consumer.client().native_ptr(), Arc::new(consumer));
        _ = consumer.context().client.set(Self { raw, _owner: Box::new(()) });
        let client = Arc::new(Self { raw, _owner: Box::new(consumer.clone()) });
        // SAFETY: the client is live, and gives us a handle of our own.
        let queue = unsafe { client.queue(|raw| sys::rd_kafka_queue_get_consumer(raw)) }?;
        Ok((consumer, client, queue))
    }

    /// Empty outside a group.
    pub fn member_id(&self) -> String {
        // SAFETY: the client is live, and the id, which may be null, is ours to free once it is read.
        unsafe {
            let raw = sys::rd_kafka_memberid(self.raw);
            let id = text(raw);
            sys::rd_kafka_mem_free(self.raw, raw.cast());
            id
        }
    }

    /// Sends a commit. The result waits for its answer; with `None`, for ever.
    pub fn commit(
        self: &Arc<Self>,
        list: &TopicPartitionList,
    ) -> KafkaResult<impl FnOnce(Option<Duration>) -> KafkaResult<Vec<Entry>> + use<>> {
        let queue = self.new_queue()?;
        // SAFETY: all three handles are live, and librdkafka copies the list.
        check(unsafe {
            sys::rd_kafka_commit_queue(self.raw, list.ptr(), queue.raw.ptr(), None, ptr::null_mut())
        })?;
        Ok(move |timeout| {
            let reply = queue.reply(timeout)?;
            // SAFETY: the list belongs to the reply, which is live.
            Ok(unsafe { read_list(sys::rd_kafka_event_topic_partition_list(reply.ptr())) })
        })
    }
}

/// A member's id and generation at one moment. The crate's type does not show the generation.
pub struct GroupMetadata(Owned<sys::rd_kafka_consumer_group_metadata_t>);

impl GroupMetadata {
    pub fn of(consumer: &BaseConsumer<impl ConsumerContext>) -> Option<Self> {
        // SAFETY: the client is live, and what it returns is null or ours.
        unsafe {
            let raw = sys::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
            Owned::new(raw, sys::rd_kafka_consumer_group_metadata_destroy).map(Self)
        }
    }

    /// `None` until the member has joined.
    pub fn generation(&self) -> Option<i32> {
        // SAFETY: the metadata is live.
        let number = unsafe { sys::rd_kafka_consumer_group_metadata_generation_id(self.0.ptr()) };
        (number > 0).then_some(number)
    }
}

/// A record's headers, left in librdkafka's form: reading a name out would cut it at a NUL, and
/// the poison copy must keep every byte.
#[derive(Default)]
pub struct Headers(Option<Owned<sys::rd_kafka_headers_t>>);

impl Headers {
    /// Each name and value, in order. A name ends at its first NUL.
    fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        (0..).map_while(|index| {
            let list = self.0.as_ref()?.ptr();
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the list is live, and owns the name and the value for as long as it is borrowed.
            unsafe {
                let code =
                    sys::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut len);
                (code == Resp::RD_KAFKA_RESP_ERR_NO_ERROR)
                    .then(|| (CStr::from_ptr(name).to_bytes(), items(value.cast(), len)))
            }
        })
    }

    /// What they take up in memory.
    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 48;
        self.iter().map(|(name, value)| OVERHEAD + name.len() + value.map_or(0, <[u8]>::len)).sum()
    }

    pub fn to_vec(&self) -> Vec<Header> {
        let own = |(name, value): (&[u8], Option<&[u8]>)| Header {
            name: name.to_vec(),
            value: value.map(<[u8]>::to_vec),
        };
        self.iter().map(own).collect()
    }
}

impl ports::Headers for Headers {
    fn to_vec(&self) -> Vec<Header> {
        self.to_vec()
    }

    fn last(&self, name: &str) -> Option<&[u8]> {
        self.iter().filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }
}

// Partition lists

/// An entry of a partition list. The crate's own reader has no leader epoch, and panics on metadata
/// that is not UTF-8.
pub struct Entry {
    pub partition: Partition,
    pub offset: KafkaResult<i64>,
    pub leader_epoch: i32,
    pub metadata: Vec<u8>,
}

pub fn list<'a>(
    entries: impl IntoIterator<Item = (&'a Partition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        list.add_partition(&partition.topic, partition.index).set_offset(offset)?;
    }
    Ok(list)
}

/// A list with one offset for all of its partitions.
pub fn list_at(partitions: &[Partition], offset: Offset) -> KafkaResult<TopicPartitionList> {
    list(partitions.iter().map(|partition| (partition, offset)))
}

pub fn commit_list(commits: &[(Partition, Checkpoint)]) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::with_capacity(commits.len());
    for (partition, commit) in commits {
        let mut entry = list.add_partition(&partition.topic, partition.index);
        entry.set_offset(Offset::Offset(commit.position.0))?;
        entry.set_metadata(commit.metadata());
    }
    set_leader_epochs(&mut list, commits.iter().map(|(_, commit)| commit.leader_epoch));
    Ok(list)
}

/// Gives the entries one epoch each, in their order.
pub fn set_leader_epochs(
    list: &mut TopicPartitionList,
    epochs: impl IntoIterator<Item = Option<i32>>,
) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        // SAFETY: the list holds this many entries, and nothing else is using it.
        unsafe {
            let entry = (*list.ptr()).elems.add(index);
            sys::rd_kafka_topic_partition_set_leader_epoch(entry, epoch.unwrap_or(-1));
        }
    }
}

pub fn entries(list: &TopicPartitionList) -> Vec<Entry> {
    // SAFETY: the list is live.
    unsafe { read_list(list.ptr()) }
}

/// # Safety
/// `list` is null, or live.
unsafe fn read_list(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<Entry> {
    // SAFETY: a live list holds `cnt` entries, each with a topic name and as much metadata as it says.
    unsafe {
        let entries = list.as_ref().and_then(|list| items(list.elems, list.cnt as usize));
        let read = |it: &sys::rd_kafka_topic_partition_t| Entry {
            partition: Partition::new(text(it.topic), it.partition),
            offset: check(it.err).map(|()| it.offset),
            leader_epoch: sys::rd_kafka_topic_partition_get_leader_epoch(it),
            metadata: items(it.metadata.cast::<u8>(), it.metadata_size)
                .unwrap_or_default()
                .to_vec(),
        };
        entries.unwrap_or_default().iter().map(read).collect()
    }
}

// C's values

/// A name with a NUL in it is the error `invalid`.
pub fn c_name(name: &str, invalid: Code) -> KafkaResult<CString> {
    CString::new(name).map_err(|_| KafkaError::new(invalid, ""))
}

fn millis(duration: Duration) -> c_int {
    c_int::try_from(duration.as_millis()).unwrap_or(c_int::MAX)
}

fn check(code: Resp) -> KafkaResult<()> {
    match code {
        Resp::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        code => Err(code.into()),
    }
}

/// # Safety
/// `error` is null, or the caller's to destroy.
unsafe fn take_error(error: *mut sys::rd_kafka_error_t) -> KafkaResult<()> {
    // SAFETY: by the caller's promise, and its text is copied before it is destroyed.
    unsafe {
        let Some(_owned) = Owned::new(error, sys::rd_kafka_error_destroy) else { return Ok(()) };
        let code = sys::rd_kafka_error_code(error).into();
        Err(KafkaError::new(code, text(sys::rd_kafka_error_string(error))))
    }
}

/// # Safety
/// `raw` is null, or a live NUL-terminated string.
unsafe fn text(raw: *const c_char) -> String {
    if raw.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned()
}

/// # Safety
/// `raw` is null, or points at `len` items that outlive the result.
unsafe fn items<'a, T>(raw: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: by the caller's promise.
    (!raw.is_null()).then(|| unsafe { std::slice::from_raw_parts(raw, len) })
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
pub fn heap_in_use() -> c_int {
    // SAFETY: it only reads the allocator's counts.
    unsafe { libc::mallinfo() }.uordblks
}
