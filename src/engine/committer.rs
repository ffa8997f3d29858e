//! The one thread that commits. Concurrent or asynchronous commits can land out of order and rewind
//! an offset, so there is never more than one on its way.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{debug, info, warn};

use super::slot::Slot;
use super::{lock, spawn};
use crate::engine::ports::{Consumer, KafkaError};
use crate::engine::settings::Settings;
use crate::observe::metrics;
use crate::record::Partition;
use crate::rules::commits::{Cadence, Commit, Reply, Roll, Round};
use crate::rules::doubt::{Doubt, REST_BEFORE_SECOND};
use crate::runtime::{self, Random, select};

/// A broker lets a commit expire `offsets.retention.minutes` after it was made, which may be 1.
const RENEW_EVERY: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Books {
    /// Held from reading the positions until the commit is handed over, so that none starts for a
    /// partition after [`Committer::forget`].
    slots: Mutex<Roll<Arc<Slot>>>,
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
            doubt: Doubt::default(),
            renew_at: runtime::now() + RENEW_EVERY,
            warned: false,
        };
        spawn("committer", move || thread.run(&woken, &hurried))?;
        Ok(Self { books, wake, hurry })
    }

    /// All at once, so that starting positions are committed together.
    pub fn follow<'a>(&self, slots: impl Iterator<Item = &'a Arc<Slot>>) {
        lock(&self.books.slots).follow(slots.map(|slot| (slot.partition.clone(), slot.clone())));
        self.hurry();
    }

    pub fn forget(&self, partition: &Partition) {
        lock(&self.books.slots).forget(partition);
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
    doubt: Doubt,
    renew_at: Instant,
    warned: bool,
}

impl Thread {
    fn run(mut self, woken: &Receiver<()>, hurried: &Receiver<()>) {
        loop {
            let due = self.doubt.next_repeat().map_or(self.renew_at, |at| at.min(self.renew_at));
            let open = select! {
                recv(*hurried) -> message => message.is_some(),
                recv(*woken) -> message => message.is_some(),
                until(Some(due)) => true,
            };
            if !open {
                return;
            }
            while let Some(round) = self.commit() {
                self.report(&round);
                let pause = self.cadence.pause_after(&round, &mut Random);
                runtime::sleep(pause.rest);
                if !runtime::stays_open(&hurried, pause.linger) {
                    return;
                }
            }
        }
    }

    /// `None` when there is nothing to commit.
    fn commit(&mut self) -> Option<Round<KafkaError>> {
        let _turn = lock(&self.books.turn);
        let began = runtime::now();
        lock(&self.books.slots).doubt(&self.doubt.take_due(began));
        if self.renew_at <= began {
            self.renew_at = began + RENEW_EVERY;
            lock(&self.books.slots).renew();
        }
        let (mut due, mut reply) = self.send()?;
        if reply.is_ok() && self.doubt.needs_second(runtime::since(began)) {
            debug!("a commit was taken after a stall, and is made once more");
            runtime::sleep(REST_BEFORE_SECOND);
            (due, reply) = self.send().unwrap_or((due, reply));
        }
        let positions = due.positions();
        let round = due.answered(reply, runtime::now(), |partition, position| {
            debug!("committed {partition} at {position}");
        });
        self.doubt.note(positions, &round, runtime::since(began), runtime::now());
        Some(round)
    }

    /// Sends what is due, and confirms nothing.
    fn send(&self) -> Option<(Commit<Arc<Slot>>, Reply<KafkaError>)> {
        let slots = lock(&self.books.slots);
        let due = slots.due()?;
        let commit = self.consumer.start_commit(&due.checkpoints());
        drop(slots);
        // No timeout: a commit that we gave up on would still be pending, and could land after a newer one.
        Some((due, commit.and_then(|commit| commit(None))))
    }

    fn report(&mut self, round: &Round<KafkaError>) {
        match round {
            Round::Confirmed => {
                if std::mem::take(&mut self.warned) {
                    info!("commits are confirmed again");
                }
            }
            Round::MetRebalance(error) => debug!("a commit met a rebalance: {error}"),
            Round::Partly(error) | Round::Failed(error) => self.note_failure(error),
        }
    }

    fn note_failure(&mut self, error: &KafkaError) {
        metrics::commit_failed();
        if !std::mem::replace(&mut self.warned, true) {
            warn!("a commit failed and will be retried: {}", error.explained());
        }
    }
}
