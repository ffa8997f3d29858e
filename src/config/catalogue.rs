//! librdkafka's properties: their names, which client each is for, and which a user may not change.
//! The library will say whether it takes a value, but not what a name is an alias of, or that a
//! client would ignore it.

use std::sync::LazyLock;

use super::settings::{BROKERS, GROUP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Client {
    Consumer,
    Producer,
}

impl Client {
    pub const BOTH: [Self; 2] = [Self::Consumer, Self::Producer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Consumer => "consumer",
            Self::Producer => "producer",
        }
    }

    pub fn takes(self, canonical: &str) -> bool {
        let own = match self {
            Self::Consumer => CONSUMER,
            Self::Producer => PRODUCER,
        };
        [SHARED, own].into_iter().flat_map(str::split_whitespace).any(|name| name == canonical)
    }
}

/// Every name that can be typed, aliases included.
pub fn names() -> impl Iterator<Item = &'static str> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let canonical = [SHARED, CONSUMER, PRODUCER].into_iter().flat_map(str::split_whitespace);
        canonical.chain(ALIASES.iter().map(|(alias, _)| *alias)).collect()
    });
    NAMES.iter().copied()
}

pub fn canonical(typed: &str) -> Option<&'static str> {
    let bare = typed
        .strip_prefix("topic.")
        .filter(|bare| TOPIC_LEVEL.split_whitespace().any(|name| name == *bare))
        .unwrap_or(typed);
    let aliased = ALIASES.iter().find(|(alias, _)| *alias == bare).map(|(_, name)| *name);
    aliased.or_else(|| names().find(|name| *name == bare))
}

/// A key's `consumer.` or `producer.`, which may be missing, and the rest.
pub(super) fn split_client(key: &str) -> (&str, &str) {
    let client = ["consumer.", "producer."].into_iter().find(|client| key.starts_with(client));
    key.split_at(client.map_or(0, str::len))
}

/// Errs towards hiding: all of the login and TLS settings but the few that pick a method, and
/// Kerberos's names.
pub fn is_secret(canonical: &str) -> bool {
    const SHOWN: [&str; 6] = [
        "sasl.kerberos.keytab",
        "sasl.kerberos.principal",
        "sasl.kerberos.service.name",
        "sasl.mechanisms",
        "sasl.oauthbearer.method",
        "ssl.endpoint.identification.algorithm",
    ];
    ["sasl.", "ssl.", "https.", "metadata.broker.list"].iter().any(|s| canonical.starts_with(s))
        && !SHOWN.contains(&canonical)
}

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

/// Whether a user may set this property, given that the delivery promises rest on some.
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

const ALIASES: &[(&str, &str)] = &[
    ("acks", "request.required.acks"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

/// librdkafka also takes these after `topic.`.
const TOPIC_LEVEL: &str = "\
    acks auto.commit.enable auto.commit.interval.ms auto.offset.reset compression.codec
    compression.level compression.type consume.callback.max.messages delivery.timeout.ms
    enable.auto.commit message.timeout.ms offset.store.method offset.store.path
    offset.store.sync.interval.ms partitioner produce.offset.report queuing.strategy
    request.required.acks request.timeout.ms";

const SHARED: &str = "\
    allow.auto.create.topics api.version.fallback.ms api.version.request
    api.version.request.timeout.ms broker.address.family broker.address.ttl
    broker.version.fallback builtin.features client.dns.lookup client.id client.rack
    client.software.name client.software.version connections.max.idle.ms debug enable.metrics.push
    enable.random.seed enable.sasl.oauthbearer.unsecure.jwt enable.sparse.connections
    enable.ssl.certificate.verification enabled_events https.ca.location https.ca.pem
    internal.termination.signal log.connection.close log.queue log.thread.name log_level
    max.in.flight.requests.per.connection message.copy.max.bytes message.max.bytes
    metadata.broker.list metadata.max.age.ms metadata.recovery.rebootstrap.trigger.ms
    metadata.recovery.strategy metadata.request.timeout.ms plugin.library.paths
    receive.message.max.bytes reconnect.backoff.jitter.ms reconnect.backoff.max.ms
    reconnect.backoff.ms retry.backoff.max.ms retry.backoff.ms sasl.kerberos.keytab
    sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.kerberos.principal
    sasl.kerberos.service.name sasl.mechanisms sasl.oauthbearer.assertion.algorithm
    sasl.oauthbearer.assertion.claim.aud sasl.oauthbearer.assertion.claim.exp.seconds
    sasl.oauthbearer.assertion.claim.iss sasl.oauthbearer.assertion.claim.jti.include
    sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub
    sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.jwt.template.file
    sasl.oauthbearer.assertion.private.key.file sasl.oauthbearer.assertion.private.key.passphrase
    sasl.oauthbearer.assertion.private.key.pem sasl.oauthbearer.client.id
    sasl.oauthbearer.client.secret sasl.oauthbearer.config sasl.oauthbearer.extensions
    sasl.oauthbearer.grant.type sasl.oauthbearer.metadata.authentication.type
    sasl.oauthbearer.method sasl.oauthbearer.scope sasl.oauthbearer.sub.claim.name
    sasl.oauthbearer.token.endpoint.url sasl.password sasl.username security.protocol
    socket.blocking.max.ms socket.connection.setup.timeout.ms socket.keepalive.enable
    socket.max.fails socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes
    socket.timeout.ms ssl.ca.certificate.stores ssl.ca.location ssl.ca.pem
    ssl.certificate.location ssl.certificate.pem ssl.cipher.suites ssl.crl.location
    ssl.curves.list ssl.endpoint.identification.algorithm ssl.engine.id ssl.engine.location
    ssl.key.location ssl.key.password ssl.key.pem ssl.keystore.location ssl.keystore.password
    ssl.providers ssl.sigalgs.list statistics.interval.ms topic.blacklist
    topic.metadata.propagation.max.ms topic.metadata.refresh.fast.cnt
    topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.interval.ms
    topic.metadata.refresh.sparse";

const CONSUMER: &str = "\
    auto.commit.interval.ms auto.offset.reset check.crcs consume.callback.max.messages
    coordinator.query.interval.ms enable.auto.commit enable.auto.offset.store enable.partition.eof
    fetch.error.backoff.ms fetch.max.bytes fetch.message.max.bytes fetch.min.bytes
    fetch.queue.backoff.ms fetch.wait.max.ms group.id group.instance.id group.protocol
    group.protocol.type group.remote.assignor heartbeat.interval.ms isolation.level
    max.poll.interval.ms max.poll.records offset.store.method offset.store.path
    offset.store.sync.interval.ms partition.assignment.strategy queued.max.messages.kbytes
    queued.min.messages session.timeout.ms share.acknowledgement.mode";

const PRODUCER: &str = "\
    batch.num.messages batch.size compression.codec compression.level delivery.report.only.error
    enable.gapless.guarantee enable.idempotence message.send.max.retries message.timeout.ms
    partitioner produce.offset.report queue.buffering.backpressure.threshold
    queue.buffering.max.kbytes queue.buffering.max.messages queue.buffering.max.ms
    queuing.strategy request.required.acks request.timeout.ms sticky.partitioning.linger.ms
    transaction.timeout.ms transactional.id";
