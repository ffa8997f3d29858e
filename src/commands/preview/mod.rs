//! `preview`: shows what would become of some records, and sends and commits nothing.

mod input;
mod output;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use clap::ArgMatches;
use log::{info, warn};

use super::arguments::{Subcommand, json, option, route, switch};
use super::group_offsets::{Clients, PartitionOffsets, unreachable};
use super::output::{BAD_USAGE, bad_usage, emit, fatal};
use super::setup::{self, ClientWarnings, KAFKA_TIMEOUT, ask, retry};
use crate::config::{Config, Needs, Source, Typed};
use crate::engine::Survey;
use crate::kafka::{Consumer, KafkaError, Metadata, Scan, Stretch};
use crate::record::{Partition, Position, Record, Selector};
use crate::telemetry::escaped;
use input::FullRecord;
pub use input::Input;
use output::Printer;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "preview",
    define: |command| {
        let count = option("count", "COUNT", "Records to show [default: 10; with --stdin, all]");
        command.about("Show the requests that records would become; sends nothing").args([
            count.short('n').allow_negative_numbers(true),
            switch("stdin", "Read values or kcat -J lines, not Kafka"),
            route(),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

const DEFAULT_COUNT: usize = 10;

fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let from_stdin = matches.get_flag("stdin");
    let count = matches.get_one::<String>("count").map(|text| text.parse::<NonZeroU32>());
    let needs = if from_stdin { Needs::Nothing } else { Needs::Topics };

    let (mut tools, typed) = (None, &setup::with_routes(typed, matches));
    let resolution = setup::begin(typed, needs, ClientWarnings::Logged, |config| {
        let bad_count = matches!(count, Some(Err(_)))
            .then(|| "-n (--count) takes a whole number of records, from 1 up".to_owned());
        Printer::new(config, matches.get_flag("json"))
            .map(|made| tools = Some(made))
            .err()
            .into_iter()
            .chain(bad_count)
            .collect()
    });
    let (config, printer) = resolution.config.zip(tools).ok_or(BAD_USAGE)?;
    let count = count.and_then(Result::ok).map(|count| count.get() as usize);
    let as_json = matches.get_flag("json");

    if from_stdin {
        let input = Input::new(io::stdin().lock(), &config);
        return printer.show(&config, input.take(count.unwrap_or(usize::MAX)));
    }
    let client = setup::kafka_client(&config).map_err(bad_usage)?;
    let from_is_given = (resolution.effective.iter())
        .any(|setting| setting.key == "duraton.from" && setting.origin != "by default");
    let (heading, records) =
        sample(&config, &client, count.unwrap_or(DEFAULT_COUNT), from_is_given).map_err(fatal)?;
    match as_json {
        true => info!(event = "command_note"; "{heading}"),
        false => emit(&format!("{}\n\n", escaped(&heading)))?,
    }
    printer.show(&config, records.into_iter().map(Ok))
}

/// For each partition, records with none missing between them, in order.
type Runs = BTreeMap<Partition, VecDeque<FullRecord>>;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Next,
    Latest,
}

/// Chooses the records and reads them from Kafka. The text says which records they are.
fn sample(
    config: &Config,
    client: &Arc<Consumer>,
    count: usize,
    from_is_given: bool,
) -> Result<(String, Vec<FullRecord>), String> {
    // Open transactions are of no interest here, so one client does for both.
    let clients = Clients { committed: client.clone(), uncommitted: client.clone() };
    let survey = retry(|| client.connect().and_then(|()| Survey::take(&config.engine, &**client)))
        .map_err(|error| unreachable(client, config, error))?;
    if !survey.missing.is_empty() {
        return Err(Vec::from_iter(survey.missing).join("; "));
    }
    let reader = match (config.engine.source.group(), &config.engine.source) {
        (Some(group), _) => Some(format!("the group {group}")),
        (None, Source::Assign(_)) => Some("the connector".into()),
        (None, Source::Group { .. }) => from_is_given.then(|| "a new group".into()),
    };
    let all = ask("find where to read", || clients.measure(config, &survey, &Selector::default()))?;
    all.iter()
        .filter_map(PartitionOffsets::unvalidated)
        .for_each(|note| warn!(event = "command_note"; "{note}"));
    let logs = BTreeMap::from_iter(all.iter().map(|it| (&it.partition, &it.resume.log)));
    let read = |side| {
        let mut records = choose(client, &all, count, side)
            .map_err(|error| format!("cannot read {}", error.explained()))?;
        for (record, _) in &mut records {
            record.mark = logs.get(&record.partition).and_then(|log| log.mark_at(record.offset));
        }
        let how_many = match records.len() {
            1 => "record".into(),
            count => format!("{count} records"),
        };
        Ok::<_, String>((how_many, records))
    };
    if let Some(reader) = &reader {
        let (how_many, records) = read(Side::Next)?;
        if !records.is_empty() {
            return Ok((format!("The next {how_many} that {reader} would get"), records));
        }
    }
    let (how_many, records) = read(Side::Latest)?;
    let description = match reader {
        _ if records.is_empty() => "There are no records to show".into(),
        Some(reader) => format!("The latest {how_many}, since none awaits {reader}"),
        None => format!("The latest {how_many}, since no group is given"),
    };
    Ok((description, records))
}

/// The `count` records that are next or latest, oldest first. A few partitions are read at
/// a time, so that memory does not grow with their number.
fn choose(
    client: &Arc<Consumer>,
    all: &[PartitionOffsets],
    count: usize,
    side: Side,
) -> Result<Vec<FullRecord>, KafkaError> {
    let mut chosen = BTreeMap::new();
    let start = |it: &PartitionOffsets| if side == Side::Next { it.next } else { it.oldest };
    let stretches = all.iter().map(|it| (it.partition.clone(), start(it)..it.end));
    let stretches = Vec::from_iter(stretches.filter(|(_, range)| !range.is_empty()));
    let maps = BTreeMap::from_iter(all.iter().map(|it| (&it.partition, &it.resume.done)));
    let is_done =
        |it: &Record| maps.get(&it.partition).is_some_and(|done| done.contains(&it.offset.at()));
    for batch in stretches.chunks(Scan::WIDTH) {
        let runs = match side {
            Side::Next => heads(client, batch, count, is_done)?,
            Side::Latest => tails(client, batch, count)?,
        };
        for run in runs.into_values() {
            // Timestamps may go back, and must not reorder a partition.
            let mut time = i64::MIN;
            for (record, headers) in run {
                time = time.max(record.timestamp);
                chosen.insert((time, record.partition.clone(), record.offset), (record, headers));
            }
        }
        while chosen.len() > count {
            match side {
                Side::Next => chosen.pop_last(),
                Side::Latest => chosen.pop_first(),
            };
        }
    }
    Ok(chosen.into_values().collect())
}

fn heads(
    client: &Arc<Consumer>,
    batch: &[Stretch],
    count: usize,
    is_done: impl Fn(&Record) -> bool,
) -> Result<Runs, KafkaError> {
    let (mut runs, mut scan) = (Runs::new(), Scan::new(client, batch.to_vec(), KAFKA_TIMEOUT));
    while let Some((record, headers)) = scan.next().transpose()? {
        if is_done(&record) {
            continue;
        }
        let run = runs.entry(record.partition.clone()).or_default();
        if run.len() + 1 == count {
            scan.leave(&record.partition);
        }
        run.push_back((record, headers.to_vec()));
    }
    Ok(runs)
}

/// Not every offset holds a record, so this reaches further back until it has enough.
fn tails(client: &Arc<Consumer>, batch: &[Stretch], count: usize) -> Result<Runs, KafkaError> {
    let (mut runs, mut unread, mut reach) = (Runs::new(), batch.to_vec(), count as i64);
    while !unread.is_empty() {
        let step = unread.iter_mut().map(|(partition, rest)| {
            let end = rest.end;
            rest.end = Position(end.0.saturating_sub(reach)).max(rest.start);
            (partition.clone(), rest.end..end)
        });
        let mut earlier = Runs::new();
        for read in Scan::new(client, step, KAFKA_TIMEOUT) {
            let (record, headers) = read?;
            let room = count - runs.get(&record.partition).map_or(0, VecDeque::len);
            let run = earlier.entry(record.partition.clone()).or_default();
            if run.len() == room {
                run.pop_front();
            }
            run.push_back((record, headers.to_vec()));
        }
        for (partition, mut run) in earlier {
            run.extend(runs.remove(&partition).unwrap_or_default());
            runs.insert(partition, run);
        }
        unread.retain(|(partition, rest)| {
            !rest.is_empty() && runs.get(partition).is_none_or(|run| run.len() < count)
        });
        reach = reach.saturating_mul(8);
    }
    Ok(runs)
}
