//! Single steps, as tables: fetching, validating the log, pacing, stopping, and what the operator is told.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_backlog_is_given_back_once_sooner_after_a_failure_and_is_then_fetched_again() {
    for (fails, timeout) in [(false, 5 * SECOND), (true, SECOND)] {
        let mut rig = Rig::new(0, policy(1));
        rig.run();
        if fails {
            rig.answer(0, failure(500));
        }
        let shed = [timeout - MIN, timeout, timeout].map(|t| rig.state.take_shed(rig.now + t));
        assert_eq!(shed, [false, true, false]);

        rig.now += timeout;
        rig.run();
        rig.answer(0, Verdict::Accepted);
        assert_eq!(rig.step(), Step::Refetch(Some(Position(1))));
        assert!(!rig.state.take_shed(rig.now + 60 * SECOND));
    }
}

#[test]
fn a_partition_is_finished_once_all_below_its_end_is_settled_and_confirmed() {
    let mut rig = Rig::new(0, Policy { exit_at_end: true, ..policy(4) });
    assert_eq!(rig.step(), Step::FindEnd);
    rig.state.found_end(Position(0), Position(2), rig.now);
    assert_eq!((rig.run(), rig.is_finished()), (vec![0, 1], false));
    [0, 1].into_iter().for_each(|offset| rig.answer(offset, Verdict::Accepted));
    assert_eq!((rig.step(), rig.is_finished()), (Step::Exit, false));
    rig.confirm();
    assert_eq!((rig.is_finished(), rig.state.is_over()), (true, false));
    rig.state.fence();
    assert_eq!((rig.is_finished(), rig.state.is_over()), (false, true));
}

#[test]
fn failed_fetches_are_told_of_once_and_so_is_their_end() {
    let mut rig = Rig::new(0, policy(1));
    let fail = |rig: &mut Rig| {
        rig.state.fetch_failed(Failure::default(), rig.now, &mut rig.rng);
        let [Note::Failed { attempt, told, .. }] = rig.state.take_notes()[..] else { panic!() };
        (attempt, told, rig.state.is_unreached())
    };
    assert!(!rig.state.is_unreached());
    assert_eq!([fail(&mut rig), fail(&mut rig)], [(1, true, true), (2, false, true)]);
    assert!(matches!(rig.step(), Step::Wait(Some(_))));
    rig.state.resume(rig.now);
    assert_eq!(rig.step(), Step::Refetch(Some(Position(0))));

    rig.state.caught_up(Position(0), || None, rig.now);
    assert!(matches!(rig.state.take_notes()[..], [Note::Recovered { failures: 2, .. }]));
    assert_eq!(fail(&mut rig), (1, true, false));
}

#[test]
fn a_wait_for_a_commit_is_a_stall_until_enough_is_confirmed() {
    let mut rig = Rig::new(0, Policy { commit_records: Some(2), ..policy(1) });
    rig.state.caught_up(Position(3), || None, rig.now);
    let (before_any_record, after) = (rig.state.due().unwrap(), 30 * SECOND);
    rig.next = 3;
    assert_eq!((rig.drain(|_| Verdict::Accepted), rig.step()), (2, Step::AwaitCommit(None)));
    rig.now += after;
    assert_eq!(rig.state.overdue(rig.now).unwrap().task, Task::Commit);

    rig.state.confirm(&before_any_record, rig.now);
    assert_eq!((rig.state.take_notes(), rig.step()), (vec![], Step::AwaitCommit(None)));
    assert!(rig.confirm(), "the thread is woken");
    let recovered = Note::Recovered { at: Some(Position(5)), failures: 0, after };
    assert_eq!((rig.state.take_notes(), rig.run()), (vec![recovered], vec![5]));
}

#[test]
fn a_settled_record_gives_its_bytes_back_to_the_window() {
    let mut rig = Rig::new(0, policy(64));
    rig.bytes = 8 * 1024 * 1024;
    assert_eq!(rig.run(), [0, 1]);
    rig.answer(1, Verdict::Accepted);
    assert_eq!(rig.run(), [2]);
}

#[test]
fn a_paused_partition_reads_one_record_and_no_more() {
    let mut rig = Rig::new(0, policy(4));
    rig.state.pause();
    assert_eq!((rig.run(), rig.next), (vec![], 1));
}

impl Rig {
    /// Returns whether the record was taken, in which case it is accepted too.
    fn offer(&mut self, record: i64, epoch: i32) -> bool {
        self.state.fetched(arrival(record, Some(epoch), None, 1), || None, self.now);
        let is_taken = !self.state.window.is_empty();
        if is_taken {
            let Step::Start(job) = self.step() else { panic!("nothing started") };
            self.state.judged(job.ticket, Verdict::Accepted, self.now, &mut self.rng);
        }
        is_taken
    }

    fn expect_validation(&mut self) {
        assert_eq!(self.step(), Step::Refetch(Some(Position(10))));
        assert_eq!(self.state.fetch_start(), (Some(Position(10)), Some(3)));
    }
}

/// Ten records of epoch 3 are done.
fn rig() -> Rig {
    let mut rig = Rig::new(0, policy(1));
    assert!((0..10).all(|offset| rig.offer(offset, 3)));
    rig
}

#[test]
fn a_clean_election_and_a_record_handed_over_twice_change_no_id() {
    for (offset, epoch) in [(10, 4), (9, 3)] {
        let mut rig = rig();
        assert!(!rig.offer(offset, epoch));
        rig.expect_validation();
        assert!(rig.offer(10, 4) && rig.offer(11, 4));
        assert_eq!((rig.position(), rig.state.log().latest_mark()), (12, None));
    }
}

#[test]
fn a_truncation_is_followed_back_and_its_mark_is_committed_before_the_next_fetch() {
    // What the queue gave first: a record beyond our position, or librdkafka's own seek.
    for first in [10, 5] {
        let mut rig = rig();
        assert!(!rig.offer(first, 4));
        let mut seeks = 0;
        while rig.state.log().latest_mark().is_none() {
            rig.expect_validation();
            assert!(!rig.offer(5, 4));
            seeks += 1;
        }
        assert_eq!((seeks, rig.position()), (1 + i32::from(first == 10), 5));
        assert_eq!([4, 5].map(|at| rig.state.mark_at(Offset(at)).is_some()), [false, true]);
        assert_eq!(rig.step(), Step::AwaitCommit(None));
        rig.confirm();
        assert_eq!(rig.step(), Step::Refetch(Some(Position(5))));
        assert!(rig.offer(5, 4));
    }
}

#[test]
fn a_seek_that_falls_short_once_is_no_proof() {
    let mut rig = rig();
    for _ in 0..2 {
        assert!(!rig.offer(2, 1));
        rig.expect_validation();
    }
    assert!(rig.offer(10, 3));
    assert_eq!(rig.state.log().latest_mark(), None);
}

#[test]
fn the_end_is_found_again_after_a_truncation() {
    let mut rig = Rig::new(0, Policy { exit_at_end: true, ..policy(1) });
    rig.state.found_end(Position(0), Position(20), rig.now);
    assert!((0..10).all(|offset| rig.offer(offset, 3)));
    assert!(!rig.offer(5, 4));
    rig.expect_validation();
    assert!(!rig.offer(5, 4));
    assert_eq!(rig.step(), Step::FindEnd);
}

#[test]
fn only_a_partitions_first_request_goes_without_a_seat() {
    let mut rig = Rig::new(0, policy(4));
    let mut claims = Vec::new();
    let mut starts = |rig: &mut Rig, granted| {
        let step = rig.state.step(rig.now, |using, wants_more| {
            claims.push((using, wants_more));
            granted
        });
        matches!(step, Step::Start(_))
    };
    (0..2).for_each(|offset| rig.fetch(offset, 0));
    let started = [false, false, true, false].map(|granted| starts(&mut rig, granted));
    assert_eq!(started, [true, false, true, false]);
    assert_eq!(claims, [(0, false), (0, true), (0, true), (1, false)]);
}

#[test]
fn only_a_sign_of_overload_halves_the_limit_and_only_once_for_requests_sent_together() {
    let timeout = Verdict::Retry(Failure { timed_out: true, ..Failure::default() });
    for (verdict, limit) in [(failure(500), 8), (failure(429), 4), (failure(503), 4), (timeout, 4)]
    {
        let mut rig = Rig::new(0, policy(8));
        let sent = rig.run();
        rig.now += MIN;
        sent.into_iter().for_each(|offset| rig.answer(offset, verdict.clone()));
        rig.now += MIN;
        let retried = rig.run();
        assert_eq!(retried.len(), limit, "{verdict:?}");

        retried.into_iter().for_each(|offset| rig.answer(offset, verdict.clone()));
        rig.now += MAX;
        assert_eq!(rig.run().len(), limit, "a retry counted, after {verdict:?}");
    }
}

#[test]
fn a_job_that_waited_while_the_limit_was_cut_does_not_begin() {
    let mut rig = Rig::new(0, policy(3));
    let [first, second, third] = [(); 3].map(|()| rig.hand_out());
    assert!(rig.state.begin(first, rig.now) && rig.state.begin(second, rig.now));
    rig.state.judged(first, failure(429), rig.now, &mut rig.rng);
    assert!(!rig.state.begin(third, rig.now));
}

#[test]
fn each_further_run_of_failures_doubles_the_wait_before_reading_on() {
    let mut rig = Rig::new(0, policy(4));
    rig.drain(|_| failure(500));
    for expected in [32, 32, 48] {
        rig.now += MIN;
        rig.drain(|_| failure(500));
        assert_eq!(rig.next, expected);
    }
}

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
    let skip = |state: &mut PartitionState<i64>, ticket, now| _ = state.filtered(ticket, now);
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

/// Fails the record's request, and returns the attempt's number and whether it earns a warning.
fn fail(rig: &mut Rig, offset: i64) -> (u64, bool) {
    rig.answer(offset, failure(500));
    let Some(Note::Failed { attempt, told, .. }) = rig.state.take_notes().pop() else { panic!() };
    (attempt, told)
}

#[test]
fn each_outcome_is_counted_and_all_but_a_retry_move_the_position() {
    let mut rig = Rig::new(0, policy(1));
    rig.bytes = RECORD_OVERHEAD + 7;
    let ticket = rig.hand_out();
    rig.state.filtered(ticket, rig.now);
    for verdict in [refusal(), refusal(), failure(500), failure(500), failure(500), failure(500)]
        .into_iter()
        .chain([Verdict::Accepted, Verdict::Accepted, Verdict::Accepted])
    {
        rig.now += MAX;
        let sent = rig.run();
        rig.answer(sent[0], verdict);
    }
    let mut totals = rig.state.totals();
    assert_eq!(totals, Totals { filtered: 1, poison: 2, accepted: 3, retries: 4 });
    assert_eq!((rig.position(), rig.state.view(rig.now).mean_record_bytes), (6, 7));
    totals += Totals { filtered: 10, poison: 10, accepted: 10, retries: 10 };
    assert_eq!(totals, Totals { filtered: 11, poison: 12, accepted: 13, retries: 14 });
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
