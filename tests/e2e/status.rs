//! `status` against a running connector. `tests/cli/status.rs` has the layout.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Answer, Operator, Scene, free_port, numbers, signal, spawn_tied};

#[test]
fn a_stuck_partition_comes_first_and_is_explained() {
    let scene = Scene::new(2);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..5)));
    scene.duraton.answer(|request| match (request.partition(), request.offset()) {
        (1, 2) => Answer::status(503),
        _ => Answer::accept(),
    });
    let launch =
        scene.connector().args(["--retry-min", "5m", "--retry-max", "5m", "--stall-warning", "1s"]);
    let (_connector, operator) = Operator::start(&launch);
    operator.wait_status("a stall", |all| {
        all.len() == 2
            && all[1]["state"] == "stalled"
            && all[1]["lag"] == 3
            && all[1]["committed"] == 2
    });

    let status: Value = serde_json::from_str(&operator.run("status --json").expect(0, "")).unwrap();
    let stuck = &status["partitions"][1];
    let fields =
        ["topic", "partition", "offset", "attempts", "lastStatus"].map(|name| &stuck[name]);
    assert_eq!(json!(fields), json!([scene.topic.name, 1, 2, 1, 503]));
    assert!(stuck["lastError"].is_string() && stuck["nextRetry"].is_string(), "{stuck}");

    let table = operator.run("status").expect(0, "1 stalled");
    let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(row[..3], [&format!("{}:1", scene.topic.name), "stalled", "3"]);
    for words in ["stuck at offset 2 for ", "1 attempt", "next try in 4m", "last answer", "503"] {
        assert!(table.contains(words), "no {words} in {table}");
    }
}

#[test]
fn watch_outlasts_a_restart_and_ends_cleanly() {
    let (scene, address) = (Scene::abc(), free_port().to_string());
    let (mut connector, operator) = Operator::start_on(&scene.connector(), &address);
    let mut command = operator.command("status --watch");
    command.stdout(Stdio::piped());
    let mut watch = spawn_tied(command);
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut expect =
        |words| assert!(lines.by_ref().take(400).any(|l| l.contains(words)), "{words}");
    expect("caught up");
    connector.stop();
    expect("still trying");
    let _restarted = Operator::start_on(&scene.connector(), &address);
    expect("caught up");
    signal(watch.id(), libc::SIGINT);
    assert_eq!(watch.wait().unwrap().code(), Some(0));
}
