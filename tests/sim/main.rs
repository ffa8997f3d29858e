//! A seeded simulation: the production rules, driven on virtual time against a model cluster and a
//! model endpoint, and judged by the history checker.
//!
//! `SIM_SEEDS` sets how many seeds run. `SIM_SEED` runs one, and prints its history.

#[path = "../history/mod.rs"]
mod history;
#[path = "../history/tests/mod.rs"]
mod history_tests;

mod attempt;
mod clock;
mod committer;
mod coordinator;
mod copier;
mod endpoint;
mod faults;
mod group;
mod hands;
mod log;
mod membership;
mod network;
mod partition;
mod process;
mod settings;
mod transactions;
mod world;

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};

use faults::FAULTS;
use history::Summary;
use world::World;

const SEEDS: u64 = 2_000;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

fn judge(world: &mut World) -> Result<Summary, String> {
    world.run();
    let summary = history::check(&world.settings.plan(), &world.history).map_err(|violations| {
        violations.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
    })?;
    if !world.is_committed_to_the_end() {
        return Err("a commit stopped short of the markers at the end of its log".into());
    }
    Ok(summary)
}

/// Panics with the command that replays the seed, if it fails.
fn simulate(seed: u64, print: bool) -> (World, Summary) {
    let mut world = World::new(seed);
    let result = panic::catch_unwind(AssertUnwindSafe(|| judge(&mut world)));
    if print {
        println!("{:#?}", world.settings);
        world
            .history
            .iter()
            .for_each(|(at, event)| println!("{:10.6} {event:?}", at.as_secs_f64()));
    }
    match result.unwrap_or_else(|_| Err(format!("it panicked at {:?}", world.clock.elapsed()))) {
        Ok(summary) => (world, summary),
        Err(problem) => panic!(
            "seed {seed} failed: {problem}\n\
             replay it with: SIM_SEED={seed} cargo test --test sim contract -- --nocapture"
        ),
    }
}

#[test]
fn the_contract_holds_for_every_seed() {
    if let Some(seed) = variable("SIM_SEED") {
        return println!("{}", simulate(seed, true).1);
    }
    let (seeds, mut all) = (variable("SIM_SEEDS").unwrap_or(SEEDS), Summary::default());
    for seed in 0..seeds {
        let (_, run) = simulate(seed, false);
        all.records += run.records;
        all.aborted += run.aborted;
        all.requests += run.requests;
        all.refused += run.refused;
        all.copies += run.copies;
        all.commits += run.commits;
        all.cut_offs += run.cut_offs;
        all.repeats += run.repeats;
        all.recovery = all.recovery.max(run.recovery);
        run.faults.iter().for_each(|(fault, fired)| *all.faults.entry(fault).or_default() += fired);
    }
    println!("{seeds} seeds: {all}");
}

#[test]
fn a_seed_always_gives_the_same_history_and_the_next_another() {
    let mut last = Vec::new();
    for seed in 0..30 {
        let [once, again] = [seed; 2].map(|seed| simulate(seed, false).0.history);
        assert!(once == again, "seed {seed} gave two histories");
        assert!(once != last, "seed {seed} gave the history of the one before");
        last = once;
    }
}

#[test]
fn every_kind_of_fault_fires_in_several_seeds() {
    let mut wanted: BTreeMap<_, _> = FAULTS.iter().map(|kind| (kind.name, 5)).collect();
    for seed in 0..SEEDS {
        let fired = simulate(seed, false).1.faults;
        wanted.retain(|fault, seeds| {
            *seeds -= u32::from(fired.contains_key(fault));
            *seeds > 0
        });
        if wanted.is_empty() {
            return;
        }
    }
    panic!("these fired too seldom: {:?}", wanted.keys());
}
