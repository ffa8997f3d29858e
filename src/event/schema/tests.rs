//! The framing and JSON payloads, and the checks that the Avro and Protobuf tests share.

use rand::Rng;
use rand::rngs::StdRng;

use super::framing::unframe;
use super::*;

pub(super) const MAX_BYTES: usize = 1 << 16;

pub(super) fn source(kind: Kind, text: &str, references: &[(&str, &str)]) -> Source {
    let references = references.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    Source { kind, text: text.into(), references }
}

/// `expected` is the exact JSON, or a part of the reason, be it from compiling or from decoding.
#[track_caller]
pub(super) fn check(source: &Source, payload: &[u8], expected: Result<&str, &str>) {
    let decoded = Schema::compile(source).and_then(|schema| schema.decode(payload, MAX_BYTES));
    let holds = match (&decoded, expected) {
        (Ok(json), Ok(expected)) => json == expected,
        (Err(reason), Err(part)) => reason.contains(part),
        _ => false,
    };
    let start = &payload[..payload.len().min(40)];
    assert!(holds, "{:.300}\n{start:02x?}\ngave {decoded:?}\nnot {expected:?}", source.text);
}

pub(super) fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub(super) fn zigzag(value: i64) -> Vec<u8> {
    varint(((value << 1) ^ (value >> 63)).cast_unsigned())
}

pub(super) fn corrupt(bytes: &[u8], rng: &mut StdRng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(0..=bytes.len());
        let end = bytes.len().min(at + rng.random_range(1..4));
        let with = match rng.random_range(0..5) {
            0 => Vec::new(),
            1 => varint(rng.random::<u64>() >> rng.random_range(0..64)),
            2 => bytes[rng.random_range(0..=at)..end].iter().copied().take(24).collect(),
            3 => bytes[at..end].iter().map(|byte| byte ^ (1 << rng.random_range(0..8))).collect(),
            _ => (at..end).map(|_| rng.random()).collect(),
        };
        bytes.splice(at..end, with);
    }
    bytes
}

/// Whatever decodes must be JSON, in a buffer that never grew past the limit.
pub(super) fn decode_soundly(schema: &Schema, payload: &[u8]) -> Option<serde_json::Value> {
    const LIMIT: usize = 4096;
    let json = schema.decode(payload, LIMIT).ok()?;
    assert!(json.capacity() <= LIMIT, "{payload:02x?}");
    serde_json::from_str::<&RawValue>(&json).unwrap_or_else(|_| panic!("{payload:02x?}: {json}"));
    serde_json::from_str(&json).ok()
}

/// Returns how many of the damaged schemas still decoded the payload.
pub(super) fn corrupt_schemas(source: &Source, payload: &[u8], rng: &mut StdRng) -> usize {
    let damaged = (0..300).filter_map(|_| {
        let text = String::from_utf8_lossy(&corrupt(source.text.as_bytes(), rng)).into();
        Schema::compile(&Source { text, ..source.clone() }).ok()
    });
    damaged.filter_map(|schema| decode_soundly(&schema, payload)).count()
}

#[test]
fn the_framing_gives_the_id_or_says_what_the_bytes_look_like() {
    assert_eq!(unframe(b"\0\0\0\x01\x02ab"), Ok((258, &b"ab"[..])));
    assert_eq!(unframe(b"\0\xff\xff\xff\xff"), Ok((u32::MAX, &b""[..])));
    for (bytes, part) in [
        (&b""[..], "shorter"),
        (b"\0\0\0\0", "shorter"),
        (b"{\"a\":1}", "plain JSON"),
        (b"Obj\x01..", "container"),
        (b"\xc3\x01....", "single-object"),
        (b"\x03\x00....", "Glue"),
        (b"hello", "another byte"),
    ] {
        assert!(unframe(bytes).unwrap_err().contains(part), "{part}");
    }
}

#[test]
fn json_keeps_its_digits_and_is_not_validated() {
    let schema = source(Kind::Json, r#"{"type":"string"}"#, &[]);
    let digits = r#"{"b":1.10,"a":123456789012345678901234567890}"#;
    check(&schema, digits.as_bytes(), Ok(digits));
    check(&schema, b"\xEF\xBB\xBF 1\n", Ok("1"));
    check(&schema, b"{} x", Err("trailing"));
    check(&schema, b"", Err("EOF"));
    check(&schema, b"\"\xff\"", Err("UTF-8"));
    check(&schema, &vec![b'1'; MAX_BYTES + 1], Err("--max-record-bytes"));
}

#[test]
fn the_limit_counts_the_json_to_the_byte() {
    let schema = Schema::compile(&source(Kind::Avro, r#""string""#, &[])).unwrap();
    assert_eq!(schema.decode(b"\x02\x01", 8).as_deref(), Ok(r#""\u0001""#));
    assert!(schema.decode(b"\x02\x01", 7).unwrap_err().contains("over the 7 bytes"));
}
