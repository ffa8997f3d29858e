//! Time since the run began, by the wall clock: the one that brokers and connectors stamp with too.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

static START: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub fn now() -> Duration {
    START.elapsed().unwrap_or_default()
}

/// The start of the millisecond that a Kafka timestamp or a log line names.
pub fn at(epoch_millis: i64) -> Duration {
    let time = UNIX_EPOCH + Duration::from_millis(epoch_millis as u64);
    time.duration_since(*START).unwrap_or_default()
}

pub fn began() -> jiff::Timestamp {
    jiff::Timestamp::try_from(*START).unwrap()
}
