//! A producer of exact copies of refused records.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use crossbeam_channel::Receiver;
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::access::{Access, Enrolment, Role};
use super::bootstrap::Bootstrap;
use super::native::Headers;
use super::raw_producer::RawProducer;
use super::{Ack, KafkaError, chatter, provenance, settings};
use crate::config::Cluster;
use crate::record::Record;
use crate::verdict::Refusal;

pub(super) struct Producer {
    /// First, so that it is dropped before the client.
    _enrolment: Enrolment,
    pub client: RawProducer,
}

impl Producer {
    pub fn new(
        config: &Cluster,
        access: &Arc<Access>,
        transactional_id: Option<&str>,
    ) -> Result<Self, KafkaError> {
        let (user, _files) = access.properties(Role::Producer);
        let settings = settings::producer(config, &user, transactional_id);
        let bootstrap = Arc::new(Bootstrap::new(&settings));
        let (noting, heeding) = (access.clone(), bootstrap.clone());
        let client = RawProducer::new(&settings, move |error| {
            noting.note(error);
            heeding.heed(error);
            chatter::error(error);
        })?;
        // SAFETY: the client is live, and is dropped last.
        let enrolment = unsafe {
            bootstrap.serve(client.ptr());
            access.enrol(client.ptr(), Role::Producer)
        };
        Ok(Self { _enrolment: enrolment, client })
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.client.ptr()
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
        ]
        .map(|(vtype, u)| sys::rd_kafka_vu_t { vtype, u });

        // SAFETY: the key and value are copied during the call.
        let ack = unsafe { self.client.send(&fields) }?;
        // librdkafka takes the headers of a message that it has queued.
        headers.0 = None;
        Ok(ack)
    }
}
