//! `-X`: what is refused, and what reaches which client.

use std::collections::BTreeMap;

use duraton_kafka::config::{FORCED_CONSUMER, FORCED_PRODUCER, Live};

use crate::process::{check_refusals, command, run};
use crate::resolved::config;

#[test]
fn a_property_that_would_void_a_promise_is_refused_under_every_name() {
    let commits = "never passes an unsettled record";
    let copies = "its copy is safely stored";
    for (property, promise) in [
        ("enable.auto.commit=true", commits),
        ("enable.auto.commit=", commits),
        ("auto.commit.enable=1", commits),
        ("topic.enable.auto.commit=T", commits),
        ("consumer.topic.auto.commit.enable=true", commits),
        ("enable.auto.offset.store=true", commits),
        ("auto.offset.reset=latest", "--from"),
        ("topic.auto.offset.reset=error", "--from"),
        ("isolation.level=read_uncommitted", "aborted transactions"),
        ("check.crcs=false", "corrupt batch"),
        ("enable.partition.eof=false", "end of a partition"),
        ("allow.auto.create.topics=true", "never creates a topic"),
        ("acks=0", copies),
        ("request.required.acks=1", copies),
        ("producer.topic.acks=1", copies),
        ("delivery.report.only.error=true", copies),
        ("transactional.id=x", copies),
        ("enable.idempotence=false", "doubled"),
        ("partitioner=random", "by key"),
        ("delivery.timeout.ms=0", "logged and retried"),
        ("fetch.queue.backoff.ms=0", "stall stays local"),
        ("fetch.queue.backoff.ms=0x00", "stall stays local"),
        ("topic.blacklist=a", "--exclude-topics"),
        ("test.mock.num.brokers=1", "brokers named"),
        ("log.queue=true", "reach the connector"),
        ("offset.store.method=file", "outside Kafka"),
    ] {
        let key = format!("kafka.{} (-X)", property.split('=').next().unwrap());
        run(&mut command(&format!("-G g -t t -X {property}"))).refused(&[&key, "promise", promise]);
    }
}

#[test]
fn a_wrong_name_or_value_is_refused_with_what_was_meant() {
    check_refusals(&[
        ("-X group_id=x", &["did you mean group.id?"]),
        ("-X consumer.sesion.timeout.ms=1", &["did you mean session.timeout.ms?"]),
        ("-X sasl.jaas.config=x", &["sasl.username"]),
        ("-X group.id=x", &["-G"]),
        ("-X bootstrap.servers=x.invalid", &["-b"]),
        ("-X producer.metadata.broker.list=x.invalid", &["-b"]),
        ("-X producer.session.timeout.ms=6000", &["the producer has no such property"]),
        ("-X session.timeout.ms=0", &["'0'", "range"]),
        ("-X security.protocol=tls", &["'tls' from the command line"]),
        ("-X client.id", &["KEY=VALUE"]),
        ("DURATON_KAFKA_X_ACKS=0", &["kafka.acks", "the variable DURATON_KAFKA_X_ACKS"]),
        ("DURATON_KAFKA_X_PRODUCER_LINGER_MS=x", &["kafka.producer.linger.ms"]),
    ]);
}

fn clients(flags: &str) -> [String; 2] {
    let cluster = config(&format!("-G g -t t {flags}")).cluster;
    let pairs = |map: BTreeMap<String, Live>| {
        let pairs: Vec<_> =
            map.iter().map(|(k, v)| format!("{k}={}", v.read().unwrap().expose())).collect();
        pairs.join(" ")
    };
    [cluster.consumer, cluster.producer].map(pairs)
}

#[test]
fn each_property_reaches_its_clients_under_its_canonical_name() {
    for (flags, consumer, producer) in [
        ("-X sasl.mechanism=PLAIN", "sasl.mechanisms=PLAIN", "sasl.mechanisms=PLAIN"),
        ("-X group.protocol=consumer", "group.protocol=consumer", ""),
        ("-X max.partition.fetch.bytes=9999", "fetch.message.max.bytes=9999", ""),
        ("-X topic.delivery.timeout.ms=900", "", "message.timeout.ms=900"),
        ("-X linger.ms=1 -X queue.buffering.max.ms=2", "", "queue.buffering.max.ms=2"),
        ("-X producer.client.id=p -X client.id=a,b=c", "client.id=a,b=c", "client.id=p"),
        ("-X producer.allow.auto.create.topics=true", "", "allow.auto.create.topics=true"),
        ("-X acks=-1 -X auto.offset.reset=smallest -X auto.commit.enable=F", "", ""),
    ] {
        assert_eq!(clients(flags), [consumer, producer], "{flags}");
    }
}

#[test]
fn the_forced_values_are_ones_that_librdkafka_and_a_user_may_give() {
    for (name, value) in FORCED_CONSUMER.iter().chain(FORCED_PRODUCER) {
        duraton_kafka::kafka::properties::check(name, value).unwrap();
        let flags = if name.starts_with("allow") { "consumer." } else { "" };
        assert_eq!(clients(&format!("-X {flags}{name}={value}")), ["", ""]);
    }
}
