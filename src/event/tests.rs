//! Records in, request bodies out. A test's stack is a partition thread's.

use super::*;
use crate::record::{Offset, Partition, Record};
use ValueFormat::{Base64, Json, Registry, Text};

fn shape(value_format: ValueFormat) -> Shape {
    Shape {
        filters: Vec::new(),
        split: None,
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
    let pairs: [(&[u8], Option<&[u8]>); 4] =
        [(b"a", Some(b"1")), (b"b", None), (b"a", Some(b"2")), (b"\xFE", Some(b"\xFF"))];
    let headers =
        || pairs.map(|it| Header { name: it.0.into(), value: it.1.map(Vec::from) }).into();
    let decode = |_, _: &[u8]| Err(Outcome::Unavailable(Failure::default()));
    shape.event(
        &record,
        &Surroundings { headers: &headers, decode: &decode, before_heavy_work: &|| {} },
    )
}

/// The reason must have every one of `words`, and nothing of the record.
#[track_caller]
fn check_poison(shape: &Shape, value: impl AsRef<[u8]>, words: &[&str]) {
    match outcome(shape, Some(value.as_ref())) {
        Outcome::Poison(reason) => assert!(
            words.iter().all(|word| reason.contains(word)) && !reason.contains("PRIVATE"),
            "{reason}"
        ),
        _ => {
            panic!("{:.80} is not poison under {shape:?}", String::from_utf8_lossy(value.as_ref()))
        }
    }
}

fn body(shape: &Shape, value: &str) -> String {
    match outcome(shape, Some(value.as_bytes())) {
        Outcome::Deliver(body) => String::from_utf8(body).unwrap(),
        other => panic!("{other:?} under {shape:?}"),
    }
}

fn dropped(shape: &Shape, value: &str) -> String {
    match outcome(shape, Some(value.as_bytes())) {
        Outcome::Filtered(why) => why.to_string(),
        other => panic!("{other:?} under {shape:?}"),
    }
}

/// The characters of `data` once `transform` has run on `value`.
#[track_caller]
fn transformed(transform: &str, value: &str) -> String {
    let body = body(&transforming(&[transform]), value);
    let data = body.strip_prefix(r#"{"name":"orders","data":"#).unwrap();
    data.strip_suffix(r#","dedupeId":"orders:3:41"}"#).unwrap().to_owned()
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

fn with_data(data: &str) -> Outcome {
    Outcome::Deliver(
        format!(r#"{{"name":"orders","data":{data},"dedupeId":"orders:3:41"}}"#).into(),
    )
}

#[test]
fn json_reaches_the_request_character_for_character() {
    let deep = nested(100_000);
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
fn a_tombstone_has_no_data_or_is_dropped() {
    let bare = Outcome::Deliver(br#"{"name":"orders","dedupeId":"orders:3:41"}"#.into());
    let dropping = |format| Shape { tombstones: Tombstones::Skip, ..shape(format) };
    for (format, value) in [(Json, None), (Text, None), (Base64, None), (Json, Some(&b""[..]))] {
        assert_eq!(outcome(&shape(format), value), bare);
        assert_eq!(outcome(&dropping(format), value), Outcome::Filtered(Dropped::Tombstone));
    }
    assert_eq!(outcome(&dropping(Json), Some(b"null")), with_data("null"));
    assert_eq!(outcome(&dropping(Text), Some(b"")), with_data(r#""""#));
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
        check_poison(&shape(format), value, &[expected]);
    }
}

#[test]
fn the_size_limit_is_inclusive() {
    for format in [Json, Text, Base64] {
        let shape = Shape { max_record_bytes: 4, ..shape(format) };
        assert!(matches!(outcome(&shape, Some(b"1234")), Outcome::Deliver(_)));
        check_poison(&shape, "12345", &["--max-record-bytes"]);
    }
}

#[test]
fn a_filter_is_true_unless_it_gives_false_null_or_nothing() {
    let shape = filtering(&["true", ".value[]"]);
    for value in ["[true]", "[0]", r#"[""]"#, "[ [] ]", "[{}]"] {
        assert_eq!(outcome(&shape, Some(value.as_bytes())), with_data(value));
    }
    for value in ["[false]", "[null]", "[]"] {
        assert_eq!(dropped(&shape, value), "filter 2 (.value[]) is not true");
    }
    check_poison(&shape, "[true,true]", &["filter 2 (.value[])", "more than one", "any("]);
}

#[test]
fn transforms_run_in_order_and_give_one_output() {
    let shape = transforming(&[".value[]", "[.value, .offset]", "[.value, $original]"]);
    assert_eq!(outcome(&shape, Some(b"[7]")), with_data("[[7,41],[7]]"));
    assert_eq!(dropped(&shape, "[]"), "transform 1 (.value[]) gave no output");
    check_poison(&shape, "[1,2]", &["transform 1", "more than one"]);
}

#[test]
fn an_expression_sees_the_whole_record() {
    let expected = r#"{"topic":"orders","partition":3,"offset":41,"timestamp":-1,"key":"/wA=","headers":{"a":"2","b":null,"/g==":"/w=="},"value":1}"#;
    assert_eq!(transformed(".", "1"), expected);
    let text = Shape { value_format: Text, ..transforming(&[".value | ascii_upcase"]) };
    assert_eq!(outcome(&text, Some(b"abc")), with_data(r#""ABC""#));
}

#[test]
fn a_tombstone_is_null_and_keeps_no_data_unless_it_is_given_some() {
    let bare = Outcome::Deliver(br#"{"name":"orders","dedupeId":"orders:3:41"}"#.into());
    assert_eq!(outcome(&transforming(&[".value.after"]), None), bare);
    assert_eq!(
        outcome(&transforming(&["{gone: (.value == null)}"]), None),
        with_data(r#"{"gone":true}"#)
    );
    assert_eq!(transformed(".value.after", "{}"), "null");
}

#[test]
fn what_is_only_passed_on_keeps_its_digits_and_its_order() {
    let long = "9".repeat(5_000);
    let numbers = format!("[9007199254740993,18446744073709551617,1.10,-0,1e999,1E+2,-0.0,{long}]");
    assert_eq!(transformed(".value | map(.)", &numbers), numbers);
    assert_eq!(transformed(".value | tojson | fromjson", &numbers), numbers);
    let spaced = "{ \"z\": 1.10,\n \"a\": -0, \"z\": 1e999 }";
    assert_eq!(outcome(&filtering(&[".value.a == 0"]), Some(spaced.as_bytes())), with_data(spaced));
    assert_eq!(transformed(".value", spaced), r#"{"z":1e999,"a":-0}"#);
}

#[test]
fn results_are_those_of_jq() {
    let cases = [
        (".value | del(.a)", r#"{"a":1,"b":2,"c":3,"d":4}"#, r#"{"b":2,"c":3,"d":4}"#),
        (
            ".value | del(.x.y, .a[5], .a[0].b)",
            r#"{"a":[{"b":1,"c":2,"d":3}]}"#,
            r#"{"a":[{"c":2,"d":3}]}"#,
        ),
        (".value | del(.[0, 2, -1, 3])", "[0,1,2,3]", "[1]"),
        (".value | del(.[1:3])", "[0,1,2,3]", "[0,3]"),
        (".value | del(.[0:2], .[3])", "[0,1,2,3,4]", "[2,4]"),
        (".value | del(.[1:3], .[2:4], .[-1:])", "[0,1,2,3,4,5]", "[0,4]"),
        (".value | del(.[0], .[1:][1:3][-1])", "[0,1,2,3,4]", "[1,2,4]"),
        (".value | .b.c = 1", r#"{"a":1}"#, r#"{"a":1,"b":{"c":1}}"#),
        (r#".value | setpath(["b", "c"]; 1)"#, r#"{"a":1}"#, r#"{"a":1,"b":{"c":1}}"#),
        (r#".value | .user.card |= "x""#, r#"{"a":1}"#, r#"{"a":1,"user":{"card":"x"}}"#),
        (r#".value | (.user.card | strings) |= "x" | .l[]?.x = 1"#, "{}", "{}"),
        (".value | .a[2].b += 1 | .c.d //= 2", "null", r#"{"a":[null,null,{"b":1}],"c":{"d":2}}"#),
        ("def set(p): p = (1, 2); [.value | set(.a.b)]", "{}", r#"[{"a":{"b":1}},{"a":{"b":2}}]"#),
        (".value | (.a, .x.y) |= empty", r#"{"a":1,"b":2,"c":3}"#, r#"{"b":2,"c":3}"#),
        (".value | .[] |= select(. > 1) | .[-1] -= 1", "[0,1,2,3]", "[2,2]"),
        (".value | .[1:3] = [9] | .[1:][] += 1", "[0,1,2,3]", "[0,10,4]"),
        (".value | del(.. | nulls)", r#"{"a":null,"b":[null,1,null],"c":2}"#, r#"{"b":[1],"c":2}"#),
        (".value | .a *= 2 | .b = .a * 3", r#"{"a":2}"#, r#"{"a":4,"b":12}"#),
        ("[.value / 2, .value / 8, 007.5, 1e20 * 10]", "4", "[2,0.5,7.5,1e+21]"),
        (".value", r#""\u00e9\ud83d\ude00\"\\\n\ud800""#, "\"é😀\\\"\\\\\\n\u{FFFD}\""),
        (".value | [IN(1, 2), IN(3), IN(., 5; 5)]", "2", "[true,false,true]"),
        (".value | INDEX(.id)", r#"[{"id":1}]"#, r#"{"1":{"id":1}}"#),
        (r#".value | setpath(["a", 0]; 2) | getpath(["a"])"#, r#"{"a":[1]}"#, "[2]"),
        (r#".value | gsub("[0-9]"; "*") | @base64"#, r#""a1""#, r#""YSo=""#),
        ("def now: 1; def f: def f: 2; f; def g(g): g; [now, f, g(3)]", "0", "[1,2,3]"),
    ];
    for (transform, value, data) in cases {
        assert_eq!(transformed(transform, value), data, "{transform}");
    }
}

#[test]
fn only_what_an_expression_can_read_is_decoded() {
    let reads_key = |text| {
        let shape = Shape { key_format: Registry, ..transforming(&[text]) };
        matches!(outcome(&shape, Some(br#"{"a":1}"#)), Outcome::Unavailable(_))
    };
    let blind = [
        ".value.key",
        ".value | keys",
        "{value, topic}",
        "select(.offset > 1) | .value",
        ".value.a = 2 | del(.value.b) | .value",
        r#"if .headers.a then "\(.topic)" else null end"#,
        "reduce .value[] as $x (0; . + $x)",
        "def f: . + 1; .offset | f",
    ];
    let seeing = [
        ".",
        ".key",
        r#".["k" + "ey"]"#,
        "{key}",
        "[..]",
        "[.[]]",
        "tojson",
        ". as {key: $k} | $k",
        ".value[.key]",
        "select(true) | .key",
        "if false then 1 end",
        "(., 1) | .key?",
        ".value = .key | .value",
        ".value |= 1",
        "def null: .key; null",
        "try error catch .key",
        "reduce 1 as $x (.; .key)",
        "first(.) | .key",
    ];
    blind.into_iter().for_each(|text| assert!(!reads_key(text), "{text}"));
    seeing.into_iter().for_each(|text| assert!(reads_key(text), "{text}"));

    assert!(dropped(&filtering(&[".headers.b", ".value"]), "not JSON").starts_with("filter 1"));
    check_poison(&filtering(&[".headers.a"]), "PRIVATE", &["not JSON"]);
    check_poison(
        &Shape { key_format: Json, ..filtering(&[".key"]) },
        "1",
        &["--key-format base64"],
    );
}

#[test]
fn templates_fill_their_fields_and_null_leaves_one_out() {
    let tag = |name: &str, text| (name.to_owned(), template(text).unwrap());
    let shape = Shape {
        app: Some("shop".into()),
        event_name: template(r#"a\n"\(.value.s + ")")\(1)"#),
        dedupe_id: template(r"\($original.id)"),
        dedupe_prefix: "eu-".into(),
        runner: template(r"r-\(.value.r)"),
        target_app: template(r"\(.value.t | values)"),
        session: template(r"\(.value.x)"),
        tags: vec![tag("a", r"\(.value.a)"), tag("b", r"\(.value.b)")],
        ..transforming(&[".value | del(.id)"])
    };
    assert_eq!(
        body(&shape, r#"{"id":1.10,"s":"\"","r":1,"t":false,"x":[{}],"a":"","b":2}"#),
        r#"{"name":"a\\n\"\")1","app":"shop","data":{"s":"\"","r":1,"t":false,"x":[{}],"a":"","b":2},"dedupeId":"eu-1.10","runner":"r-1","targetApp":"false","session":"[{}]","tags":{"a":"","b":"2"}}"#
    );
    assert!(body(&shape, r#"{"id":1,"b":2}"#).ends_with(r#""dedupeId":"eu-1","tags":{"b":"2"}}"#));
    assert!(body(&shape, r#"{"id":1}"#).ends_with(r#""data":{},"dedupeId":"eu-1"}"#));
}

#[test]
fn a_name_or_an_id_must_come_out_as_one_text() {
    let placeholder = template(r"\(.value[])");
    let named = Shape { event_name: placeholder.clone(), ..shape(Json) };
    for shape in [named, Shape { dedupe_id: placeholder, dedupe_prefix: "p".into(), ..shape(Json) }]
    {
        check_poison(&shape, "[null]", &["the placeholder in a field (.value[])", "null"]);
        check_poison(&shape, "[]", &["nothing"]);
        check_poison(&shape, r#"[""]"#, &["empty"]);
        check_poison(&shape, "[1,2]", &["more than one"]);
    }
}

#[test]
fn no_placeholder_of_a_dedupe_id_may_be_blank() {
    let value = r#"{"empty":""}"#;
    for text in [r"\(.value.id | tostring)", r"o-\(.value.empty)", r#"o-\([.value.x] | join("-"))"#]
    {
        let id = Shape { dedupe_id: template(text), ..shape(Json) };
        check_poison(&id, value, &["the placeholder in", "share the dedupe id"]);
        body(&Shape { event_name: template(text), ..shape(Json) }, value);
    }
}

fn with_id(text: &str) -> Shape {
    Shape { dedupe_id: Some(Template::compile_dedupe_id(text).unwrap()), ..shape(Json) }
}

#[test]
fn a_null_within_a_longer_text_makes_no_dedupe_id() {
    for (text, whole) in [
        (r#"\("\(.value.x)-\(.value.y)")"#, "a-b"),
        (r#"\([.value.x, .value.y] | join("-"))"#, "a-b"),
        (r#"\(.value.x + "-" + .value.y)"#, "a-b"),
        (r#"\((.value.x | tostring) + "-" + .value.y)"#, "a-b"),
        (r#"\([.value.x, "-", .value.y] | add)"#, "a-b"),
        (r#"\("\(.value.x)-\(.value.y)" | @base64)"#, "YS1i"),
        (r"\([.value.x, .value.y] | @tsv)", r"a\tb"),
        (r"\([.value.x, .value.y])", r#"[\"a\",\"b\"]"#),
        (r"\(.value | {x})", r#"{\"x\":\"a\"}"#),
    ] {
        check_poison(&with_id(text), r#"{"y":"b"}"#, &["a null went into", "//"]);
        let sent = body(&with_id(text), r#"{"x":"a","y":"b"}"#);
        assert!(sent.ends_with(&format!(r#""dedupeId":"{whole}"}}"#)), "{sent}");
    }
}

#[test]
fn a_null_that_stays_out_of_the_dedupe_id_does_no_harm() {
    for (text, id) in [
        (r#"\("\(.value.x // "none")-\(.value.y)")"#, "none-b"),
        (r#"\("\(.value.x)" as $unused | .value.y)"#, "b"),
        (r#"\([.value.x, .value.y | values] | join("-"))"#, "b"),
        (r"\((.value + .value.x).y)", "b"),
        (r"\(reduce .value.y as $part (null; . + $part))", "b"),
        (r"\(.value)", r#"{\"x\":null,\"y\":\"b\"}"#),
    ] {
        let sent = body(&with_id(text), r#"{"x":null,"y":"b"}"#);
        assert!(sent.ends_with(&format!(r#""dedupeId":"{id}"}}"#)), "{sent}");
    }
}

#[test]
fn a_name_that_the_record_cannot_have_is_refused() {
    let refused = [
        (".vaule.a == 1", "did you mean .value,"),
        (r#".status == "paid""#, "write .value.status"),
        (r#".["a-b"]"#, r#"write .value."a-b""#),
        ("select(.offset > 1) | {value, id}", ".value.id"),
        (".value.a as $a | if $a then .header.b end", "did you mean .headers,"),
        ("del(.card)", ".value.card"),
        (r#".card |= "x""#, ".value.card"),
        (r#"def f: 1; "\(.value[.id])""#, ".value.id"),
    ];
    for (text, advice) in refused {
        let refusal = Expression::compile("filter", text).unwrap_err();
        assert!(refusal.contains(advice) && refusal.contains("column"), "{text}: {refusal}");
    }
    let allowed = [
        ".value | .status",
        ".extra = 1 | .extra",
        ".value |= .after",
        ". + {a: 1} | .a",
        "def f: .a; .value | f",
        "def select(f): .value | f; select(.a)",
        "any(.value[]; .a)",
        "reduce .value[] as $x ({}; .a)",
        "try .value.a catch .message",
        ".value as {(.name): $x} | {$x, a: 1}",
    ];
    expressions("filter", &allowed);
}

#[test]
fn a_failure_names_its_cause_and_quotes_the_record_only_when_asked() {
    let value = r#"{"s":"PRIVATE\" with ","o":{"PRIVATE":[" as ",1]},"n":-5}"#;
    let cases = [
        (".value.s.x", "cannot index a string with a string"),
        (".value.o - .value.n", "cannot calculate an object - a number"),
        (".value.n + .value.s", "cannot calculate a number + a string"),
        (".value.s[]", "cannot use a string as iterable (array or object)"),
        (".value.x[]", "cannot use null as iterable (array or object)"),
        (".value.s | tonumber", "cannot parse as number"),
        (r#"error("no total")"#, "failed: no total"),
        (r#"error("bad \(.value.s)")"#, "--log-payloads"),
        ("error", "--log-payloads"),
        (".value.s | fromdate", "failed"),
        ("1, error(.value.o)", "--log-payloads"),
    ];
    for (text, cause) in cases {
        check_poison(&transforming(&[text]), value, &[&format!("transform 1 ({text})"), cause]);
    }
    let quoting = Shape { quote_payloads: true, ..filtering(&[".value.x"]) };
    let long = format!("\"PRIVATE{}\"", "é".repeat(5_000));
    let Outcome::Poison(reason) = outcome(&quoting, Some(long.as_bytes())) else { panic!() };
    assert!(reason.contains("PRIVATE") && reason.len() <= MAX_REASON_BYTES, "{reason}");
}

#[test]
fn values_nest_up_to_128_levels() {
    let deepest = nested(128);
    for transform in
        [".value", "walk(.) | .value", ".value | tojson | fromjson", "[.value] | sort[0]"]
    {
        assert_eq!(transformed(transform, &deepest), deepest, "{transform}");
    }
    assert_eq!(transformed(".value | [flatten(500), ([paths] | length)]", &deepest), "[[],127]");
    check_poison(&transforming(&["[.value]"]), &deepest, &["transform 1", "128 levels"]);
    for value in [nested(129), nested(100_000)] {
        check_poison(&filtering(&[".value"]), &value, &["128 levels"]);
        check_poison(&filtering(&[".value | fromjson"]), format!("\"{value}\""), &["128 levels"]);
        assert!(outcome(&filtering(&[".topic"]), Some(value.as_bytes())) == with_data(&value));
    }
}

#[test]
fn a_loop_cannot_build_a_deep_value() {
    let loops = [
        "reduce range(.value) as $i (0; [.])",
        "reduce range(.value) as $i (0; {a: .})",
        "reduce range(.value) as $i ({}; .a = .)",
        "reduce range(.value) as $i ({}; . as $all | .a |= $all)",
        r#"reduce range(.value) as $i ({}; setpath(["a"]; .))"#,
        "reduce range(.value) as $i ([1]; to_entries)",
        "reduce range(.value) as $i ([1]; group_by(1))",
        "reduce range(.value) as $i (null; (.. | nulls) |= [.])",
        "last(limit(.value; 0 | recurse([.])))",
        "0 | until(false; [.])",
        "reduce range(.value) as $i ({}; .prev = . + {n: $i})",
        "reduce range(.value) as $i ({}; . as $all | .a |= . + $all)",
        "reduce range(.value) as $i ({}; .a += . + {})",
        "null | recurse(.a) |= 1",
        "setpath([range(.value)]; 1)",
    ];
    for text in loops {
        check_poison(&filtering(&[text]), "100000", &["128 levels"]);
    }
}

#[test]
fn long_loops_take_no_stack() {
    let loops = [
        "reduce range(.value) as $i (0; . + 1)",
        "last(foreach range(.value) as $i (0; . + 1))",
        ".value as $n | 0 | until(. == $n; . + 1)",
        ".value as $n | [0 | while(. < $n; . + 1)] | length",
        "[limit(.value; 0 | recurse(. + 1))] | length",
    ];
    for text in loops {
        assert_eq!(transformed(text, "20000"), "20000", "{text}");
    }
}

#[test]
fn an_expression_is_refused_or_fits_the_stack() {
    let forms = [
        ("(", ".", "|.)"),
        ("[", "1", "][0]"),
        ("{a:", "1", "}"),
        ("-", "1", ""),
        ("", "1", "+1"),
        ("", ".", "+."),
        ("", ".", "|."),
        (".+=(", "1", ")"),
        ("", "1", ",1"),
        ("try ", "1", ""),
        ("1 as $x|", "1", ""),
        ("first(", "1", ")"),
        ("walk(", "1", ")"),
        ("if 1 then ", "1", " end"),
        ("reduce 1 as $x(1;", "1", ")"),
        (".|=(", "1", ")"),
        ("\"\\(", "1", ")\""),
    ];
    for (before, core, after) in forms {
        let compile = |levels| {
            let (before, after) = (before.repeat(levels), after.repeat(levels));
            Expression::compile("filter", &format!("[null|{before}{core}{after}]"))
        };
        let refusal = compile(32_000 / (before.len() + after.len())).unwrap_err();
        assert!(refusal.contains("256 levels"), "{before}{after}: {refusal}");
        let deepest = Vec::from_iter(1..=256).partition_point(|levels| compile(*levels).is_ok());
        let shape = Shape { filters: vec![compile(deepest).unwrap()], ..shape(Json) };
        assert_eq!(outcome(&shape, Some(b"1")), with_data("1"), "{before}{after}");
    }
    assert!(Expression::compile("filter", &"(".repeat(32_000)).is_err());
}

#[test]
fn a_result_that_is_too_large_or_not_json_is_poison() {
    let cases = [
        (r#""x" * 2000000"#, "--max-record-bytes"),
        (r#"("x" * 1000000) as $s | [range(100000) | $s]"#, "--max-record-bytes"),
        ("[nan]", "NaN"),
        ("infinite", "infinity"),
        (".value / 0", "divide by zero"),
        ("{(1): 2}", "cannot use a number as string"),
        ("[255] | tobytes", "not UTF-8"),
    ];
    for (text, cause) in cases {
        check_poison(&transforming(&[text]), "1000000000000000", &["transform 1", cause]);
    }
    let small = Shape { max_record_bytes: 4, ..transforming(&["[.value]"]) };
    assert_eq!(outcome(&small, Some(b"12")), with_data("[12]"));
    check_poison(&small, "123", &["--max-record-bytes"]);
}
