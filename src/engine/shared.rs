//! What the threads of one Kafka client share, and what they tell the coordinator.

use std::sync::Arc;

use crossbeam_channel::Sender;

use super::committer::Committer;
use super::history::Stored;
use super::limits::Limits;
use super::monitor::Monitor;
use super::poison::PoisonWriter;
use super::ports::{Consumer, Ports};
use super::settings::Settings;
use super::topics::Survey;
use crate::record::Partition;

/// What every partition's thread needs.
pub struct Shared {
    pub settings: Arc<Settings>,
    pub consumer: Arc<dyn Consumer>,
    pub ports: Ports,
    pub poison: Option<PoisonWriter>,
    pub committer: Committer,
    pub limits: Limits,
    pub monitor: Arc<Monitor>,
    pub events: Sender<Event>,
    /// Asks for the topics to be looked at now.
    pub survey: Sender<()>,
}

pub enum Event {
    Signal,
    /// Time has passed, or the Kafka client has something to say.
    Tick,
    Halted,
    Surveyed(Survey),
    Found(Found),
    /// Chosen partitions have had no owner for longer than a handover takes.
    Unowned(String),
    /// Whether the partitions that were not ours after `changes` assignment changes are seen to.
    OthersChecked {
        changes: u64,
        done: bool,
    },
}

/// What the coordinator needs to answer an assignment.
pub struct Found {
    pub partitions: Vec<Partition>,
    pub stored: Stored,
    /// Some of the partitions may be another member's by now.
    pub overtaken: bool,
}
