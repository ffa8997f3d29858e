use std::ops::Range;
use std::time::Duration;

use super::{DEADLINE, Run, TICK};
use crate::history::Rule::*;
use crate::history::{Answer, Event, Member, Poison, Rule};

const HOLD_AFTER: i64 = 4;
pub const SLACK: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(2);

impl Run {
    pub fn holding(records: i64) -> Self {
        Self::of(records).poison(Poison::Held { after: HOLD_AFTER as usize })
    }

    fn storm(self, by: Member, offsets: Range<i64>) -> Self {
        offsets.fold(self, |run, at| run.request(by, at).answer(Answer::WronglyRefused, true))
    }

    fn discard_all(self, by: Member, offsets: Range<i64>) -> Self {
        offsets.fold(self, |run, offset| run.discard(by, offset))
    }
}

fn unless(excused: bool) -> &'static [Rule] {
    if excused { &[] } else { &[DiscardedInHeldRun] }
}

#[test]
fn a_held_run_that_ends_in_accepts_passes_with_its_repeats_and_its_overtaking() {
    let run = Run::holding(8).storm(1, 0..4).storm(1, 0..1).storm(1, 4..6).accept(1, 6..7);
    run.accept(1, 0..6).cut_off(1).accept(2, 0..8).end(8).passes();
}

#[test]
fn good_records_may_be_discarded_only_below_hold_after() {
    for length in [HOLD_AFTER - 1, HOLD_AFTER] {
        let run = Run::holding(length + 1).storm(1, 0..length).accept(1, length..length + 1);
        run.discard_all(1, 0..length).end(length + 1).breaks(unless(length < HOLD_AFTER));
    }
}

#[test]
fn a_run_protects_its_first_record_and_its_last() {
    let first = Run::holding(4).storm(1, 0..1).discard(1, 0).storm(1, 1..4).accept(1, 1..4);
    first.end(4).breaks(&[DiscardedInHeldRun]);
    let last = Run::holding(4).storm(1, 0..4).accept(1, 0..3).discard(1, 3);
    last.end(4).breaks(&[DiscardedInHeldRun]);
}

#[test]
fn bad_records_count_toward_a_run_and_may_be_discarded_in_it() {
    let run = Run::holding(5).refuse(1, 0).refuse(1, 1).refuse(1, 2).storm(1, 3..4).accept(1, 4..5);
    run.clone().discard_all(1, 0..3).accept(1, 3..4).end(5).passes();
    run.discard_all(1, 0..4).end(5).breaks(&[DiscardedInHeldRun]);
}

#[test]
fn a_run_spans_a_members_partitions_and_no_other_member() {
    for other in [1, 2] {
        let run = Run::holding(2).storm(1, 0..2).on(1).produce(0..2).storm(other, 0..2);
        let run = run.accept(other, 0..2).commit(2).on(0).discard_all(1, 0..2);
        run.end(2).breaks(unless(other == 2));
    }
}

#[test]
fn a_run_counts_records_whose_refusal_was_heard() {
    let run = Run::holding(4).storm(1, 0..3);
    run.clone().storm(1, 0..3).discard_all(1, 0..3).accept(1, 3..4).end(4).passes();
    for heard in [false, true] {
        let run = run.clone().request(1, 3).answer(Answer::WronglyRefused, heard);
        run.discard_all(1, 0..3).accept(1, 3..4).end(4).breaks(unless(!heard));
    }
}

#[test]
fn an_accept_ends_a_run_only_if_it_started_after_the_first_refusal() {
    let after = Run::holding(5).storm(1, 0..2).accept(1, 4..5);
    let before = Run::holding(5).request(1, 4).storm(1, 0..2);
    let before = before.then(Event::Answered { number: 1, answer: Answer::Accepted, heard: true });
    for (run, ended) in [(after, true), (before, false)] {
        run.wait(PAUSE).storm(1, 2..4).discard_all(1, 0..4).end(5).breaks(unless(ended));
    }
}

#[test]
fn a_refusal_just_after_such_an_accept_may_have_been_read_before_it() {
    for extra in [Duration::ZERO, TICK] {
        let run = Run::holding(7).refuse(1, 0).accept(1, 1..2).wait(SLACK - 2 * TICK + extra);
        let run = run.storm(1, 2..7).discard(1, 0).discard(1, 2).accept(1, 3..7);
        run.end(7).breaks(unless(extra.is_zero()));
    }
}

#[test]
fn an_accept_with_no_run_to_end_excuses_nothing() {
    let run = Run::holding(7).refuse(1, 0).wait(PAUSE).accept(1, 1..2).discard(1, 0).wait(PAUSE);
    let run = run.accept(1, 2..3).storm(1, 3..7).discard(1, 3).accept(1, 4..7);
    run.end(7).breaks(&[DiscardedInHeldRun]);
}

#[test]
fn five_idle_seconds_excuse_a_discard_until_the_run_is_held() {
    for short in [Duration::ZERO, TICK] {
        let run = Run::holding(4).storm(1, 0..1).wait(IDLE - SLACK - TICK - short).discard(1, 0);
        run.storm(1, 1..4).accept(1, 1..4).end(4).breaks(unless(short.is_zero()));
    }
    for short in [Duration::ZERO, TICK] {
        let run = Run::holding(4).storm(1, 0..1).wait(IDLE).storm(1, 1..4);
        let run = run.wait(SLACK - TICK - short).discard(1, 0).accept(1, 1..4);
        run.end(4).breaks(unless(!short.is_zero()));
    }
}

#[test]
fn a_revoke_excuses_a_run_that_had_not_reached_hold_after() {
    let revoke = Event::LetGo { member: 1, partition: 0 };
    for length in [HOLD_AFTER - 1, HOLD_AFTER] {
        let run = Run::holding(8).storm(1, 0..length).wait(PAUSE).then(revoke.clone());
        let run = run.discard_all(1, 0..length).wait(PAUSE).storm(1, length..8);
        run.accept(1, length..8).end(8).breaks(unless(length < HOLD_AFTER));
    }
}

#[test]
fn a_revoke_may_end_a_while_after_its_discards() {
    for extra in [Duration::ZERO, TICK] {
        let run = Run::holding(1).storm(1, 0..1).discard(1, 0).on(1).produce(0..3).storm(1, 0..3);
        let run = run.wait(Duration::from_secs(4) - 10 * TICK + extra);
        let run = run.then(Event::LetGo { member: 1, partition: 0 }).accept(1, 0..3).commit(3);
        run.on(0).end(1).breaks(unless(extra.is_zero()));
    }
}

#[test]
fn a_second_refusal_after_an_accept_is_poison_but_not_in_bulk() {
    for lost in [HOLD_AFTER - 1, HOLD_AFTER] {
        let run = Run::holding(6).storm(1, 0..5).accept(1, 5..6).wait(PAUSE).storm(1, 0..5);
        run.discard_all(1, 0..lost).accept(1, lost..5).end(6).breaks(unless(lost < HOLD_AFTER));
    }
    let run = Run::holding(5).storm(1, 0..5).wait(PAUSE).storm(1, 0..1).discard(1, 0);
    run.accept(1, 1..5).end(5).breaks(&[DiscardedInHeldRun]);
}

#[test]
fn a_refused_record_is_settled_by_its_line_alone() {
    let run = Run::holding(1).refuse(1, 0);
    run.clone().discard(1, 0).end(1).passes();
    run.clone().end(1).discard(1, 0).breaks(&[CommitPassedUnsettled]);
    run.end(1).breaks(&[CommitPassedUnsettled, DeadlineMissed]);
}

#[test]
fn only_the_member_that_was_refused_a_record_discards_it() {
    let run = Run::holding(1).refuse(1, 0).discard(1, 0);
    run.discard(2, 0).end(1).breaks(&[DiscardUncalledFor]);
    Run::holding(1).accept(1, 0..1).discard(1, 0).end(1).breaks(&[DiscardUncalledFor]);
}

#[test]
fn the_deadline_holds_under_the_hold() {
    let run = Run::holding(1).accept(1, 0..1).then(Event::Calm);
    run.clone().wait(DEADLINE - TICK).commit(1).passes();
    run.wait(DEADLINE).commit(1).breaks(&[DeadlineMissed]);
}
