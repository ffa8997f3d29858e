//! Whether what comes from the queue continues the log that was read so far.
//!
//! A step back may be only librdkafka handing a record over twice, and a newer leader epoch may be
//! only a clean election. So either leads to a seek to the furthest record read, with its epoch.
//! librdkafka validates that with the leader, and lands there or where the logs diverge.

use super::intake::Queue;
use super::{Machine, Note};
use crate::record::Position;
use crate::rules::ledger::Ledger;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Validation {
    /// Of the record that called for it.
    epoch: Option<i32>,
    pub stepped_back: bool,
    /// The seek has been made, so what comes next is where it landed.
    pub sought: bool,
    /// An earlier seek has landed below the furthest record.
    fell_short: bool,
}

impl Validation {
    /// While nobody read it, the log may have been truncated and have grown back to the commit.
    /// The first record's epoch tells. If the end of the log comes first, only a seek can.
    pub fn at_start(ledger: &Ledger) -> Option<Self> {
        ledger.furthest().map(|_| Self::default())
    }
}

impl<R: Clone> Machine<R> {
    /// Where the next fetch must begin, and the leader epoch to validate there.
    pub fn fetch_start(&self) -> (Option<Position>, Option<i32>) {
        match self.ledger.furthest().filter(|_| self.validation.is_some()) {
            Some(furthest) => (Some(furthest.after), Some(furthest.epoch)),
            None => (self.ledger.next_to_read(), None),
        }
    }

    /// Whether the log seems shorter than it was. Before that is taken for a truncation, the thread
    /// makes sure that the topic is still the same one.
    pub fn has_stepped_back(&self) -> bool {
        self.validation.is_some_and(|validation| validation.stepped_back)
    }

    /// Whether to take the record, or the end of the log, that the queue gave at `at`.
    pub(super) fn continues_log(&mut self, at: Position, epoch: Option<i32>) -> bool {
        let (furthest, next) = (self.ledger.furthest(), self.ledger.next_to_read());
        let is_unproven = self.validation.is_some() && epoch.is_none();
        let Some(validation) = self.validation.take().filter(|it| it.sought) else {
            let stepped_back = Some(at) < next;
            let is_newer = furthest.is_some_and(|it| epoch > self.valid_epoch.max(Some(it.epoch)));
            if stepped_back || is_newer || is_unproven {
                self.validate(Validation { epoch, stepped_back, ..Validation::default() });
            }
            return self.validation.is_none();
        };
        let Some(furthest) = furthest else {
            // With no epochs, a step back that a seek has led to again is all that can be known.
            if Some(at) < next {
                self.forget_from(at);
            }
            return true;
        };
        if at >= furthest.after {
            self.valid_epoch = validation.epoch.max(epoch);
            if next < Some(furthest.after) {
                self.queue = Queue::Spoiled;
                return false;
            }
            // Markers or aborted records at the end of the log may have made way for records.
            self.ledger.go_back(at);
            return true;
        }
        // A seek that meets one of librdkafka's own validations gets that one's answer, so a landing
        // that shows no newer epoch is believed only the second time.
        let is_proven = epoch > Some(furthest.epoch) || validation.fell_short;
        if is_proven && validation.stepped_back && self.window.is_empty() {
            self.notes.extend(self.ledger.truncate(at).map(Note::Jumped));
            self.forget_from(at);
            (self.valid_epoch, self.queue) = (validation.epoch.max(epoch), Queue::Spoiled);
        } else {
            let again = Validation { stepped_back: true, sought: false, ..validation };
            self.validate(Validation { fell_short: true, ..again });
        }
        false
    }

    fn validate(&mut self, validation: Validation) {
        (self.validation, self.queue) = (Some(validation), Queue::Spoiled);
    }
}
