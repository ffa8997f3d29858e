//! What `/status` and `status --json` give. The names and their meanings are a released format.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub partitions: Vec<PartitionStatus>,
    /// Whether any broker answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
    /// The listed topics that are absent or unreadable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_topics: Option<Vec<String>>,
    /// Why the last reload was refused, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload_error: Option<String>,
    /// Why the group's orders can't be read, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orders_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub route: String,
    pub state: State,
    /// The oldest unsettled record, or else the next to be read.
    pub offset: Option<i64>,
    pub committed: Option<i64>,
    /// The last stable offset.
    pub end: Option<i64>,
    pub lag: Option<i64>,
    /// Offsets from `end` to the high watermark, while an open transaction stalls the partition.
    pub behind_transaction: u64,
    /// Records settled a second, lately.
    pub rate: f64,
    pub in_flight: usize,
    /// Refused records that wait for their second try.
    pub held: u64,
    /// `fetch`, `delivery`, `copy`, `commit`, `log`, `transaction` or `orders`, when it is held up.
    pub waiting_for: Option<String>,
    /// How long it has been held up. 0 when it is well, or paused.
    pub stall_seconds: f64,
    pub attempts: u64,
    pub last_status: Option<u16>,
    pub last_error: Option<String>,
    /// RFC 3339.
    pub next_retry: Option<String>,
    /// Until retention by time may take the oldest unsettled record.
    pub retention_seconds: Option<f64>,
    pub retention_risk: bool,
    /// Set while the whole group has it paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Signature>,
}

/// Who gave an order, when and why, by their own word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// As `by ada@db1 at 2026-01-31T09:00:00Z: the reason`.
impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}", self.by.as_deref().unwrap_or("an operator"))?;
        self.at.iter().try_for_each(|at| write!(f, " at {at}"))?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// In order of trouble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// These two are only in the status of a group.
    Unowned,
    Unknown,
    Stalled,
    Retrying,
    Paused,
    Flowing,
    #[default]
    Idle,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Unowned => "unowned",
            Self::Unknown => "unknown",
            Self::Stalled => "stalled",
            Self::Retrying => "retrying",
            Self::Paused => "paused",
            Self::Flowing => "flowing",
            Self::Idle => "idle",
        })
    }
}
