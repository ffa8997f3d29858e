//! `offsets reset`: prints a plan, and with `--execute` commits it and reads it back.

use std::collections::BTreeMap;

use serde_json::json;

use super::plan::{self, Plan, Step, Target};
use super::{Job, Stop};
use crate::commands::output::{Line, PLAIN, Table, counted, json_line, paragraph, print, some_of};
use crate::commands::setup::ask;
use crate::kafka::Metadata;
use crate::kafka::QUERY_TIMEOUT;
use crate::record::Partition;

/// Why each partition that is not where the plan puts it is not.
type Failures = BTreeMap<Partition, String>;

pub(super) fn run(job: &Job, target: Target, execute: bool) -> Result<u8, Stop> {
    let plan = plan::make(job, target)?;
    refuse_members(job)?;
    let failures = execute.then(|| commit(job, &plan)).transpose()?;
    let status = match job.as_json {
        true => print(&json_line(&as_json(job, &plan, failures.as_ref()))),
        false => print(&as_text(job, &plan, failures.as_ref())),
    };
    match failures.filter(|failures| !failures.is_empty()) {
        None => Ok(status),
        Some(failures) => {
            let each = failures.iter().map(|(partition, why)| format!("{partition}: {why}"));
            let (failed, all) = (failures.len(), counted(plan.steps.len(), "partition"));
            Err(format!("the reset failed for {failed} of {all}: {}", some_of(each)).into())
        }
    }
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
        some_of(members.iter().map(ToString::to_string))
    ))
}

/// The commit is never repeated: after a timeout the first may yet land, and reading back tells.
fn commit(job: &Job, plan: &Plan) -> Result<Failures, String> {
    let client = &job.clients.committed;
    let moved = |step: &Step| (step.from.partition.clone(), step.from.resume.moved_to(step.to));
    let wanted = Vec::from_iter(plan.steps.iter().map(moved));
    let answer = client.start_commit(&wanted).and_then(|it| it.wait(Some(QUERY_TIMEOUT)));
    if answer.as_ref().is_err_and(|error| error.is_membership()) {
        refuse_members(job)?;
    }
    let partitions = Vec::from_iter(wanted.iter().map(|(partition, _)| partition.clone()));
    let held =
        ask("read the commits back", || client.committed(&partitions)).map_err(|problem| {
            format!("{problem}. The reset may have taken effect: look with offsets show")
        })?;
    let astray =
        wanted.into_iter().filter(|(partition, to)| held.get(partition) != Some(&to.position));
    let explained = astray.map(|(partition, _)| {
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

fn as_json(job: &Job, plan: &Plan, failures: Option<&Failures>) -> serde_json::Value {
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
    json!({
        "group": job.group,
        "executed": failures.is_some_and(Failures::is_empty),
        "partitions": Vec::from_iter(partitions),
        "notes": plan.notes,
    })
}

fn as_text(job: &Job, plan: &Plan, failures: Option<&Failures>) -> String {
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
