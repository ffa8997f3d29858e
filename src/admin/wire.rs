//! One HTTP request and its answer, on a socket that has a deadline.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::json;
use ureq::http::StatusCode;

/// Room for the longest token beside a browser's headers.
const LONGEST_HEAD: usize = 32 * 1024;
pub(super) const MOST_HEADERS: usize = 64;
const JSON: &str = "application/json";

pub(super) struct Deadline(Cell<Instant>);

impl Deadline {
    pub(super) fn after(time: Duration) -> Self {
        Self(Cell::new(Instant::now() + time))
    }

    pub(super) fn renew(&self, time: Duration) {
        self.0.set(Instant::now() + time);
    }

    fn left(&self) -> io::Result<Duration> {
        let left = self.0.get().saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

/// A socket's own timeout starts afresh with each byte, so a peer could drip them for ever.
#[derive(Clone, Copy)]
pub(super) struct Timed<'a> {
    socket: &'a TcpStream,
    deadline: &'a Deadline,
}

impl<'a> Timed<'a> {
    pub(super) fn new(socket: &'a TcpStream, deadline: &'a Deadline) -> Self {
        Self { socket, deadline }
    }

    fn in_time(&self, mut step: impl FnMut(Duration) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match step(self.deadline.left()?) {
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

/// No `Debug`: a header may hold the token.
pub(super) struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    headers: Vec<(String, String)>,
}

impl Request {
    /// Reads the head. The inner error is the answer to one that can't be used.
    pub(super) fn read(stream: &mut impl Read) -> io::Result<Result<Self, Response>> {
        let (mut head, mut piece) = (Vec::new(), [0; 4096]);
        while head.len() < LONGEST_HEAD {
            match stream.read(&mut piece)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => head.extend(&piece[..count]),
            }
            let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
            let mut parsed = httparse::Request::new(&mut headers);
            match parsed.parse(&head) {
                Ok(httparse::Status::Complete(_)) => return Ok(Ok(Self::of(&parsed))),
                Ok(httparse::Status::Partial) => {}
                Err(httparse::Error::TooManyHeaders) => break,
                Err(error) => {
                    return Ok(Err(Response::error(400, &format!("that is not HTTP/1: {error}"))));
                }
            }
        }
        Ok(Err(Response::error(431, "the request's head is too large")))
    }

    fn of(parsed: &httparse::Request) -> Self {
        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let owned = |header: &httparse::Header| {
            (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned())
        };
        Self {
            method: parsed.method.unwrap_or_default().into(),
            path: path.into(),
            query: query.into(),
            headers: parsed.headers.iter().map(owned).collect(),
        }
    }

    /// `name` is in lower case.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.trim())
    }

    pub(super) fn has_body(&self) -> bool {
        self.header("transfer-encoding").is_some()
            || self.header("content-length").is_some_and(|length| length != "0")
    }
}

pub(super) struct Response {
    status: u16,
    headers: Vec<(&'static str, &'static str)>,
    body: String,
}

impl Response {
    pub(super) fn new(status: u16, content_type: &'static str, body: String) -> Self {
        Self { status, headers: vec![("Content-Type", content_type)], body }
    }

    pub(super) fn json(value: &impl serde::Serialize) -> Self {
        match serde_json::to_string(value) {
            Ok(text) => Self::new(200, JSON, text + "\n"),
            Err(error) => Self::error(500, &error.to_string()),
        }
    }

    pub(super) fn error(status: u16, why: &str) -> Self {
        Self::new(status, JSON, format!("{}\n", json!({ "error": why })))
    }

    pub(super) fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    pub(super) fn write(&self, stream: &mut impl Write, with_body: bool) -> io::Result<()> {
        let Self { status, headers, body } = self;
        let reason = StatusCode::from_u16(*status).ok().and_then(|code| code.canonical_reason());
        let mut head = format!(
            "HTTP/1.1 {status} {}\r\nContent-Length: {}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n",
            reason.unwrap_or_default(),
            body.len()
        );
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let body = if with_body { body.as_str() } else { "" };
        stream.write_all([&head, "\r\n", body].concat().as_bytes())?;
        stream.flush()
    }
}
