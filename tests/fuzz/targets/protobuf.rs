//! The Protobuf walker and its message indexes, against `prost-reflect`.

use base64::prelude::{BASE64_STANDARD, Engine};
use duraton_kafka::event::schema::Kind;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use protox::file::File;
use serde_json::{Value, json};

use super::schemas::{compile, decode};
use super::setup::SECRET;
use crate::target::{Parsed, Target};

const SCHEMA: &str = r#"syntax = "proto3"; package t;
    import "google/protobuf/any.proto"; import "google/protobuf/duration.proto";
    import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
    message M {
        int32 small = 1; M child = 2; repeated sint64 list = 3; map<string, M> by_name = 4;
        oneof choice { string word = 5; M other = 6; }
        optional fixed32 maybe = 7; Colour colour = 8; google.protobuf.Any any = 9;
        google.protobuf.Timestamp at = 10; google.protobuf.Duration took = 11;
        google.protobuf.Value value = 12; repeated float floats = 13; bytes raw = 14;
        map<uint64, bool> flags = 15;
    }
    enum Colour { NONE = 0; RED = 1; }"#;

fn descriptor() -> MessageDescriptor {
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(File::from_source("m.proto", SCHEMA).unwrap().into()).unwrap();
    pool.get_message_by_name("t.M").unwrap()
}

/// Each starts with its message index.
pub fn payloads() -> Vec<Vec<u8>> {
    let samples = [
        json!({"small": -7, "child": {"word": SECRET}, "list": [1, -2, 300], "maybe": 0}),
        json!({"byName": {"a": {"small": 1}}, "other": {"colour": "RED"}, "flags": {"9": true}}),
        json!({"at": "2024-02-29T01:02:03.400Z", "took": "-1.000000001s", "floats": [0.1, "NaN"]}),
        json!({"value": {"k": [null, 1.5, "é\n", true, {}]}, "raw": "/+8="}),
        json!({"any": {"@type": "type.googleapis.com/t.M", "child": {"small": 1}}}),
    ];
    let descriptor = descriptor();
    let encoded = |sample| DynamicMessage::deserialize(descriptor.clone(), sample).unwrap();
    samples.map(|sample| [vec![0], encoded(sample).encode_to_vec()].concat()).into()
}

#[test]
fn messages() {
    let (ours, descriptor) = (compile(Kind::Protobuf, SCHEMA).unwrap(), descriptor());
    let words: [&[u8]; 8] = [
        b"\x08\x01",
        b"\x12\0",
        b"\x22\0",
        b"\x2a\0",
        b"\x32\x02\x08\x01",
        b"\x83\x01",
        b"\x84\x01",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    ];
    Target::new(4000, payloads()).words(words).run(|input| {
        let json = decode(&ours, input);
        if let [0, body @ ..] = input
            && let Ok(message) = DynamicMessage::decode(descriptor.clone(), body)
            && let Ok(theirs) = serde_json::to_string(&message)
        {
            let value = |text: &str| serde_json::from_str::<Value>(text).ok();
            match &json {
                Ok(json) => assert_eq!(value(json), value(&theirs)),
                // Its reader overlooks some damage, but what its writer makes is sound, bar times
                // that the format rules out.
                Err(why) => assert!(
                    message.encode_to_vec() != body
                        || ["Timestamp", "Duration"].iter().any(|word| why.contains(word)),
                    "{why}, where it is {theirs}"
                ),
            }
        }
        Parsed::of(json.is_ok())
    });
}

fn read_with(text: &str, payloads: &[Vec<u8>]) -> Parsed {
    let Ok(schema) = compile(Kind::Protobuf, text) else { return Parsed::Refused };
    payloads.iter().for_each(|payload| _ = decode(&schema, payload));
    assert!(schema.warning().is_none_or(|warning| !warning.is_empty()));
    Parsed::Accepted
}

#[test]
fn texts_with_options_and_editions() {
    let corpus = [
        "edition = '2024'; option features = { field_presence: IMPLICIT }; import option 'a';
        export message M { int32 a = 1 [(b) = { c: ['\\'', \"]\"] }, json_name = 'é']; reserved d; }",
        "message M { /* a */ optional int32 a_b = 1; optional M aB = 2 [(c) = -inf]; // d
        extensions 9 [e = 1]; message S { option (f) = 1; } }",
    ];
    let words = "option features json_name map_entry reserved [ ] { } < , ; = ' \" \\ /* */ // é";
    let payloads = payloads();
    Target::new(1500, corpus)
        .words(words.split(' '))
        .run_on_text(|text| read_with(text, &payloads));
}

#[test]
fn compiled_files() {
    let file = File::from_source("m.proto", SCHEMA).unwrap();
    let file = FileDescriptorProto { source_code_info: None, ..file.into() }.encode_to_vec();
    let words: [&[u8]; 4] =
        [b"\x62\x08editions\x70\xe8\x07", b"\x50\x01", b"\x28\x0a", b"\x48\x7f"];
    let payloads = payloads();
    Target::new(1000, [file])
        .words(words)
        .run(|input| read_with(&BASE64_STANDARD.encode(input), &payloads));
}
