//! The running connector as its listener sees it: health, status, pause, resume and reload.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use log::{info, warn};

use super::handle::PartitionHandle;
use super::lag::Cause;
use super::metadata::{Connectivity, Survey};
use super::ports::{KafkaError, Metadata, Ports};
use super::routing::Routing;
use super::settings::Settings;
use super::state::Task;
use crate::record::{Partition, Selector};
use crate::runtime::{self, lock};
use crate::telemetry::{PartitionStatus, State, Status};

/// How long the coordinator may go without turning, besides a wait to leave the group.
const MISSED_TURNS: Duration = Duration::from_secs(10);

pub struct Monitor {
    /// Replaced only under the lock of `partitions`.
    routing: Mutex<Arc<Routing>>,
    pub(super) connectivity: Connectivity,
    turned: Mutex<Instant>,
    ready: AtomicBool,
    /// No rebalance or stop is under way, either of which holds fetches up.
    steady: AtomicBool,
    partitions: Mutex<Partitions>,
}

/// Under one lock, so that a partition that arrives during a pause can't miss it.
#[derive(Default)]
struct Partitions {
    held: BTreeMap<Partition, Arc<PartitionHandle>>,
    pauses: Pauses,
    /// All that the settings select, held here or not.
    chosen: Vec<Partition>,
    cluster_id: Option<String>,
    missing_topics: Vec<String>,
    /// Why the last reload was refused, if it was.
    reload_error: Option<String>,
}

impl Monitor {
    pub fn new(settings: Settings, ports: Ports) -> Arc<Self> {
        Arc::new(Self {
            routing: Mutex::new(Arc::new(Routing::new(settings, ports))),
            connectivity: Connectivity::default(),
            turned: Mutex::new(runtime::now()),
            ready: AtomicBool::new(false),
            steady: AtomicBool::new(false),
            partitions: Mutex::default(),
        })
    }

    pub(super) fn routing(&self) -> Arc<Routing> {
        lock(&self.routing).clone()
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        self.routing().settings.clone()
    }

    /// Puts other settings in force: no record that is fetched after this goes under the old ones.
    /// Returns whether that takes new Kafka clients, and so a rebalance. It does if `ports` has another
    /// cluster.
    pub fn reload(&self, settings: Settings, ports: Ports) -> bool {
        let (mut all, old) = (lock(&self.partitions), self.routing());
        let known = Vec::from_iter(all.chosen.iter().chain(all.held.keys()).cloned());
        let new = Arc::new(old.next(settings, ports, &known));
        (*lock(&self.routing), all.reload_error) = (new.clone(), None);
        all.held.values().for_each(|handle| follow(&new, handle));
        new.generation != old.generation
    }

    pub fn refuse_reload(&self, why: String) {
        lock(&self.partitions).reload_error = Some(why);
    }

    /// Takes a survey, and notes what it shows of the cluster.
    pub(super) fn survey(
        &self,
        settings: &Settings,
        client: &dyn Metadata,
    ) -> Result<Survey, KafkaError> {
        let survey = Survey::take_noting(settings, client, &self.connectivity)?;
        let mut known = lock(&self.partitions);
        known.missing_topics.clone_from(&survey.missing_topics);
        known.cluster_id = survey.ids.cluster.clone().or(known.cluster_id.take());
        Ok(survey)
    }

    /// Of the cluster that answered last.
    pub fn cluster_id(&self) -> Option<String> {
        lock(&self.partitions).cluster_id.clone()
    }

    pub(super) fn turned(&self) {
        *lock(&self.turned) = runtime::now();
    }

    pub(super) fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub(super) fn set_steady(&self, steady: bool) {
        self.steady.store(steady, Ordering::Relaxed);
    }

    pub(super) fn is_steady(&self) -> bool {
        self.steady.load(Ordering::Relaxed)
    }

    pub(super) fn chosen(&self) -> Vec<Partition> {
        lock(&self.partitions).chosen.clone()
    }

    pub(super) fn set_chosen(&self, partitions: &[Partition]) {
        lock(&self.partitions).chosen = partitions.to_vec();
    }

    /// Must come before the partition's thread starts.
    pub(super) fn add(&self, handle: &Arc<PartitionHandle>) {
        let mut all = lock(&self.partitions);
        if all.pauses.holds(&handle.partition) {
            handle.with(|state| state.pause());
        }
        follow(&self.routing(), handle);
        all.held.insert(handle.partition.clone(), handle.clone());
    }

    pub(super) fn remove(&self, partition: &Partition) {
        lock(&self.partitions).held.remove(partition);
    }

    pub(super) fn held(&self, selector: &Selector) -> Vec<Arc<PartitionHandle>> {
        lock(&self.partitions)
            .held
            .values()
            .filter(|handle| selector.matches(&handle.partition))
            .cloned()
            .collect()
    }

    /// Whether the coordinator is turning. A stall is healthy: a restart would not help it. A log
    /// that can't take a poison record's line is not, since it can't tell of that either.
    pub fn is_healthy(&self) -> bool {
        runtime::since(*lock(&self.turned)) < MISSED_TURNS + self.settings().shutdown_timeout
            && !crate::telemetry::is_log_failing()
    }

    /// Whether the group is joined, or the partitions are assigned.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn status(&self) -> Status {
        self.status_of(&Selector::default())
    }

    /// Waits for the requests in flight, as a stop would: one that has begun may not have reached
    /// Duraton yet.
    pub fn pause(&self, selector: &Selector) -> Result<Status, String> {
        self.order(selector, true)?;
        warn!("paused {selector}, until a resume or a restart");
        let deadline = runtime::now() + self.settings().shutdown_timeout;
        loop {
            let status = self.status_of(selector);
            let busy = |partition: &PartitionStatus| {
                partition.state == State::Paused && partition.in_flight > 0
            };
            if !status.partitions.iter().any(busy) || runtime::now() >= deadline {
                return Ok(status);
            }
            runtime::sleep(Duration::from_millis(10));
        }
    }

    pub fn resume(&self, selector: &Selector) -> Result<Status, String> {
        self.order(selector, false)?;
        info!("resumed {selector}");
        Ok(self.status_of(selector))
    }

    fn order(&self, selector: &Selector, paused: bool) -> Result<(), String> {
        let mut all = lock(&self.partitions);
        if *selector != Selector::default()
            && !all.chosen.iter().any(|partition| selector.matches(partition))
        {
            return Err(format!(
                "this connector does not read {selector}; `status` lists what it holds"
            ));
        }
        all.pauses.set(selector, paused);
        for handle in all.held.values().filter(|handle| selector.matches(&handle.partition)) {
            handle.with(|state| if paused { state.pause() } else { state.resume(runtime::now()) });
            handle.interrupt();
        }
        Ok(())
    }

    fn status_of(&self, selector: &Selector) -> Status {
        let partitions = self.held(selector).iter().map(|handle| self.describe(handle)).collect();
        let all = lock(&self.partitions);
        Status {
            partitions,
            connected: Some(self.connectivity.is_connected()),
            missing_topics: Some(all.missing_topics.clone()),
            reload_error: all.reload_error.clone(),
        }
    }

    fn describe(&self, handle: &PartitionHandle) -> PartitionStatus {
        let (now, route) = (runtime::now(), handle.route());
        let (view, measured) = (handle.with(|state| state.view(now)), *lock(&handle.lag));
        let (stall, last) =
            (view.hold_up.as_ref(), view.hold_up.as_ref().and_then(|stall| stall.last.as_ref()));
        let running = stall.filter(|_| !view.paused);
        // The end is up to a second old, and reading may have passed it.
        let end = measured.end.and(measured.end.max(view.next_to_read));
        let lag = end.zip(view.position).map(|(end, position)| end.0 - position.0);
        let next_retry = running
            .and_then(|stall| stall.retry_at)
            .and_then(|at| Timestamp::now().checked_add(at.saturating_duration_since(now)).ok());
        let mut status = PartitionStatus {
            topic: handle.partition.topic.to_string(),
            partition: handle.partition.index,
            route: route.settings.label().into(),
            state: match stall {
                _ if view.paused => State::Paused,
                Some(stall) if stall.lasted >= route.settings.stall_warning => State::Stalled,
                Some(_) => State::Retrying,
                None if view.oldest.is_some() || measured.rate > 0.0 || lag > Some(0) => {
                    State::Flowing
                }
                None => State::Idle,
            },
            offset: view.position.map(|at| at.0),
            committed: view.committed.map(|at| at.0),
            end: end.map(|at| at.0),
            lag,
            behind_transaction: 0,
            rate: measured.rate,
            in_flight: view.in_flight,
            held: view.held,
            waiting_for: stall.map(|stall| word(stall.task).into()),
            stall_seconds: running.map_or(0.0, |stall| stall.lasted.as_millis() as f64 / 1e3),
            attempts: stall.map_or(0, |stall| stall.attempts),
            last_status: last.and_then(|failure| failure.status),
            last_error: last.map(ToString::to_string),
            next_retry: next_retry.map(|at| format!("{at:.3}")),
            retention_seconds: measured.outlook.time_left.map(|left| left.as_secs() as f64),
            retention_risk: measured.outlook.is_risky(),
        };
        let unfed = measured.progress.stall(route.settings.stall_warning, now);
        if let Some((cause, lasted)) = unfed.filter(|_| stall.is_none() && !view.paused) {
            let (waiting_for, behind) = match cause {
                Cause::Fetch { .. } => (word(Task::Fetch), 0),
                Cause::Transaction { first, high } => ("transaction", high.0.abs_diff(first.0)),
            };
            status.state = State::Stalled;
            status.waiting_for = Some(waiting_for.into());
            status.behind_transaction = behind;
            status.stall_seconds = lasted.as_millis() as f64 / 1e3;
            status.last_error = Some(cause.explain(&route.process, &handle.partition));
        }
        status
    }
}

/// A partition whose clients are to be replaced stops at once, as the coordinator would have it do.
fn follow(routing: &Routing, handle: &PartitionHandle) {
    match routing.routes.of(&handle.partition.topic) {
        Some(route) if route.generation == handle.route().generation => handle.reroute(route),
        _ => handle.stop(),
    }
}

fn word(task: Task) -> &'static str {
    match task {
        Task::Fetch => "fetch",
        Task::Send => "delivery",
        Task::Copy => "copy",
        Task::Commit => "commit",
        Task::Log => "log",
    }
}

/// The orders that still count, oldest first, each with whether it pauses.
#[derive(Debug, Default)]
struct Pauses(Vec<(Selector, bool)>);

impl Pauses {
    pub fn set(&mut self, selector: &Selector, paused: bool) {
        self.0.retain(|(older, _)| !selector.covers(older));
        self.0.push((selector.clone(), paused));
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        self.0
            .iter()
            .rfind(|(selector, _)| selector.matches(partition))
            .is_some_and(|order| order.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_order_that_names_a_partition_decides() {
        let mut pauses = Pauses::default();
        for (selector, paused, expected) in [
            ("a:1", true, [false, true, false]),
            ("", true, [true, true, true]),
            ("a", false, [false, false, true]),
            ("a:0", true, [true, false, true]),
            ("", false, [false, false, false]),
        ] {
            pauses.set(&selector.parse().unwrap_or_default(), paused);
            let held = [("a", 0), ("a", 1), ("b", 0)]
                .map(|(topic, index)| pauses.holds(&Partition::new(topic, index)));
            assert_eq!(held, expected, "{selector} {paused}");
        }
        assert_eq!(pauses.0.len(), 1);
    }
}
