//! Writes exact copies of refused records to the poison topic, with or without transactions.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use log::debug;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::ffi::producer::{OnError, Step};
use super::ffi::{self, Client, GroupMetadata, Headers, Queue};
use super::properties::{self, Access, Registration, Role};
use super::provenance;
use super::quirks;
use crate::config::Cluster;
use crate::engine::checkpoint::Checkpoint;
use crate::engine::ports::{self, Ack, KafkaError, KafkaResult, Metadata, PoisonCopy};
use crate::record::Partition;
use crate::threads::{lock, spawn};

/// How long the end of a client waits for the reports on the messages that it gives up.
const PURGE_TIMEOUT: Duration = Duration::from_millis(500);

const FOREIGN: &str = "the engine hands back only what these clients gave it";

/// The one producer that all partitions share, where no transactions are asked for.
pub struct SharedProducer {
    cluster: Arc<Cluster>,
    access: Arc<Access>,
    producer: Mutex<Arc<Producer>>,
}

impl SharedProducer {
    pub fn new(cluster: &Arc<Cluster>, access: &Arc<Access>) -> KafkaResult<Self> {
        let producer = Mutex::new(Arc::new(Producer::new(cluster, access, None)?));
        Ok(Self { cluster: cluster.clone(), access: access.clone(), producer })
    }
}

impl ports::Producer for SharedProducer {
    fn copy(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>> {
        let mut current = lock(&self.producer);
        // An idempotent producer that has met a fatal error refuses every later write.
        if current.raw.client.has_fatal_error() {
            *current = Arc::new(Producer::new(&self.cluster, &self.access, None)?);
        }
        let producer = current.clone();
        drop(current);
        producer.copy(copy)
    }
}

/// What each of a group's transactional ids starts with. ACLs name it, so it must never change.
pub fn id_prefix(cluster: &Cluster) -> String {
    format!("duraton-kafka:{}:", cluster.group.as_deref().unwrap_or_default())
}

/// Writes a copy and its record's offset in one transaction.
pub struct Transactor {
    producer: Producer,
    id: String,
}

impl Transactor {
    /// `name` follows [`id_prefix`] in the id.
    pub fn new(cluster: &Cluster, access: &Arc<Access>, name: &str) -> KafkaResult<Self> {
        let id = id_prefix(cluster) + name;
        Ok(Self { producer: Producer::new(cluster, access, Some(&id))?, id })
    }

    /// Shuts out the id's earlier producers, and ends a transaction that one of them left open.
    pub fn fence(&self) -> KafkaResult<()> {
        self.step(Step::Init).map_err(|error| error.about(&self.id))
    }

    fn step(&self, step: Step) -> KafkaResult<()> {
        self.producer.raw.client.transaction(step)
    }
}

impl ports::Transactor for Transactor {
    fn fence(&self) -> KafkaResult<()> {
        self.fence()
    }

    fn begin(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>> {
        self.step(Step::Begin)?;
        self.producer.copy(copy)
    }

    /// It is done on a thread of its own: while librdkafka looks for the group's coordinator, it
    /// heeds no timeout.
    fn pass(
        self: Arc<Self>,
        commit: (Partition, Checkpoint),
        member: Box<dyn Any + Send>,
    ) -> Receiver<Ack> {
        let member: Box<GroupMetadata> = member.downcast().expect(FOREIGN);
        let (sender, answer) = bounded(1);
        let (this, on_failure) = (self.clone(), sender.clone());
        let work = move || {
            let add = |offsets| this.step(Step::SendOffsets(&offsets, &member));
            _ = sender.send(ffi::commit_list(&[commit]).and_then(add));
        };
        if let Err(problem) = spawn("transaction", work) {
            _ = on_failure.send(Err(KafkaError::new(Code::CriticalSystemResource, problem)));
        }
        answer
    }

    fn commit(&self) -> KafkaResult<()> {
        self.step(Step::Commit)
    }

    fn abort(&self) {
        _ = self.step(Step::Abort);
    }
}

pub(super) struct Producer {
    _registration: Registration,
    raw: RawProducer,
}

impl Producer {
    pub fn new(
        cluster: &Cluster,
        access: &Arc<Access>,
        transactional_id: Option<&str>,
    ) -> KafkaResult<Self> {
        let (user, _files) = access.properties(Role::Producer);
        let properties = properties::producer(cluster, &user, transactional_id);
        let raw = RawProducer::new(&properties, access.error_handler(&properties))?;
        Ok(Self { _registration: access.register(&raw.client, Role::Producer), raw })
    }

    fn copy(&self, copy: &PoisonCopy) -> KafkaResult<Receiver<Ack>> {
        let headers: &Headers = (copy.headers as &dyn Any).downcast_ref().expect(FOREIGN);
        let headers = headers.and(&provenance::write(copy.record, copy.why));
        self.raw.client.produce((copy.topic, None), [&copy.record.key, &copy.record.value], headers)
    }

    pub fn write(
        &self,
        to: &Partition,
        key: Vec<u8>,
        value: Vec<u8>,
    ) -> KafkaResult<Receiver<Ack>> {
        let place = (&*to.topic, Some(to.index));
        self.raw.client.produce(place, [&Some(key), &Some(value)], Headers::default())
    }
}

/// A client, and the thread that takes its delivery reports, errors and log lines.
struct RawProducer {
    client: Arc<Client>,
    events: Arc<Events>,
    thread: Option<JoinHandle<()>>,
}

struct Events {
    queue: Queue,
    on_error: Box<OnError>,
    ending: AtomicBool,
}

impl RawProducer {
    fn new(properties: &ClientConfig, on_error: Box<OnError>) -> KafkaResult<Self> {
        let (client, queue) = Client::producer(properties)?;
        let events = Arc::new(Events { queue, on_error, ending: false.into() });
        let served = events.clone();
        let thread = spawn("producer", move || {
            while !served.ending.load(Ordering::SeqCst) {
                served.queue.serve(None, quirks::log, &served.on_error);
            }
        });
        let thread = thread.map_err(|why| KafkaError::new(Code::CriticalSystemResource, why))?;
        Ok(Self { client, events, thread: Some(thread) })
    }
}

impl Drop for RawProducer {
    fn drop(&mut self) {
        self.events.ending.store(true, Ordering::SeqCst);
        self.events.queue.interrupt();
        _ = self.thread.take().map(JoinHandle::join);

        self.client.purge();
        let deadline = Instant::now() + PURGE_TIMEOUT;
        while !self.client.is_flushed() {
            if Instant::now() >= deadline {
                debug!("a producer is dropped with messages that it has not reported on");
                break;
            }
            self.events.queue.serve(Some(PURGE_TIMEOUT / 10), quirks::log, &self.events.on_error);
        }
    }
}

/// What the brokers last said of each poison topic's `cleanup.policy`, for all partitions. In a
/// compacted topic, each copy would erase the last with its key.
#[derive(Default)]
pub struct CleanupPolicy(Mutex<BTreeMap<String, Arc<Known>>>);

type Known = Mutex<Option<(Policy, Instant)>>;

#[derive(Clone)]
enum Policy {
    Delete,
    Compact,
    /// This user may not read it, or this broker does not tell.
    Hidden,
    Unanswered(KafkaError),
}

impl Policy {
    fn lifetime(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Compact | Self::Unanswered(_) => 1,
            Self::Delete => 10,
            Self::Hidden => 60,
        })
    }
}

impl CleanupPolicy {
    /// False where it can't be known. One caller asks, and the others wait for that answer.
    pub fn is_compact(&self, client: &dyn Metadata, topic: &str) -> KafkaResult<bool> {
        let of_topic = lock(&self.0).entry(topic.into()).or_default().clone();
        let mut known = lock(&of_topic);
        if known.as_ref().is_none_or(|(answer, at)| at.elapsed() > answer.lifetime()) {
            let answer = match (read_policy(client, topic), known.take()) {
                // The broker that is away may not be one that the copy needs.
                (Some(Policy::Unanswered(_)), Some((earlier, _))) => Some(earlier),
                (answer, _) => answer,
            };
            *known = answer.map(|answer| (answer, Instant::now()));
        }
        match &*known {
            Some((Policy::Unanswered(error), _)) => Err(error.clone()),
            known => Ok(matches!(known, Some((Policy::Compact, _)))),
        }
    }
}

/// `None` while the topic does not exist, which is for the write to report.
fn read_policy(client: &dyn Metadata, topic: &str) -> Option<Policy> {
    let config = client
        .topic_configs(&[topic])
        .and_then(|mut all| all.remove(topic).ok_or_else(KafkaError::unanswered)?);
    Some(match config.as_ref().map(|config| config.get("cleanup.policy")) {
        Ok(Some(policy)) if policy.contains("compact") => Policy::Compact,
        Ok(Some(_)) => Policy::Delete,
        Ok(None) => Policy::Hidden,
        Err(error) if error.is_missing() => return None,
        Err(error) if error.is_passing() => Policy::Unanswered(error.clone()),
        Err(error) => {
            debug!("cannot read the cleanup.policy of {topic}: {error}");
            Policy::Hidden
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Offset, Record};

    /// With no broker, so its messages stay queued.
    fn producer() -> RawProducer {
        RawProducer::new(&ClientConfig::new(), Box::new(|_, _| {})).unwrap()
    }

    fn send(producer: &RawProducer) -> Receiver<Ack> {
        let (partition, offset) = (Partition::new("orders", 0), Offset(0));
        let record =
            Record { partition, offset, mark: None, timestamp: -1, key: None, value: None };
        let headers = Headers::default().and(&[("name", "value".into())]);
        producer.client.produce(("poison", None), [&record.key, &record.value], headers).unwrap()
    }

    #[test]
    fn each_message_that_a_client_gives_up_is_reported_as_failed() {
        let producer = producer();
        let acks = [send(&producer), send(&producer), send(&producer)];
        assert!(acks.iter().all(Receiver::is_empty));
        drop(producer);
        for ack in acks {
            assert_eq!(ack.try_recv().unwrap().unwrap_err().code(), Code::PurgeQueue);
        }
    }

    #[test]
    fn settings_that_make_no_client_give_the_reason() {
        let mut properties = ClientConfig::new();
        properties.set("security.protocol", "ssl").set("ssl.ca.location", "/nonexistent/ca.pem");
        let error = RawProducer::new(&properties, Box::new(|_, _| {})).err().unwrap();
        assert!(error.to_string().contains("ssl.ca.location"), "{error}");
    }

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn clients_that_come_and_go_leave_no_memory_behind() {
        // The count is the whole process's, so the test runs again in one of its own. glibc would count
        // what a thread has freed and cached as in use.
        const NO_CACHE: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        if std::env::var(NO_CACHE.0).as_deref() != Ok(NO_CACHE.1) {
            let alone = std::process::Command::new(std::env::current_exe().unwrap())
                .arg("clients_that_come_and_go_leave_no_memory_behind")
                .env(NO_CACHE.0, NO_CACHE.1)
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&alone.stdout);
            return assert!(said.contains("ok. 1 passed"), "{said}");
        }

        let in_use_after = |clients| {
            (0..clients).for_each(|_| drop(send(&producer())));
            ffi::heap_in_use()
        };
        let (before, after) = (in_use_after(20), in_use_after(400));
        // Under one allocation a client, since glibc's smallest takes 32 bytes.
        assert!(after - before < 400 * 16, "{before} bytes in use became {after}");
    }
}
