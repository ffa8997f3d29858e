//! What a commit holds besides its offset, and where a partition goes on from it: which log its offsets
//! belong to, the marks that keep a replaced log's dedupe ids apart from the old ones, and the offset
//! map, which lists what is done above the commit.
//!
//! The metadata is a stored format, which `docs/offsets.md` describes. So is how a mark is computed,
//! since it is part of a dedupe id.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rangemap::RangeSet;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::owner_status::OwnerStatus;
use crate::record::{Mark, Offset, Position};

const VERSION: u32 = 1;

/// A broker's `offset.metadata.max.bytes`, by default.
const MAX_METADATA_BYTES: usize = 4_096;

/// The furthest record that has been read: the position after it, and its leader epoch. The log is
/// intact for as long as that epoch reaches that position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Furthest {
    pub after: Position,
    pub epoch: i32,
}

/// One partition's commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub position: Position,
    /// Of the record just before the position.
    pub leader_epoch: Option<i32>,
    pub log: Arc<LogIdentity>,
    /// It may lie above the position. If it lies below, no record stands between them.
    pub furthest: Option<Furthest>,
    /// The offset map. It lies between the position and `furthest`, and holds only while the log
    /// still has that record.
    pub done: RangeSet<Position>,
    /// The partition's owner reached this position by reading, so it may have sent records above
    /// it. Otherwise a start, a reset or a mirror put the commit there.
    pub by_owner: bool,
    /// Drawn by the first owner after a start or a reset, and handed on from there. A skip names it.
    pub origin: Option<u32>,
    pub status: Option<OwnerStatus>,
}

#[derive(Serialize, Deserialize)]
struct Metadata {
    #[serde(rename = "duraton-kafka")]
    version: u32,
    /// Repeats an owner's offset. A tool that moves the commit and keeps the metadata shows by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    read: Option<(i64, i32)>,
    #[serde(flatten)]
    log: LogIdentity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<u32>,
    /// Read apart, so that a status which a later release wrote costs no mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<serde_json::Value>,
    /// From `offset` on, the length of each stretch that is not done, with that of the done one after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    done: Vec<u64>,
}

/// The part of `stretches` that lies in `bounds`.
pub(super) fn within(
    stretches: &RangeSet<Position>,
    bounds: Range<Position>,
) -> RangeSet<Position> {
    let cut = |it: &Range<Position>| it.start.max(bounds.start)..it.end.min(bounds.end);
    stretches.iter().map(cut).filter(|stretch| !stretch.is_empty()).collect()
}

/// `None` for a map that no owner could have written.
fn read_map(lengths: &[u64], bounds: Range<Position>) -> Option<RangeSet<Position>> {
    let (pairs, []) = lengths.as_chunks() else { return None };
    let mut end = bounds.start.0;
    let stretch = |&[open, done]: &[u64; 2]| {
        let start = end.checked_add_unsigned(open)?;
        end = start.checked_add_unsigned(done)?;
        (start < end && end <= bounds.end.0).then_some(Position(start)..Position(end))
    };
    pairs.iter().map(stretch).collect()
}

impl Checkpoint {
    /// A commit that says nothing of its log.
    pub fn bare(position: Position) -> Self {
        let (leader_epoch, log, furthest, done, origin, status) = Default::default();
        Self { position, leader_epoch, log, furthest, done, by_owner: false, origin, status }
    }

    /// Metadata that another tool wrote counts as none.
    pub fn read(position: Position, metadata: &[u8]) -> Self {
        let ours = serde_json::from_slice(metadata).ok();
        let Some(Metadata { version: VERSION, offset, read, log, origin, owner, done }) = ours
        else {
            return Self::bare(position);
        };
        let furthest = read.filter(|(after, epoch)| *after >= 0 && *epoch >= 0);
        let furthest = furthest.map(|(after, epoch)| Furthest { after: Position(after), epoch });
        let done = furthest.and_then(|it| read_map(&done, position..it.after)).unwrap_or_default();
        let (log, by_owner) = (Arc::new(log), true);
        let status = owner.and_then(|it| serde_json::from_value(it).ok());
        let stored = Self { log, furthest, done, by_owner, origin, status, ..Self::bare(position) };
        if offset == Some(position.0) { stored } else { stored.moved_to(position) }
    }

    /// What does not fit of the offset map is left out, which can only repeat records.
    pub fn metadata(&self) -> String {
        let mut metadata = Metadata {
            version: VERSION,
            offset: self.by_owner.then_some(self.position.0),
            read: self.furthest.map(|furthest| (furthest.after.0, furthest.epoch)),
            log: LogIdentity::clone(&self.log),
            origin: self.origin,
            owner: self.status.and_then(|it| serde_json::to_value(it).ok()),
            done: Vec::new(),
        };
        let text = |metadata: &Metadata| serde_json::to_string(metadata).unwrap_or_default();
        let without_map = text(&metadata);
        let (mut bytes, mut end) = (without_map.len() + r#","done":["#.len(), self.position);
        for stretch in self.done.iter() {
            let pair = [stretch.start.0.abs_diff(end.0), stretch.end.0.abs_diff(stretch.start.0)];
            // Each number's digits, and a comma or the closing bracket.
            bytes += pair.iter().map(|it| (*it).max(1).ilog10() as usize + 2).sum::<usize>();
            if bytes > MAX_METADATA_BYTES {
                break;
            }
            metadata.done.extend(pair);
            end = stretch.end;
        }
        if metadata.done.is_empty() { without_map } else { text(&metadata) }
    }

    /// Whether the offset map might outgrow the metadata by the next commit.
    pub fn is_nearly_full(&self) -> bool {
        !self.done.is_empty() && self.metadata().len() > MAX_METADATA_BYTES / 4 * 3
    }

    /// The same log at a position that somebody chose.
    pub fn moved_to(&self, position: Position) -> Self {
        let furthest = self.furthest.filter(|furthest| furthest.after >= position);
        let status = self.status.and_then(OwnerStatus::of_orders);
        Self { log: self.log.clone(), furthest, status, ..Self::bare(position) }
    }
}

/// Where a partition begins, and under which marks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resume {
    /// `None` with no commit.
    pub position: Option<Position>,
    pub log: Arc<LogIdentity>,
    pub furthest: Option<Furthest>,
    pub done: RangeSet<Position>,
    /// See [`Checkpoint::by_owner`].
    pub after_owner: bool,
    pub origin: Option<u32>,
    pub status: Option<OwnerStatus>,
    /// Set where the log has a mark that the commit lacks.
    pub replaced: Option<Replacement>,
}

impl Resume {
    /// `now` is the log that the cluster has. `known` is what else shows that it replaced another:
    /// Kafka drops a topic's commits with the topic, so the proof may be only in this process's
    /// memory or in another partition's commit.
    pub fn new(commit: Option<&Checkpoint>, now: &LogIdentity, known: Option<Replacement>) -> Self {
        let marked = |position, previous, replaced| Self {
            position: Some(position),
            log: Arc::new(now.replacing(previous)),
            replaced: Some(replaced),
            ..Self::default()
        };
        let Some(commit) = commit else {
            let unmarked = || Self { log: Arc::new(now.clone()), ..Self::default() };
            return known.map_or_else(unmarked, |replaced| marked(Position(0), None, replaced));
        };
        let unaware = known.filter(|_| !commit.log.stands_in_for_another());
        match commit.log.replacement(now).or(unaware) {
            // With no previous mark, which only the old topic's last owner could still know.
            Some(replaced @ Replacement::NewTopic) => marked(Position(0), None, replaced),
            Some(replaced @ Replacement::NewCluster) => {
                marked(commit.position, commit.log.latest_mark(), replaced)
            }
            None => Self {
                position: Some(commit.position),
                log: Arc::new(commit.log.completed(now)),
                furthest: commit.furthest,
                done: commit.done.clone(),
                after_owner: commit.by_owner,
                origin: commit.origin,
                status: commit.status,
                replaced: None,
            },
        }
    }

    /// What the connector makes of this start once it finds that the log diverges at `at`.
    pub fn truncate(&mut self, at: Position) {
        self.position = self.position.min(Some(at));
        self.log = Arc::new(self.log.truncated(at));
        self.done = within(&self.done, Position(i64::MIN)..at);
        self.furthest = self.furthest.map(|furthest| Furthest { after: at, ..furthest });
    }

    /// The commit of a reset to `position`.
    pub fn moved_to(&self, position: Position) -> Checkpoint {
        let (log, furthest, status) = (self.log.clone(), self.furthest, self.status);
        Checkpoint { log, furthest, status, ..Checkpoint::bare(position) }.moved_to(position)
    }
}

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
mod tests {
    use super::*;

    fn log(cluster: &str, topic: i64) -> LogIdentity {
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

    const STORED: &str = concat!(
        r#"{"duraton-kafka":1,"offset":7,"read":[9,3],"cluster":"east","#,
        r#""topic":"AAAAAAAAAAAAAAAAAAAAAQ","mark":"0000abcd","truncations":[[5,"12345678"]]}"#
    );

    fn read(position: i64, metadata: &str) -> Checkpoint {
        Checkpoint::read(Position(position), metadata.as_bytes())
    }

    #[test]
    fn version_1_is_read_and_written_the_same_in_every_release() {
        let commit = read(7, STORED);
        let marks = [4, 5].map(|offset| commit.log.mark_at(Offset(offset)).unwrap().to_string());
        assert_eq!(marks, ["0000abcd", "12345678"]);
        assert_eq!(commit.furthest, Some(Furthest { after: Position(9), epoch: 3 }));
        assert_eq!(commit.metadata(), STORED);
        assert_eq!(read(7, &STORED.replace("\"read\"", "\"later\":[],\"read\"")), commit);
    }

    const MAPPED: &str = r#"{"duraton-kafka":1,"offset":7,"read":[20,3],"done":[1,2,3,7]}"#;

    #[test]
    fn an_offset_map_is_read_and_written_the_same_in_every_release() {
        let commit = read(7, MAPPED);
        let done = [Position(8)..Position(10), Position(13)..Position(20)];
        assert_eq!((commit.metadata().as_str(), &commit.done), (MAPPED, &done.into()));
    }

    #[test]
    fn a_map_counts_only_at_its_own_offset_and_below_its_furthest_record() {
        let unusable = [
            read(8, MAPPED),
            read(7, MAPPED).moved_to(Position(7)),
            read(7, &MAPPED.replace("[20,3]", "[19,3]")),
            read(7, &MAPPED.replace(r#""read":[20,3],"#, "")),
            read(7, &MAPPED.replace(",7]", "]")),
            read(7, &MAPPED.replace(",7]", ",0]")),
            read(7, &MAPPED.replace(",7]", ",18446744073709551615]")),
        ];
        assert_eq!(unusable.map(|commit| commit.done.len()), [0; 7]);

        let commit = Checkpoint { log: Arc::new(log("east", 1)), ..read(7, MAPPED) };
        let kept = [log("east", 1), log("east", 2), log("west", 1)]
            .map(|now| Resume::new(Some(&commit), &now, None).done.len());
        assert_eq!(kept, [2, 0, 0]);
    }

    #[test]
    fn a_map_that_outgrows_the_metadata_loses_its_highest_stretches() {
        let stretch = |at: i64| Position(at * 1_000 + 8)..Position(at * 1_000 + 1_007);
        let furthest = Some(Furthest { after: Position(i64::MAX), epoch: 0 });
        let of = |count| Checkpoint {
            furthest,
            done: (0..count).map(stretch).collect(),
            ..read(7, STORED)
        };
        assert_eq!([400, 500].map(|count| of(count).is_nearly_full()), [false, true]);
        let metadata = of(1_000).metadata();
        let kept = read(7, &metadata).done;
        assert!((4_091..=4_096).contains(&metadata.len()), "{}", metadata.len());
        assert_eq!(kept, of(kept.len() as i64).done);
    }

    #[test]
    fn other_metadata_counts_as_none() {
        let damaged = [STORED.replace("0000abcd", "é"), STORED.replace(":1,", ":2,")];
        for metadata in ["", "{}", "AQAAAZ", r#"{"offset":7}"#, &damaged[0], &damaged[1]] {
            assert_eq!(read(7, metadata), Checkpoint::bare(Position(7)), "{metadata}");
        }
    }

    #[test]
    fn a_moved_commit_keeps_its_marks_and_whatever_was_read_above_it() {
        let moved = [2, 20].map(|position| read(position, STORED));
        assert!(moved.iter().all(|commit| !commit.by_owner && commit.log == read(7, STORED).log));
        assert_eq!(moved.map(|commit| commit.furthest.is_some()), [true, false]);
    }

    #[test]
    fn the_longest_metadata_fits_the_brokers_limit() {
        let log = (0..500)
            .fold(log(&"c".repeat(255), 1), |log, at| log.truncated(Position(i64::MAX - 500 + at)));
        let commit = Checkpoint { log: Arc::new(log), ..read(7, STORED) };
        assert!(commit.metadata().len() < 2_048);
    }

    #[test]
    fn only_proof_replaces_a_log() {
        use Replacement::{NewCluster, NewTopic};
        let on = |log| Checkpoint { log: Arc::new(log), ..Checkpoint::bare(Position(7)) };
        let (east, unknown) = (log("east", 1), LogIdentity::default());
        // The commit, the log now, and what else is known; then the start and the finding.
        let cases = [
            (Some(on(east.clone())), &east, None, Some(7), None),
            (Some(on(east.clone())), &log("east", 2), None, Some(0), Some(NewTopic)),
            (Some(on(east.clone())), &log("west", 2), None, Some(7), Some(NewCluster)),
            (Some(on(east.clone())), &unknown, None, Some(7), None),
            (Some(on(unknown.clone())), &east, None, Some(7), None),
            (None, &east, None, None, None),
            (None, &east, Some(NewTopic), Some(0), Some(NewTopic)),
            (Some(on(east.clone())), &east, Some(NewTopic), Some(0), Some(NewTopic)),
        ];
        for (commit, now, known, position, replaced) in cases {
            let resume = Resume::new(commit.as_ref(), now, known);
            assert_eq!((resume.position, resume.replaced), (position.map(Position), replaced));
            assert_eq!(resume.log.latest_mark().is_some(), replaced.is_some());

            let again = Resume::new(Some(&resume.moved_to(Position(3))), now, known);
            assert_eq!((again.position, again.log), (Some(Position(3)), resume.log));
        }
    }
}
