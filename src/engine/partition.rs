//! A partition's thread, and a record's way from its queue to its commit: fetch, deliver, commit.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::attempt::Attempt;
use super::buffer::Allocation;
use super::handle::{Job, Link, PartitionHandle, Unsettled};
use super::poison::Begun;
use super::ports::{Fetched, Headers, Queued};
use super::routing::Route;
use super::senders::{Background, Senders};
use super::shared::Shared;
use super::state::{Arrival, Poison, Policy, Refused, Step};
use crate::record::Record;
use crate::runtime::{self, Random, lock};
use crate::telemetry::metrics;
use crate::verdict::{Failure, Refusal};

#[derive(Clone)]
pub struct Worker {
    pub shared: Arc<Shared>,
    pub handle: Arc<PartitionHandle>,
    pub woken: Receiver<()>,
    /// Waits for the acknowledgements of the copies that later records overtake.
    copies: Background,
}

/// What is left to do once the steps that need no request are done.
enum Next {
    Send(Job),
    Wait(Option<Instant>),
    Exit,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, handle: Arc<PartitionHandle>, woken: Receiver<()>) -> Self {
        Self { shared, handle, woken, copies: Background::default() }
    }

    pub fn run(&self, link: &mut Link) {
        let senders = self.senders();
        loop {
            match self.next() {
                Next::Send(job) => {
                    let own = match job.route.settings.speed.concurrency {
                        1 => Some(job),
                        _ => senders.start(job),
                    };
                    own.into_iter().for_each(|job| self.attempt(link, job));
                }
                Next::Wait(until) => _ = runtime::recv(&self.woken, until),
                Next::Exit => break,
            }
        }
        self.handle.claim(&self.handle.route(), 0, false);
        self.shared.committer.hurry();
    }

    /// Fetches until a record can be sent. One thread does so at a time, which keeps their order.
    fn next(&self) -> Next {
        let Self { shared, handle, .. } = self;
        let _turn = lock(&handle.turn);
        loop {
            let route = self.route();
            let claim = |using, wants_more| handle.claim(&route, using, wants_more);
            match handle.with(|state| state.step(runtime::now(), claim)) {
                Step::FindEnd => self.find_end(),
                Step::Fetch(until) => match handle.queue(|queue| queue.poll()).flatten() {
                    Some(fetched) => self.take(fetched),
                    None => return Next::Wait(until),
                },
                Step::Refetch(_) => self.refetch(),
                Step::Start(work) => return Next::Send(Job { work, route }),
                Step::Log(poison) => self.log(&route, &poison),
                Step::AwaitCommit(until) => {
                    shared.committer.hurry();
                    return Next::Wait(until);
                }
                Step::Wait(until) => return Next::Wait(until),
                Step::Exit => return Next::Exit,
            }
        }
    }

    /// The partition's route, which is the one that a reload has brought as soon as the state allows.
    fn route(&self) -> Arc<Route> {
        let Self { shared, handle, .. } = self;
        let (current, next) = handle.routes();
        let Some(next) = next else { return current };
        let keeps_permits = current.limits.shares_permits_with(&next.limits);
        let policy = Policy::new(&next.process, &next.settings);
        let runs = shared.refusals_of(&handle.partition.topic, &next.settings);
        if !handle.with(|state| state.reconfigure(policy, runs, keeps_permits, runtime::now())) {
            return current;
        }
        if !keeps_permits {
            handle.claim(&current, 0, false);
        }
        lock(&handle.dedupes).follow(&next.settings);
        handle.take_route(&next);
        next
    }

    /// A sender takes its own next record, which spares two switches between threads for each.
    fn senders(&self) -> Senders {
        let worker = self.clone();
        let work = Box::new(move |link: &mut Link, job| {
            worker.attempt(link, job);
            let Next::Send(job) = worker.next() else { return None };
            if worker.handle.with(|state| state.has_free_slot()) {
                worker.handle.wake();
            }
            Some(job)
        });
        Senders::new(self.handle.clone(), work)
    }

    fn find_end(&self) {
        match self.shared.consumer.bounds(&self.handle.partition) {
            Ok((oldest, end)) => {
                let stretch = self.handle.route().process.stretch(&self.handle.partition).cloned();
                let end = stretch.map_or(end, |stretch| stretch.range.end.min(end));
                self.handle.with(|state| state.found_end(oldest, end, runtime::now()))
            }
            Err(error) => self.fail(error),
        }
    }

    fn refetch(&self) {
        let Self { shared, handle, .. } = self;
        shared.listener.refetching();
        let ((start, epoch), suspect) = handle.with(|state| {
            (state.fetch_start(), state.has_stepped_back().then(|| state.log().clone()))
        });
        let topic = &*handle.partition.topic;
        if let Some(log) = suspect {
            match shared.consumer.ids(&[topic]).map(|ids| log.replacement(&ids.log(topic))) {
                Ok(None) => {}
                // The survey finds the same, and the coordinator ends this assignment.
                Ok(Some(_)) => {
                    let cause = "the topic is no longer the one that was being read".into();
                    return self.fail(Failure { cause, ..Failure::default() });
                }
                Err(error) => return self.fail(error),
            }
        }
        handle.queue(|queue| queue.restart(start, epoch));
    }

    /// Under `commit-and-log` the line is all that is left of a record, so it comes before the commit.
    fn log(&self, route: &Route, poison: &Poison<Arc<Unsettled>>) {
        let written = match poison.is_logged {
            true => Ok(()),
            false => self.shared.listener.poison(
                self.handle.subject(route).of_record(&*poison.record.headers),
                &poison.record.record,
                &poison.why,
                None,
            ),
        };
        let rng = &mut Random;
        if self.handle.with(|state| state.logged(poison.offset, written, runtime::now(), rng)) {
            self.handle.meter.settled(metrics::Outcome::Poison);
        }
        self.shared.committer.wake();
    }

    fn take(&self, fetched: Queued) {
        let oldest = || self.handle.queue(|queue| queue.oldest()).flatten();
        match fetched {
            Fetched::Failed(error) => self.fail(error),
            Fetched::CaughtUp(position) => {
                self.handle.with(|state| state.caught_up(position, oldest, runtime::now()));
            }
            Fetched::Record(mut record, (headers, memory), epoch) => {
                self.handle.last_timestamp.store(record.timestamp, Ordering::Relaxed);
                self.handle.with(|state| {
                    record.mark = state.mark_at(record.offset);
                    let arrival = Self::arrival(record, headers, memory, epoch);
                    state.fetched(arrival, oldest, runtime::now());
                });
            }
        }
        self.shared.committer.wake();
    }

    pub fn arrival(
        record: Record,
        headers: Box<dyn Headers>,
        memory: Allocation,
        epoch: Option<i32>,
    ) -> Arrival<Arc<Unsettled>> {
        // Two keys that share a hash are only kept in more order than they need.
        let hash = |key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        let lane = record.key.as_ref().map(hash);
        let (offset, timestamp) = (record.offset, record.timestamp);
        let record = Arc::new(Unsettled { record, headers, next_parts: Mutex::default() });
        Arrival { offset, timestamp, epoch, lane, memory, record }
    }

    fn fail(&self, error: impl Into<Failure>) {
        self.handle.with(|state| state.fetch_failed(error.into(), runtime::now(), &mut Random));
    }

    /// One attempt to settle one record: make its event, send it, and apply the poison policy.
    fn attempt(&self, link: &mut Link, job: Job) {
        let attempt = Attempt::new(&self.shared, &self.handle, &job);
        let refused = job.work.refusal.clone().map(|why| Refused { why, halts: false });
        match refused.or_else(|| attempt.deliver(link.to(&job, &self.handle))) {
            Some(Refused { why, .. }) if job.work.discards => attempt.discard(&why),
            Some(Refused { why, halts: true }) => attempt.halt(&why),
            Some(Refused { why, halts: false }) => match attempt.begin_copy(&why) {
                Ok(begun) if self.handle.with(|state| state.overlap_copy(job.work.ticket)) => {
                    self.finish_copy_later(job, why, begun);
                }
                begun => attempt.set_aside(&why, begun),
            },
            None => {}
        }
        match self.handle.with(|state| state.take_hurry()) {
            true => self.shared.committer.hurry(),
            false => self.shared.committer.wake(),
        }
    }

    fn finish_copy_later(&self, job: Job, why: Refusal, begun: Begun) {
        let (shared, handle) = (self.shared.clone(), self.handle.clone());
        self.copies.run(&self.handle.partition, move || {
            Attempt::new(&shared, &handle, &job).set_aside(&why, Ok(begun));
            shared.committer.wake();
            handle.wake();
        });
    }
}
