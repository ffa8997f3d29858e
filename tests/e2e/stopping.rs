//! Signals and halts: what is committed, and how soon the process is gone.

use std::thread;
use std::time::{Duration, Instant};

use crate::support::{
    Answer, BrokerSpec, Clog, Connector, Gate, KAFKA_4, Launch, Scene, free_port, numbers,
    offsets_in, side_by_side, signal, wait_for, wait_until,
};

/// How long `sv stop` waits.
const RUNIT_WAIT: Duration = Duration::from_secs(7);

#[track_caller]
fn stop_in_time(connector: &mut Connector) {
    connector.signal(libc::SIGTERM);
    assert_eq!(connector.wait_exit(RUNIT_WAIT).code(), Some(0));
}

/// Accepts everything, but the record at offset 1 only once the gate opens.
fn hold_second_record(scene: &Scene) -> Gate {
    let gate = Gate::default();
    let held = gate.clone();
    scene.duraton.answer(move |request| {
        if request.offset() == 1 {
            held.wait();
        }
        Answer::accept()
    });
    gate
}

#[test]
fn a_signal_lets_the_request_in_flight_finish_and_starts_no_other() {
    side_by_side([libc::SIGTERM, libc::SIGINT, libc::SIGHUP], |number| {
        let scene = Scene::abc();
        let gate = hold_second_record(&scene);
        let mut connector = scene.connector().start();
        scene.duraton.wait_requests(2);
        connector.signal(number);
        connector.wait_log(&["stopping"]);
        gate.open();

        connector.expect_exit(0);
        assert_eq!(scene.duraton.offsets(), [0, 1]);
        assert_eq!(scene.committed(), Some(2));
        assert_eq!(connector.lines(&[" error "]), [""; 0]);
    });
}

#[test]
fn a_second_signal_ends_it_at_once() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::Hang);
    let mut connector = scene.connector().args(["--shutdown-timeout", "10m"]).start();
    scene.duraton.wait_requests(2);
    scene.wait_committed(1);
    connector.signal(libc::SIGTERM);
    connector.wait_log(&["stopping"]);
    assert!(connector.is_running());

    connector.signal(libc::SIGINT);
    connector.wait_exit(RUNIT_WAIT);
    assert_eq!(scene.committed(), Some(1));
}

#[test]
fn a_stop_leaves_an_unsettled_record_to_the_next_start() {
    side_by_side(["waiting to retry", "hanging"], |state| {
        let scene = Scene::abc();
        let answer = if state == "hanging" { Answer::Hang } else { Answer::status(500) };
        scene.duraton.answer_offset(1, answer);
        let launch = scene.connector().args(["--retry-min", "60s", "--retry-max", "60s"]);
        let launch = launch.args(["--commit-interval", "10m"]);
        let mut connector = launch.start();
        let unsettled = scene.duraton.wait_requests(2).remove(1);
        stop_in_time(&mut connector);
        assert_eq!(scene.committed(), Some(1));

        scene.duraton.accept_all();
        launch.run_to_end();
        assert_eq!(scene.duraton.offsets(), [0, 1, 1, 2]);
        assert_eq!(scene.duraton.requests()[2].body, unsettled.body);
    });
}

#[test]
fn a_stop_cuts_short_a_long_wait_for_a_closed_port() {
    side_by_side(["Duraton", "Kafka"], |down| {
        let scene = Scene::abc();
        let closed = format!("127.0.0.1:{}", free_port());
        let launch = match down {
            "Duraton" => scene.connector().url(&format!("http://{closed}")),
            _ => Launch::new(&closed, &scene.duraton.url()).args([
                "-G",
                &scene.group.name,
                "-t",
                &scene.topic.name,
            ]),
        };
        let mut connector = launch.args(["--retry-min", "60s", "--retry-max", "60s"]).start();
        connector.wait_log(&["refused"]);
        stop_in_time(&mut connector);
        assert!(scene.committed() <= Some(0));
    });
}

#[test]
fn a_frozen_broker_does_not_hold_up_a_stop_and_the_log_owns_up_to_the_commit() {
    let broker = BrokerSpec::new(KAFKA_4).start();
    let topic = broker.topic(1);
    topic.produce(numbers(0..3));
    let (idle, busy) = (Scene::on(topic.clone()), Scene::on(topic));
    let gate = hold_second_record(&busy);
    let (mut all_committed, mut uncommitted) = (idle.connector().start(), busy.connector().start());
    idle.wait_committed(3);
    busy.duraton.wait_requests(2);

    broker.freeze();
    let mut starting = idle.connector().start();
    gate.open();
    busy.duraton.wait_accepted(3);
    starting.wait_log(&[&idle.topic.name]);
    thread::scope(|scope| {
        for connector in [&mut all_committed, &mut uncommitted, &mut starting] {
            scope.spawn(|| {
                connector.signal(libc::SIGTERM);
                connector.wait_exit(RUNIT_WAIT);
            });
        }
    });
    uncommitted.wait_log(&["commit", "not confirmed"]);
    starting.expect_exit(0);
}

#[test]
fn a_full_log_pipe_does_not_hold_up_a_stop() {
    let scene = Scene::abc();
    let mut clog = Clog::start(&scene, &[]);
    scene.wait_committed(3);
    clog.fill();

    let signalled = Instant::now();
    signal(clog.child.id(), libc::SIGTERM);
    let status = wait_for("the connector to end", || clog.child.try_wait().unwrap());
    assert!(signalled.elapsed() < RUNIT_WAIT, "it took {:?}", signalled.elapsed());
    assert_eq!(status.code(), Some(0));
}

#[test]
fn a_full_log_pipe_holds_up_no_watchdog() {
    side_by_side(["a second signal", "a hung client"], |cause| {
        let scene = Scene::with(["0"]);
        let flags = ["--shutdown-timeout", "10m"];
        let mut clog = Clog::start(&scene, &flags);
        scene.wait_committed(1);
        clog.fill();

        let pid = clog.child.id();
        match cause {
            "a second signal" => {
                [libc::SIGTERM, libc::SIGINT].into_iter().for_each(|it| signal(pid, it))
            }
            _ => hang_until_the_end(pid, "rdk:main"),
        }
        let status = wait_for("the connector to end", || clog.child.try_wait().unwrap());
        assert_eq!((status.code(), scene.committed()), (Some(1), Some(1)));
    });
}

/// Stops the youngest thread of this name, and returns once its process has ended.
fn hang_until_the_end(pid: u32, name: &str) {
    let thread = *Connector::threads_of(pid, name).last().unwrap();
    // SAFETY: these calls take only null pointers, and the thread belongs to a child of this process.
    unsafe {
        let none = std::ptr::null_mut::<libc::c_void>();
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, thread, none, none), 0, "ptrace is forbidden");
        assert_eq!(libc::ptrace(libc::PTRACE_INTERRUPT, thread, none, none), 0);
        wait_until("the thread to end", || {
            libc::waitpid(thread, none.cast(), libc::__WALL | libc::WNOHANG) == -1
        });
    }
}

#[test]
fn a_halt_stops_the_other_partitions_cleanly() {
    let (refuse, accept) = (Gate::default(), Gate::default());
    let scene = Scene::new(3);
    (0..3).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    let gates = (refuse.clone(), accept.clone());
    scene.duraton.answer(move |request| match (request.partition(), request.offset()) {
        (0, 1) => {
            gates.0.wait();
            Answer::status(400)
        }
        (1, 1) => {
            gates.1.wait();
            Answer::accept()
        }
        (1, 2) | (2, 1) => Answer::status(503),
        _ => Answer::accept(),
    });
    let mut connector =
        scene.connector().args(["--on-poison", "halt", "--commit-interval", "10m"]).start();
    for partition in 0..3 {
        scene.duraton.wait_matching(2, |request| request.partition() == partition);
    }

    refuse.open();
    connector.wait_log(&["halting", "partition=0", "offset=1"]);
    accept.open();
    connector.expect_exit(3);

    let committed = [0, 1, 2].map(|partition| scene.group.committed(&scene.topic, partition));
    assert_eq!(committed, [Some(1), Some(2), Some(1)]);
    assert_eq!(offsets_in(&scene.duraton.requests(), 0), [0, 1]);
}
