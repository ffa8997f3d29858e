//! The real binary against real Apache Kafka. One test binary, so that the tests share one broker.

mod support;

mod access;
mod acls;
mod answers;
mod check;
mod choosing;
mod commits;
mod concurrency;
mod config_file;
mod exit_at_end;
mod fetching;
mod gaps;
mod harness;
mod install;
mod jq;
mod kafka3;
mod limits;
mod logins;
mod logs;
mod network;
mod oauth;
mod outages;
mod poison;
mod preview;
mod rebalances;
mod request;
mod restarts;
mod rotation;
mod runit;
mod sdk;
mod secrets;
mod stalls;
mod starting;
mod stopping;
mod values;
