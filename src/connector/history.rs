//! What this process remembers of topics and partitions that it has seen.

use std::collections::{BTreeMap, BTreeSet};

use crate::kafka::{Positions, TopicId};
use crate::record::{Partition, Position};

#[derive(Default)]
pub struct History {
    ids: BTreeMap<String, TopicId>,
    /// Ids of deleted topics. A late answer or a lagging broker can still give one.
    retired: BTreeSet<TopicId>,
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
        let mut replaced = Vec::new();
        for (topic, id) in ids {
            if !self.retired.contains(id)
                && let Some(old) = self.ids.insert(topic.clone(), *id).filter(|old| old != id)
            {
                self.retired.insert(old);
                replaced.push(topic.clone());
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_replaced_once_however_its_ids_arrive_and_only_our_old_commit_is_stale() {
        let (mut history, partition) = (History::default(), Partition::new("t", 0));
        history.left(&partition, Some(Position(5)));
        let seen = [1, 1, 2, 1, 2]
            .map(|id| history.replaced(&[("t".into(), TopicId(0, id))].into()).len());
        assert_eq!(seen, [0, 0, 1, 0, 0]);
        assert_eq!(history.left_at(&partition), None);
        assert!(history.is_stale(&partition, Position(5)));
        assert!(!history.is_stale(&partition, Position(5)), "the new log may reach 5 too");
    }
}
