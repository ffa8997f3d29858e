//! Offers a client its bootstrap addresses again when connections fail, since the brokers may have moved.
//!
//! This replaces librdkafka's `metadata.recovery.strategy=rebootstrap`, which first drops every broker
//! that it knows. That can deadlock a consumer, and leaves a transaction waiting for a coordinator
//! that is gone.

use std::ffi::CString;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, bindings as sys};

use super::KafkaError;
use crate::threads::lock;

pub(super) const STRATEGY: &str = "metadata.recovery.strategy";
const TRIGGER: &str = "metadata.recovery.rebootstrap.trigger.ms";
const DEFAULT_TRIGGER_MS: u64 = 300_000;

pub(super) struct Bootstrap {
    /// `None` where the user has left it to librdkafka.
    addresses: Option<CString>,
    client: AtomicPtr<sys::rd_kafka_t>,
    /// How long a client may go without metadata. `None` for no limit.
    patience: Option<Duration>,
    unanswered_since: Mutex<Option<Instant>>,
}

impl Bootstrap {
    pub fn new(settings: &ClientConfig) -> Self {
        let is_ours = settings.get(STRATEGY).is_some_and(|name| name.eq_ignore_ascii_case("none"));
        let addresses = settings.get("bootstrap.servers").filter(|_| is_ours);
        let addresses = addresses.and_then(|list| CString::new(list).ok());
        let trigger = settings.get(TRIGGER).and_then(|millis| millis.parse().ok());
        let trigger = trigger.unwrap_or(DEFAULT_TRIGGER_MS);
        let patience = (is_ours && trigger > 0).then(|| Duration::from_millis(trigger));
        Self {
            addresses,
            client: AtomicPtr::default(),
            patience,
            unanswered_since: Mutex::default(),
        }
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
        if matches!(
            error.code(),
            Code::AllBrokersDown | Code::BrokerTransportFailure | Code::Resolve
        ) && let Some(addresses) = &self.addresses
            && !client.is_null()
        {
            // SAFETY: a client is live during its callbacks, and it copies the list.
            unsafe { sys::rd_kafka_brokers_add(client, addresses.as_ptr()) };
        }
    }

    /// Takes the outcome of a request for metadata, and says whether it is time for a new client.
    /// That is the only way past a broker that keeps its connections and gives no metadata.
    pub fn is_stranded(&self, answered: bool) -> bool {
        let mut since = lock(&self.unanswered_since);
        *since = if answered { None } else { since.or(Some(Instant::now())) };
        since.zip(self.patience).is_some_and(|(since, patience)| since.elapsed() >= patience)
    }
}
