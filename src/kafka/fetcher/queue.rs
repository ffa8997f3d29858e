//! A partition's fetched records, between the fetcher's thread and its own.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use crossbeam_channel::Sender;

use crate::engine::buffer::Share;
use crate::engine::ports::{self, Fetched, Queued};
use crate::record::{Partition, Position};
use crate::threads::lock;

/// To the fetcher's thread.
pub(super) enum Command {
    Open(Partition, Arc<Shared>, Start),
    /// With no start, it only stops. The number is that of the queue's new version.
    Seek(Partition, u64, Option<Start>),
    /// The queue has run low.
    Refill(Partition),
    Close(Partition),
    Ping(Sender<()>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Start {
    /// `None` for the beginning.
    pub at: Option<Position>,
    /// The leader epoch to validate there.
    pub epoch: Option<i32>,
}

pub struct PartitionQueue {
    partition: Partition,
    shared: Arc<Shared>,
    commands: Sender<Command>,
}

pub(super) struct Shared {
    pub share: Arc<Share>,
    contents: Mutex<Contents>,
    wake: Sender<()>,
}

#[derive(Default)]
pub(super) struct Contents {
    /// Rises whenever the reader empties the queue. What was fetched for an earlier one is dropped.
    version: u64,
    items: VecDeque<Queued>,
    pub bytes: usize,
    /// Fetching has stopped, and the fetcher wants to hear when no more than this is left.
    refill_at: Option<usize>,
    pub watermarks: [Option<Position>; 2],
}

fn bytes(item: &Queued) -> usize {
    match item {
        Fetched::Record(_, (_, memory), _) => memory.bytes(),
        Fetched::CaughtUp(_) | Fetched::Failed(_) => 0,
    }
}

impl Shared {
    /// `None` once the reader has moved on from `version`.
    pub fn contents(&self, version: u64) -> Option<MutexGuard<'_, Contents>> {
        Some(lock(&self.contents)).filter(|contents| contents.version == version)
    }

    pub fn append(&self, version: u64, items: impl IntoIterator<Item = Queued>) {
        let Some(mut contents) = self.contents(version) else { return };
        let was_empty = contents.items.is_empty();
        for item in items {
            contents.bytes += bytes(&item);
            contents.items.push_back(item);
        }
        drop(contents);
        if was_empty {
            _ = self.wake.try_send(());
        }
    }

    /// Asks for a [`Command::Refill`] once half of the queue, and of `read_ahead`, is left.
    pub fn await_reader(&self, version: u64, read_ahead: usize) {
        if let Some(mut contents) = self.contents(version) {
            contents.refill_at = Some(contents.bytes.min(read_ahead) / 2);
        }
        // The reader notices when it polls, even if nothing is queued.
        _ = self.wake.try_send(());
    }
}

impl Contents {
    /// Drops the latest records down to `keep` bytes, but never the first. Returns where to fetch
    /// them again.
    pub fn trim(&mut self, keep: usize) -> Option<Position> {
        let mut from = None;
        // The end of a partition is told only once, so it goes only with a record that brings it back.
        let keep = keep.max(self.items.iter().map(bytes).find(|bytes| *bytes > 0).unwrap_or(0));
        while self.bytes > keep {
            let item = self.items.pop_back()?;
            self.bytes -= bytes(&item);
            if let Fetched::Record(record, ..) = item {
                from = Some(record.offset.at());
            }
        }
        self.items.shrink_to_fit();
        from
    }
}

impl PartitionQueue {
    pub(super) fn open(
        partition: &Partition,
        start: Start,
        share: Arc<Share>,
        wake: Sender<()>,
        commands: Sender<Command>,
    ) -> Self {
        let shared = Arc::new(Shared { share, contents: Mutex::default(), wake });
        _ = commands.send(Command::Open(partition.clone(), shared.clone(), start));
        Self { partition: partition.clone(), shared, commands }
    }

    fn seek(&self, start: Option<Start>) {
        let mut contents = lock(&self.shared.contents);
        let (version, watermarks) = (contents.version + 1, contents.watermarks);
        *contents = Contents { version, watermarks, ..Contents::default() };
        _ = self.commands.send(Command::Seek(self.partition.clone(), version, start));
    }
}

impl ports::PartitionQueue for PartitionQueue {
    fn poll(&mut self) -> Option<Queued> {
        let mut contents = lock(&self.shared.contents);
        let item = contents.items.pop_front();
        match &item {
            Some(item) => contents.bytes -= bytes(item),
            // Thousands of partitions must not each keep the room of their largest backlog.
            None => contents.items.shrink_to(4),
        }
        let left = contents.bytes;
        if contents.refill_at.take_if(|low| left <= *low).is_some() {
            _ = self.commands.send(Command::Refill(self.partition.clone()));
        }
        item
    }

    fn oldest(&self) -> Option<Position> {
        lock(&self.shared.contents).watermarks[0]
    }

    fn high_watermark(&self) -> Option<Position> {
        lock(&self.shared.contents).watermarks[1]
    }

    fn shed(&mut self) {
        self.seek(None);
    }

    fn restart(&mut self, at: Option<Position>, epoch: Option<i32>) {
        self.seek(Some(Start { at, epoch }));
    }
}

impl Drop for PartitionQueue {
    fn drop(&mut self) {
        _ = self.commands.send(Command::Close(self.partition.clone()));
    }
}
