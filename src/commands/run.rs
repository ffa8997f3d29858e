//! `run`: gives the engine its real ports and starts it, or says why not.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use log::warn;

use super::arguments::Subcommand;
use super::output::{BAD_USAGE, bad_usage};
use super::setup::{self, ClientWarnings};
use crate::config::{Config, Needs};
use crate::duraton::{Client, Sender};
use crate::engine::ports::{Abort, Connection, Delivery, Headers, PoisonLog, Ports};
use crate::engine::{self, Exit, Monitor, Watchdog};
use crate::event::Outcome;
use crate::ffi::trim_heap;
use crate::kafka::Clients;
use crate::login::Login;
use crate::record::Record;
use crate::shaper::Shaper;
use crate::verdict::{AcceptResult, Verdict};
use crate::{admin, runtime, telemetry};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "run",
    define: |command| command.about("Run the connector (the default)"),
    takes_settings: true,
    run: |_, typed| {
        let resolution =
            setup::begin(typed, Needs::TopicsAndGroup, ClientWarnings::Logged, |_| Vec::new());
        let config = resolution.config.ok_or(BAD_USAGE)?;
        run_until(&config, signals(), telemetry::write_unfiltered)
            .map(Exit::code)
            .map_err(bad_usage)
    },
};

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Gets a message at the first SIGTERM, SIGINT or SIGHUP. The second ends the process at once.
pub(super) fn signals() -> Receiver<()> {
    let (tell, told) = bounded(1);
    let mut seen = false;
    let handler = ctrlc::set_handler(move || {
        if std::mem::replace(&mut seen, true) {
            process::exit(Exit::Fatal.code().into());
        }
        _ = tell.try_send(());
    });
    if let Err(error) = handler {
        warn!("cannot handle signals, so one will end the process without a last commit: {error}");
    }
    told
}

/// After an error nothing has been consumed.
pub(super) fn run_until(
    config: &Config,
    stop: Receiver<()>,
    poison_log: PoisonLog,
) -> Result<Exit, String> {
    let watchdog = Watchdog::start(stop, config.engine.shutdown_timeout)?;
    let delivery = Arc::new(Duraton::new(config)?);
    let (login, settings) = (Login::open(&config.cluster)?, config.engine.clone());
    let cluster = Arc::new(Clients::new(&config.cluster, login.access()));
    engine::discard(engine::trial_producer(&settings, &*cluster)?);
    setup::watch_files(&login, config)?;
    let monitor = Monitor::new(settings);
    let listener = config.admin.as_ref().map(|admin| admin::listen(admin, monitor.clone()));
    let (_listener, (_trimming, wanted)) = (listener.transpose()?, bounded(0));
    runtime::spawn("heap", move || {
        while runtime::stays_open(&wanted, TRIM_INTERVAL) {
            trim_heap();
        }
    })?;
    let ports = Ports { cluster, delivery, poison_log };
    Ok(engine::run(monitor, ports, watchdog))
}

/// The engine's delivery port.
pub(super) struct Duraton {
    http: Client,
    shaper: Shaper,
}

impl Duraton {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let http = Client::new(&config.destination, config.engine.log_payloads)?;
        Ok(Self { http, shaper: setup::shaper(config)? })
    }
}

impl Delivery for Duraton {
    fn event(&self, record: &Record, headers: &dyn Headers) -> Outcome {
        self.shaper.event(record, &|| headers.to_vec())
    }

    fn connection(&self) -> Box<dyn Connection> {
        Box::new(self.http.sender())
    }
}

impl Connection for Sender {
    fn send(&mut self, body: &[u8]) -> Verdict {
        self.send(body)
    }

    fn last_status(&self) -> Option<u16> {
        self.last_status()
    }

    fn last_result(&self) -> AcceptResult {
        self.last_result()
    }

    fn abort_handle(&self) -> Abort {
        let handle = self.abort_handle();
        Box::new(move || handle.abort())
    }
}
