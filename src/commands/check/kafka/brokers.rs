//! Probes the way to the brokers: the first contact, the login and the advertised addresses.

use std::io::Read;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::unbounded;

use super::{ADVERTISED, AWS, BROKERS};
use crate::backoff::Backoff;
use crate::commands::check::results::{Outcome, Results};
use crate::commands::output::some_of;
use crate::commands::setup;
use crate::config::{Cluster, Config, Iam};
use crate::kafka::{Consumer, KafkaError, Metadata, Node};
use crate::login::Signer;
use crate::threads::spawn;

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

pub(super) fn aws(iam: &Iam, results: &Results) -> Outcome {
    results.begin(AWS, "check that STS, or the profile's credential_process, answers");
    match Signer::new(iam).map(|mut signer| signer.describe()) {
        Ok(Ok(found)) => Outcome::ok(found),
        Ok(Err(failure)) => Outcome { remedy: failure.remedy, ..Outcome::fail(failure.cause) },
        Err(problem) => Outcome::fail(problem).remedy("correct that, and run again"),
    }
}

/// The first contact, the login and the advertised addresses. Returns the client, if the cluster
/// can be asked more.
pub(super) fn brokers(config: &Config, results: &Results) -> Option<Arc<Consumer>> {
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
pub(super) fn log_in(name: &str, config: &Config, results: &Results) -> Option<Arc<Consumer>> {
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
