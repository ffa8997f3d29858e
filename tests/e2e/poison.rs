//! The three poison policies, and the copy.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{
    Answer, Api, Record, Scene, Topic, kafka_tool, numbers, shared, side_by_side, tapped, unique,
};

fn refusal() -> Answer {
    Answer::status(422).body("no such customer")
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Refuses all that the topic holds, and returns the poison topic.
fn copy_all(scene: &Scene, partitions: i32, answer: Answer) -> Topic {
    let poison = shared().topic(partitions);
    scene.duraton.answer(move |_| answer.clone());
    scene.connector().poison_to(&poison).run_to_end();
    poison
}

#[test]
fn by_default_a_refused_record_is_logged_once_and_committed() {
    let scene = Scene::with(["0", "1", "not JSON", "3"]);
    scene.duraton.answer_offset(1, refusal());
    let connector = scene.connector().run_to_end();

    assert_eq!(scene.duraton.offsets(), [0, 1, 3]);
    assert_eq!(scene.committed(), Some(4));
    let warnings =
        connector.lines(&["warn", &format!("topic={}", scene.topic.name), "partition=0"]);
    let [refused, unreadable] = &warnings[..] else { panic!("not two warnings") };
    assert!(
        ["offset=1", "status=422", "no such customer"].iter().all(|part| refused.contains(part))
    );
    assert!(
        unreadable.contains("offset=2")
            && unreadable.contains("JSON")
            && !unreadable.contains("status=")
    );
}

#[test]
fn halt_commits_what_came_before_stops_every_partition_and_exits_3() {
    let scene = Scene::new(2);
    scene.topic.produce_to(1, ["0", "1"]);
    scene.duraton.answer(|request| match (request.partition(), request.offset()) {
        (0, 1) => refusal(),
        (1, 1) => Answer::status(503),
        _ => Answer::accept(),
    });
    let launch = scene.connector().args(["--on-poison", "halt", "--commit-interval", "1m"]);
    let mut connector = launch.start();
    scene.duraton.wait_requests(2);
    scene.topic.produce(["0", "1", "2"]);
    connector.expect_exit(3);
    connector.wait_log(&["error", "partition=0", "offset=1", "status=422"]);
    assert_eq!(
        [0, 1].map(|partition| scene.group.committed(&scene.topic, partition)),
        [Some(1); 2]
    );

    // The record is still in the way after a restart, and the end of the topic does not outrank it.
    launch.args(["--exit-at-end"]).start().expect_exit(3);
    let sent = scene.duraton.wait_matching(1, |request| request.partition() == 0);
    assert_eq!(sent.iter().map(|request| request.offset()).collect::<Vec<_>>(), [0, 1, 1]);
    assert_eq!(scene.committed(), Some(1));
}

#[test]
fn the_copy_has_the_original_bytes_and_then_says_where_they_came_from() {
    let records = [
        Record::tombstone(),
        Record::new("").key(""),
        Record::new("null").key(b"\xff\x00\x01"),
        Record::new("{}").key(b"\xfe\x00\x01"),
        Record::new("\u{feff} { \"a\" : 1.10 }\n"),
        Record::new("1").header("a", "1").header("a", "2").null_header("b").header("c", ""),
        Record::new("1")
            .header("line", "a\r\nb")
            .header(b"\xff\xfe", b"\x00\xff")
            .header("", "no name"),
        Record::new("1").header("duraton.source.offset", "99").header("duraton.status", "400"),
    ];
    let scene = Scene::new(2);
    scene
        .topic
        .produce_to(1, records.iter().map(|record| record.clone().timestamp(1_500_000_000_123)));
    let start = now();
    let copies = copy_all(&scene, 1, refusal()).read(0);

    assert_eq!(copies.len(), records.len());
    for (offset, (record, copy)) in records.into_iter().zip(copies).enumerate() {
        let (error, written) =
            (copy.header_text("duraton.error").unwrap(), copy.timestamp.unwrap());
        assert!(error.contains("no such customer"), "{error}");
        assert!((start..=now()).contains(&written));
        let expected = record
            .header("duraton.source.topic", &scene.topic.name)
            .header("duraton.source.partition", "1")
            .header("duraton.source.offset", offset.to_string())
            .header("duraton.source.timestamp", "1500000000123")
            .header("duraton.error", error)
            .header("duraton.status", "422")
            .timestamp(written);
        assert_eq!(copy, expected);
    }
}

#[test]
fn any_timestamp_is_kept_in_a_header_and_the_copy_has_its_own() {
    let scene = Scene::on(
        shared().topic_with(1, &[("message.timestamp.after.max.ms", &i64::MAX.to_string())]),
    );
    // To librdkafka a timestamp of 0 means the present, so Kafka's own producer writes that one.
    let to = ["--bootstrap-server", shared().address(), "--topic", &scene.topic.name];
    kafka_tool(
        "VerifiableProducer",
        &[&to[..], &["--max-messages", "1", "--message-create-time", "0"]].concat(),
    );
    for timestamp in [-1, i64::MAX] {
        scene.topic.produce([Record::new("1").timestamp(timestamp)]);
    }
    let start = now();
    let copies = copy_all(&scene, 1, refusal()).read(0);

    let kept: Vec<_> =
        copies.iter().filter_map(|copy| copy.header_text("duraton.source.timestamp")).collect();
    assert_eq!(kept, ["0", "-1", "9223372036854775807"]);
    assert!(
        copies.iter().all(|copy| (start..=now()).contains(&copy.timestamp.unwrap())),
        "{copies:?}"
    );
}

#[test]
fn the_reason_is_text_of_at_most_1_kib() {
    let scene = Scene::with(["0"]);
    let body = [b"too long \xff", "€".repeat(20_000).as_bytes()].concat();
    let copies = copy_all(&scene, 1, Answer::status(400).body(body)).read(0);
    let error = copies[0].header_text("duraton.error").unwrap();
    assert!(error.len() <= 1024 && error.contains("too long"), "{} bytes: {error}", error.len());
}

#[test]
fn copies_are_partitioned_as_java_clients_do() {
    // From `Utils.toPositive(Utils.murmur2(key)) % 5` in Kafka's Java client.
    let homes = [
        ("", 1),
        ("a", 4),
        ("ab", 4),
        ("abc", 2),
        ("order-1", 1),
        ("order-2", 3),
        ("customer-42", 3),
        ("a-longer-key-of-many-bytes", 4),
    ];
    let scene = Scene::with(homes.map(|(key, _)| Record::new("1").key(key)));
    let poison = copy_all(&scene, 5, refusal());
    for partition in 0..5 {
        let found: Vec<_> =
            poison.read(partition).into_iter().filter_map(|copy| copy.key).collect();
        let expected =
            homes.iter().filter(|(_, home)| *home == partition).map(|(key, _)| key.as_bytes());
        assert_eq!(found, expected.collect::<Vec<_>>(), "partition {partition}");
    }
}

#[test]
fn nothing_is_committed_or_sent_again_while_the_poison_topic_is_missing() {
    let scene = Scene::abc();
    let poison = shared().missing_topic(&unique("poison"));
    scene.duraton.answer_offset(2, refusal());
    let launch = scene.connector().poison_to(&poison).args(["--stall-warning", "1s"]);
    let mut connector = launch.start();
    connector.wait_log(&["offset=2", &poison.name]);
    connector.wait_log(&["offset=2", "stalled"]);
    scene.wait_committed(2);

    poison.create(1, &[]);
    scene.wait_committed(3);
    connector.stop();
    launch.run_to_end();
    assert_eq!(poison.read(0).len(), 1);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn a_copy_that_the_broker_refuses_is_a_stall_and_a_stop_leaves_it_uncommitted() {
    let scene = Scene::abc();
    let poison = shared().topic_with(1, &[("max.message.bytes", "100")]);
    scene.duraton.answer_offset(1, refusal());
    let mut connector =
        scene.connector().poison_to(&poison).args(["--stall-warning", "500ms"]).start();
    connector.wait_log(&["stalled", "offset=1"]);
    connector.stop();

    assert_eq!(scene.committed(), Some(1));
    assert_eq!(scene.duraton.offsets(), [0, 1]);
    assert_eq!(poison.read(0), []);
}

#[test]
fn records_pass_an_unacknowledged_copy_within_the_crash_bound_and_the_commit_does_not() {
    // The limit on commits, and the last offset that is sent: that of the 64th copy, or of the first.
    side_by_side([("1000", 128), ("1", 2)], |(commit_records, last)| {
        let scene = Scene::on(tapped().broker.topic(1));
        let poison = tapped().broker.topic(1);
        let is_bad = |offset: &i64| offset % 2 == 0;
        scene
            .duraton
            .answer(move |it| if is_bad(&it.offset()) { refusal() } else { Answer::accept() });
        let flags = ["--commit-records", commit_records, "--stall-warning", "500ms"];
        let mut connector = tapped().connector(&scene).poison_to(&poison).args(flags).start();
        scene.topic.produce(numbers(0..1));
        scene.wait_committed(1);
        tapped().ignore(&scene, Api::Produce);
        scene.topic.produce(numbers(1..200));
        scene.duraton.wait_requests(last as usize + 1);
        connector.wait_log(&["stalled", "offset=2"]);
        scene.wait_committed(2);
        assert_eq!(scene.duraton.offsets(), Vec::from_iter(0..=last));
        connector.kill();

        scene.connector().poison_to(&poison).run_to_end();
        let copied = Vec::from_iter(poison.read(0).into_iter().map(|copy| copy.value));
        let bad = (0..200).filter(is_bad).map(|offset| Some(offset.to_string().into_bytes()));
        assert_eq!((copied, scene.committed()), (bad.collect(), Some(200)));
    });
}
