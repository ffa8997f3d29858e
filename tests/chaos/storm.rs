//! The middle of a run: records flow and faults strike, until there has been enough of both.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{slice, thread};

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::brokers::Brokers;
use crate::endpoint::Exchange;
use crate::faults::{self, Schedule, Track};
use crate::history::{Digest, Partition};
use crate::lane::{Lane, SPARED};
use crate::load::{Fate, Load, ProducerSlot};
use crate::options::Options;
use crate::{clock, growth, progress};

/// For a fault that has yet to fire or a count that is short, a run may go on for this long, or for
/// its own length again.
const OVERTIME: Duration = Duration::from_secs(300);

/// A group's load waits while it is this far behind, or a slow machine would miss the deadline.
const MOST_BEHIND: Duration = Duration::from_secs(20);

pub fn rage<'a>(options: &Options, brokers: &'a Brokers, lanes: &'a [Lane<'a>]) -> Schedule {
    let (schedule, over) = (Schedule::default(), AtomicBool::new(false));
    let load_of = |feeds| Load { cluster: &brokers.direct, feeds, over: &over };
    let (holding, copying): (Vec<_>, Vec<_>) = lanes.iter().partition(|lane| lane.setup.holds());
    let load = load_of(copying.iter().map(|lane| lane.feed.clone()).collect());
    let rate = options.rate as f64 / lanes.len() as f64;
    let mut seeds = StdRng::seed_from_u64(options.seed);
    let mut rng = || StdRng::from_rng(&mut seeds);

    thread::scope(|scope| {
        let (load, schedule) = (&load, &schedule);
        let (mut plain, mut transactional, of_brokers) = (rng(), rng(), rng());
        scope.spawn(move || load.produce(&ProducerSlot::default(), rate, &mut plain));
        scope.spawn(move || load.transact(&mut transactional));
        for lane in holding {
            let (load, mut rng) = (load_of(vec![lane.feed.clone()]), rng());
            scope.spawn(move || load.produce(&lane.producer, rate, &mut rng));
        }

        // Brokers rest longest, or few stops and rebalances would be clean.
        let rests = [3_000..8_000, 10_000..40_000];
        let track = Track { target: lanes, faults: faults::brokers::faults(), lanes, rests };
        let mut tracks = vec![scope.spawn(move || schedule.run(&track, of_brokers))];
        for lane in lanes {
            for (faults, rests) in [
                (faults::connectors::faults(lane.setup), [3_000..8_000, 4_000..14_000]),
                (faults::services::faults(lane.setup), [500..3_000, 2_000..8_000]),
            ] {
                let track = Track { target: lane, faults, lanes: slice::from_ref(lane), rests };
                let rng = rng();
                tracks.push(scope.spawn(move || schedule.run(&track, rng)));
            }
        }
        watch(options, lanes, schedule, || tracks.iter().all(|track| track.is_finished()));
        over.store(true, Ordering::Relaxed);
    });
    schedule
}

/// Samples the spared connectors each second, and tells the load when to wait and the tracks when to end.
fn watch(options: &Options, lanes: &[Lane], schedule: &Schedule, ended: impl Fn() -> bool) {
    let end = clock::now() + options.length;
    let most_behind = (options.rate * MOST_BEHIND.as_secs()).div_ceil(lanes.len() as u64);
    let mut flows = Vec::from_iter(lanes.iter().map(|_| Flow::default()));
    for second in 1.. {
        thread::sleep(Duration::from_secs(1));
        for (lane, flow) in lanes.iter().zip(&mut flows) {
            let usage = growth::usage(lane.seat(SPARED).pid());
            lane.notes().usage.extend(usage);
            flow.follow(lane);
            lane.feed.held.store(flow.backlog() > most_behind, Ordering::Relaxed);
        }
        let records: u64 = flows.iter().map(|flow| flow.records).sum();
        let fired = schedule.fired.load(Ordering::Relaxed);
        if second % 60 == 0 {
            let backlog: u64 = flows.iter().map(Flow::backlog).sum();
            progress(&format!("{records} records, {backlog} of them unsent, {fired} faults"));
        }
        let enough = records >= options.least_records && fired >= options.least_faults;
        schedule.enough.store(enough && clock::now() >= end, Ordering::Relaxed);
        let too_long = clock::now() >= end + OVERTIME.max(options.length);
        schedule.too_long.store(too_long, Ordering::Relaxed);
        if ended() {
            return;
        }
    }
}

/// How far one group's records have come.
#[derive(Default)]
struct Flow {
    acks: usize,
    exchanges: usize,
    /// Those outside transactions.
    records: u64,
    /// For each partition, the highest offset that was acknowledged, and the highest that was sent.
    fronts: BTreeMap<Partition, (i64, i64)>,
    marks: BTreeMap<Partition, Option<Digest>>,
}

impl Flow {
    fn follow(&mut self, lane: &Lane) {
        for (place, _, fate) in &lane.feed.acks.lock().unwrap()[self.acks..] {
            self.acks += 1;
            self.records += u64::from(*fate == Fate::Stored);
            self.fronts.entry(place.partition).or_default().0 = place.offset;
        }
        for Exchange { place, mark, .. } in &lane.endpoint.state().exchanges[self.exchanges..] {
            self.exchanges += 1;
            let (_, sent) = self.fronts.entry(place.partition).or_default();
            let same_log = self.marks.insert(place.partition, *mark) == Some(*mark);
            *sent = if same_log { place.offset.max(*sent) } else { place.offset };
        }
    }

    fn backlog(&self) -> u64 {
        self.fronts.values().map(|(stored, sent)| (stored - sent).max(0) as u64).sum()
    }
}
