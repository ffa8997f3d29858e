//! `check`, as far as it needs no broker.

use std::net::TcpListener;

use serde_json::Value;

use crate::process::{check_refusals, command, run};

#[test]
fn offline_shows_each_setting_with_its_origin() {
    let line = "DURATON_KAFKA_RETRY_MIN=2s DURATON_API_KEY=hunter2 -t a check --offline -G g -t b";
    let ran = run(&mut command(line));
    assert!(ran.code == Some(0) && ran.stderr.is_empty(), "{ran:#?}");
    for words in [
        ["duraton.topics ", "a, b", "command line"],
        ["duraton.retry.min ", "2s", "DURATON_KAFKA_RETRY_MIN"],
        ["duraton.retry.max ", "30s", "default"],
        ["duraton.apiKey ", "[hidden]", "DURATON_API_KEY"],
    ] {
        let shown = ran.stdout.lines().any(|line| words.iter().all(|word| line.contains(word)));
        assert!(shown, "no {words:?} in {ran:#?}");
    }
    assert!(!ran.stdout.contains("hunter2") && !ran.stdout.contains('\x1b'), "{ran:#?}");
}

#[test]
fn offline_opens_no_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let at = listener.local_addr().unwrap();
    let line = format!(
        "DURATON_KAFKA_OAUTH_CLIENT_SECRET=secret check --offline --oauth-client-id id \
         --oauth-token-url http://{at}/token -G g -t t -b {at} --url http://{at} --on-poison commit-and-produce \
         --poison-topic p"
    );
    let ran = run(&mut command(&line));
    listener.set_nonblocking(true).unwrap();
    assert!(ran.code == Some(0) && listener.accept().is_err(), "{ran:#?}");
}

#[test]
fn offline_refuses_what_only_making_a_client_shows() {
    check_refusals(&[
        ("check --offline --retry-min 5", &["--retry-min"]),
        ("check --ofline", &["did you mean --offline"]),
        ("run --offline", &["does not take --offline"]),
        (
            "check --offline -X security.protocol=ssl -X ssl.ca.location=/dev/null/ca.pem",
            &["ssl.ca.location"],
        ),
        (
            "check --offline -X session.timeout.ms=9000 -X max.poll.interval.ms=5000",
            &["consumer", "max.poll.interval.ms"],
        ),
        (
            "check --offline --on-poison commit-and-produce --poison-topic p \
             -X producer.max.in.flight=9",
            &["producer", "max.in.flight"],
        ),
    ]);
}

#[test]
fn json_is_one_object_for_bad_settings_too() {
    for (line, code, status) in [("-G g", 0, "ok"), ("", 2, "fail")] {
        let ran = run(&mut command(&format!("check --offline --json -t t {line}")));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!((ran.code, &report["ok"]), (Some(code), &Value::Bool(code == 0)));
        assert_eq!(report["probes"][0]["status"], status);
        let settings = report["settings"].as_array().unwrap();
        assert!(settings.iter().any(|s| s["key"] == "duraton.topics" && s["value"] == "t"));
    }
}
