//! `offsets`: shows a group's commits, and moves them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use clap::{Arg, ArgMatches, Command};
use jiff::Timestamp;
use serde_json::json;

use super::arguments::{Subcommand, json, option, switch};
use super::group_offsets::{Clients, PartitionOffsets, leaves_out};
use super::output::{
    BAD_USAGE, Line, PLAIN, Table, bad_usage, counted, fatal, json_line, paragraph, print, some_of,
    time,
};
use super::setup::{self, ClientWarnings, KAFKA_TIMEOUT, ask};
use super::stretches::place;
use crate::config::settings::GROUP;
use crate::config::{Config, Needs, Source, Start, Typed};
use crate::kafka::{GroupMember, Metadata, Place, QUERY_TIMEOUT, Scan};
use crate::record::{Offset, Partition, Position, Selector};
use crate::telemetry::whole_span;

pub(super) const SUBCOMMAND: Subcommand =
    Subcommand { name: "offsets", define, takes_settings: true, run };

/// For reading every partition's next record. The offsets are worth showing without them.
const READING_TIME: Duration = Duration::from_secs(15);

/// What both subcommands work with.
struct Job<'a> {
    config: &'a Config,
    group: &'a str,
    selector: Selector,
    clients: Clients,
    as_json: bool,
}

fn define(command: Command) -> Command {
    let selector = Arg::new("selector")
        .value_name("TOPIC[:P]")
        .help("Only this topic or partition [default: the settings' topics, or else the group's]");
    let to = option("to", "WHERE", "earliest, latest, the next offset to read, or a time");
    let to = to.required(true).allow_negative_numbers(true);
    let show = Command::new("show")
        .about("Show each partition's commit, end and lag, and the age of its next record")
        .args([selector.clone(), json()]);
    let reset = Command::new("reset")
        .about("Move a stopped group's commits; only prints the plan without --execute")
        .args([selector, to, switch("execute", "Carry the plan out"), json()]);
    command
        .about("Show the group's offsets, or reset them")
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands([show, reset])
}

fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (name, matches) = matches.subcommand().ok_or(BAD_USAGE)?;
    let text = |id| matches.get_one::<String>(id);
    let selector = text("selector").map_or(Ok(Selector::default()), |text| text.parse());
    let target = (name == "reset").then(|| text("to")).flatten();
    let target = target.map(|text| place("--to", text)).transpose();

    let resolution = setup::begin(typed, Needs::Nothing, ClientWarnings::OnlyIfVerbose, |config| {
        let no_group = config.engine.source.group().is_none().then(|| {
            format!("offsets belong to a consumer group, and --assign keeps none: set {GROUP}")
        });
        [selector.clone().err(), target.clone().err(), no_group].into_iter().flatten().collect()
    });
    let (Some(config), Ok(selector), Ok(target)) = (&resolution.config, selector, target) else {
        return Err(BAD_USAGE);
    };
    let job = Job {
        config,
        group: config.engine.source.group().unwrap_or_default(),
        selector,
        clients: Clients::new(config).map_err(bad_usage)?,
        as_json: matches.get_flag("json"),
    };
    match target {
        Some(target) => reset(&job, target, matches.get_flag("execute")),
        None => show(&job).map(|text| print(&text)).map_err(fatal),
    }
}

fn nothing_chosen(group: &str, missing: BTreeSet<String>) -> String {
    if missing.is_empty() {
        return format!(
            "the group {group} has no commit on any topic that this user may see; check its \
             name, or name a topic"
        );
    }
    Vec::from_iter(missing).join("; ")
}

/// A partition's next record and its timestamp, or `None` where it is known that none waits.
type NextRecords = BTreeMap<Partition, Option<(Offset, i64)>>;

/// Each partition's commit, end and lag, and the age of its next record.
fn show(job: &Job) -> Result<String, String> {
    let (mut all, missing) = job.clients.offsets(job.config, &job.selector)?;
    all.retain(|it| job.selector.matches(&it.partition));
    if all.is_empty() {
        return Err(nothing_chosen(job.group, missing));
    }
    let members = ask("describe the group", || job.clients.committed.members(job.group))?;
    let mut notes: Vec<_> = missing.iter().map(|missing| format!("Left out: {missing}.")).collect();
    let records = next_records(job, &all, &mut notes);
    notes.extend(all.iter().flat_map(|it| it.notes().chain(it.held_back(it.end))));
    if all.iter().any(|it| it.committed.is_none()) {
        notes.push(
            "Where there is no commit, the lag counts from where these settings would start."
                .into(),
        );
    }

    let now = Timestamp::now().as_millisecond();
    let next = |it: &PartitionOffsets| records.get(&it.partition).copied().flatten();
    let age = |it: &PartitionOffsets| {
        let (_, millis) = next(it).filter(|(_, millis)| *millis >= 0)?;
        Some((now - millis).max(0).unsigned_abs())
    };
    if job.as_json {
        let partitions = all.iter().map(|it| {
            json!({
                "topic": *it.partition.topic,
                "partition": it.partition.index,
                "oldest": it.oldest.0,
                "committed": it.committed.map(|at| at.0),
                "end": it.end.0,
                "lag": it.lag(),
                "mark": it.resume.log.latest_mark(),
                "nextOffset": next(it).map(|(offset, _)| offset.0),
                "nextTimestamp": next(it).and_then(|(_, millis)| time(millis)),
                "nextAgeSeconds": age(it).map(|millis| millis as f64 / 1e3),
            })
        });
        return Ok(json_line(&json!({
            "group": job.group,
            "members": Vec::from_iter(members.iter().map(ToString::to_string)),
            "partitions": Vec::from_iter(partitions),
            "notes": notes,
        })));
    }

    let heading = ["PARTITION", "OLDEST", "COMMITTED", "END", "LAG", "NEXT AGE", "MARK"];
    let has_marks = all.iter().any(|it| it.resume.log.latest_mark().is_some());
    let columns = heading.len() - usize::from(!has_marks);
    let mut table = Table::new(&heading[..columns], 1..columns);
    table.rows.extend(all.iter().map(|it| {
        let none_waits = records.get(&it.partition) == Some(&None);
        let cells = [
            it.partition.to_string(),
            it.oldest.to_string(),
            it.committed.map_or("none".into(), |at| at.to_string()),
            it.end.to_string(),
            it.lag().to_string(),
            match age(it) {
                Some(millis) => whole_span(millis / 1_000),
                None if none_waits => "-".into(),
                None => "unknown".into(),
            },
            it.resume.log.latest_mark().map_or("-".into(), String::from),
        ];
        Line::cells(PLAIN, &cells[..columns])
    }));
    let (lag, members) =
        (all.iter().map(PartitionOffsets::lag).sum(), counted(members.len(), "live member"));
    let lag = if lag == 0 { "nothing".into() } else { up_to(lag) };
    let summary = format!("The group {} has {members}, and {lag} to read.", job.group);
    let notes: String = [summary].iter().chain(&notes).map(|note| paragraph("", note)).collect();
    Ok(format!("{table}\n{notes}"))
}

fn next_records(job: &Job, all: &[PartitionOffsets], notes: &mut Vec<String>) -> NextRecords {
    let deadline = Instant::now() + READING_TIME;
    let stretches = all.iter().map(|it| (it.partition.clone(), it.next..it.end));
    let mut scan = Scan::new(&job.clients.committed, stretches, KAFKA_TIMEOUT);
    let mut records = NextRecords::new();
    let problem = loop {
        match scan.next() {
            None => break None,
            Some(Err(error)) => break Some(format!("cannot read {}", error.explained())),
            Some(Ok(_)) if Instant::now() > deadline => {
                break Some(format!("reading took over {READING_TIME:?}; name one topic"));
            }
            Some(Ok((record, _))) => {
                scan.leave(&record.partition);
                records.insert(record.partition, Some((record.offset, record.timestamp)));
            }
        }
    };
    for it in all.iter().filter(|it| problem.is_none() || it.lag() == 0) {
        records.entry(it.partition.clone()).or_default();
    }
    notes.extend(problem.map(|problem| format!("Some ages are unknown: {problem}.")));
    records
}

/// One partition's new commit.
struct Step {
    from: PartitionOffsets,
    to: Position,
    /// It was not asked for, and is committed only so that its start stays where it is.
    pinned: bool,
}

impl Step {
    /// At most this many records: not every offset holds one.
    fn skips(&self) -> i64 {
        (self.to.0 - self.from.next.0).max(0)
    }

    fn rewinds(&self) -> i64 {
        (self.from.next.0 - self.to.0).max(0)
    }
}

struct Plan {
    steps: Vec<Step>,
    notes: Vec<String>,
}

impl Plan {
    /// A topic's first commit ends the reach of `from` over its other partitions, and a group's
    /// first over all of a pattern's topics. They would then start at their oldest records.
    fn keep_starts(
        &mut self,
        source: &Source,
        all: &[PartitionOffsets],
        others: &[&PartitionOffsets],
    ) {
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
        let pin =
            |from: &PartitionOffsets| Step { from: from.clone(), to: from.next, pinned: true };
        self.steps.extend(moved.into_iter().map(pin));
    }
}

fn plan(job: &Job, target: Start) -> Result<Plan, u8> {
    let (all, missing) = job.clients.offsets(job.config, &job.selector).map_err(fatal)?;
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| job.selector.matches(&it.partition));
    if chosen.is_empty() || (job.selector.topic.is_none() && !missing.is_empty()) {
        return Err(fatal(nothing_chosen(job.group, missing)));
    }
    let mut notes = Vec::from_iter(chosen.iter().flat_map(|it| it.notes()));
    let positions = positions(job, target, &chosen, &mut notes)?;
    let step =
        |(from, to): (&&PartitionOffsets, _)| Step { from: (*from).clone(), to, pinned: false };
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

fn positions(
    job: &Job,
    target: Start,
    chosen: &[&PartitionOffsets],
    notes: &mut Vec<String>,
) -> Result<Vec<Position>, u8> {
    match (target, chosen) {
        (Start::Earliest, _) => Ok(chosen.iter().map(|it| it.oldest).collect()),
        (Start::Latest, _) => Ok(chosen.iter().map(|it| it.end).collect()),
        (Start::Offset(offset), [PartitionOffsets { partition, oldest, end, written, .. }]) => {
            if (oldest.0..=end.0).contains(&offset) {
                return Ok(vec![Position(offset)]);
            }
            let open = if written > end { ", where a transaction is open" } else { "" };
            Err(fatal(format!(
                "the offset {offset} is outside the log of {partition}, which runs from {oldest} \
                 to {end}{open}; choose one in that range, or earliest or latest"
            )))
        }
        (Start::Offset(_), _) => Err(bad_usage(format!(
            "an offset belongs to one partition, and this would reset {}; name one, as in \
                 offsets reset {}, or use earliest, latest or a time",
            chosen.len(),
            chosen[0].partition
        ))),
        (Start::Time(millis), _) => {
            let partitions = Vec::from_iter(chosen.iter().map(|it| it.partition.clone()));
            let search = || job.clients.committed.locate(&partitions, Place::Time(millis));
            let found = ask("search the topics by time", search).map_err(fatal)?;
            if found.len() < chosen.len() {
                let late = counted(chosen.len() - found.len(), "partition");
                notes.push(format!("In {late} no record is that late, so the end is taken."));
            }
            Ok(chosen.iter().map(|it| *found.get(&it.partition).unwrap_or(&it.end)).collect())
        }
    }
}

/// Why each partition that is not where the plan puts it is not.
type Failures = BTreeMap<Partition, String>;

/// Prints the plan, and with `execute` commits it and reads it back.
fn reset(job: &Job, target: Start, execute: bool) -> Result<u8, u8> {
    let plan = plan(job, target)?;
    refuse_members(job).map_err(fatal)?;
    let failures = execute.then(|| commit(job, &plan)).transpose().map_err(fatal)?;
    let render = if job.as_json { plan_json } else { plan_text };
    let status = print(&render(job, &plan, failures.as_ref()));
    let Some(failures) = failures.filter(|failures| !failures.is_empty()) else {
        return Ok(status);
    };
    let each = some_of(failures.iter().map(|(partition, why)| format!("{partition}: {why}")));
    let (failed, all) = (failures.len(), counted(plan.steps.len(), "partition"));
    Err(fatal(format!("the reset failed for {failed} of {all}: {each}")))
}

fn refuse_members(job: &Job) -> Result<(), String> {
    let mut members = ask("describe the group", || job.clients.committed.members(job.group))?;
    if members.is_empty() {
        return Ok(());
    }
    members.sort();
    Err(format!(
        "the group {} has {} ({}), whose next commit would undo a reset; stop every member first. \
         A paused one counts, and so does a killed or static one until its session times out",
        job.group,
        counted(members.len(), "live member"),
        some_of(members)
    ))
}

/// The commit is never repeated: after a timeout the first may yet land, and reading back tells.
fn commit(job: &Job, plan: &Plan) -> Result<Failures, String> {
    let client = &job.clients.committed;
    let moved = |step: &Step| (step.from.partition.clone(), step.from.resume.moved_to(step.to));
    let wanted = Vec::from_iter(plan.steps.iter().map(moved));
    let answer = client.start_commit(&wanted).and_then(|wait| wait(Some(QUERY_TIMEOUT)));
    if answer.as_ref().is_err_and(|error| error.is_membership()) {
        refuse_members(job)?;
    }
    let partitions = Vec::from_iter(wanted.iter().map(|(partition, _)| partition.clone()));
    let held =
        ask("read the commits back", || client.committed(&partitions)).map_err(|problem| {
            format!("{problem}. The reset may have taken effect: look with offsets show")
        })?;
    let failed =
        wanted.into_iter().filter(|(partition, to)| held.get(partition) != Some(&to.position));
    let explained = failed.map(|(partition, _)| {
        let why = match answer.as_ref().map_or_else(Some, |refused| refused.get(&partition)) {
            Some(error) => error.explained(),
            None => {
                "the broker took the commit and now holds another; is a member starting?".into()
            }
        };
        (partition, why)
    });
    Ok(explained.collect())
}

fn plan_json(job: &Job, plan: &Plan, failures: Option<&Failures>) -> String {
    let partitions = plan.steps.iter().map(|step| {
        let partition = &step.from.partition;
        json!({
            "topic": *partition.topic,
            "partition": partition.index,
            "committed": step.from.committed.map(|at| at.0),
            "from": step.from.next.0,
            "to": step.to.0,
            "skipsUpTo": step.skips(),
            "resendsUpTo": step.rewinds(),
            "pinned": step.pinned,
            "error": failures.and_then(|failures| failures.get(partition)),
        })
    });
    json_line(&json!({
        "group": job.group,
        "executed": failures.is_some_and(Failures::is_empty),
        "partitions": Vec::from_iter(partitions),
        "notes": plan.notes,
    }))
}

fn plan_text(job: &Job, plan: &Plan, failures: Option<&Failures>) -> String {
    let mut table = Table::new(&["PARTITION", "COMMITTED", "NEW", "END", "EFFECT"], 1..4);
    table.rows.extend(plan.steps.iter().map(|step| {
        let failed = failures.is_some_and(|failures| failures.contains_key(&step.from.partition));
        let cells = [
            step.from.partition.to_string(),
            step.from.committed.map_or("none".into(), |at| at.to_string()),
            step.to.to_string(),
            step.from.end.to_string(),
            if failed { "FAILED".into() } else { effect(step) },
        ];
        Line::cells(PLAIN, cells)
    }));
    let (group, partitions) = (job.group, counted(plan.steps.len(), "partition"));
    let end = match failures {
        None => format!("Nothing was changed. Add --execute to reset the group {group}."),
        Some(failures) if failures.is_empty() => {
            format!("Reset {partitions} of the group {group}, and read each commit back.")
        }
        Some(_) => "The partitions marked FAILED were not reset.".into(),
    };
    let total = (plan.steps.len() > 1).then(|| {
        let sum = |count: fn(&Step) -> i64| up_to(plan.steps.iter().map(count).sum());
        let (skips, rewinds) = (sum(Step::skips), sum(Step::rewinds));
        format!("In all, the plan skips {skips} and goes back over {rewinds}.")
    });
    let notes = total.iter().chain(&plan.notes).chain([&end]).map(|note| paragraph("", note));
    format!("{table}\n{}", String::from_iter(notes))
}

fn effect(step: &Step) -> String {
    match (step.skips(), step.rewinds()) {
        _ if step.pinned => "keeps the start that --from gives".into(),
        (0, 0) => "none".into(),
        (skips, 0) => format!("skips {}", up_to(skips)),
        (_, rewinds) if step.from.committed.is_some() => format!("sends {} again", up_to(rewinds)),
        (_, rewinds) => format!("sends {} that --from would skip", up_to(rewinds)),
    }
}

/// Compaction, aborted transactions and transaction markers leave offsets with no record to send.
fn up_to(offsets: i64) -> String {
    if offsets == 0 { "no records".into() } else { format!("up to {}", counted(offsets, "record")) }
}
