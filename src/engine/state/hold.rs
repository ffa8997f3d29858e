//! What a partition remembers of its refused records under `commit-and-log`, the one policy that
//! discards. `holding` has what it does about them, and `docs/delivery.md` the rules.
//!
//! A refused record leaves the window at once, and the commit stays at it:
//!
//! - In a short run it waits in `undecided`, and is logged when the run ends or goes quiet.
//! - In a held run only the first is kept. The rest are read again when the run ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::retry::RetryState;
use crate::record::{Offset, Position};
use crate::runtime::lock;
use crate::verdict::{Failure, Refusal};

/// How long a short run waits for an accept when there is nothing to send.
const QUIET_TIMEOUT: Duration = Duration::from_secs(5);

/// A refused record, with all that its log line needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Poison<R> {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: Option<i32>,
    pub record: R,
    pub why: Refusal,
    /// Its line was written before its second try.
    pub is_logged: bool,
}

/// This partition's part in a run.
#[derive(Debug)]
pub(super) struct Part {
    pub run: Arc<RefusalRun>,
    /// It may have been logged and committed already.
    pub first: Offset,
    pub refusals: u64,
    pub last_answer: Instant,
}

/// A partition in a held run. In each round it waits, sends its first record again, and looks on.
#[derive(Debug)]
pub(super) struct Held<R> {
    pub first: Poison<R>,
    /// How many further records the next round tries.
    pub reach: u64,
    /// Refusals until the round is over, or `None` between rounds.
    pub left: Option<u64>,
    /// The backoff after this round.
    pub wait: Duration,
    /// The last round came to the end of the log.
    pub at_end: bool,
    /// The round is over by then, even if the fetch brings nothing.
    pub ends_by: Instant,
    /// No accepted record was sent again since the last accept.
    pub may_resend: bool,
}

#[derive(Debug)]
pub(super) struct Hold<R> {
    pub runs: Arc<RefusalRuns>,
    pub part: Option<Part>,
    pub undecided: BTreeMap<Offset, Poison<R>>,
    pub to_log: BTreeMap<Offset, Poison<R>>,
    pub held: Option<Held<R>>,
    /// Refused records that are not known to be poison.
    pub waiting: u64,
    /// From the hold until the second tries are over.
    pub retry: RetryState,
    pub log_retry: RetryState,
    /// The first held record has been filtered out or skipped, so it can no longer stand for the rest.
    pub is_outdated: bool,

    // The exceptions among the offsets that may be read again. A run has at most a window of each.
    pub accepted: BTreeSet<Offset>,
    pub logged: BTreeSet<Offset>,
    pub untried: BTreeSet<Offset>,

    // Each lies at or below the one before it.
    pub tried_below: Option<Position>,
    pub second_below: Option<Position>,
    pub last_below: Option<Position>,
    /// How far the second tries have been refused.
    pub refused_twice_below: Option<Position>,
}

impl<R: Clone> Hold<R> {
    pub fn new(runs: Arc<RefusalRuns>) -> Self {
        Self {
            runs,
            part: None,
            undecided: BTreeMap::new(),
            to_log: BTreeMap::new(),
            held: None,
            waiting: 0,
            retry: RetryState::default(),
            log_retry: RetryState::default(),
            is_outdated: false,
            accepted: BTreeSet::new(),
            logged: BTreeSet::new(),
            untried: BTreeSet::new(),
            tried_below: None,
            second_below: None,
            last_below: None,
            refused_twice_below: None,
        }
    }

    pub fn try_of(&self, offset: Offset) -> Try {
        match Some(offset.at()) {
            at if at >= self.tried_below || self.untried.contains(&offset) => Try::First,
            at if at < self.last_below => Try::Last,
            at if at < self.second_below => Try::Second,
            _ => Try::Probe,
        }
    }

    /// The lowest refused record that is not done.
    pub fn lowest(&self) -> Option<Position> {
        let held = self.held.as_ref().map(|held| &held.first.offset);
        let lowest = [held, self.undecided.keys().next(), self.to_log.keys().next()];
        lowest.into_iter().flatten().min().map(|offset| offset.at())
    }

    /// Whether a held run has ended, so that nothing may be sent before its records.
    pub fn owes_second_tries(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.run.has_ended() && part.run.is_held())
    }

    /// Whether another partition has changed the run since this one last looked.
    pub fn is_behind_its_run(&self) -> bool {
        self.part.as_ref().is_some_and(|part| {
            part.run.has_ended() || (part.run.is_held() && !self.undecided.is_empty())
        })
    }

    /// When a short run's records are logged, if nothing more is sent.
    pub fn quiet_at(&self) -> Option<Instant> {
        let part = self.part.as_ref().filter(|_| !self.undecided.is_empty())?;
        Some(part.last_answer + QUIET_TIMEOUT)
    }

    /// The records of a short run are poison.
    pub fn discard(&mut self) {
        if self.part.as_ref().is_none_or(|part| !part.run.is_held()) {
            self.to_log.append(&mut self.undecided);
        }
    }

    /// Keeps only the first of the undecided records. Returns whether the hold begins with this.
    pub fn keep_first(&mut self, wait: Duration, now: Instant) -> bool {
        let Some((_, first)) = std::mem::take(&mut self.undecided).pop_first() else {
            return false;
        };
        if let Some(held) = &mut self.held {
            if first.offset < held.first.offset {
                held.first = first;
            }
            return false;
        }
        self.retry.restart_attempts();
        self.retry.fail_for(&held_up_by(&first.why), wait, now);
        let reach = self.runs.hold_after().unwrap_or(1);
        self.held = Some(Held {
            first,
            reach,
            left: None,
            wait,
            at_end: false,
            ends_by: now,
            may_resend: true,
        });
        true
    }

    /// Whatever was tried from `at` on is only a probe, if it is sent again before the run ends.
    pub fn end_second_tries_at(&mut self, at: Option<Position>) {
        (self.second_below, self.last_below) = (self.second_below.min(at), self.last_below.min(at));
    }

    /// When the partition must look at its refusals again, even if nothing arrives.
    pub fn next_look(&self) -> Option<Instant> {
        let round = self.held.as_ref().filter(|held| held.left.is_some());
        round.map(|held| held.ends_by).or(self.quiet_at())
    }

    /// The log no longer has the records from `at` on.
    pub fn forget_from(&mut self, at: Position) {
        let gone = Offset(at.0);
        self.part.take_if(|part| part.first >= gone);
        self.held.take_if(|held| held.first.offset >= gone);
        for records in [&mut self.undecided, &mut self.to_log] {
            records.retain(|offset, _| *offset < gone);
        }
        for offsets in [&mut self.accepted, &mut self.logged, &mut self.untried] {
            offsets.retain(|offset| *offset < gone);
        }
        for below in [
            &mut self.tried_below,
            &mut self.second_below,
            &mut self.last_below,
            &mut self.refused_twice_below,
        ] {
            *below = (*below).min(Some(at));
        }
    }

    /// Nothing below `position` will be read again, unless it is in the run. Returns the lowest
    /// that may be.
    pub fn forget_below(&mut self, position: Position) -> Position {
        let first = self.part.as_ref().map(|part| part.first.at());
        let needed = first.map_or(position, |first| first.min(position));
        for offsets in [&mut self.accepted, &mut self.logged, &mut self.untried] {
            while offsets.first().is_some_and(|offset| offset.at() < needed) {
                offsets.pop_first();
            }
        }
        needed
    }
}

/// A held run, as a stall shows it.
pub(super) fn held_up_by(why: &Refusal) -> Failure {
    let check = match why.status {
        Some(_) => "check Duraton's latest deploy, --url and the shape of the events",
        None => "check --value-format, and any filters, transforms and templates",
    };
    Failure {
        status: why.status,
        cause: why.reason.clone(),
        remedy: Some(format!(
            "the refused records are held until one of this topic is accepted: {check}; if they \
             really are bad, --poison-topic keeps them and goes on"
        )),
        ..Failure::default()
    }
}

/// One topic's refusals in a row, which all of its partitions in this process count together. A
/// request on a healthy topic takes no lock here.
#[derive(Debug)]
pub struct RefusalRuns {
    hold_after: Option<u64>,
    any_open: AtomicBool,
    open: Mutex<Option<Open>>,
}

/// A partition keeps the run that it had refusals in, and so learns how it ended.
#[derive(Debug, Default)]
pub struct RefusalRun {
    length: AtomicU64,
    held: AtomicBool,
    ended: AtomicBool,
    confirmed: AtomicBool,
}

/// What a record has been through when it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Try {
    First,
    /// It is sent again to see whether the run goes on.
    Probe,
    /// Its run was held, and has ended.
    Second,
    /// It was refused at its second try, and accepts have followed. Only its offset is remembered,
    /// so one more request gives its line a reason, or saves it if the second try met the end of an
    /// outage.
    Last,
}

/// The run that has not ended, and what it has shown so far.
#[derive(Debug, Default)]
struct Open {
    run: Arc<RefusalRun>,
    has_second_tries: bool,
    /// A new record was refused too, or a refused one accepted: the endpoint may be flapping.
    may_flap: bool,
    /// A record was accepted, and none has been refused since but as a probe.
    has_accept: bool,
}

impl RefusalRuns {
    pub fn new(hold_after: Option<u64>) -> Self {
        Self { hold_after, any_open: AtomicBool::new(false), open: Mutex::default() }
    }

    pub fn hold_after(&self) -> Option<u64> {
        self.hold_after
    }

    /// The run that a request starts in, if it starts now.
    pub fn open(&self) -> Option<Arc<RefusalRun>> {
        self.any_open
            .load(SeqCst)
            .then(|| lock(&self.open).as_ref().map(|open| open.run.clone()))?
    }

    /// Only a request that started in a run ends it. An earlier one says nothing of the time since.
    ///
    /// The end of a held run of second tries discards them. Where the endpoint may be flapping, that
    /// takes two accepts in a row.
    pub fn accepted(&self, started_in: &Arc<RefusalRun>, this_try: Try, is_first_held: bool) {
        let mut slot = lock(&self.open);
        let Some(open) = slot.as_mut().filter(|open| Arc::ptr_eq(&open.run, started_in)) else {
            return;
        };
        // If the first is no poison, those that were refused with it were not shown to be.
        if open.has_second_tries && open.run.is_held() && !is_first_held {
            open.may_flap |= this_try != Try::First;
            if open.may_flap && !std::mem::replace(&mut open.has_accept, true) {
                return;
            }
            open.run.confirmed.store(true, SeqCst);
        }
        open.run.ended.store(true, SeqCst);
        self.any_open.store(false, SeqCst);
        *slot = None;
    }

    /// Counts a refusal, and returns its run.
    pub fn refused(&self, started_in: Option<Arc<RefusalRun>>, this_try: Try) -> Arc<RefusalRun> {
        let mut open = lock(&self.open);
        // The last refusal of an outage can come in after the first accept.
        if let Some(outage) = started_in.filter(|run| run.is_held() && run.has_ended()) {
            return outage;
        }
        let open = open.get_or_insert_default();
        open.has_second_tries |= this_try == Try::Second;
        open.may_flap |= this_try == Try::First;
        open.has_accept &= this_try == Try::Probe;
        let run = &open.run;
        self.any_open.store(true, SeqCst);
        let length = run.length.fetch_add(1, SeqCst) + 1;
        if self.hold_after.is_some_and(|most| length >= most) {
            run.hold();
        }
        run.clone()
    }
}

impl RefusalRun {
    pub fn length(&self) -> u64 {
        self.length.load(SeqCst)
    }

    /// From here on none of its records is discarded without a second try.
    pub fn hold(&self) {
        self.held.store(true, SeqCst);
    }

    pub fn is_held(&self) -> bool {
        self.held.load(SeqCst)
    }

    /// Whether its end shows that the records refused at their second tries are poison.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed.load(SeqCst)
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }
}
