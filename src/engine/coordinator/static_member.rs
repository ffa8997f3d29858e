//! Gets a static member an assignment that fits its topics.
//!
//! Under the classic protocol, a member that returns with a known `group.instance.id` is handed its
//! old assignment, whatever it now subscribes to and however many partitions there now are
//! (KAFKA-12759). librdkafka checks neither, and has no call that forces a rebalance. So the member
//! leaves the group, and a new client joins it.

use std::collections::BTreeSet;
use std::time::Duration;

use crossbeam_channel::Receiver;
use log::{debug, info, warn};

use super::{Coordinator, Ending, Event, Predecessor};
use crate::engine::settings::Source;
use crate::engine::shared::Shared;
use crate::engine::spawn;
use crate::record::Partition;
use crate::runtime::{self};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Coordinator<'_> {
    /// Must come before the assignment is served, so that none of it is read.
    pub(super) fn refuse_unchosen(&mut self, assigned: &[Partition]) {
        let Source::Group { topics, .. } = &self.run.settings.source else { return };
        let is_chosen =
            |name: &str| topics.listed.iter().any(|listed| listed == name) || topics.matches(name);
        if let Some(stale) = assigned.iter().find(|partition| !is_chosen(&partition.topic)) {
            self.force_rebalance(&format!("the group assigned {stale}, whose topic is not chosen"));
        }
    }

    pub(super) fn force_rebalance(&mut self, why: &str) {
        if !self.group.is_ending() {
            self.leaving = true;
            self.end(Ending::Renew);
            info!("{why}, so this member leaves the group and joins it afresh");
        }
    }

    /// Watches for chosen partitions with no owner, until `wanted` closes.
    pub(super) fn watch_owners(&self, wanted: Receiver<()>) -> Result<(), String> {
        if self.shared.consumer.keeps_old_assignment() {
            let (shared, tried) = (self.shared.clone(), self.run.predecessor == Predecessor::Left);
            spawn("owners", move || watch(&shared, tried, &wanted))?;
        }
        Ok(())
    }
}

/// `tried` says that a rebalance was just forced, so that another would not help.
fn watch(shared: &Shared, mut tried: bool, wanted: &Receiver<()>) {
    let Some(group) = shared.settings.source.group() else { return };
    // Between the rounds of a cooperative rebalance a partition has no owner while its last one drains.
    let handover = shared.settings.shutdown_timeout + 2 * LOOK_AGAIN;
    let (mut wait, mut unowned_since) = (LOOK_AGAIN, None);
    while runtime::stays_open(wanted, wait) {
        wait = LOOK_AGAIN;
        let chosen = shared.monitor.chosen();
        let owned = match shared.consumer.owned_in(group) {
            Ok(Some(owned)) => owned,
            Ok(None) => {
                unowned_since = None;
                continue;
            }
            Err(error) => {
                debug!("cannot read the group's assignments: {error}");
                wait = shared.settings.topic_refresh.min(10 * LOOK_AGAIN);
                continue;
            }
        };
        let Some(why) = unowned(&chosen, &owned) else {
            (wait, unowned_since, tried) = (shared.settings.topic_refresh, None, false);
            continue;
        };
        if runtime::since(*unowned_since.get_or_insert_with(runtime::now)) < handover {
            continue;
        }
        if !tried {
            runtime::send(&shared.events, Event::Unowned(why));
            return;
        }
        warn!("{why}, even after a rebalance; check that every member may describe its topic");
        wait = shared.settings.topic_refresh.max(60 * LOOK_AGAIN);
    }
}

fn unowned(chosen: &[Partition], owned: &BTreeSet<Partition>) -> Option<String> {
    let mut unowned = chosen.iter().filter(|partition| !owned.contains(partition));
    let first = unowned.next()?;
    Some(match unowned.count() {
        0 => format!("no member owns {first}"),
        more => format!("no member owns {first} and {more} more"),
    })
}
