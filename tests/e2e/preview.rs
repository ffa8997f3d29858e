//! `preview` on real Kafka: which records it takes, that it tells the truth, and that it changes nothing.

use std::fs::File;
use std::process::Command;

use serde_json::Value;

use crate::support::{
    Launch, Record, Scene, first_segment, numbers, shared, sorted, unique, wait_until,
};

fn member(scene: &Scene) -> Launch {
    scene.connector().args(["preview"])
}

fn alone(scene: &Scene) -> Launch {
    scene.bare_connector().args(["preview"])
}

/// Its topic keeps old records.
fn lasting(partitions: i32) -> Scene {
    Scene::on(shared().topic_with(partitions, &[("retention.ms", "-1")]))
}

#[track_caller]
fn text(launch: Launch) -> String {
    let mut preview = launch.start();
    preview.expect_exit(0);
    preview.stdout()
}

/// Expects these words in the heading, and returns each record's partition and offset.
#[track_caller]
fn places(launch: Launch, heading: &[&str]) -> Vec<(i64, i64)> {
    let mut preview = launch.args(["--json"]).start();
    preview.expect_exit(0);
    preview.wait_log(heading);
    let place = |line| {
        let line: Value = serde_json::from_str(line).unwrap();
        (line["partition"].as_i64().unwrap(), line["offset"].as_i64().unwrap())
    };
    preview.stdout().lines().map(place).collect()
}

#[track_caller]
fn check(launch: Launch, heading: &[&str], expected: impl IntoIterator<Item = i64>) {
    let offsets: Vec<_> = places(launch, heading).into_iter().map(|(_, offset)| offset).collect();
    assert_eq!(offsets, Vec::from_iter(expected));
}

/// A record for each time, counted in seconds from the start of 2020.
fn at(seconds: impl IntoIterator<Item = i64>) -> Vec<Record> {
    let record = |second: i64| Record::new("1").timestamp((1_577_836_800 + second) * 1_000);
    seconds.into_iter().map(record).collect()
}

#[test]
fn it_shows_the_very_requests_that_the_connector_then_sends_and_changes_nothing() {
    let scene = Scene::with([
        Record::new(r#"{ "n": 1.10, "big": 123456789012345678901234567890, "s": "é\u0041" }"#),
        Record::new(r#"{"drop":true}"#),
        Record::new("not JSON"),
        Record::new(r#"{"n":2}"#).key("k").header("trace", "a").header("trace", "b"),
        Record::tombstone().key("k"),
    ]);
    for shaping in [&[][..], &["--transform", "{value, key, headers, timestamp}"]] {
        let (group, before) = (shared().group(), scene.duraton.count());
        let launch = (scene.bare_connector().args(["-G", &group.name, "-t", &scene.topic.name]))
            .args(["--filter", ".value.drop | not", "--tag", r"trace=\(.headers.trace)"])
            .args(["--http-header", "X-Team: s3cret"])
            .args(shaping)
            .env("DURATON_API_KEY", "s3cret");
        let shown = text(launch.clone().args(["preview"]));
        assert!(
            shown.ends_with("3 to deliver, 1 filtered, 1 poison. Nothing was sent or committed.\n")
        );
        assert_eq!((scene.duraton.count(), group.committed(&scene.topic, 0)), (before, None));
        assert!(!group.exists());

        launch.run_to_end();
        let sent = &scene.duraton.requests()[before..];
        let blocks: Vec<_> = shown.split("\n\n").filter(|b| b.contains("  deliver\n")).collect();
        assert_eq!(blocks.len(), sent.len());
        for (block, request) in blocks.iter().zip(sent) {
            let mut lines: Vec<_> = block.split("\n  ").skip(1).collect();
            assert_eq!(lines.pop().unwrap(), request.body);
            let address = format!("{} {}{}", request.method, scene.duraton.url(), request.path);
            assert_eq!(lines.remove(0), address);
            let mut headers: Vec<_> = (request.headers.iter())
                .map(|(name, value)| format!("{name}: {}", value.replace("s3cret", "[hidden]")))
                .collect();
            headers.sort();
            lines.sort();
            assert_eq!(lines, headers);
        }
    }
}

#[test]
fn it_starts_where_the_connector_would_or_else_shows_the_latest() {
    let scene = lasting(1);
    let topic = scene.topic.name.as_str();
    let member = |arguments: &[&str]| member(&scene).args(arguments);
    let alone = |arguments: &[&str]| alone(&scene).args(arguments);
    check(member(&[]), &["no records"], []);

    scene.topic.produce(at(0..30));
    let time = "2020-01-01T00:00:25Z";
    check(member(&[]), &["next 10", &scene.group.name], 0..10);
    check(member(&["--from", time]), &["next 5"], 25..30);
    check(member(&["--from", "latest"]), &["latest 10", "none awaits"], 20..30);
    check(alone(&["-t", topic, "-n", "3"]), &["latest 3", "no group"], 27..30);
    check(alone(&["--topic-pattern", topic, "-n", "99"]), &["latest 30"], 0..30);
    check(alone(&["-t", topic, "--from", time, "-n1"]), &["next record"], [25]);
    check(alone(&["--assign", topic, "--from", "7", "-n2"]), &["next 2"], 7..9);
    assert_eq!(scene.committed(), None);

    scene.topic.delete_records_below(0, 4);
    for (commit, heading, first) in
        [(12, "next", 12), (2, "next", 4), (99, "next", 4), (30, "latest", 20)]
    {
        scene.group.commit(&scene.topic, 0, commit);
        check(member(&["--from", time]), &[heading], first..first + 10);
        assert_eq!(scene.committed(), Some(commit));
    }
}

#[test]
fn many_partitions_are_merged_by_time_and_each_keeps_its_order() {
    let scene = lasting(20);
    let writer = scene.topic.writer(&[]);
    (1..19).for_each(|partition| writer.write(partition, at([50, 51])));
    writer.write(0, at([2, 0, 98]));
    writer.write(19, at([1, 3, 97, 99]));
    let next = places(member(&scene).args(["-n4"]), &["next"]);
    assert_eq!(next, [(19, 0), (0, 0), (0, 1), (19, 1)]);
    let latest = places(alone(&scene).args(["-n3", "-t", &scene.topic.name]), &["latest"]);
    assert_eq!(latest, [(19, 2), (0, 2), (19, 3)]);
}

#[test]
fn markers_and_aborted_records_are_passed_over_at_either_end() {
    let scene = Scene::new(1);
    let writer = scene.topic.transactional_writer();
    writer.abort(0, numbers(0..2));
    writer.commit(0, numbers(3..6));
    writer.abort(0, numbers(7..107));
    wait_until("the last marker", || scene.topic.end(0) == 108);
    check(member(&scene), &["next 3"], 3..6);
    scene.group.commit(&scene.topic, 0, 6);
    check(member(&scene).args(["-n2"]), &["latest 2"], 4..6);
}

#[test]
fn a_running_connector_is_not_disturbed() {
    let scene = Scene::abc();
    let mut connector = scene.connector().start();
    scene.wait_committed(3);
    check(member(&scene).args(["-X", "group.instance.id=one"]), &["latest 3"], 0..3);
    scene.topic.produce(["4"]);
    scene.wait_committed(4);
    assert_eq!(connector.lines(&["assigned"]).len(), 1);
    connector.stop();
    assert_eq!(sorted(scene.duraton.offsets()), [0, 1, 2, 3]);
}

#[test]
fn what_cannot_be_read_ends_it_with_status_1() {
    let (scene, missing) = (Scene::abc(), unique("missing"));
    let segment = File::options().write(true).open(first_segment(&scene.topic.name, 0)).unwrap();
    let last = segment.metadata().unwrap().len() - 2;
    std::os::unix::fs::FileExt::write_at(&segment, b"!", last).unwrap();
    let cases = [
        (["-t", &missing], "does not exist"),
        (["--topic-pattern", &missing], "no topic"),
        (["--assign", &format!("{}:5", scene.topic.name)], "does not exist"),
        (["-t", &scene.topic.name], "corrupt"),
    ];
    for (arguments, words) in cases {
        let mut preview = alone(&scene).args(arguments).start();
        preview.expect_exit(1);
        preview.wait_log(&["error", words]);
        assert_eq!(preview.stdout(), "");
    }
}

#[test]
fn what_kcat_prints_gives_the_same_requests_as_the_topic_itself() {
    let scene = Scene::with([
        Record::new("é\n\"x\"").key("k").header("a", "1").header("a", "2").null_header("n"),
        Record::new(Vec::from_iter(0..=255)).key([0xff, 0]).header("b", [0xfe, 1]),
        Record::tombstone().key(""),
        Record::new(""),
    ]);
    let topic = scene.topic.name.as_str();
    let dump = tempfile::NamedTempFile::new().unwrap();
    let mut kcat = Command::new("kcat");
    kcat.args(["-F", "/dev/null", "-b", shared().address(), "-C", "-e", "-J", "-t", topic]);
    let status = kcat.stdout(dump.reopen().unwrap()).status();
    assert!(status.expect("this test needs kcat; scripts/test installs it").success());

    let settings = ["--json", "--value-format", "base64", "--transform", "."];
    let piped = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"))
        .args(["preview", "--stdin", "-b", shared().address(), "--url", &scene.duraton.url()])
        .args(settings)
        .env_clear()
        .stdin(dump.reopen().unwrap())
        .output()
        .unwrap();
    let direct = text(member(&scene).args(settings));
    assert_eq!(direct.matches(r#""outcome":"deliver""#).count(), 4);
    assert_eq!(String::from_utf8(piped.stdout).unwrap(), direct);
}
