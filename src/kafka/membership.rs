//! A member's id and generation, as a transaction needs them.

use std::ptr::NonNull;

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::Context;
use super::{Consumer, KafkaError};

/// A member's id and generation at one moment.
pub struct Membership(NonNull<sys::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is plain memory that belongs to no thread or client.
unsafe impl Send for Membership {}

impl Membership {
    pub(super) fn of(client: &BaseConsumer<Context>) -> Option<Self> {
        // SAFETY: the client is live, and what it returns is null or ours.
        let raw = unsafe { sys::rd_kafka_consumer_group_metadata(client.client().native_ptr()) };
        NonNull::new(raw).map(Self)
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_consumer_group_metadata_t {
        self.0.as_ptr()
    }

    pub(super) fn generation(&self) -> i32 {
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
