//! Finds the stalls in which nothing fails: a partition waits for records, the log has some, and
//! none arrive.

use std::time::{Duration, Instant};

use crate::record::Position;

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
}
