//! `--buffer-memory`, and the fetches that follow from it.

use crate::support::{Answer, Record, Scene, numbers, offsets_in, side_by_side};

fn of_size(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes))
}

#[test]
fn every_record_passes_once_and_in_order_however_small_the_buffer() {
    side_by_side(["1", "8"], |concurrency| {
        let scene = Scene::new(6);
        let sizes = [10, 300_000, 2_000, 10, 70_000].repeat(8);
        for partition in 0..6 {
            let keyed = sizes.iter().map(|size| Record::new(of_size(*size)).key("a"));
            scene.topic.produce_to(partition, keyed);
        }
        scene
            .connector()
            .args(["--buffer-memory", "64KiB", "--concurrency", concurrency])
            .run_to_end();
        for partition in 0..6 {
            assert_eq!(offsets_in(&scene.duraton.requests(), partition), Vec::from_iter(0..40));
        }
    });
}

#[test]
fn stalled_partitions_give_the_buffer_back_and_fetch_again_when_they_retry() {
    let scene = Scene::new(7);
    let records = || vec![of_size(400_000); 3];
    (1..7).for_each(|partition| scene.topic.produce_to(partition, records()));
    scene.duraton.answer(|request| match request.partition() {
        0 => Answer::accept(),
        _ => Answer::status(503),
    });
    let _connector = scene.connector().args(["--buffer-memory", "1MiB"]).start();
    // No two of their records fit at once.
    for partition in 1..7 {
        scene.duraton.wait_matching(2, |request| request.partition() == partition);
    }
    scene.topic.produce_to(0, records());
    scene.wait_committed(3);

    scene.duraton.accept_all();
    for partition in 1..7 {
        scene.group.wait_committed(&scene.topic, partition, 3);
        assert_eq!(offsets_in(&scene.duraton.accepted(), partition), [0, 1, 2]);
    }
}

#[test]
fn a_record_that_retention_takes_while_it_is_out_of_memory_is_reported_as_lost() {
    let scene = Scene::with([of_size(100_000), "1".into()]);
    scene.duraton.answer_offset(0, Answer::status(503));
    let connector = scene.connector().args(["--buffer-memory", "64KiB"]).start();
    scene.duraton.wait_requests(1);
    scene.topic.delete_records_below(0, 1);
    scene.wait_committed(2);
    connector.wait_log(&["ERROR", "retention", "partition=0"]);
    assert_eq!(offsets_in(&scene.duraton.accepted(), 0), [1]);
}

#[test]
fn an_idle_partition_gets_the_long_poll_and_is_still_read() {
    let scene = Scene::with(numbers(0..2));
    let connector = scene.connector().args(["-v"]).start();
    connector.wait_log(&["a new client fetches", "fetch.wait.max.ms=500"]);
    scene.topic.produce(numbers(2..4));
    scene.wait_committed(4);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3]);
}

#[test]
fn sizes_that_the_user_gives_hold_for_every_client() {
    let scene = Scene::with(vec![of_size(1_000); 2_000]);
    let sizes = ["-X", "max.partition.fetch.bytes=70000", "-X", "fetch.max.bytes=2000000", "-v"];
    let connector = scene.connector().args(sizes).start();
    connector.wait_log(&["a new client fetches", "fetch.wait.max.ms=500"]);
    let clients = connector.lines(&["a new client fetches"]);
    let given = "fetch.message.max.bytes=70000 fetch.max.bytes=2000000";
    assert!(clients.len() >= 2 && clients.iter().all(|it| it.contains(given)), "{clients:#?}");
}
