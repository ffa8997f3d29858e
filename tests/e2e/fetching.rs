//! Logs that are not a plain run of records: transactions, compaction and damage; and fetches
//! that bring nothing.

use crate::support::{
    Api, Damage, Operator, Record, Scene, kafka_tool, numbers, shared, side_by_side, tapped,
    wait_until,
};

#[test]
fn gaps_from_compaction_and_an_aborted_transaction_are_stepped_over() {
    let config =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let scene = Scene::on(shared().topic_with(1, &config));
    let keyed = |key| Record::new("1").key(key);
    scene.topic.produce(["a", "b", "b"].map(keyed));
    scene.topic.transactional_writer().abort(0, ["aborted"; 11].map(keyed));
    wait_until("the abort marker", || scene.topic.end(0) == 15);
    scene.topic.produce([keyed("c")]);
    wait_until("compaction", || scene.topic.read(0).len() == 3);

    let _connector = scene.connector().start();
    scene.wait_committed(16);
    assert_eq!(scene.duraton.offsets(), [0, 2, 15]);
}

#[test]
fn only_committed_transactions_are_sent_and_the_commit_passes_their_markers() {
    let scene = Scene::new(1);
    let _connector = scene.connector().start();
    let writer = scene.topic.transactional_writer();
    writer.commit(0, ["0", "1"]);
    scene.wait_committed(3);

    writer.abort(0, ["3", "4"]);
    writer.commit(0, ["6"]);
    writer.abort(0, ["8"]);
    scene.wait_committed(10);
    assert_eq!(scene.duraton.offsets(), [0, 1, 6]);
}

#[test]
fn a_batch_with_a_bad_crc_is_a_stall_until_it_is_mended() {
    let scene = Scene::new(1);
    scene.topic.produce(["0"]);
    let damage = Damage::append(&scene.topic);
    scene.topic.produce(["2"]);

    let connector = scene.connector().args(["--stall-warning", "1s"]).start();
    connector.wait_log(&["crc", "partition=0", "offset=1"]);
    connector.wait_log(&["stalled", "partition=0", "offset=1"]);
    scene.wait_committed(1);
    assert_eq!(scene.duraton.offsets(), [0]);

    damage.fix();
    scene.wait_committed(3);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    assert_eq!(scene.duraton.requests()[1].raw("data"), Some(Damage::VALUE));
}

#[test]
fn an_open_transaction_is_a_stall_that_names_it() {
    let scene = Scene::with(["0", "1"]);
    let writer = scene.topic.transactional_writer();
    writer.leave_open(0, ["2"]);
    scene.topic.produce(numbers(3..503));
    let unheard = Scene::on(scene.topic.clone());
    let without_listener = unheard.connector().args(["--stall-warning", "1s"]).start();
    let (connector, operator) = Operator::start(&scene.connector().args(["--stall-warning", "1s"]));

    let words = ["stalled", "transaction that began at offset 2", "offset 503", "partition=0"];
    let line = without_listener.wait_log(&words);
    operator.wait_series("offsets_behind_transaction", |offsets| offsets == 501.0);
    operator.wait_series("stall_seconds", |seconds| seconds >= 1.0);
    let status = operator.status_of(&scene.topic.name);
    assert_eq!([&status["state"], &status["waitingFor"]], ["stalled", "transaction"]);
    operator.run("status").expect(0, "transaction that began at offset 2");

    let command = line.split('`').nth(1).unwrap().strip_prefix("kafka-transactions.sh ").unwrap();
    let producers = kafka_tool("TransactionsCommand", &Vec::from_iter(command.split(' ')));
    assert!(producers.lines().any(|row| row.split_whitespace().last() == Some("2")), "{producers}");

    writer.commit_open();
    scene.wait_committed(504);
    connector.wait_log(&["no longer waiting"]);
    operator.scrape().expect(&[("offsets_behind_transaction", 0), ("stall_seconds", 0)]);
}

#[test]
fn transactions_that_keep_ending_are_no_stall() {
    let scene = Scene::new(2);
    let (busy, stuck) = (scene.topic.transactional_writer(), scene.topic.transactional_writer());
    let connector = scene.connector().args(["--stall-warning", "3s"]).start();
    stuck.leave_open(1, ["0"]);
    // Partition 0 has an open transaction nearly all the time, until partition 1 is reported.
    busy.leave_open(0, ["0"]);
    wait_until("the other partition's stall", || {
        busy.commit_open();
        busy.leave_open(0, ["0"]);
        !connector.lines(&["stalled", "partition=1"]).is_empty()
    });
    assert_eq!(connector.lines(&["stalled", "partition=0"]), [""; 0]);
}

#[test]
fn lag_with_no_progress_is_a_stall_and_an_empty_partition_is_none() {
    side_by_side([false, true], |listens| {
        let scene = Scene::on(tapped().broker.topic(2));
        scene.topic.produce(numbers(0..3));
        if listens {
            scene.group.commit(&scene.topic, 0, 1);
        }
        tapped().ignore(&scene, Api::Fetch);
        let launch = tapped().connector(&scene).args(["--stall-warning", "1s"]);
        let connector = if listens {
            let (connector, operator) = Operator::start(&launch);
            operator.wait_series("stall_seconds partition=0", |seconds| seconds >= 1.0);
            let all = operator.partitions();
            let seen = [&all[0]["state"], &all[0]["waitingFor"], &all[1]["state"]];
            assert_eq!(seen, ["stalled", "fetch", "idle"]);
            connector
        } else {
            launch.start()
        };
        connector.wait_log(&["stalled", "partition=0", "offset 3", "fetch.wait.max.ms"]);
        assert_eq!(connector.lines(&["stalled", "partition=1"]), [""; 0]);
    });
}

#[test]
fn a_slow_fetch_finishes_though_the_end_is_asked_for_meanwhile() {
    // The broker sits on each fetch for 8 s, as it would on a read from remote storage.
    let scene = Scene::abc();
    let slow = ["-X", "fetch.wait.max.ms=8000", "-X", "fetch.min.bytes=100000"];
    let _running = Operator::start(&scene.connector().args(slow));
    scene.wait_committed(3);
}

#[test]
fn a_large_zstd_batch_is_read_or_else_its_stall_names_the_setting() {
    let one_batch = [
        ("compression.type", "zstd"),
        ("linger.ms", "3000"),
        ("batch.size", "200000000"),
        ("message.max.bytes", "200000000"),
    ];
    let value = format!("\"{}\"", "a".repeat(999_000));
    let remedy = ["-X", "receive.message.max.bytes=360000000"];
    for (megabytes, settings) in [(100, &[][..]), (120, &remedy)] {
        let scene = Scene::new(1);
        scene.topic.writer(&one_batch).write(0, (0..megabytes).map(|_| value.as_str()));
        let launch = scene.connector().args(["--filter", ".offset % 50 == 49"]);

        let mut limited = launch.clone().args(["-X", "receive.message.max.bytes=90000000"]).start();
        limited.wait_log(&["partition=0", "zstd", "receive.message.max.bytes to three times"]);
        limited.stop();
        assert!(!["corrupt", "past it"].iter().any(|words| limited.log().contains(words)));

        let _connector = launch.args(settings).start();
        scene.wait_committed(megabytes);
        assert_eq!(scene.duraton.offsets(), [49, 99]);
    }
}
