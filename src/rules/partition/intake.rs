//! The reading half of a partition's states: when to fetch, and what to make of what comes.

use std::time::{Duration, Instant};

use rand::Rng;

use super::copying::MOST_PARKED;
use super::hold::Hold;
use super::{Arrival, Machine, Note, Step, Task};
use crate::record::Position;
use crate::rules::verdict::Failure;

/// How long a partition may go without fetching before its backlog is given back. An endpoint that
/// is merely slow gets longer, since what is given back is fetched again.
const SHED_FAILING: Duration = Duration::from_secs(1);
const SHED_WAITING: Duration = Duration::from_secs(5);

/// Under concurrency, the window's least size in records, and its size in bytes.
pub const WINDOW_RECORDS: usize = 1_000;
const WINDOW_BYTES: usize = 16 * 1024 * 1024;

/// Whether the queue's next record is the one that the ledger expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Queue {
    InStep,
    /// A fetch failed, and librdkafka may have moved past what it could not read.
    Spoiled,
    Shed,
}

impl<R: Clone> Machine<R> {
    /// The step when a request could start and no record is ready. `retry_at` ends any wait.
    pub(super) fn read_on(&mut self, now: Instant, retry_at: Option<Instant>) -> Step<R> {
        let next_look = self.hold.as_ref().and_then(Hold::next_look).filter(|at| now < *at);
        let retry_at = retry_at.into_iter().chain(next_look).min();
        if let Some(wait) = self.held_wait(retry_at) {
            wait
        } else if let Some(at) = self.trouble.retry_at().max(self.admit_at).filter(|at| now < *at) {
            Step::Wait(Some(retry_at.map_or(at, |retry| retry.min(at))))
        } else if self.policy.exit_at_end && self.end.is_none() {
            Step::FindEnd
        } else if self.reached_end() && self.window.is_empty() && !self.is_in_a_run() {
            Step::Exit
        } else if self.reached_end()
            || !self.window.is_under(self.policy.window_records(), WINDOW_BYTES)
            || self.parked >= MOST_PARKED
            // Offsets in the window must rise, so it empties before the log is followed back.
            || (self.has_stepped_back() && !self.window.is_empty())
        {
            Step::Wait(retry_at)
        } else if self.commit_is_due() {
            self.trouble.begin(now);
            Step::AwaitCommit(retry_at)
        } else if std::mem::replace(&mut self.queue, Queue::InStep) == Queue::InStep {
            Step::Fetch(retry_at)
        } else {
            self.validation.iter_mut().for_each(|validation| validation.sought = true);
            Step::Refetch(self.fetch_start().0)
        }
    }

    /// Whether to stop fetching now and free the queue. Each queued record pins the whole response
    /// that it came in, so a queue behind a stall grows far past its nominal size.
    pub fn take_shed(&mut self, now: Instant) -> bool {
        let patience = if self.failing > 0 { SHED_FAILING } else { SHED_WAITING };
        let due = match self.queue {
            Queue::InStep => self.not_reading_since.is_some_and(|since| now >= since + patience),
            Queue::Spoiled => true,
            Queue::Shed => false,
        };
        if due {
            self.queue = Queue::Shed;
        }
        due
    }

    pub(super) fn commit_is_due(&self) -> bool {
        // A request under a mark that the next owner might not find would run its workflow twice.
        let is_due = |most| self.ledger.unconfirmed_records() >= most || self.ledger.has_new_mark();
        self.policy.commit_records.is_some_and(is_due)
    }

    pub(super) fn reached_end(&self) -> bool {
        self.validation.is_none() && self.end.is_some_and(|end| self.ledger.has_reached(end))
    }

    /// The result of [`Step::FindEnd`].
    pub fn found_end(&mut self, oldest: Position, end: Position, now: Instant) {
        if !self.over {
            self.clear_trouble(now);
            self.ledger.default_to(oldest);
            self.end = Some(end);
        }
    }

    /// A record came from the queue. `oldest` tells where the log now starts. One written after the
    /// end is left for the next run.
    pub fn fetched(
        &mut self,
        arrival: Arrival<R>,
        oldest: impl FnOnce() -> Option<Position>,
        now: Instant,
    ) {
        if !self.arrive(arrival.offset.at(), arrival.epoch, oldest, now) || self.reached_end() {
            return;
        }
        self.ledger.take(arrival.offset, arrival.epoch);
        if self.came_upon(Some(arrival.offset)) {
            self.ledger.pass(0, self.window.lowest());
        } else {
            self.window.push(arrival);
        }
    }

    /// The queue holds nothing below `position`. This is what carries the commit over the markers
    /// and aborted records at the end of a log.
    pub fn caught_up(
        &mut self,
        position: Position,
        oldest: impl FnOnce() -> Option<Position>,
        now: Instant,
    ) {
        if self.arrive(position, None, oldest, now) {
            self.came_upon(None);
        }
    }

    /// Returns whether reading has moved on to `position`.
    fn arrive(
        &mut self,
        position: Position,
        epoch: Option<i32>,
        oldest: impl FnOnce() -> Option<Position>,
        now: Instant,
    ) -> bool {
        let continues = !self.over && self.continues_log(position, epoch);
        if continues {
            self.clear_trouble(now);
            self.notes.extend(self.ledger.arrive(position, oldest).map(Note::Jumped));
        }
        continues
    }

    /// [`Step::FindEnd`], [`Step::Fetch`] or [`Step::Refetch`] failed.
    pub fn fetch_failed(&mut self, failure: Failure, now: Instant, rng: &mut impl Rng) {
        if !self.over {
            self.queue = Queue::Spoiled;
            let (attempt, wait) = self.trouble.fail(&failure, self.policy.backoff, now, rng);
            let (task, at, told) =
                (Task::Fetch, self.ledger.next_to_read(), self.trouble.tell_if(attempt == 1));
            self.notes.push(Note::Failed { task, at, attempt, failure, wait, told });
        }
    }

    pub(super) fn clear_trouble(&mut self, now: Instant) {
        if let Some((failures, after)) = self.trouble.clear(now) {
            self.notes.push(Note::Recovered { at: self.ledger.next_to_read(), failures, after });
        }
    }
}
