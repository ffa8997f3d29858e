//! What a commit holds besides its offset, and where a partition goes on from it.
//!
//! The metadata is a stored format, which `docs/offsets.md` describes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::identity::{LogIdentity, Replacement};
use crate::record::Position;

const VERSION: u32 = 1;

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
    /// The partition's owner reached this position by reading, so it may have sent records above
    /// it. Otherwise a start, a reset or a mirror put the commit there.
    pub by_owner: bool,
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
}

impl Checkpoint {
    /// A commit that says nothing of its log.
    pub fn bare(position: Position) -> Self {
        Self { position, leader_epoch: None, log: Arc::default(), furthest: None, by_owner: false }
    }

    /// Metadata that another tool wrote counts as none.
    pub fn read(position: Position, metadata: &[u8]) -> Self {
        let ours = serde_json::from_slice(metadata).ok();
        let Some(Metadata { version: VERSION, offset, read, log }) = ours else {
            return Self::bare(position);
        };
        let furthest = read.filter(|(after, epoch)| *after >= 0 && *epoch >= 0);
        let furthest = furthest.map(|(after, epoch)| Furthest { after: Position(after), epoch });
        let stored = Self { log: Arc::new(log), furthest, by_owner: true, ..Self::bare(position) };
        if offset == Some(position.0) { stored } else { stored.moved_to(position) }
    }

    pub fn metadata(&self) -> String {
        let metadata = Metadata {
            version: VERSION,
            offset: self.by_owner.then_some(self.position.0),
            read: self.furthest.map(|furthest| (furthest.after.0, furthest.epoch)),
            log: LogIdentity::clone(&self.log),
        };
        serde_json::to_string(&metadata).unwrap_or_default()
    }

    /// The same log at a position that somebody chose.
    pub fn moved_to(&self, position: Position) -> Self {
        let furthest = self.furthest.filter(|furthest| furthest.after >= position);
        Self { log: self.log.clone(), furthest, ..Self::bare(position) }
    }
}

/// Where a partition begins, and under which marks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resume {
    /// `None` with no commit.
    pub position: Option<Position>,
    pub log: Arc<LogIdentity>,
    pub furthest: Option<Furthest>,
    /// See [`Checkpoint::by_owner`].
    pub after_owner: bool,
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
                after_owner: commit.by_owner,
                replaced: None,
            },
        }
    }

    /// What the connector makes of this start once it finds that the log diverges at `at`.
    pub fn truncate(&mut self, at: Position) {
        self.position = self.position.min(Some(at));
        self.log = Arc::new(self.log.truncated(at));
        self.furthest = self.furthest.map(|furthest| Furthest { after: at, ..furthest });
    }

    /// The commit of a reset to `position`.
    pub fn moved_to(&self, position: Position) -> Checkpoint {
        let (log, furthest) = (self.log.clone(), self.furthest);
        Checkpoint { log, furthest, ..Checkpoint::bare(position) }.moved_to(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::identity::tests::log;
    use crate::record::Offset;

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
