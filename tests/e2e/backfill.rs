//! `backfill`: a stretch of the log, sent again beside the live group.

use serde_json::Value;

use crate::support::{
    Answer, Connector, Launch, Request, Scene, aged, numbers, offsets_in, shared,
};

#[track_caller]
fn backfill(launch: &Launch, line: &str, exit: i32) -> Connector {
    let mut run = launch.clone().args(["backfill"]).args(line.split(' ')).start();
    run.expect_exit(exit);
    run
}

fn ids(requests: &[Request]) -> Vec<String> {
    requests.iter().map(Request::dedupe_id).collect()
}

#[test]
fn it_sends_the_stretch_under_the_original_ids_or_a_label_and_leaves_the_live_group_alone() {
    let (scene, poison) = (Scene::with(numbers(0..6)), shared().topic(1));
    let launch =
        scene.connector().poison_to(&poison).args(["--poison-exactly-once", "--listen", "0"]);
    let live = launch.start();
    scene.wait_committed(6);
    let plan = backfill(&launch, "--from 2 --until 4", 0).stdout();
    assert!(plan.contains("up to 2 records") && plan.contains("Nothing was sent"), "{plan}");
    assert_eq!(scene.duraton.count(), 6);

    backfill(&launch, "--from 2 --until 4 --execute", 0);
    let all = scene.duraton.requests();
    assert_eq!(Vec::from_iter(all[6..].iter().map(|it| &it.body)), [&all[2].body, &all[3].body]);
    scene.duraton.answer_offset(5, Answer::status(422));
    let done = backfill(&launch, "--from 4 --again fix-1 --execute", 0).stdout();
    assert!(done.contains("Done: 1 accepted, 0 filtered, 1 poison"), "{done}");
    let labelled = [4, 5].map(|offset| format!("fix-1:{}:0:{offset}", scene.topic.name));
    assert_eq!(ids(&scene.duraton.requests()[8..]), labelled);
    assert_eq!((poison.read(0).len(), scene.committed()), (1, Some(6)));
    assert_eq!(live.lines(&["assigned"]).len(), 1);
}

#[test]
fn times_choose_the_stretch_of_each_partition_and_no_group_is_made() {
    let scene = Scene::new(2);
    scene.topic.produce_to(0, [150, 90, 30].map(aged));
    scene.topic.produce_to(1, [100, 80, 10].map(aged));
    backfill(&scene.connector(), "--from 2h --until 1h --execute", 0);
    let sent = scene.duraton.requests();
    assert_eq!([0, 1].map(|partition| offsets_in(&sent, partition)), [vec![1], vec![0, 1]]);
    assert!(!scene.group.exists());
    backfill(&scene.connector(), "--from 1", 2).wait_log(&["an offset is for one partition"]);
    backfill(&scene.connector(), "--execute", 2).wait_log(&["--from"]);
}

#[test]
fn after_a_signal_the_flags_that_it_prints_send_just_the_rest() {
    let scene = Scene::new(2);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..5)));
    scene.duraton.answer(|it| {
        if it.offset() > i64::from(it.partition()) { Answer::status(503) } else { Answer::accept() }
    });
    let mut first =
        scene.connector().args("backfill --from earliest --execute --json".split(' ')).start();
    scene.duraton.wait_matching(1, |it| (it.partition(), it.offset()) == (0, 1));
    scene.duraton.wait_matching(1, |it| (it.partition(), it.offset()) == (1, 2));
    first.stop();
    let summary: Value = serde_json::from_str(&first.stdout()).unwrap();
    assert_eq!((&summary["complete"], &summary["accepted"]), (&false.into(), &3.into()));

    scene.duraton.accept_all();
    scene.topic.produce_to(0, ["5"]);
    backfill(&scene.connector(), &format!("{} --execute", summary["rest"].as_str().unwrap()), 0);
    for partition in 0..2 {
        assert_eq!(offsets_in(&scene.duraton.accepted(), partition), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn the_records_of_a_replaced_log_keep_their_mark() {
    let scene = Scene::abc();
    scene.group.commit_with(
        &scene.topic,
        0,
        3,
        br#"{"duraton-kafka":1,"offset":3,"truncations":[[2,"0000abcd"]]}"#,
    );
    backfill(&scene.connector(), "--from 1 --execute", 0);
    let topic = &scene.topic.name;
    assert_eq!(
        ids(&scene.duraton.requests()),
        [format!("{topic}:0:1"), format!("{topic}@0000abcd:0:2")]
    );
}
