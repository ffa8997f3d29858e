//! Where reading begins: `--from`, commits that exist, and logs that have changed under them.

mod poison_topic;

use crate::support::{
    Answer, Launch, Protocol, Record, Request, Scene, numbers, offsets_in, shared, side_by_side,
    unique, wait_until,
};

#[test]
fn from_chooses_the_first_record() {
    const NOON: i64 = 1_577_880_000_000;
    let topic = shared().topic_with(1, &[("retention.ms", "-1")]);
    topic.produce((0..3).map(|minute| Record::new("1").timestamp(NOON + minute * 60_000)));

    let anywhere = [
        ("earliest", 0),
        ("latest", 3),
        ("2019-01-01T00:00:00Z", 0),
        ("2020-01-01T12:01:00Z", 1),
        ("2020-01-01T12:01:00.001Z", 2),
        ("2020-01-01T14:00:30+02:00", 1),
        ("2021-01-01T00:00:00Z", 3),
    ];
    let offsets = [("0", 0), ("2", 2), ("3", 3)];
    side_by_side(["--topics", "--topic-pattern", "--assign"], |flag| {
        let grouped = flag != "--assign";
        for &(from, first) in anywhere.iter().chain(offsets.iter().filter(|_| !grouped)) {
            let scene = Scene::on(topic.clone());
            let launch = scene.bare_connector().args([flag, &topic.name, "--from", from]);
            let launch = if grouped { launch.args(["-G", &scene.group.name]) } else { launch };
            launch.run_to_end();
            assert_eq!(scene.duraton.offsets(), Vec::from_iter(first..3), "--from {from}");
            assert_eq!(scene.committed(), grouped.then_some(3), "--from {from}");
        }
    });
}

#[test]
fn a_start_with_no_commit_says_once_what_it_sends_and_skips() {
    let cases = [
        ("earliest", "sends up to 8 records and skips no records"),
        ("latest", "sends no records and skips up to 8 records"),
    ];
    side_by_side(cases, |(from, effect)| {
        let scene = Scene::new(2);
        (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..5)));
        scene.topic.delete_records_below(0, 2);
        let launch = scene.connector().args(["--from", from]);
        let words = ["no commit on 2 partitions", &scene.topic.name, from, effect];
        assert_eq!(launch.run_to_end().lines(&words).len(), 1);
        assert_eq!(launch.run_to_end().lines(&["no commit on"]), [""; 0]);

        scene.topic.grow_to(3);
        scene.topic.produce_to(2, numbers(0..4));
        launch.run_to_end().wait_log(&["no commit on 1 partition ", "oldest", "sends up to 4"]);
    });
}

#[test]
fn from_committed_starts_only_with_a_commit_on_each_listed_topic() {
    let scene = Scene::abc();
    let (fresh, missing) = (shared().topic(1), shared().missing_topic(&unique("missing")));
    let launch = scene.connector().args(["--from", "committed"]);
    let by_pattern = ["-G", &scene.group.name, "--topic-pattern", &scene.topic.name];
    let by_pattern = scene.bare_connector().args(by_pattern).args(["--from", "committed"]);
    let expect_refusal = |launch: Launch, topic: &str| {
        let mut connector = launch.start();
        connector.expect_exit(1);
        connector.wait_log(&["error", &format!("has no commit on {topic};"), "offsets reset"]);
    };
    expect_refusal(launch.clone(), &scene.topic.name);
    expect_refusal(by_pattern, &scene.topic.name);
    assert_eq!(scene.committed(), None);

    scene.group.commit(&scene.topic, 0, 1);
    for other in [&fresh, &missing] {
        expect_refusal(launch.clone().args(["-t", &other.name]), &other.name);
    }
    assert_eq!(scene.group.committed(&fresh, 0), None);
    launch.run_to_end();
    assert_eq!(scene.duraton.offsets(), [1, 2]);
}

#[test]
fn from_applies_only_to_a_listed_topic_with_no_commit_at_all() {
    let scene = Scene::new(2);
    let fresh = shared().topic(1);
    fresh.produce(numbers(0..3));
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    scene.group.commit(&scene.topic, 0, 1);

    scene.connector().args(["-t", &fresh.name, "--from", "latest"]).run_to_end();

    let requests = scene.duraton.requests();
    assert!(requests.iter().all(|request| request.topic() == scene.topic.name));
    assert_eq!(offsets_in(&requests, 0), [1, 2]);
    assert_eq!(offsets_in(&requests, 1), [0, 1, 2]);
    assert_eq!(scene.group.committed(&fresh, 0), Some(3));
}

#[test]
fn from_does_not_apply_to_a_pattern_once_the_group_has_a_commit_anywhere() {
    let scene = Scene::abc();
    scene.group.commit(&shared().topic(1), 0, 0);
    scene
        .bare_connector()
        .args(["-G", &scene.group.name, "--topic-pattern", &scene.topic.name, "--from", "latest"])
        .run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn starting_positions_are_committed_at_once_and_together() {
    let cases =
        Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, false), (protocol, true)]);
    side_by_side(cases, |(protocol, has_live_member)| {
        let scene = Scene::abc();
        let _live = has_live_member.then(|| {
            let live = protocol.member(&scene, "live").start();
            scene.wait_committed(3);
            live
        });
        let fresh = shared().topic(4);
        let writer = fresh.writer(&[]);
        (0..4).for_each(|partition| writer.write(partition, numbers(0..partition.into())));

        let mut connector =
            protocol.member(&scene, "new").args(["-t", &fresh.name, "--from", "latest"]).start();
        let committed = || Vec::from_iter((0..4).map(|p| scene.group.committed(&fresh, p)));
        wait_until("a starting position", || committed().iter().any(Option::is_some));
        connector.kill();

        assert_eq!(committed(), [Some(0), Some(1), Some(2), Some(3)]);
        assert!(scene.duraton.requests().iter().all(|request| request.topic() != fresh.name));
    });
}

#[test]
fn from_latest_skips_nothing_that_came_after_the_first_start() {
    let scene = Scene::with(numbers(0..2));
    scene.duraton.answer(|_| Answer::status(503));
    let launch = scene.connector().args(["--from", "latest"]).short_session();
    let mut first = launch.start();
    scene.wait_committed(2);
    scene.topic.produce([r#""A""#]);
    scene.duraton.wait_requests(2);
    first.kill();

    scene.duraton.accept_all();
    launch.run_to_end();
    assert_eq!(scene.duraton.accepted().last().unwrap().raw("data"), Some(r#""A""#));
    assert!(scene.duraton.offsets().iter().all(|offset| *offset == 2));
    assert_eq!(scene.committed(), Some(3));
}

#[test]
fn from_latest_reads_an_added_partition_from_its_first_record() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::abc();
        let launch =
            protocol.member(&scene, "a").args(["--from", "latest", "--topic-refresh", "1s"]);
        let mut connector = launch.start();
        scene.wait_committed(3);

        scene.topic.grow_to(2);
        scene.topic.produce_to(1, numbers(0..2));
        scene.group.wait_committed(&scene.topic, 1, 2);
        connector.stop();

        scene.topic.grow_to(3);
        scene.topic.produce_to(2, numbers(0..2));
        let _connector = launch.start();
        scene.group.wait_committed(&scene.topic, 2, 2);

        let requests = scene.duraton.requests();
        assert_eq!([0, 1, 2].map(|p| offsets_in(&requests, p)), [vec![], vec![0, 1], vec![0, 1]]);
    });
}

#[test]
fn records_removed_by_retention_are_reported_and_the_rest_delivered() {
    side_by_side(["earliest", "latest"], |from| {
        let scene = Scene::with(numbers(0..8));
        scene.group.commit(&scene.topic, 0, 2);
        scene.topic.delete_records_below(0, 5);

        let connector = scene.connector().args(["--from", from]).run_to_end();

        assert_eq!(scene.duraton.offsets(), [5, 6, 7]);
        assert_eq!(scene.committed(), Some(8));
        connector.wait_log(&["error", &scene.topic.name, "2 to 4"]);
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meanwhile {
    Running,
    /// Sees neither the topic's absence nor its empty successor.
    Suspended,
    Down,
}

#[test]
fn a_topic_that_is_made_again_is_read_from_its_beginning() {
    // With 8 records the old position, 5, is valid in the new log too, so no fetch fails.
    let states = [Meanwhile::Running, Meanwhile::Suspended, Meanwhile::Down];
    let cases = states.into_iter().flat_map(|state| [(state, 3), (state, 8)]);
    side_by_side(cases, |(meanwhile, count)| {
        let scene = Scene::with(numbers(0..5));
        let launch = scene.connector().args(["--topic-refresh", "1s"]);
        let launch = launch.args(["-X", "heartbeat.interval.ms=300"]);
        let mut connector = launch.start();
        scene.wait_committed(5);

        match meanwhile {
            Meanwhile::Running => {}
            Meanwhile::Suspended => connector.signal(libc::SIGSTOP),
            Meanwhile::Down => connector.stop(),
        }
        scene.topic.delete();
        wait_until("the broker to drop the commit", || scene.committed().is_none());
        scene.topic.create(1, &[]);
        scene.topic.produce(numbers(100..100 + count));
        match meanwhile {
            Meanwhile::Running => {}
            Meanwhile::Suspended => connector.signal(libc::SIGCONT),
            Meanwhile::Down => connector = launch.start(),
        }

        let data = |request: &Request| request.raw("data").unwrap().to_owned();
        for value in numbers(100..100 + count) {
            scene.duraton.wait_matching(1, |request| data(request) == value);
        }
        wait_until("the new end to be committed", || scene.committed() == Some(count));
        if meanwhile != Meanwhile::Down {
            connector.wait_log(&["warn", "made again", "mark"]);
        }
        connector.stop();
        assert_eq!(scene.committed(), Some(count));
    });
}
