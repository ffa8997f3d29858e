//! Protobuf's mapping and limits by table, and its JSON against that of `prost-reflect`.

use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use protox::file::File;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::super::tests::{self, corrupt, corrupt_schemas, decode_soundly, source, varint, zigzag};
use super::super::{Kind, MAX_DEPTH, Schema};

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
fn check(text: &str, body: &[u8], expected: Result<&str, &str>) {
    tests::check(&source(Kind::Protobuf, text, &[]), &[&[0], body].concat(), expected);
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
        check(EVERYTHING, &fields.concat(), Ok(expected));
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
        check(EVERYTHING, &body, expected);
    }
}

#[test]
fn proto2_has_presence_groups_and_extensions() {
    let text = "package p; message M { required int32 a = 1 [default = 7];
        repeated group G = 2 { optional bool b = 1; } extensions 10 to 20; }
        extend M { optional string note = 10; }";
    let body = [sized(10, b"n"), int(1, 0), vec![0x13, 8, 1, 0x14]].concat();
    check(text, &body, Ok(r#"{"a":0,"g":[{"b":true}],"[p.note]":"n"}"#));
    check(text, b"", Ok("{}"));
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
        tests::check(&schema, &[&indexes, body].concat(), expected);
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
        tests::check(&source(Kind::Protobuf, text, &references), &payload, expected);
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
fn bad_bytes_are_refused_before_they_cost_anything() {
    for (body, reason) in [
        (vec![8], "ends in the middle"),
        ([vec![0x12], varint(u64::MAX)].concat(), "ends in the middle"),
        (vec![0, 0], "field number"),
        (vec![0x0F], "wire type"),
        (vec![0x0B, 0x14], "wire type"),
        (sized(1, b""), "not encoded as its type"),
        (sized(5, b"\xff"), "UTF-8"),
        (sized(24, b"abc"), "ends in the middle"),
        (sized(13, b"").repeat(tests::MAX_BYTES / 2), "--max-record-bytes"),
        (vec![0x0B; 50_000], "128 levels"),
    ] {
        check(EVERYTHING, &body, Err(reason));
    }
}

#[test]
fn every_way_to_nest_stops_at_the_limit() {
    let nest = |levels, wrap: fn(&[u8]) -> Vec<u8>| (0..levels).fold(vec![], |body, _| wrap(&body));
    let json = format!("{}{{{}", r#"{"child":"#.repeat(MAX_DEPTH - 1), "}".repeat(MAX_DEPTH));
    check(EVERYTHING, &nest(MAX_DEPTH - 1, |body| sized(2, body)), Ok(&json));
    for body in [
        nest(MAX_DEPTH, |body| sized(2, body)),
        nest(500, |body| sized(9, &any("t.M", body))),
        sized(9, &nest(500, |body| any("google.protobuf.Any", body))),
        sized(12, &nest(500, |body| sized(6, &sized(1, body)))),
        sized(12, &nest(500, |body| sized(5, &sized(1, &sized(2, body))))),
    ] {
        check(EVERYTHING, &body, Err("128 levels"));
    }
    for name in ["Value", "Struct"] {
        let text = format!("package google.protobuf; message {name} {{ optional {name} v = 1; }}");
        check(&text, &nest(500, |body| sized(1, body)), Err("other fields"));
    }
}

#[test]
fn a_hostile_schema_is_an_error_or_harmless() {
    let deep = |open: &str, close: &str| open.repeat(20_000) + &close.repeat(20_000);
    let option = |option: String| {
        format!(
            "import 'google/protobuf/descriptor.proto'; message M {{ optional M m = 1; {option}; }}
            extend google.protobuf.MessageOptions {{ optional M o = 5000; }}"
        )
    };
    let refused = Err("schema cannot be used");
    check(&deep("message M {", "}"), b"", refused);
    check(&format!("message M {{ {} }}", deep("optional group G = 1 {", "}")), b"", refused);
    check(&format!("package {};", "p".repeat(513)), b"", Err("512 bytes"));
    check(&option(format!("option (o) = {{ {} }}", deep("m {", "}"))), b"", Ok("{}"));
    check(&option(format!("option (o){} = {{}}", deep(".m", ""))), b"", Ok("{}"));
    check("message M {\n  int32 = }", b"", Err(":2:"));
    check(&"option (o) = { ".repeat(20_000), b"", refused);
    check(&"reserved { ".repeat(20_000), b"", refused);
    check("message M { optional int32 a = 1; optional int32 b = 1; }", b"", Err("the number 1"));
    check("message M {} enum M { A = 0; }", b"", Err("defined twice"));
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
    assert!(corrupt_schemas(&source, &[0, 8, 1], &mut rng) > 0);
}
