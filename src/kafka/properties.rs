//! The properties that each client is made with: our defaults, then the user's, then those that the
//! contract rests on. Names must be the canonical ones, or the user's would not replace ours.
//! [`Access`] holds the user's, and hands changed credentials to the clients that are live.

use std::ffi::CString;
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError as Raw, RDKafkaErrorCode as Code};

use super::ffi::Client;
use super::ffi::producer::OnError;
use super::quirks::{self, MAX_INTERVAL};
use crate::config::{
    Cluster, FORCED_CONSUMER, FORCED_PRODUCER, KINIT, NO_GROUP, Properties, Secret, Snapshot,
};
use crate::engine::ports::KafkaError;
use crate::threads::lock;

const MIB: usize = 1024 * 1024;

/// Asks librdkafka whether it takes a property, without making a client. The reason is its own, and
/// may repeat the value.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(Raw::ClientConfig(_, reason, ..)) => Err(reason),
        Err(other) => Err(other.to_string()),
    }
}

/// For a consumer that can join a group. Only a [`Scan`](super::Scan) has one fetch.
pub(super) fn consumer(cluster: &Cluster, user: &Properties) -> ClientConfig {
    let number = |name| number(user, name);
    let response = number("message.max.bytes").unwrap_or(0).max(8 * MIB);
    let mut client = fetching(cluster, user, MIB, response, Duration::from_millis(50));
    // These hold for each partition's queue.
    client
        .set("queued.max.messages.kbytes", "1024")
        .set("queued.min.messages", "1024")
        .set("fetch.queue.backoff.ms", "10");

    if is_classic(user) {
        let session = number("session.timeout.ms")
            .unwrap_or(number("max.poll.interval.ms").map_or(10_000, |poll| poll.min(10_000)));
        client
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", session.to_string())
            // A member learns of a rebalance from a heartbeat, and the others wait for it.
            .set("heartbeat.interval.ms", (session / 3).clamp(1, 1_000).to_string());
    }
    client.set("group.id", cluster.group.as_deref().unwrap_or(NO_GROUP));
    finish(client, user, FORCED_CONSUMER)
}

/// For one of the fetcher's clients, with the most bytes of a partition and of a response.
pub(super) fn fetcher(
    cluster: &Cluster,
    user: &Properties,
    partition: usize,
    response: usize,
    wait: Duration,
) -> ClientConfig {
    let mut client = fetching(cluster, user, partition, response, wait);
    client
        .set(quirks::RECOVERY_STRATEGY, "none")
        // No fetch follows a large response until the fetcher has seen whether it wants more.
        .set("queued.max.messages.kbytes", "32")
        .set("fetch.queue.backoff.ms", "1");
    let mut user = user.clone();
    user.retain(|name, _| !name.starts_with("group.") && !OF_A_MEMBER.contains(&name.as_str()));
    // It is the fetcher that queues records. And no response may be smaller than a message, whose
    // size is also that of the first buffer for an LZ4 batch.
    user.remove("queued.max.messages.kbytes");
    user.insert(
        "message.max.bytes".into(),
        Secret::new(response.clamp(1_000, 64 * 1024).to_string()),
    );
    finish(client, &user, FORCED_CONSUMER)
}

/// What only makes sense in a group, besides `group.*`.
const OF_A_MEMBER: [&str; 4] = [
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "partition.assignment.strategy",
    "session.timeout.ms",
];

fn fetching(
    cluster: &Cluster,
    user: &Properties,
    partition: usize,
    response: usize,
    wait: Duration,
) -> ClientConfig {
    let largest = number(user, "fetch.max.bytes").unwrap_or(response).saturating_add(512);
    let largest = largest.clamp(quirks::RECEIVE_MAX_BYTES, i32::MAX as usize);
    let mut client = common(cluster);
    client
        .set("receive.message.max.bytes", largest.to_string())
        .set("fetch.message.max.bytes", partition.to_string())
        .set("fetch.max.bytes", response.to_string())
        .set("fetch.wait.max.ms", millis(wait))
        .set("fetch.error.backoff.ms", millis(cluster.backoff.min().min(Duration::from_secs(300))))
        .set("topic.metadata.refresh.interval.ms", millis(cluster.topic_refresh));
    client
}

pub(super) fn is_classic(user: &Properties) -> bool {
    user.get("group.protocol").is_none_or(|name| name.expose().eq_ignore_ascii_case("classic"))
}

pub(super) fn producer(
    cluster: &Cluster,
    user: &Properties,
    transactional_id: Option<&str>,
) -> ClientConfig {
    let mut client = common(cluster);
    client
        .set(quirks::RECOVERY_STRATEGY, "none")
        // Unbatched copies soon reach the limit on requests in flight, where librdkafka spins.
        .set("queue.buffering.max.ms", if transactional_id.is_some() { "0" } else { "5" })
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
        quirks::keep_coordinator_lookup_going(&mut client);
    }
    finish(client, user, FORCED_PRODUCER)
}

fn common(cluster: &Cluster) -> ClientConfig {
    // Without this, OpenSSL frees its state at exit while librdkafka's threads still use it.
    openssl_sys::init();
    let (min, max) = (cluster.backoff.min(), cluster.backoff.max());
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", cluster.brokers.join(","))
        .set("client.id", "duraton-kafka")
        .set("enable.metrics.push", "false")
        .set("socket.keepalive.enable", "true")
        // librdkafka's jitter takes up to a quarter off.
        .set("reconnect.backoff.ms", millis((min.min(MAX_INTERVAL) * 4 / 3).min(max)))
        .set("reconnect.backoff.max.ms", millis(max));
    // A built-in OpenSSL would look for the system's authorities only in /usr/local/ssl.
    let is_unset = |name| std::env::var_os(name).is_none_or(|path| path.is_empty());
    if cfg!(feature = "vendored") && is_unset("SSL_CERT_FILE") && is_unset("SSL_CERT_DIR") {
        client.set("ssl.ca.location", "probe");
    }
    client
}

fn finish(mut client: ClientConfig, user: &Properties, forced: &[(&str, &str)]) -> ClientConfig {
    let given = user.iter().map(|(name, value)| (name.as_str(), value.expose()));
    for (name, value) in given.chain(forced.iter().copied()) {
        client.set(name, value);
    }
    // The connector runs it. It may hold a password, which `debug=conf` would show.
    client.remove(KINIT);
    for (name, times) in quirks::CAPPED_INTERVALS {
        if let Some(asked) = client.get(name).and_then(|value| value.parse().ok()) {
            client.set(name, millis(Duration::from_millis(asked).min(MAX_INTERVAL / times)));
        }
    }
    let debug = user.contains_key("debug");
    client.set_log_level(if debug { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
    client
}

pub(super) fn number(user: &Properties, name: &str) -> Option<usize> {
    user.get(name)?.expose().parse().ok()
}

fn millis(duration: Duration) -> String {
    duration.min(MAX_INTERVAL).as_micros().div_ceil(1_000).to_string()
}

/// An OAUTHBEARER token, in the form that librdkafka takes.
#[derive(Clone)]
pub struct Bearer {
    pub token: Secret,
    pub expires: SystemTime,
    pub extensions: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    Producer,
}

/// Sees each failed login, and may put it in the words of its own mechanism.
pub type OnRefusal = fn(KafkaError) -> KafkaError;

/// The credentials in force, and the live clients that use them.
pub struct Access {
    state: Mutex<State>,
    generation: AtomicU64,
    login_refused: AtomicBool,
    on_refusal: OnRefusal,
}

struct State {
    snapshot: Snapshot,
    bearer: Option<Bearer>,
    /// Why the last request for a token failed.
    token_problem: Option<String>,
    clients: Vec<(Arc<Client>, Role)>,
}

/// Keeps a client's credentials up to date until it is dropped.
pub(super) struct Registration {
    access: Arc<Access>,
    client: Arc<Client>,
}

impl Access {
    pub fn new(snapshot: Snapshot, on_refusal: OnRefusal) -> Arc<Self> {
        Self::with(snapshot, None, on_refusal)
    }

    /// For trying `snapshot` out with the current token, apart from the live clients.
    pub fn trial(&self, snapshot: Snapshot) -> Arc<Self> {
        Self::with(snapshot, lock(&self.state).bearer.clone(), self.on_refusal)
    }

    fn with(snapshot: Snapshot, bearer: Option<Bearer>, on_refusal: OnRefusal) -> Arc<Self> {
        let state = State { snapshot, bearer, token_problem: None, clients: Vec::new() };
        Arc::new(Self {
            state: Mutex::new(state),
            generation: AtomicU64::new(0),
            login_refused: AtomicBool::new(false),
            on_refusal,
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        lock(&self.state).snapshot.clone()
    }

    /// Goes up whenever the live clients have to be replaced.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Returns whether the live clients could take the change in place.
    pub fn adopt(&self, snapshot: Snapshot) -> bool {
        let mut state = lock(&self.state);
        let in_place = state.snapshot.differs_only_in_login(&snapshot);
        state.snapshot = snapshot;
        if in_place {
            state
                .clients
                .iter()
                .for_each(|(client, role)| set_login(client, state.properties(*role)));
        } else {
            self.generation.fetch_add(1, Ordering::SeqCst);
        }
        in_place
    }

    /// Hands every client a new token, or notes why there is none. The last one stays in use.
    pub fn set_bearer(&self, bearer: Result<Bearer, String>) -> Result<(), String> {
        let mut state = lock(&self.state);
        let result = bearer.and_then(|bearer| {
            state.clients.iter().try_for_each(|(client, _)| set_token(client, &bearer))?;
            state.bearer = Some(bearer);
            Ok(())
        });
        state.token_problem = result.clone().err();
        result
    }

    /// Why there is no token that is still valid.
    pub(super) fn token_problem(&self) -> Option<String> {
        let state = lock(&self.state);
        let valid = state.bearer.as_ref().is_some_and(|bearer| bearer.expires > SystemTime::now());
        state.token_problem.clone().filter(|_| !valid)
    }

    /// What a client outside the group does about an error.
    pub(super) fn error_handler(self: &Arc<Self>, properties: &ClientConfig) -> Box<OnError> {
        let (rebootstrap, access) = (quirks::Rebootstrap::new(properties), self.clone());
        Box::new(move |client, error| {
            let error = &access.on_error(error.clone());
            rebootstrap.on_error(client, error);
            quirks::log_error(error);
        })
    }

    /// Returns the error as it is to be told.
    pub(super) fn on_error(&self, error: KafkaError) -> KafkaError {
        if error.code() != Code::Authentication {
            return error;
        }
        self.login_refused.store(true, Ordering::Relaxed);
        (self.on_refusal)(error)
    }

    /// Whether a broker has refused a login since this was last asked.
    pub fn take_refused_login(&self) -> bool {
        self.login_refused.swap(false, Ordering::Relaxed)
    }

    /// The files must be kept until the client is made.
    pub(super) fn properties(&self, role: Role) -> (Properties, Vec<File>) {
        let state = lock(&self.state);
        let mut properties = state.properties(role).clone();
        let files = quirks::pin_tls_files(&state.snapshot, &mut properties);
        (properties, files)
    }

    pub(super) fn register(self: &Arc<Self>, client: &Arc<Client>, role: Role) -> Registration {
        let mut state = lock(&self.state);
        // The login may have changed since this client's properties were read.
        set_login(client, state.properties(role));
        if let Some(bearer) = &state.bearer {
            _ = set_token(client, bearer);
        }
        state.clients.push((client.clone(), role));
        Registration { access: self.clone(), client: client.clone() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&self.access.state).clients.retain(|(client, _)| !Arc::ptr_eq(client, &self.client));
    }
}

impl State {
    fn properties(&self, role: Role) -> &Properties {
        match role {
            Role::Consumer => &self.snapshot.consumer,
            Role::Producer => &self.snapshot.producer,
        }
    }
}

fn set_login(client: &Client, properties: &Properties) {
    let text = |name| CString::new(properties.get(name)?.expose()).ok();
    if let (Some(user), Some(password)) = (text("sasl.username"), text("sasl.password")) {
        client.set_credentials(&user, &password);
    }
}

fn set_token(client: &Client, bearer: &Bearer) -> Result<(), String> {
    let text = |text: &str| CString::new(text).map_err(|_| "the token holds a NUL".to_owned());
    let extensions = bearer.extensions.iter().flat_map(|(name, value)| [text(name), text(value)]);
    let extensions = extensions.collect::<Result<Vec<_>, _>>()?;
    let expires = bearer.expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let expires = i64::try_from(expires.as_millis()).unwrap_or(i64::MAX);
    client.set_token(&text(bearer.token.expose())?, expires, &extensions)
}
