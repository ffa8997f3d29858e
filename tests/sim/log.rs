//! The source partitions: what is produced to them, and the queue through which a client reads one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use duraton_kafka::engine::buffer::{RECORD_OVERHEAD, Share};
use duraton_kafka::engine::checkpoint::Checkpoint;
use duraton_kafka::engine::ports::{ErrorKind, Fetched, PartitionQueue, Queued};
use duraton_kafka::record::{self, Header, Offset, Position};
use rand::Rng;

use crate::faults::Fault;
use crate::history::{Digest, Event, Member, Partition, Place};
use crate::network::error;
use crate::scheduler;
use crate::transactions::TransactionalId;
use crate::world::{World, world};

pub const TOPIC: &str = "orders";

const MOST_PARTITIONS: usize = 6;

pub fn named(partition: Partition) -> record::Partition {
    record::Partition::new(TOPIC, partition as i32)
}

pub fn index(partition: &record::Partition) -> Partition {
    partition.index as Partition
}

/// A record's place, and its value as a number. The endpoint refuses odd ones.
pub fn identify(record: &record::Record) -> (Place, Digest) {
    let value = record.value.as_deref().unwrap().try_into().unwrap();
    (
        Place { partition: index(&record.partition), offset: record.offset.0 },
        Digest::from_le_bytes(value),
    )
}

#[derive(Clone, Copy)]
struct Record {
    key: Option<Digest>,
    data: Digest,
}

#[derive(Default)]
pub struct Log {
    /// By offset. `None` is what a reader never sees: a marker, an aborted or a compacted record.
    entries: Vec<Option<Record>>,
    pub start: i64,
    /// Where each leader epoch after the first began.
    epochs: Vec<i64>,
    /// No reader has been given a record from here on.
    unread: i64,
    pub commit: Option<Checkpoint>,
    /// A late commit has moved the offset back, and no other has followed.
    pub is_rewound: bool,
    /// A late commit has replaced one that told more of the log, and no other has followed.
    pub lost_proof: bool,
    /// Its owner has a refused record whose copy is not known to be written.
    pub is_copying: bool,
    /// Until then its commits are refused for a lasting reason.
    pub barred_until: Option<Instant>,
    pub transactions: TransactionalId,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.entries.len() as i64
    }

    pub fn data_at(&self, offset: i64) -> Option<Digest> {
        Some(self.entries[offset as usize]?.data)
    }

    pub fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.partition_point(|began| *began <= offset) as i32
    }

    /// Where a reader goes on that stands at `next`, after a record of this `epoch`.
    fn validate(&self, next: i64, epoch: i32) -> i64 {
        next.min(self.epochs.get(epoch as usize).copied().unwrap_or(self.end()))
    }

    /// Whether the commit speaks of records that a truncation has taken.
    pub fn has_lost_its_commit(&self) -> bool {
        let read = self.commit.as_ref().and_then(|commit| commit.furthest);
        read.is_some_and(|read| self.validate(read.after.0, read.epoch) < read.after.0)
    }

    pub fn committed(&self) -> Option<i64> {
        self.commit.as_ref().map(|commit| commit.position.0)
    }
}

/// Like librdkafka's queue, it moves past whatever it drops or can't read.
pub struct Reader {
    wake: Sender<()>,
    /// `None` while it is shed.
    next: Option<i64>,
    /// The offset that was handed over last, since the last seek.
    last: Option<i64>,
    told_end: Option<i64>,
    /// What it validates its place by, when the leader changes.
    epoch: Option<i32>,
    /// Its owner may have made its last commit.
    pub is_leaving: bool,
    /// How many commits the group had been sent when the partition was taken.
    pub commits_before: u64,
}

pub struct Queue {
    client: usize,
    partition: Partition,
    share: Arc<Share>,
}

impl Queue {
    pub fn open(
        client: usize,
        partition: Partition,
        start: Option<Position>,
        share: Arc<Share>,
        wake: Sender<()>,
    ) -> Self {
        let (next, last, told_end, epoch) = Default::default();
        let commits_before = world(|world| world.group.commits);
        let reader =
            Reader { wake, next, last, told_end, epoch, is_leaving: false, commits_before };
        let old = world(|world| world.clients[client].readers.insert(partition, reader));
        assert!(old.is_none(), "two queues take one partition's records");
        world(|world| {
            world.seek(client, partition, start.map_or(0, |at| at.0), None);
            world.note(Event::Took { member: world.clients[client].member, partition });
        });
        Self { client, partition, share }
    }
}

impl PartitionQueue for Queue {
    fn poll(&mut self) -> Option<Queued> {
        world(|world| world.fetch(self.client, self.partition, &self.share))
    }

    fn oldest(&self) -> Option<Position> {
        world(|world| Some(Position(world.log(self.partition).start)))
    }

    fn high_watermark(&self) -> Option<Position> {
        world(|world| Some(Position(world.log(self.partition).end())))
    }

    fn shed(&mut self) {
        world(|world| world.reader(self.client, self.partition).next = None);
    }

    fn restart(&mut self, start: Option<Position>, epoch: Option<i32>) {
        world(|world| world.seek(self.client, self.partition, start.map_or(0, |at| at.0), epoch));
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if scheduler::running().is_some() {
            world(|world| {
                let is_cut_off = world.hinders_commits(self.client);
                world.stop_reading(self.client, self.partition, is_cut_off);
            });
        }
    }
}

impl World {
    pub fn log(&mut self, partition: Partition) -> &mut Log {
        &mut self.logs[partition as usize]
    }

    fn reader(&mut self, client: usize, partition: Partition) -> &mut Reader {
        self.clients[client].readers.get_mut(&partition).expect("its queue is open")
    }

    fn seek(&mut self, client: usize, partition: Partition, next: i64, epoch: Option<i32>) {
        let next = epoch.map_or(next, |epoch| self.log(partition).validate(next, epoch));
        let reader = self.reader(client, partition);
        (reader.next, reader.epoch, reader.last, reader.told_end) = (Some(next), epoch, None, None);
    }

    pub fn stop_reading(&mut self, client: usize, partition: Partition, is_cut_off: bool) {
        let member = self.clients[client].member;
        self.clients[client].readers.remove(&partition);
        if is_cut_off {
            self.note(Event::CutOff { member, partition: Some(partition) });
        }
        // No plain commit may be made while a transaction's outcome is unknown.
        let is_copying = std::mem::take(&mut self.log(partition).is_copying);
        if is_cut_off || is_copying {
            self.excuse_rewind(partition);
        }
        self.note(Event::LetGo { member, partition });
    }

    fn fetch(&mut self, client: usize, partition: Partition, share: &Arc<Share>) -> Option<Queued> {
        let (start, end) = (self.log(partition).start, self.log(partition).end());
        let Reader { next, last, told_end, .. } = *self.reader(client, partition);
        let next = next.filter(|next| *next != end || told_end != Some(end))?;
        // An offset that is out of range is reset to the oldest.
        let mut next = if next > end { start } else { next.max(start) };
        if self.strikes(Fault::FetchFails) {
            self.reader(client, partition).next =
                Some(end.min(next + self.rng.random_range(0..=3)));
            return Some(Fetched::Failed(error(ErrorKind::Other)));
        }
        next =
            last.filter(|last| *last >= start && self.strikes(Fault::FetchedTwice)).unwrap_or(next);
        let log = self.log(partition);
        let found = (next..end).find_map(|offset| Some((offset, log.entries[offset as usize]?)));
        let next = found.map_or(end, |(offset, _)| offset + 1);
        log.unread = log.unread.max(next);
        let epoch = found.map(|(offset, _)| log.epoch_at(offset));
        let reader = self.reader(client, partition);
        reader.next = Some(next);
        let Some((offset, Record { key, data })) = found else {
            reader.told_end = Some(end);
            return Some(Fetched::CaughtUp(Position(end)));
        };
        (reader.last, reader.epoch) = (Some(offset), epoch);
        let [key, value] = [key, Some(data)].map(|it| Some(it?.to_le_bytes().into()));
        let (partition, offset) = (named(partition), Offset(offset));
        let record = record::Record { partition, offset, mark: None, timestamp: -1, key, value };
        let memory = share.allocate(RECORD_OVERHEAD + 16);
        Some(Fetched::Record(record, (Box::new(Vec::<Header>::new()), memory), epoch))
    }

    pub fn plan_producing(&mut self) {
        let (mut left, most) = (self.settings.records, self.settings.records / 3);
        while left > 0 {
            let count = self.rng.random_range(1..=most.min(left));
            let at = self.rng.random_range(Duration::ZERO..self.settings.storm * 3 / 4);
            self.after(at, move |world| {
                let partition = world.rng.random_range(0..world.logs.len()) as Partition;
                world.produce(partition, count, world.settings.refused);
            });
            left -= count;
        }
    }

    /// A held run ends only at an accept, so good records keep coming.
    pub fn produce_last(&mut self) {
        if self.settings.hold_after.is_some() {
            (0..self.logs.len()).for_each(|partition| self.produce(partition as Partition, 4, 0.0));
        }
    }

    fn produce(&mut self, partition: Partition, count: u32, refused: f64) {
        for _ in 0..count {
            self.append(partition, refused, false);
            match self.rng.random_range(0..12) {
                0 => self.append(partition, refused, true),
                1 => self.log(partition).entries.extend([None; 2]),
                _ => {}
            }
        }
        self.wake_readers(partition);
    }

    fn wake_readers(&mut self, partition: Partition) {
        let readers = self
            .clients
            .iter()
            .filter_map(|it| Some((it.member, it.readers.get(&partition)?.wake.clone())));
        for (member, wake) in Vec::from_iter(readers) {
            self.later(member, Duration::ZERO, move |_| _ = wake.try_send(()));
        }
    }

    fn append(&mut self, partition: Partition, refused: f64, aborted: bool) {
        let Self { rng, logs, settings, .. } = self;
        let log = &mut logs[partition as usize];
        let place = Place { partition, offset: log.end() };
        let key = rng.random_bool(0.9).then(|| rng.random_range(0..settings.keys));
        let data = Digest::from(rng.random::<u32>()) * 2 + Digest::from(rng.random_bool(refused));
        log.entries.push((!aborted).then_some(Record { key, data }));
        self.produced.push(Event::Produced { place, key, data, whole: data, aborted });
    }

    pub fn grow(&mut self) -> Option<()> {
        (self.logs.len() < MOST_PARTITIONS).then(|| self.logs.push(Log::default()))?;
        let partition = self.logs.len() as Partition - 1;
        if self.topic_id > 0 {
            self.note(Event::Replaced { partition, from: 0 });
        }
        self.produce(partition, 5, self.settings.refused);
        self.rebalance();
        Some(())
    }

    /// Retention takes records that nobody has read, which then count as never produced.
    pub fn expire(&mut self) -> Option<()> {
        let partition = self.rng.random_range(0..self.logs.len()) as Partition;
        let log = &mut self.logs[partition as usize];
        let from = log.unread.max(log.start);
        // In a replaced log, a commit may speak of the records that were there before.
        let is_settled = log.committed() >= Some(log.unread) && !self.was_replaced;
        (is_settled && from < log.end()).then_some(())?;
        log.start = self.rng.random_range(from + 1..=log.end());
        let gone = from..log.start;
        for event in &mut self.produced {
            if let Event::Produced { place, aborted, .. } = event {
                *aborted |= place.partition == partition && gone.contains(&place.offset);
            }
        }
        Some(())
    }

    /// A clean election, or with `keeps`, an unclean one that loses all from that offset on.
    fn elect(&mut self, partition: Partition, keeps: Option<i64>) {
        let log = self.log(partition);
        let at = keeps.unwrap_or(log.end());
        log.entries.truncate(at as usize);
        log.epochs.iter_mut().for_each(|began| *began = at.min(*began));
        log.epochs.push(at);
        log.unread = log.unread.min(at);
        for client in 0..self.clients.len() {
            if let Some(&Reader { next: Some(next), epoch, .. }) =
                self.clients[client].readers.get(&partition)
            {
                self.seek(client, partition, next, epoch);
            }
        }
        self.wake_readers(partition);
    }

    pub fn change_leader(&mut self) {
        let partition = self.rng.random_range(0..self.logs.len()) as Partition;
        self.elect(partition, None);
    }

    /// Only below the furthest record that the commit names. Above it, a crash takes the proof along.
    pub fn truncate(&mut self) -> Option<()> {
        let partition = self.rng.random_range(0..self.logs.len()) as Partition;
        let log = &self.logs[partition as usize];
        let read = log.commit.as_ref()?.furthest?.after.0;
        (log.start < read && !std::mem::replace(&mut self.was_replaced, true)).then_some(())?;
        let from = self.rng.random_range(log.start..read);
        self.remove_from(partition, from);
        self.elect(partition, Some(from));
        let count = self.rng.random_range(0..20);
        self.produce(partition, count, self.settings.refused);
        Some(())
    }

    /// Kafka drops the commits with the topic, and librdkafka keeps its offsets. So only the members
    /// that are running can tell, and they are spared until a commit has the proof.
    pub fn recreate(&mut self) -> Option<()> {
        (self.are_all_steady() && !std::mem::replace(&mut self.was_replaced, true)).then_some(())?;
        self.topic_id += 1;
        for partition in 0..self.logs.len() as Partition {
            self.remove_from(partition, 0);
            *self.log(partition) = Log::default();
            let readers = self.clients.iter_mut().filter_map(|it| it.readers.get_mut(&partition));
            readers.for_each(|reader| (reader.last, reader.told_end) = (None, None));
            let count = self.rng.random_range(0..20);
            self.produce(partition, count, self.settings.refused);
        }
        Some(())
    }

    pub fn lacks_proof_of_new_topic(&self) -> bool {
        let is_marked = |log: &Log| log.commit.iter().any(|it| it.log.stands_in_for_another());
        self.topic_id > 0 && !self.logs.iter().all(is_marked)
    }

    fn remove_from(&mut self, partition: Partition, from: i64) {
        self.note(Event::Replaced { partition, from });
        let is_gone = |event: &mut Event| matches!(event, Event::Produced { place, .. } if place.partition == partition && place.offset >= from);
        for event in Vec::from_iter(self.produced.extract_if(.., is_gone)) {
            if let Event::Produced { place, data, aborted: false, .. } = event {
                self.note(Event::Removed { place, data });
            }
        }
    }

    pub fn store_commit(&mut self, partition: Partition, commit: &Checkpoint, by: Member) {
        let log = self.log(partition);
        log.commit = Some(Checkpoint::read(commit.position, commit.metadata().as_bytes()));
        (log.is_rewound, log.lost_proof) = (false, false);
        self.note(Event::Committed { partition, position: commit.position.0, by: Some(by) });
        let done = Vec::from_iter(commit.done.iter().map(|it| it.start.0..it.end.0));
        if !done.is_empty() {
            self.fired(Fault::OffsetMap);
            self.note(Event::Mapped { partition, done });
        }
    }

    pub fn commit_all(&mut self, by: Member) {
        for partition in 0..self.logs.len() as Partition {
            let end = Checkpoint::bare(Position(self.log(partition).end()));
            self.store_commit(partition, &end, by);
        }
    }
}
