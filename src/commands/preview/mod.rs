//! `preview`: shows what would become of some records, and sends and commits nothing.

mod input;
mod kcat;
mod output;
mod sample;

use std::io;
use std::num::NonZeroU32;

use clap::{Arg, ArgMatches};
use log::error;

use super::arguments::{Subcommand, json, switch};
use super::output::{BAD_USAGE, FATAL};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Needs, Typed};
use crate::duraton::Outline;
use crate::record::{Header, Record};
use crate::shaper::Shaper;
pub use input::Input;
use output::Output;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "preview",
    define: |command| {
        let count = Arg::new("count")
            .short('n')
            .long("count")
            .value_name("COUNT")
            .allow_negative_numbers(true)
            .help("Records to show [default: 10; with --stdin, all]");
        command.about("Show the requests that records would become; sends nothing").args([
            count,
            switch("stdin", "Read values or kcat -J lines, not Kafka"),
            json(),
        ])
    },
    takes_settings: true,
    run: |matches, typed| run(matches, typed).map(|()| 0),
};

const DEFAULT_COUNT: usize = 10;

/// A record with its headers, from Kafka or from standard input.
type Specimen = (Record, Vec<Header>);

/// The error is the exit status, and its cause has been told.
fn run(matches: &ArgMatches, typed: &Typed) -> Result<(), u8> {
    let from_stdin = matches.get_flag("stdin");
    let count = matches.get_one::<String>("count").map(|text| text.parse::<NonZeroU32>());
    let needs = if from_stdin { Needs::Nothing } else { Needs::Topics };

    let mut tools = None;
    let resolution = setup::begin(typed, needs, ClientWarnings::Logged, |config| {
        let bad_count = matches!(count, Some(Err(_)))
            .then(|| "-n (--count) takes a whole number of records, from 1 up".to_owned());
        prepare(config).map(|made| tools = Some(made)).err().into_iter().chain(bad_count).collect()
    });
    let (config, (shaper, outline)) = resolution.config.zip(tools).ok_or(BAD_USAGE)?;
    let count = count.and_then(Result::ok).map(|count| count.get() as usize);
    let mut output = Output::new(outline, matches.get_flag("json"));

    if from_stdin {
        let input = Input::new(io::stdin().lock(), &config);
        return show(input.take(count.unwrap_or(usize::MAX)), &shaper, &mut output);
    }
    let client = setup::kafka_client(&config).map_err(|problem| fail(BAD_USAGE, &problem))?;
    let from_is_given = (resolution.effective.iter())
        .any(|setting| setting.key == "duraton.from" && setting.origin != "by default");
    let sample = sample::take(&config, &client, count.unwrap_or(DEFAULT_COUNT), from_is_given)
        .map_err(|problem| fail(FATAL, &problem))?;
    output.heading(&sample.description)?;
    show(sample.records.into_iter().map(Ok), &shaper, &mut output)
}

fn prepare(config: &Config) -> Result<(Shaper, Outline), String> {
    Ok((setup::shaper(config)?, Outline::new(&config.destination)?))
}

fn show(
    specimens: impl Iterator<Item = Result<Specimen, String>>,
    shaper: &Shaper,
    output: &mut Output,
) -> Result<(), u8> {
    for specimen in specimens {
        let (record, headers) = specimen.map_err(|problem| fail(FATAL, &problem))?;
        output.record(&record, shaper.event(&record, &|| headers.clone()))?;
    }
    output.totals()
}

fn fail(status: u8, problem: &str) -> u8 {
    error!("{problem}");
    status
}
