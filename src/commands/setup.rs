//! What the subcommands that take the connector's flags begin with: the settings, the logger, and
//! the clients that they need.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clap::ArgMatches;
use crossbeam_channel::{Sender, bounded};
use log::warn;

use super::output::{log_format, report_findings};
use crate::config::{Cluster, Config, Needs, Resolution, Source, Typed, resolve};
use crate::engine::no_client;
use crate::kafka::{self, Access, Consumer, GroupMember, KafkaError};
use crate::login::{self, Login};
use crate::telemetry;
use crate::threads::spawn;

/// How long a request is retried, and how long a read may stand still.
pub(super) const KAFKA_TIMEOUT: Duration = Duration::from_secs(7);

/// What becomes of the warnings that the clients give of their own accord.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClientWarnings {
    Logged,
    /// For a command whose result says the same in its own words.
    OnlyIfVerbose,
}

/// Resolves the settings, and writes what is wrong with them to stderr. `vet` may add refusals of
/// its own. If there are none, starts the logger.
pub(super) fn begin(
    typed: &Typed,
    needs: Needs,
    client_warnings: ClientWarnings,
    vet: impl FnOnce(&Config) -> Vec<String>,
) -> Resolution {
    let mut typed = typed.clone();
    typed.needs = needs;
    let mut resolution = resolve(&typed, kafka::properties::check);
    let Resolution { config, logging, findings, .. } = &mut resolution;
    let format = log_format(logging);
    config.iter().filter_map(|it| it.engine.source.group()).for_each(telemetry::name_group);
    config.iter().for_each(|config| login::prepare_process(&config.cluster));
    findings.refusals.extend(config.as_ref().map(vet).unwrap_or_default());
    if !findings.refusals.is_empty() {
        report_findings(format, &findings.warnings, &findings.refusals, "settings_refused");
        return Resolution { config: None, ..resolution };
    }
    let verbose = logging.filter.split(',').any(|level| matches!(level, "debug" | "trace"));
    let muted = match client_warnings {
        ClientWarnings::OnlyIfVerbose if !verbose => {
            "duraton_kafka=off,duraton_kafka::commands=warn,"
        }
        _ => "",
    };
    telemetry::start_logger(format, &format!("{muted}{}", logging.filter));
    findings.warnings.iter().for_each(|text| warn!(event = "settings_warning"; "{text}"));
    resolution
}

/// What a broker is asked, to find out whether credentials work.
pub(super) fn login_probe(config: &Config) -> login::Probe {
    let topic = named_topics(config).first().map(ToString::to_string);
    login::Probe { topic, has_producer: !config.engine.poison_topics().is_empty() }
}

/// The settings with the routes that `--route` chooses.
pub(super) fn with_routes(typed: &Typed, own: &ArgMatches) -> Typed {
    let lists = own.get_many::<String>("route").into_iter().flatten();
    let mut typed = typed.clone();
    typed.chosen_routes = lists.flat_map(|it| it.split(',')).map(|it| it.trim().into()).collect();
    typed
}

/// The topics that are listed or assigned, and not those of a pattern.
pub(super) fn named_topics(config: &Config) -> Vec<&str> {
    match &config.engine.source {
        Source::Group { topics, .. } => topics.listed.iter().map(String::as_str).collect(),
        Source::Assign(topics) => topics.keys().map(String::as_str).collect(),
    }
}

/// A client that joins no group, with its queue served. It lasts as long as the process, so that
/// nothing waits for its destructor, which a silent broker can block.
pub(super) fn kafka_client(config: &Config) -> Result<Arc<Consumer>, String> {
    served(config, Consumer::outsider)
}

type Make = fn(&Cluster, &Arc<Access>, Sender<()>) -> Result<Consumer, KafkaError>;

/// As [`kafka_client`], for another kind of outsider.
pub(super) fn served(config: &Config, make: Make) -> Result<Arc<Consumer>, String> {
    Ok(served_with_access(&config.cluster, make)?.0)
}

/// With its credentials, for further clients.
pub(super) fn served_with_access(
    cluster: &Cluster,
    make: Make,
) -> Result<(Arc<Consumer>, Arc<Access>), String> {
    let (wake, woken) = bounded(1);
    let login = Login::open(cluster)?;
    let access = login.access().clone();
    let client = make(cluster, &access, wake).map_err(|error| no_client("consumer", &error))?;
    let client = Arc::new(client);
    let served = client.clone();
    spawn("kafka-queue", move || {
        let _renews_tokens = login;
        loop {
            served.poll();
            _ = woken.recv_timeout(Duration::from_millis(100));
        }
    })?;
    Ok((client, access))
}

/// A broker that has just started, or a leader that has just moved, recovers in a moment.
pub(super) fn retry<T>(ask: impl Fn() -> Result<T, KafkaError>) -> Result<T, KafkaError> {
    let deadline = Instant::now() + KAFKA_TIMEOUT;
    loop {
        match ask() {
            Err(error) if !error.is_lasting() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(200));
            }
            answer => return answer,
        }
    }
}

/// As [`retry`], with the error in words, where `doing` follows "cannot".
pub(super) fn ask<T>(
    doing: &str,
    question: impl Fn() -> Result<T, KafkaError>,
) -> Result<T, String> {
    retry(question).map_err(|error| format!("cannot {doing}: {}", error.explained()))
}
