//! A topic whose log can be replaced, and the record of what each replacement took away.

use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode;

use crate::history::{Digest, Event, Place};
use crate::lane::{FIRST_PARTITIONS, Lane};
use crate::records::Fingerprint;
use crate::support::{Cluster, outcome, wait_until};
use crate::{clock, stored};

/// The first partitions are on brokers 0 and 1 alone, so an unclean election between those two
/// truncates them. The others must keep their ids through it.
pub const TRUNCATED_PARTITIONS: usize = 2;
const REPLICAS: [&[i32]; FIRST_PARTITIONS as usize] = [&[0, 1], &[0, 1], &[1, 2], &[2, 0]];

pub fn create_topic(lane: &Lane) {
    let topic =
        NewTopic::new(&lane.source.name, FIRST_PARTITIONS, TopicReplication::Variable(&REPLICAS))
            .set("min.insync.replicas", "1")
            .set("unclean.leader.election.enable", "true");
    lane.insist("the topic is made", |admin, options| {
        // An earlier try may have worked unanswered.
        outcome(admin.create_topics([&topic], options)).is_ok_and(|results| {
            matches!(results[0], Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)))
        })
    });
    wait_for_partitions(lane, REPLICAS.len());
}

pub fn delete_topic(lane: &Lane) {
    lane.insist("the topic is deleted", |admin, options| {
        outcome(admin.delete_topics(&[&lane.source.name], options)).is_ok_and(|results| {
            matches!(results[0], Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition)))
        })
    });
    wait_for_partitions(lane, 0);
}

fn wait_for_partitions(lane: &Lane, count: usize) {
    for id in 0..lane.brokers.nodes.len() {
        wait_until("every broker to know the topic's partitions", || {
            lane.brokers.leaders(id, &lane.source.name).is_some_and(|all| all.len() == count)
        });
    }
}

/// The first partitions of a topic, read while nothing is produced to it.
pub struct Snapshot(Vec<(Place, Digest)>);

impl Snapshot {
    pub fn take(lane: &Lane, through: &Cluster, partitions: usize) -> Self {
        let mut records = vec![];
        stored::read(through, &lane.source.name, partitions as i32, |place, record| {
            records.push((place, Fingerprint::of(&record).data));
        });
        Self(records)
    }

    pub fn end(&self, partition: u32) -> Place {
        let last = self.0.iter().rfind(|(place, _)| place.partition == partition);
        Place { partition, offset: last.map_or(0, |(place, _)| place.offset + 1) }
    }

    /// Writes down that its records are about to go, from `first` to the end of that partition.
    pub fn note_removal(&self, lane: &Lane, first: Place) {
        let Place { partition, offset: from } = first;
        let removed = (self.0.iter())
            .filter(|(place, _)| place.partition == partition && place.offset >= from)
            .map(|&(place, data)| Event::Removed { place, data });
        let (events, now) =
            ([Event::Replaced { partition, from }].into_iter().chain(removed), clock::now());
        lane.notes().events.extend(events.map(|event| (now, event)));
    }
}
