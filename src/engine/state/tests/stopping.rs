//! What may still start after a stop.

use super::*;

fn retry_after(millis: u64) -> Verdict {
    Verdict::Retry(Failure {
        retry_after: Some(Duration::from_millis(millis)),
        ..Failure::default()
    })
}

#[test]
fn a_gap_in_backoff_gets_one_more_attempt_only_if_that_is_due_within_a_second() {
    let stopped = |millis| {
        let mut rig = Rig::new(0, policy(2));
        rig.run();
        rig.answer(0, retry_after(millis));
        rig.answer(1, Verdict::Accepted);
        rig.state.stop(rig.now);
        rig
    };
    let mut rig = stopped(1_000);
    let due = rig.now + Duration::from_secs(1);
    assert_eq!(rig.step(), Step::Wait(Some(due)));
    rig.now = due;
    assert_eq!(rig.run(), [0]);
    rig.answer(0, retry_after(0));
    assert_eq!(rig.step(), Step::Exit);

    let mut rig = stopped(1_001);
    assert_eq!(rig.step(), Step::Exit);
    rig.now += MAX;
    assert_eq!(rig.step(), Step::Exit);
}

#[test]
fn a_failed_record_above_all_that_was_sent_is_no_gap() {
    let mut rig = Rig::new(0, policy(2));
    rig.run();
    rig.answer(1, retry_after(0));
    rig.state.stop(rig.now);
    assert_eq!(rig.step(), Step::Wait(None));
    rig.answer(0, Verdict::Accepted);
    assert_eq!((rig.step(), rig.position()), (Step::Exit, 1));
}

#[test]
fn a_job_that_was_handed_out_does_not_begin_after_a_stop_a_pause_or_a_fence() {
    let orders: [fn(&mut Rig); 3] =
        [|rig| rig.state.stop(rig.now), |rig| rig.state.pause(), |rig| rig.state.fence()];
    for order in orders {
        let mut rig = Rig::new(0, policy(1));
        let ticket = rig.hand_out();
        order(&mut rig);
        assert!(!rig.state.begin(ticket, rig.now));
        assert_eq!((rig.run(), rig.position()), (vec![], 0));
    }
}

#[test]
fn nothing_settles_after_a_fence() {
    let skip = |state: &mut PartitionState<i64>, ticket, now| _ = state.skipped(ticket, now);
    for settle in [skip, PartitionState::set_aside] {
        let mut rig = Rig::new(0, policy(1));
        let ticket = rig.hand_out();
        rig.state.fence();
        settle(&mut rig.state, ticket, rig.now);
        assert_eq!((rig.position(), rig.state.totals()), (0, Totals::default()));
    }
}

#[test]
fn the_process_halts_at_so_many_refusals_in_a_row() {
    let mut rig = Rig::new(0, Policy { halt_at_refusal: Some(2), ..policy(1) });
    let halts = [refusal(), Verdict::Accepted, refusal(), refusal()].map(|verdict| {
        let ticket = rig.hand_out();
        let refused = rig.state.judged(ticket, verdict, rig.now, &mut rig.rng);
        refused.inspect(|_| rig.state.set_aside(ticket, rig.now)).map(|refused| refused.halts)
    });
    assert_eq!(halts, [Some(false), None, Some(false), Some(true)]);
}

#[test]
fn a_halt_opens_no_transaction_so_what_came_before_it_is_committed() {
    let mut rig = Rig::new(0, Policy { exactly_once: true, halt_at_refusal: Some(1), ..policy(1) });
    rig.run();
    rig.answer(0, Verdict::Accepted);
    let ticket = rig.hand_out();
    assert!(rig.state.judged(ticket, refusal(), rig.now, &mut rig.rng).unwrap().halts);
    rig.state.halted(ticket, rig.now);
    assert_eq!(rig.state.due().unwrap().checkpoint.position, Position(1));
}
