//! Records in, request bodies out.

use super::*;
use crate::record::{Offset, Partition};
use ValueFormat::{Base64, Json, Text};

fn shape(value_format: ValueFormat) -> Shape {
    Shape {
        app: None,
        event_name: None,
        dedupe_prefix: String::new(),
        value_format,
        tombstones: Tombstones::Deliver,
        max_record_bytes: 1 << 20,
    }
}

fn outcome(shape: &Shape, value: Option<&[u8]>) -> Outcome {
    shape.event(&Record {
        partition: Partition::new("orders", 3),
        offset: Offset(41),
        timestamp: -1,
        key: Some(vec![0xFF, 0]),
        value: value.map(<[u8]>::to_vec),
    })
}

fn with_data(data: &str) -> Outcome {
    Outcome::Deliver(
        format!(r#"{{"name":"orders","data":{data},"dedupeId":"orders:3:41"}}"#).into(),
    )
}

#[test]
fn json_reaches_the_request_character_for_character() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let values = [
        "9007199254740993",
        "18446744073709551617",
        "[1.10,-0,1e999]",
        "null",
        "{}",
        r#""\ud800""#,
        r#"{"a":1,"a":2}"#,
        "{\n  \"a\": [1, 2]\n}",
        &deep,
    ];
    for value in values {
        assert!(outcome(&shape(Json), Some(value.as_bytes())) == with_data(value), "{value:.40}");
    }
}

#[test]
fn each_format_carries_its_value() {
    let cases: [(_, &[u8], _); 7] = [
        (Json, b"\xEF\xBB\xBF {\"a\":1}\n", r#"{"a":1}"#),
        (Text, b"\xEF\xBB\xBFhello", r#""hello""#),
        (Text, "é \"q\"\n\0".as_bytes(), r#""é \"q\"\n\u0000""#),
        (Text, b"", r#""""#),
        (Text, b"null", r#""null""#),
        (Base64, b"\xEF\xBB\xBF\xFF", r#""77u//w==""#),
        (Base64, b"", r#""""#),
    ];
    for (format, value, data) in cases {
        assert_eq!(outcome(&shape(format), Some(value)), with_data(data), "{format:?} {value:?}");
    }
}

#[test]
fn a_tombstone_has_no_data_or_is_skipped() {
    let bare = Outcome::Deliver(br#"{"name":"orders","dedupeId":"orders:3:41"}"#.into());
    let skipping = |format| Shape { tombstones: Tombstones::Skip, ..shape(format) };
    for (format, value) in [(Json, None), (Text, None), (Base64, None), (Json, Some(&b""[..]))] {
        assert_eq!(outcome(&shape(format), value), bare);
        assert_eq!(outcome(&skipping(format), value), Outcome::Skip);
    }
    assert_eq!(outcome(&skipping(Json), Some(b"null")), with_data("null"));
    assert_eq!(outcome(&skipping(Text), Some(b"")), with_data(r#""""#));
}

#[test]
fn settings_are_escaped_into_their_fields() {
    let shape = Shape {
        app: Some("shop".into()),
        event_name: Some("order \"placed\"".into()),
        dedupe_prefix: "eu\\".into(),
        ..shape(Json)
    };
    let body = r#"{"name":"order \"placed\"","app":"shop","data":1,"dedupeId":"eu\\orders:3:41"}"#;
    assert_eq!(outcome(&shape, Some(b"1")), Outcome::Deliver(body.into()));
}

#[test]
fn poison_names_the_way_out_and_quotes_nothing() {
    let cases: [(_, &[u8], _); 9] = [
        (Json, b"PRIVATE", "--value-format text"),
        (Json, b"{\"PRIVATE\":", "not JSON"),
        (Json, b"1,\"name\":\"PRIVATE\"", "not JSON"),
        (Json, b" \n", "not JSON"),
        (Json, b"\"PRIVATE\xFF\"", "--value-format base64"),
        (Json, b"\0\0\0\0\x07PRIVATE", "schema registry"),
        (Json, b"\0\0\0\0\x07{\"PRIVATE\":1}", "--value-format base64"),
        (Json, b"\x03\0PRIVATEPRIVATEPRIVATE", "Glue"),
        (Text, b"PRIVATE\xFF", "--value-format base64"),
    ];
    for (format, value, expected) in cases {
        let Outcome::Poison(reason) = outcome(&shape(format), Some(value)) else {
            panic!("{value:?} is not poison");
        };
        assert!(reason.contains(expected) && !reason.contains("PRIVATE"), "{reason}");
    }
}

#[test]
fn the_size_limit_is_inclusive() {
    for format in [Json, Text, Base64] {
        let shape = Shape { max_record_bytes: 4, ..shape(format) };
        assert!(matches!(outcome(&shape, Some(b"1234")), Outcome::Deliver(_)));
        let over = outcome(&shape, Some(b"12345"));
        assert!(matches!(over, Outcome::Poison(reason) if reason.contains("--max-record-bytes")));
    }
}
