//! The warning before retention takes a backlog that is not moving.

use crate::support::{
    Answer, Connector, Damage, Operator, Record, Scene, Topic, aged, shared, side_by_side, strict,
    wait_until,
};

const AN_HOUR: (&str, &str) = ("retention.ms", "3600000");
const SMALL: (&str, &str) = ("retention.bytes", "100000");

fn refusing(topic: Topic) -> Scene {
    let scene = Scene::on(topic);
    scene.duraton.answer(|_| Answer::status(503));
    scene
}

fn kilobytes(count: usize) -> Vec<Record> {
    vec![Record::new(format!("\"{}\"", "x".repeat(1000))); count]
}

#[track_caller]
fn expect_risk(connector: &Connector, operator: &Operator, topic: &Topic, at_risk: bool) {
    let (words, series) =
        (["warn", "retention", &topic.name], format!("retention_risk topic={}", topic.name));
    if at_risk {
        connector.wait_log(&words);
        operator.wait_series(&series, |risk| risk == 1.0);
    }
    assert_eq!(connector.lines(&words).len(), usize::from(at_risk));
    assert_eq!(operator.status_of(&topic.name)["retentionRisk"], at_risk);
    operator.scrape().expect(&[(&series, at_risk.into())]);
}

#[test]
fn a_backlog_is_at_risk_once_under_a_quarter_of_its_time_is_left() {
    // Whether it is paused and not stalled, the oldest record's age in minutes, and the risk.
    let cases = [(false, 50, true), (true, 50, true), (false, 40, false), (true, 40, false)];
    side_by_side(cases, |(paused, minutes, at_risk)| {
        let scene = refusing(shared().topic_with(1, &[AN_HOUR]));
        let (connector, operator) = Operator::start(&scene.connector());
        operator.wait_series("lag", |_| true);
        if paused {
            operator.run("pause").expect(0, "paused");
        }
        scene.topic.produce([aged(minutes), aged(0)]);
        let left = (60 - minutes) as f64 * 60.0;
        operator
            .wait_series("retention_remaining_seconds", |it| (left - 70.0..=left).contains(&it));
        expect_risk(&connector, &operator, &scene.topic, at_risk);

        scene.duraton.accept_all();
        operator.run("resume").expect(0, "resumed");
        wait_until("the risk to end with the backlog", || {
            let scrape = operator.scrape();
            scrape.get("retention_risk") == Some(0.0)
                && scrape.get("retention_remaining_seconds").is_none()
        });
    });
}

#[test]
fn a_backlog_is_at_risk_once_under_a_quarter_of_its_bytes_is_left() {
    let scene = refusing(shared().topic_with(1, &[SMALL]));
    scene.topic.produce(kilobytes(50));
    let (connector, operator) = Operator::start(&scene.connector());
    operator.wait_series("retention_remaining_seconds", |_| true);
    expect_risk(&connector, &operator, &scene.topic, false);

    scene.topic.produce(kilobytes(40));
    expect_risk(&connector, &operator, &scene.topic, true);
}

#[test]
fn a_backlog_that_cannot_be_fetched_is_judged_by_the_record_before_it() {
    let scene = Scene::on(shared().topic_with(1, &[AN_HOUR]));
    scene.topic.produce([aged(50)]);
    let damage = Damage::append(&scene.topic);
    let (connector, operator) = Operator::start(&scene.connector());
    expect_risk(&connector, &operator, &scene.topic, true);
    assert_eq!(operator.status_of(&scene.topic.name)["waitingFor"], "fetch");

    damage.fix();
    scene.wait_committed(2);
    operator.wait_series("retention_risk", |risk| risk == 0.0);
}

#[test]
fn the_warning_needs_no_listener() {
    let scene = refusing(shared().topic_with(1, &[AN_HOUR]));
    scene.topic.produce([aged(50)]);
    scene.connector().start().wait_log(&["warn", "retention", &scene.topic.name, "partition=0"]);
}

#[test]
fn nothing_is_claimed_of_a_topic_that_keeps_its_records_or_hides_its_settings() {
    let topic = |config: &[_]| strict().broker.topic_with(1, config);
    let silent = [
        topic(&[AN_HOUR, ("cleanup.policy", "compact")]),
        topic(&[("retention.ms", "-1")]),
        topic(&[AN_HOUR]),
    ];
    // The right to read a topic does not cover its settings.
    strict().allow("reader", &silent[2]);
    let scene = refusing(topic(&[AN_HOUR, ("cleanup.policy", "compact,delete")]));
    let mut launch = strict().connector(&scene, "reader", "right");
    for topic in &silent {
        topic.produce([aged(50).key("a")]);
        launch = launch.args(["-t", &topic.name]);
    }
    let (connector, operator) = Operator::start(&launch);
    for topic in &silent {
        operator.wait_series(&format!("stall_seconds topic={}", topic.name), |it| it > 1.0);
    }

    // This topic stalls last, so its warning shows that the others have had their turn.
    scene.topic.produce([aged(50).key("a")]);
    expect_risk(&connector, &operator, &scene.topic, true);
    for topic in &silent {
        expect_risk(&connector, &operator, topic, false);
        let series = format!("retention_remaining_seconds topic={}", topic.name);
        assert_eq!(operator.scrape().get(&series), None);
    }
}
