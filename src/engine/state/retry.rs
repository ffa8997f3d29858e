//! After a failure: when to try again and when to say so, and how many requests may be in flight.

use std::time::{Duration, Instant};

use rand::Rng;

use crate::backoff::Backoff;
use crate::record::Position;
use crate::verdict::Failure;

/// How often a stall is warned of.
pub const WARN_EVERY: Duration = Duration::from_secs(60);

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
pub struct RetryState {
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

impl RetryState {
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

#[derive(Debug)]
pub(super) struct Throttle {
    most: usize,
    limit: usize,
    accepts: usize,
    cut_at: Option<Instant>,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        Self { most, limit: most, accepts: 0, cut_at: None }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Requests that were already out at the last cut say nothing of the limit after it.
    pub fn overloaded(&mut self, request_began: Instant, now: Instant) {
        if self.cut_at.is_none_or(|cut| request_began >= cut) {
            (self.limit, self.accepts, self.cut_at) = ((self.limit / 2).max(1), 0, Some(now));
        }
    }

    pub fn accepted(&mut self) {
        self.accepts += 1;
        if self.accepts >= self.limit {
            (self.limit, self.accepts) = ((self.limit + 1).min(self.most), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_burst_of_overload_cuts_once_and_each_round_of_accepts_adds_one() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let mut throttle = Throttle::new(8);
        let cuts = [(0, 10), (1, 11), (10, 20), (20, 30), (30, 40)].map(|(began, failed)| {
            throttle.overloaded(at(began), at(failed));
            throttle.limit()
        });
        assert_eq!(cuts, [4, 4, 2, 1, 1]);
        let limits: Vec<_> = (0..40).map(|_| (throttle.accepted(), throttle.limit()).1).collect();
        assert_eq!((&limits[..7], limits[39]), (&[2, 2, 3, 3, 3, 4, 4][..], 8));
    }
}
