//! Probes the poison topic: that a copy of any source record can be written to it, and is kept.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;

use super::sheet::{Outcome, Sheet};
use super::{brokers, counted, some_of, sources};
use crate::commands::setup;
use crate::config::{Config, Live, OnPoison, Snapshot};
use crate::kafka::{
    ByTopic, Consumer, KafkaError, Rights, TopicConfig, TopicFacts, Transactor, id_prefix,
};
use crate::verdict::MAX_REASON_BYTES;

const LOGIN: &str = "producer's login";
const CLEANUP: &str = "poison cleanup";
const SIZE: &str = "poison size";
const TRANSACTIONS: &str = "transactions";

/// No partition's id ends like this, so the probe fences no running connector.
const PROBE_ID: &str = "check";

/// More than a copy's added headers can take: the reason, and under 512 bytes for the rest.
const HEADROOM: u64 = MAX_REASON_BYTES as u64 + 1_024;

const NO_COORDINATOR: &str = "check that the cluster supports transactions, and has as many \
    brokers as its transaction.state.log.replication.factor";

const LIMIT: &str = "max.message.bytes";

fn label(topic: &str) -> String {
    format!("poison topic {topic}")
}

pub(super) fn plan(config: &Config) -> Vec<String> {
    let OnPoison::Produce { topic } = &config.engine.on_poison else { return Vec::new() };
    let login = as_producer(config).map(|_| LOGIN.into());
    let transactions = config.engine.poison_exactly_once.then(|| TRANSACTIONS.into());
    let own = [label(topic), CLEANUP.into(), SIZE.into()];
    login.into_iter().chain(own).chain(transactions).collect()
}

/// Settings under which a consumer connects as the producer would, if that is any different. A real
/// producer won't do: asking it about a topic can create the topic.
fn as_producer(config: &Config) -> Option<Config> {
    let theirs = Snapshot::take(&config.cluster).ok()?.as_producer()?.consumer;
    let mut config = config.clone();
    config.cluster.consumer =
        theirs.into_iter().map(|(name, value)| (name, Live::fixed(value.expose()))).collect();
    Some(config)
}

pub(super) fn probe(config: &Config, consumer: &Consumer, found: &BTreeSet<String>, sheet: &Sheet) {
    let OnPoison::Produce { topic } = &config.engine.on_poison else { return };
    let own = as_producer(config).map(|config| brokers::log_in(LOGIN, &config, sheet));
    let producer = match &own {
        None => consumer,
        Some(Some(client)) => client,
        Some(None) => return,
    };
    probe_topic(config, topic, consumer, producer, found, sheet);
    if config.engine.poison_exactly_once {
        sheet.put(TRANSACTIONS, transactions(config, sheet));
    }
}

/// Takes an id, as the connector does at an assignment, and opens no transaction.
fn transactions(config: &Config, sheet: &Sheet) -> Outcome {
    let prefix = id_prefix(&config.cluster);
    let login = match setup::login(config) {
        Ok(login) => login,
        Err(problem) => return Outcome::fail(problem),
    };
    let fenced =
        Transactor::new(&config.cluster, login.access(), PROBE_ID).and_then(|transactor| {
            // Nothing here may wait for a destructor.
            let transactor = ManuallyDrop::new(transactor);
            sheet.begin(TRANSACTIONS, NO_COORDINATOR);
            transactor
                .fence()
                .or_else(|error| if error.is_passing() { transactor.fence() } else { Err(error) })
        });
    match fenced {
        Ok(()) => Outcome::ok(format!("may use transactional ids that start with {prefix}")),
        Err(error) if error.is_passing() => Outcome::fail(error.to_string()).remedy(NO_COORDINATOR),
        Err(error) => Outcome::from(&error),
    }
}

fn probe_topic(
    config: &Config,
    topic: &str,
    consumer: &Consumer,
    producer: &Consumer,
    found: &BTreeSet<String>,
    sheet: &Sheet,
) {
    let name = label(topic);
    let facts = sheet.ask(&name, || only(producer.describe_topics([topic])?));
    let exists = facts.is_ok();
    sheet.put(&name, facts.map_or_else(|error| sources::unseen(&error, "Write"), |f| writable(&f)));
    if !exists {
        return;
    }

    let own = match sheet.ask(CLEANUP, || only(producer.topic_configs([topic])?)) {
        Ok(own) => own,
        Err(error) => {
            let why = unreadable(topic, &error);
            sheet.put(CLEANUP, unverified(&why, "its cleanup.policy is delete"));
            sheet.put(SIZE, unverified(&why, &size_rule()));
            return;
        }
    };
    sheet.put(CLEANUP, cleanup(topic, &own));
    let outcome = match sheet.ask(SIZE, || consumer.topic_configs(found.iter().map(String::as_str)))
    {
        Ok(theirs) => size(config, topic, &own, &theirs),
        Err(error) => unverified(&unreadable("the sources", &error), &size_rule()),
    };
    sheet.put(SIZE, outcome);
}

fn only<T>(answers: ByTopic<T>) -> Result<T, KafkaError> {
    answers.into_values().next().unwrap_or_else(|| Err(KafkaError::unanswered()))
}

fn writable(facts: &TopicFacts) -> Outcome {
    let size = counted(facts.partitions as usize, "partition");
    match facts.rights {
        Some(Rights { write: false, .. }) => {
            Outcome::fail(format!("{size}; this user may describe it, but not write to it"))
                .remedy("grant this user Write on the topic")
        }
        _ if !facts.leaderless.is_empty() => sources::leaderless(&facts.leaderless),
        Some(_) => Outcome::ok(format!("{size}; may be written")),
        None => sources::rights_unknown(&size, "Write"),
    }
}

fn unreadable(topics: &str, error: &KafkaError) -> String {
    match error.is_denied() {
        true => format!("this user lacks DescribeConfigs on {topics}"),
        false => format!("the configuration of {topics} can't be read: {error}"),
    }
}

/// The connector runs without DescribeConfigs, so its lack fails nothing.
fn unverified(why: &str, rule: &str) -> Outcome {
    Outcome::warn(format!("not verified: {why}")).remedy(format!("make sure that {rule}"))
}

fn size_rule() -> String {
    format!("its {LIMIT} is {HEADROOM} above that of every source")
}

fn cleanup(topic: &str, own: &TopicConfig) -> Outcome {
    match own.get("cleanup.policy") {
        Some(policy) if policy.contains("compact") => Outcome::fail(format!(
            "cleanup.policy is {policy}: a compacted topic refuses a copy with no key, and drops \
             older copies with the same one"
        ))
        .remedy(format!("set cleanup.policy=delete on {topic}")),
        Some(policy) => Outcome::ok(format!("cleanup.policy is {policy}")),
        None => unverified("the broker gives no cleanup.policy", "the topic is not compacted"),
    }
}

fn size(config: &Config, topic: &str, own: &TopicConfig, theirs: &ByTopic<TopicConfig>) -> Outcome {
    let limit = |config: &TopicConfig| config.get(LIMIT)?.parse::<u64>().ok();
    let known = theirs.iter().filter_map(|(name, c)| Some((limit(c.as_ref().ok()?)?, name)));
    let hidden: Vec<_> = theirs.iter().filter_map(|(n, c)| Some((n, c.as_ref().err()?))).collect();
    let partly = hidden.first().map(|(_, error)| {
        unverified(&unreadable(&some_of(hidden.iter().map(|(name, _)| name)), error), &size_rule())
    });
    let (Some(takes), Some((largest, source))) = (limit(own), known.max()) else {
        return partly.unwrap_or_else(|| unverified("there is no limit to compare", &size_rule()));
    };

    let needed = largest.saturating_add(HEADROOM);
    let producer = config.cluster.producer.get("message.max.bytes");
    let sends = producer.and_then(|value| value.read().ok()?.expose().parse::<u64>().ok());
    let mut remedies = Vec::new();
    if takes < needed {
        remedies.push(format!("set {LIMIT}={needed} on {topic}"));
    }
    if sends.is_some_and(|sends| sends < needed) {
        remedies.push(format!("set -X producer.message.max.bytes={needed}"));
    }
    let fits = takes.min(sends.unwrap_or(u64::MAX));
    let both = format!("a copy may have {fits} bytes, and a record of {source} {largest}");
    // Equal limits are what every cluster starts with, and they stop only a record that is both
    // refused and within our headers' size of the limit. A lower limit stops ordinary large ones.
    if fits < largest {
        Outcome::fail(format!("{both}: a larger refused record would stall its partition"))
    } else if fits < needed {
        Outcome::warn(format!("{both}: the very largest would not fit with the added headers"))
    } else {
        return partly.unwrap_or_else(|| Outcome::ok(both));
    }
    .remedy(remedies.join(", and "))
}
