//! `status`, `pause` and `resume` for a whole group, through Kafka alone.

use serde_json::{Value, json};

use crate::support::{
    Answer, Connector, Launch, Operator, Protocol, Request, Scene, Topic, Valve, numbers,
    offsets_in, shared, side_by_side, wait_for, wait_until,
};

/// Runs a command that is given only the brokers and the group.
#[track_caller]
pub fn operate(scene: &Scene, line: &str, exit: i32) -> Connector {
    let launch = scene.bare_connector().args(line.split(' ')).args(["-G", &scene.group.name]);
    let mut command = launch.env("USER", "ada").start();
    command.expect_exit(exit);
    command
}

pub fn control_topic(scene: &Scene) -> Topic {
    scene.topic.cluster.missing_topic(&format!("__duraton-kafka-control-{}", scene.group.name))
}

/// The rows of `status --json`, once they satisfy `holds`.
#[track_caller]
pub fn wait_rows(scene: &Scene, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    wait_for(what, || {
        let said = operate(scene, &format!("status --json -t {}", scene.topic.name), 0).stdout();
        let rows = serde_json::from_str::<Value>(&said).unwrap()["partitions"].as_array().cloned();
        rows.filter(|rows| holds(rows))
    })
}

pub fn member(scene: &Scene, protocol: Protocol, name: &str) -> Launch {
    let id = format!("client.id={name}");
    protocol.member(scene, name).args(["-X", &id, "--stall-warning", "1s"])
}

/// Three members, each with one of the scene's three partitions.
pub fn three_members(scene: &Scene, launch: impl Fn(&str) -> Launch) -> [Connector; 3] {
    let members = ["a", "b", "c"].map(|name| launch(name).start());
    wait_rows(scene, "three owners", |rows| {
        ["a", "b", "c"].iter().all(|name| {
            rows.iter().any(|it| it["owner"]["clientId"] == *name && it["stale"] == false)
        })
    });
    members
}

#[test]
fn status_shows_each_owner_and_what_is_stuck_and_the_commit_holds_none_of_the_answer() {
    let scene = Scene::new(3);
    scene.duraton.answer(|it| match (it.partition(), it.offset()) {
        (1, 1) => Answer::status(500).body("Zq8secret"),
        _ => Answer::accept(),
    });
    let mut members = three_members(&scene, |name| member(&scene, Protocol::Cooperative, name));
    operate(&scene, "status --check", 0);
    (0..3).for_each(|partition| scene.topic.produce_to(partition, numbers(0..4)));
    let rows = wait_rows(&scene, "a stall", |rows| {
        rows[0]["state"] == "stalled" && rows[2]["committed"] == 4
    });
    let fields =
        ["partition", "offset", "lag", "lastStatus", "waitingFor"].map(|it| rows[0][it].clone());
    assert_eq!(fields, [json!(1), json!(1), json!(3), json!(500), json!("delivery")]);
    assert!(
        rows[0]["attempts"].as_u64() > Some(0) && rows[0]["owner"]["host"] == "127.0.0.1",
        "{rows:?}"
    );
    assert!(!scene.group.commit_details(&scene.topic, 1).1.contains("Zq8"));
    let text = operate(&scene, "status --check", 1).stdout();
    for words in [
        "3 live members",
        "stuck at offset 1",
        "last answer: 500",
        &format!("skip {}:1:1", scene.topic.name),
    ] {
        assert!(text.contains(words), "{text}");
    }

    members.iter_mut().for_each(Connector::kill);
    let rows = wait_rows(&scene, "no owners", |rows| rows.iter().all(|it| it["owner"].is_null()));
    assert!(rows.iter().all(|it| it["state"] == "unowned" && it["stale"] == true), "{rows:?}");
    assert!(operate(&scene, "status --check", 1).stdout().contains("what its last owner wrote"));
    // Nobody gave an order.
    assert!(members.iter().all(|it| it.lines(&["control"]).is_empty()));
    assert!(!scene.topic.cluster.has_topic(&control_topic(&scene).name));
}

#[test]
fn status_refuses_an_unknown_group_and_watches_a_known_one() {
    let scene = Scene::abc();
    operate(&scene, "status", 1).wait_log(&["no member", "check its name"]);
    let _connector = scene.connector().start();
    scene.wait_committed(3);
    let mut watch = scene.connector().args(["status", "--watch"]).start();
    wait_until("a rate", || watch.stdout().contains("0/s") && watch.stdout().contains("caught up"));
    watch.stop();
}

#[test]
fn a_pause_holds_through_a_kill_a_rebalance_and_a_new_member_until_the_resume() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::new(3);
        let [mut a, mut b, _c] = three_members(&scene, |name| member(&scene, protocol, name));
        assert!(
            operate(&scene, "pause --reason deploy", 0).stdout().contains("paused 3 partitions")
        );
        (0..3).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
        a.kill();
        b.stop();
        let d = member(&scene, protocol, "d").start();
        let rows = wait_rows(&scene, "the new owners", |rows| {
            let has = |name: &str| rows.iter().any(|it| it["owner"]["clientId"] == name);
            has("d") && !has("a") && rows.iter().all(|it| it["state"] == "paused" && it["lag"] == 3)
        });
        assert!(
            rows[0]["pause"]["by"].as_str().unwrap().starts_with("ada@")
                && rows[0]["pause"]["reason"] == "deploy"
        );
        d.wait_log(&["the group has paused all partitions", "by ada@", "deploy"]);
        assert!(
            operate(&scene, "status --check", 0).stdout().contains("paused for the group by ada@")
        );

        operate(&scene, &format!("resume {}:1", scene.topic.name), 0);
        scene.group.wait_committed(&scene.topic, 1, 3);
        assert!(scene.duraton.requests().iter().all(|it| it.partition() == 1));
        operate(&scene, "resume", 0);
        for partition in 0..3 {
            scene.group.wait_committed(&scene.topic, partition, 3);
            assert_eq!(offsets_in(&scene.duraton.requests(), partition), [0, 1, 2]);
        }
    });
}

#[test]
fn a_pause_waits_for_a_request_in_flight_and_names_an_owner_that_does_not_confirm() {
    let scene = Scene::abc();
    let valve = Valve::on(&scene.duraton, |_| true);
    let _slow =
        member(&scene, Protocol::Cooperative, "slow").args(["--request-timeout", "2m"]).start();
    valve.wait_held(1);
    operate(&scene, "pause", 1)
        .wait_log(&["not been confirmed by slow at 127.0.0.1", &scene.topic.name]);
    valve.open();
    operate(&scene, "pause", 0);
    assert_eq!((scene.duraton.count(), scene.committed()), (1, Some(1)));
}

#[test]
fn a_pause_that_meets_a_refusal_is_confirmed_and_the_one_copy_follows_the_resume() {
    let (scene, poison) = (Scene::abc(), shared().topic(1));
    let valve = Valve::on(&scene.duraton, |it| it.offset() == 0);
    let connector = scene.connector().poison_to(&poison).args(["--poison-exactly-once"]).start();
    valve.wait_held(1);
    let mut pause = scene.connector().args(["pause"]).start();
    connector.wait_log(&["the group has paused"]);
    wait_rows(&scene, "the pause", |rows| rows[0]["state"] == "paused");
    valve.answer(0, 0, Answer::status(422));
    pause.expect_exit(0);
    assert!(poison.read(0).is_empty());
    operate(&scene, "resume", 0);
    scene.wait_committed(3);
    assert_eq!(poison.read(0).len(), 1);
}

#[test]
fn a_group_that_was_paused_before_its_first_start_sends_nothing_and_ignores_malformed_orders() {
    let (scene, other) = (Scene::abc(), Scene::abc());
    let both = format!("--control-topic {}.control", scene.topic.name);
    assert!(operate(&scene, &format!("pause {both}"), 0).stdout().contains("no live member"));
    let control = scene.topic.cluster.missing_topic(&format!("{}.control", scene.topic.name));
    let newer = format!(r#"{{"duraton-kafka":2,"group":"{}","order":"resume"}}"#, scene.group.name);
    control.produce(["junk", &newer].map(|value| crate::support::Record::new(value).key("k")));

    let pattern = ["-G", &scene.group.name, "--topic-pattern", &format!("{}.*", scene.topic.name)];
    let (connector, operator) =
        Operator::start(&scene.bare_connector().args(pattern).args(both.split(' ')));
    connector.wait_log(&[":0:1 is ignored", "not JSON"]);
    connector.wait_log(&[":0:2 is ignored", "version 2"]);
    other.connector().args(both.split(' ')).run_to_end();
    assert_eq!(other.duraton.count(), 3);
    operator.wait_status("the pause", |rows| rows.len() == 1 && rows[0]["state"] == "paused");
    operator.run("resume").expect(0, "until resume --all");
    operator.run("pause --reason x").expect(2, "add --all");
    assert_eq!(scene.duraton.count(), 0);

    operate(&scene, &format!("resume --all --listen 1 {both}"), 0);
    scene.wait_committed(3);
    assert_eq!(Vec::from_iter(scene.duraton.requests().iter().map(Request::offset)), [0, 1, 2]);
}

#[test]
fn a_pause_outlasts_its_topic_and_the_next_order_makes_that_again() {
    let scene = Scene::new(1);
    let mut first = scene.connector().start();
    first.wait_log(&["assigned"]);
    operate(&scene, "pause", 0);
    scene.topic.produce(["1"]);
    control_topic(&scene).delete();
    first.wait_log(&["cannot read the group's orders", "stay in force", "does not exist"]);
    first.stop();
    let (second, operator) = Operator::start(&scene.connector());
    second.wait_log(&["cannot read the group's orders"]);
    operator.wait_status("the pause", |rows| {
        rows.len() == 1 && rows[0]["state"] == "paused" && rows[0]["lag"] == 1
    });
    assert_eq!(scene.duraton.count(), 0);
    operate(&scene, "resume", 0);
    scene.wait_committed(1);
}

#[test]
fn an_order_is_refused_for_a_slip_in_a_name_and_where_it_would_expire() {
    let scene = Scene::abc();
    operate(&scene, "pause no-such-topic", 1).wait_log(&["no-such-topic", "does not exist"]);
    operate(&scene, &format!("pause {}:1", scene.topic.name), 1).wait_log(&["the topic has 1"]);
    control_topic(&scene).create(1, &[]);
    operate(&scene, "pause", 1).wait_log(&["cleanup.policy=delete", "would expire"]);
}
