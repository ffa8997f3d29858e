//! The listener that serves metrics, health, status and pausing, and the client that calls it.
//!
//! Each connection has a thread and carries one request. `docs/monitoring.md` has the routes.

mod access;
mod client;
mod connections;
mod routes;
mod tls;
mod wire;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use log::{debug, info, warn};
use rustls::StreamOwned;

use crate::config::settings::{ADMIN_CERT_FILE, ADMIN_TOKEN_FILE, LISTEN};
use crate::config::{Address, Admin};
use crate::engine::Monitor;
use crate::telemetry::metrics;
use crate::threads::spawn;
use access::Access;
pub use client::Client;
use connections::{Connections, Seat};
use routes::Routes;
use tls::Certified;
use wire::{Deadline, Request, Response, Timed};

/// For the handshake and the head together, however slowly their bytes come.
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_TAKE_ANSWER: Duration = Duration::from_secs(10);
const TIME_TO_HANG_UP: Duration = Duration::from_secs(1);
const MOST_DISCARDED: u64 = 1024 * 1024;

/// Requests are answered for as long as this is kept.
pub struct Listener {
    server: Arc<Server>,
}

impl Listener {
    /// The answer to a request that comes over no socket, as the fuzzer's do.
    pub fn answer(&self, mut request: impl Read) -> io::Result<Vec<u8>> {
        let (response, with_body) = respond(&mut request, |it| self.server.routes.answer(it))?;
        let mut answer = Vec::new();
        response.write(&mut answer, with_body).map(|()| answer)
    }
}

struct Server {
    routes: Routes,
    tls: Option<Certified>,
}

pub fn listen(admin: &Admin, monitor: Arc<Monitor>) -> Result<Listener, String> {
    let Admin { address, token, identity } = admin;
    let (bound, socket) = TcpListener::bind((address.host.as_str(), address.port))
        .and_then(|socket| Ok((socket.local_addr()?, socket)))
        .map_err(|error| not_bound(address, &error))?;
    let is_local = bound.ip().to_canonical().is_loopback();
    let server = Arc::new(Server {
        routes: Routes::new(monitor, Access::new(admin, is_local)?),
        tls: identity.clone().map(Certified::new).transpose()?,
    });
    metrics::enable();
    let served = Arc::downgrade(&server);
    spawn("listener", move || accept(&socket, &served))?;
    let scheme = if identity.is_some() { "https" } else { "http" };
    info!("listening on {scheme}://{bound}");
    match (token, identity) {
        _ if is_local => {}
        (None, _) => warn!(
            "{bound} is not loopback and there is no token, so status, pause and resume are \
             refused; set {ADMIN_TOKEN_FILE} to allow them"
        ),
        (Some(_), None) => warn!(
            "the admin token would cross the network in clear text to {bound}; set \
             {ADMIN_CERT_FILE} and its key"
        ),
        (Some(_), Some(_)) => {}
    }
    Ok(Listener { server })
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
    let connections = Arc::new(Connections::default());
    for stream in socket.incoming() {
        let Some(server) = server.upgrade() else { return };
        let started = stream.map_err(|error| error.to_string()).and_then(|stream| {
            let seat = connections.admit(stream);
            spawn("request", move || server.serve(&seat))
        });
        if let Err(why) = started {
            debug!("the listener could not take a connection: {why}");
            // Out of files or threads, an immediate second try would spin.
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Server {
    fn serve(&self, seat: &Seat) {
        let socket: &TcpStream = seat.socket();
        let deadline = Deadline::after(TIME_TO_ASK);
        let mut plain = Timed::new(socket, &deadline);
        let served = match &self.tls {
            None => self.exchange(&mut plain, &deadline, seat),
            Some(tls) => tls.session().and_then(|session| {
                let mut stream = StreamOwned::new(session, plain);
                self.exchange(&mut stream, &deadline, seat)?;
                stream.conn.send_close_notify();
                stream.flush()
            }),
        };
        if let Err(error) = served {
            return debug!("a request to the listener was given up: {error}");
        }
        // To close with bytes unread would send a reset, which can destroy the answer on its way.
        _ = socket.shutdown(Shutdown::Write);
        deadline.renew(TIME_TO_HANG_UP);
        _ = io::copy(&mut plain.take(MOST_DISCARDED), &mut io::sink());
    }

    fn exchange(
        &self,
        stream: &mut (impl Read + Write),
        deadline: &Deadline,
        seat: &Seat,
    ) -> io::Result<()> {
        let (response, with_body) =
            respond(stream, |request| seat.keep(|| self.routes.answer(request)))?;
        deadline.renew(TIME_TO_TAKE_ANSWER);
        response.write(stream, with_body)
    }
}

/// The answer to the request on `stream`, and whether its body is to be sent.
fn respond(
    stream: &mut impl Read,
    answer: impl FnOnce(&Request) -> Response,
) -> io::Result<(Response, bool)> {
    Ok(match Request::read(stream)? {
        Ok(request) => (answer(&request), request.method != "HEAD"),
        Err(refusal) => (refusal, true),
    })
}
