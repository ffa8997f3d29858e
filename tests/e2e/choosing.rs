//! Which topics and partitions are read.

use std::collections::BTreeSet;

use crate::support::{
    PATIENCE, Protocol, Request, Scene, Topic, numbers, offsets_in, shared, side_by_side, strict,
    unique,
};

fn topic_with_one_record(name: &str) -> Topic {
    let topic = shared().missing_topic(name);
    topic.create(1, &[]);
    topic.produce(["1"]);
    topic
}

fn topics_of(requests: &[Request]) -> BTreeSet<String> {
    requests.iter().map(Request::topic).collect()
}

#[test]
fn every_partition_of_each_listed_topic_is_read_in_order() {
    let scene = Scene::new(3);
    (0..3).for_each(|partition| scene.topic.produce_to(partition, numbers(0..20)));
    let second = topic_with_one_record(&unique("second"));
    topic_with_one_record(&format!("{}.unlisted", second.name));

    let list = format!("{}, {}", scene.topic.name, second.name);
    scene.bare_connector().args(["-G", &scene.group.name, "--topics", &list]).run_to_end();

    let mut requests = scene.duraton.requests();
    assert_eq!(topics_of(&requests), [scene.topic.name.clone(), second.name.clone()].into());
    requests.retain(|request| request.topic() == scene.topic.name);
    for partition in 0..3 {
        assert_eq!(offsets_in(&requests, partition), Vec::from_iter(0..20));
        assert_eq!(scene.group.committed(&scene.topic, partition), Some(20));
    }
    assert_eq!(scene.group.committed(&second, 0), Some(1));
}

#[test]
fn a_pattern_takes_whole_names_but_no_excluded_or_internal_topic() {
    let scene = Scene::with(["1"]);
    let stem = unique("events");
    let cases = [
        (format!("{stem}.1"), true),
        (format!("{stem}.22"), true),
        (format!("{stem}.3"), false),
        (format!("{stem}.d"), false),
        (format!("{stem}.1.old"), false),
        (format!("old.{stem}.1"), false),
        (format!("__{stem}.1"), false),
    ];
    for (name, _) in &cases {
        topic_with_one_record(name);
    }

    // The alternation catches anchors that were added without a group around the pattern.
    let pattern = format!(r"{stem}\.\d+|__{stem}\.1");
    let excluded = format!("{stem}.3");
    scene
        .connector()
        .args(["--topic-pattern", &pattern, "--exclude-topics", &excluded])
        .run_to_end();

    let taken = cases.into_iter().filter(|(_, taken)| *taken).map(|(name, _)| name);
    let expected: BTreeSet<_> = taken.chain([scene.topic.name.clone()]).collect();
    assert_eq!(topics_of(&scene.duraton.requests()), expected);
}

#[test]
fn a_pattern_reads_late_topics_and_partitions_from_their_beginning() {
    let stem = unique("late");
    let scene = Scene::on(topic_with_one_record(&format!("{stem}.first")));
    let mut connector = scene
        .bare_connector()
        .args(["-G", &scene.group.name, "--topic-pattern", &format!(r"{stem}\..*")])
        .args(["--from", "latest", "--topic-refresh", "1s"])
        .short_session()
        .start();
    scene.wait_committed(1);

    let second = topic_with_one_record(&format!("{stem}.second"));
    scene.group.wait_committed(&second, 0, 1);
    scene.topic.grow_to(2);
    scene.topic.produce_to(1, ["1"]);
    scene.group.wait_committed(&scene.topic, 1, 1);
    connector.stop();

    let ids: Vec<_> = scene.duraton.requests().iter().map(Request::dedupe_id).collect();
    assert_eq!(ids, [format!("{stem}.second:0:0"), format!("{stem}.first:1:0")]);
}

#[test]
fn a_pattern_that_matches_nothing_yet_waits_for_its_first_topic() {
    let scene = Scene::on(shared().missing_topic(&unique("awaited")));
    let mut connector = scene
        .bare_connector()
        .args(["-G", &scene.group.name, "--topic-pattern", &scene.topic.name])
        .args(["--topic-refresh", "1s"])
        .start();
    connector.wait_log(&["warn", &scene.topic.name]);

    topic_with_one_record(&scene.topic.name);
    scene.wait_committed(1);
    connector.stop();
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn a_refresh_too_long_for_librdkafkas_arithmetic_still_gets_an_assignment() {
    let cases = [
        ["--topic-refresh", "12m"],
        ["--topic-refresh", "1h"],
        ["-X", "topic.metadata.refresh.interval.ms=3600000"],
        ["-X", "metadata.max.age.ms=3600000"],
    ];
    side_by_side(cases, |flags| {
        let scene = Scene::abc();
        Protocol::Consumer.member(&scene, "only").args(flags).run_to_end();
        assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    });
}

#[test]
fn assign_reads_the_named_partitions_or_all() {
    let cases: [(&str, &[i32]); 3] = [("", &[0, 1, 2]), (":1", &[1]), (":0,2", &[0, 2])];
    let topic = shared().topic(3);
    (0..3).for_each(|partition| topic.produce_to(partition, numbers(0..2)));
    for (suffix, partitions) in cases {
        let scene = Scene::on(topic.clone());
        scene.bare_connector().args(["--assign", &format!("{}{suffix}", topic.name)]).run_to_end();
        for partition in 0..3 {
            let expected = if partitions.contains(&partition) { vec![0, 1] } else { vec![] };
            assert_eq!(offsets_in(&scene.duraton.requests(), partition), expected, "{suffix:?}");
        }
    }
}

#[test]
fn assign_joins_no_group_and_commits_nothing() {
    let scene = strict().scene(1);
    scene.topic.produce(numbers(0..3));
    let launch = scene.bare_connector().args(["--assign", &scene.topic.name]);

    // Members of a group would share the one partition, and a commit would move the next start.
    let mut running = launch.start();
    scene.duraton.wait_accepted(3);
    launch.run_to_end();
    running.stop();
    launch.run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2].repeat(3));

    // A join or a commit would each have made a group. The one made here shows that they are listed.
    scene.group.commit(&scene.topic, 0, 0);
    let groups = strict().broker.admin().inner().fetch_group_list(None, PATIENCE).unwrap();
    let names: Vec<_> = groups.groups().iter().map(|group| group.name()).collect();
    assert!(names.contains(&scene.group.name.as_str()), "{names:?}");
    assert!(names.iter().all(|name| name.starts_with("group-")), "{names:?}");
}
