//! What Kafka holds at the end, as a `read_committed` reader finds it: records, copies and commits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::brokers::OFFSETS_TOPIC;
use crate::clock;
use crate::endpoint::REFUSAL;
use crate::history::{Event, History, Place};
use crate::lane::Lane;
use crate::load::Fate;
use crate::records::Fingerprint;
use crate::support::{Cluster, PATIENCE, Record, unique};
use crate::testimony::SET_ASIDE;

fn reader(cluster: &Cluster, isolation: &str) -> BaseConsumer {
    let mut config = cluster.client_config();
    config.set("group.id", unique("reader")).set("enable.auto.commit", "false");
    config.set("isolation.level", isolation).set("enable.partition.eof", "true");
    config.set("fetch.wait.max.ms", "100").set("fetch.queue.backoff.ms", "10");
    config.create().unwrap()
}

pub fn read(cluster: &Cluster, topic: &str, partitions: i32, mut each: impl FnMut(Place, Record)) {
    let reader = reader(cluster, "read_committed");
    let mut all = TopicPartitionList::new();
    all.add_partition_range(topic, 0, partitions - 1);
    all.set_all_offsets(Offset::Offset(0)).and_then(|()| reader.assign(&all)).unwrap();
    let mut unread = Vec::from_iter(0..partitions);
    while !unread.is_empty() {
        match reader.poll(PATIENCE).unwrap_or_else(|| panic!("{topic} cannot be read")) {
            Ok(message) => {
                let place = Place { partition: message.partition() as _, offset: message.offset() };
                each(place, Record::read(&message));
            }
            Err(KafkaError::PartitionEOF(ended)) => unread.retain(|partition| *partition != ended),
            Err(error) => eprintln!("reading {topic}: {error}"),
        }
    }
}

/// The log, and what was acknowledged that such a reader does not find in it.
pub fn produced(lane: &Lane) -> History {
    let mut log = BTreeMap::new();
    let partitions = lane.partitions.load(Ordering::Relaxed);
    read(&lane.brokers.direct, &lane.source.name, partitions, |place, record| {
        log.insert(place, (Fingerprint::of(&record), false));
    });
    let removed =
        HashSet::<_>::from_iter(lane.notes().events.iter().filter_map(|(_, event)| match *event {
            Event::Removed { place, data } => Some((place, data)),
            _ => None,
        }));
    let acks = lane.feed.acks.lock().unwrap();
    for (place, sent, fate) in acks.iter().filter(|ack| !removed.contains(&(ack.0, ack.1.data))) {
        let (found, hidden) = *log.entry(*place).or_insert((*sent, true));
        if found != *sent || *fate == if hidden { Fate::Stored } else { Fate::Aborted } {
            let problem = format!("Kafka's log differs from what it acknowledged at {place:?}");
            lane.notes().problems.push(problem);
        }
    }
    let event = |(place, (record, aborted)): (_, (Fingerprint, _))| record.produced(place, aborted);
    log.into_iter().map(|entry| (Duration::ZERO, event(entry))).collect()
}

/// A copy's time is rounded down, so that it is never later than the commit that follows it.
pub fn copies(lane: &Lane) -> History {
    let mut copies = vec![];
    read(&lane.brokers.direct, &lane.poison.name, 1, |at, mut copy| {
        let source = source_of(&copy, &lane.source.name);
        if let Some(place) =
            lane.expect(source.ok_or(format!("the copy at {at:?} has wrong headers")))
        {
            while copy.headers.pop_if(|(name, _)| name.starts_with(b"duraton.")).is_some() {}
            let whole = Fingerprint::of(&copy).whole;
            copies.push((clock::at(copy.timestamp.unwrap()), Event::Copied { place, whole }));
        }
    });
    copies
}

fn source_of(copy: &Record, topic: &str) -> Option<Place> {
    let ours = copy.header_text("duraton.source.topic")? == topic
        && (copy.header_text("duraton.error")?.starts_with(SET_ASIDE)
            || copy.header_text("duraton.status")?.parse() == Ok(REFUSAL));
    ours.then_some(Place {
        partition: copy.header_text("duraton.source.partition")?.parse().ok()?,
        offset: copy.header_text("duraton.source.offset")?.parse().ok()?,
    })
}

/// Every commit, by topic. Its time is rounded up, so that it is never earlier than what it covers.
pub fn commits(cluster: &Cluster) -> HashMap<String, History> {
    let mut commits = HashMap::<_, History>::new();
    read(cluster, OFFSETS_TOPIC, 1, |_, record| {
        if let Some((topic, event)) = commit_in(&record) {
            let time = clock::at(record.timestamp.unwrap() + 1);
            let map = map_in(&record, &event);
            let events = [event].into_iter().chain(map).map(|event| (time, event));
            commits.entry(topic.into()).or_default().extend(events);
        }
    });
    commits
}

/// Whether the commits that are made from now on pass each of `places`, by topic, within `limit`.
pub fn commits_pass(cluster: &Cluster, mut places: Vec<(&str, Place)>, limit: Duration) -> bool {
    // Or another group's open transaction would hide them.
    let reader = reader(cluster, "read_uncommitted");
    let mut end = TopicPartitionList::new();
    end.add_partition_offset(OFFSETS_TOPIC, 0, Offset::End)
        .and_then(|()| reader.assign(&end))
        .unwrap();
    let deadline = clock::now() + limit;
    while !places.is_empty() && clock::now() < deadline {
        if let Some(Ok(message)) = reader.poll(Duration::from_millis(100))
            && let record = Record::read(&message)
            && let Some((topic, Event::Committed { partition, position, .. })) = commit_in(&record)
        {
            places.retain(|(of, at)| {
                (*of, at.partition) != (topic, partition) || position <= at.offset
            });
        }
    }
    places.is_empty()
}

/// A commit's key is its type, 1, and then the group, the topic and the partition. Its value is a
/// version and then the offset. Other types describe groups.
fn commit_in(record: &Record) -> Option<(&str, Event)> {
    fn text(bytes: &[u8]) -> Option<(&str, &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some((str::from_utf8(text).ok()?, rest))
    }
    let (_group, rest) = text(record.key.as_ref()?.strip_prefix(&[0, 1])?)?;
    let (topic, rest) = text(rest)?;
    let partition = u32::from_be_bytes(*rest.first_chunk()?);
    let position = i64::from_be_bytes(*record.value.as_ref()?.get(2..)?.first_chunk()?);
    Some((topic, Event::Committed { partition, position, by: None }))
}

/// The offset map in a commit's metadata, read as `docs/offsets.md` describes it.
fn map_in(record: &Record, commit: &Event) -> Option<Event> {
    let &Event::Committed { partition, position: mut end, .. } = commit else { return None };
    let (value, opening) = (record.value.as_ref()?, br#"{"duraton-kafka""#);
    let json = &value[value.windows(opening.len()).position(|it| it == opening)?..];
    let metadata: Value = serde_json::Deserializer::from_slice(json).into_iter().next()?.unwrap();
    let stretch = |lengths: &[Value]| {
        let start = end + lengths[0].as_i64().unwrap();
        end = start + lengths[1].as_i64().unwrap();
        start..end
    };
    let done = metadata["done"].as_array()?.chunks(2).map(stretch).collect();
    Some(Event::Mapped { partition, done })
}
