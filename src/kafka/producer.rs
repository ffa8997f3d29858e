//! A producer of exact copies of refused records.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError as Raw, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, IntoOpaque, bindings as sys};

use super::access::{Access, Enrolment, Role};
use super::bootstrap::Bootstrap;
use super::native::{self, Headers};
use super::{KafkaError, chatter, provenance, settings};
use crate::config::Config;
use crate::record::Record;
use crate::rules::verdict::Refusal;

/// The broker's answer to one copy.
pub type Ack = Result<(), KafkaError>;

pub(super) struct Producer {
    /// First, so that it is dropped before the client.
    _enrolment: Enrolment,
    pub client: ThreadedProducer<Context>,
}

impl Producer {
    pub fn new(
        config: &Config,
        access: &Arc<Access>,
        transactional_id: Option<&str>,
    ) -> Result<Self, KafkaError> {
        let (user, _files) = access.properties(Role::Producer);
        let settings = settings::producer(config, &user, transactional_id);
        let context = Context { access: access.clone(), bootstrap: Bootstrap::new(&settings) };
        let client: ThreadedProducer<Context> = settings.create_with_context(context)?;
        let raw = client.client().native_ptr();
        // SAFETY: the client is live, and is dropped last.
        let enrolment = unsafe {
            client.context().bootstrap.serve(raw);
            access.enrol(raw, Role::Producer)
        };
        Ok(Self { _enrolment: enrolment, client })
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.client.client().native_ptr()
    }

    /// Queues the copy. It is written only once the receiver says so.
    pub fn copy(
        &self,
        topic: &str,
        record: &Record,
        headers: &Headers,
        why: &Refusal,
    ) -> Result<Receiver<Ack>, KafkaError> {
        use sys::rd_kafka_vtype_t::*;
        use sys::{
            rd_kafka_vu_s__bindgen_ty_1 as Value,
            rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory,
        };

        let topic = CString::new(topic).map_err(|_| KafkaError::new(Code::InvalidTopic, ""))?;
        let mut headers = headers.and(&provenance::write(record, why));
        let (tell, ack) = bounded(1);
        let tell = Box::new(tell).into_ptr();
        // An empty vector's pointer is not null, which is what keeps empty apart from null.
        let memory = |bytes: &Option<Vec<u8>>| Value {
            mem: match bytes {
                Some(bytes) => {
                    Memory { ptr: bytes.as_ptr().cast_mut().cast::<c_void>(), size: bytes.len() }
                }
                None => Memory { ptr: std::ptr::null_mut(), size: 0 },
            },
        };
        let fields = [
            (RD_KAFKA_VTYPE_TOPIC, Value { cstr: topic.as_ptr() }),
            (RD_KAFKA_VTYPE_MSGFLAGS, Value { i: sys::RD_KAFKA_MSG_F_COPY }),
            (RD_KAFKA_VTYPE_KEY, memory(&record.key)),
            (RD_KAFKA_VTYPE_VALUE, memory(&record.value)),
            (
                RD_KAFKA_VTYPE_HEADERS,
                Value { headers: headers.0.map_or(std::ptr::null_mut(), |list| list.as_ptr()) },
            ),
            (RD_KAFKA_VTYPE_OPAQUE, Value { ptr: tell }),
        ]
        .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });

        // SAFETY: the key and value are copied during the call. On success librdkafka takes the
        // headers and gives `tell` back in the delivery report; on failure both are still ours.
        unsafe {
            let error = sys::rd_kafka_produceva(self.ptr(), fields.as_ptr(), fields.len());
            if error.is_null() {
                headers.0 = None;
                return Ok(ack);
            }
            drop(Box::<Sender<Ack>>::from_ptr(tell));
            Err(native::take_error(error))
        }
    }
}

pub(super) struct Context {
    access: Arc<Access>,
    bootstrap: Bootstrap,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        chatter::log(level, facility, message);
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: Raw, reason: &str) {
        let error = KafkaError::new(error.rdkafka_error_code().unwrap_or(Code::Fail), reason);
        self.access.note(&error);
        self.bootstrap.heed(&error);
        chatter::error(&error);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Sender<Ack>>;

    fn delivery(&self, result: &DeliveryResult<'_>, tell: Self::DeliveryOpaque) {
        _ = tell.try_send(result.as_ref().map(|_| ()).map_err(|(error, _)| error.clone().into()));
    }
}
