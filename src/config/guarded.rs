//! The Kafka properties that the delivery promises rest on, and why a user may not change each.

use super::catalogue::{Client, canonical};
use super::settings::{BROKERS, GROUP};

/// Set on the consumer after everything else. A user's map never holds these under any name.
pub const FORCED_CONSUMER: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];

/// The same for the producer of poison copies.
pub const FORCED_PRODUCER: &[(&str, &str)] = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("delivery.report.only.error", "false"),
];

pub(super) enum Ruling {
    Free,
    /// It asks for what is forced anyway.
    Redundant,
    Refused(String),
}

pub(super) fn rule(client: Client, name: &str, value: &str) -> Ruling {
    let table = match client {
        Client::Consumer => FORCED_CONSUMER,
        Client::Producer => FORCED_PRODUCER,
    };
    let value = plain_spelling(name, value);
    let voids = |remedy: &str| {
        Ruling::Refused(format!("that would void the promise that {}; {remedy}", promise(name)))
    };
    if let Some((_, forced)) = table.iter().find(|(key, _)| canonical(key) == Some(name)) {
        return match name {
            _ if value == *forced => Ruling::Redundant,
            "auto.offset.reset" => voids("choose where a new group starts with --from"),
            "allow.auto.create.topics" => voids("for the poison topic, put producer. before it"),
            _ => voids(&format!("remove it, since it is always {forced}")),
        };
    }
    let is_zero = value.trim_start_matches(['+', '-']).trim_start_matches(['0', 'x']).is_empty();
    let refused = |why: &str| Ruling::Refused(why.to_owned());
    match name {
        "group.id" => refused(&format!("name the group with -G, which is {GROUP}")),
        "metadata.broker.list" => refused(&format!("name the brokers with -b, which is {BROKERS}")),
        "log_level" => refused("choose what is logged with -v, -q or RUST_LOG"),
        "topic.blacklist" => voids("leave topics out with --exclude-topics"),
        "fetch.queue.backoff.ms" if is_zero => voids("use 1 or more"),
        "message.timeout.ms" if is_zero => voids("use 1 or more"),
        "api.version.request" if value != "true" => voids("remove it"),
        "offset.store.method" if value != "broker" => voids("remove it"),
        "group.protocol.type" if value != "consumer" => voids("remove it"),
        "log.queue" | "enable.gapless.guarantee" if value != "false" => voids("remove it"),
        "transactional.id" => voids("remove it; --poison-exactly-once sets one for each partition"),
        "enabled_events" | "internal.termination.signal" => voids("remove it"),
        _ => Ruling::Free,
    }
}

fn promise(name: &str) -> &'static str {
    match name {
        "enable.auto.commit" | "enable.auto.offset.store" => {
            "a committed offset never passes an unsettled record"
        }
        "auto.offset.reset" => "no record that Kafka still holds is skipped",
        "isolation.level" | "api.version.request" => {
            "records of aborted transactions are never sent"
        }
        "check.crcs" => "a corrupt batch is never delivered or skipped",
        "enable.partition.eof" => "commits reach the end of a partition",
        "allow.auto.create.topics" => "reading never creates a topic",
        "request.required.acks" | "delivery.report.only.error" | "transactional.id" => {
            "a poison record is committed only once its copy is safely stored"
        }
        "enable.idempotence" => "a resent poison copy is neither doubled nor reordered",
        "partitioner" => "poison copies are partitioned by key as Java clients do it",
        "topic.blacklist" => "every chosen topic is read",
        "fetch.queue.backoff.ms" => "a stall stays local, since a full queue would spin a core",
        "message.timeout.ms" | "enable.gapless.guarantee" => {
            "a failed poison write is logged and retried"
        }
        "offset.store.method" => "no state is kept outside Kafka",
        "group.protocol.type" => "the members of a group share its partitions",
        _ => "failures, rebalances and signals reach the connector",
    }
}

/// librdkafka has several spellings for some values, and ignores case.
fn plain_spelling(name: &str, value: &str) -> String {
    let value = value.trim().to_lowercase();
    match (name, value.as_str()) {
        ("request.required.acks", "-1") => "all".into(),
        ("auto.offset.reset", "smallest" | "beginning") => "earliest".into(),
        ("fetch.queue.backoff.ms" | "message.timeout.ms", _) => value,
        (_, "t" | "1") => "true".into(),
        (_, "f" | "0") => "false".into(),
        _ => value,
    }
}
