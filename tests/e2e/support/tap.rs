//! A real broker behind a relay that can lose one chosen request, its answer or its connection, or
//! cut a client off.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once, Weak};
use std::thread;

use super::{Broker, BrokerSpec, KAFKA_4, Launch, Scene, free_port, wait_until};

/// Kafka's numbers for its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Produce = 0,
    Fetch = 1,
    Metadata = 3,
    OffsetCommit = 8,
    AddOffsetsToTxn = 25,
    EndTxn = 26,
    TxnOffsetCommit = 28,
    ConsumerGroupHeartbeat = 68,
}

impl Api {
    fn is_of(self, request: &[u8]) -> bool {
        self as usize == short(request, 0)
    }
}

/// After a lost request or answer the connection stays open, and is silent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lose {
    Request,
    Answer,
    Connection,
    /// The connection is cut, and the broker gets the request at [`Tapped::deliver_late`].
    Late,
}

pub struct Tapped {
    /// Its own address is not relayed.
    pub broker: Broker,
    pub relay: String,
}

/// By client id, until it is sprung.
static TRAPS: LazyLock<Mutex<HashMap<String, (Api, Lose)>>> = LazyLock::new(Mutex::default);

/// By client id.
static LATE: LazyLock<Mutex<HashMap<String, Vec<u8>>>> = LazyLock::new(Mutex::default);

/// Each connection, with its client's id.
static LINES: Mutex<Vec<(String, Weak<TcpStream>)>> = Mutex::new(Vec::new());

/// The client ids that the relay hangs up on.
static BARRED: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);

/// By client id, the kind of request that the relay leaves out.
static IGNORED: LazyLock<Mutex<HashMap<String, Api>>> = LazyLock::new(Mutex::default);

pub fn tapped() -> &'static Tapped {
    static TAPPED: LazyLock<Tapped> = LazyLock::new(Tapped::start);
    &TAPPED
}

impl Tapped {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = listener.local_addr().unwrap().to_string();
        let (spec, behind) = (BrokerSpec::new(KAFKA_4), format!("127.0.0.1:{}", free_port()));
        let own = format!(
            "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{}",
            spec.port, spec.controller_port
        );
        let broker = spec
            .property("listeners", &format!("{own},RELAYED://{behind}"))
            .property("advertised.listeners", &format!("{own},RELAYED://{relay}"))
            .property(
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,RELAYED:PLAINTEXT",
            )
            .property("group.consumer.min.session.timeout.ms", "15000")
            .property("group.consumer.session.timeout.ms", "15000")
            .start();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(broker) = TcpStream::connect(&behind) {
                    thread::spawn(move || relay_both_ways(&Arc::new(client), &broker));
                }
            }
        });
        Self { broker, relay }
    }

    /// A member of the scene's group that goes through the relay.
    pub fn connector(&self, scene: &Scene) -> Launch {
        self.connector_from(&self.relay, scene)
    }

    pub fn connector_from(&self, bootstrap: &str, scene: &Scene) -> Launch {
        let (group, topic) = (&scene.group.name, &scene.topic.name);
        let launch = Launch::new(bootstrap, &scene.duraton.url());
        launch.args(["-G", group, "-t", topic, "-X", &format!("client.id={group}")])
    }

    /// Applies to the next such request from one of the scene's connectors.
    pub fn lose_next(&self, scene: &Scene, api: Api, what: Lose) {
        TRAPS.lock().unwrap().insert(scene.group.name.clone(), (api, what));
    }

    /// Leaves out every such request of the scene's connectors, and passes their others on.
    pub fn ignore(&self, scene: &Scene, api: Api) {
        IGNORED.lock().unwrap().insert(scene.group.name.clone(), api);
    }

    /// Cuts every connection of the scene's connectors.
    pub fn cut(&self, scene: &Scene) {
        Self::lines(scene).iter().for_each(|line| _ = line.shutdown(Shutdown::Both));
    }

    /// Cuts them, and every later one.
    pub fn bar(&self, scene: &Scene) {
        BARRED.lock().unwrap().insert(scene.group.name.clone());
        self.cut(scene);
    }

    fn lines(scene: &Scene) -> Vec<Arc<TcpStream>> {
        let lines = LINES.lock().unwrap();
        let theirs = lines.iter().filter(|(client, _)| *client == scene.group.name);
        theirs.filter_map(|(_, line)| line.upgrade()).collect()
    }

    /// Returns once the broker has answered.
    pub fn deliver_late(&self, scene: &Scene) {
        let request = LATE.lock().unwrap().remove(&scene.group.name).unwrap();
        let mut broker = TcpStream::connect(self.broker.address()).unwrap();
        broker.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).unwrap();
        broker.read_exact(&mut [0; 4]).unwrap();
    }

    #[track_caller]
    pub fn wait_lost(&self, scene: &Scene) {
        wait_until("the request", || !TRAPS.lock().unwrap().contains_key(&scene.group.name));
    }
}

fn relay_both_ways(line: &Arc<TcpStream>, broker: &TcpStream) {
    let (client, listed) = (&**line, Once::new());
    let silent = AtomicBool::new(false);
    let hang_up = || [client, broker].map(|stream| stream.shutdown(Shutdown::Both));
    _ = [client, broker].map(|stream| stream.set_nodelay(true));
    thread::scope(|scope| {
        scope.spawn(|| {
            _ = relay(broker, client, |_| !silent.load(Ordering::SeqCst));
            hang_up()
        });
        _ = relay(client, broker, |request| {
            if silent.load(Ordering::SeqCst) {
                return false;
            }
            let id = client_id(request).unwrap_or_default();
            listed.call_once(|| LINES.lock().unwrap().push((id.into(), Arc::downgrade(line))));
            if IGNORED.lock().unwrap().get(id).is_some_and(|api| api.is_of(request)) {
                return false;
            }
            let barred = BARRED.lock().unwrap().contains(id);
            let lost = if barred { Some(Lose::Connection) } else { spring(id, request) };
            silent.store(lost.is_some(), Ordering::SeqCst);
            if matches!(lost, Some(Lose::Connection | Lose::Late)) {
                _ = hang_up();
            }
            matches!(lost, None | Some(Lose::Answer))
        });
        _ = hang_up();
    });
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    passes: impl Fn(&[u8]) -> bool,
) -> io::Result<()> {
    loop {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        from.read_exact(&mut message)?;
        if passes(&message) {
            to.write_all(&[&length, &message[..]].concat())?;
        }
    }
}

/// A request begins with its number, a version, a serial number and the client's id.
fn client_id(request: &[u8]) -> Option<&str> {
    str::from_utf8(request.get(10..10 + short(request, 8))?).ok()
}

fn short(request: &[u8], at: usize) -> usize {
    u16::from_be_bytes([request[at], request[at + 1]]).into()
}

fn spring(client: &str, request: &[u8]) -> Option<Lose> {
    let mut traps = TRAPS.lock().unwrap();
    traps.get(client).filter(|(api, _)| api.is_of(request))?;
    let (_, what) = traps.remove(client)?;
    if what == Lose::Late {
        LATE.lock().unwrap().insert(client.into(), request.into());
    }
    Some(what)
}
