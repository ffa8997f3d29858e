//! Every use of rdkafka, and the only `unsafe`. No type of rdkafka's leaves this module.

#![allow(unsafe_code)]

mod access;
mod bootstrap;
mod chatter;
mod commits;
mod consumer;
mod divergence;
mod error;
mod feed;
mod generation;
mod inspect;
mod members;
mod membership;
pub mod mock;
mod native;
mod outlet;
mod pending;
mod pinned;
mod poison;
mod producer;
pub mod properties;
pub mod provenance;
mod query;
mod scan;
mod settings;
mod transaction;

pub use access::{Access, Bearer};
pub use commits::Checkpoints;
pub use consumer::{Consumer, GroupEvent};
pub use divergence::divergences;
pub use error::KafkaError;
pub use feed::{Feed, Fetched};
pub use inspect::{ByTopic, Node, Rights, TopicConfig, TopicFacts};
pub use native::Headers;
pub use outlet::Ack;
pub use poison::PlainProducer;
pub use query::{Place, Positions, QUERY_TIMEOUT};
pub use scan::{Scan, Stretch};
pub use transaction::{Transactor, id_prefix};
