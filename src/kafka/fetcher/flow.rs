//! One partition as the fetcher sees it: where it goes on from, which client reads it, and how much
//! of a response it may keep.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::clients::Clients;
use super::queue::{Shared, Start};
use super::sizes::Mode;
use crate::engine::buffer::{Allocation, Buffer, RECORD_OVERHEAD};
use crate::engine::ports::{Fetched, Headers};
use crate::kafka::ffi::Queue;
use crate::kafka::ffi::fetch::{Fetching, Message};
use crate::record::{Partition, Position};

/// A partition that is behind after a response of this size has a backlog. One that gets less than
/// this in [`QUIET`] has none.
const BUSY_BYTES: usize = 16 * 1024;
const QUIET: Duration = Duration::from_secs(3);
/// In place of that, for one that is not at its end, and may only be waiting for its turn in full responses.
const CROWDED_OUT: Duration = Duration::from_secs(30);
/// How long a partition keeps the long poll after short ones brought none of its backlog, as is the
/// way of tiered storage.
const SLOW_LOG: Duration = Duration::from_secs(10);
/// Room is kept no longer for a fetch that brings nothing.
const RESERVATION: Duration = Duration::from_secs(10);

pub(super) enum Status {
    /// Until the reader restarts it.
    Stopped,
    /// For room in the buffer, since then.
    Waiting(Instant),
    Fetching(Mode, Fetching),
    /// Until the reader has taken enough.
    Full,
}

pub(super) struct Flow {
    pub partition: Partition,
    pub status: Status,
    queue: Arc<Shared>,
    version: u64,
    next: Start,
    /// It was shed, and may be stalled still. So it gets one small response, until that is read.
    is_on_trial: bool,
    /// The response that is being taken in ended in a failure, or in records with no room.
    cut: Option<Cut>,
    is_at_end: bool,
    high_watermark: Option<Position>,
    /// What its latest response held, and the latest record that was looked at.
    response_bytes: usize,
    record_bytes: usize,
    reservation: Option<(Allocation, Instant)>,
    /// Since when it has got how little.
    quiet: (Instant, usize),
    long_poll_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cut {
    Failed,
    NoRoom,
}

impl Flow {
    pub fn new(partition: &Partition, queue: Arc<Shared>, next: Start) -> Self {
        Self {
            partition: partition.clone(),
            status: Status::Stopped,
            queue,
            version: 0,
            next,
            is_on_trial: false,
            cut: None,
            is_at_end: false,
            high_watermark: None,
            response_bytes: 0,
            record_bytes: 0,
            reservation: None,
            quiet: (Instant::now(), 0),
            long_poll_until: None,
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        if let Status::Fetching(mode, _) = self.status { Some(mode) } else { None }
    }

    pub fn is_fetching(&self, mode: Mode, message: &Message) -> bool {
        matches!(&self.status, Status::Fetching(own, it) if *own == mode && message.is_of(it))
    }

    pub fn held(&self) -> usize {
        self.queue.share.held()
    }

    /// The last offset of a log may be a transaction's marker, which never comes.
    pub fn is_behind(&self) -> bool {
        self.next.at.zip(self.high_watermark).is_some_and(|(next, high)| high.0 - next.0 > 1)
    }

    pub fn has_backlog(&self) -> bool {
        let is_idle = matches!(self.status, Status::Stopped | Status::Fetching(Mode::LongPoll, _));
        !is_idle && !self.is_at_end && !self.is_on_trial
    }

    /// The room that its next response is likely to take: up to `most`, but a whole record.
    pub fn need(&self, most: usize) -> usize {
        self.response_bytes.min(most).max(self.record_bytes)
    }

    pub fn reserve(&mut self, bytes: usize, now: Instant) {
        self.reservation = Some((self.queue.share.allocate(bytes), now + RESERVATION));
    }

    pub fn seek(&mut self, version: u64, start: Option<Start>) {
        self.is_on_trial |= start.is_none();
        (self.version, self.next, self.is_at_end) = (version, start.unwrap_or_default(), false);
        (self.status, self.reservation) = (Status::Stopped, None);
    }

    pub fn resume(&mut self, clients: &mut Clients, now: Instant) {
        let is_slow = self.is_on_trial || self.long_poll_until > Some(now);
        self.fetch(if is_slow { Mode::LongPoll } else { Mode::Backlog }, clients, now);
    }

    fn fetch(&mut self, mode: Mode, clients: &mut Clients, now: Instant) {
        // The old fetch must end first, in case the new one is by the same client.
        (self.status, self.quiet) = (Status::Stopped, (now, 0));
        match clients.start(mode, &self.partition, self.next) {
            Ok(fetching) => self.status = Status::Fetching(mode, fetching),
            Err(error) => {
                self.reservation = None;
                self.queue.append(self.version, [Fetched::Failed(error)]);
            }
        }
    }

    /// Takes `first` and the messages of this partition that follow it. `claimed` bytes of the
    /// buffer are another's. Returns their size, and the first message of another partition.
    pub fn receive<'a>(
        &mut self,
        first: Message<'a>,
        records: &'a Queue,
        buffer: &Buffer,
        claimed: usize,
    ) -> (usize, Option<Message<'a>>) {
        self.note_watermarks();
        let Status::Fetching(_, fetching) = &self.status else { return (0, records.message()) };
        fetching.is_answered.set(true);
        let mut reserved = self.reservation.take().map_or(0, |(memory, _)| memory.bytes());
        let (share, guaranteed) = (&self.queue.share, buffer.guaranteed());
        let (mut next, mut kept, mut total) = (Some(first), Vec::new(), 0);
        while let Some(message) = next.take_if(|message| message.is_of(fetching)) {
            let mut bytes = message.bytes() + RECORD_OVERHEAD;
            match self.cut.is_none().then(|| message.read(&self.partition)) {
                None => {}
                Some(Fetched::Record(record, headers, epoch)) => {
                    bytes += headers.bytes();
                    (self.record_bytes, self.is_at_end) = (bytes, false);
                    if bytes <= reserved
                        || share.held() + bytes <= guaranteed
                        || buffer.has_room_for(bytes + claimed)
                    {
                        reserved = reserved.saturating_sub(bytes);
                        self.next = Start { at: Some(record.offset.after()), epoch: None };
                        let headers: Box<dyn Headers> = Box::new(headers);
                        kept.push(Fetched::Record(record, (headers, share.allocate(bytes)), epoch));
                    } else {
                        self.cut = Some(Cut::NoRoom);
                    }
                }
                Some(Fetched::CaughtUp(at)) => {
                    (self.next, self.is_at_end) = (Start { at: Some(at), epoch: None }, true);
                    bytes = 0;
                    kept.push(Fetched::CaughtUp(at));
                }
                Some(Fetched::Failed(error)) => {
                    (self.cut, bytes) = (Some(Cut::Failed), 0);
                    kept.push(Fetched::Failed(error));
                }
            }
            total += bytes;
            next = records.message();
        }
        self.queue.append(self.version, kept);
        self.response_bytes = total;
        self.quiet.1 += total;
        (total, next)
    }

    /// Stops fetching if the queue holds `read_ahead`, or else goes on with the client that suits.
    pub fn after_response(&mut self, read_ahead: usize, clients: &mut Clients, now: Instant) {
        let Some(mode) = self.mode() else { return };
        let queued = self.queue.contents(self.version).map_or(0, |contents| contents.bytes);
        let has_backlog = self.is_behind() && self.response_bytes >= BUSY_BYTES;
        let was_on_trial = std::mem::take(&mut self.is_on_trial);
        match self.cut.take() {
            Some(Cut::Failed) => self.status = Status::Stopped,
            Some(Cut::NoRoom) => self.await_reader(clients.read_ahead()),
            None if queued > read_ahead || (was_on_trial && has_backlog) => {
                self.await_reader(clients.read_ahead());
            }
            None if mode == Mode::LongPoll && has_backlog && self.long_poll_until < Some(now) => {
                self.fetch(Mode::Backlog, clients, now);
            }
            None => {}
        }
    }

    fn await_reader(&mut self, read_ahead: usize) {
        (self.status, self.reservation) = (Status::Full, None);
        self.queue.await_reader(self.version, read_ahead);
    }

    /// Gives back all of its queue but `keep` bytes.
    pub fn trim(&mut self, keep: usize) {
        if self.held() <= keep || matches!(self.status, Status::Stopped) {
            return;
        }
        let Some(from) = self.queue.contents(self.version).and_then(|mut it| it.trim(keep)) else {
            return;
        };
        (self.next, self.is_at_end) = (Start { at: Some(from), epoch: None }, false);
        if !matches!(self.status, Status::Waiting(_)) {
            self.await_reader(keep);
        }
    }

    /// With `must_move`, its client is being replaced.
    pub fn review(&mut self, must_move: bool, clients: &mut Clients, now: Instant) {
        self.reservation.take_if(|(_, until)| now >= *until);
        let Some(mode) = self.mode() else { return };
        self.note_watermarks();
        if self.quiet.1 >= BUSY_BYTES {
            self.quiet = (now, 0);
        }
        let is_crowded_out = !self.is_at_end && clients.was_full_since(mode, self.quiet.0);
        if mode == Mode::Backlog
            && now >= self.quiet.0 + if is_crowded_out { CROWDED_OUT } else { QUIET }
        {
            self.long_poll_until = (self.is_behind() && !self.is_at_end).then(|| now + SLOW_LOG);
            self.fetch(Mode::LongPoll, clients, now);
        } else if must_move {
            self.fetch(mode, clients, now);
        }
    }

    fn note_watermarks(&mut self) {
        let Status::Fetching(_, fetching) = &self.status else { return };
        let watermarks = fetching.watermarks();
        // A client that has had no answer for this partition knows none.
        if watermarks[1].is_some() {
            self.high_watermark = watermarks[1];
            self.queue.contents(self.version).iter_mut().for_each(|it| it.watermarks = watermarks);
        }
    }
}
