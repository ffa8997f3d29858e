//! One partition's states: what its thread does next, and how far it is safe to commit.
//!
//! The thread asks for a [`Step`], carries it out and reports the result. The committer and the
//! coordinator use the same value under the same lock, so "start nothing new" is decided in one
//! place.

mod trouble;

use std::time::{Duration, Instant};

use rand::Rng;

use super::backoff::Backoff;
use super::ledger::{Jump, Ledger, Mark};
use super::verdict::{Failure, Refusal, Verdict};
use crate::record::{Offset, Position};
use trouble::Trouble;
pub use trouble::{Stall, Task};

/// How long a record may be stuck before the backlog fetched behind it is given back. An endpoint
/// that is merely slow gets longer, since what is given back is fetched again.
const SHED_FAILING: Duration = Duration::from_secs(1);
const SHED_HANGING: Duration = Duration::from_secs(5);

/// How many poison records in a row suggest that the set-up is wrong, and not the records.
pub const SUSPECT_RUN: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub backoff: Backoff,
    pub stall_warning: Duration,
    /// The most settled records that may await a commit. `None` where nothing is committed.
    pub commit_records: Option<u64>,
    pub poison: PoisonRule,
    pub exit_at_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoisonRule {
    Log,
    Copy,
    Halt,
}

/// What the partition's thread must do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Ask where the log starts and ends.
    FindEnd,
    /// Take the next thing from the queue, or wait for one.
    Fetch,
    /// Discard what is queued and fetch from here, or from the beginning.
    Refetch(Option<Position>),
    /// Send the record in hand.
    Send,
    /// Log the record in hand as poison.
    Log(Refusal),
    /// Copy the record in hand to the poison topic.
    Copy(Refusal),
    /// Have the process stop at the record in hand, then [`Machine::fence`].
    Halt(Refusal),
    /// Hurry the committer, and wait for it.
    AwaitCommit,
    Wait(Instant),
    Exit,
}

/// Something that the operator should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Failed { task: Task, at: Option<Position>, attempt: u64, failure: Failure, wait: Duration },
    Recovered { at: Option<Position>, failures: u64, after: Duration },
    Jumped(Jump),
    SuspectRun { first: Offset },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub accepted: u64,
    pub skipped: u64,
    pub poison: u64,
    pub retries: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.skipped += other.skipped;
        self.poison += other.poison;
        self.retries += other.retries;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    FindingEnd,
    Fetching,
    Sending(Offset),
    Refused(Offset, Refusal),
    /// Nothing more happens here, and late results are ignored.
    Over,
}

/// Whether the queue's next record is the one after the ledger's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Queue {
    InStep,
    /// A fetch failed, and librdkafka may have moved past what it could not read.
    Spoiled,
    Shed,
}

#[derive(Debug)]
pub struct Machine {
    policy: Policy,
    state: State,
    queue: Queue,
    ledger: Ledger,
    trouble: Trouble,
    stopping: bool,
    /// The log seemed to go back, and is being asked again.
    doubting: bool,
    end: Option<Position>,
    /// The first offset and the length of the current run of poison records.
    poison_run: Option<(Offset, u64)>,
    totals: Totals,
    notes: Vec<Note>,
}

impl Machine {
    pub fn new(policy: Policy, ledger: Ledger) -> Self {
        Self {
            policy,
            state: if policy.exit_at_end { State::FindingEnd } else { State::Fetching },
            queue: Queue::InStep,
            ledger,
            trouble: Trouble::default(),
            stopping: false,
            doubting: false,
            end: None,
            poison_run: None,
            totals: Totals::default(),
            notes: Vec::new(),
        }
    }

    pub fn step(&mut self, now: Instant) -> Step {
        match (&self.state, self.policy.poison) {
            (State::Over, _) => return Step::Exit,
            // Neither starts anything outside the process, so a stop lets them finish.
            (State::Refused(_, why), PoisonRule::Log) => return Step::Log(why.clone()),
            (State::Refused(_, why), PoisonRule::Halt) => return Step::Halt(why.clone()),
            _ if self.stopping => return Step::Exit,
            _ => {}
        }
        if let Some(at) = self.trouble.retry_at().filter(|at| now < *at) {
            return Step::Wait(at);
        }
        match &self.state {
            State::FindingEnd => Step::FindEnd,
            State::Sending(_) => Step::Send,
            State::Refused(_, why) => Step::Copy(why.clone()),
            State::Over => Step::Exit,
            State::Fetching if self.reached_end() => Step::Exit,
            State::Fetching if self.commit_is_due() => {
                self.trouble.begin(now);
                Step::AwaitCommit
            }
            State::Fetching if self.queue == Queue::InStep => Step::Fetch,
            State::Fetching => {
                self.queue = Queue::InStep;
                Step::Refetch(self.ledger.position())
            }
        }
    }

    /// Whether to stop fetching now and free the queue. Each queued record pins the whole response
    /// that it came in, so a queue behind a stall grows far past its nominal size.
    pub fn take_shed(&mut self, now: Instant) -> bool {
        let patience = if self.trouble.retry_at().is_some() { SHED_FAILING } else { SHED_HANGING };
        let due = match (self.queue, &self.state) {
            (Queue::Spoiled, _) => true,
            (Queue::InStep, State::Sending(_) | State::Refused(..)) => {
                self.trouble.since().is_some_and(|since| now >= since + patience)
            }
            _ => false,
        };
        if due {
            self.queue = Queue::Shed;
        }
        due
    }

    fn commit_is_due(&self) -> bool {
        self.policy.commit_records.is_some_and(|most| self.ledger.unconfirmed_records() >= most)
    }

    fn reached_end(&self) -> bool {
        self.end.is_some_and(|end| self.ledger.has_reached(end))
    }

    /// The result of [`Step::FindEnd`].
    pub fn found_end(&mut self, oldest: Position, end: Position, now: Instant) {
        if self.state == State::FindingEnd {
            self.clear_trouble(now);
            self.ledger.default_to(oldest);
            self.end = Some(end);
            self.state = State::Fetching;
        }
    }

    /// A record came from the queue. `oldest` tells where the log now starts. Returns whether the
    /// record is in hand: one written after the end is left for the next run.
    pub fn fetched(
        &mut self,
        offset: Offset,
        oldest: impl FnOnce() -> Option<Position>,
        now: Instant,
    ) -> bool {
        self.caught_up(offset.at(), oldest, now);
        let take = self.state == State::Fetching && !self.doubting && !self.reached_end();
        if take {
            self.state = State::Sending(offset);
            self.trouble.begin(now);
        }
        take
    }

    /// The queue holds nothing below `position`. This is what carries the commit over the markers
    /// and aborted records at the end of a log.
    pub fn caught_up(
        &mut self,
        position: Position,
        oldest: impl FnOnce() -> Option<Position>,
        now: Instant,
    ) {
        if self.state != State::Fetching {
            return;
        }
        // A rebalance can make librdkafka fetch again a record that it has just handed over. So a
        // step back is believed only if a fetch from our own position leads to it again.
        self.doubting = !self.doubting && self.ledger.position().is_some_and(|at| position < at);
        if self.doubting {
            self.queue = Queue::Spoiled;
        } else {
            self.clear_trouble(now);
            self.notes.extend(self.ledger.arrive(position, oldest).map(Note::Jumped));
        }
    }

    /// [`Step::FindEnd`], [`Step::Fetch`], [`Step::Refetch`] or [`Step::Copy`] failed.
    pub fn failed(&mut self, failure: Failure, now: Instant, rng: &mut impl Rng) {
        match self.state {
            State::Over => return,
            State::Fetching => self.queue = Queue::Spoiled,
            State::Sending(_) => self.totals.retries += 1,
            State::FindingEnd | State::Refused(..) => {}
        }
        let (attempt, wait) = self.trouble.fail(&failure, self.policy.backoff, now, rng);
        let (task, at) = (self.task(), self.ledger.position());
        self.notes.push(Note::Failed { task, at, attempt, failure, wait });
    }

    /// The result of [`Step::Send`], or the refusal of a record that can't be made into an event.
    pub fn judged(&mut self, verdict: Verdict, now: Instant, rng: &mut impl Rng) {
        let State::Sending(offset) = self.state else { return };
        match verdict {
            Verdict::Accepted => {
                self.totals.accepted += 1;
                self.poison_run = None;
                self.settle(offset, now);
            }
            // A request that a stop cut short is no news.
            Verdict::Retry(_) if self.stopping => {}
            Verdict::Retry(failure) => self.failed(failure, now, rng),
            Verdict::Poison(why) => {
                self.trouble.restart_attempts();
                self.state = State::Refused(offset, why);
            }
        }
    }

    /// The record in hand is not to be sent.
    pub fn skipped(&mut self, now: Instant) {
        if let State::Sending(offset) = self.state {
            self.totals.skipped += 1;
            self.settle(offset, now);
        }
    }

    /// The record in hand has been logged, or the broker has acknowledged its copy.
    pub fn set_aside(&mut self, now: Instant) {
        let State::Refused(offset, _) = self.state else { return };
        self.totals.poison += 1;
        let (first, length) = self.poison_run.get_or_insert((offset, 0));
        *length += 1;
        if *length == SUSPECT_RUN {
            self.notes.push(Note::SuspectRun { first: *first });
        }
        self.settle(offset, now);
    }

    fn settle(&mut self, offset: Offset, now: Instant) {
        self.clear_trouble(now);
        self.ledger.settle(offset);
        self.state = State::Fetching;
    }

    fn clear_trouble(&mut self, now: Instant) {
        if let Some((failures, after)) = self.trouble.clear(now) {
            self.notes.push(Note::Recovered { at: self.ledger.position(), failures, after });
        }
    }

    fn task(&self) -> Task {
        match self.state {
            State::Sending(_) => Task::Send,
            State::Refused(..) => Task::Copy,
            State::Fetching if self.commit_is_due() => Task::Commit,
            _ => Task::Fetch,
        }
    }

    /// What should be committed, if the broker has not confirmed it yet.
    pub fn unconfirmed(&self) -> Option<Mark> {
        self.policy.commit_records.and(self.ledger.unconfirmed())
    }

    /// The broker confirmed `mark`. Returns whether the thread was waiting for that.
    pub fn confirm(&mut self, mark: Mark, now: Instant) -> bool {
        let waiting = self.task() == Task::Commit;
        self.ledger.confirm(mark);
        if waiting && !self.commit_is_due() {
            self.clear_trouble(now);
        }
        waiting
    }

    /// Start nothing new. What is in flight may still settle.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    /// Ignore whatever is still in flight. What has settled can still be committed.
    pub fn fence(&mut self) {
        self.state = State::Over;
    }

    /// The topic was made anew, so the position belongs to a log that is gone.
    pub fn log_replaced(&mut self) {
        if self.ledger.forget_old_log() {
            self.fence();
        }
    }

    /// The topic is known to be the same one.
    pub fn log_kept(&mut self) {
        self.ledger.keep_log();
    }

    pub fn is_over(&self) -> bool {
        self.state == State::Over
    }

    /// Whether all that existed at assignment is settled and committed.
    pub fn is_finished(&self) -> bool {
        self.state == State::Fetching && self.reached_end() && self.unconfirmed().is_none()
    }

    /// Whether Kafka has failed this partition without ever serving it.
    pub fn is_unreached(&self) -> bool {
        !self.ledger.has_read() && self.trouble.retry_at().is_some()
    }

    /// The stall to warn of, if a warning is due. Asked from outside the partition's thread, which
    /// may be inside a request that hangs.
    pub fn overdue(&mut self, now: Instant) -> Option<Stall> {
        if self.stopping || self.is_over() {
            return None;
        }
        self.trouble.overdue(self.task(), self.ledger.position(), self.policy.stall_warning, now)
    }

    pub fn position(&self) -> Option<Position> {
        self.ledger.position()
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes)
    }
}

#[cfg(test)]
mod tests;
