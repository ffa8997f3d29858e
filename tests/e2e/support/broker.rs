//! Real brokers, each under a keeper that outlives the test process just long enough to clear it away.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock};

use super::wait::poll;
use super::{Cluster, PATIENCE, signal};

pub const KAFKA_4: &str = "4.4.0";
pub const KAFKA_3: &str = "3.9.1";

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");
pub const KEEPER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/support/keeper.sh");

/// The Kafka 4 broker of all tests that do it no harm.
pub fn shared() -> &'static Cluster {
    shared_broker()
}

/// The file that holds the first records of a topic on the shared broker.
pub fn first_segment(topic: &str, partition: i32) -> PathBuf {
    shared_broker().dir().join(format!("data/{topic}-{partition}/{:020}.log", 0))
}

/// Runs one of the programs that come with Kafka, such as `AclCommand`, and gives its output.
pub fn kafka_tool(class: &str, args: &[&str]) -> String {
    let class = format!("org.apache.kafka.tools.{class}");
    let output = Command::new(SCRIPT).args(["tool", KAFKA_4, &class]).args(args).output().unwrap();
    assert!(output.status.success(), "{class}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

fn shared_broker() -> &'static Broker {
    static BROKER: OnceLock<Option<Broker>> = OnceLock::new();
    // A failed start is remembered, or every test would wait for its own.
    BROKER
        .get_or_init(|| std::panic::catch_unwind(|| BrokerSpec::new(KAFKA_4).start()).ok())
        .as_ref()
        .expect("the shared broker did not start; the first failure says why")
}

/// A loopback port that nothing listens on. It lies below the range that the kernel hands out, so no
/// connection takes it before its server binds it.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(rand::random_range(0..20_000)));
    std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// A private broker before its start. `port` must stay a plain listener: the helpers use it.
pub struct BrokerSpec {
    pub port: u16,
    pub controller_port: u16,
    version: &'static str,
    properties: Vec<String>,
    format_options: Vec<String>,
    env: Vec<(String, String)>,
}

impl BrokerSpec {
    pub fn new(version: &'static str) -> Self {
        let (port, controller_port) = (free_port(), free_port());
        Self {
            port,
            controller_port,
            version,
            properties: vec![],
            format_options: vec![],
            env: vec![],
        }
    }

    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.push(format!("{key}={value}"));
        self
    }

    /// An option for Kafka's storage tool, such as `--add-scram`.
    pub fn format_option(mut self, option: &str, value: &str) -> Self {
        self.format_options.extend([option.into(), value.into()]);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn start(self) -> Broker {
        let broker = self.spawn();
        broker.wait_ready();
        broker
    }

    /// Starts it and does not wait, since a node of a quorum is not ready before its peers run.
    pub fn spawn(self) -> Broker {
        let fetch = Command::new(SCRIPT).args(["fetch", self.version]).output().unwrap();
        assert!(fetch.status.success(), "no Kafka: {}", String::from_utf8_lossy(&fetch.stderr));
        let dir =
            tempfile::Builder::new().prefix("duraton-kafka-broker-").tempdir().unwrap().keep();
        let keeper = Command::new("bash")
            .arg(KEEPER)
            .arg(&dir)
            .args([SCRIPT, "run", self.version])
            .arg(&dir)
            .args([self.port.to_string(), self.controller_port.to_string()])
            .args(&self.properties)
            .arg("--")
            .args(&self.format_options)
            .envs(self.env)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Out of reach of a signal that is sent to the tests' whole group.
            .process_group(0)
            .spawn()
            .unwrap();
        let cluster = Cluster::at(&format!("127.0.0.1:{}", self.port));
        let broker = Broker { cluster, dir, keeper: Mutex::new(keeper) };
        broker.order("start");
        broker
    }
}

pub struct Broker {
    cluster: Cluster,
    dir: PathBuf,
    keeper: Mutex<Child>,
}

impl Broker {
    /// Holds `broker.log`, and a directory for each partition under `data`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn pid(&self) -> Option<u32> {
        self.order("look")
    }

    /// Connections stay open and nothing is answered, until [`Self::thaw`].
    pub fn freeze(&self) {
        signal(self.pid().expect("a running broker"), libc::SIGSTOP);
    }

    pub fn thaw(&self) {
        signal(self.pid().expect("a running broker"), libc::SIGCONT);
    }

    pub fn kill(&self) {
        self.order("kill");
    }

    /// Kills it if it runs, and starts it with the same data and ports.
    pub fn restart(&self) {
        self.kill();
        self.revive();
        self.wait_ready();
    }

    /// Starts a killed broker, and does not wait.
    pub fn revive(&self) {
        self.order("start");
    }

    /// An open port is not enough: groups work only once their coordinator has loaded.
    pub fn wait_ready(&self) {
        let log = || fs::read_to_string(self.dir.join("broker.log")).unwrap_or_default();
        let ready = poll(2 * PATIENCE, || {
            assert!(self.pid().is_some(), "the broker ended:\n{}", log());
            (TcpStream::connect(self.address()).is_ok() && self.serves_groups()).then_some(())
        });
        assert!(ready.is_some(), "the broker never became ready:\n{}", log());
    }

    fn order(&self, order: &str) -> Option<u32> {
        let mut keeper = self.keeper.lock().unwrap();
        writeln!(keeper.stdin.as_mut().unwrap(), "{order}").unwrap();
        let mut pid = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut pid).unwrap();
        pid.trim().parse().ok()
    }
}

impl Deref for Broker {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Waiting closes the keeper's stdin first, which is its order to clear up.
        if let Ok(keeper) = self.keeper.get_mut() {
            let _ = keeper.wait();
        }
    }
}
