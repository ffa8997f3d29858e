//! The one thread that commits. Concurrent or asynchronous commits can land out of order and rewind
//! an offset, so there is never more than one on its way.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{debug, info, warn};

use super::handle::{PartitionHandle, PartitionState};
use super::ledger::Snapshot;
use super::ports::{Consumer, KafkaError};
use super::recommit::{Cadence, REST_BEFORE_SECOND, Recommit, Round, STALLED_AFTER};
use super::settings::Settings;
use super::{lock, spawn};
use crate::record::Partition;
use crate::runtime::{self, Random, select};
use crate::telemetry::metrics;

/// A broker lets a commit expire `offsets.retention.minutes` after it was made, which may be 1.
const RENEW_EVERY: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Books {
    /// The partitions that may be committed. The broker checks no ownership, so this is the only
    /// check. Held from reading the positions until the commit is handed over, so that none starts for a
    /// partition after [`Committer::forget`].
    handles: Mutex<BTreeMap<Partition, Arc<PartitionHandle>>>,
    /// Held while a commit is on its way.
    turn: Mutex<()>,
}

/// The thread ends when the last of these is dropped.
#[derive(Clone)]
pub struct Committer {
    books: Arc<Books>,
    wake: Sender<()>,
    hurry: Sender<()>,
}

impl Committer {
    pub fn start(settings: &Settings, consumer: Arc<dyn Consumer>) -> Result<Self, String> {
        let ((wake, woken), (hurry, hurried)) = (bounded(1), bounded(1));
        let books = Arc::new(Books::default());
        let cadence = Cadence::new(settings.commit_interval, settings.backoff);
        let thread = Thread {
            consumer,
            books: books.clone(),
            cadence,
            recommit: Recommit::default(),
            renew_at: runtime::now() + RENEW_EVERY,
            warned: false,
        };
        spawn("committer", move || thread.run(&woken, &hurried))?;
        Ok(Self { books, wake, hurry })
    }

    /// All at once, so that starting positions are committed together.
    pub fn follow<'a>(&self, handles: impl Iterator<Item = &'a Arc<PartitionHandle>>) {
        lock(&self.books.handles)
            .extend(handles.map(|handle| (handle.partition.clone(), handle.clone())));
        self.hurry();
    }

    pub fn forget(&self, partition: &Partition) {
        lock(&self.books.handles).remove(partition);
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
        drop(lock(&self.books.turn));
    }

    /// Whether [`Committer::wait_out`] would return at once.
    pub fn is_idle(&self) -> bool {
        self.books.turn.try_lock().is_ok()
    }
}

struct Thread {
    consumer: Arc<dyn Consumer>,
    books: Arc<Books>,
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
        let books = self.books.clone();
        let (_turn, began) = (lock(&books.turn), runtime::now());
        self.add_repeats(began);
        let (mut due, mut reply) = self.send()?;
        if reply.is_ok() && self.recommit.needs_second(runtime::since(began)) {
            debug!("a commit was taken after a stall, and is made once more");
            runtime::sleep(REST_BEFORE_SECOND);
            (due, reply) = self.send().unwrap_or((due, reply));
        }
        for (handle, snapshot) in &due {
            let refusal =
                reply.as_ref().map_or_else(Some, |refused| refused.get(&handle.partition));
            handle.set_barred(refusal.is_some_and(KafkaError::is_lasting));
            if refusal.is_none() {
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
        let handles = lock(&self.books.handles);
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
        let handles = lock(&self.books.handles);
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
        if has_failed || runtime::since(began) >= STALLED_AFTER {
            due.iter()
                .for_each(|(handle, sent)| handle.with(|state| state.expect_late_commit(sent)));
        }
        Some((due, reply))
    }

    fn report(&mut self, reply: Reply) -> Round {
        let (round, error) = match reply.map(|refused| refused.into_values().next()) {
            Ok(None) => {
                if std::mem::take(&mut self.warned) {
                    info!("commits are confirmed again");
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
            warn!("a commit failed and will be retried: {}", error.explained());
        }
        round
    }
}

/// It keeps the tenure that it was made for, so a late answer confirms nothing of a later one.
type Due = (Arc<PartitionHandle>, Snapshot);

/// The partitions that the broker refused, or why the whole commit failed.
type Reply = Result<BTreeMap<Partition, KafkaError>, KafkaError>;
