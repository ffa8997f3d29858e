//! `offsets show` and `offsets reset`: what they report, what they move, and what they refuse.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{
    Acl, Answer, Launch, Listener, Protocol, Record, Scene, numbers, offsets_in, shared,
    side_by_side, strict, unique,
};

/// Has the group and no topics. `$T` stands for the scene's topic.
fn offsets(scene: &Scene, words: &str) -> Launch {
    let words = words.replace("$T", &scene.topic.name);
    scene.bare_connector().args(["offsets"]).args(words.split(' ')).args(["-G", &scene.group.name])
}

/// Its output with each run of white space made one space.
#[track_caller]
pub fn prose(launch: Launch) -> String {
    let mut command = launch.start();
    command.expect_exit(0);
    Vec::from_iter(command.stdout().split_whitespace()).join(" ")
}

#[track_caller]
pub fn report(launch: Launch) -> Value {
    serde_json::from_str(&prose(launch.args(["--json"]))).unwrap()
}

#[track_caller]
pub fn expect_words(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in: {text}");
    }
}

#[track_caller]
pub fn expect_refusal(launch: Launch, status: i32, words: &[&str]) {
    let mut command = launch.start();
    command.expect_exit(status);
    expect_words(&command.log(), words);
    assert_eq!(command.stdout(), "");
}

fn column(report: &Value, name: &str) -> Value {
    report["partitions"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn commits(scene: &Scene) -> [Option<i64>; 2] {
    [0, 1].map(|partition| scene.group.committed(&scene.topic, partition))
}

/// Two partitions of five records, stamped a second apart from the start of 2020.
fn two_by_five() -> Scene {
    let scene = Scene::on(shared().topic_with(2, &[("retention.ms", "-1")]));
    let record = |second: i64| Record::new("1").timestamp((1_577_836_800 + second) * 1_000);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, (0..5).map(record)));
    scene
}

#[test]
fn show_gives_the_commit_the_end_the_lag_and_the_next_records_age() {
    let scene = two_by_five();
    let fresh = report(offsets(&scene, "show -t $T --from latest"));
    assert_eq!(column(&fresh, "committed"), json!([null, null]));
    assert_eq!(column(&fresh, "lag"), json!([0, 0]));
    assert!(!scene.group.exists());

    scene.group.commit(&scene.topic, 0, 3);
    scene.group.commit(&scene.topic, 1, 5);
    let shown = report(offsets(&scene, "show"));
    assert_eq!(column(&shown, "committed"), json!([3, 5]));
    assert_eq!(column(&shown, "end"), json!([5, 5]));
    assert_eq!(column(&shown, "lag"), json!([2, 0]));
    assert_eq!(column(&shown, "nextTimestamp"), json!(["2020-01-01T00:00:03Z", null]));
    assert!(shown["partitions"][0]["nextAgeSeconds"].as_f64().unwrap() > 1e8);
    let text = prose(offsets(&scene, "show"));
    expect_words(&text, &[":0 0 3 5 2 ", ":1 0 5 5 0 -", "0 live members", "up to 2 records"]);
}

#[test]
fn show_tells_of_a_commit_outside_the_log_and_of_an_open_transaction() {
    let scene = two_by_five();
    scene.group.commit(&scene.topic, 0, 1);
    scene.group.commit(&scene.topic, 1, 99);
    scene.topic.delete_records_below(0, 4);
    let writer = scene.topic.transactional_writer();
    writer.leave_open(0, numbers(0..2));
    let notes = ["removed offsets 1 to 3", ":0:5 holds back 2 more", "99, lies past the end"];
    let text = prose(offsets(&scene, "show"));
    expect_words(&text, &notes);
    expect_words(&text, &[":0 4 1 5 1 ", ":1 0 99 5 5 "]);
}

#[test]
fn a_reset_changes_nothing_until_it_is_executed_and_then_does_as_planned() {
    // The words, then the commits, and the records skipped and sent again.
    let cases = [
        ("--to earliest", [0, 0], json!([0, 0]), json!([1, 4])),
        ("$T --to latest", [5, 5], json!([4, 1]), json!([0, 0])),
        ("$T:1 --to 2", [1, 2], json!([0]), json!([2])),
        ("-t $T --to 2020-01-01T00:00:02.5Z", [3, 3], json!([2, 0]), json!([0, 1])),
        ("$T:0 --to 2999-01-01T00:00:00Z", [5, 4], json!([4]), json!([0])),
    ];
    side_by_side(cases, |(words, after, skips, resends)| {
        let scene = two_by_five();
        scene.group.commit(&scene.topic, 0, 1);
        scene.group.commit(&scene.topic, 1, 4);
        let reset = || offsets(&scene, &format!("reset {words}"));
        let plan = report(reset());
        assert_eq!(
            (column(&plan, "skipsUpTo"), column(&plan, "resendsUpTo")),
            (skips, resends.clone())
        );
        assert_eq!((&plan["executed"], commits(&scene)), (&json!(false), [Some(1), Some(4)]));

        let done = prose(reset().args(["--execute"]));
        assert_eq!(commits(&scene), after.map(Some));
        expect_words(&done, &["up to", "read each commit back"]);
        let rewinds = resends.as_array().unwrap().iter().any(|count| count != 0);
        assert_eq!(done.contains("Duraton may drop it"), rewinds, "{done}");
        assert_eq!(scene.duraton.count(), 0);
    });
}

#[test]
fn the_reset_that_a_halt_prints_steps_past_its_record() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(422));
    let launch = scene.connector().args(["--on-poison", "halt"]);
    let mut halted = launch.start();
    halted.expect_exit(3);
    let line = halted.wait_log(&["halting"]);
    prose(scene.bare_connector().args(line.split('`').nth(1).unwrap().split(' ').skip(1)));
    launch.run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn resetting_one_partition_of_a_new_topic_leaves_the_others_starts_where_they_were() {
    let scene = two_by_five();
    expect_words(&prose(offsets(&scene, "reset $T:0 --to 3")), &["will start at the oldest"]);
    assert!(!scene.group.exists());

    let done = prose(offsets(&scene, "reset $T:0 --to 3 --from latest --execute"));
    expect_words(&done, &["up to 2 records that --from would skip", "keeps the start"]);
    scene.connector().args(["--from", "latest"]).run_to_end();
    let sent = [0, 1].map(|partition| offsets_in(&scene.duraton.requests(), partition));
    assert_eq!(sent, [vec![3, 4], vec![]]);
}

#[test]
fn a_groups_first_commit_keeps_the_start_of_a_patterns_other_topics() {
    let scene = Scene::abc();
    let other = shared().missing_topic(&format!("{}.other", scene.topic.name));
    other.create(1, &[]);
    other.produce(numbers(0..2));
    prose(offsets(&scene, "reset $T --to 1 --topic-pattern $T.* --from latest --execute"));
    assert_eq!((scene.committed(), scene.group.committed(&other, 0)), (Some(1), Some(2)));
}

#[test]
fn a_reset_refuses_live_members_and_names_them() {
    side_by_side([Protocol::Cooperative, Protocol::Consumer], |protocol| {
        let scene = Scene::abc();
        let _member = protocol.member(&scene, "app").args(["-X", "client.id=night-shift"]).start();
        scene.wait_committed(3);
        for words in ["reset --to earliest", "reset --to earliest --execute"] {
            expect_refusal(offsets(&scene, words), 1, &["1 live member (night-shift at "]);
        }
        assert_eq!(scene.committed(), Some(3));
        expect_words(&report(offsets(&scene, "show"))["members"].to_string(), &["night-shift"]);
    });
}

#[test]
fn a_reset_that_cannot_be_meant_is_refused_and_commits_nothing() {
    let scene = two_by_five();
    scene.topic.delete_records_below(0, 2);
    let cases = [
        ("$T --to 3", 2, "this would reset 2"),
        ("$T:0 --to 6", 1, "runs from 2 to 5"),
        ("$T:0 --to 1", 1, "runs from 2 to 5"),
        ("$T:2 --to latest", 1, "the topic has 2"),
        ("$T-missing --to latest", 1, "does not exist"),
        ("-t $T,$T-missing --to latest", 1, "does not exist"),
        ("--to latest", 1, "has no commit on any topic"),
        ("$T:0 --to -1", 2, "--to takes"),
        ("$T:0 --to 2020-01-01", 2, "--to takes"),
        ("$T:x --to latest", 2, "TOPIC:PARTITION"),
        ("$T:0", 2, "--to <WHERE> is missing"),
    ];
    side_by_side(cases, |(words, status, cause)| {
        expect_refusal(offsets(&scene, &format!("reset {words} --execute")), status, &[cause]);
    });
    assert!(!scene.group.exists());
    expect_refusal(scene.bare_connector().args(["offsets", "show"]), 2, &["--group"]);
    expect_refusal(scene.bare_connector().args(["offsets"]), 2, &["show, reset"]);
}

#[test]
fn a_commit_that_the_broker_refuses_for_one_partition_fails_the_reset() {
    let scene = strict().scene(1);
    let shut = strict().broker.topic(1);
    let user = unique("user");
    strict().set_password(&user, "right");
    strict().add_rules(&user, &[Acl::topic("Describe", &shut.name)]);
    let launch = Launch::new(strict().address(Listener::Sasl), &scene.duraton.url())
        .args(["-X", "security.protocol=sasl_plaintext", "-X", "sasl.mechanism=SCRAM-SHA-256"])
        .args(["-X", &format!("sasl.username={user}"), "-X", "sasl.password=right"])
        .args(["-G", &scene.group.name, "-t", &scene.topic.name, "-t", &shut.name]);
    let mut reset = launch.args(["offsets", "reset", "--to", "latest", "--execute"]).start();
    reset.expect_exit(1);
    expect_words(&reset.log(), &["failed for 1 of 2", &shut.name, "not authorized"]);
    expect_words(&reset.stdout(), &["FAILED"]);
    assert_eq!((scene.committed(), scene.group.committed(&shut, 0)), (Some(0), None));
}

#[test]
fn each_command_gives_up_on_a_silent_broker() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    side_by_side(
        ["offsets show", "offsets reset --to latest --execute", "explain a:0:0"],
        |words| {
            let launch = Launch::new(&address, &format!("http://{address}")).args(words.split(' '));
            expect_refusal(launch.args(["-G", "g"]), 1, &["cannot reach Kafka", &address]);
        },
    );
}
