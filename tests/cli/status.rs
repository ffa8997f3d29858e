//! How `status`, `pause` and `resume` find a connector, and how a status is laid out.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::process::{SILENT, check_refusals, command, run};

/// Answers each request with the next list of partitions, and then closes. Returns its port.
fn serve(answers: impl IntoIterator<Item = Vec<Value>, IntoIter: Send + 'static>) -> u16 {
    let (listener, answers) = (TcpListener::bind("127.0.0.1:0").unwrap(), answers.into_iter());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (partitions, socket) in answers.zip(listener.incoming()) {
            let mut socket = socket.unwrap();
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            let answer = format!("HTTP/1.1 200 OK\r\n\r\n{}", json!({ "partitions": partitions }));
            socket.write_all(answer.as_bytes()).unwrap();
        }
    });
    port
}

fn table(partitions: Vec<Value>) -> String {
    let ran = run(&mut command(&format!("status --listen {}", serve([partitions]))));
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

#[test]
fn the_table_fits_100_columns_and_escapes_what_the_server_says() {
    for error in ["x".repeat(5000), "界".repeat(500), "\u{1b}[2J\u{9b}\r\n ".repeat(100)] {
        let shown = table(vec![json!({
            "topic": format!("\u{1b}é{}", "t".repeat(249)), "partition": i32::MAX, "state": "stalled",
            "offset": i64::MAX, "lag": i64::MAX, "rate": 1e300, "stallSeconds": 1e300,
            "attempts": u64::MAX, "lastError": error, "retentionRisk": true, "retentionSeconds": 5400,
        })]);
        let width = |line: &str| line.chars().count() + line.matches('界').count();
        assert!(
            shown.lines().all(|line| width(line) <= 100) && shown.lines().count() < 12,
            "{shown}"
        );
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
        for words in ["stalled", "last error", "retention may delete unsent records in 1h30m"] {
            assert!(shown.contains(words), "no {words} in {shown}");
        }
    }
}

#[test]
fn trouble_comes_first_and_a_long_healthy_list_is_summed_up() {
    let one = |(at, state)| json!({ "topic": "t", "partition": at, "state": state, "lag": at });
    let states = ["flowing"; 100].into_iter().chain(["paused", "retrying", "stalled"]);
    let shown = table(states.enumerate().map(one).collect());
    let rows = shown.lines().filter_map(|line| line.strip_prefix("t:")?.split(' ').next());
    assert_eq!(Vec::from_iter(rows.take(4)), ["102", "101", "100", "99"]);
    assert!(shown.ends_with("and 80 more: 80 flowing; lag 3,160; 0/s\n"), "{shown}");
}

#[test]
fn held_records_are_shown_only_where_there_are_some() {
    let row = |held| table(vec![json!({ "topic": "t", "state": "retrying", "held": held })]);
    assert!(row(12).contains("12 refused records held for a second try"), "{}", row(12));
    assert!(!row(0).contains("held"), "{}", row(0));
}

#[test]
fn watch_shows_the_trend_and_the_time_to_catch_up() {
    let at = |lag| vec![json!({ "topic": "t", "state": "flowing", "lag": lag, "rate": 10 })];
    let mut watch = command(&format!("status --watch --listen {}", serve([at(6010), at(6000)])));
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let second = lines.take(10).filter(|line| line.starts_with("t:0")).nth(1);
    watch.kill().unwrap();
    watch.wait().unwrap();
    // Ten a second leaves ten minutes, or more if the second was a long one.
    let cells: Vec<_> = second.as_deref().unwrap().split_whitespace().collect();
    let minutes: u32 = cells[6].split_once('m').unwrap().0.parse().unwrap();
    assert!(cells[5] == "█▁" && minutes >= 9, "{cells:?}");
}

#[test]
fn the_connectors_file_is_enough_though_its_other_secrets_are_unreadable() {
    let dir = tempfile::tempdir().unwrap();
    let (file, port) = (dir.path().join("connector.yaml"), serve([vec![], vec![], vec![]]));
    let text = format!(
        "duraton:\n  listen: 0.0.0.0:{port}\n  apiKeyFile: missing\n  admin.keyFile: missing\n\
         kafka:\n  sasl.password: ${{file:missing}}\n"
    );
    fs::write(&file, text).unwrap();
    for name in ["status", "pause", "resume t:0"] {
        let line = format!("ALL_PROXY=http://{} {name} --json -c {}", *SILENT, file.display());
        let ran = run(&mut command(&line));
        assert_eq!((ran.code, &*ran.stdout), (Some(0), "{\"partitions\":[]}\n"), "{ran:?}");
    }
}

#[test]
fn a_connector_that_hangs_up_is_exit_1() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || listener.incoming().for_each(drop));
    for name in ["status", "status --watch", "pause", "resume"] {
        let ran = run(&mut command(&format!("{name} --listen {address}")));
        assert!(ran.code == Some(1) && ran.stderr.contains(&address), "{ran:?}");
    }
}

#[test]
fn bad_listener_settings_are_refused() {
    check_refusals(&[
        ("status --ready", &["--listen", "not set"]),
        ("DURATON_KAFKA_GROUP= status", &["--group", "--listen"]),
        ("status --listen 0", &["the port that the connector logged"]),
        ("pause t:x", &["TOPIC:PARTITION"]),
        ("-G g -t t --listen localhost", &["--listen", "HOST:PORT"]),
        ("-G g -t t --listen http://localhost:1", &["HOST:PORT"]),
        ("-G g -t t --listen 0 --admin-token x", &["DURATON_KAFKA_ADMIN_TOKEN"]),
    ]);
}
