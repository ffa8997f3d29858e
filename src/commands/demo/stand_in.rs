//! A stand-in for Duraton on loopback: it takes orders, refuses those without a positive amount,
//! and can be taken down.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use serde::Deserialize;
use serde_json::Value;

const MAX_REQUEST_BYTES: u64 = 64 * 1024;
pub(super) const ACCEPTED: u16 = 202;
const REFUSED: u16 = 422;
pub(super) const DOWN: u16 = 503;

/// One event that arrived, and how it was answered.
pub(super) struct Exchange {
    pub(super) at: Instant,
    pub(super) id: String,
    pub(super) data: Value,
    pub(super) request: String,
    pub(super) status: u16,
}

/// Its threads run until the process ends.
pub(super) struct StandIn {
    pub(super) address: SocketAddr,
    pub(super) exchanges: Receiver<Exchange>,
    down: Arc<AtomicBool>,
}

impl StandIn {
    pub(super) fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (tell, exchanges) = bounded(256);
        let stand_in = Self { address: listener.local_addr()?, exchanges, down: Arc::default() };
        let down = Arc::clone(&stand_in.down);
        thread::Builder::new().name("stand-in".into()).spawn(move || {
            for stream in listener.incoming().flatten() {
                let (down, tell) = (Arc::clone(&down), tell.clone());
                // A connection that cannot be served is closed, and the connector tries again.
                _ = thread::Builder::new().spawn(move || serve(&stream, &down, &tell));
            }
        })?;
        Ok(stand_in)
    }

    pub(super) fn set_down(&self, down: bool) {
        self.down.store(down, Ordering::SeqCst);
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    dedupe_id: String,
    data: Value,
}

/// Returns when the connection closes, or carries something other than an event.
fn serve(mut stream: &TcpStream, down: &AtomicBool, tell: &Sender<Exchange>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let request = read_request(&mut reader.by_ref().take(MAX_REQUEST_BYTES))?;
        let Event { dedupe_id: id, data } = serde_json::from_str(&request)?;
        let (status, body) = if down.load(Ordering::SeqCst) {
            (DOWN, r#"{"error":"down for maintenance"}"#)
        } else if data["amount"].as_f64().is_some_and(|amount| amount > 0.0) {
            (ACCEPTED, r#"{"woke":1}"#)
        } else {
            (REFUSED, r#"{"error":"amount must be positive"}"#)
        };
        // Told before it is answered, so that whatever is committed has been counted.
        _ = tell.send(Exchange { at: Instant::now(), id, data, request, status });
        let answer = format!(
            "HTTP/1.1 {status} {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            phrase(status),
            body.len()
        );
        stream.write_all(answer.as_bytes())?;
    }
}

pub(super) fn phrase(status: u16) -> &'static str {
    match status {
        ACCEPTED => "accepted",
        REFUSED => "refused",
        _ => "unavailable",
    }
}

/// The body of the next `POST /events`.
fn read_request(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && reader.read_until(b'\n', &mut head)? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let length = (request.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok())
        .filter(|_| (request.method, request.path) == (Some("POST"), Some("/events")))
        .ok_or(io::ErrorKind::InvalidData)?;
    io::read_to_string(reader.take(length))
}
