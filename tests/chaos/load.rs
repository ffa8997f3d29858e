//! Steady producing to every group's topic, a part of it in transactions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rand::Rng;
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};

use crate::history::Place;
use crate::records::{self, Fingerprint};
use crate::support::{Cluster, PATIENCE, poll};

const STEP: Duration = Duration::from_millis(500);
const BETWEEN_TRANSACTIONS: Duration = Duration::from_secs(2);
const TRANSACTION_STEP: Duration = Duration::from_secs(10);

/// What the producer knows of a record that a broker acknowledged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Stored,
    Aborted,
    /// Its transaction is meant to commit, and may fail to: the log decides.
    Unknown,
}

pub type Ack = (Place, Fingerprint, Fate);

/// A topic, and what has been acknowledged in it.
#[derive(Default)]
pub struct Feed {
    pub topic: String,
    /// Its group is far behind, so it gets no records for now.
    pub held: AtomicBool,
    pub acks: Mutex<Vec<Ack>>,
}

pub struct Load<'a> {
    pub cluster: &'a Cluster,
    pub feeds: Vec<Arc<Feed>>,
    pub over: &'a AtomicBool,
}

/// The producer of a steady load, which is made when it is needed.
#[derive(Default)]
pub struct ProducerSlot(Mutex<Option<ThreadedProducer<Acks>>>);

impl ProducerSlot {
    /// Nothing is in flight or produced until the result is dropped. The load then catches up, with
    /// a new producer that knows nothing of the log as it was.
    pub fn pause(&self) -> MutexGuard<'_, impl Sized> {
        let mut slot = self.0.lock().unwrap();
        if let Some(producer) = slot.take() {
            producer.flush(PATIENCE).expect("the last records are acknowledged");
        }
        slot
    }
}

struct Acks;

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = Box<(Arc<Feed>, Fingerprint, Fate)>;

    fn delivery(&self, result: &DeliveryResult, sent: Self::DeliveryOpaque) {
        // A retry that the broker knew for a duplicate is acknowledged with no offset.
        if let Ok(message) = result
            && message.offset() >= 0
        {
            let place = Place { partition: message.partition() as _, offset: message.offset() };
            sent.0.acks.lock().unwrap().push((place, sent.1, sent.2));
        }
    }
}

impl Load<'_> {
    fn producer(&self, properties: &[(&str, &str)]) -> ThreadedProducer<Acks> {
        let mut config = self.cluster.client_config();
        config.set("enable.idempotence", "true").set("linger.ms", "20");
        config.set("topic.metadata.refresh.interval.ms", "3000").set("socket.timeout.ms", "5000");
        config.set("queue.buffering.max.messages", "0");
        for (key, value) in properties {
            config.set(*key, *value);
        }
        config.create_with_context(Acks).unwrap()
    }

    /// One record to each topic.
    fn send(
        &self,
        producer: &ThreadedProducer<Acks>,
        fate: Fate,
        rng: &mut impl Rng,
    ) -> KafkaResult<()> {
        self.feeds.iter().filter(|feed| !feed.held.load(Ordering::Relaxed)).try_for_each(|feed| {
            let record = records::make(rng);
            let sent = Box::new((feed.clone(), Fingerprint::of(&record), fate));
            let mut native = BaseRecord::<[u8], [u8], _>::with_opaque_to(&feed.topic, sent);
            native.key = record.key.as_deref();
            native.payload = record.value.as_deref();
            native.headers = (!record.headers.is_empty()).then(|| record.native_headers());
            producer.send(native).map_err(|(error, _)| error)
        })
    }

    /// `rate` is for each topic.
    pub fn produce(&self, slot: &ProducerSlot, rate: f64, rng: &mut impl Rng) {
        let (began, mut sent) = (Instant::now(), 0);
        while !self.over.load(Ordering::Relaxed) {
            let mut slot = slot.0.lock().unwrap();
            while sent < (began.elapsed().as_secs_f64() * rate) as usize {
                let producer = slot.get_or_insert_with(|| self.producer(&[]));
                if self.send(producer, Fate::Stored, rng).is_err() {
                    *slot = None;
                }
                sent += 1;
            }
            drop(slot);
            thread::sleep(STEP);
        }
        drop(slot.pause());
    }

    /// Leaves no transaction open.
    pub fn transact(&self, rng: &mut impl Rng) {
        let mut producer = self.transactional();
        while !self.over.load(Ordering::Relaxed) {
            if self.transaction(&producer, rng).is_err() {
                producer = self.transactional();
            }
            thread::sleep(BETWEEN_TRANSACTIONS);
        }
    }

    /// Starting one ends the open transaction of the one before.
    fn transactional(&self) -> ThreadedProducer<Acks> {
        let started = poll(3 * PATIENCE, || {
            let producer = self.producer(&[("transactional.id", "load")]);
            producer.init_transactions(TRANSACTION_STEP).is_ok().then_some(producer)
        });
        started.expect("a transactional producer starts")
    }

    fn transaction(
        &self,
        producer: &ThreadedProducer<Acks>,
        rng: &mut impl Rng,
    ) -> KafkaResult<()> {
        let fate = if rng.random_bool(0.5) { Fate::Aborted } else { Fate::Unknown };
        producer.begin_transaction()?;
        (0..rng.random_range(1..8)).try_for_each(|_| self.send(producer, fate, rng))?;
        // Or an abort would drop the records before they reached the log.
        producer.flush(TRANSACTION_STEP)?;
        match fate {
            Fate::Aborted => producer.abort_transaction(TRANSACTION_STEP),
            _ => producer.commit_transaction(TRANSACTION_STEP),
        }
    }
}
