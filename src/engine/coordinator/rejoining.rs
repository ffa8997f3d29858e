//! What the coordinator does when topics come, go or are made anew, and when its client has lost
//! touch with the cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use log::{debug, info, warn};

use super::{Coordinator, Ending};
use crate::engine::identity::ClusterIds;
use crate::engine::ports::Checkpoints;
use crate::engine::settings::Source;
use crate::engine::topics::Survey;
use crate::engine::{Exit, Run, report};
use crate::record::Position;
use crate::runtime::{self};

/// Twice the longest session that a broker allows by default under `group.protocol=consumer`.
const HELD_AT_MOST: Duration = Duration::from_secs(120);

const BETWEEN_JOINS: Duration = Duration::from_secs(3);

/// An earlier client of this process. One that could not leave its group keeps its
/// `group.instance.id` until its session ends, and a broker's restart begins that session again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Predecessor {
    None,
    GivenUp,
    /// It left its group, to force a rebalance.
    Left,
    /// The group has refused the id since then.
    Holding(Instant),
}

impl Coordinator<'_> {
    /// librdkafka goes on calling a group's coordinator at its old address for as long as its id
    /// stays the same, so the client is replaced.
    pub(super) fn compare_addresses(&mut self, brokers: &BTreeMap<i32, String>) {
        let known = &self.run.survey.brokers;
        let moved = brokers.iter().find(|(id, new)| known.get(id).is_some_and(|old| old != *new));
        if let Some((id, address)) = moved.filter(|_| !self.group.is_ending()) {
            self.end(Ending::Renew);
            info!("the broker {id} has moved to {address}, so the group is joined afresh");
        }
    }

    pub(super) fn start_over(&mut self) {
        if !self.group.is_ending() {
            self.end(Ending::Renew);
            warn!("no known broker gives metadata, so the connector starts over from --brokers");
        }
    }

    pub(super) fn may_hold_own_id(&self) -> bool {
        self.workers.partitions().is_empty()
            && match self.run.predecessor {
                Predecessor::None => false,
                Predecessor::GivenUp | Predecessor::Left => true,
                Predecessor::Holding(since) => runtime::since(since) < HELD_AT_MOST,
            }
    }

    pub(super) fn wait_for_own_id(&mut self) {
        if let Predecessor::GivenUp | Predecessor::Left = self.run.predecessor {
            self.run.predecessor = Predecessor::Holding(runtime::now());
        }
        if !std::mem::replace(&mut self.turned_away, true) {
            self.end(Ending::Renew);
            info!(
                "the group still holds this group.instance.id, so the connector joins again soon"
            );
        }
    }
}

/// Comes between the end of one client and the start of the next.
pub fn after(run: &mut Run, ending: Ending, turned_away: bool, left: bool) -> Ending {
    if !turned_away {
        run.predecessor = if left { Predecessor::Left } else { Predecessor::GivenUp };
    } else if ending == Ending::Renew
        && runtime::recv_timeout(&run.watchdog.stop, BETWEEN_JOINS).is_ok()
    {
        info!("stopping on a signal");
        return Ending::Exit(Exit::Clean);
    }
    ending
}

impl Coordinator<'_> {
    pub(super) fn surveyed(&mut self, survey: Survey) -> Result<(), String> {
        survey.report_since(&self.run.survey);
        self.run.monitor.set_chosen(&survey.partitions);
        if survey.partitions.is_empty() {
            self.run.monitor.set_ready(false);
        }
        if self.run.settings.source.group().is_some() {
            self.compare_addresses(&survey.brokers);
        }
        self.run.survey = survey;
        self.compare_ids(&self.run.survey.ids.clone());
        if self.group.is_ending() {
            return Ok(());
        }
        let Run { settings, survey, .. } = &*self.run;
        if let Source::Assign(_) = settings.source {
            let new = survey.partitions.iter().filter(|partition| !self.workers.holds(partition));
            let new = Vec::from_iter(new.cloned());
            if !new.is_empty() {
                self.group.changes += 1;
                self.take_on(&new, &Checkpoints::new())?;
            }
            self.run.seeds.clear();
        } else if !survey.topics.keys().eq(&self.subscribed) {
            self.subscribed = survey.topics.keys().cloned().collect();
            let topics: Vec<&str> = self.subscribed.iter().map(String::as_str).collect();
            debug!("subscribing to {topics:?}");
            self.shared
                .consumer
                .subscribe(&topics)
                .map_err(|error| format!("cannot subscribe: {}", error.explained()))?;
        }
        Ok(())
    }

    /// librdkafka carries its position and leader epoch over into a topic that was made anew, and so
    /// can skip records or never find the leader. Its partitions go back to the beginning, and the
    /// client is replaced.
    pub(super) fn compare_ids(&mut self, ids: &ClusterIds) {
        let replaced = self.run.history.note(ids);
        let mut is_outdated = !replaced.is_empty();
        self.workers.each(|partition, state| {
            let at = state.checkpoint(state.position().unwrap_or(Position(0)));
            let found = self.run.history.check(partition, Some(&at));
            is_outdated |= found.replaced.is_some();
            state.identify(&found);
        });
        if is_outdated {
            self.end(Ending::Renew);
        }
        for (topic, how) in replaced {
            self.run.seeds.retain(|partition, _| *partition.topic != topic);
            report::replaced(&topic, how);
        }
    }
}
