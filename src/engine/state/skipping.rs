//! An operator's skip. Its records are refused when their turn comes, without being sent.

use std::time::Instant;

use super::window::Entry;
use super::{PartitionState, Ticket};
use crate::engine::orders::Skip;
use crate::record::Offset;
use crate::verdict::Refusal;

impl<R: Clone> PartitionState<R> {
    /// Takes the partition's skips, and returns those that are new and not spent.
    pub fn take_skips(&mut self, all: &[Skip], now: Instant) -> Vec<Skip> {
        // A run's second tries go back below the commit.
        let of_run = self.hold.as_ref().and_then(|hold| Some(hold.part.as_ref()?.first.at()));
        let (origin, open) = (self.ledger.origin(), self.ledger.lowest_open());
        let open = open.min(of_run.or(open));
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
        let is_skipped = |it: &Entry<R>| self.skip_at(it.offset, it.epoch).is_some();
        self.paused
            && !self.is_first_held_skipped()
            && !self.window.entries().next().is_some_and(is_skipped)
    }

    /// Whether the record is refused, and is to be logged and not copied.
    pub(super) fn discards(&self, ticket: Ticket) -> bool {
        (!self.policy.copies || self.skip_of(ticket).is_some_and(|skip| skip.discard))
            && self.window.get(ticket).is_some_and(|entry| entry.refusal.is_some())
    }

    /// Refuses a record whose turn has come, if a skip names it.
    pub(super) fn refuse_if_skipped(&mut self, ticket: Ticket) {
        let is_open = self.window.entry(ticket).refusal.is_none();
        if let Some(reason) = self.skip_of(ticket).filter(|_| is_open).map(|it| it.reason.clone()) {
            let offset = self.window.entry(ticket).offset;
            let why = self.with_open_parts(offset, Refusal::new(None, reason));
            let entry = self.window.entry(ticket);
            entry.retry.restart_attempts();
            entry.refusal = Some(why);
        }
    }

    pub(super) fn is_first_held_skipped(&self) -> bool {
        let held = self.hold.as_ref().and_then(|hold| hold.held.as_ref());
        held.is_some_and(|held| self.skip_at(held.first.offset, held.first.epoch).is_some())
    }
}
