//! The reading half of a partition's states: when to fetch, and whether what comes continues the log.
//!
//! A step back may be only librdkafka handing a record over twice, and a newer leader epoch may be
//! only a clean election. So either leads to a seek to the furthest record read, with its epoch.
//! librdkafka validates that with the leader, and lands there or where the logs diverge.

use std::time::Instant;

use rand::Rng;

use super::hold::Hold;
use super::outcomes::MOST_PARKED;
use super::{Arrival, Note, PartitionState, Queue, Step, Task, Validation};
use crate::record::Position;
use crate::verdict::Failure;

/// A record that the queue gave, or the end of the log.
#[derive(Clone, Copy)]
struct Landing {
    at: Position,
    epoch: Option<i32>,
    is_end: bool,
}

impl<R: Clone> PartitionState<R> {
    /// The step when a request could start and no record is ready. `retry_at` ends any wait.
    pub(super) fn read_on(&mut self, now: Instant, retry_at: Option<Instant>) -> Step<R> {
        let next_look = self.hold.as_ref().and_then(Hold::next_look).filter(|at| now < *at);
        let wanted = self.next_wanted(now);
        let retry_at = [retry_at, next_look, wanted.err().flatten()].into_iter().flatten().min();
        let wait_for = |at: Instant| Step::Wait(Some(retry_at.map_or(at, |retry| retry.min(at))));
        let fetch_at = self.retry.retry_at().filter(|at| now < *at);
        // Offsets in the window must rise, so it empties before the log is followed back.
        let must_empty = self.has_stepped_back() && self.window.has_loaded();
        if wanted.is_ok() || (self.has_stepped_back() && self.window.has_evicted()) {
            match fetch_at {
                Some(at) => wait_for(at),
                None if must_empty => Step::Wait(retry_at),
                None => self.fetch(wanted.ok(), now, retry_at),
            }
        } else if let Some(wait) = self.held_wait(retry_at) {
            wait
        } else if let Some(at) = fetch_at.max(self.admit_at).filter(|at| now < *at) {
            wait_for(at)
        } else if self.policy.exit_at_end && self.end.is_none() {
            Step::FindEnd
        } else if self.reached_end() && self.window.is_empty() && !self.is_in_a_run() {
            Step::Exit
        } else if self.reached_end() || self.has_no_room() || must_empty {
            Step::Wait(retry_at)
        } else if self.commit_is_due() {
            self.retry.begin(now);
            Step::AwaitCommit(retry_at)
        } else {
            self.fetch(None, now, retry_at)
        }
    }

    /// A crash repeats the settled records that no offset map lists, so those take up room too.
    fn has_no_room(&self) -> bool {
        let records = self.policy.window_records();
        self.window.is_full(records + self.overlapped)
            || self.overlaps_enough()
            || (self.window.span() >= records && self.commits() && !self.ledger.can_map())
            || self.parked >= MOST_PARKED
    }

    fn fetch(&mut self, wanted: Option<Position>, now: Instant, until: Option<Instant>) -> Step<R> {
        self.aim_queue(wanted, now);
        if std::mem::replace(&mut self.queue, Queue::InStep) == Queue::InStep {
            return Step::Fetch(until);
        }
        self.validation.iter_mut().for_each(|validation| validation.sought = true);
        let (start, epoch) = self.fetch_start();
        let furthest = self.ledger.furthest().filter(|_| epoch.is_none());
        self.has_lost_epoch = furthest.is_some_and(|furthest| start >= Some(furthest.after));
        Step::Refetch(start)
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
        oldest: impl Fn() -> Option<Position>,
        now: Instant,
    ) {
        let (offset, epoch) = (arrival.offset, arrival.epoch);
        if !self.arrive(Landing { at: offset.at(), epoch, is_end: false }, oldest, now) {
            return;
        }
        if self.rewind.at.is_some() {
            self.rewind_on_from(offset.after());
            self.window.load_again(arrival, now);
        } else if !self.reached_end() {
            self.ledger.take(offset, epoch);
            if self.came_upon(offset) {
                self.ledger.set_lowest_unsettled(self.window.lowest());
            } else {
                self.window.push(arrival, self.policy.order, now);
            }
        }
    }

    /// The queue holds nothing below `position`. This is what carries the commit over the markers
    /// and aborted records at the end of a log.
    pub fn caught_up(
        &mut self,
        position: Position,
        oldest: impl Fn() -> Option<Position>,
        now: Instant,
    ) {
        if self.arrive(Landing { at: position, epoch: None, is_end: true }, oldest, now) {
            self.came_to_end();
        }
    }

    /// Returns whether reading has moved on to there.
    fn arrive(
        &mut self,
        landing: Landing,
        oldest: impl Fn() -> Option<Position>,
        now: Instant,
    ) -> bool {
        let continues = !self.over && self.continues_log(landing);
        if continues {
            self.clear_retry(now);
            self.rewind_reached(landing.at, &oldest, now);
            if self.rewind.at.is_none() {
                self.notes.extend(self.ledger.arrive(landing.at, oldest).map(Note::Jumped));
            }
        }
        continues
    }

    /// [`Step::FindEnd`], [`Step::Fetch`] or [`Step::Refetch`] failed.
    pub fn fetch_failed(&mut self, failure: Failure, now: Instant, rng: &mut impl Rng) {
        if !self.over {
            self.queue = Queue::Spoiled;
            let (attempt, wait) = self.retry.fail(&failure, self.policy.backoff, now, rng);
            let (task, at, told) =
                (Task::Fetch, self.queue_position(), self.retry.tell_if(attempt == 1));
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
            None => (self.queue_position(), None),
        }
    }

    /// Whether the log seems shorter than it was. Before that is taken for a truncation, the thread
    /// makes sure that the topic is still the same one.
    pub fn has_stepped_back(&self) -> bool {
        self.validation.is_some_and(|validation| validation.stepped_back)
    }

    /// Whether to take what the queue gave.
    fn continues_log(&mut self, Landing { at, epoch, is_end }: Landing) -> bool {
        let (furthest, next) = (self.ledger.furthest(), self.queue_position());
        let stepped_back = Some(at) < if is_end { self.ledger.next_to_read() } else { next };
        let has_lost_epoch = std::mem::take(&mut self.has_lost_epoch);
        let is_unproven = (self.validation.is_some() || has_lost_epoch) && epoch.is_none();
        let Some(validation) = self.validation.take().filter(|it| it.sought) else {
            let is_newer = furthest.is_some_and(|it| epoch > self.valid_epoch.max(Some(it.epoch)));
            if stepped_back || is_newer || is_unproven {
                self.validate(Validation { epoch, stepped_back, ..Validation::default() });
            }
            return self.validation.is_none();
        };
        let Some(furthest) = furthest else {
            // With no epochs, a step back that a seek has led to again is all that can be known.
            if stepped_back && self.window.has_loaded() {
                self.validate(Validation { stepped_back, ..Validation::default() });
                return false;
            } else if stepped_back {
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
            self.rewind.at = None;
            return true;
        }
        // A seek that meets one of librdkafka's own validations gets that one's answer, so a landing
        // that shows no newer epoch is believed only the second time.
        let is_proven = epoch > Some(furthest.epoch) || validation.fell_short;
        if is_proven && validation.stepped_back && !self.window.has_loaded() {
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
