//! Writes a refused record's copy: plainly, or in one transaction with its commit.

use std::collections::{BTreeSet, VecDeque};
use std::slice;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{debug, warn};

use super::handle::{PartitionHandle, Unsettled};
use super::ports::{
    Ack, Cluster, Consumer, ErrorKind, KafkaError, PoisonCopy, Producer, QUERY_TIMEOUT, Transactor,
};
use super::report;
use super::settings::Settings;
use super::stopping::discard;
use crate::record::Partition;
use crate::runtime::{self, lock, select, spawn};
use crate::verdict::{Failure, Refusal};

pub struct PoisonWriter {
    cluster: Arc<dyn Cluster>,
    /// For every route whose copies are plain. A reload may be the first to call for it.
    producer: Mutex<Option<Arc<dyn Producer>>>,
    transactors: Option<Transactors>,
}

pub enum Begun {
    Queued(Receiver<Ack>),
    Done,
}

pub enum NotCopied {
    Failed(Failure),
    /// The partition is no longer ours, or may start nothing. The job is over.
    Stopped,
}

/// Makes the kinds of producer that copies would use, so that bad properties are refused before
/// anything is consumed. They are only to be let go of.
pub fn trial_producer(settings: &Settings, cluster: &dyn Cluster) -> Result<Box<dyn Send>, String> {
    let transactor =
        settings.uses_transactions().then(|| cluster.transactor(&Partition::new("unused", 0)));
    Ok(Box::new((transactor.transpose().map_err(refused)?, plain_producer(settings, cluster)?)))
}

fn plain_producer(
    settings: &Settings,
    cluster: &dyn Cluster,
) -> Result<Option<Arc<dyn Producer>>, String> {
    let mut routes = settings.routes.iter();
    let is_needed = routes.any(|it| it.poison_topic().is_some() && !it.poison_exactly_once);
    is_needed.then(|| cluster.producer().map(Arc::from).map_err(refused)).transpose()
}

fn refused(error: KafkaError) -> String {
    report::no_client("producer", &error)
}

impl PoisonWriter {
    pub fn new(settings: &Settings, cluster: &Arc<dyn Cluster>) -> Result<Self, String> {
        let transactors = settings.uses_transactions().then(|| Transactors::new(cluster));
        let producer = Mutex::new(plain_producer(settings, &**cluster)?);
        Ok(Self { cluster: cluster.clone(), producer, transactors: transactors.transpose()? })
    }

    pub fn assigned(&self, settings: &Settings, partitions: &[Partition], consumer: &dyn Consumer) {
        let Some((transactors, group)) = self.transactors.as_ref().zip(settings.source.group())
        else {
            return;
        };
        let is_transactional =
            |it: &&Partition| settings.route(&it.topic).is_some_and(|it| it.poison_exactly_once);
        let partitions = Vec::from_iter(partitions.iter().filter(is_transactional).cloned());
        transactors.assigned(group, &partitions, consumer);
    }

    pub fn given_up(&self, partition: &Partition) {
        self.transactors.iter().for_each(|transactors| transactors.given_up(partition));
    }

    fn producer(&self) -> Result<Arc<dyn Producer>, KafkaError> {
        let mut kept = lock(&self.producer);
        let producer = kept.take().map_or_else(|| self.cluster.producer().map(Arc::from), Ok)?;
        Ok(kept.insert(producer).clone())
    }

    /// Queues a plain copy, or runs a transaction to its end.
    pub fn begin(
        &self,
        writing: &Writing,
        Unsettled { record, headers, .. }: &Unsettled,
        why: &Refusal,
    ) -> Result<Begun, NotCopied> {
        let copy = PoisonCopy { topic: writing.topic, record, headers: &**headers, why };
        writing.will_be_kept()?;
        match self.transactors.as_ref().filter(|_| writing.exactly_once) {
            Some(transactors) => writing.once(transactors, &copy).map(|()| Begun::Done),
            None => {
                let producer = writing.check(self.producer())?;
                writing.still_ours()?;
                writing.check(producer.copy(&copy)).map(Begun::Queued)
            }
        }
    }

    /// Returns once the broker has the copy for good.
    pub fn finish(&self, writing: &Writing, begun: Begun) -> Result<(), NotCopied> {
        let Begun::Queued(queued) = begun else { return Ok(()) };
        writing.acknowledged(&queued, None)?;
        writing.will_be_kept()
    }
}

/// Whose copy it is, and where it goes.
pub struct Writing<'a> {
    pub consumer: &'a dyn Consumer,
    pub handle: &'a PartitionHandle,
    pub topic: &'a str,
    pub exactly_once: bool,
}

impl Writing<'_> {
    fn check<T>(&self, result: Result<T, KafkaError>) -> Result<T, NotCopied> {
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::MetadataTooLarge) {
            self.handle.with(|state| state.shed_metadata());
        }
        result.map_err(|error| NotCopied::Failed(error.about(self.topic).into()))
    }

    /// Asked after the write too, since the topic may have been made while the copy waited for it.
    fn will_be_kept(&self) -> Result<(), NotCopied> {
        let topic = self.topic;
        if !self.check(self.consumer.is_compacted(topic))? {
            return Ok(());
        }
        Err(NotCopied::Failed(Failure {
            cause: format!(
                "the poison topic {topic} is compacted, so a copy would erase earlier ones with its key"
            ),
            remedy: Some(format!("set cleanup.policy=delete on {topic}")),
            ..Failure::default()
        }))
    }

    /// A stop lets the copy finish. Only the fence at its deadline ends this wait.
    fn acknowledged(
        &self,
        queued: &Receiver<Ack>,
        until: Option<Instant>,
    ) -> Result<(), NotCopied> {
        let failed = |cause, remedy: Option<&str>| {
            let cause = format!("{}: {cause}", self.topic);
            Err(NotCopied::Failed(Failure {
                cause,
                remedy: remedy.map(Into::into),
                ..Failure::default()
            }))
        };
        select! {
            recv(*queued) -> ack => match ack {
                Some(ack) => self.check(ack),
                None => failed("the producer failed before the broker answered", None),
            },
            recv(self.handle.fenced) -> _ => Err(NotCopied::Stopped),
            until(until) => failed(
                "the group's coordinator did not answer",
                Some("check that the brokers are up at --brokers and at the addresses that they \
                      advertise, and that security.protocol matches the listener"),
            ),
        }
    }

    fn still_ours(&self) -> Result<(), NotCopied> {
        if self.handle.with(|state| state.is_over()) { Err(NotCopied::Stopped) } else { Ok(()) }
    }

    fn once(&self, transactors: &Transactors, copy: &PoisonCopy) -> Result<(), NotCopied> {
        let lease = transactors.lease(&self.handle.partition, || self.still_ours().is_ok());
        let mut lease = lease.ok_or(NotCopied::Stopped)?;
        let (transactor, is_new) = match lease.kept.take() {
            Some(kept) => (kept, false),
            None => (self.check(lease.fence())?, true),
        };
        let result = self.transact(&transactor, copy, is_new);
        match result {
            Ok(()) => lease.kept = Some(transactor),
            Err(_) => {
                transactor.abort();
                discard(transactor);
            }
        }
        result
    }

    fn transact(
        &self,
        transactor: &Arc<dyn Transactor>,
        copy: &PoisonCopy,
        is_new: bool,
    ) -> Result<(), NotCopied> {
        let record = copy.record;
        // An earlier attempt may have committed with its answer lost. The fence has settled that.
        if is_new {
            let commits =
                self.check(self.consumer.committed(slice::from_ref(&record.partition)))?;
            if commits.get(&record.partition).is_some_and(|commit| *commit > record.offset.at()) {
                return Ok(());
            }
        }
        self.still_ours()?;
        self.acknowledged(&self.check(transactor.begin(copy))?, None)?;
        self.will_be_kept()?;
        // In this order. A partition is fenced before the member joins again without it, so a
        // membership that was read while it was still ours is one that the group can judge.
        let membership = self.check(self.consumer.membership())?;
        let past = self.handle.with(|state| state.checkpoint(record.offset.after()));
        self.still_ours()?;
        let passed = transactor.clone().pass((record.partition.clone(), past), membership);
        self.acknowledged(&passed, Some(runtime::now() + 2 * QUERY_TIMEOUT))?;
        self.still_ours()?;
        self.check(transactor.commit())
    }
}

/// A producer costs threads and connections, so there are at most this many, each kept for so long.
const MOST_PRODUCERS: usize = 64;
const IDLE: Duration = Duration::from_secs(10);

/// How many ids are fenced side by side after an assignment.
const FENCERS: usize = 8;

/// How often a wait for a producer looks whether it is still wanted.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// The transactional producers of `--poison-exactly-once`. Each partition has an id of its own, and a
/// producer only while it writes copies.
struct Transactors {
    pool: Arc<Pool>,
    _reaping: Sender<()>,
}

struct Pool {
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
struct Lease<'a> {
    pool: &'a Pool,
    partition: Partition,
    /// Its last transaction committed.
    kept: Option<Arc<dyn Transactor>>,
}

impl Transactors {
    pub fn new(cluster: &Arc<dyn Cluster>) -> Result<Self, String> {
        let pool = Arc::new(Pool { cluster: cluster.clone(), state: Mutex::default() });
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
    pub fn assigned(&self, group: &str, partitions: &[Partition], consumer: &dyn Consumer) {
        // Thousands of ids take minutes, and one withheld commit holds up the whole assignment.
        let group = Some(group).filter(|_| partitions.len() > FENCERS);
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
            if state.leased.len() < MOST_PRODUCERS && !state.leased.contains(partition) {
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
        // One from an earlier assignment may have been shut out since.
        if state.to_fence.remove(&partition) {
            kept.take().into_iter().for_each(discard);
        }
        state.leased.insert(partition.clone());
        if state.leased.len() + state.idle.len() > MOST_PRODUCERS {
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
                    event = "fence_failed";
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
            match free.filter(|_| state.leased.len() < MOST_PRODUCERS) {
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
