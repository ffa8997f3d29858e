//! Faults of what a group's connectors depend on: the endpoint, its key, the network and the topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::{Fault, SIGN, last, shows};
use crate::endpoint::Outage;
use crate::history::Answer;
use crate::lane::{FIRST_PARTITIONS, HOLD_AFTER, Lane, Setup};
use crate::proxy::Harm;

pub const KAFKA_CUT: &str = "Kafka cut";
pub const PARTITION_ADDED: &str = "partition added";

/// Reached early in a long run, or more partitions would pass for growth.
const MOST_PARTITIONS: i32 = FIRST_PARTITIONS + 3;

pub fn faults<'a>(setup: Setup) -> Vec<Fault<Lane<'a>>> {
    let mut faults: Vec<Fault<Lane>> = vec![
        Fault { name: "5xx", inject: |lane, rng| fail(lane, rng, Outage::ServerError) },
        Fault { name: "429", inject: |lane, rng| fail(lane, rng, Outage::TooMany) },
        Fault { name: "401", inject: |lane, rng| fail(lane, rng, Outage::Unauthorized) },
        Fault { name: "hang", inject: |lane, rng| fail(lane, rng, Outage::Hang) },
        Fault { name: "answer dropped", inject: |lane, rng| fail(lane, rng, Outage::DropAnswer) },
        Fault { name: "endpoint cut", inject: |lane, rng| fail(lane, rng, Outage::Cut) },
        Fault { name: KAFKA_CUT, inject: cut_kafka },
    ];
    if setup.holds() {
        faults.push(Fault { name: "storm of 400s", inject: refuse_everything });
        return faults;
    }
    faults.extend([
        Fault { name: "poison topic refuses", inject: refuse_copies },
        Fault { name: PARTITION_ADDED, inject: add_partition },
        Fault { name: "key rotated", inject: rotate_key },
    ]);
    faults
}

fn fail(lane: &Lane, rng: &mut StdRng, outage: Outage) -> bool {
    let share = *[0.05, 0.3, 1.0].choose(rng).unwrap();
    let before = lane.endpoint.state().struck;
    lane.endpoint.state().outage = Some((outage, share));
    let struck = shows(SIGN, || lane.endpoint.state().struck > before);
    last(rng, 500..3_000);
    lane.endpoint.state().outage = None;
    struck
}

/// It counts once one connector has been refused enough records to hold them, three times over.
fn refuse_everything(lane: &Lane, rng: &mut StdRng) -> bool {
    let before = lane.endpoint.state().exchanges.len();
    lane.endpoint.state().outage = Some((Outage::BadRequest, 1.0));
    let held = shows(SIGN, || {
        let mut records = BTreeMap::<_, BTreeSet<_>>::new();
        for exchange in &lane.endpoint.state().exchanges[before..] {
            if exchange.answer == Answer::WronglyRefused {
                records.entry(exchange.by).or_default().insert(exchange.data);
            }
        }
        records.values().any(|refused| refused.len() >= 3 * HOLD_AFTER)
    });
    // Often past the 5 s after which a short run is committed, and into a connector's fault.
    last(rng, 3_000..9_000);
    lane.endpoint.state().outage = None;
    // The second tries, which another storm would rightly take for poison.
    shows(SIGN, || {
        let mut waiting = BTreeSet::new();
        for exchange in &lane.endpoint.state().exchanges[before..] {
            match exchange.answer {
                Answer::WronglyRefused => _ = waiting.insert(exchange.data),
                Answer::Accepted => _ = waiting.remove(&exchange.data),
                _ => {}
            }
        }
        waiting.is_empty()
    });
    held
}

fn cut_kafka(lane: &Lane, rng: &mut StdRng) -> bool {
    lane.brokers.wires.harm(&lane.client_id(None), Harm::Cut, || last(rng, 1_000..3_000)) > 0
}

/// It counts if a connector logs the broker's refusal.
fn refuse_copies(lane: &Lane, rng: &mut StdRng) -> bool {
    let members = lane.members.load(Ordering::Relaxed);
    let lengths = Vec::from_iter((0..members).map(|member| lane.log(member).len()));
    let _fault = lane.poison_fault.lock().unwrap();
    lane.let_poison_topic_refuse(true);
    let refused = shows(SIGN, || {
        (0..).zip(&lengths).any(|(member, length)| {
            let log = lane.log(member);
            log.len() > *length && log.since(*length).to_lowercase().contains("too large")
        })
    });
    last(rng, 500..3_000);
    lane.let_poison_topic_refuse(false);
    refused
}

/// It counts once a record of the new partition is delivered, which a later try may be first to see.
fn add_partition(lane: &Lane, _: &mut StdRng) -> bool {
    let count = lane.partitions.load(Ordering::Relaxed);
    let delivers = |new: i32| {
        shows(SIGN, || lane.endpoint.just_saw(|exchange| exchange.place.partition == new as u32))
    };
    let last_try = lane.notes().tried.iter().rfind(|tried| tried.1 == PARTITION_ADDED).cloned();
    match last_try {
        Some((.., false)) if count < MOST_PARTITIONS => delivers(count - 1),
        _ if count < MOST_PARTITIONS => delivers(lane.add_partition()),
        _ => false,
    }
}

/// The old key is revoked at about the time that connectors notice the new one.
fn rotate_key(lane: &Lane, rng: &mut StdRng) -> bool {
    let new = lane.endpoint.state().oldest_key + 1;
    lane.hand_out_key(new);
    last(rng, 0..1_500);
    lane.endpoint.state().oldest_key = new;
    shows(SIGN, || {
        lane.endpoint
            .just_saw(|exchange| exchange.key == new && exchange.answer == Answer::Accepted)
    })
}
