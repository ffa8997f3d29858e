//! The safe commit position of one partition, and how much of it the broker has confirmed.

use crate::record::{Offset, Position};

/// A position to commit, with how many records had settled when it was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub position: Position,
    settled: u64,
}

/// The log did not go on from where it was left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jump {
    /// The records from `from` up to `to` were deleted before they were read.
    Removed { from: Position, to: Position },
    /// The log is shorter than it was: it was truncated, or its topic was made anew.
    Back { from: Position, to: Position },
}

#[derive(Clone, Debug)]
pub struct Ledger {
    /// `None` until a partition with no commit is first read.
    next_to_read: Option<Position>,
    lowest_unsettled: Option<Offset>,
    confirmed: Option<Position>,
    /// An older commit may have landed after the confirmed one.
    doubted: bool,
    settled: u64,
    settled_and_confirmed: u64,
    has_read: bool,
    went_back: bool,
}

impl Ledger {
    /// Reading begins at `start`, or at the beginning. `committed` is what the broker holds.
    pub fn new(start: Option<Position>, committed: Option<Position>) -> Self {
        Self {
            next_to_read: start,
            lowest_unsettled: None,
            confirmed: committed,
            doubted: false,
            settled: 0,
            settled_and_confirmed: 0,
            has_read: false,
            went_back: false,
        }
    }

    /// Every record below it is settled.
    pub fn position(&self) -> Option<Position> {
        self.lowest_unsettled.map(Offset::at).or(self.next_to_read)
    }

    pub fn confirmed(&self) -> Option<Position> {
        self.confirmed
    }

    pub fn next_to_read(&self) -> Option<Position> {
        self.next_to_read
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
            self.went_back = true;
            return Some(Jump::Back { from, to });
        }
        oldest()
            .filter(|oldest| *oldest > from)
            .map(|oldest| Jump::Removed { from, to: oldest.min(to) })
    }

    /// A record has been read, and is unsettled.
    pub fn take(&mut self, offset: Offset) {
        self.next_to_read = Some(offset.after());
        self.lowest_unsettled.get_or_insert(offset);
    }

    /// The lowest unsettled record has moved past `settled` others.
    pub fn pass(&mut self, settled: u64, lowest_unsettled: Option<Offset>) {
        self.settled += settled;
        self.lowest_unsettled = lowest_unsettled;
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    /// A start beyond `end` is not the end: it points into a log that is gone, and the first fetch
    /// will go back.
    pub fn has_reached(&self, end: Position) -> bool {
        self.next_to_read.is_some_and(|at| at == end || (at > end && self.has_read))
    }

    /// Goes back to the first offset, unless a fetch has already gone back. Returns whether it did.
    pub fn forget_old_log(&mut self) -> bool {
        if !self.went_back {
            (self.next_to_read, self.lowest_unsettled) = (Some(Position(0)), None);
            self.confirmed = None;
        }
        !self.went_back
    }

    /// Any jump back so far was a truncation, and says nothing of a later topic.
    pub fn keep_log(&mut self) {
        self.went_back = false;
    }

    pub fn unconfirmed(&self) -> Option<Mark> {
        let behind =
            self.doubted || self.position() != self.confirmed || self.unconfirmed_records() > 0;
        self.position().filter(|_| behind).map(|position| Mark { position, settled: self.settled })
    }

    /// How many records a crash would repeat, besides those in the window.
    pub fn unconfirmed_records(&self) -> u64 {
        self.settled - self.settled_and_confirmed
    }

    pub fn doubt(&mut self) {
        self.doubted = true;
    }

    pub fn confirm(&mut self, mark: Mark) {
        (self.confirmed, self.doubted) = (Some(mark.position), false);
        self.settled_and_confirmed = mark.settled;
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
        ledger.take(Offset(offset));
        ledger.pass(1, None);
    }

    fn due(ledger: &Ledger) -> Option<i64> {
        ledger.unconfirmed().map(|mark| mark.position.0)
    }

    #[test]
    fn a_confirmation_covers_only_what_had_settled_when_its_mark_was_taken() {
        let mut ledger = committed_at(5);
        assert_eq!(due(&ledger), None);
        settle(&mut ledger, 5);
        let mark = ledger.unconfirmed().unwrap();
        settle(&mut ledger, 6);
        ledger.confirm(mark);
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
    fn a_new_topic_is_read_from_its_beginning_unless_a_fetch_has_gone_back_to_it() {
        let mut ledger = committed_at(5);
        settle(&mut ledger, 1);
        assert_eq!((ledger.forget_old_log(), due(&ledger)), (false, Some(2)));

        ledger.keep_log();
        ledger.take(Offset(2));
        assert_eq!((ledger.forget_old_log(), due(&ledger)), (true, Some(0)));
        assert_eq!(ledger.confirmed(), None);
    }
}
