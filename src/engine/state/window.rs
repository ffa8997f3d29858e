//! A partition's unsettled records, and which of them may go next.
//!
//! A record that has to wait may be evicted. Its entry keeps its place and its backoff, and the
//! record is fetched again when its turn comes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::hold::RefusalRun;
use super::retry::{RetryState, Task};
use crate::engine::buffer::{Allocation, RECORD_OVERHEAD};
use crate::record::{Offset, Position};
use crate::verdict::Refusal;

/// Under concurrency, the window's least size in records, and its size in bytes.
pub const WINDOW_RECORDS: usize = 1_000;
pub const WINDOW_BYTES: usize = 16 * 1024 * 1024;

/// Names a record in the window. Tickets rise with offsets, by one for each record taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Only a refused record is overtaken, so the window is as good as one record long.
    Partition,
    Key,
    None,
}

/// What the window needs to know of a record.
#[derive(Debug)]
pub struct Arrival<R> {
    pub offset: Offset,
    pub timestamp: i64,
    /// Of the leader that wrote it. Old message formats have none.
    pub epoch: Option<i32>,
    /// The hash of its key. Under [`Order::Key`], records that share one go one at a time, in order.
    pub lane: Option<u64>,
    pub memory: Allocation,
    pub record: R,
}

#[derive(Debug)]
pub(super) struct Entry<R> {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: Option<i32>,
    /// `None` while it is evicted.
    loaded: Option<Loaded<R>>,
    /// It is evicted, and nothing else keeps it from going.
    is_due: bool,
    /// A job has it.
    pub is_out: bool,
    /// Its latest job was to log it for a skip.
    pub is_discarding: bool,
    pub has_begun_copy: bool,
    /// The run of refusals in which its latest request started.
    pub started_in: Option<Arc<RefusalRun>>,
    /// Once set, the record is never sent again.
    pub refusal: Option<Refusal>,
    /// How many reloads had come by then.
    pub refused_at: u64,
    pub retry: RetryState,
    /// A request or a copy is on its way, or the process halts at it.
    pub reached: bool,
    /// It is refused, and its copy waits for its turn.
    pub parked: bool,
    /// Its copy is on its way, and later records need not wait for that.
    pub is_overlapped: bool,
    key: Option<u64>,
    lane: Option<u64>,
    /// The next record of its lane.
    follower: Option<Ticket>,
}

#[derive(Debug)]
struct Loaded<R> {
    record: R,
    memory: Allocation,
    at: Instant,
}

impl<R> Entry<R> {
    pub fn record(&self) -> Option<&R> {
        self.loaded.as_ref().map(|loaded| &loaded.record)
    }

    /// Whether it is refused, and no copy has been tried.
    pub fn awaits_first_copy(&self) -> bool {
        self.task() == Task::Copy && !self.is_out && !self.has_begun_copy
    }

    pub fn task(&self) -> Task {
        match self.refusal {
            None => Task::Send,
            Some(_) if self.parked => Task::Commit,
            Some(_) => Task::Copy,
        }
    }
}

#[derive(Debug)]
pub(super) struct Window<R> {
    entries: BTreeMap<Ticket, Entry<R>>,
    next_ticket: u64,
    /// A record below it that is left unsettled makes the next owner repeat a request.
    highest_settled: Option<Ticket>,
    /// Of the records that are in memory.
    bytes: usize,
    /// Of every record so far.
    bytes_seen: u64,
    ready: BinaryHeap<Reverse<Ticket>>,
    resting: BinaryHeap<Reverse<(Instant, Ticket)>>,
    last_in_lane: HashMap<u64, Ticket>,
    evicted: usize,
    /// The evicted records that are to be fetched again now.
    wanted: BTreeMap<Offset, Ticket>,
}

impl<R> Window<R> {
    pub fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            next_ticket: 0,
            highest_settled: None,
            bytes: 0,
            bytes_seen: 0,
            ready: BinaryHeap::new(),
            resting: BinaryHeap::new(),
            last_in_lane: HashMap::new(),
            evicted: 0,
            wanted: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self, records: usize) -> bool {
        self.entries.len() >= records || self.bytes >= WINDOW_BYTES
    }

    /// How many records have been taken in from the lowest unsettled one on.
    pub fn span(&self) -> usize {
        self.entries.keys().next().map_or(0, |first| (self.next_ticket - first.0) as usize)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<R>> {
        self.entries.values()
    }

    /// The lowest unsettled record.
    pub fn front(&mut self) -> Option<&mut Entry<R>> {
        self.entries.values_mut().next()
    }

    pub fn lowest(&self) -> Option<Offset> {
        self.entries().next().map(|entry| entry.offset)
    }

    pub fn front_task(&self) -> Option<Task> {
        self.entries().next().map(Entry::task)
    }

    pub fn is_front(&self, ticket: Ticket) -> bool {
        self.entries.keys().next() == Some(&ticket)
    }

    pub fn parked_front(&self) -> Option<Ticket> {
        self.entries.first_key_value().filter(|(_, entry)| entry.parked).map(|(ticket, _)| *ticket)
    }

    pub fn unpark(&mut self, ticket: Ticket) {
        self.entry(ticket).parked = false;
        self.ready.push(Reverse(ticket));
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Entry<R>> {
        self.entries.get(&ticket)
    }

    pub fn entry(&mut self, ticket: Ticket) -> &mut Entry<R> {
        self.entries.get_mut(&ticket).expect("a ticket is used only until its record settles")
    }

    pub fn push(&mut self, arrival: Arrival<R>, order: Order, now: Instant) {
        let Arrival { offset, timestamp, epoch, lane: key, memory, record } = arrival;
        let lane = match order {
            // Only after a reload from more concurrency are there records to go behind.
            Order::Partition => (!self.last_in_lane.is_empty()).then_some(0),
            Order::Key => key,
            Order::None => None,
        };
        let ticket = Ticket(self.next_ticket);
        self.next_ticket += 1;
        match lane.and_then(|lane| self.last_in_lane.insert(lane, ticket)) {
            Some(ahead) => self.entry(ahead).follower = Some(ticket),
            None => self.ready.push(Reverse(ticket)),
        }
        self.bytes += memory.bytes();
        self.bytes_seen += memory.bytes().saturating_sub(RECORD_OVERHEAD) as u64;
        let entry = Entry {
            offset,
            timestamp,
            epoch,
            loaded: Some(Loaded { record, memory, at: now }),
            is_due: false,
            is_out: false,
            is_discarding: false,
            has_begun_copy: false,
            started_in: None,
            refusal: None,
            refused_at: 0,
            retry: RetryState::default(),
            reached: false,
            parked: false,
            is_overlapped: false,
            key,
            lane,
            follower: None,
        };
        self.entries.insert(ticket, entry);
    }

    /// The lowest record that is in memory, and that neither its lane nor a backoff holds back.
    pub fn next_ready(&mut self, now: Instant) -> Option<Ticket> {
        while let Some(&Reverse((_, ticket))) = self.resting.peek().filter(|rest| rest.0.0 <= now) {
            self.resting.pop();
            self.ready.push(Reverse(ticket));
        }
        loop {
            let Reverse(ticket) = *self.ready.peek()?;
            if self.evicted == 0 || self.entry(ticket).loaded.is_some() {
                return Some(ticket);
            }
            self.ready.pop();
            self.entry(ticket).is_due = true;
            self.want(ticket);
        }
    }

    /// Takes what [`Window::next_ready`] gave.
    pub fn take_ready(&mut self) {
        self.ready.pop();
    }

    pub fn put_back(&mut self, ticket: Ticket, until: Instant) {
        self.resting.push(Reverse((until, ticket)));
    }

    pub fn end_rests(&mut self, now: Instant) {
        for Reverse((_, ticket)) in std::mem::take(&mut self.resting) {
            self.entry(ticket).retry.move_retry(now);
            self.ready.push(Reverse(ticket));
        }
    }

    pub fn mean_record_bytes(&self) -> u64 {
        self.bytes_seen / self.next_ticket.max(1)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.resting.peek().map(|rest| rest.0.0)
    }

    /// The records in backoff, with when each may go again.
    pub fn resting(&self) -> impl Iterator<Item = (Instant, Ticket)> {
        self.resting.iter().map(|rest| rest.0)
    }

    /// The highest record that was sent or has settled.
    pub fn highest_sent(&self) -> Option<Ticket> {
        let reached = self.entries.iter().rfind(|(_, entry)| entry.reached);
        reached.map(|(ticket, _)| *ticket).max(self.highest_settled)
    }

    /// Has the record count as lying below one that was sent.
    pub fn count_as_begun(&mut self, ticket: Ticket) {
        self.highest_settled = self.highest_settled.max(Some(Ticket(ticket.0 + 1)));
    }

    /// Takes a settled record out, and lets the next of its lane go.
    pub fn remove(&mut self, ticket: Ticket) {
        let Some(entry) = self.entries.remove(&ticket) else { return };
        self.highest_settled = self.highest_settled.max(Some(ticket));
        match entry.loaded {
            Some(loaded) => self.bytes -= loaded.memory.bytes(),
            None => self.evicted -= 1,
        }
        match (entry.follower, entry.lane) {
            (Some(follower), _) if self.entry(follower).parked => {}
            (Some(follower), _) => self.ready.push(Reverse(follower)),
            (None, Some(lane)) => _ = self.last_in_lane.remove(&lane),
            (None, None) => {}
        }
    }

    /// Puts the records, none of which may be out, into the lanes of another order. It ends backoffs.
    pub fn reorder(&mut self, order: Order, now: Instant) {
        self.end_rests(now);
        (self.ready, self.last_in_lane, self.wanted) = Default::default();
        for ticket in Vec::from_iter(self.entries.keys().copied()) {
            let entry = self.entry(ticket);
            let lane = match order {
                Order::Partition => Some(0),
                Order::Key => entry.key,
                Order::None => None,
            };
            (entry.lane, entry.follower, entry.is_due) = (lane, None, false);
            let is_parked = entry.parked;
            match lane.and_then(|lane| self.last_in_lane.insert(lane, ticket)) {
                Some(ahead) => self.entry(ahead).follower = Some(ticket),
                None if is_parked => {}
                None => self.ready.push(Reverse(ticket)),
            }
        }
    }

    /// Lets go of the records from `at` on, none of which may be out.
    pub fn forget_from(&mut self, at: Position) {
        self.entries.retain(|_, entry| entry.offset.at() < at);
        let last = self.entries.keys().next_back().copied();
        self.ready.retain(|it| Some(it.0) <= last);
        self.resting.retain(|it| Some(it.0.1) <= last);
        self.wanted.retain(|_, ticket| Some(*ticket) <= last);
        self.last_in_lane.clear();
        (self.bytes, self.evicted) = (0, 0);
        for (ticket, entry) in &mut self.entries {
            entry.follower.take_if(|follower| Some(*follower) > last);
            self.last_in_lane.extend(entry.lane.map(|lane| (lane, *ticket)));
            self.bytes += entry.loaded.as_ref().map_or(0, |loaded| loaded.memory.bytes());
            self.evicted += usize::from(entry.loaded.is_none());
        }
    }

    /// Evicts records that no job has, the highest first, until at most `keep` bytes are left.
    /// `may_go` is given each with the time at which it was loaded.
    pub fn evict(&mut self, keep: Option<usize>, may_go: impl Fn(&Entry<R>, Instant) -> bool) {
        for entry in self.entries.values_mut().rev() {
            if Some(self.bytes) <= keep {
                return;
            }
            if entry.loaded.as_ref().is_some_and(|it| !entry.is_out && may_go(entry, it.at)) {
                self.bytes -= entry.loaded.take().map_or(0, |loaded| loaded.memory.bytes());
                self.evicted += 1;
            }
        }
    }

    pub fn lowest_evicted(&self) -> Option<Ticket> {
        let is_evicted = |(_, entry): &(_, &Entry<R>)| entry.loaded.is_none();
        self.entries.iter().find(is_evicted).map(|(ticket, _)| *ticket)
    }

    pub fn has_evicted(&self) -> bool {
        self.evicted > 0
    }

    /// Whether any record is in memory.
    pub fn has_loaded(&self) -> bool {
        self.entries.len() > self.evicted
    }

    fn want(&mut self, ticket: Ticket) {
        let entry = self.entry(ticket);
        if entry.loaded.is_none() {
            let offset = entry.offset;
            self.wanted.insert(offset, ticket);
        }
    }

    pub fn lowest_wanted(&self) -> Option<Offset> {
        self.wanted.keys().next().copied()
    }

    /// Takes a record that was fetched again, if it is wanted. The next of its lane is then wanted
    /// too, so that a key which was stuck gets all of its records in one pass over the log.
    pub fn load_again(&mut self, Arrival { offset, memory, record, .. }: Arrival<R>, now: Instant) {
        let Some(ticket) = self.wanted.remove(&offset) else { return };
        self.bytes += memory.bytes();
        self.evicted -= 1;
        let has_room = self.bytes < WINDOW_BYTES;
        let entry = self.entry(ticket);
        entry.loaded = Some(Loaded { record, memory, at: now });
        let follower = entry.follower.filter(|_| has_room && !entry.retry.has_failed());
        if std::mem::take(&mut entry.is_due) {
            self.ready.push(Reverse(ticket));
        }
        follower.into_iter().for_each(|follower| self.want(follower));
    }

    /// The log has nothing in `gap`. Returns a record that it should have had, and whose turn has come.
    pub fn take_missing(&mut self, gap: &Range<Position>, now: Instant) -> Option<Ticket> {
        self.next_ready(now);
        let offsets = Offset(gap.start.0)..Offset(gap.end.0.max(gap.start.0));
        loop {
            let (_, ticket) = self.wanted.extract_if(offsets.clone(), |_, _| true).next()?;
            if self.entry(ticket).is_due {
                return Some(ticket);
            }
        }
    }
}
