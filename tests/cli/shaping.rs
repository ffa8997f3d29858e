//! Expressions and templates at start-up: what is refused, and that their text arrives whole.

use std::fs;

use duraton_kafka::config::{Typed, resolve, settings};
use duraton_kafka::event::Outcome;
use duraton_kafka::record::{Offset, Partition, Record};
use duraton_kafka::shaper::{Permits, Shaper};
use tempfile::TempDir;

use crate::process::{command, run};

#[track_caller]
fn check(flag: &str, cases: &[(&str, &[&str])]) {
    for (text, words) in cases {
        let ran = run(command("-G g -t t").args([flag, text]));
        ran.refused(&[&[&*format!("({flag})")], *words].concat());
    }
}

#[test]
fn a_mistake_is_pointed_at() {
    check(
        "--filter",
        &[
            (".value.a >", &["line 1, column 11, at the end", "expected a value"]),
            (".value |\n  \"é\" | lenght > 1", &["line 2, column 9, at 'lenght > 1'", "lenght/0"]),
            (".a == 'x'", &["column 7", "double quotes"]),
            ("map(.a", &["closing parenthesis"]),
            ("$x", &["the variable $x is not defined"]),
            ("if . then 1", &["else or end"]),
            ("# nothing", &["expected a value"]),
            (" ", &["names nothing"]),
            (&" .".repeat(20_000), &["32 KiB"]),
        ],
    );
    check(
        "--event-name",
        &[(r"a.\(.b", &["column 7", "closing parenthesis"]), ("a\nb", &["line break"])],
    );
    check("--session", &[(r"\(12)-\(nope)", &["column 9", "nope/0"]), (r"\()", &["column 3"])]);
    check("--dedupe-id", &[("(.value.id)", &["no placeholder"])]);
    check("--tag", &[("region", &["NAME=TEXT"]), ("=a", &["empty"]), (r"\(.a)=b", &["name"])]);
    run(&mut command("-G g -t t --tag a=1 --tag a=2")).refused(&["tag a is set twice"]);
}

#[test]
fn what_is_impure_is_refused_with_the_reason() {
    check(
        "--transform",
        &[
            ("{at: now}", &["column 6", "clock"]),
            (r#""\(0 | localtime)""#, &["time zone"]),
            (r#"strflocaltime("%H")"#, &["time zone"]),
            ("env.HOME", &["environment"]),
            ("{$ENV}", &["environment"]),
            (".[input]", &["no input"]),
            (". as {(inputs): $x} | 1", &["no input"]),
            (r#"include "a"; ."#, &["files or modules"]),
            (r#"import "a" as $a; ."#, &["files or modules"]),
            ("debug(1)", &["log"]),
            ("stderr", &["log"]),
            ("try halt_error", &["end the process"]),
            ("builtins", &["describes the program"]),
            ("def f: g; def g: f; f", &["no function g/0"]),
        ],
    );
    check("--runner", &[(r"\(now)", &["clock"])]);
}

#[test]
fn every_mistake_comes_in_one_run() {
    let line =
        "-G g -t t --filter ( --filter now --transform ] --tag a --key-format x --retry-min 5";
    let ran = run(&mut command(line));
    assert_eq!((ran.code, ran.stderr.matches("error: ").count()), (Some(2), 6), "{ran:#?}");
}

#[test]
fn jq_text_survives_the_file_and_the_environment() {
    let file = r#"
duraton:
  group: g
  topics: t
  transforms:
    - |
      # A comment, which ends with its line.
      .value
      | {a, b, note: "$${x} ${env:PLACE}"}
    - '.value | .c = "\(.a), \(.b)"'
  eventName: '\(.topic), \(.value.a)'
  tags: {pair: '\([.value.a, .value.b] | join("="))', fixed.name: 'x, y'}
"#;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("c.yaml");
    fs::write(&path, file).unwrap();
    let variables = [("PLACE", "eu"), ("DURATON_KAFKA_FILTER", ".value.a | IN(1, 2)\n.value.b")];
    let mut typed = Typed::from_environment(variables.map(|(k, v)| (k.into(), v.into())));
    typed.add_flag(&settings::CONFIG, path);
    let resolution = resolve(&typed, |_, _| Ok(()));
    let config = resolution.config.unwrap_or_else(|| panic!("{:#?}", resolution.findings));
    assert_eq!(config.routes[0].shape.filters.len(), 2);

    let value = Some(br#"{"a":1,"b":2}"#.into());
    let record = Record {
        mark: None,
        partition: Partition::new("t", 0),
        offset: Offset(5),
        timestamp: 0,
        key: None,
        value,
    };
    let body = r#"{"name":"t, 1","data":{"a":1,"b":2,"note":"${x} eu","c":"1, 2"},"dedupeId":"t:0:5","tags":{"pair":"1=2","fixed.name":"x, y"}}"#;
    let unread = || panic!("no expression reads the headers");
    let shaper = Shaper::new(config.routes[0].shape.clone(), None, Permits::new(1).into());
    assert_eq!(shaper.event(&record, &unread, None), Outcome::Deliver(body.into()));
}
