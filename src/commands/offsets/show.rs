//! `offsets show`: each partition's commit, end and lag, and the age of its next record.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::{Job, Stop};
use crate::commands::group_offsets::{Standing, Standings};
use crate::commands::output::{Line, PLAIN, Table, counted, json_line, paragraph, print, time};
use crate::commands::setup::KAFKA_TIMEOUT;
use crate::commands::setup::ask;
use crate::kafka::Scan;
use crate::record::{Offset, Partition};
use crate::telemetry::whole_span;

/// For reading every partition's next record. The offsets are worth showing without them.
const READING_TIME: Duration = Duration::from_secs(15);

/// A partition's next record and its timestamp, or `None` where it is known that none waits.
type Heads = BTreeMap<Partition, Option<(Offset, i64)>>;

pub(super) fn run(job: &Job) -> Result<u8, Stop> {
    let Standings { mut all, missing } = job.clients.standings(job.config, &job.selector)?;
    all.retain(|standing| job.selector.matches(&standing.partition));
    if all.is_empty() {
        return Err(super::plan::nothing_chosen(job.group, missing).into());
    }
    let members = ask("describe the group", || job.clients.committed.members(job.group))?;
    let mut notes: Vec<_> = missing.iter().map(|missing| format!("Left out: {missing}.")).collect();
    let heads = heads(job, &all, &mut notes);
    notes.extend(all.iter().flat_map(remarks));
    if all.iter().any(|standing| standing.committed.is_none()) {
        notes.push(
            "Where there is no commit, the lag counts from where these settings would start."
                .into(),
        );
    }

    let now = Timestamp::now().as_millisecond();
    let head = |standing: &Standing| heads.get(&standing.partition).copied().flatten();
    let age = |standing: &Standing| {
        let (_, millis) = head(standing).filter(|(_, millis)| *millis >= 0)?;
        Some((now - millis).max(0).unsigned_abs())
    };
    if job.as_json {
        let partitions = all.iter().map(|standing| {
            json!({
                "topic": *standing.partition.topic,
                "partition": standing.partition.index,
                "oldest": standing.oldest.0,
                "committed": standing.committed.map(|at| at.0),
                "end": standing.end.0,
                "lag": standing.lag(),
                "mark": standing.resume.log.latest_mark(),
                "nextOffset": head(standing).map(|(offset, _)| offset.0),
                "nextTimestamp": head(standing).and_then(|(_, millis)| time(millis)),
                "nextAgeSeconds": age(standing).map(|millis| millis as f64 / 1e3),
            })
        });
        return Ok(print(&json_line(&json!({
            "group": job.group,
            "members": Vec::from_iter(members.iter().map(ToString::to_string)),
            "partitions": Vec::from_iter(partitions),
            "notes": notes,
        }))));
    }

    let heading = ["PARTITION", "OLDEST", "COMMITTED", "END", "LAG", "NEXT AGE", "MARK"];
    let has_marks = all.iter().any(|standing| standing.resume.log.latest_mark().is_some());
    let columns = heading.len() - usize::from(!has_marks);
    let mut table = Table::new(&heading[..columns], 1..columns);
    table.rows.extend(all.iter().map(|standing| {
        let none_waits = heads.get(&standing.partition) == Some(&None);
        let cells = [
            standing.partition.to_string(),
            standing.oldest.to_string(),
            standing.committed.map_or("none".into(), |at| at.to_string()),
            standing.end.to_string(),
            standing.lag().to_string(),
            match age(standing) {
                Some(millis) => whole_span(millis / 1_000),
                None if none_waits => "-".into(),
                None => "unknown".into(),
            },
            standing.resume.log.latest_mark().map_or("-".into(), String::from),
        ];
        Line::cells(PLAIN, &cells[..columns])
    }));
    let summary = format!(
        "The group {} has {}, and {} to read.",
        job.group,
        counted(members.len(), "live member"),
        match all.iter().map(Standing::lag).sum() {
            0_i64 => "nothing".into(),
            lag => format!("up to {}", counted(lag, "record")),
        }
    );
    let notes: String = [summary].iter().chain(&notes).map(|note| paragraph("", note)).collect();
    Ok(print(&format!("{table}\n{notes}")))
}

fn remarks(standing: &Standing) -> impl Iterator<Item = String> {
    let Standing { partition, end, written, .. } = standing;
    let open = (written > end).then(|| {
        let held = counted(written.0 - end.0, "more offset");
        format!("A transaction that is open at {partition}:{end} holds back {held}.")
    });
    standing.surprises().chain(open)
}

fn heads(job: &Job, all: &[Standing], notes: &mut Vec<String>) -> Heads {
    let deadline = Instant::now() + READING_TIME;
    let stretches = all.iter().map(|it| (it.partition.clone(), it.next..it.end));
    let mut scan = Scan::new(&job.clients.committed, stretches, KAFKA_TIMEOUT);
    let mut heads = Heads::new();
    let trouble = loop {
        match scan.next() {
            None => break None,
            Some(Err(error)) => break Some(format!("cannot read {}", error.explained())),
            Some(Ok(_)) if Instant::now() > deadline => {
                break Some(format!("reading took over {READING_TIME:?}; name one topic"));
            }
            Some(Ok((record, _))) => {
                scan.leave(&record.partition);
                heads.insert(record.partition, Some((record.offset, record.timestamp)));
            }
        }
    };
    for standing in all.iter().filter(|standing| trouble.is_none() || standing.lag() == 0) {
        heads.entry(standing.partition.clone()).or_default();
    }
    notes.extend(trouble.map(|trouble| format!("Some ages are unknown: {trouble}.")));
    heads
}
