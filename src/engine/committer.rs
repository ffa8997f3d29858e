//! The one thread that commits. Concurrent or asynchronous commits can land out of order and rewind
//! an offset, so there is never more than one on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{debug, info, warn};
use rand::Rng;

use super::handle::{PartitionHandle, PartitionState};
use super::ledger::Snapshot;
use super::ports::{Consumer, ErrorKind, KafkaError};
use super::settings::Settings;
use crate::backoff::Backoff;
use crate::record::Partition;
use crate::runtime::{self, Random, lock, select, spawn};
use crate::telemetry::metrics;

/// A broker lets a commit expire `offsets.retention.minutes` after it was made, which may be 1.
const RENEW_EVERY: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Assignment {
    /// The partitions that may be committed. The broker checks no ownership, so this is the only
    /// check. Held from reading the positions until the commit is handed over, so that none starts for a
    /// partition after [`Committer::forget`].
    handles: Mutex<BTreeMap<Partition, Arc<PartitionHandle>>>,
    /// Held while a commit is on its way.
    turn: Mutex<()>,
    /// What a reload has made of the interval and the backoff.
    new_cadence: Mutex<Option<Cadence>>,
}

/// The thread ends when the last of these is dropped.
#[derive(Clone)]
pub struct Committer {
    assignment: Arc<Assignment>,
    wake: Sender<()>,
    hurry: Sender<()>,
}

impl Committer {
    pub fn start(settings: &Settings, consumer: Arc<dyn Consumer>) -> Result<Self, String> {
        let ((wake, woken), (hurry, hurried)) = (bounded(1), bounded(1));
        let assignment = Arc::new(Assignment::default());
        let cadence = Cadence::new(settings.commit_interval, settings.backoff);
        let thread = Thread {
            consumer,
            assignment: assignment.clone(),
            cadence,
            recommit: Recommit::default(),
            renew_at: runtime::now() + RENEW_EVERY,
            warned: false,
        };
        spawn("committer", move || thread.run(&woken, &hurried))?;
        Ok(Self { assignment, wake, hurry })
    }

    pub fn reload(&self, settings: &Settings) {
        let cadence = Cadence::new(settings.commit_interval, settings.backoff);
        *lock(&self.assignment.new_cadence) = Some(cadence);
        self.hurry();
    }

    /// For partitions that are never committed. It has no thread.
    pub fn none() -> Self {
        Self { assignment: Arc::default(), wake: bounded(0).0, hurry: bounded(0).0 }
    }

    /// All at once, so that starting positions are committed together.
    pub fn follow<'a>(&self, handles: impl Iterator<Item = &'a Arc<PartitionHandle>>) {
        lock(&self.assignment.handles)
            .extend(handles.map(|handle| (handle.partition.clone(), handle.clone())));
        self.hurry();
    }

    pub fn forget(&self, partition: &Partition) {
        lock(&self.assignment.handles).remove(partition);
    }

    /// A position may have moved: commit at once if idle, else when the interval is up.
    pub fn wake(&self) {
        _ = self.wake.try_send(());
    }

    /// Somebody is waiting: commit without waiting for the interval.
    pub fn hurry(&self) {
        _ = self.hurry.try_send(());
    }

    /// Waits for the commit that is on its way. One from before a rebalance carries the old
    /// generation, and librdkafka forgives its refusal only until the assignment is answered; after
    /// that it declares every partition lost.
    pub fn wait_out(&self) {
        drop(lock(&self.assignment.turn));
    }

    /// Whether [`Committer::wait_out`] would return at once.
    pub fn is_idle(&self) -> bool {
        self.assignment.turn.try_lock().is_ok()
    }
}

struct Thread {
    consumer: Arc<dyn Consumer>,
    assignment: Arc<Assignment>,
    cadence: Cadence,
    recommit: Recommit,
    renew_at: Instant,
    warned: bool,
}

impl Thread {
    fn run(mut self, woken: &Receiver<()>, hurried: &Receiver<()>) {
        loop {
            let due = self.recommit.next_repeat().map_or(self.renew_at, |at| at.min(self.renew_at));
            let open = select! {
                recv(*hurried) -> message => message.is_some(),
                recv(*woken) -> message => message.is_some(),
                until(Some(due)) => true,
            };
            if !open {
                return;
            }
            while let Some(round) = self.commit() {
                if let Some(cadence) = lock(&self.assignment.new_cadence).take() {
                    self.cadence = cadence;
                }
                let pause = self.cadence.pause_after(&round, &mut Random);
                runtime::sleep(pause.rest);
                if !runtime::stays_open(hurried, pause.linger) {
                    return;
                }
            }
        }
    }

    /// `None` when there is nothing to commit.
    fn commit(&mut self) -> Option<Round> {
        let assignment = self.assignment.clone();
        let (_turn, began) = (lock(&assignment.turn), runtime::now());
        self.add_repeats(began);
        let (mut due, mut reply) = self.send()?;
        if reply.is_ok() && self.recommit.needs_second(runtime::since(began)) {
            debug!("a commit was taken after a stall, and is made once more");
            runtime::sleep(REST_BEFORE_SECOND);
            (due, reply) = self.send().unwrap_or((due, reply));
        }
        for (handle, snapshot) in &due {
            if refusal(&reply, &handle.partition).is_none() {
                debug!("committed {} at {}", handle.partition, snapshot.checkpoint.position);
                if handle.with(|state| state.confirm(snapshot, runtime::now())) {
                    handle.wake();
                }
            }
        }
        let round = self.report(reply);
        let sent = due.iter().map(|(handle, _)| handle.partition.clone()).collect();
        self.recommit.note(sent, &round, runtime::since(began), runtime::now());
        Some(round)
    }

    /// Makes positions due that have not moved.
    fn add_repeats(&mut self, now: Instant) {
        let handles = lock(&self.assignment.handles);
        for handle in self.recommit.take_due(now).iter().filter_map(|it| handles.get(it)) {
            handle.with(PartitionState::doubt_commit);
        }
        if self.renew_at <= now {
            self.renew_at = now + RENEW_EVERY;
            handles.values().for_each(|handle| handle.with(PartitionState::renew_commit));
        }
    }

    /// Sends what is due, and confirms nothing.
    fn send(&self) -> Option<(Vec<Due>, Reply)> {
        let handles = lock(&self.assignment.handles);
        let due = |handle: &Arc<PartitionHandle>| {
            Some((handle.clone(), handle.with(|state| state.due())?))
        };
        let due =
            Some(Vec::from_iter(handles.values().filter_map(due))).filter(|it| !it.is_empty())?;
        let commits =
            due.iter().map(|(handle, it)| (handle.partition.clone(), it.checkpoint.clone()));
        let commit = self.consumer.start_commit(&Vec::from_iter(commits));
        drop(handles);
        let began = runtime::now();
        // No timeout: a commit that we gave up on would still be pending, and could land after a newer one.
        let reply = commit.and_then(|commit| commit(None));
        let has_failed = reply.as_ref().is_err_and(|error| !error.is_membership());
        let may_land_late = has_failed || runtime::since(began) >= STALLED_AFTER;
        for (handle, sent) in &due {
            let refusal = refusal(&reply, &handle.partition);
            handle.set_commit_denied(refusal.is_some_and(KafkaError::is_lasting));
            if refusal.is_some_and(|error| error.kind == ErrorKind::MetadataTooLarge) {
                handle.with(PartitionState::shed_metadata);
            }
            if may_land_late {
                handle.with(|state| state.expect_late_commit(sent));
            }
        }
        Some((due, reply))
    }

    fn report(&mut self, reply: Reply) -> Round {
        let (round, error) = match reply.map(|refused| refused.into_values().next()) {
            Ok(None) => {
                if std::mem::take(&mut self.warned) {
                    info!(event = "commit_recovered"; "commits are confirmed again");
                }
                return Round::Confirmed;
            }
            Err(error) if error.is_membership() => {
                debug!("a commit met a rebalance: {error}");
                return Round::MetRebalance;
            }
            Ok(Some(error)) => (Round::Partly, error),
            Err(error) => (Round::Failed, error),
        };
        metrics::commit_failed();
        if !std::mem::replace(&mut self.warned, true) {
            warn!(event = "commit_failed"; "a commit failed and will be retried: {}", error.explained());
        }
        round
    }
}

/// It keeps the assignment that it was made for, so a late answer confirms nothing of a later one.
type Due = (Arc<PartitionHandle>, Snapshot);

/// The partitions that the broker refused, or why the whole commit failed.
type Reply = Result<BTreeMap<Partition, KafkaError>, KafkaError>;

fn refusal<'a>(reply: &'a Reply, partition: &Partition) -> Option<&'a KafkaError> {
    reply.as_ref().map_or_else(Some, |refused| refused.get(partition))
}

/// The least wait after a refusal. A rebalance refuses commits only briefly, and a revoke may be
/// waiting for this one.
const RETRY_SOON: Duration = Duration::from_millis(50);

/// librdkafka waits longer than this before it sends a request again.
const SUSPECT_AFTER: Duration = Duration::from_millis(50);

/// Counted from the next commit that the broker takes.
const REPEAT_AFTER: Duration = Duration::from_secs(2);

/// A commit that takes this long may have timed out inside librdkafka, and been sent again.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// Lets the requests that waited land before the second commit.
const REST_BEFORE_SECOND: Duration = Duration::from_millis(50);

/// Which positions are committed once more. A request that was given up on, or that librdkafka sent
/// twice, can still be with the broker, and nothing stops it from landing after later ones.
#[derive(Debug, Default)]
struct Recommit {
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
enum Round {
    Confirmed,
    Partly,
    MetRebalance,
    Failed,
}

/// The wait between two commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Pause {
    /// However hard the committer is hurried, it does not hammer a broker that refuses.
    pub rest: Duration,
    /// After the rest, and only until it is hurried.
    pub linger: Duration,
}

#[derive(Debug)]
struct Cadence {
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
