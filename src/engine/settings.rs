//! The settings that the engine acts on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;

use crate::backoff::Backoff;

/// The most partitions that one process is built to hold.
pub const MAX_PARTITIONS: usize = 4_000;

/// How long a start with `exitAtEnd` may take to reach its topics.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Settings {
    pub source: Source,
    pub from: Start,
    /// `--from committed`: a start fails where `from` would apply.
    pub needs_commits: bool,
    pub topic_refresh: Duration,
    pub exit_at_end: bool,
    pub on_poison: OnPoison,
    /// Only ever set with [`OnPoison::Produce`] and a group.
    pub poison_exactly_once: bool,
    /// The refusals in a row at which [`OnPoison::Log`] holds the commit. `None` for never.
    pub hold_after: Option<u64>,
    pub max_consecutive_poison: Option<u64>,
    pub backoff: Backoff,
    pub stall_warning: Duration,
    pub commit_interval: Duration,
    pub commit_records: u64,
    pub shutdown_timeout: Duration,
    pub speed: Speed,
    pub buffer_memory: usize,
    pub has_dedupe_template: bool,

    // These are only for the log.
    pub log_payloads: bool,
    pub brokers: Vec<String>,
    pub url: String,
}

/// How many requests go at once, and how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// Requests in flight for one partition, from 1 to 1,024.
    pub concurrency: usize,
    /// Whether records that share a key stay in order above a concurrency of 1.
    pub by_key: bool,
    /// Requests in flight for the process, beyond each partition's first. At least 1.
    pub max_in_flight: usize,
    /// The least time between two requests of the process.
    pub request_gap: Option<Duration>,
}

/// Which partitions are read.
#[derive(Clone, Debug)]
pub enum Source {
    Group {
        group: String,
        topics: Subscription,
    },
    /// Topic to partitions, where an empty set means all of them. No group, and no commits.
    Assign(BTreeMap<String, BTreeSet<i32>>),
}

/// librdkafka assigns nothing without a group id. This one stands for none, and is never joined.
pub const NO_GROUP: &str = "duraton-kafka-assign";

impl Source {
    /// `None` under `--assign`, and for a command that needs no group and was given none.
    pub fn group(&self) -> Option<&str> {
        match self {
            Self::Group { group, .. } if group != NO_GROUP => Some(group),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub listed: BTreeSet<String>,
    pub pattern: Option<Pattern>,
    /// Names that the pattern does not take.
    pub excluded: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the user typed it.
    pub text: String,
    /// Anchored at both ends.
    pub whole_name: Regex,
}

impl Subscription {
    /// Whether the pattern takes this topic.
    pub fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| {
            !topic.starts_with("__")
                && !self.excluded.contains(topic)
                && pattern.whole_name.is_match(topic)
        })
    }
}

/// Where reading begins when nothing is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Epoch milliseconds, not negative.
    Time(i64),
    /// Only with [`Source::Assign`].
    Offset(i64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnPoison {
    Log,
    Produce { topic: String },
    Halt,
}
