//! Split records. The history has only a record's last part, which stands for it there. The rules for
//! the parts before that are held here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use duraton_kafka::event::Split;

use crate::faults::Fault;
use crate::history::{Digest, Member, Partition, Place};
use crate::world::World;

/// Only their identities matter.
pub static SPLITS: LazyLock<[Split; 2]> =
    LazyLock::new(|| ["0", "1"].map(|text| Split::compile(text).unwrap()));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub split: usize,
    pub index: u32,
    /// The split of the settings, which the record may not have followed.
    pub wanted: usize,
}

/// How many parts a split makes of a record. Half have one, so that runs of refusals still form.
pub fn count(split: usize, data: Digest) -> u32 {
    [1, 1, 2, 3][(data as usize / 2 + split) % 4]
}

#[derive(Default)]
pub struct PartsSeen {
    /// Accepted or refused, by split and index.
    judged: BTreeSet<(Place, Digest, usize, u32)>,
    /// The split and the parts that a member has heard accepted since it took the partition.
    heard: BTreeMap<(Member, Place, Digest), (usize, BTreeSet<u32>)>,
}

impl PartsSeen {
    pub fn begin_tenure(&mut self, member: Member, partition: Partition) {
        self.heard.retain(|(by, place, _), _| (*by, place.partition) != (member, partition));
    }

    pub fn judged(&mut self, place: Place, data: Digest, part: Part) {
        self.judged.insert((place, data, part.split, part.index));
    }

    pub fn heard_accept(&mut self, by: Member, place: Place, data: Digest, part: Part) {
        let (_, parts) = self.heard.entry((by, place, data)).or_insert((part.split, [].into()));
        parts.insert(part.index);
    }

    /// The record may be done, and only a hold sends it again, from its start.
    pub fn heard_last(&mut self, by: Member, place: Place, data: Digest) {
        self.heard.remove(&(by, place, data));
    }
}

impl World {
    pub fn check_part(&mut self, by: Member, place: Place, data: Digest, part: Part) {
        let is_judged = |index| self.parts.judged.contains(&(place, data, part.split, index));
        assert!((0..part.index).all(is_judged), "{part:?} of {place:?} overtook an earlier part");
        if let Some((split, parts)) = self.parts.heard.get(&(by, place, data)) {
            assert_eq!(*split, part.split, "{place:?} had an accepted part, and changed its split");
            assert!(
                !parts.contains(&part.index),
                "{part:?} of {place:?} was accepted, and sent again"
            );
        }
        if part.split != part.wanted {
            self.fired(Fault::SplitKept);
        }
    }
}
