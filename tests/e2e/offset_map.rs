//! The list of what is done above a commit: who honours it, and what clears it.

use crate::offsets::prose;
use crate::support::{Answer, Launch, Scene, keyed, numbers, side_by_side, sorted, wait_until};

fn concurrent(scene: &Scene) -> Launch {
    scene.connector().args(["--concurrency", "8", "--stall-warning", "400ms"])
}

/// Runs to the end with everything accepted, and returns what that sent.
fn sent_by_the_next_run(scene: &Scene) -> Vec<i64> {
    scene.duraton.accept_all();
    let before = scene.duraton.count();
    scene.connector().run_to_end();
    scene.duraton.offsets().split_off(before)
}

/// The key `a` is stuck at offsets 1 and 4, and the connector has stopped.
fn stopped_with_a_map() -> Scene {
    let scene = Scene::with(keyed("babcab"));
    scene.duraton.answer_offset(1, Answer::status(500));
    let mut connector = concurrent(&scene).start();
    scene.wait_offset_map("[1,2,1,1]");
    connector.stop();
    scene
}

#[test]
fn a_stuck_key_holds_back_only_itself_and_a_restart_at_any_concurrency_repeats_nothing() {
    let scene = Scene::with(keyed(&"abcdefghijklmnopqrst".repeat(150)));
    scene.duraton.answer_offset(0, Answer::status(500));
    let mut connector = concurrent(&scene).start();
    scene.duraton.wait_accepted(2_850);
    connector.stop();
    assert_eq!(scene.committed(), Some(0));

    assert_eq!(sent_by_the_next_run(&scene), Vec::from_iter((0..3_000).step_by(20)));
    assert_eq!((scene.duraton.accepted().len(), scene.committed()), (3_000, Some(3_000)));
}

#[test]
fn a_partition_waits_when_its_map_would_outgrow_the_metadata() {
    // Each stuck record adds five bytes, so the map is full before the window is.
    let scene = Scene::with(keyed(&"abcdefghijkl".repeat(990)));
    scene.duraton.answer_offset(0, Answer::status(500));
    let launch = concurrent(&scene).args(["--commit-records", "100", "--stall-warning", "1s"]);
    let mut connector = launch.start();
    let bytes = || scene.committed().map(|_| scene.group.commit_details(&scene.topic, 0).1.len());
    wait_until("a nearly full map", || bytes() > Some(3_072));
    connector.wait_log(&["stalled", "offset=0"]);
    connector.stop();
    assert!(bytes() <= Some(4_096) && scene.duraton.accepted().len() < 8_000, "{:?}", bytes());

    scene.duraton.accept_all();
    concurrent(&scene).run_to_end();
    let accepted = scene.duraton.accepted().iter().map(|request| request.offset()).collect();
    assert_eq!(sorted(accepted), Vec::from_iter(0..11_880));
}

#[test]
fn explain_and_preview_know_what_the_map_lists() {
    let scene = stopped_with_a_map();
    let explained = |offset| {
        prose(scene.connector().args(["explain", &format!("{}:0:{offset}", scene.topic.name)]))
    };
    assert!(explained(2).contains("has committed 1, and lists this record as done"));
    assert!(explained(4).contains("not reached yet"));
    let previewed = prose(scene.connector().args(["preview"]));
    let is_shown = |offset: &i64| previewed.contains(&format!("{}:0:{offset}", scene.topic.name));
    assert_eq!(Vec::from_iter((0..6).filter(is_shown)), [1, 4], "{previewed}");
}

#[test]
fn a_reset_clears_the_map_whichever_tool_makes_it() {
    side_by_side(["ours", "another", "one that copies the metadata"], |tool| {
        let scene = stopped_with_a_map();
        let (_, metadata) = scene.group.commit_details(&scene.topic, 0);
        match tool {
            "ours" => {
                _ = prose(scene.connector().args(["offsets", "reset", "--to", "0", "--execute"]))
            }
            "another" => scene.group.commit(&scene.topic, 0, 0),
            _ => scene.group.commit_with(&scene.topic, 0, 0, metadata.as_bytes()),
        }
        assert_eq!(sent_by_the_next_run(&scene), [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn a_map_says_nothing_of_the_records_that_follow_a_truncation() {
    let scene = Scene::with(numbers(0..4));
    let of_a_longer_log = br#"{"duraton-kafka":1,"offset":0,"read":[10,0],"done":[1,2,1,6]}"#;
    scene.group.commit_with(&scene.topic, 0, 0, of_a_longer_log);
    let _connector = scene.connector().start();
    scene.wait_committed(4);
    scene.topic.produce(numbers(4..7));
    scene.wait_committed(7);
    let values = scene
        .duraton
        .requests()
        .iter()
        .map(|it| it.raw("data").unwrap().to_owned())
        .collect::<Vec<_>>();
    assert_eq!(values, ["0", "3", "4", "5", "6"]);
}
