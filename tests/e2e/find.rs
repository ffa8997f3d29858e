//! `find`: records by key or by a condition.

use serde_json::Value;

use crate::support::{Answer, Connector, Launch, Record, Scene, aged, shared};

#[track_caller]
fn find(launch: &Launch, arguments: &[&str]) -> (Vec<String>, Connector) {
    let mut find = launch.clone().args(["find", "--json"]).args(arguments).start();
    find.expect_exit(0);
    let brief = |line| {
        let it: Value = serde_json::from_str(line).unwrap();
        format!("{}:{} {}", it["partition"], it["offset"], it["verdict"].as_str().unwrap())
    };
    let mut found = Vec::from_iter(find.stdout().lines().map(brief));
    found.sort();
    (found, find)
}

#[test]
fn each_match_of_a_key_has_its_verdict_and_its_id() {
    let (scene, poison) = (Scene::new(2), shared().topic(1));
    let order = |key: &str, value: &str| Record::new(value).key(key);
    scene.topic.produce_to(
        1,
        [order("o-7", "1"), order("o-8", "2"), order("o-7", "3"), order("o-7", "0")],
    );
    scene.duraton.answer_offset(2, Answer::status(422));
    let launch = scene.connector().poison_to(&poison).args(["--filter", ".value > 0"]);
    launch.run_to_end();
    scene.topic.produce_to(0, [order("o-7", "5"), order("o-7", "6")]);

    let (found, said) = find(&launch, &["--key", "o-7"]);
    assert_eq!(
        found,
        [
            "0:0 next-in-line",
            "0:1 not-reached",
            "1:0 committed",
            "1:2 in-poison-topic",
            "1:3 filtered"
        ]
    );
    said.wait_log(&["5 matches in 6 records"]);
    assert!(said.stdout().contains(&format!(r#""dedupeId":"{}:1:2""#, scene.topic.name)));
    let (found, said) =
        find(&launch, &["--key", "o-7", "-n", "1", &format!("{}:1", scene.topic.name)]);
    assert_eq!(found, ["1:0 committed"]);
    said.wait_log(&["cut short"]);
}

#[test]
fn a_condition_sees_the_decoded_record_and_what_it_cannot_judge_is_counted() {
    let scene = Scene::with(
        [r#"{"id":7}"#, "not JSON", r#"{"id":8}"#].map(|it| Record::new(it).key(r#"{"a": 1}"#)),
    );
    let launch = scene.bare_connector().args(["-t", &scene.topic.name]);
    let (found, said) = find(&launch, &["--where", ".value.id == 8"]);
    assert_eq!(found, ["0:2 in-log"]);
    said.wait_log(&["1 record could not be judged"]);
    assert_eq!(find(&launch, &["--key", r#"{"a":1}"#]).0.len(), 0);
    assert_eq!(find(&launch, &["--key", r#"{"a":1}"#, "--key-format", "json"]).0.len(), 3);
    launch.args(["find", "--where", ".id =="]).start().expect_exit(2);
}

#[test]
fn times_bound_the_search_and_may_be_spans() {
    let scene = Scene::with([60 * 30, 150, 90, 30].map(aged));
    let launch = scene.connector();
    let offsets = |bounds: &[&str]| find(&launch, &[&["--where", "true"], bounds].concat()).0.len();
    assert_eq!(
        [&[][..], &["--since", "1d"], &["--since", "2h"], &["--since", "2h", "--until", "1h"]]
            .map(offsets),
        [4, 3, 2, 1]
    );
}

#[test]
fn an_open_transaction_is_said_to_hide_records_and_a_time_of_day_is_no_span() {
    let scene = Scene::abc();
    let writer = scene.topic.transactional_writer();
    writer.leave_open(0, ["1"]);
    let (found, said) = find(&scene.connector(), &["--where", "true"]);
    assert_eq!(found.len(), 3);
    said.wait_log(&["A transaction that is open at", ":0:3"]);
    scene.connector().args(["find", "--key", "k", "--since", "09:00:00"]).start().expect_exit(2);
}
