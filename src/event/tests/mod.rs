//! Records in, request bodies out.

mod expressions;
mod limits;

use super::*;
use crate::record::{Offset, Partition};
use ValueFormat::{Base64, Json, Registry, Text};

fn shape(value_format: ValueFormat) -> Shape {
    Shape {
        filters: Vec::new(),
        transforms: Vec::new(),
        app: None,
        event_name: None,
        dedupe_id: None,
        dedupe_prefix: String::new(),
        runner: None,
        target_app: None,
        session: None,
        tags: Vec::new(),
        value_format,
        key_format: Text,
        tombstones: Tombstones::Deliver,
        max_record_bytes: 1 << 20,
        hash_keys: HashKeys::default(),
        quote_payloads: false,
    }
}

fn expressions(role: &str, texts: &[&str]) -> Vec<Expression> {
    let compile = |(at, text)| Expression::compile(&format!("{role} {at}"), text).unwrap();
    (1..).zip(texts.iter().copied()).map(compile).collect()
}

fn filtering(filters: &[&str]) -> Shape {
    Shape { filters: expressions("filter", filters), ..shape(Json) }
}

fn transforming(transforms: &[&str]) -> Shape {
    Shape { transforms: expressions("transform", transforms), ..shape(Json) }
}

fn template(text: &str) -> Option<Template> {
    Some(Template::compile("a field", text).unwrap())
}

/// The key is not UTF-8, and the registry is down.
fn outcome(shape: &Shape, value: Option<&[u8]>) -> Outcome {
    let record = Record {
        mark: None,
        partition: Partition::new("orders", 3),
        offset: Offset(41),
        timestamp: -1,
        key: Some(vec![0xFF, 0]),
        value: value.map(<[u8]>::to_vec),
    };
    let header = |name: &[u8], value: Option<&[u8]>| Header {
        name: name.to_vec(),
        value: value.map(<[u8]>::to_vec),
    };
    let headers = || {
        let (one, two) = (header(b"a", Some(b"1")), header(b"a", Some(b"2")));
        vec![one, header(b"b", None), two, header(b"\xFE", Some(b"\xFF"))]
    };
    let decode = |_, _: &[u8]| Err(Outcome::Unavailable(Failure::default()));
    shape.event(
        &record,
        &Surroundings { headers: &headers, decode: &decode, before_heavy_work: &|| {} },
    )
}

/// The reason must have every one of `words`, and nothing of the record.
#[track_caller]
fn check_poison(shape: &Shape, value: &str, words: &[&str]) {
    match outcome(shape, Some(value.as_bytes())) {
        Outcome::Poison(reason) => assert!(
            words.iter().all(|word| reason.contains(word)) && !reason.contains("PRIVATE"),
            "{reason}"
        ),
        _ => panic!("{value:.80} is not poison under {shape:?}"),
    }
}

/// The characters of `data` once `transform` has run on `value`.
#[track_caller]
fn transformed(transform: &str, value: &str) -> String {
    match outcome(&transforming(&[transform]), Some(value.as_bytes())) {
        Outcome::Deliver(body) => {
            let body = String::from_utf8(body).unwrap();
            let data = body.strip_prefix(r#"{"name":"orders","data":"#).unwrap();
            data.strip_suffix(r#","dedupeId":"orders:3:41"}"#).unwrap().to_owned()
        }
        other => panic!("{transform}: {other:?}"),
    }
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
        assert_eq!(outcome(&skipping(format), value), Outcome::Skip(Dropped::Tombstone));
    }
    assert_eq!(outcome(&skipping(Json), Some(b"null")), with_data("null"));
    assert_eq!(outcome(&skipping(Text), Some(b"")), with_data(r#""""#));
}

#[test]
fn settings_are_escaped_into_their_fields() {
    let shape = Shape {
        app: Some("shop".into()),
        event_name: template("order \"placed\""),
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
        (Json, b"\0\0\0\0\x07{\"PRIVATE\":1}", "--value-format registry"),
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
