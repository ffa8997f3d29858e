//! One partition's states: what its thread does next, and how far it is safe to commit.
//!
//! The thread asks for a [`Step`], carries it out and reports the result. Its senders, the committer
//! and the coordinator use the same value under the same lock, so "start nothing new" is decided in
//! one place. One record at a time is only the case of a window of one.

mod eviction;
mod hold;
mod holding;
mod intake;
mod operating;
mod outcomes;
mod parts;
mod reloading;
mod retry;
mod skipping;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rangemap::RangeSet;

use super::checkpoint::{Checkpoint, LogIdentity, Replacement, Resume};
use super::ledger::{Jump, Ledger, Snapshot};
use super::orders::Skip;
use super::settings::{OnPoison, RouteSettings, Settings, Source, Speed};
use crate::backoff::Backoff;
use crate::event::Split;
use crate::record::{Mark, Offset, Position};
use crate::verdict::{Failure, Refusal};
use hold::{Hold, RefusalRun, Try};
use retry::{RetryState, Throttle};
use window::Window;

pub use hold::{Poison, RefusalRuns};
pub use operating::View;
pub use outcomes::Refused;
pub use retry::{Stall, Task};
pub use window::{Arrival, Order, Ticket, WINDOW_RECORDS};

/// How long a stop waits for a backoff to end, where that would close a gap.
const LAST_RETRY_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub backoff: Backoff,
    pub stall_warning: Duration,
    /// The most settled records that may await a commit. `None` where nothing is committed.
    pub commit_records: Option<u64>,
    pub concurrency: usize,
    pub order: Order,
    /// Whether a job waits for the rate limit before it begins.
    pub paced: bool,
    /// The refusal in a row at which the process halts.
    pub halt_at_refusal: Option<u64>,
    pub exit_at_end: bool,
    /// Whether there is a poison topic.
    pub copies: bool,
    /// Whether a poison copy commits its record's offset with it.
    pub exactly_once: bool,
    /// The most bytes of the log that are read only to get past them. A longer stretch takes a seek.
    pub seek_bytes: u64,
}

impl Policy {
    pub fn new(settings: &Settings, route: &RouteSettings) -> Self {
        Self {
            backoff: route.backoff,
            stall_warning: route.stall_warning,
            commit_records: matches!(settings.source, Source::Group { .. })
                .then_some(settings.commit_records),
            concurrency: route.speed.concurrency,
            order: match route.speed {
                Speed { concurrency: 1, .. } => Order::Partition,
                Speed { by_key: true, .. } => Order::Key,
                Speed { by_key: false, .. } => Order::None,
            },
            paced: route.speed.request_gap.is_some(),
            halt_at_refusal: if route.on_poison == OnPoison::Halt {
                Some(1)
            } else {
                route.max_consecutive_poison
            },
            exit_at_end: settings.exit_at_end,
            copies: route.poison_topic().is_some(),
            exactly_once: route.poison_exactly_once,
            seek_bytes: settings.buffer_memory as u64 / 8,
        }
    }

    /// The most records that may be unsettled.
    pub fn window_records(&self) -> usize {
        match self.concurrency {
            1 => 1,
            many => WINDOW_RECORDS.max(4 * many),
        }
    }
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
    /// Write a poison record's line, and report to [`PartitionState::logged`].
    Log(Poison<R>),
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
    /// A skip has refused it, and its line takes the place of the copy.
    pub discards: bool,
    /// This owner has tried it before.
    pub is_repeat: bool,
    /// There is a [`Progress`] for it.
    pub is_begun: bool,
}

/// The verdicts on a split record's parts. It outlasts an eviction and a hold.
#[derive(Clone, Debug)]
pub struct Progress {
    split: Split,
    accepted: RangeSet<u32>,
    /// In this try of the record.
    refused: RangeSet<u32>,
    first_refusal: Option<Refusal>,
    /// How many reloads there had been by then.
    refused_at: u64,
    /// The run in which a part was refused, which may end before the record does.
    refused_in: Option<Arc<RefusalRun>>,
}

pub type Splits = BTreeMap<Offset, Progress>;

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
    /// The topic's run has come to so many refusals, and the commit stays at `first`.
    Held {
        first: Offset,
        refusals: u64,
        failure: Failure,
    },
    /// A held run has ended.
    TryingAgain {
        from: Position,
        records: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub accepted: u64,
    pub filtered: u64,
    pub poison: u64,
    pub retries: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.filtered += other.filtered;
        self.poison += other.poison;
        self.retries += other.retries;
    }
}

/// How far a partition has come under `exitAtEnd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completion {
    Working,
    /// It is held, and has looked to its end in vain.
    HeldAtEnd,
    /// All is sent. Refused records may wait for [`PartitionState::discard_refused`], and a commit.
    AtEnd,
    /// All that existed at assignment is done and committed.
    Finished,
}

/// Whether the queue's next record is the one that the ledger expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Queue {
    InStep,
    /// A fetch failed, and librdkafka may have moved past what it could not read.
    Spoiled,
    Shed,
}

#[derive(Clone, Copy, Debug, Default)]
struct Validation {
    /// Of the record that called for it.
    epoch: Option<i32>,
    stepped_back: bool,
    /// The seek has been made, so what comes next is where it landed.
    sought: bool,
    /// An earlier seek has landed below the furthest record.
    fell_short: bool,
}

impl Validation {
    /// While nobody read it, the log may have been truncated and have grown back to the commit.
    /// The first record's epoch tells. If the end of the log comes first, only a seek can.
    fn at_start(ledger: &Ledger) -> Option<Self> {
        ledger.furthest().map(|_| Self::default())
    }
}

/// A pass back over the log, for evicted records.
#[derive(Debug, Default)]
struct Rewind {
    /// Where the queue stands, while that is below the next record to read.
    at: Option<Position>,
    /// Since a record last settled.
    count: u64,
    next_at: Option<Instant>,
}

impl Rewind {
    fn end_backoff(&mut self) {
        (self.count, self.next_at) = (0, None);
    }
}

/// `R` is whatever the threads need in order to send a record.
#[derive(Debug)]
pub struct PartitionState<R> {
    policy: Policy,
    ledger: Ledger,
    window: Window<R>,
    splits: Splits,
    throttle: Throttle,
    /// Handed out and not yet ended.
    jobs: usize,
    /// Those of the jobs that have begun a request or a copy.
    in_flight: usize,
    /// Refused records whose copies wait for their turn.
    parked: usize,
    /// Those of the jobs that only wait for a copy's acknowledgement, and take no slot.
    overlapped: usize,

    queue: Queue,
    rewind: Rewind,
    /// Of fetching and committing. Each record has its own.
    retry: RetryState,
    end: Option<Position>,
    validation: Option<Validation>,
    /// Fetching began afresh with no epoch, so the end of the log would not show a truncation.
    has_lost_epoch: bool,
    /// Leaders up to this epoch are known to continue the log.
    valid_epoch: Option<i32>,
    not_reading_since: Option<Instant>,
    admit_at: Option<Instant>,

    /// Unsettled records that have failed.
    failing: usize,
    failed_in_a_row: usize,
    refused_in_a_row: u64,
    /// Only under `commit-and-log`.
    hold: Option<Hold<R>>,
    told_at: Option<Instant>,
    warned_at: Option<Instant>,

    /// The first commit of this assignment that was given up on. It may land at any time.
    late_commit: Option<Checkpoint>,
    /// The committer has been hurried since it last confirmed anything.
    has_hurried: bool,
    paused: bool,
    skips: Vec<Skip>,
    /// When the status last called for a commit.
    published_at: Option<Instant>,
    /// A reload waits for the jobs that are out.
    awaits_reload: bool,
    /// How many it has taken.
    reloads: u64,
    stopping: bool,
    /// The lowest record that this owner will not settle. Sending above it saves no repeat.
    open_gap: Option<Ticket>,
    /// Nothing more happens here, and late results are ignored.
    over: bool,

    totals: Totals,
    notes: Vec<Note>,
}

impl<R: Clone> PartitionState<R> {
    pub fn new(policy: Policy, ledger: Ledger) -> Self {
        Self {
            policy,
            validation: Validation::at_start(&ledger),
            // Nothing is passed over on an offset map's word before a seek has validated its log.
            queue: if ledger.has_done_above() { Queue::Spoiled } else { Queue::InStep },
            ledger,
            window: Window::new(),
            splits: Splits::new(),
            throttle: Throttle::new(policy.concurrency),
            jobs: 0,
            in_flight: 0,
            parked: 0,
            overlapped: 0,
            rewind: Rewind::default(),
            retry: RetryState::default(),
            end: None,
            has_lost_epoch: false,
            valid_epoch: None,
            not_reading_since: None,
            admit_at: None,
            failing: 0,
            failed_in_a_row: 0,
            refused_in_a_row: 0,
            hold: None,
            told_at: None,
            warned_at: None,
            late_commit: None,
            has_hurried: false,
            paused: false,
            skips: Vec::new(),
            published_at: None,
            awaits_reload: false,
            reloads: 0,
            stopping: false,
            open_gap: None,
            over: false,
            totals: Totals::default(),
            notes: Vec::new(),
        }
    }

    /// Goes on with split records that were begun before this state was.
    pub fn resuming(self, splits: Splits) -> Self {
        Self { splits, ..self }
    }

    pub fn take_splits(&mut self) -> Splits {
        std::mem::take(&mut self.splits)
    }

    /// `claim` is [`InFlightPermits::claim`] for this partition.
    pub fn step(&mut self, now: Instant, claim: impl FnOnce(usize, bool) -> bool) -> Step<R> {
        if self.over {
            return Step::Exit;
        }
        self.follow_run(now);
        if let Some(poison) = self.next_to_log(now) {
            self.begin_to_log(now);
            return Step::Log(poison);
        }
        self.prepare_next(now);
        self.unpark(now);
        if self.has_stepped_back() && self.window.has_evicted() {
            // The log is followed back only once no record is in memory, and a record that is
            // behind an evicted one could never be sent first.
            self.window.evict(None, |_, _| true);
        }
        // One job at a time waits for the rate limit. Several would race for each turn, and a later
        // record that wins leaves a gap which a stop has no turns to fill.
        let one_waits = self.policy.paced && self.jobs > self.in_flight;
        let limit = if self.is_looking() { 1 } else { self.throttle.limit() };
        let used = self.slots_used();
        let has_slot = used < limit && !one_waits && (!self.awaits_reload || self.stopping);
        let next = self.window.next_ready(now).filter(|ticket| has_slot && self.may_start(*ticket));
        let permitted = claim(used.saturating_sub(1), next.is_some() && used > 0) || used == 0;
        let step = match next {
            Some(ticket) if permitted => Step::Start(self.hand_out(ticket)),
            None if self.copy_awaits_commit() => Step::AwaitCommit(self.window.next_retry()),
            None if has_slot && self.stopping => self.wind_down(),
            // One record in hand is enough to tell how old a paused backlog is.
            None if self.is_kept_by_pause() && !self.window.is_empty() => Step::Wait(None),
            None if has_slot => self.read_on(now, self.window.next_retry()),
            _ => Step::Wait(None),
        };
        self.not_reading_since = match step {
            Step::Fetch(_) | Step::Refetch(_) => None,
            _ => self.not_reading_since.or(Some(now)),
        };
        step
    }

    /// Applies a skip to the record that is next, and has a copy wait whose turn has not come.
    fn prepare_next(&mut self, now: Instant) {
        while (self.policy.exactly_once || !self.skips.is_empty())
            && let Some(ticket) = self.window.next_ready(now)
        {
            self.refuse_if_skipped(ticket);
            if !(self.window.entry(ticket).awaits_first_copy() && self.park(ticket)) {
                break;
            }
            self.window.take_ready();
        }
    }

    fn slots_used(&self) -> usize {
        self.jobs - self.overlapped
    }

    /// Whether a further job might start.
    pub fn has_free_slot(&self) -> bool {
        self.slots_used() < self.throttle.limit()
    }

    fn hand_out(&mut self, ticket: Ticket) -> Job<R> {
        self.window.take_ready();
        self.jobs += 1;
        let (is_skipped, discards) = (self.skip_of(ticket).is_some(), self.discards(ticket));
        let entry = self.window.entry(ticket);
        (entry.is_out, entry.is_discarding) = (true, discards);
        let record = entry.record().expect("an evicted record is never ready").clone();
        let (offset, has_failed) = (entry.offset, entry.retry.has_failed());
        // What could not be made into an event gets another chance after a reload.
        let is_stale = entry.refused_at != self.reloads && !self.policy.exactly_once && !is_skipped;
        if entry.refusal.take_if(|why| is_stale && why.status.is_none()).is_some() {
            self.refused_in_a_row = self.refused_in_a_row.saturating_sub(1);
        }
        let refusal = entry.refusal.clone();
        let is_repeat = has_failed || self.try_of(offset) != Try::First;
        let is_begun = self.splits.contains_key(&offset);
        Job { ticket, record, refusal, discards, is_repeat, is_begun }
    }

    /// Whether a request or a copy may start for this record. After a stop, that is only so where
    /// it closes a gap below a record that was sent, which the next owner would otherwise repeat.
    pub fn may_start(&self, ticket: Ticket) -> bool {
        let is_allowed = match self.skip_of(ticket) {
            Some(_) => self.window.get(ticket).is_some_and(|entry| entry.refusal.is_some()),
            None => !self.paused,
        };
        !self.over
            && is_allowed
            && !self.hold.as_ref().is_some_and(Hold::owes_second_tries)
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
            self.open_gap =
                too_late.map(|(_, ticket)| ticket).chain(self.window.lowest_evicted()).min();
        }
    }

    /// Ignore whatever is still in flight. What has settled can still be committed.
    pub fn fence(&mut self) {
        self.over = true;
    }

    pub fn is_over(&self) -> bool {
        self.over
    }

    pub fn commits(&self) -> bool {
        self.policy.commit_records.is_some()
    }

    /// Whether giving the partition up now would cost a repeat, or a mark.
    pub fn is_unconfirmed(&self) -> bool {
        self.commits() && self.ledger.is_unconfirmed()
    }

    /// What to commit. Nothing while a transaction may be open, whose commit it could undo.
    pub fn due(&self) -> Option<Snapshot> {
        self.policy.commit_records.filter(|_| !self.is_copying()).and_then(|_| self.ledger.due())
    }

    /// Whether to ask for a commit now, so that it is confirmed before `commitRecords` is reached.
    pub fn take_hurry(&mut self) -> bool {
        let is_halfway = |most| 2 * self.ledger.unconfirmed_records() >= most;
        self.policy.commit_records.is_some_and(is_halfway)
            && !std::mem::replace(&mut self.has_hurried, true)
    }

    /// The broker confirmed `snapshot`. Returns whether the thread may have been waiting for that.
    pub fn confirm(&mut self, snapshot: &Snapshot, now: Instant) -> bool {
        let (waiting, had_no_room) = (self.commit_is_due(), !self.ledger.can_map());
        self.ledger.confirm(snapshot);
        self.has_hurried = false;
        if waiting && !self.commit_is_due() && !self.retry.has_failed() {
            self.clear_retry(now);
        }
        waiting || self.window.parked_front().is_some() || (had_no_room && self.ledger.can_map())
    }

    /// The broker has no room for the commit's metadata.
    pub fn shed_metadata(&mut self) {
        self.ledger.shed_metadata();
    }

    /// Has the position committed once more, unless that could undo a transaction.
    pub fn doubt_commit(&mut self) {
        if !self.is_copying() {
            self.ledger.doubt();
        }
    }

    pub fn expect_late_commit(&mut self, snapshot: &Snapshot) {
        self.late_commit.get_or_insert_with(|| snapshot.checkpoint.clone());
    }

    /// Asks for one more commit, if a late one may have moved the offset back.
    pub fn prepare_handover(&mut self) {
        if !self.is_copying() {
            self.ledger.count_deferred();
        }
        let is_older = |late: Checkpoint| {
            Some(late.position) != self.ledger.position()
                || late.log != *self.ledger.log()
                || late.done != self.ledger.checkpoint(late.position).done
        };
        if self.late_commit.take().is_some_and(is_older) {
            self.doubt_commit();
        }
    }

    /// As [`PartitionState::doubt_commit`], but no stop or revoke waits for it.
    pub fn renew_commit(&mut self) {
        self.ledger.renew();
    }

    /// The commit that would leave the partition at `position`.
    pub fn checkpoint(&self, position: Position) -> Checkpoint {
        self.ledger.checkpoint(position)
    }

    pub fn mark_at(&self, offset: Offset) -> Option<Mark> {
        self.ledger.log().mark_at(offset)
    }

    pub fn log(&self) -> &LogIdentity {
        self.ledger.log()
    }

    /// Takes in what the cluster's ids say of this partition's log. If they show that it was
    /// replaced, the assignment is over, and its last commit tells the next owner.
    pub fn identify(&mut self, resume: &Resume) {
        match resume.replaced {
            None => self.ledger.identify(resume.log.clone()),
            Some(Replacement::NewTopic) => {
                self.ledger = Ledger::resume(resume, None);
                (self.window, self.splits) = (Window::new(), Splits::new());
                self.fence();
            }
            // Our offset means nothing there, and must not replace the one that was mirrored.
            Some(Replacement::NewCluster) => {
                self.policy.commit_records = None;
                self.fence();
            }
        }
    }

    /// Whether Kafka has failed this partition without ever serving it.
    pub fn is_unreached(&self) -> bool {
        !self.ledger.has_read() && self.retry.has_failed()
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
