//! Several requests at once: a partition's senders, and the limits that all partitions share, on requests
//! in flight and requests a second.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::handle::{Job, PartitionHandle, next_id};
use super::ports::{Connection, Delivery};
use super::settings::Speed;
use super::state::Ticket;
use crate::record::Partition;
use crate::runtime::{self, lock, spawn};

/// As long as its connection is kept, which is all that an idle thread is good for.
const IDLE: Duration = Duration::from_secs(4);

/// How many idle senders the process keeps, unless `maxInFlight` is more.
const MOST_PARKED: usize = 512;

/// The idle threads' inboxes, latest last: a quiet partition keeps one thread warm, and the rest end.
/// `None` once the partition's thread has ended.
type Idle = Mutex<Option<Vec<(u64, Sender<Message>, Parked)>>>;

/// Counts as one of the process's idle senders.
struct Parked;

static PARKED: AtomicUsize = AtomicUsize::new(0);

impl Parked {
    fn take(most: usize) -> Option<Self> {
        let place = Self;
        (PARKED.fetch_add(1, Ordering::Relaxed) <= most).then_some(place)
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        PARKED.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A thread holds its own inbox only while it works, so one that is dropped from the list ends.
struct Message {
    job: Job,
    inbox: Sender<Message>,
}

/// The threads that send for one partition under concurrency. They exist only while there is work.
pub struct Senders(Arc<Pool>);

struct Pool {
    handle: Arc<PartitionHandle>,
    delivery: Arc<dyn Delivery>,
    attempt: Box<Attempt>,
    most_parked: usize,
    idle: Idle,
}

/// Does a job, and may give the next.
type Attempt = dyn Fn(&mut dyn Connection, Job) -> Option<Job> + Send + Sync;

impl Senders {
    pub fn new(
        handle: Arc<PartitionHandle>,
        delivery: Arc<dyn Delivery>,
        speed: &Speed,
        attempt: Box<Attempt>,
    ) -> Self {
        let (most_parked, idle) =
            (speed.max_in_flight.max(MOST_PARKED), Mutex::new(Some(Vec::new())));
        Self(Arc::new(Pool { handle, delivery, attempt, most_parked, idle }))
    }

    /// Gives the job back if the system will not start another thread.
    pub fn start(&self, job: Job) -> Result<(), Job> {
        let idle = lock(&self.0.idle).as_mut().and_then(Vec::pop);
        let inbox = idle.map(|(_, inbox, _)| inbox).unwrap_or_else(|| {
            let ((inbox, jobs), pool) = (bounded(1), self.0.clone());
            // On a failure the receiver is dropped, and the send below says so.
            _ = spawn(&self.0.handle.partition.to_string(), move || pool.work(&jobs));
            inbox
        });
        inbox.send(Message { job, inbox: inbox.clone() }).map_err(|refused| refused.0.job)
    }
}

impl Drop for Senders {
    fn drop(&mut self) {
        *lock(&self.0.idle) = None;
    }
}

impl Pool {
    fn work(&self, jobs: &Receiver<Message>) {
        let (own, mut http) = (next_id(), self.delivery.connection());
        self.handle.abortable(http.abort_handle(), || {
            while let Some(Message { job, inbox }) = self.next(own, jobs) {
                let mut next = Some(job);
                while let Some(job) = next {
                    next = (self.attempt)(&mut *http, job);
                }
                // Before the wake, so that the partition's thread finds this one and starts no other.
                // Bursts that move between partitions must not leave every partition's threads behind.
                if let Some(idle) = &mut *lock(&self.idle)
                    && let Some(place) = Parked::take(self.most_parked)
                {
                    idle.push((own, inbox, place));
                }
                self.handle.wake();
            }
        });
    }

    fn next(&self, own: u64, jobs: &Receiver<Message>) -> Option<Message> {
        runtime::recv_timeout(jobs, IDLE).ok().or_else(|| {
            // That closes the inbox, unless this thread has just been picked and a job is on its way.
            lock(&self.idle).iter_mut().for_each(|idle| idle.retain(|(id, ..)| *id != own));
            runtime::recv(jobs, None).ok()
        })
    }
}

/// Runs tasks in turn, on a thread that lasts as long as there are any.
#[derive(Clone, Default)]
pub struct Background(Arc<Mutex<Option<VecDeque<Task>>>>);

type Task = Box<dyn FnOnce() + Send>;

impl Background {
    /// Runs it on the caller's thread if the system will not start another.
    pub fn run(&self, partition: &Partition, task: impl FnOnce() + Send + 'static) {
        let mut tasks = lock(&self.0);
        let has_thread = tasks.is_some();
        tasks.get_or_insert_default().push_back(Box::new(task));
        drop(tasks);
        let this = self.clone();
        if !has_thread && spawn(&partition.to_string(), move || this.drain()).is_err() {
            self.drain();
        }
    }

    fn drain(&self) {
        let next = || {
            let mut tasks = lock(&self.0);
            tasks.take_if(|tasks| tasks.is_empty());
            tasks.as_mut()?.pop_front()
        };
        std::iter::from_fn(next).for_each(|task| task());
    }
}

/// The partitions that were refused a permit, so that the next in line can be woken.
type Waiting = HashMap<u64, Arc<PartitionHandle>>;

pub struct Limits {
    permits: Option<Mutex<(InFlightPermits, Waiting)>>,
    pace: Option<Mutex<Pace>>,
}

impl Limits {
    pub fn new(speed: &Speed) -> Self {
        Self {
            permits: (speed.concurrency > 1)
                .then(|| Mutex::new((InFlightPermits::new(speed.max_in_flight), HashMap::new()))),
            pace: speed.request_gap.map(|gap| Mutex::new(Pace::new(gap, runtime::now()))),
        }
    }

    /// See [`InFlightPermits::claim`]. A partition that is refused is woken when its turn comes.
    pub fn claim(&self, handle: &Arc<PartitionHandle>, using: usize, wants_more: bool) -> bool {
        let Some(permits) = &self.permits else { return false };
        let (permits, waiting) = &mut *lock(permits);
        let granted = permits.claim(handle.id, using, wants_more);
        if wants_more && !granted {
            waiting.insert(handle.id, handle.clone());
        } else {
            waiting.remove(&handle.id);
        }
        if let Some(next) = permits.next_in_line().and_then(|next| waiting.get(&next)) {
            next.wake();
        }
        granted
    }

    /// Waits until the rate limit allows one more request, or until this one may no longer start.
    /// Each partition has one such job at most, so partitions take turns.
    pub fn await_turn(&self, handle: &PartitionHandle, ticket: Ticket) {
        let Some(pace) = &self.pace else { return };
        let mut turn = None;
        while handle.with(|state| state.may_start(ticket)) {
            let at = *turn.get_or_insert_with(|| lock(pace).reserve(runtime::now()));
            if runtime::recv(&handle.interrupted, Some(at)).is_err() {
                return;
            }
        }
    }
}

/// The permits of `maxInFlight`. A partition's first request needs none, so none can starve.
#[derive(Debug)]
struct InFlightPermits {
    free: usize,
    holders: HashMap<u64, Holder>,
    /// Fewest permits first, then longest wait: `(permits, turn, partition)`.
    queue: BTreeSet<(usize, u64, u64)>,
    turns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Holder {
    permits: usize,
    turn: Option<u64>,
}

impl InFlightPermits {
    pub fn new(permits: usize) -> Self {
        Self { free: permits, holders: HashMap::new(), queue: BTreeSet::new(), turns: 0 }
    }

    /// A partition keeps `using` of its permits, gives back the rest, and may ask for one more. If it
    /// is refused, it stays in the queue until it next calls.
    pub fn claim(&mut self, partition: u64, using: usize, wants_more: bool) -> bool {
        let old = self.holders.remove(&partition).unwrap_or_default();
        if let Some(turn) = old.turn {
            self.queue.remove(&(old.permits, turn, partition));
        }
        let mut new = Holder { permits: using.min(old.permits), turn: None };
        self.free += old.permits - new.permits;
        self.turns += 1;
        let place = (new.permits, old.turn.unwrap_or(self.turns), partition);
        let granted =
            wants_more && self.free > 0 && self.queue.first().is_none_or(|first| place < *first);
        if granted {
            self.free -= 1;
            new.permits += 1;
        } else if wants_more {
            new.turn = Some(place.1);
            self.queue.insert(place);
        }
        if new.permits > 0 || new.turn.is_some() {
            self.holders.insert(partition, new);
        }
        granted
    }

    /// The partition that would get a permit if it asked again.
    pub fn next_in_line(&self) -> Option<u64> {
        self.queue.first().filter(|_| self.free > 0).map(|place| place.2)
    }
}

/// A sleep overshoots, and a little catching up keeps that from lowering the rate.
const CATCH_UP: Duration = Duration::from_millis(2);

/// Spaces requests evenly, in the order in which they ask.
#[derive(Debug)]
struct Pace {
    gap: Duration,
    next: Instant,
}

impl Pace {
    pub fn new(gap: Duration, now: Instant) -> Self {
        Self { gap, next: now }
    }

    /// When the caller's request may start.
    pub fn reserve(&mut self, now: Instant) -> Instant {
        let at = self.next.max(now.checked_sub(CATCH_UP).unwrap_or(now));
        self.next = at + self.gap;
        at
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn greedy_partitions_end_with_even_shares_and_never_more_than_there_is() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (total, count) = (rng.random_range(1..40), rng.random_range(1..6));
            let (mut permits, mut held) = (InFlightPermits::new(total), vec![0; count]);
            for _ in 0..2_000 {
                let mut asking = Some(rng.random_range(0..count));
                asking
                    .iter()
                    .for_each(|ended| held[*ended] = usize::saturating_sub(held[*ended], 1));
                while let Some(partition) = asking {
                    while permits.claim(partition as u64, held[partition], true) {
                        held[partition] += 1;
                    }
                    asking = permits.next_in_line().map(|next| next as usize);
                }
                assert_eq!(held.iter().sum::<usize>(), total, "seed {seed}");
            }
            let spread = held.iter().max().unwrap() - held.iter().min().unwrap();
            assert!(spread <= 1, "seed {seed}: {held:?}");
        }
    }

    #[test]
    fn among_equals_the_longest_wait_wins_and_one_that_holds_nothing_is_forgotten() {
        let mut permits = InFlightPermits::new(1);
        assert_eq!(
            [1, 3, 2].map(|partition| permits.claim(partition, 0, true)),
            [true, false, false]
        );
        assert_eq!(permits.next_in_line(), None);
        permits.claim(1, 0, false);
        assert_eq!(permits.next_in_line(), Some(3));
        assert_eq!([2, 3].map(|partition| permits.claim(partition, 0, true)), [false, true]);
        assert!(!permits.holders.contains_key(&1));
    }

    #[test]
    fn requests_are_spaced_and_a_lull_saves_up_no_burst() {
        let start = Instant::now();
        let mut pace = Pace::new(Duration::from_millis(100), start);
        let given = [0, 0, 50, 1_000, 1_000]
            .map(|asked| (pace.reserve(start + Duration::from_millis(asked)) - start).as_millis());
        assert_eq!(given, [0, 100, 200, 998, 1_098]);
    }
}
