//! How near retention is to a backlog that is not moving.

use std::collections::BTreeMap;
use std::time::Duration;

/// A topic's limits, where it has them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    time: Option<Duration>,
    bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    /// Until the oldest unsettled record may be deleted. Kafka deletes whole segments, so it may
    /// last longer.
    pub time_left: Option<Duration>,
    /// Under a quarter of `retention.ms` is left.
    pub short_of_time: bool,
    /// The backlog is over three quarters of `retention.bytes`.
    pub short_of_room: bool,
}

impl Outlook {
    pub fn is_risky(&self) -> bool {
        self.short_of_time || self.short_of_room
    }
}

impl Retention {
    pub fn of_topic(config: &BTreeMap<String, String>) -> Self {
        let deletes = config.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"));
        // No limit is -1, which does not parse.
        let limit = |name| {
            config.get(name).filter(|_| deletes).and_then(|value: &String| value.parse().ok())
        };
        Self {
            time: limit("retention.ms").map(Duration::from_millis),
            bytes: limit("retention.bytes"),
        }
    }

    /// `age` is that of the oldest unsettled record.
    pub fn outlook(&self, age: Option<Duration>, backlog_bytes: u64) -> Outlook {
        let time_left = self.time.zip(age).map(|(time, age)| time.saturating_sub(age));
        Outlook {
            time_left,
            short_of_time: self.time.zip(time_left).is_some_and(|(time, left)| left <= time / 4),
            short_of_room: self.bytes.is_some_and(|bytes| backlog_bytes > bytes / 4 * 3),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_quarter_of_a_limit_that_deletes_is_a_risk() {
        for (policy, millis, bytes, age, backlog, expected) in [
            ("delete", "1000", "-1", 749, u64::MAX, (Some(251), false)),
            ("compact,delete", "1000", "-1", 750, 0, (Some(250), true)),
            ("delete", "1000", "-1", 9_000, 0, (Some(0), true)),
            ("compact", "1000", "400", 9_000, 900, (None, false)),
            ("delete", "-1", "400", 9_000, 300, (None, false)),
            ("delete", "-1", "400", 0, 301, (None, true)),
        ] {
            let config =
                [("cleanup.policy", policy), ("retention.ms", millis), ("retention.bytes", bytes)];
            let retention = Retention::of_topic(
                &config.map(|(name, value)| (name.into(), value.into())).into(),
            );
            let outlook = retention.outlook(Some(Duration::from_millis(age)), backlog);
            assert_eq!(
                (outlook.time_left.map(|left| left.as_millis()), outlook.is_risky()),
                expected,
                "{config:?}"
            );
        }
    }
}
