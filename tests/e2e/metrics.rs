//! The values in `/metrics` follow what happens.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::Command;

use crate::support::{
    Answer, BrokerSpec, KAFKA_4, Operator, PATIENCE, Protocol, Record, Scene, Valve, aged, numbers,
    shared, side_by_side, wait_for, wait_until,
};

#[test]
fn the_series_pass_promtool_and_are_those_of_the_docs() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(503));
    let (_connector, operator) = Operator::start(&scene.connector());
    operator.wait_series("committed_offset", |offset| offset == 1.0);
    operator.wait_series("lag", |lag| lag == 2.0);
    let text = operator.wait_series("retention_remaining_seconds", |_| true).0;

    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(file.path()).unwrap());
    let output = promtool.output().expect("promtool, which scripts/test installs");
    assert!(output.status.success(), "{output:?}");

    let served = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let (advice, reference) =
        include_str!("../../docs/monitoring.md").split_once("### For each partition").unwrap();
    let names = |page: &'static str| {
        BTreeSet::from_iter(page.split('`').filter(|word| word.starts_with("duraton_kafka_")))
    };
    assert_eq!(BTreeSet::from_iter(served), names(reference));
    assert!(names(advice).is_subset(&names(reference)));
}

#[test]
fn counters_start_at_0_and_then_equal_what_happened() {
    let scene = Scene::new(1);
    scene.duraton.answer_first(|request| match request.offset() {
        1 => Answer::status(503),
        2 => Answer::Hang,
        3 => Answer::status(422),
        _ => Answer::accept(),
    });
    let flags = ["--filter", ".value != 4", "--request-timeout", "1s"];
    let (_connector, operator) = Operator::start(&scene.connector().args(flags));
    let quiet = [
        ("records_lost_total", 0),
        ("commit_failures_total", 0),
        ("poison_write_failures_total", 0),
        ("rebalances_total change=lost", 0),
        ("stall_seconds", 0),
        ("paused", 0),
        ("requests_in_flight", 0),
        ("retention_risk", 0),
        (concat!("build_info version=", env!("CARGO_PKG_VERSION")), 1),
    ];
    let before = operator.wait_series("lag", |lag| lag == 0.0);
    before.expect(&quiet);
    before.expect(&[("records_total outcome=poison", 0), ("retries_total", 0)]);

    scene.topic.produce(numbers(0..5));
    scene.topic.produce(["not JSON".into(), aged(60), aged(-30), Record::new("8").timestamp(-1)]);
    operator.wait_series("committed_offset", |offset| offset == 9.0);
    let after = operator.scrape();
    after.expect(&quiet);
    after.expect(&[
        (&format!("records_total outcome=accepted topic={}", scene.topic.name), 6),
        ("records_total outcome=filtered", 1),
        ("records_total outcome=poison", 2),
        ("answers_total status=202", 6),
        ("answers_total status=422", 1),
        ("answers_total status=503", 1),
        ("answers_total status=none", 1),
        ("retries_total", 2),
        ("request_duration_seconds_count", 9),
        ("record_age_seconds_count", 4),
        ("record_age_seconds_bucket le=1800", 3),
        ("record_age_seconds_bucket le=7200", 4),
        ("rebalances_total change=assigned", 1),
    ]);
    assert!(after.get("request_duration_seconds_sum") > Some(0.9), "the timeout is left out");
}

#[test]
fn requests_in_flight_are_those_that_duraton_holds() {
    let scene = Scene::with(numbers(0..5));
    let valve = Valve::on(&scene.duraton, |_| true);
    let flags = ["--concurrency", "3", "--ordering", "none"];
    let (_connector, operator) = Operator::start(&scene.connector().args(flags));
    valve.wait_held(3);
    operator.wait_series("requests_in_flight", |count| count == 3.0);
    valve.open();
    operator.wait_series("committed_offset", |offset| offset == 5.0);
    operator.scrape().expect(&[("requests_in_flight", 0)]);
}

#[test]
fn lag_keeps_rising_in_a_stall_and_in_a_pause() {
    side_by_side([false, true], |paused| {
        let scene = Scene::with(["0"]);
        // So small a queue is soon full, and fetches then bring no news of the end.
        let flags = ["-X", "queued.min.messages=1", "--filter", ".offset < 3"];
        let (_connector, operator) = Operator::start(&scene.connector().args(flags));
        scene.wait_committed(1);
        match paused {
            true => _ = operator.run("pause").expect(0, "paused"),
            false => scene.duraton.answer(|_| Answer::status(503)),
        }
        for round in 1..=3 {
            scene.topic.produce(numbers(0..2000));
            operator.wait_series("lag", |lag| lag == f64::from(round * 2000));
        }
        let held = operator.scrape();
        held.expect(&[("paused", paused.into()), ("committed_offset", 1)]);
        assert_eq!(held.get("stall_seconds") > Some(0.0), !paused, "{}", held.0);

        scene.duraton.accept_all();
        operator.run("resume").expect(0, "resumed");
        operator.wait_series("lag", |lag| lag == 0.0).expect(&[("paused", 0)]);
        operator.wait_series("stall_seconds", |seconds| seconds == 0.0);
    });
}

#[test]
fn lag_keeps_rising_beside_a_partition_that_has_no_leader() {
    let first = BrokerSpec::new(KAFKA_4);
    let voters = format!("1@127.0.0.1:{}", first.controller_port);
    // It starts alone, so the group's offsets are kept on it.
    let first = first.start();
    let second = BrokerSpec::new(KAFKA_4);
    let listeners = format!("PLAINTEXT://127.0.0.1:{}", second.port);
    let second = second.property("process.roles", "broker").property("node.id", "2");
    let second =
        second.property("controller.quorum.voters", &voters).property("listeners", &listeners);
    let second = second.start();
    let scene = Scene::on(first.topic(2));
    let led_by = |node| {
        let metadata =
            first.admin().inner().fetch_metadata(Some(&scene.topic.name), PATIENCE).ok()?;
        metadata.topics()[0].partitions().iter().find(|it| it.leader() == node).map(|it| it.id())
    };
    let [sound, orphan] =
        [1, 2].map(|node| wait_for("a partition on each broker", || led_by(node)));
    let (_connector, operator) = Operator::start(&scene.connector());
    let series = format!("lag partition={sound}");
    operator.wait_series(&series, |lag| lag == 0.0);
    // A paused partition reads one record at most, so only a question to the broker shows its end.
    operator.run("pause").expect(0, "paused");

    second.kill();
    wait_until("the leader to be missed", || led_by(-1) == Some(orphan));
    for lag in [10, 20] {
        scene.topic.produce_to(sound, numbers(0..10));
        operator.wait_series(&series, |seen| seen == f64::from(lag));
    }
}

#[test]
fn lag_is_0_after_a_transaction_whether_it_commits_or_aborts() {
    let scene = Scene::new(1);
    let writer = scene.topic.transactional_writer();
    writer.commit(0, numbers(0..3));
    let (_connector, operator) = Operator::start(&scene.connector());
    scene.duraton.wait_accepted(3);
    operator.wait_series("lag", |lag| lag == 0.0);

    writer.abort(0, numbers(0..3));
    wait_until("the new end to be seen", || operator.status_of(&scene.topic.name)["end"] == 8);
    operator.wait_series("lag", |lag| lag == 0.0).expect(&[("records_total", 3)]);
}

#[test]
fn the_series_of_a_revoked_partition_go_to_its_new_owner() {
    let scene = Scene::new(2);
    let owns = |operator: &Operator, partition| {
        operator.scrape().0.contains(&format!("partition=\"{partition}\""))
    };
    let (_old, old) = Operator::start(&Protocol::Cooperative.member(&scene, "old"));
    wait_until("both partitions", || owns(&old, 0) && owns(&old, 1));

    let (_new, new) = Operator::start(&Protocol::Cooperative.member(&scene, "new"));
    new.wait_series("stall_seconds", |_| true);
    let moved = i32::from(owns(&new, 1));
    wait_until("the old owner's series to go", || !owns(&old, moved));
    assert!(owns(&old, 1 - moved));
    old.scrape().expect(&[("rebalances_total change=revoked", 1)]);
}

#[test]
fn records_that_retention_took_are_counted() {
    let scene = Scene::with(numbers(0..8));
    scene.group.commit(&scene.topic, 0, 2);
    scene.topic.delete_records_below(0, 5);
    let (_connector, operator) = Operator::start(&scene.connector());
    operator.wait_series("committed_offset", |offset| offset == 8.0);
    operator.scrape().expect(&[("records_lost_total", 3), ("records_total", 3)]);
}

#[test]
fn a_record_counts_as_poison_only_once_its_copy_is_written() {
    let scene = Scene::with(["not JSON"]);
    // A compacted topic takes no record without a key.
    let poison = shared().topic_with(1, &[("cleanup.policy", "compact")]);
    let (_connector, operator) = Operator::start(&scene.connector().poison_to(&poison));
    operator.wait_series("poison_write_failures_total", |failures| failures >= 2.0);
    operator.wait_series("stall_seconds", |seconds| seconds > 0.0).expect(&[("records_total", 0)]);
}
