//! `--split`: several events of one record.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use crate::support::{Answer, Duraton, Launch, Operator, Request, Scene, shared, side_by_side};

fn splitting(scene: &Scene) -> Launch {
    scene.connector().args(["--split", ".value[]"])
}

pub fn parts(requests: &[Request]) -> String {
    Vec::from_iter(requests.iter().map(Request::part)).join(" ")
}

fn answer_data(duraton: &Duraton, data: &'static str, status: u16) {
    duraton.answer(move |it| match it.json()["data"] == data {
        true => Answer::status(status),
        false => Answer::accept(),
    });
}

#[test]
fn each_output_is_an_event_in_order_and_no_output_drops_the_record() {
    let scene = Scene::with([r#"["a","skip","c"]"#, "[]", r#"["d"]"#]);
    let transform = r#"select(.value != "skip") | "\(.value)\($index) of \($original | length)""#;
    splitting(&scene).args(["--transform", transform, "--event-name", r"e\($index)"]).run_to_end();
    let id = |rest| format!("{}:0:{rest}", scene.topic.name);
    let expected = [
        json!({"name": "e0", "data": "a0 of 3", "dedupeId": id("0#0")}),
        json!({"name": "e2", "data": "c2 of 3", "dedupeId": id("0#2")}),
        json!({"name": "e0", "data": "d0 of 1", "dedupeId": id("2#0")}),
    ];
    assert_eq!(Vec::from_iter(scene.duraton.requests().iter().map(Request::json)), expected);
    assert_eq!(scene.committed(), Some(3));
}

#[test]
fn a_failing_part_holds_the_commit_and_only_a_crash_repeats_the_parts_before_it() {
    let scene = Scene::with([r#"["x"]"#, r#"["a","stuck","c"]"#]);
    answer_data(&scene.duraton, "stuck", 503);
    let launch = splitting(&scene).short_session();
    let mut first = launch.start();
    scene.expect_stall_at(1);
    first.kill();
    assert_eq!(parts(&scene.duraton.accepted()), "0#0 1#0");

    scene.duraton.accept_all();
    let before = scene.duraton.accepted();
    launch.run_to_end();
    let all = scene.duraton.accepted();
    assert!(parts(&all).ends_with("1#0 1#1 1#2"), "{}", parts(&all));
    assert_eq!(all[all.len() - 3].body, before[1].body);
}

#[test]
fn refused_parts_make_one_copy_and_replay_sends_only_those_under_the_same_split() {
    side_by_side([false, true], |exactly_once| {
        let scene = Scene::with([r#"["bad","b","bad","bad",5]"#, r#"["z"]"#]);
        let poison = shared().topic(1);
        answer_data(&scene.duraton, "BAD", 422);
        let launch = splitting(&scene).poison_to(&poison);
        let upper = launch.clone().args(["--transform", ".value | ascii_upcase"]);
        let run = upper.clone().args(exactly_once.then_some("--poison-exactly-once")).run_to_end();
        assert_eq!(parts(&scene.duraton.requests()), "0#0 0#1 0#2 0#3 1#0");
        assert_eq!(run.lines(&["poison record", "parts=0,2-4", "status=422"]).len(), 1);
        let [copy] = &poison.read(0)[..] else { panic!("one copy") };
        // The start of the SHA-256 of `.value[]`.
        assert_eq!(copy.header_text("duraton.parts"), Some("0,2-4;split=57e69d74f2758ea1"));

        let record = format!("{}:0:0", scene.topic.name);
        let mut explain = upper.args(["explain", &record, "--json"]).start();
        explain.expect_exit(0);
        let said: Value = serde_json::from_str(&explain.stdout()).unwrap();
        assert_eq!(said["poisonCopy"]["parts"], "0,2-4");
        assert_eq!(said["dedupeIds"][1], format!("{record}#1"));

        let mut changed =
            launch.clone().args(["--split", ".value | reverse[]"]).args(["replay"]).start();
        changed.expect_exit(1);
        assert!(changed.stdout().contains("the split has changed"), "{}", changed.stdout());
        assert_eq!(scene.duraton.count(), 5);
        launch.args(["replay"]).start().expect_exit(0);
        assert_eq!(parts(&scene.duraton.requests()[5..]), "0#0 0#2 0#3 0#4");
    });
}

#[test]
fn records_with_one_bad_part_each_are_no_outage() {
    let scene = Scene::with([r#"["good","bad"]"#; 30]);
    answer_data(&scene.duraton, "bad", 422);
    let run = splitting(&scene).run_to_end();
    assert_eq!((scene.duraton.count(), scene.committed()), (60, Some(30)));
    assert_eq!(run.lines(&["poison record, discarded", "parts=1"]).len(), 30);
}

#[test]
fn an_outage_that_begins_inside_a_record_loses_and_repeats_no_part() {
    let scene = Scene::with([r#"["a","b"]"#; 12]);
    scene
        .duraton
        .answer(|it| if it.part() == "0#0" { Answer::accept() } else { Answer::status(400) });
    let connector = splitting(&scene).start();
    connector.wait_log(&["held here"]);
    scene.duraton.accept_all();
    scene.wait_committed(12);
    let mut accepted = Vec::from_iter(scene.duraton.accepted().iter().map(Request::part));
    accepted.sort();
    let mut all = Vec::from_iter((0..24).map(|at| format!("{}#{}", at / 2, at % 2)));
    all.sort();
    assert_eq!(accepted, all);
}

#[test]
fn parts_that_were_refused_just_before_an_outage_ended_get_their_second_try() {
    let scene = Scene::with([r#"["a","b"]"#; 12]);
    scene.duraton.answer(|_| Answer::status(400));
    let connector = splitting(&scene).start();
    connector.wait_log(&["held here"]);
    let is_over = AtomicBool::new(false);
    scene.duraton.answer(move |it| match is_over.fetch_or(it.part() == "0#0", SeqCst) {
        true => Answer::accept(),
        false => Answer::status(400),
    });
    scene.wait_committed(12);
    assert_eq!(scene.duraton.accepted().len(), 24, "{}", parts(&scene.duraton.accepted()));
}

#[test]
fn the_parts_of_a_record_share_one_limit_on_their_steps() {
    let scene = Scene::with([json!(Vec::from_iter(0..2_000)).to_string()]);
    let flags = ["--transform", "[range(1e9) | empty]", "--max-record-bytes", "16KiB"];
    splitting(&scene).args(flags).run_to_end().wait_log(&["too many steps in all"]);
}

#[test]
fn a_shared_id_or_too_many_parts_make_poison_before_any_is_sent() {
    let many = |count| json!(Vec::from_iter(0..count)).to_string();
    let scene = Scene::with(["[1,2,1]".into(), many(10_001), many(10_000)]);
    // So small a buffer holds only some of the parts at a time.
    let flags = ["--dedupe-id", r"id-\(.value)", "--buffer-memory", "512KiB"];
    let run = splitting(&scene).args(flags).run_to_end();
    run.wait_log(&["offset=0", "parts 0 and 2 have the same dedupe id"]);
    run.wait_log(&["offset=1", "more than 10000 outputs"]);
    let ids = scene.duraton.requests().into_iter().map(|it| it.dedupe_id());
    assert!(ids.eq((0..10_000).map(|number| format!("id-{number}"))));
}

#[test]
fn a_clean_stop_finishes_a_record_that_it_has_begun_and_a_pause_does_not() {
    let scene = Scene::with([json!(Vec::from_iter(0..20)).to_string(), "[0]".into()]);
    let launch = splitting(&scene).args(["--rate-limit", "10", "--shutdown-timeout", "30s"]);
    let (mut connector, operator) = Operator::start(&launch);
    scene.duraton.wait_requests(1);
    operator.run("pause").expect(0, "at offset 0");
    operator.run("resume").expect(0, "resumed");
    connector.stop();
    assert_eq!((scene.duraton.count(), scene.committed()), (20, Some(1)));
}
