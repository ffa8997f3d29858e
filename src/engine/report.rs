//! The connector's log lines, written for someone who has just been paged.

use std::fmt::Write as _;
use std::time::Duration;

use log::{Level, info, warn};

use super::Exit;
use super::identity::Replacement;
use super::ports::KafkaError;
pub use super::record_log::{dropped, note, settled, stall};
use super::record_log::{line, poison_line, refusal};
use super::retention::Outlook;
use super::settings::{OnPoison, Settings, Source};
use super::shared::Shared;
use super::startup::START_TIMEOUT;
use super::state::Totals;
use crate::record::{Offset, Partition, Position, Record};
use crate::telemetry::span;
use crate::threads;
use crate::verdict::{Failure, Refusal};

/// Its threads get the usual `ulimit -s`.
const LIBRDKAFKA_STACK: usize = 8 << 20;

pub fn start(settings: &Settings) {
    let reading = match &settings.source {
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
    let poison = match &settings.on_poison {
        OnPoison::Log => "is logged and committed".into(),
        OnPoison::Produce { topic } if settings.poison_exactly_once => {
            format!("is copied to {topic} exactly once")
        }
        OnPoison::Produce { topic } => format!("is copied to {topic}"),
        OnPoison::Halt => "halts the connector".into(),
    };
    info!(
        "duraton-kafka {} reads {reading} from {} and posts to {}; a refused record {poison}",
        env!("CARGO_PKG_VERSION"),
        settings.brokers.join(","),
        settings.url,
    );
}

pub fn no_client(kind: &str, error: &KafkaError) -> String {
    let remedy = match error.to_string().contains("Failed to create thread") {
        true => threads::remedy(LIBRDKAFKA_STACK),
        false => "check the Kafka properties (-X)".into(),
    };
    format!("cannot make the Kafka {kind}: {error}; {remedy}")
}

pub fn gave_up() -> String {
    format!(
        "giving up: with --exit-at-end the topics must be readable within {}, and the warnings above say why they are not",
        span(START_TIMEOUT)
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

pub fn replaced(topic: &str, how: Replacement) {
    let what = match how {
        Replacement::NewTopic => "was deleted and made again, and is read from its beginning",
        Replacement::NewCluster => {
            "is on another cluster than its commits name, and is read from them"
        }
    };
    warn!(topic; "the topic {what}; its default dedupe ids now carry a mark, so that Duraton tells them from the old ones");
}

pub fn deduped(settings: &Settings, record: &Record, run: u64) {
    let template = match settings.has_dedupe_template {
        true => "--dedupe-id gives different records one id; ",
        false => "",
    };
    let message = format!(
        "Duraton answered deduped to {run} records in a row that no crash or handover explains, so it \
         started no workflow for them. Likely causes: {template}the group was rewound, or another sends \
         the same topic, which is harmless; or the topic was made again or truncated unnoticed, and these \
         are new records: then stop the group, reset it to where they begin, and start with a new --dedupe-prefix"
    );
    line(Level::Warn, &record.partition, Some(record.offset.at()), &[], &message);
}

pub fn held_at_end() -> String {
    "giving up: with --exit-at-end, refused records are held, and no record up to the end is accepted \
     after them; they stay uncommitted, and the warnings above give the refusal and the remedy"
        .into()
}

/// Returns once the line is written, whatever the log's filter.
pub fn poison(shared: &Shared, record: &Record, why: &Refusal) -> Result<(), Failure> {
    let Shared { settings, ports, .. } = shared;
    let message = match &settings.on_poison {
        OnPoison::Produce { topic } => format!("poison record, copied to {topic}"),
        OnPoison::Log | OnPoison::Halt => "poison record, skipped".into(),
    };
    poison_line(settings.log_payloads, record, why, &message, ports.poison_log).map_err(|error| {
        Failure {
            cause: format!("cannot write to stderr: {error}"),
            remedy: Some("free the log's disk, or restart whatever reads it".into()),
            ..Failure::default()
        }
    })
}

/// The halt of `--max-consecutive-poison`. A reset past the run is never advised: it may be an outage.
pub fn brake(settings: &Settings, record: &Record, why: &Refusal, position: Option<Position>) {
    let message = format!(
        "halting on a poison record (refusal {} in a row, which is --max-consecutive-poison), and nothing \
         from offset {} on is committed; fix the cause and start again, or if the records really are bad, \
         start with a higher limit",
        settings.max_consecutive_poison.unwrap_or_default(),
        position.unwrap_or(record.offset.at()),
    );
    refusal(Level::Error, settings.log_payloads, record, why, &message);
}

/// The way past the record is given only if it `is_oldest`: the reset would skip any unsettled one below.
pub fn halt(settings: &Settings, record: &Record, why: &Refusal, is_oldest: bool) {
    let advice = match is_oldest {
        true => format!(
            "fix the cause, or step past it with {}",
            step_past(settings, &record.partition, record.offset)
        ),
        false => "earlier records are unsettled, and a line below says how to go on".into(),
    };
    let message = format!("halting on a poison record, which stays uncommitted; {advice}");
    refusal(Level::Error, settings.log_payloads, record, why, &message);
}

/// For a halt at `offset` that came while earlier records were unsettled, once the partition has drained.
pub fn halt_drained(
    settings: &Settings,
    partition: &Partition,
    offset: Offset,
    position: Option<Position>,
) {
    let message = match position == Some(offset.at()) {
        true => format!("halted here, with all before it settled; fix the cause, or step past it with {}", step_past(settings, partition, offset)),
        false => "halted here, with earlier records unsettled, which a reset past it would skip; start again to settle them first".into(),
    };
    line(Level::Error, partition, Some(offset.at()), &[], &message);
}

fn step_past(settings: &Settings, partition: &Partition, offset: Offset) -> String {
    let next = offset.after();
    match &settings.source {
        Source::Group { group, .. } => {
            let plain = group.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            let group =
                if plain { group.clone() } else { format!("'{}'", group.replace('\'', r"'\''")) };
            let brokers = settings.brokers.join(",");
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

pub fn summary(totals: Totals, ran: Duration, exit: Exit) {
    let Totals { accepted, skipped, poison, retries } = totals;
    if exit != Exit::BadConfig {
        info!(accepted, skipped, poison, retries, exit = exit.code(); "stopped after {}", span(ran));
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
