//! The Kafka broker, and the topics on it.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::process::Process;
use crate::records::Topic;
use crate::{ROOT, Result, unique};

const VERSION: &str = "4.4.0";
/// Unlike the tests' flags, these leave the optimising compiler on.
const JVM_FLAGS: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC -XX:-UsePerfData";
const WARM_UP: Duration = Duration::from_secs(6);
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Broker {
    pub address: String,
    admin: AdminClient<DefaultClientContext>,
    _process: Option<Process>,
}

fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set_log_level(RDKafkaLogLevel::Error);
    config
}

fn script() -> Command {
    Command::new(Path::new(ROOT).join("scripts/kafka"))
}

fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > PATIENCE {
            return Err(format!("waited {PATIENCE:?} in vain for {what}").into());
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// The admin client's own thread does the work, within its own timeout.
fn finish<T>(request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    loop {
        match request.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => return result,
            Poll::Pending => thread::sleep(Duration::from_millis(10)),
        }
    }
}

impl Broker {
    pub fn running(address: &str) -> Result<Self> {
        let admin: AdminClient<_> = client(address).create()?;
        let answer = admin.inner().fetch_metadata(None, Duration::from_secs(20));
        answer.map_err(|error| format!("no broker answers at {address}: {error}"))?;
        Ok(Self { address: address.into(), admin, _process: None })
    }

    pub fn start(scratch: &Path, length: f64) -> Result<Self> {
        eprintln!("starting and warming Kafka {VERSION}");
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port().to_string());
        let mut command = script();
        command.args(["run", VERSION]).arg(scratch.join("kafka")).args(&ports);
        if std::env::var_os("KAFKA_JVM_FLAGS").is_none() {
            command.env("KAFKA_JVM_FLAGS", JVM_FLAGS);
        }
        let mut process = Process::start(&mut command, &scratch.join("kafka.log"))?;
        let address = format!("127.0.0.1:{}", ports[0]);
        wait_until("Kafka to start", || {
            process.ensure_running()?;
            Ok(TcpStream::connect(&address).is_ok())
        })?;
        let broker = Self { _process: Some(process), ..Self::running(&address)? };
        broker.warm(WARM_UP.mul_f64(length.min(1.0)))?;
        Ok(broker)
    }

    /// Many small writes and fetches get the broker's hot paths compiled before anyone is timed.
    fn warm(&self, time: Duration) -> Result<()> {
        let (topic, name) = (Topic::new(8, 0), unique("bench-warm"));
        self.create(&topic, &name)?;
        let writer = self.writer(topic, &name, Duration::ZERO)?;
        let reader: BaseConsumer = client(&self.address).set("group.id", &name).create()?;
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&name, 0, 7);
        partitions.set_all_offsets(Offset::Beginning)?;
        reader.assign(&partitions)?;
        let start = Instant::now();
        for number in (0..).take_while(|_| start.elapsed() < time) {
            writer.send(number)?;
            reader.poll(if number % 8 == 7 { Duration::from_millis(5) } else { Duration::ZERO });
        }
        Ok(())
    }

    fn end_offset(&self, name: &str, partition: usize) -> Option<usize> {
        let ends =
            self.admin.inner().fetch_watermarks(name, partition as _, Duration::from_secs(2));
        ends.ok().map(|(_, end)| end as _)
    }

    fn exists(&self, name: &str) -> Result<bool> {
        let metadata = self.admin.inner().fetch_metadata(Some(name), PATIENCE)?;
        Ok(metadata.topics().iter().any(|topic| !topic.partitions().is_empty()))
    }

    pub fn create(&self, topic: &Topic, name: &str) -> Result<()> {
        let new = NewTopic::new(name, topic.partitions as _, TopicReplication::Fixed(1));
        let created = finish(self.admin.create_topics([&new], &AdminOptions::new()))?.remove(0);
        created.map_err(|(_, code)| format!("creating {name}: {code}"))?;
        wait_until(name, || self.exists(name))?;
        (0..topic.partitions)
            .try_for_each(|index| wait_until(name, || Ok(self.end_offset(name, index).is_some())))
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let deleted = finish(self.admin.delete_topics(&[name], &AdminOptions::new()))?.remove(0);
        deleted.map_err(|(_, code)| format!("deleting {name}: {code}"))?;
        wait_until("a topic to go", || Ok(!self.exists(name)?))
    }

    /// Does nothing if the topic is there, and whole.
    pub fn fill(&self, topic: Topic, name: &str) -> Result<()> {
        let each = Some(topic.records / topic.busy);
        let places = || (0..topic.busy).map(|index| topic.place(name, index));
        let whole = || places().all(|(name, index)| self.end_offset(&name, index) == each);
        let mut names = Vec::from_iter(places().map(|(name, _)| name));
        names.dedup();
        if self.exists(&names[0])? && whole() {
            return Ok(());
        }
        let start = Instant::now();
        for name in &names {
            if self.exists(name)? {
                self.delete(name)?;
            }
            self.create(&Topic { partitions: topic.partitions / names.len(), ..topic }, name)?;
        }
        let writer = self.writer(topic, name, Duration::from_millis(100))?;
        // A partition at a time, so that the batches are full.
        for partition in 0..topic.busy {
            (partition..topic.records).step_by(topic.busy).try_for_each(|n| writer.send(n))?;
        }
        writer.producer.flush(PATIENCE)?;
        if !whole() {
            return Err(format!("the broker did not take every record of {name}").into());
        }
        // Otherwise the kernel writes the topic out while a program is being timed.
        // SAFETY: it takes no arguments.
        unsafe { libc::sync() };
        eprintln!("filled {name}: {:.1?}", start.elapsed());
        Ok(())
    }

    pub fn writer(&self, topic: Topic, name: &str, linger: Duration) -> Result<Writer> {
        let producer: BaseProducer = client(&self.address)
            .set("batch.size", topic.batch.to_string())
            .set("linger.ms", linger.as_millis().to_string())
            .set("acks", "1")
            .set("max.in.flight", "5")
            // A retry could reorder the records. A loss shows in the end offsets.
            .set("retries", "0")
            .set("socket.nagle.disable", "true")
            .set("message.max.bytes", "2097152")
            .set("queue.buffering.max.kbytes", "32768")
            .set("compression.type", if topic.zstd { "zstd" } else { "none" })
            .create()?;
        producer.client().fetch_metadata(Some(&topic.place(name, 0).0), PATIENCE)?;
        Ok(Writer { producer, topic, name: name.into() })
    }

    /// The size of the topic's values over its size on the broker's disk.
    pub fn compression(&self, topic: &Topic) -> Result<f64> {
        let output = script()
            .args(["tool", VERSION, "org.apache.kafka.tools.LogDirsCommand", "--describe"])
            .args(["--bootstrap-server", &self.address, "--topic-list", &topic.name()])
            .output()?;
        let text = String::from_utf8(output.stdout)?;
        let json = text.lines().find(|line| line.starts_with('{')).ok_or("no size for a topic")?;
        let json: serde_json::Value = serde_json::from_str(json)?;
        let logs = json["brokers"][0]["logDirs"][0]["partitions"].as_array();
        let stored: f64 =
            logs.ok_or("no size for a topic")?.iter().filter_map(|log| log["size"].as_f64()).sum();
        Ok((topic.records * topic.bytes) as f64 / stored)
    }
}

pub struct Writer {
    producer: BaseProducer,
    topic: Topic,
    name: String,
}

impl Writer {
    pub fn send(&self, number: usize) -> Result<()> {
        let mut value = Vec::with_capacity(self.topic.bytes);
        self.topic.value(number, &mut value);
        let key = (number % self.topic.keys()).to_string();
        let (name, partition) = self.topic.place(&self.name, number);
        let mut record =
            BaseRecord::to(&name).partition(partition as i32).key(&key).payload(&value);
        loop {
            match self.producer.send(record) {
                Ok(()) => break,
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), back)) => {
                    record = back;
                    self.producer.poll(Duration::from_millis(5));
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
        self.producer.poll(Duration::ZERO);
        Ok(())
    }
}
