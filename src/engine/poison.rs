//! Writes a refused record's copy: plainly, or in one transaction with its commit.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::handle::{PartitionHandle, Unsettled};
use super::ports::{
    Ack, Cluster, Consumer, KafkaError, PoisonCopy, Producer, QUERY_TIMEOUT, Transactor,
};
use super::settings::{OnPoison, Settings};
use super::transactors::Transactors;
use super::{discard, report};
use crate::record::Partition;
use crate::runtime::{self, select};
use crate::verdict::{Failure, Refusal};

pub struct PoisonWriter {
    topic: String,
    way: Way,
}

enum Way {
    Plain(Box<dyn Producer>),
    ExactlyOnce(Transactors),
}

pub enum NotCopied {
    Failed(Failure),
    /// The partition is no longer ours.
    Fenced,
}

/// Makes the kind of producer that copies would use, if any, so that bad properties are refused before
/// anything is consumed. It is only to be let go of.
pub fn trial_producer(settings: &Settings, cluster: &dyn Cluster) -> Result<Box<dyn Send>, String> {
    Ok(match settings.on_poison {
        OnPoison::Produce { .. } if settings.poison_exactly_once => {
            Box::new(cluster.transactor(&Partition::new("unused", 0)).map_err(refused)?)
        }
        OnPoison::Produce { .. } => Box::new(cluster.producer().map_err(refused)?),
        OnPoison::Log | OnPoison::Halt => Box::new(()),
    })
}

fn refused(error: KafkaError) -> String {
    report::no_client("producer", &error)
}

impl PoisonWriter {
    /// `None` under a policy that writes no copies.
    pub fn new(
        settings: &Arc<Settings>,
        cluster: &Arc<dyn Cluster>,
    ) -> Result<Option<Self>, String> {
        let OnPoison::Produce { topic } = &settings.on_poison else { return Ok(None) };
        let way = if settings.poison_exactly_once {
            Way::ExactlyOnce(Transactors::new(settings, cluster)?)
        } else {
            Way::Plain(cluster.producer().map_err(refused)?)
        };
        Ok(Some(Self { topic: topic.clone(), way }))
    }

    pub fn assigned(&self, partitions: &[Partition], consumer: &dyn Consumer) {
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
        consumer: &dyn Consumer,
        handle: &PartitionHandle,
        unsettled: &Unsettled,
        why: &Refusal,
    ) -> Result<(), NotCopied> {
        let copy = PoisonCopy {
            topic: &self.topic,
            record: &unsettled.record,
            headers: &*unsettled.headers,
            why,
        };
        let writing = Writing { consumer, handle, copy };
        writing.will_be_kept()?;
        match &self.way {
            Way::Plain(producer) => writing.plainly(&**producer),
            Way::ExactlyOnce(transactors) => writing.once(transactors),
        }
    }
}

struct Writing<'a> {
    consumer: &'a dyn Consumer,
    handle: &'a PartitionHandle,
    copy: PoisonCopy<'a>,
}

impl Writing<'_> {
    fn check<T>(&self, result: Result<T, KafkaError>) -> Result<T, NotCopied> {
        result.map_err(|error| NotCopied::Failed(error.about(self.copy.topic).into()))
    }

    /// Asked after the write too, since the topic may have been made while the copy waited for it.
    fn will_be_kept(&self) -> Result<(), NotCopied> {
        let topic = self.copy.topic;
        if !self.check(self.consumer.is_compacted(topic))? {
            return Ok(());
        }
        Err(NotCopied::Failed(Failure {
            cause: format!(
                "the poison topic {topic} is compacted, so a copy would erase earlier ones with its key"
            ),
            remedy: Some(format!("set cleanup.policy=delete on {topic}")),
            ..Failure::default()
        }))
    }

    fn plainly(&self, producer: &dyn Producer) -> Result<(), NotCopied> {
        self.still_ours()?;
        let queued = self.check(producer.copy(&self.copy))?;
        self.acknowledged(&queued, None)?;
        self.will_be_kept()
    }

    /// A stop lets the copy finish. Only the fence at its deadline ends this wait.
    fn acknowledged(
        &self,
        queued: &Receiver<Ack>,
        until: Option<Instant>,
    ) -> Result<(), NotCopied> {
        let failed = |cause, remedy: Option<&str>| {
            let cause = format!("{}: {cause}", self.copy.topic);
            Err(NotCopied::Failed(Failure {
                cause,
                remedy: remedy.map(Into::into),
                ..Failure::default()
            }))
        };
        select! {
            recv(*queued) -> ack => match ack {
                Some(ack) => self.check(ack),
                None => failed("the producer failed before the broker answered", None),
            },
            recv(self.handle.fenced) -> _ => Err(NotCopied::Fenced),
            until(until) => failed(
                "the group's coordinator did not answer",
                Some("check that the brokers are up at --brokers and at the addresses that they \
                      advertise, and that security.protocol matches the listener"),
            ),
        }
    }

    fn still_ours(&self) -> Result<(), NotCopied> {
        if self.handle.with(|state| state.is_over()) { Err(NotCopied::Fenced) } else { Ok(()) }
    }

    fn once(&self, transactors: &Transactors) -> Result<(), NotCopied> {
        let lease = transactors.lease(&self.handle.partition, || self.still_ours().is_ok());
        let mut lease = lease.ok_or(NotCopied::Fenced)?;
        let (transactor, is_new) = match lease.kept.take() {
            Some(kept) => (kept, false),
            None => (self.check(lease.fence())?, true),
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

    fn transact(&self, transactor: &Arc<dyn Transactor>, is_new: bool) -> Result<(), NotCopied> {
        let record = self.copy.record;
        // An earlier attempt may have committed with its answer lost. The fence has settled that.
        if is_new {
            let commits =
                self.check(self.consumer.committed(slice::from_ref(&record.partition)))?;
            if commits.get(&record.partition).is_some_and(|commit| *commit > record.offset.at()) {
                return Ok(());
            }
        }
        self.still_ours()?;
        self.acknowledged(&self.check(transactor.begin(&self.copy))?, None)?;
        self.will_be_kept()?;
        // In this order. A partition is fenced before the member joins again without it, so a
        // membership that was read while it was still ours is one that the group can judge.
        let membership = self.check(self.consumer.membership())?;
        self.still_ours()?;
        let past = self.handle.with(|state| state.checkpoint(record.offset.after()));
        let passed = transactor.clone().pass((record.partition.clone(), past), membership);
        self.acknowledged(&passed, Some(runtime::now() + 2 * QUERY_TIMEOUT))?;
        self.still_ours()?;
        self.check(transactor.commit())
    }
}
