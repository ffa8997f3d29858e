//! The names that Java clients have and librdkafka lacks, by what becomes of each.

use crate::config::catalogue;

/// Java's name, and librdkafka's for the same thing.
pub(super) const RENAMED: &[(&str, &str)] = &[
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
];

/// A name that ends in a dot stands for all that start with it.
const HARMLESS: &str = "\
    key.serializer value.serializer key.deserializer value.deserializer key.converter
    value.converter key.converter. value.converter. key.subject.name.strategy
    value.subject.name.strategy schema.registry. basic.auth. bearer.auth. auto.register.schemas
    use.latest.version specific.avro.reader specific.protobuf. json. spring. application.id
    interceptor.classes confluent.monitoring. config.providers config.providers. metric.reporters
    metrics. auto.include.jmx.reporter buffer.memory max.block.ms metadata.max.idle.ms
    default.api.timeout.ms exclude.internal.topics partitioner. compression.gzip.level
    compression.lz4.level compression.zstd.level socket.connection.setup.timeout.max.ms
    internal.leave.group.on.close replication.factor";

/// Security settings whose loss weakens nothing: timings, and what only brokers or Kerberos use.
const HARMLESS_SECURITY: &str = "\
    sasl.login.refresh. sasl.login.retry. sasl.login.connect.timeout.ms sasl.login.read.timeout.ms
    sasl.kerberos. sasl.enabled.mechanisms sasl.mechanism.inter.broker.protocol
    sasl.oauthbearer.jwks. sasl.oauthbearer.expected. sasl.oauthbearer.clock.skew.seconds
    sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name
    sasl.oauthbearer.header.urlencode ssl.client.auth ssl.secure.random.implementation
    security.inter.broker.protocol";

pub(super) fn is_in(list: &str, name: &str) -> bool {
    let covers = |item: &str| item == name || item.ends_with('.') && name.starts_with(item);
    list.split_whitespace().any(covers)
}

pub(super) fn is_harmless(name: &str) -> bool {
    // librdkafka has the last for share groups alone.
    is_in(HARMLESS, name) || is_in(HARMLESS_SECURITY, name) || name == "max.poll.records"
}

/// Whether the name shows that a file was written for Java. Files for librdkafka's clients carry
/// the schema registry's settings too.
pub(super) fn is_java_only(name: &str) -> bool {
    const SIGNS: &str = "\
        sasl.jaas.config sasl.login. sasl.client. ssl.truststore. ssl.keystore. ssl.protocol
        ssl.enabled.protocols key.serializer value.serializer key.deserializer value.deserializer
        config.providers";
    is_in(SIGNS, name) && catalogue::canonical(name).is_none()
}

/// Java's default list names an eager and a cooperative assignor, which
/// librdkafka can't mix, so the first one's kind is kept.
pub(super) fn assignors(list: &str) -> Result<String, String> {
    let mut names = Vec::new();
    for class in list.split(',').map(str::trim) {
        names.push(
            match class.strip_prefix("org.apache.kafka.clients.consumer.").unwrap_or(class) {
                "RangeAssignor" | "range" => "range",
                "RoundRobinAssignor" | "roundrobin" => "roundrobin",
                "CooperativeStickyAssignor" | "cooperative-sticky" => "cooperative-sticky",
                _ => {
                    return Err("librdkafka has no such assignor; use RangeAssignor, \
                            RoundRobinAssignor or CooperativeStickyAssignor"
                        .into());
                }
            },
        );
    }
    let is_cooperative = |name: &&str| *name == "cooperative-sticky";
    let cooperative = names.first().is_some_and(is_cooperative);
    names.retain(|name| is_cooperative(name) == cooperative);
    Ok(names.join(","))
}
