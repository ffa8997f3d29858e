//! Partitions that change hands, and stalls that must not make them.

use crate::support::{
    Answer, Api, Connector, Gate, Lose, Protocol, Request, Scene, numbers, offsets_in, sent_by,
    shared, side_by_side, strict, tapped, wait_until,
};

/// Two partitions of three records each.
fn two_partitions() -> Scene {
    let scene = Scene::new(2);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    scene
}

fn committed(scene: &Scene) -> [Option<i64>; 2] {
    [0, 1].map(|partition| scene.group.committed(&scene.topic, partition))
}

fn wait_both_committed(scene: &Scene, offset: i64) {
    (0..2).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, offset));
}

/// Waits for a request by `member`, and gives its partition.
fn share_of(scene: &Scene, member: &str) -> i32 {
    scene.duraton.wait_matching(1, |request| sent_by(request, member))[0].partition()
}

/// Waits for `count` more requests from `member` for `partition`.
fn wait_attempts(scene: &Scene, member: &str, partition: i32, count: usize) {
    let theirs = |request: &Request| sent_by(request, member) && request.partition() == partition;
    let so_far = scene.duraton.wait_matching(0, theirs).len();
    scene.duraton.wait_matching(so_far + count, theirs);
}

fn partitions_given_up(connector: &Connector) -> Vec<String> {
    [connector.lines(&["revoked"]), connector.lines(&["lost"])].concat()
}

#[test]
fn a_stalled_record_stays_uncommitted_while_a_member_comes_and_goes() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = two_partitions();
        scene.duraton.answer_offset(1, Answer::status(503));
        // A long stall pauses the partition's fetching, and in librdkafka a pause outlives a revoke.
        let first = protocol.member(&scene, "first").args(["--stall-warning", "4s"]).start();
        first.wait_log(&["stalled"]);

        let mut second = protocol.member(&scene, "second").start();
        let moved = share_of(&scene, "second");
        wait_attempts(&scene, "second", moved, 3);
        assert_eq!(committed(&scene), [Some(1); 2]);
        second.stop();
        wait_attempts(&scene, "first", moved, 3);
        assert_eq!(committed(&scene), [Some(1); 2]);

        scene.duraton.accept_all();
        wait_both_committed(&scene, 3);
        for partition in 0..2 {
            assert_eq!(offsets_in(&scene.duraton.accepted(), partition), [0, 1, 2]);
            assert!(offsets_in(&scene.duraton.requests(), partition).is_sorted());
        }
    });
}

#[test]
fn the_old_owner_sends_nothing_more_for_a_stalled_partition_that_moved() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = two_partitions();
        scene.duraton.answer(|request| match request.offset() {
            1 if sent_by(request, "old") => Answer::status(503),
            _ => Answer::accept(),
        });
        let mut old = protocol.member(&scene, "old").start();
        wait_both_committed(&scene, 1);

        let new = protocol.member(&scene, "new").start();
        let moved = share_of(&scene, "new");
        scene.group.wait_committed(&scene.topic, moved, 3);
        wait_attempts(&scene, "old", 1 - moved, 5);
        assert_eq!(scene.group.committed(&scene.topic, 1 - moved), Some(1));
        old.wait_log(&["revoked", &scene.topic.name]);
        new.wait_log(&["assigned", &format!("{}:{moved}", scene.topic.name)]);
        old.stop();
        wait_both_committed(&scene, 3);

        let requests = scene.duraton.requests().into_iter().filter(|r| r.partition() == moved);
        let since: Vec<_> = requests.skip_while(|request| sent_by(request, "old")).collect();
        assert!(since.iter().all(|request| sent_by(request, "new")));
        assert_eq!(offsets_in(&since, moved), [1, 2]);
    });
}

#[test]
fn a_refusal_that_comes_after_the_revoke_leads_to_no_copy_and_no_commit() {
    side_by_side([Protocol::Cooperative, Protocol::Consumer], |protocol| {
        let (scene, poison, gate) = (two_partitions(), shared().topic(1), Gate::default());
        let held = gate.clone();
        scene.duraton.answer(move |request| match request.offset() {
            1 if sent_by(request, "old") => {
                held.wait();
                Answer::status(400)
            }
            _ => Answer::accept(),
        });
        let mut old = protocol
            .member(&scene, "old")
            .args(["--on-poison", "commit-and-produce", "--poison-topic", &poison.name])
            .args(["--shutdown-timeout", "1s"])
            .start();
        scene.duraton.wait_requests(4);

        let _new = protocol.member(&scene, "new").start();
        let moved = share_of(&scene, "new");
        scene.group.wait_committed(&scene.topic, moved, 3);
        gate.open();
        wait_both_committed(&scene, 3);
        old.stop();

        let kept = 1 - moved;
        let copies = poison.read(0);
        assert_eq!(copies.len(), 1);
        assert_eq!(copies[0].header_text("duraton.source.partition"), Some(&*kept.to_string()));
        assert_eq!(committed(&scene), [Some(3); 2]);
        // The rebalance did not disturb the request in flight on the partition that stayed.
        assert_eq!(offsets_in(&scene.duraton.requests(), kept), [0, 1, 2]);
    });
}

#[test]
fn a_member_that_lost_its_partitions_commits_nothing_for_them() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = strict().scene(1);
        scene.topic.produce(numbers(0..10));
        scene.duraton.answer(|request| match request.offset() {
            5 if sent_by(request, "sleeper") => Answer::Hang,
            _ => Answer::accept(),
        });
        // It holds settled offsets that it has not committed, and would wait long in a mere revoke.
        let mut sleeper = protocol
            .member(&scene, "sleeper")
            .args(["--commit-interval", "10m", "--shutdown-timeout", "10m"])
            .args(["--request-timeout", "10m"])
            .start();
        scene.duraton.wait_requests(6);
        sleeper.signal(libc::SIGSTOP);
        assert!(scene.committed() < Some(5));

        let mut heir = protocol.member(&scene, "heir").start();
        scene.wait_committed(10);
        heir.stop();
        let before = scene.duraton.count();
        scene.topic.produce(["10"]);
        sleeper.signal(libc::SIGCONT);

        wait_until("the sleeper to get the partition back", || {
            assert!(scene.committed() >= Some(10), "the commit went backwards");
            scene.duraton.count() > before
        });
        sleeper.wait_log(&["lost", &format!("{}:0", scene.topic.name)]);
        sleeper.stop();
        assert_eq!(scene.duraton.offsets()[before..], [10]);
        assert_eq!(scene.committed(), Some(11));
    });
}

#[test]
fn a_stall_longer_than_the_poll_interval_costs_no_membership() {
    let cases = [Protocol::Cooperative, Protocol::Consumer];
    side_by_side(cases.into_iter().flat_map(|p| [(p, false), (p, true)]), |(protocol, hangs)| {
        let (scene, gate) = (Scene::abc(), Gate::default());
        let held = gate.clone();
        scene.duraton.answer(move |request| match request.offset() {
            1 if hangs => {
                held.wait();
                Answer::accept()
            }
            1 => Answer::status(503),
            _ => Answer::accept(),
        });
        let connector = protocol
            .member(&scene, "a")
            .args(["-X", "max.poll.interval.ms=3000", "--stall-warning", "5s"])
            .start();
        connector.wait_log(&["stalled", "offset=1"]);
        assert_eq!(scene.committed(), Some(1));

        scene.duraton.accept_all();
        gate.open();
        scene.wait_committed(3);
        assert_eq!(partitions_given_up(&connector), [""; 0]);
        assert_eq!(offsets_in(&scene.duraton.accepted(), 0), [0, 1, 2]);
        assert!(scene.duraton.offsets().is_sorted());
    });
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = two_partitions();
        scene.duraton.answer_offset(1, Answer::status(503));
        let member = |name: &str| {
            let id = format!("group.instance.id={name}");
            let launch = protocol.member(&scene, name).args(["-X", &id]);
            match protocol {
                Protocol::Consumer => launch,
                _ => launch.args(["-X", "session.timeout.ms=30000"]),
            }
        };
        // The first member leads the group, and a leader's restart may start a rebalance.
        let steady = member("steady").start();
        wait_both_committed(&scene, 1);
        let mut restarted = member("restarted").start();
        let share = share_of(&scene, "restarted");
        wait_attempts(&scene, "steady", 1 - share, 3);
        let changes = || (steady.lines(&["assigned"]), partitions_given_up(&steady));
        let before = changes();

        restarted.stop();
        wait_attempts(&scene, "steady", 1 - share, 20);
        let _restarted = member("restarted").start();
        wait_attempts(&scene, "restarted", share, 3);
        scene.duraton.accept_all();
        wait_both_committed(&scene, 3);
        assert_eq!(changes(), before);
    });
}

#[test]
fn a_static_member_that_returns_reads_the_topics_and_partitions_of_now() {
    let changes = ["another topic", "one more topic", "more partitions"];
    side_by_side(Protocol::ALL, |protocol| {
        side_by_side(changes.map(|change| (protocol, change)), |(_, change)| {
            let (scene, new) = (Scene::abc(), crate::support::shared().topic(1));
            let member = |topics: &[&str]| {
                let launch = scene.bare_connector().args(["-G", &scene.group.name]);
                let launch = launch.args(["-t", &topics.join(","), "--shutdown-timeout", "3s"]);
                let of_protocol = match protocol {
                    Protocol::Cooperative => "partition.assignment.strategy=cooperative-sticky",
                    Protocol::Range => "partition.assignment.strategy=range",
                    Protocol::Consumer => "group.protocol=consumer",
                };
                let launch = launch.args(["-X", "group.instance.id=one", "-X", of_protocol]);
                // Longer than a test waits, so that the session's end can't be what helps.
                match protocol {
                    Protocol::Consumer => launch.start(),
                    _ => launch.args(["-X", "session.timeout.ms=120000"]).start(),
                }
            };
            let old = scene.topic.name.as_str();
            let mut first = member(&[old]);
            scene.wait_committed(3);
            first.stop();

            scene.topic.produce(["3"]);
            let (topics, gained, partition) = match change {
                "another topic" => (vec![&*new.name], &new, 0),
                "one more topic" => (vec![old, &new.name], &new, 0),
                _ => {
                    scene.topic.grow_to(2);
                    (vec![old], &scene.topic, 1)
                }
            };
            gained.produce_to(partition, ["0"]);
            let mut second = member(&topics);
            scene.group.wait_committed(gained, partition, 1);
            let keeps_old = topics.contains(&old);
            scene.wait_committed(3 + i64::from(keeps_old));
            second.stop();
            assert_eq!(scene.duraton.count(), 4 + usize::from(keeps_old), "{}", second.log());
            assert!(second.lines(&["leaves the group"]).len() <= 1, "{}", second.log());
        });
    });
}

#[test]
fn a_static_member_that_does_not_lead_gets_a_topic_that_it_adds() {
    side_by_side([Protocol::Cooperative, Protocol::Range], |protocol| {
        let (scene, new) = (two_partitions(), crate::support::shared().topic(1));
        new.produce(["0"]);
        let member = |name: &str| {
            let launch = protocol.member(&scene, name).args(["--shutdown-timeout", "3s"]);
            let id = format!("group.instance.id={name}");
            launch.args(["-X", &id, "-X", "session.timeout.ms=120000"])
        };
        let _leader = member("leader").start();
        wait_both_committed(&scene, 3);
        let mut follower = member("follower").start();
        follower.wait_log(&["assigned", &scene.topic.name]);
        follower.stop();

        let _follower = member("follower").args(["-t", &new.name]).start();
        scene.group.wait_committed(&new, 0, 1);
    });
}

#[test]
fn of_two_processes_with_one_instance_id_one_ends_with_exit_1() {
    side_by_side(Protocol::ALL, |protocol| {
        let scene = Scene::abc();
        let launch = protocol.member(&scene, "a").args(["-X", "group.instance.id=twin"]);
        let first = launch.start();
        scene.wait_committed(3);
        let second = launch.start();

        // The classic protocol fences the holder of the id; the newer one turns the newcomer away.
        let (mut loser, mut winner) =
            if protocol == Protocol::Consumer { (second, first) } else { (first, second) };
        loser.expect_exit(1);
        loser.wait_log(&["error", "instance"]);

        scene.topic.produce(["3"]);
        scene.wait_committed(4);
        winner.stop();
        assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3]);
    });
}

#[test]
fn partitions_that_the_broker_hands_on_before_they_are_taken_are_sent_by_one_member() {
    let scene = Scene::on(tapped().broker.topic(2));
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    // A withheld commit keeps the assignment unanswered. Only this flag starts in spite of one.
    let options = "-v -X group.protocol=consumer --poison-exactly-once \
                   --on-poison commit-and-produce --poison-topic unused";
    let (id, options) = (&*scene.group.name, options.split(' '));
    let holder = scene.topic.writer(&[("transactional.id", id)]);
    holder.leave_commit_open(&scene.group, 0);
    let mut slow =
        tapped().connector(&scene).args(options.clone()).args(["-X", "debug=protocol"]).start();
    slow.wait_log(&["looking up", "partitions=2"]);

    let mut other = scene.connector().args(options).start();
    wait_until("the broker to hand a partition on", || {
        tapped().lose_next(&scene, Api::ConsumerGroupHeartbeat, Lose::Connection);
        tapped().wait_lost(&scene);
        let cut = slow.log().len();
        wait_until("a heartbeat", || {
            slow.log()[cut..].matches("Sent ConsumerGroupHeartbeat").count() > 1
        });
        !other.lines(&["looking up", "partitions=1"]).is_empty()
    });
    scene.topic.fence(id);

    wait_both_committed(&scene, 3);
    slow.wait_log(&["changed before it could be taken"]);
    slow.stop();
    other.stop();
    assert_eq!(slow.lines(&["assigned", ":0,1"]), [""; 0]);
    assert_eq!(scene.duraton.count(), 6);
}
