//! Filters, transforms and templates in the running connector.

use serde_json::json;

use crate::support::{Answer, Record, Scene};

#[test]
fn a_dropped_record_is_committed_counted_and_logged_with_its_filter() {
    let scene = Scene::with(["1", "2", "3", "4"]);
    let filters = ["--filter", ".value > 1", "--filter", ".value < 3", "-v"];
    let connector = scene.connector().args(filters).run_to_end();
    assert_eq!((scene.duraton.offsets(), scene.committed()), (vec![1], Some(4)));
    assert_eq!(connector.lines(&["offset=0", "filter 1 (.value > 1) is not true"]).len(), 1);
    assert_eq!(connector.lines(&["filter 2 (.value < 3) is not true"]).len(), 2);
    assert_eq!(connector.lines(&["accepted=1", "skipped=3", "poison=0"]).len(), 1);
}

#[test]
fn a_dropped_record_takes_no_commit_past_an_unsettled_one() {
    for concurrency in ["1", "4"] {
        let scene = Scene::abc();
        scene.duraton.answer_offset(1, Answer::status(503));
        let args =
            ["--filter", r#".value != "C""#, "--ordering", "none", "--concurrency", concurrency];
        let launch = scene.connector().short_session().args(args);
        let mut connector = launch.start();
        scene.expect_stall_at(1);
        connector.kill();
        assert_eq!(scene.committed(), Some(1));

        scene.duraton.accept_all();
        launch.run_to_end();
        assert_eq!(scene.committed(), Some(3));
        assert!(!scene.duraton.offsets().contains(&2));
    }
}

#[test]
fn expressions_see_keys_headers_and_timestamps() {
    let headed = Record::new("1").key(b"\xFF\0\x01").timestamp(1_700_000_000_000);
    let headed = headed.header("a", "1").header("a", "2\n").null_header("b").header(b"\xFE", "");
    let scene =
        Scene::with([headed, Record::new("2").key(b"\xFE\0\x01"), Record::new("3").key("é")]);
    scene.connector().args(["--transform", "."]).run_to_end();

    let seen: Vec<_> = scene.duraton.requests().iter().map(|it| it.json()["data"].take()).collect();
    let first = json!({
        "topic": scene.topic.name, "partition": 0, "offset": 0, "timestamp": 1_700_000_000_000_i64,
        "key": "/wAB", "headers": {"a": "2\n", "b": null, "/g==": ""}, "value": 1,
    });
    assert_eq!(seen[0], first);
    assert_eq!([&seen[1]["key"], &seen[2]["key"]], ["/gAB", "é"]);
}

#[test]
fn a_null_dedupe_id_is_poison_and_a_null_session_is_left_out() {
    let scene = Scene::with([r#"{"id":7,"s":"x"}"#, "{}", r#"{"id":8}"#]);
    let args =
        ["--dedupe-id", r"\(.value.id)", "--dedupe-prefix", "eu-", "--session", r"s-\(.value.s)"];
    let connector = scene.connector().args(args).run_to_end();

    let requests = scene.duraton.requests();
    let fields: Vec<_> =
        requests.iter().map(|it| (it.raw("dedupeId"), it.raw("session"))).collect();
    assert_eq!(fields, [(Some(r#""eu-7""#), Some(r#""s-x""#)), (Some(r#""eu-8""#), None)]);
    assert_eq!(connector.lines(&["poison", "offset=1", "dedupe id (.value.id)", "null"]).len(), 1);
}

#[test]
fn a_failure_quotes_the_record_only_under_log_payloads() {
    for (more, quoted) in [("-v", false), ("--log-payloads", true)] {
        let scene = Scene::with([Record::new("1").header("h", "PRIVATE")]);
        let args = ["--filter", ".headers.h + 1", "--on-poison", "halt", more];
        let mut connector = scene.connector().args(args).start();
        connector.expect_exit(3);
        connector.wait_log(&["filter 1 (.headers.h + 1) failed: cannot calculate"]);
        assert_eq!(connector.log().contains("PRIVATE"), quoted, "{}", connector.log());
    }
}

#[test]
fn an_expression_that_never_ends_makes_its_record_poison_and_the_others_go_on() {
    let scene = Scene::with(["0", "1", "0"]);
    let endless = ".value | try until(. == 0; .) catch true";
    let args = ["--filter", endless, "--max-record-bytes", "16KiB"];
    let connector = scene.connector().args(args).run_to_end();
    assert_eq!((scene.duraton.offsets(), scene.committed()), (vec![0, 2], Some(3)));
    assert_eq!(connector.lines(&["poison", "offset=1", endless, "too many steps"]).len(), 1);
}
