//! The rules on commits and the deadline, where logs are replaced.
//!
//! A commit speaks of the log that its member believes in. So it binds a new log's records once
//! that log is noticed, and an old log's until they are removed. The deadline binds all that remain.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::ids::Noticed;
use super::logs::{Generation, Logs};
use super::{Events, SLACK};
use crate::history::{Event, Findings, LATE_COMMIT, Partition, Place, Plan, Rule};

struct Commits<'a> {
    logs: &'a Logs,
    noticed: &'a Noticed,
    settled: &'a [Option<Duration>],
    findings: &'a mut Findings,
    /// The records that no commit has passed.
    ahead: BTreeMap<Generation, BTreeSet<usize>>,
    /// For each partition, each position with its time.
    made: BTreeMap<Partition, Vec<(i64, Duration)>>,
    failed: Option<Duration>,
}

/// `settled` says when each record was stored or discarded.
pub fn check(
    plan: &Plan,
    logs: &Logs,
    noticed: &Noticed,
    settled: &[Option<Duration>],
    events: &Events,
    findings: &mut Findings,
) {
    let (ahead, made, failed) = Default::default();
    let mut commits = Commits { logs, noticed, settled, findings, ahead, made, failed };
    for (index, record) in logs.records.iter().enumerate() {
        commits.ahead.entry(record.generation).or_default().insert(index);
    }
    let mut calm = None;
    for &&(at, ref event) in events {
        match *event {
            Event::Committed { partition, position, .. } => {
                commits.findings.summary.commits += 1;
                let place = Place { partition, offset: position };
                commits.check_direction(place, at);
                commits.check_passed(place, at);
            }
            Event::Mapped { partition, ref done } => commits.check_map(partition, done, at),
            Event::CommitFailed => commits.failed = Some(at),
            Event::Calm => calm = Some(at),
            _ => {}
        }
    }
    match calm {
        Some(calm) => commits.meet_deadline(calm, calm + plan.deadline),
        None => commits.findings.of_run(Rule::Malformed, "the faults never ended".into()),
    }
}

impl Commits<'_> {
    fn may_be_late(&self, at: Duration) -> bool {
        self.failed.is_some_and(|failed| at <= failed + LATE_COMMIT)
    }

    /// A commit goes back to where a log was replaced, with the mark, before that mark is used.
    fn check_direction(&mut self, commit: Place, at: Duration) {
        let Place { partition, offset: position } = commit;
        let made = self.made.entry(partition).or_default();
        let before = made.last().copied();
        made.push((position, at));
        let Some((last, then)) = before.filter(|(last, _)| position < *last) else { return };
        let follows = (1..).zip(self.logs.replacements(partition)).any(|(count, (began, from))| {
            let noticed = self.noticed.get(&(partition, count));
            *began <= at && *from <= position && noticed.is_none_or(|since| at <= *since + SLACK)
        });
        if !follows && self.may_be_late(at) {
            self.findings.summary.late_commits += 1;
        } else if !follows {
            let detail = format!("the group committed {position} after {last} at {then:?}");
            self.findings.of_record(Rule::CommitWentBack, commit, at, detail);
        }
    }

    fn check_passed(&mut self, commit: Place, at: Duration) {
        let Place { partition, offset: position } = commit;
        let may_be_late = self.may_be_late(at);
        for (generation, ahead) in self.ahead.range_mut((partition, 0)..=(partition, usize::MAX)) {
            // A late commit may still speak of the log before.
            let doubt = if may_be_late { LATE_COMMIT } else { Duration::ZERO };
            let is_noticed = self.noticed.get(generation).is_some_and(|since| *since + doubt <= at);
            if generation.1 > 0 && !is_noticed {
                continue;
            }
            while let Some(&index) = ahead.first()
                && let record = &self.logs.records[index]
                && record.place.offset < position
            {
                ahead.pop_first();
                let is_gone = record.removed.is_some_and(|removed| removed <= at);
                if !is_gone && self.settled[index].is_none_or(|settled| settled > at) {
                    let detail = format!(
                        "the group committed {position}, and it was neither stored nor logged as \
                         poison"
                    );
                    self.findings.of_record(Rule::CommitPassedUnsettled, record.place, at, detail);
                }
            }
        }
    }

    /// A map of a replaced log is held to its old records until they are removed, and to none after
    /// that: the deadline shows whether it made the connector skip a new one.
    fn check_map(&mut self, partition: Partition, done: &[Range<i64>], at: Duration) {
        self.findings.summary.maps += 1;
        let records = &self.logs.records;
        let index = |offset| records.partition_point(|it| it.place < Place { partition, offset });
        for index in done.iter().flat_map(|stretch| index(stretch.start)..index(stretch.end)) {
            let record = &records[index];
            let is_bound = record.generation.1 == 0 && record.removed.is_none_or(|then| at < then);
            if is_bound && self.settled[index].is_none_or(|settled| settled > at) {
                let detail = "a commit lists it as done, and it was neither stored nor logged as \
                              poison";
                self.findings.of_record(Rule::MapListedUnsettled, record.place, at, detail.into());
            }
        }
    }

    /// Names only the first record of each partition.
    fn meet_deadline(&mut self, calm: Duration, due: Duration) {
        let mut reported = None;
        for (record, settled) in self.logs.records.iter().zip(self.settled) {
            let Place { partition, offset } = record.place;
            if record.removed.is_some() || reported == Some(partition) {
                continue;
            }
            let made = self.made.get(&partition).map_or(&[][..], Vec::as_slice);
            let position = made[..made.partition_point(|(_, at)| *at <= due)].last();
            let detail = match (settled.filter(|at| *at <= due), position) {
                (None, _) => "it was neither stored nor logged as poison".into(),
                (Some(_), Some((position, _))) if *position > offset => continue,
                (Some(at), _) => format!("it was settled at {at:?}, and not committed"),
            };
            reported = Some(partition);
            self.findings.of_record(Rule::DeadlineMissed, record.place, due, detail);
        }
        // The last position may be renewed, which is no part of the recovery.
        let arrival = |made: &Vec<(i64, Duration)>| {
            made.chunk_by(|one, next| one.0 == next.0).next_back().map(|same| same[0].1)
        };
        let last = self.made.values().filter_map(arrival).max().unwrap_or(calm);
        self.findings.summary.recovery = last.saturating_sub(calm);
    }
}
