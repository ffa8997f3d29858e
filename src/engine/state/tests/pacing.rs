//! How many requests a partition may have in flight.

use super::*;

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
