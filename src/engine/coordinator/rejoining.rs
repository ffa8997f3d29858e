//! Replacing a Kafka client that has lost touch with the cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::{Coordinator, Ending};
use crate::engine::{Exit, Run};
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
        if let Some((id, address)) = moved.filter(|_| !self.course.is_ending()) {
            self.end(Ending::Renew);
            info!("the broker {id} has moved to {address}, so the group is joined afresh");
        }
    }

    pub(super) fn start_over(&mut self) {
        if !self.course.is_ending() {
            self.end(Ending::Renew);
            warn!("no known broker gives metadata, so the connector starts over from --brokers");
        }
    }

    pub(super) fn may_hold_own_id(&self) -> bool {
        self.crew.partitions().is_empty()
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
