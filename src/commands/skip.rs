//! `skip`: shows records, and has their owner set them aside. Stdout has only the records, so that it
//! can be kept, or given to `preview --stdin`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Arg, ArgMatches};
use serde_json::{Value, json};

use super::arguments::{Subcommand, json, reason, switch};
use super::group::{Group, Snapshot, signature};
use super::group_offsets::{Clients, PartitionOffsets, include};
use super::output::{BAD_USAGE, FATAL, bad_usage, counted, emit, fatal, json_line, print, remark};
use super::setup::{self, KAFKA_TIMEOUT, ask};
use crate::config::Typed;
use crate::engine::checkpoint::Checkpoint;
use crate::engine::orders::Action;
use crate::engine::owner_status::OrdersRead;
use crate::kafka::{Consumer, GroupMember, QUERY_TIMEOUT, Scan, leader_epoch};
use crate::record::{Header, Offset, Partition, Record, Selector};
use crate::telemetry::Signature;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "skip",
    define: |command| {
        let records = Arg::new("records").value_name("TOPIC:P:OFFSET[-LAST]").required(true);
        command.about("Show records, and with --execute have the group set them aside").args([
            records.help("One record, or the first and the last, as in orders:0:42-45"),
            switch("execute", "Carry the plan out"),
            reason(),
            switch("discard", "Make no copy, as for a record that the poison topic refuses"),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

struct Job {
    group: Group,
    partition: Partition,
    offsets: RangeInclusive<Offset>,
    discards: bool,
}

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (named, signature) =
        (records(own.get_one::<String>("records").map_or("", |it| it)), signature(own));
    let group = Group::open(
        typed,
        [named.clone().err(), signature.clone().err()].into_iter().flatten().collect(),
    )?;
    let ((partition, offsets), signature) = named.ok().zip(signature.ok()).ok_or(BAD_USAGE)?;
    let mut job = Job { group, partition, offsets, discards: own.get_flag("discard") };
    include(&mut job.group.config.engine.source, &job.partition.topic);

    let uncommitted = setup::served(&job.group.config, Consumer::uncommitted).map_err(bad_usage)?;
    let clients = Clients { committed: job.group.client.clone(), uncommitted };
    let log = job.measure(&clients).map_err(fatal)?;
    // Before the records are read, so that it can't be that of a log which replaced them.
    let epoch =
        ask("ask the partition's leader", || leader_epoch(&clients.committed, &job.partition))
            .map_err(fatal)?;
    let (count, last) = job.show(&clients.committed)?;
    let plan = job.plan(count, &log);
    let as_json = own.get_flag("json");
    if !as_json {
        remark(&plan);
    }
    let outcome = match own.get_flag("execute") {
        true => job.execute(&log, epoch, last, signature).map_err(fatal)?,
        false => Outcome::Planned,
    };
    let (name, words) = outcome.describe(&job);
    if let Outcome::Unconfirmed(_) = outcome {
        fatal(words.clone());
    } else if !as_json {
        remark(&words);
    }
    let summary = json!({"outcome": name, "records": count, "plan": plan, "detail": words});
    let printed = if as_json { print(&json_line(&summary)) } else { 0 };
    Ok(if let Outcome::Unconfirmed(_) = outcome { FATAL } else { printed })
}

fn records(text: &str) -> Result<(Partition, RangeInclusive<Offset>), String> {
    let read = || {
        let (partition, offsets) = text.trim().rsplit_once(':')?;
        let Selector { topic, partition } = partition.parse().ok()?;
        let (first, last) = offsets.split_once('-').unwrap_or((offsets, offsets));
        let (first, last) = (Offset(first.parse().ok()?), Offset(last.parse().ok()?));
        (first <= last).then_some((Partition::new(topic?, partition?), first..=last))
    };
    read().ok_or_else(|| "name the records as TOPIC:PARTITION:OFFSET, or with the last one too, as in orders:0:42-45".into())
}

enum Outcome {
    Planned,
    Passed,
    /// The owner has the order, and has not come to the last record.
    Confirmed,
    NoOwner,
    Unconfirmed(String),
}

impl Outcome {
    fn describe(&self, job: &Job) -> (&'static str, String) {
        let partition = &job.partition;
        match self {
            Self::Planned => {
                ("planned", "Nothing was changed. Add --execute to give the order.".into())
            }
            Self::Passed => (
                "passed",
                format!("Done: {partition} has gone on past offset {}.", job.offsets.end()),
            ),
            Self::Confirmed => (
                "confirmed",
                format!(
                    "The owner of {partition} has the order, and carries it out as each record's turn comes. status shows what holds it up."
                ),
            ),
            Self::NoOwner => (
                "waiting",
                format!("{partition} has no owner now. The next one carries the order out."),
            ),
            Self::Unconfirmed(why) => ("unconfirmed", why.clone()),
        }
    }
}

impl Job {
    fn selector(&self) -> Selector {
        Selector {
            topic: Some(self.partition.topic.to_string()),
            partition: Some(self.partition.index),
        }
    }

    fn measure(&self, clients: &Clients) -> Result<PartitionOffsets, String> {
        let Self { partition, offsets, group, .. } = self;
        let mut all = clients.offsets(&group.config, &self.selector())?.0.into_iter();
        let log = all
            .find(|it| it.partition == *partition)
            .ok_or_else(|| format!("{partition} is no longer there"))?;
        let (name, next, end) = (group.name(), log.next, log.end);
        if log.committed.is_none() {
            Err(format!(
                "the group {name} has no commit on {partition}, so nothing is stuck there; check the names"
            ))
        } else if offsets.start().at() < next || log.resume.done.contains(&offsets.start().at()) {
            Err(format!(
                "the group {name} goes on from {partition}:{next}, and is past offset {}; explain says what became of that record",
                offsets.start()
            ))
        } else if offsets.end().at() >= end {
            Err(format!(
                "{partition} has no record at offset {} so far: its readable log ends before {end}",
                offsets.end()
            ))
        } else {
            Ok(log)
        }
    }

    /// Prints the records. Returns how many there are, and the last.
    fn show(&self, client: &Arc<Consumer>) -> Result<(u64, Offset), u8> {
        let range = self.offsets.start().at()..self.offsets.end().after();
        let (mut count, mut last) = (0, None);
        for read in Scan::new(client, [(self.partition.clone(), range)], KAFKA_TIMEOUT) {
            let (record, headers) =
                read.map_err(|error| fatal(format!("cannot read {}", error.explained())))?;
            // Even to a reader that has left: what nobody has seen is not set aside.
            emit(&json_line(&as_kcat(&record, &headers.to_vec()))).map_err(|_| FATAL)?;
            (count, last) = (count + 1, Some(record.offset));
        }
        let none = || {
            fatal("no record is there: those offsets hold only markers, or aborted or compacted records".into())
        };
        Ok((count, last.ok_or_else(none)?))
    }

    fn plan(&self, count: u64, log: &PartitionOffsets) -> String {
        let route = self.group.config.engine.route(&self.partition.topic);
        let fate = match route.and_then(|route| route.poison_topic()) {
            _ if self.discards => "It logs each, and keeps no copy.".into(),
            Some(topic) => format!("It copies each to {topic}, from where replay can send it."),
            None => "These settings make no copies. Unless the connector has a poison topic, it only logs each.".into(),
        };
        let before = self.offsets.start().0 - log.next.0;
        let wait =
            (before > 0).then(|| format!(" Up to {} come first.", counted(before, "other record")));
        let (records, partition) = (counted(count, "record"), &self.partition);
        format!(
            "The owner of {partition} is to set {records} aside, unsent. {fate}{}",
            wait.unwrap_or_default()
        )
    }

    fn execute(
        &self,
        log: &PartitionOffsets,
        epoch: Option<i32>,
        last: Offset,
        signature: Signature,
    ) -> Result<Outcome, String> {
        let origin = log.resume.origin.map_or_else(|| self.begin_origin(log), Ok)?;
        let skip = Action::Skip {
            first: self.offsets.start().0,
            last: self.offsets.end().0,
            origin,
            epoch,
            discard: self.discards,
        };
        let order = self.group.give(skip, &self.selector(), signature)?;
        let is_next = |now: &Snapshot| {
            now.commits
                .get(&self.partition)
                .is_some_and(|it| it.position >= self.offsets.start().at())
        };
        let now = self.group.await_until(|now| match self.outcome(now, order, last) {
            Outcome::Unconfirmed(_) => false,
            Outcome::Confirmed => !is_next(now),
            _ => true,
        })?;
        if now.commits.get(&self.partition).and_then(|commit| commit.origin) != Some(origin) {
            return Err(
                "the group's offset was reset meanwhile, which ended the order; look again".into(),
            );
        }
        Ok(self.outcome(&now, order, last))
    }

    fn outcome(&self, now: &Snapshot, order: OrdersRead, last: Offset) -> Outcome {
        let is_past = |it: &Checkpoint| {
            let first_open = it.position.max(self.offsets.start().at());
            it.position > last.at()
                || it.done.get(&first_open).is_some_and(|done| done.end > last.at())
        };
        let has_passed = now.commits.get(&self.partition).is_some_and(is_past);
        match &now.unconfirmed(&self.selector(), order)[..] {

            [] if has_passed => Outcome::Passed,
 [] if now.owners.contains_key(&self.partition) => Outcome::Confirmed,
            [] => Outcome::NoOwner,
            _ if has_passed => Outcome::Unconfirmed("the owner has gone past the records without confirming the order, so it has probably sent them".into()),
 unconfirmed => Outcome::Unconfirmed(now.name_owners(unconfirmed)),
        }
    }

    /// For a commit that a reset or an older release has made. Only a stopped group takes one from us.
    fn begin_origin(&self, log: &PartitionOffsets) -> Result<u32, String> {
        let (origin, done) = (rand::random(), log.resume.done.clone());
        let commit = Checkpoint {
            origin: Some(origin),
            by_owner: true,
            done,
            ..log.resume.moved_to(log.next)
        };
        let made = self.group.client.start_commit(&[(self.partition.clone(), commit)]);
        let refused = made.and_then(|answer| answer(Some(QUERY_TIMEOUT)));
        match refused.map_or_else(Some, |refused| refused.into_values().next()) {
            None => Ok(origin),
            Some(error) if error.is_membership() => Err(format!(
                "the owner of {} has not committed since it started, or is of a release that takes no \
                 orders; try again, or upgrade it",
                self.partition
            )),
            Some(error) => Err(format!(
                "cannot prepare the group's commit for the order: {}",
                error.explained()
            )),
        }
    }
}

/// As `kcat -J` prints it, which leaves bytes that are not UTF-8 raw. Here they are replaced, and the
/// field is given in base64 too.
fn as_kcat(record: &Record, headers: &[Header]) -> Value {
    let text = |bytes: Option<&[u8]>| json!(bytes.map(String::from_utf8_lossy));
    let mut line = json!({
        "topic": *record.partition.topic,
        "partition": record.partition.index,
        "offset": record.offset.0,
        "tstype": if record.timestamp < 0 { "unknown" } else { "create" },
        "ts": record.timestamp,
    });
    let fields = || headers.iter().flat_map(|it| [Some(&it.name[..]), it.value.as_deref()]);
    if fields().flatten().any(|bytes| str::from_utf8(bytes).is_err()) {
        line["headers_base64"] =
            fields().map(|it| json!(it.map(|it| BASE64_STANDARD.encode(it)))).collect();
    }
    if !headers.is_empty() {
        line["headers"] = fields().map(text).collect();
    }
    for (name, bytes) in [("key", record.key.as_deref()), ("payload", record.value.as_deref())] {
        line[name] = text(bytes);
        if let Some(bytes) = bytes.filter(|bytes| str::from_utf8(bytes).is_err()) {
            line[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into();
        }
    }
    line
}
