//! How the coordinator answers the group, and how it stops. The group waits for each answer, and
//! the coordinator goes on turning meanwhile.

use std::collections::BTreeSet;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{debug, info, warn};
use rand::RngCore;

use super::{Coordinator, Event, Found, Owed};
use crate::engine::monitor::Monitor;
use crate::engine::ports::{Checkpoints, ErrorKind, GroupEvent, KafkaError};
use crate::engine::report;
use crate::engine::settings::{MAX_PARTITIONS, Settings};
use crate::engine::shared::Shared;
use crate::engine::starts::Stored;
use crate::engine::stopping::{Ending, Release};
use crate::record::Partition;
use crate::runtime::{self, Random, now};
use crate::telemetry::metrics::{self, Rebalance};

/// While an assignment is unanswered, librdkafka changes no subscription and does not
/// notice an eviction. After this long a new client is the way out.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);

const ORDERS_TIMEOUT: Duration = Duration::from_secs(2);

impl Coordinator<'_> {
    /// Takes in what the client has to tell, and gives each answer that is ready. An error is fatal.
    pub(super) fn serve_group(&mut self) -> Result<(), String> {
        for event in self.shared.consumer.poll() {
            if let Err(problem) = self.handle_group_event(event) {
                self.workers.let_go(&self.workers.partitions(), self.run);
                return Err(problem);
            }
        }
        let is_overdue = matches!(self.group.owed, Some(Owed::Assign { due, .. }) if due <= now());
        if is_overdue && !self.group.is_ending() {
            self.end(Ending::Renew);
            warn!(
                event = "rejoining";
                "the commits of a new assignment could not be read, so the group is joined afresh"
            );
        }
        self.answer(false)?;
        while self.group.owed.is_none()
            && let Some((change, partitions)) = self.group.waiting.pop_front()
        {
            self.rebalance(change, partitions)?;
            self.answer(false)?;
        }
        Ok(())
    }

    fn handle_group_event(&mut self, event: GroupEvent) -> Result<(), String> {
        match event {
            GroupEvent::Assigned(partitions) => {
                self.refuse_unchosen(&partitions);
                self.group.waiting.push_back((Rebalance::Assigned, partitions));
            }
            GroupEvent::Revoked(them) => self.group.waiting.push_back((Rebalance::Revoked, them)),
            GroupEvent::Lost(them) => self.group.waiting.push_back((Rebalance::Lost, them)),
            GroupEvent::Overtaken => {
                let held = self.workers.partitions();
                self.workers.let_go(&held, self.run);
                self.end(Ending::Renew);
                warn!(
                    event = "rejoining";
                    "the topics changed during a rebalance, and the group went on without this \
                     member's answer, so it is joined afresh"
                );
                report::unconfirmed(&held);
            }
            GroupEvent::Denied => self.denied = true,
            // The brokers may come back at other addresses.
            GroupEvent::CutOff => _ = self.survey.try_send(()),
            GroupEvent::Stranded => self.start_over(),
            GroupEvent::Fatal(it)
                if it.kind == ErrorKind::InstanceHeld && self.may_hold_own_id() =>
            {
                self.wait_for_own_id();
            }
            // No revoke follows a fatal error, and no commit can succeed.
            GroupEvent::Fatal(error) => {
                return Err(format!("the Kafka client cannot go on: {}", error.explained()));
            }
        }
        Ok(())
    }

    fn rebalance(&mut self, change: Rebalance, partitions: Vec<Partition>) -> Result<(), String> {
        self.group.changes += 1;
        metrics::rebalanced(change);
        match change {
            Rebalance::Assigned => {
                let (_lookup, wanted) = bounded(0);
                if !self.group.is_ending() {
                    let (asked, settings) = (partitions.clone(), self.run.routing.settings.clone());
                    let read_orders = self.read_orders.clone();
                    self.spawn("lookup", move |monitor, shared, events| {
                        let orders =
                            |commits: &_| await_orders(monitor, &asked, commits, &read_orders);
                        if let Some(found) = look_up(shared, &settings, &asked, &orders, &wanted) {
                            runtime::send(events, Event::Found(found));
                        }
                    })?;
                }
                let due = now() + LOOKUP_TIMEOUT;
                self.group.owed = Some(Owed::Assign { partitions, due, _lookup });
            }
            Rebalance::Revoked => {
                self.workers.stop(&partitions);
                let release = Release::begin(now(), self.run.routing.settings.shutdown_timeout);
                self.group.owed = Some(Owed::Unassign { partitions, release });
            }
            Rebalance::Lost => {
                self.run.monitor.set_ready(false);
                self.workers.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::lost(&partitions);
            }
        }
        Ok(())
    }

    /// Gives the group the answer that it is owed, if that is ready or the client is `closing`.
    fn answer(&mut self, closing: bool) -> Result<(), String> {
        let ending = self.group.is_ending();
        let ready = self.group.owed.take_if(|owed| match owed {
            Owed::Assign { .. } => closing || (ending && self.shared.committer.is_idle()),
            Owed::Unassign { partitions, release } => self.workers.drain(partitions, *release),
        });
        match ready {
            // The answer only lets the rebalance end, so that the last commit can be made.
            Some(Owed::Assign { partitions, .. }) => _ = self.shared.consumer.assign(&partitions),
            Some(Owed::Unassign { partitions, .. }) => {
                let unconfirmed = self.workers.let_go(&partitions, self.run);
                self.unassign(&partitions)?;
                report::unconfirmed(&unconfirmed);
                report::revoked(&partitions, self.workers.partitions().len());
            }
            None => {}
        }
        Ok(())
    }

    fn unassign(&self, partitions: &[Partition]) -> Result<(), String> {
        let result = self.shared.consumer.unassign(partitions);
        result.map_err(|error| format!("cannot give up an assignment: {}", error.explained()))
    }

    /// The look-up has ended, so the assignment can be answered.
    pub(super) fn found(&mut self, found: Found) -> Result<(), String> {
        self.compare_ids(&found.stored.ids);
        if found.overtaken && !self.group.is_ending() {
            self.end(Ending::Renew);
            info!(event = "rejoining"; "an assignment changed before it could be taken, so the group is joined afresh");
        }
        if self.group.is_ending() {
            return Ok(());
        }
        self.group.owed = None;
        self.take_on(&found.partitions, &found.stored.commits)
    }

    pub(super) fn take_on(
        &mut self,
        partitions: &[Partition],
        commits: &Checkpoints,
    ) -> Result<(), String> {
        let mut starts = self.run.history.resume(partitions, commits);
        for (partition, start) in &mut starts {
            let stretch = self.run.routing.settings.stretch(partition);
            if let Some(stretch) = stretch.filter(|_| start.position.is_none()) {
                (start.position, start.log) = (Some(stretch.range.start), stretch.log.clone());
            }
            start.position = start.position.or(self.run.seeds.remove(partition));
            start.origin.get_or_insert_with(|| Random.next_u32());
        }
        let replaced = starts.iter().filter_map(|(it, start)| Some((&*it.topic, start.replaced?)));
        for (topic, how) in BTreeSet::from_iter(replaced) {
            if !self.run.history.saw_replaced(topic) {
                report::replaced(topic, how);
            }
        }
        self.workers.start(&starts, commits, self.run)?;
        self.run.monitor.set_ready(true);
        let held = self.workers.partitions().len();
        if !partitions.is_empty() || held == 0 {
            report::assigned(partitions, held);
        }
        if held > MAX_PARTITIONS && !partitions.is_empty() {
            warn!(
                event = "too_many_partitions";
                "this process holds {held} partitions, and is built for {MAX_PARTITIONS}: add members to the group"
            );
        }
        Ok(())
    }

    /// Begins to stop, or gives a stop that has begun a graver ending.
    pub(super) fn end(&mut self, ending: Ending) {
        let release = Release::begin(now(), self.run.routing.settings.shutdown_timeout);
        let (current, _) = self.group.ending.get_or_insert((ending, release));
        *current = current.then(ending);
        if let Ending::Exit(exit) = *current {
            self.run.watchdog.ending(exit);
            self.run.monitor.set_stopping();
        }
        self.run.monitor.set_ready(false);
        self.workers.stop(&self.workers.partitions());
    }

    /// Moves a stop on, and returns whether it is time to [`Self::close`].
    pub(super) fn has_drained(&self) -> bool {
        let drain = |(_, release)| self.workers.drain(&self.workers.partitions(), release);
        self.group.ending.is_some_and(drain)
    }

    /// Gives everything up and leaves the group. `None` if no stop has begun.
    pub(super) fn close(&mut self) -> Option<Ending> {
        let (ending, release) = self.group.ending?;
        report::unconfirmed(&self.workers.let_go(&self.workers.partitions(), self.run));
        // The group must have its answer before it will let us leave.
        _ = self.answer(true);
        self.shared.consumer.close(release.leave_by(), self.leaving);
        Some(ending)
    }
}

/// Finds the commits of newly assigned partitions, off the coordinator's thread. It keeps trying until
/// `wanted` closes.
fn look_up(
    shared: &Shared,
    settings: &Settings,
    partitions: &[Partition],
    await_orders: &dyn Fn(&Checkpoints),
    wanted: &Receiver<()>,
) -> Option<Found> {
    debug!(partitions = partitions.len(); "looking up the commits of an assignment");
    shared
        .poison
        .iter()
        .for_each(|writer| writer.assigned(settings, partitions, &*shared.consumer));
    shared.committer.wait_out();
    for failures in 1.. {
        match find(shared, settings, partitions, await_orders) {
            Ok(found) => return Some(found),
            Err(error) if failures == 1 => {
                warn!(event = "commits_unreadable"; "cannot read the group's commits, and will retry: {}", error.explained());
            }
            Err(_) => {}
        }
        // Not the backoff: the group waits until the assignment is answered.
        if !runtime::stays_open(wanted, Duration::from_millis(500)) {
            break;
        }
    }
    None
}

/// Has the orders read afresh, so that a pause which the last owner confirmed binds this one too. If
/// that takes long, the commits' word on them has to do.
fn await_orders(
    monitor: &Monitor,
    assigned: &[Partition],
    commits: &Checkpoints,
    read_orders: &Sender<Sender<()>>,
) {
    if monitor.settings().orders().is_some() {
        monitor.obey(&[], |control| control.inherit(assigned, commits, now()));
        let (asker, answered) = bounded(0);
        _ = read_orders.try_send(asker);
        _ = runtime::recv_timeout(&answered, ORDERS_TIMEOUT);
    }
}

fn find(
    shared: &Shared,
    settings: &Settings,
    partitions: &[Partition],
    await_orders: &dyn Fn(&Checkpoints),
) -> Result<Found, KafkaError> {
    let stored = Stored::read(&*shared.consumer, partitions)?;
    await_orders(&stored.commits);
    // Last, so that it speaks for all the time before.
    let group = settings.source.group().unwrap_or_default();
    let overtaken = shared.consumer.is_overtaken(group, partitions)?;
    Ok(Found { partitions: partitions.to_vec(), stored, overtaken })
}
