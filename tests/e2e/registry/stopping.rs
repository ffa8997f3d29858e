//! A stop or a revoke while a schema is being fetched. The fetch is not cancelled, only left behind.

use std::time::{Duration, Instant};

use serde_json::json;

use super::stand_in::{Registry, framed};
use crate::support::*;

const FLAGS: [&str; 4] = ["--schema-registry-timeout", "10m", "--shutdown-timeout", "500ms"];

/// Each of two partitions has three records, and the schema of the middle one waits for the gate.
fn held_at_offset_1() -> (Scene, Registry, Gate) {
    let (scene, registry, gate) = (Scene::new(2), Registry::start(), Gate::default());
    let [quick, slow] = ["quick", "slow"].map(|subject| registry.add(subject, json!("int"), &[]));
    (0..2)
        .for_each(|partition| scene.topic.produce_to(partition, [quick, slow, quick].map(framed)));
    let held = gate.clone();
    registry.intercept(move |request| {
        if request.path.contains(&format!("/{slow}?")) {
            held.wait();
        }
        None
    });
    (scene, registry, gate)
}

#[track_caller]
fn expect_each_record_once(scene: &Scene) {
    for partition in 0..2 {
        scene.group.wait_committed(&scene.topic, partition, 3);
        assert_eq!(offsets_in(&scene.duraton.requests(), partition), [0, 1, 2]);
    }
}

#[test]
fn a_stop_keeps_its_deadline_and_repeats_nothing() {
    let (scene, registry, gate) = held_at_offset_1();
    // The commit of offset 0 is left to the stop.
    let launch = registry.connector(&scene).args(FLAGS).args(["--commit-interval", "10m"]);
    let mut connector = launch.start();
    scene.duraton.wait_accepted(2);
    registry.http.wait_requests(2);

    let signalled = Instant::now();
    connector.stop();
    assert!(signalled.elapsed() < Duration::from_secs(3), "it took {:?}", signalled.elapsed());
    // The watchdog would have ended it without this line.
    connector.wait_log(&["stopped after"]);
    assert_eq!(
        [0, 1].map(|partition| scene.group.committed(&scene.topic, partition)),
        [Some(1); 2]
    );

    gate.open();
    launch.run_to_end();
    expect_each_record_once(&scene);
}

#[test]
fn a_schema_that_comes_after_the_revoke_leads_to_no_request() {
    let (scene, registry, gate) = held_at_offset_1();
    let member = || registry.connector(&scene).short_session().args(FLAGS).start();
    let mut old = member();
    scene.duraton.wait_accepted(2);
    registry.http.wait_requests(2);

    let mut new = member();
    old.wait_log(&["revoked", &scene.topic.name]);
    new.wait_log(&["assigned", &scene.topic.name]);
    gate.open();
    scene.duraton.wait_accepted(6);
    old.stop();
    new.stop();
    expect_each_record_once(&scene);
}
