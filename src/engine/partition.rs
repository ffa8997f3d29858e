//! A partition's thread, and a record's way from its queue to its commit: fetch, deliver, commit.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::buffer::Allocation;
use super::committer::Committer;
use super::concurrency::{Background, Limits, Senders};
use super::dedupes::Unexplained;
use super::handle::{Job, PartitionHandle, Unsettled};
use super::poison::{Begun, NotCopied, PoisonWriter};
use super::ports::{Connection, Consumer, Delivery, Fetched, Headers, Queued};
use super::report;
use super::settings::{OnPoison, Settings};
use super::state::{Arrival, Poison, Refused, Step, Ticket};
use crate::event::Outcome;
use crate::record::Record;
use crate::runtime::{self, Random, lock};
use crate::telemetry::metrics;
use crate::verdict::{AcceptResult, Failure, Refusal, Verdict};

/// What every partition's thread needs.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub consumer: Arc<dyn Consumer>,
    pub delivery: Arc<dyn Delivery>,
    /// `None` where no copies are written.
    pub poison: Option<PoisonWriter>,
    pub committer: Committer,
    pub limits: Limits,
    pub listener: Box<dyn Listener>,
}

/// Whoever started the partitions' threads.
pub trait Listener: Send + Sync {
    /// Returns once the record's line is written.
    fn poison(&self, record: &Record, why: &Refusal) -> Result<(), Failure>;
    /// The process is to stop at a poison record.
    fn halted(&self) {}
    /// A partition is fetched afresh, and its topic may have been made anew meanwhile.
    fn refetching(&self) {}
}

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

    pub fn run(&self, http: &mut dyn Connection) {
        let Self { shared, handle, .. } = self;
        let senders = (shared.settings.speed.concurrency > 1).then(|| self.senders());
        handle.abortable(http.abort_handle(), || {
            loop {
                match self.next() {
                    Next::Send(job) => {
                        let own = match &senders {
                            Some(senders) => senders.start(job).err(),
                            None => Some(job),
                        };
                        own.into_iter().for_each(|job| self.attempt(http, job));
                    }
                    Next::Wait(until) => _ = runtime::recv(&self.woken, until),
                    Next::Exit => break,
                }
            }
        });
        shared.limits.claim(handle, 0, false);
        shared.committer.hurry();
    }

    /// Fetches until a record can be sent. One thread does so at a time, which keeps their order.
    fn next(&self) -> Next {
        let Self { shared, handle, .. } = self;
        let claim = |using, wants_more| shared.limits.claim(handle, using, wants_more);
        let _turn = lock(&handle.turn);
        loop {
            match handle.with(|state| state.step(runtime::now(), claim)) {
                Step::FindEnd => self.find_end(),
                Step::Fetch(until) => match handle.queue(|queue| queue.poll()).flatten() {
                    Some(fetched) => self.take(fetched),
                    None => return Next::Wait(until),
                },
                Step::Refetch(_) => self.refetch(),
                Step::Start(job) => return Next::Send(job),
                Step::Log(poison) => self.log(&poison),
                Step::AwaitCommit(until) => {
                    shared.committer.hurry();
                    return Next::Wait(until);
                }
                Step::Wait(until) => return Next::Wait(until),
                Step::Exit => return Next::Exit,
            }
        }
    }

    /// A sender takes its own next record, which spares two switches between threads for each.
    fn senders(&self) -> Senders {
        let worker = self.clone();
        let work = Box::new(move |http: &mut dyn Connection, job| {
            worker.attempt(http, job);
            let Next::Send(job) = worker.next() else { return None };
            if worker.handle.with(|state| state.has_free_slot()) {
                worker.handle.wake();
            }
            Some(job)
        });
        let Shared { delivery, settings, .. } = &*self.shared;
        Senders::new(self.handle.clone(), delivery.clone(), &settings.speed, work)
    }

    fn find_end(&self) {
        match self.shared.consumer.bounds(&self.handle.partition) {
            Ok((oldest, end)) => {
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
    fn log(&self, poison: &Poison<Arc<Unsettled>>) {
        let written = match poison.is_logged {
            true => Ok(()),
            false => self.shared.listener.poison(&poison.record.record, &poison.why),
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
                    let arrival = self.arrival(record, headers, memory, epoch);
                    state.fetched(arrival, oldest, runtime::now());
                });
            }
        }
        self.shared.committer.wake();
    }

    pub fn arrival(
        &self,
        record: Record,
        headers: Box<dyn Headers>,
        memory: Allocation,
        epoch: Option<i32>,
    ) -> Arrival<Arc<Unsettled>> {
        let speed = &self.shared.settings.speed;
        // Two keys that share a hash are only kept in more order than they need.
        let key = record.key.as_ref().filter(|_| speed.by_key && speed.concurrency > 1);
        let lane = key.map(|key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key));
        let (offset, timestamp) = (record.offset, record.timestamp);
        let record = Arc::new(Unsettled { record, headers });
        Arrival { offset, timestamp, epoch, lane, memory, record }
    }

    fn fail(&self, error: impl Into<Failure>) {
        self.handle.with(|state| state.fetch_failed(error.into(), runtime::now(), &mut Random));
    }

    /// One attempt to settle one record: make its event, send it, and apply the poison policy.
    fn attempt(&self, http: &mut dyn Connection, job: Job) {
        let attempt = Attempt::new(&self.shared, &self.handle, &job);
        let refused = job.refusal.clone().map(|why| Refused { why, halts: false });
        match refused.or_else(|| attempt.deliver(http)) {
            Some(Refused { why, halts: true }) => attempt.halt(&why),
            Some(Refused { why, halts: false }) => match attempt.begin_copy(&why) {
                Ok(begun) if self.handle.with(|state| state.overlap_copy(job.ticket)) => {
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

struct Attempt<'a> {
    shared: &'a Shared,
    handle: &'a PartitionHandle,
    ticket: Ticket,
    unsettled: &'a Unsettled,
    is_repeat: bool,
}

impl<'a> Attempt<'a> {
    fn new(shared: &'a Shared, handle: &'a PartitionHandle, job: &'a Job) -> Self {
        let (ticket, unsettled, is_repeat) = (job.ticket, &*job.record, job.is_repeat);
        Self { shared, handle, ticket, unsettled, is_repeat }
    }

    /// The body is made afresh each time, so that a waiting record is held only once. Making it is
    /// pure, so the bytes are the same.
    fn deliver(&self, http: &mut dyn Connection) -> Option<Refused> {
        let record = &self.unsettled.record;
        let verdict = match self.shared.delivery.event(record, &*self.unsettled.headers) {
            Outcome::Deliver(body) => {
                self.shared.limits.await_turn(self.handle, self.ticket);
                self.begin().then(|| self.send(http, &body))?
            }
            Outcome::Poison(reason) => Verdict::Poison(Refusal { status: None, reason }),
            Outcome::Unavailable(failure) => self.begin().then_some(Verdict::Retry(failure))?,
            Outcome::Filtered(why) => {
                if self.handle.with(|state| state.filtered(self.ticket, runtime::now())) {
                    report::dropped(record, &why);
                    self.handle.meter.settled(metrics::Outcome::Filtered);
                }
                return None;
            }
        };
        if verdict == Verdict::Accepted {
            self.accepted(http.last_result());
        }
        self.handle.with(|state| state.judged(self.ticket, verdict, runtime::now(), &mut Random))
    }

    fn accepted(&self, result: AcceptResult) {
        let (record, meter) = (&self.unsettled.record, &self.handle.meter);
        report::settled(record, "accepted");
        meter.settled(metrics::Outcome::Accepted);
        meter.accepted(result);
        meter.delivered(record.timestamp);
        // An earlier attempt may have been stored, with its answer lost.
        if self.is_repeat {
            return;
        }
        let deduped = result == AcceptResult::Deduped;
        let found = lock(&self.handle.dedupes).answered(record.offset, deduped, runtime::now);
        if let Some(Unexplained { more, warn }) = found {
            meter.unexplained_dedupes(more);
            warn.into_iter().for_each(|run| report::deduped(&self.shared.settings, record, run));
        }
    }

    fn send(&self, http: &mut dyn Connection, body: &[u8]) -> Verdict {
        let began = runtime::now();
        let verdict = http.send(body);
        self.handle.meter.answered(http.last_status(), runtime::since(began));
        verdict
    }

    fn begin(&self) -> bool {
        let begun = self.handle.with(|state| state.begin(self.ticket, runtime::now()));
        // The next record may now wait for its turn.
        if self.shared.settings.speed.request_gap.is_some() {
            self.handle.wake();
        }
        begun
    }

    fn halt(&self, why: &Refusal) {
        let record = &self.unsettled.record;
        let position = self.handle.with(|state| state.position());
        let settings = &self.shared.settings;
        if settings.on_poison != OnPoison::Halt {
            report::brake(settings, record, why, position);
        } else if position == Some(record.offset.at()) {
            report::halt(settings, record, why, true);
        } else {
            report::halt(settings, record, why, false);
            lock(&self.handle.untold_halts).push(record.offset);
        }
        self.shared.listener.halted();
        self.handle.with(|state| state.halted(self.ticket, runtime::now()));
    }

    fn begin_copy(&self, why: &Refusal) -> Result<Begun, NotCopied> {
        match &self.shared.poison {
            Some(_) if !self.begin() => Err(NotCopied::Stopped),
            Some(writer) => writer.begin(&*self.shared.consumer, self.handle, self.unsettled, why),
            None => {
                // Only a replay comes here, and its records stay in the poison topic.
                assert!(!self.handle.with(|state| state.commits()));
                Ok(Begun::Done)
            }
        }
    }

    /// Settles the record once the broker has its copy.
    fn set_aside(&self, why: &Refusal, begun: Result<Begun, NotCopied>) {
        let Self { shared, handle, ticket, .. } = *self;
        let finish = |begun| match &shared.poison {
            Some(writer) => writer.finish(&*shared.consumer, handle, begun),
            None => Ok(()),
        };
        match begun.and_then(finish) {
            Ok(()) => {
                // The copy is the record now, so a log that fails holds nothing up.
                _ = shared.listener.poison(&self.unsettled.record, why);
                handle.meter.settled(metrics::Outcome::Poison);
                handle.with(|state| state.set_aside(ticket, runtime::now()));
            }
            Err(NotCopied::Failed(error)) => {
                handle.with(|state| state.failed(ticket, error, runtime::now(), &mut Random));
            }
            Err(NotCopied::Stopped) => {}
        }
    }
}
