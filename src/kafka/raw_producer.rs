//! A producing client, and the thread that takes its delivery reports, errors and log lines.
//!
//! Each client that the `rdkafka` crate makes leaks its main queue, some 200 bytes. That is nothing
//! for a consumer, but transactional producers come and go for as long as the process runs.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::debug;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, bindings as sys};

use super::native::{self, Queue, Reply};
use super::{Ack, KafkaError, chatter};
use crate::threads::spawn;

/// How long the end of a client waits for the reports on the messages that it gives up.
const LAST_REPORTS: Duration = Duration::from_millis(500);

pub(super) struct RawProducer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    /// Before the client, which it must not outlive.
    events: Queue,
    client: Client,
    on_error: Box<dyn Fn(&KafkaError) + Send + Sync>,
    ending: AtomicBool,
}

struct Client(NonNull<sys::rd_kafka_t>);

// SAFETY: a client may be called from any thread.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

impl RawProducer {
    /// `on_error` is called only while the client is live.
    pub fn new(
        settings: &ClientConfig,
        on_error: impl Fn(&KafkaError) + Send + Sync + 'static,
    ) -> Result<Self, KafkaError> {
        let client = Client::new(settings)?;
        // SAFETY: the client is live, gives us a queue handle of our own, and is dropped last.
        let events = unsafe { Queue::own(sys::rd_kafka_queue_get_main(client.0.as_ptr())) }?;
        let (on_error, ending) = (Box::new(on_error), AtomicBool::new(false));
        let shared = Arc::new(Shared { events, client, on_error, ending });
        let served = shared.clone();
        let thread = spawn("producer", move || {
            while !served.ending.load(Ordering::SeqCst) {
                served.serve(None);
            }
        });
        let thread = thread.map_err(|why| KafkaError::new(Code::CriticalSystemResource, why))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.shared.client.0.as_ptr()
    }

    /// Whether it has met an error after which it refuses every message.
    pub fn is_broken(&self) -> bool {
        // SAFETY: the client is live, and writes no text where there is no room for any.
        native::check(unsafe { sys::rd_kafka_fatal_error(self.ptr(), ptr::null_mut(), 0) }).is_err()
    }

    /// Queues a message. It is written only once the receiver says so.
    ///
    /// # Safety
    /// `fields` are as `rd_kafka_produceva` wants them, and hold no opaque pointer.
    pub unsafe fn send(&self, fields: &[sys::rd_kafka_vu_t]) -> Result<Receiver<Ack>, KafkaError> {
        let (tell, ack) = bounded(1);
        let tell: *mut Sender<Ack> = Box::into_raw(Box::new(tell));
        let opaque = sys::rd_kafka_vu_t {
            vtype: sys::rd_kafka_vtype_t::RD_KAFKA_VTYPE_OPAQUE,
            u: sys::rd_kafka_vu_s__bindgen_ty_1 { ptr: tell.cast() },
        };
        let fields = [fields, &[opaque]].concat();
        // SAFETY: on success `tell` comes back in the delivery report, and on failure it is still ours.
        unsafe {
            let error = sys::rd_kafka_produceva(self.ptr(), fields.as_ptr(), fields.len());
            if error.is_null() {
                return Ok(ack);
            }
            drop(Box::from_raw(tell));
            Err(native::take_error(error))
        }
    }
}

impl Drop for RawProducer {
    fn drop(&mut self) {
        self.shared.ending.store(true, Ordering::SeqCst);
        self.shared.events.interrupt();
        _ = self.thread.take().map(JoinHandle::join);

        let unanswered = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_purge(self.ptr(), unanswered) };
        // SAFETY: as above.
        let all_reported = || native::check(unsafe { sys::rd_kafka_flush(self.ptr(), 0) }).is_ok();
        let deadline = Instant::now() + LAST_REPORTS;
        while !all_reported() {
            if Instant::now() >= deadline {
                debug!("a producer is dropped with messages that it has not reported on");
                break;
            }
            self.shared.serve(Some(LAST_REPORTS / 10));
        }
    }
}

impl Shared {
    fn serve(&self, timeout: Option<Duration>) {
        let Some(event) = self.events.next(timeout) else { return };
        // SAFETY: the event is live, and each arm reads it as the type that it has.
        unsafe {
            match sys::rd_kafka_event_type(event.ptr()) {
                sys::RD_KAFKA_EVENT_DR => report(&event),
                sys::RD_KAFKA_EVENT_LOG => log(&event),
                sys::RD_KAFKA_EVENT_ERROR => {
                    let code = sys::rd_kafka_event_error(event.ptr()).into();
                    let reason = native::text(sys::rd_kafka_event_error_string(event.ptr()));
                    (self.on_error)(&KafkaError::new(code, reason.trim()));
                }
                _ => {}
            }
        }
    }
}

/// # Safety
/// `event` is a delivery report on messages from [`RawProducer::send`].
unsafe fn report(event: &Reply) {
    // SAFETY: the messages belong to the event. Each is reported once, with the sender it was given.
    unsafe {
        while let Some(message) = sys::rd_kafka_event_message_next(event.ptr()).as_ref() {
            let tell = Box::from_raw(message._private.cast::<Sender<Ack>>());
            _ = tell.try_send(native::check(message.err));
        }
    }
}

fn log(event: &Reply) {
    let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
    // SAFETY: the event is live, and owns both strings.
    unsafe {
        if sys::rd_kafka_event_log(event.ptr(), &mut facility, &mut line, &mut level) == 0 {
            chatter::log(level, native::text(facility).trim(), native::text(line).trim());
        }
    }
}

impl Client {
    fn new(settings: &ClientConfig) -> Result<Self, KafkaError> {
        let native_settings = settings.clone().set("log.queue", "true").create_native_config()?;
        // Requests for a token are taken and ignored: `Access` hands one over unasked.
        let events = sys::RD_KAFKA_EVENT_DR
            | sys::RD_KAFKA_EVENT_ERROR
            | sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;
        let mut complaint = [0; 512];
        // SAFETY: a client that is made takes the settings over, and the complaint ends in a NUL.
        unsafe {
            sys::rd_kafka_conf_set_events(native_settings.ptr(), events);
            let raw = sys::rd_kafka_new(
                sys::rd_kafka_type_t::RD_KAFKA_PRODUCER,
                native_settings.ptr(),
                complaint.as_mut_ptr(),
                complaint.len(),
            );
            let refused =
                || KafkaError::new(Code::InvalidArgument, native::text(complaint.as_ptr()));
            let client = NonNull::new(raw).map(Self).ok_or_else(refused)?;
            std::mem::forget(native_settings);
            sys::rd_kafka_set_log_level(raw, settings.log_level as i32);
            // Null stands for the main queue.
            native::check(sys::rd_kafka_set_log_queue(raw, ptr::null_mut()))?;
            Ok(client)
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: the client is ours, and is not used again.
        unsafe { sys::rd_kafka_destroy(self.0.as_ptr()) }
    }
}

#[cfg(test)]
mod tests;
