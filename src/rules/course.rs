//! The coordinator's decisions, for the life of one Kafka client: how it answers the group, and how
//! it ends. The group waits for each answer, and the coordinator goes on turning meanwhile.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::crew::{self, Crew};
use super::ending::Ending;
use super::release::Release;
use crate::record::Partition;

/// While an assignment is unanswered, librdkafka fetches nothing, changes no subscription and does
/// not notice an eviction. After this long a new client is the way out.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(15);

/// How often the coordinator turns by itself: at rest, and while partitions are being given up.
const TICK: Duration = Duration::from_millis(100);
const BUSY_TICK: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Assigned,
    Revoked,
    /// As `Revoked`, but others may own the partitions already.
    Lost,
}

/// What the Kafka client has to tell.
#[derive(Clone, Debug)]
pub enum News {
    Rebalance(Change, Vec<Partition>),
    /// The client joined the group again in the middle of a rebalance, so others may own anything.
    Overtaken,
    /// A record reached the main queue, where no partition's thread will see it.
    Stray,
    /// The client is of no more use.
    Fatal(String),
}

/// Something for the log, the metrics or the watchdog.
#[derive(Clone, Copy, Debug)]
pub enum Notice<'a> {
    Began(Change, &'a [Partition]),
    Revoked(&'a [Partition]),
    Lost(&'a [Partition]),
    /// They were given up before their last commit was confirmed.
    Unconfirmed(&'a [Partition]),
    LookupOverdue,
    Overtaken,
    Ending(Ending),
}

/// All that the coordinator acts on.
pub trait Host: Crew {
    /// Dropping it calls the look-up off.
    type Lookup;

    /// Begins to find the partitions' commits, for [`Course::found`].
    fn look_up(&mut self, partitions: &[Partition]) -> Result<Self::Lookup, String>;
    /// Answers an assignment, and starts no thread for it.
    fn assign_idle(&mut self, partitions: Vec<Partition>);
    fn unassign(&mut self, partitions: &[Partition]) -> Result<(), String>;
    fn leave(&mut self, deadline: Instant);
    fn tell(&mut self, notice: Notice);
}

/// The rebalance that the group is waiting for us to answer.
enum Owed<L> {
    Assign { partitions: Vec<Partition>, due: Instant, _lookup: Option<L> },
    Unassign { partitions: Vec<Partition>, release: Release },
}

/// `L` is the host's [`Host::Lookup`].
pub struct Course<L> {
    shutdown_timeout: Duration,
    news: VecDeque<(Change, Vec<Partition>)>,
    owed: Option<Owed<L>>,
    ending: Option<(Ending, Release)>,
    changes: u64,
}

impl<L> Course<L> {
    pub fn new(shutdown_timeout: Duration) -> Self {
        Self { shutdown_timeout, news: VecDeque::new(), owed: None, ending: None, changes: 0 }
    }

    pub fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether it has had an assignment, and nothing is under way that would change it.
    pub fn is_steady(&self) -> bool {
        self.changes > 0 && self.owed.is_none() && !self.is_ending()
    }

    /// Assignments and revokes so far.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Counts partitions that were taken on with no group.
    pub fn assigned_by_hand(&mut self) {
        self.changes += 1;
    }

    /// The longest wait before the next turn.
    pub fn tick(&self) -> Duration {
        let busy = self.is_ending() || matches!(self.owed, Some(Owed::Unassign { .. }));
        if busy { BUSY_TICK } else { TICK }
    }

    /// Takes the news in, and gives the group each answer that is ready. An error is fatal.
    pub fn serve(
        &mut self,
        host: &mut impl Host<Lookup = L>,
        news: impl IntoIterator<Item = News>,
        now: Instant,
    ) -> Result<(), String> {
        for news in news {
            let problem = match news {
                News::Rebalance(change, partitions) => {
                    self.news.push_back((change, partitions));
                    continue;
                }
                News::Overtaken => {
                    let held = host.partitions();
                    self.end(host, Ending::Renew, now);
                    crew::let_go(host, &held);
                    host.tell(Notice::Overtaken);
                    host.tell(Notice::Unconfirmed(&held));
                    continue;
                }
                News::Stray if self.is_ending() => continue,
                News::Stray => {
                    "a record bypassed its partition's queue; stopping, so that no commit passes it"
                        .into()
                }
                // No revoke follows a fatal error, and no commit can succeed.
                News::Fatal(error) => format!("the Kafka client cannot go on: {error}"),
            };
            crew::let_go(host, &host.partitions());
            return Err(problem);
        }
        if !self.is_ending() && matches!(self.owed, Some(Owed::Assign { due, .. }) if due <= now) {
            self.end(host, Ending::Renew, now);
            host.tell(Notice::LookupOverdue);
        }
        self.answer(host, now, false)?;
        while self.owed.is_none()
            && let Some((change, partitions)) = self.news.pop_front()
        {
            self.rebalance(host, change, partitions, now)?;
            self.answer(host, now, false)?;
        }
        Ok(())
    }

    fn rebalance(
        &mut self,
        host: &mut impl Host<Lookup = L>,
        change: Change,
        partitions: Vec<Partition>,
        now: Instant,
    ) -> Result<(), String> {
        self.changes += 1;
        host.tell(Notice::Began(change, &partitions));
        match change {
            Change::Assigned => {
                let _lookup = (!self.is_ending()).then(|| host.look_up(&partitions)).transpose()?;
                self.owed = Some(Owed::Assign { partitions, due: now + LOOKUP_PATIENCE, _lookup });
            }
            Change::Revoked => {
                crew::stop(host, &partitions, now);
                let release = Release::begin(now, self.shutdown_timeout);
                self.owed = Some(Owed::Unassign { partitions, release });
            }
            Change::Lost => {
                crew::let_go(host, &partitions);
                host.unassign(&partitions)?;
                host.tell(Notice::Lost(&partitions));
            }
        }
        Ok(())
    }

    /// Gives the group the answer that it is owed, if that is ready or the client is `closing`.
    fn answer(&mut self, host: &mut impl Host, now: Instant, closing: bool) -> Result<(), String> {
        let ending = self.is_ending();
        let ready = self.owed.take_if(|owed| match owed {
            Owed::Assign { .. } => closing || (ending && !host.is_committing()),
            Owed::Unassign { partitions, release } => {
                crew::advance(host, partitions, *release, now)
            }
        });
        match ready {
            // The answer only lets the rebalance end, so that the last commit can be made.
            Some(Owed::Assign { partitions, .. }) => host.assign_idle(partitions),
            Some(Owed::Unassign { partitions, .. }) => {
                let unconfirmed = crew::let_go(host, &partitions);
                host.unassign(&partitions)?;
                host.tell(Notice::Unconfirmed(&unconfirmed));
                host.tell(Notice::Revoked(&partitions));
            }
            None => {}
        }
        Ok(())
    }

    /// The look-up has ended. On `true` the caller answers the group, by taking the partitions on.
    pub fn found(&mut self) -> bool {
        if !self.is_ending() {
            self.owed = None;
        }
        !self.is_ending()
    }

    /// Begins to stop, or gives a stop that has begun a graver ending.
    pub fn end(&mut self, host: &mut impl Host, ending: Ending, now: Instant) {
        let release = Release::begin(now, self.shutdown_timeout);
        let (current, _) = self.ending.get_or_insert((ending, release));
        *current = current.then(ending);
        host.tell(Notice::Ending(*current));
        crew::stop(host, &host.partitions(), now);
    }

    /// Moves a stop on, and returns whether it is time to [`Course::close`].
    pub fn wind_up(&self, host: &mut impl Host, now: Instant) -> bool {
        self.ending
            .is_some_and(|(_, release)| crew::advance(host, &host.partitions(), release, now))
    }

    /// Gives everything up and leaves the group. `None` if no stop has begun.
    pub fn close(&mut self, host: &mut impl Host, now: Instant) -> Option<Ending> {
        let (ending, release) = self.ending?;
        let unconfirmed = crew::let_go(host, &host.partitions());
        host.tell(Notice::Unconfirmed(&unconfirmed));
        // The group must have its answer before it will let us leave.
        _ = self.answer(host, now, true);
        host.leave(release.leave_by());
        Some(ending)
    }
}

#[cfg(test)]
mod tests;
