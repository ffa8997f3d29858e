//! The threads that send for one partition under concurrency. They exist only while there is work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::handle::{Job, PartitionHandle, next_id};
use super::ports::Connection;
use super::shared::Shared;
use super::{lock, spawn};
use crate::runtime::{self};

/// As long as its connection is kept, which is all that an idle thread is good for.
const IDLE: Duration = Duration::from_secs(4);

/// How many idle senders the process keeps, unless `maxInFlight` is more.
const MOST_PARKED: usize = 512;

/// The idle threads' inboxes, latest last: a quiet partition keeps one thread warm, and the rest end.
/// `None` once the partition's thread has ended.
type Idle = Mutex<Option<Vec<(u64, Sender<Errand>, Parked)>>>;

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
struct Errand {
    job: Job,
    inbox: Sender<Errand>,
}

pub type Attempt = fn(&Shared, &PartitionHandle, &mut dyn Connection, Job);

pub struct Senders {
    attempt: Attempt,
    shared: Arc<Shared>,
    handle: Arc<PartitionHandle>,
    idle: Arc<Idle>,
}

impl Senders {
    pub fn new(shared: Arc<Shared>, handle: Arc<PartitionHandle>, attempt: Attempt) -> Self {
        Self { attempt, shared, handle, idle: Arc::new(Mutex::new(Some(Vec::new()))) }
    }

    /// Gives the job back if the system will not start another thread.
    pub fn start(&self, job: Job) -> Result<(), Job> {
        let idle = lock(&self.idle).as_mut().and_then(Vec::pop);
        let inbox = match idle {
            Some((_, inbox, _)) => inbox,
            None => {
                let (inbox, jobs) = bounded(1);
                let (shared, handle, idle) =
                    (self.shared.clone(), self.handle.clone(), self.idle.clone());
                let attempt = self.attempt;
                // On a failure the receiver is dropped, and the send below says so.
                _ = spawn(&handle.partition.to_string(), move || {
                    work(attempt, &shared, &handle, &idle, &jobs)
                });
                inbox
            }
        };
        inbox.send(Errand { job, inbox: inbox.clone() }).map_err(|refused| refused.0.job)
    }
}

impl Drop for Senders {
    fn drop(&mut self) {
        *lock(&self.idle) = None;
    }
}

fn work(
    attempt: Attempt,
    shared: &Shared,
    handle: &PartitionHandle,
    idle: &Idle,
    jobs: &Receiver<Errand>,
) {
    let (own, mut http) = (next_id(), shared.ports.delivery.connection());
    handle.abortable(http.abort_handle(), || {
        while let Some(Errand { job, inbox }) = next(own, idle, jobs) {
            attempt(shared, handle, &mut *http, job);
            // Before the wake, so that the partition's thread finds this one and starts no other.
            // Bursts that move between partitions must not leave every partition's threads behind.
            if let Some(idle) = &mut *lock(idle)
                && let Some(place) =
                    Parked::take(shared.settings.speed.max_in_flight.max(MOST_PARKED))
            {
                idle.push((own, inbox, place));
            }
            handle.wake();
        }
    });
}

fn next(own: u64, idle: &Idle, jobs: &Receiver<Errand>) -> Option<Errand> {
    runtime::recv_timeout(jobs, IDLE).ok().or_else(|| {
        // That closes the inbox, unless this thread has just been picked and a job is on its way.
        lock(idle).iter_mut().for_each(|idle| idle.retain(|(id, ..)| *id != own));
        runtime::recv(jobs, None).ok()
    })
}
