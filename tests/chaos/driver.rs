//! The chaos run, which `scripts/chaos` builds and starts: six consumer groups side by side on one
//! cluster, each with three connectors, under faults. The checker then judges each group's history.

mod brokers;
mod clock;
mod connector;
mod endpoint;
mod faults;
mod growth;
#[path = "../history/mod.rs"]
mod history;
mod lane;
mod load;
mod options;
mod proxy;
mod records;
mod replaced;
mod stored;
mod storm;
mod support;
mod testimony;
mod verdict;

use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, panic, thread};

use brokers::Brokers;
use growth::Growth;
use history::Event;
use lane::{Lane, SEATS, SPARED, Setup};
use options::Options;
use verdict::{DEADLINE, Verdict};

/// For all but the faults themselves, on top of twice their time.
const LAST_RESORT: Duration = Duration::from_secs(20 * 60);

fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn progress(text: &str) {
    println!("{:>5}s  {text}", clock::now().as_secs());
}

/// Lets the group finish its work, and stops its connectors.
fn wind_down(lane: &Lane, options: &Options) -> Growth {
    lane.restore_poison_topic();
    lane.note(Event::Calm);
    if !lane.drains_by(clock::now() + DEADLINE) {
        lane.notes().problems.push(format!("it still lagged {DEADLINE:?} after the last fault"));
    }
    let samples = lane.notes().usage.clone();
    let peers = Vec::from_iter((SPARED + 1..SEATS).map(|seat| lane.seat(seat).pid()));
    // Peers that are at rest make the sharper measure, and a long run can afford to wait for that.
    thread::sleep(options.length / 60);
    let growth = Growth::measure(&samples, lane.seat(SPARED).pid(), &peers);
    for seat in 0..SEATS {
        lane.stop(&mut lane.seat(seat));
    }
    growth
}

fn passes(options: &Options, dir: &Path) -> bool {
    let brokers = Brokers::start(dir);
    let lanes =
        side_by_side(Setup::all(options.seed), |setup| Lane::start(setup, &brokers, options, dir));
    progress("three brokers and eighteen connectors run");
    let schedule = thread::scope(|scope| {
        let ((_raging, calm), lanes) = (crossbeam_channel::bounded::<()>(0), &lanes);
        scope.spawn(move || {
            while calm.recv_timeout(Duration::from_secs(30)).is_err_and(|it| it.is_timeout()) {
                lanes.iter().for_each(Lane::restore_poison_topic);
            }
        });
        storm::rage(options, &brokers, lanes)
    });
    // A pause that was given up on may have landed after its resume.
    side_by_side(&lanes, faults::orders::resume);
    progress("the faults are over");
    let growths = side_by_side(&lanes, |lane| wind_down(lane, options));
    progress("the connectors have stopped");

    let commits = stored::commits(&brokers.direct);
    let verdicts = side_by_side(lanes.iter().zip(&growths), |(lane, growth)| {
        let commits = commits.get(&lane.source.name).cloned().unwrap_or_default();
        Verdict::of(lane, commits, growth, options.keep)
    });
    println!();
    verdict::print(&verdicts);
    let fired = schedule.fired.load(Ordering::Relaxed);
    let records: u64 = verdicts.iter().map(|verdict| verdict.records).sum();
    println!("in all: {records} records, and {fired} faults that took effect");
    let enough = records >= options.least_records && fired >= options.least_faults;
    if !enough {
        println!("that falls short of --least-records or --least-faults");
    }
    enough && verdicts.iter().all(|verdict| verdict.problems.is_empty())
}

fn report_failure(seed: u64, dir: &Path) {
    println!("FAILED with --seed {seed}; the logs and histories are in {}", dir.display());
}

/// Brokers and connectors end with this process, so to exit is all the clearing up that they need.
fn end_early_if_need_be(options: &Options, dir: PathBuf) {
    let (seed, limit, kept) = (options.seed, 2 * options.length + LAST_RESORT, dir.clone());
    let explain = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        explain(panic);
        report_failure(seed, &kept);
        process::exit(1);
    }));
    let interrupted = ctrlc::set_handler(move || {
        _ = fs::remove_dir_all(&dir);
        process::exit(130);
    });
    interrupted.unwrap();
    thread::spawn(move || {
        thread::sleep(limit);
        panic!("the run is not over after {limit:?}");
    });
}

fn main() -> ExitCode {
    let options = Options::parse();
    let dir = tempfile::Builder::new().prefix("duraton-kafka-chaos-").tempdir().unwrap().keep();
    println!("seed {}, begun at {:.0}, in {}", options.seed, clock::began(), dir.display());
    end_early_if_need_be(&options, dir.clone());
    if !passes(&options, &dir) {
        report_failure(options.seed, &dir);
        return ExitCode::FAILURE;
    }
    if !options.keep {
        fs::remove_dir_all(&dir).unwrap();
    }
    println!("passed in {}s", clock::now().as_secs());
    ExitCode::SUCCESS
}
