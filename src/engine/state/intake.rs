//! The reading half of a partition's states: when to fetch, and whether what comes continues the log.
//!
//! A step back may be only librdkafka handing a record over twice, and a newer leader epoch may be
//! only a clean election. So either leads to a seek to the furthest record read, with its epoch.
//! librdkafka validates that with the leader, and lands there or where the logs diverge.

use std::time::{Duration, Instant};

use rand::Rng;

use super::hold::Hold;
use super::outcomes::MOST_PARKED;
use super::window::WINDOW_BYTES;
use super::{Arrival, Note, PartitionState, Queue, Step, Task, Validation};
use crate::record::Position;
use crate::verdict::Failure;

/// How long a partition may go without fetching before its backlog is given back. An endpoint that
/// is merely slow gets longer, since what is given back is fetched again.
const SHED_FAILING: Duration = Duration::from_secs(1);
const SHED_WAITING: Duration = Duration::from_secs(5);

impl<R: Clone> PartitionState<R> {
    /// The step when a request could start and no record is ready. `retry_at` ends any wait.
    pub(super) fn read_on(&mut self, now: Instant, retry_at: Option<Instant>) -> Step<R> {
        let next_look = self.hold.as_ref().and_then(Hold::next_look).filter(|at| now < *at);
        let retry_at = retry_at.into_iter().chain(next_look).min();
        if let Some(wait) = self.held_wait(retry_at) {
            wait
        } else if let Some(at) = self.retry.retry_at().max(self.admit_at).filter(|at| now < *at) {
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
            self.retry.begin(now);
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
        let timeout = if self.failing > 0 { SHED_FAILING } else { SHED_WAITING };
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
            self.clear_retry(now);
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
            self.clear_retry(now);
            self.notes.extend(self.ledger.arrive(position, oldest).map(Note::Jumped));
        }
        continues
    }

    /// [`Step::FindEnd`], [`Step::Fetch`] or [`Step::Refetch`] failed.
    pub fn fetch_failed(&mut self, failure: Failure, now: Instant, rng: &mut impl Rng) {
        if !self.over {
            self.queue = Queue::Spoiled;
            let (attempt, wait) = self.retry.fail(&failure, self.policy.backoff, now, rng);
            let (task, at, told) =
                (Task::Fetch, self.ledger.next_to_read(), self.retry.tell_if(attempt == 1));
            self.notes.push(Note::Failed { task, at, attempt, failure, wait, told });
        }
    }

    pub(super) fn clear_retry(&mut self, now: Instant) {
        if let Some((failures, after)) = self.retry.clear(now) {
            self.notes.push(Note::Recovered { at: self.ledger.next_to_read(), failures, after });
        }
    }

    /// Where the next fetch must begin, and the leader epoch to validate there.
    pub fn fetch_start(&self) -> (Option<Position>, Option<i32>) {
        match self.ledger.furthest().filter(|_| self.validation.is_some()) {
            Some(furthest) => (Some(furthest.after), Some(furthest.epoch)),
            None => (self.ledger.next_to_read(), None),
        }
    }

    /// Whether the log seems shorter than it was. Before that is taken for a truncation, the thread
    /// makes sure that the topic is still the same one.
    pub fn has_stepped_back(&self) -> bool {
        self.validation.is_some_and(|validation| validation.stepped_back)
    }

    /// Whether to take the record, or the end of the log, that the queue gave at `at`.
    pub(super) fn continues_log(&mut self, at: Position, epoch: Option<i32>) -> bool {
        let (furthest, next) = (self.ledger.furthest(), self.ledger.next_to_read());
        let is_unproven = self.validation.is_some() && epoch.is_none();
        let Some(validation) = self.validation.take().filter(|it| it.sought) else {
            let stepped_back = Some(at) < next;
            let is_newer = furthest.is_some_and(|it| epoch > self.valid_epoch.max(Some(it.epoch)));
            if stepped_back || is_newer || is_unproven {
                self.validate(Validation { epoch, stepped_back, ..Validation::default() });
            }
            return self.validation.is_none();
        };
        let Some(furthest) = furthest else {
            // With no epochs, a step back that a seek has led to again is all that can be known.
            if Some(at) < next {
                self.forget_from(at);
            }
            return true;
        };
        if at >= furthest.after {
            self.valid_epoch = validation.epoch.max(epoch);
            if next < Some(furthest.after) {
                self.queue = Queue::Spoiled;
                return false;
            }
            // Markers or aborted records at the end of the log may have made way for records.
            self.ledger.go_back(at);
            return true;
        }
        // A seek that meets one of librdkafka's own validations gets that one's answer, so a landing
        // that shows no newer epoch is believed only the second time.
        let is_proven = epoch > Some(furthest.epoch) || validation.fell_short;
        if is_proven && validation.stepped_back && self.window.is_empty() {
            self.notes.extend(self.ledger.truncate(at).map(Note::Jumped));
            self.forget_from(at);
            (self.valid_epoch, self.queue) = (validation.epoch.max(epoch), Queue::Spoiled);
        } else {
            let again = Validation { stepped_back: true, sought: false, ..validation };
            self.validate(Validation { fell_short: true, ..again });
        }
        false
    }

    fn validate(&mut self, validation: Validation) {
        (self.validation, self.queue) = (Some(validation), Queue::Spoiled);
    }
}
