//! Several requests in flight for one partition: order, the window, the commit and the log.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use crate::support::{
    Answer, Launch, Record, Scene, Valve, keyed, numbers, sent_by, shared, side_by_side, sorted,
    unique,
};

/// Its stall warning is the later event by which a test knows that nothing more is coming.
fn concurrent(scene: &Scene, concurrency: usize) -> Launch {
    scene.connector().args(["--concurrency", &concurrency.to_string(), "--stall-warning", "400ms"])
}

fn distinct(scene: &Scene) -> Vec<i64> {
    let mut offsets = sorted(scene.duraton.offsets());
    offsets.dedup();
    offsets
}

#[test]
fn a_partition_has_as_many_requests_in_flight_as_asked_and_no_more() {
    side_by_side([1, 2, 16], |concurrency| {
        let scene = Scene::with(numbers(0..100));
        let valve = Valve::on(&scene.duraton, |_| true);
        let mut connector = concurrent(&scene, concurrency).args(["-e"]).start();
        valve.wait_held(concurrency);
        connector.wait_log(&["stalled", "offset=0"]);
        assert_eq!(valve.held(0), Vec::from_iter(0..concurrency as i64));

        valve.open();
        connector.expect_exit(0);
        assert_eq!(sorted(scene.duraton.offsets()), Vec::from_iter(0..100));
        assert_eq!(scene.committed(), Some(100));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn sender_threads_bear_the_partitions_name_and_last_only_while_there_is_work() {
    side_by_side([(1, 1..=1), (4, 4..=5)], |(concurrency, busy)| {
        let scene = Scene::new(1);
        let connector = concurrent(&scene, concurrency).start();
        let name = format!("{}:0\n", scene.topic.name);
        let threads = || {
            let tasks = std::fs::read_dir(format!("/proc/{}/task", connector.pid())).unwrap();
            let names = tasks.flatten().map(|t| std::fs::read_to_string(t.path().join("comm")));
            names.flatten().filter(|found| *found == name).count()
        };
        for end in [8, 16] {
            crate::support::wait_until("the partition's thread alone", || threads() == 1);
            let valve = Valve::on(&scene.duraton, |_| true);
            scene.topic.produce(numbers(0..8));
            valve.wait_held(concurrency);
            assert!(busy.contains(&threads()), "{} threads", threads());
            valve.open();
            scene.wait_committed(end);
        }
    });
}

#[test]
fn only_records_with_the_same_key_bytes_wait_for_each_other() {
    let keys: [&[u8]; 8] = [b"a", b"a", b"A", b"", b"", b"\xff", b"\xfe", b"\xff"];
    let cases = [("key", vec![0, 2, 3, 5, 6, 8, 9]), ("none", Vec::from_iter(0..10))];
    side_by_side(cases, |(ordering, together)| {
        let with_keys = keys.into_iter().map(|key| Record::new("1").key(key));
        let scene = Scene::with(with_keys.chain(["1", "1"].map(Record::new)));
        let valve = Valve::on(&scene.duraton, |_| true);
        let connector = concurrent(&scene, 16).args(["--ordering", ordering]).start();
        valve.wait_held(together.len());
        connector.wait_log(&["stalled"]);
        assert_eq!(valve.held(0), together);
        valve.open();
        scene.wait_committed(10);
    });
}

#[test]
fn a_key_keeps_its_order_through_failures_and_uneven_answers() {
    const RECORDS: i64 = 600;
    let key = |offset: i64| offset * offset % 23;
    let scene = Scene::with((0..RECORDS).map(|o| Record::new("1").key(key(o).to_string())));
    let failed = Mutex::new(HashSet::new());
    scene.duraton.answer(move |request| {
        let offset = request.offset();
        thread::sleep(Duration::from_millis(offset as u64 % 4));
        match offset % 21 {
            0 if failed.lock().unwrap().insert(offset) => Answer::status(503),
            7 if failed.lock().unwrap().insert(offset) => Answer::status(500),
            14 if failed.lock().unwrap().insert(offset) => Answer::Close,
            _ => Answer::accept(),
        }
    });
    concurrent(&scene, 16).run_to_end();

    let sent = scene.duraton.offsets();
    assert!(!sent.is_sorted(), "no key overtook another");
    for wanted in 0..23 {
        let of_key: Vec<_> = sent.iter().filter(|offset| key(**offset) == wanted).collect();
        assert!(of_key.is_sorted(), "key {wanted}: {of_key:?}");
    }
    let accepted = scene.duraton.accepted().iter().map(|request| request.offset()).collect();
    assert_eq!(sorted(accepted), Vec::from_iter(0..RECORDS));
}

#[test]
fn a_stalled_record_holds_its_key_and_the_commit_even_through_a_crash() {
    let scene = Scene::with(keyed("abcbc"));
    scene.duraton.answer_offset(1, Answer::status(503));
    let launch = concurrent(&scene, 4).short_session();
    let mut connector = launch.start();
    scene.duraton.wait_accepted(3);
    scene.wait_committed(1);
    connector.wait_log(&["stalled", "offset=1"]);
    scene.wait_offset_map("[1,1,1,1]");
    assert_eq!((distinct(&scene), scene.committed()), (vec![0, 1, 2, 4], Some(1)));
    connector.kill();
    assert_eq!(scene.committed(), Some(1));

    let before = scene.duraton.count();
    scene.duraton.accept_all();
    launch.args(["--app", "heir"]).run_to_end();
    let since = scene.duraton.requests().split_off(before).into_iter();
    let again = since.filter(|r| sent_by(r, "heir")).map(|r| r.offset());
    assert_eq!(sorted(again.collect()), [1, 3]);
    assert_eq!(scene.committed(), Some(5));
}

#[test]
fn the_commit_follows_the_lowest_unsettled_record() {
    let scene = Scene::with(numbers(0..6));
    let valve = Valve::on(&scene.duraton, |_| true);
    let _connector = concurrent(&scene, 8).start();
    valve.wait_held(6);
    for (answered, committed) in [([5, 0], 1), ([2, 1], 3), ([4, 3], 6)] {
        answered.into_iter().for_each(|offset| valve.answer(0, offset, Answer::accept()));
        scene.wait_committed(committed);
    }
}

#[test]
fn the_window_is_a_thousand_records_or_four_times_the_concurrency() {
    side_by_side([(8, 1_000), (260, 1_040)], |(concurrency, window)| {
        let scene = Scene::with(keyed(&("a".repeat(window - 1) + "bac")));
        let valve = Valve::on(&scene.duraton, |request| request.offset() == 0);
        // The commit may lag by only ten records, which must not narrow the window.
        let launch = concurrent(&scene, concurrency).args(["--commit-records", "10"]);
        let connector = launch.args(["--max-in-flight", "16"]).start();
        scene.wait_offset_map(&format!("[{},1]", window - 1));
        connector.wait_log(&["stalled", "offset=0"]);
        assert_eq!(distinct(&scene), [0, window as i64 - 1]);

        valve.open();
        scene.wait_committed(window as i64 + 2);
        assert_eq!(scene.duraton.count(), window + 2);
    });
}

#[test]
fn a_crash_repeats_no_more_than_commit_records_and_the_window() {
    let scene = Scene::with(numbers(0..3_000));
    let valve = Valve::on(&scene.duraton, |request| request.offset() == 500);
    let launch = concurrent(&scene, 8).args(["--commit-records", "50", "--commit-interval", "10m"]);
    let launch = launch.short_session();
    let mut connector = launch.start();
    scene.duraton.wait_requests(2_500);
    connector.kill();
    assert_eq!(scene.committed(), Some(500));

    valve.open();
    launch.run_to_end();
    assert_eq!(distinct(&scene), Vec::from_iter(0..3_000));
    let repeats = scene.duraton.count() - 3_000;
    assert!(repeats <= 50 + 8, "{repeats}");
}

#[test]
fn the_window_takes_no_more_once_its_unsettled_records_hold_16_mib() {
    let scene = Scene::on(shared().topic_with(1, &[("max.message.bytes", "4000000")]));
    let large = Record::new(format!("\"{}\"", "x".repeat(1 << 20))).key("a");
    let records = [keyed("a"), vec![large.clone(); 15], keyed("b"), vec![large], keyed("c")];
    scene.topic.produce(records.concat());
    let valve = Valve::default();
    let first = valve.clone();
    scene.duraton.answer(move |request| {
        match request.body.len() < 1_000 && request.offset() == 0 {
            true => first.hold(request),
            false => Answer::accept(),
        }
    });
    let connector = concurrent(&scene, 8).args(["--stall-warning", "1500ms"]).start();
    scene.duraton.wait_requests(2);
    connector.wait_log(&["stalled", "offset=0"]);
    assert_eq!(distinct(&scene), [0, 16]);

    valve.open();
    scene.wait_committed(19);
    assert_eq!(scene.duraton.count(), 19);
}

#[test]
fn poison_and_skipped_tombstones_settle_without_passing_an_unsettled_record() {
    let odd = [Record::new("not JSON").key("b"), Record::tombstone().key("b")];
    let scene = Scene::with([keyed("ab"), odd.into(), keyed("b")].concat());
    scene.duraton.answer(|request| match request.offset() {
        0 => Answer::status(500),
        1 => Answer::status(422),
        _ => Answer::accept(),
    });
    let mut connector = concurrent(&scene, 4).args(["--tombstones", "skip"]).start();
    scene.duraton.wait_accepted(1);
    connector.wait_log(&["stalled", "offset=0"]);
    assert_eq!((distinct(&scene), scene.committed()), (vec![0, 1, 4], Some(0)));

    scene.duraton.accept_all();
    scene.wait_committed(5);
    connector.stop();
    let warnings = |offset| connector.lines(&["poison record", offset]).len();
    assert_eq!(["offset=0", "offset=1", "offset=2", "offset=3"].map(warnings), [0, 1, 1, 0]);
}

#[test]
fn a_poison_copy_holds_its_key_and_the_commit_until_it_is_acknowledged() {
    let scene = Scene::with(keyed("abbc"));
    let poison = shared().missing_topic(&unique("poison"));
    scene.duraton.answer_offset(1, Answer::status(422));
    let connector = concurrent(&scene, 4).poison_to(&poison).start();
    scene.duraton.wait_accepted(2);
    connector.wait_log(&["stalled", "offset=1"]);
    scene.wait_committed(1);
    assert_eq!(distinct(&scene), [0, 1, 3]);

    poison.create(1, &[]);
    scene.wait_committed(4);
    assert_eq!(sorted(scene.duraton.offsets()), [0, 1, 2, 3]);
    assert_eq!(poison.read(0).len(), 1);
}

#[test]
fn many_failing_records_make_one_warning_and_the_stall_is_about_the_lowest() {
    let scene = Scene::with(numbers(0..10));
    scene.duraton.answer(|request| match request.offset() {
        0 | 1 => Answer::accept(),
        _ => Answer::status(500),
    });
    let connector = concurrent(&scene, 8).args(["--stall-warning", "1s"]).start();
    connector.wait_log(&["stalled", "offset=2", "status=500"]);
    scene.duraton.wait_more(16);
    assert_eq!(distinct(&scene), Vec::from_iter(0..10));
    assert_eq!(connector.lines(&["warn", "failed, and is retried"]).len(), 1);
    assert_eq!(connector.lines(&["stalled"]).len(), 1);

    scene.duraton.accept_all();
    connector.wait_log(&["recovered"]);
    scene.wait_committed(10);
}
