//! `replay`: which copies it takes, what it sends for them, and the `--since` that it ends with.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Acl, Answer, Connector, Gate, Launch, Listener, Record, Request, Scene, Topic, Trial, shared,
    strict, unique, wait_until,
};

/// A poison topic that the test fills itself. The originals' topic, `orders`, does not exist.
fn poison_topic(partitions: i32) -> Scene {
    Scene::on(shared().topic_with(partitions, &[("retention.ms", "-1")]))
}

fn copy_of(topic: &str, partition: i32, offset: i64, status: Option<u16>) -> Record {
    let copy = Record::new(offset.to_string())
        .header("duraton.source.topic", topic)
        .header("duraton.source.partition", partition.to_string())
        .header("duraton.source.offset", offset.to_string())
        .header("duraton.source.timestamp", "7")
        .header("duraton.error", "no\n\x1b[2Jway");
    status.iter().fold(copy, |copy, status| copy.header("duraton.status", status.to_string()))
}

/// Made at this second of 1970.
fn copy(offset: i64, second: i64) -> Record {
    copy_of("orders", 0, offset, Some(422)).timestamp(second * 1_000)
}

fn bare(scene: &Scene, poison: &Topic) -> Launch {
    scene.bare_connector().args(["replay", "--poison-topic", &poison.name])
}

fn replay(scene: &Scene) -> Launch {
    bare(scene, &scene.topic).args(["-t", "orders", "--json"])
}

#[track_caller]
fn summary(mut replay: Connector, exit: i32) -> Value {
    replay.expect_exit(exit);
    serde_json::from_str(&replay.stdout()).unwrap()
}

fn going_on(scene: &Scene, summary: &Value) -> Launch {
    replay(scene).args(["--since", summary["since"].as_str().unwrap()])
}

/// The offsets of the originals that one run sends.
#[track_caller]
fn sent(scene: &Scene, launch: Launch) -> Vec<i64> {
    let before = scene.duraton.count();
    launch.start().expect_exit(0);
    scene.duraton.offsets().split_off(before)
}

#[test]
fn a_replayed_request_is_the_connectors_byte_for_byte_and_kafka_is_left_as_it_was() {
    let scene = Scene::new(2);
    let refused_before = copy_of("older", 5, 9, Some(400)).key([0xFF]).null_header("b");
    let exact = Record::new("1.10").key("k").header("a", "1").header("a", "2");
    scene.topic.produce_to(1, [exact, refused_before, Record::tombstone()]);
    let (poison, shaping) = (shared().topic(3), ["--transform", ".", "--dedupe-prefix", "eu-"]);
    scene.duraton.answer(|_| Answer::status(422));
    scene.connector().args(shaping).poison_to(&poison).run_to_end();
    let copies = || [0, 1, 2].map(|partition| poison.end(partition));
    let (before, group) = (copies(), shared().group());

    scene.duraton.accept_all();
    let launch = bare(&scene, &poison).args(shaping).args(["-G", &group.name, "--json"]);
    let summary = summary(launch.args(["-t", &scene.topic.name]).start(), 0);
    assert_eq!((&summary["accepted"], &summary["complete"]), (&json!(3), &json!(true)));
    let requests = scene.duraton.requests();
    let bodies = |some: &[Request]| BTreeSet::from_iter(some.iter().map(|it| it.body.clone()));
    assert_eq!(bodies(&requests[3..]), bodies(&requests[..3]));
    assert!(requests[0].body.contains("\"timestamp\"") && requests[0].body.contains("\"headers\""));
    assert_eq!((requests.len(), copies()), (6, before));
    assert_eq!([0, 1, 2].map(|partition| group.committed(&poison, partition)), [None; 3]);
}

#[test]
fn only_the_chosen_copies_are_sent_and_a_dry_run_counts_them() {
    let scene = poison_topic(1);
    let records = [
        copy_of("orders", 0, 0, Some(422)),
        copy_of("orders", 1, 1, Some(400)),
        copy_of("orders", 0, 2, None),
        copy_of("orders.eu", 0, 3, Some(422)),
        Record::new("4"),
        copy_of("orders", -1, 5, Some(422)),
        copy_of("orders", 0, 6, Some(422)),
    ];
    let timed = records.into_iter().zip(1..).map(|(copy, at)| copy.timestamp(at * 1_000));
    scene.topic.produce(timed);
    let cases: [(&str, &[i64]); 7] = [
        ("-t orders", &[0, 1, 2, 6]),
        ("--assign orders:1", &[1]),
        ("--topic-pattern orders.* --exclude-topics orders", &[3]),
        ("-t orders --status 400,none", &[1, 2]),
        ("-t orders --since 1970-01-01T00:00:02Z --until 1970-01-01T00:00:07Z", &[1, 2]),
        ("-t orders --since 1970-01-01T00:00:08Z", &[]),
        ("-t orders --dry-run", &[]),
    ];
    for (flags, offsets) in cases {
        assert_eq!(
            sent(&scene, bare(&scene, &scene.topic).args(flags.split(' '))),
            offsets,
            "{flags}"
        );
    }

    let counts = summary(replay(&scene).args(["--dry-run", "--status", "422,none"]).start(), 0);
    let group =
        |count, status| json!({"count": count, "status": status, "reason": "no\n\x1b[2Jway"});
    assert_eq!(counts["reasons"], json!([group(2, Some(422)), group(1, None)]));
    assert_eq!(
        counts["skipped"],
        json!({"otherSource": 1, "otherSink": 0, "otherStatus": 1, "notACopy": 2})
    );
    let mut text = bare(&scene, &scene.topic).args(["-t", "orders", "--dry-run"]).start();
    text.expect_exit(0);
    assert!(text.stdout().contains("2  422     no\\n"));
    assert!(!(text.stdout() + &text.log()).contains(['\x1b', '\r']));
}

#[test]
fn refusals_are_grouped_by_reason_and_exit_1() {
    let scene = poison_topic(1);
    scene.topic.produce((0..4).map(|offset| copy(offset, 1)));
    scene.topic.produce([Record { value: Some("not JSON".into()), ..copy(4, 1) }]);
    scene.duraton.answer(|request| match request.offset() {
        0 => Answer::accept(),
        _ => Answer::status(422).body("no such customer"),
    });
    let mut run = replay(&scene).args(["--filter", ".value != 1"]).start();
    run.expect_exit(1);
    run.wait_log(&["warn", "refused again", "topic=orders", "offset=2", "status=422"]);
    let summary = summary(run, 1);
    assert_eq!(["accepted", "filtered", "refused"].map(|name| &summary[name]), [1, 1, 3]);
    let commonest = json!({"count": 2, "status": 422, "reason": "HTTP 422: no such customer"});
    assert_eq!(
        (&summary["reasons"][0], &summary["reasons"][1]["status"]),
        (&commonest, &Value::Null)
    );
    assert_eq!((scene.duraton.offsets(), scene.topic.end(0)), (vec![0, 2, 3], 5));
}

#[test]
fn a_failure_is_retried_and_logged_until_it_passes() {
    let scene = poison_topic(1);
    scene.topic.produce([copy(0, 1), copy(1, 2)]);
    scene.duraton.answer(|_| Answer::status(503));
    let run = replay(&scene).args(["--stall-warning", "200ms"]).start();
    run.wait_log(&["stalled", "topic=orders", "offset=0", "status=503"]);
    scene.duraton.wait_more(3);
    assert!(scene.duraton.offsets().iter().all(|offset| *offset == 0));
    scene.duraton.accept_all();
    run.wait_log(&["recovered", "offset=0"]);
    assert_eq!(run.lines(&["failed, and is retried"]).len(), 1);
    assert_eq!(summary(run, 0)["accepted"], 2);
}

#[test]
fn retry_after_and_the_rate_limit_hold_requests_back() {
    let scene = poison_topic(1);
    scene.topic.produce((0..3).map(|offset| copy(offset, 1)));
    let began = Instant::now();
    assert_eq!(sent(&scene, replay(&scene).args(["--rate-limit", "1"])), [0, 1, 2]);
    assert!(began.elapsed() >= Duration::from_secs(2));

    scene.duraton.answer(|_| Answer::status(429).header("Retry-After", "600"));
    let run = replay(&scene).args(["--retry-max", "1h"]).start();
    run.wait_log(&["retried in 10m00s"]);
    run.signal(libc::SIGINT);
    assert_eq!(summary(run, 0)["since"], "1970-01-01T00:00:01.000Z");
}

#[test]
fn after_an_interruption_the_since_skips_nothing_and_repeats_only_what_it_must() {
    let scene = poison_topic(2);
    // Each original's offset is its copy's second, and 3 comes late in its partition.
    scene.topic.produce_to(0, [1, 6, 5, 3, 8].map(|at| copy(at, at)));
    scene.topic.produce_to(1, [2, 4, 7].map(|at| copy(at, at)));
    scene.duraton.answer_offset(5, Answer::Hang);
    let run = replay(&scene).args(["--shutdown-timeout", "300ms"]).start();
    scene.duraton.wait_requests(4);
    run.signal(libc::SIGTERM);
    let stopped = summary(run, 0);
    assert_eq!(scene.duraton.offsets(), [1, 2, 6, 5]);
    assert_eq!((&stopped["accepted"], &stopped["complete"]), (&json!(3), &json!(false)));

    scene.duraton.accept_all();
    let finished = summary(going_on(&scene, &stopped).start(), 0);
    assert_eq!(scene.duraton.offsets()[4..], [6, 5, 3, 4, 7, 8]);
    assert_eq!(finished["since"], "1970-01-01T00:00:08.001Z");
}

#[test]
fn a_request_in_flight_at_a_signal_may_finish_and_none_follows() {
    let (scene, gate) = (poison_topic(1), Gate::default());
    scene.topic.produce([copy(0, 1), copy(1, 2)]);
    let held = gate.clone();
    scene.duraton.answer(move |_| {
        held.wait();
        Answer::accept()
    });
    let run = replay(&scene).args(["--shutdown-timeout", "1m"]).start();
    scene.duraton.wait_requests(1);
    run.signal(libc::SIGHUP);
    run.wait_log(&["stopping"]);
    gate.open();
    assert_eq!(summary(run, 0)["since"], "1970-01-01T00:00:02.000Z");
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn copies_that_come_meanwhile_are_left_for_the_next_run_however_old() {
    let scene = poison_topic(2);
    scene.topic.produce([copy(0, 1), copy(1, 5)]);
    scene.duraton.answer(|_| Answer::status(503));
    let run = replay(&scene).start();
    wait_until("the first request", || scene.duraton.count() > 0);
    scene.topic.produce([copy(2, 9)]);
    scene.topic.produce_to(1, [copy(3, 3)]);
    scene.duraton.accept_all();
    let first = summary(run, 0);
    assert_eq!(first["accepted"], 2);
    assert_eq!(sent(&scene, going_on(&scene, &first)), [3, 1, 2]);
}

#[test]
fn mistakes_are_named_and_send_nothing() {
    let scene = poison_topic(1);
    scene.topic.produce([copy(0, 1)]);
    let missing = shared().missing_topic(&unique("missing"));
    let backwards = ["--since", "2026-01-02T00:00:00Z", "--until", "2026-01-01T00:00:00Z"];
    let cases = [
        (scene.bare_connector().args(["replay", "-t", "orders"]), 2, "--poison-topic"),
        (bare(&scene, &scene.topic), 2, "nothing to read"),
        (replay(&scene).args(["--status", "422,503"]), 2, "--status takes"),
        (replay(&scene).args(["--since", "yesterday"]), 2, "--since takes"),
        (replay(&scene).args(backwards), 2, "later than --until"),
        (bare(&scene, &missing).args(["-t", "orders"]), 1, &missing.name),
    ];
    for (launch, exit, words) in cases {
        let mut run = launch.start();
        run.expect_exit(exit);
        run.wait_log(&["error", words]);
        assert_eq!((run.stdout().as_str(), scene.duraton.count()), ("", 0));
    }
}

#[test]
fn the_time_to_go_on_from_does_not_pass_a_copy_whose_transaction_is_open() {
    let scene = poison_topic(2);
    let writer = scene.topic.transactional_writer();
    writer.leave_open(0, [copy(0, 5)]);
    scene.topic.produce_to(1, [copy(1, 9)]);

    let summary = summary(replay(&scene).start(), 0);
    assert_eq!(scene.duraton.offsets(), [1]);
    assert_eq!(summary["since"], "1970-01-01T00:00:05.000Z");
}

#[test]
fn it_needs_no_right_but_to_read_the_poison_topic() {
    let trial = Trial::new();
    trial.poison.produce([copy_of(&trial.topic.name, 0, 4, None)]);
    strict().set_password(&trial.user, "right");
    strict().add_rules(&trial.user, &[Acl::topic("Read", &trial.poison.name)]);
    let launch = (trial.launch(Listener::Sasl).args(["replay"]))
        .args(["-X", "security.protocol=sasl_plaintext", "-X", "sasl.mechanism=SCRAM-SHA-256"])
        .args(["-X", &format!("sasl.username={}", trial.user), "-X", "sasl.password=right"]);
    assert_eq!(sent(&trial, launch), [4]);
}
