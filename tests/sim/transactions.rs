//! The poison topic: plain copies, and the transactions of `--poison-exactly-once`, with one id for
//! each source partition.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_channel::Receiver;
use duraton_kafka::engine::checkpoint::Checkpoint;
use duraton_kafka::engine::ports::{self, Ack, ErrorKind, KafkaResult, PoisonCopy};
use duraton_kafka::record;

use crate::faults::Fault;
use crate::group::Credentials;
use crate::history::{Digest, Event, Member, Partition, Place};
use crate::log::identify;
use crate::network::{Mishap, Mishaps, answer, call, error};
use crate::world::{World, world};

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

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Producer(pub Member);

impl ports::Producer for Producer {
    fn copy(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>> {
        let (member, (place, whole)) = (self.0, identify(copy.record));
        Ok(world(|world| {
            world.note(Event::Acted { member, partition: place.partition });
            world.request(member, OF_A_COPY, move |world| {
                world.note(Event::Copied { place, whole });
                Ok(())
            })
        }))
    }
}

pub struct Transactor {
    member: Member,
    partition: Partition,
    epoch: AtomicU32,
}

#[derive(Clone, Copy)]
struct Epoch(Partition, u32);

impl Transactor {
    pub fn new(member: Member, partition: Partition) -> Self {
        Self { member, partition, epoch: AtomicU32::new(0) }
    }

    fn epoch(&self) -> Epoch {
        Epoch(self.partition, self.epoch.load(Relaxed))
    }

    fn step(&self, serve: impl FnOnce(&mut World, Epoch) -> Ack + 'static) -> Receiver<Ack> {
        let (member, epoch) = (self.member, self.epoch());
        world(|world| {
            world.note(Event::Acted { member, partition: self.partition });
            world.request(member, OF_A_TRANSACTION, move |world| serve(world, epoch))
        })
    }
}

impl ports::Transactor for Transactor {
    fn fence(&self) -> KafkaResult<()> {
        let partition = self.partition;
        let epoch = call(self.member, OF_A_TRANSACTION, move |it| Ok(it.fence_id(partition)))?;
        self.epoch.store(epoch, Relaxed);
        Ok(())
    }

    fn begin(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>> {
        // No answer has announced the copy of a skip's record.
        world(|world| world.log(self.partition).is_copying = true);
        let copy = identify(copy.record);
        Ok(self.step(move |world, epoch| world.begin_transaction(epoch, copy)))
    }

    fn pass(
        self: Arc<Self>,
        (_, commit): (record::Partition, Checkpoint),
        member: Box<dyn Any + Send>,
    ) -> Receiver<Ack> {
        self.step(move |world, epoch| world.add_offset(epoch, commit, *member.downcast().unwrap()))
    }

    fn commit(&self) -> KafkaResult<()> {
        answer(&self.step(World::commit_transaction))
    }

    fn abort(&self) {
        let epoch = self.epoch();
        _ = call(self.member, OF_A_TRANSACTION, move |it| it.id_of(epoch).map(|id| id.open = None));
    }
}

#[derive(Default)]
pub struct TransactionalId {
    epoch: u32,
    open: Option<Transaction>,
    begun: u32,
}

struct Transaction {
    number: u32,
    copy: (Place, Digest),
    offset: Option<(Checkpoint, Member)>,
    overtaken: bool,
}

impl TransactionalId {
    pub fn holds_an_offset(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.offset.is_some())
    }

    /// A plain commit has landed. Kafka keeps the offset that was written last, even where the
    /// transaction of an earlier one commits afterwards.
    pub fn overtake(&mut self) -> bool {
        self.open.iter_mut().for_each(|open| open.overtaken = open.offset.is_some());
        self.holds_an_offset()
    }
}

impl World {
    fn id_of(&mut self, Epoch(partition, epoch): Epoch) -> KafkaResult<&mut TransactionalId> {
        let id = &mut self.log(partition).transactions;
        if id.epoch == epoch { Ok(id) } else { Err(error(ErrorKind::Other)) }
    }

    /// Shuts out the id's earlier producers, and aborts what they left open.
    fn fence_id(&mut self, partition: Partition) -> u32 {
        if self.log(partition).transactions.open.take().is_some() {
            self.fired(Fault::TransactionAbandoned);
        }
        let id = &mut self.log(partition).transactions;
        id.epoch += 1;
        id.epoch
    }

    fn begin_transaction(&mut self, epoch: Epoch, copy: (Place, Digest)) -> Ack {
        let id = self.id_of(epoch)?;
        id.begun += 1;
        let number = id.begun;
        id.open = Some(Transaction { number, copy, offset: None, overtaken: false });
        self.after(TIMEOUT, move |world| {
            if world.log(epoch.0).transactions.open.as_ref().is_some_and(|it| it.number == number) {
                world.fence_id(epoch.0);
            }
        });
        Ok(())
    }

    fn add_offset(&mut self, epoch: Epoch, commit: Checkpoint, sender: Credentials) -> Ack {
        if !self.group.accepts(sender) {
            self.fired(Fault::TransactionOfOldGeneration);
            return Err(error(ErrorKind::Membership));
        }
        let open = self.id_of(epoch)?.open.as_mut().ok_or(error(ErrorKind::Other))?;
        open.offset = Some((commit, sender.id.member));
        Ok(())
    }

    fn commit_transaction(&mut self, epoch: Epoch) -> Ack {
        let Transaction { copy: (place, whole), offset, overtaken, .. } =
            self.id_of(epoch)?.open.take().ok_or(error(ErrorKind::Other))?;
        self.note(Event::Copied { place, whole });
        if let Some((commit, by)) = offset.filter(|_| !overtaken) {
            self.store_commit(epoch.0, &commit, by);
        }
        Ok(())
    }
}
