//! Writes a refused record's copy, in the steps of `connector/copier.rs`.

use std::rc::Rc;

use crate::attempt::Attempt;
use crate::faults::Fault;
use crate::history::{Event, Member, Partition};
use crate::network::{KafkaError, Mishap, Mishaps};
use crate::partition::Slot;
use crate::settings::OnPoison;
use crate::transactions::Producer;
use crate::world::World;

const OF_A_COPY: Mishaps = &[
    (Fault::CopyFails, Mishap::Fails),
    (Fault::CopySlow, Mishap::Slow),
    (Fault::CopyAckLost, Mishap::AnswerLost),
    (Fault::CopyLandsLate, Mishap::LandsLate),
];

const OF_A_TRANSACTION: Mishaps = &[
    (Fault::TransactionFails, Mishap::Fails),
    (Fault::TransactionSlow, Mishap::Slow),
    (Fault::TransactionAnswerLost, Mishap::AnswerLost),
    (Fault::TransactionLandsLate, Mishap::LandsLate),
];

impl World {
    /// At an assignment, in the background.
    pub fn fence_ids(&mut self, member: Member, partitions: &[Partition]) {
        if self.settings.on_poison == OnPoison::ProduceExactlyOnce {
            for &partition in partitions {
                self.call(member, OF_A_TRANSACTION, move |w| Ok(w.fence_id(partition)), |_, _| {});
            }
        }
    }
}

impl Attempt {
    pub fn copy(self, world: &mut World) {
        let (member, record) = (self.slot.member, self.record);
        if world.settings.on_poison == OnPoison::Produce {
            let write = move |world: &mut World| {
                world.note(Event::Copied { place: record.place, whole: record.data });
                Ok(())
            };
            return world.call(member, OF_A_COPY, write, |world, ack| self.copied(world, ack));
        }
        if let Some(producer) = self.slot.producer.take() {
            return Transaction { attempt: self, producer }.write(world);
        }
        let fence = move |world: &mut World| Ok(world.fence_id(record.place.partition));
        world.call(member, OF_A_TRANSACTION, fence, |world, fenced| match fenced {
            Ok(producer) => Transaction { attempt: self, producer }.look_back(world),
            Err(error) => self.copied(world, Err(error)),
        });
    }
}

struct Transaction {
    attempt: Attempt,
    producer: Producer,
}

impl Transaction {
    fn slot(&self) -> &Rc<Slot> {
        &self.attempt.slot
    }

    /// An earlier attempt may have committed with its answer lost.
    fn look_back(self, world: &mut World) {
        let place = self.attempt.record.place;
        let read = move |world: &mut World| world.stable_commit(place.partition);
        world.call(self.slot().member, OF_A_TRANSACTION, read, move |world, commit| match commit {
            Ok(commit) if commit > Some(place.offset) => {
                world.fired(Fault::AlreadyCopied);
                self.succeed(world);
            }
            Ok(_) => self.write(world),
            Err(error) => self.fail(world, error),
        });
    }

    fn write(self, world: &mut World) {
        let (producer, record) = (self.producer, self.attempt.record);
        self.call(world, move |world| world.begin_transaction(producer, record), Self::pass);
    }

    fn pass(self, world: &mut World) {
        let process = world.process(self.slot().member);
        if process.membership.borrow().lost {
            return self.fail(world, KafkaError::Membership);
        }
        let (producer, sender) = (self.producer, process.credentials());
        let position = self.attempt.record.place.offset + 1;
        self.call(world, move |world| world.add_offset(producer, position, sender), Self::commit);
    }

    fn commit(self, world: &mut World) {
        let producer = self.producer;
        self.call(world, move |world| world.commit_transaction(producer), Self::succeed);
    }

    /// One step, taken only while the partition is still ours.
    fn call(
        self,
        world: &mut World,
        serve: impl FnOnce(&mut World) -> Result<(), KafkaError> + 'static,
        next: fn(Self, &mut World),
    ) {
        if self.slot().with(|machine| machine.is_over()) {
            return self.fail(world, KafkaError::Membership);
        }
        world.note(Event::Acted { member: self.slot().member, partition: self.slot().partition });
        world.call(self.slot().member, OF_A_TRANSACTION, serve, move |world, reply| match reply {
            Ok(()) => next(self, world),
            Err(error) => self.fail(world, error),
        });
    }

    fn succeed(self, world: &mut World) {
        self.slot().producer.set(Some(self.producer));
        self.attempt.copied(world, Ok(()));
    }

    fn fail(self, world: &mut World, error: KafkaError) {
        let Self { attempt, producer } = self;
        let abort = move |world: &mut World| world.abort_transaction(producer);
        world.call(attempt.slot.member, OF_A_TRANSACTION, abort, move |world, _| {
            attempt.copied(world, Err(error));
        });
    }
}
