//! The source partitions: what is produced to them, and the queue through which a member reads one.

use std::time::{Duration, Instant};

use rand::Rng;

use crate::faults::Fault;
use crate::history::{Digest, Event, Member, Partition, Place};
use crate::network::KafkaError;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub place: Place,
    /// How many records a reader sees before it.
    number: usize,
    pub key: Option<Digest>,
    pub data: Digest,
    /// The endpoint refuses it.
    pub bad: bool,
}

#[derive(Default)]
pub struct Log {
    /// By offset. `None` is what a reader never sees: a marker, an aborted or a compacted record.
    entries: Vec<Option<Record>>,
    records: usize,
    pub committed: Option<i64>,
    /// Until then its commits are refused for a lasting reason.
    pub barred_until: Option<Instant>,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.entries.len() as i64
    }

    /// How many records lie from the one at `offset` up to `last`.
    pub fn span(&self, offset: i64, last: Record) -> Option<usize> {
        let first = (*self.entries.get(offset as usize)?)?;
        (last.number + 1).checked_sub(first.number)
    }
}

pub enum Fetched {
    Record(Record),
    CaughtUp(i64),
    Failed(KafkaError),
}

/// Like librdkafka's queue, it moves past whatever it drops or can't read.
#[derive(Default)]
pub struct Feed {
    next: i64,
    /// The offset that was handed over last, since the last seek.
    last: Option<i64>,
    told_end: Option<i64>,
    shed: bool,
}

impl Feed {
    pub fn from(start: Option<i64>) -> Self {
        Self { next: start.unwrap_or(0), ..Self::default() }
    }

    pub fn shed(&mut self) {
        self.shed = true;
    }

    pub fn poll(&mut self, world: &mut World, partition: Partition) -> Option<Fetched> {
        let end = world.logs[partition as usize].end();
        if self.shed || (self.next >= end && self.told_end == Some(end)) {
            return None;
        }
        if world.strikes(Fault::FetchFails) {
            self.next = end.min(self.next + world.rng.random_range(0..=3));
            return Some(Fetched::Failed(KafkaError::Passing));
        }
        self.next = self.last.filter(|_| world.strikes(Fault::FetchedTwice)).unwrap_or(self.next);
        while self.next < end {
            self.next += 1;
            if let Some(record) = world.logs[partition as usize].entries[self.next as usize - 1] {
                self.last = Some(record.place.offset);
                return Some(Fetched::Record(record));
            }
        }
        self.told_end = Some(end);
        Some(Fetched::CaughtUp(end))
    }
}

impl World {
    pub fn plan_producing(&mut self) {
        let (mut left, most) = (self.settings.records, self.settings.records / 3);
        while left > 0 {
            let count = self.rng.random_range(1..=most.min(left));
            let partition = self.rng.random_range(0..self.settings.partitions);
            let at = self.rng.random_range(Duration::ZERO..self.settings.storm * 3 / 4);
            self.after(at, move |world| world.produce(partition, count));
            left -= count;
        }
    }

    fn produce(&mut self, partition: Partition, count: u32) {
        for _ in 0..count {
            self.append(partition, false);
            match self.rng.random_range(0..12) {
                0 => self.append(partition, true),
                1 => self.logs[partition as usize].entries.extend([None; 2]),
                _ => {}
            }
        }
        let readers = self.processes.iter().filter_map(|process| process.tenure(partition));
        readers.for_each(|slot| slot.woken.ring());
    }

    fn append(&mut self, partition: Partition, aborted: bool) {
        let Self { rng, logs, settings, .. } = self;
        let log = &mut logs[partition as usize];
        let place = Place { partition, offset: log.end() };
        let key = rng.random_bool(0.9).then(|| rng.random_range(0..settings.keys));
        let (data, bad) = (rng.random::<u32>().into(), rng.random_bool(settings.refused));
        let number = log.records;
        log.records += usize::from(!aborted);
        log.entries.push((!aborted).then_some(Record { place, number, key, data, bad }));
        self.note(Event::Produced { place, key, data, whole: data, aborted });
    }

    pub fn store_commit(&mut self, partition: Partition, position: i64, by: Member) {
        self.logs[partition as usize].committed = Some(position);
        self.note(Event::Committed { partition, position, by: Some(by) });
    }
}
