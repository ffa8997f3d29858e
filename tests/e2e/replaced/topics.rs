//! A topic that is deleted and made again.

use std::collections::BTreeSet;

use super::{Deduping, stdout, values};
use crate::support::{Protocol, Record, sent_by, shared, side_by_side, wait_until};

#[test]
fn the_new_records_count_under_ids_that_a_restart_and_a_rewind_keep() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Deduping::new(1);
        scene.topic.produce(values("old", 0..20));
        let launch = protocol.member(&scene, "a");
        let mut connector = launch.start();
        scene.wait_committed(20);
        scene.make_again(1);
        scene.topic.produce(values("new", 0..12));
        scene.wait_started("new", 12);
        connector.wait_log(&["warn", "made again", &scene.topic.name]);
        connector.stop();
        let mark = scene.mark("new");
        assert_eq!(scene.started_ids("old"), scene.ids(None, 0..20));

        scene.topic.produce(values("new", 12..13));
        launch.run_to_end();
        assert_eq!(scene.started_ids("new"), scene.ids(Some(&mark), 0..13));

        assert_eq!(scene.json("offsets reset --to earliest --execute")["executed"], true);
        assert_eq!(scene.previewed_ids(), scene.ids(Some(&mark), 0..13));
        let before = scene.duraton.count();
        launch.run_to_end();
        assert_eq!(scene.duraton.count(), before + 13);
        assert_eq!(scene.started_ids("new"), scene.ids(Some(&mark), 0..13));
    });
}

#[test]
fn two_members_find_one_mark() {
    let scene = Deduping::new(2);
    let _members = ["a", "b"].map(|name| Protocol::Cooperative.member(&scene, name).start());
    let writer = scene.topic.writer(&[]);
    let mut written = 0;
    wait_until("both members to deliver", || {
        (0..2).for_each(|partition| writer.write(partition, values("old", written..written + 1)));
        written += 1;
        ["a", "b"].iter().all(|name| scene.started("old").iter().any(|it| sent_by(it, name)))
    });
    drop(writer);
    (0..2).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, written));

    scene.make_again(3);
    (0..3).for_each(|partition| scene.topic.produce_to(partition, values("new", 0..1)));
    scene.wait_started("new", 3);
    assert_eq!(scene.mark("new").len(), 8);
    assert_eq!(scene.started("new").len(), 3);
}

#[test]
fn under_assign_the_new_records_count_too() {
    let scene = Deduping::new(1);
    scene.topic.produce(values("old", 0..20));
    let _connector = scene.bare_connector().args(["--assign", &scene.topic.name]).start();
    scene.wait_started("old", 20);
    scene.make_again(1);
    scene.topic.produce(values("new", 0..12));
    scene.wait_started("new", 12);
    assert_eq!(scene.started_ids("new"), scene.ids(Some(&scene.mark("new")), 0..12));
}

#[test]
fn a_longer_topic_that_comes_between_two_fetches_is_read_whole_despite_a_stop() {
    side_by_side([false, true], |stops_at_once| {
        let scene = Deduping::new(1);
        scene.topic.produce(values("old", 0..50));
        let mut connector = scene.connector().start();
        scene.wait_committed(50);
        connector.signal(libc::SIGSTOP);
        scene.make_again(1);
        scene.topic.produce(values("new", 0..60));
        connector.signal(libc::SIGCONT);
        match stops_at_once {
            true => _ = scene.duraton.wait_requests(51),
            false => scene.wait_started("new", 60),
        }
        connector.stop();
        scene.connector().run_to_end();
        scene.wait_started("new", 60);
        assert_eq!(scene.committed(), Some(60));
    });
}

#[test]
fn the_commands_see_a_new_topic_behind_a_commit_of_the_old_one() {
    let (scene, poison) = (Deduping::new(1), shared().topic(1));
    scene.topic.produce([Record::new(r#""bad old""#).timestamp(7), Record::new(r#""old""#)]);
    scene.connector().poison_to(&poison).run_to_end();
    let (_, metadata) = scene.group.commit_details(&scene.topic, 0);
    scene.make_again(1);
    scene.topic.produce(values("new", 0..3).into_iter().map(|it| Record::new(it).timestamp(7)));
    // As an owner does that has not noticed yet.
    wait_until("Kafka to drop the commit", || scene.committed().is_none());
    scene.group.commit_with(&scene.topic, 0, 2, metadata.as_bytes());

    let shown = scene.json("offsets show");
    let mark = shown["partitions"][0]["mark"].as_str().unwrap();
    assert_eq!(shown["partitions"][0]["lag"], 3);
    let table = stdout(scene.command("offsets show"));
    assert!(table.contains("MARK") && table.contains("made again"), "{table}");
    let explained = scene.explain(0, &format!("--poison-topic {}", poison.name));
    assert_eq!(explained["verdict"], "next-in-line");
    assert_eq!(explained["poisonSearch"], "absent");
    assert_eq!(explained["dedupeId"], format!("{}@{mark}:0:0", scene.topic.name));
    assert_eq!(scene.previewed_ids(), scene.ids(Some(mark), 0..3));

    scene.connector().run_to_end();
    assert_eq!(scene.started_ids("new"), scene.ids(Some(mark), 0..3));
    scene.topic.delete_records_below(0, 1);
    assert_eq!(scene.explain(0, "")["dedupeId"], explained["dedupeId"]);
}

#[test]
fn a_poison_copy_and_its_replay_keep_the_mark() {
    side_by_side([&[][..], &["--poison-exactly-once"]], |flags| {
        let (scene, poison) = (Deduping::new(1), shared().topic(1));
        scene.topic.produce(values("old", 0..5));
        let mut connector = scene.connector().poison_to(&poison).args(flags).start();
        scene.wait_committed(5);
        scene.make_again(1);
        scene.topic.produce([r#""new""#, r#""bad""#]);
        wait_until("the copy's commit", || scene.committed() == Some(2));
        connector.stop();

        let mark = scene.mark("new");
        let copies = poison.read(0);
        let marks = Vec::from_iter(copies.iter().map(|it| it.header_text("duraton.source.mark")));
        assert_eq!(marks, [Some(&*mark)]);
        assert!(scene.group.commit_details(&scene.topic, 0).1.contains(&mark));
        let with_poison = format!("--poison-topic {}", poison.name);
        assert_eq!(scene.explain(1, &with_poison)["verdict"], "in-poison-topic");

        scene.duraton.accept_all();
        stdout(scene.command(&format!("replay {with_poison}")));
        let replayed = scene.duraton.accepted().pop().unwrap().dedupe_id();
        assert_eq!(BTreeSet::from([replayed]), scene.ids(Some(&mark), 1..2));
    });
}
