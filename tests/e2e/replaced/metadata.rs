//! What a commit holds besides its offset, whoever wrote it, and how long it lasts.

use serde_json::{Value, json};

use super::{Deduping, stdout, values};
use crate::support::{
    BrokerSpec, Cluster, KAFKA_4, Record, Scene, shared, side_by_side, wait_until,
};

#[test]
fn a_commit_carries_the_leader_epoch_and_the_ids() {
    let scene = Scene::abc();
    scene.connector().run_to_end();
    let (epoch, metadata) = scene.group.commit_details(&scene.topic, 0);
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let topic = metadata["topic"].as_str().unwrap();
    let cluster = "ZHVyYXRvbi1rYWZrYS0wMQ";
    let expected = json!({"duraton-kafka": 1, "offset": 3, "read": [3, 0], "cluster": cluster, "topic": topic,
        "origin": metadata["origin"].as_u64().unwrap(), "owner": {"at": metadata["owner"]["at"].as_u64().unwrap()}});
    assert_eq!((epoch, topic.len(), &metadata), (0, 22, &expected));
}

#[test]
fn a_commit_of_the_first_release_or_of_another_tool_marks_nothing() {
    // The first release wrote no metadata and no leader epoch.
    let others: [&[u8]; 5] = [
        b"",
        b"AgAAAYx1",
        br#"{"cluster":"other","topic":"other","mark":"0123abcd"}"#,
        br#"{"duraton-kafka":99,"cluster":"other"}"#,
        b"\xff\xfe\x00\x80",
    ];
    side_by_side(others, |metadata| {
        let scene = Deduping::new(1);
        scene.topic.produce(values("old", 0..5));
        scene.group.commit_with(&scene.topic, 0, 2, metadata);
        assert_eq!(scene.previewed_ids(), scene.ids(None, 2..5));
        scene.connector().run_to_end();
        assert_eq!(scene.started_ids("old"), scene.ids(None, 2..5));
        assert_eq!(scene.json("offsets show")["partitions"][0]["mark"], Value::Null);
    });
}

#[test]
fn markers_and_retention_at_the_end_of_a_log_are_no_truncation() {
    const PARTITIONS: i32 = 3;
    let scene = Deduping::new(PARTITIONS);
    let writer = scene.topic.writer(&[]);
    (0..PARTITIONS).for_each(|partition| writer.write(partition, values("old", 0..2)));
    let writer = scene.topic.transactional_writer();
    for partition in 0..2 {
        writer.commit(partition, values("old", 2..3));
        writer.abort(partition, values("aborted", 0..1));
        wait_until("the markers", || scene.topic.end(partition) == 6);
    }
    scene.connector().run_to_end();
    scene.topic.delete_records_below(1, 6);
    scene.topic.delete_records_below(2, 2);
    let sent = scene.duraton.count();

    let shown = scene.json("offsets show");
    assert_eq!(shown["notes"], json!([]));
    let is_done = |it: &Value| it["mark"].is_null() && it["lag"] == 0;
    assert!(shown["partitions"].as_array().unwrap().iter().all(is_done), "{shown}");
    let again = scene.connector().run_to_end();
    assert_eq!(again.lines(&["warn"]), [""; 0]);
    assert_eq!(scene.duraton.count(), sent);
    assert_eq!([0, 1].map(|it| scene.group.committed(&scene.topic, it)), [Some(6); 2]);
}

#[test]
fn a_poison_copy_of_the_first_release_keeps_its_id() {
    let (scene, poison) = (Deduping::new(1), shared().topic(1));
    let original = Record::new(r#""old""#).timestamp(7);
    scene.topic.produce([original.clone()]);
    scene.group.commit(&scene.topic, 0, 1);
    poison.produce([original
        .header("duraton.source.topic", &scene.topic.name)
        .header("duraton.source.partition", "0")
        .header("duraton.source.offset", "0")
        .header("duraton.source.timestamp", "7")
        .header("duraton.error", "HTTP 422")
        .header("duraton.status", "422")]);
    let with_poison = format!("--poison-topic {}", poison.name);
    assert_eq!(scene.explain(0, &with_poison)["verdict"], "in-poison-topic");
    stdout(scene.command(&format!("replay {with_poison}")));
    assert_eq!(scene.started_ids("old"), scene.ids(None, 0..1));
}

/// Both need a cluster of their own, and one start serves them.
#[test]
fn commits_are_followed_to_a_mirror_and_renewed_while_idle() {
    let other = BrokerSpec::new(KAFKA_4).property("cluster.id", "ZHVyYXRvbi1rYWZrYS0wMg").start();
    side_by_side([fail_over, stay_idle], |case: fn(&Cluster)| case(&other));
}

fn fail_over(mirror: &Cluster) {
    let mut scene = Deduping::new(1);
    scene.topic.produce(values("old", 0..10));
    scene.connector().run_to_end();
    let (_, metadata) = scene.group.commit_details(&scene.topic, 0);

    // The mirror began late, so its offsets are lower and the copied commit is translated.
    (scene.scene.topic, scene.scene.group) =
        (mirror.missing_topic(&scene.topic.name), mirror.group());
    scene.topic.create(1, &[]);
    scene.topic.produce([values("old", 6..10), values("new", 0..5)].concat());
    scene.group.commit_with(&scene.topic, 0, 4, metadata.as_bytes());

    let (previewed, explained) = (scene.previewed_ids(), scene.explain(4, ""));
    scene.connector().run_to_end().wait_log(&["warn", "another cluster"]);
    assert_eq!(scene.duraton.count(), 15);
    assert_eq!(scene.started_ids("new"), scene.ids(Some(&scene.mark("new")), 4..9));
    assert_eq!(scene.started_ids("new"), previewed);
    assert_eq!(explained["dedupeId"], **previewed.first().unwrap());
}

fn stay_idle(cluster: &Cluster) {
    let scene = Scene::on(cluster.topic(1));
    scene.topic.produce(values("old", 0..3));
    let _connector = scene.connector().args(["-X", "group.protocol=consumer"]).start();
    scene.wait_committed(3);
    // The owner's status comes last, and has the time in it.
    let lasting = || {
        let (epoch, metadata) = scene.group.commit_details(&scene.topic, 0);
        (epoch, metadata.split_once(r#""owner""#).unwrap().0.to_owned())
    };
    let details = lasting();

    // A commit expires by the time of its latest record in this topic.
    let stored = cluster.missing_topic("__consumer_offsets");
    let commits = || {
        let has = |bytes: &Option<Vec<u8>>, text: &str| {
            bytes.as_ref().is_some_and(|it| String::from_utf8_lossy(it).contains(text))
        };
        let ours = |it: &Record| has(&it.key, &scene.group.name) && has(&it.value, &details.1);
        stored.read(0).into_iter().filter(ours).filter_map(|it| it.timestamp).collect::<Vec<_>>()
    };
    let first = commits()[0];
    wait_until("a renewal", || commits().iter().any(|at| *at > first + 5_000));
    assert_eq!(lasting(), details);
    assert_eq!((scene.committed(), scene.duraton.count()), (Some(3), 3));
}
