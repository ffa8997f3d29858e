//! Probes the poison topics: that a copy can be written to each, fits, and is kept.

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;

use super::brokers::log_in;
use super::{CLEANUP, LOGIN, Operation, SIZE, TRANSACTIONS, label, topic_access};
use crate::commands::check::results::{Outcome, Results};
use crate::commands::output::some_of;
use crate::config::{Config, Live, Snapshot};
use crate::kafka::{ByTopic, Consumer, KafkaError, Metadata, TopicConfig, Transactor, id_prefix};
use crate::login::Login;
use crate::verdict::MAX_REASON_BYTES;

/// No partition's id ends like this, so the probe fences no running connector.
const PROBE_ID: &str = "check";

/// More than a copy's added headers can take: the reason, and under 512 bytes for the rest.
const HEADROOM: u64 = MAX_REASON_BYTES as u64 + 1_024;

const FIX_COORDINATOR: &str = "check that the cluster supports transactions, and has as many \
    brokers as its transaction.state.log.replication.factor";

const SIZE_LIMIT: &str = "max.message.bytes";

/// The names of the probes of one poison topic.
pub(super) fn poison_probes(config: &Config, topic: &str) -> [String; 3] {
    let is_only = config.engine.poison_topics().len() == 1;
    let [cleanup, size] =
        [CLEANUP, SIZE].map(|it| if is_only { it.into() } else { label(it, topic) });
    [label("poison topic", topic), cleanup, size]
}

/// Settings under which a consumer connects as the producer would, if that is any different. A real
/// producer won't do: asking it about a topic can create the topic.
pub(super) fn as_producer(config: &Config) -> Option<Config> {
    let theirs = Snapshot::take(&config.cluster).ok()?.as_producer()?.consumer;
    let mut config = config.clone();
    config.cluster.consumer =
        theirs.into_iter().map(|(name, value)| (name, Live::fixed(value.expose()))).collect();
    Some(config)
}

/// That a copy of any source record can be written to the poison topic, and is kept.
pub(super) fn poison(
    config: &Config,
    consumer: &Consumer,
    found: &BTreeSet<String>,
    results: &Results,
) {
    let topics = config.engine.poison_topics();
    if topics.is_empty() {
        return;
    }
    let own = as_producer(config).map(|config| log_in(LOGIN, &config, results));
    let producer = match &own {
        None => consumer,
        Some(Some(client)) => client,
        Some(None) => return,
    };
    for topic in topics {
        let [name, of_cleanup, of_size] = &poison_probes(config, topic);
        let facts = results.ask(name, || only(producer.describe_topics(&[topic])?));
        results.put(name, topic_access(config, &facts, Operation::Write, None));
        if facts.is_err() {
            continue;
        }
        let own = results.ask(of_cleanup, || only(producer.topic_configs(&[topic])?));
        let own = own.map_err(|error| unreadable(topic, &error));
        results.put(of_cleanup, cleanup(topic, &own));
        let goes_there =
            |it: &&str| config.engine.route(it).is_some_and(|it| it.poison_topic() == Some(topic));
        let sources = Vec::from_iter(found.iter().map(String::as_str).filter(goes_there));
        let outcome = own.and_then(|own| {
            let theirs = results.ask(of_size, || consumer.topic_configs(&sources));
            let theirs = theirs.map_err(|error| unreadable("the sources", &error))?;
            Ok(size(config, topic, &own, &theirs))
        });
        results.put(of_size, outcome.unwrap_or_else(|why| size_unverified(&why)));
    }
    if config.engine.uses_transactions() {
        results.put(TRANSACTIONS, transactions(config, results));
    }
}

/// Takes an id, as the connector does at an assignment, and opens no transaction.
fn transactions(config: &Config, results: &Results) -> Outcome {
    let prefix = id_prefix(&config.cluster);
    let login = match Login::open(&config.cluster) {
        Ok(login) => login,
        Err(problem) => return Outcome::fail(problem),
    };
    let fenced =
        Transactor::new(&config.cluster, login.access(), PROBE_ID).and_then(|transactor| {
            // Nothing here may wait for a destructor.
            let transactor = ManuallyDrop::new(transactor);
            results.begin(TRANSACTIONS, FIX_COORDINATOR);
            transactor
                .fence()
                .or_else(|error| if error.is_passing() { transactor.fence() } else { Err(error) })
        });
    match fenced {
        Ok(()) => Outcome::ok(format!("may use transactional ids that start with {prefix}")),
        Err(error) if error.is_passing() => {
            Outcome::fail(error.to_string()).remedy(FIX_COORDINATOR)
        }
        Err(error) => Outcome::from(&error),
    }
}

fn only<T>(answers: ByTopic<T>) -> Result<T, KafkaError> {
    answers.into_values().next().unwrap_or_else(|| Err(KafkaError::unanswered()))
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

fn size_unverified(why: &str) -> Outcome {
    unverified(why, &format!("its {SIZE_LIMIT} is {HEADROOM} above that of every source"))
}

fn cleanup(topic: &str, own: &Result<TopicConfig, String>) -> Outcome {
    match own.as_ref().map(|own| own.get("cleanup.policy")) {
        Ok(Some(policy)) if policy.contains("compact") => Outcome::fail(format!(
            "cleanup.policy is {policy}: a compacted topic refuses a copy with no key, and drops \
             older copies with the same one"
        ))
        .remedy(format!("set cleanup.policy=delete on {topic}")),
        Ok(Some(policy)) => Outcome::ok(format!("cleanup.policy is {policy}")),
        Err(why) => unverified(why, "its cleanup.policy is delete"),
        Ok(None) => unverified("the broker gives no cleanup.policy", "the topic is not compacted"),
    }
}

fn size(config: &Config, topic: &str, own: &TopicConfig, theirs: &ByTopic<TopicConfig>) -> Outcome {
    let limit = |config: &TopicConfig| config.get(SIZE_LIMIT)?.parse::<u64>().ok();
    let known = theirs.iter().filter_map(|(name, c)| Some((limit(c.as_ref().ok()?)?, name)));
    let hidden: Vec<_> = theirs.iter().filter_map(|(n, c)| Some((n, c.as_ref().err()?))).collect();
    let partly = hidden.first().map(|(_, error)| {
        size_unverified(&unreadable(&some_of(hidden.iter().map(|(name, _)| name)), error))
    });
    let (Some(takes), Some((largest, source))) = (limit(own), known.max()) else {
        return partly.unwrap_or_else(|| size_unverified("there is no limit to compare"));
    };

    let needed = largest.saturating_add(HEADROOM);
    let producer = config.cluster.producer.get("message.max.bytes");
    let sends = producer.and_then(|value| value.read().ok()?.expose().parse::<u64>().ok());
    let mut remedies = Vec::new();
    if takes < needed {
        remedies.push(format!("set {SIZE_LIMIT}={needed} on {topic}"));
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
