//! Which positions to commit once more. A request that was given up on, or that librdkafka sent
//! twice, can still be with the broker, and nothing stops it from landing after later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::commits::Round;
use crate::record::{Partition, Position};

/// librdkafka waits longer than this before it sends a request again.
const SUSPECT_AFTER: Duration = Duration::from_millis(50);

/// Counted from the next commit that the broker takes.
const REPEAT_AFTER: Duration = Duration::from_secs(2);

/// A commit that takes this long may have timed out inside librdkafka, and been sent again.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// Lets the requests that waited land before the second commit.
pub const REST_BEFORE_SECOND: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Doubt {
    /// A commit has failed, and none has been taken since.
    failing: bool,
    unanswered: BTreeSet<Partition>,
    repeat_at: BTreeMap<Partition, Instant>,
    /// In the commit under way. If its slowness counted, a distant broker would get it for ever.
    repeating: BTreeSet<Partition>,
}

impl Doubt {
    pub fn next_repeat(&self) -> Option<Instant> {
        self.repeat_at.values().min().copied()
    }

    /// Asked before each commit.
    pub fn take_due(&mut self, now: Instant) -> Vec<Partition> {
        let due = self.repeat_at.extract_if(.., |_, at| *at <= now);
        self.repeating = due.map(|(partition, _)| partition).collect();
        self.repeating.iter().cloned().collect()
    }

    /// Whether a commit that the broker took counts only once a second has followed it. A broker that
    /// comes out of a stall takes the requests that waited all at once, in any order, and a stop or
    /// a revoke would not wait for the repeat.
    pub fn needs_second(&self, took: Duration) -> bool {
        self.failing || took >= STALLED_AFTER
    }

    pub fn note<E>(
        &mut self,
        sent: Vec<(Partition, Position)>,
        round: &Round<E>,
        took: Duration,
        now: Instant,
    ) {
        let failed = matches!(round, Round::Failed(_));
        self.failing |= failed;
        let is_suspect =
            |it: &Partition| failed || (took >= SUSPECT_AFTER && !self.repeating.contains(it));
        self.unanswered.extend(sent.into_iter().map(|(partition, _)| partition).filter(is_suspect));
        if matches!(round, Round::Confirmed | Round::Partly(_)) {
            self.failing = false;
            let suspects = std::mem::take(&mut self.unanswered).into_iter();
            self.repeat_at.extend(suspects.map(|partition| (partition, now + REPEAT_AFTER)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_success_after_a_failure_or_a_stall_needs_a_second() {
        let (mut doubt, millis) = (Doubt::default(), Duration::from_millis);
        assert!(!doubt.needs_second(millis(999)));
        assert!(doubt.needs_second(millis(1_000)));
        for (round, needed) in [
            (Round::MetRebalance(()), false),
            (Round::Failed(()), true),
            (Round::MetRebalance(()), true),
            (Round::Confirmed, false),
        ] {
            doubt.note(Vec::new(), &round, millis(1), Instant::now());
            assert_eq!(doubt.needs_second(millis(1)), needed, "{round:?}");
        }
    }

    #[test]
    fn a_failed_or_slow_commit_is_repeated_once_and_only_after_a_success() {
        let (mut doubt, start, millis) = (Doubt::default(), Instant::now(), Duration::from_millis);
        let partition = |index| Partition::new("t", index);
        let note = |doubt: &mut Doubt, index, round, took, now| {
            let sent = vec![(partition(index), Position(0))];
            doubt.note::<()>(sent, &round, millis(took), start + millis(now));
        };
        note(&mut doubt, 0, Round::Confirmed, 49, 0);
        note(&mut doubt, 1, Round::Failed(()), 1, 100);
        note(&mut doubt, 1, Round::MetRebalance(()), 1, 200);
        assert_eq!(doubt.next_repeat(), None);
        note(&mut doubt, 1, Round::Confirmed, 1, 500);
        note(&mut doubt, 2, Round::Partly(()), 50, 600);
        assert_eq!(doubt.take_due(start + millis(2_499)), []);
        assert_eq!(doubt.take_due(start + millis(2_500)), [partition(1)]);
        note(&mut doubt, 1, Round::Confirmed, 50, 2_550);
        assert_eq!(doubt.next_repeat(), Some(start + millis(2_600)));
        assert_eq!(doubt.take_due(start + millis(9_000)), [partition(2)]);
    }
}
