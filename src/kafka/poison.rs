//! The one producer that all partitions share for poison copies, where no transactions are asked for.

use std::sync::{Arc, Mutex};

use crossbeam_channel::Receiver;

use super::producer::Producer;
use super::{Access, Ack, Headers, KafkaError};
use crate::config::Cluster;
use crate::record::Record;
use crate::threads::lock;
use crate::verdict::Refusal;

pub struct PlainProducer {
    config: Arc<Cluster>,
    access: Arc<Access>,
    producer: Mutex<Arc<Producer>>,
}

impl PlainProducer {
    pub fn new(config: &Arc<Cluster>, access: &Arc<Access>) -> Result<Self, KafkaError> {
        let producer = Mutex::new(Arc::new(Producer::new(config, access, None)?));
        Ok(Self { config: config.clone(), access: access.clone(), producer })
    }

    /// An idempotent producer that has met a fatal error refuses every later write, so it is replaced.
    fn producer(&self) -> Result<Arc<Producer>, KafkaError> {
        let mut producer = lock(&self.producer);
        if producer.client.is_broken() {
            *producer = Arc::new(Producer::new(&self.config, &self.access, None)?);
        }
        Ok(producer.clone())
    }

    /// Queues the copy. It is written only once the receiver says so.
    pub fn copy(
        &self,
        topic: &str,
        record: &Record,
        headers: &Headers,
        why: &Refusal,
    ) -> Result<Receiver<Ack>, KafkaError> {
        self.producer()?.copy(topic, record, headers, why)
    }
}
