//! Owners for the librdkafka handles that the `rdkafka` crate does not expose.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::types::RDKafkaRespErr;

use super::KafkaError;
use crate::record::{Header, Partition};

/// A queue. It must not outlive its client, so each holder also holds that client.
pub struct Queue(NonNull<sys::rd_kafka_queue_t>);

// SAFETY: librdkafka locks a queue in every call.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    /// # Safety
    /// `raw` is null, or a queue handle that the caller owns.
    pub unsafe fn own(raw: *mut sys::rd_kafka_queue_t) -> Result<Self, KafkaError> {
        NonNull::new(raw).map(Self).ok_or(RDKafkaRespErr::RD_KAFKA_RESP_ERR__STATE.into())
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_queue_t {
        self.0.as_ptr()
    }

    pub fn is_empty(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { sys::rd_kafka_queue_length(self.ptr()) == 0 }
    }

    /// The next event, unless the time passes or the wait is interrupted; `None` waits for ever.
    pub fn next(&self, timeout: Option<Duration>) -> Option<Reply> {
        // SAFETY: the handle is live, and the event that comes back is ours.
        let event = unsafe { sys::rd_kafka_queue_poll(self.ptr(), timeout.map_or(-1, millis)) };
        NonNull::new(event).map(Reply)
    }

    /// Ends the wait that is under way, or else the next.
    pub fn interrupt(&self) {
        // SAFETY: the handle is live.
        unsafe { sys::rd_kafka_queue_yield(self.ptr()) }
    }

    /// Waits for the answer to the request that was given this queue; `None` waits for ever.
    pub fn reply(&self, timeout: Option<Duration>) -> Result<Reply, KafkaError> {
        let reply = self.next(timeout);
        let reply = reply.ok_or(KafkaError::from(RDKafkaRespErr::RD_KAFKA_RESP_ERR__TIMED_OUT))?;
        // SAFETY: the event is live.
        check(unsafe { sys::rd_kafka_event_error(reply.ptr()) }).map(|()| reply)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { sys::rd_kafka_queue_destroy(self.ptr()) }
    }
}

/// An event, such as the answer to a request. One that is leaked blocks its client's destruction.
pub struct Reply(NonNull<sys::rd_kafka_event_t>);

impl Reply {
    pub fn ptr(&self) -> *mut sys::rd_kafka_event_t {
        self.0.as_ptr()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        unsafe { sys::rd_kafka_event_destroy(self.ptr()) }
    }
}

/// A record's headers, left in librdkafka's form: reading a name out would cut it at a NUL, and
/// the poison copy must keep every byte.
#[derive(Default)]
pub struct Headers(pub(super) Option<NonNull<sys::rd_kafka_headers_t>>);

// SAFETY: a detached list is plain memory that belongs to no thread or client.
unsafe impl Send for Headers {}
// SAFETY: it is only read through a shared reference.
unsafe impl Sync for Headers {}

impl Headers {
    /// Each name and value, in order. A name ends at its first NUL.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        (0..).map_while(|index| {
            let (mut name, mut value, mut len) = (std::ptr::null(), std::ptr::null(), 0);
            // SAFETY: the list is live, and owns the name and the value for as long as it is borrowed.
            unsafe {
                check(sys::rd_kafka_header_get_all(
                    self.0?.as_ptr(),
                    index,
                    &mut name,
                    &mut value,
                    &mut len,
                ))
                .ok()?;
                Some((CStr::from_ptr(name).to_bytes(), items(value.cast(), len)))
            }
        })
    }

    pub fn to_vec(&self) -> Vec<Header> {
        let own = |(name, value): (&[u8], Option<&[u8]>)| Header {
            name: name.to_vec(),
            value: value.map(<[u8]>::to_vec),
        };
        self.iter().map(own).collect()
    }

    pub fn bytes(&self) -> usize {
        self.iter().map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len)).sum()
    }

    /// These headers, followed by `extra`.
    pub(super) fn and(&self, extra: &[(&str, String)]) -> Self {
        // SAFETY: the source list is live, and `header_add` copies the bytes that it is given.
        unsafe {
            let list = match self.0 {
                Some(list) => sys::rd_kafka_headers_copy(list.as_ptr()),
                None => sys::rd_kafka_headers_new(extra.len()),
            };
            for (name, value) in extra {
                let (name_len, value_len) = (name.len() as isize, value.len() as isize);
                sys::rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name_len,
                    value.as_ptr().cast(),
                    value_len,
                );
            }
            Self(NonNull::new(list))
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        if let Some(list) = self.0 {
            // SAFETY: the list is ours, and is not used again.
            unsafe { sys::rd_kafka_headers_destroy(list.as_ptr()) }
        }
    }
}

pub fn check(code: RDKafkaRespErr) -> Result<(), KafkaError> {
    match code {
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        code => Err(code.into()),
    }
}

/// # Safety
/// `error` is live, and the caller's to destroy.
pub unsafe fn take_error(error: *mut sys::rd_kafka_error_t) -> KafkaError {
    // SAFETY: by the caller's promise, and its text is copied before it is destroyed.
    unsafe {
        let code = sys::rd_kafka_error_code(error).into();
        let taken = KafkaError::new(code, text(sys::rd_kafka_error_string(error)));
        sys::rd_kafka_error_destroy(error);
        taken
    }
}

pub fn millis(duration: Duration) -> c_int {
    c_int::try_from(duration.as_millis()).unwrap_or(c_int::MAX)
}

/// # Safety
/// `raw` is null, or a live NUL-terminated string.
pub unsafe fn text(raw: *const c_char) -> String {
    if raw.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned()
}

/// # Safety
/// `raw` is null, or points at `len` items that outlive the result.
pub unsafe fn items<'a, T>(raw: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: by the caller's promise.
    (!raw.is_null()).then(|| unsafe { std::slice::from_raw_parts(raw, len) })
}

/// A partition, with its own offset or error.
pub type Entry = (Partition, Result<i64, KafkaError>);

/// The entries of a partition list.
///
/// # Safety
/// `list` is null, or live.
pub unsafe fn entries(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<Entry> {
    // SAFETY: a live list holds `cnt` entries, each with a topic name.
    unsafe {
        let entries = list.as_ref().and_then(|list| items(list.elems, list.cnt as usize));
        let read = |entry: &sys::rd_kafka_topic_partition_t| {
            (
                Partition::new(text(entry.topic), entry.partition),
                check(entry.err).map(|()| entry.offset),
            )
        };
        entries.unwrap_or_default().iter().map(read).collect()
    }
}
