//! Each format's mapping and limits by table, and Avro and Protobuf against `apache-avro` and
//! `prost-reflect`.

use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use protox::file::File;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::framing::unframe;
use super::*;

const MAX_BYTES: usize = 1 << 16;

fn source(kind: Kind, text: &str, references: &[(&str, &str)]) -> Source {
    let references = references.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    Source { kind, text: text.into(), references }
}

/// `expected` is the exact JSON, or a part of the reason, be it from compiling or from decoding.
#[track_caller]
fn check(source: &Source, payload: &[u8], expected: Result<&str, &str>) {
    let decoded = Schema::compile(source).and_then(|schema| schema.decode(payload, MAX_BYTES));
    let holds = match (&decoded, expected) {
        (Ok(json), Ok(expected)) => json == expected,
        (Err(reason), Err(part)) => reason.contains(part),
        _ => false,
    };
    let start = &payload[..payload.len().min(40)];
    assert!(holds, "{:.300}\n{start:02x?}\ngave {decoded:?}\nnot {expected:?}", source.text);
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn zigzag(value: i64) -> Vec<u8> {
    varint(((value << 1) ^ (value >> 63)).cast_unsigned())
}

fn corrupt(bytes: &[u8], rng: &mut StdRng) -> Vec<u8> {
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
fn decode_soundly(schema: &Schema, payload: &[u8]) -> Option<serde_json::Value> {
    const LIMIT: usize = 4096;
    let json = schema.decode(payload, LIMIT).ok()?;
    assert!(json.capacity() <= LIMIT, "{payload:02x?}");
    serde_json::from_str::<&RawValue>(&json).unwrap_or_else(|_| panic!("{payload:02x?}: {json}"));
    serde_json::from_str(&json).ok()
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

#[track_caller]
fn check_avro(schema: impl ToString, payload: &[u8], expected: Result<&str, &str>) {
    check(&source(Kind::Avro, &schema.to_string(), &[]), payload, expected);
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&zigzag(bytes.len() as i64), bytes].concat()
}

/// In a union, so that `bytes` is not the whole schema.
#[track_caller]
fn check_bytes(schema: Value, bytes: &[u8], expected: Result<&str, &str>) {
    check_avro(json!([schema, "null"]), &[vec![0], with_length(bytes)].concat(), expected);
}

#[test]
fn plain_avro_types_map_to_json() {
    let ints = json!({"type": "array", "items": "int"});
    let record = json!({"type": "record", "name": "R", "fields": [
        {"name": "z", "type": ["null", "string"]}, {"name": "a", "type": "boolean"}]});
    check_avro(json!("long"), &zigzag(i64::MIN), Ok("-9223372036854775808"));
    check_avro(json!("float"), &0.1_f32.to_le_bytes(), Ok("0.1"));
    check_avro(json!("float"), &f32::NAN.to_le_bytes(), Ok(r#""NaN""#));
    check_avro(json!("double"), &f64::INFINITY.to_le_bytes(), Ok(r#""Infinity""#));
    check_avro(json!("double"), &f64::NEG_INFINITY.to_le_bytes(), Ok(r#""-Infinity""#));
    check_avro(json!("bytes"), b"\x02a", Ok(r#""AmE=""#));
    check_avro(json!({"type": "bytes"}), b"", Ok(r#""""#));
    check_avro(&record, b"\x02\x02\"\x01", Ok(r#"{"z":"\"","a":true}"#));
    check_avro(&record, b"\0\0", Ok(r#"{"z":null,"a":false}"#));
    check_avro(&ints, b"\x03\x04\x02\x04\x02\x06\0", Ok("[1,2,3]"));
}

#[test]
fn dates_and_times_are_iso_8601_or_else_their_number() {
    for (base, logical, count, expected) in [
        ("int", "date", 19_782, r#""2024-02-29""#),
        ("int", "date", -719_162, r#""0001-01-01""#),
        ("int", "date", -719_163, "-719163"),
        ("int", "date", 2_932_896, r#""9999-12-31""#),
        ("int", "date", 2_932_897, "2932897"),
        ("int", "time-millis", 0, r#""00:00:00.000""#),
        ("int", "time-millis", 86_400_000, "86400000"),
        ("long", "time-micros", 86_399_999_999, r#""23:59:59.999999""#),
        ("long", "time-micros", -1, "-1"),
        ("long", "timestamp-millis", -1, r#""1969-12-31T23:59:59.999Z""#),
        ("long", "timestamp-millis", 253_402_300_799_999, r#""9999-12-31T23:59:59.999Z""#),
        ("long", "timestamp-millis", i64::MIN, "-9223372036854775808"),
        ("long", "timestamp-micros", 1_700_000_000_000_000, r#""2023-11-14T22:13:20.000000Z""#),
        ("long", "timestamp-nanos", i64::MAX, r#""2262-04-11T23:47:16.854775807Z""#),
        ("long", "local-timestamp-millis", 1, r#""1970-01-01T00:00:00.001""#),
        ("long", "local-timestamp-micros", 1, r#""1970-01-01T00:00:00.000001""#),
        ("long", "local-timestamp-nanos", 1, r#""1970-01-01T00:00:00.000000001""#),
        ("long", "date", 1, "1"),
        ("int", "unheard-of", 1, "1"),
    ] {
        check_avro(json!({"type": base, "logicalType": logical}), &zigzag(count), Ok(expected));
    }
}

#[test]
fn decimals_are_exact_and_bounded() {
    let decimal = |precision: u64, scale: u64| {
        json!({"type": "bytes", "logicalType": "decimal",
            "precision": precision, "scale": scale})
    };
    check_bytes(decimal(9, 2), &1250_i16.to_be_bytes(), Ok("12.50"));
    check_bytes(decimal(9, 3), &[0xFB], Ok("-0.005"));
    check_bytes(decimal(9, 2), &[], Ok("0.00"));
    let least = "-170141183460469231731687303715884105728";
    check_bytes(decimal(39, 0), &i128::MIN.to_be_bytes(), Ok(least));
    check_bytes(decimal(1 << 40, 1 << 40), &[7], Ok("7e-1099511627776"));
    check_bytes(decimal(1 << 40, 0), &[1; 1025], Err("longer than 1024"));
    check_bytes(decimal(1, 2), &[7], Ok(r#""Bw==""#));
    check_avro(decimal(9, 2), &1250_i16.to_be_bytes(), Ok("12.50"));
    for (scale, expected) in [(1, "-0.7"), (-3, "-7e3"), (i64::MIN, "-7e9223372036854775808")] {
        let big = json!({"type": "bytes", "logicalType": "big-decimal"});
        check_bytes(big, &[with_length(&[0xF9]), zigzag(scale)].concat(), Ok(expected));
    }
}

#[test]
fn a_fixed_keeps_its_logical_type_wherever_it_is_named() {
    let uuid = 0x0012_3456_789a_bcde_f012_3456_789a_bcde_u128.to_be_bytes();
    for (logical, bytes, expected) in [
        ("uuid", &uuid[..], r#""00123456-789a-bcde-f012-3456789abcde""#),
        ("duration", &[1, 0, 0, 0, 2, 0, 0, 0, 0xBC, 0x0B, 0, 0], r#""P1M2DT3.004S""#),
        ("decimal", &[0xFF, 0xFF], "-0.1"),
        ("uuid", b"a", r#""YQ==""#),
        ("duration", b"a", r#""YQ==""#),
    ] {
        let fixed = json!({"type": "fixed", "name": "F", "size": bytes.len(),
            "logicalType": logical, "precision": 4, "scale": 1});
        let schema = json!({"type": "record", "name": "R", "fields": [
            {"name": "a", "type": fixed}, {"name": "b", "type": "F"}]});
        check_avro(schema, &bytes.repeat(2), Ok(&format!(r#"{{"a":{expected},"b":{expected}}}"#)));
    }
}

#[test]
fn references_are_found_by_name_even_inside_each_other() {
    let references = [
        (
            "a.A",
            r#"{"type":"record","name":"A","namespace":"a","fields":[
            {"name":"e","type":{"type":"enum","name":"E","symbols":["X","Y"]}}]}"#,
        ),
        ("b.B", r#"{"type":"record","name":"b.B","fields":[{"name":"e","type":"a.E"}]}"#),
    ];
    let check = |text, payload, expected| {
        check(&source(Kind::Avro, text, &references), payload, expected);
    };
    check(r#"["a.A","b.B"]"#, b"\x02\x02", Ok(r#"{"e":"Y"}"#));
    check(r#""a.A""#, b"\0", Ok(r#"{"e":"X"}"#));
    check(r#""a.C""#, b"", Err("a.C"));
}

#[test]
fn schemas_that_java_accepts_are_read() {
    let schema = json!({"type": "error", "name": "Größe", "namespace": "my-db.1", "logicalType": "date",
        "fields": [{"name": "é", "type": "int", "default": "wrong", "doc": 1, "aliases": 2}]});
    check_avro(schema, b"\x02", Ok(r#"{"é":1}"#));
}

#[test]
fn bad_avro_bytes_are_refused_before_they_cost_anything() {
    let array = |items: Value| json!({"type": "array", "items": items});
    let empty = json!({"type": "record", "name": "R", "fields": []});
    let endless = json!({"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]});
    for (schema, payload, reason) in [
        (json!("int"), vec![], "ends in the middle"),
        (json!("int"), vec![0, 0], "1 of its 2 bytes unread"),
        (json!("int"), zigzag(1 << 31), "32 bits"),
        (json!("long"), vec![0xFF; 11], "64 bits"),
        (json!("boolean"), vec![2], "neither"),
        (json!("string"), zigzag(i64::MAX), "ends in the middle"),
        (json!("string"), zigzag(-1), "negative"),
        (json!("string"), vec![2, 0xFF], "UTF-8"),
        (json!(["null", "int"]), zigzag(2), "outside a union of 2"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"]}), zigzag(-1), "outside an enum"),
        (json!({"type": "fixed", "name": "F", "size": 1_u64 << 60}), vec![0], "ends in the middle"),
        (array(json!("int")), b"\x01\x04\x02\0".to_vec(), "size that it states"),
        (array(json!("null")), zigzag(i64::MAX), "--max-record-bytes"),
        (array(empty), [zigzag(i64::MIN), vec![0]].concat(), "--max-record-bytes"),
        (endless, vec![], "128 levels"),
    ] {
        check_avro(schema, &payload, Err(reason));
    }
}

#[test]
fn a_recursive_schema_nests_up_to_the_limit() {
    let list =
        json!({"type": "record", "name": "L", "fields": [{"name": "n", "type": ["null", "L"]}]});
    let payload = |levels: usize| [vec![2; levels - 1], vec![0]].concat();
    let json = format!("{}null{}", r#"{"n":"#.repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
    check_avro(&list, &payload(MAX_DEPTH), Ok(&json));
    check_avro(&list, &payload(MAX_DEPTH + 1), Err("128 levels"));
}

#[test]
fn a_hostile_avro_schema_is_an_error() {
    let arrays =
        |n| format!(r#"{}"int"{}"#, r#"{"type":"array","items":"#.repeat(n), "}".repeat(n));
    check_avro(arrays(127), b"\0", Ok("[]"));
    check_avro(arrays(100_000), b"\0", Err("recursion limit"));
    check_avro(json!({"type": "fixed", "name": "n".repeat(513), "size": 1}), b"", Err("512 bytes"));
    check_avro(json!([["int"], "null"]), b"", Err("schema cannot be used"));
}

/// A schema, a value for the crate to encode, and the JSON that it must come back as.
fn sample(rng: &mut StdRng, depth: u32) -> (Value, Datum, Value) {
    let name = format!("N{}", rng.random::<u64>());
    let long = rng.random::<i64>() >> rng.random_range(0..64);
    let count = rng.random_range(0..5);
    let kinds = match depth {
        0 => 8..12,
        1..4 => 0..12,
        _ => 0..8,
    };
    match rng.random_range(kinds) {
        0 => (json!("boolean"), Datum::Boolean(long < 0), json!(long < 0)),
        1 => (json!("int"), Datum::Int(long as i32), json!(long as i32)),
        2 => (json!("long"), Datum::Long(long), json!(long)),
        3 => {
            let eighths = f64::from(long as i32) / 8.0;
            (json!("double"), Datum::Double(eighths), json!(eighths))
        }
        4 => {
            let letters = ['a', '"', '\\', '\n', '\0', 'é', '🦀', '[', '{'];
            let text: String = (0..count * 9).map(|_| letters[rng.random_range(0..9)]).collect();
            (json!("string"), Datum::String(text.clone()), json!(text))
        }
        kind @ (5 | 6) => {
            let bytes = long.to_le_bytes()[..count].to_vec();
            let expected = json!(BASE64_STANDARD.encode(&bytes));
            let fixed = json!({"type": "fixed", "name": name, "size": count});
            match kind {
                5 => (json!("bytes"), Datum::Bytes(bytes), expected),
                _ => (fixed, Datum::Fixed(count, bytes), expected),
            }
        }
        7 => {
            let symbols = ["A", "B", "C", "D", "E"];
            let schema = json!({"type": "enum", "name": name, "symbols": symbols});
            (schema, Datum::Enum(count as u32, symbols[count].into()), json!(symbols[count]))
        }
        8 => match sample(rng, depth + 1) {
            union @ (Value::Array(_), ..) => union,
            (schema, ..) if count == 0 => {
                (json!(["null", schema]), Datum::Union(0, Datum::Null.into()), Value::Null)
            }
            (schema, datum, json) => (json!(["null", schema]), Datum::Union(1, datum.into()), json),
        },
        9 => {
            let (items, datum, json) = sample(rng, depth + 1);
            let schema = json!({"type": "array", "items": items});
            (schema, Datum::Array(vec![datum; count]), vec![json; count].into())
        }
        10 => {
            let (values, datum, json) = sample(rng, depth + 1);
            let keys = || (0..count).map(|key| format!("\"{key}"));
            let datum = Datum::Map(keys().map(|key| (key, datum.clone())).collect());
            let json = keys().map(|key| (key, json.clone())).collect();
            (json!({"type": "map", "values": values}), datum, json)
        }
        _ => {
            let (mut fields, mut data, mut object) = (Vec::new(), Vec::new(), json!({}));
            for field in (0..count).map(|index| format!("f{index}")) {
                let (schema, datum, json) = sample(rng, depth + 1);
                fields.push(json!({"name": field, "type": schema}));
                object[&field] = json;
                data.push((field, datum));
            }
            (json!({"type": "record", "name": name, "fields": fields}), Datum::Record(data), object)
        }
    }
}

#[test]
fn what_apache_avro_encodes_comes_back_and_no_damage_to_it_panics() {
    for seed in 0..400 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (text, datum, expected) = sample(&mut rng, 0);
        let source = source(Kind::Avro, &text.to_string(), &[]);
        let ours = Schema::compile(&source).unwrap();
        let theirs = apache_avro::Schema::parse(text).unwrap();
        let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
        let payload = writer.write_value_to_vec(datum).unwrap();

        let decoded = ours.decode(&payload, MAX_BYTES).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&decoded).unwrap(), expected, "seed {seed}");
        for end in 0..payload.len().min(40) {
            assert!(ours.decode(&payload[..end], MAX_BYTES).is_err(), "seed {seed}");
        }
        for _ in 0..30 {
            decode_soundly(&ours, &corrupt(&payload, &mut rng));
        }
    }
}

const EVERYTHING: &str = r#"syntax = "proto3"; package t;
    import "google/protobuf/any.proto"; import "google/protobuf/duration.proto";
    import "google/protobuf/field_mask.proto"; import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    message M {
        int32 small_one = 1; M child = 2; repeated sint32 list = 3; map<string, int32> by_name = 4;
        oneof choice { string word = 5; M other = 6; }
        optional int32 maybe = 7; Colour colour = 8; google.protobuf.Any any = 9;
        google.protobuf.Timestamp at = 10; google.protobuf.Duration took = 11;
        google.protobuf.Value value = 12; repeated M children = 13; map<sint64, M> by_id = 14;
        google.protobuf.DoubleValue wrapped = 15; google.protobuf.FieldMask mask = 16;
        int64 a = 17; uint64 b = 18; uint32 c = 19; fixed32 d = 20; fixed64 e = 21;
        sfixed32 f = 22; sfixed64 g = 23; repeated float h = 24; double i = 25; bool j = 26;
        bytes k = 27 [json_name = "K"]; map<bool, Colour> l = 28; repeated string m = 29;
    }
    enum Colour { option allow_alias = true; NONE = 0; RED = 1; CRIMSON = 1; }"#;

/// `body` is the file's first message, without indexes.
#[track_caller]
fn check_protobuf(text: &str, body: &[u8], expected: Result<&str, &str>) {
    check(&source(Kind::Protobuf, text, &[]), &[&[0], body].concat(), expected);
}

fn sized(number: u64, body: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(body.len() as u64), body].concat()
}

fn int(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value.cast_unsigned())].concat()
}

fn any(name: &str, body: &[u8]) -> Vec<u8> {
    [sized(1, format!("x/{name}").as_bytes()), sized(2, body)].concat()
}

#[test]
fn fields_follow_the_wire_formats_rules_in_a_fixed_order() {
    let entry = |key: &[u8], value| sized(4, &[sized(1, key), int(2, value)].concat());
    for (fields, expected) in [
        (vec![], "{}"),
        (vec![int(7, 0), int(1, 5), int(1, 0), sized(3, b""), int(99, 1)], r#"{"maybe":0}"#),
        (vec![int(3, 1), int(1, -1), sized(3, &[2, 4])], r#"{"smallOne":-1,"list":[-1,1,2]}"#),
        (
            vec![sized(2, &int(8, 1)), sized(2, &int(1, 1))],
            r#"{"child":{"smallOne":1,"colour":"RED"}}"#,
        ),
        (
            vec![sized(6, &int(1, 1)), sized(5, b"w"), sized(6, &int(8, 9))],
            r#"{"other":{"colour":9}}"#,
        ),
        (vec![sized(6, b""), sized(5, b"")], r#"{"word":""}"#),
        (
            vec![entry(b"b", 1), entry(b"a", 2), sized(4, b""), entry(b"b", 3)],
            r#"{"byName":{"":0,"a":2,"b":3}}"#,
        ),
        (vec![sized(14, &int(1, 20)), sized(14, &int(1, 4))], r#"{"byId":{"2":{},"10":{}}}"#),
    ] {
        check_protobuf(EVERYTHING, &fields.concat(), Ok(expected));
    }
}

#[test]
fn well_known_types_have_their_own_forms() {
    let time = |number, seconds, nanos| sized(number, &[int(1, seconds), int(2, nanos)].concat());
    for (body, expected) in [
        (time(10, 0, 0), Ok(r#"{"at":"1970-01-01T00:00:00Z"}"#)),
        (time(10, 253_402_300_799, 1000), Ok(r#"{"at":"9999-12-31T23:59:59.000001Z"}"#)),
        (time(10, i64::MAX, 0), Err("Timestamp")),
        (time(10, 0, -1), Err("Timestamp")),
        (time(11, 0, -500_000_000), Ok(r#"{"took":"-0.500s"}"#)),
        (time(11, 1, -1), Err("Duration")),
        (sized(12, b""), Ok(r#"{"value":null}"#)),
        (sized(15, b""), Ok(r#"{"wrapped":0.0}"#)),
        (sized(15, &[&[9], &f64::NAN.to_le_bytes()[..]].concat()), Ok(r#"{"wrapped":"NaN"}"#)),
        (sized(9, b""), Ok(r#"{"any":{}}"#)),
        (sized(9, &any("u.U", b"a")), Ok(r#"{"any":{"@type":"x/u.U","value":"YQ=="}}"#)),
        (
            sized(9, &any("google.protobuf.Empty", b"")),
            Ok(r#"{"any":{"@type":"x/google.protobuf.Empty"}}"#),
        ),
    ] {
        check_protobuf(EVERYTHING, &body, expected);
    }
}

#[test]
fn proto2_has_presence_groups_and_extensions() {
    let text = "package p; message M { required int32 a = 1 [default = 7];
        repeated group G = 2 { optional bool b = 1; } extensions 10 to 20; }
        extend M { optional string note = 10; }";
    let body = [sized(10, b"n"), int(1, 0), vec![0x13, 8, 1, 0x14]].concat();
    check_protobuf(text, &body, Ok(r#"{"a":0,"g":[{"b":true}],"[p.note]":"n"}"#));
    check_protobuf(text, b"", Ok("{}"));
}

#[test]
fn the_indexes_pick_the_message() {
    let text = "syntax = 'proto3'; message A { int32 a = 1; }
        message B { int32 b = 1; map<int32, int32> m = 2; message C { int32 c = 1; } }
        message J { repeated MEntry m = 2;
            message MEntry { option map_entry = true; string key = 1; string value = 2; }
            message K { int32 k = 1; } }";
    let schema = source(Kind::Protobuf, text, &[]);
    let check = |indexes: &[i64], body: &[u8], expected| {
        let indexes: Vec<u8> = indexes.iter().flat_map(|&index| zigzag(index)).collect();
        check(&schema, &[&indexes, body].concat(), expected);
    };
    for (indexes, expected) in [
        (&[0][..], Ok(r#"{"a":1}"#)),
        (&[1, 0], Ok(r#"{"a":1}"#)),
        (&[1, 1], Ok(r#"{"b":1}"#)),
        (&[2, 1, 0], Ok(r#"{"c":1}"#)),
        (&[2, 1, 1], Ok(r#"{"c":1}"#)),
        (&[2, 2, 1], Ok(r#"{"k":1}"#)),
        (&[1, 3], Err("indexes")),
        (&[1, -1], Err("indexes")),
        (&[-1], Err("indexes")),
        (&[i64::MAX, 0], Err("indexes")),
    ] {
        check(indexes, &int(1, 1), expected);
    }
    check(&[1, 2], &sized(2, &sized(1, b"k")), Ok(r#"{"m":{"k":""}}"#));
    check(&[], b"", Err("ends in the middle"));
}

#[test]
fn only_a_schema_that_can_be_misread_has_a_warning() {
    let (map, clash) = ("map<int32, int32> m = 9;", "optional bool a_b = 1; optional bool aB = 2;");
    let reference = format!("message Clash {{ {clash} }}");
    for (members, part) in [
        (format!("{map} message C {{}} message D {{}}"), Some("M.C from a client")),
        (format!("message N {{ {map} message C {{}} message D {{}} }}"), Some("read as M.N.D")),
        ("optional group G = 1 {} message C {}".into(), Some("M.G from a client")),
        (format!("{map} message C {{}}"), None),
        (format!("message C {{}} message D {{}} {map}"), None),
        (clash.into(), Some(r#"fields of M have the JSON name "aB""#)),
        ("optional M m = 1; repeated Clash c = 2;".into(), Some("fields of Clash")),
    ] {
        let text = format!("import 'r.proto'; message M {{ {members} }}");
        let schema = Schema::compile(&source(Kind::Protobuf, &text, &[("r.proto", &reference)]));
        match (schema.unwrap().warning(), part) {
            (Some(warning), Some(part)) => assert!(warning.contains(part), "{warning}"),
            (warning, part) => assert_eq!(warning.as_deref(), part, "{text}"),
        }
    }
}

#[test]
fn imports_come_from_references_or_are_built_in() {
    let references = [
        ("c.proto", "syntax = 'proto3'; package c; message C { int32 n = 1; }"),
        ("dir/b.proto", "import public 'c.proto';"),
        ("loop.proto", "import 'loop.proto';"),
    ];
    let check = |text: &str, expected| {
        let payload = [vec![0], sized(1, &int(1, 1))].concat();
        check(&source(Kind::Protobuf, text, &references), &payload, expected);
    };
    check("import 'dir/b.proto'; message M { optional c.C c = 1; }", Ok(r#"{"c":{"n":1}}"#));
    check("import 'loop.proto';", Err("cycle"));
    check("import 'Cargo.toml';", Err("not among its references"));

    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval \
        latlng localized_text money month phone_number postal_address quaternion timeofday";
    let imports = google.split(' ').map(|file| format!("import 'google/type/{file}.proto';"));
    let text = imports.collect::<String>()
        + "import 'confluent/meta.proto'; import 'confluent/type/decimal.proto';
        message M { optional google.type.Date d = 1; optional confluent.type.Decimal price = 2
            [(confluent.field_meta) = { params: [{ key: 'scale', value: '2' }] }]; }";
    check(&text, Ok(r#"{"d":{"year":1}}"#));
}

#[test]
fn bad_protobuf_bytes_are_refused_before_they_cost_anything() {
    for (body, reason) in [
        (vec![8], "ends in the middle"),
        ([vec![0x12], varint(u64::MAX)].concat(), "ends in the middle"),
        (vec![0, 0], "field number"),
        (vec![0x0F], "wire type"),
        (vec![0x0B, 0x14], "wire type"),
        (sized(1, b""), "not encoded as its type"),
        (sized(5, b"\xff"), "UTF-8"),
        (sized(24, b"abc"), "ends in the middle"),
        (sized(13, b"").repeat(MAX_BYTES / 2), "--max-record-bytes"),
        (vec![0x0B; 50_000], "128 levels"),
    ] {
        check_protobuf(EVERYTHING, &body, Err(reason));
    }
}

#[test]
fn every_way_to_nest_stops_at_the_limit() {
    let nest = |levels, wrap: fn(&[u8]) -> Vec<u8>| (0..levels).fold(vec![], |body, _| wrap(&body));
    let json = format!("{}{{{}", r#"{"child":"#.repeat(MAX_DEPTH - 1), "}".repeat(MAX_DEPTH));
    check_protobuf(EVERYTHING, &nest(MAX_DEPTH - 1, |body| sized(2, body)), Ok(&json));
    for body in [
        nest(MAX_DEPTH, |body| sized(2, body)),
        nest(500, |body| sized(9, &any("t.M", body))),
        sized(9, &nest(500, |body| any("google.protobuf.Any", body))),
        sized(12, &nest(500, |body| sized(6, &sized(1, body)))),
        sized(12, &nest(500, |body| sized(5, &sized(1, &sized(2, body))))),
    ] {
        check_protobuf(EVERYTHING, &body, Err("128 levels"));
    }
    for name in ["Value", "Struct"] {
        let text = format!("package google.protobuf; message {name} {{ optional {name} v = 1; }}");
        check_protobuf(&text, &nest(500, |body| sized(1, body)), Err("other fields"));
    }
}

#[test]
fn a_hostile_protobuf_schema_is_an_error_or_harmless() {
    let deep = |open: &str, close: &str| open.repeat(20_000) + &close.repeat(20_000);
    let option = |option: String| {
        format!(
            "import 'google/protobuf/descriptor.proto'; message M {{ optional M m = 1; {option}; }}
            extend google.protobuf.MessageOptions {{ optional M o = 5000; }}"
        )
    };
    let refused = Err("schema cannot be used");
    check_protobuf(&deep("message M {", "}"), b"", refused);
    check_protobuf(
        &format!("message M {{ {} }}", deep("optional group G = 1 {", "}")),
        b"",
        refused,
    );
    check_protobuf(&format!("package {};", "p".repeat(513)), b"", Err("512 bytes"));
    check_protobuf(&option(format!("option (o) = {{ {} }}", deep("m {", "}"))), b"", Ok("{}"));
    check_protobuf(&option(format!("option (o){} = {{}}", deep(".m", ""))), b"", Ok("{}"));
    check_protobuf("message M {\n  int32 = }", b"", Err(":2:"));
    check_protobuf(&"option (o) = { ".repeat(20_000), b"", refused);
    check_protobuf(&"reserved { ".repeat(20_000), b"", refused);
    check_protobuf(
        "message M { optional int32 a = 1; optional int32 b = 1; }",
        b"",
        Err("the number 1"),
    );
    check_protobuf("message M {} enum M { A = 0; }", b"", Err("defined twice"));
}

#[test]
fn the_json_is_that_of_prost_reflect_even_after_damage() {
    let source = source(Kind::Protobuf, EVERYTHING, &[]);
    let ours = Schema::compile(&source).unwrap();
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(File::from_source("m.proto", EVERYTHING).unwrap().into())
        .unwrap();
    let message = pool.get_message_by_name("t.M").unwrap();
    let url = |name| format!("type.googleapis.com/{name}");
    let samples = [
        json!({"smallOne": -7, "child": {"word": "é\"\n"}, "list": [1, -2, 300], "maybe": 0,
            "byName": {"a": 1}, "other": {}, "children": [{}, {"j": true}], "m": ["", "x"]}),
        json!({"a": "-9223372036854775808", "b": "18446744073709551615", "c": 4_294_967_295_u32,
            "d": 1, "e": "2", "f": -3, "g": "-4", "h": [0.1, "NaN"], "i": 1.5, "K": "/+8="}),
        json!({"at": "2024-02-29T01:02:03.400Z", "took": "-1.000000001s", "wrapped": 2.5,
            "mask": "aB.c,d", "byId": {"-1": {"maybe": 1}}, "l": {"true": "NONE"}}),
        json!({"value": {"k": [null, 1.5, "s", true, {}]}, "any": {"@type": url("t.M"),
            "any": {"@type": url("google.protobuf.Int64Value"), "value": "1"}}}),
    ];
    let mut rng = StdRng::seed_from_u64(1);
    let mut compared = 0;
    for sample in samples {
        let body = DynamicMessage::deserialize(message.clone(), &sample).unwrap().encode_to_vec();
        let framed = |body: &[u8]| [&[0], body].concat();
        assert_eq!(decode_soundly(&ours, &framed(&body)), Some(sample));
        for _ in 0..3000 {
            let body = corrupt(&body, &mut rng);
            let theirs = DynamicMessage::decode(message.clone(), &body[..]).ok();
            let theirs = theirs.and_then(|message| serde_json::to_string(&message).ok());
            if let (Some(ours), Some(theirs)) = (decode_soundly(&ours, &framed(&body)), theirs) {
                assert_eq!(ours, serde_json::from_str::<Value>(&theirs).unwrap(), "{body:02x?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 500, "only {compared} damaged messages were still valid");
}
