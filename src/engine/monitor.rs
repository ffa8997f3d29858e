//! The running connector as its operators see it: health, status, pauses, orders and reloads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use log::{info, warn};

use super::control::Control;
use super::handle::PartitionHandle;
use super::metadata::{Connectivity, Survey};
use super::orders::Pauses;
use super::ports::{KafkaError, Metadata, Ports};
use super::routing::Routing;
use super::settings::Settings;
use super::state::Totals;
use super::status::{describe, for_commit};
use crate::record::{Partition, Position, Selector};
use crate::runtime::{self, lock};
use crate::telemetry::{PartitionStatus, Signature, State, Status};

/// How long the coordinator may go without turning, besides a wait to leave the group.
const MISSED_TURNS: Duration = Duration::from_secs(10);

pub struct Monitor {
    /// Replaced only under the lock of `partitions`.
    routing: Mutex<Arc<Routing>>,
    pub(super) connectivity: Connectivity,
    turned: Mutex<Instant>,
    ready: AtomicBool,
    has_been_ready: AtomicBool,
    stopping: AtomicBool,
    /// No rebalance or stop is under way, either of which holds fetches up.
    steady: AtomicBool,
    partitions: Mutex<Partitions>,
}

/// Under one lock, so that a partition that arrives during a pause can't miss it.
#[derive(Default)]
struct Partitions {
    held: BTreeMap<Partition, Arc<PartitionHandle>>,
    /// Those of this process alone.
    pauses: Pauses,
    control: Control,
    /// Where each that a backfill has let go of stood then, and what they had settled.
    left: (BTreeMap<Partition, Position>, Totals),
    /// All that the settings select, held here or not.
    chosen: Vec<Partition>,
    cluster_id: Option<String>,
    missing_topics: Vec<String>,
    /// Why the last reload was refused, if it was.
    reload_error: Option<String>,
}

impl Partitions {
    /// Brings a partition in line with the pauses and the skips.
    fn apply(&self, handle: &PartitionHandle) {
        let (partition, now) = (&handle.partition, runtime::now());
        let paused = self.pauses.of(partition).is_some()
            || self.control.pause_of(partition).is_some()
            || self.control.blind_since().is_some();
        let (has_changed, skips) = handle.with(|state| {
            (state.set_paused(paused), state.take_skips(self.control.skips(partition), now))
        });
        skips.iter().for_each(|skip| handle.abort(&skip.offsets));
        if has_changed || !skips.is_empty() {
            handle.interrupt();
        }
    }

    /// Returns whether that calls for a commit.
    fn publish(&self, handle: &PartitionHandle) -> bool {
        let is_paused_here = self.pauses.of(&handle.partition).is_some();
        let status = for_commit(handle, &self.control, is_paused_here);
        handle.with(|state| state.publish(status, runtime::now()))
    }

    /// A resume also cuts every backoff short.
    fn apply_all(&self, resumed: &[Selector]) {
        for handle in self.held.values() {
            self.apply(handle);
            if resumed.iter().any(|selector| selector.matches(&handle.partition)) {
                handle.with(|state| state.end_backoffs(runtime::now()));
                handle.interrupt();
            }
        }
    }
}

impl Monitor {
    pub fn new(settings: Settings, ports: Ports) -> Arc<Self> {
        Arc::new(Self {
            routing: Mutex::new(Arc::new(Routing::new(settings, ports))),
            connectivity: Connectivity::default(),
            turned: Mutex::new(runtime::now()),
            ready: AtomicBool::new(false),
            has_been_ready: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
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
        self.has_been_ready.fetch_or(ready, Ordering::Relaxed);
    }

    pub(super) fn set_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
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
        all.apply(handle);
        all.publish(handle);
        follow(&self.routing(), handle);
        all.held.insert(handle.partition.clone(), handle.clone());
    }

    pub(super) fn remove(&self, partition: &Partition) {
        let Partitions { held, left, .. } = &mut *lock(&self.partitions);
        if let Some(handle) =
            held.remove(partition).filter(|it| it.route().process.backfill.is_some())
        {
            note_progress(left, &handle);
        }
    }

    /// Where each partition of a backfill stands, and what it has settled in all.
    pub fn progress(&self) -> (BTreeMap<Partition, Position>, Totals) {
        let all = lock(&self.partitions);
        let mut progress = all.left.clone();
        all.held.values().for_each(|handle| note_progress(&mut progress, handle));
        progress
    }

    pub(super) fn with_control<T>(&self, read: impl FnOnce(&Control) -> T) -> T {
        read(&lock(&self.partitions).control)
    }

    /// Changes what is known of the group's orders, and has the partitions follow.
    pub(super) fn obey(&self, resumed: &[Selector], change: impl FnOnce(&mut Control)) {
        let mut all = lock(&self.partitions);
        change(&mut all.control);
        all.apply_all(resumed);
    }

    /// Where the control topic is denied, an operator may be granting it in order to end a stall.
    pub(super) fn may_expect_orders(&self) -> bool {
        let is_held_up = |handle: &Arc<PartitionHandle>| {
            handle.with(|state| state.view(runtime::now())).hold_up.is_some()
        };
        let all = lock(&self.partitions);
        !all.control.is_denied()
            || all.control.problem().is_some()
            || all.held.values().any(is_held_up)
    }

    /// Puts each partition's status into its commits. Returns whether that calls for one.
    pub(super) fn publish(&self) -> bool {
        let all = lock(&self.partitions);
        all.held.values().filter(|handle| all.publish(handle)).count() > 0
    }

    pub(super) fn held(&self, selector: &Selector) -> Vec<Arc<PartitionHandle>> {
        lock(&self.partitions)
            .held
            .values()
            .filter(|handle| selector.matches(&handle.partition))
            .cloned()
            .collect()
    }

    pub fn shutdown_timeout(&self) -> Duration {
        self.settings().shutdown_timeout
    }

    /// Whether the coordinator is turning, as it does through any outage or stall.
    pub fn is_turning(&self) -> bool {
        runtime::since(*lock(&self.turned)) < MISSED_TURNS + self.shutdown_timeout()
    }

    /// A stall is healthy: a restart would not help it. A log that can't take a poison record's line
    /// is not, since it can't tell of that either.
    pub fn is_healthy(&self) -> bool {
        self.is_turning() && !crate::telemetry::is_log_failing()
    }

    /// Whether the group is joined, or the partitions are assigned.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn has_been_ready(&self) -> bool {
        self.has_been_ready.load(Ordering::Relaxed)
    }

    /// Whether the process is on its way out. A renewal of the client is no stop.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    pub fn status(&self) -> Status {
        self.status_of(&Selector::default())
    }

    /// Waits for the requests in flight, as a stop would: one that has begun may not have reached
    /// Duraton yet.
    pub fn pause(&self, selector: &Selector) -> Result<Status, String> {
        self.order(selector, true)?;
        warn!(event = "paused"; "paused {selector}, until a resume or a restart");
        let deadline = runtime::now() + self.shutdown_timeout();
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
        info!(event = "resumed"; "resumed {selector}");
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
        all.pauses.set(selector, paused.then(Signature::default));
        all.apply_all(if paused { &[] } else { std::slice::from_ref(selector) });
        Ok(())
    }

    fn status_of(&self, selector: &Selector) -> Status {
        let all = lock(&self.partitions);
        let held = all.held.values().filter(|handle| selector.matches(&handle.partition));
        Status {
            partitions: held.map(|handle| describe(handle, &all.control).0).collect(),
            connected: Some(self.connectivity.is_connected()),
            missing_topics: Some(all.missing_topics.clone()),
            reload_error: all.reload_error.clone(),
            orders_error: all.control.problem().map(String::from),
        }
    }
}

fn note_progress(progress: &mut (BTreeMap<Partition, Position>, Totals), handle: &PartitionHandle) {
    let (position, totals) = handle.with(|state| (state.position(), state.totals()));
    progress.0.extend(position.map(|at| (handle.partition.clone(), at)));
    progress.1 += totals;
}

/// A partition whose clients are to be replaced stops at once, as the coordinator would have it do.
fn follow(routing: &Routing, handle: &PartitionHandle) {
    match routing.routes.of(&handle.partition.topic) {
        Some(route) if route.generation == handle.route().generation => handle.reroute(route),
        _ => handle.stop(),
    }
}
