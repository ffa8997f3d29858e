//! The transactional producers of `--poison-exactly-once`. Each partition has an id of its own, and a
//! producer only while it writes copies.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use log::{debug, warn};

use super::discard;
use super::ports::{Cluster, Consumer, KafkaError, Transactor};
use super::settings::Settings;
use crate::record::Partition;
use crate::runtime::{self};
use crate::runtime::{lock, spawn};

/// A producer costs threads and connections, so there are at most this many, each kept for so long.
const MOST: usize = 64;
const IDLE: Duration = Duration::from_secs(10);

/// How many ids are fenced side by side after an assignment.
const FENCERS: usize = 8;

/// How often a wait for a producer looks whether it is still wanted.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct Transactors {
    pool: Arc<Pool>,
    _reaping: Sender<()>,
}

struct Pool {
    settings: Arc<Settings>,
    cluster: Arc<dyn Cluster>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One user an id, or this process would fence itself.
    leased: BTreeSet<Partition>,
    /// Oldest first.
    idle: VecDeque<(Partition, Arc<dyn Transactor>, Instant)>,
    to_fence: BTreeSet<Partition>,
    /// They go first, if they are still to be fenced.
    urgent: BTreeSet<Partition>,
    fencers: usize,
    /// Dropped when a lease ends, which wakes those that wait for one.
    waiters: Vec<Sender<()>>,
    /// A failure to fence has been logged since the last assignment.
    warned: bool,
}

/// The sole use of a partition's id.
pub struct Lease<'a> {
    pool: &'a Pool,
    partition: Partition,
    /// Its last transaction committed.
    pub kept: Option<Arc<dyn Transactor>>,
}

impl Transactors {
    pub fn new(settings: &Arc<Settings>, cluster: &Arc<dyn Cluster>) -> Result<Self, String> {
        let (settings, cluster) = (settings.clone(), cluster.clone());
        let pool = Arc::new(Pool { settings, cluster, state: Mutex::default() });
        let ((reaping, wanted), reaped) = (bounded(0), pool.clone());
        spawn("transactors", move || {
            while runtime::stays_open(&wanted, IDLE / 10) {
                let idle = &mut lock(&reaped.state).idle;
                while let Some(old) = idle.pop_front_if(|(.., since)| runtime::since(*since) > IDLE)
                {
                    discard(old);
                }
            }
            lock(&reaped.state).to_fence.clear();
        })?;
        Ok(Self { pool, _reaping: reaping })
    }

    /// Ends, in the background, any transaction that these partitions' last owners left open. Until
    /// then the group withholds the commit that such a transaction would move.
    pub fn assigned(&self, partitions: &[Partition], consumer: &dyn Consumer) {
        // Thousands of ids take minutes, and one withheld commit holds up the whole assignment.
        let group = self.pool.settings.source.group().filter(|_| partitions.len() > FENCERS);
        let withheld = group.and_then(|group| consumer.withheld(group, partitions).ok());
        let mut state = lock(&self.pool.state);
        state.urgent = withheld.unwrap_or_default();
        state.to_fence.extend(partitions.iter().cloned());
        state.warned = false;
        while state.fencers < FENCERS.min(state.to_fence.len()) {
            let pool = self.pool.clone();
            if spawn("fencer", move || pool.fence_all()).is_err() {
                return;
            }
            state.fencers += 1;
        }
    }

    /// The id is the next owner's, whose producer a late fence would only disturb.
    pub fn given_up(&self, partition: &Partition) {
        let mut state = lock(&self.pool.state);
        state.to_fence.remove(partition);
        state.take_idle(partition).into_iter().for_each(discard);
    }

    /// Waits until there is room for this partition's producer, for as long as it is `wanted`.
    pub fn lease(&self, partition: &Partition, wanted: impl Fn() -> bool) -> Option<Lease<'_>> {
        while wanted() {
            let mut state = lock(&self.pool.state);
            if state.leased.len() < MOST && !state.leased.contains(partition) {
                return Some(self.pool.lease(&mut state, partition.clone()));
            }
            drop(self.pool.wait(state));
        }
        None
    }
}

impl State {
    fn take_idle(&mut self, partition: &Partition) -> Option<Arc<dyn Transactor>> {
        let at = self.idle.iter().position(|(idle, ..)| idle == partition)?;
        self.idle.remove(at).map(|(_, transactor, _)| transactor)
    }
}

impl Pool {
    fn wait<'a>(&'a self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let (waiter, woken) = bounded(0);
        state.waiters.push(waiter);
        drop(state);
        _ = runtime::recv_timeout(&woken, LOOK_AGAIN);
        lock(&self.state)
    }

    fn lease(&self, state: &mut State, partition: Partition) -> Lease<'_> {
        let mut kept = state.take_idle(&partition);
        // One from an earlier tenure may have been shut out since.
        if state.to_fence.remove(&partition) {
            kept.take().into_iter().for_each(discard);
        }
        state.leased.insert(partition.clone());
        if state.leased.len() + state.idle.len() > MOST {
            discard(state.idle.pop_front());
        }
        Lease { pool: self, partition, kept }
    }

    fn fence_all(&self) {
        while let Some(lease) = self.next_to_fence() {
            let partition = &lease.partition;
            debug!("fencing the transactional id of {partition}");
            match lease.fence() {
                Ok(transactor) => {
                    debug!("fenced the transactional id of {partition}");
                    discard(transactor);
                }
                Err(error) if !std::mem::replace(&mut lock(&self.state).warned, true) => warn!(
                    "cannot fence the transactional id of {partition}, so a transaction that its \
                     last owner left open ends only at its timeout: {}",
                    error.explained()
                ),
                Err(_) => {}
            }
        }
    }

    fn next_to_fence(&self) -> Option<Lease<'_>> {
        let mut state = lock(&self.state);
        while !state.to_fence.is_empty() {
            let free = {
                let mut in_order =
                    state.urgent.intersection(&state.to_fence).chain(&state.to_fence);
                in_order.find(|partition| !state.leased.contains(partition)).cloned()
            };
            match free.filter(|_| state.leased.len() < MOST) {
                Some(partition) => return Some(self.lease(&mut state, partition)),
                None => state = self.wait(state),
            }
        }
        state.fencers -= 1;
        None
    }
}

impl Lease<'_> {
    /// A new producer, with every earlier one of this id shut out.
    pub fn fence(&self) -> Result<Arc<dyn Transactor>, KafkaError> {
        let transactor = self.pool.cluster.transactor(&self.partition)?;
        match transactor.fence() {
            Ok(()) => Ok(transactor),
            Err(error) => {
                discard(transactor);
                Err(error)
            }
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        state.leased.remove(&self.partition);
        let kept = self.kept.take();
        state.idle.extend(kept.map(|kept| (self.partition.clone(), kept, runtime::now())));
        state.waiters.clear();
    }
}
