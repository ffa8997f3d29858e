//! A split record stays one entry of the window, and takes one job for each of its parts.

use std::time::Instant;

use rangemap::RangeSet;

use super::{PartitionState, Progress, Ticket};
use crate::event::Split;
use crate::record::{MAX_PARTS, Offset, RefusedParts};
use crate::verdict::{MAX_REASON_BYTES, Refusal, Verdict};

impl Progress {
    fn new(split: &Split) -> Self {
        let (accepted, refused, first_refusal, refused_at, refused_in) = Default::default();
        Self { split: split.clone(), accepted, refused, first_refusal, refused_at, refused_in }
    }

    /// Where all but the parts in `refused` were accepted earlier.
    pub fn but_for(split: &Split, refused: &RangeSet<u32>) -> Self {
        Self { accepted: refused.gaps(&(0..MAX_PARTS)).collect(), ..Self::new(split) }
    }

    /// The split that the record must keep, since Duraton has one of its ids.
    pub fn kept_split(&self) -> Option<&Split> {
        Some(&self.split).filter(|_| !self.accepted.is_empty())
    }

    pub fn has_verdict(&self, split: &Split, index: u32) -> bool {
        self.split == *split && (self.accepted.contains(&index) || self.refused.contains(&index))
    }

    /// The record's refusal, if any part was refused. A second try sends those parts again.
    pub(super) fn take_refusal(&mut self) -> Option<Refusal> {
        self.refused_in = None;
        let (indexes, split_hash) = (std::mem::take(&mut self.refused), self.split.hash());
        Some(Refusal {
            parts: Some(RefusedParts { indexes, split_hash }),
            ..self.first_refusal.take()?
        })
    }
}

impl<R: Clone> PartitionState<R> {
    /// For the job that makes the parts afresh. Those that could not be made before a reload get
    /// another chance.
    pub fn progress(&mut self, offset: Offset) -> Option<Progress> {
        let progress = self.splits.get_mut(&offset)?;
        let is_unmade = progress.first_refusal.as_ref().is_some_and(|why| why.status.is_none());
        if is_unmade && progress.refused_at != self.reloads {
            progress.take_refusal();
        }
        Some(progress.clone())
    }

    /// Takes in the verdict on one part, which must be an accept or a refusal. After the last it returns
    /// the record's, for [`PartitionState::judged`]. Otherwise the job is over.
    pub fn part_judged(
        &mut self,
        ticket: Ticket,
        (split, index, is_last): (&Split, u32, bool),
        refusal: Option<Refusal>,
        now: Instant,
    ) -> Option<Verdict> {
        if self.over {
            return None;
        }
        let entry = self.window.entry(ticket);
        let offset = entry.offset;
        let known = self.splits.remove(&offset).filter(|it| it.split == *split);
        let mut progress = known.unwrap_or_else(|| Progress::new(split));
        let is_accepted = refusal.is_none();
        match refusal {
            None => progress.accepted.insert(index..index + 1),
            Some(mut why) => {
                why.reason = format!("{} (part {index})", why.reason);
                why.reason.truncate(why.reason.floor_char_boundary(MAX_REASON_BYTES));
                progress.refused.insert(index..index + 1);
                if progress.first_refusal.is_none() {
                    (progress.first_refusal, progress.refused_at) = (Some(why), self.reloads);
                }
                let held = progress.refused_in.take().filter(|run| run.is_held());
                progress.refused_in = held.or_else(|| entry.started_in.clone());
            }
        }
        let outage = progress.refused_in.clone().filter(|run| is_last && run.is_held());
        let refusal = is_last.then(|| progress.take_refusal());
        // A hold may refuse any number of records, and must remember nothing of them.
        if !is_last || !progress.accepted.is_empty() {
            self.splits.insert(offset, progress);
        }
        if let Some(None) = refusal {
            return Some(Verdict::Accepted);
        }
        if is_accepted {
            self.count_accept(ticket);
            // So a stop lets it finish, since the next owner would repeat this part.
            self.window.count_as_begun(ticket);
        }
        if outage.is_some() {
            // So the refusal counts as that run's, and the record gets its second try.
            self.window.entry(ticket).started_in = outage;
        }
        if refusal.is_none() {
            self.end_retries(ticket, now);
            self.give_back(ticket, now);
        }
        refusal.flatten().map(Verdict::Poison)
    }

    /// For a record that a reload has left with no part to send.
    pub fn take_refusal_of_parts(&mut self, offset: Offset) -> Option<Refusal> {
        self.splits.get_mut(&offset)?.take_refusal()
    }

    /// Where the whole record is refused after some of its parts were accepted, lists the others.
    pub(super) fn with_open_parts(&mut self, offset: Offset, why: Refusal) -> Refusal {
        let Some(progress) = self.splits.get_mut(&offset).filter(|_| why.parts.is_none()) else {
            return why;
        };
        progress.take_refusal();
        let parts = progress.kept_split().map(|split| RefusedParts {
            indexes: progress.accepted.gaps(&(0..MAX_PARTS)).collect(),
            split_hash: split.hash(),
        });
        Refusal { parts, ..why }
    }
}
