//! What a partition's thread shares with its senders, the committer and the coordinator.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::dedupes::DedupeWatch;
use super::lag::Lag;
use super::ledger::Jump;
use super::ports::{Abort, Headers, PartitionQueue};
use super::report;
use super::state::{Note, Task};
use crate::record::{Offset, Partition, Record};
use crate::runtime::{self, lock};
use crate::telemetry::metrics::{self, TopicMeter};

pub type PartitionState = crate::engine::state::PartitionState<Arc<Unsettled>>;
pub type Job = crate::engine::state::Job<Arc<Unsettled>>;

/// A record that is not settled yet.
pub struct Unsettled {
    pub record: Record,
    pub headers: Box<dyn Headers>,
}

pub struct PartitionHandle {
    /// Tells this assignment of the partition from any other.
    pub id: u64,
    pub partition: Partition,
    /// Closes at the fence.
    pub fenced: Receiver<()>,
    /// Gets a message at a stop or a pause, for the one job that waits for the rate limit.
    pub interrupted: Receiver<()>,
    pub meter: Arc<TopicMeter>,
    pub lag: Mutex<Lag>,
    pub dedupes: Mutex<DedupeWatch>,
    /// Of the record that was read last, or -1.
    pub last_timestamp: AtomicI64,
    /// Records that halted the process while earlier ones were unsettled.
    pub untold_halts: Mutex<Vec<Offset>>,
    /// Held by the thread that is taking the partition's next step.
    pub turn: Mutex<()>,
    commit_denied: AtomicBool,
    state: Mutex<PartitionState>,
    /// The coordinator takes it away, so a thread that was left behind in DNS or a connect can't
    /// come back and take records from the partition's next thread.
    queue: Mutex<Option<Box<dyn PartitionQueue>>>,
    /// `None` after the fence.
    requests: Mutex<Option<Requests>>,
    wake: Sender<()>,
    interrupt: Sender<()>,
}

struct Requests {
    aborts: BTreeMap<u64, Abort>,
    _unfenced: Sender<()>,
}

pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl PartitionHandle {
    pub fn new(
        partition: Partition,
        state: PartitionState,
        dedupes: DedupeWatch,
        queue: Option<Box<dyn PartitionQueue>>,
        wake: Sender<()>,
    ) -> Self {
        let ((unfenced, fenced), (interrupt, interrupted)) = (bounded(0), bounded(1));
        Self {
            id: next_id(),
            meter: metrics::topic(&partition.topic),
            lag: Mutex::default(),
            dedupes: Mutex::new(dedupes),
            last_timestamp: AtomicI64::new(-1),
            untold_halts: Mutex::default(),
            turn: Mutex::default(),
            partition,
            commit_denied: AtomicBool::new(false),
            fenced,
            interrupted,
            state: Mutex::new(state),
            queue: Mutex::new(queue),
            requests: Mutex::new(Some(Requests { aborts: BTreeMap::new(), _unfenced: unfenced })),
            wake,
            interrupt,
        }
    }

    /// Runs `change` under the lock, and logs what came of it once the lock is free.
    pub fn with<T>(&self, change: impl FnOnce(&mut PartitionState) -> T) -> T {
        let mut state = lock(&self.state);
        let (result, notes) = (change(&mut state), state.take_notes());
        drop(state);
        for note in notes {
            match &note {
                Note::Failed { task: Task::Send, .. } => self.meter.retried(),
                Note::Failed { task: Task::Copy, .. } => self.meter.poison_write_failed(),
                Note::Jumped(Jump::Removed { from, to }) => self.meter.lost(to.0.abs_diff(from.0)),
                _ => {}
            }
            report::note(&self.partition, note);
        }
        result
    }

    /// `None` once the queue has been taken away.
    pub fn queue<T>(&self, read: impl FnOnce(&mut dyn PartitionQueue) -> T) -> Option<T> {
        lock(&self.queue).as_mut().map(|queue| read(&mut **queue))
    }

    pub fn drop_queue(&self) {
        *lock(&self.queue) = None;
    }

    /// Has the fence abort this sender's requests, for as long as `work` runs.
    pub fn abortable(&self, abort: Abort, work: impl FnOnce()) {
        let id = next_id();
        if let Some(requests) = &mut *lock(&self.requests) {
            requests.aborts.insert(id, abort);
        }
        work();
        if let Some(requests) = &mut *lock(&self.requests) {
            requests.aborts.remove(&id);
        }
    }

    /// Has the thread start nothing new.
    pub fn stop(&self) {
        self.with(|state| state.stop(runtime::now()));
        self.interrupt();
    }

    /// Ends whatever is in flight, and lets nothing more start or settle.
    pub fn fence(&self) {
        // Held throughout, so that every sender whose answer is ignored has been aborted.
        let mut requests = lock(&self.requests);
        self.with(PartitionState::fence);
        requests.take().iter().flat_map(|requests| requests.aborts.values()).for_each(|it| it());
        self.interrupt();
    }

    /// Ends whichever wait the partition's thread is in, or its next one.
    pub fn wake(&self) {
        _ = self.wake.try_send(());
    }

    /// Has the thread and its senders look again at what may start.
    pub fn interrupt(&self) {
        self.wake();
        _ = self.interrupt.try_send(());
    }

    /// Whether its last commit was refused for a reason that waiting will not fix.
    pub fn is_commit_denied(&self) -> bool {
        self.commit_denied.load(Ordering::Relaxed)
    }

    pub fn set_commit_denied(&self, commit_denied: bool) {
        self.commit_denied.store(commit_denied, Ordering::Relaxed);
    }
}
