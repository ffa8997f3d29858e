//! What the checker reports: the rules, the ways in which they were broken, and the run's totals.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Place;

/// One fault in the product can break a rule a million times.
const MOST_OF_A_RULE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A commit passed a record that was unsettled at that moment.
    CommitPassedUnsettled,
    CommitWentBack,
    /// An offset map listed a record that was unsettled at that moment.
    MapListedUnsettled,
    /// A record was not settled and committed in time after the faults ended.
    DeadlineMissed,
    SentUnproduced,
    SentAborted,
    /// A request's data is not the record's, or one id had two bodies.
    WrongBody,
    /// An id has a mark that no replacement of its log accounts for, or has lost its mark.
    IdChanged,
    /// A record was accepted only under an id that another had, so the endpoint dropped it.
    IdCollided,
    /// A record that the endpoint would accept was discarded in a run that reached `holdAfter`.
    DiscardedInHeldRun,
    /// The member that logged a record as poison had not been refused it.
    DiscardUncalledFor,
    /// A record was first sent while the one before it, in its partition or its key, was unsettled.
    OutOfOrder,
    /// A member sent again, without giving the partition up, what it had heard accepted.
    AcceptedSentAgain,
    /// The same, for what it had heard refused.
    RefusedSentAgain,
    /// A clean stop or rebalance repeated a record.
    HandoverRepeated,
    /// A cut-off repeated more than its bound.
    CrashBoundExceeded,
    CopyMissing,
    CopyDiffers,
    CopiedTwice,
    /// The record was never refused, or the policy makes no copies.
    CopyUncalledFor,
    /// A member acted on a partition that it did not hold.
    NotOwner,
    TooLittleWork,
    FaultMissing,
    /// The history contradicts itself or lacks a part, so it proves nothing.
    Malformed,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub rule: Rule,
    pub place: Option<Place>,
    pub at: Option<Duration>,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.rule)?;
        if let Some(Place { partition, offset }) = self.place {
            write!(f, ", record {partition}:{offset}")?;
        }
        if let Some(at) = self.at {
            write!(f, ", at {at:?}")?;
        }
        write!(f, ": {}", self.detail)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Without the aborted ones.
    pub records: u64,
    pub aborted: u64,
    pub requests: u64,
    /// Records, however often each was refused.
    pub refused: u64,
    pub copies: u64,
    pub commits: u64,
    /// Those that went back, just after one had failed.
    pub late_commits: u64,
    /// Those that had an offset map.
    pub maps: u64,
    pub cut_offs: u64,
    /// Accepts and refusals beyond each record's first, heard or not.
    pub repeats: u64,
    pub faults: BTreeMap<&'static str, u64>,
    /// From the end of the faults until every record was committed.
    pub recovery: Duration,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, aborted, requests, refused, copies, commits, .. } = self;
        let Self { late_commits, maps, cut_offs, repeats, faults, recovery, .. } = self;
        write!(
            f,
            "{records} records and {aborted} aborted, {requests} requests, {repeats} repeats, \
             {refused} refused, {copies} copies, {commits} commits ({late_commits} late, \
             {maps} with a map), {cut_offs} cut-offs, \
             all committed {recovery:.1?} after the last of {} faults",
            faults.values().sum::<u64>()
        )?;
        faults.iter().try_for_each(|(fault, fired)| write!(f, "\n  {fired} {fault}"))
    }
}

#[derive(Default)]
pub(super) struct Findings {
    pub summary: Summary,
    violations: BTreeMap<Rule, Vec<Violation>>,
}

impl Findings {
    pub fn of_record(&mut self, rule: Rule, place: Place, at: Duration, detail: String) {
        self.add(Violation { rule, place: Some(place), at: Some(at), detail });
    }

    pub fn of_moment(&mut self, rule: Rule, at: Duration, detail: String) {
        self.add(Violation { rule, place: None, at: Some(at), detail });
    }

    pub fn of_run(&mut self, rule: Rule, detail: String) {
        self.add(Violation { rule, place: None, at: None, detail });
    }

    fn add(&mut self, violation: Violation) {
        let kept = self.violations.entry(violation.rule).or_default();
        if kept.len() < MOST_OF_A_RULE {
            kept.push(violation);
        }
    }

    /// The earliest violation comes first, since the rest often follow from it.
    pub fn conclude(self) -> (Summary, Vec<Violation>) {
        let mut violations: Vec<_> = self.violations.into_values().flatten().collect();
        violations.sort_by_key(|violation| violation.at.unwrap_or(Duration::MAX));
        (self.summary, violations)
    }
}
