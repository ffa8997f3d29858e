//! How a partition takes new settings, between two attempts.

use std::sync::Arc;
use std::time::Instant;

use super::hold::{Hold, RefusalRuns};
use super::retry::Throttle;
use super::{PartitionState, Policy, Queue};
use crate::record::Position;

impl<R: Clone> PartitionState<R> {
    /// Returns whether the policy is taken. One that changes the order, the slots or the fate of a
    /// refusal is taken only when no job is out, and until then none is handed out. `runs` is as for
    /// [`PartitionState::holding`].
    pub fn reconfigure(
        &mut self,
        policy: Policy,
        runs: Option<Arc<RefusalRuns>>,
        keeps_permits: bool,
        now: Instant,
    ) -> bool {
        if self.over || self.stopping {
            return false;
        }
        let (old, old_runs) = (self.policy, self.hold.as_ref().map(|hold| Arc::as_ptr(&hold.runs)));
        let changes_fate =
            old.copies != policy.copies || old_runs != runs.as_ref().map(Arc::as_ptr);
        let changes_order = old.order != policy.order;
        if changes_fate || changes_order || !keeps_permits {
            self.follow_run(now);
            let owes_line =
                |hold: &Hold<R>| !hold.to_log.is_empty() && !hold.log_retry.has_failed();
            self.awaits_reload = self.jobs > 0 || self.hold.as_ref().is_some_and(owes_line);
            if self.awaits_reload {
                return false;
            }
            self.throttle = Throttle::new(policy.concurrency);
        }
        if changes_fate {
            self.start_over(runs);
        } else if changes_order {
            self.window.reorder(policy.order, now);
        }
        (self.policy, self.awaits_reload) = (policy, false);
        self.reloads += 1;
        self.end_backoffs(now);
        true
    }

    /// Lets go of the records that are not done, none of which is out, and reads them again. That ends
    /// the second tries of records that are committed. A reload that turns transactions on or off
    /// never comes here.
    pub(super) fn start_over(&mut self, runs: Option<Arc<RefusalRuns>>) {
        let from = self.ledger.position();
        if from != self.queue_position() {
            self.queue = Queue::Spoiled;
        }
        self.window.forget_from(Position(i64::MIN));
        self.ledger.start_over();
        (self.failing, self.refused_in_a_row, self.rewind.at, self.admit_at) = (0, 0, None, None);
        self.splits.values_mut().for_each(|begun| _ = begun.take_refusal());
        self.hold = runs.map(Hold::new);
    }
}
