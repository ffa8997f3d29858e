//! `preview` on standard input, and where it has no cluster to read.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::process::{Ran, SILENT, command, run};

/// `preview --stdin` with these arguments and this input.
pub fn preview(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    fed(command("preview --stdin").args(arguments), input.as_ref())
}

fn fed(command: &mut Command, input: &[u8]) -> Ran {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).unwrap();
    file.rewind().unwrap();
    run(command.stdin(file))
}

/// For each record its `data` as JSON, or else its outcome.
#[track_caller]
fn check(arguments: &[&str], input: &[u8], expected: &[&str]) {
    let ran = preview(&[&["--json"], arguments].concat(), input);
    let brief = |line| match serde_json::from_str::<Value>(line).unwrap() {
        line if line["outcome"] == "deliver" => line["body"]["data"].to_string(),
        line => line["outcome"].as_str().unwrap().to_owned(),
    };
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    assert_eq!(Vec::from_iter(ran.stdout.lines().map(brief)), expected, "{ran:#?}");
}

#[test]
fn input_is_cut_into_lines_and_whole_json_values() {
    let cases: &[(&[&str], &[u8], &[&str])] = &[
        (&[], b"", &[]),
        (&[], b"1\r\n\n  \n\"a\"\n[2]", &["1", r#""a""#, "[2]"]),
        (&[], b"{\n  \"a\": {\n    \"b\": \"}\"\n  }\n}\n3\n", &[r#"{"a":{"b":"}"}}"#, "3"]),
        (&[], b"[\n{\"a\":1},\n{\"a\":2}\n]\n", &[r#"[{"a":1},{"a":2}]"#]),
        (&[], b"{\"a\":1\n{\"a\":2}\nplain\n\xff\n", &["poison", r#"{"a":2}"#, "poison", "poison"]),
        (&[], b"{\n  \"a\": oops,\n  \"b\":\n  1\n}\n[4]\n[", &["poison", "[4]", "poison"]),
        (&["--value-format", "text"], b"{\n}\n", &[r#""{""#, r#""}""#]),
        (&["-n", "2"], b"1\n2\n3\n", &["1", "2"]),
        (&["--filter", ".value > 1"], b"1\n2\n", &["filtered", "2"]),
        (
            &["-t", "b,a", "--transform", "[.topic, .offset]"],
            b"0\n0",
            &[r#"["a",0]"#, r#"["a",1]"#],
        ),
    ];
    cases.iter().for_each(|(arguments, input, expected)| check(arguments, input, expected));
    check(&[], "1\n".repeat(11).as_bytes(), &["1"; 11]);
}

#[test]
fn only_what_has_all_of_kcats_marks_is_unwrapped() {
    let cases = [
        (r#""tstype":"create","payload":"1""#, "t"),
        (r#""tstype":"create","payload":null,"headers":{"a":"b"}"#, "t"),
        (r#""payload":"1","key":"k","ts":1"#, "stdin"),
        (r#""tstype":"create","payload":"1","mine":true"#, "stdin"),
        (r#""tstype":"create","payload":"1","ts":"noon""#, "stdin"),
        (r#""tstype":"create","payload":"1","headers":["odd"]"#, "stdin"),
    ];
    for (rest, topic) in cases {
        let line = format!(r#"{{"topic":"t","partition":1,"offset":2,{rest}}}"#);
        check(&["--transform", ".topic"], line.as_bytes(), &[&format!("{topic:?}")]);
    }
}

#[test]
fn input_that_cannot_be_a_record_ends_the_preview() {
    let undecoded = r#"{"topic":"t","partition":1,"offset":2,"tstype":"create","payload":null,"payload_error":"x"}"#;
    for (input, words) in [(undecoded.to_owned(), "without -s"), ("1".repeat(9 << 20), "larger")] {
        let ran = preview(&["--max-record-bytes", "1KiB"], input);
        assert!(ran.code == Some(1) && ran.stderr.contains(words), "{ran:#?}");
    }
}

#[test]
fn json_keeps_every_digit_and_each_record_on_one_line() {
    let ran = preview(&["--json"], "{\n\t\"n\": [1.10, 1e400, 123456789012345678901234567890]\n}");
    let expected = r#"{"topic":"stdin","partition":0,"offset":0,"outcome":"deliver","body":{"name":"stdin","data":{  "n": [1.10, 1e400, 123456789012345678901234567890] },"dedupeId":"stdin:0:0"}}"#;
    assert_eq!(ran.stdout, format!("{expected}\n"));
}

#[test]
fn no_control_character_of_a_record_is_printed_raw() {
    let input = "[\r\n\"\u{9b}2J\u{7f}\u{202e}\"]\n{\"topic\":\"\\u001b[2J\",\"partition\":0,\
                 \"offset\":0,\"tstype\":\"create\",\"payload\":\"\\\"\\\\u001b\\\"\"}";
    for arguments in [&[][..], &["--json"], &["--transform", ".value | error"]] {
        let ran = preview(arguments, input);
        let raw = |c: char| c == '\u{202e}' || c.is_control() && c != '\n';
        assert!(ran.stdout.contains("\\u001b[2J") && !ran.stdout.contains(raw), "{ran:#?}");
    }
    check(&["-n1"], input.as_bytes(), &["[\"\u{9b}2J\u{7f}\u{202e}\"]"]);
}

#[test]
fn text_names_the_filter_and_the_fault_and_masks_each_secret() {
    let cases = [
        ("DURATON_API_KEY=s3cret preview".into(), "authorization: Bearer [hidden]"),
        ("preview --http-header X-Key:s3cret".into(), "x-key: [hidden]"),
        (format!("preview --url http://me:s3cret@{}", *SILENT), "authorization: Basic [hidden]"),
        (format!("preview --url http://{}?k=s3cret", *SILENT), "/events?[hidden]\n"),
    ];
    for (line, masked) in cases {
        let line: String = line + " --stdin --filter true --filter .value>1";
        let ran = fed(&mut command(&line), b"1\n2\nx\n");
        let totals = "1 to deliver, 1 filtered, 1 poison";
        for part in [masked, "0:0  filtered\n  filter 2", "poison\n  the value is not JSON", totals]
        {
            assert!(ran.stdout.contains(part), "no {part:?} in {ran:#?}");
        }
        assert!(!(ran.stdout + &ran.stderr).contains("s3cret"));
    }
}

#[test]
fn endless_input_ends_when_the_reader_leaves() {
    let mut command = command("preview --stdin");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let mut input = child.stdin.take().unwrap();
    assert!((0..1_000_000).any(|_| input.write_all(b"1\n").is_err()));
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn bad_usage_is_refused() {
    run(&mut command("preview")).refused(&["nothing to read"]);
    run(&mut command("preview --stdin -n 0")).refused(&["--count"]);
    run(&mut command("preview --stdin --filter .value|")).refused(&["--filter"]);
}

#[test]
fn a_silent_cluster_ends_it_with_status_1() {
    let ran = run(&mut command("preview -t t"));
    assert!(ran.code == Some(1) && ran.stderr.contains("cannot reach Kafka at"), "{ran:#?}");
}

#[test]
fn a_silent_registry_ends_it_with_status_1_and_makes_no_record_poison() {
    let registry = format!("http://{}", *SILENT);
    let arguments = ["--value-format", "registry", "--schema-registry", &registry];
    let ran = preview(
        &[&arguments[..], &["--schema-registry-timeout", "200ms"]].concat(),
        b"\0\0\0\0\x01x",
    );
    assert!(ran.code == Some(1) && ran.stdout.is_empty(), "{ran:#?}");
    assert!(ran.stderr.contains("cannot decode stdin:0:0") && ran.stderr.contains("registry"));
}

#[test]
fn the_headers_that_a_record_gives_its_request_are_shown() {
    let line = r#"{"topic":"t","partition":0,"offset":0,"tstype":"create","ts":1,"broker":1,
        "key":null,"payload":"1","headers":["traceparent","00-no","tenant","acme"]}"#
        .replace('\n', "");
    let flags = ["--forward-header", "tenant=X-Tenant", "--json"];
    let text = preview(&flags[..2], &line).stdout;
    assert!(text.contains("x-tenant: acme\n  (traceparent is left out: it is not valid"), "{text}");
    let json: Value = serde_json::from_str(&preview(&flags, &line).stdout).unwrap();
    assert_eq!(json["headers"].to_string(), r#"{"x-tenant":"acme"}"#);
}
