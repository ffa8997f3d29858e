//! The log lines that follow a record on its way, for the connector and `replay` alike.

use std::io;

use log::Level;
use log::kv::{ToValue, Value};

use super::ledger::Jump;
use super::state::{Note, Stall, Task};
use crate::event::Dropped;
use crate::record::{Partition, Position, Record};
use crate::telemetry::span;
use crate::verdict::Refusal;

/// The most of a value that `--log-payloads` shows.
const PAYLOAD_SHOWN: usize = 4_096;

/// A line about one place in a partition. A field that is `None` is left out.
pub fn line(
    level: Level,
    partition: &Partition,
    at: Option<Position>,
    more: &[(&str, Option<Value>)],
    message: &str,
) {
    if level <= log::max_level() {
        entry(level, partition, at, more, message, |entry| log::logger().log(entry));
    }
}

fn entry<T>(
    level: Level,
    partition: &Partition,
    at: Option<Position>,
    more: &[(&str, Option<Value>)],
    message: &str,
    write: impl FnOnce(&log::Record) -> T,
) -> T {
    let place = [
        ("topic", Some(Value::from(&*partition.topic))),
        ("partition", Some(partition.index.into())),
        ("offset", at.map(|at| at.0.into())),
    ];
    let fields = place
        .iter()
        .chain(more)
        .filter_map(|(name, value)| Some((*name, value.as_ref()?.to_value())));
    let fields: Vec<_> = fields.collect();
    write(
        &log::Record::builder()
            .level(level)
            .target(module_path!())
            .key_values(&fields)
            .args(format_args!("{message}"))
            .build(),
    )
}

pub fn note(partition: &Partition, note: Note) {
    match note {
        Note::Failed { task, at, attempt, failure, wait, told } => {
            let level = if told { Level::Warn } else { Level::Debug };
            let fields =
                [("status", failure.status.map(Value::from)), ("attempts", Some(attempt.into()))];
            let message =
                format!("{} failed, and is retried in {}: {}", noun(task), span(wait), failure);
            line(level, partition, at, &fields, &message);
        }
        Note::Recovered { at, failures, after } => {
            let fields = [("failures", Some(failures.into()))];
            line(Level::Info, partition, at, &fields, &format!("recovered after {}", span(after)));
        }
        Note::Jumped(Jump::Removed { from, to }) => {
            let message = format!(
                "offsets {from} to {} were deleted from Kafka before they were delivered; going on \
                 from {to}; check the topic's retention",
                to.0 - 1
            );
            line(
                Level::Error,
                partition,
                Some(from),
                &[("missing", Some((to.0 - from.0).into()))],
                &message,
            );
        }
        Note::Jumped(Jump::Back { from, to }) => {
            let message = format!(
                "the log went back from offset {from} to {to}, and no leader epoch shows why; if it \
                 was truncated or its topic was made again, its dedupe ids repeat, and Duraton may \
                 drop new records: restart with a new duraton.dedupePrefix (--dedupe-prefix)"
            );
            line(Level::Warn, partition, Some(to), &[], &message);
        }
        Note::Jumped(Jump::Truncated { from, to, mark }) => {
            let message = format!(
                "the log was truncated from offset {from} to {to}, as after an unclean election; \
                 reading goes on from there, and the default dedupe ids carry a new mark"
            );
            let mark = mark.map(|mark| mark.to_string());
            let fields = [("mark", mark.as_deref().map(Value::from))];
            line(Level::Warn, partition, Some(to), &fields, &message);
        }
        Note::Held { first, refusals, failure } => {
            let message = format!(
                "held here, after {refusals} of the topic's records in a row were refused: {failure}"
            );
            let fields = [("status", failure.status.map(Value::from))];
            line(Level::Warn, partition, Some(first.at()), &fields, &message);
        }
        Note::TryingAgain { from, records } => {
            let message = "a record of the topic was accepted, so the refused ones are tried again";
            line(Level::Info, partition, Some(from), &[("records", Some(records.into()))], message);
        }
    }
}

pub fn stall(partition: &Partition, stall: &Stall) {
    let why = match (&stall.last, stall.task) {
        (Some(failure), task) => format!("{} keeps failing: {}", noun(task), failure),
        (None, Task::Commit) => {
            "Kafka has not confirmed a commit; check the group's coordinator".into()
        }
        (None, task) => format!("{} has had no answer yet", noun(task)),
    };
    let status = stall.last.as_ref().and_then(|failure| failure.status);
    let fields = [("status", status.map(Value::from)), ("attempts", Some(stall.attempts.into()))];
    line(
        Level::Warn,
        partition,
        stall.at,
        &fields,
        &format!("stalled for {}: {why}", span(stall.lasted)),
    );
}

pub fn settled(record: &Record, how: &str) {
    line(Level::Debug, &record.partition, Some(record.offset.at()), &[], how);
}

pub fn dropped(record: &Record, why: &Dropped) {
    if log::log_enabled!(Level::Debug) {
        settled(record, &format!("skipped: {why}"));
    }
}

pub fn refusal(level: Level, log_payloads: bool, record: &Record, why: &Refusal, message: &str) {
    refusal_entry(level, log_payloads, record, why, message, |entry| log::logger().log(entry));
}

pub fn poison_line(
    log_payloads: bool,
    record: &Record,
    why: &Refusal,
    message: &str,
    write: fn(&log::Record) -> io::Result<()>,
) -> io::Result<()> {
    refusal_entry(Level::Warn, log_payloads, record, why, message, write)
}

fn refusal_entry<T>(
    level: Level,
    log_payloads: bool,
    record: &Record,
    why: &Refusal,
    message: &str,
    write: impl FnOnce(&log::Record) -> T,
) -> T {
    let mark = record.mark.map(|mark| mark.to_string());
    let shown = record.value.as_deref().filter(|_| log_payloads);
    let payload =
        shown.map(|value| String::from_utf8_lossy(&value[..value.len().min(PAYLOAD_SHOWN)]));
    let fields = [
        ("mark", mark.as_deref().map(Value::from)),
        ("status", why.status.map(Value::from)),
        ("reason", Some(why.reason.as_str().into())),
        ("payload", payload.as_deref().map(Value::from)),
    ];
    entry(level, &record.partition, Some(record.offset.at()), &fields, message, write)
}

fn noun(task: Task) -> &'static str {
    match task {
        Task::Fetch => "the fetch",
        Task::Send => "the delivery",
        Task::Copy => "the copy to the poison topic",
        Task::Commit => "the commit",
        Task::Log => "the line of a poison record",
    }
}
