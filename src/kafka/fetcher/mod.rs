//! Fetches records for every partition, within `bufferMemory`.
//!
//! librdkafka fixes a client's fetch sizes for its life, and counts compressed bytes. One partition's
//! long poll also delays the others on its connection. So the group's client fetches nothing. One
//! thread runs two clients outside the group, moves partitions between them, replaces either when it
//! needs other sizes, and hands the records to each partition's queue.

mod clients;
mod flow;
mod queue;
mod sizes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, select, unbounded};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::properties::Access;
use crate::config::Cluster;
use crate::engine::buffer::{Buffer, Share};
use crate::engine::ports::{KafkaError, KafkaResult};
use crate::record::{Partition, Position};
use crate::threads::spawn;
use clients::Clients;
use flow::{Flow, Status};
use queue::{Command, PartitionQueue, Start};
use sizes::Mode;

/// How often a partition that waits for room looks again. Memory is freed with no signal.
const WAITING_TICK: Duration = Duration::from_millis(4);
/// librdkafka goes through all of a broker's partitions whenever one starts. So they start in batches,
/// this far apart for each partition that there is.
const BATCH_GAP: Duration = Duration::from_micros(10);
/// When no partition has been given room for this long, the queues are cut to even shares.
const STANDSTILL: Duration = Duration::from_millis(50);
/// So too when one has waited this long.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Its thread ends once this and every queue are dropped.
pub struct Fetcher(Sender<Command>);

impl Fetcher {
    pub fn start(
        cluster: &Arc<Cluster>,
        access: &Arc<Access>,
        buffer: &Arc<Buffer>,
    ) -> KafkaResult<Self> {
        let ((sender, commands), (wake, woken)) = (unbounded(), bounded(1));
        let now = Instant::now();
        let mut thread = Thread {
            flows: BTreeMap::new(),
            waiting: BTreeSet::new(),
            clients: Clients::new(cluster, access, buffer.limit(), wake),
            buffer: buffer.clone(),
            next_review: now,
            moved_at: now,
            trimmed_at: now,
            admitted_at: now,
        };
        spawn("fetcher", move || thread.run(&commands, &woken))
            .map_err(|why| KafkaError::new(Code::CriticalSystemResource, why))?;
        Ok(Self(sender))
    }

    pub fn queue(
        &self,
        partition: &Partition,
        at: Option<Position>,
        share: Arc<Share>,
        wake: Sender<()>,
    ) -> PartitionQueue {
        PartitionQueue::open(partition, Start { at, epoch: None }, share, wake, self.0.clone())
    }

    /// Returns once the thread has been through its clients.
    pub fn ping(&self) {
        let (sender, answered) = bounded(1);
        _ = self.0.send(Command::Ping(sender));
        _ = answered.recv();
    }
}

struct Thread {
    /// Before the clients, which can't end while they fetch.
    flows: BTreeMap<Partition, Flow>,
    /// The partitions that want to fetch, by when they asked.
    waiting: BTreeSet<(Instant, Partition)>,
    clients: Clients,
    buffer: Arc<Buffer>,
    next_review: Instant,
    /// When a waiting partition was last given room, or none waited.
    moved_at: Instant,
    trimmed_at: Instant,
    admitted_at: Instant,
}

impl Thread {
    fn run(&mut self, commands: &Receiver<Command>, woken: &Receiver<()>) {
        loop {
            let until_review = self.next_review.saturating_duration_since(Instant::now());
            let first = select! {
                recv(commands) -> command => match command {
                    Ok(command) => Some(command),
                    Err(_) => return self.buffer.set_has_waiters(false),
                },
                recv(woken) -> _ => None,
                default(if self.waiting.is_empty() { until_review } else { WAITING_TICK }) => None,
            };
            if self.waiting.is_empty() {
                self.moved_at = Instant::now();
            }
            first.into_iter().chain(commands.try_iter()).for_each(|command| self.obey(command));
            Mode::ALL.into_iter().for_each(|mode| self.receive(mode));
            if Instant::now() >= self.next_review {
                self.review();
            }
            self.admit();
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Open(partition, queue, start) => {
                let next = self.flows.range(Partition { index: 0, ..partition.clone() }..).next();
                if next.is_none_or(|(other, _)| other.topic != partition.topic) {
                    self.clients.forget_compression();
                }
                self.flows.insert(partition.clone(), Flow::new(&partition, queue, start));
                self.next_review = Instant::now();
                self.ask_for_room(partition);
            }
            Command::Seek(partition, version, start) => {
                let Some(flow) = self.flows.get_mut(&partition) else { return };
                if let Status::Waiting(since) = flow.status {
                    self.waiting.remove(&(since, partition.clone()));
                }
                flow.seek(version, start);
                if start.is_some() {
                    self.ask_for_room(partition);
                }
            }
            Command::Refill(partition) => {
                if self.flows.get(&partition).is_some_and(|it| matches!(it.status, Status::Full)) {
                    self.ask_for_room(partition);
                }
            }
            Command::Close(partition) => {
                if let Some(Status::Waiting(since)) =
                    self.flows.remove(&partition).map(|it| it.status)
                {
                    self.waiting.remove(&(since, partition));
                }
            }
            Command::Ping(answer) => {
                self.review();
                _ = answer.send(());
            }
        }
    }

    fn ask_for_room(&mut self, partition: Partition) {
        let now = Instant::now();
        self.flows.get_mut(&partition).into_iter().for_each(|it| it.status = Status::Waiting(now));
        self.waiting.insert((now, partition));
    }

    /// Empties a client's queue into those of the partitions.
    fn receive(&mut self, mode: Mode) {
        let Some(records) = self.clients.serve(mode) else { return };
        // What the first waiting partition needs is not for others to take.
        let first = self.waiting.first().and_then(|(_, partition)| self.flows.get(partition));
        let claimed = first.map_or(0, |flow| flow.need(self.buffer.limit() / 8));
        let (mut touched, mut unpacked) = (Vec::new(), 0);
        let mut next = records.message();
        while let Some(first) = next.take() {
            let flow = first.partition().and_then(|it| self.flows.get_mut(&it));
            let Some(flow) = flow.filter(|flow| flow.is_fetching(mode, &first)) else {
                next = records.message();
                continue;
            };
            let bytes;
            (bytes, next) = flow.receive(first, &records, &self.buffer, claimed);
            unpacked += bytes;
            touched.push(flow.partition.clone());
        }

        // Only now, since a stop discards what the client still holds of the partition.
        let (read_ahead, now, mut is_behind) = (self.clients.read_ahead(), Instant::now(), false);
        for partition in touched {
            let Some(flow) = self.flows.get_mut(&partition) else { continue };
            is_behind |= flow.is_behind();
            let must_yield = self.buffer.has_waiters() && flow.held() > self.buffer.guaranteed();
            flow.after_response(if must_yield { 0 } else { read_ahead }, &mut self.clients, now);
        }
        if unpacked > 0 && self.clients.measure(mode, unpacked, is_behind, now) {
            self.next_review = now;
        }
    }

    /// Lets waiting partitions fetch, in the order in which they asked.
    fn admit(&mut self) {
        let now = Instant::now();
        let Some((since, _)) = self.waiting.first() else {
            return self.buffer.set_has_waiters(false);
        };
        if now < self.admitted_at + BATCH_GAP * self.flows.len() as u32 {
            return;
        }
        self.admitted_at = now;
        let is_stuck = self.buffer.has_waiters()
            && now >= self.trimmed_at + STANDSTILL
            && (now >= self.moved_at + STANDSTILL || now >= *since + LONG_WAIT);
        let read_ahead = self.clients.read_ahead();
        if is_stuck {
            self.trimmed_at = now;
            self.flows.values_mut().for_each(|flow| flow.trim(read_ahead));
        }
        let most = if is_stuck { read_ahead } else { self.buffer.limit() / 8 };
        let (mut is_blocked, mut started) = (false, Vec::new());
        for key in &self.waiting {
            let Some(flow) = self.flows.get_mut(&key.1) else { continue };
            let need = flow.need(most);
            is_blocked |= need > 0 && !self.buffer.has_room_for(need);
            if !is_blocked {
                flow.reserve(need, now);
                self.moved_at = now;
            } else if !is_stuck {
                break;
            } else if flow.held() + flow.need(0) > self.buffer.guaranteed() {
                continue;
            }
            flow.resume(&mut self.clients, now);
            started.push(key.clone());
        }
        started.iter().for_each(|key| _ = self.waiting.remove(key));
        self.buffer.set_has_waiters(!self.waiting.is_empty());
    }

    /// Gives each client the sizes that its load calls for, and each partition the right client.
    fn review(&mut self) {
        let now = Instant::now();
        self.clients.set_backlogged(self.flows.values().filter(|it| it.has_backlog()).count());
        let retired = Mode::ALL.map(|mode| self.clients.take_outdated(mode, now));
        for flow in self.flows.values_mut() {
            let must_move = flow.mode().is_some_and(|mode| retired[mode as usize].is_some());
            flow.review(must_move, &mut self.clients, now);
        }
        retired.into_iter().flatten().for_each(clients::discard);
        let is_busy = self.flows.values().any(|flow| flow.mode() == Some(Mode::Backlog));
        self.next_review = now + Duration::from_millis(if is_busy { 200 } else { 1_000 });
    }
}
