//! `check`: says whether the connector would work with these settings, and changes nothing.

mod http;
mod kafka;
mod results;

use std::mem;
use std::time::Instant;

use clap::ArgMatches;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use log::Level;

use super::arguments::{Subcommand, json, route, switch};
use super::deliveries::about;
use super::output::{BAD_USAGE, FATAL, log_format, print};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Logging, Needs, Route, Typed};
use crate::duraton::Client;
use crate::engine::buffer::Buffer;
use crate::engine::ports::Cluster as _;
use crate::engine::{no_client, trial_producer};
use crate::kafka::Clients;
use crate::login;
use crate::telemetry;
use crate::threads::spawn;
use results::{Outcome, Probe, Results, TIMEOUT};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "check",
    define: |command| {
        command.about("Test the settings, Kafka and Duraton; changes nothing").args([
            switch("offline", "Only validate; open no connection"),
            route(),
            json(),
        ])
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
            telemetry::exit_after(BAD_USAGE, || {
                telemetry::report(format, Level::Error, "settings_refused", problem)
            });
        }
    });
    let (mut http, typed) = (None, &setup::with_routes(typed, matches));
    let resolution =
        setup::begin(typed, Needs::TopicsAndGroup, ClientWarnings::OnlyIfVerbose, |config| {
            let made = duraton_clients(config).map(|clients| http = Some(clients));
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
    let access = login::offline(&config.cluster)?;
    // The clients are forgotten, since nothing here may wait for a destructor.
    let clients = Clients::new(&config.cluster, &access);
    let consumer = clients.consumer(&Buffer::new(config.engine.buffer_memory), bounded(1).0);
    mem::forget(consumer.map_err(|error| no_client("consumer", &error))?);
    mem::forget(trial_producer(&config.engine, &clients)?);
    Ok(())
}

/// The routes that `same` takes for alike, together.
fn grouped(config: &Config, same: fn(&Route, &Route) -> bool) -> Vec<Vec<Route>> {
    let mut groups: Vec<Vec<Route>> = Vec::new();
    for route in &config.routes {
        match groups.iter_mut().find(|group| same(&group[0], route)) {
            Some(group) => group.push(route.clone()),
            None => groups.push(vec![route.clone()]),
        }
    }
    groups
}

/// One for each destination, with the routes that go there.
fn duraton_clients(config: &Config) -> Result<Vec<(Vec<Route>, Client)>, String> {
    let with_client = |routes: Vec<Route>| {
        let client = Client::new(&routes[0].destination, false).map_err(about(&routes[0]))?;
        Ok((routes, client))
    };
    grouped(config, Route::has_destination_of).into_iter().map(with_client).collect()
}

/// What follows the names of the probes that are about these routes alone.
fn scope(routes: &[Route]) -> String {
    match &Vec::from_iter(routes.iter().filter_map(|route| route.engine.name.as_deref()))[..] {
        [] => String::new(),
        [first, _, _, _, ..] => format!(" ({first} and {} more)", routes.len() - 1),
        names => format!(" ({})", names.join(", ")),
    }
}

/// Each server is probed on a thread of its own, which is left behind if it hangs.
fn probe(
    config: &Config,
    http: Vec<(Vec<Route>, Client)>,
    deadline: Instant,
    loading: Sender<()>,
) -> Vec<Probe> {
    type Work = Box<dyn FnOnce(&Results) + Send>;
    let mut registries = grouped(config, Route::has_registry_of);
    registries.retain(|routes| routes[0].schema_registry.is_some());
    let (found, topics): (Vec<_>, Vec<_>) = registries.iter().map(|_| bounded(1)).unzip();
    let own = config.clone();
    let mut servers: Vec<(_, _, _, Work)> = vec![(
        "kafka",
        String::new(),
        kafka::plan(config),
        Box::new(move |to| kafka::probe(&own, found, to)),
    )];
    for (routes, client) in http {
        let (scope, plan) = (scope(&routes), http::duraton_plan());
        servers.push((
            "duraton",
            scope,
            plan,
            Box::new(move |to| http::duraton(&routes[0], &client, to)),
        ));
    }
    for (routes, topics) in registries.into_iter().zip(topics) {
        let (scope, own) = (scope(&routes), config.clone());
        let work = Box::new(move |to: &Results| http::registry(&own, &routes, &topics, to));
        servers.push(("registry", scope, http::registry_plan(), work));
    }
    // The plans read credentials too. From here on the results keep the deadline.
    drop(loading);
    let (working, finished) = bounded::<()>(0);
    let all = Vec::from_iter(servers.into_iter().map(|(name, scope, plan, work)| {
        let results = Results::new(plan, deadline);
        let (theirs, working) = (results.clone(), working.clone());
        let started = spawn(name, move || {
            work(&theirs);
            drop(working);
        });
        if let Err(problem) = started {
            results.put(name, Outcome::fail(problem));
        }
        (scope, results)
    }));
    drop(working);
    _ = finished.recv_deadline(deadline);
    let probes = all.iter().flat_map(|(scope, results)| {
        results.probes().into_iter().map(move |probe| Probe { name: probe.name + scope, ..probe })
    });
    probes.collect()
}
