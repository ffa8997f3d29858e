//! What this process remembers of topics and partitions that it has seen.

use std::collections::BTreeMap;

use crate::kafka::{Positions, TopicId};
use crate::record::{Partition, Position};

#[derive(Default)]
pub struct History {
    ids: BTreeMap<String, TopicId>,
    /// Where each partition was when this process last let go of it.
    left_at: Positions,
    /// The same, in logs that have since been replaced.
    left_in_old_log: Positions,
}

impl History {
    pub fn left(&mut self, partition: &Partition, position: Option<Position>) {
        self.left_at.extend(position.map(|position| (partition.clone(), position)));
    }

    pub fn left_at(&self, partition: &Partition) -> Option<Position> {
        self.left_at.get(partition).copied()
    }

    /// Returns the topics that have been deleted and made again since they were last seen.
    pub fn replaced(&mut self, ids: &BTreeMap<String, TopicId>) -> Vec<String> {
        let changed = |(topic, id): (&String, &TopicId)| {
            self.ids.insert(topic.clone(), *id).filter(|old| old != id).map(|_| topic.clone())
        };
        let replaced: Vec<String> = ids.iter().filter_map(changed).collect();
        let old = self.left_at.extract_if(.., |partition, _| {
            replaced.iter().any(|topic| **topic == *partition.topic)
        });
        self.left_in_old_log.extend(old);
        replaced
    }

    /// Whether this commit is one of ours for an old log. Kafka drops a topic's commits with the
    /// topic, but one that was being retried at the time lands on the new topic.
    pub fn is_stale(&mut self, partition: &Partition, commit: Position) -> bool {
        self.left_in_old_log.remove(partition) == Some(commit)
    }
}
