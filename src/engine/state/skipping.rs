//! An operator's skip. Its records are refused when their turn comes, without being sent.

use std::time::Instant;

use super::{PartitionState, Ticket};
use crate::engine::orders::Skip;
use crate::record::Offset;
use crate::verdict::Refusal;

impl<R: Clone> PartitionState<R> {
    /// Takes the partition's skips, and returns those that are new and not spent.
    pub fn take_skips(&mut self, all: &[Skip], now: Instant) -> Vec<Skip> {
        let (origin, open) = (self.ledger.origin(), self.ledger.lowest_open());
        let counts = |it: &&Skip| Some(it.origin) == origin && Some(it.offsets.end().at()) >= open;
        let known =
            std::mem::replace(&mut self.skips, all.iter().filter(counts).cloned().collect());
        let new = Vec::from_iter(self.skips.iter().filter(|it| !known.contains(it)).cloned());
        if !new.is_empty() {
            self.end_backoffs(now);
        }
        new
    }

    /// `epoch` is that of the record's leader.
    pub(super) fn skip_at(&self, offset: Offset, epoch: Option<i32>) -> Option<&Skip> {
        self.skips.iter().rfind(|skip| {
            skip.offsets.contains(&offset)
                && Some(skip.origin) == self.ledger.origin()
                && skip.epoch.is_none_or(|latest| epoch <= Some(latest))
        })
    }

    pub(super) fn skip_of(&self, ticket: Ticket) -> Option<&Skip> {
        self.skips.first()?;
        let entry = self.window.get(ticket)?;
        self.skip_at(entry.offset, entry.epoch)
    }

    /// Whether a pause keeps the lowest open record where it is. It does not keep one from a skip.
    pub(super) fn is_kept_by_pause(&self) -> bool {
        let held = self.hold.as_ref().and_then(|hold| hold.held.as_ref());
        let held = held.map(|held| (held.first.offset, held.first.epoch));
        let lowest = self.window.entries().next().map(|it| (it.offset, it.epoch)).or(held);
        self.paused && lowest.is_none_or(|(offset, epoch)| self.skip_at(offset, epoch).is_none())
    }

    /// Whether the record is refused, and is to be logged and not copied.
    pub(super) fn discards(&self, ticket: Ticket) -> bool {
        (!self.policy.copies || self.skip_of(ticket).is_some_and(|skip| skip.discard))
            && self.window.get(ticket).is_some_and(|entry| entry.refusal.is_some())
    }

    /// Refuses the records that are next, as far as a skip names them.
    pub(super) fn refuse_skipped(&mut self, now: Instant) {
        while !self.skips.is_empty()
            && let Some(ticket) = self.window.next_ready(now)
            && self.window.entry(ticket).refusal.is_none()
            && let Some(reason) = self.skip_of(ticket).map(|skip| skip.reason.clone())
        {
            let offset = self.window.entry(ticket).offset;
            let why = self.with_open_parts(offset, Refusal::new(None, reason));
            let entry = self.window.entry(ticket);
            entry.retry.restart_attempts();
            entry.refusal = Some(why);
            if !self.discards(ticket) && self.park(ticket) {
                self.window.take_ready();
            }
        }
    }
}
