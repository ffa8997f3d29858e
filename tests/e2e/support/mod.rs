//! What the tests are built from. Most begin with a [`Scene`].
//!
//! Nothing here sleeps for an outcome. To show that something does not happen, wait for a later event
//! that can be seen, such as three more attempts, and look then.

mod access;
mod broker;
mod clog;
mod cluster;
mod config_file;
mod connector;
mod damage;
mod duraton;
mod fetched;
mod http;
mod members;
mod operator;
mod record;
mod scene;
mod scrape;
mod strict;
mod tap;
mod tls;
mod tokens;
mod topic;
mod trial;
mod valve;
mod wait;

pub use access::{Acl, add_rules};
pub use broker::{
    Broker, BrokerSpec, KAFKA_3, KAFKA_4, KEEPER, first_segment, free_port, kafka_tool, shared,
};
pub use clog::Clog;
pub use cluster::{Cluster, Group, unique};
pub use config_file::ConfigFile;
pub use connector::{Connector, Launch, NO_AWS, signal, spawn_tied};
pub use damage::Damage;
pub use duraton::Duraton;
pub use fetched::{Python, fetched, output_of};
pub use http::{Answer, Request};
pub use members::{Protocol, numbers, offsets_in, sent_by, side_by_side, sorted};
pub use operator::Operator;
pub use record::{Record, aged, keyed};
pub use scene::Scene;
pub use scrape::fetch;
pub use strict::{LOGIN_LIFETIME, Listener, PLAIN_LOGIN, TOKEN_SCOPE, strict};
pub use tap::{Api, Lose, tapped};
pub use tls::Authority;
pub use tokens::{TOKEN_LIFETIME, TokenServer};
pub use topic::Topic;
pub use trial::Trial;
pub use valve::Valve;
pub use wait::{Gate, PATIENCE, wait_for, wait_until};
