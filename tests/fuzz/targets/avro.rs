//! The Avro walker, against the reader and the writer of `apache-avro`.

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use duraton_kafka::event::schema::Kind;
use serde_json::{Value, json};

use super::schemas::{compile, decode};
use crate::target::{Parsed, Target};

pub const PLAIN: &str = r#"{"type":"record","name":"R","fields":[
    {"name":"s","type":"string"}, {"name":"n","type":"long"}, {"name":"b","type":"boolean"},
    {"name":"list","type":{"type":"array","items":["null","int","bytes","float"]}},
    {"name":"map","type":{"type":"map","values":{"type":"enum","name":"E","symbols":["A","B"]}}},
    {"name":"f","type":{"type":"fixed","name":"F","size":2}}]}"#;

pub const LOGICAL: &str = r#"{"type":"record","name":"Tree","fields":[{"name":"of","type":
    {"type":"array","items":["null","Tree",{"type":"int","logicalType":"date"},
    {"type":"long","logicalType":"timestamp-micros"},
    {"type":"bytes","logicalType":"decimal","precision":9,"scale":2},
    {"type":"fixed","name":"D","size":12,"logicalType":"duration"},
    {"type":"array","items":{"type":"bytes","logicalType":"big-decimal"}}]}}]}"#;

const WORDS: [&[u8]; 7] = [
    b"\x01",
    b"\x02",
    b"\x80\0",
    b"\x02\x02",
    b"\xfe\xff\xff\xff\x0f",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

/// Three for [`PLAIN`], and then three for [`LOGICAL`].
pub fn payloads() -> Vec<Vec<u8>> {
    let all: [&[u8]; 6] = [
        b"\x12Zq8Xw3Vk7\xf1\x07\x01\x08\0\x02\x54\x04\x04ab\x06\xcd\xcc\xcc\x3d\0\x02\x02k\x02\0xy",
        b"\0\0\0\0\0\0\0",
        b"\x06\"\xc3\xa9\x02\0\x03\x06\x02\x01\0\x02\0\0\x04\x02a\0\x02b\x02\0\xff\xfe",
        b"\x08\x04\x8c\xb5\x02\x06\x80\x80\xf2\x81\x83\x89\x85\x06\x08\x04\x04\xe2\0\0",
        b"\x04\x02\x02\x02\0\0\x0a\x01\0\0\0\x02\0\0\0\xbc\x0b\0\0\0",
        b"\x02\x0c\x02\x06\x02\xf9\x02\0\0",
    ];
    all.map(Vec::from).into()
}

fn as_json(datum: &Datum) -> Value {
    match datum {
        Datum::Bytes(bytes) | Datum::Fixed(_, bytes) => json!(BASE64_STANDARD.encode(bytes)),
        Datum::Float(float) if float.is_finite() => {
            serde_json::from_str(&serde_json::to_string(float).unwrap()).unwrap()
        }
        Datum::Float(float) => json!(float.to_string().replace("inf", "Infinity")),
        Datum::Union(_, inner) => as_json(inner),
        Datum::Array(items) => items.iter().map(as_json).collect(),
        Datum::Map(entries) => entries.iter().map(|(key, item)| (key, as_json(item))).collect(),
        Datum::Record(fields) => fields.iter().map(|(name, item)| (name, as_json(item))).collect(),
        plain => plain.clone().try_into().unwrap(),
    }
}

#[test]
fn plain_types() {
    let ours = compile(Kind::Avro, PLAIN).unwrap();
    apache_avro::util::max_allocation_bytes(1 << 20);
    let schema = apache_avro::Schema::parse_str(PLAIN).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let writer = GenericDatumWriter::builder(&schema).build().unwrap();
    Target::new(5000, &payloads()[..3]).words(WORDS).run(|input| {
        let theirs = reader.read_value(&mut &*input);
        match decode(&ours, input) {
            Ok(json) => {
                let theirs = as_json(&theirs.expect("what we accept"));
                assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), theirs);
                Parsed::Accepted
            }
            // Its reader overlooks some damage, but what its writer makes is sound.
            Err(why) => {
                let written = theirs.and_then(|datum| writer.write_value_to_vec(datum));
                assert!(why.contains("bytes that") || written.ok().is_none_or(|w| w != input));
                Parsed::Refused
            }
        }
    });
}

#[test]
fn logical_and_recursive_types() {
    let ours = compile(Kind::Avro, LOGICAL).unwrap();
    let target = Target::new(5000, &payloads()[3..]).words(WORDS);
    target.run(|input| Parsed::of(decode(&ours, input).is_ok()));
}
