//! The running connector: a coordinator, a thread per partition, and one committer.
//!
//! The threads carry out what `rules` decides. `docs/architecture.md` shows how they talk.

mod attempt;
mod cleanup_policy;
mod committer;
mod connectivity;
mod coordinator;
mod copier;
mod crew;
mod gauge;
mod history;
mod limits;
mod lookup;
mod monitor;
mod partition;
mod pulse;
mod report;
mod senders;
mod slot;
mod starts;
mod startup;
mod stopping;
mod topics;
mod transactors;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use log::error;

use crate::admin;
use crate::config::Config;
use crate::duraton::Client;
use crate::heap::trim_heap;
use crate::login::{self, Login};
use crate::rules::ending::Ending;
pub use crate::rules::ending::Exit;
use crate::rules::partition::Totals;
use crate::shaper::Shaper;
use crate::threads::{lock, spawn};
use coordinator::{Coordinator, Predecessor};
pub use copier::trial_producer;
pub use history::{History, Stored};
pub use monitor::Monitor;
pub use report::no_client;
use starts::Seeds;
pub use starts::{StartPlan, starting_positions};
pub use stopping::{Stop, signals};
pub use topics::Survey;

/// What outlives one Kafka client.
struct Run {
    config: Arc<Config>,
    http: Client,
    shaper: Arc<Shaper>,
    login: Login,
    monitor: Arc<Monitor>,
    _listener: Option<admin::Listener>,
    _trimming: Sender<()>,
    stop: Stop,
    started: Instant,
    /// When a start with `exitAtEnd` must have reached its topics.
    give_up_at: Option<Instant>,
    predecessor: Predecessor,
    survey: Survey,
    seeds: Seeds,
    history: History,
    totals: Totals,
}

/// Runs until a signal, a halt, a fatal error or the end.
pub fn run(config: Config) -> Exit {
    run_until(config, signals())
}

/// Like [`run`], with a message on `stop` in place of a signal.
pub fn run_until(config: Config, stop: Receiver<()>) -> Exit {
    let mut run = match prepare(config, stop) {
        Ok(run) => run,
        Err(problem) => {
            error!("{problem}");
            return Exit::BadConfig;
        }
    };
    let exit = startup::reach_cluster(&mut run).err().unwrap_or_else(|| {
        loop {
            if let Ending::Exit(exit) = Coordinator::run(&mut run) {
                break exit;
            }
        }
    });
    report::summary(run.totals, run.started.elapsed(), exit);
    exit
}

fn prepare(config: Config, stop: Receiver<()>) -> Result<Run, String> {
    let started = Instant::now();
    let stop = Stop::watch(stop, config.shutdown_timeout)?;
    let http = Client::new(&config.destination, config.log_payloads)?;
    let shaper = Arc::new(Shaper::new(&config)?);
    let (login, config) = (login::open(&config)?, Arc::new(config));
    discard(trial_producer(&config, login.access())?);
    login.watch_files(config.clone())?;
    let monitor = Monitor::new(config.clone());
    let listener = config.admin.as_ref().map(|admin| admin::listen(admin, monitor.clone()));
    Ok(Run {
        monitor,
        _listener: listener.transpose()?,
        _trimming: trim_heap_at_intervals()?,
        give_up_at: config.exit_at_end.then(|| started + startup::PATIENCE),
        predecessor: Predecessor::None,
        config,
        http,
        shaper,
        login,
        stop,
        started,
        survey: Survey::default(),
        seeds: Seeds::default(),
        history: History::default(),
        totals: Totals::default(),
    })
}

/// Goes on until the result is dropped.
fn trim_heap_at_intervals() -> Result<Sender<()>, String> {
    let (trimming, wanted) = bounded(0);
    spawn("heap", move || {
        while wanted.recv_timeout(Duration::from_secs(10)) == Err(RecvTimeoutError::Timeout) {
            trim_heap();
        }
    })?;
    Ok(trimming)
}

/// Destroying a Kafka client can wait on a silent broker, so it gets a thread of its own.
fn discard(clients: impl Send + 'static) {
    _ = spawn("discard", move || drop(clients));
}
