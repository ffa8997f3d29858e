//! What this process remembers of the logs that it has seen, and where that makes a partition begin.

use std::collections::{BTreeMap, BTreeSet};

use super::checkpoint::{Checkpoint, Resume};
use super::identity::{ClusterIds, Replacement, TopicId};
use super::ports::{Checkpoints, KafkaError, Metadata};
use crate::record::Partition;

#[derive(Default)]
pub struct History {
    ids: ClusterIds,
    /// Ids of deleted topics. A late answer or a lagging broker can still give one.
    retired: BTreeSet<TopicId>,
    replaced: BTreeMap<String, Replacement>,
    /// Where each partition was when this process last let go of it.
    left_at: Checkpoints,
}

/// What Kafka holds for some partitions.
#[derive(Default)]
pub struct Stored {
    pub ids: ClusterIds,
    /// Where one has no commit, also those of its topic's other partitions.
    pub commits: Checkpoints,
}

impl Stored {
    pub fn read(client: &dyn Metadata, partitions: &[Partition]) -> Result<Self, KafkaError> {
        let mut commits = client.checkpoints(partitions)?;
        let uncommitted = partitions.iter().filter(|partition| !commits.contains_key(partition));
        let others = client.facts(&topics_of(uncommitted)).into_iter().flat_map(|(name, facts)| {
            (0..facts.partitions).map(move |index| Partition::new(name.as_str(), index))
        });
        let asked = BTreeSet::from_iter(partitions);
        let others = Vec::from_iter(others.filter(|other| !asked.contains(other)));
        commits.append(&mut client.checkpoints(&others)?);
        Ok(Self { commits, ids: client.ids(&topics_of(partitions)) })
    }
}

fn topics_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<&'a str> {
    let topics = partitions.into_iter().map(|partition| &*partition.topic);
    BTreeSet::from_iter(topics).into_iter().collect()
}

impl History {
    pub fn left(&mut self, partition: &Partition, at: Option<Checkpoint>) {
        // Another cluster's offsets say nothing of this one's.
        let now = self.ids.log(&partition.topic);
        let at = at.filter(|at| at.log.replacement(&now) != Some(Replacement::NewCluster));
        self.left_at.extend(at.map(|at| (partition.clone(), at)));
    }

    /// Takes note of the ids, and returns the topics that were replaced since they were last seen.
    pub fn note(&mut self, ids: &ClusterIds) -> Vec<(String, Replacement)> {
        let mut replaced = Vec::new();
        if self.ids.cluster.is_some() && ids.cluster.is_some() && self.ids.cluster != ids.cluster {
            let topics = std::mem::take(self).ids.topics.into_keys();
            replaced.extend(topics.map(|topic| (topic, Replacement::NewCluster)));
        }
        self.ids.cluster = ids.cluster.clone().or(self.ids.cluster.take());
        for (topic, id) in &ids.topics {
            if !self.retired.contains(id)
                && let Some(old) = self.ids.topics.insert(topic.clone(), *id)
                && old != *id
            {
                self.retired.insert(old);
                replaced.push((topic.clone(), Replacement::NewTopic));
            }
        }
        self.replaced.extend(replaced.clone());
        replaced
    }

    pub fn saw_replaced(&self, topic: &str) -> bool {
        self.replaced.contains_key(topic)
    }

    /// Where a partition that stands at `at` goes on, by the ids that were noted last.
    pub fn check(&self, partition: &Partition, at: Option<&Checkpoint>) -> Resume {
        let topic = &*partition.topic;
        Resume::new(at, &self.ids.log(topic), self.replaced.get(topic).copied())
    }

    /// Where each partition begins, given the group's `commits`.
    pub fn resume(
        &self,
        partitions: &[Partition],
        commits: &Checkpoints,
    ) -> Vec<(Partition, Resume)> {
        let marked = commits.iter().filter(|(partition, commit)| {
            self.check(partition, Some(commit)).log.stands_in_for_another()
        });
        let marked = topics_of(marked.map(|(partition, _)| partition));
        let resume = |partition: &Partition| {
            let left = self.left_at.get(partition);
            let Some(mut at) = commits.get(partition).or(left).cloned() else {
                // The old topic may have had a partition of this number, and used its ids.
                return match marked.binary_search(&&*partition.topic).is_ok() {
                    true => {
                        let now = self.ids.log(&partition.topic);
                        Resume::new(None, &now, Some(Replacement::NewTopic))
                    }
                    false => self.check(partition, None),
                };
            };
            // What we sent and could not commit has used its ids all the same.
            let unconfirmed = left.filter(|left| left.log == at.log).and_then(|left| left.furthest);
            at.furthest = at.furthest.max(unconfirmed.filter(|read| read.after > at.position));
            self.check(partition, Some(&at))
        };
        partitions.iter().map(|partition| (partition.clone(), resume(partition))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Position;

    fn ids(cluster: &str, id: i64) -> ClusterIds {
        ClusterIds { cluster: Some(cluster.into()), topics: [("t".into(), TopicId(0, id))].into() }
    }

    #[test]
    fn a_topic_is_replaced_once_however_its_ids_arrive() {
        let mut history = History::default();
        let seen = [1, 1, 2, 1, 2].map(|id| history.note(&ids("east", id)).len());
        assert_eq!(seen, [0, 0, 1, 0, 0]);
        assert_eq!(history.note(&ids("west", 3)), [("t".into(), Replacement::NewCluster)]);
    }

    #[test]
    fn a_member_that_never_saw_the_old_topic_takes_the_mark_from_another_partitions_commit() {
        let [first, second] = [0, 1].map(|index| [Partition::new("t", index)]);
        let (mut witness, mut newcomer) = (History::default(), History::default());
        witness.note(&ids("east", 1));
        witness.note(&ids("east", 2));
        newcomer.note(&ids("east", 2));
        let (partition, marked) = witness.resume(&first, &Checkpoints::new()).remove(0);
        let commits = [(partition, marked.moved_to(Position(3)))].into();
        assert!(marked.log.latest_mark().is_some());
        assert_eq!(newcomer.resume(&second, &commits)[0].1, marked);
    }
}
