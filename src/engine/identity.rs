//! Which log a partition's offsets belong to, and the marks that keep a replaced log's dedupe ids
//! apart from the old ones.
//!
//! A mark is part of a dedupe id, so how it is computed is a stored format.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::record::{Mark, Offset, Position};

/// With more, the metadata of a commit could outgrow the broker's 4,096 bytes.
const MOST_TRUNCATIONS: usize = 32;

/// Tells a topic from an earlier one of the same name. Prints as Kafka's tools print it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicId(pub i64, pub i64);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = [self.0.to_be_bytes(), self.1.to_be_bytes()].concat();
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// What a cluster calls itself and its topics, as far as it tells.
#[derive(Clone, Debug, Default)]
pub struct ClusterIds {
    /// In ASCII.
    pub cluster: Option<String>,
    pub topics: BTreeMap<String, TopicId>,
}

impl ClusterIds {
    /// The topic's log, with no marks.
    pub fn log(&self, topic: &str) -> LogIdentity {
        let topic = self.topics.get(topic).map(TopicId::to_string);
        LogIdentity { cluster: self.cluster.clone(), topic, ..LogIdentity::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogIdentity {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    /// Set where the whole log stands in for another.
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<Mark>,
    /// Each offset at which the log diverged, rising, with the mark that applies from there on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    truncations: Vec<(i64, Mark)>,
}

/// Why a whole log is not the one that was read before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replacement {
    NewTopic,
    /// A failover to a mirror.
    NewCluster,
}

impl LogIdentity {
    pub fn mark_at(&self, offset: Offset) -> Option<Mark> {
        let truncation = self.truncations.iter().rfind(|(from, _)| *from <= offset.0);
        truncation.map(|(_, mark)| *mark).or(self.mark)
    }

    /// The mark of the records at the end of the log.
    pub fn latest_mark(&self) -> Option<Mark> {
        self.mark_at(Offset(i64::MAX))
    }

    pub fn stands_in_for_another(&self) -> bool {
        self.mark.is_some()
    }

    /// Only two ids that differ are proof. One that is missing on either side is none.
    pub fn replacement(&self, now: &Self) -> Option<Replacement> {
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        if differ(&self.cluster, &now.cluster) {
            Some(Replacement::NewCluster)
        } else {
            differ(&self.topic, &now.topic).then_some(Replacement::NewTopic)
        }
    }

    /// The same log, with the ids that it lacked.
    pub(super) fn completed(&self, now: &Self) -> Self {
        Self {
            cluster: self.cluster.clone().or_else(|| now.cluster.clone()),
            topic: self.topic.clone().or_else(|| now.topic.clone()),
            ..self.clone()
        }
    }

    /// This log as the replacement of one whose latest mark was `previous`.
    pub(super) fn replacing(&self, previous: Option<Mark>) -> Self {
        Self { mark: Some(self.hash(previous, 0)), truncations: Vec::new(), ..self.clone() }
    }

    /// This log, with other records than before from `at` on.
    pub fn truncated(&self, at: Position) -> Self {
        let mut log = self.clone();
        log.truncations.retain(|(from, _)| *from < at.0);
        log.truncations.push((at.0, self.hash(self.latest_mark(), at.0)));
        if log.truncations.len() > MOST_TRUNCATIONS {
            // The oldest stretch takes the next one's mark, which no id at those offsets has had.
            log.truncations[1].0 = log.truncations[0].0;
            log.truncations.remove(0);
        }
        log
    }

    fn hash(&self, previous: Option<Mark>, divergence: i64) -> Mark {
        let [cluster, topic] = [&self.cluster, &self.topic].map(|id| id.as_deref().unwrap_or(""));
        let previous = previous.map(|mark| mark.to_string()).unwrap_or_default();
        let hash = digest(&SHA256, format!("{cluster}:{topic}:{previous}:{divergence}").as_bytes());
        Mark(hash.as_ref()[..4].iter().fold(0, |mark, byte| mark << 8 | u32::from(*byte)))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn log(cluster: &str, topic: i64) -> LogIdentity {
        let topics = [("t".into(), TopicId(0, topic))].into();
        ClusterIds { cluster: Some(cluster.into()), topics }.log("t")
    }

    /// The first eight digits of `printf 'east:AAAAAAAAAAAAAAAAAAAAAQ::0' | sha256sum`, and so on.
    #[test]
    fn marks_never_change_between_releases() {
        let replaced = log("east", 1).replacing(None);
        let marks = [replaced.latest_mark(), replaced.truncated(Position(5)).latest_mark()];
        assert_eq!(marks.map(|mark| mark.unwrap().to_string()), ["8490d1df", "8ab9f45a"]);
    }

    #[test]
    fn a_truncation_changes_only_the_ids_from_its_offset_on_and_never_to_an_earlier_mark() {
        let once = log("east", 1).truncated(Position(5));
        let twice = once.truncated(Position(9));
        let below_both = twice.truncated(Position(5));
        let marks = |log: &LogIdentity| [4, 5, 9].map(|offset| log.mark_at(Offset(offset)));
        let [a, b, c] = [&once, &twice, &below_both].map(LogIdentity::latest_mark);
        assert!(a.is_some() && a != b && b != c && c != a);
        assert_eq!(marks(&twice), [None, a, b]);
        assert_eq!(marks(&below_both), [None, c, c]);
    }

    #[test]
    fn old_truncations_are_merged_and_stay_marked() {
        let log = (1..=100).fold(log("east", 1), |log, at| log.truncated(Position(at)));
        assert_eq!(log.truncations.len(), MOST_TRUNCATIONS);
        assert_eq!(log.mark_at(Offset(0)), None);
        assert_eq!(log.mark_at(Offset(1)), Some(log.truncations[0].1));
    }
}
