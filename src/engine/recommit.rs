//! When the committer goes again, and which positions it commits once more. A request that was given
//! up on, or that librdkafka sent twice, can still be with the broker, and nothing stops it from
//! landing after later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rand::Rng;

use crate::backoff::Backoff;
use crate::record::Partition;

/// The least wait after a refusal. A rebalance refuses commits only briefly, and a revoke may be
/// waiting for this one.
const RETRY_SOON: Duration = Duration::from_millis(50);

/// librdkafka waits longer than this before it sends a request again.
const SUSPECT_AFTER: Duration = Duration::from_millis(50);

/// Counted from the next commit that the broker takes.
const REPEAT_AFTER: Duration = Duration::from_secs(2);

/// A commit that takes this long may have timed out inside librdkafka, and been sent again.
pub const STALLED_AFTER: Duration = Duration::from_secs(1);

/// Lets the requests that waited land before the second commit.
pub const REST_BEFORE_SECOND: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Recommit {
    /// A commit has failed, and none has been taken since.
    failing: bool,
    unanswered: BTreeSet<Partition>,
    repeat_at: BTreeMap<Partition, Instant>,
    /// In the commit under way. If its slowness counted, a distant broker would get it for ever.
    repeating: BTreeSet<Partition>,
}

impl Recommit {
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

    pub fn note(&mut self, sent: Vec<Partition>, round: &Round, took: Duration, now: Instant) {
        let failed = matches!(round, Round::Failed);
        self.failing |= failed;
        let is_suspect =
            |it: &Partition| failed || (took >= SUSPECT_AFTER && !self.repeating.contains(it));
        self.unanswered.extend(sent.into_iter().filter(is_suspect));
        if matches!(round, Round::Confirmed | Round::Partly) {
            self.failing = false;
            let suspects = std::mem::take(&mut self.unanswered).into_iter();
            self.repeat_at.extend(suspects.map(|partition| (partition, now + REPEAT_AFTER)));
        }
    }
}

/// How the broker answered a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Confirmed,
    Partly,
    MetRebalance,
    Failed,
}

/// The wait between two commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// However hard the committer is hurried, it does not hammer a broker that refuses.
    pub rest: Duration,
    /// After the rest, and only until it is hurried.
    pub linger: Duration,
}

#[derive(Debug)]
pub struct Cadence {
    interval: Duration,
    backoff: Backoff,
    failures: u64,
}

impl Cadence {
    pub fn new(interval: Duration, backoff: Backoff) -> Self {
        Self { interval, backoff, failures: 0 }
    }

    pub fn pause_after(&mut self, round: &Round, rng: &mut impl Rng) -> Pause {
        let (rest, whole) = match round {
            Round::Confirmed => {
                self.failures = 0;
                (Duration::ZERO, self.interval)
            }
            Round::MetRebalance => (RETRY_SOON, Duration::ZERO),
            // The other partitions are not made to wait for the one that is refused.
            Round::Partly => (RETRY_SOON, self.interval),
            Round::Failed => {
                self.failures += 1;
                (RETRY_SOON, self.backoff.wait(self.failures, None, rng))
            }
        };
        Pause { rest, linger: whole.saturating_sub(rest) }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn a_refusal_forces_a_rest_and_only_failures_in_a_row_back_off() {
        let (rng, millis) = (&mut StdRng::seed_from_u64(0), Duration::from_millis);
        let mut cadence =
            Cadence::new(millis(200), Backoff::new(millis(1_000), millis(60_000)).unwrap());
        let mut pause = |round| {
            let Pause { rest, linger } = cadence.pause_after(&round, rng);
            (rest.as_millis(), linger.as_millis())
        };
        assert_eq!(pause(Round::MetRebalance), (50, 0));
        assert_eq!(pause(Round::Partly), (50, 150));
        assert_eq!(pause(Round::Failed), (50, 950));
        assert!((0..10).map(|_| pause(Round::Failed).1).max() > Some(10_000));
        assert_eq!(pause(Round::Confirmed), (0, 200));
        assert_eq!(pause(Round::Failed), (50, 950));
    }

    #[test]
    fn the_first_success_after_a_failure_or_a_stall_needs_a_second() {
        let (mut recommit, millis) = (Recommit::default(), Duration::from_millis);
        assert!(!recommit.needs_second(millis(999)));
        assert!(recommit.needs_second(millis(1_000)));
        for (round, needed) in [
            (Round::MetRebalance, false),
            (Round::Failed, true),
            (Round::MetRebalance, true),
            (Round::Confirmed, false),
        ] {
            recommit.note(Vec::new(), &round, millis(1), Instant::now());
            assert_eq!(recommit.needs_second(millis(1)), needed, "{round:?}");
        }
    }

    #[test]
    fn a_failed_or_slow_commit_is_repeated_once_and_only_after_a_success() {
        let (mut recommit, start, millis) =
            (Recommit::default(), Instant::now(), Duration::from_millis);
        let partition = |index| Partition::new("t", index);
        let note = |recommit: &mut Recommit, index, round, took, now| {
            let sent = vec![partition(index)];
            recommit.note(sent, &round, millis(took), start + millis(now));
        };
        note(&mut recommit, 0, Round::Confirmed, 49, 0);
        note(&mut recommit, 1, Round::Failed, 1, 100);
        note(&mut recommit, 1, Round::MetRebalance, 1, 200);
        assert_eq!(recommit.next_repeat(), None);
        note(&mut recommit, 1, Round::Confirmed, 1, 500);
        note(&mut recommit, 2, Round::Partly, 50, 600);
        assert_eq!(recommit.take_due(start + millis(2_499)), []);
        assert_eq!(recommit.take_due(start + millis(2_500)), [partition(1)]);
        note(&mut recommit, 1, Round::Confirmed, 50, 2_550);
        assert_eq!(recommit.next_repeat(), Some(start + millis(2_600)));
        assert_eq!(recommit.take_due(start + millis(9_000)), [partition(2)]);
    }
}
