//! A cluster as a client sees it, and its consumer groups.

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};

use super::wait::poll;
use super::{PATIENCE, Topic, wait_for, wait_until};

/// How long one request may take before it is tried again.
pub(super) const TRY: Duration = Duration::from_secs(5);

/// A name that no other test has, and that is the start of no other.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone)]
pub struct Cluster {
    address: String,
    admin: Arc<OnceLock<AdminClient<DefaultClientContext>>>,
}

impl Cluster {
    /// `address` is what `-b` takes.
    pub fn at(address: &str) -> Self {
        Self { address: address.into(), admin: Arc::default() }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("reconnect.backoff.max.ms", "200");
        config.set("socket.nagle.disable", "true").set("enable.metrics.push", "false");
        config
    }

    pub fn topic(&self, partitions: i32) -> Topic {
        self.topic_with(partitions, &[])
    }

    pub fn topic_with(&self, partitions: i32, config: &[(&str, &str)]) -> Topic {
        let topic = self.missing_topic(&unique("topic"));
        topic.create(partitions, config);
        topic
    }

    /// A topic that does not exist until [`Topic::create`].
    pub fn missing_topic(&self, name: &str) -> Topic {
        Topic { cluster: self.clone(), name: name.into() }
    }

    pub fn has_topic(&self, name: &str) -> bool {
        let all = self.admin().inner().fetch_metadata(None, PATIENCE).unwrap();
        all.topics().iter().any(|topic| topic.name() == name)
    }

    pub fn group(&self) -> Group {
        let name = unique("group");
        let mut config = self.client_config();
        config.set("group.id", &name).set("enable.auto.commit", "false");
        Group { name, observer: config.create().unwrap() }
    }

    pub fn admin(&self) -> &AdminClient<DefaultClientContext> {
        self.admin.get_or_init(|| self.client_config().create().unwrap())
    }

    pub(super) fn serves_groups(&self) -> bool {
        self.group().fetch("any", 0).is_ok()
    }
}

pub(super) fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

#[track_caller]
pub(super) fn finish<T>(request: impl Future<Output = KafkaResult<T>>) -> T {
    outcome(request).unwrap()
}

/// The admin client works on a thread of its own, so its futures need only be looked at.
#[track_caller]
pub fn outcome<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    wait_for("an admin request", || {
        match request.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    })
}

/// A consumer group, watched from outside: the observer never joins it.
pub struct Group {
    pub name: String,
    pub(super) observer: BaseConsumer,
}

impl Group {
    /// The next offset that the group would read, if it has committed one.
    #[track_caller]
    pub fn committed(&self, topic: &Topic, partition: i32) -> Option<i64> {
        wait_for("the group's offsets", || self.fetch(&topic.name, partition).ok())
    }

    #[track_caller]
    pub fn wait_committed(&self, topic: &Topic, partition: i32, offset: i64) {
        let seen = poll(PATIENCE, || self.committed(topic, partition).filter(|at| *at >= offset));
        let seen = seen.or_else(|| self.committed(topic, partition));
        assert_eq!(seen, Some(offset), "the committed offset of {}:{partition}", topic.name);
    }

    /// Whether the cluster lists it, which takes a member or a commit.
    pub fn exists(&self) -> bool {
        let groups = self.observer.fetch_group_list(None, PATIENCE).unwrap();
        groups.groups().iter().any(|listed| listed.name() == self.name)
    }

    /// Sets an offset, as an operator would while the group has no members.
    pub fn commit(&self, topic: &Topic, partition: i32, offset: i64) {
        self.commit_with(topic, partition, offset, b"");
    }

    /// The leader epoch and the metadata of a commit.
    pub fn commit_details(&self, topic: &Topic, partition: i32) -> (i32, String) {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition(&topic.name, partition);
        let found = wait_for("the group's offsets", || {
            self.observer.committed_offsets(wanted.clone(), TRY).ok()
        });
        // SAFETY: the list is live, and has one entry.
        let epoch =
            unsafe { bindings::rd_kafka_topic_partition_get_leader_epoch((*found.ptr()).elems) };
        (epoch, found.elements()[0].metadata().into())
    }

    pub fn commit_with(&self, topic: &Topic, partition: i32, offset: i64, metadata: &[u8]) {
        let mut offsets = TopicPartitionList::new();
        let mut entry = offsets.add_partition(&topic.name, partition);
        entry.set_offset(Offset::Offset(offset)).unwrap();
        if !metadata.is_empty() {
            // The crate takes only text, so that is written over.
            entry.set_metadata("-".repeat(metadata.len()));
            // SAFETY: the list's one entry owns this many bytes.
            unsafe {
                let room = (*(*offsets.ptr()).elems).metadata.cast::<u8>();
                room.copy_from(metadata.as_ptr(), metadata.len());
            }
        }
        wait_until("a commit", || self.observer.commit(&offsets, CommitMode::Sync).is_ok());
    }

    fn fetch(&self, topic: &str, partition: i32) -> KafkaResult<Option<i64>> {
        let mut wanted = TopicPartitionList::new();
        wanted.add_partition(topic, partition);
        let found = self.observer.committed_offsets(wanted, TRY)?;
        let found = found.find_partition(topic, partition).unwrap();
        found.error()?;
        Ok(found.offset().to_raw().filter(|offset| *offset >= 0))
    }
}
