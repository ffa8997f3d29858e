//! Settings and command lines that stop the start.

use std::fs;

use duraton_kafka::config::settings;

use crate::process::{check_refusals, command, run};

#[test]
fn bad_retry_bounds_get_one_message_with_both_keys_and_values() {
    for (min, max) in [("2s", "1s"), ("0s", "1s"), ("-1s", "1s"), ("1s", "-5ms"), ("0", "-1")] {
        run(&mut command(&format!("-G g -t t --retry-min {min} --retry-max {max}"))).refused(&[
            &format!("duraton.retry.min (--retry-min) is '{min}'"),
            &format!("duraton.retry.max (--retry-max) is '{max}'"),
        ]);
    }
    check_refusals(&[("--retry-min 1m", &["'1m' from the command line", "'30s' by default"])]);
}

#[test]
fn a_record_may_not_set_a_login_or_the_framing() {
    for name in "Authorization proxy-authorization Cookie HOST content-length Transfer-Encoding \
        content-type content-encoding connection expect upgrade te trailer user-agent"
        .split_whitespace()
    {
        let says: &[&str] = &["duraton.forwardHeaders", "a record may not set", "another name"];
        let lines = [format!("--forward-header {name}"), format!("--forward-header a={name}")];
        check_refusals(&[(&lines[0], says), (&lines[1], says)]);
    }
    check_refusals(&[
        ("--forward-header a:b", &["NAME=HTTP-NAME", "letters, digits"]),
        ("--forward-header =b", &["NAME=HTTP-NAME"]),
        ("--forward-header a=X-Id --forward-header x-id", &["two headers", "x-id"]),
        ("--forward-header a=X-Key --http-header x-key:1", &["--http-header", "x-key too"]),
        ("--forward-header a=traceparent", &["--trace-context", "off"]),
        ("--trace-context yes", &["duraton.traceContext", "on", "off"]),
    ]);
}

#[test]
fn a_bad_value_is_named_with_its_remedy() {
    check_refusals(&[
        ("--retry-min 5", &["duraton.retry.min (--retry-min) is '5'", "unit", "5s"]),
        ("--request-timeout soon", &["duraton.requestTimeout", "'soon'", "250ms"]),
        ("--stall-warning 8761h", &["duraton.stallWarning", "at most 8760h"]),
        ("--retry-max 99999999999999999999s", &["duraton.retry.max", "at most 8760h"]),
        ("--shutdown-timeout 9223372036854775807s", &["at most 8760h"]),
        ("--topic-refresh 0s", &["duraton.topicRefresh", "above zero"]),
        ("--commit-interval -1s", &["duraton.commit.interval", "above zero"]),
        ("--commit-records 0", &["duraton.commit.records", "from 1"]),
        ("--hold-after 0", &["duraton.poison.holdAfter", "from 1", "never"]),
        ("--concurrency 0", &["duraton.concurrency (--concurrency) is '0'", "1 to 1024"]),
        ("--concurrency 1025", &["1 to 1024"]),
        ("--concurrency -1", &["1 to 1024"]),
        ("--ordering keys", &["duraton.ordering", "did you mean key?"]),
        ("--max-in-flight 0", &["duraton.maxInFlight", "from 1"]),
        ("--rate-limit 0", &["duraton.rateLimit", "leave it unset"]),
        ("--rate-limit 10/s", &["such as 200 or 0.5"]),
        ("--rate-limit NaN", &["from 0.001"]),
        ("--rate-limit inf", &["from 0.001"]),
        ("--rate-limit 1e-300", &["from 0.001"]),
        ("--max-record-bytes 16MiBs", &["duraton.maxRecordBytes", "16MiB"]),
        ("--max-record-bytes 18446744073709551615GiB", &["1GiB"]),
        ("-b a.invalid:80800", &["duraton.brokers", "'a.invalid:80800'", "65535"]),
        ("-b http://a.invalid", &["HOST:PORT"]),
        ("-b :9092", &["the host"]),
        ("--url http://a.invalid:80800", &["duraton.url (--url)", "65535"]),
        ("--url a.invalid:6770", &["http:// or https://"]),
        ("--url ftp://a.invalid", &["http:// or https://"]),
        ("--url http:///events", &["the host"]),
        ("--url http://a.invalid/é", &["percent-encode"]),
        ("-t a,b/c", &["duraton.topics (--topics) has 'b/c'", "letters"]),
        ("-t orders.*", &["--topic-pattern"]),
        ("-t ..", &["'..'"]),
        (&format!("-t {}", "a".repeat(250)), &["249"]),
        ("-t ,", &["names nothing"]),
        ("--group=", &["duraton.group", "empty"]),
        ("--topic-pattern (", &["duraton.topicPattern", "unclosed group"]),
        ("--topic-pattern a)|(b", &["unopened group"]),
        ("--from yesterday", &["duraton.from", "RFC 3339"]),
        ("--from 2026-01-31T09:00:00", &["zone"]),
        ("--from 1969-01-01T00:00:00Z", &["1970"]),
        ("--from 5", &["an offset needs duraton.assign"]),
        ("--from -1", &["latest"]),
        ("--value-format jsno", &["duraton.valueFormat", "did you mean json?"]),
        ("--tombstones drop", &["deliver, skip"]),
        ("--on-poison commit_and_log", &["did you mean commit-and-log?"]),
        ("--log-format xml", &["duraton.log.format", "text, json"]),
        ("--retry-statuses 409,500", &["duraton.retry.statuses", "'500'", "400 to 499"]),
        ("--poison-statuses 4xx", &["duraton.poison.statuses", "one by one"]),
        ("--poison-statuses 400-404", &["one by one"]),
    ]);
}

#[test]
fn settings_that_contradict_each_other_are_named_together() {
    check_refusals(&[
        ("--on-poison commit-and-produce", &["duraton.onPoison", "duraton.poisonTopic"]),
        ("--retry-statuses 409 --poison-statuses 409", &["retry.statuses", "poison.statuses"]),
        ("-v -q", &["--verbose", "--quiet"]),
    ]);
}

#[test]
fn a_poison_topic_that_would_be_consumed_is_refused() {
    for (source, key) in [
        ("-G g -t orders,orders.dlq", "duraton.topics"),
        ("-G g -t orders.dlq --exclude-topics orders.dlq", "duraton.topics"),
        ("-G g --topic-pattern orders.*", "duraton.excludeTopics"),
        ("--assign orders.dlq:3", "duraton.assign"),
    ] {
        let line = format!("{source} --on-poison commit-and-produce --poison-topic orders.dlq");
        run(&mut command(&line)).refused(&["duraton.poisonTopic", "'orders.dlq'", key]);
    }
}

#[test]
fn partitions_are_chosen_in_exactly_one_way() {
    let too_many = (0..4_000).map(|p| p.to_string()).collect::<Vec<_>>().join(",");
    let cases: &[(&str, &[&str])] = &[
        ("-G g", &["nothing to read", "--topics", "--topic-pattern", "--assign"]),
        ("-t t", &["duraton.group (--group) is not set"]),
        ("--assign a -G g", &["duraton.assign", "duraton.group"]),
        ("--assign a -t t", &["duraton.assign", "duraton.topics"]),
        ("--assign a --topic-pattern t", &["duraton.assign", "duraton.topicPattern"]),
        ("--assign a --from committed", &["duraton.from", "has no commits"]),
        ("--assign a,b", &["repeat the flag"]),
        ("--assign a:", &["TOPIC:0,1,2"]),
        ("--assign a:-1", &["from 0 up"]),
        ("--assign a:2147483648", &["from 0 up"]),
        (&format!("--assign a:{too_many} --assign b"), &["4001 partitions", "at most 4000"]),
    ];
    for (line, words) in cases {
        run(&mut command(line)).refused(words);
    }
}

#[test]
fn an_unusable_api_key_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in
        [("good", "k\n".into()), ("blank", " \n".into()), ("huge", "k".repeat(20_000))]
    {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let cases: &[(&str, &[&str])] = &[
        ("--api-key-file missing", &["duraton.apiKeyFile", "'missing'", "can't be read"]),
        ("--api-key-file .", &["can't be read"]),
        ("--api-key-file blank", &["empty"]),
        ("--api-key-file huge", &["bytes"]),
        (
            "DURATON_API_KEY=k DURATON_KAFKA_API_KEY_FILE=good",
            &["DURATON_API_KEY", "--api-key-file"],
        ),
        ("DURATON_API_KEY=a\nb", &["duraton.apiKey (DURATON_API_KEY)", "HTTP header"]),
        ("--api-key k", &["DURATON_API_KEY", "--api-key-file"]),
    ];
    for (line, words) in cases {
        run(command(&format!("{line} -G g -t t")).current_dir(&dir)).refused(words);
    }
}

#[test]
fn a_command_line_that_cannot_be_parsed_says_what_was_meant() {
    check_refusals(&[
        ("--retry-mn 1s", &["--retry-mn", "did you mean --retry-min?"]),
        ("run --onpoison=halt", &["did you mean --on-poison?"]),
        ("-Z", &["no option -Z"]),
        ("--group", &["--group", "needs a value"]),
        ("--exit-at-end=yes", &["takes no value"]),
        ("-t a b", &["argument 3", "commas"]),
        ("completion bash", &["did you mean the command completions?"]),
        ("completions", &["SHELL", "missing"]),
        ("completions csh", &["bash", "zsh"]),
        ("-t a completions bash", &["none of the connector's options"]),
    ]);
}

#[test]
fn one_run_reports_every_problem() {
    let ran = run(&mut command("-t a/b,c/d --retry-min 5 run -X acks=0 --url x --from 1"));
    let subjects =
        ["'a/b'", "'c/d'", "retry.min", "acks", "duraton.url", "duraton.from", "duraton.group"];
    assert_eq!((ran.code, ran.stderr.lines().count()), (Some(2), subjects.len()), "{ran:#?}");
    assert!(subjects.iter().all(|subject| ran.stderr.contains(subject)), "{ran:#?}");
}

#[test]
fn refusals_follow_the_log_format_and_ignore_the_log_level() {
    for line in [
        "RUST_LOG=off --log-format json -G g -t a\u{1b}\u{2028}b",
        "DURATON_KAFKA_LOG_FORMAT=json -q -G g",
        "DURATON_KAFKA_LOG_FORMAT=json --no-such-flag",
        "--no-such-flag --log-format json",
        "--no-such-flag --log-format=json",
    ] {
        let ran = run(&mut command(line));
        let entry: serde_json::Value = serde_json::from_str(&ran.stderr).expect(line);
        assert!(
            ran.code == Some(2) && entry["level"] == "error" && ran.stderr.is_ascii(),
            "{ran:#?}"
        );
        entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[test]
fn exactly_once_is_refused_without_copies_or_without_commits() {
    check_refusals(&[
        ("--poison-exactly-once", &["duraton.poison.exactlyOnce", "'commit-and-log' by default"]),
        ("--poison-exactly-once --on-poison halt", &["'halt'", "only commit-and-produce"]),
    ]);
    let copying = "--on-poison commit-and-produce --poison-topic p --poison-exactly-once";
    run(&mut command(&format!("--assign t {copying}"))).refused(&["--assign commits nothing"]);
}

#[test]
fn a_flag_that_takes_one_value_is_refused_a_second() {
    for setting in settings::ALL.iter().filter(|setting| setting.takes_one_value()) {
        let line = format!("--{0} Zq8X run --{0} Zq8Y", setting.flag);
        let ran = run(&mut command(&line));
        ran.refused(&[&format!("{setting} is given 2 times")]);
        assert!(!ran.stderr.contains("Zq8"), "{ran:#?}");
    }
    check_refusals(&[
        ("status --listen 1 --listen 2", &["(--listen) is given 2 times"]),
        ("preview -n 1 -n 2", &["--count", "more than once"]),
        ("replay --since a --since b", &["--since", "more than once"]),
        ("offsets reset --to 1 --to 2", &["--to", "more than once"]),
    ]);
}

#[test]
fn a_thread_that_cannot_start_names_the_limit_in_its_way() {
    // So long an expression is compiled on a stack of about 500 MB.
    let filter = format!(".value # {}", "a".repeat(32_000));
    for (flag, name) in [("-v", "address space"), ("-d", "data memory")] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit {flag} 409600 && exec "$@""#), "sh"]);
        shell.arg(env!("CARGO_BIN_EXE_duraton-kafka"));
        shell.args(["check", "--offline", "-G", "g", "-t", "t", "--filter", &filter]);
        run(&mut shell).refused(&[name, &format!("400 MiB (ulimit {flag})")]);
    }
}
