//! Every use of rdkafka. No type of rdkafka's leaves this module.

mod consumer;
mod control;
mod error;
mod fetcher;
mod ffi;
mod metadata;
pub mod mock;
mod producer;
pub mod properties;
pub mod provenance;
mod quirks;
mod scan;

use std::ops::Range;
use std::sync::Arc;

use crossbeam_channel::Sender;

use crate::config::Cluster;
use crate::engine::buffer::Buffer;
use crate::engine::ports::{self, KafkaResult};
pub use crate::engine::ports::{
    ByTopic, Checkpoints, Consumer as GroupMember, GroupEvent, KafkaError, Metadata, Place,
    Positions, QUERY_TIMEOUT, Rights, TopicConfig, TopicFacts,
};
use crate::record::{Offset, Partition, Position};
pub use consumer::Consumer;
pub use control::write_order;
pub use ffi::Headers;
pub use ffi::admin::{Member, Node};
use producer::SharedProducer;
pub use producer::{Transactor, id_prefix};
pub use properties::{Access, Bearer, OnRefusal};
pub use scan::{Scan, Stretch, divergences, leader_epoch};

pub fn librdkafka_version() -> String {
    rdkafka::util::get_rdkafka_version().1
}

/// Makes the engine's clients.
pub struct Clients {
    cluster: Arc<Cluster>,
    access: Arc<Access>,
}

impl Clients {
    pub fn new(cluster: &Cluster, access: &Arc<Access>) -> Self {
        Self { cluster: Arc::new(cluster.clone()), access: access.clone() }
    }
}

impl ports::Cluster for Clients {
    fn credentials(&self) -> u64 {
        self.access.generation()
    }

    fn outsider(&self, wake: Sender<()>) -> KafkaResult<Arc<dyn ports::Consumer>> {
        Ok(Arc::new(Consumer::outsider(&self.cluster, &self.access, wake)?))
    }

    fn consumer(
        &self,
        buffer: &Arc<Buffer>,
        wake: Sender<()>,
    ) -> KafkaResult<Arc<dyn ports::Consumer>> {
        Ok(Arc::new(Consumer::new(&self.cluster, &self.access, buffer, wake)?))
    }

    fn producer(&self) -> KafkaResult<Box<dyn ports::Producer>> {
        Ok(Box::new(SharedProducer::new(&self.cluster, &self.access)?))
    }

    fn transactor(&self, partition: &Partition) -> KafkaResult<Arc<dyn ports::Transactor>> {
        Ok(Arc::new(Transactor::new(&self.cluster, &self.access, &partition.to_string())?))
    }

    fn read_orders(
        &self,
        topic: &str,
        range: Range<Position>,
    ) -> KafkaResult<Vec<(Offset, Vec<u8>)>> {
        control::read(&self.cluster, &self.access, topic, range)
    }
}
