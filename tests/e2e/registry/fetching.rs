//! How often the registry is asked, and which of its answers are a stall and which are poison.

use std::time::Duration;

use serde_json::{Value, json};

use super::stand_in::{Registry, error, framed, reading};
use crate::support::*;

const MIB: usize = 1024 * 1024;

pub fn record(name: &str, fields: &[&str]) -> Value {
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
        if request.path.contains(&format!("/{slow}?")) {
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
    let path = |id| format!("/schemas/ids/{id}?subject={}-value", scene.topic.name);
    assert_eq!(registry.asked(), [quick, slow].map(path));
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
    assert_eq!(registry.asked()[2..], paths);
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
fn with_a_poison_topic_what_no_wait_has_fixed_is_copied_and_the_partition_goes_on() {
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
    registry.connector(&scene).poison_to(&poison).args(["--stall-warning", "200ms"]).run_to_end();

    assert_eq!(scene.duraton.offsets(), [cases.len() as i64]);
    let copies = poison.read(0);
    assert_eq!(copies.len(), cases.len());
    for (copy, (record, words)) in copies.iter().zip(&cases) {
        let reason = copy.header_text("duraton.error").unwrap();
        assert!(copy.value == record.value && reason.contains(words), "no {words:?} in {reason}");
    }
}

#[test]
fn an_id_that_is_unknown_for_a_while_costs_no_record_under_any_policy() {
    let poison = shared().topic(1);
    let policies = [
        &["--stall-warning", "1ms"][..],
        &["--on-poison", "halt"],
        &["--on-poison", "commit-and-produce", "--poison-topic", &poison.name],
    ];
    for args in policies {
        let (registry, scene) = (Registry::start(), Scene::with([1, 2, 1, 2, 1, 2].map(framed)));
        registry.add("early", json!("int"), &[]);
        let mut connector = registry.connector(&scene).args(args).args(["--exit-at-end"]).start();
        connector.wait_log(&["offset=1", "has no schema 2"]);
        registry.http.wait_more(3);
        assert_eq!(scene.duraton.offsets(), [0]);

        registry.add("late", json!("int"), &[]);
        connector.expect_exit(0);
        assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn under_commit_and_log_a_schema_that_cannot_be_used_is_a_stall() {
    let registry = Registry::start();
    let scene = Scene::with([framed(registry.add("broken", json!({"type": "nothing"}), &[]))]);
    let mut connector = registry.connector(&scene).args(["--stall-warning", "100ms"]).start();
    connector.wait_log(&["stalled", "cannot be used", "--poison-topic"]);
    registry.http.wait_more(3);
    connector.stop();
    assert_eq!(scene.committed().unwrap_or(0), 0);
}

#[test]
fn a_halt_at_an_unknown_id_comes_only_after_the_stall_warning() {
    let (registry, scene) = (Registry::start(), Scene::with([framed(1)]));
    let launch = registry.connector(&scene).args(["--on-poison", "halt", "--stall-warning", "1s"]);
    launch.start().expect_exit(3);
    let asked = registry.http.requests();
    assert!(asked[asked.len() - 1].time - asked[0].time >= Duration::from_millis(500));
}

#[test]
fn the_other_commands_name_an_unknown_id_and_end() {
    let (registry, scene, poison) =
        (Registry::start(), Scene::with([framed(7)]), shared().topic(1));
    let url = registry.http.url();
    let run = |command: &[&str], code| {
        let mut ran = (scene.bare_connector().args(command))
            .args(["-G", &scene.group.name, "-t", &scene.topic.name, "--stall-warning", "200ms"])
            .args(["--value-format", "registry", "--schema-registry", &url])
            .start();
        ran.expect_exit(code);
        let said = ran.stdout() + &ran.log();
        let said = Vec::from_iter(said.split_whitespace()).join(" ");
        assert!(said.contains("has no schema 7"), "{said}");
    };
    run(&["preview"], 1);
    run(&["explain", &format!("{}:0:0", scene.topic.name)], 0);
    run(&["--exit-at-end", "--on-poison", "commit-and-produce", "--poison-topic", &poison.name], 0);
    run(&["replay", "--poison-topic", &poison.name], 1);
}
