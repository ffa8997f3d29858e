//! What the operator is told of a partition's records, and how often.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// Fails the record's request, and returns the attempt's number and whether it earns a warning.
fn fail(rig: &mut Rig, offset: i64) -> (u64, bool) {
    rig.answer(offset, failure(500));
    let Some(Note::Failed { attempt, told, .. }) = rig.state.take_notes().pop() else { panic!() };
    (attempt, told)
}

#[test]
fn each_outcome_is_counted_and_all_but_a_retry_move_the_position() {
    let mut rig = Rig::new(0, policy(1));
    rig.bytes = 7;
    let ticket = rig.hand_out();
    rig.state.skipped(ticket, rig.now);
    for verdict in [refusal(), refusal(), failure(500), failure(500), failure(500), failure(500)]
        .into_iter()
        .chain([Verdict::Accepted, Verdict::Accepted, Verdict::Accepted])
    {
        rig.now += MAX;
        let sent = rig.run();
        rig.answer(sent[0], verdict);
    }
    let mut totals = rig.state.totals();
    assert_eq!(totals, Totals { skipped: 1, poison: 2, accepted: 3, retries: 4 });
    assert_eq!((rig.position(), rig.state.view(rig.now).mean_record_bytes), (6, 7));
    totals += Totals { skipped: 10, poison: 10, accepted: 10, retries: 10 };
    assert_eq!(totals, Totals { skipped: 11, poison: 12, accepted: 13, retries: 14 });
}

#[test]
fn a_records_first_failure_is_told_and_then_its_recovery() {
    let mut rig = Rig::new(0, policy(1));
    for offset in 0..2 {
        for expected in [(1, true), (2, false)] {
            rig.run();
            assert_eq!(fail(&mut rig, offset), expected);
            rig.now += MAX;
        }
        rig.run();
        rig.answer(offset, Verdict::Accepted);
        let at = Some(Position(offset));
        assert_eq!(rig.state.take_notes(), [Note::Recovered { at, failures: 2, after: 2 * MAX }]);
    }
}

#[test]
fn while_one_record_is_failing_others_are_told_of_every_ten_seconds() {
    let mut rig = Rig::new(0, policy(4));
    let (start, _) = (rig.now, rig.run());
    let told = [(0, 0), (1, 9), (2, 10), (3, 19)].map(|(offset, seconds)| {
        rig.now = start + seconds * SECOND;
        fail(&mut rig, offset).1
    });
    assert_eq!(told, [true, false, true, false]);
}

#[test]
fn several_stalled_records_share_a_warning_a_minute_and_the_last_has_its_own() {
    for (failing, warned_after) in [(2, 30), (3, 90)] {
        let mut rig = Rig::new(0, policy(failing));
        let start = rig.now;
        rig.run().into_iter().for_each(|offset| _ = fail(&mut rig, offset));
        rig.now += 30 * SECOND;
        assert_eq!(rig.state.overdue(rig.now).unwrap().at, Some(Position(0)));
        rig.run();
        rig.answer(0, Verdict::Accepted);
        let warned = (30..200).find(|s| rig.state.overdue(start + *s * SECOND).is_some());
        assert_eq!(warned, Some(warned_after));
    }
}

#[test]
fn a_stall_is_not_warned_of_after_a_fence() {
    let mut rig = Rig::new(0, policy(1));
    rig.run();
    rig.state.fence();
    assert_eq!(rig.state.overdue(rig.now + 60 * SECOND), None);
}

#[test]
fn a_hold_up_shows_its_task_and_counts_the_attempts_at_that_task() {
    let mut rig = Rig::new(0, policy(1));
    let shown = |rig: &mut Rig, later| {
        let hold_up = rig.state.view(rig.now + later).hold_up;
        hold_up.map(|stall| (stall.task, stall.attempts, stall.retry_at.is_some()))
    };
    rig.run();
    assert_eq!(shown(&mut rig, 29 * SECOND), None);
    assert_eq!(shown(&mut rig, 30 * SECOND), Some((Task::Send, 1, false)));
    fail(&mut rig, 0);
    assert_eq!(shown(&mut rig, Duration::ZERO), Some((Task::Send, 1, true)));
    assert_eq!(shown(&mut rig, MIN), Some((Task::Send, 2, false)));

    rig.now += MIN;
    rig.run();
    let ticket = rig.out[&0];
    rig.state.judged(ticket, refusal(), rig.now, &mut rig.rng);
    rig.state.failed(ticket, Failure::default(), rig.now, &mut rig.rng);
    assert_eq!(shown(&mut rig, Duration::ZERO), Some((Task::Copy, 1, true)));
}

#[test]
fn a_stall_that_was_warned_of_keeps_its_clock_while_its_copy_waits_for_a_turn() {
    let (mut rig, after) = (exactly_once(1), 30 * SECOND);
    rig.next = 7;
    rig.run();
    rig.now += after;
    assert!(rig.state.overdue(rig.now).is_some());
    rig.answer(7, refusal());
    rig.confirm();
    assert_eq!(rig.next_copy(), Some(7));
    let recovered = Note::Recovered { at: Some(Position(7)), failures: 0, after };
    assert_eq!(rig.state.take_notes(), [recovered]);
}
