//! Faults of the cluster. One broker is down at a time, so the other two are a quorum.

use rand::Rng;
use rand::rngs::StdRng;

use super::{Fault, SIGN, last, logs, shows};
use crate::lane::Lane;
use crate::support::Broker;

pub fn faults<'a>() -> Vec<Fault<[Lane<'a>]>> {
    vec![
        Fault { name: "broker killed", inject: |lanes, rng| strike(lanes, rng, false, KILL) },
        Fault { name: "broker frozen", inject: |lanes, rng| strike(lanes, rng, false, FREEZE) },
        Fault { name: "coordinator killed", inject: |lanes, rng| strike(lanes, rng, true, KILL) },
        Fault { name: "coordinator frozen", inject: |lanes, rng| strike(lanes, rng, true, FREEZE) },
        Fault { name: "unclean election", inject: logs::elect_uncleanly },
    ]
}

/// The harm, and its undoing.
type Blow = [fn(&Broker); 2];

const KILL: Blow = [Broker::kill, Broker::revive];
const FREEZE: Blow = [Broker::freeze, Broker::thaw];

fn strike(lanes: &[Lane], rng: &mut StdRng, coordinator: bool, [harm, undo]: Blow) -> bool {
    let brokers = lanes[0].brokers;
    let _alone = brokers.whole.write().unwrap();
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
