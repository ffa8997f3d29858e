//! Three brokers that are their own quorum. Connectors reach them through proxies, and the driver
//! directly.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::sync::RwLock;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;

use crate::proxy::Wires;
use crate::support::{Broker, BrokerSpec, Cluster, KAFKA_4, PATIENCE, free_port, poll, wait_until};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Of a group's member, under either protocol.
pub const SESSION: Duration = Duration::from_secs(6);

const PROPERTIES: &[(&str, &str)] = &[
    ("inter.broker.listener.name", "PLAINTEXT"),
    (
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT",
    ),
    ("default.replication.factor", "3"),
    ("min.insync.replicas", "2"),
    ("offsets.topic.replication.factor", "3"),
    ("transaction.state.log.replication.factor", "3"),
    ("transaction.state.log.min.isr", "2"),
    // Every commit is read back at the end, so none may be compacted away.
    ("log.cleaner.min.compaction.lag.ms", "86400000"),
    ("log.cleaner.backoff.ms", "60000"),
    // A killed broker checks each partition's last segment before it serves.
    ("log.segment.bytes", "2097152"),
    ("offsets.topic.segment.bytes", "2097152"),
    ("log.index.size.max.bytes", "262144"),
    // A lost broker is soon missed, and soon given its partitions back.
    ("broker.heartbeat.interval.ms", "1000"),
    ("broker.session.timeout.ms", "5000"),
    ("controller.quorum.fetch.timeout.ms", "3000"),
    ("replica.lag.time.max.ms", "6000"),
    ("replica.fetch.backoff.ms", "200"),
    ("leader.imbalance.check.interval.seconds", "30"),
    ("initial.broker.registration.timeout.ms", "300000"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    // Three brokers must fit on a small machine.
    ("group.consumer.heartbeat.interval.ms", "2000"),
    ("metadata.max.idle.interval.ms", "5000"),
    ("replica.fetch.wait.max.ms", "1500"),
    ("group.coordinator.threads", "1"),
    ("num.network.threads", "1"),
    ("num.io.threads", "4"),
];

pub struct Brokers {
    /// A node's id is its index.
    pub nodes: Vec<Broker>,
    pub direct: Cluster,
    /// What connectors are given for `-b`.
    pub proxied: String,
    pub wires: Wires,
    /// A broker's fault writes to this, and a fault that needs every broker reads it.
    pub whole: RwLock<()>,
}

impl Brokers {
    /// Their logs are linked into `dir`, and so outlast them.
    pub fn start(dir: &Path) -> Self {
        let specs = [(); 3].map(|()| BrokerSpec::new(KAFKA_4));
        let voter =
            |(id, spec): (_, &BrokerSpec)| format!("{id}@127.0.0.1:{}", spec.controller_port);
        let voters = Vec::from_iter(specs.iter().enumerate().map(voter)).join(",");
        let (wires, mut nodes, mut proxies) = (Wires::default(), vec![], vec![]);
        for (id, spec) in specs.into_iter().enumerate() {
            let behind = format!("127.0.0.1:{}", free_port());
            let proxy = wires.proxy_to(&behind);
            let plain = format!("PLAINTEXT://127.0.0.1:{}", spec.port);
            let controller = format!("CONTROLLER://127.0.0.1:{}", spec.controller_port);
            let spec = (PROPERTIES
                .iter()
                .fold(spec, |spec, (key, value)| spec.property(key, value)))
            .property("node.id", &id.to_string())
            .property("controller.quorum.voters", &voters)
            .property("listeners", &format!("{plain},PROXIED://{behind},{controller}"))
            .property("advertised.listeners", &format!("{plain},PROXIED://{proxy}"))
            .property("group.consumer.session.timeout.ms", &SESSION.as_millis().to_string());
            let node = spec.spawn();
            let log = dir.join(format!("broker-{id}.log"));
            wait_until("a broker's log", || {
                fs::hard_link(node.dir().join("broker.log"), &log).is_ok()
            });
            nodes.push(node);
            proxies.push(proxy);
        }
        let direct = Vec::from_iter(nodes.iter().map(|node| node.address())).join(",");
        let (direct, proxied) = (Cluster::at(&direct), proxies.join(","));
        let brokers = Self { direct, proxied, nodes, wires, whole: RwLock::default() };
        brokers.nodes.iter().for_each(Broker::wait_ready);
        brokers.wait_whole();
        give_way(libc::PRIO_PROCESS, 0);
        brokers
    }

    /// What one broker knows. The client is new, since an older one might ask a frozen broker instead.
    fn view_of(&self, id: usize) -> Option<Metadata> {
        let client: BaseConsumer = self.nodes[id].client_config().create().unwrap();
        client.fetch_metadata(None, Duration::from_secs(2)).ok()
    }

    /// Each partition's leader, as one broker knows it. A topic that it does not know has none.
    pub fn leaders(&self, id: usize, topic: &str) -> Option<Vec<i32>> {
        let view = self.view_of(id)?;
        let topic = view.topics().iter().filter(|found| found.name() == topic);
        let mut partitions = Vec::from_iter(topic.flat_map(|topic| topic.partitions()));
        partitions.sort_by_key(|partition| partition.id());
        Some(partitions.iter().map(|partition| partition.leader()).collect())
    }

    /// The offsets topic has one partition, so all groups have this coordinator.
    fn coordinator_in(view: &Metadata) -> Option<usize> {
        let topic = view.topics().iter().find(|topic| topic.name() == OFFSETS_TOPIC)?;
        topic.partitions().first()?.leader().try_into().ok()
    }

    /// Whether the others have dropped this broker from the cluster, and one of them coordinates.
    pub fn goes_on_without(&self, id: usize) -> bool {
        self.view_of((id + 1) % self.nodes.len()).is_some_and(|view| {
            view.brokers().iter().all(|broker| broker.id() != id as i32)
                && Self::coordinator_in(&view).is_some_and(|coordinator| coordinator != id)
        })
    }

    /// Waits until every replica is in sync, and returns the coordinator.
    pub fn wait_whole(&self) -> usize {
        let whole = poll(5 * PATIENCE, || {
            assert!(self.nodes.iter().all(|node| node.pid().is_some()), "a broker ended by itself");
            let open = self.nodes.iter().all(|node| TcpStream::connect(node.address()).is_ok());
            let views: Option<Vec<_>> =
                (0..self.nodes.len()).map(|id| open.then(|| self.view_of(id))?).collect();
            let in_sync = |view: &Metadata| {
                let mut partitions = view.topics().iter().flat_map(|topic| topic.partitions());
                partitions.all(|partition| partition.isr().len() == partition.replicas().len())
            };
            let coordinator = views.filter(|views| views.iter().all(in_sync));
            coordinator.and_then(|views| Self::coordinator_in(&views[0])).or_else(|| {
                std::thread::sleep(Duration::from_secs(1));
                None
            })
        });
        self.nodes.iter().filter_map(Broker::pid).for_each(|pid| give_way(libc::PRIO_PGRP, pid));
        whole.expect("the brokers did not get back in sync")
    }
}

/// A broker starts on one thread, which would wait behind hundreds of others. So brokers that are up
/// lower their priority, as does the driver, and with it each connector.
fn give_way(kind: u32, id: u32) {
    // SAFETY: no memory is involved.
    unsafe { libc::setpriority(kind as _, id, 6) };
}
