//! The one thread that commits. Concurrent or asynchronous commits can land out of order and rewind
//! an offset, so there is never more than one on its way.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use log::{debug, info, warn};

use super::slot::Slot;
use super::{lock, spawn};
use crate::config::Config;
use crate::kafka::{Consumer, KafkaError};
use crate::observe::metrics;
use crate::record::Partition;

/// The least wait after a refusal. A rebalance refuses commits only briefly, and a revoke may be
/// waiting for this one.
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
        let thread = Thread {
            config,
            consumer,
            books: books.clone(),
            failures: 0,
            refused: false,
            warned: false,
        };
        spawn("committer", move || thread.run(&woken, &hurried))?;
        Ok(Self { books, wake, hurry })
    }

    /// All at once, so that starting positions are committed together.
    pub fn follow<'a>(&self, slots: impl Iterator<Item = &'a Arc<Slot>>) {
        lock(&self.books.slots).extend(slots.map(|slot| (slot.partition.clone(), slot.clone())));
        self.hurry();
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
    config: Arc<Config>,
    consumer: Arc<Consumer>,
    books: Arc<Books>,
    failures: u64,
    refused: bool,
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
                // However hard it is hurried, it does not hammer a broker that refuses.
                let rest = if self.refused { RETRY_SOON } else { Duration::ZERO };
                std::thread::sleep(rest);
                if hurried.recv_timeout(pause.saturating_sub(rest))
                    == Err(RecvTimeoutError::Disconnected)
                {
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
        let answer = commit.and_then(|commit| commit.wait(None));
        for (slot, mark) in &due {
            let refusal = answer.as_ref().map_or_else(Some, |refused| refused.get(&slot.partition));
            slot.barred.store(refusal.is_some_and(KafkaError::is_lasting), Ordering::Relaxed);
            if refusal.is_none() {
                debug!("committed {} at {}", slot.partition, mark.position);
                if slot.with(|machine| machine.confirm(*mark, Instant::now())) {
                    slot.wake();
                }
            }
        }
        match answer {
            Ok(refused) => refused.into_values().next().map_or(Round::Confirmed, Round::Partly),
            Err(error) => Round::Failed(error),
        }
    }

    /// `None` when there is nothing left to do.
    fn pause_after(&mut self, round: Round) -> Option<Duration> {
        let interval = self.config.commit_interval;
        self.refused = matches!(round, Round::Partly(_) | Round::Failed(_));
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
                Some(Duration::ZERO)
            }
            // The other partitions are not made to wait for the one that is refused.
            Round::Partly(error) => {
                self.note_failure(&error);
                Some(interval)
            }
            Round::Failed(error) => {
                self.note_failure(&error);
                self.failures += 1;
                Some(self.config.backoff.wait(self.failures, None, &mut rand::rng()))
            }
        }
    }

    fn note_failure(&mut self, error: &KafkaError) {
        metrics::commit_failed();
        if !std::mem::replace(&mut self.warned, true) {
            warn!("a commit failed and will be retried: {}", error.explained());
        }
    }
}
