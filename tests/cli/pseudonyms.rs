//! Hashes, the raw key and headers, and `auto` where a record names no schema.

use std::fs;

use serde_json::{Value, json};

use crate::preview::preview;
use crate::process::{command, run};

/// RFC 4231's second case: the key is `Jefe`.
const TEXT: &str = "what do ya want for nothing?";
const TEXT_HMAC: &str = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";

/// The record's `data`, or else its outcome.
#[track_caller]
fn data(arguments: &[&str], input: impl AsRef<[u8]>) -> Value {
    let ran = preview(&[&["--json"], arguments].concat(), input);
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    let line: Value = serde_json::from_str(&ran.stdout).unwrap();
    line.pointer("/body/data").unwrap_or(&line["outcome"]).clone()
}

/// A line of `kcat -J`.
fn record(rest: &[u8]) -> Vec<u8> {
    [br#"{"topic":"t","partition":0,"offset":0,"tstype":"create","#, rest, b"}"].concat()
}

#[test]
fn sha256_hashes_text_and_numbers_and_keeps_a_missing_field_null() {
    for (value, expected) in [
        (r#""abc""#, json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")),
        ("123", json!("a665a45920422f9d417e4867efdc4fb8a04a1f3fff1fa07e998e86f7f7a27ae3")),
        ("null", Value::Null),
        ("[1]", json!("poison")),
    ] {
        assert_eq!(data(&["--transform", ".value | sha256"], value), expected, "{value}");
    }
}

#[test]
fn a_key_gives_the_same_hash_however_its_file_was_saved_or_named() {
    let directory = tempfile::tempdir().unwrap();
    let (key, file) = (directory.path().join("key"), directory.path().join("config.yaml"));
    fs::write(&file, "duraton:\n  hashKeys:\n    users: key\n").unwrap();
    let flag = format!("users={}", key.display());
    for secret in ["Jefe", "Jefe\n", "\u{feff}Jefe\r\n"] {
        fs::write(&key, secret).unwrap();
        for (given, name) in
            [(["--hash-key", &flag], "users"), (["-c", file.to_str().unwrap()], "\"users\"")]
        {
            let transform = format!(".value | hmac_sha256({name})");
            let arguments = [given, ["--transform", &transform]].concat();
            assert_eq!(data(&arguments, json!(TEXT).to_string()), TEXT_HMAC);
        }
    }
}

#[test]
fn a_key_that_is_missing_or_misplaced_is_refused_and_never_shown() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).unwrap();
        format!("--hash-key a={}", directory.path().join(name).display())
    };
    let good = file("good", b"hunter2");
    for (arguments, words) in [
        (format!("{good} --session \\(.key|hmac_sha256(b))"), "no duraton.hashKeys"),
        ("--filter .key|hmac_sha256(\"hunter2\")".into(), "keep the secret in a file"),
        (format!("{good} --filter .key|hmac_sha256(.topic)"), "name of a --hash-key"),
        (format!("{good} {good}"), "a is set twice"),
        ("--hash-key a=hunter2".into(), "the key's file can't be read"),
        ("--hash-key hunter2".into(), "NAME=FILE"),
        (file("empty", b"\n"), "openssl rand"),
        (file("binary", b"\xfe\x00"), "openssl rand"),
    ] {
        let ran = run(&mut command(&format!("-G g -t t {arguments}")));
        ran.refused(&[words]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:#?}");
    }
}

#[test]
fn the_raw_key_and_headers_are_base64_and_only_there_when_named() {
    let input =
        record(b"\"key\":\"ab\",\"headers\":[\"h\",\"1\",\"h\",\"\xff\",\"n\",null],\"payload\":1");
    let headers = json!([
        {"name": "h", "value": "MQ=="}, {"name": "h", "value": "/w=="}, {"name": "n", "value": null}
    ]);
    let fields = ["topic", "partition", "offset", "timestamp", "key", "headers", "value"];
    for (transform, expected) in [
        ("[.key, .rawKey]", json!(["ab", "YWI="])),
        (".rawHeaders", headers),
        (". as {$rawKey} | $rawKey", json!("YWI=")),
        ("keys_unsorted", json!(fields)),
    ] {
        let arguments = ["--filter", ".rawKey", "--transform", transform];
        assert_eq!(data(&arguments, &input), expected, "{transform}");
    }
    assert_eq!(data(&["--transform", "[.rawKey, .rawHeaders]"], "1"), json!([null, []]));
}

#[test]
fn auto_reads_what_names_no_schema_as_json_and_text() {
    let auto = ["--value-format", "auto", "--key-format", "auto", "--transform", "[.key, .value]"];
    for (rest, expected) in [
        (r#""key":"7","payload":"{\"a\":1}""#, json!(["7", {"a": 1}])),
        (r#""key":"","payload":"""#, json!(["", null])),
        (r#""payload":"words""#, json!("poison")),
    ] {
        assert_eq!(data(&auto, record(rest.as_bytes())), expected, "{rest}");
    }
}
