use std::ops::Range;
use std::time::Duration;

use super::held::SLACK;
use super::{Run, TICK};
use crate::history::Rule::*;
use crate::history::{Answer, Event, Poison};

/// What is added to an offset to make the data of its record, in the second log and the third.
const SECOND: u64 = 100;
const THIRD: u64 = 200;

const LATE_COMMIT: Duration = Duration::from_secs(15);

impl Run {
    fn mark(self, mark: impl Into<Option<u64>>) -> Self {
        Self { mark: mark.into(), ..self }
    }

    /// Takes away what was produced from the start of `offsets` on, and produces those anew.
    fn replace(mut self, offsets: Range<i64>, log: u64) -> Self {
        let (partition, from) = (self.partition, offsets.start);
        let mut removed = vec![];
        self.history.retain(|(_, event)| match *event {
            Event::Produced { place, data, .. }
                if place.partition == partition && place.offset >= from =>
            {
                removed.push(Event::Removed { place, data });
                false
            }
            _ => true,
        });
        let run =
            removed.into_iter().fold(self.then(Event::Replaced { partition, from }), Self::then);
        offsets.fold(run, |run, offset| {
            let (place, data) = (run.place(offset), log + offset as u64);
            run.then(Event::Produced { place, key: None, data, whole: data, aborted: false })
        })
    }

    fn accept_of(self, log: u64, offsets: Range<i64>) -> Self {
        offsets.fold(self, |run, offset| {
            let data = log + offset as u64;
            run.request_with(1, offset, data, data).answer(Answer::Accepted, true)
        })
    }
}

/// Four records were delivered, and then the last two were replaced by three.
fn truncated() -> Run {
    Run::holding(4).accept(1, 0..4).commit(4).replace(2..5, SECOND)
}

fn followed() -> Run {
    truncated().commit(2).mark(7).accept_of(SECOND, 2..5)
}

#[test]
fn a_replaced_log_passes_under_a_mark_of_its_own() {
    followed().end(5).passes();
    let run = followed().commit(5).replace(0..3, THIRD).commit(0);
    run.mark(8).accept_of(THIRD, 0..3).end(3).passes();
}

#[test]
fn no_id_is_marked_where_no_log_was_replaced() {
    for poison in [Poison::Logged, Poison::Copied, Poison::Held { after: 4 }] {
        Run::of(1).poison(poison).mark(7).accept(1, 0..1).end(1).breaks(&[IdChanged]);
    }
    followed().commit(5).on(1).produce(0..1).accept(1, 0..1).end(1).breaks(&[IdChanged]);
}

#[test]
fn a_record_below_the_divergence_keeps_its_id() {
    followed().mark(None).accept(1, 1..2).end(5).passes();
    followed().accept(1, 1..2).end(5).breaks(&[IdChanged]);

    let twice = followed().commit(5).replace(4..5, THIRD).commit(4).mark(8).accept_of(THIRD, 4..5);
    twice.clone().mark(7).accept_of(SECOND, 3..4).end(5).passes();
    twice.accept_of(SECOND, 3..4).end(5).breaks(&[IdChanged]);
}

#[test]
fn a_removed_record_never_takes_the_new_mark() {
    followed().accept(1, 3..4).end(5).breaks(&[IdChanged]);
}

#[test]
fn a_log_has_one_mark() {
    followed().mark(8).accept_of(SECOND, 4..5).end(5).breaks(&[IdChanged]);
}

#[test]
fn a_mark_is_kept_once_it_is_in_use() {
    for (extra, broken) in [(Duration::ZERO, &[][..]), (TICK, &[IdChanged])] {
        let run = followed().wait(SLACK - 6 * TICK + extra);
        run.mark(None).accept_of(SECOND, 4..5).end(5).breaks(broken);
    }
}

#[test]
fn records_sent_before_the_replacement_was_noticed_must_go_again() {
    let run = truncated().accept_of(SECOND, 3..5).commit(5);
    run.clone().commit(2).mark(7).accept_of(SECOND, 2..5).end(5).passes();
    run.end(5).breaks(&[DeadlineMissed, IdCollided]);
}

#[test]
fn an_id_that_collides_is_a_loss() {
    truncated().commit(2).accept_of(SECOND, 2..5).end(5).breaks(&[DeadlineMissed, IdCollided]);
    let again = followed().commit(5).replace(0..3, THIRD).commit(0).accept_of(THIRD, 0..3);
    again.end(3).breaks(&[DeadlineMissed, IdCollided]);
}

#[test]
fn new_records_below_the_old_position_must_be_read() {
    truncated().accept_of(SECOND, 4..5).end(5).breaks(&[DeadlineMissed]);
    let run = truncated().mark(7).accept_of(SECOND, 4..5);
    run.end(5).breaks(&[CommitPassedUnsettled, DeadlineMissed]);
}

#[test]
fn a_commit_binds_an_old_record_until_it_is_removed() {
    let finish = |run: Run| run.commit(0).mark(7).accept_of(SECOND, 0..1).end(1);
    finish(Run::holding(2).commit(2).replace(0..1, SECOND)).breaks(&[CommitPassedUnsettled]);
    finish(Run::holding(2).replace(0..1, SECOND).commit(2)).passes();
}

#[test]
fn a_commit_goes_back_as_far_as_the_divergence_and_only_for_it() {
    truncated().commit(1).mark(7).accept_of(SECOND, 2..5).end(5).breaks(&[CommitWentBack]);
    let run = followed().commit(5).wait(2 * SLACK);
    run.clone().commit(2).end(5).breaks(&[CommitWentBack]);
    run.then(Event::CommitFailed).commit(2).end(5).passes();
}

#[test]
fn a_late_commit_may_speak_of_the_old_log_for_a_while() {
    for (extra, broken) in [(Duration::ZERO, &[][..]), (TICK, &[CommitPassedUnsettled])] {
        let run = truncated().commit(2).mark(7).accept_of(SECOND, 2..3);
        let run = run.wait(LATE_COMMIT - 4 * TICK + extra).then(Event::CommitFailed).commit(4);
        run.accept_of(SECOND, 3..5).end(5).breaks(broken);
    }
}

#[test]
fn a_request_has_a_record_of_some_log_and_its_id_one_body() {
    followed().accept_of(THIRD, 4..5).end(5).breaks(&[SentUnproduced]);
    followed().request_with(1, 4, SECOND + 4, 0).end(5).breaks(&[WrongBody]);
}
