//! Workarounds for the faults and surprises of librdkafka 2.16. Each names its upstream report, or
//! else the source that causes it, and the end-to-end test that shows it.
//!
//! Three more are a few lines where they apply:
//! - `Transactor::pass` has a thread of its own: see [`keep_coordinator_lookup_going`].
//! - The group's client pauses a partition again if a record of it comes, since a pause that races
//!   one of librdkafka's own is dropped (`rd_kafka_toppar_pause_resume` in `rdkafka_partition.c`).
//!   No test brings that race about.
//! - `Consumer::is_overtaken` asks the group about a new assignment
//!   (`rd_kafka_cgrp_consumer_group_heartbeat` in `rdkafka_cgrp.c`). Shown by
//!   `rebalances::partitions_that_the_broker_hands_on_before_they_are_taken_are_sent_by_one_member`.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use log::{debug, warn};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::ffi::{Client, GroupMetadata};
use crate::config::{Properties, Secret, Snapshot};
use crate::engine::ports::{GroupEvent, KafkaError};
use crate::record::Partition;
use crate::threads::lock;

/// The timer of an admin request to a group's coordinator. If it fires while the coordinator is away,
/// the coordinator's return makes librdkafka use freed memory and abort. So it is as long as it can
/// be, and only our own wait ends.
///
/// Upstream: <https://github.com/confluentinc/librdkafka/issues/4605>. No test is known to show it.
pub const COORDINATOR_TIMER: Duration = Duration::from_secs(3_600);

/// librdkafka unpacks zstd into a buffer that it triples until the batch fits, and gives up when the
/// next size would pass `receive.message.max.bytes`. So this always takes a batch of 100 MB. It must
/// stay below 352 million, which is a TLS alert read as a response's length: librdkafka tells a wrong
/// `security.protocol` by that being too long.
///
/// Upstream: <https://github.com/confluentinc/librdkafka/issues/5260>.
/// Test: `fetching::a_large_zstd_batch_is_read_or_else_its_stall_names_the_setting`.
pub const RECEIVE_MAX_BYTES: usize = 300_000_000;

/// librdkafka counts some times in microseconds, in 32 bits. A longer one wraps round: metadata then
/// expires at once, and a member under `group.protocol=consumer` never takes its assignment.
///
/// Source: `rd_kafka_metadata_cache_topic_update` in `rdkafka_metadata_cache.c`, and
/// `rd_kafka_broker_update_reconnect_backoff` in `rdkafka_broker.c`.
/// Test: `choosing::a_refresh_too_long_for_librdkafkas_arithmetic_still_gets_an_assignment`.
pub const MAX_INTERVAL: Duration = Duration::from_secs(35 * 60);

/// Times that do no harm by being shorter than asked, each with how often it must fit into
/// [`MAX_INTERVAL`].
pub const CAPPED_INTERVALS: [(&str, u32); 4] = [
    ("metadata.max.age.ms", 1),
    ("topic.metadata.refresh.interval.ms", 3),
    ("reconnect.backoff.ms", 1),
    ("reconnect.backoff.max.ms", 1),
];

/// A transaction's lookup of the group's coordinator heeds no timeout, and once it has stalled goes
/// on only when some connection opens or closes while another is up. Until then the call blocks, and
/// its producer can't be freed. So idle connections close, and the refresh keeps one busy.
///
/// Upstream: <https://github.com/confluentinc/librdkafka/issues/5456> and
/// <https://github.com/confluentinc/librdkafka/issues/5511>.
/// Test: `exactly_once::a_producer_that_is_given_up_in_the_middle_of_a_call_still_goes`.
pub fn keep_coordinator_lookup_going(producer: &mut ClientConfig) {
    producer.set("connections.max.idle.ms", "15000");
    producer.set("topic.metadata.refresh.interval.ms", "5000");
}

/// Notices when librdkafka has joined its group again in the middle of a rebalance.
///
/// Under the classic protocol it does so whenever a topic's partitions change. The group then hands
/// on partitions that this member has not given up, and gives it a generation with which it could
/// still commit them. A cooperative member also ignores every later rebalance.
///
/// Source: `rd_kafka_cgrp_metadata_update_check` in `rdkafka_cgrp.c`. Tests: all of `overtaken`.
pub struct Generation {
    is_classic: bool,
    state: Mutex<State>,
    events: Sender<GroupEvent>,
}

#[derive(Clone, Copy)]
enum State {
    /// The next generation may come at any time.
    Free,
    /// None after this one may come before our answer.
    UntilAnswer(i32),
    /// None after this one may come before the next assignment or revoke.
    UntilEvent(i32),
    Overtaken,
}

impl Generation {
    pub fn new(is_classic: bool, events: Sender<GroupEvent>) -> Self {
        Self { is_classic, state: Mutex::new(State::Free), events }
    }

    pub fn on_rebalance(&self, client: &BaseConsumer<impl ConsumerContext>, event: &GroupEvent) {
        if !self.is_classic || self.is_overtaken(client) {
            return;
        }
        let event_follows = match (client.rebalance_protocol(), event) {
            (RebalanceProtocol::Eager, GroupEvent::Assigned(_)) => true,
            // No assignment follows the revoke of a topic that we dropped.
            (RebalanceProtocol::Cooperative, GroupEvent::Revoked(partitions)) => {
                are_subscribed(client, partitions)
            }
            _ => false,
        };
        let next = match generation(client) {
            Some(now) if event_follows => State::UntilEvent(now),
            Some(now) => State::UntilAnswer(now),
            None => State::Free,
        };
        let mut state = lock(&self.state);
        if !matches!(*state, State::Overtaken) {
            *state = next;
        }
    }

    pub fn on_answer(&self, client: &BaseConsumer<impl ConsumerContext>) {
        self.is_overtaken(client);
        let mut state = lock(&self.state);
        if let State::UntilAnswer(_) = *state {
            *state = State::Free;
        }
    }

    /// Once true it stays so, and the coordinator is told.
    pub fn is_overtaken(&self, client: &BaseConsumer<impl ConsumerContext>) -> bool {
        if let State::Free = *lock(&self.state) {
            return false;
        }
        // Read first, so that a generation which rightly follows an answer is never judged without it.
        let now = generation(client);
        let mut state = lock(&self.state);
        if let State::UntilAnswer(then) | State::UntilEvent(then) = *state
            && now > Some(then)
        {
            *state = State::Overtaken;
            _ = self.events.send(GroupEvent::Overtaken);
        }
        matches!(*state, State::Overtaken)
    }
}

fn generation(client: &BaseConsumer<impl ConsumerContext>) -> Option<i32> {
    GroupMetadata::of(client)?.generation()
}

fn are_subscribed(client: &BaseConsumer<impl ConsumerContext>, partitions: &[Partition]) -> bool {
    client.subscription().is_ok_and(|topics| {
        let topics = topics.elements();
        partitions.iter().all(|it| topics.iter().any(|topic| topic.topic() == &*it.topic))
    })
}

pub const RECOVERY_STRATEGY: &str = "metadata.recovery.strategy";

/// Offers a client its bootstrap addresses again when connections fail, since the brokers may have moved.
///
/// This replaces librdkafka's `metadata.recovery.strategy=rebootstrap`, which first drops every broker
/// that it knows. That can deadlock a consumer, and leaves a transaction waiting for a coordinator
/// that is gone.
///
/// Upstream: <https://github.com/confluentinc/librdkafka/pull/5600> made it drop them, and the wait
/// is <https://github.com/confluentinc/librdkafka/issues/5511>. Tests: all of `reconnecting`, and
/// `exactly_once::a_producer_finds_the_group_again_after_every_connection_was_cut`. None brings
/// about the deadlock itself.
pub struct Rebootstrap {
    /// `None` where the user has left it to librdkafka.
    addresses: Option<CString>,
    /// How long a client may go without metadata. `None` for no limit.
    timeout: Option<Duration>,
    unanswered_since: Mutex<Option<Instant>>,
}

impl Rebootstrap {
    pub fn new(properties: &ClientConfig) -> Self {
        let is_ours =
            properties.get(RECOVERY_STRATEGY).is_some_and(|it| it.eq_ignore_ascii_case("none"));
        let addresses = properties.get("bootstrap.servers").filter(|_| is_ours);
        let trigger = properties.get("metadata.recovery.rebootstrap.trigger.ms");
        let trigger = trigger.and_then(|millis| millis.parse().ok()).unwrap_or(300_000);
        Self {
            addresses: addresses.and_then(|list| CString::new(list).ok()),
            timeout: (is_ours && trigger > 0).then(|| Duration::from_millis(trigger)),
            unanswered_since: Mutex::default(),
        }
    }

    /// An address is added only if it is not there, is tried only while no broker is connected, and
    /// is dropped at the next answer. "All down" would not do alone, since it is not repeated.
    pub fn on_error(&self, client: &Client, error: &KafkaError) {
        if let Code::AllBrokersDown | Code::BrokerTransportFailure | Code::Resolve = error.code()
            && let Some(addresses) = &self.addresses
        {
            client.add_brokers(addresses);
        }
    }

    /// Takes the outcome of a request for metadata, and says whether it is time for a new client.
    /// That is the only way past a broker that keeps its connections and gives no metadata.
    pub fn needs_new_client(&self, answered: bool) -> bool {
        let mut since = lock(&self.unanswered_since);
        *since = if answered { None } else { since.or(Some(Instant::now())) };
        since.zip(self.timeout).is_some_and(|(since, timeout)| since.elapsed() >= timeout)
    }
}

/// librdkafka reads its TLS files when a client is made, and by then they may not be the ones that
/// were verified. This points `properties` at in-memory copies, which must be kept until the client
/// is made. Where the system has no such files, the properties are left naming those on disk.
///
/// Source: `rd_kafka_ssl_set_certs` in `rdkafka_ssl.c`. No test is known to show it.
pub fn pin_tls_files(snapshot: &Snapshot, properties: &mut Properties) -> Vec<File> {
    let pin = |(name, path): (&String, &mut Secret)| {
        let (file, copy) = in_memory(snapshot.file(name, path)?)?;
        *path = Secret::new(copy);
        Some(file)
    };
    properties.iter_mut().filter_map(pin).collect()
}

#[cfg(target_os = "linux")]
fn in_memory(bytes: &[u8]) -> Option<(File, String)> {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    let mut file = File::from(memfd_create("kafka-tls", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).ok()?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::open(&path).ok().map(|_| (file, path))
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &[u8]) -> Option<(File, String)> {
    None
}

/// librdkafka repeats a line for each broker, client and attempt, and says some things both in a
/// line and in an error. So each kind is a warning once a minute, and the rest are debug lines.
///
/// Source: `rd_kafka_broker_set_error` in `rdkafka_broker.c`. No test counts the lines.
pub fn log(level: i32, facility: &str, message: &str) {
    // These also arrive as an error or a rebalance, or show in the offsets.
    let told_elsewhere = matches!(
        facility,
        "FAIL" | "OFFSET" | "COMMITFAIL" | "FATAL" | "GETPID" | "TXNERR" | "LIBSASL"
    );
    if level <= RDKafkaLogLevel::Warning as i32 && !told_elsewhere && is_due(facility) {
        warn!(event = "kafka_warning"; "Kafka: {message}");
    } else {
        debug!(target: "librdkafka", "{facility} {message}");
    }
}

/// As [`log`], for an error.
pub fn log_error(error: &KafkaError) {
    // The first only sums up errors that each had their own line, and the others are reported
    // with more context by whoever meets them.
    let told_elsewhere =
        matches!(error.code(), Code::AllBrokersDown | Code::Fatal | Code::UnknownTopicOrPartition);
    if !told_elsewhere && is_due(&format!("{:?}", error.code())) {
        warn!(event = "kafka_warning"; "Kafka: {}", error.explained());
    } else {
        debug!(target: "librdkafka", "{error}");
    }
}

/// One table serves every client, since an outage hits them all alike.
fn is_due(kind: &str) -> bool {
    static LAST: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());
    let mut last = lock(&LAST);
    let due = last.get(kind).is_none_or(|at| at.elapsed() >= Duration::from_secs(60));
    if due {
        last.insert(kind.to_owned(), Instant::now());
    }
    due
}

/// A listener that hangs up on the wrong protocol raises no error, only a log line.
///
/// Source: `rd_kafka_broker_set_error` in `rdkafka_broker.c`. No test is known to show it.
pub fn error_in_log(facility: &str, message: &str) -> Option<KafkaError> {
    (facility == "FAIL" && message.contains("APIVERSION_QUERY"))
        .then(|| KafkaError::new(Code::BrokerTransportFailure, message))
}
