//! Reads stretches of partitions with no group, and ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::list;
use super::{Consumer, Fetched, Headers, KafkaError, PartitionQueue};
use crate::record::{Partition, Position, Record};

/// A partition, and the positions to read in it. The end must not lie past the partition's own.
pub type Stretch = (Partition, Range<Position>);

/// Yields the committed records of each stretch in their order, with the partitions interleaved.
/// It ends after its first error, since a failed fetch may have skipped records.
///
/// The client must be an outsider whose queue is being served. No partition may be named twice, or
/// be in two scans of one client at once.
pub struct Scan {
    open: VecDeque<Open>,
    waiting: VecDeque<Stretch>,
    patience: Duration,
    wake: Sender<()>,
    woken: Receiver<()>,
    client: Arc<Consumer>,
}

struct Open {
    assigned: Assigned,
    unread: Range<Position>,
}

/// A partition that is fetched until this is dropped.
pub(super) struct Assigned {
    partition: Partition,
    pub queue: PartitionQueue,
    client: Arc<Consumer>,
}

impl Scan {
    /// How many partitions are fetched at once. Each has a bounded queue, so this bounds memory.
    pub const WIDTH: usize = 16;

    /// `patience` is the longest wait for any partition to move on.
    pub fn new(
        client: &Arc<Consumer>,
        stretches: impl IntoIterator<Item = Stretch>,
        patience: Duration,
    ) -> Self {
        let waiting = stretches.into_iter().filter(|(_, range)| !range.is_empty()).collect();
        let (wake, woken) = bounded(1);
        Self { open: VecDeque::new(), waiting, patience, wake, woken, client: client.clone() }
    }

    /// Reads no more of this partition.
    pub fn leave(&mut self, partition: &Partition) {
        self.open.retain(|open| open.assigned.partition != *partition);
        self.waiting.retain(|(waiting, _)| waiting != partition);
    }

    fn read(&mut self) -> Result<Option<(Record, Headers)>, KafkaError> {
        let (mut deadline, mut idle) = (Instant::now() + self.patience, 0);
        loop {
            while self.open.len() < Self::WIDTH
                && let Some(stretch) = self.waiting.pop_front()
            {
                self.open.push_back(Open::new(&self.client, stretch, &self.wake)?);
            }
            let Some(mut open) = self.open.pop_front() else { return Ok(None) };
            let (before, fetched) = (open.unread.start, open.assigned.queue.poll());
            idle = if fetched.is_some() { 0 } else { idle + 1 };
            let record = fetched.map(|fetched| open.take(fetched)).transpose()?.flatten();
            if open.unread.start > before {
                deadline = Instant::now() + self.patience;
            } else if idle > self.open.len() {
                idle = 0;
                self.woken.recv_deadline(deadline).map_err(|_| open.stuck(self.patience))?;
            }
            if !open.unread.is_empty() {
                self.open.push_back(open);
            }
            if record.is_some() {
                return Ok(record);
            }
        }
    }
}

impl Iterator for Scan {
    type Item = Result<(Record, Headers), KafkaError>;

    fn next(&mut self) -> Option<Self::Item> {
        let read = self.read();
        if read.is_err() {
            self.open.clear();
            self.waiting.clear();
        }
        read.transpose()
    }
}

impl Open {
    fn new(
        client: &Arc<Consumer>,
        stretch: Stretch,
        wake: &Sender<()>,
    ) -> Result<Self, KafkaError> {
        let (partition, unread) = stretch;
        let assigned = Assigned::new(client, &partition, Offset::Offset(unread.start.0), wake)?;
        Ok(Self { assigned, unread })
    }

    /// No record need stand just before the end: compaction and transactions leave gaps. So a later
    /// record ends the stretch too, and so does the end of the log.
    fn take(&mut self, fetched: Fetched) -> Result<Option<(Record, Headers)>, KafkaError> {
        let (reached, record) = match fetched {
            Fetched::Failed(error) => return Err(error.about(&self.place())),
            Fetched::CaughtUp(position) => (position, None),
            Fetched::Record(record, headers, _) => {
                let wanted = self.unread.contains(&record.offset.at());
                (record.offset.after(), wanted.then_some((record, headers)))
            }
        };
        self.unread.start = self.unread.start.max(reached);
        Ok(record)
    }

    fn stuck(&self, waited: Duration) -> KafkaError {
        self.assigned.silence().about(&format!("{}, after waiting {waited:?}", self.place()))
    }

    fn place(&self) -> String {
        format!("{} at offset {}", self.assigned.partition, self.unread.start)
    }
}

impl Assigned {
    pub fn new(
        client: &Arc<Consumer>,
        partition: &Partition,
        start: Offset,
        wake: &Sender<()>,
    ) -> Result<Self, KafkaError> {
        let queue = PartitionQueue::split(client, partition, wake.clone())?;
        client.client.incremental_assign(&list([(partition, start)])?)?;
        Ok(Self { partition: partition.clone(), queue, client: client.clone() })
    }

    /// The likeliest reason why nothing comes.
    pub fn silence(&self) -> KafkaError {
        let silence = || KafkaError::new(Code::OperationTimedOut, "the broker sent no record");
        self.client.last_error().unwrap_or_else(silence)
    }
}

impl Drop for Assigned {
    fn drop(&mut self) {
        if let Ok(list) = list([(&self.partition, Offset::Invalid)]) {
            _ = self.client.client.incremental_unassign(&list);
        }
        // Each queued record pins the whole response that it came in.
        while self.queue.poll().is_some() {}
    }
}
