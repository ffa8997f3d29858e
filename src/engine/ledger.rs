//! The safe commit position of one partition, the log that it belongs to, and how much of it the
//! broker has confirmed.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::checkpoint::{Checkpoint, Furthest, LogIdentity, Resume, within};
use super::owner_status::OwnerStatus;
use crate::record::{Mark, Offset, Position};

/// A commit to make, with how many records had settled when it was taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub checkpoint: Checkpoint,
    settled: u64,
    doubts: u64,
    news: u64,
}

/// The log did not go on from where it was left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jump {
    /// The records from `from` up to `to` were deleted before they were read.
    Removed { from: Position, to: Position },
    /// The log is shorter than it was, and no leader epoch tells where it diverged.
    Back { from: Position, to: Position },
    /// What was read from `to` up to `from` is gone, and other records take those offsets.
    Truncated { from: Position, to: Position, mark: Option<Mark> },
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// `None` until a partition with no commit is first read.
    next_to_read: Option<Position>,
    lowest_unsettled: Option<Offset>,
    /// The lowest refused record that has left the window and is not done.
    held_at: Option<Position>,
    /// All below it is done, though some of that is being read again.
    done_below: Option<Position>,
    /// The stretches above the position that hold no record which is not done.
    done: RangeSet<Position>,
    /// The last confirmed offset map left little room in the commit's metadata.
    map_is_full: bool,
    /// How often the broker has found the metadata too long. The offset map goes first, then the
    /// status, and then the origin.
    refusals_of_size: u8,

    log: Arc<LogIdentity>,
    furthest: Option<Furthest>,
    /// The first record that was seen of the furthest one's epoch.
    epoch_began: Option<Position>,
    origin: Option<u32>,
    status: Option<OwnerStatus>,
    /// How often the status has called for a commit.
    news: u64,

    confirmed: Option<Position>,
    /// How often an older commit was feared to have landed last. Only a commit that was taken
    /// after that makes it good.
    doubts: u64,
    doubts_cleared: u64,
    /// The log has a mark that the broker has not confirmed.
    has_new_mark: bool,
    /// The commit is to be made again, so that it does not expire.
    needs_renewal: bool,
    settled: u64,
    /// Settled too, but no reason for a commit yet.
    deferred: u64,
    settled_and_confirmed: u64,
    has_read: bool,
}

impl Ledger {
    /// Reading begins at `start`, or at the beginning. `committed` is what the broker holds.
    pub fn new(start: Option<Position>, committed: Option<Position>) -> Self {
        Self { next_to_read: start, confirmed: committed, ..Self::default() }
    }

    /// Its first commit is due at once, and stores the log's ids.
    pub fn resume(resume: &Resume, committed: Option<Position>) -> Self {
        Self {
            log: resume.log.clone(),
            furthest: resume.furthest,
            epoch_began: resume.furthest.map(|furthest| Position(furthest.after.0 - 1)),
            done: resume.done.clone(),
            origin: resume.origin,
            has_new_mark: resume.replaced.is_some(),
            needs_renewal: true,
            ..Self::new(resume.position, committed)
        }
    }

    /// Every record below it is done.
    pub fn position(&self) -> Option<Position> {
        self.lowest_open().max(self.done_below)
    }

    /// The lowest record that is still to be sent. It lies below the position while records that
    /// were committed get their second try.
    pub fn lowest_open(&self) -> Option<Position> {
        let open = [self.held_at, self.lowest_unsettled.map(Offset::at), self.next_to_read];
        open.into_iter().flatten().min()
    }

    pub fn confirmed(&self) -> Option<Position> {
        self.confirmed
    }

    pub fn next_to_read(&self) -> Option<Position> {
        self.next_to_read
    }

    pub fn log(&self) -> &Arc<LogIdentity> {
        &self.log
    }

    pub fn origin(&self) -> Option<u32> {
        self.origin
    }

    pub fn status(&self) -> Option<OwnerStatus> {
        self.status
    }

    /// It goes with the next commit, which is made for its sake only if it `is_news`.
    pub fn publish(&mut self, status: OwnerStatus, is_news: bool) {
        self.status = Some(status);
        self.news += u64::from(is_news);
        self.needs_renewal |= is_news;
    }

    pub fn furthest(&self) -> Option<Furthest> {
        self.furthest
    }

    /// Gives a partition that starts at the beginning its position.
    pub fn default_to(&mut self, oldest: Position) {
        self.next_to_read.get_or_insert(oldest);
    }

    /// The log goes on at `to`.
    ///
    /// Compaction and transactions leave gaps too, so a gap is a loss only as far as it lies below
    /// `oldest`, the start of the log.
    pub fn arrive(
        &mut self,
        to: Position,
        oldest: impl FnOnce() -> Option<Position>,
    ) -> Option<Jump> {
        self.has_read = true;
        let from = self.next_to_read.replace(to).filter(|from| *from != to)?;
        if to < from {
            (self.done_below, self.done) = (None, RangeSet::new());
            self.origin = self.origin.map(|old| old.wrapping_add(1));
            return Some(Jump::Back { from, to });
        }
        self.add_done(from..to);
        oldest()
            .filter(|oldest| *oldest > from)
            .map(|oldest| Jump::Removed { from, to: oldest.min(to) })
    }

    /// A record has been read, and is unsettled.
    pub fn take(&mut self, offset: Offset, epoch: Option<i32>) {
        self.next_to_read = Some(offset.after());
        self.lowest_unsettled.get_or_insert(offset);
        if self.furthest.is_none_or(|furthest| furthest.after <= offset.at()) {
            if self.epoch_began.is_none() || self.furthest.map(|it| it.epoch) != epoch {
                self.epoch_began = Some(offset.at());
            }
            self.furthest = epoch.map(|epoch| Furthest { after: offset.after(), epoch });
        }
    }

    pub fn set_lowest_unsettled(&mut self, lowest_unsettled: Option<Offset>) {
        self.lowest_unsettled = lowest_unsettled;
        if let Some(position) = self.position()
            && let Some(first) = self.done.first().filter(|first| first.start < position)
        {
            self.done.remove(first.start..position);
        }
    }

    /// A record is done. That calls for a commit after [`Ledger::count_deferred`].
    pub fn settle(&mut self, offset: Offset) {
        self.deferred += 1;
        self.add_done(offset.at()..offset.after());
    }

    pub fn count_deferred(&mut self) {
        self.settled += std::mem::take(&mut self.deferred);
    }

    /// A record that is done is to be sent once more.
    pub fn unsettle(&mut self, offset: Offset) {
        if self.done.contains(&offset.at()) {
            self.done.remove(offset.at()..offset.after());
        }
    }

    fn add_done(&mut self, stretch: Range<Position>) {
        if !stretch.is_empty() && Some(stretch.end) > self.position() {
            self.done.insert(stretch);
        }
    }

    /// The end of the stretch of done records that `at` lies in.
    pub fn done_until(&self, at: Position) -> Option<Position> {
        self.done.get(&at).map(|stretch| stretch.end)
    }

    pub fn has_done_above(&self) -> bool {
        !self.done.is_empty()
    }

    /// Goes on from further up in a stretch of done records.
    pub fn pass_over(&mut self, end: Position) {
        self.next_to_read = Some(end);
    }

    /// Whether the next commit can list further records as done. Without a leader epoch, the next
    /// owner could not tell that the map is of the log that it reads.
    pub fn can_map(&self) -> bool {
        self.furthest.is_some() && !self.map_is_full && self.refusals_of_size == 0
    }

    pub fn shed_metadata(&mut self) {
        self.refusals_of_size = self.refusals_of_size.saturating_add(1);
    }

    /// The position may not pass `at`.
    pub fn hold_at(&mut self, at: Option<Position>) {
        self.held_at = at;
    }

    /// Reads again from `from`, with an empty window. The position does not go back for that.
    pub fn read_again(&mut self, from: Position) {
        self.done_below = self.position();
        self.lowest_unsettled = None;
        self.next_to_read = self.next_to_read.min(Some(from));
    }

    /// Reads on from the position, with an empty window and nothing held.
    pub fn start_over(&mut self) {
        self.next_to_read = self.position();
        (self.held_at, self.lowest_unsettled) = (None, None);
    }

    /// Takes the position back to `to`, for the next owner to read from.
    pub fn go_back(&mut self, to: Position) {
        self.done_below = self.done_below.min(Some(to));
        self.done = within(&self.done, Position(i64::MIN)..to);
        self.next_to_read = self.next_to_read.min(Some(to));
    }

    /// The log holds other records from `at` on than those that were read. The window is empty.
    pub fn truncate(&mut self, at: Position) -> Option<Jump> {
        let furthest = self.furthest.as_mut()?;
        let from = std::mem::replace(&mut furthest.after, at);
        (self.log, self.epoch_began) = (Arc::new(self.log.truncated(at)), None);
        self.has_new_mark = true;
        self.go_back(at);
        Some(Jump::Truncated { from, to: at, mark: self.log.latest_mark() })
    }

    /// The same log, with ids that were not known before.
    pub fn identify(&mut self, log: Arc<LogIdentity>) {
        if log != self.log {
            (self.log, self.needs_renewal) = (log, true);
        }
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// A start beyond `end` is not the end: it points into a log that is gone, and the first fetch
    /// will go back.
    pub fn has_reached(&self, end: Position) -> bool {
        self.next_to_read.is_some_and(|at| at == end || (at > end && self.has_read))
    }

    /// The commit that would leave the partition at `position`.
    pub fn checkpoint(&self, position: Position) -> Checkpoint {
        // An older record's epoch would look like a truncation to whoever validates it.
        let covers = |furthest: &Furthest| {
            self.epoch_began.is_some_and(|began| began < position) && position <= furthest.after
        };
        Checkpoint {
            position,
            leader_epoch: self.furthest.filter(covers).map(|furthest| furthest.epoch),
            log: self.log.clone(),
            furthest: self.furthest,
            done: match self.furthest.filter(|_| self.refusals_of_size == 0) {
                Some(furthest) => within(&self.done, position..furthest.after),
                None => RangeSet::new(),
            },
            by_owner: true,
            origin: self.origin.filter(|_| self.refusals_of_size < 3),
            status: self.status.filter(|_| self.refusals_of_size < 2),
        }
    }

    /// Whether the next owner would do anything twice, or miss a mark, with no further commit.
    pub fn is_unconfirmed(&self) -> bool {
        let moved = self.position() != self.confirmed || self.settled > self.settled_and_confirmed;
        self.position().is_some()
            && (moved || self.doubts > self.doubts_cleared || self.has_new_mark)
    }

    /// Whether something is unconfirmed, or due for renewal.
    pub fn is_due(&self) -> bool {
        self.is_unconfirmed() || (self.needs_renewal && self.position().is_some())
    }

    pub fn due(&self) -> Option<Snapshot> {
        let position = self.position().filter(|_| self.is_due())?;
        Some(Snapshot {
            checkpoint: self.checkpoint(position),
            settled: self.settled,
            doubts: self.doubts,
            news: self.news,
        })
    }

    /// How many records a crash would repeat, besides those in the window.
    pub fn unconfirmed_records(&self) -> u64 {
        self.settled.saturating_sub(self.settled_and_confirmed) + self.deferred
    }

    pub fn has_new_mark(&self) -> bool {
        self.has_new_mark
    }

    pub fn doubt(&mut self) {
        self.doubts += 1;
    }

    pub fn renew(&mut self) {
        self.needs_renewal = true;
    }

    pub fn confirm(&mut self, snapshot: &Snapshot) {
        (self.confirmed, self.doubts_cleared) =
            (Some(snapshot.checkpoint.position), snapshot.doubts);
        self.settled_and_confirmed = snapshot.settled;
        self.map_is_full = snapshot.checkpoint.is_nearly_full();
        if snapshot.checkpoint.log == self.log {
            (self.has_new_mark, self.needs_renewal) = (false, snapshot.news != self.news);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn committed_at(position: i64) -> Ledger {
        Ledger::new(Some(Position(position)), Some(Position(position)))
    }

    fn settle(ledger: &mut Ledger, offset: i64) {
        ledger.arrive(Position(offset), || None);
        ledger.take(Offset(offset), Some(0));
        ledger.set_lowest_unsettled(None);
        ledger.settle(Offset(offset));
        ledger.count_deferred();
    }

    fn due(ledger: &Ledger) -> Option<i64> {
        ledger.due().map(|due| due.checkpoint.position.0)
    }

    #[test]
    fn a_confirmation_covers_only_what_had_settled_when_its_snapshot_was_taken() {
        let mut ledger = committed_at(5);
        assert_eq!(due(&ledger), None);
        settle(&mut ledger, 5);
        let snapshot = ledger.due().unwrap();
        settle(&mut ledger, 6);
        ledger.confirm(&snapshot);
        assert_eq!(
            (ledger.confirmed(), due(&ledger), ledger.unconfirmed_records()),
            (Some(Position(6)), Some(7), 1)
        );
    }

    #[test]
    fn a_commit_is_due_when_either_the_position_or_the_count_has_moved() {
        let mut over_markers = committed_at(5);
        over_markers.arrive(Position(7), || None);
        assert_eq!(due(&over_markers), Some(7));

        // Or a partition that waits at `commit.records` would wait for ever.
        let mut after_a_truncation = committed_at(5);
        settle(&mut after_a_truncation, 4);
        assert_eq!(due(&after_a_truncation), Some(5));
    }

    #[test]
    fn only_a_partition_with_no_start_begins_at_the_oldest_record() {
        for (start, expected) in [(None, 3), (Some(Position(5)), 5)] {
            let mut ledger = Ledger::new(start, None);
            ledger.default_to(Position(3));
            assert_eq!(due(&ledger), Some(expected));
        }
    }

    #[test]
    fn a_position_beyond_the_end_has_reached_it_only_by_reading() {
        let mut ledger = committed_at(5);
        let reached = |ledger: &Ledger| [4, 5, 6].map(|end| ledger.has_reached(Position(end)));
        assert_eq!((ledger.has_read(), reached(&ledger)), (false, [false, true, false]));
        ledger.arrive(Position(5), || None);
        assert_eq!((ledger.has_read(), reached(&ledger)), (true, [true, true, false]));
    }

    #[test]
    fn a_commit_has_the_epoch_of_the_record_before_it_or_none() {
        let mut ledger = committed_at(5);
        for (offset, epoch) in [(5, 1), (6, 2), (7, 2)] {
            ledger.take(Offset(offset), Some(epoch));
        }
        let epochs = [5, 6, 7, 8, 9].map(|at| ledger.checkpoint(Position(at)).leader_epoch);
        assert_eq!(epochs, [None, None, Some(2), Some(2), None]);
    }

    #[test]
    fn a_commit_from_before_a_truncation_does_not_confirm_its_mark() {
        let mut ledger = committed_at(5);
        settle(&mut ledger, 5);
        let before = ledger.due().unwrap();
        ledger.truncate(Position(3));
        ledger.confirm(&before);
        assert_eq!((ledger.has_new_mark(), due(&ledger)), (true, Some(3)));
        ledger.confirm(&ledger.due().unwrap());
        assert_eq!((ledger.has_new_mark(), due(&ledger)), (false, None));
    }
}
