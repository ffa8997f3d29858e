//! `check`: says whether the connector would work with these settings, and changes nothing.

mod http;
mod kafka;
mod results;

use std::mem;
use std::time::Instant;

use clap::ArgMatches;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use log::Level;

use super::arguments::{Subcommand, json, switch};
use super::output::{BAD_USAGE, FATAL, log_format, print};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Logging, Needs, Typed};
use crate::duraton::Client;
use crate::engine::buffer::Buffer;
use crate::engine::ports::Cluster as _;
use crate::engine::{no_client, trial_producer};
use crate::kafka::Clients;
use crate::login::{Login, check_oauth};
use crate::telemetry;
use crate::threads::spawn;
use results::{Outcome, Probe, Results, TIMEOUT};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "check",
    define: |command| {
        command
            .about("Test the settings, Kafka and Duraton; changes nothing")
            .args([switch("offline", "Only validate; open no connection"), json()])
    },
    takes_settings: true,
    run,
};

const SETTINGS: &str = "settings";

fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let deadline = Instant::now() + TIMEOUT;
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
            made.err().into_iter().chain(try_clients(config.clone()).err()).collect()
        });

    let (probes, status) = match resolution.config.zip(http) {
        None if !as_json => return Err(BAD_USAGE),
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
    let render = if as_json { results::json } else { results::text };
    Ok(status.max(print(&render(&resolution.effective, &probes))))
}

fn validity(warnings: &[String]) -> Outcome {
    match warnings {
        [] => Outcome::ok("valid"),
        _ => Outcome::warn(format!("valid, but {}", warnings.join("; "))),
    }
}

/// Makes each Kafka client as a start would, since only that loads certificates and finds properties
/// that conflict. They get no address, so they open no connection.
fn try_clients(mut config: Config) -> Result<(), String> {
    config.cluster.brokers.clear();
    // Left in the settings, it would have a token fetched.
    if let Some(oauth) = config.cluster.oauth.take() {
        check_oauth(&oauth)?;
    }
    let login = Login::open(&config.cluster)?;
    // The clients are forgotten, since nothing here may wait for a destructor.
    let clients = Clients::new(&config.cluster, login.access());
    let consumer = clients.consumer(&Buffer::new(config.engine.buffer_memory), bounded(1).0);
    mem::forget(consumer.map_err(|error| no_client("consumer", &error))?);
    mem::forget(trial_producer(&config.engine, &clients)?);
    Ok(())
}

/// Each server is probed on a thread of its own, which is left behind if it hangs.
fn probe(config: &Config, http: Client, deadline: Instant, loading: Sender<()>) -> Vec<Probe> {
    type Work = Box<dyn FnOnce(&Config, &Results) + Send>;
    let (found, topics) = bounded(1);
    let servers: [(_, _, Work); 3] = [
        ("kafka", kafka::plan(config), Box::new(move |c, to| kafka::probe(c, found, to))),
        ("duraton", http::duraton_plan(), Box::new(move |c, to| http::duraton(c, &http, to))),
        (
            "registry",
            http::registry_plan(config),
            Box::new(move |c, to| http::registry(c, &topics, to)),
        ),
    ];
    // The plans read credentials too. From here on the results keep the deadline.
    drop(loading);
    let (working, finished) = bounded::<()>(0);
    let all = servers.map(|(name, plan, work)| {
        let results = Results::new(plan, deadline);
        let (config, theirs, working) = (config.clone(), results.clone(), working.clone());
        let started = spawn(name, move || {
            work(&config, &theirs);
            drop(working);
        });
        if let Err(problem) = started {
            results.put(name, Outcome::fail(problem));
        }
        results
    });
    drop(working);
    _ = finished.recv_deadline(deadline);
    all.iter().flat_map(Results::probes).collect()
}
