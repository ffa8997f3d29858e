//! The process's Prometheus metrics. Nothing is counted until [`enable`] is called.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    TextEncoder,
};

use super::status::{PartitionStatus, State, Status};
use crate::threads::lock;
use crate::verdict::AcceptResult;

const NAMESPACE: &str = "duraton_kafka";
/// The `status` of a request that ended without an answer.
const NO_ANSWER: &str = "none";
const REQUEST_BUCKETS: &[f64] =
    &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
/// Up to Kafka's default retention, a week.
const AGE_BUCKETS: &[f64] =
    &[0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0, 1800.0, 7200.0, 21600.0, 86400.0, 604800.0];

static METRICS: OnceLock<Option<Metrics>> = OnceLock::new();

/// How a record was settled.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// Duraton took it.
    Accepted,
    /// A filter or the tombstone setting dropped it.
    Filtered,
    /// It was set aside.
    Poison,
}

/// What a rebalance did to this member's partitions.
#[derive(Clone, Copy)]
pub enum Rebalance {
    /// It was given some.
    Assigned,
    /// It handed some back.
    Revoked,
    /// They were taken without a chance to commit.
    Lost,
}

/// Starts counting. A meter that was taken earlier stays silent.
pub fn enable() {
    METRICS.get_or_init(|| Metrics::new().inspect_err(complain).ok());
}

/// Whether anybody is listening.
pub fn is_enabled() -> bool {
    METRICS.get().is_some()
}

/// The meter of a topic. Every partition of it feeds the same series.
pub fn topic(name: &str) -> Arc<TopicMeter> {
    let Some(metrics) = enabled() else { return Arc::new(TopicMeter(None)) };
    let new = || TopicMeter(TopicSeries::new(&metrics.registry, name).inspect_err(complain).ok());
    lock(&metrics.topics).entry(name.to_owned()).or_insert_with(|| Arc::new(new())).clone()
}

/// Counts a commit that Kafka did not confirm.
pub fn commit_failed() {
    if let Some(metrics) = enabled() {
        metrics.commit_failures.inc();
    }
}

/// Counts a change to this member's partitions.
pub fn rebalanced(change: Rebalance) {
    if let Some(metrics) = enabled() {
        metrics.rebalances[change as usize].inc();
    }
}

/// Every series, in Prometheus's text format 0.0.4.
///
/// A partition's gauges are made anew from `status`, so they go away with the partition.
pub fn render(status: &Status) -> String {
    let text = status_gauges(status).and_then(|gauges| {
        let mut families = gauges.gather();
        families.extend(enabled().iter().flat_map(|all| all.registry.gather()));
        TextEncoder::new().encode_to_string(&families)
    });
    text.inspect_err(complain).unwrap_or_default()
}

/// Counts what happens to one topic's records.
pub struct TopicMeter(Option<TopicSeries>);

impl TopicMeter {
    /// Counts a record that needs nothing more.
    pub fn settled(&self, outcome: Outcome) {
        if let Some(series) = &self.0 {
            series.records[outcome as usize].inc();
        }
    }

    /// Counts what Duraton did with an event that it accepted.
    pub fn accepted(&self, result: AcceptResult) {
        if let Some(series) = &self.0 {
            series.accepted[result as usize].inc();
        }
    }

    /// Counts answers in a run of `deduped` that no crash or handover explains.
    pub fn unexplained_dedupes(&self, answers: u64) {
        if let Some(series) = &self.0 {
            series.unexplained_dedupes.inc_by(answers);
        }
    }

    /// Counts a request that ended, with or without an answer.
    pub fn answered(&self, status: Option<u16>, took: Duration) {
        let Some(series) = &self.0 else { return };
        let status = status.map(|code| code.to_string());
        series.answers.with_label_values(&[status.as_deref().unwrap_or(NO_ANSWER)]).inc();
        series.request_time.observe(took.as_secs_f64());
    }

    /// Notes the age of an accepted record, unless it has no timestamp or one in the future.
    pub fn delivered(&self, record_timestamp_ms: i64) {
        let Some(series) = &self.0 else { return };
        let now = jiff::Timestamp::now().as_millisecond();
        if (0..=now).contains(&record_timestamp_ms) {
            let age = (now - record_timestamp_ms) as f64 / 1000.0;
            series.age.observe(age);
        }
    }

    /// Counts an attempt that failed and is to be repeated.
    pub fn retried(&self) {
        if let Some(series) = &self.0 {
            series.retries.inc();
        }
    }

    /// Counts a record's headers that an accepted request went without.
    pub fn headers_left_out(&self, headers: u64) {
        if let Some(series) = self.0.as_ref().filter(|_| headers > 0) {
            series.headers_left_out.inc_by(headers);
        }
    }

    /// Counts a copy that did not reach the poison topic.
    pub fn poison_write_failed(&self) {
        if let Some(series) = &self.0 {
            series.poison_write_failures.inc();
        }
    }

    /// Counts records that Kafka removed before they were read.
    pub fn lost(&self, records: u64) {
        if let Some(series) = &self.0 {
            series.lost.inc_by(records);
        }
    }
}

struct TopicSeries {
    records: [IntCounter; 3],
    accepted: [IntCounter; AcceptResult::ALL.len()],
    unexplained_dedupes: IntCounter,
    answers: IntCounterVec,
    request_time: Histogram,
    age: Histogram,
    retries: IntCounter,
    headers_left_out: IntCounter,
    poison_write_failures: IntCounter,
    lost: IntCounter,
}

impl TopicSeries {
    /// Each series starts at 0, since Prometheus can't see the rise of one that is born at 1.
    fn new(registry: &Registry, topic: &str) -> prometheus::Result<Self> {
        let named = |name, help| named(name, help).const_label("topic", topic);
        let counter = |name, help| register(registry, IntCounter::with_opts(named(name, help))?);
        let counters = |name, help, label| {
            register(registry, IntCounterVec::new(named(name, help), &[label])?)
        };
        let histogram = |name, help, buckets: &[f64]| {
            let options = HistogramOpts::from(named(name, help)).buckets(buckets.to_vec());
            register(registry, Histogram::with_opts(options)?)
        };
        let records = counters("records_total", "Records settled, by outcome.", "outcome")?;
        let accepted = counters(
            "accepted_total",
            "Events that Duraton accepted, by what it did with them.",
            "result",
        )?;
        let answers = counters(
            "answers_total",
            "Requests to Duraton that ended, by HTTP status, or none without an answer.",
            "status",
        )?;
        answers.with_label_values(&[NO_ANSWER]);
        Ok(Self {
            records: ["accepted", "filtered", "poison"].map(|it| records.with_label_values(&[it])),
            accepted: AcceptResult::ALL.map(|result| accepted.with_label_values(&[result.label()])),
            unexplained_dedupes: counter(
                "unexplained_dedupes_total",
                "Answers in a run of deduped that no crash or handover explains.",
            )?,
            answers,
            request_time: histogram(
                "request_duration_seconds",
                "How long requests to Duraton took.",
                REQUEST_BUCKETS,
            )?,
            age: histogram(
                "record_age_seconds",
                "Time from a record's timestamp until Duraton accepted it.",
                AGE_BUCKETS,
            )?,
            retries: counter("retries_total", "Attempts that failed and were to be repeated.")?,
            headers_left_out: counter(
                "headers_left_out_total",
                "Record headers that accepted requests went without, as illegal or too long.",
            )?,
            poison_write_failures: counter(
                "poison_write_failures_total",
                "Failed attempts to copy a record to the poison topic.",
            )?,
            lost: counter(
                "records_lost_total",
                "Offsets that Kafka removed before they were read.",
            )?,
        })
    }
}

struct Metrics {
    registry: Registry,
    topics: Mutex<BTreeMap<String, Arc<TopicMeter>>>,
    commit_failures: IntCounter,
    rebalances: [IntCounter; 3],
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let build = named("build_info", "Always 1; the label gives the version.")
            .const_label("version", env!("CARGO_PKG_VERSION"));
        register(&registry, IntGauge::with_opts(build)?)?.set(1);
        let rebalances = named("rebalances_total", "Changes to this member's partitions.");
        let rebalances = register(&registry, IntCounterVec::new(rebalances, &["change"])?)?;
        let commit_failures = named("commit_failures_total", "Commits that Kafka did not confirm.");
        Ok(Self {
            topics: Mutex::default(),
            commit_failures: register(&registry, IntCounter::with_opts(commit_failures)?)?,
            rebalances: ["assigned", "revoked", "lost"]
                .map(|change| rebalances.with_label_values(&[change])),
            registry,
        })
    }
}

/// A gauge's value for a partition, where it is known.
type Reading = fn(&PartitionStatus) -> Option<f64>;

const PARTITION_GAUGES: &[(&str, &str, Reading)] = &[
    (
        "stall_seconds",
        "How long the partition has been held up; 0 when it is well or paused.",
        |partition| Some(partition.stall_seconds),
    ),
    ("lag", "Offsets from the oldest unsettled record to the partition's end.", |partition| {
        partition.lag.map(|lag| lag as f64)
    }),
    (
        "offsets_behind_transaction",
        "Offsets that an open transaction has held back for the stall warning's time or longer.",
        |partition| Some(partition.behind_transaction as f64),
    ),
    ("committed_offset", "The last commit that Kafka confirmed.", |partition| {
        partition.committed.map(|offset| offset as f64)
    }),
    ("paused", "1 while the partition is paused.", |partition| {
        Some(f64::from(partition.state == State::Paused))
    }),
    ("held_records", "Refused records that wait for their second try.", |partition| {
        Some(partition.held as f64)
    }),
    ("requests_in_flight", "Requests that Duraton has not answered yet.", |partition| {
        Some(partition.in_flight as f64)
    }),
    (
        "retention_remaining_seconds",
        "Time until retention may take a held-up or paused partition's oldest unsettled record.",
        |partition| partition.retention_seconds,
    ),
    (
        "retention_risk",
        "1 while a held-up or paused backlog has under a quarter of its retention left.",
        |partition| Some(f64::from(partition.retention_risk)),
    ),
];

fn status_gauges(status: &Status) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    let of_process = [
        (
            "connected",
            "1 while a Kafka broker answers.",
            usize::from(status.connected == Some(true)),
        ),
        (
            "missing_topics",
            "Listed topics that are absent or unreadable.",
            status.missing_topics.as_ref().map_or(0, Vec::len),
        ),
        (
            "reload_failed",
            "1 while the last reload was refused, so that the config file is not the one in force.",
            usize::from(status.reload_error.is_some()),
        ),
    ];
    for (name, help, value) in of_process {
        register(&registry, IntGauge::with_opts(named(name, help))?)?.set(value as i64);
    }
    let routes = named("route_info", "Always 1; the labels give each topic's route.");
    let routes = register(&registry, GaugeVec::new(routes, &["route", "topic"])?)?;
    for partition in &status.partitions {
        routes.with_label_values(&[&partition.route, &partition.topic]).set(1.0);
    }
    for (name, help, read) in PARTITION_GAUGES {
        let gauges = GaugeVec::new(named(name, help), &["topic", "partition"])?;
        for partition in &status.partitions {
            if let Some(value) = read(partition) {
                let labels = [&partition.topic, &partition.partition.to_string()];
                gauges.with_label_values(&labels).set(value);
            }
        }
        register(&registry, gauges)?;
    }
    Ok(registry)
}

fn enabled() -> Option<&'static Metrics> {
    METRICS.get()?.as_ref()
}

fn named(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(NAMESPACE)
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, it: C) -> prometheus::Result<C> {
    registry.register(Box::new(it.clone()))?;
    Ok(it)
}

fn complain(error: &prometheus::Error) {
    log::error!(event = "metrics_failed"; "the metrics are not available: {error}");
}
