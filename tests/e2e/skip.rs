//! `skip`: an operator sets records aside.

use serde_json::{Value, json};

use crate::group::{member, operate, three_members, wait_rows};
use crate::support::{
    Answer, Connector, Protocol, Record, Request, Scene, Valve, keyed, numbers, offsets_in, shared,
    side_by_side, sorted,
};

#[track_caller]
fn skip(scene: &Scene, rest: &str, exit: i32) -> Connector {
    operate(scene, &format!("skip {}:{rest}", scene.topic.name), exit)
}

fn accepted(scene: &Scene) -> Vec<i64> {
    sorted(scene.duraton.accepted().iter().map(Request::offset).collect())
}

#[test]
fn a_stuck_record_is_shown_copied_and_replayed_while_the_others_flow() {
    side_by_side(["", "--poison-exactly-once", "--concurrency=4"], |flag| {
        let (scene, poison) = (Scene::new(3), shared().topic(1));
        scene.duraton.answer(|it| {
            if it.json()["data"] == "bad" { Answer::status(500) } else { Answer::accept() }
        });
        let launch = |name: &str| {
            member(&scene, Protocol::Cooperative, name)
                .poison_to(&poison)
                .args(flag.split_whitespace())
        };
        let mut members = three_members(&scene, launch);
        let records =
            [Record::new("0"), Record::new(r#""bad""#).header("h", "v"), Record::new("2")];
        scene.topic.produce_to(1, records.map(|it| it.key("k")));
        let rows = wait_rows(&scene, "a stall", |rows| rows[0]["state"] == "stalled");
        let owner =
            ["a", "b", "c"].iter().position(|name| rows[0]["owner"]["clientId"] == *name).unwrap();
        members[owner].wait_log(&[
            "stalled for",
            &format!("`duraton-kafka skip {}:1:1 --execute -b ", scene.topic.name),
        ]);

        let plan = skip(&scene, "1:1", 0);
        let shown: Value = serde_json::from_str(&plan.stdout()).unwrap();
        let fields = ["offset", "key", "payload", "headers"].map(|it| shown[it].clone());
        assert_eq!(fields, [json!(1), json!("k"), json!(r#""bad""#), json!(["h", "v"])]);
        plan.wait_log(&["Nothing was changed"]);
        // The order outlives the owner that it was meant for.
        members[owner].kill();
        skip(&scene, "1:1 --execute --reason broken", 0);
        scene.group.wait_committed(&scene.topic, 1, 3);
        assert_eq!(offsets_in(&scene.duraton.accepted(), 1), [0, 2]);
        let [copy] = &poison.read(0)[..] else { panic!("one copy") };
        let why = copy.header_text("duraton.error").unwrap();
        assert!(
            why.starts_with("set aside with skip by ada@") && why.ends_with(": broken"),
            "{why}"
        );

        scene.duraton.accept_all();
        scene.connector().poison_to(&poison).args(["replay"]).start().expect_exit(0);
        assert_eq!(offsets_in(&scene.duraton.accepted(), 1), [0, 2, 1]);
    });
}

#[test]
fn a_request_that_hangs_is_cut_short_and_its_line_is_written_whatever_the_filter() {
    let scene = Scene::abc();
    let valve = Valve::on(&scene.duraton, |it| it.offset() == 1);
    let flags = ["--request-timeout", "10m", "--retry-min", "10m", "--retry-max", "10m"];
    let connector = scene.connector().args(flags).env("RUST_LOG", "off").start();
    valve.wait_held(1);
    scene.wait_committed(1);
    skip(&scene, "0:1 --execute", 0).wait_log(&["Done"]);
    scene.wait_committed(3);
    connector.wait_log(&["poison record, discarded", "offset=1", "set aside with skip"]);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn a_range_frees_a_hold_and_so_it_does_in_a_pause() {
    side_by_side([false, true], |pauses| {
        let scene = Scene::with(numbers(0..15));
        scene.duraton.answer(|_| Answer::status(422));
        let connector = scene.connector().start();
        connector.wait_log(&["held here", &format!("skip {}:0:0 --execute", scene.topic.name)]);
        pauses.then(|| operate(&scene, "pause", 0));
        assert_eq!(skip(&scene, "0:0-14 --execute", 0).stdout().lines().count(), 15);
        assert_eq!(scene.committed(), Some(15));
        assert_eq!(connector.lines(&["poison record", "set aside with skip"]).len(), 15);
    });
}

#[test]
fn an_unknown_schema_is_named_in_the_status_and_skipped_with_its_bytes_kept() {
    let scene = Scene::with([Record::new([0, 0, 0, 0, 7, 0xff]), Record::new("1")]);
    let _connector = scene.connector().args(["--value-format", "auto"]).start();
    wait_rows(&scene, "the schema", |rows| {
        rows[0]["lastError"].as_str().is_some_and(|it| it.contains("schema"))
    });
    let shown: Value = serde_json::from_str(&skip(&scene, "0:0 --execute", 0).stdout()).unwrap();
    assert_eq!(shown["payload_base64"], "AAAAAAf/");
    scene.wait_committed(2);
}

#[test]
fn a_halted_group_skips_at_its_next_start_and_not_again_after_any_rewind() {
    side_by_side([true, false], |by_our_reset| {
        let scene = Scene::abc();
        scene.duraton.answer_offset(1, Answer::status(422));
        let launch = scene.connector().args(["--on-poison", "halt"]);
        let mut halted = launch.start();
        halted.expect_exit(3);
        let line = halted.wait_log(&["halting"]);
        let command = line.split('`').nth(1).unwrap().split(' ').skip(1);
        let mut ordered = crate::support::Launch::new("", "").args(command).start();
        ordered.expect_exit(0);
        ordered.wait_log(&["no owner now"]);
        launch.run_to_end();
        assert_eq!(scene.duraton.offsets(), [0, 1, 2]);

        scene.duraton.accept_all();
        match by_our_reset {
            true => drop(operate(&scene, "offsets reset --to earliest --execute", 0)),
            false => scene.group.commit(&scene.topic, 0, 0),
        }
        launch.run_to_end();
        assert_eq!(scene.duraton.offsets()[3..], [0, 1, 2]);
    });
}

#[test]
fn a_commit_of_another_tool_takes_an_order_and_a_new_topic_does_not() {
    side_by_side([false, true], |is_made_again| {
        let scene = Scene::abc();
        scene.group.commit(&scene.topic, 0, 0);
        skip(&scene, "0:1 --execute", 0);
        if is_made_again {
            scene.topic.delete();
            scene.topic.create(1, &[]);
            scene.topic.produce(numbers(0..3));
        }
        scene.connector().run_to_end();
        assert_eq!(accepted(&scene), if is_made_again { vec![0, 1, 2] } else { vec![0, 2] });
    });
}

#[test]
fn a_record_that_the_poison_topic_refuses_can_be_discarded() {
    let (scene, poison) =
        (Scene::with(keyed("ab")), shared().topic_with(1, &[("max.message.bytes", "100")]));
    scene.duraton.answer_offset(0, Answer::status(422));
    let connector = scene.connector().poison_to(&poison).start();
    wait_rows(&scene, "a failing copy", |rows| rows[0]["waitingFor"] == "copy");
    skip(&scene, "0:0 --execute --discard", 0);
    scene.wait_committed(2);
    connector.wait_log(&["poison record, discarded", "offset=0"]);
}

#[test]
fn records_that_are_done_or_not_there_are_refused() {
    let scene = Scene::abc();
    skip(&scene, "0:0 --execute", 1).wait_log(&["has no commit"]);
    scene.group.commit(&scene.topic, 0, 1);
    skip(&scene, "0:0-1 --execute", 1).wait_log(&["is past offset 0"]);
    skip(&scene, "0:1-3 --execute", 1).wait_log(&["no record at offset 3"]);
    skip(&scene, "0:2-1", 2).wait_log(&["TOPIC:PARTITION:OFFSET"]);
    scene.connector().run_to_end();
    assert_eq!(accepted(&scene), [1, 2]);
}
