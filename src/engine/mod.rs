//! The engine: a coordinator, a thread per partition, and one committer.
//!
//! It reaches the world only through `ports` and `runtime`, so the simulation runs this very code.
//! `docs/architecture.md` shows how the threads talk.

mod attempt;
pub mod buffer;
pub mod checkpoint;
mod committer;
mod control;
mod coordinator;
mod dedupes;
mod handle;
pub mod lag;
mod lag_monitor;
mod ledger;
mod limits;
mod metadata;
mod monitor;
pub mod order_reader;
pub mod orders;
pub mod owner_status;
mod partition;
mod poison;
pub mod ports;
mod replay;
mod report;
mod routing;
mod senders;
mod settings;
mod shared;
mod starts;
mod startup;
pub mod state;
mod status;
mod stopping;
mod workers;

pub use coordinator::run;
pub use handle::Link;
pub use metadata::Survey;
pub use monitor::Monitor;
pub use poison::trial_producer;
pub use replay::{Replay, Replayed};
pub use report::no_client;
pub use settings::{
    DEFAULT_ROUTE, MAX_PARTITIONS, NO_GROUP, OnPoison, Pattern, RouteSettings, Settings, Source,
    Speed, Start, Stretch, Subscription, control_topic_of,
};
pub use starts::{History, StartPlan, Stored, starting_positions};
pub use startup::assigns_too_many;
pub use stopping::{Exit, Watchdog, discard};
