//! How long a partition has been held up, when it may try again, and when to say so.

use std::time::{Duration, Instant};

use rand::Rng;

use super::WARN_EVERY;
use crate::record::Position;
use crate::rules::backoff::Backoff;
use crate::rules::verdict::Failure;

/// What a partition is trying to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Fetch,
    Send,
    Copy,
    Commit,
    Log,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub task: Task,
    /// The oldest unsettled record.
    pub at: Option<Position>,
    pub lasted: Duration,
    /// Counts one that is still unanswered.
    pub attempts: u64,
    /// `None` while the first attempt hangs.
    pub last: Option<Failure>,
    /// `None` while an attempt is under way.
    pub retry_at: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Trouble {
    since: Option<Instant>,
    /// Failures of the current task, which size the backoff window.
    attempts: u64,
    /// Failures since `since`.
    failures: u64,
    last: Option<(Failure, Instant)>,
    warned: Option<Instant>,
    /// The operator has heard of it, and should hear of its end.
    told: bool,
}

impl Trouble {
    /// Starts the clock, unless it is running.
    pub fn begin(&mut self, now: Instant) {
        self.since.get_or_insert(now);
    }

    /// Stops the clock of what has not failed: to wait for one's turn is no stall.
    pub fn stand_by(&mut self) {
        self.since.take_if(|_| self.failures == 0 && !self.told);
    }

    pub fn since(&self) -> Option<Instant> {
        self.since
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Returns `tell`, and remembers it.
    pub fn tell_if(&mut self, tell: bool) -> bool {
        self.told |= tell;
        tell
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.last.as_ref().map(|(_, at)| *at)
    }

    pub fn move_retry(&mut self, to: Instant) {
        self.last.iter_mut().for_each(|(_, at)| *at = to);
    }

    /// Returns the attempt's number and the wait before the next.
    pub fn fail(
        &mut self,
        failure: &Failure,
        backoff: Backoff,
        now: Instant,
        rng: &mut impl Rng,
    ) -> (u64, Duration) {
        let wait = backoff.wait(self.attempts + 1, failure.retry_after, rng);
        self.fail_for(failure, wait, now);
        (self.attempts, wait)
    }

    pub fn fail_for(&mut self, failure: &Failure, wait: Duration, now: Instant) {
        self.begin(now);
        self.attempts += 1;
        self.failures += 1;
        self.last = Some((failure.clone(), now + wait));
    }

    /// The record moves on to another task, but is no less unsettled: the clock runs on.
    pub fn restart_attempts(&mut self) {
        self.attempts = 0;
        self.last = None;
    }

    /// Ends the hold-up. Returns its failures and length if the operator had been told of it.
    pub fn clear(&mut self, now: Instant) -> Option<(u64, Duration)> {
        let over = std::mem::take(self);
        over.since.filter(|_| over.told).map(|since| (over.failures, now.duration_since(since)))
    }

    pub fn overdue(
        &mut self,
        task: Task,
        at: Option<Position>,
        warn_after: Duration,
        now: Instant,
    ) -> Option<Stall> {
        let since = self.since?;
        if now < self.warned.map_or(since + warn_after, |warned| warned + WARN_EVERY) {
            return None;
        }
        (self.warned, self.told) = (Some(now), true);
        self.describe(task, at, now)
    }

    pub fn describe(&self, task: Task, at: Option<Position>, now: Instant) -> Option<Stall> {
        let (since, retry_at) = (self.since?, self.retry_at().filter(|at| now < *at));
        Some(Stall {
            task,
            at,
            lasted: now.duration_since(since),
            attempts: self.attempts + u64::from(retry_at.is_none()),
            retry_at,
            last: self.last.as_ref().map(|(failure, _)| failure.clone()),
        })
    }
}
