//! Works out what a reset would commit, and what would follow from it.

use std::collections::BTreeSet;
use std::str::FromStr;

use jiff::Timestamp;

use super::{Job, Stop};
use crate::commands::group_offsets::{Standing, Standings, leaves_out};
use crate::commands::output::{BAD_USAGE, counted};
use crate::commands::setup::ask;
use crate::config::{Source, Start};
use crate::kafka::Metadata;
use crate::kafka::Place;
use crate::record::Position;

/// What `--to` names.
#[derive(Clone, Copy)]
pub(super) struct Target(Start);

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let millis = text.parse::<Timestamp>().map(Timestamp::as_millisecond);
        Ok(Self(match (text, text.parse(), millis) {
            ("earliest", ..) => Start::Earliest,
            ("latest", ..) => Start::Latest,
            (_, Ok(offset @ 0..), _) => Start::Offset(offset),
            (.., Ok(millis @ 0..)) => Start::Time(millis),
            _ => {
                return Err("--to takes earliest, latest, an offset from 0 up, or an RFC 3339 \
                            time since 1970 with its zone, such as 2026-01-31T09:00:00Z"
                    .into());
            }
        }))
    }
}

/// One partition's new commit.
pub(super) struct Step {
    pub from: Standing,
    pub to: Position,
    /// It was not asked for, and is committed only so that its start stays where it is.
    pub pinned: bool,
}

impl Step {
    /// At most this many records: not every offset holds one.
    pub fn skips(&self) -> i64 {
        (self.to.0 - self.from.next.0).max(0)
    }

    pub fn rewinds(&self) -> i64 {
        (self.from.next.0 - self.to.0).max(0)
    }
}

pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
}

pub(super) fn make(job: &Job, target: Target) -> Result<Plan, Stop> {
    let Standings { all, missing } = job.clients.standings(job.config, &job.selector)?;
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| job.selector.matches(&it.partition));
    if chosen.is_empty() || (job.selector.topic.is_none() && !missing.is_empty()) {
        return Err(nothing_chosen(job.group, missing).into());
    }
    let mut notes = Vec::from_iter(chosen.iter().flat_map(|it| it.surprises()));
    let positions = positions(job, target, &chosen, &mut notes)?;
    let step = |(from, to): (&&Standing, _)| Step { from: (*from).clone(), to, pinned: false };
    let mut plan = Plan { steps: chosen.iter().zip(positions).map(step).collect(), notes };

    let first = &chosen[0].partition;
    if leaves_out(&job.config.engine.source, first) {
        plan.notes.push(format!("These settings do not read the topic {}.", first.topic));
    }
    if chosen.iter().all(|it| it.committed.is_none()) {
        let group = job.group;
        plan.notes.push(format!("The group {group} had no commit here, so check its name."));
    }
    plan.keep_starts(&job.config.engine.source, &all, &others);
    if plan.steps.iter().any(|step| step.rewinds() > 0) {
        plan.notes.push(
            "A record that is sent again has the same dedupe id, so Duraton may drop it as a \
             repeat within its dedupe window. To have such records count as new, run the \
             connector with a new --dedupe-prefix."
                .into(),
        );
    }
    Ok(plan)
}

pub(super) fn nothing_chosen(group: &str, missing: BTreeSet<String>) -> String {
    if missing.is_empty() {
        return format!(
            "the group {group} has no commit on any topic that this user may see; check its \
             name, or name a topic"
        );
    }
    Vec::from_iter(missing).join("; ")
}

fn positions(
    job: &Job,
    Target(target): Target,
    chosen: &[&Standing],
    notes: &mut Vec<String>,
) -> Result<Vec<Position>, Stop> {
    match (target, chosen) {
        (Start::Earliest, _) => Ok(chosen.iter().map(|it| it.oldest).collect()),
        (Start::Latest, _) => Ok(chosen.iter().map(|it| it.end).collect()),
        (Start::Offset(offset), [Standing { partition, oldest, end, written, .. }]) => {
            if (oldest.0..=end.0).contains(&offset) {
                return Ok(vec![Position(offset)]);
            }
            let open = if written > end { ", where a transaction is open" } else { "" };
            Err(Stop::from(format!(
                "the offset {offset} is outside the log of {partition}, which runs from {oldest} \
                 to {end}{open}; choose one in that range, or earliest or latest"
            )))
        }
        (Start::Offset(_), _) => Err(Stop(
            BAD_USAGE,
            format!(
                "an offset belongs to one partition, and this would reset {}; name one, as in \
                 offsets reset {}, or use earliest, latest or a time",
                chosen.len(),
                chosen[0].partition
            ),
        )),
        (Start::Time(millis), _) => {
            let partitions = Vec::from_iter(chosen.iter().map(|it| it.partition.clone()));
            let search = || job.clients.committed.locate(&partitions, Place::Time(millis));
            let found = ask("search the topics by time", search)?;
            if found.len() < chosen.len() {
                let late = counted(chosen.len() - found.len(), "partition");
                notes.push(format!("In {late} no record is that late, so the end is taken."));
            }
            Ok(chosen.iter().map(|it| *found.get(&it.partition).unwrap_or(&it.end)).collect())
        }
    }
}

impl Plan {
    /// A topic's first commit ends the reach of `from` over its other partitions, and a group's
    /// first over all of a pattern's topics. They would then start at their oldest records.
    fn keep_starts(&mut self, source: &Source, all: &[Standing], others: &[&Standing]) {
        let begun = all.iter().filter(|it| it.committed.is_some());
        let begun = BTreeSet::from_iter(begun.map(|it| &it.partition.topic));
        let reset = BTreeSet::from_iter(self.steps.iter().map(|it| &it.from.partition.topic));
        let is_listed = |topic: &str| match source {
            Source::Group { topics, .. } => topics.listed.contains(topic) || !topics.matches(topic),
            Source::Assign(_) => true,
        };
        let affected = others.iter().copied().filter(|it| match &it.partition.topic {
            topic if is_listed(topic) => reset.contains(topic) && !begun.contains(topic),
            _ => begun.is_empty(),
        });
        let (moved, unmoved): (Vec<_>, Vec<_>) = affected.partition(|it| it.next != it.oldest);
        if !moved.is_empty() {
            self.notes.push(format!(
                "--from stops applying after this first commit, so the reset also commits the \
                 start that --from gives to {}.",
                counted(moved.len(), "other partition")
            ));
        } else if !unmoved.is_empty() {
            self.notes.push(format!(
                "--from stops applying after this first commit, so {} will start at the oldest \
                 record. If the connector has another --from, give it to this command too.",
                counted(unmoved.len(), "other partition")
            ));
        }
        let pin = |from: &Standing| Step { from: from.clone(), to: from.next, pinned: true };
        self.steps.extend(moved.into_iter().map(pin));
    }
}
