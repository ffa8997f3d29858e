//! Passes on what librdkafka says of its own accord, without its repeats.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use log::{debug, warn};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::KafkaError;
use crate::threads::lock;

const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub fn log(level: i32, facility: &str, message: &str) {
    // These also arrive as an error or a rebalance, or show in the offsets.
    let told_elsewhere =
        matches!(facility, "FAIL" | "OFFSET" | "COMMITFAIL" | "FATAL" | "GETPID" | "TXNERR");
    if level <= RDKafkaLogLevel::Warning as i32 && !told_elsewhere && is_due(facility) {
        warn!("Kafka: {message}");
    } else {
        debug!(target: "librdkafka", "{facility} {message}");
    }
}

pub fn error(error: &KafkaError) {
    // The first only sums up errors that each had their own line, and the others are reported
    // with more context by whoever meets them.
    let told_elsewhere =
        matches!(error.code(), Code::AllBrokersDown | Code::Fatal | Code::UnknownTopicOrPartition);
    if !told_elsewhere && is_due(&format!("{:?}", error.code())) {
        warn!("Kafka: {}", error.explained());
    } else {
        debug!(target: "librdkafka", "{error}");
    }
}

/// One table serves every client, since an outage hits them all alike.
fn is_due(kind: &str) -> bool {
    static LAST: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let mut last = lock(&LAST);
    let due = last.get(kind).is_none_or(|at| at.elapsed() >= REPEAT_AFTER);
    if due {
        last.insert(kind.to_owned(), Instant::now());
    }
    due
}
