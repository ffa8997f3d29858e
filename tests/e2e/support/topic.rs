//! Making, filling and reading topics.

use std::sync::Mutex;
use std::time::Duration;

use rdkafka::admin::{NewPartitions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::cluster::{TRY, admin_options, finish};
use super::{Cluster, Group, PATIENCE, Record, unique, wait_for, wait_until};

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub cluster: Cluster,
}

impl Topic {
    /// Returns once every partition takes requests.
    pub fn create(&self, partitions: i32, config: &[(&str, &str)]) {
        let mut topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(-1));
        topic.config = config.to_vec();
        finish(self.cluster.admin().create_topics([&topic], &admin_options())).remove(0).unwrap();
        self.wait_partitions(partitions);
    }

    pub fn grow_to(&self, partitions: i32) {
        let more = NewPartitions::new(&self.name, partitions as usize);
        finish(self.cluster.admin().create_partitions([&more], &admin_options()))
            .remove(0)
            .unwrap();
        self.wait_partitions(partitions);
    }

    pub fn delete(&self) {
        finish(self.cluster.admin().delete_topics(&[&self.name], &admin_options()))
            .remove(0)
            .unwrap();
        wait_until("the topic to go", || self.partitions() == Some(0));
    }

    /// Does what retention would.
    pub fn delete_records_below(&self, partition: i32, offset: i64) {
        let below = self.position(partition, Offset::Offset(offset));
        let done = finish(self.cluster.admin().delete_records(&below, &admin_options()));
        done.elements()[0].error().unwrap();
    }

    /// Writes to partition 0.
    pub fn produce(&self, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.produce_to(0, records);
    }

    pub fn produce_to(&self, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.writer(&[]).write(partition, records);
    }

    /// A producer to keep, for steady load or for properties of its own.
    pub fn writer(&self, properties: &[(&str, &str)]) -> Writer {
        let mut config = self.cluster.client_config();
        config.set("message.max.bytes", "33554432").set("max.in.flight", "1").set("linger.ms", "2");
        for (key, value) in properties {
            config.set(*key, *value);
        }
        let producer: BaseProducer<_> = config.create_with_context(Failures::default()).unwrap();
        // Left to itself, a new producer can take a second to ask where the topic is.
        wait_until("the topic's leaders", || {
            producer.client().fetch_metadata(Some(&self.name), TRY).is_ok()
        });
        Writer { topic: self.name.clone(), producer }
    }

    /// A writer for [`Writer::commit`] and [`Writer::abort`].
    pub fn transactional_writer(&self) -> Writer {
        let id = unique("transaction");
        let writer =
            self.writer(&[("transactional.id", &id), ("transaction.timeout.ms", "600000")]);
        writer.producer.init_transactions(PATIENCE).unwrap();
        writer
    }

    /// Takes a transactional id from whoever has it.
    pub fn fence(&self, id: &str) {
        self.writer(&[("transactional.id", id)]).producer.init_transactions(PATIENCE).unwrap();
    }

    /// All that a `read_committed` reader finds in a partition now.
    pub fn read(&self, partition: i32) -> Vec<Record> {
        let mut config = self.cluster.client_config();
        config.set("group.id", unique("reader")).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let reader: BaseConsumer = config.create().unwrap();
        wait_until("the topic's leaders", || reader.fetch_metadata(Some(&self.name), TRY).is_ok());
        reader.assign(&self.position(partition, Offset::Beginning)).unwrap();
        let mut records = vec![];
        loop {
            match reader.poll(PATIENCE).expect("a record or the partition's end") {
                Ok(message) => records.push(Record::read(&message)),
                Err(KafkaError::PartitionEOF(_)) => return records,
                Err(error) => panic!("reading {}:{partition}: {error}", self.name),
            }
        }
    }

    /// The offset that the partition's next record will get.
    pub fn end(&self, partition: i32) -> i64 {
        // A new client, since an old one may remember an earlier topic of this name.
        let client: BaseProducer = self.cluster.client_config().create().unwrap();
        wait_for("the partition's end", || {
            client.client().fetch_watermarks(&self.name, partition, TRY).ok()
        })
        .1
    }

    fn partitions(&self) -> Option<usize> {
        let metadata = self.cluster.admin().inner().fetch_metadata(Some(&self.name), TRY).ok()?;
        Some(metadata.topics().first()?.partitions().iter().filter(|p| p.leader() >= 0).count())
    }

    fn wait_partitions(&self, partitions: i32) {
        wait_until("the partitions' leaders", || self.partitions() == Some(partitions as usize));
        self.end(partitions - 1);
    }

    fn position(&self, partition: i32, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, offset).unwrap();
        list
    }
}

pub struct Writer {
    topic: String,
    producer: BaseProducer<Failures>,
}

impl Writer {
    /// Returns once the broker has acknowledged them all, so two calls never share a batch.
    pub fn write(&self, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        for record in records {
            let record: Record = record.into();
            let mut native = BaseRecord::<[u8], [u8]>::to(&self.topic).partition(partition);
            native.key = record.key.as_deref();
            native.payload = record.value.as_deref();
            native.timestamp = record.timestamp;
            native.headers = (!record.headers.is_empty()).then(|| record.native_headers());
            while let Err((error, back)) = self.producer.send(native) {
                assert_eq!(
                    error.rdkafka_error_code(),
                    Some(RDKafkaErrorCode::QueueFull),
                    "{error}"
                );
                self.producer.poll(Duration::from_millis(10));
                native = back;
            }
        }
        wait_until("the broker to acknowledge the records", || {
            (0..self.producer.in_flight_count()).for_each(|_| self.producer.poll(Duration::ZERO));
            self.producer.in_flight_count() == 0
        });
        assert_eq!(
            *self.producer.context().0.lock().unwrap(),
            [],
            "writes to {} failed",
            self.topic
        );
    }

    /// Writes the records in a transaction that commits. Its marker takes one more offset.
    pub fn commit(&self, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.producer.begin_transaction().unwrap();
        self.write(partition, records);
        self.producer.commit_transaction(PATIENCE).unwrap();
    }

    /// Writes the records in a transaction that stays open.
    pub fn leave_open(&self, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.producer.begin_transaction().unwrap();
        self.write(partition, records);
    }

    /// Commits the transaction that was left open.
    pub fn commit_open(&self) {
        self.producer.commit_transaction(PATIENCE).unwrap();
    }

    /// Makes the group withhold a partition's commit, until the id is [fenced](Topic::fence).
    pub fn leave_commit_open(&self, group: &Group, partition: i32) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.topic, partition, Offset::Offset(0)).unwrap();
        self.producer.init_transactions(PATIENCE).unwrap();
        self.producer.begin_transaction().unwrap();
        let outsider = group.observer.group_metadata().unwrap();
        self.producer.send_offsets_to_transaction(&offsets, &outsider, PATIENCE).unwrap();
    }

    /// Writes the records in a transaction that aborts. Its marker takes one more offset.
    pub fn abort(&self, partition: i32, records: impl IntoIterator<Item = impl Into<Record>>) {
        self.producer.begin_transaction().unwrap();
        self.write(partition, records);
        self.producer.abort_transaction(PATIENCE).unwrap();
    }
}

#[derive(Default)]
struct Failures(Mutex<Vec<KafkaError>>);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap().push(error.clone());
        }
    }
}
