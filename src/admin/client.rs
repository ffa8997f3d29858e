//! Calls a running connector's listener, directly and never through a proxy.
//!
//! It does without ureq, which has no way to trust one certificate whatever its name.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::StreamOwned;
use serde_json::Value;

use super::tls::client_session;
use super::wire::{Deadline, MOST_HEADERS, Timed};
use crate::config::settings::{ADMIN_CERT_FILE, LISTEN};
use crate::config::{Address, Remote};
use crate::record::Selector;
use crate::telemetry::Status;

const PATIENCE: Duration = Duration::from_secs(5);
/// A pause waits for requests in flight, for as long as the connector's own settings say.
const PATIENCE_WITH_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_ANSWER: u64 = 64 * 1024 * 1024;
/// The first byte of a TLS alert.
const ALERT: u8 = 21;

/// Each error is a whole message, and may hold the server's words.
pub struct Client(Remote);

impl Client {
    pub fn new(remote: Remote) -> Self {
        Self(remote)
    }

    pub fn address(&self) -> &Address {
        &self.0.address
    }

    pub fn status(&self) -> Result<Status, String> {
        self.partitions("GET /status", PATIENCE)
    }

    pub fn pause(&self, selector: &Selector) -> Result<Status, String> {
        self.partitions(&format!("POST /pause{}", query(selector)), PATIENCE_WITH_PAUSE)
    }

    pub fn resume(&self, selector: &Selector) -> Result<Status, String> {
        self.partitions(&format!("POST /resume{}", query(selector)), PATIENCE_WITH_PAUSE)
    }

    pub fn is_ready(&self) -> Result<bool, String> {
        match self.call("GET /readyz", PATIENCE)? {
            (200, _) => Ok(true),
            (503, _) => Ok(false),
            (code, _) => Err(self.stranger(&format!("answered {code}"))),
        }
    }

    fn partitions(&self, request: &str, patience: Duration) -> Result<Status, String> {
        let (code, body) = self.call(request, patience)?;
        if code == 200 {
            return serde_json::from_slice(&body).map_err(|_| self.stranger("gave no status"));
        }
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match refusal["error"].as_str() {
            Some(why) => format!("the connector at {} answered {code}: {why:.500}", self.address()),
            None => self.stranger(&format!("answered {code}")),
        })
    }

    fn call(&self, request: &str, patience: Duration) -> Result<(u16, Vec<u8>), String> {
        let Remote { address, token, .. } = &self.0;
        let mut head = format!("{request} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n");
        if let Some(token) = token {
            head += &format!("Authorization: Bearer {}\r\n", token.read()?.expose());
        }
        head += "Content-Length: 0\r\n\r\n";
        let trusted = self.0.trusted()?;
        let socket = connect(address).map_err(|error| {
            format!(
                "cannot reach a connector at {address}: {error}; check that it runs, with this \
                 address as its {LISTEN}"
            )
        })?;
        let deadline = Deadline::after(patience);
        let plain = Timed::new(&socket, &deadline);
        let answer = match trusted {
            None => exchange(plain, &head),
            Some(trusted) => client_session(&address.host, trusted)
                .and_then(|session| exchange(StreamOwned::new(session, plain), &head)),
        };
        self.parse(&answer.map_err(|error| self.broken(&error))?)
    }

    fn parse(&self, answer: &[u8]) -> Result<(u16, Vec<u8>), String> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        match (head.parse(answer), head.code) {
            (Ok(httparse::Status::Complete(end)), Some(code)) => Ok((code, answer[end..].to_vec())),
            _ if answer.first() == Some(&ALERT) => Err(format!(
                "{} speaks TLS; give its certificate in {ADMIN_CERT_FILE}",
                self.address()
            )),
            _ => Err(self.stranger("gave no HTTP answer")),
        }
    }

    fn broken(&self, error: &io::Error) -> String {
        let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(_)) => {
                format!("it does not speak TLS, so leave {ADMIN_CERT_FILE} unset")
            }
            Some(_) => format!("give the certificate that it serves in {ADMIN_CERT_FILE}"),
            None => "check that the connector still runs, and try again".into(),
        };
        format!("no answer from {}: {error}; {remedy}", self.address())
    }

    fn stranger(&self, what: &str) -> String {
        format!("{} {what}; check that this is the connector's {LISTEN}", self.address())
    }
}

fn query(Selector { topic, partition }: &Selector) -> String {
    let topic =
        topic.iter().map(|t| format!("?topic={}", utf8_percent_encode(t, NON_ALPHANUMERIC)));
    topic.chain(partition.map(|number| format!("&partition={number}"))).collect()
}

fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, PATIENCE));
    }
    outcome
}

fn exchange(mut stream: impl Read + Write, head: &str) -> io::Result<Vec<u8>> {
    stream.write_all(head.as_bytes())?;
    stream.flush()?;
    let mut answer = Vec::new();
    match stream.take(LONGEST_ANSWER).read_to_end(&mut answer) {
        // A reset may follow a whole answer, and JSON that is cut short won't parse.
        Err(error) if answer.is_empty() => Err(error),
        _ => Ok(answer),
    }
}
