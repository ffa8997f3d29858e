//! Rule sets, and what `check` and the log say of schemas that can't be used or may mislead.

use serde_json::{Value, json};

use super::stand_in::{Registry, error, framed};
use crate::check::{check, healthy};
use crate::support::*;

fn ruled(list: &str, rule: Value) -> Value {
    json!({"schema": "\"int\"", "ruleSet": {list: [rule]}})
}

fn transform(executor: &str, mode: &str) -> Value {
    json!({"name": "pii", "kind": "TRANSFORM", "type": executor, "mode": mode})
}

fn encrypting() -> Value {
    ruled("domainRules", transform("ENCRYPT", "WRITEREAD"))
}

/// Clients that count map entries give C the index that Java gives D.
fn ambiguous() -> Value {
    let text =
        "syntax = 'proto3'; message M { map<int32, int32> m = 1; message C {} message D {} }";
    json!({"schemaType": "PROTOBUF", "schema": text})
}

#[test]
fn only_rules_that_change_what_a_reader_gets_keep_a_record_back() {
    let domain = |rule| ruled("domainRules", rule);
    let cases = [
        (encrypting(), Some("pii (ENCRYPT), which encrypts")),
        (domain(transform("ENCRYPT", "WRITE")), Some("encrypts")),
        (ruled("encodingRules", transform("ENCRYPT_PAYLOAD", "WRITEREAD")), Some("encrypts")),
        (ruled("encodingRules", transform("ZIP", "WRITE")), Some("(ZIP), which changes")),
        (domain(transform("CEL_FIELD", "READ")), Some("(CEL_FIELD), which changes")),
        (domain(json!({"name": "bare"})), Some("changes")),
        (domain(transform("CEL_FIELD", "WRITE")), None),
        (domain(json!({"type": "ENCRYPT", "disabled": true})), None),
        (
            domain(json!({"name": "adult", "type": "CEL", "kind": "CONDITION", "mode": "READ"})),
            None,
        ),
        (ruled("migrationRules", transform("JSONATA", "UPGRADE")), None),
        (json!({"schema": "\"int\"", "ruleSet": null}), None),
    ];
    let (registry, poison) = (Registry::start(), shared().topic(1));
    let scene =
        Scene::with(cases.iter().map(|it| framed(registry.add_document("s", it.0.clone()))));
    let launch = registry.connector(&scene).args(["--stall-warning", "100ms"]);
    let mut connector = launch.start();
    connector.wait_log(&["stalled", "ENCRYPT", "--value-format base64"]);
    connector.stop();
    assert_eq!((scene.duraton.count(), scene.committed().unwrap_or(0)), (0, 0));

    let connector = launch.poison_to(&poison).run_to_end();
    assert_eq!(connector.lines(&["adult", "check records"]).len(), 1);
    assert_eq!(scene.duraton.offsets(), [6, 7, 8, 9, 10]);
    for (copy, words) in poison.read(0).iter().zip(cases.iter().filter_map(|it| it.1)) {
        let reason = copy.header_text("duraton.error").unwrap();
        assert!(reason.contains(words), "no {words:?} in {reason}");
    }
}

#[test]
fn the_log_warns_of_a_schema_once_for_all_topics() {
    let (registry, other) = (Registry::start(), shared().topic(1));
    let record = Record::new([0, 0, 0, 0, registry.add_document("s", ambiguous()) as u8, 0]);
    let scene = Scene::with([record.clone(), record.clone()]);
    other.produce([record]);
    let connector = registry.connector(&scene).args(["-t", &other.name]).run_to_end();
    assert_eq!((scene.duraton.count(), connector.lines(&["schema 1", "M.C"]).len()), (3, 1));
}

#[test]
fn check_tries_each_version_of_the_topics_subjects() {
    const PROBE: &str = "schemas";
    let (registry, scene) = (Registry::start(), healthy(Scene::new(1)));
    let subject = format!(":.staging:{}-value", scene.topic.name);
    let launch = || registry.connector(&scene);
    check(launch(), 0, &[(PROBE, "ok", &["no subject"])]);
    registry.add(&subject, json!("int"), &[]);
    registry.add(&format!("{}-key", scene.topic.name), json!({"type": "nothing"}), &[]);
    check(launch(), 0, &[(PROBE, "ok", &["1 version "])]);
    let by_pattern = (scene.bare_connector().args([
        "-G",
        "g",
        "--topic-pattern",
        &scene.topic.name,
    ]))
    .args(["--key-format", "auto", "--schema-registry", &registry.http.url()]);
    check(by_pattern, 1, &[(PROBE, "fail", &["-key", "cannot be used", "--key-format base64"])]);

    registry.add_document(&subject, encrypting());
    check(launch(), 1, &[(PROBE, "fail", &["version 2 of :.staging:", "ENCRYPT"])]);
    registry.add_document(&subject, ambiguous());
    check(launch(), 0, &[(PROBE, "warn", &["version 3", "M.C", "version 2", "ENCRYPT"])]);
    registry.intercept(|asked| asked.path.starts_with("/subjects").then(|| error(40301, "No")));
    check(launch(), 0, &[(PROBE, "warn", &["HTTP 403"])]);
}
