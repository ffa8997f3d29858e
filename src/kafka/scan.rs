//! Reads partitions with no group, for the commands: ranges of records, and where a log diverges.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::consumer::Consumer;
use super::ffi::{self, Headers, Queue, list};
use crate::engine::checkpoint::Furthest;
use crate::engine::ports::{Fetched, KafkaError, KafkaResult, Metadata, QUERY_TIMEOUT};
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
    timeout: Duration,
    wake: Sender<()>,
    woken: Receiver<()>,
    client: Arc<Consumer>,
}

struct Open {
    assigned: Assigned,
    unread: Range<Position>,
}

/// A partition that is fetched until this is dropped.
struct Assigned {
    partition: Partition,
    queue: Queue,
    client: Arc<Consumer>,
}

impl Scan {
    /// How many partitions are fetched at once. Each has a bounded queue, so this bounds memory.
    pub const WIDTH: usize = 16;

    /// How long a long read may stand still. It outlasts a change of leader.
    pub const LONG_TIMEOUT: Duration = Duration::from_secs(30);

    /// `timeout` is the longest wait for any partition to move on.
    pub fn new(
        client: &Arc<Consumer>,
        stretches: impl IntoIterator<Item = Stretch>,
        timeout: Duration,
    ) -> Self {
        let waiting = stretches.into_iter().filter(|(_, range)| !range.is_empty()).collect();
        let (wake, woken) = bounded(1);
        Self { open: VecDeque::new(), waiting, timeout, wake, woken, client: client.clone() }
    }

    /// Reads no more of this partition.
    pub fn leave(&mut self, partition: &Partition) {
        self.open.retain(|open| open.assigned.partition != *partition);
        self.waiting.retain(|(waiting, _)| waiting != partition);
    }

    fn read(&mut self) -> KafkaResult<Option<(Record, Headers)>> {
        let (mut deadline, mut idle) = (Instant::now() + self.timeout, 0);
        loop {
            while self.open.len() < Self::WIDTH
                && let Some((partition, unread)) = self.waiting.pop_front()
            {
                let start = Offset::Offset(unread.start.0);
                let assigned = Assigned::new(&self.client, &partition, start, &self.wake)?;
                self.open.push_back(Open { assigned, unread });
            }
            let Some(mut open) = self.open.pop_front() else { return Ok(None) };
            let (before, fetched) = (open.unread.start, open.assigned.poll());
            idle = if fetched.is_some() { 0 } else { idle + 1 };
            let record = fetched.map(|fetched| open.take(fetched)).transpose()?.flatten();
            if open.unread.start > before {
                deadline = Instant::now() + self.timeout;
            } else if idle > self.open.len() {
                idle = 0;
                self.woken.recv_deadline(deadline).map_err(|_| open.stuck(self.timeout))?;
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
    type Item = KafkaResult<(Record, Headers)>;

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
    /// No record need stand just before the end: compaction and transactions leave gaps. So a later
    /// record ends the stretch too, and so does the end of the log.
    fn take(&mut self, fetched: Fetched<Headers>) -> KafkaResult<Option<(Record, Headers)>> {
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
        self.assigned.timed_out().about(&format!("{}, after waiting {waited:?}", self.place()))
    }

    fn place(&self) -> String {
        format!("{} at offset {}", self.assigned.partition, self.unread.start)
    }
}

impl Assigned {
    fn new(
        client: &Arc<Consumer>,
        partition: &Partition,
        start: Offset,
        wake: &Sender<()>,
    ) -> KafkaResult<Self> {
        let queue = client.client.split(partition, wake.clone())?;
        client.raw.incremental_assign(&list([(partition, start)])?)?;
        Ok(Self { partition: partition.clone(), queue, client: client.clone() })
    }

    fn poll(&self) -> Option<Fetched<Headers>> {
        Some(self.queue.message()?.read(&self.partition))
    }

    fn seek(&self, furthest: Furthest) -> KafkaResult<()> {
        self.client.client.seek(&self.partition, furthest.after, furthest.epoch)
    }

    /// The likeliest reason why nothing comes.
    fn timed_out(&self) -> KafkaError {
        let no_record = || KafkaError::new(Code::OperationTimedOut, "the broker sent no record");
        self.client.last_error().unwrap_or_else(no_record)
    }
}

impl Drop for Assigned {
    fn drop(&mut self) {
        if let Ok(list) = list([(&self.partition, Offset::Invalid)]) {
            _ = self.client.raw.incremental_unassign(&list);
        }
        // Each queued record pins the whole response that it came in.
        while self.poll().is_some() {}
    }
}

/// Finds where each log diverges from what a group has read of it, and leaves out those that are
/// intact. It seeks as a partition's thread does, and trusts the same results, so both find one mark.
/// The client is one that a [`Scan`] could use.
pub fn divergences(
    client: &Arc<Consumer>,
    read: &[(Partition, Furthest)],
    timeout: Duration,
) -> BTreeMap<Partition, KafkaResult<Position>> {
    // A seek takes several round trips, so one request rules out all that it can.
    let ends = ends(client, read.iter().map(|it| &it.0)).unwrap_or_default();
    let has_same_leader = |(partition, furthest): &(Partition, Furthest)| {
        ends.get(partition)
            .is_some_and(|end| end.epoch == furthest.epoch && end.after >= furthest.after)
    };
    let read = Vec::from_iter(read.iter().filter(|it| !has_same_leader(it)).cloned());

    let (wake, woken) = bounded(1);
    let mut wait = Wait { woken, timeout, deadline: Instant::now() + timeout };
    let mut found = BTreeMap::new();
    for batch in read.chunks(Scan::WIDTH) {
        // Each step is begun for the whole batch before the next waits for any of it.
        let assign = |(partition, _): &_| Assigned::new(client, partition, Offset::End, &wake);
        let assigned = Vec::from_iter(batch.iter().map(assign));
        let sought = Vec::from_iter(assigned.into_iter().zip(batch).map(|(it, (_, furthest))| {
            let it = it?;
            // A seek fails until the partition is being fetched.
            wait.next_position(&it)?;
            it.seek(*furthest).map(|()| it)
        }));
        for (it, (partition, furthest)) in sought.into_iter().zip(batch) {
            let at = it.and_then(|it| wait.divergence(&it, *furthest));
            found.extend(at.transpose().map(|at| (partition.clone(), at)));
        }
    }
    found
}

/// That of the partition's present leader. `None` from a broker that doesn't tell.
pub fn leader_epoch(client: &Consumer, partition: &Partition) -> KafkaResult<Option<i32>> {
    let end = ends(client, [partition]).and_then(|mut ends| ends.remove(partition));
    let end = end.ok_or_else(|| KafkaError::new(Code::LeaderNotAvailable, ""))?;
    Ok(Some(end.epoch).filter(|epoch| *epoch >= 0))
}

/// Each log's end, with the epoch of its present leader.
fn ends<'a>(
    client: &Consumer,
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> Option<BTreeMap<Partition, Furthest>> {
    let asked = list(partitions.into_iter().map(|partition| (partition, Offset::End))).ok();
    let asked = asked.filter(|asked| asked.count() > 0)?;
    let answer = client.raw.offsets_for_times(asked, QUERY_TIMEOUT).ok()?;
    let ends = ffi::entries(&answer).into_iter().filter_map(|it| {
        Some((it.partition, Furthest { after: Position(it.offset.ok()?), epoch: it.leader_epoch }))
    });
    Some(ends.collect())
}

struct Wait {
    woken: Receiver<()>,
    timeout: Duration,
    /// Only an answer puts it off, so silent brokers cost one wait in all.
    deadline: Instant,
}

impl Wait {
    fn divergence(
        &mut self,
        assigned: &Assigned,
        furthest: Furthest,
    ) -> KafkaResult<Option<Position>> {
        let (mut at, epoch) = self.next_position(assigned)?;
        if at < furthest.after && epoch <= Some(furthest.epoch) {
            assigned.seek(furthest)?;
            (at, _) = self.next_position(assigned)?;
        }
        Ok((at < furthest.after).then_some(at))
    }

    /// The next record's position and leader epoch, or the end of the log.
    fn next_position(&mut self, assigned: &Assigned) -> KafkaResult<(Position, Option<i32>)> {
        let next = loop {
            match assigned.poll() {
                Some(Fetched::Record(record, _, epoch)) => break (record.offset.at(), epoch),
                Some(Fetched::CaughtUp(at)) => break (at, None),
                Some(Fetched::Failed(error)) => return Err(error),
                None => {
                    self.woken.recv_deadline(self.deadline).map_err(|_| assigned.timed_out())?
                }
            }
        };
        self.deadline = Instant::now() + self.timeout;
        Ok(next)
    }
}
