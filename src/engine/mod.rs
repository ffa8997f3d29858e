//! The engine: a coordinator, a thread per partition, and one committer.
//!
//! It reaches the world only through `ports` and `runtime`, so the simulation runs this very code.
//! `docs/architecture.md` shows how the threads talk.

mod attempt;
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
pub mod ports;
mod report;
mod senders;
mod settings;
mod slot;
mod starts;
mod startup;
mod topics;
mod transactors;
mod watchdog;

use std::sync::Arc;
use std::time::Instant;

use crate::rules::ending::Ending;
pub use crate::rules::ending::Exit;
use crate::rules::partition::Totals;
use crate::runtime::{self, lock, spawn};
use coordinator::{Coordinator, Predecessor};
pub use copier::trial_producer;
pub use history::{History, Stored};
pub use monitor::Monitor;
use ports::Ports;
pub use report::no_client;
pub use settings::*;
use starts::Seeds;
pub use starts::{StartPlan, starting_positions};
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
        give_up_at: settings.exit_at_end.then(|| started + startup::PATIENCE),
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
