//! One attempt to settle one record: make its event, send it, and apply the poison policy.

use std::time::Instant;

use super::coordinator::Event;
use super::copier::{Copier, NotCopied};
use super::partition::Shared;
use super::slot::{InHand, Job, Slot};
use super::{lock, report};
use crate::duraton::Sender;
use crate::event::Outcome;
use crate::observe::metrics;
use crate::rules::partition::{Refused, Ticket};
use crate::rules::verdict::{Refusal, Verdict};

pub fn run(shared: &Shared, slot: &Slot, http: &mut Sender, job: Job) {
    let attempt = Attempt { shared, slot, ticket: job.ticket, hand: &job.record };
    match job.refusal.map(|why| Refused { why, halts: false }).or_else(|| attempt.deliver(http)) {
        Some(Refused { why, halts: true }) => attempt.halt(&why),
        Some(Refused { why, halts: false }) => attempt.set_aside(&why),
        None => {}
    }
    shared.committer.wake();
}

struct Attempt<'a> {
    shared: &'a Shared,
    slot: &'a Slot,
    ticket: Ticket,
    hand: &'a InHand,
}

impl Attempt<'_> {
    /// The body is made afresh each time, so that a waiting record is held only once. Making it is
    /// pure, so the bytes are the same.
    fn deliver(&self, http: &mut Sender) -> Option<Refused> {
        let record = &self.hand.record;
        let verdict = match self.shared.shaper.event(record, &|| self.hand.headers.to_vec()) {
            Outcome::Deliver(body) => {
                self.shared.limits.await_turn(self.slot, self.ticket);
                self.begin().then(|| self.send(http, &body))?
            }
            Outcome::Poison(reason) => Verdict::Poison(Refusal { status: None, reason }),
            Outcome::Unavailable(failure) => self.begin().then_some(Verdict::Retry(failure))?,
            Outcome::Skip(why) => {
                report::dropped(record, &why);
                self.slot.meter.settled(metrics::Outcome::Filtered);
                self.slot.with(|machine| machine.skipped(self.ticket, Instant::now()));
                return None;
            }
        };
        if verdict == Verdict::Accepted {
            report::settled(record, "accepted");
            self.slot.meter.settled(metrics::Outcome::Accepted);
            self.slot.meter.delivered(record.timestamp);
        }
        self.slot
            .with(|machine| machine.judged(self.ticket, verdict, Instant::now(), &mut rand::rng()))
    }

    fn send(&self, http: &mut Sender, body: &[u8]) -> Verdict {
        let began = Instant::now();
        let verdict = http.send(body);
        self.slot.meter.answered(http.last_status(), began.elapsed());
        verdict
    }

    fn begin(&self) -> bool {
        let begun = self.slot.with(|machine| machine.begin(self.ticket, Instant::now()));
        // The next record may now wait for its turn.
        if self.shared.config.speed.request_gap.is_some() {
            self.slot.wake();
        }
        begun
    }

    fn halt(&self, why: &Refusal) {
        let record = &self.hand.record;
        let is_oldest = self.slot.with(|machine| machine.position()) == Some(record.offset.at());
        report::halt(&self.shared.config, record, why, is_oldest);
        if !is_oldest {
            lock(&self.slot.untold_halts).push(record.offset);
        }
        _ = self.shared.events.send(Event::Halted);
        self.slot.with(|machine| machine.halted(self.ticket, Instant::now()));
    }

    /// The log line comes before the record is settled: under `commit-and-log` it is all that is left.
    fn set_aside(&self, why: &Refusal) {
        if self.shared.poison.as_ref().is_none_or(|copier| self.copy(copier, why)) {
            report::poison(&self.shared.config, &self.hand.record, why);
            self.slot.meter.settled(metrics::Outcome::Poison);
            self.slot.with(|machine| machine.set_aside(self.ticket, Instant::now()));
        }
    }

    /// Returns whether the broker has the copy. If not, the job is over.
    fn copy(&self, copier: &Copier, why: &Refusal) -> bool {
        if !self.begin() {
            return false;
        }
        match copier.copy(&self.shared.consumer, self.slot, self.hand, why) {
            Ok(()) => return true,
            Err(NotCopied::Fenced) => {}
            Err(NotCopied::Failed(error)) => self.slot.with(|machine| {
                machine.failed(self.ticket, error.into(), Instant::now(), &mut rand::rng());
            }),
        }
        false
    }
}
