//! The schedule. Each track deals its own kinds of fault in a seeded order, one at a time, and the
//! tracks run side by side, so faults overlap.

pub mod brokers;
pub mod connectors;
mod logs;
pub mod orders;
pub mod services;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::clock;
use crate::history::Event;
use crate::lane::{Lane, Setup};
use crate::support::poll;

/// How long a fault is given to show.
const SIGN: Duration = Duration::from_secs(15);

const TRIES: u32 = 3;

pub struct Fault<T: ?Sized> {
    pub name: &'static str,
    /// Does the harm and undoes it. Returns whether it was seen to take effect.
    inject: fn(&T, &mut StdRng) -> bool,
}

/// The faults that such a group meets.
pub fn names(setup: Setup) -> impl Iterator<Item = &'static str> {
    let of_a_lane = connectors::faults(setup).into_iter().chain(services::faults(setup));
    of_a_lane.map(|fault| fault.name).chain(brokers::faults().into_iter().map(|fault| fault.name))
}

pub fn all_names() -> Vec<&'static str> {
    let mut all = vec![];
    for name in Setup::all(0).into_iter().flat_map(names) {
        if !all.contains(&name) {
            all.push(name);
        }
    }
    all
}

/// How long after this kind of fault a connector may still lose partitions or a last commit to it.
/// `None` for a kind that leaves its group and its way to Kafka alone.
pub fn cuts_off_within(name: &str) -> Option<Duration> {
    // The coordinator's role returns to a broker up to 30 s after the broker does.
    let of_brokers = brokers::faults().iter().any(|fault| fault.name == name);
    let others = [
        connectors::FROZEN,
        connectors::ISOLATED,
        services::KAFKA_CUT,
        services::PARTITION_ADDED,
        connectors::RECREATED,
    ];
    (of_brokers.then_some(45).or(others.contains(&name).then_some(15))).map(Duration::from_secs)
}

#[derive(Default)]
pub struct Schedule {
    pub fired: AtomicU64,
    /// The run is long enough: each track ends once all its kinds have fired.
    pub enough: AtomicBool,
    /// A track gives up on a kind that it has tried [`TRIES`] times.
    pub too_long: AtomicBool,
}

pub struct Track<'a, T: ?Sized> {
    pub target: &'a T,
    pub faults: Vec<Fault<T>>,
    /// The groups that feel them.
    pub lanes: &'a [Lane<'a>],
    /// Milliseconds before each fault: while some kind has yet to fire, and from then on.
    pub rests: [Range<u64>; 2],
}

impl Schedule {
    pub fn run<T: ?Sized>(&self, track: &Track<T>, mut rng: StdRng) {
        let mut unfired = Vec::from_iter(track.faults.iter().map(|fault| fault.name));
        let enough = || self.enough.load(Ordering::Relaxed);
        for round in 0.. {
            let mut deck = Vec::from_iter(&track.faults);
            deck.shuffle(&mut rng);
            for fault in deck {
                // A generator of its own, so that how one fault goes does not change the next.
                let mut rng = StdRng::from_rng(&mut rng);
                let is_due = || !enough() || unfired.contains(&fault.name);
                let rest = span(&mut rng, track.rests[usize::from(unfired.is_empty())].clone());
                poll(rest, || (!is_due()).then_some(()));
                let hopeless = round >= TRIES && self.too_long.load(Ordering::Relaxed);
                if (enough() && unfired.is_empty()) || hopeless {
                    return;
                }
                if is_due() && self.inject(track, fault, &mut rng) {
                    unfired.retain(|name| *name != fault.name);
                }
            }
        }
    }

    fn inject<T: ?Sized>(&self, track: &Track<T>, fault: &Fault<T>, rng: &mut StdRng) -> bool {
        let began = clock::now();
        let fired = (fault.inject)(track.target, rng);
        if fired {
            self.fired.fetch_add(1, Ordering::Relaxed);
        }
        for lane in track.lanes {
            let mut notes = lane.notes();
            notes.events.extend(fired.then_some((began, Event::Fault(fault.name))));
            notes.tried.push((began..clock::now(), fault.name, fired));
        }
        fired
    }
}

fn span(rng: &mut StdRng, millis: Range<u64>) -> Duration {
    Duration::from_millis(rng.random_range(millis))
}

fn last(rng: &mut StdRng, millis: Range<u64>) {
    thread::sleep(span(rng, millis));
}

fn shows(limit: Duration, mut sign: impl FnMut() -> bool) -> bool {
    poll(limit, || sign().then_some(())).is_some()
}
