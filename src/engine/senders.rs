//! A partition's further threads: its senders under concurrency, and one that waits for copies.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::handle::{Job, Link, PartitionHandle, next_id};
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
    attempt: Box<Attempt>,
    idle: Idle,
}

/// Does a job, and may give the next.
type Attempt = dyn Fn(&mut Link, Job) -> Option<Job> + Send + Sync;

impl Senders {
    pub fn new(handle: Arc<PartitionHandle>, attempt: Box<Attempt>) -> Self {
        Self(Arc::new(Pool { handle, attempt, idle: Mutex::new(Some(Vec::new())) }))
    }

    /// Gives the job back if the system will not start another thread.
    pub fn start(&self, job: Job) -> Option<Job> {
        let idle = lock(&self.0.idle).as_mut().and_then(Vec::pop);
        let inbox = idle.map(|(_, inbox, _)| inbox).unwrap_or_else(|| {
            let ((inbox, jobs), pool) = (bounded(1), self.0.clone());
            // On a failure the receiver is dropped, and the send below says so.
            _ = spawn(&self.0.handle.partition.to_string(), move || pool.work(&jobs));
            inbox
        });
        inbox.send(Message { job, inbox: inbox.clone() }).err().map(|refused| refused.0.job)
    }
}

impl Drop for Senders {
    fn drop(&mut self) {
        *lock(&self.0.idle) = None;
    }
}

impl Pool {
    fn work(&self, jobs: &Receiver<Message>) {
        let (own, mut link) = (next_id(), Link::default());
        while let Some(Message { job, inbox }) = self.next(own, jobs) {
            let most_parked = job.route.settings.speed.max_in_flight.max(MOST_PARKED);
            let mut next = Some(job);
            while let Some(job) = next {
                next = (self.attempt)(&mut link, job);
            }
            // Before the wake, so that the partition's thread finds this one and starts no other.
            // Bursts that move between partitions must not leave every partition's threads behind.
            if let Some(idle) = &mut *lock(&self.idle)
                && let Some(place) = Parked::take(most_parked)
            {
                idle.push((own, inbox, place));
            }
            self.handle.wake();
        }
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
