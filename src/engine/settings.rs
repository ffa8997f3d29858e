//! The settings that the engine acts on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use regex::Regex;
use ring::digest::{SHA256, digest};

use super::checkpoint::LogIdentity;
use crate::backoff::Backoff;
use crate::record::{Partition, Position, is_plain_char};

/// The most partitions that one process is built to hold.
pub const MAX_PARTITIONS: usize = 4_000;

/// How long a start with `exitAtEnd` may take to reach its topics.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

/// What status and metrics call the one route of a config that lists none.
pub const DEFAULT_ROUTE: &str = "default";

#[derive(Clone, Debug)]
pub struct Settings {
    /// That of all routes together.
    pub source: Source,
    /// There is at least one, and no topic is in two.
    pub routes: Vec<RouteSettings>,
    pub from: Start,
    /// `--from committed`: a start fails where `from` would apply.
    pub needs_commits: bool,
    pub topic_refresh: Duration,
    pub exit_at_end: bool,
    /// For commits, and for questions to the cluster.
    pub backoff: Backoff,
    pub commit_interval: Duration,
    pub commit_records: u64,
    pub shutdown_timeout: Duration,
    pub buffer_memory: usize,
    /// Where the group's orders are. `None` with no group.
    pub control_topic: Option<String>,
    /// Only with [`Source::Assign`] and `exit_at_end`, in place of `from` and the end of the log.
    pub backfill: Option<BTreeMap<Partition, Stretch>>,

    // These are only for the log.
    pub log_payloads: bool,
    pub brokers: Vec<String>,
}

/// What a backfill sends of one partition.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub range: Range<Position>,
    /// With the marks of the live group.
    pub log: Arc<LogIdentity>,
}

/// A group's control topic, unless another is set. No pattern matches a name that starts so. Stored
/// orders and ACLs depend on it, so it must never change.
pub fn control_topic_of(group: &str) -> String {
    const LONGEST: usize = 200;
    let mut name = String::from_iter(group.chars().filter(|c| is_plain_char(*c)).take(LONGEST));
    if name != group {
        let hash = digest(&SHA256, group.as_bytes());
        name.push('-');
        name.extend(hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")));
    }
    format!("__duraton-kafka-control-{name}")
}

/// How the records of some topics are delivered.
#[derive(Clone, Debug)]
pub struct RouteSettings {
    /// `None` for the one route of a config that lists none, which takes any topic.
    pub name: Option<String>,
    pub topics: Subscription,
    pub on_poison: OnPoison,
    /// Only ever set with [`OnPoison::Produce`] and a group.
    pub poison_exactly_once: bool,
    /// The refusals in a row at which [`OnPoison::Log`] holds the commit. `None` for never.
    pub hold_after: Option<u64>,
    pub max_consecutive_poison: Option<u64>,
    pub backoff: Backoff,
    pub stall_warning: Duration,
    pub speed: Speed,
    pub has_dedupe_template: bool,
    /// Only for the log.
    pub url: String,
}

impl Settings {
    /// The control topic, and the group.
    pub fn orders(&self) -> Option<(&str, &str)> {
        self.control_topic.as_deref().zip(self.source.group())
    }

    pub fn stretch(&self, partition: &Partition) -> Option<&Stretch> {
        self.backfill.as_ref()?.get(partition)
    }

    /// The place in `routes` of the one that takes this topic.
    pub fn route_index(&self, topic: &str) -> Option<usize> {
        self.routes.iter().position(|route| route.takes(topic))
    }

    pub fn route(&self, topic: &str) -> Option<&RouteSettings> {
        self.routes.get(self.route_index(topic)?)
    }

    pub fn poison_topics(&self) -> BTreeSet<&str> {
        self.routes.iter().filter_map(RouteSettings::poison_topic).collect()
    }

    pub fn uses_transactions(&self) -> bool {
        self.routes.iter().any(|route| route.poison_exactly_once)
    }

    /// The warning for a topic that the patterns of several routes match.
    pub fn overlap(&self, topic: &str) -> Option<String> {
        let matches = |route: &&RouteSettings| {
            route.topics.patterns.iter().any(|pattern| pattern.matches_alone(topic))
        };
        match &Vec::from_iter(self.routes.iter().filter(matches).map(RouteSettings::label))[..] {
            [first, others @ ..] if !others.is_empty() => Some(format!(
                "the topic {topic} matches the patterns of the routes {first} and {}, and the first \
                 takes it; to choose, list it in the others' excludeTopics",
                others.join(", ")
            )),
            _ => None,
        }
    }
}

impl RouteSettings {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_ROUTE)
    }

    pub fn takes(&self, topic: &str) -> bool {
        self.name.is_none() || self.topics.takes(topic)
    }

    pub fn poison_topic(&self) -> Option<&str> {
        match &self.on_poison {
            OnPoison::Produce { topic } => Some(topic),
            OnPoison::Log | OnPoison::Halt => None,
        }
    }
}

/// How many requests go at once, and how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// Requests in flight for one partition, from 1 to 1,024.
    pub concurrency: usize,
    /// Whether records that share a key stay in order above a concurrency of 1.
    pub by_key: bool,
    /// Requests in flight for the route, beyond each partition's first. At least 1.
    pub max_in_flight: usize,
    /// The least time between two requests of the route.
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

    /// Whether the two choose the same partitions, whatever topics there are.
    pub fn chooses_as(&self, other: &Self) -> bool {
        fn patterns(topics: &Subscription) -> BTreeSet<(&String, &BTreeSet<String>)> {
            topics.patterns.iter().map(|pattern| (&pattern.text, &pattern.excluded)).collect()
        }
        match (self, other) {
            (Self::Assign(ours), Self::Assign(theirs)) => ours == theirs,
            (Self::Group { topics: ours, .. }, Self::Group { topics: theirs, .. }) => {
                ours.listed == theirs.listed && patterns(ours) == patterns(theirs)
            }
            _ => false,
        }
    }

    pub fn takes(&self, topic: &str) -> bool {
        match self {
            Self::Group { topics, .. } => topics.takes(topic),
            Self::Assign(topics) => topics.contains_key(topic),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Subscription {
    pub listed: BTreeSet<String>,
    pub patterns: Vec<Pattern>,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the user typed it.
    pub text: String,
    /// Anchored at both ends.
    pub whole_name: Regex,
    /// Names that it does not take.
    pub excluded: BTreeSet<String>,
    /// Those of earlier routes, which keep what they match.
    pub earlier: Vec<Arc<Pattern>>,
}

impl Subscription {
    /// Whether a pattern takes this topic.
    pub fn matches(&self, topic: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(topic))
    }

    pub fn takes(&self, topic: &str) -> bool {
        self.listed.contains(topic) || self.matches(topic)
    }
}

impl Pattern {
    pub fn matches(&self, topic: &str) -> bool {
        self.matches_alone(topic) && !self.earlier.iter().any(|it| it.matches_alone(topic))
    }

    pub fn matches_alone(&self, topic: &str) -> bool {
        !topic.starts_with("__")
            && !self.excluded.contains(topic)
            && self.whole_name.is_match(topic)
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
