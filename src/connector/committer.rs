//! The one thread that commits. Concurrent or asynchronous commits can land out of order and rewind
//! an offset, so there is never more than one on its way.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use log::{debug, info, warn};

use super::slot::Slot;
use super::{lock, spawn};
use crate::config::Config;
use crate::kafka::{Consumer, KafkaError};
use crate::record::Partition;

/// A rebalance refuses commits only briefly, and a revoke may be waiting for this one.
const RETRY_SOON: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Books {
    /// Held from reading the positions until the commit is handed over, so that none starts for a
    /// partition after [`Committer::forget`].
    slots: Mutex<BTreeMap<Partition, Arc<Slot>>>,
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
    pub fn start(config: Arc<Config>, consumer: Arc<Consumer>) -> Result<Self, String> {
        let ((wake, woken), (hurry, hurried)) = (bounded(1), bounded(1));
        let books = Arc::new(Books::default());
        let thread = Thread { config, consumer, books: books.clone(), failures: 0, warned: false };
        spawn("committer", move || thread.run(&woken, &hurried))?;
        Ok(Self { books, wake, hurry })
    }

    pub fn follow(&self, slot: &Arc<Slot>) {
        lock(&self.books.slots).insert(slot.partition.clone(), slot.clone());
    }

    pub fn forget(&self, partition: &Partition) {
        lock(&self.books.slots).remove(partition);
    }

    /// A position may have moved: commit at once if idle, else when the interval is up.
    pub fn wake(&self) {
        _ = self.wake.try_send(());
    }

    /// Somebody is waiting: commit without waiting for the interval.
    pub fn hurry(&self) {
        _ = self.hurry.try_send(());
    }

    /// Waits out the commit that is on its way, and holds back the next.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.books.turn)
    }
}

struct Thread {
    config: Arc<Config>,
    consumer: Arc<Consumer>,
    books: Arc<Books>,
    failures: u64,
    warned: bool,
}

enum Round {
    NothingToCommit,
    Confirmed,
    Partly(KafkaError),
    Failed(KafkaError),
}

impl Thread {
    fn run(mut self, woken: &Receiver<()>, hurried: &Receiver<()>) {
        loop {
            let open = select! {
                recv(woken) -> message => message.is_ok(),
                recv(hurried) -> message => message.is_ok(),
            };
            if !open {
                return;
            }
            while let Some(pause) = self.pause_after(self.commit()) {
                if hurried.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        }
    }

    fn commit(&self) -> Round {
        let _turn = lock(&self.books.turn);
        let slots = lock(&self.books.slots);
        let due: Vec<_> = slots
            .values()
            .filter_map(|slot| Some((slot.clone(), slot.with(|machine| machine.unconfirmed())?)))
            .collect();
        if due.is_empty() {
            return Round::NothingToCommit;
        }
        let positions: Vec<_> =
            due.iter().map(|(slot, mark)| (slot.partition.clone(), mark.position)).collect();
        let commit = self.consumer.start_commit(&positions);
        drop(slots);

        // No timeout: a commit that we gave up on would still be pending, and could land after a newer one.
        let refused = match commit.and_then(|commit| commit.wait(None)) {
            Ok(refused) => refused,
            Err(error) => return Round::Failed(error),
        };
        for (slot, mark) in due.iter().filter(|(slot, _)| !refused.contains_key(&slot.partition)) {
            debug!("committed {} at {}", slot.partition, mark.position);
            if slot.with(|machine| machine.confirm(*mark, Instant::now())) {
                slot.wake();
            }
        }
        refused.into_values().next().map_or(Round::Confirmed, Round::Partly)
    }

    /// `None` when there is nothing left to do.
    fn pause_after(&mut self, round: Round) -> Option<Duration> {
        let interval = self.config.commit_interval;
        match round {
            Round::NothingToCommit => None,
            Round::Confirmed => {
                if std::mem::take(&mut self.warned) {
                    info!("commits are confirmed again");
                }
                self.failures = 0;
                Some(interval)
            }
            Round::Failed(error) if error.is_membership() => {
                debug!("a commit met a rebalance: {error}");
                Some(RETRY_SOON)
            }
            // The other partitions are not made to wait for the one that is refused.
            Round::Partly(error) => {
                self.warn_once(&error);
                Some(interval.max(RETRY_SOON))
            }
            Round::Failed(error) => {
                self.warn_once(&error);
                self.failures += 1;
                Some(self.config.backoff.wait(self.failures, None, &mut rand::rng()))
            }
        }
    }

    fn warn_once(&mut self, error: &KafkaError) {
        if !std::mem::replace(&mut self.warned, true) {
            warn!("a commit failed and will be retried: {}", error.explained());
        }
    }
}
