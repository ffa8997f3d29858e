//! One attempt to settle one record: make its event, send it, and apply the poison policy.

use super::coordinator::Event;
use super::copier::{Copier, NotCopied};
use super::partition::Shared;
use super::ports::Connection;
use super::slot::{InHand, Job, Slot};
use super::{lock, report};
use crate::engine::settings::OnPoison;
use crate::event::Outcome;
use crate::observe::metrics;
use crate::rules::dedupes::Unexplained;
use crate::rules::partition::{Refused, Ticket};
use crate::rules::verdict::{AcceptResult, Refusal, Verdict};
use crate::runtime::{self, Random};

pub fn run(shared: &Shared, slot: &Slot, http: &mut dyn Connection, job: Job) {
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
    fn deliver(&self, http: &mut dyn Connection) -> Option<Refused> {
        let record = &self.hand.record;
        let verdict = match self.shared.ports.delivery.event(record, &*self.hand.headers) {
            Outcome::Deliver(body) => {
                self.shared.limits.await_turn(self.slot, self.ticket);
                self.begin().then(|| self.send(http, &body))?
            }
            Outcome::Poison(reason) => Verdict::Poison(Refusal { status: None, reason }),
            Outcome::Unavailable(failure) => self.begin().then_some(Verdict::Retry(failure))?,
            Outcome::Skip(why) => {
                if self.slot.with(|machine| machine.skipped(self.ticket, runtime::now())) {
                    report::dropped(record, &why);
                    self.slot.meter.settled(metrics::Outcome::Filtered);
                }
                return None;
            }
        };
        if verdict == Verdict::Accepted {
            self.accepted(http.last_result());
        }
        self.slot.with(|machine| machine.judged(self.ticket, verdict, runtime::now(), &mut Random))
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
        let found = lock(&self.slot.dedupes).answered(record.offset, deduped, runtime::now);
        if let Some(Unexplained { more, warn }) = found {
            meter.unexplained_dedupes(more);
            warn.into_iter().for_each(|run| report::deduped(&self.shared.settings, record, run));
        }
    }

    fn send(&self, http: &mut dyn Connection, body: &[u8]) -> Verdict {
        let began = runtime::now();
        let verdict = http.send(body);
        self.slot.meter.answered(http.last_status(), runtime::since(began));
        verdict
    }

    fn begin(&self) -> bool {
        let begun = self.slot.with(|machine| machine.begin(self.ticket, runtime::now()));
        // The next record may now wait for its turn.
        if self.shared.settings.speed.request_gap.is_some() {
            self.slot.wake();
        }
        begun
    }

    fn halt(&self, why: &Refusal) {
        let record = &self.hand.record;
        let position = self.slot.with(|machine| machine.position());
        let settings = &self.shared.settings;
        if settings.on_poison != OnPoison::Halt {
            report::brake(settings, record, why, position);
        } else if position == Some(record.offset.at()) {
            report::halt(settings, record, why, true);
        } else {
            report::halt(settings, record, why, false);
            lock(&self.slot.untold_halts).push(record.offset);
        }
        runtime::send(&self.shared.events, Event::Halted);
        self.slot.with(|machine| machine.halted(self.ticket, runtime::now()));
    }

    fn set_aside(&self, why: &Refusal) {
        if self.shared.poison.as_ref().is_some_and(|copier| self.copy(copier, why)) {
            // The copy is the record now, so a log that fails holds nothing up.
            _ = report::poison(self.shared, &self.hand.record, why);
            self.slot.meter.settled(metrics::Outcome::Poison);
            self.slot.with(|machine| machine.set_aside(self.ticket, runtime::now()));
        }
    }

    /// Returns whether the broker has the copy. If not, the job is over.
    fn copy(&self, copier: &Copier, why: &Refusal) -> bool {
        if !self.begin() {
            return false;
        }
        match copier.copy(&*self.shared.consumer, self.slot, self.hand, why) {
            Ok(()) => return true,
            Err(NotCopied::Fenced) => {}
            Err(NotCopied::Failed(error)) => self.slot.with(|machine| {
                machine.failed(self.ticket, error, runtime::now(), &mut Random);
            }),
        }
        false
    }
}
