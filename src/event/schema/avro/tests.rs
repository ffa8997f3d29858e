//! Avro's mapping and limits by table, and its bytes against those of `apache-avro`'s encoder.

use apache_avro::types::Value as Datum;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::super::tests::{self, corrupt, corrupt_schemas, decode_soundly, source, zigzag};
use super::super::{Kind, MAX_DEPTH, Schema};

#[track_caller]
fn check(schema: impl ToString, payload: &[u8], expected: Result<&str, &str>) {
    tests::check(&source(Kind::Avro, &schema.to_string(), &[]), payload, expected);
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&zigzag(bytes.len() as i64), bytes].concat()
}

/// In a union, so that `bytes` is not the whole schema.
#[track_caller]
fn check_bytes(schema: Value, bytes: &[u8], expected: Result<&str, &str>) {
    check(json!([schema, "null"]), &[vec![0], sized(bytes)].concat(), expected);
}

#[test]
fn plain_types_map_to_json() {
    let ints = json!({"type": "array", "items": "int"});
    let record = json!({"type": "record", "name": "R", "fields": [
        {"name": "z", "type": ["null", "string"]}, {"name": "a", "type": "boolean"}]});
    check(json!("long"), &zigzag(i64::MIN), Ok("-9223372036854775808"));
    check(json!("float"), &0.1_f32.to_le_bytes(), Ok("0.1"));
    check(json!("float"), &f32::NAN.to_le_bytes(), Ok(r#""NaN""#));
    check(json!("double"), &f64::INFINITY.to_le_bytes(), Ok(r#""Infinity""#));
    check(json!("double"), &f64::NEG_INFINITY.to_le_bytes(), Ok(r#""-Infinity""#));
    check(json!("bytes"), b"\x02a", Ok(r#""AmE=""#));
    check(json!({"type": "bytes"}), b"", Ok(r#""""#));
    check(&record, b"\x02\x02\"\x01", Ok(r#"{"z":"\"","a":true}"#));
    check(&record, b"\0\0", Ok(r#"{"z":null,"a":false}"#));
    check(&ints, b"\x03\x04\x02\x04\x02\x06\0", Ok("[1,2,3]"));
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
        check(json!({"type": base, "logicalType": logical}), &zigzag(count), Ok(expected));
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
    check(decimal(9, 2), &1250_i16.to_be_bytes(), Ok("12.50"));
    for (scale, expected) in [(1, "-0.7"), (-3, "-7e3"), (i64::MIN, "-7e9223372036854775808")] {
        let big = json!({"type": "bytes", "logicalType": "big-decimal"});
        check_bytes(big, &[sized(&[0xF9]), zigzag(scale)].concat(), Ok(expected));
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
        check(schema, &bytes.repeat(2), Ok(&format!(r#"{{"a":{expected},"b":{expected}}}"#)));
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
        tests::check(&source(Kind::Avro, text, &references), payload, expected);
    };
    check(r#"["a.A","b.B"]"#, b"\x02\x02", Ok(r#"{"e":"Y"}"#));
    check(r#""a.A""#, b"\0", Ok(r#"{"e":"X"}"#));
    check(r#""a.C""#, b"", Err("a.C"));
}

#[test]
fn schemas_that_java_accepts_are_read() {
    let schema = json!({"type": "error", "name": "Größe", "namespace": "my-db.1", "logicalType": "date",
        "fields": [{"name": "é", "type": "int", "default": "wrong", "doc": 1, "aliases": 2}]});
    check(schema, b"\x02", Ok(r#"{"é":1}"#));
}

#[test]
fn bad_bytes_are_refused_before_they_cost_anything() {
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
        check(schema, &payload, Err(reason));
    }
}

#[test]
fn a_recursive_schema_nests_up_to_the_limit() {
    let list =
        json!({"type": "record", "name": "L", "fields": [{"name": "n", "type": ["null", "L"]}]});
    let payload = |levels: usize| [vec![2; levels - 1], vec![0]].concat();
    let json = format!("{}null{}", r#"{"n":"#.repeat(MAX_DEPTH), "}".repeat(MAX_DEPTH));
    check(&list, &payload(MAX_DEPTH), Ok(&json));
    check(&list, &payload(MAX_DEPTH + 1), Err("128 levels"));
}

#[test]
fn a_hostile_schema_is_an_error() {
    let arrays =
        |n| format!(r#"{}"int"{}"#, r#"{"type":"array","items":"#.repeat(n), "}".repeat(n));
    check(arrays(127), b"\0", Ok("[]"));
    check(arrays(100_000), b"\0", Err("recursion limit"));
    check(json!({"type": "fixed", "name": "n".repeat(513), "size": 1}), b"", Err("512 bytes"));
    check(json!([["int"], "null"]), b"", Err("schema cannot be used"));
}

/// A schema, a value for the crate to encode, and the JSON that it must come back as.
fn sample(rng: &mut StdRng, depth: u32) -> (Value, Datum, Value) {
    let name = format!("N{}", rng.random::<u64>());
    let long = rng.random::<i64>() >> rng.random_range(0..64);
    let count = rng.random_range(0..5);
    match rng.random_range(if depth == 0 {
        8..12
    } else if depth < 4 {
        0..12
    } else {
        0..8
    }) {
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
fn what_the_crate_encodes_comes_back_and_no_damage_to_it_panics() {
    let mut survivors = 0;
    for seed in 0..400 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (text, datum, expected) = sample(&mut rng, 0);
        let source = source(Kind::Avro, &text.to_string(), &[]);
        let ours = Schema::compile(&source).unwrap();
        let theirs = apache_avro::Schema::parse(text).unwrap();
        let writer = GenericDatumWriter::builder(&theirs).build().unwrap();
        let payload = writer.write_value_to_vec(datum).unwrap();

        let decoded = ours.decode(&payload, tests::MAX_BYTES).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&decoded).unwrap(), expected, "seed {seed}");
        for end in 0..payload.len().min(40) {
            assert!(ours.decode(&payload[..end], tests::MAX_BYTES).is_err(), "seed {seed}");
        }
        for _ in 0..30 {
            decode_soundly(&ours, &corrupt(&payload, &mut rng));
        }
        if seed < 10 {
            survivors += corrupt_schemas(&source, &payload, &mut rng);
        }
    }
    assert!(survivors > 0, "no damaged schema got as far as decoding");
}
