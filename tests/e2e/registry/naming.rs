//! How a record's schema is found: by context, by a header, and under the format `auto`.

use serde_json::{Value, json};

use super::fetching::record;
use super::stand_in::{Registry, framed, guid_header, reading};
use crate::support::*;

const VALUE_HEADER: &str = "__value_schema_id";

fn data(scene: &Scene) -> Vec<Value> {
    scene.duraton.accepted().iter().map(|sent| sent.json()["data"].take()).collect()
}

/// Its id is 2 in its context. The payload of [`framed`] gives `{"f0": {FIELD: 21}}`.
fn add_with_reference(registry: &Registry, context: &str, subject: &str, field: &str) {
    let leaf =
        json!({"type": "record", "name": "Leaf", "fields": [{"name": field, "type": "int"}]});
    registry.add(&format!("{context}leaf"), leaf, &[]);
    registry.add(&format!("{context}{subject}"), record("Top", &["Leaf"]), &["leaf"]);
}

#[test]
fn one_id_is_another_schema_in_each_context_and_so_are_its_references() {
    let (registry, scene, staged) =
        (Registry::start(), Scene::with([framed(2)]), shared().topic(1));
    add_with_reference(&registry, "", &format!("{}-value", scene.topic.name), "charged");
    add_with_reference(&registry, ":.staging:", &format!("{}-value", staged.name), "refunded");
    staged.produce([framed(2), Record::new([42]).header(VALUE_HEADER, guid_header(4))]);
    let launch = registry.connector(&scene).args(["-t", &staged.name, "--on-poison", "halt"]);
    launch.args(["--transform", ".value.f0 | keys[0]"]).run_to_end();
    let mut sent = data(&scene);
    sent.sort_by_key(Value::to_string);
    assert_eq!(sent, ["charged", "refunded", "refunded"]);
}

#[test]
fn a_url_can_name_the_context_of_subjects_that_are_named_after_records() {
    let (registry, scene) = (Registry::start(), Scene::with([framed(2)]));
    add_with_reference(&registry, "", "Top", "charged");
    add_with_reference(&registry, ":.staging:", "Top", "refunded");
    reading(&scene, &format!("{}/contexts/.staging", registry.http.url())).run_to_end();
    assert_eq!(data(&scene), [json!({"f0": {"refunded": 21}})]);
}

#[test]
fn replay_and_preview_ask_under_the_records_own_topic() {
    let (registry, scene, poison) = (Registry::start(), Scene::new(1), shared().topic(1));
    add_with_reference(&registry, "", &format!("{}-value", poison.name), "charged");
    add_with_reference(&registry, ":.staging:", &format!("{}-value", scene.topic.name), "refunded");
    scene.topic.produce([framed(2), Record::new([42]).header(VALUE_HEADER, guid_header(4))]);
    scene.duraton.answer(|_| Answer::status(422));
    registry.connector(&scene).poison_to(&poison).run_to_end();
    scene.duraton.accept_all();
    let run = |command: &[&str]| {
        let mut ran = registry.connector(&scene).args(command).start();
        ran.expect_exit(0);
        ran.stdout()
    };
    run(&["replay", "--poison-topic", &poison.name]);
    assert_eq!(data(&scene), [0, 1].map(|_| json!({"f0": {"refunded": 21}})));
    assert_eq!(run(&["preview", "--json", "--from", "earliest"]).matches("refunded").count(), 2);
}

#[test]
fn a_header_names_the_schema_before_the_framing_does() {
    let registry = Registry::start();
    registry.add("a", json!("int"), &[]);
    registry.add("b", json!({"type": "array", "items": "int"}), &[]);
    let proto = "syntax = 'proto3'; message A { int32 a = 1; } message B { int32 b = 1; }";
    registry.add_document("c", json!({"schemaType": "PROTOBUF", "schema": proto}));
    registry.add("d", json!({"type": "fixed", "name": "F", "size": 6}), &[]);
    let named = |value: &[u8], header: &[u8]| Record::new(value).header(VALUE_HEADER, header);
    let indexed = |indexes: &[u8]| [&guid_header(3), indexes].concat();
    let sound = [
        (named(&[42], &guid_header(1)), json!(21)),
        (named(&[42], &[0, 0, 0, 0, 1]), json!(21)),
        (named(&[2, 42, 0], &guid_header(1)).header(VALUE_HEADER, guid_header(2)), json!([21])),
        (framed(1).header(VALUE_HEADER, guid_header(4)), json!("AAAAAAEq")),
        (framed(1).null_header(VALUE_HEADER), json!(21)),
        (framed(1).header("__key_schema_id", guid_header(2)), json!(21)),
        (named(&[8, 7], &indexed(&[0])), json!({"a": 7})),
        (named(&[8, 7], &indexed(&[2, 2])), json!({"b": 7})),
        (named(&[], &indexed(&[0])), json!({})),
    ];
    let unsound = [
        (named(&[42], &[1, 2, 3]), "neither a schema's GUID nor its id"),
        (named(&[0, 8, 7], &indexed(&[])), "message indexes"),
        (named(&[2, 8, 7], &indexed(&[2])), "message indexes"),
        (named(&[42], &guid_header(255)), "has no schema 00000000-0000-0000-0000-0000000000ff"),
    ];
    for format in ["registry", "auto"] {
        let records = sound.iter().map(|it| &it.0).chain(unsound.iter().map(|it| &it.0));
        let tombstones = [Record::new([]), Record::tombstone().header(VALUE_HEADER, indexed(&[0]))];
        let (scene, poison) = (Scene::with(records.cloned().chain(tombstones)), shared().topic(1));
        (scene.connector().poison_to(&poison))
            .args(["--value-format", format, "--schema-registry", &registry.http.url()])
            .args(["--tombstones", "skip", "--stall-warning", "100ms"])
            .run_to_end();
        assert_eq!(data(&scene), sound.clone().map(|it| it.1));
        let copies = poison.read(0);
        assert_eq!(copies.len(), unsound.len());
        for (copy, (_, words)) in copies.iter().zip(&unsound) {
            let reason = copy.header_text("duraton.error").unwrap();
            assert!(reason.contains(words), "no {words:?} in {reason}");
        }
    }
}

#[test]
fn under_auto_a_framed_record_waits_for_a_registry_whatever_the_policy() {
    let (registry, poison) = (Registry::start(), shared().topic(1));
    let id = registry.add("a", json!("int"), &[]);
    let scene = Scene::with([
        Record::new("[1]").key("plain"),
        framed(id).key([4]).header("__key_schema_id", guid_header(1)),
        Record::new("[2]").key(framed(id).value.unwrap()),
    ]);
    let launch = scene.connector().args(["--value-format", "auto", "--key-format", "auto"]);
    let launch = launch.args(["--transform", "[.key, .value]", "--stall-warning", "100ms"]);
    for launch in [launch.clone(), launch.clone().poison_to(&poison)] {
        let mut connector = launch.start();
        connector.wait_log(&["stalled", "no schema registry is set", "--schema-registry"]);
        connector.stop();
        assert_eq!((scene.committed(), poison.end(0)), (Some(1), 0));
    }
    launch.args(["--schema-registry", &registry.http.url()]).run_to_end();
    assert_eq!(data(&scene), [json!(["plain", [1]]), json!([2, 21]), json!([21, [2]])]);
}
