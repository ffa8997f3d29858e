//! Writes a refused record's copy: plainly, or in one transaction with its commit.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, after, never, select};

use super::cleanup_policy::CleanupPolicy;
use super::slot::{InHand, Slot};
use super::transactors::Transactors;
use super::{discard, report};
use crate::config::{Config, OnPoison};
use crate::kafka::{Access, Ack, Consumer, KafkaError, PlainProducer, QUERY_TIMEOUT, Transactor};
use crate::record::Partition;
use crate::rules::verdict::{Failure, Refusal};

pub struct Copier {
    topic: String,
    cleanup: CleanupPolicy,
    way: Way,
}

enum Way {
    Plain(PlainProducer),
    ExactlyOnce(Transactors),
}

pub enum NotCopied {
    Failed(CopyError),
    /// The partition is no longer ours.
    Fenced,
}

impl From<KafkaError> for NotCopied {
    fn from(error: KafkaError) -> Self {
        Self::Failed(CopyError::Kafka(error))
    }
}

pub enum CopyError {
    Kafka(KafkaError),
    Compacted { topic: String },
}

impl From<CopyError> for Failure {
    fn from(error: CopyError) -> Self {
        match error {
            CopyError::Kafka(error) => error.into(),
            CopyError::Compacted { topic } => Self {
                cause: format!(
                    "the poison topic {topic} is compacted, so a copy would erase earlier ones \
                     with its key"
                ),
                remedy: Some(format!("set cleanup.policy=delete on {topic}")),
                ..Self::default()
            },
        }
    }
}

/// Makes the kind of producer that copies would use, if any, so that bad properties are refused before
/// anything is consumed. It is only to be let go of.
pub fn trial_producer(config: &Arc<Config>, access: &Arc<Access>) -> Result<Box<dyn Send>, String> {
    Ok(match config.on_poison {
        OnPoison::Produce { .. } if config.poison_exactly_once => {
            Box::new(Transactor::new(config, access, "unused").map_err(refused)?)
        }
        _ => Box::new(Copier::new(config, access)?),
    })
}

fn refused(error: KafkaError) -> String {
    report::no_client("producer", &error)
}

impl Copier {
    /// `None` under a policy that writes no copies.
    pub fn new(config: &Arc<Config>, access: &Arc<Access>) -> Result<Option<Self>, String> {
        let OnPoison::Produce { topic } = &config.on_poison else { return Ok(None) };
        let way = if config.poison_exactly_once {
            Way::ExactlyOnce(Transactors::new(config, access)?)
        } else {
            Way::Plain(PlainProducer::new(config, access).map_err(refused)?)
        };
        Ok(Some(Self { topic: topic.clone(), cleanup: CleanupPolicy::default(), way }))
    }

    pub fn assigned(&self, partitions: &[Partition], consumer: &Consumer) {
        if let Way::ExactlyOnce(transactors) = &self.way {
            transactors.assigned(partitions, consumer);
        }
    }

    pub fn given_up(&self, partition: &Partition) {
        if let Way::ExactlyOnce(transactors) = &self.way {
            transactors.given_up(partition);
        }
    }

    /// Returns once the broker has the copy for good.
    pub fn copy(
        &self,
        consumer: &Consumer,
        slot: &Slot,
        hand: &InHand,
        why: &Refusal,
    ) -> Result<(), NotCopied> {
        let copy =
            Writing { topic: &self.topic, cleanup: &self.cleanup, consumer, slot, hand, why };
        let result = copy.will_be_kept().and_then(|()| match &self.way {
            Way::Plain(producer) => copy.plainly(producer),
            Way::ExactlyOnce(transactors) => copy.once(transactors),
        });
        result.map_err(|why| match why {
            NotCopied::Failed(CopyError::Kafka(error)) => error.about(&self.topic).into(),
            other => other,
        })
    }
}

struct Writing<'a> {
    topic: &'a str,
    cleanup: &'a CleanupPolicy,
    consumer: &'a Consumer,
    slot: &'a Slot,
    hand: &'a InHand,
    why: &'a Refusal,
}

impl Writing<'_> {
    /// Asked after the write too, since the topic may have been made while the copy waited for it.
    fn will_be_kept(&self) -> Result<(), NotCopied> {
        match self.cleanup.is_compact(self.consumer, self.topic)? {
            true => Err(NotCopied::Failed(CopyError::Compacted { topic: self.topic.into() })),
            false => Ok(()),
        }
    }

    fn plainly(&self, producer: &PlainProducer) -> Result<(), NotCopied> {
        self.still_ours()?;
        let queued = producer.copy(self.topic, &self.hand.record, &self.hand.headers, self.why)?;
        self.acknowledged(&queued, &never())?;
        self.will_be_kept()
    }

    /// A stop lets the copy finish. Only the fence at its deadline ends this wait.
    fn acknowledged(
        &self,
        queued: &Receiver<Ack>,
        overdue: &Receiver<Instant>,
    ) -> Result<(), NotCopied> {
        select! {
            recv(queued) -> ack => Ok(ack.unwrap_or_else(|_| Err(KafkaError::producer_replaced()))?),
            recv(self.slot.fenced) -> _ => Err(NotCopied::Fenced),
            recv(overdue) -> _ => Err(KafkaError::no_coordinator().into()),
        }
    }

    fn still_ours(&self) -> Result<(), NotCopied> {
        if self.slot.with(|machine| machine.is_over()) { Err(NotCopied::Fenced) } else { Ok(()) }
    }

    fn once(&self, transactors: &Transactors) -> Result<(), NotCopied> {
        let lease = transactors.lease(&self.slot.partition, || self.still_ours().is_ok());
        let mut lease = lease.ok_or(NotCopied::Fenced)?;
        let (transactor, is_new) = match lease.kept.take() {
            Some(kept) => (kept, false),
            None => (Arc::new(lease.fence()?), true),
        };
        let result = self.transact(&transactor, is_new);
        match result {
            Ok(()) => lease.kept = Some(transactor),
            Err(_) => {
                transactor.abort();
                discard(transactor);
            }
        }
        result
    }

    fn transact(&self, transactor: &Arc<Transactor>, is_new: bool) -> Result<(), NotCopied> {
        let InHand { record, headers } = self.hand;
        // An earlier attempt may have committed with its answer lost. The fence has settled that.
        if is_new {
            let commits = self.consumer.committed(slice::from_ref(&record.partition))?;
            if commits.get(&record.partition).is_some_and(|commit| *commit > record.offset.at()) {
                return Ok(());
            }
        }
        self.still_ours()?;
        self.acknowledged(&transactor.begin(self.topic, record, headers, self.why)?, &never())?;
        self.will_be_kept()?;
        // In this order. A partition is fenced before the member joins again without it, so a
        // membership that was read while it was still ours is one that the group can judge.
        let membership = self.consumer.membership()?;
        self.still_ours()?;
        let past = self.slot.with(|machine| machine.checkpoint(record.offset.after()));
        let passed = transactor.pass((record.partition.clone(), past), membership);
        self.acknowledged(&passed, &after(2 * QUERY_TIMEOUT))?;
        self.still_ours()?;
        Ok(transactor.commit()?)
    }
}
