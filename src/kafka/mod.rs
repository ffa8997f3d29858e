//! Every use of rdkafka, and the only `unsafe`. No type of rdkafka's leaves this module.

#![allow(unsafe_code)]

mod access;
mod bootstrap;
mod chatter;
mod cleanup_policy;
mod commits;
mod consumer;
mod divergence;
mod error;
mod generation;
mod inspect;
mod members;
mod membership;
pub mod mock;
mod native;
mod partition_queue;
mod pending;
mod pinned;
mod poison;
mod ports;
mod producer;
pub mod properties;
pub mod provenance;
mod query;
mod raw_producer;
mod scan;
mod settings;
mod transaction;

pub use crate::engine::ports::{
    ByTopic, Checkpoints, GroupEvent, KafkaError, Metadata, Place, Positions, QUERY_TIMEOUT,
    Rights, TopicConfig, TopicFacts,
};
pub use access::{Access, Bearer};
pub use consumer::Consumer;
pub use divergence::divergences;
pub use inspect::Node;
pub use native::Headers;
pub use ports::Clients;
pub use scan::{Scan, Stretch};
pub use transaction::{Transactor, id_prefix};

use crate::engine::ports::{Ack, Listing};
use partition_queue::PartitionQueue;

type Fetched = crate::engine::ports::Fetched<Headers>;
