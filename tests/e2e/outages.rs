//! Kafka out of reach: the log says why, and the connector carries on when the cause is gone.

use crate::support::{
    BrokerSpec, Connector, KAFKA_4, Operator, Scene, numbers, shared, side_by_side, strict, unique,
    wait_until,
};

#[track_caller]
fn expect_recovery(scene: &Scene, connector: &mut Connector) {
    scene.wait_committed(3);
    connector.stop();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn a_broker_that_is_down_at_the_start_or_later_is_named_and_waited_for() {
    // A killed broker can't register again until its old session with the controller has run out.
    let broker = BrokerSpec::new(KAFKA_4)
        .property("broker.session.timeout.ms", "3000")
        .property("broker.heartbeat.interval.ms", "300")
        .start();
    let topic = broker.topic(1);
    topic.produce(numbers(0..2));
    let (early, late) = (Scene::on(topic.clone()), Scene::on(topic.clone()));
    let mut running = early.connector().short_session().start();
    early.wait_committed(2);

    broker.kill();
    let mut starting = late.connector().start();
    starting.wait_log(&[broker.address(), "refused", "--brokers"]);
    running.wait_log(&[broker.address(), "refused"]);

    broker.restart();
    topic.produce(["2"]);
    expect_recovery(&late, &mut starting);
    expect_recovery(&early, &mut running);
}

#[test]
fn a_silent_or_absent_broker_shows_in_the_metrics_and_the_status() {
    let broker = BrokerSpec::new(KAFKA_4).start();
    let topic = broker.topic(1);
    let (early, late) = (Scene::on(topic.clone()), Scene::on(topic));
    let (connector, running) = Operator::start(&early.connector());
    running.wait_status("an assignment", |_| true);
    running.scrape().expect(&[("connected", 1)]);
    let expect_cut_off = |operator: &Operator| {
        operator.wait_series("connected", |connected| connected == 0.0);
        assert_eq!(
            operator.run("status").expect(0, "").lines().next(),
            Some("no Kafka broker answers")
        );
        operator.run("status --json").expect(0, r#""connected":false"#);
    };

    broker.freeze();
    let (_starting, starting) = Operator::start(&late.connector());
    [&running, &starting].into_iter().for_each(expect_cut_off);
    connector.wait_log(&["no Kafka broker has answered", "--brokers"]);

    broker.thaw();
    for operator in [&running, &starting] {
        operator.wait_series("connected", |connected| connected == 1.0);
    }
    connector.wait_log(&["Kafka answers again"]);

    broker.kill();
    [&running, &starting].into_iter().for_each(expect_cut_off);
}

#[test]
fn missing_and_forbidden_topics_show_in_the_metrics_and_the_status() {
    let (scene, missing) = (strict().scene(1), unique("missing"));
    strict().allow("somebody-else", &scene.topic);
    let launch = strict().connector(&scene, "reader", "right").args(["-t", &missing]);
    let (_connector, operator) = Operator::start(&launch);
    operator.wait_series("missing_topics", |topics| topics == 2.0).expect(&[("connected", 1)]);

    strict().allow("reader", &scene.topic);
    operator.wait_series("missing_topics", |topics| topics == 1.0);
    let first_line = format!("1 topic missing or unreadable: {missing}");
    assert_eq!(operator.run("status").expect(0, "").lines().next(), Some(&*first_line));
    operator.run("status --json").expect(0, &format!(r#""missingTopics":["{missing}"]"#));
}

#[test]
fn a_wrong_password_is_named_and_tried_until_it_is_right() {
    let (scene, user) = (strict().scene(1), unique("user"));
    scene.topic.produce(numbers(0..3));
    let mut connector = strict().connector(&scene, &user, "not-yet-set").start();
    connector.wait_log(&["authentication", "password"]);

    strict().set_password(&user, "not-yet-set");
    expect_recovery(&scene, &mut connector);
}

#[test]
fn a_forbidden_topic_is_named_and_read_once_it_is_allowed() {
    let scene = strict().scene(1);
    scene.topic.produce(numbers(0..3));
    strict().allow("somebody-else", &scene.topic);
    let mut connector = strict().connector(&scene, "reader", "right").start();
    connector.wait_log(&[&scene.topic.name, "ACL"]);
    assert_eq!(connector.lines(&["not exist"]), [""; 0]);

    strict().allow("reader", &scene.topic);
    expect_recovery(&scene, &mut connector);
}

#[test]
fn a_missing_topic_is_named_and_read_once_it_exists() {
    side_by_side(["--topics", "--assign"], |flag| {
        let scene = Scene::on(shared().missing_topic(&unique("missing")));
        let launch = scene.bare_connector().args([flag, &scene.topic.name]);
        let launch =
            if flag == "--topics" { launch.args(["-G", &scene.group.name]) } else { launch };
        let mut connector = launch.start();
        connector.wait_log(&[&scene.topic.name, "not exist"]);

        scene.topic.create(1, &[]);
        scene.topic.produce(numbers(0..3));
        scene.duraton.wait_accepted(3);
        connector.stop();
        assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    });
}

#[test]
fn a_missing_topic_does_not_hold_up_the_others() {
    let scene = Scene::abc();
    let missing = shared().missing_topic(&unique("missing"));
    let launch = scene.connector().args(["-t", &missing.name, "--topic-refresh", "1s"]);
    let connector = launch.short_session().start();
    scene.wait_committed(3);
    connector.wait_log(&[&missing.name, "not exist"]);

    missing.create(1, &[]);
    missing.produce(["1"]);
    scene.group.wait_committed(&missing, 0, 1);
}

#[test]
fn a_client_whose_own_thread_hangs_ends_the_process_with_exit_1() {
    let scene = Scene::abc();
    let mut connector = scene.connector().start();
    scene.wait_committed(3);
    // The client of the start-up may not be gone yet, and is the older.
    let thread = connector.threads("rdk:main").pop().unwrap();
    // SAFETY: these calls take no pointers, and the thread belongs to a child of this process.
    unsafe {
        let none = std::ptr::null_mut::<libc::c_void>();
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, thread, none, none), 0, "ptrace is forbidden");
        assert_eq!(libc::ptrace(libc::PTRACE_INTERRUPT, thread, none, none), 0);
    }

    connector.wait_log(&["error", "stuck inside librdkafka"]);
    // The process is not gone until the tracer has seen its thread go.
    wait_until("the thread to end", || {
        // SAFETY: the status may be null.
        unsafe { libc::waitpid(thread, std::ptr::null_mut(), libc::__WALL | libc::WNOHANG) == -1 }
    });
    connector.expect_exit(1);
}
