//! The parts of the end-to-end tests' support that the chaos run shares.
#![expect(dead_code, reason = "the tests use more of it")]

#[path = "../e2e/support/broker.rs"]
mod broker;
#[path = "../e2e/support/cluster.rs"]
mod cluster;
#[path = "../e2e/support/connector.rs"]
mod connector;
#[path = "../e2e/support/http.rs"]
mod http;
#[path = "../e2e/support/record.rs"]
mod record;
#[path = "../e2e/support/topic.rs"]
mod topic;
#[path = "../e2e/support/wait.rs"]
mod wait;

pub use broker::{Broker, BrokerSpec, KAFKA_4, free_port};
pub use cluster::{Cluster, Group, outcome, unique};
pub use connector::{signal, spawn_tied};
pub use http::{Answer, Request};
pub use record::Record;
pub use topic::Topic;
pub use wait::{Gate, PATIENCE, poll, wait_for, wait_until};
