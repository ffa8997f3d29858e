//! Faults that replace a log, for the groups under the default policy. Each leaves the proof that the
//! connector acts on: a commit above the divergence, or members that knew the old topic.

use std::collections::HashSet;

use rand::rngs::StdRng;

use super::{SIGN, last, shows};
use crate::endpoint::Exchange;
use crate::history::Place;
use crate::lane::{FIRST_PARTITIONS, Lane, SEATS};
use crate::replaced::{self, Snapshot, TRUNCATED_PARTITIONS};
use crate::stored;
use crate::support::{wait_for, wait_until};

pub fn recreate_topic(lane: &Lane, rng: &mut StdRng) -> bool {
    let _whole = lane.brokers.whole.read().unwrap();
    let members = Vec::from_iter((0..SEATS).map(|seat| lane.seat(seat).member));
    let all_know_it = shows(SIGN, || {
        let exchanges = &lane.endpoint.state().exchanges;
        members.iter().all(|member| exchanges.iter().rev().any(|exchange| exchange.by == *member))
    });
    if !all_know_it {
        return false;
    }
    let partitions = FIRST_PARTITIONS as usize;
    let pause = lane.producer.pause();
    let old = Snapshot::take(lane, &lane.brokers.direct, partitions);
    let before = lane.endpoint.state().exchanges.len();
    for partition in 0..partitions as u32 {
        old.note_removal(lane, Place { partition, offset: 0 });
    }
    replaced::delete_topic(lane);
    last(rng, 0..1_500);
    replaced::create_topic(lane);
    drop(pause);
    wait_for_marks(lane, partitions, before);
    true
}

/// The follower is frozen while the leader takes records and the groups commit them. Then the two
/// change places, so the follower is elected without those records.
pub fn elect_uncleanly(lanes: &[Lane], rng: &mut StdRng) -> bool {
    let brokers = lanes[0].brokers;
    let _alone = brokers.whole.write().unwrap();
    let lanes = Vec::from_iter(lanes.iter().filter(|lane| lane.setup.holds()));
    let pause = || Vec::from_iter(lanes.iter().map(|lane| lane.producer.pause()));
    let coordinator = brokers.wait_whole();
    // The groups commit sooner if their coordinator stays.
    let leader = match coordinator {
        0 | 1 => coordinator,
        _ => wait_for("a leader", || brokers.leaders(2, &lanes[0].source.name)?[0].try_into().ok()),
    };
    let follower = 1 - leader;
    let take = |lane: &&Lane| Snapshot::take(lane, &brokers.nodes[leader], TRUNCATED_PARTITIONS);
    let ends = |log: Snapshot| Vec::from_iter((0..TRUNCATED_PARTITIONS as u32).map(|p| log.end(p)));

    let paused = pause();
    let divergences = Vec::from_iter(lanes.iter().map(take).map(ends));
    brokers.nodes[follower].freeze();
    let is_behind = shows(2 * SIGN, || {
        last(rng, 500..1_000);
        brokers.goes_on_without(follower)
    });
    drop(paused);
    let places = lanes
        .iter()
        .zip(&divergences)
        .flat_map(|(lane, places)| places.iter().map(|place| (lane.source.name.as_str(), *place)));
    if !is_behind || !stored::commits_pass(&brokers.nodes[leader], places.collect(), 3 * SIGN) {
        brokers.nodes[follower].thaw();
        brokers.wait_whole();
        return false;
    }

    let paused = pause();
    let logs = Vec::from_iter(lanes.iter().map(take));
    let before = Vec::from_iter(lanes.iter().map(|lane| lane.endpoint.state().exchanges.len()));
    for ((lane, log), places) in lanes.iter().zip(&logs).zip(&divergences) {
        places.iter().for_each(|place| log.note_removal(lane, *place));
    }
    brokers.nodes[leader].freeze();
    brokers.nodes[follower].thaw();
    wait_until("the unclean election", || {
        last(rng, 500..1_000);
        // The third broker has been up throughout, and the follower's view may be an old one.
        lanes.iter().all(|lane| {
            brokers.leaders(2, &lane.source.name).is_some_and(|leaders| {
                leaders[..TRUNCATED_PARTITIONS].iter().all(|id| *id == follower as i32)
            })
        })
    });
    brokers.nodes[leader].thaw();
    // Until it hears of the election, the old leader would take records for the old log.
    brokers.wait_whole();
    drop(paused);
    for (lane, before) in lanes.iter().zip(before) {
        wait_for_marks(lane, TRUNCATED_PARTITIONS, before);
    }
    true
}

/// Gives the group time to notice, so that no replacement hides the one before. The checker judges
/// a group that does not.
fn wait_for_marks(lane: &Lane, partitions: usize, before: usize) {
    let marks = |exchanges: &[Exchange]| {
        HashSet::<_>::from_iter(exchanges.iter().map(|sent| (sent.place.partition, sent.mark)))
    };
    let old = marks(&lane.endpoint.state().exchanges[..before]);
    shows(3 * SIGN, || {
        let new = &marks(&lane.endpoint.state().exchanges[before..]) - &old;
        (0..partitions as u32).all(|partition| new.iter().any(|(of, _)| *of == partition))
    });
}
