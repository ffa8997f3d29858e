//! One consumer group under test, with its own topics, endpoint, three connectors and verdict.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewPartitions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;

use crate::brokers::{Brokers, SESSION};
use crate::clock;
use crate::connector::{Connector, Log, REQUEST_TIMEOUT, SHUTDOWN_TIMEOUT};
use crate::endpoint::{Endpoint, MEMBER_HEADER, api_key};
use crate::growth::Usage;
use crate::history::{Event, History, Member, Poison};
use crate::load::{Feed, ProducerSlot};
use crate::options::Options;
use crate::records::SPLIT;
use crate::replaced;
use crate::support::{Group, PATIENCE, Topic, outcome, poll};

pub const SEATS: usize = 3;
/// Never stopped or killed, so that growth has time to show in it.
pub const SPARED: usize = 0;
/// Low, so that a crash can reach the bound on repeats.
pub const COMMIT_RECORDS: u64 = 50;
pub const FIRST_PARTITIONS: i32 = 4;
/// The connector's default, which the run leaves alone.
pub const HOLD_AFTER: usize = 10;

const APPEND_TIME: (&str, &str) = ("message.timestamp.type", "LogAppendTime");

type Admin = AdminClient<DefaultClientContext>;

#[derive(Clone, Copy)]
pub struct Setup {
    pub protocol: &'static str,
    pub concurrency: usize,
    pub poison: Poison,
}

impl Setup {
    /// Four copy poison records. The seed says which two of those do so exactly once, and the same
    /// two settings run once more under the default policy.
    pub fn all(seed: u64) -> Vec<Self> {
        let (mut copying, mut holding) = (vec![], vec![]);
        for (protocol, concurrency, half) in
            [("classic", 1, 0), ("classic", 16, 1), ("consumer", 1, 1), ("consumer", 16, 0)]
        {
            let with = |poison| Self { protocol, concurrency, poison };
            let chosen = seed % 2 == half;
            copying.push(with(if chosen { Poison::CopiedExactlyOnce } else { Poison::Copied }));
            holding.extend(chosen.then_some(with(Poison::Held { after: HOLD_AFTER })));
        }
        [copying, holding].concat()
    }

    /// The checker's rules for held runs know of no parts.
    pub fn splits(self) -> bool {
        self.protocol == "consumer" && !self.holds()
    }

    /// Whether it runs under the default policy. Only then is its log ever replaced.
    pub fn holds(self) -> bool {
        matches!(self.poison, Poison::Held { .. })
    }
}

/// What the driver itself did and saw.
#[derive(Default)]
pub struct Notes {
    pub events: History,
    pub problems: Vec<String>,
    /// Each fault that was tried, and whether it took effect.
    pub tried: Vec<(Range<Duration>, &'static str, bool)>,
    /// When a member could not be counted on to read an answer in time.
    pub absences: Vec<(Member, Range<Duration>)>,
    pub stops: Vec<Duration>,
    pub usage: Vec<Usage>,
}

pub struct Lane<'a> {
    pub name: String,
    pub setup: Setup,
    pub brokers: &'a Brokers,
    pub dir: PathBuf,
    pub source: Topic,
    pub poison: Topic,
    pub group: Group,
    pub feed: Arc<Feed>,
    /// Where the log is replaced, the group has a producer to itself.
    pub producer: ProducerSlot,
    pub endpoint: Endpoint,
    pub partitions: AtomicI32,
    /// Held while the poison topic is meant to refuse copies.
    pub poison_fault: Mutex<()>,
    pub members: AtomicU32,
    pub options: &'a Options,
    seats: Vec<Mutex<Connector>>,
    notes: Mutex<Notes>,
}

impl<'a> Lane<'a> {
    pub fn start(setup: Setup, brokers: &'a Brokers, options: &'a Options, dir: &Path) -> Self {
        let policy = if setup.holds() { "-log" } else { "" };
        let name = format!("{}-{}{policy}", setup.protocol, setup.concurrency);
        let [source, poison] = [name.clone(), format!("{name}.poison")]
            .map(|name| brokers.direct.missing_topic(&name));
        let mut lane = Self {
            dir: dir.join(&name),
            group: brokers.direct.group(),
            feed: Arc::new(Feed { topic: name.clone(), ..Feed::default() }),
            producer: ProducerSlot::default(),
            endpoint: Endpoint::start(&name),
            partitions: FIRST_PARTITIONS.into(),
            poison_fault: Mutex::default(),
            members: 0.into(),
            seats: vec![],
            notes: Mutex::default(),
            name,
            setup,
            brokers,
            source,
            poison,
            options,
        };
        if setup.holds() {
            replaced::create_topic(&lane);
        } else {
            lane.source.create(FIRST_PARTITIONS, &[]);
            lane.poison.create(1, &[APPEND_TIME]);
        }
        fs::create_dir(&lane.dir).unwrap();
        lane.hand_out_key(0);
        lane.seats = (0..SEATS).map(|_| Mutex::new(lane.launch())).collect();
        lane
    }

    pub fn launch(&self) -> Connector {
        let member = self.members.fetch_add(1, Ordering::Relaxed);
        let millis = |time: Duration| format!("{}ms", time.as_millis());
        let mut command = Command::new(&self.options.binary);
        if !self.setup.holds() {
            let exactly_once = self.setup.poison == Poison::CopiedExactlyOnce;
            command
                .args(["--on-poison", "commit-and-produce", "--poison-topic", &self.poison.name])
                .args(exactly_once.then_some("--poison-exactly-once"));
        }
        command
            .args(["-b", &self.brokers.proxied, "--url", &self.endpoint.url])
            .args(["-G", &self.group.name, "-t", &self.source.name, "--topic-refresh", "3s"])
            .args(self.setup.splits().then_some(["--split", SPLIT]).into_iter().flatten())
            .args(["--commit-records", &COMMIT_RECORDS.to_string(), "--commit-interval", "400ms"])
            .args(["--retry-max", "1s", "-c"])
            .arg(self.write_config(
                member,
                &format!("concurrency: {}, retry.min: 50ms", self.setup.concurrency),
            ))
            .args(["--request-timeout", &millis(REQUEST_TIMEOUT)])
            .args(["--shutdown-timeout", &millis(SHUTDOWN_TIMEOUT)])
            .args(["--http-header", &format!("{MEMBER_HEADER}: {member}")])
            .args(["-X", &format!("client.id={}", self.client_id(Some(member)))])
            // So many connectors at the default would keep a small machine busy with empty fetches.
            .args(["-X", "fetch.wait.max.ms=1000", "-X"])
            .arg(match self.setup.protocol {
                "classic" => format!("session.timeout.ms={}", SESSION.as_millis()),
                protocol => format!("group.protocol={protocol}"),
            })
            .arg("--api-key-file")
            .arg(self.dir.join("key"))
            .args(&self.options.flags);
        Connector::start(member, command, &self.log(member))
    }

    /// The settings that a reload changes, as the items of a YAML map.
    pub fn write_config(&self, member: Member, settings: &str) -> PathBuf {
        let path = self.dir.join(format!("member-{member}.yaml"));
        fs::write(&path, format!("duraton: {{{settings}}}")).unwrap();
        path
    }

    /// With no member, the start that all of the group's have in common.
    pub fn client_id(&self, member: Option<Member>) -> String {
        format!("{}.{}", self.name, member.map_or(String::new(), |member| format!("{member:05}")))
    }

    pub fn seat(&self, seat: usize) -> MutexGuard<'_, Connector> {
        self.seats[seat].lock().unwrap()
    }

    pub fn log(&self, member: Member) -> Log {
        Log(self.dir.join(format!("member-{member}.log")))
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    pub fn note(&self, event: Event) {
        self.notes().events.push((clock::now(), event));
    }

    /// Fails the run on an error, once the run is over.
    pub fn expect<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|problem| self.notes().problems.push(problem)).ok()
    }

    pub fn stop(&self, connector: &mut Connector) -> bool {
        let deadline = clock::now() + SHUTDOWN_TIMEOUT;
        if self.setup.holds() {
            for partition in 0..FIRST_PARTITIONS as u32 {
                self.note(Event::LetGo { member: connector.member, partition });
            }
        }
        let took = self.expect(connector.stop());
        let mut notes = self.notes();
        notes.absences.push((connector.member, deadline..Duration::MAX));
        notes.stops.extend(took);
        took.is_some()
    }

    pub fn hand_out_key(&self, number: u32) {
        let draft = self.dir.join("key.new");
        fs::write(&draft, api_key(number)).unwrap();
        fs::rename(draft, self.dir.join("key")).unwrap();
    }

    /// A limit that no copy meets, and that the marker of a transaction does.
    pub fn let_poison_topic_refuse(&self, refuse: bool) {
        let config = AlterConfig::new(ResourceSpecifier::Topic(&self.poison.name))
            .set(APPEND_TIME.0, APPEND_TIME.1)
            .set("max.message.bytes", if refuse { "128" } else { "1048576" });
        self.insist("the poison topic's limit changes", |admin, options| {
            let altered = outcome(admin.alter_configs([&config], options));
            altered.is_ok_and(|results| results[0].is_ok())
        });
    }

    /// A request to lower the limit may have waited in a frozen broker, and landed last.
    pub fn restore_poison_topic(&self) {
        if let Some(_no_fault) = self.poison_fault.try_lock().ok().filter(|_| !self.setup.holds()) {
            self.let_poison_topic_refuse(false);
        }
    }

    /// Returns the new partition.
    pub fn add_partition(&self) -> i32 {
        let new = self.partitions.fetch_add(1, Ordering::Relaxed);
        let more = NewPartitions::new(&self.source.name, new as usize + 1);
        self.insist("a partition is added", |admin, options| {
            let added = outcome(admin.create_partitions([&more], options));
            // An earlier try may have worked unanswered.
            added.is_ok_and(|results| {
                matches!(results[0], Ok(_) | Err((_, RDKafkaErrorCode::InvalidPartitions)))
            })
        });
        new
    }

    /// Whether the group commits every partition to its end before `deadline`.
    pub fn drains_by(&self, deadline: Duration) -> bool {
        (0..self.partitions.load(Ordering::Relaxed)).all(|partition| {
            let end = self.source.end(partition);
            let drained = || self.group.committed(&self.source, partition).unwrap_or(0) >= end;
            poll(deadline.saturating_sub(clock::now()), || drained().then_some(())).is_some()
        })
    }

    /// Repeats an admin request, each time with a new client: one keeps to a broker that is down.
    pub fn insist(&self, what: &str, mut succeeds: impl FnMut(&Admin, &AdminOptions) -> bool) {
        let limit = Some(Duration::from_secs(3));
        let options = AdminOptions::new().request_timeout(limit).operation_timeout(limit);
        let admin = || self.brokers.direct.client_config().create().unwrap();
        poll(5 * PATIENCE, || succeeds(&admin(), &options).then_some(())).expect(what);
    }
}
