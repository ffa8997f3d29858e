//! A partition's thread: fetch, deliver, commit.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::committer::Committer;
use super::coordinator::Event;
use super::copier::Copier;
use super::limits::Limits;
use super::monitor::Monitor;
use super::senders::Senders;
use super::slot::{InHand, Slot};
use super::{attempt, report};
use crate::engine::ports::{Consumer, Fetched, Headers, Ports};
use crate::engine::settings::Settings;
use crate::observe::metrics;
use crate::record::Record;
use crate::rules::partition::{Arrival, Poison, Step};
use crate::rules::verdict::Failure;
use crate::runtime::{self, Random};

/// How long an idle partition trusts its queue to ring.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What every partition's thread needs.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub consumer: Arc<dyn Consumer>,
    pub ports: Ports,
    pub poison: Option<Copier>,
    pub committer: Committer,
    pub limits: Limits,
    pub monitor: Arc<Monitor>,
    pub events: Sender<Event>,
    /// Asks for the topics to be looked at now.
    pub survey: Sender<()>,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub slot: Arc<Slot>,
    pub woken: Receiver<()>,
}

impl Worker {
    pub fn run(self) {
        let Self { shared, slot, .. } = &self;
        let mut http = shared.ports.delivery.connection();
        let senders = (shared.settings.speed.concurrency > 1)
            .then(|| Senders::new(shared.clone(), slot.clone()));
        let claim = |using, wants_more| shared.limits.claim(slot, using, wants_more);
        slot.abortable(http.abort_handle(), || {
            loop {
                match slot.with(|machine| machine.step(runtime::now(), claim)) {
                    Step::FindEnd => self.find_end(),
                    Step::Fetch(until) => self.fetch(until),
                    Step::Refetch(_) => self.refetch(),
                    Step::Start(job) => {
                        let own = match &senders {
                            Some(senders) => senders.start(job).err(),
                            None => Some(job),
                        };
                        own.into_iter().for_each(|job| attempt::run(shared, slot, &mut *http, job));
                    }
                    Step::Log(poison) => self.log(&poison),
                    Step::AwaitCommit(until) => {
                        shared.committer.hurry();
                        self.wait(until);
                    }
                    Step::Wait(until) => self.wait(until),
                    Step::Exit => break,
                }
            }
        });
        claim(0, false);
        shared.committer.hurry();
    }

    fn wait(&self, until: Option<Instant>) {
        _ = runtime::recv(&self.woken, until);
    }

    fn find_end(&self) {
        match self.shared.consumer.bounds(&self.slot.partition) {
            Ok((oldest, end)) => {
                self.slot.with(|machine| machine.found_end(oldest, end, runtime::now()))
            }
            Err(error) => self.fail(error),
        }
    }

    fn refetch(&self) {
        let Self { shared, slot, .. } = self;
        // The topic may have been made anew while nothing was being fetched.
        _ = shared.survey.try_send(());
        let ((start, epoch), suspect) = slot.with(|machine| {
            (machine.fetch_start(), machine.has_stepped_back().then(|| machine.log().clone()))
        });
        let topic = &*slot.partition.topic;
        if suspect
            .is_some_and(|log| log.replacement(&shared.consumer.ids(&[topic]).log(topic)).is_some())
        {
            // The survey finds the same, and the coordinator ends this tenure.
            let cause = "the topic is no longer the one that was being read".into();
            return self.fail(Failure { cause, ..Failure::default() });
        }
        if let Some(Err(error)) = slot.feed(|feed| feed.restart(start, epoch)) {
            self.fail(error);
        }
    }

    /// Under `commit-and-log` the line is all that is left of a record, so it comes before the commit.
    fn log(&self, poison: &Poison<Arc<InHand>>) {
        let written = match poison.is_logged {
            true => Ok(()),
            false => report::poison(&self.shared, &poison.record.record, &poison.why),
        };
        let rng = &mut Random;
        if self.slot.with(|machine| machine.logged(poison.offset, written, runtime::now(), rng)) {
            self.slot.meter.settled(metrics::Outcome::Poison);
        }
        self.shared.committer.wake();
    }

    fn fetch(&self, until: Option<Instant>) {
        let oldest = || self.slot.feed(|feed| feed.oldest()).flatten();
        match self.slot.feed(|feed| feed.poll()).flatten() {
            None => {
                let look_again = runtime::now() + LOOK_AGAIN;
                let until = until.map_or(look_again, |until| until.min(look_again));
                if runtime::recv(&self.woken, Some(until)).is_err() {
                    self.slot.feed(|feed| feed.nudge());
                }
                return;
            }
            Some(Fetched::Failed(error)) => self.fail(error),
            Some(Fetched::CaughtUp(position)) => {
                self.slot.with(|machine| machine.caught_up(position, oldest, runtime::now()));
            }
            Some(Fetched::Record(mut record, headers, epoch)) => {
                self.slot.last_timestamp.store(record.timestamp, Ordering::Relaxed);
                self.slot.with(|machine| {
                    record.mark = machine.mark_at(record.offset);
                    machine.fetched(self.arrival(record, headers, epoch), oldest, runtime::now());
                });
            }
        }
        self.shared.committer.wake();
    }

    fn arrival(
        &self,
        record: Record,
        headers: Box<dyn Headers>,
        epoch: Option<i32>,
    ) -> Arrival<Arc<InHand>> {
        let speed = &self.shared.settings.speed;
        // Two keys that share a hash are only kept in more order than they need.
        let key = record.key.as_ref().filter(|_| speed.by_key && speed.concurrency > 1);
        let lane = key.map(|key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key));
        let bytes = [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>()
            + headers.bytes();
        Arrival {
            offset: record.offset,
            epoch,
            lane,
            bytes,
            record: Arc::new(InHand { record, headers }),
        }
    }

    fn fail(&self, error: impl Into<Failure>) {
        self.slot.with(|machine| machine.fetch_failed(error.into(), runtime::now(), &mut Random));
    }
}
