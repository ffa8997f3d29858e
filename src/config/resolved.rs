//! What the settings resolve to. A [`Config`] has passed every start-up check.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use ureq::http::HeaderName;

use super::{Admin, Live, Secret, TlsFiles};
use crate::event::Shape;
use crate::rules::backoff::Backoff;
use crate::rules::verdict::StatusRules;

/// The most partitions that one process is built to hold.
pub const MAX_PARTITIONS: usize = 4_000;

#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: Cluster,
    pub source: Source,
    pub from: Start,
    /// `--from committed`: a start fails where `from` would apply.
    pub needs_commits: bool,
    pub topic_refresh: Duration,
    pub exit_at_end: bool,
    pub destination: Destination,
    pub shape: Shape,
    /// Set when the value's or the key's format is `registry`, or is `auto` and a URL is given.
    pub schema_registry: Option<SchemaRegistry>,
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
    pub admin: Option<Admin>,
    pub log_payloads: bool,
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

/// How to reach Kafka.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub brokers: Vec<String>,
    /// The user's librdkafka properties for each client, under their canonical names.
    pub consumer: BTreeMap<String, Live>,
    pub producer: BTreeMap<String, Live>,
    /// For OAUTHBEARER with client credentials. Its properties are in neither map.
    pub oauth: Option<KafkaOAuth>,
}

#[derive(Clone, Debug)]
pub struct KafkaOAuth {
    pub client: OAuth,
    /// SASL extensions, sent to the broker with each token.
    pub extensions: Vec<(String, String)>,
    /// Authorities to trust for the token server, besides the system's.
    pub ca_file: Option<PathBuf>,
}

/// OAuth2 client credentials.
#[derive(Clone, Debug)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: Live,
    pub client_secret: Live,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// More fields for the body of the token request.
    pub params: Vec<(String, Secret)>,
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

/// How to reach Duraton, and how to read its answers.
#[derive(Clone, Debug)]
pub struct Destination {
    /// Its path ends in `/events`.
    pub url: Url,
    /// Every reading of this, and of a header's value, is fit for a header.
    pub api_key: Option<Live>,
    pub oauth: Option<OAuth>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub request_timeout: Duration,
    pub statuses: StatusRules,
}

/// How to reach the schema registry.
#[derive(Clone, Debug)]
pub struct SchemaRegistry {
    /// Its path does not end in a slash.
    pub url: Url,
    /// The URL's own, where that is the one to send.
    pub login: Option<RegistryLogin>,
    pub headers: Vec<(HeaderName, Live)>,
    pub tls: TlsFiles,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum RegistryLogin {
    /// `user:password`.
    Basic(Live),
    /// Every reading is fit for a header.
    Bearer(Live),
    OAuth(OAuth),
}

/// A URL, taken apart so that its secrets stay out of messages.
#[derive(Clone, Debug)]
pub struct Url {
    /// Scheme, host, port and path. Safe to print.
    pub address: String,
    /// What followed `?`, as typed.
    pub query: Option<Secret>,
    /// `user:password`, percent-decoded, for Basic authentication.
    pub login: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnPoison {
    Log,
    Produce { topic: String },
    Halt,
}
