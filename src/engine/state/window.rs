//! A partition's records from the lowest unsettled one on, and which of them may go next.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::hold::RefusalRun;
use super::retry::{RetryState, Task};
use crate::record::Offset;
use crate::verdict::Refusal;

/// Under concurrency, the window's least size in records, and its size in bytes.
pub const WINDOW_RECORDS: usize = 1_000;
pub const WINDOW_BYTES: usize = 16 * 1024 * 1024;

/// Names a record in the window. Tickets rise with offsets, and have no gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What the window needs to know of a record.
#[derive(Clone, Debug)]
pub struct Arrival<R> {
    pub offset: Offset,
    /// Of the leader that wrote it. Old message formats have none.
    pub epoch: Option<i32>,
    /// Records with the same lane go one at a time, in order.
    pub lane: Option<u64>,
    pub bytes: usize,
    pub record: R,
}

/// How a record was settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Accepted,
    Filtered,
    SetAside,
    /// It is not done, and the hold answers for it.
    Refused,
}

#[derive(Debug)]
pub(super) struct Entry<R> {
    pub offset: Offset,
    /// `None` once it is settled.
    pub record: Option<R>,
    fate: Option<Fate>,
    /// The run of refusals in which its latest request started.
    pub started_in: Option<Arc<RefusalRun>>,
    /// Once set, the record is never sent again.
    pub refusal: Option<Refusal>,
    pub retry: RetryState,
    /// A request or a copy is on its way, or the process halts at it.
    pub reached: bool,
    /// It is refused, and its copy waits for its turn.
    pub parked: bool,
    lane: Option<u64>,
    /// The next record of its lane.
    follower: Option<Ticket>,
    bytes: usize,
}

impl<R> Entry<R> {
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
    first: u64,
    entries: VecDeque<Entry<R>>,
    /// Of the unsettled records.
    bytes: usize,
    /// Of every record so far.
    bytes_seen: u64,
    ready: BinaryHeap<Reverse<Ticket>>,
    resting: BinaryHeap<Reverse<(Instant, Ticket)>>,
    last_in_lane: HashMap<u64, Ticket>,
}

impl<R> Window<R> {
    pub fn new() -> Self {
        Self {
            first: 0,
            entries: VecDeque::new(),
            bytes: 0,
            bytes_seen: 0,
            ready: BinaryHeap::new(),
            resting: BinaryHeap::new(),
            last_in_lane: HashMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Settled records count towards `records`, since a crash would repeat them too.
    pub fn is_under(&self, records: usize, bytes: usize) -> bool {
        self.entries.len() < records && self.bytes < bytes
    }

    /// The lowest unsettled record.
    pub fn front(&mut self) -> Option<&mut Entry<R>> {
        self.entries.front_mut()
    }

    pub fn lowest(&self) -> Option<Offset> {
        self.entries.front().map(|entry| entry.offset)
    }

    pub fn front_task(&self) -> Option<Task> {
        self.entries.front().map(Entry::task)
    }

    /// Lets go of every record, and tells how each stood. None may be handed out.
    pub fn clear(&mut self) -> Vec<(Offset, Option<Fate>)> {
        let first = self.first + self.entries.len() as u64;
        let emptied = Self { first, bytes_seen: self.bytes_seen, ..Self::new() };
        let entries = std::mem::replace(self, emptied).entries.into_iter();
        entries.map(|entry| (entry.offset, entry.fate)).collect()
    }

    pub fn is_front(&self, ticket: Ticket) -> bool {
        ticket.0 == self.first
    }

    pub fn parked_front(&self) -> Option<Ticket> {
        self.entries.front().filter(|entry| entry.parked).map(|_| Ticket(self.first))
    }

    pub fn unpark(&mut self, ticket: Ticket) {
        self.entry(ticket).parked = false;
        self.ready.push(Reverse(ticket));
    }

    pub fn entry(&mut self, ticket: Ticket) -> &mut Entry<R> {
        &mut self.entries[(ticket.0 - self.first) as usize]
    }

    pub fn push(&mut self, Arrival { offset, lane, bytes, record, .. }: Arrival<R>) {
        let ticket = Ticket(self.first + self.entries.len() as u64);
        let ahead = lane.and_then(|lane| self.last_in_lane.insert(lane, ticket));
        match ahead {
            Some(ahead) => self.entry(ahead).follower = Some(ticket),
            None => self.ready.push(Reverse(ticket)),
        }
        self.bytes += bytes;
        self.bytes_seen += bytes as u64;
        self.entries.push_back(Entry {
            offset,
            record: Some(record),
            fate: None,
            started_in: None,
            refusal: None,
            retry: RetryState::default(),
            reached: false,
            parked: false,
            lane,
            follower: None,
            bytes,
        });
    }

    /// The lowest record that neither its lane nor a backoff holds back.
    pub fn next_ready(&mut self, now: Instant) -> Option<Ticket> {
        while let Some(&Reverse((_, ticket))) = self.resting.peek().filter(|rest| rest.0.0 <= now) {
            self.resting.pop();
            self.ready.push(Reverse(ticket));
        }
        self.ready.peek().map(|ticket| ticket.0)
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
        self.bytes_seen / (self.first + self.entries.len() as u64).max(1)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.resting.peek().map(|rest| rest.0.0)
    }

    /// The records in backoff, with when each may go again.
    pub fn resting(&self) -> impl Iterator<Item = (Instant, Ticket)> {
        self.resting.iter().map(|rest| rest.0)
    }

    /// The highest record that the next owner would repeat, were a gap left below it.
    pub fn highest_sent(&self) -> Option<Ticket> {
        let sent = |entry: &Entry<R>| entry.reached || entry.record.is_none();
        self.entries.iter().rposition(sent).map(|index| Ticket(self.first + index as u64))
    }

    /// Tells `passed` of each record that the lowest unsettled offset moves past.
    pub fn settle(&mut self, ticket: Ticket, fate: Fate, mut passed: impl FnMut(Offset, Fate)) {
        let entry = self.entry(ticket);
        (entry.record, entry.refusal, entry.fate) = (None, None, Some(fate));
        let (bytes, follower, lane) = (entry.bytes, entry.follower, entry.lane);
        self.bytes -= bytes;
        match (follower, lane) {
            (Some(follower), _) => self.ready.push(Reverse(follower)),
            (None, Some(lane)) => _ = self.last_in_lane.remove(&lane),
            (None, None) => {}
        }
        while let Some(&Entry { offset, fate: Some(fate), .. }) = self.entries.front() {
            self.entries.pop_front();
            self.first += 1;
            passed(offset, fate);
        }
    }
}
