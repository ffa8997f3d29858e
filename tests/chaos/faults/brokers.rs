//! Faults of the cluster. One broker is down at a time, so the other two are a quorum.

use rand::Rng;
use rand::rngs::StdRng;

use super::{Fault, SIGN, last, shows};
use crate::brokers::Brokers;
use crate::support::Broker;

pub const FAULTS: [Fault<Brokers>; 4] = [
    Fault { name: "broker killed", inject: |brokers, rng| strike(brokers, rng, false, KILL) },
    Fault { name: "broker frozen", inject: |brokers, rng| strike(brokers, rng, false, FREEZE) },
    Fault { name: "coordinator killed", inject: |brokers, rng| strike(brokers, rng, true, KILL) },
    Fault { name: "coordinator frozen", inject: |brokers, rng| strike(brokers, rng, true, FREEZE) },
];

/// The harm, and its undoing.
type Blow = [fn(&Broker); 2];

const KILL: Blow = [Broker::kill, Broker::revive];
const FREEZE: Blow = [Broker::freeze, Broker::thaw];

fn strike(brokers: &Brokers, rng: &mut StdRng, coordinator: bool, [harm, undo]: Blow) -> bool {
    let step = if coordinator { 0 } else { rng.random_range(1..brokers.nodes.len()) };
    let id = (brokers.wait_whole() + step) % brokers.nodes.len();
    harm(&brokers.nodes[id]);
    let missed = shows(2 * SIGN, || {
        last(rng, 500..1_000);
        brokers.goes_on_without(id)
    });
    undo(&brokers.nodes[id]);
    brokers.wait_whole();
    missed
}
