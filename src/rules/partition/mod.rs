//! One partition's states: what its thread does next, and how far it is safe to commit.
//!
//! The thread asks for a [`Step`], carries it out and reports the result. Its senders, the committer
//! and the coordinator use the same value under the same lock, so "start nothing new" is decided in
//! one place. One record at a time is only the case of a window of one.

mod copying;
mod intake;
mod operating;
mod outcomes;
mod throttle;
mod trouble;
mod window;

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::ledger::{Jump, Ledger, Mark};
use super::verdict::{Failure, Refusal};
use crate::record::{Offset, Position};
use intake::Queue;
pub use intake::WINDOW_RECORDS;
pub use operating::View;
pub use outcomes::Refused;
use throttle::Throttle;
pub use trouble::{Stall, Task, Trouble};
use window::Window;
pub use window::{Arrival, Ticket};

/// How many poison records in a row suggest that the set-up is wrong, and not the records.
pub const SUSPECT_RUN: u64 = 100;

/// How long a stop waits for a backoff to end, where that would close a gap.
const LAST_RETRY_WITHIN: Duration = Duration::from_secs(1);

const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub backoff: Backoff,
    pub stall_warning: Duration,
    /// The most settled records that may await a commit. `None` where nothing is committed.
    pub commit_records: Option<u64>,
    pub concurrency: usize,
    /// Whether a job waits for the rate limit before it begins.
    pub paced: bool,
    /// The refusal in a row at which the process halts.
    pub halt_at_refusal: Option<u64>,
    pub exit_at_end: bool,
    /// Whether a poison copy commits its record's offset with it.
    pub exactly_once: bool,
}

/// What the partition's thread must do next. A wait ends at its time, or when anything changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<R> {
    /// Ask where the log starts and ends.
    FindEnd,
    /// Take the next thing from the queue, or wait for one.
    Fetch(Option<Instant>),
    /// Discard what is queued and fetch from here, or from the beginning.
    Refetch(Option<Position>),
    Start(Job<R>),
    /// Hurry the committer, and wait.
    AwaitCommit(Option<Instant>),
    Wait(Option<Instant>),
    Exit,
}

/// One attempt to settle a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job<R> {
    pub ticket: Ticket,
    pub record: R,
    /// With a refusal, only the copy to the poison topic is left to do.
    pub refusal: Option<Refusal>,
}

/// Something that the operator should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// It deserves a warning if `told`.
    Failed {
        task: Task,
        at: Option<Position>,
        attempt: u64,
        failure: Failure,
        wait: Duration,
        told: bool,
    },
    Recovered {
        at: Option<Position>,
        failures: u64,
        after: Duration,
    },
    Jumped(Jump),
    SuspectRun {
        first: Offset,
    },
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

/// `R` is whatever the threads need in order to send a record.
#[derive(Debug)]
pub struct Machine<R> {
    policy: Policy,
    ledger: Ledger,
    window: Window<R>,
    throttle: Throttle,
    /// Handed out and not yet ended.
    jobs: usize,
    /// Those of the jobs that have begun a request or a copy.
    in_flight: usize,
    /// Refused records whose copies wait for their turn.
    parked: usize,

    queue: Queue,
    /// Of fetching and committing. Each record has its own.
    trouble: Trouble,
    end: Option<Position>,
    /// The log seemed to go back, and is being asked again.
    doubting: bool,
    not_reading_since: Option<Instant>,
    admit_at: Option<Instant>,

    /// Unsettled records that have failed.
    failing: usize,
    failed_in_a_row: usize,
    refused_in_a_row: u64,
    /// The lowest offset and the length of the current run of poison records.
    poison_run: Option<(Offset, u64)>,
    told_at: Option<Instant>,
    warned_at: Option<Instant>,

    paused: bool,
    stopping: bool,
    /// The lowest record that this owner will not settle. Sending above it saves no repeat.
    open_gap: Option<Ticket>,
    /// Nothing more happens here, and late results are ignored.
    over: bool,

    totals: Totals,
    notes: Vec<Note>,
}

impl<R: Clone> Machine<R> {
    pub fn new(policy: Policy, ledger: Ledger) -> Self {
        Self {
            policy,
            ledger,
            window: Window::new(),
            throttle: Throttle::new(policy.concurrency),
            jobs: 0,
            in_flight: 0,
            parked: 0,
            queue: Queue::InStep,
            trouble: Trouble::default(),
            end: None,
            doubting: false,
            not_reading_since: None,
            admit_at: None,
            failing: 0,
            failed_in_a_row: 0,
            refused_in_a_row: 0,
            poison_run: None,
            told_at: None,
            warned_at: None,
            paused: false,
            stopping: false,
            open_gap: None,
            over: false,
            totals: Totals::default(),
            notes: Vec::new(),
        }
    }

    /// `claim` is [`Seats::claim`](super::sharing::Seats::claim) for this partition.
    pub fn step(&mut self, now: Instant, claim: impl FnOnce(usize, bool) -> bool) -> Step<R> {
        if self.over {
            return Step::Exit;
        }
        self.unpark(now);
        // One job at a time waits for the rate limit. Several would race for each turn, and a later
        // record that wins leaves a gap which a stop has no turns to fill.
        let one_waits = self.policy.paced && self.jobs > self.in_flight;
        let has_slot = self.jobs < self.throttle.limit() && !one_waits;
        let next = self.window.next_ready(now).filter(|ticket| has_slot && self.may_start(*ticket));
        let seated =
            claim(self.jobs.saturating_sub(1), next.is_some() && self.jobs > 0) || self.jobs == 0;
        let step = match next {
            Some(ticket) if seated => Step::Start(self.hand_out(ticket)),
            None if self.copy_awaits_commit() => Step::AwaitCommit(self.window.next_retry()),
            None if has_slot && self.stopping => self.wind_down(),
            // One record in hand is enough to tell how old a paused backlog is.
            None if self.paused && !self.window.is_empty() => Step::Wait(None),
            None if has_slot => self.read_on(now, self.window.next_retry()),
            _ => Step::Wait(None),
        };
        self.not_reading_since = match step {
            Step::Fetch(_) | Step::Refetch(_) => None,
            _ => self.not_reading_since.or(Some(now)),
        };
        step
    }

    fn hand_out(&mut self, ticket: Ticket) -> Job<R> {
        self.window.take_ready();
        self.jobs += 1;
        let entry = self.window.entry(ticket);
        let record = entry.record.clone().expect("a settled record is never ready");
        Job { ticket, record, refusal: entry.refusal.clone() }
    }

    /// Whether a request or a copy may start for this record. After a stop, that is only so where
    /// it closes a gap below a record that was sent, which the next owner would otherwise repeat.
    pub fn may_start(&self, ticket: Ticket) -> bool {
        !self.over
            && !self.paused
            && (!self.stopping || self.fill_below().is_some_and(|bound| ticket < bound))
    }

    fn fill_below(&self) -> Option<Ticket> {
        self.window.highest_sent().map(|sent| self.open_gap.map_or(sent, |gap| gap.min(sent)))
    }

    fn wind_down(&self) -> Step<R> {
        let bound = self.fill_below();
        let gaps = self.window.resting().filter(|(_, ticket)| Some(*ticket) < bound);
        match gaps.map(|(at, _)| at).min() {
            None if self.jobs == 0 => Step::Exit,
            retry_at => Step::Wait(retry_at),
        }
    }

    fn leave_open(&mut self, ticket: Ticket) {
        self.open_gap = Some(self.open_gap.map_or(ticket, |gap| gap.min(ticket)));
    }

    /// Start nothing new. What is in flight may still settle.
    pub fn stop(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.stopping, true) {
            let too_late = self.window.resting().filter(|(at, _)| *at > now + LAST_RETRY_WITHIN);
            self.open_gap = too_late.map(|(_, ticket)| ticket).min();
        }
    }

    /// Ignore whatever is still in flight. What has settled can still be committed.
    pub fn fence(&mut self) {
        self.over = true;
    }

    pub fn is_over(&self) -> bool {
        self.over
    }

    /// What should be committed, if the broker has not confirmed it yet.
    pub fn unconfirmed(&self) -> Option<Mark> {
        self.policy.commit_records.and(self.ledger.unconfirmed())
    }

    /// The broker confirmed `mark`. Returns whether the thread may have been waiting for that.
    pub fn confirm(&mut self, mark: Mark, now: Instant) -> bool {
        let waiting = self.commit_is_due();
        self.ledger.confirm(mark);
        if waiting && !self.commit_is_due() && !self.trouble.has_failed() {
            self.clear_trouble(now);
        }
        waiting || self.window.parked_front().is_some()
    }

    /// Has the position committed once more, unless that could undo a transaction.
    pub fn doubt_commit(&mut self) {
        if !self.is_copying() {
            self.ledger.doubt();
        }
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

    /// Whether all that existed at assignment is settled and committed.
    pub fn is_finished(&self) -> bool {
        !self.over && self.reached_end() && self.window.is_empty() && self.unconfirmed().is_none()
    }

    /// Whether Kafka has failed this partition without ever serving it.
    pub fn is_unreached(&self) -> bool {
        !self.ledger.has_read() && self.trouble.has_failed()
    }

    /// The stall to warn of, if a warning is due. Asked from outside the partition's thread, which
    /// may be inside a request that hangs.
    pub fn overdue(&mut self, now: Instant) -> Option<Stall> {
        let warned = self.warned_at.is_some_and(|at| now < at + WARN_EVERY);
        if self.stopping || self.paused || self.over || (warned && self.failing > 1) {
            return None;
        }
        let (at, after) = (self.ledger.position(), self.policy.stall_warning);
        let own = self.own_task();
        let front = self.window.front();
        let stall = front.and_then(|entry| entry.trouble.overdue(entry.task(), at, after, now));
        let stall =
            stall.or_else(|| self.trouble.overdue(own, self.ledger.next_to_read(), after, now))?;
        self.warned_at = Some(now);
        Some(stall)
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
