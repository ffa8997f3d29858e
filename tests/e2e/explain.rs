//! `explain`: each verdict, and that it claims no more than Kafka shows.

use regex::Regex;
use serde_json::{Value, json};

use crate::offsets::{expect_refusal, expect_words, prose, report};
use crate::support::{
    Answer, Launch, Listener, Record, Scene, Trial, numbers, shared, side_by_side, strict,
    wait_until,
};

/// Of partition 0, with the group and no topics.
fn explain(scene: &Scene, offset: i64) -> Launch {
    let record = format!("{}:0:{offset}", scene.topic.name);
    scene.bare_connector().args(["explain", &record, "-G", &scene.group.name])
}

#[track_caller]
fn check(launch: Launch, verdict: &str, words: &[&str]) -> Value {
    let found = report(launch);
    assert_eq!(found["verdict"], verdict, "{found}");
    expect_words(&found["notes"].to_string(), words);
    found
}

#[test]
fn it_tells_apart_all_that_an_offset_can_hold() {
    let scene = Scene::with(numbers(0..3));
    let writer = scene.topic.transactional_writer();
    writer.abort(0, ["3"]);
    writer.commit(0, ["5", "6"]);
    writer.leave_open(0, ["8"]);
    scene.topic.delete_records_below(0, 1);
    scene.group.commit(&scene.topic, 0, 3);
    let cases = [
        (0, "removed-by-retention", "can't tell whether the record was read"),
        (2, "committed", "--from or a reset skipped"),
        (3, "aborted", "never sent"),
        (4, "transaction-marker", "not compacted"),
        (5, "next-in-line", "has committed 3"),
        (6, "not-reached", "behind up to 3 records"),
        (7, "transaction-marker", "not compacted"),
        (8, "open-transaction", "began at offset 8"),
        (9, "not-written", "will get the offset 9"),
        (i64::MAX, "not-written", "will get the offset 9"),
    ];
    side_by_side(cases, |(offset, verdict, words)| {
        check(explain(&scene, offset), verdict, &[words]);
    });
    assert_eq!((scene.duraton.count(), scene.committed()), (0, Some(3)));
}

#[test]
fn a_gap_in_a_compacted_topic_is_not_claimed_for_certain() {
    let config =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let scene = Scene::on(shared().topic_with(1, &config));
    for keys in ["abb", "c"] {
        scene.topic.produce(keys.chars().map(|key| Record::new("1").key(key.to_string())));
    }
    wait_until("compaction", || scene.topic.read(0).len() == 3);
    let words = ["may instead be a transaction marker", "not delivered"];
    check(explain(&scene, 1), "removed-by-compaction", &words);
    assert!(!scene.group.exists());
}

#[test]
fn with_only_the_connectors_rights_it_says_what_it_cannot_see() {
    let trial = Trial::new();
    trial.topic.transactional_writer().commit(0, ["0"]);
    wait_until("the marker", || trial.topic.end(0) == 2);
    trial.group.commit(&trial.topic, 0, 2);
    strict().set_password(&trial.user, "right");
    strict().add_rules(&trial.user, &trial.rules());
    let explain = |offset: i64| {
        (trial.launch(Listener::Sasl))
            .args(["-X", "security.protocol=sasl_plaintext", "-X", "sasl.mechanism=SCRAM-SHA-256"])
            .args(["-X", &format!("sasl.username={}", trial.user), "-X", "sasl.password=right"])
            .args(["explain", &format!("{}:0:{offset}", trial.topic.name)])
    };
    check(explain(1), "no-record", &["DescribeConfigs"]);
    trial.poison.produce(["1"]);
    check(explain(0), "committed", &["can't be searched", "not authorized", "or refused"]);
}

#[test]
fn a_committed_record_gets_the_dedupe_id_that_was_sent_and_a_search_that_finds_its_log_line() {
    let values = [r#"{"id":"a"}"#, r#"{"id":"b"}"#, r#"{"id":"c","test":true}"#, "not JSON"];
    let scene = Scene::with(values);
    let shaping = ["--filter", ".value.test | not", "--dedupe-prefix", "eu/"];
    let shaping = [&shaping[..], &["--dedupe-id", r"\(.value.id)"]].concat();
    let explain = |offset| explain(&scene, offset).args(&shaping);
    let waiting = check(explain(2), "not-reached", &["no commit", "it is dropped"]);
    assert_eq!(waiting["outcome"], "filtered");

    scene.duraton.answer(|request| match request.json()["dedupeId"].as_str() {
        Some("eu/b") => Answer::status(422),
        _ => Answer::accept(),
    });
    let log = scene.connector().args(&shaping).run_to_end().log();
    let is_logged =
        |found: &Value| Regex::new(found["logSearch"].as_str().unwrap()).unwrap().is_match(&log);
    for (offset, request) in (0..).zip(scene.duraton.wait_requests(2)) {
        let found = check(explain(offset), "committed", &["or refused and logged"]);
        assert_eq!(found["dedupeId"], request.json()["dedupeId"]);
        assert_eq!(is_logged(&found), offset == 1);
    }
    check(explain(2), "filtered", &["filter", "other settings"]);
    assert!(is_logged(&check(explain(3), "would-be-poison", &["JSON"])));
    expect_words(&prose(explain(0)), &[":0:0 committed", "dedupe id eu/a", "offset=0"]);
}

#[test]
fn it_finds_the_copy_in_the_poison_topic_or_says_that_the_search_was_cut_short() {
    let (scene, poison) = (Scene::with(["0", "1", "not JSON", "3"]), shared().topic(1));
    poison.produce(["no copy"]);
    scene.duraton.answer_offset(1, Answer::status(422).body("no such customer"));
    scene.connector().poison_to(&poison).run_to_end();
    let explain = |offset| explain(&scene, offset).poison_to(&poison);

    let copy = &check(explain(1), "in-poison-topic", &["422", "no such customer"])["poisonCopy"];
    assert_eq!((&copy["offset"], &copy["status"]), (&json!(1), &json!(422)));
    check(explain(2), "in-poison-topic", &["could not be made into an event"]);
    let accepted = check(explain(3), "committed", &["no copy, that means accepted"]);
    assert_eq!(accepted["dedupeId"], format!("{}:0:3", scene.topic.name));
    let unsure = ["cut short after 1 record", "or refused"];
    check(explain(3).args(["--search-limit", "1"]), "committed", &unsure);

    scene.group.commit(&scene.topic, 0, 1);
    check(explain(1), "next-in-line", &["has a copy"]);
    scene.topic.delete_records_below(0, 2);
    check(explain(1), "in-poison-topic", &["Retention removed", "422"]);
}

#[test]
fn it_says_when_the_settings_would_never_send_a_record_or_keep_no_commit() {
    let scene = Scene::abc();
    check(explain(&scene, 1).args(["--from", "latest"]), "before-start", &["would start at 3"]);
    let other = shared().topic(1);
    check(explain(&scene, 1).args(["-t", &other.name]), "not-selected", &["do not read"]);
    let record = format!("{}:0:1", scene.topic.name);
    check(scene.bare_connector().args(["explain", &record]), "in-log", &["no group"]);
    assert!(!scene.group.exists());
}

#[test]
fn the_payload_is_shown_only_when_asked_for_and_then_as_text() {
    let scene = Scene::with([Record::new("private\u{1b}[2J").key("personal")]);
    for format in [&[][..], &["--json"]] {
        let plain = prose(explain(&scene, 0).args(format));
        assert!(!plain.contains("private") && !plain.contains("personal"), "{plain}");
        let full = prose(explain(&scene, 0).args(format).args(["--log-payloads"]));
        expect_words(&full, &["private", "personal"]);
        assert!(!full.contains('\u{1b}'), "{full}");
    }
}

#[test]
fn a_record_that_is_misnamed_is_refused() {
    let scene = Scene::abc();
    let form = "TOPIC:PARTITION:OFFSET";
    let cases = [
        (":0", 2, form),
        (":0:-1", 2, form),
        (":x:1", 2, form),
        (":1:0", 1, "the topic has 1"),
        ("-missing:0:0", 1, "does not exist"),
    ];
    side_by_side(cases, |(rest, status, cause)| {
        let record = format!("{}{rest}", scene.topic.name);
        expect_refusal(scene.bare_connector().args(["explain", &record]), status, &[cause]);
    });
}
