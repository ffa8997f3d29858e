//! `--exit-at-end`: what counts as the end, and what does not.

use std::time::{Duration, Instant};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::{
    Answer, Gate, Launch, PATIENCE, Protocol, Scene, free_port, numbers, offsets_in, sent_by,
    shared, side_by_side, strict, unique, wait_until,
};

#[test]
fn an_empty_topic_ends_at_once() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::new(3);
        protocol.member(&scene, "a").run_to_end();
        assert_eq!(scene.duraton.count(), 0);
    });
}

#[test]
fn a_committed_transaction_ends_with_no_lag() {
    let scene = Scene::new(1);
    scene.topic.transactional_writer().commit(0, numbers(0..3));
    wait_until("the transaction's marker", || scene.topic.end(0) == 4);

    scene.connector().run_to_end();
    assert_eq!(scene.committed(), Some(4));
    scene.connector().run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn an_open_transaction_is_the_end_and_is_not_passed() {
    let scene = Scene::with(numbers(0..2));
    let mut config = shared().client_config();
    let open: BaseProducer = config.set("transactional.id", unique("open")).create().unwrap();
    open.init_transactions(PATIENCE).unwrap();
    open.begin_transaction().unwrap();
    open.send(BaseRecord::<(), _>::to(&scene.topic.name).partition(0).payload("2")).unwrap();
    open.flush(PATIENCE).unwrap();
    scene.topic.produce(["3"]);

    scene.connector().run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1]);
    assert_eq!(scene.committed(), Some(2));

    open.commit_transaction(PATIENCE).unwrap();
    wait_until("the transaction's marker", || scene.topic.end(0) == 5);
    scene.connector().run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3]);
}

#[test]
fn records_written_after_the_assignment_are_not_waited_for() {
    let scene = Scene::abc();
    let gate = Gate::default();
    let held = gate.clone();
    scene.duraton.answer(move |request| {
        held.wait();
        if request.offset() < 3 { Answer::accept() } else { Answer::status(503) }
    });
    let mut connector = scene.connector().args(["--exit-at-end"]).start();
    scene.duraton.wait_requests(1);
    scene.topic.produce(numbers(3..6));
    gate.open();

    connector.expect_exit(0);
    assert_eq!(scene.committed(), Some(3));
}

#[test]
fn a_member_that_joins_a_busy_group_waits_for_its_share() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::new(2);
        (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
        scene.duraton.answer(|request| {
            if sent_by(request, "busy") { Answer::status(503) } else { Answer::accept() }
        });
        let _busy = protocol.member(&scene, "busy").start();
        scene.duraton.wait_requests(2);

        protocol.member(&scene, "joiner").run_to_end();

        let accepted = scene.duraton.accepted();
        let share = accepted.first().expect("the joiner left before it had a share").partition();
        assert_eq!(offsets_in(&accepted, share), [0, 1, 2]);
        assert_eq!(scene.group.committed(&scene.topic, share), Some(3));
    });
}

#[test]
fn a_start_that_cannot_reach_its_topics_fails_after_30_seconds() {
    let scene = strict().scene(1);
    let (group, topic) = (scene.group.name.as_str(), scene.topic.name.as_str());
    let nowhere = format!("127.0.0.1:{}", free_port());
    let (missing, forbidden) = (unique("missing"), strict().scene(1));
    strict().allow("somebody-else", &forbidden.topic);

    let no_broker = Launch::new(&nowhere, &scene.duraton.url());
    let cases = [
        (no_broker.clone().args(["-G", group, "-t", topic]), nowhere.as_str()),
        (no_broker.args(["--assign", topic]), &nowhere),
        (scene.bare_connector().args(["-G", group, "-t", &missing]), &missing),
        (scene.bare_connector().args(["--assign", &missing]), &missing),
        (scene.bare_connector().args(["--assign", &format!("{topic}:7")]), "7"),
        (strict().connector(&scene, "reader", "wrong"), "password"),
        (strict().connector(&forbidden, "reader", "right"), &forbidden.topic.name),
    ];
    side_by_side(0..cases.len(), |index| {
        let (launch, cause) = &cases[index];
        let started = Instant::now();
        let mut connector = launch.clone().args(["--exit-at-end", "--quiet"]).start();
        connector.expect_exit(1);
        assert!(started.elapsed() >= Duration::from_secs(30), "it gave up early");
        connector.wait_log(&[cause]);
    });
}
