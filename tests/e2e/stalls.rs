//! Retries: their pace, what the log says of them, and that they hold up nothing else.

use std::time::{Duration, SystemTime};

use crate::support::{Answer, Duraton, Request, Scene, free_port};

/// What a loaded machine may add to a wait. Nothing can take away from one.
const SLACK: Duration = Duration::from_secs(5);

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn gaps(requests: &[Request]) -> Vec<Duration> {
    requests.windows(2).map(|pair| pair[1].time - pair[0].time).collect()
}

/// The waits between `failures` failures of one record, which is then accepted.
fn waits(min: &str, max: &str, failures: usize) -> Vec<Duration> {
    let scene = Scene::with(["1"]);
    scene.duraton.answer(|_| Answer::status(503));
    let _connector = scene.connector().args(["--retry-min", min, "--retry-max", max]).start();
    let waits = gaps(&scene.duraton.wait_requests(failures));
    scene.duraton.accept_all();
    scene.wait_committed(1);
    waits
}

#[test]
fn two_hundred_failures_neither_end_the_retries_nor_leave_the_bounds() {
    for (min, max) in [("5ms", "5ms"), ("5ms", "8ms")] {
        let waits = waits(min, max, 200);
        assert!(waits.iter().all(|wait| (ms(5)..SLACK).contains(wait)), "{waits:?}");
    }
}

#[test]
fn waits_grow_towards_the_maximum_and_differ() {
    let waits = waits("10ms", "200ms", 36);
    assert!(waits.iter().all(|wait| (ms(10)..SLACK).contains(wait)), "{waits:?}");
    // Thirty draws from the full window all miss its upper or lower half once in a billion runs.
    assert!(waits[5..].iter().any(|wait| *wait > ms(105)), "no growth: {waits:?}");
    assert!(waits[5..].iter().any(|wait| *wait < ms(180)), "no jitter: {waits:?}");
}

#[test]
fn retry_after_lengthens_a_wait_within_the_bounds() {
    let (min, max) = (ms(100), ms(2500));
    let cases = [
        ("2", ms(2000)),
        ("a date", ms(1500)),
        ("3600", max),
        ("0", min),
        ("-1", min),
        ("soon", min),
        ("99999999999999999999", min),
        ("Thu, 01 Jan 1970 00:00:00 GMT", min),
    ];
    let scene = Scene::new(cases.len() as i32);
    let writer = scene.topic.writer(&[]);
    (0..cases.len()).for_each(|partition| writer.write(partition as i32, ["1"]));
    scene.duraton.answer_first(move |request| {
        let value = match cases[request.partition() as usize].0 {
            "a date" => httpdate::fmt_http_date(SystemTime::now() + ms(3000)),
            text => text.into(),
        };
        Answer::status(429).header("Retry-After", &value)
    });
    let _connector =
        scene.connector().args(["--retry-min", "100ms", "--retry-max", "2.5s"]).run_to_end();

    for (partition, (header, least)) in (0..).zip(cases) {
        let waits =
            gaps(&scene.duraton.wait_matching(1, |request| request.partition() == partition));
        assert!(
            matches!(waits[..], [wait] if (least..max + SLACK).contains(&wait)),
            "{header}: {waits:?}"
        );
    }
}

#[test]
fn a_stall_logs_its_first_failure_one_warning_and_its_recovery() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(503).body("database is down"));
    let mut connector = scene.connector().args(["--stall-warning", "1s"]).start();
    let place = [&format!("topic={}", scene.topic.name), "partition=0", "offset=1"];

    connector.wait_log(&[&place[..], &["warn", "stalled", "attempts=", "503"]].concat());
    scene.expect_stall_at(1);
    scene.duraton.accept_all();
    scene.wait_committed(3);
    connector.stop();

    let [failure, stall, recovery] = &connector.lines(&place)[..] else {
        panic!("not three lines")
    };
    assert!(
        failure.contains("503")
            && failure.contains("database is down")
            && !failure.contains("stalled")
    );
    assert!(stall.contains("stalled"));
    assert!(!recovery.contains("stalled"), "an alert on the word would fire again: {recovery}");
}

#[test]
fn the_stall_warning_does_not_wait_for_the_next_attempt() {
    let scene = Scene::abc();
    scene.duraton.answer(|_| Answer::status(503));
    let args = ["--retry-min", "10m", "--retry-max", "10m", "--stall-warning", "200ms"];
    let connector = scene.connector().args(args).start();
    connector.wait_log(&["stalled", "offset=0", "503"]);
    assert_eq!(scene.duraton.count(), 1);
}

#[test]
fn records_wait_for_a_server_that_is_not_up_yet() {
    let scene = Scene::abc();
    let port = free_port();
    let connector = scene.connector().url(&format!("http://127.0.0.1:{port}")).start();
    connector.wait_log(&["offset=0", "refused"]);

    let late = Duraton::listen(port, None);
    scene.wait_committed(3);
    assert_eq!(late.offsets(), [0, 1, 2]);
}

#[test]
fn a_stall_holds_up_no_other_partition() {
    let scene = Scene::new(3);
    let writer = scene.topic.writer(&[]);
    // More than the client queues for one partition.
    let backlog = vec![format!("\"{}\"", "x".repeat(1000)); 3000];
    writer.write(0, backlog.clone());
    writer.write(1, backlog);
    scene.duraton.answer(|request| match request.partition() {
        0 => Answer::status(503),
        1 => Answer::Hang,
        _ => Answer::accept(),
    });
    let connector =
        scene.connector().args(["--stall-warning", "300ms", "--request-timeout", "10m"]).start();
    connector.wait_log(&["stalled", "partition=0"]);
    scene.duraton.wait_matching(1, |request| request.partition() == 1);

    writer.write(2, ["1"; 200]);
    scene.group.wait_committed(&scene.topic, 2, 200);
    for stalled in [0, 1] {
        assert_eq!(scene.group.committed(&scene.topic, stalled).unwrap_or(0), 0);
    }
    assert!(
        scene
            .duraton
            .requests()
            .iter()
            .all(|request| request.partition() == 2 || request.offset() == 0)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_stall_leaves_its_backlog_in_kafka() {
    let peak_mebibytes = |records| {
        let value = format!("\"{}\"", "x".repeat(8_000));
        let scene = Scene::with(std::iter::repeat_n(value, records));
        scene.duraton.answer(|_| Answer::status(503));
        let connector = scene.connector().args(["--stall-warning", "3s"]).start();
        connector.wait_log(&["stalled"]);
        let status = std::fs::read_to_string(format!("/proc/{}/status", connector.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    };
    // The second has 64 MB, all of which librdkafka would queue if it were left to itself.
    let [alone, backed_up] = [1, 8_000].map(peak_mebibytes);
    assert!(backed_up < alone + 16, "{backed_up} MiB, against {alone} with no backlog");
}
