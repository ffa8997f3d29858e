//! Two members, restarted in turn under load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};

use crate::support::{
    Answer, Connector, Protocol, Record, offsets_in, sent_by, side_by_side, sorted, strict,
    wait_until,
};

const PARTITIONS: i32 = 4;
const RESTARTS: usize = 4;

/// One key has most of the records, so under concurrency the others overtake it.
fn key(offset: i64) -> i64 {
    (offset % 5 - 2).max(0)
}

/// Gives how many records each partition got, and for each the offsets that Duraton was sent.
fn restart_in_turn(
    protocol: Protocol,
    concurrency: &str,
    end: fn(&mut Connector),
) -> (i64, Vec<Vec<i64>>) {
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
    let launches =
        ["a", "b"].map(|name| protocol.member(&scene, name).args(["--concurrency", concurrency]));
    let mut members = launches.each_ref().map(|launch| launch.start());

    let written = thread::scope(|scope| {
        let (keep_writing, ended) = bounded::<()>(0);
        let writer = scene.topic.writer(&[]);
        let load = scope.spawn(move || {
            let mut written = 0;
            while ended.recv_timeout(Duration::from_millis(80)) == Err(RecvTimeoutError::Timeout) {
                let records =
                    (written..written + 5).map(|o| Record::new("1").key(key(o).to_string()));
                (0..PARTITIONS).for_each(|p| writer.write(p, records.clone()));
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
        let (written, partitions) = restart_in_turn(protocol, "1", Connector::stop);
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
        let (written, partitions) = restart_in_turn(protocol, "1", Connector::kill);
        for offsets in partitions {
            let mut seen = BTreeSet::new();
            let firsts: Vec<_> = offsets.into_iter().filter(|o| seen.insert(*o)).collect();
            assert_eq!(firsts, Vec::from_iter(0..written));
        }
    });
}

#[track_caller]
fn expect_each_once_and_keys_in_order(offsets: Vec<i64>, written: i64) {
    assert!(!offsets.is_sorted(), "no key overtook another");
    for wanted in 0..3 {
        let of_key: Vec<_> = offsets.iter().filter(|offset| key(**offset) == wanted).collect();
        assert!(of_key.is_sorted(), "key {wanted}: {of_key:?}");
    }
    assert_eq!(sorted(offsets), Vec::from_iter(0..written));
}

#[test]
fn under_concurrency_sigterm_loses_nothing_repeats_nothing_and_keeps_key_order() {
    side_by_side(Protocol::ALL, |protocol| {
        let (written, partitions) = restart_in_turn(protocol, "16", Connector::stop);
        for offsets in partitions {
            expect_each_once_and_keys_in_order(offsets, written);
        }
    });
}

#[test]
fn under_concurrency_sigkill_loses_nothing() {
    let (written, partitions) = restart_in_turn(Protocol::Cooperative, "16", Connector::kill);
    for mut offsets in partitions {
        let mut seen = BTreeSet::new();
        offsets.retain(|offset| seen.insert(*offset));
        expect_each_once_and_keys_in_order(offsets, written);
    }
}
