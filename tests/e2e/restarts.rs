//! Two members, restarted in turn under load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};

use crate::support::{
    Answer, Connector, Protocol, numbers, offsets_in, sent_by, side_by_side, strict, wait_until,
};

const PARTITIONS: i32 = 4;
const RESTARTS: usize = 4;

/// Gives how many records each partition got, and for each the offsets that Duraton was sent.
fn restart_in_turn(protocol: Protocol, end: fn(&mut Connector)) -> (i64, Vec<Vec<i64>>) {
    let scene = strict().scene(PARTITIONS);
    let sent = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let counts = sent.clone();
    scene.duraton.answer(move |request| {
        counts[usize::from(sent_by(request, "b"))].fetch_add(1, Ordering::SeqCst);
        // About as slow as the load is fast, so that a restart nearly always meets a request in flight.
        thread::sleep(Duration::from_millis(15));
        Answer::accept()
    });
    let wait_until_both_work = || {
        for count in sent.iter() {
            let goal = count.load(Ordering::SeqCst) + 20;
            wait_until("a member to deliver", || count.load(Ordering::SeqCst) >= goal);
        }
    };
    let launches = ["a", "b"].map(|name| protocol.member(&scene, name));
    let mut members = launches.each_ref().map(|launch| launch.start());

    let written = thread::scope(|scope| {
        let (keep_writing, ended) = bounded::<()>(0);
        let writer = scene.topic.writer(&[]);
        let load = scope.spawn(move || {
            let mut written = 0;
            while ended.recv_timeout(Duration::from_millis(80)) == Err(RecvTimeoutError::Timeout) {
                (0..PARTITIONS).for_each(|p| writer.write(p, numbers(written..written + 5)));
                written += 5;
            }
            written
        });
        for turn in (0..2).cycle().take(RESTARTS) {
            wait_until_both_work();
            end(&mut members[turn]);
            members[turn] = launches[turn].start();
        }
        wait_until_both_work();
        drop(keep_writing);
        load.join().unwrap()
    });

    (0..PARTITIONS).for_each(|p| scene.group.wait_committed(&scene.topic, p, written));
    members.iter_mut().for_each(Connector::stop);
    let requests = scene.duraton.requests();
    (written, (0..PARTITIONS).map(|partition| offsets_in(&requests, partition)).collect())
}

#[test]
fn sigterm_loses_nothing_and_repeats_nothing() {
    side_by_side(Protocol::ALL, |protocol| {
        let (written, partitions) = restart_in_turn(protocol, Connector::stop);
        for offsets in partitions {
            let breaks: Vec<_> = offsets.windows(2).filter(|pair| pair[1] != pair[0] + 1).collect();
            assert!(breaks.is_empty(), "gaps or repeats: {breaks:?}");
            assert_eq!((offsets[0], offsets.len() as i64), (0, written));
        }
    });
}

#[test]
fn sigkill_loses_nothing() {
    side_by_side(Protocol::ALL, |protocol| {
        let (written, partitions) = restart_in_turn(protocol, Connector::kill);
        for offsets in partitions {
            let mut seen = BTreeSet::new();
            let firsts: Vec<_> = offsets.into_iter().filter(|o| seen.insert(*o)).collect();
            assert_eq!(firsts, Vec::from_iter(0..written));
        }
    });
}
