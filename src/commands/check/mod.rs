//! `check`: says whether the connector would work with these settings, and changes nothing.

mod brokers;
mod duraton;
mod output;
mod poison;
mod registry;
mod sheet;
mod sources;
mod start;

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use log::Level;

use super::arguments::{Subcommand, json, switch};
use super::output::{BAD_USAGE, FATAL, counted, log_format, some_of};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Logging, Needs, Typed};
use crate::duraton::Client;
use crate::engine::{no_client, trial_producer};
use crate::http::TokenClient;
use crate::kafka::Clients;
use crate::kafka::Consumer;
use crate::telemetry;
use crate::threads::spawn;
use sheet::{Outcome, Probe, Sheet};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "check",
    define: |command| {
        command
            .about("Test the settings, Kafka and Duraton; changes nothing")
            .args([switch("offline", "Only validate; open no connection"), json()])
    },
    takes_settings: true,
    run: |matches, typed| Ok(run(matches, typed)),
};

/// When whatever has not answered has failed. The promise is 15 s, on a busy machine too.
const LIMIT: Duration = Duration::from_secs(12);

const SETTINGS: &str = "settings";

fn run(matches: &ArgMatches, typed: &Typed) -> u8 {
    let deadline = Instant::now() + LIMIT;
    let format = log_format(&Logging::of(typed));
    let as_json = matches.get_flag("json");

    let (loading, loaded) = bounded::<()>(0);
    _ = spawn("watchdog", move || {
        if loaded.recv_deadline(deadline) == Err(RecvTimeoutError::Timeout) {
            let problem = "a file that the settings name can't be read in time: check for a pipe \
                           that nothing writes to, or a mount that hangs";
            telemetry::exit_after(BAD_USAGE, || telemetry::report(format, Level::Error, problem));
        }
    });
    let mut http = None;
    let resolution =
        setup::begin(typed, Needs::TopicsAndGroup, ClientWarnings::OnlyIfVerbose, |config| {
            let made = Client::new(&config.destination, false).map(|client| http = Some(client));
            made.err().into_iter().chain(rehearse(config.clone()).err()).collect()
        });

    let (probes, status) = match resolution.config.zip(http) {
        None if !as_json => return BAD_USAGE,
        None => {
            let refusal = |text| Probe::new(SETTINGS, Outcome::fail(text));
            (resolution.findings.refusals.iter().map(refusal).collect(), BAD_USAGE)
        }
        Some((config, http)) => {
            let mut probes = vec![Probe::new(SETTINGS, validity(&resolution.findings.warnings))];
            if !matches.get_flag("offline") {
                probes.extend(probe(&config, http, deadline, loading));
            }
            let status = if probes.iter().any(Probe::failed) { FATAL } else { 0 };
            (probes, status)
        }
    };
    let render = if as_json { output::json } else { output::text };
    status.max(super::output::print(&render(&resolution.effective, &probes)))
}

fn validity(warnings: &[String]) -> Outcome {
    match warnings {
        [] => Outcome::ok("valid"),
        _ => Outcome::warn(format!("valid, but {}", warnings.join("; "))),
    }
}

/// Makes each Kafka client as a start would, since only that loads certificates and finds properties
/// that conflict. They get no address, so they open no connection.
fn rehearse(mut config: Config) -> Result<(), String> {
    config.cluster.brokers.clear();
    // Left in the settings, it would have a token fetched.
    if let Some(oauth) = config.cluster.oauth.take() {
        TokenClient::new(&oauth.client, oauth.ca_file.as_deref(), LIMIT)?;
    }
    let (login, config) = (setup::login(&config)?, Arc::new(config));
    // The clients are forgotten, since nothing here may wait for a destructor.
    let consumer = Consumer::new(&config.cluster, login.access(), 1, bounded(1).0);
    mem::forget(consumer.map_err(|error| no_client("consumer", &error))?);
    let clients =
        Clients { config: Arc::new(config.cluster.clone()), access: login.access().clone() };
    mem::forget(trial_producer(&config.engine, &clients)?);
    Ok(())
}

/// Each side fills in its sheet on a thread of its own, which is left behind if it hangs.
fn probe(config: &Config, http: Client, deadline: Instant, loading: Sender<()>) -> Vec<Probe> {
    type Work = Box<dyn FnOnce(&Config, &Sheet) + Send>;
    let (working, finished) = bounded::<()>(0);
    let start = |name: &str, plan: Vec<String>, work: Work| {
        let sheet = Sheet::new(plan, deadline);
        let (config, theirs, working) = (config.clone(), sheet.clone(), working.clone());
        let started = spawn(name, move || {
            work(&config, &theirs);
            drop(working);
        });
        if let Err(problem) = started {
            sheet.put(name, Outcome::fail(problem));
        }
        sheet
    };
    let kafka_plan = [brokers::plan(), sources::plan(config), poison::plan(config), start::plan()];
    // The plans read credentials too. From here on the sheets keep the deadline.
    drop(loading);
    let (found, topics) = bounded(1);
    let sheets = [
        start("kafka", kafka_plan.concat(), Box::new(move |c, sheet| probe_kafka(c, sheet, found))),
        start(
            "duraton",
            duraton::plan(),
            Box::new(move |c, sheet| duraton::probe(c, &http, sheet)),
        ),
        start(
            "registry",
            registry::plan(config),
            Box::new(move |c, sheet| registry::probe(c, &topics, sheet)),
        ),
    ];
    drop(working);
    _ = finished.recv_deadline(deadline);
    sheets.iter().flat_map(Sheet::probes).collect()
}

fn probe_kafka(config: &Config, sheet: &Sheet, found: Sender<BTreeSet<String>>) {
    if let Some(client) = brokers::probe(config, sheet) {
        let topics = sources::probe(config, &client, sheet);
        _ = found.send(topics.clone());
        let is_readable = !sheet.probes().iter().any(Probe::failed);
        poison::probe(config, &client, &topics, sheet);
        if is_readable {
            start::probe(config, &client, sheet);
        }
    }
}
