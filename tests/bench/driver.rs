//! The benchmark's command line. `scripts/bench` builds and starts it.

#[expect(dead_code, reason = "the tests use more of it")]
#[path = "../e2e/support/tls.rs"]
mod authority;
mod bare;
mod broker;
mod chart;
mod distance;
mod endpoint;
mod measure;
mod orders;
mod process;
mod records;
mod report;
mod results;
mod scraper;
mod tally;
mod works;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use clap::{ArgAction, ArgMatches, Command, arg, value_parser};

use broker::Broker;
use measure::Stage;
use results::{Measured, Results};
use works::Work;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const QUICK_LENGTH: f64 = 0.02;

fn unique(stem: &str) -> String {
    format!("{stem}-{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros())
}

fn command(works: &[Work]) -> Command {
    let names: Vec<_> = works.iter().map(|work| work.name).collect();
    let path = || value_parser!(PathBuf);
    Command::new("scripts/bench")
        .bin_name("scripts/bench")
        .about("Measures duraton-kafka beside its peers. docs/performance.md has the method.")
        .args([
            arg!([WORK]... "The works to run, by default all").value_parser(names),
            arg!(--rounds <N> "Runs of each program: 3, or 1 with --quick. 0 only reports")
                .value_parser(value_parser!(usize)),
            arg!(--length <FACTOR> "Multiplies the number of records")
                .value_parser(value_parser!(f64)),
            arg!(--quick "A fiftieth of the records: shows that it works, not how fast")
                .conflicts_with("length"),
            arg!(--only <PROGRAM> "Runs only this program, or the run with this label")
                .action(ArgAction::Append),
            arg!(--binary <FILE> "The connector to measure, instead of this checkout's")
                .value_parser(path()),
            arg!(--brokers <ADDR> "Uses a running broker, and leaves the filled topics on it"),
            arg!(--results <FILE> "Merges results into this file, not docs/performance.json")
                .value_parser(path()),
            arg!(--"write-docs" "Redraws the tables and the chart in docs/ from the results"),
            arg!([FLAG]... "More flags for the connector").last(true),
        ])
}

fn strings(matches: &ArgMatches, name: &str) -> Vec<String> {
    matches.get_many(name).into_iter().flatten().cloned().collect()
}

/// Alternates the programs, so that a noisy minute costs each of them one round.
fn alternate(stage: &Stage, work: &Work, rounds: usize) -> Result<Measured> {
    for run in &work.runs {
        stage.prepare(work, run)?;
    }
    let mut measured = Measured::new();
    for round in 0..rounds {
        for turn in 0..work.runs.len() {
            let run = &work.runs[(round + turn) % work.runs.len()];
            let start = Instant::now();
            let name = format!("{}, round {}, {}", work.name, round + 1, run.label);
            let sample = stage.measure(work, run).map_err(|error| format!("{name}: {error}"))?;
            eprintln!("{name}: {:.1?}", start.elapsed());
            measured.entry(run.label.into()).or_default().push(sample);
        }
    }
    Ok(measured)
}

fn bench() -> Result<()> {
    let mut works = works::all();
    let matches = command(&works).get_matches();
    let quick = matches.get_flag("quick");
    let rounds = matches.get_one("rounds").copied().unwrap_or(if quick { 1 } else { 3 });
    let length = if quick { QUICK_LENGTH } else { *matches.get_one("length").unwrap_or(&1.0) };
    let [chosen, only, flags] = ["WORK", "only", "FLAG"].map(|name| strings(&matches, name));

    works.retain(|work| chosen.is_empty() || chosen.iter().any(|name| name == work.name));
    for work in &mut works {
        work.runs.retain(|run| only.is_empty() || only.iter().any(|name| run.answers_to(name)));
        work.runs.iter_mut().for_each(|run| run.stretch(length));
    }
    works.retain(|work| !work.runs.is_empty());
    if works.is_empty() {
        return Err("--only matches no run of these works; the programs are duraton-kafka, \
                    connect, camel, parallel-consumer and bare"
            .into());
    }

    let docs = Path::new(ROOT).join("docs");
    let named_file = matches.get_one::<PathBuf>("results");
    let file = named_file.cloned().unwrap_or(docs.join("performance.json"));
    // An experiment must not replace the published figures.
    let whole = rounds >= 3 && length >= 1.0 && only.is_empty() && flags.is_empty();
    let mut results = Results::load(&file)?;
    let mut missed = Vec::new();
    if rounds == 0 {
        for work in &works {
            results.works.get(work.name).inspect(|measured| report::print(work, measured));
        }
    } else {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let scratch = tempfile::tempdir()?;
        let broker = match matches.get_one::<String>("brokers") {
            Some(address) => Broker::running(address)?,
            None => Broker::start(scratch.path(), length)?,
        };
        let binary = matches.get_one("binary").cloned();
        let binary = binary.unwrap_or(PathBuf::from(env!("CARGO_BIN_EXE_duraton-kafka")));
        let stage = Stage::new(broker, scratch.path(), binary, flags);
        for work in &works {
            match alternate(&stage, work, rounds) {
                Ok(measured) => {
                    report::print(work, &measured);
                    results.works.insert(work.name.into(), measured);
                }
                Err(error) => {
                    eprintln!("FAILED {error}");
                    missed.push(work.name);
                    continue;
                }
            }
            if whole || named_file.is_some() {
                results.save(&file)?;
            }
        }
    }
    if !missed.is_empty() {
        return Err(format!("these works failed: {}", missed.join(", ")).into());
    }
    if matches.get_flag("write-docs") {
        let (works, saved) = (works::all(), Results::load(&file)?);
        if saved.works.is_empty() {
            return Err(format!("{} holds no results: run a whole work", file.display()).into());
        }
        report::write_tables(&docs.join("performance.md"), &works, &saved)?;
        std::fs::write(docs.join("performance.svg"), chart::draw(&works, &saved))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = std::env::var(bare::ORDERS).map_or_else(|_| bench(), |orders| bare::run(&orders));
    outcome.map_or_else(
        |error| {
            eprintln!("scripts/bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
