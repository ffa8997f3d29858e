//! Probes Kafka: the brokers, the topics and the group, the poison topic, and where a start would begin.

use std::collections::BTreeSet;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};

use super::results::{Outcome, Probe, Results, Status};
use crate::backoff::Backoff;
use crate::commands::output::{counted, some_of};
use crate::commands::setup::{self, named_topics};
use crate::config::{Cluster, Config, Iam, Live, MAX_PARTITIONS, Pattern, Snapshot, Source};
use crate::engine::{StartPlan, Survey};
use crate::kafka::{
    ByTopic, Consumer, KafkaError, Metadata, Node, Rights, TopicConfig, TopicFacts, Transactor,
    id_prefix,
};
use crate::login::{Login, Signer};
use crate::threads::spawn;
use crate::verdict::MAX_REASON_BYTES;

const AWS: &str = "AWS credentials";
const BROKERS: &str = "brokers";
const ADVERTISED: &str = "advertised addresses";
const LOGIN: &str = "producer's login";
const CLEANUP: &str = "poison cleanup";
const SIZE: &str = "poison size";
const TRANSACTIONS: &str = "transactions";
const START: &str = "start";

/// No partition's id ends like this, so the probe fences no running connector.
const PROBE_ID: &str = "check";

/// More than a copy's added headers can take: the reason, and under 512 bytes for the rest.
const HEADROOM: u64 = MAX_REASON_BYTES as u64 + 1_024;

const FIX_COORDINATOR: &str = "check that the cluster supports transactions, and has as many \
    brokers as its transaction.state.log.replication.factor";

const SIZE_LIMIT: &str = "max.message.bytes";

/// How long the first answer may take.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(8);

/// How long to go on after an error, for each address: the next one, or a name's other IP address,
/// may do better.
const SECOND_CHANCE: Duration = Duration::from_millis(1_500);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

const FIX_ADVERTISED: &str = "the first broker answered, but clients go on to the addresses that \
    the cluster advertises: correct advertised.listeners, or make those addresses reachable";

const FIX_PROTOCOL: &str = "the listener may want TLS or a login: set security.protocol to its \
    own (ssl, sasl_ssl or sasl_plaintext), and check that the port is Kafka's";

const FIX_TOKEN: &str = "check the token server, and the sasl.oauthbearer properties";

const FIX_ADDRESS: &str = "check the host and port in duraton.brokers (--brokers), that the broker \
    runs, and any firewall";

const FIX_CERTIFICATE: &str = "check that ssl.ca.location holds the broker's authority, that its \
    certificate names this host, and ssl.certificate.location if it asks for one";

const FIX_NO_TLS: &str = "this listener does not seem to speak TLS: use its TLS port, or set \
    security.protocol to plaintext or sasl_plaintext";

/// Phrases of librdkafka's, what they mean, and the remedy where the error's own won't do.
const CONNECTION_ERRORS: [(&[&str], &str, Option<&str>); 6] = [
    (&["there is no token"], "the login failed", Some(FIX_TOKEN)),
    (&["Failed to resolve"], "unreachable", None),
    (&["Connect to ", "Failed to connect", "in state CONNECT"], "unreachable", Some(FIX_ADDRESS)),
    (&["certificate"], "TLS failed", Some(FIX_CERTIFICATE)),
    (&["SSL handshake", "SSL_HANDSHAKE"], "TLS mismatch", Some(FIX_NO_TLS)),
    (
        &["Disconnected", "Invalid response size", "reset by peer"],
        "protocol mismatch",
        Some(FIX_PROTOCOL),
    ),
];

/// The name of a probe, as in `topic orders`.
fn label(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

/// The names of the probes of one poison topic.
fn poison_probes(config: &Config, topic: &str) -> [String; 3] {
    let is_only = config.engine.poison_topics().len() == 1;
    let [cleanup, size] =
        [CLEANUP, SIZE].map(|it| if is_only { it.into() } else { label(it, topic) });
    [label("poison topic", topic), cleanup, size]
}

/// The names of the probes, in their order.
pub(super) fn plan(config: &Config) -> Vec<String> {
    let mut plan = Vec::from_iter(config.cluster.iam.as_ref().map(|_| AWS.into()));
    plan.extend([BROKERS.into(), ADVERTISED.into()]);
    plan.extend(named_topics(config).iter().map(|name| label("topic", name)));
    if let Source::Group { group, topics } = &config.engine.source {
        plan.extend(topics.patterns.iter().map(|pattern| label("pattern", &pattern.text)));
        plan.push(label("group", group));
    }
    let poison_topics = config.engine.poison_topics();
    plan.extend(poison_topics.first().and_then(|_| as_producer(config)).map(|_| LOGIN.into()));
    plan.extend(poison_topics.iter().flat_map(|topic| poison_probes(config, topic)));
    plan.extend(config.engine.uses_transactions().then(|| TRANSACTIONS.into()));
    plan.push(START.into());
    plan
}

/// `found` gets the topics that would be read.
pub(super) fn probe(config: &Config, found: Vec<Sender<BTreeSet<String>>>, results: &Results) {
    if config.cluster.iam.as_ref().is_some_and(|iam| !results.put(AWS, aws(iam, results))) {
        return;
    }
    let Some(client) = brokers(config, results) else { return };
    let topics = sources(config, &client, results);
    found.iter().for_each(|found| _ = found.send(topics.clone()));
    let is_readable = !results.probes().iter().any(Probe::failed);
    poison(config, &client, &topics, results);
    if is_readable {
        let outcome = results.ask(START, || start(config, &client));
        results.put(START, outcome.unwrap_or_else(|error| (&error).into()));
    }
}

fn aws(iam: &Iam, results: &Results) -> Outcome {
    results.begin(AWS, "check that STS, or the profile's credential_process, answers");
    match Signer::new(iam).map(|mut signer| signer.describe()) {
        Ok(Ok(found)) => Outcome::ok(found),
        Ok(Err(failure)) => Outcome { remedy: failure.remedy, ..Outcome::fail(failure.cause) },
        Err(problem) => Outcome::fail(problem).remedy("correct that, and run again"),
    }
}

/// The first contact, the login and the advertised addresses. Returns the client, if the cluster
/// can be asked more.
fn brokers(config: &Config, results: &Results) -> Option<Arc<Consumer>> {
    let client = log_in(BROKERS, config, results)?;
    results.begin(ADVERTISED, FIX_ADVERTISED);
    match client.nodes().or_else(|_| client.nodes()) {
        Ok(nodes) => {
            results.put(ADVERTISED, reach(&nodes));
            Some(client)
        }
        Err(error) => {
            let cause = client.last_error().unwrap_or(error);
            results.put(ADVERTISED, Outcome::fail(cause.to_string()).remedy(FIX_ADVERTISED));
            None
        }
    }
}

/// Connects with the consumer's properties in `config`, as the probe `name`.
fn log_in(name: &str, config: &Config, results: &Results) -> Option<Arc<Consumer>> {
    results.begin(name, "check the brokers, and the token server or KDC if the login needs one");
    let mut config = config.clone();
    // A long retry.min would leave no time for a second address.
    let quick = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
    config.cluster.backoff = quick.unwrap_or(config.cluster.backoff);
    let client = setup::kafka_client(&config)
        .inspect_err(|problem| _ = results.put(name, Outcome::fail(problem)))
        .ok()?;
    results.put(name, first_answer(&config, &client)).then_some(client)
}

fn first_answer(config: &Config, client: &Consumer) -> Outcome {
    let addresses = config.cluster.brokers.join(",");
    let mut give_up = Instant::now() + FIRST_ANSWER_TIMEOUT;
    let mut error: Option<KafkaError> = None;
    while Instant::now() < give_up {
        if let Some(id) = client.cluster_id(Duration::from_millis(50)) {
            return Outcome::ok(format!("{addresses} answered {}; cluster {id}", security(config)));
        }
        // A refused login says more than another address that is down.
        if let Some(latest) = client.last_error().filter(|_| !error.iter().any(|e| e.is_login())) {
            let chances = SECOND_CHANCE * config.cluster.brokers.len() as u32;
            give_up = give_up.min(Instant::now() + chances);
            error = Some(latest);
        }
    }
    error.map_or_else(|| silence(config), |error| diagnose(&error))
}

/// librdkafka reports no error when a listener hangs up on it, as one does that wants TLS or a login.
fn silence(config: &Config) -> Outcome {
    let Cluster { brokers, oauth, kerberos, .. } = &config.cluster;
    let detail =
        format!("no answer from {} in {} s", brokers.join(","), FIRST_ANSWER_TIMEOUT.as_secs());
    let issuer = oauth.as_ref().map(|_| "the token server");
    if let Some(issuer) = issuer.or(kerberos.as_ref().map(|_| "the KDC")) {
        return Outcome::fail(detail).remedy(format!(
            "check that {issuer} answers, that the brokers are up, and that security.protocol is \
             the listener's",
        ));
    }
    match brokers.iter().take(3).find(|address| is_awake(address)) {
        Some(address) => Outcome::fail(format!(
            "protocol mismatch: {address} takes connections, but won't answer {}",
            security(config)
        ))
        .remedy(FIX_PROTOCOL),
        None => Outcome::fail(detail).remedy(
            "check that duraton.brokers (--brokers) names a Kafka listener, that the broker is \
             not hung, this machine's DNS, and any firewall that drops packets",
        ),
    }
}

/// The kernel takes connections for a frozen process too, but only a live one closes its end.
fn is_awake(address: &str) -> bool {
    let found = address.to_socket_addrs().or_else(|_| format!("{address}:9092").to_socket_addrs());
    let wait = Duration::from_millis(500);
    let mut sockets = found.into_iter().flatten().map(|at| TcpStream::connect_timeout(&at, wait));
    sockets.find_map(Result::ok).is_some_and(|mut socket| {
        let ready = socket.set_read_timeout(Some(wait)).and(socket.shutdown(Shutdown::Write));
        ready.and_then(|()| socket.read(&mut [0])).is_ok()
    })
}

fn security(config: &Config) -> String {
    let property =
        |name| Some(config.cluster.consumer.get(name)?.read().ok()?.expose().to_uppercase());
    let protocol = property("security.protocol").unwrap_or("PLAINTEXT".into());
    match property("sasl.mechanisms").filter(|_| protocol.starts_with("SASL")) {
        Some(it) if it == "OAUTHBEARER" && config.cluster.iam.is_some() => {
            format!("with an IAM login over {protocol}")
        }
        Some(mechanism) => format!("with a {mechanism} login over {protocol}"),
        None => format!("over {protocol}"),
    }
}

/// librdkafka gives one code to nearly every way in which a connection fails, so its words decide.
fn diagnose(error: &KafkaError) -> Outcome {
    let text = error.to_string();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let (kind, remedy) = match CONNECTION_ERRORS.iter().find(|(phrases, ..)| says(phrases)) {
        _ if error.is_login() => ("the login failed", None),
        Some((_, kind, remedy)) => (*kind, *remedy),
        None => return error.into(),
    };
    let usual = Outcome::from(error);
    let remedy = remedy.map(String::from).or(usual.remedy);
    Outcome { detail: format!("{kind}: {text}"), remedy, ..usual }
}

/// Any broker may come to lead a partition, so each is tried, all at once.
fn reach(nodes: &[Node]) -> Outcome {
    let (tell, told) = unbounded();
    for (index, Node { host, port, .. }) in nodes.iter().cloned().enumerate() {
        let tell = tell.clone();
        _ = spawn("reach", move || {
            let addresses = (host.as_str(), port).to_socket_addrs().into_iter().flatten();
            for address in addresses {
                let tell = tell.clone();
                _ = spawn("reach", move || {
                    if TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok() {
                        _ = tell.send(index);
                    }
                });
            }
        });
    }
    drop(tell);
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    let mut unreached: Vec<_> = nodes.iter().enumerate().collect();
    while !unreached.is_empty() {
        let Ok(reached) = told.recv_deadline(deadline) else { break };
        unreached.retain(|(index, _)| *index != reached);
    }
    let address = |node: &Node| format!("{}:{} (broker {})", node.host, node.port, node.id);
    if unreached.is_empty() {
        return Outcome::ok(format!("reached {}", some_of(nodes.iter().map(address))));
    }
    let unreached = some_of(unreached.iter().map(|(_, node)| address(node)));
    Outcome::fail(format!("cannot connect to {unreached}")).remedy(FIX_ADVERTISED)
}

/// Each named topic, the pattern and the group. Returns the topics that were found.
fn sources(config: &Config, client: &Consumer, results: &Results) -> BTreeSet<String> {
    let mut found = topics_by_name(config, client, results);
    if let Source::Group { group, topics } = &config.engine.source {
        for pattern in &topics.patterns {
            let name = label("pattern", &pattern.text);
            let outcome = results.ask(&name, || matching(config, pattern, client));
            let (outcome, matched) = outcome.unwrap_or_else(|error| ((&error).into(), Vec::new()));
            results.put(&name, outcome);
            found.extend(matched);
        }
        let name = label("group", group);
        results.put(&name, group_access(config, results.ask(&name, || client.group_rights(group))));
    }
    found
}

fn topics_by_name(config: &Config, client: &Consumer, results: &Results) -> BTreeSet<String> {
    let (source, names, mut found) = (&config.engine.source, named_topics(config), BTreeSet::new());
    let Some(first) = names.first().map(|name| label("topic", name)) else { return found };
    let described =
        results.ask(&first, || client.describe_topics(&Vec::from_iter(names.iter().copied())));
    let described = described.inspect_err(|error| _ = results.put(&first, error.into()));
    let mut assigned = 0;
    for (name, facts) in described.unwrap_or_default() {
        let chosen = match source {
            Source::Assign(topics) => topics.get(&name).filter(|chosen| !chosen.is_empty()),
            Source::Group { .. } => None,
        };
        results.put(&label("topic", &name), topic_access(config, &facts, Operation::Read, chosen));
        if let Ok(facts) = facts {
            assigned += chosen.map_or(facts.partitions as usize, BTreeSet::len);
            found.insert(name);
        }
    }
    if matches!(source, Source::Assign(_)) && assigned > MAX_PARTITIONS {
        let excess = format!("{assigned} are assigned, and a process takes {MAX_PARTITIONS}");
        results.put("partitions", Outcome::fail(excess).remedy("split them between processes"));
    }
    found
}

fn rights_unknown(detail: &str, operation: Operation) -> Outcome {
    Outcome::warn(format!("{detail}; the broker doesn't say what this user may do"))
        .remedy(format!("make sure that this user has {operation:?} on it"))
}

fn allow(actions: &str) -> String {
    format!("in the IAM policy, allow kafka-cluster's {actions}")
}

/// The operation that a topic's ACLs must allow.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Read,
    Write,
}

/// `chosen` are the partitions that matter, if not all do.
fn topic_access(
    config: &Config,
    facts: &Result<TopicFacts, KafkaError>,
    operation: Operation,
    chosen: Option<&BTreeSet<i32>>,
) -> Outcome {
    let grant = match (&config.cluster.iam, operation) {
        (None, _) => format!("grant this user {operation:?} on the topic"),
        (Some(_), _) => allow(&format!("DescribeTopic and {operation:?}Data on the topic")),
    };
    let facts = match facts {
        Ok(facts) => facts,
        Err(error) if error.is_denied() => {
            return Outcome::fail("this user is not authorized to see it")
                .remedy(format!("check the name, and {grant}"));
        }
        Err(error) if error.is_missing() => {
            return Outcome::fail("it does not exist")
                .remedy("check the name, or create the topic");
        }
        Err(error) => return error.into(),
    };
    let (allowed, act, done) = match operation {
        Operation::Read => (facts.rights.as_ref().map(|it| it.read), "read", "read"),
        Operation::Write => (facts.rights.as_ref().map(|it| it.write), "write to", "written"),
    };
    let size = counted(facts.partitions as usize, "partition");
    let absent: Vec<_> = chosen.iter().flat_map(|all| all.range(facts.partitions..)).collect();
    let mut leaderless = facts.leaderless.clone();
    leaderless.retain(|index| chosen.is_none_or(|chosen| chosen.contains(index)));
    match allowed {
        Some(false) => {
            Outcome::fail(format!("{size}; this user may describe it, but not {act} it"))
                .remedy(grant)
        }
        _ if !absent.is_empty() => {
            Outcome::fail(format!("has no partition {}: it has {size}", some_of(absent)))
                .remedy("correct duraton.assign (--assign); partitions are counted from 0")
        }
        _ if !leaderless.is_empty() => {
            Outcome::fail(format!("no broker leads partition {}", some_of(leaderless)))
                .remedy("start the brokers that hold its replicas")
        }
        Some(true) => Outcome::ok(format!("{size}; may be {done}")),
        None => rights_unknown(&size, operation),
    }
}

fn matching(
    config: &Config,
    pattern: &Pattern,
    client: &Consumer,
) -> Result<(Outcome, Vec<String>), KafkaError> {
    let names: Vec<_> = client.topics(None)?.into_keys().filter(|n| pattern.matches(n)).collect();
    if names.is_empty() {
        let outcome = Outcome::warn("matches no topic that this user may see, so far").remedy(
            "a pattern must match the whole name; check it, --exclude-topics and the topics' ACLs",
        );
        return Ok((outcome, names));
    }
    let matches = format!("matches {}: {}", counted(names.len(), "topic"), some_of(&names));
    let described = client.describe_topics(&Vec::from_iter(names.iter().map(String::as_str)))?;
    let judged =
        described.iter().map(|(name, it)| (name, topic_access(config, it, Operation::Read, None)));
    let judged = Vec::from_iter(judged);
    let worst = [Status::Fail, Status::Warn].into_iter().find_map(|status| {
        let (_, first) = judged.iter().find(|(_, outcome)| outcome.status == status)?;
        let alike = judged.iter().filter(|(_, outcome)| outcome.remedy == first.remedy);
        let alike = some_of(alike.map(|(name, _)| name));
        Some(Outcome {
            detail: format!("{matches}; but {alike}: {}", first.detail),
            ..first.clone()
        })
    });
    let overlap = || names.iter().find_map(|name| config.engine.overlap(name));
    let overlap = || overlap().map(|why| Outcome::warn(format!("{matches}; but {why}")));
    Ok((worst.or_else(overlap).unwrap_or_else(|| Outcome::ok(matches)), names))
}

fn group_access(config: &Config, rights: Result<Option<Rights>, KafkaError>) -> Outcome {
    let grant = match config.cluster.iam {
        None => "grant this user Read on the group".into(),
        Some(_) => allow("DescribeGroup and AlterGroup on the group"),
    };
    let denied = Outcome::fail("this user is not authorized to join it")
        .remedy(format!("{grant}, or change duraton.group (--group)"));
    match rights {
        Ok(Some(Rights { read: true, .. })) => Outcome::ok("may be joined and committed to"),
        Ok(Some(_)) => denied,
        Ok(None) => rights_unknown("may be described", Operation::Read),
        Err(error) if error.is_denied() => denied,
        Err(error) => (&error).into(),
    }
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

/// That a copy of any source record can be written to the poison topic, and is kept.
fn poison(config: &Config, consumer: &Consumer, found: &BTreeSet<String>, results: &Results) {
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

/// Where a start would begin, and who is in the group already.
fn start(config: &Config, client: &Consumer) -> Result<Outcome, KafkaError> {
    let survey = Survey::take(&config.engine, client)?;
    let plan = StartPlan::find(&config.engine, client, &survey)?;
    let members = config.engine.source.group().map(|group| client.members(group)).transpose()?;
    let is_shared = members.iter().flatten().any(|member| member.is_connect_task());
    let members = match members.as_deref() {
        None => String::new(),
        Some([]) => "; the group has no members".into(),
        Some(all) => format!("; the group has {}: {}", counted(all.len(), "member"), some_of(all)),
    };
    if let Some(problem) = plan.lacks_commits(&config.engine, &survey) {
        return Ok(Outcome::fail(format!("{problem}{members}")).remedy(StartPlan::REMEDY));
    }
    let start =
        plan.describe(&config.engine, client).unwrap_or_else(|| match survey.partitions.len() {
            0 => "there is no partition to read yet".into(),
            count => format!("goes on from the commits of {}", counted(count, "partition")),
        });
    let detail = format!("{start}{members}");
    Ok(match is_shared {
        true => Outcome::warn(detail).remedy(StartPlan::BESIDE_CONNECT),
        false => Outcome::ok(detail),
    })
}
