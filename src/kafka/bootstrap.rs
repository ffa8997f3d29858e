//! Offers a client its bootstrap addresses again when connections fail, since the brokers may have moved.
//!
//! This replaces librdkafka's `metadata.recovery.strategy=rebootstrap`, which first drops every broker
//! that it knows. That can deadlock a consumer, and leaves a transaction waiting for a coordinator
//! that is gone.

use std::ffi::CString;
use std::sync::atomic::{AtomicPtr, Ordering};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, bindings as sys};

use super::KafkaError;

pub(super) const STRATEGY: &str = "metadata.recovery.strategy";

pub(super) struct Bootstrap {
    /// `None` where the user has left it to librdkafka.
    addresses: Option<CString>,
    client: AtomicPtr<sys::rd_kafka_t>,
}

impl Bootstrap {
    pub fn new(settings: &ClientConfig) -> Self {
        let is_ours = settings.get(STRATEGY).is_some_and(|name| name.eq_ignore_ascii_case("none"));
        let addresses = settings.get("bootstrap.servers").filter(|_| is_ours);
        let addresses = addresses.and_then(|list| CString::new(list).ok());
        Self { addresses, client: AtomicPtr::default() }
    }

    /// # Safety
    /// From here on, only that client's own callbacks call [`Bootstrap::heed`].
    pub unsafe fn serve(&self, client: *mut sys::rd_kafka_t) {
        self.client.store(client, Ordering::Release);
    }

    /// An address is added only if it is not there, is tried only while no broker is connected, and
    /// is dropped at the next answer. "All down" would not do alone, since it is not repeated.
    pub fn heed(&self, error: &KafkaError) {
        let client = self.client.load(Ordering::Acquire);
        if matches!(error.code, Code::AllBrokersDown | Code::BrokerTransportFailure | Code::Resolve)
            && let Some(addresses) = &self.addresses
            && !client.is_null()
        {
            // SAFETY: a client is live during its callbacks, and it copies the list.
            unsafe { sys::rd_kafka_brokers_add(client, addresses.as_ptr()) };
        }
    }
}
