//! A partition that is added in the middle of a rebalance, which makes librdkafka join again at once.

use crate::support::{
    Answer, Connector, Gate, Protocol, Scene, numbers, sent_by, side_by_side, wait_until,
};

const NOTICED: [&str; 2] = ["warn", "the topics changed during a rebalance"];

/// Four partitions. The old member owes the group a revoke, and the gate holds up its requests.
fn in_mid_revoke(protocol: Protocol) -> (Scene, Gate, [Connector; 2]) {
    let (scene, gate) = (Scene::new(4), Gate::default());
    (0..4).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    let held = gate.clone();
    scene.duraton.answer(move |request| {
        if request.offset() == 1 && sent_by(request, "old") {
            held.wait();
        }
        Answer::accept()
    });
    let options = "--shutdown-timeout 50s --topic-refresh 200ms -v -X debug=cgrp";
    let old = protocol.member(&scene, "old").args(options.split(' ')).start();
    scene.duraton.wait_requests(8);
    (0..4).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, 1));
    let new = protocol.member(&scene, "new").start();
    old.wait_log(&["-> wait-unassign-call"]);
    (scene, gate, [old, new])
}

fn all_five_go_on(scene: &Scene, members: [Connector; 2]) {
    (0..5).for_each(|partition| scene.topic.produce_to(partition, ["3"]));
    (0..4).for_each(|partition| scene.group.wait_committed(&scene.topic, partition, 4));
    scene.group.wait_committed(&scene.topic, 4, 1);
    members.into_iter().for_each(|mut member| member.stop());
}

#[test]
fn the_old_owner_does_not_rewind_the_new() {
    side_by_side([Protocol::Cooperative, Protocol::Range], |protocol| {
        let (scene, gate, [old, new]) = in_mid_revoke(protocol);
        scene.topic.grow_to(5);
        let moved = scene.duraton.wait_matching(1, |it| sent_by(it, "new"))[0].partition();
        scene.group.wait_committed(&scene.topic, moved, 3);
        gate.open();
        old.wait_log(&["revoked", "held="]);
        assert_eq!(scene.group.committed(&scene.topic, moved), Some(3));
        old.wait_log(&NOTICED);
        all_five_go_on(&scene, [old, new]);
    });
}

#[test]
fn a_member_that_answered_while_it_was_joining_again_is_replaced() {
    let (scene, gate, [old, new]) = in_mid_revoke(Protocol::Cooperative);
    // The join waits for this member, until its session ends.
    new.signal(libc::SIGSTOP);
    let before = old.log().len();
    scene.topic.grow_to(5);
    wait_until("the next join", || old.log()[before..].contains("-> wait-join"));
    gate.open();
    old.wait_log(&["revoked", "held="]);
    new.signal(libc::SIGCONT);
    old.wait_log(&NOTICED);
    all_five_go_on(&scene, [old, new]);
}

#[test]
fn an_eager_assignment_that_was_taken_while_joining_again_is_given_up() {
    let scene = Scene::new(4);
    let member = |name| {
        let options = "--topic-refresh 200ms -v -X debug=cgrp -X session.timeout.ms=8000 \
                       --poison-exactly-once --on-poison commit-and-produce --poison-topic unused";
        let launch = Protocol::Range.member(&scene, name).args(options.split(' '));
        launch.args(["-X", &format!("client.id={name}")]).start()
    };
    // A withheld commit keeps an assignment unanswered. Partition 0 goes to the lower client id.
    let id = &*scene.group.name;
    let first = member("z");
    first.wait_log(&["assigned", "held=4"]);
    let holder = scene.topic.writer(&[("transactional.id", id)]);
    holder.leave_commit_open(&scene.group, 0);
    let second = member("a");
    second.wait_log(&["looking up"]);
    first.signal(libc::SIGSTOP);
    let before = second.log().len();
    scene.topic.grow_to(5);
    wait_until("the next join", || second.log()[before..].contains("-> wait-join"));
    scene.topic.fence(id);
    second.wait_log(&["assigned", "held="]);
    first.signal(libc::SIGCONT);
    second.wait_log(&NOTICED);
    (0..4).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
    all_five_go_on(&scene, [first, second]);
}
