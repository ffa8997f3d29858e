//! A poison copy and its record's offset, written in one transaction.

use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::commits::commit_list;
use super::membership::Membership;
use super::producer::Producer;
use super::{Access, Ack, Headers, KafkaError, QUERY_TIMEOUT, native};
use crate::config::Cluster;
use crate::engine::checkpoint::Checkpoint;
use crate::record::{Partition, Record};
use crate::threads::spawn;
use crate::verdict::Refusal;

/// What each of a group's transactional ids starts with. ACLs name it, so it must never change.
pub fn id_prefix(config: &Cluster) -> String {
    format!("duraton-kafka:{}:", config.group.as_deref().unwrap_or_default())
}

/// The producer of one transactional id. After a failure it is of no more use, and only the next
/// one's [`Transactor::fence`] tells what became of the transaction.
pub struct Transactor {
    producer: Producer,
    id: String,
}

impl Transactor {
    /// `name` follows [`id_prefix`] in the id.
    pub fn new(config: &Cluster, access: &Arc<Access>, name: &str) -> Result<Self, KafkaError> {
        let id = id_prefix(config) + name;
        Ok(Self { producer: Producer::new(config, access, Some(&id))?, id })
    }

    /// Shuts out the id's earlier producers, and ends a transaction that one of them left open.
    pub fn fence(&self) -> Result<(), KafkaError> {
        // SAFETY: the client is live.
        call(|timeout| unsafe { sys::rd_kafka_init_transactions(self.producer.ptr(), timeout) })
            .map_err(|error| error.about(&self.id))
    }

    /// Opens a transaction, and queues the copy in it.
    pub fn begin(
        &self,
        topic: &str,
        record: &Record,
        headers: &Headers,
        why: &Refusal,
    ) -> Result<Receiver<Ack>, KafkaError> {
        // SAFETY: the client is live.
        call(|_| unsafe { sys::rd_kafka_begin_transaction(self.producer.ptr()) })?;
        self.producer.copy(topic, record, headers, why)
    }

    /// Adds the commit that passes the record. The group refuses it if `member` is out of date. It is
    /// done on a thread of its own: while librdkafka looks for the group's coordinator, it heeds no
    /// timeout.
    pub fn pass(
        self: &Arc<Self>,
        commit: (Partition, Checkpoint),
        member: Membership,
    ) -> Receiver<Ack> {
        let (tell, answer) = bounded(1);
        let (this, told) = (self.clone(), tell.clone());
        let work = move || _ = told.send(this.add_commit(commit, &member));
        if let Err(problem) = spawn("transaction", work) {
            _ = tell.send(Err(KafkaError::new(Code::CriticalSystemResource, problem)));
        }
        answer
    }

    fn add_commit(&self, commit: (Partition, Checkpoint), member: &Membership) -> Ack {
        let offsets = commit_list(&[commit])?;
        // SAFETY: all three are live, and librdkafka copies the last two.
        call(|timeout| unsafe {
            let member = member.ptr();
            sys::rd_kafka_send_offsets_to_transaction(
                self.producer.ptr(),
                offsets.ptr(),
                member,
                timeout,
            )
        })
    }

    pub fn commit(&self) -> Result<(), KafkaError> {
        // SAFETY: the client is live.
        call(|timeout| unsafe { sys::rd_kafka_commit_transaction(self.producer.ptr(), timeout) })
    }

    /// Spares the poison topic's readers the wait for a timeout, where that can be done.
    pub fn abort(&self) {
        // SAFETY: the client is live.
        _ = call(|timeout| unsafe {
            sys::rd_kafka_abort_transaction(self.producer.ptr(), timeout)
        });
    }
}

fn call(request: impl FnOnce(i32) -> *mut sys::rd_kafka_error_t) -> Result<(), KafkaError> {
    let error = request(native::millis(QUERY_TIMEOUT));
    // SAFETY: each of these calls returns null, or an error that is ours.
    if error.is_null() { Ok(()) } else { Err(unsafe { native::take_error(error) }) }
}
