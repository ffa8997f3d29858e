//! The real binary against real Apache Kafka. One test binary, so that the tests share one broker.

// A test kit is written whole: a helper may wait for its first caller.
#[allow(dead_code, unused_imports)]
mod support;

mod choosing;
mod commits;
mod exit_at_end;
mod harness;
mod install;
mod outages;
mod rebalances;
mod restarts;
mod runit;
mod starting;
mod stopping;
