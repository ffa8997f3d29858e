//! How far delivery may run ahead of the committed offset.

use std::sync::{Arc, Mutex};

use crate::support::{
    Answer, Api, BrokerSpec, Gate, KAFKA_4, Lose, Scene, numbers, tapped, wait_until,
};

#[test]
fn commit_records_1_confirms_each_commit_before_the_next_record() {
    let scene = Scene::with(numbers(0..20));
    let launch = scene.connector().args(["--commit-records", "1", "--commit-interval", "10m"]);
    let Scene { topic, group, duraton } = scene;
    let committed_at_request = Arc::new(Mutex::new(vec![]));
    let seen = committed_at_request.clone();
    duraton.answer(move |_| {
        seen.lock().unwrap().push(group.committed(&topic, 0).unwrap_or(0));
        Answer::accept()
    });

    launch.run_to_end();
    assert_eq!(*committed_at_request.lock().unwrap(), Vec::from_iter(0..20));
}

#[test]
fn commits_are_batched_and_a_stop_sends_the_last_one() {
    let scene = Scene::with(numbers(0..50));
    let mut connector = scene.connector().args(["--commit-interval", "10m"]).start();
    scene.duraton.wait_accepted(50);
    assert!(scene.committed() < Some(49), "it committed record by record");
    connector.stop();
    assert_eq!(scene.committed(), Some(50));
}

#[test]
fn a_crash_repeats_at_most_commit_records() {
    let scene = Scene::with(numbers(0..100));
    scene.duraton.answer_offset(57, Answer::Hang);
    let launch = scene.connector().args(["--commit-records", "10", "--commit-interval", "10m"]);
    let launch = launch.short_session();
    let mut crashed = launch.start();
    let before = scene.duraton.wait_requests(58);
    crashed.kill();

    scene.duraton.accept_all();
    launch.run_to_end();
    let after = scene.duraton.requests().split_off(58);
    let resumed = after[0].offset();
    assert!((48..=57).contains(&resumed), "it resumed at {resumed}");
    assert_eq!(scene.duraton.offsets()[58..], Vec::from_iter(resumed..100));
    for (first, again) in before[resumed as usize..].iter().zip(&after) {
        assert_eq!(first.body, again.body);
    }
}

#[test]
fn delivery_waits_while_the_broker_confirms_no_commit() {
    let broker = BrokerSpec::new(KAFKA_4).start();
    let topic = broker.topic(1);
    topic.produce(numbers(0..150));
    let gate = Gate::default();
    // The one with the high limit is the clock: it shows how far the other could have come.
    let [(bounded, _first), (free, _second)] = ["10", "1000"].map(|limit| {
        let (scene, held) = (Scene::on(topic.clone()), gate.clone());
        scene.duraton.answer(move |_| {
            held.wait();
            Answer::accept()
        });
        let connector = scene.connector().args(["--commit-records", limit]).start();
        scene.duraton.wait_requests(1);
        (scene, connector)
    });

    broker.freeze();
    gate.open();
    bounded.duraton.wait_accepted(10);
    free.duraton.wait_accepted(150);
    assert_eq!(bounded.duraton.count(), 10);

    broker.thaw();
    bounded.wait_committed(150);
    assert_eq!(bounded.duraton.offsets(), Vec::from_iter(0..150));
}

#[test]
fn a_commit_that_lands_late_and_moves_the_offset_back_is_put_right() {
    let scene = Scene::on(tapped().broker.topic(1));
    let writer = scene.topic.writer(&[]);
    let mut connector = tapped().connector(&scene).args(["-v"]).start();
    connector.wait_log(&["committed", "at 0"]);
    tapped().lose_next(&scene, Api::OffsetCommit, Lose::Late);
    writer.write(0, ["0"]);
    tapped().wait_lost(&scene);
    writer.write(0, ["1"]);
    connector.wait_log(&["committed", "at 2"]);
    connector.signal(libc::SIGSTOP);
    tapped().deliver_late(&scene);
    assert_eq!(scene.committed(), Some(1));

    connector.signal(libc::SIGCONT);
    wait_until("the commit to be made again", || scene.committed() == Some(2));
    connector.stop();
}

#[test]
fn a_commit_that_timed_out_is_made_twice_before_a_stop_relies_on_it() {
    let scene = Scene::on(tapped().broker.topic(1));
    let options = "-v --shutdown-timeout 50s -X debug=protocol -X socket.timeout.ms=2000";
    let mut connector = tapped().connector(&scene).args(options.split(' ')).start();
    connector.wait_log(&["committed", "at 0"]);
    tapped().lose_next(&scene, Api::OffsetCommit, Lose::Request);
    scene.topic.writer(&[]).write(0, ["0"]);
    tapped().wait_lost(&scene);
    connector.stop();

    let log = connector.log();
    let (_, since) = log.split_once("Timed out OffsetCommitRequest").expect(&log);
    assert!(since.matches("Received OffsetCommitResponse").count() >= 2, "{since}");
    assert_eq!(scene.committed(), Some(1));
}
