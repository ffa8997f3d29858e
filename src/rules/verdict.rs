//! What an answer from Duraton means for the record that drew it.

use std::collections::BTreeSet;
use std::time::Duration;

/// The 4xx codes that the user has moved between the two verdicts. The sets share no code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusRules {
    pub retry: BTreeSet<u16>,
    pub poison: BTreeSet<u16>,
}

/// The result of one attempt to deliver a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Retry(Failure),
    Poison(Refusal),
}

/// An attempt that failed without the record being judged: a request, a fetch or a poison write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    /// The HTTP status, when there was an answer.
    pub status: Option<u16>,
    /// What happened, free of secrets.
    pub cause: String,
    /// What the operator should check.
    pub remedy: Option<String>,
    pub retry_after: Option<Duration>,
}

/// Why a record is poison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status, unless the record never became a request.
    pub status: Option<u16>,
    /// Free of secrets, and at most 1 KiB.
    pub reason: String,
}
