//! A run of refusals under `commit-and-log`: an outage discards nothing, and bad records still pass.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::{
    Answer, Clog, Connector, Operator, Protocol, Record, Request, Scene, free_port, numbers,
    offsets_in, side_by_side, sorted, spawn_tied, wait_until,
};

const CONCURRENCIES: [&str; 2] = ["1", "16"];

fn refuse(scene: &Scene, is_bad: impl Fn(i64) -> bool + Send + Sync + 'static) {
    scene.duraton.answer(move |request| match is_bad(request.offset()) {
        true => Answer::status(422),
        false => Answer::accept(),
    });
}

fn begin_outage(scene: &Scene) {
    scene.duraton.answer(|_| Answer::status(400).body("bad deploy"));
}

/// Waits until every record up to `last` has been refused, in each partition.
fn wait_looked_to(scene: &Scene, last: i64, partitions: usize) {
    wait_until("the connector to look to the end", || {
        let at_end = scene.duraton.requests().into_iter().filter(|it| it.offset() == last);
        BTreeSet::from_iter(at_end.map(|request| request.partition())).len() == partitions
    });
}

fn poison_offsets(connector: &Connector) -> Vec<i64> {
    let offset = |line: &String| {
        let field = line.split(' ').find_map(|field| field.strip_prefix("offset="));
        field.unwrap().parse().unwrap()
    };
    sorted(connector.lines(&["poison record, discarded"]).iter().map(offset).collect())
}

/// Every record is accepted, none is called poison, and the commits are at the end.
#[track_caller]
fn expect_all_arrive(scene: &Scene, connector: &Connector, partitions: i32, records: i64) {
    for partition in 0..partitions {
        scene.group.wait_committed(&scene.topic, partition, records);
        let accepted = BTreeSet::from_iter(offsets_in(&scene.duraton.accepted(), partition));
        assert_eq!(accepted, BTreeSet::from_iter(0..records), "partition {partition}");
    }
    assert_eq!(poison_offsets(connector), [0; 0]);
}

#[test]
fn an_outage_of_400s_is_a_stall_that_discards_nothing() {
    side_by_side(CONCURRENCIES, |concurrency| {
        let scene = Scene::with(numbers(0..1_500));
        begin_outage(&scene);
        let flags = ["--concurrency", concurrency, "--stall-warning", "300ms"];
        let (connector, operator) = Operator::start(&scene.connector().args(flags));
        connector.wait_log(&["held", "offset=0", "status=400", "bad deploy", "--poison-topic"]);
        connector.wait_log(&["stalled", "offset=0", "bad deploy"]);
        let rows = operator.wait_status("all to be held", |rows| {
            rows.first().is_some_and(|row| row["held"] == 1_500 && row["state"] == "stalled")
        });
        assert_eq!(
            (rows[0]["offset"].as_i64(), rows[0]["lastStatus"].as_i64()),
            (Some(0), Some(400))
        );
        operator.wait_series("stall_seconds", |seconds| seconds > 0.0);
        assert_eq!(scene.committed(), Some(0));

        scene.duraton.accept_all();
        expect_all_arrive(&scene, &connector, 1, 1_500);
        assert_eq!(scene.duraton.accepted().len(), 1_500, "none is accepted twice");
        if concurrency == "1" {
            assert_eq!(offsets_in(&scene.duraton.accepted(), 0), Vec::from_iter(0..1_500));
        }
        operator.wait_status("the hold to end", |rows| {
            rows[0]["held"] == 0 && rows[0]["stallSeconds"] == 0.0
        });
    });
}

#[test]
fn a_run_is_counted_across_a_topics_partitions() {
    let scene = Scene::new(40);
    (0..40).for_each(|partition| scene.topic.produce_to(partition, numbers(0..6)));
    begin_outage(&scene);
    let mut batch = scene.connector().args(["--exit-at-end"]).start();
    batch.expect_exit(1);
    batch.wait_log(&["error", "--exit-at-end", "held"]);
    assert_eq!(poison_offsets(&batch), [0; 0]);
    assert!((0..40).all(|partition| scene.group.committed(&scene.topic, partition) == Some(0)));

    let connector = scene.connector().start();
    wait_until("all to be held", || connector.lines(&["held here"]).len() == 40);
    scene.duraton.accept_all();
    expect_all_arrive(&scene, &connector, 40, 6);
}

#[test]
fn a_run_is_found_again_after_a_crash_a_stop_and_a_rebalance() {
    let scene = Scene::new(2);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..200)));
    begin_outage(&scene);
    let member = |name| Protocol::Cooperative.member(&scene, name).start();
    let mut crashed = member("crashed");
    wait_looked_to(&scene, 199, 2);
    crashed.kill();
    let mut stopped = member("stopped");
    stopped.wait_log(&["held here"]);
    let staying = member("staying");
    staying.wait_log(&["held here"]);
    stopped.stop();
    wait_until("both to be held", || staying.lines(&["held here"]).len() >= 2);

    scene.duraton.accept_all();
    expect_all_arrive(&scene, &staying, 2, 200);
    assert_eq!([poison_offsets(&crashed), poison_offsets(&stopped)], [[0; 0]; 2]);
}

#[test]
fn a_lone_accept_in_an_outage_discards_nothing() {
    side_by_side(CONCURRENCIES, |concurrency| {
        let scene = Scene::with(numbers(0..1_500));
        let unspent = Arc::new(AtomicBool::new(true));
        scene.duraton.answer(move |request| {
            match request.offset() == 700 && unspent.swap(false, Ordering::SeqCst) {
                true => Answer::accept(),
                false => Answer::status(400),
            }
        });
        let connector = scene.connector().args(["--concurrency", concurrency]).start();
        wait_looked_to(&scene, 1_499, 1);
        assert_eq!((scene.committed(), scene.duraton.accepted().len()), (Some(0), 1));
        scene.duraton.accept_all();
        expect_all_arrive(&scene, &connector, 1, 1_500);
    });
}

#[test]
fn three_hundred_bad_records_between_good_ones_pass_with_no_operator() {
    side_by_side(["1", "16", "512"], |concurrency| {
        let scene = Scene::with(numbers(0..311));
        refuse(&scene, |offset| (5..305).contains(&offset) || offset == 310);
        let connector = scene.connector().args(["--concurrency", concurrency]).run_to_end();
        assert_eq!(poison_offsets(&connector), Vec::from_iter((5..305).chain([310])));
        assert_eq!(connector.lines(&["poison record, discarded", "status=422"]).len(), 301);
        connector.wait_log(&["stopped", "poison=301"]);
        assert_eq!(scene.committed(), Some(311));
        if concurrency == "1" {
            let good = Vec::from_iter((0..5).chain(305..310));
            assert_eq!(offsets_in(&scene.duraton.accepted(), 0), good);
        }
    });
}

#[test]
fn records_in_the_wrong_format_are_held_and_the_log_names_the_setting() {
    let framed = |number: u8| Record::new([0, 0, 0, 0, 1, number]);
    let scene = Scene::with((0..150).map(framed));
    let mut connector = scene.connector().args(["--exit-at-end"]).start();
    connector.expect_exit(1);
    connector.wait_log(&["held", "offset=0", "--value-format"]);
    assert_eq!((poison_offsets(&connector), scene.committed()), (vec![], Some(0)));

    scene.connector().args(["--value-format", "base64"]).run_to_end();
    assert_eq!(scene.duraton.offsets(), Vec::from_iter(0..150));
}

#[test]
fn a_slow_topics_committed_refusals_get_their_second_try_and_no_second_line() {
    let scene = Scene::with(numbers(0..3));
    begin_outage(&scene);
    let connector = scene.connector().args(["--hold-after", "5"]).start();
    scene.wait_committed(3);
    assert_eq!(poison_offsets(&connector), [0, 1, 2], "a short run is logged once it goes quiet");

    scene.topic.produce(numbers(3..8));
    connector.wait_log(&["held", "offset=3"]);
    wait_looked_to(&scene, 7, 1);
    refuse(&scene, |offset| offset == 1);
    scene.wait_committed(8);
    assert_eq!(offsets_in(&scene.duraton.accepted(), 0), [3, 0, 2, 4, 5, 6, 7]);
    assert_eq!(poison_offsets(&connector), [0, 1, 2]);
}

#[test]
fn filtered_records_neither_count_nor_end_a_run() {
    let scene = Scene::with(numbers(0..40));
    begin_outage(&scene);
    let mut connector = scene.connector().args(["--filter", ".value % 2 == 0"]).start();
    connector.wait_log(&["held", "offset=0"]);
    wait_looked_to(&scene, 38, 1);
    scene.duraton.accept_all();
    scene.wait_committed(40);
    connector.stop();
    connector.wait_log(&["stopped", "accepted=20", "skipped=20", "poison=0"]);
}

#[test]
fn a_short_run_is_logged_at_a_stop_and_so_is_any_under_hold_after_never() {
    side_by_side([("10", 9), ("never", 200)], |(hold_after, records)| {
        let scene = Scene::with(numbers(0..records));
        begin_outage(&scene);
        let mut connector = scene.connector().args(["--hold-after", hold_after]).start();
        scene.duraton.wait_requests(records as usize);
        connector.stop();
        assert_eq!(poison_offsets(&connector), Vec::from_iter(0..records));
        assert_eq!((scene.committed(), scene.duraton.count()), (Some(records), records as usize));
    });
}

#[test]
fn a_poison_line_is_written_whatever_the_filter() {
    let scene = Scene::with(["not JSON"]);
    let quiet = scene.connector().args(["-q"]).run_to_end();
    scene.topic.produce(["nor this"]);
    let filtered = scene.connector().env("RUST_LOG", "off").run_to_end();
    assert_eq!([poison_offsets(&quiet), poison_offsets(&filtered)], [[0], [1]]);
}

#[test]
fn a_record_whose_line_cannot_be_written_stays_uncommitted_and_fails_the_health_check() {
    let closed_pipe = || Stdio::from(std::io::pipe().unwrap().1);
    let full_disk = || Stdio::from(File::options().write(true).open("/dev/full").unwrap());
    side_by_side([closed_pipe, full_disk], |stderr: fn() -> Stdio| {
        let (scene, address) = (Scene::with(numbers(0..3)), format!("127.0.0.1:{}", free_port()));
        refuse(&scene, |offset| offset == 1);
        let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
        command.args(["-b", scene.topic.cluster.address(), "--url", &scene.duraton.url()]);
        command.args(["-G", &scene.group.name, "-t", &scene.topic.name, "--listen", &address]);
        command.env_clear().stderr(stderr());
        let mut child = spawn_tied(command);
        let get = |path: &str| {
            let request = ureq::get(format!("http://{address}{path}")).config();
            request.http_status_as_error(false).proxy(None).build().call().ok()
        };
        wait_until("the line to fail", || {
            let status = get("/status").and_then(|mut it| it.body_mut().read_to_string().ok());
            status.is_some_and(|it| it.contains(r#""waitingFor":"log""#) && it.contains("stderr"))
        });
        assert_eq!(get("/healthz").unwrap().status(), 503);
        scene.wait_committed(1);
        crate::support::signal(child.id(), libc::SIGTERM);
        assert!(child.wait().unwrap().success());
        assert_eq!(scene.committed(), Some(1));
    });
}

#[test]
fn a_record_whose_line_waits_in_a_full_pipe_is_committed_once_the_pipe_drains() {
    let scene = Scene::with(numbers(0..1));
    refuse(&scene, |offset| offset == 1);
    let clog = Clog::start(&scene, &[]);
    scene.wait_committed(1);
    clog.fill();
    scene.topic.produce(numbers(1..4));
    scene.duraton.wait_matching(1, |request: &Request| request.offset() == 2);
    assert_eq!(scene.committed(), Some(1));
    clog.drain();
    scene.wait_committed(4);
}
