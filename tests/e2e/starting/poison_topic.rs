//! What naming a poison topic brings about, and a topic that would not keep its copies.

use rdkafka::admin::{AdminOptions, AlterConfig, ResourceSpecifier};

use crate::support::{Answer, Record, Scene, Topic, shared, side_by_side, unique, wait_until};

/// Duraton refuses the second and the third record, which share a key.
fn scene() -> Scene {
    let scene = Scene::with(vec![Record::new("1").key("a"); 4]);
    scene.duraton.answer(|request| match request.offset() {
        1 | 2 => Answer::status(422),
        _ => Answer::accept(),
    });
    scene
}

fn stop_compacting(topic: &Topic) {
    let change = AlterConfig::new(ResourceSpecifier::Topic(&topic.name));
    let change = change.set("cleanup.policy", "delete");
    let options = AdminOptions::new();
    let mut request = Box::pin(topic.cluster.admin().alter_configs([&change], &options));
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    wait_until("the new policy", || request.as_mut().poll(&mut context).is_ready());
}

#[test]
fn a_poison_topic_alone_has_refused_records_copied() {
    side_by_side(["--topics", "--assign"], |flag| {
        let (scene, poison) = (scene(), shared().topic(1));
        let launch = match flag {
            "--assign" => scene.bare_connector().args([flag, &scene.topic.name]),
            _ => scene.connector(),
        };
        launch.args(["--poison-topic", &poison.name]).run_to_end();
        assert_eq!(poison.read(0).len(), 2);
    });
}

#[test]
fn a_compacted_one_gets_no_copy_until_it_is_fixed() {
    side_by_side([("compact", false), ("delete,compact", true)], |(policy, exactly_once)| {
        let (scene, poison) = (scene(), shared().topic_with(1, &[("cleanup.policy", policy)]));
        let launch = scene.connector().poison_to(&poison).args(["--stall-warning", "500ms"]);
        let connector = launch.args(exactly_once.then_some("--poison-exactly-once")).start();
        connector.wait_log(&[&poison.name, "is compacted", "cleanup.policy=delete"]);
        connector.wait_log(&["stalled", "offset=1"]);
        scene.wait_committed(1);
        assert_eq!(poison.end(0), 0);

        stop_compacting(&poison);
        scene.wait_committed(4);
        assert_eq!((poison.read(0).len(), scene.duraton.offsets()), (2, vec![0, 1, 2, 3]));
    });
}

#[test]
fn one_that_is_made_compacted_while_a_copy_waits_moves_no_commit() {
    let (scene, poison) = (scene(), shared().missing_topic(&unique("poison")));
    let connector = scene.connector().poison_to(&poison).start();
    scene.duraton.wait_requests(2);
    poison.create(1, &[("cleanup.policy", "compact")]);
    connector.wait_log(&[&poison.name, "is compacted"]);
    scene.wait_committed(1);
}
