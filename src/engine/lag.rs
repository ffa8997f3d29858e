//! What is known of a partition's lag: whether records are there that don't arrive, which is a stall in
//! which nothing fails, and how near retention is to a backlog that is not moving.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::settings::Settings;
use crate::record::{Partition, Position};

#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub end: Option<Position>,
    pub rate: f64,
    pub outlook: Outlook,
    pub progress: Progress,
    /// When the stall that the log has told of began, and when it was last told.
    pub stalled: Option<(Instant, Instant)>,
    /// How many records had settled, and when.
    pub counted: Option<(u64, Instant)>,
    pub warned: Option<Instant>,
}

/// What is known of a log's ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watermarks {
    /// The last stable offset, if the leader has just told it.
    pub stable: Option<Position>,
    /// The high watermark in the latest answer to a fetch.
    pub high: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Records up to `end` could be read.
    Fetch { end: Position },
    /// Nothing from `first` on can be read until the transaction that began there ends.
    Transaction { first: Position, high: Position },
}

impl Cause {
    /// Why no record arrives, and what to do.
    pub fn explain(self, settings: &Settings, partition: &Partition) -> String {
        match self {
            Self::Fetch { end } => format!(
                "fetches bring no records, though the log goes on to offset {end}; check the \
             partition's leader; for tiered storage raise -X fetch.wait.max.ms above the time of a \
             remote read, or from Kafka 3.8 the broker's remote.fetch.max.wait.ms"
            ),
            Self::Transaction { first, high } => format!(
                "a transaction that began at offset {first} is still open, and holds back all up to \
             offset {high}; find its producer with `kafka-transactions.sh --bootstrap-server {} \
             describe-producers --topic {} --partition {}`",
                settings.brokers.first().map_or("", String::as_str),
                partition.topic,
                partition.index
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Where it waited at the last look. The inner `None` is the log's beginning.
    waiting_at: Option<Option<Position>>,
    stuck: Option<(Cause, Instant)>,
}

impl Progress {
    /// Takes a look at the partition, and says whether it waits for records where it did at the last.
    pub fn stands_still(&mut self, is_waiting: bool, next_to_read: Option<Position>) -> bool {
        let now = is_waiting.then_some(next_to_read);
        let same = std::mem::replace(&mut self.waiting_at, now) == now && is_waiting;
        if !same {
            self.stuck = None;
        }
        same
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck.is_some()
    }

    /// Compares the position of a partition that stands still with its log's ends.
    pub fn compare(&mut self, at: Position, marks: Watermarks, now: Instant) {
        let high = marks.high.filter(|high| *high > at);
        let cause = match marks.stable {
            Some(end) if end > at => Some(Cause::Fetch { end }),
            Some(first) => high.map(|high| Cause::Transaction { first, high }),
            None => self.stuck.map(|(cause, _)| cause).or(high.map(|end| Cause::Fetch { end })),
        };
        // The time behind a transaction does not count against the fetch that follows its end.
        self.stuck = cause.map(|cause| match (self.stuck, cause) {
            (Some((Cause::Fetch { .. }, since)), Cause::Fetch { .. }) => (cause, since),
            (
                Some((Cause::Transaction { first: was, .. }, since)),
                Cause::Transaction { first, .. },
            ) if was == first => (cause, since),
            _ => (cause, now),
        });
    }

    /// The cause and its age, once that is `after` or more.
    pub fn stall(&self, after: Duration, now: Instant) -> Option<(Cause, Duration)> {
        let (cause, since) = self.stuck?;
        Some((cause, now.saturating_duration_since(since))).filter(|(_, lasted)| *lasted >= after)
    }
}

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

    /// One look a second: the position unless it is busy, the last stable offset, the high watermark.
    type Look = (Option<i64>, Option<i64>, Option<i64>);

    fn stall_after(looks: &[Look]) -> Option<Cause> {
        let (mut progress, mut now) = (Progress::default(), Instant::now());
        for &(at, stable, high) in looks {
            now += Duration::from_secs(1);
            let (at, stable, high) = (at.map(Position), stable.map(Position), high.map(Position));
            if progress.stands_still(at.is_some(), at) {
                progress.compare(at.unwrap(), Watermarks { stable, high }, now);
            }
        }
        progress.stall(Duration::from_secs(2), now).map(|(cause, _)| cause)
    }

    #[test]
    fn only_a_lasting_wait_below_the_end_is_a_stall() {
        let look = |at, stable, high| (Some(at), Some(stable), Some(high));
        let fetch = Some(Cause::Fetch { end: Position(9) });
        let open = Some(Cause::Transaction { first: Position(5), high: Position(9) });
        let (behind, unanswered) = (look(5, 5, 9), (Some(5), None, Some(9)));
        let cases: [(&str, &[Look], _); 10] = [
            ("idle", &[look(9, 9, 9); 4], None),
            ("empty answers", &[look(5, 9, 9); 4], fetch),
            ("no answer to a fetch", &[(Some(5), Some(9), None); 4], fetch),
            ("a leader that fell silent", &[unanswered; 4], fetch),
            ("an open transaction", &[behind; 4], open),
            ("a start inside one", &[look(7, 5, 9); 4], open),
            ("one lost answer", &[behind, behind, behind, unanswered], open),
            ("its end", &[behind, behind, behind, behind, look(5, 9, 9)], None),
            ("a moving stable offset", &[look(1, 1, 9), look(1, 1, 9), behind, behind], None),
            ("busy with a record", &[(None, Some(9), Some(9)); 4], None),
        ];
        for (name, looks, stall) in cases {
            assert_eq!(stall_after(looks), stall, "{name}");
        }
    }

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
