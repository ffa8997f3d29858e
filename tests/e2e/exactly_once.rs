//! `--poison-exactly-once`: one copy of each refused record, whatever fails and when.

use crate::support::{
    Answer, Api, Connector, Launch, Lose, Protocol, Scene, Topic, Valve, numbers, sent_by, shared,
    side_by_side, sorted, tapped, unique, wait_until,
};

fn refusal() -> Answer {
    Answer::status(422)
}

/// With so long a timeout, only a fence ends a transaction that is left open.
fn exactly_once(launch: Launch, poison: &Topic) -> Launch {
    let patient = "producer.transaction.timeout.ms=600000";
    launch.poison_to(poison).args(["--poison-exactly-once", "-X", patient])
}

/// The source offsets of the copies, once no transaction is open: a record that is written now
/// can be read only then.
fn copies(poison: &Topic) -> Vec<i64> {
    let last = unique("last");
    poison.produce([&*last]);
    let read = || poison.read(0);
    wait_until("open transactions to end", || {
        read().iter().any(|record| record.value.as_deref() == Some(last.as_bytes()))
    });
    let offsets =
        read().into_iter().filter_map(|it| it.header_text("duraton.source.offset")?.parse().ok());
    offsets.collect()
}

/// The clients beside the group's and one that fetches. A second of those counts until it is let go.
fn producers(connector: &Connector) -> usize {
    connector.threads("rdk:main").len().saturating_sub(2)
}

#[test]
fn each_refused_record_is_copied_once_and_in_order_under_every_protocol() {
    let cases = Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, "1"), (protocol, "8")]);
    side_by_side(cases, |(protocol, concurrency)| {
        let (scene, poison) = (Scene::with(numbers(0..30)), shared().topic(1));
        scene.duraton.answer(|it| if it.offset() % 3 == 1 { Answer::accept() } else { refusal() });
        let launch = protocol.member(&scene, "only");
        let launch = launch.args(["--concurrency", concurrency, "--commit-interval", "1h"]);
        exactly_once(launch, &poison).run_to_end();

        assert_eq!(sorted(scene.duraton.offsets()), Vec::from_iter(0..30));
        assert_eq!(copies(&poison), Vec::from_iter((0..30).filter(|offset| offset % 3 != 1)));
        assert_eq!(scene.committed(), Some(30));
    });
}

#[test]
fn a_copy_waits_for_the_records_below_it_with_no_transaction_open_and_its_producer_then_goes() {
    let (scene, poison) = (Scene::abc(), shared().topic(1));
    let valve = Valve::on(&scene.duraton, |_| true);
    let mut connector =
        exactly_once(scene.connector(), &poison).args(["--concurrency", "3"]).start();
    valve.wait_held(3);
    valve.answer(0, 1, refusal());
    valve.answer(0, 2, Answer::accept());
    for _ in 0..3 {
        valve.answer(0, 0, Answer::status(500));
        valve.wait_held(1);
    }
    assert_eq!((poison.end(0), scene.committed()), (0, Some(0)));

    valve.open();
    scene.wait_committed(3);
    assert_eq!(copies(&poison), [1]);
    wait_until("the idle producer to go", || producers(&connector) == 0);
    connector.stop();
}

/// A, then B, which is refused when the test says so, then C.
fn held_at_b() -> (Scene, Topic, Valve) {
    let (scene, poison) = (Scene::on(tapped().broker.topic(1)), tapped().broker.topic(1));
    scene.topic.produce(numbers(0..3));
    let valve = Valve::on(&scene.duraton, |request| request.offset() == 1);
    (scene, poison, valve)
}

fn refuse_b_and_lose(scene: &Scene, valve: &Valve, api: Api, what: Lose) {
    valve.wait_held(1);
    scene.wait_committed(1);
    scene.duraton.answer_offset(1, refusal());
    tapped().lose_next(scene, api, what);
    valve.answer(0, 1, refusal());
    tapped().wait_lost(scene);
}

const STEPS: [(Api, Lose); 6] = [
    (Api::Produce, Lose::Answer),
    (Api::AddOffsetsToTxn, Lose::Request),
    (Api::TxnOffsetCommit, Lose::Request),
    (Api::TxnOffsetCommit, Lose::Answer),
    (Api::EndTxn, Lose::Request),
    (Api::EndTxn, Lose::Answer),
];

fn copies_after_a_crash(api: Api, what: Lose, copying: fn(Launch, &Topic) -> Launch) -> Vec<i64> {
    let (scene, poison, valve) = held_at_b();
    let launch = copying(tapped().connector(&scene).short_session(), &poison);
    let mut first = launch.start();
    refuse_b_and_lose(&scene, &valve, api, what);
    first.kill();
    launch.run_to_end();
    assert_eq!(scene.committed(), Some(3));
    copies(&poison)
}

#[test]
fn a_crash_at_any_step_leaves_one_copy_and_the_next_owner_waits_for_no_timeout() {
    side_by_side(STEPS, |(api, what)| {
        assert_eq!(copies_after_a_crash(api, what, exactly_once), [1])
    });
}

#[test]
fn among_many_partitions_the_one_with_an_open_transaction_is_fenced_first() {
    let (scene, poison) = (Scene::on(tapped().broker.topic(40)), tapped().broker.topic(1));
    let launch = exactly_once(tapped().connector(&scene).short_session(), &poison);
    tapped().lose_next(&scene, Api::EndTxn, Lose::Request);
    scene.topic.produce_to(39, ["not JSON"]);
    let mut first = launch.start();
    tapped().wait_lost(&scene);
    first.kill();

    let mut second = launch.args(["-v"]).start();
    second.wait_log(&["fenced", &format!("{}:38", scene.topic.name)]);
    scene.group.wait_committed(&scene.topic, 39, 1);
    second.stop();
    let place = second.lines(&["fencing the"]).iter().position(|line| line.ends_with(":39"));
    assert!(place.is_some_and(|place| place < 24), "{place:?}");
    assert_eq!(copies(&poison), [0]);
}

#[test]
fn without_it_a_crash_before_the_commit_leaves_two() {
    assert_eq!(copies_after_a_crash(Api::OffsetCommit, Lose::Request, Launch::poison_to), [1, 1]);
}

#[test]
fn a_step_that_gets_no_answer_is_retried_without_a_second_copy_or_request() {
    side_by_side(STEPS, |(api, what)| {
        let (scene, poison, valve) = held_at_b();
        let mut connector = exactly_once(tapped().connector(&scene), &poison).start();
        refuse_b_and_lose(&scene, &valve, api, what);
        scene.wait_committed(3);
        connector.stop();
        assert_eq!((copies(&poison), scene.duraton.offsets()), (vec![1], vec![0, 1, 2]));
    });
}

/// Copies a record, cuts every connection, and copies another with the same producer.
fn copies_around_a_cut(properties: &[&str]) -> Connector {
    let (scene, poison) = (Scene::on(tapped().broker.topic(1)), tapped().broker.topic(1));
    scene.duraton.answer(|it| if it.offset() == 1 { Answer::accept() } else { refusal() });
    let connector = exactly_once(tapped().connector(&scene), &poison).args(properties).start();
    for offset in 0..3 {
        scene.topic.produce(numbers(offset..offset + 1));
        scene.wait_committed(offset + 1);
        if offset == 0 {
            tapped().cut(&scene);
        }
    }
    assert_eq!((copies(&poison), scene.duraton.offsets()), (vec![0, 2], vec![0, 1, 2]));
    connector
}

#[test]
fn a_producer_finds_the_group_again_after_every_connection_was_cut() {
    let connector = copies_around_a_cut(&[]);
    assert_eq!(connector.lines(&["coordinator did not answer"]), [""; 0]);
}

/// librdkafka's own recovery leaves a producer waiting for a broker that it has dropped.
#[test]
fn a_producer_that_is_given_up_in_the_middle_of_a_call_still_goes() {
    let connector = copies_around_a_cut(&["-X", "producer.metadata.recovery.strategy=rebootstrap"]);
    connector.wait_log(&["coordinator did not answer"]);
    wait_until("every producer to go", || producers(&connector) == 0);
}

#[test]
fn a_producer_that_somebody_fenced_is_replaced_and_the_record_is_not_sent_again() {
    let (scene, poison) = (Scene::with(["0"]), shared().topic(1));
    scene.duraton.answer(|_| refusal());
    let mut connector = exactly_once(scene.connector(), &poison).start();
    scene.wait_committed(1);
    poison.fence(&format!("duraton-kafka:{}:{}:0", scene.group.name, scene.topic.name));

    scene.topic.produce(["1"]);
    scene.wait_committed(2);
    connector.stop();
    assert_eq!((copies(&poison), scene.duraton.offsets()), (vec![0, 1], vec![0, 1]));
}

#[test]
fn a_member_that_wakes_after_its_partition_moved_adds_no_copy_and_rewinds_nothing() {
    let (scene, poison, valve) = held_at_b();
    let member = |name| exactly_once(Protocol::Cooperative.member(&scene, name), &poison);
    let mut sleeper = member("sleeper").start();
    valve.wait_held(1);
    scene.wait_committed(1);
    sleeper.signal(libc::SIGSTOP);
    valve.answer(0, 1, refusal());

    scene.duraton.answer_offset(1, refusal());
    let mut heir = member("heir").start();
    scene.duraton.wait_matching(2, |request| sent_by(request, "heir"));
    scene.wait_committed(3);
    sleeper.signal(libc::SIGCONT);
    sleeper.wait_log(&["lost"]);
    sleeper.stop();
    heir.stop();
    assert_eq!((copies(&poison), scene.committed()), (vec![1], Some(3)));
}

#[test]
fn a_poison_topic_that_is_missing_is_a_stall_that_names_it() {
    let (scene, poison) = (Scene::abc(), shared().missing_topic(&unique("poison")));
    scene.duraton.answer_offset(1, refusal());
    let mut connector = exactly_once(scene.connector(), &poison).start();
    connector.wait_log(&["warn", "offset=1", &poison.name, "does not exist"]);
    assert_eq!(scene.committed(), Some(1));

    poison.create(1, &[]);
    scene.wait_committed(3);
    connector.stop();
    assert_eq!((copies(&poison), scene.duraton.offsets()), (vec![1], vec![0, 1, 2]));
}

#[test]
fn more_partitions_than_producers_all_get_their_copies() {
    let (scene, poison) = (Scene::new(80), shared().topic(1));
    let writer = scene.topic.writer(&[]);
    (0..80).for_each(|partition| writer.write(partition, ["not JSON"]));
    let mut connector = exactly_once(scene.connector(), &poison).start();
    (0..80).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, 1));
    wait_until("the producers to be within their limit", || producers(&connector) <= 64);
    connector.stop();
    assert_eq!(copies(&poison), [0; 80]);
}
