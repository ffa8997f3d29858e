//! When a copy that commits its record's offset may be written.
//!
//! That offset would pass any lower record, so the copy waits until its record is the lowest
//! unsettled one. It then waits until the broker has confirmed the position at that record. From
//! there the committer has nothing to send for this partition until the record settles, so no plain
//! commit can land after the transaction's and rewind it.

use std::time::Instant;

use super::{Machine, Task, Ticket};

/// Copies go one at a time, so reading waits while this many do. A stop could not write them all.
pub(super) const MOST_PARKED: usize = 32;

impl<R: Clone> Machine<R> {
    /// Ends the job of a refused record whose copy has to wait. Returns whether it did.
    pub(super) fn park(&mut self, ticket: Ticket) -> bool {
        let its_turn = self.window.is_front(ticket) && self.ledger.due().is_none();
        let parks = self.policy.exactly_once && !its_turn;
        if parks {
            self.end_job(ticket);
            self.parked += 1;
            let entry = self.window.entry(ticket);
            entry.parked = true;
            entry.trouble.stand_by();
        }
        parks
    }

    pub(super) fn unpark(&mut self, now: Instant) {
        let Some(ticket) = self.window.parked_front() else { return };
        self.window.entry(ticket).trouble.begin(now);
        if self.ledger.due().is_none() {
            self.parked -= 1;
            self.window.unpark(ticket);
        }
    }

    /// Whether the lowest record's transaction may be under way, or have ended unanswered.
    pub(super) fn is_copying(&self) -> bool {
        self.policy.exactly_once && self.window.front_task() == Some(Task::Copy)
    }

    pub(super) fn copy_awaits_commit(&self) -> bool {
        self.window.parked_front().is_some_and(|ticket| self.may_start(ticket))
    }
}
