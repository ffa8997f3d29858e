//! The broker's side of `--poison-exactly-once`: one transactional id for each source partition.

use std::time::Duration;

use crate::faults::Fault;
use crate::group::Credentials;
use crate::history::{Event, Member, Partition};
use crate::log::Record;
use crate::network::KafkaError;
use crate::world::World;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub partition: Partition,
    epoch: u32,
}

#[derive(Default)]
pub struct TransactionalId {
    epoch: u32,
    open: Option<Transaction>,
    begun: u32,
}

struct Transaction {
    number: u32,
    copy: Record,
    offset: Option<(i64, Member)>,
    overtaken: bool,
}

impl TransactionalId {
    pub fn holds_an_offset(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.offset.is_some())
    }

    /// A plain commit has landed. Kafka keeps the offset that was written last, even where the
    /// transaction of an earlier one commits afterwards.
    pub fn overtake(&mut self) {
        self.open.iter_mut().for_each(|open| open.overtaken = open.offset.is_some());
    }
}

impl World {
    fn id_of(&mut self, producer: Producer) -> Result<&mut TransactionalId, KafkaError> {
        let id = &mut self.transactional_ids[producer.partition as usize];
        if id.epoch == producer.epoch { Ok(id) } else { Err(KafkaError::Passing) }
    }

    /// Shuts out the id's earlier producers, and aborts what they left open.
    pub fn fence_id(&mut self, partition: Partition) -> Producer {
        if self.transactional_ids[partition as usize].open.take().is_some() {
            self.fired(Fault::TransactionAbandoned);
        }
        let id = &mut self.transactional_ids[partition as usize];
        id.epoch += 1;
        Producer { partition, epoch: id.epoch }
    }

    pub fn begin_transaction(
        &mut self,
        producer: Producer,
        copy: Record,
    ) -> Result<(), KafkaError> {
        let id = self.id_of(producer)?;
        id.begun += 1;
        let number = id.begun;
        id.open = Some(Transaction { number, copy, offset: None, overtaken: false });
        self.after(TIMEOUT, move |world| {
            let open = &world.transactional_ids[producer.partition as usize].open;
            if open.as_ref().is_some_and(|open| open.number == number) {
                world.fence_id(producer.partition);
            }
        });
        Ok(())
    }

    pub fn add_offset(
        &mut self,
        producer: Producer,
        position: i64,
        sender: Credentials,
    ) -> Result<(), KafkaError> {
        if !self.group.accepts(sender) {
            self.fired(Fault::TransactionOfOldGeneration);
            return Err(KafkaError::Membership);
        }
        let open = self.id_of(producer)?.open.as_mut().ok_or(KafkaError::Passing)?;
        open.offset = Some((position, sender.id.member));
        Ok(())
    }

    pub fn commit_transaction(&mut self, producer: Producer) -> Result<(), KafkaError> {
        let Transaction { copy, offset, overtaken, .. } =
            self.id_of(producer)?.open.take().ok_or(KafkaError::Passing)?;
        self.note(Event::Copied { place: copy.place, whole: copy.data });
        if let Some((position, by)) = offset.filter(|_| !overtaken) {
            self.store_commit(producer.partition, position, by);
        }
        Ok(())
    }

    pub fn abort_transaction(&mut self, producer: Producer) -> Result<(), KafkaError> {
        self.id_of(producer).map(|id| id.open = None)
    }
}
