//! The group, the topics, the brokers and the consumer's properties.

use std::collections::BTreeMap;

use regex::Regex;

use super::document::Text;
use super::jaas;
use super::secrets::has_reference;
use super::sink::{Product, Sink};
use crate::config::FORCED_CONSUMER;
use crate::config::client_file::java::{IAM_BEARER_HANDLER, is_in};

/// By the name of each of the consumer's properties, the key that gave it and its value.
type Consumer = BTreeMap<String, (String, String)>;

/// The connector sizes its own fetches and polls, and each process needs its own identity.
const LEFT_OUT: &str = "\
    max.poll.records max.poll.interval.ms partition.assignment.strategy group.instance.id
    request.timeout.ms default.api.timeout.ms auto.commit.interval.ms fetch.max.wait.ms
    fetch.max.bytes max.partition.fetch.bytes receive.buffer.bytes send.buffer.bytes
    connections.max.idle.ms client.dns.lookup exclude.internal.topics metric.reporters metrics.
    confluent.monitoring. socket.connection.setup.timeout.max.ms ssl.protocol ssl.enabled.protocols
    ssl.truststore.password sasl.login.refresh. sasl.login.retry. sasl.login.connect.timeout.ms
    sasl.login.read.timeout.ms sasl.kerberos.ticket. sasl.kerberos.kinit.cmd
    sasl.kerberos.min.time.before.relogin";

/// These mean the same to librdkafka as to Java.
const SHARED: &str = "\
    client.id client.rack session.timeout.ms heartbeat.interval.ms fetch.min.bytes group.protocol
    group.remote.assignor metadata.max.age.ms reconnect.backoff.ms reconnect.backoff.max.ms
    retry.backoff.ms retry.backoff.max.ms socket.connection.setup.timeout.ms security.protocol
    ssl.endpoint.identification.algorithm sasl.mechanism sasl.kerberos.service.name
    sasl.oauthbearer.scope sasl.oauthbearer.client.credentials.client.id";

const SHARED_SECRETS: &str =
    "ssl.key.password ssl.keystore.password sasl.oauthbearer.client.credentials.client.secret";

pub fn translate(sink: &mut Sink) {
    let mut consumer = consumer(sink);
    sink.out.heading("What to read.");
    let brokers = consumer.remove("bootstrap.servers").or_else(|| {
        let of_worker = sink.worker.take("bootstrap.servers");
        Some(("bootstrap.servers".into(), of_worker.or_else(|| sink.take("kafka.endpoint"))?))
    });
    match brokers {
        Some((key, list)) if list.contains('@') => {
            let brokers = sink.secret(&key, &list);
            sink.out.set("brokers", &brokers);
        }
        Some((key, list)) => set_list(sink, "brokers", &key, &list),
        None if sink.is_cloud => {
            sink.out.note("add the cluster's bootstrap server as duraton.brokers")
        }
        None => sink.out.note(
            "the brokers and their login are in the worker's file: import again with --worker \
             FILE, or add duraton.brokers and kafka: here",
        ),
    }
    group(sink, consumer.remove("group.id"));
    topics(sink);
    sink.out.comment("Go on from the sink's commits, and refuse to start without them.");
    sink.out.set_literal("from", "committed");
    properties(sink, consumer);
}

/// As in Connect, the login at the top of the worker's file is not the consumer's.
fn consumer(sink: &mut Sink) -> Consumer {
    let mut consumer = Consumer::new();
    let mut add = |prefix: &str, entries: Vec<(String, String)>| {
        for (name, value) in entries {
            consumer.insert(name.clone(), (format!("{prefix}{name}"), value));
        }
    };
    add("consumer.", sink.worker.take_under("consumer."));
    add("consumer.override.", sink.config.take_under("consumer.override."));
    if !sink.config.take_under("producer.override.").is_empty() {
        let text = "poison copies are written with the consumer's brokers and login; add any \
            others under kafka.producer";
        sink.note("producer.override.*", text);
    }
    consumer
}

fn set_list(sink: &mut Sink, ours: &str, key: &str, list: &str) {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let items = Vec::from_iter(items.map(|item| sink.plain(key, item)));
    sink.out.set_all(ours, &items);
}

fn group(sink: &mut Sink, own: Option<(String, String)>) {
    let own = own.filter(|(_, group)| !group.is_empty());
    if sink.is_cloud && own.is_none() {
        sink.out.note(
            "Confluent Cloud names the group after the connector's id, as in connect-lcc-abc123: \
             put that in duraton.group",
        );
    }
    match own.or_else(|| Some(("name".into(), format!("connect-{}", sink.name.as_ref()?)))) {
        Some((key, group)) => {
            let group = sink.plain(&key, &group);
            sink.out.set("group", &group);
        }
        None => sink.unresolved(
            "name",
            "it is missing, so the sink's group is not known. Set duraton.group to connect-NAME",
        ),
    }
}

fn topics(sink: &mut Sink) {
    let of_api = (sink.product == Product::ConfluentV2).then(|| sink.take("api1.topics")).flatten();
    match (of_api.or(sink.take("topics")), sink.take("topics.regex")) {
        (Some(list), None) => set_list(sink, "topics", "topics", &list),
        (None, Some(pattern)) => {
            if !has_reference(&pattern) && Regex::new(&pattern).is_err() {
                let why = "duraton.topicPattern has the syntax of Rust's regex crate, with no \
                    look-around. Rewrite it, and list the exceptions in duraton.excludeTopics";
                sink.unresolved("topics.regex", why);
            }
            let pattern = sink.plain("topics.regex", &pattern);
            sink.out.set("topicPattern", &pattern);
        }
        _ => sink.unresolved(
            "topics",
            "a sink has either this or topics.regex. Set duraton.topics or duraton.topicPattern",
        ),
    }
}

fn properties(sink: &mut Sink, mut consumer: Consumer) {
    let mut ours = BTreeMap::new();
    sink.take("kafka.auth.mode");
    if sink.is_cloud {
        ours.insert("security.protocol".into(), Text::literal("SASL_SSL"));
        ours.insert("sasl.mechanism".into(), Text::literal("PLAIN"));
        for (name, key) in
            [("sasl.username", "kafka.api.key"), ("sasl.password", "kafka.api.secret")]
        {
            let text = match sink.take(key) {
                Some(value) => sink.secret(key, &value),
                None => {
                    let part = key.trim_start_matches("kafka.api.");
                    sink.out.variable(
                        key,
                        &format!("the {part} of an API key for the sink's service account"),
                    )
                }
            };
            ours.insert(name.into(), text);
        }
    }
    stores(sink, &mut consumer, &mut ours);
    let handler = consumer.get("sasl.login.callback.handler.class");
    let is_iam_bearer = handler.is_some_and(|(_, class)| class == IAM_BEARER_HANDLER);
    for (name, (key, value)) in consumer {
        let forced = FORCED_CONSUMER.iter().find(|(forced, _)| *forced == name);
        let mut set = |name: &str, text| _ = ours.insert(name.to_owned(), text);
        match (name.as_str(), forced) {
            ("ssl.endpoint.identification.algorithm", _) if value.is_empty() => {
                set(&name, Text::literal("none"));
            }
            _ if value.is_empty() => {}
            (_, Some((_, forced))) if value.eq_ignore_ascii_case(forced) => {}
            ("auto.offset.reset", _) => {
                sink.note(&key, "a partition with no commit is read from its beginning");
            }
            (_, Some((_, forced))) => sink.note(&key, &format!("it is always {forced} here")),
            _ if is_in(LEFT_OUT, &name) => sink.leave_out(&key),
            ("interceptor.classes", _) if is_monitoring(&value) => sink.leave_out(&key),
            ("key.deserializer" | "value.deserializer", _)
                if value.ends_with(".ByteArrayDeserializer") => {}
            ("interceptor.classes" | "key.deserializer" | "value.deserializer", _) => sink
                .unresolved(
                    &key,
                    "a Java class can't run here. If it changes records, do the same in \
                 duraton.transforms",
                ),
            ("sasl.mechanism", _) if is_iam_bearer && value == "OAUTHBEARER" => {
                set(&name, Text::literal("AWS_MSK_IAM"));
            }
            ("sasl.jaas.config", _) => {
                ours.extend(jaas::translate(sink, &key, &value, is_iam_bearer))
            }
            // These come with the login module, and need no setting here.
            ("sasl.client.callback.handler.class" | "sasl.login.callback.handler.class", _)
                if value.ends_with(".IAMClientCallbackHandler")
                    || value == IAM_BEARER_HANDLER
                    || value.starts_with("org.apache.kafka.common.security.oauthbearer.") => {}
            ("sasl.oauthbearer.token.endpoint.url", _) => {
                set("sasl.oauthbearer.method", Text::literal("oidc"));
                set(&name, sink.url(&key, &value, None));
            }
            _ if is_in(SHARED_SECRETS, &name) => set(&name, sink.secret(&key, &value)),
            _ if is_in(SHARED, &name) => set(&name, sink.plain(&key, &value)),
            _ if is_in("sasl. ssl. security.", &name) => sink.unresolved(&key, jaas::BY_FILE),
            _ => sink.note(&key, "it is left out; librdkafka's own properties go under kafka:"),
        }
    }
    ours.iter().for_each(|(name, value)| sink.out.set_property(name, value));
}

fn is_monitoring(classes: &str) -> bool {
    classes.split(',').all(|class| class.trim().starts_with("io.confluent.monitoring."))
}

/// The format of a keystore or a truststore, in upper case. Java's default type opens PKCS12 too.
pub fn store_format(path: &str, named: Option<&str>) -> String {
    let by_name = if path.ends_with(".p12") || path.ends_with(".pfx") { "PKCS12" } else { "JKS" };
    named.unwrap_or(by_name).to_ascii_uppercase()
}

pub fn truststore_remedy(setting: &str) -> String {
    format!(
        "only PEM is read here. Run `keytool -list -rfc -keystore FILE > ca.pem`, and name ca.pem \
         in {setting}"
    )
}

fn stores(sink: &mut Sink, consumer: &mut Consumer, ours: &mut BTreeMap<String, Text>) {
    for store in ["truststore", "keystore"] {
        let named = consumer.remove(&format!("ssl.{store}.type")).map(|(_, format)| format);
        let location = consumer.remove(&format!("ssl.{store}.location"));
        let Some((key, path)) = location.filter(|(_, path)| !path.is_empty()) else { continue };
        let names: &[&str] = match (store, store_format(&path, named.as_deref()).as_str()) {
            ("truststore", "PEM") => &["ssl.ca.location"],
            (_, "PEM") => &["ssl.certificate.location", "ssl.key.location"],
            ("keystore", "PKCS12") => &["ssl.keystore.location"],
            ("truststore", _) => {
                sink.unresolved(&key, &truststore_remedy("kafka.ssl.ca.location"));
                continue;
            }
            _ => {
                let why = "JKS is not read here. Run `keytool -importkeystore -srckeystore FILE \
                    -destkeystore client.p12 -deststoretype PKCS12`, and name client.p12 in \
                    kafka.ssl.keystore.location";
                sink.unresolved(&key, why);
                continue;
            }
        };
        let path = sink.plain(&key, &path);
        ours.extend(names.iter().map(|name| (name.to_string(), path.clone())));
    }
}
