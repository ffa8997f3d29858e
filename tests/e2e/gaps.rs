//! What a stop, a revoke, a lost assignment and a halt do about records that others overtook.

use std::thread;
use std::time::Duration;

use crate::support::{
    Answer, Connector, Launch, Protocol, Scene, Valve, keyed, offsets_in, sent_by, side_by_side,
    sorted, strict,
};

/// A process that waited out one of these timeouts would fail its test.
fn patient(launch: Launch) -> Launch {
    launch.args(["--concurrency", "4", "--shutdown-timeout", "10m", "--request-timeout", "10m"])
}

fn begin_to_stop(connector: &Connector) {
    connector.signal(libc::SIGTERM);
    connector.wait_log(&["stopping"]);
}

#[test]
fn a_stop_sends_what_lies_below_the_highest_record_sent_and_nothing_above() {
    let scene = Scene::with(keyed("aaaba"));
    let valve = Valve::on(&scene.duraton, |request| request.offset() == 0);
    let launch = patient(scene.connector());
    let mut connector = launch.start();
    scene.duraton.wait_requests(2);
    begin_to_stop(&connector);
    valve.open();
    connector.expect_exit(0);
    assert_eq!(scene.duraton.offsets()[2..], [1, 2]);
    assert_eq!(scene.committed(), Some(4));

    launch.run_to_end();
    assert_eq!(sorted(scene.duraton.offsets()), [0, 1, 2, 3, 4]);
}

#[test]
fn a_stop_gives_one_more_attempt_to_a_gap_whose_backoff_is_nearly_over() {
    // The backoff, the answer to a retry, and then the offsets sent again and the commit.
    let cases = [("950ms", 202, vec![1, 2], 4), ("950ms", 500, vec![1], 1), ("5m", 202, vec![], 1)];
    side_by_side(cases, |(backoff, status, filled, committed)| {
        let scene = Scene::with(keyed("abbc"));
        let valve = Valve::on(&scene.duraton, |request| request.offset() == 1);
        let launch = patient(scene.connector());
        let mut connector = launch.args(["--retry-min", backoff, "--retry-max", backoff]).start();
        scene.duraton.wait_accepted(2);
        valve.wait_held(1);
        scene.duraton.answer_offset(1, Answer::status(status));
        valve.answer(0, 1, Answer::status(500));
        connector.wait_log(&["failed", "offset=1"]);
        connector.stop();
        assert_eq!(scene.duraton.offsets()[3..], filled);
        assert_eq!(scene.committed(), Some(committed));
    });
}

#[test]
fn a_gap_that_outlasts_the_shutdown_timeout_stays_uncommitted() {
    let scene = Scene::with(keyed("aaab"));
    let valve = Valve::on(&scene.duraton, |request| request.offset() < 2);
    let mut connector = patient(scene.connector()).args(["--shutdown-timeout", "1500ms"]).start();
    scene.duraton.wait_accepted(1);
    valve.wait_held(1);
    begin_to_stop(&connector);
    valve.answer(0, 0, Answer::accept());
    connector.expect_exit(0);
    assert_eq!(sorted(scene.duraton.offsets()), [0, 1, 3]);
    assert_eq!(scene.committed(), Some(1));
}

#[test]
fn a_revoke_fills_the_gaps_so_that_the_next_owner_repeats_nothing() {
    side_by_side([Protocol::Cooperative, Protocol::Range], |protocol| {
        let scene = Scene::new(2);
        (0..2).for_each(|p| scene.topic.produce_to(p, keyed(&format!("{}b", "a".repeat(30)))));
        scene.duraton.answer(|request| {
            // One key takes three seconds, which the revoke falls into.
            thread::sleep(Duration::from_millis(if request.offset() < 30 { 100 } else { 0 }));
            Answer::accept()
        });
        let _old = patient(protocol.member(&scene, "old")).start();
        scene.duraton.wait_matching(2, |request| request.offset() == 30);
        let new = patient(protocol.member(&scene, "new")).start();
        new.wait_log(&["assigned", &scene.topic.name]);
        for partition in 0..2 {
            scene.topic.produce_to(partition, keyed("a"));
            scene.group.wait_committed(&scene.topic, partition, 32);
            let sent = offsets_in(&scene.duraton.requests(), partition);
            assert_eq!(sorted(sent), Vec::from_iter(0..32));
        }
        let by_new = scene.duraton.wait_matching(1, |request| sent_by(request, "new"));
        assert_eq!(Vec::from_iter(by_new.iter().map(|request| request.offset())), [31]);
    });
}

#[test]
fn a_lost_assignment_aborts_every_request_and_fills_no_gap() {
    let scene = strict().scene(1);
    scene.topic.produce(keyed("aabbc"));
    scene.duraton.answer(|request| match request.offset() {
        0 | 2 if sent_by(request, "sleeper") => Answer::Hang,
        _ => Answer::accept(),
    });
    let mut sleeper = patient(Protocol::Cooperative.member(&scene, "sleeper")).start();
    scene.duraton.wait_requests(3);
    sleeper.signal(libc::SIGSTOP);
    let mut heir = Protocol::Cooperative.member(&scene, "heir").start();
    scene.wait_committed(5);
    heir.stop();

    scene.topic.produce(keyed("a"));
    sleeper.signal(libc::SIGCONT);
    sleeper.wait_log(&["lost", &format!("{}:0", scene.topic.name)]);
    scene.wait_committed(6);
    sleeper.stop();
    let by_sleeper = scene.duraton.wait_matching(0, |request| sent_by(request, "sleeper"));
    assert_eq!(sorted(offsets_in(&by_sleeper, 0)), [0, 2, 4, 5]);
}

#[test]
fn halt_fills_and_commits_what_lies_below_the_lowest_refused_record() {
    // The answer for offset 1, which is sent only after offset 3 has been refused.
    side_by_side([(202, vec![0, 1, 2, 3, 5], 3), (422, vec![0, 1, 3, 5], 1)], |case| {
        let (status, sent, halted_at) = case;
        let scene = Scene::with(keyed("aaabbc"));
        let valve = Valve::on(&scene.duraton, |request| [0, 1, 3].contains(&request.offset()));
        let mut connector = patient(scene.connector()).args(["--on-poison", "halt"]).start();
        scene.duraton.wait_accepted(1);
        valve.wait_held(2);
        valve.answer(0, 3, Answer::status(422));
        valve.answer(0, 0, Answer::accept());
        valve.wait_held(1);
        valve.answer(0, 1, Answer::status(status));
        connector.expect_exit(3);
        connector.wait_log(&["error", "halting", &format!("offset={halted_at}")]);
        assert_eq!(sorted(scene.duraton.offsets()), sent);
        assert_eq!(scene.committed(), Some(halted_at));
        let skips = connector.lines(&["duraton-kafka skip"]);
        assert!(
            skips.len() == 1 && skips[0].contains(&format!(":0:{halted_at} --execute")),
            "{skips:?}"
        );
    });
}

#[test]
fn a_halt_above_an_unsettled_record_offers_no_skip() {
    let scene = Scene::with(keyed("ab"));
    scene.duraton.answer(|request| Answer::status(if request.offset() == 0 { 500 } else { 422 }));
    let mut connector = patient(scene.connector()).args(["--on-poison", "halt"]).start();
    connector.expect_exit(3);
    connector.wait_log(&["earlier records unsettled", "offset=1"]);
    assert_eq!((connector.lines(&["duraton-kafka skip"]), scene.committed()), (vec![], Some(0)));
}
