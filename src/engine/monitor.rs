//! The running connector as its listener sees it: health, status, pause and resume.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use log::{info, warn};

use super::connectivity::Connectivity;
use super::ports::{KafkaError, Metadata};
use super::slot::Slot;
use super::{Survey, gauge, lock};
use crate::engine::settings::Settings;
use crate::observe::{PartitionStatus, State, Status};
use crate::record::{Partition, Selector};
use crate::rules::partition::Task;
use crate::rules::pauses::Pauses;
use crate::rules::progress::Cause;
use crate::runtime::{self};

/// How long the coordinator may go without turning, besides a wait to leave the group.
const MISSED_TURNS: Duration = Duration::from_secs(10);

pub struct Monitor {
    pub(super) settings: Arc<Settings>,
    pub(super) connectivity: Connectivity,
    turned: Mutex<Instant>,
    ready: AtomicBool,
    /// No rebalance or stop is under way, either of which holds fetches up.
    steady: AtomicBool,
    board: Mutex<Board>,
}

/// Under one lock, so that a partition that arrives during a pause can't miss it.
#[derive(Default)]
struct Board {
    held: BTreeMap<Partition, Arc<Slot>>,
    pauses: Pauses,
    /// All that the settings select, held here or not.
    chosen: Vec<Partition>,
    missing_topics: Vec<String>,
}

impl Monitor {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            settings: Arc::new(settings),
            connectivity: Connectivity::default(),
            turned: Mutex::new(runtime::now()),
            ready: AtomicBool::new(false),
            steady: AtomicBool::new(false),
            board: Mutex::default(),
        })
    }

    /// Takes a survey, and notes what it shows of the cluster.
    pub(super) fn survey(&self, client: &dyn Metadata) -> Result<Survey, KafkaError> {
        let survey = self.connectivity.noted(Survey::take(&self.settings, client))?;
        lock(&self.board).missing_topics.clone_from(&survey.missing_topics);
        Ok(survey)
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
        lock(&self.board).chosen.clone()
    }

    pub(super) fn set_chosen(&self, partitions: &[Partition]) {
        lock(&self.board).chosen = partitions.to_vec();
    }

    /// Must come before the partition's thread starts.
    pub(super) fn add(&self, slot: &Arc<Slot>) {
        let mut board = lock(&self.board);
        if board.pauses.holds(&slot.partition) {
            slot.with(|machine| machine.pause());
        }
        board.held.insert(slot.partition.clone(), slot.clone());
    }

    pub(super) fn remove(&self, partition: &Partition) {
        lock(&self.board).held.remove(partition);
    }

    pub(super) fn held(&self, selector: &Selector) -> Vec<Arc<Slot>> {
        lock(&self.board)
            .held
            .values()
            .filter(|slot| selector.matches(&slot.partition))
            .cloned()
            .collect()
    }

    /// Whether the coordinator is turning. A stall is healthy: a restart would not help it. A log
    /// that can't take a poison record's line is not, since it can't tell of that either.
    pub fn is_healthy(&self) -> bool {
        runtime::since(*lock(&self.turned)) < MISSED_TURNS + self.settings.shutdown_timeout
            && !crate::observe::is_log_failing()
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
        let deadline = runtime::now() + self.settings.shutdown_timeout;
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
        let mut board = lock(&self.board);
        if *selector != Selector::default()
            && !board.chosen.iter().any(|partition| selector.matches(partition))
        {
            return Err(format!(
                "this connector does not read {selector}; `status` lists what it holds"
            ));
        }
        board.pauses.set(selector, paused);
        for slot in board.held.values().filter(|slot| selector.matches(&slot.partition)) {
            slot.with(
                |machine| if paused { machine.pause() } else { machine.resume(runtime::now()) },
            );
            slot.interrupt();
        }
        Ok(())
    }

    fn status_of(&self, selector: &Selector) -> Status {
        Status {
            partitions: self.held(selector).iter().map(|slot| self.describe(slot)).collect(),
            connected: Some(self.connectivity.is_connected()),
            missing_topics: Some(lock(&self.board).missing_topics.clone()),
        }
    }

    fn describe(&self, slot: &Slot) -> PartitionStatus {
        let now = runtime::now();
        let (view, gauge) = (slot.with(|machine| machine.view(now)), *lock(&slot.gauge));
        let (stall, last) =
            (view.hold_up.as_ref(), view.hold_up.as_ref().and_then(|stall| stall.last.as_ref()));
        let running = stall.filter(|_| !view.paused);
        // The end is up to a second old, and reading may have passed it.
        let end = gauge.end.and(gauge.end.max(view.next_to_read));
        let lag = end.zip(view.position).map(|(end, position)| end.0 - position.0);
        let next_retry = running
            .and_then(|stall| stall.retry_at)
            .and_then(|at| Timestamp::now().checked_add(at.saturating_duration_since(now)).ok());
        let mut status = PartitionStatus {
            topic: slot.partition.topic.to_string(),
            partition: slot.partition.index,
            state: match stall {
                _ if view.paused => State::Paused,
                Some(stall) if stall.lasted >= self.settings.stall_warning => State::Stalled,
                Some(_) => State::Retrying,
                None if view.oldest.is_some() || gauge.rate > 0.0 || lag > Some(0) => {
                    State::Flowing
                }
                None => State::Idle,
            },
            offset: view.position.map(|at| at.0),
            committed: view.committed.map(|at| at.0),
            end: end.map(|at| at.0),
            lag,
            behind_transaction: 0,
            rate: gauge.rate,
            in_flight: view.in_flight,
            held: view.held,
            waiting_for: stall.map(|stall| word(stall.task).into()),
            stall_seconds: running.map_or(0.0, |stall| stall.lasted.as_millis() as f64 / 1e3),
            attempts: stall.map_or(0, |stall| stall.attempts),
            last_status: last.and_then(|failure| failure.status),
            last_error: last.map(ToString::to_string),
            next_retry: next_retry.map(|at| format!("{at:.3}")),
            retention_seconds: gauge.outlook.time_left.map(|left| left.as_secs() as f64),
            retention_risk: gauge.outlook.is_risky(),
        };
        let unfed = gauge.progress.stall(self.settings.stall_warning, now);
        if let Some((cause, lasted)) = unfed.filter(|_| stall.is_none() && !view.paused) {
            let (waiting_for, behind) = match cause {
                Cause::Fetch { .. } => (word(Task::Fetch), 0),
                Cause::Transaction { first, high } => ("transaction", high.0.abs_diff(first.0)),
            };
            status.state = State::Stalled;
            status.waiting_for = Some(waiting_for.into());
            status.behind_transaction = behind;
            status.stall_seconds = lasted.as_millis() as f64 / 1e3;
            status.last_error = Some(gauge::explain(&self.settings, &slot.partition, cause));
        }
        status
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
