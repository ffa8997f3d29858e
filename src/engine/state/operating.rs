//! What an operator can see of a partition, and do to it.

use std::time::{Duration, Instant};

use super::retry::WARN_EVERY;
use super::{PartitionState, Stall, Task, Totals};
use crate::engine::owner_status::OwnerStatus;
use crate::record::{Offset, Position};

/// How often a stall is committed only to bring its counts up to date.
const PUBLISH_STALL_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct View {
    pub position: Option<Position>,
    pub next_to_read: Option<Position>,
    pub committed: Option<Position>,
    /// The oldest unsettled record, with its timestamp.
    pub oldest: Option<(Offset, i64)>,
    pub mean_record_bytes: u64,
    pub in_flight: usize,
    pub totals: Totals,
    pub paused: bool,
    /// Refused records that wait for their second try.
    pub held: u64,
    /// What has failed, or has gone unanswered for `stallWarning`.
    pub hold_up: Option<Stall>,
}

impl<R: Clone> PartitionState<R> {
    pub fn view(&mut self, now: Instant) -> View {
        let (position, after) = (self.ledger.position(), self.policy.stall_warning);
        let counts = |stall: &Stall| stall.last.is_some() || stall.lasted >= after;
        let of_record = self.window.front().and_then(|entry| {
            entry.retry.describe(entry.task(), Some(entry.offset.at()), now).filter(counts)
        });
        let own =
            || self.retry.describe(self.own_task(), self.ledger.next_to_read(), now).filter(counts);
        let hold = self.hold.as_ref();
        let of_log = || hold?.log_retry.describe(Task::Log, position, now).filter(counts);
        let of_hold = hold.and_then(|hold| hold.retry.describe(Task::Send, position, now));
        let first_held = hold.and_then(|hold| hold.held.as_ref()).map(|held| &held.first);
        let front = self.window.entries().next().map(|entry| (entry.offset, entry.timestamp));
        View {
            held: hold.filter(|_| of_hold.is_some()).map_or(0, |hold| hold.waiting),
            position,
            next_to_read: self.ledger.next_to_read(),
            committed: self.ledger.confirmed(),
            hold_up: of_log().or(of_record).or_else(own).or(of_hold),
            oldest: first_held.map(|first| (first.offset, first.timestamp)).or(front),
            mean_record_bytes: self.window.mean_record_bytes(),
            in_flight: self.in_flight - self.overlapped,
            totals: self.totals,
            paused: self.paused,
        }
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
        let stall = front.and_then(|entry| {
            entry.retry.overdue(entry.task(), Some(entry.offset.at()), after, now)
        });
        let stall =
            stall.or_else(|| self.retry.overdue(own, self.ledger.next_to_read(), after, now));
        let stall = stall.or_else(|| {
            let hold = self.hold.as_mut()?;
            let of_log = hold.log_retry.overdue(Task::Log, at, after, now);
            of_log.or_else(|| {
                hold.held.as_ref().and_then(|_| hold.retry.overdue(Task::Send, at, after, now))
            })
        })?;
        self.warned_at = Some(now);
        Some(stall)
    }

    /// What the partition is waiting for, when it is not a record's turn.
    pub(super) fn own_task(&self) -> Task {
        if self.commit_is_due() { Task::Commit } else { Task::Fetch }
    }

    /// While it is paused, no request or copy starts. Returns whether that is a change.
    pub fn set_paused(&mut self, paused: bool) -> bool {
        std::mem::replace(&mut self.paused, paused) != paused
    }

    /// Puts the status into the commits, and returns whether one is due for it. A pause counts as
    /// carried out only once no request is in flight.
    pub fn publish(&mut self, mut status: OwnerStatus, now: Instant) -> bool {
        let old = self.ledger.status();
        if self.paused && self.in_flight > self.overlapped {
            status.orders = status.orders.map(|_| old.and_then(|it| it.orders).unwrap_or_default());
        }
        let is_old = self.published_at.is_none_or(|at| now >= at + PUBLISH_STALL_EVERY);
        let is_news =
            old.is_some_and(|old| status.is_news_after(&old)) || (status.stuck.is_some() && is_old);
        if is_news {
            self.published_at = Some(now);
        }
        self.ledger.publish(status, is_news && self.commits());
        is_news
    }

    pub fn end_backoffs(&mut self, now: Instant) {
        self.admit_at = None;
        self.retry.move_retry(now);
        self.rewind.end_backoff();
        self.window.end_rests(now);
        if let Some(hold) = &mut self.hold {
            hold.retry.move_retry(now);
            hold.log_retry.move_retry(now);
        }
    }
}
