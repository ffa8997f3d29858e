//! Keeps the subscription and the assignment in step with the topics: when they come, go or are made
//! anew, when a static member is handed an old assignment, and when the client has lost touch.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crossbeam_channel::Receiver;
use log::{debug, info, warn};

use super::{Coordinator, Event};
use crate::engine::checkpoint::ClusterIds;
use crate::engine::metadata::Survey;
use crate::engine::monitor::Monitor;
use crate::engine::ports::{Checkpoints, Consumer};
use crate::engine::report;
use crate::engine::settings::Source;
use crate::engine::startup::{Predecessor, Run};
use crate::engine::stopping::Ending;
use crate::record::{Partition, Position};
use crate::runtime::{self, Random};

/// Twice the longest session that a broker allows by default under `group.protocol=consumer`.
const HELD_AT_MOST: Duration = Duration::from_secs(120);

/// The least time between two surveys, however many partitions ask for one.
const BETWEEN_SURVEYS: Duration = Duration::from_millis(250);

impl Coordinator<'_> {
    /// librdkafka goes on calling a group's coordinator at its old address for as long as its id
    /// stays the same, so the client is replaced.
    pub(super) fn compare_addresses(&mut self, brokers: &BTreeMap<i32, String>) {
        let known = &self.run.survey.brokers;
        let moved = brokers.iter().find(|(id, new)| known.get(id).is_some_and(|old| old != *new));
        if let Some((id, address)) = moved.filter(|_| !self.group.is_ending()) {
            self.end(Ending::Renew);
            info!(event = "rejoining"; "the broker {id} has moved to {address}, so the group is joined afresh");
        }
    }

    pub(super) fn start_over(&mut self) {
        if !self.group.is_ending() {
            self.end(Ending::Renew);
            warn!(event = "rejoining"; "no known broker gives metadata, so the connector starts over from --brokers");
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
                event = "rejoining";
                "the group still holds this group.instance.id, so the connector joins again soon"
            );
        }
    }

    /// Surveys every `topicRefresh`, and sooner while something is missing or when asked. It ends
    /// when `asks` closes.
    pub(super) fn watch_topics(&self, asks: Receiver<()>) -> Result<(), String> {
        let (monitor, client) = (self.run.monitor.clone(), self.shared.consumer.clone());
        let (mut complete, events) = (self.run.survey.missing.is_empty(), self.events.clone());
        // Not `self.spawn`: what the partitions share holds `asks` open.
        runtime::spawn("topics", move || {
            _ = client.connect();
            let mut misses = 0;
            loop {
                let settings = monitor.settings();
                misses = if complete { 0 } else { misses + 1 };
                let wait = match misses {
                    0 => settings.topic_refresh,
                    _ => {
                        settings.backoff.wait(misses, None, &mut Random).min(settings.topic_refresh)
                    }
                };
                runtime::sleep(BETWEEN_SURVEYS.min(wait));
                if !runtime::stays_open(&asks, wait.saturating_sub(BETWEEN_SURVEYS)) {
                    return;
                }
                let survey = monitor.survey(&monitor.settings(), &*client);
                complete = survey.as_ref().is_ok_and(|survey| survey.missing.is_empty());
                match survey {
                    Ok(survey) => runtime::send(&events, Event::Surveyed(survey)),
                    Err(error) => debug!("cannot list the topics: {error}"),
                }
            }
        })
    }

    pub(super) fn surveyed(&mut self, survey: Survey) -> Result<(), String> {
        survey.report_since(&self.run.survey);
        self.run.monitor.set_chosen(&survey.partitions);
        if survey.partitions.is_empty() {
            self.run.monitor.set_ready(false);
        }
        if self.run.routing.settings.source.group().is_some() {
            self.compare_addresses(&survey.brokers);
        }
        self.run.survey = survey;
        self.compare_ids(&self.run.survey.ids.clone());
        if self.group.is_ending() {
            return Ok(());
        }
        let Run { routing, survey, .. } = &*self.run;
        if let Source::Assign(_) = routing.settings.source {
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

const LOOK_AGAIN: Duration = Duration::from_secs(1);

// Under the classic protocol, a member that returns with a known `group.instance.id` is handed its
// old assignment, whatever it now subscribes to and however many partitions there now are
// (KAFKA-12759). librdkafka checks neither, and has no call that forces a rebalance. So the member
// leaves the group, and a new client joins it.
impl Coordinator<'_> {
    /// Must come before the assignment is served, so that none of it is read.
    pub(super) fn refuse_unchosen(&mut self, assigned: &[Partition]) {
        let source = &self.run.routing.settings.source;
        if let Some(stale) = assigned.iter().find(|partition| !source.takes(&partition.topic)) {
            self.force_rebalance(&format!("the group assigned {stale}, whose topic is not chosen"));
        }
    }

    pub(super) fn force_rebalance(&mut self, why: &str) {
        if !self.group.is_ending() {
            self.leaving = true;
            self.end(Ending::Renew);
            info!(event = "rejoining"; "{why}, so this member leaves the group and joins it afresh");
        }
    }

    /// Watches for chosen partitions with no owner, until `wanted` closes.
    pub(super) fn watch_owners(&self, wanted: Receiver<()>) -> Result<(), String> {
        if self.shared.consumer.keeps_old_assignment() {
            let tried = self.run.predecessor == Predecessor::Left;
            self.spawn("owners", move |monitor, shared, events| {
                if let Some(why) = await_unowned(monitor, &*shared.consumer, tried, &wanted) {
                    runtime::send(events, Event::Unowned(why));
                }
            })?;
        }
        Ok(())
    }
}

/// `tried` says that a rebalance was just forced, so that another would not help.
fn await_unowned(
    monitor: &Monitor,
    client: &dyn Consumer,
    mut tried: bool,
    wanted: &Receiver<()>,
) -> Option<String> {
    let settings = monitor.settings();
    let group = settings.source.group()?;
    // Between the rounds of a cooperative rebalance a partition has no owner while its last one drains.
    let handover = settings.shutdown_timeout + 2 * LOOK_AGAIN;
    let (mut wait, mut unowned_since) = (LOOK_AGAIN, None);
    while runtime::stays_open(wanted, wait) {
        wait = LOOK_AGAIN;
        let chosen = monitor.chosen();
        let owned = match client.owned_in(group) {
            Ok(Some(owned)) => owned,
            Ok(None) => {
                unowned_since = None;
                continue;
            }
            Err(error) => {
                debug!("cannot read the group's assignments: {error}");
                wait = settings.topic_refresh.min(10 * LOOK_AGAIN);
                continue;
            }
        };
        let Some(why) = unowned(&chosen, &owned) else {
            (wait, unowned_since, tried) = (settings.topic_refresh, None, false);
            continue;
        };
        if runtime::since(*unowned_since.get_or_insert_with(runtime::now)) < handover {
            continue;
        }
        if !tried {
            return Some(why);
        }
        warn!(event = "partitions_unowned"; "{why}, even after a rebalance; check that every member may describe its topic");
        wait = settings.topic_refresh.max(60 * LOOK_AGAIN);
    }
    None
}

fn unowned(chosen: &[Partition], owned: &BTreeSet<Partition>) -> Option<String> {
    let mut unowned = chosen.iter().filter(|partition| !owned.contains(partition));
    let first = unowned.next()?;
    Some(match unowned.count() {
        0 => format!("no member owns {first}"),
        more => format!("no member owns {first} and {more} more"),
    })
}
