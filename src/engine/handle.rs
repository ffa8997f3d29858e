//! What a partition's thread shares with its senders, the committer and the coordinator.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::buffer::{Allocation, Share};
use super::dedupes::DedupeWatch;
use super::lag::Lag;
use super::ledger::Jump;
use super::ports::{Abort, Connection, Headers, PartitionQueue};
use super::report::{self, Subject, Trace};
use super::routing::Route;
use super::state::{self, Note, Task};
use crate::event::{Part, Split};
use crate::record::{Offset, Partition, Record};
use crate::runtime::{self, lock};
use crate::telemetry::metrics::{self, TopicMeter};

pub type PartitionState = state::PartitionState<Arc<Unsettled>>;

/// One attempt, which keeps to the route that it was handed out under.
pub struct Job {
    pub work: state::Job<Arc<Unsettled>>,
    pub route: Arc<Route>,
}

/// A record that is not settled yet.
pub struct Unsettled {
    pub record: Record,
    pub headers: Box<dyn Headers>,
    /// Kept from one of its parts to the next.
    pub next_parts: Mutex<Option<Box<NextParts>>>,
}

/// The parts of a split record that go next. There is at least one.
pub struct NextParts {
    pub made_by: Arc<Route>,
    pub split: Split,
    pub parts: VecDeque<Part>,
    /// There was no room for all. The rest are made again when these have gone.
    pub has_more: bool,
    pub _memory: Allocation,
}

/// One thread's connection to Duraton. It follows the route of each job, and the fence aborts it.
#[derive(Default)]
pub struct Link {
    http: Option<(Arc<Route>, Box<dyn Connection>)>,
    abortable: Option<Abortable>,
}

struct Abortable(Arc<PartitionHandle>, u64, Arc<Sending>);

/// What a skip needs in order to end one connection's request.
#[derive(Default)]
struct Sending {
    offset: AtomicI64,
    is_aborted: AtomicBool,
}

impl Link {
    pub fn to(&mut self, job: &Job, handle: &Arc<PartitionHandle>) -> &mut dyn Connection {
        let (route, offset) = (&job.route, job.work.record.record.offset);
        let is_aborted = self.abortable.iter().any(|it| it.2.is_aborted.load(Ordering::SeqCst));
        if self.http.take_if(|(old, _)| is_aborted || !Arc::ptr_eq(old, route)).is_some() {
            self.abortable = None;
        }
        let (_, http) =
            self.http.get_or_insert_with(|| (route.clone(), route.delivery.connection()));
        if self.abortable.as_ref().is_none_or(|it| it.0.id != handle.id) {
            let (id, sending) = (next_id(), Arc::<Sending>::default());
            if let Some(requests) = &mut *lock(&handle.requests) {
                requests.aborts.insert(id, (http.abort_handle(), sending.clone()));
            }
            self.abortable = Some(Abortable(handle.clone(), id, sending));
        }
        self.abortable.iter().for_each(|it| it.2.offset.store(offset.0, Ordering::SeqCst));
        &mut **http
    }
}

impl Drop for Abortable {
    fn drop(&mut self) {
        lock(&self.0.requests).iter_mut().for_each(|requests| _ = requests.aborts.remove(&self.1));
    }
}

pub struct PartitionHandle {
    /// Tells this assignment of the partition from any other.
    pub id: u64,
    pub partition: Partition,
    pub share: Arc<Share>,
    /// Closes at the fence.
    pub fenced: Receiver<()>,
    /// Gets a message at a stop, a pause or a reload, for the one job that waits for the rate limit.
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
    /// The route that it is on, and the one that a reload wants it on.
    routes: Mutex<(Arc<Route>, Option<Arc<Route>>)>,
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
    aborts: BTreeMap<u64, (Abort, Arc<Sending>)>,
    _unfenced: Sender<()>,
}

pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl PartitionHandle {
    pub fn new(
        partition: Partition,
        route: Arc<Route>,
        state: PartitionState,
        dedupes: DedupeWatch,
        queue: Option<Box<dyn PartitionQueue>>,
        share: Arc<Share>,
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
            share,
            routes: Mutex::new((route, None)),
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
            report::note(self.subject(&self.route()), note);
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

    pub fn route(&self) -> Arc<Route> {
        lock(&self.routes).0.clone()
    }

    /// The route that it is on, and the next, if it has yet to take that.
    pub fn routes(&self) -> (Arc<Route>, Option<Arc<Route>>) {
        lock(&self.routes).clone()
    }

    /// Has the partition's thread take `route` before it starts anything more.
    pub fn reroute(&self, route: &Arc<Route>) {
        let (current, next) = &mut *lock(&self.routes);
        if !Arc::ptr_eq(current, route) {
            *next = Some(route.clone());
            self.interrupt();
        }
    }

    pub fn take_route(&self, route: &Arc<Route>) {
        let (current, next) = &mut *lock(&self.routes);
        next.take_if(|next| Arc::ptr_eq(next, route));
        *current = route.clone();
    }

    pub fn subject<'a>(&'a self, route: &'a Route) -> Subject<'a> {
        let (partition, trace) = (&self.partition, Trace::Known(None));
        Subject { partition, route: &route.settings, process: &route.process, trace }
    }

    /// See [`Limits::claim`](super::limits::Limits::claim).
    pub fn claim(&self, route: &Route, using: usize, wants_more: bool) -> bool {
        route.limits.claim(self.id, &self.wake, using, wants_more)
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
        requests.take().iter().flat_map(|requests| requests.aborts.values()).for_each(|it| it.0());
        self.interrupt();
    }

    /// Ends the requests for these records.
    pub fn abort(&self, offsets: &RangeInclusive<Offset>) {
        for (abort, sending) in lock(&self.requests).iter().flat_map(|it| it.aborts.values()) {
            if offsets.contains(&Offset(sending.offset.load(Ordering::SeqCst))) {
                sending.is_aborted.store(true, Ordering::SeqCst);
                abort();
            }
        }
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
