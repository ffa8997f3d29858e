//! `run`: gives the engine its real ports and starts it, or says why not.

use std::io::ErrorKind::Interrupted;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use log::warn;

use super::arguments::Subcommand;
use super::output::{BAD_USAGE, bad_usage};
use super::reloader::{Reloader, Running};
use super::setup::{self, ClientWarnings};
use crate::admin::{self, Notifier, Reload};
use crate::config::{Config, Needs, Typed};
use crate::engine::ports::PoisonLog;
use crate::engine::{self, Exit, Monitor, Watchdog};
use crate::ffi::{exit, hangups, trim_heap};
use crate::{runtime, telemetry};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "run",
    define: |command| command.about("Run the connector (the default)"),
    takes_settings: true,
    run: |_, typed| {
        let resolution =
            setup::begin(typed, Needs::TopicsAndGroup, ClientWarnings::Logged, |_| Vec::new());
        let config = resolution.config.ok_or(BAD_USAGE)?;
        let typed = Some(typed).filter(|typed| typed.has_config_file());
        run_until(config, typed, signals(), telemetry::write_unfiltered)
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
            exit(Exit::Fatal.code());
        }
        _ = tell.try_send(());
    });
    if let Err(error) = handler {
        warn!(event = "settings_warning"; "cannot handle signals, so one will end the process without a last commit: {error}");
    }
    told
}

/// With `typed`, from which the settings came, they can be reloaded. After an error nothing has been
/// consumed.
pub(super) fn run_until(
    config: Config,
    typed: Option<&Typed>,
    stop: Receiver<()>,
    poison_log: PoisonLog,
) -> Result<Exit, String> {
    let hangups = typed.map(|_| hangups()).transpose();
    let hangups = hangups.map_err(|error| format!("cannot handle SIGHUP: {error}"))?;
    let watchdog = Watchdog::start(stop, config.engine.shutdown_timeout)?;
    let (settings, admin) = (config.engine.clone(), config.admin.clone());
    let running = Running::start(config)?;
    let monitor = Monitor::new(settings, running.ports(poison_log));
    let reloader = Arc::new(Reloader::new(running, typed, monitor.clone(), poison_log));
    let mut reload = typed.map(|_| reloader.clone() as Arc<dyn Reload>);
    let notifier = Notifier::start(&monitor);
    if let Some((notifier, reload)) = notifier.as_ref().zip(reload.as_mut()) {
        *reload = notifier.announce(reload.clone());
        admin::serve_reloads(reload.clone());
    }
    let listener = admin.map(|admin| admin::listen(&admin, monitor.clone(), reload.clone()));
    let (_listener, (_trimming, wanted)) = (listener.transpose()?, bounded(0));
    if let Some((mut hangups, reload)) = hangups.zip(reload) {
        runtime::spawn("reload", move || {
            // Signals that came during a reload make one more.
            while hangups
                .read(&mut [0; 4096])
                .map_or_else(|it| it.kind() == Interrupted, |count| count > 0)
            {
                _ = reload.reload();
            }
        })?;
    }
    runtime::spawn("heap", move || {
        while runtime::stays_open(&wanted, TRIM_INTERVAL) {
            trim_heap();
        }
    })?;
    let exit = engine::run(monitor, watchdog);
    notifier.inspect(|notifier| notifier.finish());
    Ok(exit)
}
