//! A seeded simulation: the real engine, run on virtual time against a model cluster and a model
//! endpoint, and judged by the history checker.
//!
//! `SIM_SEEDS` sets how many seeds run, from `SIM_FIRST` on. `SIM_SEED` runs one, and prints its history.

#[path = "../history/mod.rs"]
mod history;
#[path = "../history/tests/mod.rs"]
mod history_tests;

mod client;
mod endpoint;
mod faults;
mod group;
mod log;
mod membership;
mod network;
mod orders;
mod parts;
mod process;
mod scheduler;
mod settings;
mod transactions;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic;
use std::time::Duration;

use faults::FAULTS;
use history::{Event, Rule, Summary, Violation};
use world::{WORLD, World};

const SEEDS: u64 = 250;
const MOST_FAILURES: usize = 20;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// What the contract allows and the checker can't know of.
fn is_excused(world: &World, violation: &Violation) -> bool {
    let is_rewound = violation.place.zip(violation.at).is_some_and(|(place, at)| {
        let mut rewinds = world.rewound_for_good.iter();
        rewinds.any(|(to, since)| to.partition == place.partition && *to <= place && *since <= at)
    });
    let is_misled = violation.place.is_some_and(|it| world.misled.contains(&it.partition));
    match violation.rule {
        Rule::IdChanged | Rule::IdCollided | Rule::CommitPassedUnsettled | Rule::DeadlineMissed
            if world.was_replaced && is_misled =>
        {
            true
        }
        Rule::TooLittleWork => world.logs.iter().any(|log| log.start > 0),
        Rule::HandoverRepeated | Rule::CrashBoundExceeded | Rule::CopiedTwice => {
            world.settings.assign || is_rewound
        }
        // A member that the group has dropped has not seen the mark that its successor committed.
        Rule::IdChanged if violation.detail.contains("without the mark") => {
            let request = violation.place.zip(violation.at);
            request.is_some_and(|it| world.endpoint.of_dropped_members.contains(&it))
        }
        // Until a new topic is noticed, its record can meet the skip or the refused part of an old
        // one. It goes again, marked, which the deadline shows.
        Rule::DiscardUncalledFor if world.topic_id > 0 => {
            world.settings.split.is_some() || !world.operator.hopeless.is_empty()
        }
        // The checker knows of no accepted part, though one ends a run.
        Rule::DiscardedInHeldRun if world.has_changed_hold || world.settings.split.is_some() => {
            true
        }
        Rule::DiscardedInHeldRun => is_of_a_dropped_member(world, violation),
        _ => false,
    }
}

/// Such a member's discard is never committed, and a freeze may have reordered what it heard.
fn is_of_a_dropped_member(world: &World, violation: &Violation) -> bool {
    let mut dropped = BTreeSet::new();
    for (at, event) in &world.history {
        let is_its = |partition| violation.place.is_some_and(|it| it.partition == partition);
        match *event {
            Event::CutOff { member, partition } if partition.is_none_or(is_its) => {
                dropped.insert(member);
            }
            Event::Took { member, partition } if is_its(partition) => _ = dropped.remove(&member),
            Event::Discarded { by, place }
                if (Some(place), Some(*at)) == (violation.place, violation.at) =>
            {
                return dropped.contains(&by);
            }
            _ => {}
        }
    }
    false
}

fn judge(world: &World) -> Result<Summary, String> {
    let (summary, mut violations) = history::findings(&world.settings.plan(), &world.history);
    violations.retain(|violation| !is_excused(world, violation));
    if !violations.is_empty() {
        return Err(Vec::from_iter(violations.iter().map(ToString::to_string)).join("\n"));
    }
    if !world.is_committed_to_the_end() {
        return Err("a commit stopped short of the markers at the end of its log".into());
    }
    Ok(summary)
}

/// Panics with the command that replays the seed, if it fails.
fn simulate(seed: u64, print: bool) -> (World, Summary) {
    WORLD.set(Some(World::new(seed)));
    let ran = panic::catch_unwind(scheduler::run).map_err(|_| scheduler::elapsed());
    scheduler::end();
    let mut world = WORLD.take().expect("it was just set");
    world.history.extend(world.produced.drain(..).map(|event| (Duration::ZERO, event)));
    if print {
        println!("{:#?}", world.settings);
        world
            .history
            .iter()
            .for_each(|(at, event)| println!("{:10.6} {event:?}", at.as_secs_f64()));
    }
    match ran.map_err(|at| format!("it panicked at {at:?}")).and_then(|()| judge(&world)) {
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
    let (first, mut failed) = (variable("SIM_FIRST").unwrap_or(0), Vec::new());
    for seed in first..first + seeds {
        let Ok((_, run)) = panic::catch_unwind(|| simulate(seed, false)) else {
            failed.push(seed);
            assert!(failed.len() < MOST_FAILURES, "these seeds failed, and more may: {failed:?}");
            continue;
        };
        all.records += run.records;
        all.aborted += run.aborted;
        all.requests += run.requests;
        all.refused += run.refused;
        all.copies += run.copies;
        all.commits += run.commits;
        all.maps += run.maps;
        all.late_commits += run.late_commits;
        all.cut_offs += run.cut_offs;
        all.repeats += run.repeats;
        all.recovery = all.recovery.max(run.recovery);
        run.faults.iter().for_each(|(fault, fired)| *all.faults.entry(fault).or_default() += fired);
    }
    println!("{seeds} seeds: {all}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn a_seed_always_gives_the_same_history_and_the_next_another() {
    let mut last = Vec::new();
    for seed in 0..10 {
        let [once, again] = [seed; 2].map(|seed| simulate(seed, false).0.history);
        assert!(once == again, "seed {seed} gave two histories");
        assert!(once != last, "seed {seed} gave the history of the one before");
        last = once;
    }
}

#[test]
fn every_kind_of_fault_fires_in_several_seeds() {
    let mut wanted: BTreeMap<_, _> = FAULTS.iter().map(|kind| (kind.name, 5)).collect();
    for seed in 0..8 * SEEDS {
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
