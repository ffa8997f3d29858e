//! Giving memory back while records wait, and fetching them again when their turn comes.
//!
//! A partition has one queue. For evicted records it goes back in the log, passes over all but the wanted
//! records, and then returns to where reading had got to.

use std::time::{Duration, Instant};

use super::{Note, PartitionState, Queue};
use crate::engine::buffer::RECORD_OVERHEAD;
use crate::engine::ledger::Jump;
use crate::record::Position;

/// How long records may wait before their memory is given back. An endpoint that is merely slow gets
/// longer, since what is given back is fetched again.
const FAILING_TIMEOUT: Duration = Duration::from_secs(1);
const WAITING_TIMEOUT: Duration = Duration::from_secs(5);

impl<R: Clone> PartitionState<R> {
    fn wait_timeout(&self) -> Duration {
        if self.failing > 0 { FAILING_TIMEOUT } else { WAITING_TIMEOUT }
    }

    /// Whether to stop fetching now, and free the queue.
    pub fn take_shed(&mut self, now: Instant) -> bool {
        let timeout = self.wait_timeout();
        let due = match self.queue {
            Queue::InStep => self.not_reading_since.is_some_and(|since| now >= since + timeout),
            Queue::Spoiled => true,
            Queue::Shed => false,
        };
        if due {
            self.queue = Queue::Shed;
        }
        due
    }

    /// Evicts records that are in backoff or have waited long, until `allowance` bytes are left.
    pub fn evict(&mut self, allowance: usize, now: Instant) {
        let timeout = self.wait_timeout();
        // The hold has its first record in memory anyway.
        let first_held = self.hold.as_ref().and_then(|it| Some(it.held.as_ref()?.first.offset));
        if !self.stopping {
            self.window.evict(Some(allowance), |entry, loaded_at| {
                Some(entry.offset) != first_held
                    && (entry.retry.retry_at() > Some(now) || now >= loaded_at + timeout)
            });
        }
    }

    /// Where the queue's next record should be.
    pub(super) fn queue_position(&self) -> Option<Position> {
        self.rewind.at.or(self.ledger.next_to_read())
    }

    /// The evicted record to fetch now, or else when one may be. Records in backoff come due one by
    /// one, so in an outage all but the lowest share passes over the log, on a backoff of their own.
    pub(super) fn next_wanted(&self, now: Instant) -> Result<Position, Option<Instant>> {
        let wanted = self.window.lowest_wanted().ok_or(None)?;
        let rewinds = Some(wanted.at()) < self.queue_position();
        match self.rewind.next_at.filter(|at| now < *at) {
            Some(at) if rewinds && self.window.lowest() != Some(wanted) => Err(Some(at)),
            _ => Ok(wanted.at()),
        }
    }

    /// Moves the queue to `wanted`, or to the next record that is not done, unless reading on will
    /// soon bring it there.
    pub(super) fn aim_queue(&mut self, wanted: Option<Position>, now: Instant) {
        let (Some(at), Some(next)) = (self.queue_position(), self.ledger.next_to_read()) else {
            return;
        };
        let record = self.window.mean_record_bytes() + RECORD_OVERHEAD as u64;
        let is_far = |to: Position| to.0.abs_diff(at.0) > self.policy.seek_bytes / record;
        let to = wanted.unwrap_or(next);
        if to < at {
            self.rewind.count += 1;
            self.rewind.next_at = Some(now + self.policy.backoff.window(self.rewind.count));
        }
        if to < at || is_far(to) {
            (self.rewind.at, self.queue) = (Some(to).filter(|to| *to < next), Queue::Spoiled);
        } else if at == next
            && self.validation.is_none()
            && !self.is_trying_again()
            // The last two are read all the same, since a held run may need them to end.
            && let Some(end) = self.ledger.done_until(next).map(|end| Position(end.0 - 2))
            && end > at
            && is_far(end)
        {
            self.ledger.pass_over(end);
            self.queue = Queue::Spoiled;
        }
    }

    /// During a rewind, the queue gave a record or the end of the log at `at`. Compaction or
    /// retention has taken the wanted records that it passed, which settles them.
    pub(super) fn rewind_reached(
        &mut self,
        at: Position,
        oldest: impl Fn() -> Option<Position>,
        now: Instant,
    ) {
        let Some(from) = self.rewind.at else { return };
        while let Some(ticket) = self.window.take_missing(&(from..at), now) {
            let entry = self.window.entry(ticket);
            let offset = entry.offset;
            self.failing -= usize::from(std::mem::take(&mut entry.retry).has_failed());
            if Some(offset.at()) < oldest() {
                match self.notes.last_mut() {
                    Some(Note::Jumped(Jump::Removed { to, .. })) if *to == offset.at() => {
                        *to = offset.after();
                    }
                    _ => {
                        let (from, to) = (offset.at(), offset.after());
                        self.notes.push(Note::Jumped(Jump::Removed { from, to }));
                    }
                }
            }
            self.retire(ticket, true, now);
        }
        self.rewind_on_from(at);
    }

    pub(super) fn rewind_on_from(&mut self, at: Position) {
        self.rewind.at = Some(at).filter(|at| Some(*at) < self.ledger.next_to_read());
    }
}
