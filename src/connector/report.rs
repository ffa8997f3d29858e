//! The connector's log lines, written for someone who has just been paged.

use std::fmt::Write as _;
use std::time::Duration;

use log::kv::{ToValue, Value};
use log::{Level, info, warn};

use super::Exit;
use super::startup::PATIENCE;
use crate::config::{Config, OnPoison, Source};
use crate::event::Dropped;
use crate::kafka::KafkaError;
use crate::record::{Offset, Partition, Position, Record};
use crate::rules::ledger::Jump;
use crate::rules::partition::{Note, SUSPECT_RUN, Stall, Task, Totals};
use crate::rules::retention::Outlook;
use crate::rules::verdict::Refusal;

/// The most of a value that `--log-payloads` shows.
const PAYLOAD_SHOWN: usize = 4_096;

const IDS_REPEAT: &str = "its dedupe ids repeat, so Duraton may drop new records as duplicates: \
                          restart with a new duraton.dedupePrefix (--dedupe-prefix)";

/// A line about one place in a partition. A field that is `None` is left out.
fn line(
    level: Level,
    partition: &Partition,
    at: Option<Position>,
    more: &[(&str, Option<Value>)],
    message: &str,
) {
    if level > log::max_level() {
        return;
    }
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
    log::logger().log(
        &log::Record::builder()
            .level(level)
            .target(module_path!())
            .key_values(&fields)
            .args(format_args!("{message}"))
            .build(),
    );
}

pub fn start(config: &Config) {
    let reading = match &config.source {
        Source::Group { group, topics } => {
            let pattern =
                topics.pattern.iter().map(|pattern| format!("topics that match {}", pattern.text));
            let names: Vec<_> = topics.listed.iter().cloned().chain(pattern).collect();
            format!("{} as the group {group}", names.join(", "))
        }
        Source::Assign(topics) => {
            let name = |(topic, chosen): (&String, &std::collections::BTreeSet<i32>)| match chosen
                .is_empty()
            {
                true => topic.clone(),
                false => list(
                    &chosen
                        .iter()
                        .map(|index| Partition::new(topic.as_str(), *index))
                        .collect::<Vec<_>>(),
                ),
            };
            let names: Vec<_> = topics.iter().map(name).collect();
            format!("{} with no group and no commits", names.join(" "))
        }
    };
    let poison = match &config.on_poison {
        OnPoison::Log => "is logged and committed".into(),
        OnPoison::Produce { topic } => format!("is copied to {topic}"),
        OnPoison::Halt => "halts the connector".into(),
    };
    info!(
        "duraton-kafka {} reads {reading} from {} and posts to {}; a refused record {poison}",
        env!("CARGO_PKG_VERSION"),
        config.cluster.brokers.join(","),
        config.destination.url.address,
    );
}

pub fn no_client(kind: &str, error: &KafkaError) -> String {
    format!("cannot make the Kafka {kind}: {error}; check the Kafka properties (-X)")
}

pub fn gave_up() -> String {
    format!(
        "giving up: with --exit-at-end the topics must be readable within {}, and the warnings above say why they are not",
        span(PATIENCE)
    )
}

pub fn change(verb: &str, partitions: &[Partition], held: usize) {
    info!(held; "{verb} {}", list(partitions));
}

pub fn lost(partitions: &[Partition]) {
    if !partitions.is_empty() {
        warn!(
            "lost {}: the group dropped this member, so their next owner repeats what was not \
             committed; look for a pause or an outage longer than session.timeout.ms",
            list(partitions)
        );
    }
}

pub fn unconfirmed(partitions: &[Partition]) {
    if !partitions.is_empty() {
        warn!(
            "the last commit of {} was not confirmed, so their latest records may be sent again",
            list(partitions)
        );
    }
}

pub fn replaced(topic: &str) {
    warn!(topic; "the topic was deleted and made again, and is read from its beginning; {IDS_REPEAT}");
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
                "the log went back from offset {from} to {to}: it was truncated, or its topic was made again; {IDS_REPEAT}"
            );
            line(Level::Warn, partition, Some(to), &[], &message);
        }
        Note::SuspectRun { first } => {
            let message = format!(
                "{SUSPECT_RUN} records in a row were poison, so the set-up is likely wrong; once it \
                 is mended, rewind {partition} to offset {first}"
            );
            line(Level::Error, partition, Some(first.at()), &[], &message);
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

pub fn poison(config: &Config, record: &Record, why: &Refusal) {
    let message = match &config.on_poison {
        OnPoison::Produce { topic } => format!("poison record, copied to {topic}"),
        OnPoison::Log | OnPoison::Halt => "poison record, skipped".into(),
    };
    refusal(Level::Warn, config, record, why, &message);
}

/// The way past the record is given only if it `is_oldest`: the reset would skip any unsettled one below.
pub fn halt(config: &Config, record: &Record, why: &Refusal, is_oldest: bool) {
    let brake = match config.max_consecutive_poison.filter(|_| config.on_poison != OnPoison::Halt) {
        Some(most) => format!(" (refusal {most} in a row, which is --max-consecutive-poison)"),
        None => String::new(),
    };
    let advice = match is_oldest {
        true => format!(
            "mend the cause, or step past it with {}",
            step_past(config, &record.partition, record.offset)
        ),
        false => "earlier records are unsettled, and a line below says how to go on".into(),
    };
    let message = format!("halting on a poison record{brake}, which stays uncommitted; {advice}");
    refusal(Level::Error, config, record, why, &message);
}

/// For a halt at `offset` that came while earlier records were unsettled, once the partition has drained.
pub fn halt_drained(
    config: &Config,
    partition: &Partition,
    offset: Offset,
    position: Option<Position>,
) {
    let message = match position == Some(offset.at()) {
        true => format!("halted here, with all before it settled; mend the cause, or step past it with {}", step_past(config, partition, offset)),
        false => "halted here, with earlier records unsettled, which a reset past it would skip; start again to settle them first".into(),
    };
    line(Level::Error, partition, Some(offset.at()), &[], &message);
}

fn step_past(config: &Config, partition: &Partition, offset: Offset) -> String {
    let next = offset.after();
    match &config.source {
        Source::Group { group, .. } => {
            let plain = group.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let group =
                if plain { group.clone() } else { format!("'{}'", group.replace('\'', r"'\''")) };
            let brokers = config.cluster.brokers.join(",");
            format!(
                "`duraton-kafka offsets reset {partition} --to {next} --execute -b {brokers} -G {group}`"
            )
        }
        Source::Assign(_) => format!("`--assign {partition} --from {next}`"),
    }
}

pub fn retention(partition: &Partition, at: Option<Position>, outlook: Outlook) {
    let (threat, setting) = match outlook.time_left.filter(|_| outlook.short_of_time) {
        Some(Duration::ZERO) => ("at any moment".into(), "retention.ms"),
        Some(left) => (format!("in {}", span(left)), "retention.ms"),
        None => ("soon, as it nears the topic's size limit".into(), "retention.bytes"),
    };
    let message = format!(
        "retention may delete this partition's undelivered backlog {threat}; end the stall or the pause, or raise the topic's {setting}"
    );
    line(Level::Warn, partition, at, &[], &message);
}

pub fn refusal(level: Level, config: &Config, record: &Record, why: &Refusal, message: &str) {
    let shown = record.value.as_deref().filter(|_| config.log_payloads);
    let payload =
        shown.map(|value| String::from_utf8_lossy(&value[..value.len().min(PAYLOAD_SHOWN)]));
    let fields = [
        ("status", why.status.map(Value::from)),
        ("reason", Some(why.reason.as_str().into())),
        ("payload", payload.as_deref().map(Value::from)),
    ];
    line(level, &record.partition, Some(record.offset.at()), &fields, message);
}

pub fn summary(totals: Totals, ran: Duration, exit: Exit) {
    let Totals { accepted, skipped, poison, retries } = totals;
    if exit != Exit::BadConfig {
        info!(accepted, skipped, poison, retries, exit = exit.code(); "stopped after {}", span(ran));
    }
}

fn noun(task: Task) -> &'static str {
    match task {
        Task::Fetch => "the fetch",
        Task::Send => "the delivery",
        Task::Copy => "the copy to the poison topic",
        Task::Commit => "the commit",
    }
}

/// As `orders:0,1 refunds:2`.
fn list(partitions: &[Partition]) -> String {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort();
    let mut text = String::new();
    for (position, partition) in sorted.iter().enumerate() {
        _ = match position.checked_sub(1).map(|before| sorted[before].topic == partition.topic) {
            Some(true) => write!(text, ",{}", partition.index),
            Some(false) => write!(text, " {partition}"),
            None => write!(text, "{partition}"),
        };
    }
    if text.is_empty() { "no partitions".into() } else { text }
}

fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()).replace(".0s", "s"),
        seconds @ 60..3_600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3_600, seconds / 60 % 60),
    }
}
