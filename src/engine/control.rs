//! What a member knows of its group's orders, and what it does while it can't read them.

use std::collections::BTreeSet;
use std::time::Instant;

use super::orders::{Orders, Skip};
use super::owner_status::{OrdersRead, PausedFor};
use super::ports::Checkpoints;
use crate::record::Partition;
use crate::telemetry::Signature;

/// The outcome of one look at the control topic.
pub enum Look {
    /// With the orders, unless they are as they were.
    Read(OrdersRead, Option<Orders>),
    Absent,
    /// Kafka says so whether or not the topic exists.
    Denied,
    /// It exists, and can't be read.
    Unreadable(String),
    Unanswered(String),
}

#[derive(Default)]
pub struct Control {
    orders: Orders,
    read: Option<OrdersRead>,
    /// It has once known for sure what the orders were, if only that there were none.
    has_known: bool,
    /// The last answer was [`Look::Denied`].
    is_denied: bool,
    /// A commit says that some member has seen orders.
    were_seen: bool,
    /// Their last owner had paused them on an order, and the orders have not been read since.
    inherited: BTreeSet<Partition>,
    /// Why the last look failed, and whether the topic is known to exist.
    failure: Option<(String, bool)>,
    blind_since: Option<Instant>,
}

impl Control {
    /// Takes in what the commits of a new assignment say.
    pub fn inherit(&mut self, assigned: &[Partition], commits: &Checkpoints, now: Instant) {
        let status = |partition| commits.get(partition)?.status;
        self.were_seen |= commits.keys().filter_map(status).any(|it| it.orders.is_some());
        for partition in assigned {
            match status(partition).and_then(|it| it.paused) {
                Some(PausedFor::Group) => self.inherited.insert(partition.clone()),
                _ => self.inherited.remove(partition),
            };
        }
        self.judge(now);
    }

    pub fn inherited(&self) -> BTreeSet<Partition> {
        self.inherited.clone()
    }

    /// `inherited` is from before the look began.
    pub fn take(&mut self, look: Look, inherited: &BTreeSet<Partition>, now: Instant) {
        if !matches!(look, Look::Unanswered(_)) {
            self.is_denied = matches!(look, Look::Denied);
        }
        self.has_known |= matches!(look, Look::Read(..) | Look::Absent);
        self.failure = match look {
            Look::Read(read, changed) => {
                changed.into_iter().for_each(|orders| self.orders = orders);
                self.inherited.retain(|partition| !inherited.contains(partition));
                (self.read, self.were_seen) = (Some(read), true);
                None
            }
            Look::Absent => {
                Some(("it does not exist; the next order makes it again".into(), false))
            }
            Look::Denied => Some(("this user is not authorized; grant it Read".into(), false)),
            Look::Unreadable(why) => Some((why, true)),
            Look::Unanswered(why) => Some((why, false)),
        };
        self.judge(now);
    }

    fn judge(&mut self, now: Instant) {
        let is_blind = !self.has_known && (self.were_seen || !self.is_denied);
        self.blind_since = is_blind.then(|| self.blind_since.unwrap_or(now));
    }

    /// Since when it has sent nothing, because there may be a pause that it has never read.
    pub fn blind_since(&self) -> Option<Instant> {
        self.blind_since
    }

    /// Why the orders can't be read, where there are any.
    pub fn problem(&self) -> Option<&str> {
        let (why, exists) = self.failure.as_ref()?;
        (*exists || self.were_seen).then_some(why)
    }

    pub fn last_failure(&self) -> Option<&str> {
        self.failure.as_ref().map(|(why, _)| why.as_str())
    }

    pub fn is_denied(&self) -> bool {
        self.is_denied
    }

    pub fn pause_of(&self, partition: &Partition) -> Option<Signature> {
        let inherited = || self.inherited.contains(partition).then(Signature::default);
        self.orders.pauses.of(partition).cloned().or_else(inherited)
    }

    pub fn skips(&self, partition: &Partition) -> &[Skip] {
        self.orders.skips(partition)
    }

    /// For the commits. The default says only that there are orders.
    pub fn read(&self) -> Option<OrdersRead> {
        self.read.or(self.were_seen.then(OrdersRead::default))
    }
}
