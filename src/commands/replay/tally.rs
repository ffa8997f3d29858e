//! Counts refusals by status and reason, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::verdict::MAX_REASON_BYTES;

/// A reason may name its record, so there can be as many reasons as records.
const MOST_KEPT: usize = 1_000;
const MOST_SHOWN: usize = 20;

/// Under a reason of `None` are those that there was no room for.
#[derive(Default)]
pub(super) struct Tally {
    counts: BTreeMap<(Option<u16>, Option<String>), u64>,
    total: u64,
}

#[derive(Serialize)]
pub(super) struct Group<'a> {
    pub count: u64,
    pub status: Option<u16>,
    /// `None` for all the other reasons with this status.
    pub reason: Option<&'a str>,
}

impl Tally {
    pub(super) fn add(&mut self, status: Option<u16>, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
        let mut key = (status, Some(reason.to_owned()));
        if self.counts.len() >= MOST_KEPT && !self.counts.contains_key(&key) {
            key.1 = None;
        }
        *self.counts.entry(key).or_default() += 1;
        self.total += 1;
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    /// The commonest first, and then the rest by status. They add up to the total.
    pub(super) fn groups(&self) -> Vec<Group<'_>> {
        let mut all = Vec::from_iter(&self.counts);
        all.sort_by_key(|(_, count)| Reverse(**count));
        let (mut groups, mut others) = (Vec::new(), BTreeMap::new());
        for ((status, reason), &count) in all {
            if reason.is_some() && groups.len() < MOST_SHOWN {
                groups.push(Group { count, status: *status, reason: reason.as_deref() });
            } else {
                *others.entry(*status).or_default() += count;
            }
        }
        let others =
            others.into_iter().map(|(status, count)| Group { count, status, reason: None });
        groups.into_iter().chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_reasons_are_lumped_and_still_add_up() {
        let mut tally = Tally::default();
        for number in 0..3_000 {
            tally.add(None, "common");
            tally.add(Some(422), &format!("no customer {number}"));
        }
        let groups = tally.groups();
        assert_eq!((tally.counts.len(), groups.len()), (MOST_KEPT + 1, MOST_SHOWN + 1));
        assert_eq!((groups[0].count, groups[0].reason), (3_000, Some("common")));
        assert_eq!(groups.iter().map(|group| group.count).sum::<u64>(), 6_000);
    }
}
