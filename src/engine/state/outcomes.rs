//! The sending half of a partition's states: what becomes of a record that was handed out.
//!
//! Every [`Job`](super::Job) ends in exactly one call here that gives its slot back. After a fence
//! they all do nothing.

use std::time::{Duration, Instant};

use rand::Rng;

use super::hold::Try;
use super::window::Entry;
use super::{Note, PartitionState, Policy, Task, Ticket};
use crate::verdict::{Failure, Refusal, Verdict};

/// While one record is failing, how often the first failure of another is worth a warning.
const TELL_EVERY: Duration = Duration::from_secs(10);

/// The fewest first attempts in a row that must fail to count as an outage.
const OUTAGE: usize = 16;

#[derive(Debug)]
pub struct Refused {
    pub why: Refusal,
    /// The process is to stop at this record, and not set it aside.
    pub halts: bool,
}

impl<R: Clone> PartitionState<R> {
    /// Asked just before a request or a copy. On `false` the job is over, and nothing may be sent.
    pub fn begin(&mut self, ticket: Ticket, now: Instant) -> bool {
        // The limit may have been cut while this job waited for its turn.
        let allowed = self.may_start(ticket)
            && (self.slots_used() <= self.throttle.limit()
                || self.window.entry(ticket).refusal.is_some());
        if !allowed {
            self.give_back(ticket, now);
            return false;
        }
        let entry = self.window.entry(ticket);
        self.in_flight += usize::from(!std::mem::replace(&mut entry.reached, true));
        entry.retry.begin(now);
        entry.has_begun_copy = entry.refusal.is_some();
        entry.started_in = self.hold.as_ref().and_then(|hold| hold.runs.open());
        true
    }

    /// Ends a job whose record is to be handed out again at once.
    pub fn give_back(&mut self, ticket: Ticket, now: Instant) {
        if !self.over {
            self.end_job(ticket);
            self.window.put_back(ticket, now);
        }
    }

    /// Duraton's verdict, or the refusal of a record that can't be made into an event. With a
    /// refusal in return the job goes on, to the poison policy.
    pub fn judged(
        &mut self,
        ticket: Ticket,
        verdict: Verdict,
        now: Instant,
        rng: &mut impl Rng,
    ) -> Option<Refused> {
        if self.over {
            return None;
        }
        if matches!(verdict, Verdict::Poison(Refusal { status: Some(_), .. })) {
            (self.failed_in_a_row, self.admit_at) = (0, None);
        }
        match verdict {
            Verdict::Accepted => {
                self.totals.accepted += 1;
                self.count_accept(ticket);
                self.accepted_in_run(ticket);
                self.settle(ticket, now);
            }
            Verdict::Retry(failure) => self.failed(ticket, failure, now, rng),
            Verdict::Poison(why) => {
                let offset = self.window.entry(ticket).offset;
                let why = self.with_open_parts(offset, why);
                self.refused_in_a_row += u64::from(self.try_of(offset) == Try::First);
                let halts =
                    self.policy.halt_at_refusal.is_some_and(|most| self.refused_in_a_row >= most);
                if halts {
                    self.halt_in_run();
                    return Some(Refused { why, halts });
                }
                if self.hold.is_some() {
                    self.hold_refused(ticket, why, now, rng);
                    return None;
                }
                let entry = self.window.entry(ticket);
                entry.retry.restart_attempts();
                (entry.refusal, entry.refused_at) = (Some(why.clone()), self.reloads);
                return (!self.park(ticket)).then_some(Refused { why, halts });
            }
        }
        None
    }

    /// A request was accepted, be it for a record or for one of its parts.
    pub(super) fn count_accept(&mut self, ticket: Ticket) {
        (self.failed_in_a_row, self.admit_at, self.refused_in_a_row) = (0, None, 0);
        self.throttle.accepted();
        let entry = self.window.entry(ticket);
        if let Some((hold, run)) = self.hold.as_ref().zip(entry.started_in.as_ref()) {
            let is_first = hold.held.as_ref().is_some_and(|held| held.first.offset == entry.offset);
            hold.runs.accepted(run, hold.try_of(entry.offset), is_first);
        }
    }

    /// An attempt to send or to copy failed.
    pub fn failed(&mut self, ticket: Ticket, failure: Failure, now: Instant, rng: &mut impl Rng) {
        if self.over {
            return;
        }
        self.end_job(ticket);
        // This is no news: the stop may itself have cut the request short.
        if self.stopping {
            return self.leave_open(ticket);
        }
        let entry = self.window.entry(ticket);
        let (task, at, is_new) = (entry.task(), Some(entry.offset.at()), !entry.retry.has_failed());
        let (attempt, wait) = entry.retry.fail(&failure, self.policy.backoff, now, rng);
        self.failing += usize::from(is_new);
        let quiet = self.failing > 1 && self.told_at.is_some_and(|told| now < told + TELL_EVERY);
        let told = entry.retry.tell_if(attempt == 1 && !quiet);
        if told {
            self.told_at = Some(now);
        }
        if task == Task::Send {
            self.totals.retries += 1;
            self.failed_in_a_row += usize::from(is_new);
            // A record in backoff holds no slot, so an outage would pull in the whole window at once.
            let batch = OUTAGE.max(self.policy.concurrency);
            if is_new && self.failed_in_a_row.is_multiple_of(batch) {
                let batches = (self.failed_in_a_row / batch) as u64;
                self.admit_at = Some(now + self.policy.backoff.window(batches));
            }
            if is_new && (failure.timed_out || matches!(failure.status, Some(429 | 503))) {
                self.throttle.overloaded(entry.retry.since().unwrap_or(now), now);
            }
        }
        let was_discarding = self.window.entry(ticket).is_discarding;
        let awaits_skip = self
            .skip_of(ticket)
            .is_some_and(|skip| task == Task::Send || (skip.discard && !was_discarding));
        self.window.put_back(ticket, if awaits_skip { now } else { now + wait });
        self.notes.push(Note::Failed { task, at, attempt, failure, wait, told });
    }

    /// The record is not to be sent. Returns whether that is news, and not a second reading.
    pub fn filtered(&mut self, ticket: Ticket, now: Instant) -> bool {
        if self.over {
            return false;
        }
        let offset = self.window.entry(ticket).offset;
        let is_new = self.try_of(offset) == Try::First;
        self.totals.filtered += u64::from(is_new);
        self.settle_unsent(ticket, now);
        is_new
    }

    fn settle_unsent(&mut self, ticket: Ticket, now: Instant) {
        let offset = self.window.entry(ticket).offset;
        if let Some(hold) = &mut self.hold {
            hold.untried.remove(&offset);
            hold.is_outdated |= hold.held.as_ref().is_some_and(|held| held.first.offset == offset);
        }
        self.settle(ticket, now);
    }

    /// The broker has acknowledged the record's copy, or a skip's line is written.
    pub fn set_aside(&mut self, ticket: Ticket, now: Instant) {
        if !self.over {
            self.totals.poison += 1;
            self.settle_unsent(ticket, now);
        }
    }

    /// The process stops at this record, which stays unsettled.
    pub fn halted(&mut self, ticket: Ticket, now: Instant) {
        if !self.over {
            self.end_job(ticket);
            // All that came before it is to be committed, so those count as gaps.
            self.window.entry(ticket).reached = true;
            self.stop(now);
            self.leave_open(ticket);
        }
    }

    pub(super) fn end_job(&mut self, ticket: Ticket) {
        self.jobs -= 1;
        let entry = self.window.entry(ticket);
        entry.is_out = false;
        self.overlapped -= usize::from(std::mem::take(&mut entry.is_overlapped));
        self.in_flight -= usize::from(std::mem::take(&mut entry.reached));
    }

    fn settle(&mut self, ticket: Ticket, now: Instant) {
        self.end_job(ticket);
        self.retire(ticket, true, now);
    }

    pub(super) fn end_retries(&mut self, ticket: Ticket, now: Instant) {
        let entry = self.window.entry(ticket);
        self.failing -= usize::from(entry.retry.has_failed());
        if let Some((failures, after)) = entry.retry.clear(now) {
            self.notes.push(Note::Recovered { at: Some(entry.offset.at()), failures, after });
        }
        if self.failing == 0 {
            self.warned_at = None;
        }
    }

    /// Takes a record out of the window. Unless it `is_done`, the hold answers for it from here on.
    pub(super) fn retire(&mut self, ticket: Ticket, is_done: bool, now: Instant) {
        let was_front = self.window.is_front(ticket);
        let offset = self.window.entry(ticket).offset;
        self.end_retries(ticket, now);
        self.rewind.end_backoff();
        self.window.remove(ticket);
        self.ledger.set_lowest_unsettled(self.window.lowest());
        if is_done {
            self.ledger.settle(offset);
            self.splits.remove(&offset);
        }
        if was_front || !self.policy.exactly_once || self.window.front_task() == Some(Task::Send) {
            self.ledger.count_deferred();
        }
    }
}

/// Reading waits while so many copies are unacknowledged, or copies of so many bytes.
const MOST_OVERLAPPED: usize = 64;
const MOST_OVERLAPPED_BYTES: usize = 256 * 1024;

// Duraton has judged a refused record, so the next one can go while its copy is on its way. The refused
// one stays unsettled. If its copy fails it fills the window again, which stalls the partition.
impl<R: Clone> PartitionState<R> {
    /// Frees the slot of a job whose copy is queued. Returns whether it did: only once a copy has been
    /// seen to work, and not under concurrency, where other keys have slots of their own.
    pub fn overlap_copy(&mut self, ticket: Ticket) -> bool {
        let Policy { concurrency, exactly_once, halt_at_refusal, .. } = self.policy;
        let overlaps = (concurrency == 1 && !exactly_once && halt_at_refusal.is_none())
            && (self.totals.poison > 0 && self.failing == 0 && !self.over);
        if overlaps {
            self.window.entry(ticket).is_overlapped = true;
            self.overlapped += 1;
        }
        overlaps
    }

    /// A crash repeats these records, so they count towards `commitRecords` too.
    pub(super) fn overlaps_enough(&self) -> bool {
        let at_risk = self.ledger.unconfirmed_records() + self.overlapped as u64;
        self.overlapped > 0
            && (self.overlapped >= MOST_OVERLAPPED
                || self.window.bytes() >= MOST_OVERLAPPED_BYTES
                || self.policy.commit_records.is_some_and(|most| at_risk >= most))
    }
}

/// Copies go one at a time, so reading waits while this many do. A stop could not write them all.
pub(super) const MOST_PARKED: usize = 32;

// A copy that commits its record's offset would pass any lower record, so it waits until its record
// is the lowest unsettled one. It then waits until the broker has confirmed the position at that
// record. From there the committer has nothing to send for this partition until the record settles,
// so no plain commit can land after the transaction's and rewind it. Records that settle above it
// meanwhile would make a commit due, so they are counted only afterwards.
impl<R: Clone> PartitionState<R> {
    /// Has a refused record's copy wait if it must, which ends its job. Returns whether it did.
    pub(super) fn park(&mut self, ticket: Ticket) -> bool {
        let its_turn = self.window.is_front(ticket) && !self.ledger.is_due();
        let parks = self.policy.exactly_once && !its_turn;
        if parks {
            if self.window.entry(ticket).is_out {
                self.end_job(ticket);
            }
            self.parked += 1;
            let entry = self.window.entry(ticket);
            entry.parked = true;
            entry.retry.stand_by();
        }
        parks
    }

    pub(super) fn unpark(&mut self, now: Instant) {
        let Some(ticket) = self.window.parked_front() else { return };
        self.window.entry(ticket).retry.begin(now);
        if !self.ledger.is_due() {
            self.parked -= 1;
            self.window.unpark(ticket);
        }
    }

    /// Whether the lowest record's transaction may be under way, or have ended unanswered.
    pub(super) fn is_copying(&self) -> bool {
        let is_begun = |it: &Entry<R>| it.task() == Task::Copy && !it.awaits_first_copy();
        self.policy.exactly_once && self.window.entries().next().is_some_and(is_begun)
    }

    pub(super) fn copy_awaits_commit(&self) -> bool {
        self.window.parked_front().is_some_and(|ticket| self.may_start(ticket))
    }
}
