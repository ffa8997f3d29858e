//! The properties that each client is made with: our defaults, then the user's, then those that the
//! contract rests on. Names must be the canonical ones, or the user's would not replace ours.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use super::bootstrap;
use crate::config::{Cluster, FORCED_CONSUMER, FORCED_PRODUCER, NO_GROUP, Properties};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// librdkafka counts some times in microseconds, in 32 bits. A longer one wraps round: metadata then
/// expires at once, and a member under `group.protocol=consumer` never takes its assignment.
const LONGEST: Duration = Duration::from_secs(35 * 60);

/// Times that do no harm by being shorter than asked, each with how often it must fit into [`LONGEST`].
const SHORTENED: [(&str, u32); 4] = [
    ("metadata.max.age.ms", 1),
    ("topic.metadata.refresh.interval.ms", 3),
    ("reconnect.backoff.ms", 1),
    ("reconnect.backoff.max.ms", 1),
];

/// librdkafka unpacks zstd into a buffer that it triples until the batch fits, and gives up when the
/// next size would pass `receive.message.max.bytes`. So this always takes a batch of 100 MB. It must
/// stay below 352 million, which is a TLS alert read as a response's length: librdkafka tells a wrong
/// `security.protocol` by that being too long.
const RECEIVE_MAX_BYTES: usize = 300_000_000;

/// For a consumer that may come to hold `partitions` partitions.
pub fn consumer(config: &Cluster, user: &Properties, partitions: usize) -> ClientConfig {
    let number = |name| number(user, name);
    let mut client = common(config);

    // librdkafka fixes these when the client is made, and applies the queue limits to each split
    // queue. Large ones are fast and small ones keep many stalled partitions cheap, so the
    // partitions share one budget.
    // It counts compressed bytes, so where stalls would add up it is kept tighter still.
    let budget = if partitions <= 64 { 8 * MIB } else { 5 * MIB };
    let share = (budget / partitions.max(1)).clamp(24 * KIB, MIB);
    let response = (8 * share).max(2 * MIB).max(number("message.max.bytes").unwrap_or(0));
    let largest = number("fetch.max.bytes").unwrap_or(response).saturating_add(512);
    client
        .set(
            "receive.message.max.bytes",
            largest.clamp(RECEIVE_MAX_BYTES, i32::MAX as usize).to_string(),
        )
        .set("fetch.message.max.bytes", share.to_string())
        .set("fetch.max.bytes", response.to_string())
        .set("queued.max.messages.kbytes", (share / KIB).max(64).to_string())
        .set("queued.min.messages", (share / KIB).max(50).to_string())
        .set("fetch.queue.backoff.ms", "10")
        // A busy partition waits out the long poll of an idle one on the same broker.
        .set("fetch.wait.max.ms", "50")
        .set("fetch.error.backoff.ms", millis(config.backoff.min().min(Duration::from_secs(300))))
        .set("topic.metadata.refresh.interval.ms", millis(config.topic_refresh));

    if is_classic(user) {
        let session = number("session.timeout.ms")
            .unwrap_or(number("max.poll.interval.ms").map_or(10_000, |poll| poll.min(10_000)));
        client
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", session.to_string())
            // A member learns of a rebalance from a heartbeat, and the others wait for it.
            .set("heartbeat.interval.ms", (session / 3).clamp(1, 1_000).to_string());
    }
    client.set("group.id", config.group.as_deref().unwrap_or(NO_GROUP));
    finish(client, user, FORCED_CONSUMER)
}

pub fn is_classic(user: &Properties) -> bool {
    user.get("group.protocol").is_none_or(|name| name.expose().eq_ignore_ascii_case("classic"))
}

pub fn producer(
    config: &Cluster,
    user: &Properties,
    transactional_id: Option<&str>,
) -> ClientConfig {
    let mut client = common(config);
    client
        .set(bootstrap::STRATEGY, "none")
        .set("queue.buffering.max.ms", "0")
        // Short, so that a failure reaches our log and our backoff.
        .set("message.timeout.ms", "5000")
        .set("topic.metadata.propagation.max.ms", "1000")
        // The topic's own limit is the one that counts.
        .set("message.max.bytes", "1000000000");
    if let Some(id) = transactional_id {
        // librdkafka refuses a transaction's timeout that is shorter than either of the other two.
        let others = ["message.timeout.ms", "socket.timeout.ms"];
        let least = others.iter().filter_map(|name| number(user, name)).fold(15_000, usize::max);
        let timeout = number(user, "transaction.timeout.ms").unwrap_or(least);
        client.set("transactional.id", id).set("transaction.timeout.ms", timeout.to_string());
        for name in others {
            client.set(name, timeout.min(5_000).to_string());
        }
        // A transaction that follows another at once is asked to try again, often several times.
        client.set("retry.backoff.ms", "10");
        // A search for the group's coordinator that has stalled goes on only when some connection
        // opens or closes while another is up. Until then the call blocks, and its producer can't be
        // freed. So idle connections close, and the refresh keeps one busy.
        client.set("connections.max.idle.ms", "15000");
        client.set("topic.metadata.refresh.interval.ms", "5000");
    }
    finish(client, user, FORCED_PRODUCER)
}

fn common(config: &Cluster) -> ClientConfig {
    // Without this, OpenSSL frees its state at exit while librdkafka's threads still use it.
    openssl_sys::init();
    let (min, max) = (config.backoff.min(), config.backoff.max());
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", config.brokers.join(","))
        .set("client.id", "duraton-kafka")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        // librdkafka's jitter takes up to a quarter off.
        .set("reconnect.backoff.ms", millis((min.min(LONGEST) * 4 / 3).min(max)))
        .set("reconnect.backoff.max.ms", millis(max));
    client
}

fn finish(mut client: ClientConfig, user: &Properties, forced: &[(&str, &str)]) -> ClientConfig {
    let given = user.iter().map(|(name, value)| (name.as_str(), value.expose()));
    for (name, value) in given.chain(forced.iter().copied()) {
        client.set(name, value);
    }
    for (name, times) in SHORTENED {
        if let Some(asked) = client.get(name).and_then(|value| value.parse().ok()) {
            client.set(name, millis(Duration::from_millis(asked).min(LONGEST / times)));
        }
    }
    let debug = user.contains_key("debug");
    client.set_log_level(if debug { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
    client
}

fn number(user: &Properties, name: &str) -> Option<usize> {
    user.get(name)?.expose().parse().ok()
}

fn millis(duration: Duration) -> String {
    duration.min(LONGEST).as_micros().div_ceil(1_000).to_string()
}
