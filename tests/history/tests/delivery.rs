use std::time::Duration;

use super::{DEADLINE, Run, TICK, both_ways};
use crate::history::Rule::*;
use crate::history::{Answer, Event, Poison};

fn good() -> Run {
    let run = Run::of(3).poison(Poison::Copied).plan(|plan| plan.faults = vec![("kill", 1)]);
    let run = run.record(3, None, true).produce(5..7).fail(1, 0).accept(1, 0..1).commit(1);
    let run = run.refuse(1, 1).copy(1).accept(1, 2..3).then(Event::Fault("kill")).cut_off(1);
    let run = run.refuse(2, 1).copy(1).accept(2, 2..3).accept(2, 5..7).commit(8);
    run.on(1).produce(0..2).accept(2, 0..2).end(2)
}

#[test]
fn a_good_history_passes_and_is_summed_up() {
    assert_eq!(
        good().check().unwrap().to_string(),
        "7 records and 1 aborted, 10 requests, 2 repeats, 1 refused, 2 copies, 3 commits \
         (0 late, 0 with a map), 1 cut-offs, all committed 1.0ms after the last of 1 faults\n  1 kill"
    );
}

#[test]
fn events_count_by_their_time_and_then_by_their_order() {
    let mut run = good();
    run.history.reverse();
    run.passes();
    for (run, broken) in [
        (Run::of(1).accept(1, 0..1).commit(1), &[][..]),
        (Run::of(1).commit(1).accept(1, 0..1), &[CommitPassedUnsettled]),
    ] {
        let mut run = run.end(1);
        run.history.iter_mut().for_each(|(at, _)| *at = Duration::ZERO);
        run.breaks(broken);
    }
}

#[test]
fn a_commit_is_judged_when_it_is_made_though_the_record_settles_later() {
    let run = Run::of(2).accept(1, 0..1).fail(1, 1);
    run.clone().commit(1).accept(1, 1..2).end(2).passes();
    let violations = run.commit(2).accept(1, 1..2).end(2).check().unwrap_err();
    assert_eq!(
        violations.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["CommitPassedUnsettled, record 0:1, at 6ms: \
          the group committed 2, and it was sent at 4ms with no verdict"]
    );
}

#[test]
fn an_offset_map_may_list_only_what_is_settled_by_then() {
    for poison in [Poison::Logged, Poison::Held { after: 3 }] {
        for (end, broken) in [(3, &[][..]), (4, &[MapListedUnsettled])] {
            let run = Run::of(4).concurrency(16).poison(poison).fail(1, 0).accept(1, 1..3);
            let done = Vec::from_iter(Some(1..end));
            let run = run.commit(0).then(Event::Mapped { partition: 0, done });
            run.accept(1, 0..1).accept(1, 3..4).end(4).breaks(broken);
        }
    }
}

#[test]
fn a_commit_may_not_pass_a_gap_or_a_refused_record_before_its_copy() {
    let run = Run::of(3).concurrency(16).accept(1, 0..1).accept(1, 2..3);
    run.end(3).breaks(&[CommitPassedUnsettled]);
    let run = Run::of(1).refuse(1, 0);
    run.clone().end(1).passes();
    run.clone().poison(Poison::Copied).copy(0).end(1).passes();
    run.poison(Poison::Copied).end(1).copy(0).breaks(&[CommitPassedUnsettled]);
}

#[test]
fn a_commit_may_be_repeated_but_never_goes_back() {
    let run = Run::of(2).accept(1, 0..2).commit(2);
    run.clone().commit(2).end(2).passes();
    run.commit(1).end(2).breaks(&[CommitWentBack]);
}

#[test]
fn a_commit_may_go_back_only_soon_after_one_failed_and_must_then_be_put_right() {
    let run = Run::of(2).accept(1, 0..2).commit(2).then(Event::CommitFailed);
    let soon = run.clone().wait(Duration::from_secs(15) - TICK);
    soon.clone().commit(1).end(2).passes();
    soon.wait(TICK).commit(1).end(2).breaks(&[CommitWentBack]);
    run.commit(1).then(Event::Calm).breaks(&[DeadlineMissed]);
}

#[test]
fn every_record_is_committed_by_the_deadline() {
    let run = Run::of(2).accept(1, 0..2).then(Event::Calm);
    run.clone().wait(DEADLINE - TICK).commit(2).passes();
    run.clone().wait(DEADLINE).commit(2).breaks(&[DeadlineMissed]);
    run.clone().breaks(&[DeadlineMissed]);
    run.clone().commit(1).breaks(&[DeadlineMissed]);
    run.commit(2).on(1).produce(0..1).breaks(&[DeadlineMissed]);
}

#[test]
fn only_records_of_the_log_are_sent() {
    let run = Run::of(1).record(1, None, true).accept(1, 0..1).end(1);
    run.passes();
    run.clone().request(1, 1).breaks(&[SentAborted]);
    run.clone().request(1, 2).breaks(&[SentUnproduced]);
    run.on(1).request(1, 0).breaks(&[SentUnproduced]);
}

#[test]
fn an_id_has_one_body_which_holds_its_record() {
    let finish = |run: Run| run.answer(Answer::Accepted, true).end(1);
    finish(Run::of(1).request_with(1, 0, 0, 7).request_with(1, 0, 0, 7)).passes();
    finish(Run::of(1).request_with(1, 0, 0, 7).request_with(1, 0, 0, 8)).breaks(&[WrongBody]);
    finish(Run::of(1).request_with(1, 0, 9, 7)).breaks(&[WrongBody]);
}

#[test]
fn a_record_waits_until_the_one_before_it_is_settled() {
    Run::of(2).accept(1, 1..2).accept(1, 0..1).end(2).breaks(&[OutOfOrder]);
    Run::of(2).fail(1, 0).accept(1, 1..2).accept(1, 0..1).end(2).breaks(&[OutOfOrder]);
    for (poison, broken) in [(Poison::Copied, &[][..]), (Poison::CopiedExactlyOnce, &[OutOfOrder])]
    {
        Run::of(2).poison(poison).refuse(1, 0).accept(1, 1..2).copy(0).end(2).breaks(broken);
    }
    let run = Run::of(2).poison(Poison::Copied).fail(1, 0).accept(1, 1..2);
    run.refuse(1, 0).copy(0).end(2).breaks(&[OutOfOrder]);
}

#[test]
fn under_concurrency_it_waits_only_for_its_key() {
    for (keys, broken) in
        [([Some(7), Some(7)], &[OutOfOrder][..]), ([Some(7), Some(8)], &[]), ([None, None], &[])]
    {
        let run = Run::of(0).concurrency(2).record(0, keys[0], false).record(1, keys[1], false);
        run.accept(1, 1..2).accept(1, 0..1).end(2).breaks(broken);
    }
}

#[test]
fn each_refused_record_and_no_other_has_its_exact_copy() {
    let run = Run::of(2).poison(Poison::Copied).accept(1, 0..1).refuse(1, 1);
    run.clone().end(1).breaks(&[DeadlineMissed, CopyMissing]);
    let place = run.place(1);
    run.clone().then(Event::Copied { place, whole: 9 }).end(2).breaks(&[CopyDiffers]);
    let run = run.copy(1).end(2);
    run.passes();
    run.clone().copy(0).breaks(&[CopyUncalledFor]);
    run.clone().copy(2).breaks(&[CopyUncalledFor]);
    run.poison(Poison::Logged).breaks(&[CopyUncalledFor]);
}

#[test]
fn a_second_copy_is_wrong_only_under_exactly_once() {
    let run = Run::of(1).refuse(1, 0).copy(0).end(1);
    run.clone().poison(Poison::Copied).copy(0).passes();
    run.clone().poison(Poison::CopiedExactlyOnce).passes();
    run.poison(Poison::CopiedExactlyOnce).copy(0).breaks(&[CopiedTwice]);
}

#[test]
fn a_member_acts_only_while_it_holds_the_partition() {
    let acted = |member, partition| Event::Acted { member, partition };
    let [run, _] = both_ways(1);
    let run = run.then(acted(1, 0)).accept(1, 0..1).end(1);
    run.clone().hand_over(1, 1).then(acted(1, 0)).passes();
    run.clone().let_go(1).then(acted(1, 0)).breaks(&[NotOwner]);
    run.clone().then(acted(2, 0)).breaks(&[NotOwner]);
    run.clone().then(acted(1, 1)).breaks(&[NotOwner]);
    run.request(2, 0).breaks(&[NotOwner]);
}

#[test]
fn a_run_counts_only_with_its_records_and_its_faults() {
    Run::of(0).plan(|plan| plan.least_records = 0).end(0).breaks(&[TooLittleWork]);
    good().plan(|plan| plan.least_records = 7).passes();
    good().plan(|plan| plan.least_records = 8).breaks(&[TooLittleWork]);
    good().plan(|plan| plan.faults = vec![("kill", 2)]).breaks(&[FaultMissing]);
    good().plan(|plan| plan.faults.push(("freeze", 1))).breaks(&[FaultMissing]);
}

#[test]
fn a_history_that_makes_no_sense_proves_nothing() {
    let run = Run::of(1).accept(1, 0..1);
    run.clone().commit(1).breaks(&[Malformed]);
    let run = run.end(1);
    run.clone().record(0, None, false).passes();
    run.clone().record(0, Some(7), false).breaks(&[Malformed]);
    run.clone().answer(Answer::Accepted, true).breaks(&[Malformed]);
    run.clone().request(1, 0).answer(Answer::Refused, false).breaks(&[Malformed]);
    Run { requests: 1, ..run.request(1, 0) }.request(1, 0).breaks(&[Malformed]);
}

#[test]
fn a_report_is_short_and_starts_with_the_earliest_violation() {
    let violations = Run::of(500).request(1, 500).end(500).check().unwrap_err();
    assert_eq!((violations[0].rule, violations.len()), (SentUnproduced, 21));
}

#[test]
fn only_a_record_that_a_skip_names_may_be_set_aside() {
    for poison in [Poison::Logged, Poison::Copied, Poison::Held { after: 3 }] {
        let skipping = |named: i64| {
            let run = Run::of(3).poison(poison).accept(1, 0..1);
            let (ordered, place) = (run.place(named), run.place(1));
            let run = run.then(Event::SkipOrdered { place: ordered, data: Some(named as u64) });
            let run = if poison == Poison::Copied { run.copy(1) } else { run };
            run.then(Event::SetAside { by: 1, place }).accept(1, 2..3).end(3)
        };
        skipping(1).passes();
        let broken = skipping(2).check().unwrap_err();
        assert!(broken.iter().any(|it| it.rule == DiscardUncalledFor), "{broken:?}");
    }
}
