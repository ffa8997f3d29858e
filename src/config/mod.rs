//! The settings: each defined once, gathered as [`Typed`] text, then resolved into a [`Config`].

pub mod catalogue;
pub mod client_file;
mod cluster;
mod credentials;
mod endpoints;
mod engine;
mod file;
mod forwarding;
mod login;
mod property;
mod reader;
mod routes;
mod secrets;
mod setting;
pub mod settings;
mod shape;
mod typed;
mod values;
mod yaml;

use crate::engine::control_topic_of;
pub use crate::engine::{
    MAX_PARTITIONS, NO_GROUP, OnPoison, Pattern, Source, Speed, Start, Subscription,
};
pub use catalogue::{FORCED_CONSUMER, FORCED_PRODUCER};
pub use cluster::{Cluster, Properties, PropertyCheck, Snapshot};
pub use credentials::{Identity, OAuth, Pair, PemFile, TlsFiles, crypto_provider, header_text};
pub use endpoints::{Admin, Destination, RegistryLogin, Remote, SchemaRegistry};
pub use forwarding::Forwarding;
pub use login::{AwsKeys, AwsRole, Iam, KINIT, KafkaOAuth, Kerberos, aws_region};
pub use reader::{Effective, Findings, nearest};
pub use routes::Route;
pub use secrets::{Live, Secret, decode_text, java_properties, read_text, refuse_further_pipes};
pub use setting::{Kind, Secrecy, Setting, Subject};
pub use typed::{ConfigFile, Needs, Typed, Written};
pub use values::{Address, TIME_FORMS, Url, bare_host, is_loopback, time, url};

use std::ffi::OsStr;

use self::reader::{Reader, effective, quoted};
use self::settings::*;
use self::values::Parsed;
use crate::engine::Settings;

/// Settings that have passed every start-up check.
#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: Cluster,
    pub engine: Settings,
    /// In the order of the engine's.
    pub routes: Vec<Route>,
    pub admin: Option<Admin>,
    pub files: Vec<ConfigFile>,
    pub written: Written,
}

impl Config {
    pub fn route(&self, topic: &str) -> Option<&Route> {
        self.routes.get(self.engine.route_index(topic)?)
    }
}

pub struct Resolution {
    /// `None` when there are refusals.
    pub config: Option<Config>,
    pub logging: Logging,
    pub findings: Findings,
    pub effective: Vec<Effective>,
}

/// Turns what was typed into a [`Config`], or into every reason why it can't be one.
pub fn resolve(typed: &Typed, check: PropertyCheck) -> Resolution {
    let mut typed = typed.clone();
    let mut findings = match file::load(&mut typed) {
        Ok(findings) => findings,
        // All that the file would have set is missing, and to list that would bury the cause.
        Err(refusal) => {
            let findings = Findings { refusals: vec![refusal], warnings: Vec::new() };
            let logging = Logging::of(&typed);
            return Resolution { config: None, logging, findings, effective: Vec::new() };
        }
    };
    if typed.needs == Needs::Group {
        typed.keep_kafka_only();
    }
    findings.refusals.extend(typed.expand());
    client_file::load(&mut typed, &mut findings);
    let mut reader = Reader::new(&typed, findings);
    let mut effective = effective(&typed);
    let (config, logging) = (config(&mut reader, check, &mut effective), logging(&mut reader));
    let findings = reader.findings;
    let config = config.filter(|_| findings.refusals.is_empty());
    Resolution { config, logging, findings, effective }
}

fn config(
    reader: &mut Reader,
    check: PropertyCheck,
    effective: &mut Vec<Effective>,
) -> Option<Config> {
    // No `?` until everything is read, or the first problem would hide the rest.
    let brokers = reader.many(&BROKERS, values::broker);
    let ([consumer, producer], logins) = cluster::properties(reader, &brokers, check);
    let mut routes = routes::resolve(reader);
    effective.append(&mut routes.effective);
    let source = engine::source(reader, routes.topics);
    let from = engine::start(reader);
    let topic_refresh = reader.one(&TOPIC_REFRESH, values::duration);
    let exit_at_end = reader.switch(&EXIT_AT_END);
    let backoff = engine::backoff(reader);
    let commit_interval = reader.one(&COMMIT_INTERVAL, values::duration);
    let commit_records = reader.one(&COMMIT_RECORDS, values::count);
    let shutdown_timeout = reader.one(&SHUTDOWN_TIMEOUT, values::duration);
    let buffer_memory = reader.one(&BUFFER_MEMORY, values::size);
    let admin = endpoints::admin(reader);
    let log_payloads = reader.switch(&LOG_PAYLOADS);
    let control_topic = reader.one(&CONTROL_TOPIC, values::topic);
    let (routes, source) = (routes.chosen?, source?);
    let control_topic =
        source.group().map(|it| control_topic.unwrap_or_else(|| control_topic_of(it)));
    let engine = Settings {
        source,
        routes: routes.iter().map(|route| route.engine.clone()).collect(),
        from: from?.unwrap_or(Start::Earliest),
        needs_commits: from?.is_none(),
        topic_refresh: topic_refresh?,
        exit_at_end,
        backoff: backoff?,
        commit_interval: commit_interval?,
        commit_records: commit_records?,
        shutdown_timeout: shutdown_timeout?,
        buffer_memory: buffer_memory?,
        control_topic,
        backfill: None,
        log_payloads,
        brokers: brokers.clone(),
    };
    let group = engine.source.group().map(str::to_owned);
    let Settings { backoff, topic_refresh, .. } = engine;
    let login::Logins { oauth, iam, kerberos } = logins;
    let cluster = Cluster {
        brokers,
        consumer,
        producer,
        oauth,
        iam,
        kerberos,
        group,
        backoff,
        topic_refresh,
    };
    let (files, written) = (reader.typed.files.clone(), reader.typed.written());
    Some(Config { cluster, engine, routes, admin, files, written })
}

/// Always usable, even beside refusals, since those have to be written in some form too.
#[derive(Clone, Debug)]
pub struct Logging {
    pub json: bool,
    /// Valid directives, in the syntax of `RUST_LOG`.
    pub filter: String,
}

impl Logging {
    /// For when the other settings are not wanted.
    pub fn of(typed: &Typed) -> Self {
        logging(&mut Reader::new(typed, Findings::default()))
    }
}

fn logging(reader: &mut Reader) -> Logging {
    let json = reader.choice(&LOG_FORMAT, &[false, true]).unwrap_or(false);
    let verbosity: usize = reader.many(&VERBOSE, verbosity).into_iter().sum();
    let quiet = reader.switch(&QUIET);
    if quiet && verbosity > 0 && reader.layer(&QUIET) == reader.layer(&VERBOSE) {
        reader.refuse(format!("{VERBOSE} and {QUIET} contradict each other; keep one"));
    }
    let filter = match verbosity {
        0 if quiet => "warn".into(),
        0 => from_rust_log(reader),
        _ if quiet && reader.layer(&QUIET) > reader.layer(&VERBOSE) => "warn".into(),
        1 => "debug".into(),
        _ => "trace".into(),
    };
    Logging { json, filter }
}

fn verbosity(text: &str) -> Parsed<usize> {
    let times = text.parse::<u8>().map(usize::from);
    times.or_else(|_| values::switch(text).map(usize::from)).map_err(|_| "use 0, 1 or 2".into())
}

/// `RUST_LOG` is often set for another program, so it adds to our default, and a bad one is no
/// reason not to start.
fn from_rust_log(reader: &mut Reader) -> String {
    let set = reader.typed.variables.get(OsStr::new("RUST_LOG")).filter(|text| !text.is_empty());
    let Some(text) = set.map(|text| text.to_string_lossy()) else { return "info".into() };
    let filter = format!("info,{text}");
    if env_filter::Builder::new().try_parse(&filter).is_ok() {
        return filter;
    }
    reader.warn(format!(
        "the variable RUST_LOG is {}, which is ignored; use a level such as debug, or MODULE=LEVEL",
        quoted(&text)
    ));
    "info".into()
}
