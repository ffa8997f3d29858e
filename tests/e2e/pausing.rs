//! `pause` and `resume`.

use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::{
    Answer, Operator, Protocol, Scene, Valve, numbers, offsets_in, sent_by, side_by_side,
};

#[test]
fn a_paused_partition_starts_no_request_while_its_neighbour_retries() {
    side_by_side(["1", "4"], |concurrency| {
        let scene = Scene::new(2);
        (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
        scene.duraton.answer(|_| Answer::status(503));
        let launch = scene.connector().args(["--concurrency", concurrency]);
        let (_connector, operator) = Operator::start(&launch);
        scene.duraton.wait_matching(3, |request| request.partition() == 0);

        let first = format!("{}:0", scene.topic.name);
        operator.run(&format!("pause {first}")).expect(0, &format!("{first} at offset 0"));
        let sent = || offsets_in(&scene.duraton.requests(), 0).len();
        let before = sent();
        scene.duraton.wait_more(10);
        scene.duraton.accept_all();
        scene.group.wait_committed(&scene.topic, 1, 3);
        assert_eq!(sent(), before);

        operator.run(&format!("resume {first}")).expect(0, "resumed 1 partition");
        scene.wait_committed(3);
    });
}

#[test]
fn pause_waits_for_the_request_in_flight() {
    let scene = Scene::abc();
    let valve = Valve::on(&scene.duraton, |_| true);
    let (_connector, operator) =
        Operator::start(&scene.connector().args(["--shutdown-timeout", "60s"]));
    scene.duraton.wait_requests(1);
    thread::scope(|scope| {
        let pause = scope.spawn(|| operator.run("pause"));
        operator.wait_status("the pause", |all| all[0]["state"] == "paused");
        let returned_early = pause.is_finished();
        valve.open();
        assert!(!returned_early);
        pause.join().unwrap().expect(0, "at offset 1");
    });
    scene.wait_committed(1);
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn pause_fails_if_a_request_outlasts_its_wait_and_holds_all_the_same() {
    let scene = Scene::abc();
    let valve = Valve::on(&scene.duraton, |_| true);
    let (_connector, operator) =
        Operator::start(&scene.connector().args(["--shutdown-timeout", "200ms"]));
    scene.duraton.wait_requests(1);
    operator.run("pause").expect(1, "still in flight");
    valve.open();
    scene.wait_committed(1);
    operator.run("pause").expect(0, "at offset 1");
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn a_pause_keeps_the_membership_and_ends_with_a_restart() {
    let scene = Scene::abc();
    let launch = scene.connector().short_session().args(["-X", "max.poll.interval.ms=3000"]);
    let (mut connector, operator) = Operator::start(&launch);
    scene.wait_committed(3);
    operator.run("pause").expect(0, "paused 1 partition");
    // Each new lag takes a new look at the end, a second after the last: longer in all than the session.
    for lag in 1..=5 {
        scene.topic.produce(["0"]);
        operator.wait_status("the lag to rise", |all| all[0]["lag"] == lag);
    }
    assert_eq!(connector.lines(&["assigned"]).len(), 1);
    assert_eq!(operator.code("GET /readyz"), 200);
    connector.stop();
    assert_eq!(scene.duraton.count(), 3);

    let _restarted = launch.start();
    scene.wait_committed(8);
}

#[test]
fn a_pause_holds_through_a_rebalance() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::new(2);
        let (_first, operator) = Operator::start(&protocol.member(&scene, "first"));
        let paused = |count| {
            move |all: &[Value]| all.len() == count && all.iter().all(|p| p["state"] == "paused")
        };
        operator.wait_status("both partitions", |all| all.len() == 2);
        operator.run(&format!("pause {}", scene.topic.name)).expect(0, "paused 2 partitions");
        (0..2).for_each(|partition| scene.topic.produce_to(partition, ["0"]));

        let mut second = protocol.member(&scene, "second").start();
        scene.duraton.wait_accepted(1);
        operator.wait_status("one partition, paused", paused(1));
        second.stop();
        (0..2).for_each(|partition| scene.topic.produce_to(partition, ["1"]));
        operator.wait_status("both again, paused and behind", |all| {
            paused(2)(all) && all.iter().all(|p| p["lag"].as_i64() > Some(0))
        });
        assert!(!scene.duraton.requests().iter().any(|request| sent_by(request, "first")));

        operator.run("resume").expect(0, "resumed 2 partitions");
        (0..2).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, 2));
    });
}

#[test]
fn resume_cuts_a_backoff_short() {
    let scene = Scene::abc();
    scene.duraton.answer(|_| Answer::status(503));
    let launch = scene.connector().args(["--retry-min", "60s", "--retry-max", "60s"]);
    let (_connector, operator) = Operator::start(&launch);
    operator.wait_status("a backoff", |all| all[0]["nextRetry"].is_string());
    scene.duraton.accept_all();
    operator.run("resume").expect(0, "resumed");
    let requests = scene.duraton.wait_requests(2);
    assert!(requests[1].time - requests[0].time < Duration::from_secs(50));
    scene.wait_committed(3);
}
