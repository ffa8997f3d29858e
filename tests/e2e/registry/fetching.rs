//! How often the registry is asked, and which of its answers are a stall and which are poison.

use std::time::Duration;

use serde_json::{Value, json};

use super::stand_in::{Registry, error, framed, reading};
use crate::support::*;

const MIB: usize = 1024 * 1024;

fn record(name: &str, fields: &[&str]) -> Value {
    let field = |(n, kind)| json!({"name": format!("f{n}"), "type": kind});
    let fields = Vec::from_iter(fields.iter().enumerate().map(field));
    json!({"type": "record", "name": name, "fields": fields})
}

fn padded(name: &str, field: &str, bytes: usize) -> Value {
    let mut schema = record(name, &[field]);
    schema["doc"] = "x".repeat(bytes).into();
    schema
}

/// Partition `n` holds one record, with the id that `id_of` gives for it.
fn spread(partitions: i32, id_of: impl Fn(i32) -> u32) -> Scene {
    let scene = Scene::new(partitions);
    let writer = scene.topic.writer(&[]);
    (0..partitions).for_each(|partition| writer.write(partition, [framed(id_of(partition))]));
    scene
}

#[test]
fn a_schema_is_fetched_once_for_all_partitions() {
    let registry = Registry::start();
    let (slow, quick) =
        (registry.add("a", json!("int"), &[]), registry.add("b", json!("long"), &[]));
    let (scene, gate) = (spread(8, |_| quick), Gate::default());
    (0..8).for_each(|partition| scene.topic.produce_to(partition, [framed(slow), framed(quick)]));
    let held = gate.clone();
    registry.intercept(move |request| {
        if request.path.ends_with(&format!("/{slow}")) {
            held.wait();
        }
        None
    });
    let mut connector = registry.connector(&scene).args(["--exit-at-end"]).start();
    scene.duraton.wait_accepted(8);
    registry.http.wait_requests(2);
    gate.open();
    connector.expect_exit(0);
    assert_eq!(scene.duraton.accepted().len(), 24);
    assert_eq!(registry.asked(), ["/schemas/ids/2", "/schemas/ids/1"]);
}

#[test]
fn references_are_followed_through_diamonds_cycles_and_soft_deletes() {
    let registry = Registry::start();
    let odd = "a/b c?%";
    let leaf = registry.add(odd, padded("Leaf", "int", MIB), &[]);
    registry.soft_delete(leaf);
    registry.add("left", record("Left", &["Leaf"]), &[odd]);
    registry.add("right", record("Right", &["Leaf"]), &[odd, "right"]);
    let top = registry.add("top", record("Top", &["Left", "Right"]), &["left", "right"]);
    let scene = Scene::with([Record::new([0, 0, 0, 0, top as u8, 2, 4])]);
    registry.connector(&scene).args(["--on-poison", "halt"]).run_to_end();

    let data = json!({"f0": {"f0": {"f0": 1}}, "f1": {"f0": {"f0": 2}}});
    assert_eq!(scene.duraton.requests()[0].json()["data"], data);
    let subjects = ["left", "a%2Fb%20c%3F%25", "right"];
    let paths = subjects.map(|subject| format!("/subjects/{subject}/versions/1?deleted=true"));
    assert_eq!(registry.asked()[1..], paths);
}

#[test]
fn a_failing_registry_is_a_stall_that_ends_when_it_recovers() {
    let page = "<html><title>Sign in</title></html>";
    let cut = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{\"schema\":\"".to_vec();
    let moved = Answer::status(307).header("Location", "/elsewhere");
    let cases = [
        (Answer::Close, ["closed the connection", "--schema-registry"]),
        (Answer::Hang, ["timed out", "--schema-registry-timeout"]),
        (Answer::Raw(cut), ["broke off", "network"]),
        (error(401, "Unauthorized"), ["HTTP 401", "--schema-registry-login-file"]),
        (error(40301, "Denied"), ["HTTP 403", "--schema-registry-token-file"]),
        (error(42901, "Slow down"), ["HTTP 429", "rate limits"]),
        (error(50001, "Error in the backend"), ["HTTP 500", "backend"]),
        (Answer::status(503).body(r#"{"error_code":40403}"#), ["HTTP 503", "health"]),
        (moved, ["redirect to /elsewhere", "final URL"]),
        (Answer::status(200).body(page), ["web page", "base of"]),
        (Answer::status(200).body("{}"), ["not with a schema", "base of"]),
        (Answer::status(200).body(" ".repeat(17 * MIB)), ["not with a schema", "base of"]),
        (Answer::status(404).body(page), ["HTTP 404: Sign in", "base of"]),
        (error(404, "HTTP 404 Not Found"), ["404 Not Found", "base of"]),
    ];
    let (registry, scene) = (Registry::start(), Scene::new(1));
    let launch = registry.connector(&scene).args(["--schema-registry-timeout", "1s", "-v"]);
    let mut connector = launch.args(["--on-poison", "halt"]).start();
    let writer = scene.topic.writer(&[]);
    for (offset, (answer, words)) in cases.into_iter().enumerate() {
        let id = registry.add(&format!("s{offset}"), json!("int"), &[]);
        registry.intercept(move |_| Some(answer.clone()));
        writer.write(0, [framed(id)]);
        connector.wait_log(&[&format!("did not give schema {id}:"), words[0], words[1]]);
        assert_eq!(scene.duraton.count(), offset);
        assert!(scene.committed().unwrap_or(0) <= offset as i64);
        registry.intercept(|_| None);
        assert_eq!(scene.duraton.wait_accepted(offset + 1)[offset].json()["data"], 21);
    }
    connector.stop();
    assert!(registry.asked().iter().all(|path| path.starts_with("/schemas/ids/")));
}

#[test]
fn a_registry_that_is_down_is_waited_for() {
    let (port, scene) = (free_port(), Scene::with([framed(1)]));
    let launch = reading(&scene, &format!("http://127.0.0.1:{port}"));
    let mut connector = launch.args(["--exit-at-end", "--on-poison", "halt"]).start();
    connector.wait_log(&["schema registry", "connection refused", "--schema-registry"]);
    let http = Duraton::listen(port, None);
    http.answer(|_| Answer::status(200).body(r#"{"schema":"\"int\""}"#));
    connector.expect_exit(0);
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn a_missing_reference_stalls_only_the_partitions_that_need_it() {
    let registry = Registry::start();
    let ids = [
        registry.add("top", record("Top", &["Leaf"]), &["leaf"]),
        registry.add("plain", json!("int"), &[]),
    ];
    let scene = spread(2, |partition| ids[partition as usize]);
    let launch = registry.connector(&scene).args(["--exit-at-end", "--on-poison", "halt"]);
    let mut connector = launch.start();
    connector.wait_log(&["version 1 of the subject leaf", "register"]);
    assert_eq!(scene.duraton.wait_accepted(1)[0].partition(), 1);
    registry.add("leaf", record("Leaf", &["int"]), &[]);
    connector.expect_exit(0);
    assert_eq!(scene.duraton.accepted().len(), 2);
}

#[test]
fn stalled_partitions_share_one_request_a_backoff() {
    let (registry, scene) = (Registry::start(), spread(24, |partition| partition as u32 + 1));
    registry.intercept(|_| Some(Answer::status(503)));
    let launch = registry.connector(&scene).args(["--retry-min", "100ms", "--exit-at-end"]);
    let mut connector = launch.start();
    // Up to four requests are out before the first has failed.
    for pair in registry.http.wait_requests(10)[4..].windows(2) {
        assert!(pair[1].time - pair[0].time >= Duration::from_millis(100));
    }
    (0..24).for_each(|n| _ = registry.add(&format!("s{n}"), json!("int"), &[]));
    registry.intercept(|_| None);
    connector.expect_exit(0);
    assert_eq!(scene.duraton.accepted().len(), 24);
}

#[test]
fn what_no_wait_would_mend_is_poison_and_the_partition_goes_on() {
    let registry = Registry::start();
    let add = |subject, schema, references| framed(registry.add(subject, schema, references));
    let names = Vec::from_iter((0..257).map(|n| format!("R{n}")));
    names.iter().for_each(|name| _ = registry.add(name, record(name, &["int"]), &[]));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let foreign = registry.add_document("xml", json!({"schema": "<a/>", "schemaType": "XSD"}));
    let cases = [
        (framed(9000), "has no schema 9000"),
        (framed(u32::MAX), "has no schema 4294967295"),
        (add("broken", json!({"type": "nothing"}), &[]), "cannot be used"),
        (framed(foreign), "type XSD"),
        (add("many", json!("int"), &names), "256 references"),
        (add("longer", json!("string"), &[]), "Avro"),
        (Record::new("{}"), "fram"),
    ];
    let sound = add("sound", json!("int"), &[]);
    let scene = Scene::with(cases.iter().map(|(record, _)| record.clone()).chain([sound]));
    let poison = shared().topic(1);
    registry.connector(&scene).poison_to(&poison).run_to_end();

    assert_eq!(scene.duraton.offsets(), [cases.len() as i64]);
    let copies = poison.read(0);
    assert_eq!(copies.len(), cases.len());
    for (copy, (record, words)) in copies.iter().zip(&cases) {
        let reason = copy.header_text("duraton.error").unwrap();
        assert!(copy.value == record.value && reason.contains(words), "no {words:?} in {reason}");
    }
}

#[test]
fn an_id_that_was_unknown_is_asked_for_again() {
    let (registry, scene) = (Registry::start(), Scene::with([framed(1)]));
    let mut connector = registry.connector(&scene).start();
    connector.wait_log(&["has no schema 1"]);
    registry.add("late", json!("int"), &[]);
    let writer = scene.topic.writer(&[]);
    wait_until("a record to be delivered", || {
        writer.write(0, [framed(1)]);
        scene.duraton.count() > 0
    });
    connector.stop();
    assert_eq!(registry.asked().len(), 2);
}
