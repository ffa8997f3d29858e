//! The engine: a coordinator, a thread per partition, and one committer.
//!
//! It reaches the world only through `ports` and `runtime`, so the simulation runs this very code.
//! `docs/architecture.md` shows how the threads talk.

pub mod checkpoint;
mod committer;
mod connectivity;
mod coordinator;
mod dedupes;
mod handle;
mod history;
pub mod identity;
mod lag_monitor;
mod ledger;
pub mod limits;
mod lookup;
mod monitor;
mod partition;
mod poison;
pub mod ports;
mod progress;
mod recommit;
pub mod record_log;
mod refusals;
mod report;
pub mod retention;
mod senders;
mod settings;
mod shared;
mod starts;
mod startup;
pub mod state;
mod stopping;
mod topics;
mod transactors;
mod watchdog;
mod workers;

use std::sync::Arc;
use std::time::Instant;

use crate::runtime::{self, lock, spawn};
use coordinator::{Coordinator, Predecessor};
pub use history::{History, Stored};
pub use monitor::Monitor;
pub use poison::trial_producer;
use ports::Ports;
pub use report::no_client;
pub use settings::*;
use starts::Seeds;
pub use starts::{StartPlan, starting_positions};
use state::Totals;
use stopping::Ending;
pub use stopping::Exit;
pub use topics::Survey;
pub use watchdog::Watchdog;

/// What outlives one Kafka client.
struct Run {
    settings: Arc<Settings>,
    ports: Ports,
    monitor: Arc<Monitor>,
    watchdog: Watchdog,
    /// When a start with `exitAtEnd` must have reached its topics.
    give_up_at: Option<Instant>,
    predecessor: Predecessor,
    survey: Survey,
    seeds: Seeds,
    history: History,
    totals: Totals,
}

/// Runs with the monitor's settings until a signal, a halt, a fatal error or the end.
pub fn run(monitor: Arc<Monitor>, ports: Ports, watchdog: Watchdog) -> Exit {
    let (settings, started) = (monitor.settings.clone(), runtime::now());
    let mut run = Run {
        give_up_at: settings.exit_at_end.then(|| started + startup::START_TIMEOUT),
        settings,
        ports,
        monitor,
        watchdog,
        predecessor: Predecessor::None,
        survey: Survey::default(),
        seeds: Seeds::default(),
        history: History::default(),
        totals: Totals::default(),
    };
    let exit = startup::reach_cluster(&mut run).err().unwrap_or_else(|| {
        loop {
            if let Ending::Exit(exit) = Coordinator::run(&mut run) {
                break exit;
            }
        }
    });
    report::summary(run.totals, runtime::since(started), exit);
    exit
}

/// Destroying a Kafka client can wait on a silent broker, so it gets a thread of its own.
pub fn discard(clients: impl Send + 'static) {
    _ = spawn("discard", move || drop(clients));
}
