//! `backfill`: sends a stretch of the log again. It runs the engine with no group, so the live one's
//! commits and transactions are left alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use clap::ArgMatches;
use crossbeam_channel::bounded;
use serde_json::{Value, json};

use super::arguments::{Subcommand, json, option, route, selected, selector, switch};
use super::group_offsets::{Clients, PartitionOffsets};
use super::output::{
    BAD_USAGE, Line, PLAIN, Table, bad_usage, counted, fatal, json_line, paragraph, print, remark,
};
use super::reloader::Running;
use super::run::signals;
use super::setup::{self, ClientWarnings};
use super::stretches::{Bound, between};
use crate::config::settings::FROM;
use crate::config::{Config, Needs, Source, Start, Typed};
use crate::engine::state::Totals;
use crate::engine::{self, Exit, MAX_PARTITIONS, Monitor, Stretch, Watchdog};
use crate::record::{Partition, Position, Selector, is_plain};
use crate::{runtime, telemetry};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "backfill",
    define: |command| {
        command.about("Send a stretch of the log again, beside the live group").args([
            selector(),
            option(
                "until",
                "WHERE",
                "Where to stop, as --from; that record is left out [default: latest]",
            ),
            option(
                "again",
                "LABEL",
                "Put LABEL before each dedupe id, so that none counts as a repeat",
            ),
            switch("execute", "Carry the plan out"),
            route(),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const MOST_LISTED: usize = 20;

type Stretches = BTreeMap<Partition, Stretch>;

struct Request {
    selector: Selector,
    bounds: [Bound; 2],
    label: Option<String>,
}

impl Request {
    fn parse(own: &ArgMatches, from: Option<String>) -> Result<Self, String> {
        let from = from.ok_or(
            "say where to begin with --from: earliest, a time, a span such as 2h, or an offset",
        )?;
        let until = own.get_one::<String>("until").map_or("latest", |it| it);
        let label = own.get_one::<String>("again").cloned();
        if label.as_ref().is_some_and(|label| !is_plain(label) || label.len() > 64) {
            return Err(
                "--again takes 1 to 64 letters, digits, dots, underscores and hyphens".into()
            );
        }
        let bounds = [Bound::parse("--from", &from)?, Bound::parse("--until", until)?];
        if matches!(bounds,
            [Bound::All(Start::Time(from)), Bound::All(Start::Time(until))]
            | [Bound::All(Start::Offset(from)), Bound::All(Start::Offset(until))] if from > until)
        {
            return Err("--from must not be later than --until".into());
        }
        Ok(Self { selector: selected(own)?, bounds, label })
    }

    /// Why the bounds don't fit these logs, if they don't.
    fn misfit(&self, logs: &[PartitionOffsets]) -> Option<String> {
        let is_chosen =
            |partition: &&Partition| logs.iter().any(|log| log.partition == **partition);
        if let [from, Bound::Each(until)] = &self.bounds {
            let is_sent =
                |it: &&Partition| !matches!(from, Bound::Each(from) if !from.contains_key(it));
            let mut sent = logs.iter().map(|log| &log.partition).filter(is_sent);
            if let Some(open) = sent.find(|it| !until.contains_key(it)) {
                return Some(format!(
                    "--until leaves out {open}; give it an offset too, or choose fewer partitions"
                ));
            }
        }
        self.bounds.iter().find_map(|bound| match bound {
            Bound::All(Start::Offset(_)) if logs.len() > 1 => Some(
                "an offset is for one partition: name it as TOPIC:P, or give each its own, as in orders:0=42,orders:1=17".into(),
            ),
            Bound::Each(each) => each.keys().find(|it| !is_chosen(it)).map(|it| format!("{it} is not among the partitions that are chosen")),
            Bound::All(_) => None,
        })
    }
}

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    // The connector's own `from` is another matter.
    let mut typed = setup::with_routes(typed, own);
    let request = Request::parse(own, typed.take_flag(&FROM));
    let refusals = Vec::from_iter(request.as_ref().err().cloned());
    let config = setup::begin(&typed, Needs::Nothing, ClientWarnings::Logged, |_| refusals).config;
    let (config, request) = config.zip(request.ok()).ok_or(BAD_USAGE)?;

    let clients = Clients::new(&config).map_err(bad_usage)?;
    let logs = clients.chosen(&config, &request.selector).map_err(fatal)?;
    request.misfit(&logs).map_or(Ok(()), Err).map_err(bad_usage)?;
    let ranges = between(&clients.committed, &logs, request.bounds.each_ref()).map_err(fatal)?;
    let held_back =
        Vec::from_iter(logs.iter().zip(&ranges).filter_map(|(log, it)| log.held_back(it.end)));
    let chosen = logs.iter().zip(ranges).filter(|(_, range)| !range.is_empty());
    let stretches =
        Stretches::from_iter(chosen.map(|(it, range)| {
            (it.partition.clone(), Stretch { range, log: it.resume.log.clone() })
        }));
    if stretches.len() > MAX_PARTITIONS {
        return Err(bad_usage(format!(
            "one process takes at most {MAX_PARTITIONS} partitions; backfill one topic at a time"
        )));
    }

    let (as_json, executes) = (own.get_flag("json"), own.get_flag("execute"));
    let mut notes = notes(&config, &request, &logs, &stretches);
    notes.extend(held_back.iter().map(|note| format!("{note} Those are left out.")));
    let mut result =
        json!({"executed": executes, "partitions": plan_json(&stretches), "notes": notes});
    if !as_json {
        let last = (!executes).then_some("Nothing was sent. Add --execute to send them.");
        let notes = notes.iter().map(String::as_str).chain(last).map(|note| paragraph("", note));
        print(&(plan_table(&stretches) + &String::from_iter(notes)));
    }
    if as_json && executes {
        notes.iter().for_each(|note| remark(note));
    }
    if !executes || stretches.is_empty() {
        return Ok(if as_json { print(&json_line(&result)) } else { 0 });
    }

    let (exit, monitor) = send(config, &request, &stretches).map_err(bad_usage)?;
    let (positions, Totals { accepted, filtered, poison, .. }) = monitor.progress();
    let rest = rest(&stretches, &positions);
    let printed = print(&if as_json {
        (result["accepted"], result["filtered"], result["poison"]) =
            (json!(accepted), json!(filtered), json!(poison));
        (result["complete"], result["rest"]) = (json!(rest.is_none()), json!(rest));
        json_line(&result)
    } else {
        let verb = if rest.is_none() { "Done" } else { "Stopped before the end" };
        let rest =
            rest.map(|flags| format!("To go on, run it again with {flags}\n")).unwrap_or_default();
        format!("{verb}: {accepted} accepted, {filtered} filtered, {poison} poison.\n{rest}")
    });
    Ok(exit.code().max(printed))
}

/// Not every offset holds a record.
fn offsets_in(stretches: &Stretches) -> u64 {
    stretches.values().map(|it| it.range.end.0.abs_diff(it.range.start.0)).sum()
}

fn plan_json(stretches: &Stretches) -> Value {
    let row = |(partition, Stretch { range, .. }): (&Partition, &Stretch)| json!({"topic": *partition.topic, "partition": partition.index, "from": range.start.0, "until": range.end.0});
    stretches.iter().map(row).collect()
}

fn plan_table(stretches: &Stretches) -> String {
    let mut table = Table::new(&["PARTITION", "FROM", "UNTIL", "RECORDS"], 1..4);
    table.rows.extend(stretches.iter().take(MOST_LISTED).map(
        |(partition, Stretch { range, .. })| {
            let numbers =
                [range.start.0, range.end.0, range.end.0 - range.start.0].map(|it| it.to_string());
            Line::cells(PLAIN, [partition.to_string()].iter().chain(&numbers))
        },
    ));
    match stretches.len().checked_sub(MOST_LISTED) {
        _ if stretches.is_empty() => String::new(),
        Some(more @ 1..) => format!("{table}and {more} more\n\n"),
        _ => format!("{table}\n"),
    }
}

fn notes(
    config: &Config,
    request: &Request,
    logs: &[PartitionOffsets],
    stretches: &Stretches,
) -> Vec<String> {
    if stretches.is_empty() {
        return vec!["The log holds no record there.".into()];
    }
    let (records, partitions) =
        (counted(offsets_in(stretches), "record"), counted(stretches.len(), "partition"));
    let mut notes =
        vec![format!("The backfill sends up to {records} of {partitions}, and commits nothing.")];
    notes.push(match &request.label {
        Some(label) => format!("Each dedupe id gets {label}: before it, so Duraton drops only what was sent under that label."),
        None => "The dedupe ids are the original ones, so Duraton drops those that it still remembers. --again LABEL gives new ones.".into(),
    });
    let is_gone = |log: &&PartitionOffsets| match &request.bounds[0] {
        Bound::All(Start::Offset(offset)) => *offset < log.oldest.0,
        Bound::Each(each) => each.get(&log.partition).is_some_and(|at| *at < log.oldest),
        Bound::All(_) => false,
    };
    notes.extend(
        logs.iter()
            .filter(is_gone)
            .map(|it| format!("Retention has removed all below {}:{}.", it.partition, it.oldest)),
    );
    if config.engine.source.group().is_none() && request.label.is_none() {
        notes.push(
            "With no group (-G), the ids lack any mark that the connector gives a replaced log."
                .into(),
        );
    }
    notes
}

/// After an error nothing has been sent.
fn send(
    mut config: Config,
    request: &Request,
    stretches: &Stretches,
) -> Result<(Exit, Arc<Monitor>), String> {
    let mut assigned = BTreeMap::<_, BTreeSet<_>>::new();
    stretches
        .keys()
        .for_each(|it| _ = assigned.entry(it.topic.to_string()).or_default().insert(it.index));
    let settings = &mut config.engine;
    (settings.source, settings.backfill) = (Source::Assign(assigned), Some(stretches.clone()));
    (settings.exit_at_end, settings.control_topic, config.cluster.group) = (true, None, None);
    for (route, label) in config.routes.iter_mut().zip(request.label.iter().cycle()) {
        route.shape.dedupe_prefix.insert_str(0, &format!("{label}:"));
    }

    let settings = config.engine.clone();
    let watchdog = Watchdog::start(signals(), settings.shutdown_timeout)?;
    let running = Running::start(config)?;
    let monitor = Monitor::new(settings, running.ports(telemetry::write_unfiltered));
    let (drawing, wanted) = bounded(0);
    let (watched, stretches) = (monitor.clone(), stretches.clone());
    runtime::spawn("progress", move || {
        while runtime::stays_open(&wanted, REDRAW_EVERY) {
            draw(&watched, &stretches);
        }
    })?;
    let exit = engine::run(monitor.clone(), watchdog);
    drop(drawing);
    telemetry::progress().finish_and_clear();
    Ok((exit, monitor))
}

fn draw(monitor: &Monitor, stretches: &Stretches) {
    let bar = telemetry::progress_as("[{bar:24}] {pos}/{len}, {eta} left, {wide_msg}");
    let (positions, totals) = monitor.progress();
    let done = |(partition, Stretch { range, .. }): (&Partition, &Stretch)| {
        positions
            .get(partition)
            .map_or(0, |at| (*at).clamp(range.start, range.end).0.abs_diff(range.start.0))
    };
    bar.set_length(offsets_in(stretches));
    bar.set_position(stretches.iter().map(done).sum());
    bar.set_message(format!("{} poison, {} retries", totals.poison, totals.retries));
}

/// The flags that name what is left, if anything is.
fn rest(stretches: &Stretches, positions: &BTreeMap<Partition, Position>) -> Option<String> {
    let left = stretches.iter().map(|(it, Stretch { range, .. })| {
        (it, *positions.get(it).unwrap_or(&range.start)..range.end)
    });
    let left = Vec::from_iter(left.filter(|(_, range)| !range.is_empty()));
    let from = Bound::list(left.iter().map(|(it, range)| ((*it).clone(), range.start)));
    let until = Bound::list(left.iter().map(|(it, range)| ((*it).clone(), range.end)));
    (!left.is_empty()).then(|| format!("--from {from} --until {until}"))
}
