//! One attempt to settle one record, in the steps of `connector/attempt.rs`.

use std::rc::Rc;
use std::time::Instant;

use duraton_kafka::rules::partition::{Job, Refused, Ticket};
use duraton_kafka::rules::verdict::Verdict;

use crate::coordinator::Message;
use crate::faults::Fault;
use crate::history::Event;
use crate::log::Record;
use crate::network::KafkaError;
use crate::partition::Slot;
use crate::settings::OnPoison;
use crate::world::World;

pub struct Attempt {
    pub slot: Rc<Slot>,
    pub record: Record,
    ticket: Ticket,
}

impl Attempt {
    pub fn run(world: &mut World, slot: Rc<Slot>, job: Job<Record>) {
        world.process(slot.member).attempts.update(|attempts| attempts + 1);
        let attempt = Self { slot, record: job.record, ticket: job.ticket };
        match job.refusal {
            Some(_) => attempt.set_aside(world),
            None => attempt.await_turn(world, None),
        }
    }

    fn await_turn(self, world: &mut World, turn: Option<Instant>) {
        let process = world.process(self.slot.member);
        let may_start = || self.slot.with(|machine| machine.may_start(self.ticket));
        let Some(pace) = process.pace.as_ref().filter(|_| may_start()) else {
            return self.send(world);
        };
        let at = turn.unwrap_or_else(|| pace.borrow_mut().reserve(world.now()));
        self.slot.jolted.clone().wait(world, process.member, Some(at), move |world, jolted| {
            if jolted { self.await_turn(world, Some(at)) } else { self.send(world) }
        });
    }

    fn begin(&self, world: &mut World) -> bool {
        let Slot { member, partition, .. } = *self.slot;
        let begun = self.slot.with(|machine| machine.begin(self.ticket, world.now()));
        if world.settings.request_gap.is_some() {
            self.slot.woken.ring();
        }
        if begun {
            world.note(Event::Acted { member, partition });
            assert!(!world.process(member).is_paused(partition), "a paused partition acts");
            let may_fill_gaps = world.settings.concurrency > 1;
            assert!(
                may_fill_gaps || self.slot.deadline.get().is_none(),
                "a stopped partition acts"
            );
        }
        begun
    }

    fn send(self, world: &mut World) {
        if !self.begin(world) {
            return self.end(world);
        }
        let slot = self.slot.clone();
        slot.requests.update(|requests| requests + 1);
        assert!(slot.requests.get() <= world.settings.concurrency, "too many requests are out");
        world.post(&slot, self.record, |world, verdict| self.judged(world, verdict));
    }

    fn judged(self, world: &mut World, verdict: Verdict) {
        self.slot.requests.update(|requests| requests - 1);
        let now = world.now();
        match self.slot.with(|machine| machine.judged(self.ticket, verdict, now, &mut world.rng)) {
            Some(Refused { halts: true, .. }) => self.halt(world),
            Some(Refused { halts: false, .. }) => self.set_aside(world),
            None => self.end(world),
        }
    }

    fn halt(self, world: &mut World) {
        world.fired(Fault::Halt);
        let process = world.process(self.slot.member);
        process.halted_at.borrow_mut().push(self.record.place);
        process.send(Message::Halted);
        self.slot.with(|machine| machine.halted(self.ticket, world.now()));
        self.end(world);
    }

    fn set_aside(self, world: &mut World) {
        if matches!(world.settings.on_poison, OnPoison::Log | OnPoison::Halt) {
            return self.copied(world, Ok(()));
        }
        world.soon(self.slot.member, |world| {
            if self.begin(world) { self.copy(world) } else { self.end(world) }
        });
    }

    pub fn copied(self, world: &mut World, result: Result<(), KafkaError>) {
        let now = world.now();
        self.slot.with(|machine| match result {
            Ok(()) => machine.set_aside(self.ticket, now),
            Err(error) => machine.failed(self.ticket, error.into(), now, &mut world.rng),
        });
        self.end(world);
    }

    /// Without concurrency the partition's own thread has made the attempt.
    fn end(self, world: &mut World) {
        let process = world.process(self.slot.member);
        process.attempts.update(|attempts| attempts - 1);
        process.busy_at.set(world.now());
        process.committer.wake();
        if world.settings.concurrency > 1 { self.slot.woken.ring() } else { world.go_on(self.slot) }
    }
}
