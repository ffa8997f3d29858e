//! Faults of one connector, at a moment when it is delivering.

use std::ops::Range;
use std::thread;

use rand::Rng;
use rand::rngs::StdRng;

use super::{Fault, SIGN, last, logs, orders, shows, span};
use crate::brokers::SESSION;
use crate::clock;
use crate::history::{Event, Poison};
use crate::lane::{Lane, SEATS, SPARED, Setup};
use crate::proxy::Harm;
use crate::support::{poll, signal};
use crate::testimony::LOST;

pub const FROZEN: &str = "SIGSTOP";
pub const ISOLATED: &str = "connector isolated";
pub const RECREATED: &str = "topic made again";

const MORTAL: Range<usize> = SPARED + 1..SEATS;

pub fn faults<'a>(setup: Setup) -> Vec<Fault<Lane<'a>>> {
    let mut faults = vec![
        Fault { name: "SIGTERM", inject: terminate },
        Fault { name: "SIGKILL", inject: kill },
        Fault { name: "reloads", inject: reload },
        Fault { name: "pause and skip", inject: orders::pause_and_skip },
        Fault { name: FROZEN, inject: freeze },
        Fault { name: ISOLATED, inject: isolate },
    ];
    // It takes its turn with these, since only members that knew the old topic can notice it.
    faults.extend(setup.holds().then_some(Fault { name: RECREATED, inject: logs::recreate_topic }));
    faults
}

fn busy_seat(lane: &Lane, rng: &mut StdRng, among: Range<usize>) -> Option<usize> {
    let seat = rng.random_range(among);
    let member = lane.seat(seat).member;
    poll(SIGN, || lane.endpoint.just_saw(|exchange| exchange.by == member).then_some(seat))
}

fn terminate(lane: &Lane, rng: &mut StdRng) -> bool {
    let Some(seat) = busy_seat(lane, rng, MORTAL) else { return false };
    let mut connector = lane.seat(seat);
    let stopped = lane.stop(&mut connector);
    last(rng, 0..3_000);
    *connector = lane.launch();
    stopped
}

fn kill(lane: &Lane, rng: &mut StdRng) -> bool {
    let Some(seat) = busy_seat(lane, rng, MORTAL) else { return false };
    let mut connector = lane.seat(seat);
    let killed = lane.expect(connector.kill()).is_some();
    lane.note(Event::CutOff { member: connector.member, partition: None });
    last(rng, 0..3_000);
    *connector = lane.launch();
    killed
}

/// A few in a row, with a bad file among them.
fn reload(lane: &Lane, rng: &mut StdRng) -> bool {
    let Some(seat) = busy_seat(lane, rng, 0..SEATS) else { return false };
    let (connector, Setup { concurrency, poison, .. }) = (lane.seat(seat), lane.setup);
    // At 1, a record may overtake the copy of the refused one before it, whatever its key.
    let least = if poison == Poison::Copied { 2 } else { 1 }.min(concurrency);
    let (log, bad) = (lane.log(connector.member), rng.random_range(0..4));
    let counts = [rng.random_range(least..=concurrency), least, least, concurrency, concurrency];
    counts.into_iter().enumerate().all(|(step, count)| {
        let key = if step == bad { "concurency" } else { "concurrency" };
        let settings = format!("{key}: {count}, retry.min: {}ms", rng.random_range(20..100));
        lane.write_config(connector.member, &settings);
        let (length, sign) =
            (log.len(), if step == bad { "reload is refused" } else { "reloaded" });
        signal(connector.pid(), libc::SIGHUP);
        last(rng, 0..400);
        shows(SIGN, || log.since(length).contains(sign))
    })
}

/// It counts if the connector wakes to find its partitions gone.
fn freeze(lane: &Lane, rng: &mut StdRng) -> bool {
    let Some(seat) = busy_seat(lane, rng, 0..SEATS) else { return false };
    let (member, pid) = {
        let connector = lane.seat(seat);
        (connector.member, connector.pid())
    };
    let (log, began) = (lane.log(member), clock::now());
    signal(pid, libc::SIGSTOP);
    let length = log.len();
    thread::sleep(SESSION + span(rng, 1_500..4_000));
    signal(pid, libc::SIGCONT);
    lane.notes().absences.push((member, began..clock::now()));
    shows(SIGN / 3, || log.since(length).contains(LOST))
}

/// It still reaches the endpoint, and not Kafka, for less or more than the group's timeout.
fn isolate(lane: &Lane, rng: &mut StdRng) -> bool {
    let Some(seat) = busy_seat(lane, rng, 0..SEATS) else { return false };
    let clients = lane.client_id(Some(lane.seat(seat).member));
    let harm = if rng.random() { Harm::Silence } else { Harm::Deafness };
    lane.brokers.wires.harm(&clients, harm, || last(rng, 2_000..9_000)) > 0
}
