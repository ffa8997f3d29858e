use std::time::Duration;

use super::{COMMIT_RECORDS, Run, both_ways};
use crate::history::Rule::*;
use crate::history::{Answer, Event, Poison};

#[test]
fn a_clean_handover_repeats_nothing() {
    for run in both_ways(3) {
        let run = run.accept(1, 0..2);
        run.clone().commit(2).hand_over(1, 2).accept(2, 2..3).end(3).passes();
        for next in [1, 2] {
            let run = run.clone().commit(1).hand_over(1, next);
            run.clone().accept(next, 1..3).end(3).breaks(&[HandoverRepeated]);
            run.fail(next, 1).accept(next, 2..3).end(3).breaks(&[HandoverRepeated]);
        }
    }
}

#[test]
fn a_record_whose_answer_was_not_heard_may_go_again_but_not_those_below_it() {
    for run in both_ways(2) {
        let run = run.accept(1, 0..1).request(1, 1).answer(Answer::Accepted, false);
        run.clone().accept(1, 1..2).end(2).passes();
        run.clone().commit(1).hand_over(1, 2).accept(2, 1..2).end(2).passes();
        run.hand_over(1, 2).accept(2, 0..2).end(2).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn a_request_that_timed_out_may_arrive_after_its_retry_and_after_the_handover() {
    for run in both_ways(3) {
        let late = |run: Run| run.request(1, 0).answer(Answer::Accepted, false);
        let run = late(run.accept(1, 0..2)).commit(2).hand_over(1, 2).accept(2, 2..3);
        late(run).end(3).passes();
    }
}

#[test]
fn a_tenure_never_sends_again_what_it_heard_judged() {
    let [stated, inferred] = both_ways(2).map(|run| run.concurrency(16).poison(Poison::Copied));
    let finish = |run: Run| run.accept(1, 0..1).copy(1).end(2);
    finish(stated.clone().refuse(1, 1).refuse(1, 1)).breaks(&[RefusedSentAgain]);
    finish(stated.clone().refuse(1, 1).fail(1, 1)).breaks(&[RefusedSentAgain]);
    stated.accept(1, 1..2).accept(1, 1..2).accept(1, 0..1).end(2).breaks(&[AcceptedSentAgain]);

    // Once may be a partition that was taken away and given back.
    let twice = inferred.clone().refuse(1, 1).refuse(1, 1);
    finish(twice.clone()).passes();
    finish(twice.clone().refuse(1, 1)).breaks(&[RefusedSentAgain]);
    finish(twice.clone().cut_off(1).refuse(1, 1)).passes();
    finish(twice.request(2, 0).refuse(1, 1)).passes();
    let thrice = inferred.accept(1, 1..2).accept(1, 1..2).accept(1, 1..2);
    thrice.accept(1, 0..1).end(2).breaks(&[AcceptedSentAgain]);
}

#[test]
fn a_refused_record_goes_again_only_if_its_copy_may_have_been_unacknowledged() {
    for run in both_ways(2) {
        let again = |run: Run| run.hand_over(1, 2).refuse(2, 0);
        again(run.clone().refuse(1, 0)).accept(2, 1..2).end(2).breaks(&[HandoverRepeated]);
        let run = run.poison(Poison::Copied).refuse(1, 0);
        again(run.clone()).copy(0).accept(2, 1..2).end(2).passes();
        again(run.clone().copy(0)).copy(0).accept(2, 1..2).end(2).passes();
        // Only a plain copy may still be unacknowledged when the next record is sent.
        let run = run.copy(0).fail(1, 1);
        again(run.clone()).copy(0).accept(2, 1..2).end(2).passes();
        let run = again(run.poison(Poison::CopiedExactlyOnce));
        run.accept(2, 1..2).end(2).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn under_concurrency_a_handover_repeats_only_what_lies_above_a_gap() {
    for (run, next) in both_ways(5).into_iter().flat_map(|run| [(run.clone(), 1), (run, 2)]) {
        let run = run.concurrency(16).accept(1, 0..2);
        let again = |run: Run, from| run.hand_over(1, next).accept(next, from..5).end(5);
        for gap in [
            run.clone(),
            run.clone().fail(1, 2),
            run.clone().request(1, 2).answer(Answer::Accepted, false),
        ] {
            again(gap.clone().accept(1, 3..5).commit(2), 2).passes();
            again(gap.accept(1, 3..5).commit(1), 1).breaks(&[HandoverRepeated]);
        }
        again(run.accept(1, 3..5).accept(1, 2..3).commit(2), 2).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn what_an_earlier_owner_committed_is_no_gap() {
    for run in both_ways(4) {
        let run = run.concurrency(16).accept(1, 0..2).commit(2).hand_over(1, 2).accept(2, 2..4);
        run.hand_over(2, 3).accept(3, 2..4).end(4).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn what_an_earlier_owner_sent_and_could_not_commit_is_a_gap_again() {
    for run in both_ways(3) {
        let run = run.concurrency(16).accept(1, 1..2).hand_over(1, 2).accept(2, 0..1).commit(1);
        let run = run.hand_over(2, 1).accept(1, 2..3);
        run.hand_over(1, 3).accept(3, 1..3).end(3).passes();
    }
}

#[test]
fn a_gap_excuses_no_more_than_the_window() {
    for (concurrency, window) in [(2, 1_000), (250, 1_000), (251, 1_004)] {
        for (end, broken) in [(window, &[][..]), (window + 1, &[HandoverRepeated])] {
            for run in both_ways(end) {
                let run = run.concurrency(concurrency).fail(1, 0).accept(1, 1..end);
                run.hand_over(1, 2).accept(2, 0..end).end(end).breaks(broken);
            }
        }
    }
}

#[test]
fn a_copy_is_a_gap_until_its_transaction_is_acknowledged() {
    for (run, heard) in both_ways(3).into_iter().flat_map(|run| [(run.clone(), true), (run, false)])
    {
        let run = run.concurrency(16).request(1, 0).answer(Answer::Refused, heard);
        let run = run.accept(1, 1..3).copy(0).commit(1);
        let run = run.hand_over(1, 2).accept(2, 1..3).end(3);
        run.clone().poison(Poison::CopiedExactlyOnce).passes();
        run.poison(Poison::Copied).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn a_cut_off_repeats_no_more_than_its_bound() {
    for (concurrency, bound) in [(1, COMMIT_RECORDS), (16, COMMIT_RECORDS + 1_000)] {
        for (end, broken) in [(bound, &[][..]), (bound + 1, &[CrashBoundExceeded])] {
            for (run, next) in both_ways(end).into_iter().zip([2, 1]) {
                let run = run.concurrency(concurrency).accept(1, 0..end).cut_off(1);
                run.hand_over(1, next).accept(next, 0..end).end(end).breaks(broken);
            }
        }
    }
}

#[test]
fn the_bound_counts_records_and_not_offsets() {
    for run in both_ways(2) {
        let run = run.record(2, None, true).produce(9..10).accept(1, 0..2).accept(1, 9..10);
        run.cut_off(1).took(2).accept(2, 0..2).accept(2, 9..10).end(10).passes();
    }
}

#[test]
fn each_cut_off_has_a_bound_of_its_own() {
    for run in both_ways(3) {
        let run = run.accept(1, 0..3).cut_off(1).took(2).accept(2, 0..3);
        let again = |run: Run| run.hand_over(2, 3).accept(3, 0..3).end(3);
        again(run.clone().cut_off(2)).passes();
        again(run).breaks(&[HandoverRepeated]);
    }
}

#[test]
fn a_cut_off_excuses_only_its_member_and_its_partition() {
    for run in both_ways(2) {
        for (member, partition, broken) in [
            (1, Some(0), &[][..]),
            (1, Some(1), &[HandoverRepeated]),
            (3, None, &[HandoverRepeated]),
        ] {
            let run = run.clone().accept(1, 0..2).let_go(1);
            let run = run.then(Event::CutOff { member, partition }).took(2);
            run.accept(2, 0..2).end(2).breaks(broken);
        }
    }
}

#[test]
fn a_cut_off_does_not_excuse_its_members_other_tenures() {
    for run in both_ways(8) {
        let later = run.clone().cut_off(1).hand_over(1, 1).accept(1, 0..2).hand_over(1, 2);
        later.accept(2, 1..8).end(8).breaks(&[HandoverRepeated]);
        let earlier = run.accept(1, 0..2).hand_over(1, 2).accept(2, 1..4).hand_over(2, 1);
        let earlier = earlier.accept(1, 4..7).wait(Duration::from_secs(2)).cut_off(1);
        earlier.took(3).accept(3, 4..8).end(8).breaks(&[HandoverRepeated]);
    }
    let [run, _] = both_ways(2);
    let run = run.accept(1, 0..2).hand_over(1, 2).cut_off(1);
    run.accept(2, 0..2).end(2).breaks(&[HandoverRepeated]);
}

#[test]
fn a_cut_off_excuses_a_long_stall_but_no_handover_that_is_older_than_a_freeze() {
    let [_, run] = both_ways(2);
    let run = run.concurrency(16).accept(1, 0..2);
    for (seconds, broken) in [(29, &[][..]), (30, &[HandoverRepeated])] {
        let run = run.clone().accept(2, 0..2).wait(Duration::from_secs(seconds));
        run.cut_off(1).end(2).breaks(broken);
    }
    run.wait(Duration::from_secs(600)).cut_off(1).accept(2, 0..2).end(2).passes();
}

#[test]
fn a_killed_members_last_request_may_arrive_after_its_cut_off() {
    for run in both_ways(2) {
        run.accept(1, 0..1).cut_off(1).accept(1, 1..2).took(2).accept(2, 0..2).end(2).passes();
    }
}

#[test]
fn a_thawed_member_may_send_beside_the_new_owner_within_the_bound() {
    for run in both_ways(9) {
        let run = run.accept(1, 0..1).wait(Duration::from_secs(12)).took(2).accept(2, 0..6);
        let run = run.commit(6).accept(1, 1..2).accept(2, 6..7).accept(1, 2..3).accept(2, 7..9);
        run.clone().cut_off(1).let_go(1).end(9).passes();
        run.clone().let_go(1).end(9).breaks(&[HandoverRepeated]);
        let run = run.produce(9..13).accept(1, 9..13).cut_off(1).let_go(1).accept(2, 9..13);
        assert!(run.end(13).check().unwrap_err().iter().any(|it| it.rule == CrashBoundExceeded));
    }
}

#[test]
fn a_refused_record_with_no_copy_may_be_sent_again_however_far_its_owner_went_on() {
    for run in both_ways(1_500) {
        let run = run.concurrency(16).poison(Poison::CopiedExactlyOnce).refuse(1, 0);
        let run = run.accept(1, 1..1_500).hand_over(1, 2).refuse(2, 0).copy(0);
        run.clone().accept(2, 999..1_000).end(1_500).passes();
        run.accept(2, 1_000..1_001).end(1_500).breaks(&[HandoverRepeated]);
    }
}
