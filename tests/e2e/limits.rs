//! What holds requests back: a struggling endpoint, `--max-in-flight` and `--rate-limit`.

use std::time::Duration;

use crate::support::{Answer, Launch, Record, Scene, Valve, numbers, offsets_in, side_by_side};

/// A record that fails is not tried again within the test.
const NO_RETRY: [&str; 4] = ["--retry-min", "10m", "--retry-max", "10m"];

/// Partitions whose requests are held, and a spare one whose requests are not.
struct Held {
    scene: Scene,
    valve: Valve,
    spare: i32,
}

impl Held {
    /// Only partition 0 has records.
    fn new(partitions: i32) -> Self {
        let scene = Scene::new(partitions + 1);
        scene.topic.produce(numbers(0..100));
        let valve = Valve::on(&scene.duraton, move |request| request.partition() < partitions);
        Self { scene, valve, spare: partitions }
    }

    fn launch(&self, concurrency: &str) -> Launch {
        self.scene.connector().args(["--concurrency", concurrency])
    }

    /// A record's trip through the spare partition gives a request too many the time to show.
    #[track_caller]
    fn expect_in_flight(&self, counts: &[usize]) {
        let Self { scene, valve, spare } = self;
        valve.wait_held(counts.iter().sum());
        scene.topic.produce_to(*spare, ["1"]);
        scene.group.wait_committed(&scene.topic, *spare, scene.topic.end(*spare));
        assert_eq!(Vec::from_iter((0..*spare).map(|p| valve.held(p).len())), counts);
    }
}

#[test]
fn a_record_in_backoff_holds_no_slot() {
    let held = Held::new(1);
    let _connector = held.launch("2").args(NO_RETRY).args(["--max-in-flight", "1"]).start();
    for _ in 0..3 {
        held.valve.wait_held(2);
        held.valve.answer_all(0, &Answer::status(500));
    }
    held.expect_in_flight(&[2]);
    assert_eq!(held.valve.held(0), [6, 7]);
}

#[test]
fn overload_halves_the_requests_in_flight_once_a_round_and_never_to_none() {
    let cases = [(429, &[4, 2, 1, 1][..]), (503, &[4, 2, 1, 1]), (500, &[8])];
    side_by_side(cases, |(status, limits)| {
        let held = Held::new(2);
        held.scene.topic.produce_to(1, numbers(0..20));
        let _connector = held.launch("8").args(NO_RETRY).start();
        held.expect_in_flight(&[8, 8]);
        for limit in limits {
            held.valve.answer_all(0, &Answer::status(status));
            held.expect_in_flight(&[*limit, 8]);
        }
        // The other partition's limit is its own.
        held.valve.answer_all(1, &Answer::status(500));
        held.expect_in_flight(&[*limits.last().unwrap(), 8]);
    });
}

#[test]
fn a_timeout_halves_the_requests_in_flight() {
    let scene = Scene::with(numbers(0..100));
    scene.duraton.answer(|_| Answer::Hang);
    let launch = scene.connector().args(["--concurrency", "8", "--request-timeout", "1s"]);
    let _connector = launch.args(NO_RETRY).start();
    let requests = scene.duraton.wait_requests(13);
    let rounds = requests.chunk_by(|a, b| b.time < a.time + Duration::from_millis(500));
    assert_eq!(Vec::from_iter(rounds.map(<[_]>::len).take(2)), [8, 4]);
}

#[test]
fn each_limits_worth_of_accepts_raises_it_by_one_up_to_the_concurrency() {
    let held = Held::new(1);
    let _connector = held.launch("6").args(NO_RETRY).start();
    held.valve.wait_held(6);
    held.valve.answer_all(0, &Answer::status(429));
    for limit in [3, 4, 5, 6, 6] {
        held.expect_in_flight(&[limit]);
        held.valve.answer_all(0, &Answer::accept());
    }
}

#[test]
fn a_record_that_keeps_failing_cuts_the_limit_only_once() {
    let scene = Scene::with(numbers(0..100));
    let valve = Valve::default();
    let later = valve.clone();
    scene.duraton.answer(move |request| match request.offset() {
        0 => Answer::status(503),
        1..100 => Answer::accept(),
        _ => later.hold(request),
    });
    let _connector = scene.connector().args(["--concurrency", "8"]).start();
    scene.duraton.wait_accepted(99);
    scene.duraton.wait_more(5);
    scene.topic.produce(numbers(0..20));
    valve.wait_held(8);
    assert_eq!(valve.held(0), Vec::from_iter(100..108));
}

#[test]
fn an_outage_draws_in_new_records_ever_more_slowly_and_recovery_ends_that() {
    side_by_side([(4, 16), (24, 24)], |(concurrency, run)| {
        let scene = Scene::with(numbers(0..900));
        scene.duraton.answer(|_| Answer::status(500));
        let launch = scene.connector().args(["--concurrency", &concurrency.to_string()]);
        let _connector = launch.args(["--retry-min", "200ms", "--retry-max", "1s"]).start();
        // Others may be in flight when the run of failures reaches its length.
        let after_three_pauses = 3 * run + concurrency;
        let requests =
            scene.duraton.wait_matching(1, |request| request.offset() == after_three_pauses);
        let took = requests[0].time - scene.duraton.requests()[0].time;
        assert!(took.as_millis() >= 200 + 400 + 800, "{took:?}");

        // At that pace the rest would take longer than the test waits.
        scene.duraton.accept_all();
        scene.wait_committed(900);
    });
}

#[test]
fn max_in_flight_leaves_each_partition_one_request_and_evens_out_the_rest() {
    // With a 500 the freed seats are wanted by retries as well.
    side_by_side([202, 500], |status| {
        let held = Held::new(3);
        let _connector = held.launch("16").args(["--max-in-flight", "6"]).start();
        held.expect_in_flight(&[7, 0, 0]);
        (1..3).for_each(|partition| held.scene.topic.produce_to(partition, numbers(0..100)));
        held.expect_in_flight(&[7, 1, 1]);
        for _ in 0..6 {
            held.valve.answer(0, held.valve.held(0)[0], Answer::status(status));
            held.valve.wait_held(9);
        }
        held.expect_in_flight(&[3, 3, 3]);
        assert_eq!(held.valve.peak(), 9);

        held.valve.open();
        (0..3).for_each(|p| held.scene.group.wait_committed(&held.scene.topic, p, 100));
    });
}

#[test]
fn the_rate_limit_spaces_all_requests_of_the_process_retries_included() {
    const GAP: Duration = Duration::from_millis(100);
    side_by_side(["1", "8"], |concurrency| {
        let scene = Scene::new(3);
        (0..3).for_each(|partition| scene.topic.produce_to(partition, numbers(0..4)));
        scene.duraton.answer_first(|_| Answer::status(500));
        scene
            .connector()
            .args(["--concurrency", concurrency, "--rate-limit", "10"])
            .args(["--retry-min", "1ms", "--retry-max", "1ms"])
            .run_to_end();

        let mut times: Vec<_> = scene.duraton.requests().iter().map(|r| r.time).collect();
        times.sort();
        assert_eq!(times.len(), 24);
        // A loaded machine delays single requests, which brings them closer to the next.
        assert!(times[23] - times[0] >= GAP * 20, "{:?}", times[23] - times[0]);
        let close = times.windows(2).filter(|pair| pair[1] - pair[0] < GAP / 2).count();
        assert!(close < 6, "{close} of 24 requests came in bursts");
    });
}

#[test]
fn under_a_rate_limit_partitions_take_turns_however_many_requests_each_has_ready() {
    let scene = Scene::new(3);
    scene.topic.produce(numbers(0..500));
    (1..3).for_each(|p| scene.topic.produce_to(p, vec![Record::new("1").key("a"); 500]));
    let launch = scene.connector().args(["--concurrency", "16", "--rate-limit", "40"]);
    let _connector = launch.start();
    for partition in 0..3 {
        scene.duraton.wait_matching(1, |request| request.partition() == partition);
    }
    let start = scene.duraton.count();
    let requests = scene.duraton.wait_requests(start + 45);
    let shares = [0, 1, 2].map(|p| offsets_in(&requests[start..start + 45], p).len());
    assert!(shares.iter().all(|share| *share >= 10), "{shares:?}");
}

#[test]
fn a_stop_interrupts_the_wait_for_the_rate_limit() {
    side_by_side(["1", "8"], |concurrency| {
        let scene = Scene::abc();
        let mut connector = scene
            .connector()
            .args(["--concurrency", concurrency, "--rate-limit", "0.005"])
            .args(["--shutdown-timeout", "10m"])
            .start();
        scene.wait_committed(1);
        connector.stop();
        assert_eq!((scene.duraton.offsets(), scene.committed()), (vec![0], Some(1)));
    });
}

#[test]
fn the_start_counts_the_concurrency_against_the_open_file_limit() {
    side_by_side([("1", 0), ("200", 1)], |(concurrency, warnings)| {
        let scene = Scene::new(2);
        let launch = scene.connector().most_files(300).args(["--concurrency", concurrency]);
        let lines = launch.run_to_end().lines(&["open-file limit is 300", "--concurrency"]);
        assert_eq!(lines.len(), warnings);
    });
}
