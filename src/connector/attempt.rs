//! One attempt to settle one record: make its event, send it, and apply the poison policy.

use std::time::Instant;

use super::coordinator::Event;
use super::copier::{Copier, NotCopied};
use super::partition::Shared;
use super::slot::{InHand, Job, Slot};
use super::{lock, report};
use crate::config::OnPoison;
use crate::duraton::Sender;
use crate::event::Outcome;
use crate::observe::metrics;
use crate::rules::dedupes::Unexplained;
use crate::rules::partition::{Refused, Ticket};
use crate::rules::verdict::{AcceptResult, Refusal, Verdict};

pub fn run(shared: &Shared, slot: &Slot, http: &mut Sender, job: Job) {
    let attempt =
        Attempt { shared, slot, ticket: job.ticket, hand: &job.record, is_repeat: job.is_repeat };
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
    is_repeat: bool,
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
                if self.slot.with(|machine| machine.skipped(self.ticket, Instant::now())) {
                    report::dropped(record, &why);
                    self.slot.meter.settled(metrics::Outcome::Filtered);
                }
                return None;
            }
        };
        if verdict == Verdict::Accepted {
            self.accepted(http.last_result());
        }
        self.slot
            .with(|machine| machine.judged(self.ticket, verdict, Instant::now(), &mut rand::rng()))
    }

    fn accepted(&self, result: AcceptResult) {
        let (record, meter) = (&self.hand.record, &self.slot.meter);
        report::settled(record, "accepted");
        meter.settled(metrics::Outcome::Accepted);
        meter.accepted(result);
        meter.delivered(record.timestamp);
        // An earlier attempt may have been stored, with its answer lost.
        if self.is_repeat {
            return;
        }
        let deduped = result == AcceptResult::Deduped;
        let found = lock(&self.slot.dedupes).answered(record.offset, deduped, Instant::now);
        if let Some(Unexplained { more, warn }) = found {
            meter.unexplained_dedupes(more);
            warn.into_iter().for_each(|run| report::deduped(&self.shared.config, record, run));
        }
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
        let position = self.slot.with(|machine| machine.position());
        let config = &self.shared.config;
        if config.on_poison != OnPoison::Halt {
            report::brake(config, record, why, position);
        } else if position == Some(record.offset.at()) {
            report::halt(config, record, why, true);
        } else {
            report::halt(config, record, why, false);
            lock(&self.slot.untold_halts).push(record.offset);
        }
        _ = self.shared.events.send(Event::Halted);
        self.slot.with(|machine| machine.halted(self.ticket, Instant::now()));
    }

    fn set_aside(&self, why: &Refusal) {
        if self.shared.poison.as_ref().is_some_and(|copier| self.copy(copier, why)) {
            // The copy is the record now, so a log that fails holds nothing up.
            _ = report::poison(&self.shared.config, &self.hand.record, why);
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
