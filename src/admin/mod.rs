//! The listener that serves metrics, health, status, pausing and reloading, and the client that calls it.
//!
//! Each connection has a thread and carries one request. `docs/monitoring.md` has the routes.
//! What systemd is told and may ask is in `systemd` and `reload_socket`.

mod client;
mod reload_socket;
mod routes;
mod systemd;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use log::{debug, info, warn};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::config::settings::{ADMIN_CERT_FILE, ADMIN_TOKEN_FILE, LISTEN};
use crate::config::{Address, Admin, Pair, crypto_provider};
use crate::engine::Monitor;
use crate::http::Watched;
use crate::telemetry::metrics;
use crate::threads::{lock, spawn};
pub use client::Client;
pub use reload_socket::{reload_through, serve_reloads};
use routes::Routes;
pub use routes::{Reload, Reloaded};
pub use systemd::Notifier;

/// For the handshake and the head together, however slowly their bytes come.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_DISCARDED_BYTES: u64 = 1024 * 1024;
const MAX_CONNECTIONS: usize = 64;
/// How long a new connection is safe from eviction. It also caps the rate at which a flood of idle
/// connections makes threads.
const GRACE: Duration = Duration::from_millis(50);

/// Requests are answered for as long as this is kept.
pub struct Listener(Arc<Server>);

impl Listener {
    /// The answer to a request that comes over no socket, as the fuzzer's do.
    pub fn answer(&self, request: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        send(self.0.routes.respond(request, &AtomicBool::new(false))?, &mut bytes)?;
        Ok(bytes)
    }
}

struct Server {
    routes: Routes,
    certificate: Option<Watched<Pair>>,
    /// Oldest first.
    open: Mutex<Vec<Arc<Connection>>>,
    closed: Condvar,
}

struct Connection {
    socket: TcpStream,
    since: Instant,
    /// The peer waits for us, and not we for the peer, so it is safe from eviction.
    busy: AtomicBool,
}

/// `reload` is `None` for a connector with no config file.
pub fn listen(
    admin: &Admin,
    monitor: Arc<Monitor>,
    reload: Option<Arc<dyn Reload>>,
) -> Result<Listener, String> {
    let Admin { address, token, identity } = admin;
    let (bound, socket) = TcpListener::bind((address.host.as_str(), address.port))
        .and_then(|socket| Ok((socket.local_addr()?, socket)))
        .map_err(|error| not_bound(address, &error))?;
    let is_local = bound.ip().to_canonical().is_loopback();
    let certificate = (identity.clone())
        .map(|identity| Watched::new("the listener's certificate", move || identity.pair()));
    let server = Arc::new(Server {
        routes: Routes::new(monitor, reload, admin, is_local)?,
        certificate: certificate.transpose()?,
        open: Mutex::default(),
        closed: Condvar::new(),
    });
    metrics::enable();
    let served = Arc::downgrade(&server);
    spawn("listener", move || accept(&socket, &served))?;
    let scheme = if identity.is_some() { "https" } else { "http" };
    info!(event = "listening"; "listening on {scheme}://{bound}");
    match (token, identity) {
        _ if is_local => {}
        (None, _) => warn!(
            event = "settings_warning";
            "{bound} is not loopback and there is no token, so status, pause, resume and reload \
             are refused; set {ADMIN_TOKEN_FILE} to allow them"
        ),
        (Some(_), None) => warn!(
            event = "settings_warning";
            "the admin token would cross the network in clear text to {bound}; set \
             {ADMIN_CERT_FILE} and its key"
        ),
        (Some(_), Some(_)) => {}
    }
    Ok(Listener(server))
}

fn not_bound(address: &Address, error: &io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::AddrInUse => "stop the process that has the port, or choose another port in",
        ErrorKind::PermissionDenied => "choose a port above 1023 in",
        _ => "give one of this machine's addresses in",
    };
    format!("cannot listen on {address}: {error}; {remedy} {LISTEN}")
}

fn accept(socket: &TcpListener, server: &Weak<Server>) {
    for stream in socket.incoming() {
        let Some(server) = server.upgrade() else { return };
        let started = stream.map_err(|error| error.to_string()).and_then(|stream| {
            let connection = server.admit(stream);
            let (serving, served) = (server.clone(), connection.clone());
            let work = move || {
                if let Err(error) = serving.serve(&served) {
                    debug!("a request to the listener was given up: {error}");
                }
                serving.forget(&served);
            };
            spawn("request", work).inspect_err(|_| server.forget(&connection))
        });
        if let Err(why) = started {
            debug!("the listener could not take a connection: {why}");
            // Out of files or threads, an immediate second try would spin.
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Server {
    /// At the limit, the connection that has kept us waiting longest makes room.
    fn admit(&self, socket: TcpStream) -> Arc<Connection> {
        let mut open = lock(&self.open);
        while open.len() >= MAX_CONNECTIONS {
            let idle = open.iter().find(|connection| !connection.busy.load(Ordering::Relaxed));
            let grace_left = idle.map_or(GRACE, |idle| GRACE.saturating_sub(idle.since.elapsed()));
            if let Some(idle) = idle.filter(|_| grace_left.is_zero()) {
                // Its thread wakes with an error, and leaves.
                _ = idle.socket.shutdown(Shutdown::Both);
            }
            let wait = if grace_left.is_zero() { GRACE } else { grace_left };
            open = self.closed.wait_timeout(open, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        _ = socket.set_nodelay(true);
        let connection = Arc::new(Connection { socket, since: Instant::now(), busy: false.into() });
        open.push(connection.clone());
        connection
    }

    fn forget(&self, connection: &Arc<Connection>) {
        lock(&self.open).retain(|other| !Arc::ptr_eq(other, connection));
        self.closed.notify_one();
    }

    fn serve(&self, Connection { socket, busy, .. }: &Connection) -> io::Result<()> {
        let within = |timeout| Timed::new(socket, timeout);
        if let Some(certificate) = &self.certificate {
            let mut tls = StreamOwned::new(session(certificate.get(false))?, within(READ_TIMEOUT));
            let answer = self.routes.respond(&mut tls, busy)?;
            tls.sock = within(WRITE_TIMEOUT);
            send(answer, &mut tls)?;
            tls.conn.send_close_notify();
            tls.flush()?;
        } else {
            let answer = self.routes.respond(within(READ_TIMEOUT), busy)?;
            send(answer, within(WRITE_TIMEOUT))?;
        }
        // To close with bytes unread would send a reset, which can destroy the answer on its way.
        _ = socket.shutdown(Shutdown::Write);
        _ = io::copy(&mut within(CLOSE_TIMEOUT).take(MAX_DISCARDED_BYTES), &mut io::sink());
        Ok(())
    }
}

fn send((head, body): routes::Answer, mut to: impl Write) -> io::Result<()> {
    to.write_all(head.as_bytes()).and_then(|()| to.write_all(body.as_bytes()))
}

fn session(Pair { chain, key }: Pair) -> io::Result<ServerConnection> {
    let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
        .map_err(|_| io::Error::other("the key is not PEM"))?;
    ServerConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
        .and_then(|config| ServerConnection::new(config.into()))
        .map_err(io::Error::other)
}

/// A socket with a deadline. Its own timeout starts afresh with each byte, so a peer could drip
/// them for ever.
struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: Instant,
}

impl<'a> Timed<'a> {
    fn new(socket: &'a TcpStream, timeout: Duration) -> Self {
        Self { socket, deadline: Instant::now() + timeout }
    }

    fn in_time(&self, mut step: impl FnMut(Duration) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            match step(left) {
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                done => return done,
            }
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut socket = self.socket;
        self.in_time(|left| socket.set_read_timeout(Some(left)).and_then(|()| socket.read(buffer)))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut socket = self.socket;
        self.in_time(|left| socket.set_write_timeout(Some(left)).and_then(|()| socket.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
