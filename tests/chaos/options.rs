//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Command, arg, value_parser};

pub struct Options {
    pub seed: u64,
    pub length: Duration,
    pub rate: u64,
    pub least_records: u64,
    pub least_faults: u64,
    pub binary: PathBuf,
    pub keep: bool,
    pub flags: Vec<String>,
}

impl Options {
    pub fn parse() -> Self {
        let number = || value_parser!(u64);
        let matches = Command::new("scripts/chaos")
            .bin_name("scripts/chaos")
            .about("Checks the delivery contract under faults. docs/testing.md has the method.")
            .args([
                arg!(--seed <N> "Fixes the records and the plan of faults; random by default")
                    .value_parser(number()),
                arg!(--minutes <N> "How long faults go on, at least")
                    .value_parser(value_parser!(u64).range(1..=600))
                    .default_value("2"),
                arg!(--rate <N> "Records a second, for the six groups together")
                    .value_parser(value_parser!(u64).range(1..=100_000))
                    .default_value("300"),
                arg!(--"least-records" <N> "Fails a run that produces fewer")
                    .value_parser(number())
                    .default_value("5000"),
                arg!(--"least-faults" <N> "Fails a run in which fewer take effect")
                    .value_parser(number())
                    .default_value("0"),
                arg!(--release "Builds the connector and the driver with optimisation"),
                arg!(--binary <FILE> "The connector to run, instead of this checkout's")
                    .value_parser(value_parser!(PathBuf)),
                arg!(--keep "Keeps the logs and histories of a run that passes too"),
                arg!([FLAG]... "More flags for the connectors").last(true),
            ])
            .get_matches();
        let number = |name| *matches.get_one::<u64>(name).unwrap();
        let binary = matches.get_one("binary").cloned();
        Self {
            seed: matches.get_one("seed").copied().unwrap_or_else(|| rand::random::<u32>().into()),
            length: Duration::from_secs(60 * number("minutes")),
            rate: number("rate"),
            least_records: number("least-records"),
            least_faults: number("least-faults"),
            binary: binary.unwrap_or(env!("CARGO_BIN_EXE_duraton-kafka").into()),
            keep: matches.get_flag("keep"),
            flags: matches.get_many("FLAG").into_iter().flatten().cloned().collect(),
        }
    }
}
