//! Turns what was typed into a [`Config`], or into every reason why it can't be one.

use super::effective::{Effective, effective};
use super::findings::Findings;
use super::logging::{Logging, logging};
use super::properties::{PropertyCheck, cluster};
use super::reader::Reader;
use super::settings::*;
use super::{Config, Needs, OnPoison, Start, Typed, destination, file, source, speed, values};
use crate::backoff::Backoff;

pub struct Resolution {
    /// `None` when there are refusals.
    pub config: Option<Config>,
    pub logging: Logging,
    pub findings: Findings,
    pub effective: Vec<Effective>,
}

pub fn resolve(typed: &Typed, check: PropertyCheck) -> Resolution {
    let mut typed = typed.clone();
    let mut of_file = match file::load(&mut typed) {
        Ok(findings) => findings,
        // All that the file would have set is missing, and to list that would bury the cause.
        Err(refusal) => {
            let findings = Findings { refusals: vec![refusal], warnings: Vec::new() };
            let logging = Logging::of(&typed);
            return Resolution { config: None, logging, findings, effective: Vec::new() };
        }
    };
    of_file.refusals.extend(typed.expand());
    let from_files = super::client_file::load(&mut typed);
    let mut reader = Reader::new(&typed);
    reader.findings.refusals = of_file.refusals;
    reader.findings.warnings.extend(of_file.warnings);
    reader.findings.refusals.extend(from_files.refusals);
    reader.findings.warnings.extend(from_files.warnings);
    let config = config(&mut reader, check);
    let logging = logging(&mut reader);
    let effective = effective(&reader);
    let findings = reader.findings;
    Resolution {
        config: config.filter(|_| findings.refusals.is_empty()),
        logging,
        findings,
        effective,
    }
}

fn config(reader: &mut Reader, check: PropertyCheck) -> Option<Config> {
    // No `?` until everything is read, or the first problem would hide the rest.
    let super::properties::Clients { brokers, consumer, producer, oauth } = cluster(reader, check);
    let poison_topic = reader.one(&POISON_TOPIC, values::topic);
    let source = source::source(reader, poison_topic.as_deref());
    let from = source::start(reader);
    let topic_refresh = reader.one(&TOPIC_REFRESH, values::duration);
    let exit_at_end = reader.switch(&EXIT_AT_END);
    let destination = destination::destination(reader);
    let shape = super::shape::shape(reader);
    let schema_registry = super::registry::registry(reader);
    let on_poison = on_poison(reader, poison_topic);
    let poison_exactly_once = exactly_once(reader, on_poison.as_ref());
    let backoff = backoff(reader);
    let stall_warning = reader.one(&STALL_WARNING, values::duration);
    let commit_interval = reader.one(&COMMIT_INTERVAL, values::duration);
    let hold_after = reader.one(&HOLD_AFTER, values::count_or_never);
    let max_consecutive_poison = reader.one(&MAX_CONSECUTIVE_POISON, values::count);
    let commit_records = reader.one(&COMMIT_RECORDS, values::count);
    let shutdown_timeout = reader.one(&SHUTDOWN_TIMEOUT, values::duration);
    let speed = speed::speed(reader);
    let admin = super::admin::admin(reader);
    let log_payloads = reader.switch(&LOG_PAYLOADS);
    let (destination, shape) = (destination?, shape?);
    let engine = crate::engine::Settings {
        source: source?,
        from: from?.unwrap_or(Start::Earliest),
        needs_commits: from?.is_none(),
        topic_refresh: topic_refresh?,
        exit_at_end,
        on_poison: on_poison?,
        poison_exactly_once,
        backoff: backoff?,
        stall_warning: stall_warning?,
        commit_interval: commit_interval?,
        hold_after: hold_after?,
        max_consecutive_poison,
        commit_records: commit_records?,
        shutdown_timeout: shutdown_timeout?,
        speed: speed?,
        has_dedupe_template: shape.dedupe_id.is_some(),
        log_payloads,
        brokers: brokers.clone(),
        url: destination.url.address.clone(),
    };
    let cluster = super::Cluster {
        brokers,
        consumer,
        producer,
        oauth,
        group: engine.source.group().map(str::to_owned),
        backoff: engine.backoff,
        topic_refresh: engine.topic_refresh,
    };
    Some(Config { cluster, engine, destination, shape, schema_registry, admin })
}

fn on_poison(reader: &mut Reader, topic: Option<String>) -> Option<OnPoison> {
    let policies = [Some(&OnPoison::Log), None, Some(&OnPoison::Halt)];
    let without_topic = reader.choice(&ON_POISON, &policies)?;
    if reader.typed.needs == Needs::Copies {
        if !reader.is_given(&POISON_TOPIC) {
            reader.refuse_value(&POISON_TOPIC, "name the topic that holds the copies");
        }
        return topic.map(|topic| OnPoison::Produce { topic });
    }
    let both = format!("{}, but {}", reader.describe(&ON_POISON), reader.describe(&POISON_TOPIC));
    match (without_topic, reader.is_given(&POISON_TOPIC)) {
        (None, false) => reader.refuse(format!("{both}: name the topic that takes the copies")),
        (Some(_), true) => {
            reader.warn(format!("{both}: nothing is copied there without commit-and-produce"));
        }
        _ => {}
    }
    without_topic.cloned().or(topic.map(|topic| OnPoison::Produce { topic }))
}

fn exactly_once(reader: &mut Reader, policy: Option<&OnPoison>) -> bool {
    // The commands that only look, or send copies again, write none.
    if !reader.switch(&POISON_EXACTLY_ONCE) || reader.typed.needs != Needs::TopicsAndGroup {
        return false;
    }
    let asked = reader.describe(&POISON_EXACTLY_ONCE);
    if matches!(policy, Some(OnPoison::Log | OnPoison::Halt)) {
        reader.refuse(format!(
            "{asked}, but {}: only commit-and-produce writes copies; choose it, or leave \
             --poison-exactly-once out",
            reader.describe(&ON_POISON)
        ));
    }
    if reader.is_given(&ASSIGN) {
        reader.refuse(format!(
            "{asked}, but {}: a copy is written together with a group's commit, and --assign \
             commits nothing; use --topics and --group",
            reader.describe(&ASSIGN)
        ));
    }
    true
}

fn backoff(reader: &mut Reader) -> Option<Backoff> {
    let min = reader.one(&RETRY_MIN, values::duration_if_positive);
    let max = reader.one(&RETRY_MAX, values::duration_if_positive);
    let backoff = match (min, max) {
        (Some(None), _) | (_, Some(None)) => None,
        _ => Backoff::new(min??, max??),
    };
    if backoff.is_none() {
        reader.refuse(format!(
            "{} and {}: both must be above zero, and the minimum must not be above the maximum",
            reader.describe(&RETRY_MIN),
            reader.describe(&RETRY_MAX)
        ));
    }
    backoff
}
