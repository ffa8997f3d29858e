//! The coordinator's side of a rebalance. The group waits for each answer, and the loop goes on
//! turning meanwhile.

use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use log::warn;

use super::{Coordinator, Ending};
use crate::config::MAX_PARTITIONS;
use crate::connector::starts::{self, Found};
use crate::connector::{report, spawn};
use crate::kafka::{GroupEvent, Positions};
use crate::observe::metrics::{self, Rebalance};
use crate::record::{Partition, Position};
use crate::rules::release::Release;

/// While an assignment is unanswered, librdkafka fetches nothing, changes no subscription and does
/// not notice an eviction. After this long a new client is the way out.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(15);

/// The rebalance that the group is waiting for us to answer.
pub(super) enum Owed {
    Assign { partitions: Vec<Partition>, due: Instant, _lookup_wanted: Sender<()> },
    Unassign { partitions: Vec<Partition>, release: Release },
}

impl Coordinator<'_> {
    pub(super) fn serve_group(&mut self, now: Instant) -> Result<(), String> {
        for news in self.shared.consumer.poll() {
            match news {
                GroupEvent::Fatal(error) => {
                    // No revoke follows a fatal error, and no commit can succeed.
                    self.crew.let_go(&self.crew.partitions(), self.run);
                    return Err(format!("the Kafka client cannot go on: {}", error.explained()));
                }
                GroupEvent::Stray if self.ending.is_none() => {
                    self.crew.let_go(&self.crew.partitions(), self.run);
                    return Err("a record bypassed its partition's queue; stopping, so that no commit passes it".into());
                }
                GroupEvent::Stray => {}
                GroupEvent::Denied => self.denied = true,
                rebalance => self.news.push_back(rebalance),
            }
        }
        if self.ending.is_none()
            && matches!(self.owed, Some(Owed::Assign { due, .. }) if due <= now)
        {
            self.end(Ending::Renew);
            warn!(
                "the commits of a new assignment could not be read, so the group is joined afresh"
            );
        }
        self.answer_group(now, false)?;
        while self.owed.is_none()
            && let Some(news) = self.news.pop_front()
        {
            self.rebalance(news, now)?;
            self.answer_group(now, false)?;
        }
        Ok(())
    }

    fn rebalance(&mut self, news: GroupEvent, now: Instant) -> Result<(), String> {
        self.changes += 1;
        match news {
            GroupEvent::Assigned(partitions) => {
                metrics::rebalanced(Rebalance::Assigned);
                let (wanted, unwanted) = bounded(0);
                if self.ending.is_none() {
                    let (shared, asked) = (self.shared.clone(), partitions.clone());
                    spawn("starts", move || starts::look_up(&shared, asked, &unwanted))?;
                }
                self.owed = Some(Owed::Assign {
                    partitions,
                    due: now + LOOKUP_PATIENCE,
                    _lookup_wanted: wanted,
                });
            }
            GroupEvent::Revoked(partitions) => {
                metrics::rebalanced(Rebalance::Revoked);
                self.crew.stop(&partitions);
                let release = Release::begin(now, self.run.config.shutdown_timeout);
                self.owed = Some(Owed::Unassign { partitions, release });
            }
            GroupEvent::Lost(partitions) => {
                metrics::rebalanced(Rebalance::Lost);
                self.run.monitor.set_ready(false);
                self.crew.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::lost(&partitions);
            }
            GroupEvent::Denied | GroupEvent::Stray | GroupEvent::Fatal(_) => {}
        }
        Ok(())
    }

    /// Gives the group the answer that it is owed, if that is ready or the client is `closing`.
    pub(super) fn answer_group(&mut self, now: Instant, closing: bool) -> Result<(), String> {
        let ready = self.owed.take_if(|owed| match owed {
            Owed::Assign { .. } => {
                closing || (self.ending.is_some() && self.shared.committer.is_idle())
            }
            Owed::Unassign { partitions, release } => self.crew.advance(partitions, *release, now),
        });
        match ready {
            // No thread starts for them. The answer only lets the rebalance end, so that the last
            // commit can be made.
            Some(Owed::Assign { partitions, .. }) => {
                let starts: Vec<_> =
                    partitions.into_iter().map(|partition| (partition, None)).collect();
                _ = self.shared.consumer.assign(&starts);
            }
            Some(Owed::Unassign { partitions, .. }) => {
                let unconfirmed = self.crew.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::unconfirmed(&unconfirmed);
                report::change("revoked", &partitions, self.crew.partitions().len());
            }
            None => {}
        }
        Ok(())
    }

    fn unassign(&self, partitions: &[Partition]) -> Result<(), String> {
        let result = self.shared.consumer.unassign(partitions);
        result.map_err(|error| format!("cannot give up an assignment: {}", error.explained()))
    }

    pub(super) fn found(&mut self, found: Found) -> Result<(), String> {
        self.compare_ids(&found.ids);
        if self.ending.is_some() {
            return Ok(());
        }
        self.owed = None;
        let start = |partition: Partition| {
            let seed = self.run.seeds.remove(&partition);
            let start = match found.committed.get(&partition) {
                Some(commit) if self.run.history.is_stale(&partition, *commit) => Some(Position(0)),
                commit => commit.copied().or(seed),
            };
            (partition, start)
        };
        let starts: Vec<_> = found.partitions.into_iter().map(start).collect();
        self.take_on(&starts, &found.committed)
    }

    pub(super) fn take_on(
        &mut self,
        starts: &[(Partition, Option<Position>)],
        committed: &Positions,
    ) -> Result<(), String> {
        self.crew.start(starts, committed)?;
        self.run.monitor.set_ready(true);
        let held = self.crew.partitions().len();
        let partitions: Vec<_> = starts.iter().map(|(partition, _)| partition.clone()).collect();
        if !partitions.is_empty() || held == 0 {
            report::change("assigned", &partitions, held);
        }
        if held > MAX_PARTITIONS && !partitions.is_empty() {
            warn!(
                "this process holds {held} partitions, and is built for {MAX_PARTITIONS}: add members to the group"
            );
        }
        Ok(())
    }
}
