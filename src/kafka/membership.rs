//! A member's generation, and whether the group has gone on without its answer.

use std::ptr::NonNull;
use std::sync::Mutex;

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::Context;
use super::{Consumer, KafkaError};
use crate::threads::lock;

/// A member's id and generation at one moment.
pub struct Membership(NonNull<sys::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is plain memory that belongs to no thread or client.
unsafe impl Send for Membership {}

impl Membership {
    fn of(client: &BaseConsumer<Context>) -> Option<Self> {
        // SAFETY: the client is live, and what it returns is null or ours.
        let raw = unsafe { sys::rd_kafka_consumer_group_metadata(client.client().native_ptr()) };
        NonNull::new(raw).map(Self)
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_consumer_group_metadata_t {
        self.0.as_ptr()
    }

    fn generation(&self) -> i32 {
        // SAFETY: the metadata is live.
        unsafe { sys::rd_kafka_consumer_group_metadata_generation_id(self.ptr()) }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        // SAFETY: the metadata is ours, and is not used again.
        unsafe { sys::rd_kafka_consumer_group_metadata_destroy(self.ptr()) }
    }
}

impl Consumer {
    pub fn membership(&self) -> Result<Membership, KafkaError> {
        // A broker checks nothing of a commit that has no generation.
        Membership::of(&self.client)
            .filter(|member| member.generation() > 0 && !self.may_have_lost())
            .ok_or_else(|| KafkaError::new(Code::AssignmentLost, ""))
    }
}

/// The generation in which the group asked for an answer that it has not had. Under the classic
/// protocol librdkafka joins again whenever a topic's partitions change, even then. That hands the
/// revoked partitions on, and gives this member a generation with which it could still commit them.
pub(super) struct Owed {
    is_classic: bool,
    since: Mutex<Option<i32>>,
}

impl Owed {
    pub fn new(is_classic: bool) -> Self {
        Self { is_classic, since: Mutex::default() }
    }

    pub fn asked(&self, client: &BaseConsumer<Context>) {
        if self.is_classic
            && let Some(member) = Membership::of(client).filter(|member| member.generation() > 0)
        {
            lock(&self.since).get_or_insert(member.generation());
        }
    }

    pub fn answered(&self) {
        *lock(&self.since) = None;
    }

    pub fn is_overtaken(&self, client: &BaseConsumer<Context>) -> bool {
        let since = *lock(&self.since);
        since.is_some_and(|since| Membership::of(client).is_some_and(|it| it.generation() > since))
    }
}
