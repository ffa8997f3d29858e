//! The connector's log lines, written for someone who has just been paged.

use std::fmt::{Display, Write as _};
use std::time::Duration;

use log::kv::{ToValue, Value};
use log::{Level, info, warn};

use super::checkpoint::Replacement;
use super::lag::Outlook;
use super::ledger::Jump;
use super::ports::{Headers, KafkaError, PoisonLog};
use super::settings::{
    OnPoison, RouteSettings, START_TIMEOUT, Settings, Source, Subscription, control_topic_of,
};
use super::state::{Note, Stall, Task, Totals};
use super::stopping::Exit;
use crate::record::{Offset, Partition, Position, Record, RefusedParts, is_plain};
use crate::telemetry::span;
use crate::threads;
use crate::trace::{TRACEPARENT, TraceId};
use crate::verdict::{Failure, Refusal};

/// Its threads get the usual `ulimit -s`.
const LIBRDKAFKA_STACK: usize = 8 << 20;

/// The partition that a line is about, and the settings that it is read under.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub partition: &'a Partition,
    pub route: &'a RouteSettings,
    pub process: &'a Settings,
    pub trace: Trace<'a>,
}

/// Where a line's trace id comes from. Headers are searched only for a line that is written.
#[derive(Clone, Copy)]
pub enum Trace<'a> {
    Known(Option<TraceId>),
    In(&'a dyn Headers),
}

impl Trace<'_> {
    pub fn id(self) -> Option<TraceId> {
        match self {
            Self::Known(id) => id,
            Self::In(headers) => TraceId::of_parent(headers.last(TRACEPARENT)?),
        }
    }
}

impl<'a> Subject<'a> {
    pub fn of_record(self, headers: &'a dyn Headers) -> Self {
        Self { trace: Trace::In(headers), ..self }
    }

    fn of_failure(self, failure: Option<&Failure>) -> Self {
        Self { trace: Trace::Known(failure.and_then(|it| it.trace_id)), ..self }
    }
}

fn chosen(topics: &Subscription) -> String {
    let patterns = topics.patterns.iter().map(|it| format!("topics that match {}", it.text));
    Vec::from_iter(topics.listed.iter().cloned().chain(patterns)).join(", ")
}

pub fn start(settings: &Settings) {
    let reading = match &settings.source {
        Source::Group { group, topics } => format!("{} as the group {group}", chosen(topics)),
        Source::Assign(topics) => {
            let names = topics.iter().map(|(topic, chosen)| {
                let chosen = chosen.iter().map(|index| Partition::new(topic.as_str(), *index));
                if chosen.len() == 0 { topic.clone() } else { list(&Vec::from_iter(chosen)) }
            });
            let names = Vec::from_iter(names);
            format!("{} with no group and no commits", names.join(" "))
        }
    };
    let (version, brokers) = (env!("CARGO_PKG_VERSION"), settings.brokers.join(","));
    let unnamed = settings.routes.iter().filter(|route| route.name.is_none());
    let posting = String::from_iter(unnamed.map(|route| format!(" and {}", posts(route))));
    info!(event = "started"; "duraton-kafka {version} reads {reading} from {brokers}{posting}");
    for route in settings.routes.iter().filter(|route| route.name.is_some()) {
        info!(event = "route_started", route = route.label(); "takes {} and {}", chosen(&route.topics), posts(route));
    }
}

fn posts(route: &RouteSettings) -> String {
    let poison = match &route.on_poison {
        OnPoison::Log => "is logged and committed".into(),
        OnPoison::Produce { topic } if route.poison_exactly_once => {
            format!("is copied to {topic} exactly once")
        }
        OnPoison::Produce { topic } => format!("is copied to {topic}"),
        OnPoison::Halt => "halts the connector".into(),
    };
    format!("posts to {}; a refused record {poison}", route.url)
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

pub fn assigned(partitions: &[Partition], held: usize) {
    info!(event = "partitions_assigned", held; "assigned {}", list(partitions));
}

pub fn revoked(partitions: &[Partition], held: usize) {
    info!(event = "partitions_revoked", held; "revoked {}", list(partitions));
}

pub fn lost(partitions: &[Partition]) {
    if !partitions.is_empty() {
        warn!(
            event = "partitions_lost";
            "lost {}: the group dropped this member, so their next owner repeats what was not \
             committed; look for a pause or an outage longer than session.timeout.ms",
            list(partitions)
        );
    }
}

pub fn unconfirmed(partitions: &[Partition]) {
    if !partitions.is_empty() {
        warn!(
            event = "commit_unconfirmed";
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
    warn!(event = "log_replaced", topic; "the topic {what}; its default dedupe ids now carry a mark, so that Duraton tells them from the old ones");
}

pub fn deduped(subject: Subject, record: &Record, run: u64) {
    let template = match subject.route.has_dedupe_template {
        true => "--dedupe-id gives different records one id; ",
        false => "",
    };
    let message = format!(
        "Duraton answered deduped to {run} records in a row that no crash or handover explains, so it \
         started no workflow for them. Likely causes: {template}the group was rewound, or another sends \
         the same topic, which is harmless; or the topic was made again or truncated unnoticed, and these \
         are new records: then stop the group, reset it to where they begin, and start with a new --dedupe-prefix"
    );
    line(Level::Warn, "unexplained_dedupes", subject, Some(record.offset.at()), &[], &message);
}

pub fn held_at_end() -> String {
    "giving up: with --exit-at-end, refused records are held, and no record up to the end is accepted \
     after them; they stay uncommitted, and the warnings above give the refusal and the remedy"
        .into()
}

/// Returns once the line is written, whatever the log's filter.
pub fn poison(
    subject: Subject,
    record: &Record,
    why: &Refusal,
    copied_to: Option<&str>,
    write: PoisonLog,
) -> Result<(), Failure> {
    let written = match copied_to.map(|topic| format!("poison record, copied to {topic}")) {
        Some(message) => {
            refusal_entry(Level::Warn, "poison_copied", subject, record, why, &message, write)
        }
        None => {
            let message = "poison record, discarded";
            refusal_entry(Level::Warn, "poison_discarded", subject, record, why, message, write)
        }
    };
    written.map_err(|error| Failure {
        cause: format!("cannot write to stderr: {error}"),
        remedy: Some("free the log's disk, or restart whatever reads it".into()),
        ..Failure::default()
    })
}

/// The halt of `--max-consecutive-poison`. A reset past the run is never advised: it may be an outage.
pub fn brake(subject: Subject, record: &Record, why: &Refusal, position: Option<Position>) {
    let message = format!(
        "halting on a poison record (refusal {} in a row, which is --max-consecutive-poison), and nothing \
         from offset {} on is committed; fix the cause and start again, or if the records really are bad, \
         start with a higher limit",
        subject.route.max_consecutive_poison.unwrap_or_default(),
        position.unwrap_or(record.offset.at()),
    );
    refusal(Level::Error, "halted", subject, record, why, &message);
}

/// The way past the record is given only if it `is_oldest`: the reset would skip any unsettled one below.
pub fn halt(subject: Subject, record: &Record, why: &Refusal, is_oldest: bool) {
    let advice = match is_oldest {
        true => {
            format!("fix the cause, or step past it with {}", step_past(subject, record.offset))
        }
        false => "earlier records are unsettled, and a line below says how to go on".into(),
    };
    let message = format!("halting on a poison record, which stays uncommitted; {advice}");
    refusal(Level::Error, "halted", subject, record, why, &message);
}

/// For a halt at `offset` that came while earlier records were unsettled, once the partition has drained.
pub fn halt_drained(subject: Subject, offset: Offset, position: Option<Position>) {
    let message = match position == Some(offset.at()) {
        true => format!("halted here, with all before it settled; fix the cause, or step past it with {}", step_past(subject, offset)),
        false => "halted here, with earlier records unsettled, which a reset past it would skip; start again to settle them first".into(),
    };
    line(Level::Error, "halted", subject, Some(offset.at()), &[], &message);
}

fn step_past(subject: Subject, offset: Offset) -> String {
    let (partition, next) = (subject.partition, offset.after());
    match skip_command(subject.process, partition, offset) {
        Some(command) => format!("`{command}`"),
        None if subject.process.backfill.is_some() => {
            format!("{partition}={next} in the --from below")
        }
        None => format!("`--assign {partition} --from {next}`"),
    }
}

/// `None` with no group.
fn skip_command(settings: &Settings, partition: &Partition, offset: Offset) -> Option<String> {
    let ((topic, group), brokers) = (settings.orders()?, settings.brokers.join(","));
    let topic = (topic != control_topic_of(group)).then(|| format!(" --control-topic {topic}"));
    let group =
        if is_plain(group) { group.into() } else { format!("'{}'", group.replace('\'', r"'\''")) };
    let topic = topic.unwrap_or_default();
    Some(format!(
        "duraton-kafka skip {partition}:{offset} --execute -b {brokers} -G {group}{topic}"
    ))
}

/// To follow a sentence about a record that holds its partition up.
fn how_to_skip(subject: Subject, at: Option<Position>) -> String {
    let command = at.and_then(|at| skip_command(subject.process, subject.partition, Offset(at.0)));
    command
        .map(|it| format!("; if the record is at fault, set it aside with `{it}`"))
        .unwrap_or_default()
}

pub fn retention(subject: Subject, at: Option<Position>, outlook: Outlook) {
    let (threat, setting) = match outlook.time_left.filter(|_| outlook.short_of_time) {
        Some(Duration::ZERO) => ("at any moment".into(), "retention.ms"),
        Some(left) => (format!("in {}", span(left)), "retention.ms"),
        None => ("soon, as it nears the topic's size limit".into(), "retention.bytes"),
    };
    let message = format!(
        "retention may delete this partition's undelivered backlog {threat}; end the stall or the pause, or raise the topic's {setting}"
    );
    line(Level::Warn, "retention_risk", subject, at, &[], &message);
}

pub fn summary(totals: Totals, ran: Duration, exit: Exit) {
    let Totals { accepted, filtered, poison, retries } = totals;
    if exit != Exit::BadConfig {
        info!(event = "stopped", accepted, skipped = filtered, poison, retries, exit = exit.code(); "stopped after {}", span(ran));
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

/// The most of a value that `--log-payloads` shows.
const PAYLOAD_SHOWN: usize = 4_096;

/// A line about one place in a partition. A field that is `None` is left out.
pub fn line(
    level: Level,
    event: &str,
    subject: Subject,
    at: Option<Position>,
    more: &[(&str, Option<Value>)],
    message: &str,
) {
    if level <= log::max_level() {
        entry(level, event, subject, at, more, message, |entry| log::logger().log(entry));
    }
}

fn entry<T>(
    level: Level,
    event: &str,
    subject: Subject,
    at: Option<Position>,
    more: &[(&str, Option<Value>)],
    message: &str,
    write: impl FnOnce(&log::Record) -> T,
) -> T {
    let trace_id = subject.trace.id().map(|id| id.to_string());
    let place = [
        ("event", Some(Value::from(event))),
        ("topic", Some(Value::from(&*subject.partition.topic))),
        ("partition", Some(subject.partition.index.into())),
        ("offset", at.map(|at| at.0.into())),
        ("route", subject.route.name.as_deref().map(Value::from)),
        ("trace_id", trace_id.as_deref().map(Value::from)),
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

pub fn note(subject: Subject, note: Note) {
    match note {
        Note::Failed { task, at, attempt, failure, wait, told } => {
            let level = if told { Level::Warn } else { Level::Debug };
            let fields =
                [("status", failure.status.map(Value::from)), ("attempts", Some(attempt.into()))];
            let message =
                format!("{} failed, and is retried in {}: {}", noun(task), span(wait), failure);
            line(
                level,
                "attempt_failed",
                subject.of_failure(Some(&failure)),
                at,
                &fields,
                &message,
            );
        }
        Note::Recovered { at, failures, after } => {
            let fields = [("failures", Some(failures.into()))];
            line(
                Level::Info,
                "recovered",
                subject,
                at,
                &fields,
                &format!("recovered after {}", span(after)),
            );
        }
        Note::Jumped(Jump::Removed { from, to }) => {
            let message = format!(
                "offsets {from} to {} were deleted from Kafka before they were delivered; going on \
                 from {to}; check the topic's retention",
                to.0 - 1
            );
            line(
                Level::Error,
                "records_lost",
                subject,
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
            line(Level::Warn, "log_went_back", subject, Some(to), &[], &message);
        }
        Note::Jumped(Jump::Truncated { from, to, mark }) => {
            let message = format!(
                "the log was truncated from offset {from} to {to}, as after an unclean election; \
                 reading goes on from there, and the default dedupe ids carry a new mark"
            );
            let mark = mark.map(|mark| mark.to_string());
            let fields = [("mark", mark.as_deref().map(Value::from))];
            line(Level::Warn, "log_replaced", subject, Some(to), &fields, &message);
        }
        Note::Held { first, refusals, failure } => {
            let message = format!(
                "held here, after {refusals} of the topic's records in a row were refused: {failure}{}",
                how_to_skip(subject, Some(first.at()))
            );
            let fields = [("status", failure.status.map(Value::from))];
            line(Level::Warn, "held", subject, Some(first.at()), &fields, &message);
        }
        Note::TryingAgain { from, records } => {
            let message = "a record of the topic was accepted, so the refused ones are tried again";
            line(
                Level::Info,
                "hold_ended",
                subject,
                Some(from),
                &[("records", Some(records.into()))],
                message,
            );
        }
    }
}

pub fn stall(subject: Subject, stall: &Stall) {
    let why = match (&stall.last, stall.task) {
        (Some(failure), task) => format!("{} keeps failing: {}", noun(task), failure),
        (None, Task::Commit) => {
            "Kafka has not confirmed a commit; check the group's coordinator".into()
        }
        (None, task) => format!("{} has had no answer yet", noun(task)),
    };
    let way_out = how_to_skip(subject, stall.at.filter(|_| stall.task == Task::Send));
    let status = stall.last.as_ref().and_then(|failure| failure.status);
    let fields = [("status", status.map(Value::from)), ("attempts", Some(stall.attempts.into()))];
    line(
        Level::Warn,
        "stalled",
        subject.of_failure(stall.last.as_ref()),
        stall.at,
        &fields,
        &format!("stalled for {}: {why}{way_out}", span(stall.lasted)),
    );
}

pub fn accepted(subject: Subject, record: &Record) {
    line(Level::Debug, "record_accepted", subject, Some(record.offset.at()), &[], "accepted");
}

pub fn dropped(subject: Subject, record: &Record, why: &dyn Display) {
    if log::log_enabled!(Level::Debug) {
        let message = format!("filtered: {why}");
        line(Level::Debug, "record_filtered", subject, Some(record.offset.at()), &[], &message);
    }
}

pub fn refusal(
    level: Level,
    event: &str,
    subject: Subject,
    record: &Record,
    why: &Refusal,
    message: &str,
) {
    refusal_entry(level, event, subject, record, why, message, |entry| log::logger().log(entry));
}

fn refusal_entry<T>(
    level: Level,
    event: &str,
    subject: Subject,
    record: &Record,
    why: &Refusal,
    message: &str,
    write: impl FnOnce(&log::Record) -> T,
) -> T {
    let mark = record.mark.map(|mark| mark.to_string());
    let parts = why.parts.as_ref().map(RefusedParts::list);
    let shown = record.value.as_deref().filter(|_| subject.process.log_payloads);
    let payload =
        shown.map(|value| String::from_utf8_lossy(&value[..value.len().min(PAYLOAD_SHOWN)]));
    let fields = [
        ("mark", mark.as_deref().map(Value::from)),
        ("parts", parts.as_deref().map(Value::from)),
        ("status", why.status.map(Value::from)),
        ("reason", Some(why.reason.as_str().into())),
        ("payload", payload.as_deref().map(Value::from)),
    ];
    entry(level, event, subject, Some(record.offset.at()), &fields, message, write)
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
