//! Taking over from real Kafka Connect and going back, as `docs/kafka-connect.md` tells it.

mod dead_letters;
mod handover;
mod worker;

use crate::offsets::report;
use crate::support::{Scene, side_by_side, wait_for};
use worker::Worker;

/// One test, since a worker is slow to start.
#[test]
fn a_connect_sink_is_taken_over_and_handed_back_and_its_dead_letters_are_replayed() {
    let worker = Worker::start();
    side_by_side(["handover", "dead letters"], |part| match part {
        "handover" => handover::under_load(&worker),
        _ => dead_letters::replay_and_explain(&worker),
    });
}

/// Until its first commit, a task that has taken a partition back stands behind our last one.
#[test]
fn a_status_in_the_commit_is_not_taken_for_that_of_a_connect_task() {
    let scene = Scene::abc();
    let _task = scene.connector().args(["-X", "client.id=connector-consumer-http-0"]).start();
    wait_for("a status", || {
        scene.committed()?;
        scene.group.commit_details(&scene.topic, 0).1.find(r#""owner""#)
    });
    let row = &report(scene.connector().args(["status"]))["partitions"][0];
    assert_eq!(
        [&row["state"], &row["owner"]["clientId"]],
        ["unknown", "connector-consumer-http-0"]
    );
}
