//! A registry's framing, and the texts of the schemas that it holds.

use duraton_kafka::event::schema::framing::{Frame, Side, is_framed, unframe};
use duraton_kafka::event::schema::{Kind, Schema, Source};
use duraton_kafka::record::Header;
use serde_json::value::RawValue;

use super::setup::SECRET;
use super::{avro, json, protobuf};
use crate::target::{Parsed, Target};

const MAX_BYTES: usize = 32 << 10;

pub fn compile(kind: Kind, text: &str) -> Result<Schema, String> {
    Schema::compile(&Source { kind, text: text.into(), references: Vec::new() })
}

/// Gives JSON within the limit, or a reason that holds nothing of the record.
pub fn decode(schema: &Schema, payload: &[u8]) -> Result<String, String> {
    let decoded = schema.decode(payload, MAX_BYTES);
    match &decoded {
        Ok(json) => {
            assert!(json.len() <= MAX_BYTES && serde_json::from_str::<&RawValue>(json).is_ok());
        }
        Err(why) => assert!(!why.contains(SECRET), "{why}"),
    }
    decoded
}

#[test]
fn framing() {
    let schema = compile(Kind::Json, "{}").unwrap();
    let corpus: [&[u8]; 4] = [
        b"\0\0\0\0\x07{\"a\":\"Zq8Xw3Vk7\"}",
        b"\0\xff\0\0\0\xef\xbb\xbf[1] ",
        b"Obj\x01",
        b"\x03\0",
    ];
    Target::new(4000, corpus).words(json::WORDS).run(|input| {
        let Ok((id, payload)) = unframe(input) else {
            assert!(input.len() < 5 || input[0] != 0);
            return Parsed::Refused;
        };
        assert_eq!([&[0], &id.to_be_bytes()[..], payload].concat(), input);
        let Ok(json) = decode(&schema, payload) else { return Parsed::Refused };
        assert!(payload.trim_ascii_end().ends_with(json.as_bytes()));
        Parsed::Accepted
    });
}

#[test]
fn schema_headers() {
    let corpus: [&[u8]; 3] = [
        b"\x01a-guid-of-16byte\x04\x02\x80\x01",
        b"\x01a-guid-of-16byte\0",
        b"\0\0\0\0\x07\x02\x02",
    ];
    Target::new(4000, corpus).run(|input| {
        let headers = || vec![Header { name: "__key_schema_id".into(), value: Some(input.into()) }];
        assert!(is_framed(Side::Key, b"", &headers) && !is_framed(Side::Value, b"", &headers));
        let Ok(frame) = Frame::read(Side::Key, b"data", headers()) else { return Parsed::Refused };
        assert_eq!(frame.payload, b"data");
        let Ok(indexed) = frame.protobuf() else { return Parsed::Refused };
        let indexes = indexed.strip_suffix(b"data").unwrap();
        assert!(!indexes.is_empty() && input.ends_with(indexes));
        Parsed::Accepted
    });
}

fn decodes_soundly(kind: Kind, text: &str, payloads: &[Vec<u8>]) -> Parsed {
    let Ok(schema) = compile(kind, text) else { return Parsed::Refused };
    payloads.iter().for_each(|payload| _ = decode(&schema, payload));
    Parsed::Accepted
}

#[test]
fn avro_texts() {
    let small = [
        r#"{"type":"fixed","name":"a.F","size":2,"logicalType":"decimal","precision":4,"scale":1}"#,
        r#"["null",{"type":"error","name":"E","namespace":"n","fields":[{"name":"e","type":"E"}]}]"#,
        r#"{"type":{"type":"map","values":{"type":"array","items":"null"}}}"#,
    ];
    let words = "null int long bytes string record enum fixed array map error name namespace type \
        fields symbols items size uuid duration decimal date . R Tree [] {} \"\"";
    let payloads = [avro::payloads(), vec![vec![2; 600], vec![0; 16], vec![1, 2]]].concat();
    Target::new(5000, small.into_iter().chain([avro::PLAIN, avro::LOGICAL]))
        .words(words.split(' '))
        .run_on_text(|text| decodes_soundly(Kind::Avro, text, &payloads));
}

#[test]
fn protobuf_texts() {
    let corpus = [
        "syntax = 'proto3'; package t; message M { int32 a = 1; M b = 2; repeated E c = 3;
        map<string, M> d = 4; oneof o { string e = 5; } enum E { Z = 0; } }",
        "message M { optional int64 a = 1 [default = 7]; repeated group G = 2 { required bool b = 1; }
        extensions 3 to 9; } extend M { repeated bytes x = 5; }",
        "package google.protobuf; message Value { optional Struct s = 2; }
        message Struct { map<string, Value> f = 1; }",
        "message M { repeated E m = 4; message E { option map_entry = true;
        optional string key = 1; optional M value = 2; } }",
    ];
    let words = "message enum group repeated optional map oneof extend import public reserved \
        double bytes M E Any Value ListValue Timestamp 1 2 536870911 . ; { }";
    let payloads = protobuf::payloads();
    Target::new(1500, corpus)
        .words(words.split(' '))
        .run_on_text(|text| decodes_soundly(Kind::Protobuf, text, &payloads));
}
