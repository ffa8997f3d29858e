//! Schemas as registries serve them, each with a record, through `preview`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::preview::preview;
use crate::process::Ran;

type References<'a> = &'a [(&'a str, &'a str)];

/// Serves `schema` under every id, and each reference under its position as a subject.
fn registry(kind: &str, schema: &str, references: References) -> String {
    let named = references.iter().enumerate();
    let named =
        named.map(|(at, (name, _))| json!({"name": name, "subject": at.to_string(), "version": 1}));
    let root = json!({"schemaType": kind, "schema": schema, "references": Vec::from_iter(named)});
    let subjects = references.iter().map(|(_, text)| json!({"schemaType": kind, "schema": text}));
    let subjects = Vec::from_iter(subjects);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let subject = head.split_once("/subjects/").and_then(|(_, path)| path.split_once('/'));
            let body = match subject {
                Some((at, _)) => &subjects[at.parse::<usize>().unwrap()],
                None if head.contains("/versions") => {
                    &json!([{"subject": "t-value", "version": 1}])
                }
                None => &root,
            };
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
        }
    });
    url
}

fn read(kind: &str, schema: &str, references: References, payload: &[u8]) -> Ran {
    // As `kcat -J` writes bytes.
    let mut line =
        br#"{"topic":"t","partition":0,"offset":0,"tstype":"create","payload":""#.to_vec();
    for &byte in [b"\0\0\0\0\x01", payload].concat().iter() {
        match byte {
            ..b' ' | b'"' | b'\\' => write!(line, "\\u{byte:04x}").unwrap(),
            _ => line.push(byte),
        }
    }
    line.extend(b"\"}\n");
    let url = registry(kind, schema, references);
    preview(&["--json", "--value-format", "registry", "--schema-registry", &url], line)
}

/// `expected` is the event's data, or a part of why the schema cannot be used.
#[track_caller]
fn check(
    kind: &str,
    schema: &str,
    references: References,
    payload: &[u8],
    expected: Result<Value, &str>,
) {
    let ran = read(kind, schema, references, payload);
    let line: Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
    let said = format!("{}{}", line["reason"], ran.stderr);
    let holds = match &expected {
        Ok(data) => line["body"]["data"] == *data,
        Err(part) => {
            line["body"].is_null() && said.contains("schema cannot be used") && said.contains(part)
        }
    };
    assert!(holds, "{schema}\nshould give {expected:?}: {ran:#?}");
}

/// `body` is the file's first message.
#[track_caller]
fn check_proto(schema: &str, references: References, body: &[u8], expected: Result<Value, &str>) {
    check("PROTOBUF", schema, references, &[&[0], body].concat(), expected);
}

/// A field of Protobuf's wire format that has a length.
fn sized(number: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let varint =
        |n: usize| if n < 128 { vec![n as u8] } else { vec![n as u8 | 128, (n >> 7) as u8] };
    [varint(usize::from(number) << 3 | 2), varint(body.len()), body].concat()
}

/// A compiled `int32` field.
fn compiled_field(name: &str, number: u8, options: &[u8]) -> Vec<u8> {
    sized(
        2,
        &[&sized(1, &[name.as_bytes()]), &[0x18, number, 0x20, 1, 0x28, 5], &sized(8, &[options])],
    )
}

/// A compiled file with the one message `M`.
fn compiled(members: &[&[u8]], rest: &[&[u8]]) -> String {
    BASE64_STANDARD
        .encode([sized(4, &[&sized(1, &[b"M"]), &members.concat()]), rest.concat()].concat())
}

#[test]
fn avro_names_are_found_as_java_finds_them() {
    let symbols = |name: &str, symbol| json!({"type": "enum", "name": name, "symbols": [symbol]});
    let record = |name: &str, types: &[Value]| {
        let fields =
            types.iter().zip(["a", "b", "c"]).map(|(of, name)| json!({"name": name, "type": of}));
        json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
    };
    let bare = symbols("E", "BARE").to_string();
    let emptied = json!({"type": "enum", "name": "F", "namespace": "", "symbols": ["EMPTIED"]});
    for (types, expected) in [
        (vec![json!("E")], Ok(json!({"a": "BARE"}))),
        (vec![json!({"type": "E"}), json!(".E")], Ok(json!({"a": "BARE", "b": "BARE"}))),
        (vec![symbols("E", "NEAR"), json!("E")], Ok(json!({"a": "NEAR", "b": "NEAR"}))),
        (vec![emptied, json!("F")], Ok(json!({"a": "EMPTIED", "b": "EMPTIED"}))),
        (vec![record("other.S", &[json!("E")])], Ok(json!({"a": {"a": "BARE"}}))),
        (vec![json!("shop.E")], Err("shop.E is not defined")),
        (vec![symbols("other.G", "FAR"), json!("G")], Err("shop.G is not defined")),
    ] {
        let schema = record("shop.R", &types).to_string();
        check("AVRO", &schema, &[("E", &bare)], &vec![0; types.len()], expected);
    }
    check("AVRO", "\u{FEFF}\"E\"", &[("E", &format!("\u{FEFF}{bare}"))], &[0], Ok(json!("BARE")));
}

#[test]
fn confluents_own_files_need_no_reference() {
    let decimal = json!({"value": "BA=="});
    for (files, of, expected) in [
        (&["type/decimal"][..], "Decimal", decimal.clone()),
        (&["types/decimal"], "Decimal", decimal.clone()),
        (&["types/decimal", "meta", "type/decimal"], "Decimal", decimal),
        (&["type/variant"], "Variant", json!({"metadata": "BA=="})),
    ] {
        let imports =
            String::from_iter(files.iter().map(|file| format!("import 'confluent/{file}.proto';")));
        let schema = format!("{imports} message M {{ optional confluent.type.{of} v = 1; }}");
        check_proto(&schema, &[], b"\x0a\x03\x0a\x01\x04", Ok(json!({"v": expected})));
    }
}

#[test]
fn a_public_import_passes_its_types_on_and_another_does_not() {
    let references = [
        (
            "far.proto",
            "package a; message T { optional int32 far = 1; } message U { optional int32 u = 1; }",
        ),
        ("near.proto", "package a.b; message T { optional int32 near = 1; }"),
        ("one.proto", "import 'near.proto'; import public 'far.proto';"),
        ("two.proto", "import public 'one.proto';"),
        ("three.proto", "import public 'two.proto';"),
    ];
    let holder = "package a.b; message M { optional T t = 1; }";
    for (imports, expected) in [
        ("import 'three.proto';", Ok(json!({"t": {"far": 7}}))),
        ("import 'three.proto'; import 'near.proto';", Ok(json!({"t": {"near": 7}}))),
        ("", Err("a.b.M.t is not defined or imported")),
    ] {
        check_proto(&format!("{imports} {holder}"), &references, b"\x0a\x02\x08\x07", expected);
    }
    for (schema, payload, expected) in [
        ("import public 'far.proto';", &b"\0\x08\x07"[..], Ok(json!({"far": 7}))),
        ("import public 'three.proto';", b"\x02\x02\x08\x07", Ok(json!({"u": 7}))),
        ("import public 'far.proto'; import public 'near.proto';", b"\0", Err("several public")),
    ] {
        check("PROTOBUF", schema, &references, payload, expected);
    }
}

#[test]
fn fields_with_like_names_all_arrive() {
    let both = b"\x08\x01\x10\x02";
    for (syntax, [first, second], body, expected) in [
        (3, ["url", "URL"], &both[..], json!({"url": 1, "URL": 2})),
        (3, ["user_name", "username"], both, json!({"userName": 1, "username": 2})),
        (3, ["a", "_a"], both, json!({"a": 1, "A": 2})),
        (2, ["user_id", "userId"], &both[..2], json!({"userId": 1})),
        (2, ["user_id", "userId"], &both[2..], json!({"userId": 2})),
        (2, ["user_id", "userId"], both, json!({"userId": 1, "userId#2": 2})),
    ] {
        let fields = format!("optional int32 {first} = 1; optional int32 {second} = 2;");
        let schema = format!("syntax = 'proto{syntax}'; message M {{ {fields} }}");
        check_proto(&schema, &[], body, Ok(expected));
    }
}

#[test]
fn options_comments_and_a_byte_order_mark_change_nothing() {
    for schema in [
        "\u{FEFF}syntax = 'proto3'; message M { int32 n = 1; }",
        "message M { optional int32 n = 1 [(low) = -inf, (odd) = -nan, default = 3]; }",
        "message M { optional int32 x = 1 [(a) = { b: [1, 2] c <d: '],;}'> }, json_name = 'n', (e) = 1]; }",
        "message M { optional int32 n = 1; extensions 5, 7 [declaration = { number: 5 }]; }",
        "option (a).(b.c) = -inf; message M { option (d) = { [e.f/g]: { h: \"\\\";\" } }; required int32 n = 1; }",
        "message M { optional /* a /* b */ int32 // it's\n n = 1; reserved 2 to 4, 9; reserved 'a b'; }",
        "package extensions; enum E { extensions = 0; } message M { oneof o { option (a) = -inf; int32 n = 1; } }",
        "message M { optional int32 n = 1; } service S { rpc R(M) returns (M) { option (a) = -inf; } }",
    ] {
        check_proto(schema, &[], b"\x08\x07", Ok(json!({"n": 7})));
    }
    let named_like_a_statement = "package extensions; enum E { A = 0; extensions = 7; }
        message M { oneof o { extensions.E n = 1; } }";
    check_proto(named_like_a_statement, &[], b"\x08\x07", Ok(json!({"n": "extensions"})));
    check_proto("option (a) = {\n};\nmessage M { int32 = }", &[], b"", Err("<schema>:3:"));
}

#[test]
fn an_edition_says_which_fields_keep_a_zero() {
    let zeros = b"\x08\0\x10\0";
    for (file, field, expected) in [
        ("", "", json!({"a": 0, "b": 0})),
        ("", "[features.field_presence = IMPLICIT]", json!({"a": 0})),
        ("option features.field_presence = IMPLICIT;", "", json!({})),
        (
            "option features = { enum_type: OPEN field_presence: IMPLICIT };",
            "[deprecated = true, features.field_presence = LEGACY_REQUIRED]",
            json!({"b": 0}),
        ),
    ] {
        let message = format!("message M {{ int32 a = 1; int32 b = 2 {field}; reserved c; }}");
        check_proto(&format!("edition = '2023'; {file} {message}"), &[], zeros, Ok(expected));
    }
    let newer =
        "edition = \"2024\"; import 'google/protobuf/go_features.proto'; import option 'o.proto';
        export message M { local message N { int32 n = 1; }
            N inner = 1 [features.message_encoding = DELIMITED]; }";
    check_proto(newer, &[], b"\x0b\x08\0\x0c", Ok(json!({"inner": {"n": 0}})));

    let (implicit, explicit) = (&[8, 2][..], &[8, 1][..]);
    let editions = sized(12, &[b"editions"]);
    for (edition, file, field, expected) in [
        (0xe8, &[][..], &[][..], Ok(json!({"a": 0, "b": 0}))),
        (0xe8, &[], implicit, Ok(json!({"a": 0}))),
        (0xe9, implicit, explicit, Ok(json!({"b": 0}))),
        (0xff, &[], &[], Err("edition number 1023")),
    ] {
        let fields = [compiled_field("a", 1, &[]), compiled_field("b", 2, &sized(21, &[field]))];
        let options = sized(8, &[&sized(50, &[file])]);
        let schema = compiled(&[&fields.concat()], &[&options, &editions, &[0x70, edition, 7]]);
        check_proto(&schema, &[], zeros, expected);
    }
    check_proto("edition = '2099'; message M {}", &[], b"", Err("edition 2099"));
    check_proto(&compiled(&[], &[&sized(12, &[b"proto4"])]), &[], b"", Err("proto4"));
}

#[test]
fn a_schema_whose_records_can_hold_a_message_set_is_not_used() {
    let set = "message Set { option message_set_wire_format = true; extensions 4 to max; }";
    let file = format!("{set} message Holder {{ map<int32, Set> sets = 1; }} message Plain {{}}");
    let references = [("set.proto", &*file)];
    for schema in [
        set,
        &format!("{set} extend Set {{ optional Set high = 2000000000; }}"),
        "import 'set.proto'; message M { repeated Holder holders = 1; }",
        &compiled(&[&sized(7, &[&[8, 1]])], &[]),
    ] {
        check_proto(schema, &references, b"", Err("MessageSet"));
    }
    let beside = "import 'set.proto'; import 'google/protobuf/any.proto';
        message M { optional Plain plain = 1; optional google.protobuf.Any any = 2; }";
    let body = [sized(1, &[]), sized(2, &[&sized(1, &[b"x/Set"]), &sized(2, &[b"\x0b\x0c"])])];
    let expected = json!({"plain": {}, "any": {"@type": "x/Set", "value": "Cww="}});
    check_proto(beside, &references, &body.concat(), Ok(expected));
}

#[test]
fn a_nested_message_has_the_index_that_java_gives_it() {
    let nested = "message C { optional int32 c = 1; } message D { optional int32 d = 1; }";
    let (map, group) = ("map<int32, int32> m = 1;", "optional group G = 1 {}");
    let entry = "message MEntry { option map_entry = true; }";
    let message = |name: &str, member: &[u8]| sized(3, &[&sized(1, &[name.as_bytes()]), member]);
    let compiled_members = [
        message("MEntry", &sized(7, &[&[0x38, 1]])),
        message("C", &compiled_field("c", 1, &[])),
        message("D", &compiled_field("d", 1, &[])),
    ];
    for (schema, expected) in [
        (format!("message M {{ {map} {nested} }}"), json!({"d": 7})),
        (format!("message M {{ {group} {nested} }}"), json!({"d": 7})),
        (format!("message M {{ {nested} {map} }}"), json!({"d": 7})),
        (format!("message M {{ {entry} {nested} }}"), json!({"c": 7})),
        (compiled(&[&compiled_members.concat()], &[]), json!({"c": 7})),
    ] {
        check("PROTOBUF", &schema, &[], b"\x04\0\x02\x08\x07", Ok(expected));
    }
}
