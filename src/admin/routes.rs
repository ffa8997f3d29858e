//! The listener's requests: what each path answers, and to whom.

use std::io::{self, ErrorKind, Read};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;
use ureq::http::StatusCode;
use ureq::http::uri::Authority;

use crate::config::settings::{ADMIN_TOKEN, ADMIN_TOKEN_FILE};
use crate::config::{Admin, Secret, bare_host, is_loopback};
use crate::engine::Monitor;
use crate::http::Watched;
use crate::record::Selector;
use crate::telemetry::metrics;
use crate::threads::lock;

const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A pause or a reload keeps its connection while it waits, so they must not get them all.
const MAX_WAITING: usize = 16;
/// Room for the longest token beside a browser's headers.
const MAX_HEAD_BYTES: usize = 32 * 1024;
pub(super) const MAX_HEADERS: usize = 64;

/// Reads the config files again.
pub trait Reload: Send + Sync {
    fn reload(&self) -> Reloaded;
}

/// What `POST /reload` and `reload --json` give.
#[derive(Default, Serialize, Deserialize)]
pub struct Reloaded {
    pub reloaded: bool,
    /// Whether it takes new Kafka clients, which join the group afresh.
    pub rebalances: bool,
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
}

impl Reloaded {
    pub fn summary(&self) -> &'static str {
        match (self.reloaded, self.rebalances) {
            (false, _) => "the reload is refused, and the connector goes on with its old settings",
            (true, false) => "reloaded the settings",
            (true, true) => {
                "reloaded the settings; they take new Kafka clients, so the group rebalances"
            }
        }
    }
}

pub(super) struct Routes {
    monitor: Arc<Monitor>,
    reload: Option<Arc<dyn Reload>>,
    access: Access,
    waiting: AtomicUsize,
    metrics: Page,
    status: Page,
}

/// An answer's head, and its body.
pub(super) type Answer = (String, Arc<String>);

/// A body that grows with the partitions. Requests share the one that is being sent, unless it is a
/// second old, so that clients which don't read cost no copy each.
#[derive(Default)]
struct Page(Mutex<Option<(Instant, Weak<String>)>>);

impl Page {
    fn get<E>(&self, render: impl FnOnce() -> Result<String, E>) -> Result<Arc<String>, E> {
        let mut latest = lock(&self.0);
        let recent = latest.as_ref().filter(|(at, _)| at.elapsed() < Duration::from_secs(1));
        if let Some(body) = recent.and_then(|(_, body)| body.upgrade()) {
            return Ok(body);
        }
        let body = Arc::new(render()?);
        *latest = Some((Instant::now(), Arc::downgrade(&body)));
        Ok(body)
    }
}

type Route = fn(&Routes, &Request) -> Result<Response, Response>;

impl Routes {
    /// `is_local` is of the address that is bound, not of a peer: what a proxy on this machine
    /// passes on also comes from loopback.
    pub(super) fn new(
        monitor: Arc<Monitor>,
        reload: Option<Arc<dyn Reload>>,
        admin: &Admin,
        is_local: bool,
    ) -> Result<Self, String> {
        let access = match &admin.token {
            Some(token) => Access::Token(Watched::secret("the admin token", token)?),
            None if is_local => Access::Local(admin.address.host.clone()),
            None => Access::Nobody,
        };
        let (waiting, metrics, status) = Default::default();
        Ok(Self { monitor, reload, access, waiting, metrics, status })
    }

    /// Reads a request's head, and returns the whole answer. `busy` is set while that is made.
    pub(super) fn respond(&self, mut stream: impl Read, busy: &AtomicBool) -> io::Result<Answer> {
        let (mut head, mut piece) = (Vec::new(), [0; 4096]);
        while head.len() < MAX_HEAD_BYTES {
            match stream.read(&mut piece)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => head.extend(&piece[..count]),
            }
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut parsed = httparse::Request::new(&mut headers);
            match parsed.parse(&head) {
                Ok(httparse::Status::Complete(_)) => {
                    let target = parsed.path.unwrap_or_default();
                    let (path, query) = target.split_once('?').unwrap_or((target, ""));
                    let method = parsed.method.unwrap_or_default();
                    busy.store(true, Ordering::Relaxed);
                    let response =
                        self.answer(&Request { method, path, query, headers: parsed.headers });
                    busy.store(false, Ordering::Relaxed);
                    return Ok(response.finish(method != "HEAD"));
                }
                Ok(httparse::Status::Partial) => {}
                Err(httparse::Error::TooManyHeaders) => break,
                Err(error) => {
                    let why = format!("that is not HTTP/1: {error}");
                    return Ok(Response::error(400, &why).finish(true));
                }
            }
        }
        Ok(Response::error(431, "the request's head is too large").finish(true))
    }

    fn answer(&self, request: &Request) -> Response {
        const READ: &str = "GET, HEAD";
        let (methods, route): (_, Route) = match request.path {
            "/metrics" => (READ, Self::metrics),
            "/healthz" => (READ, |routes, _| Ok(probe(routes.monitor.is_healthy(), "healthy"))),
            "/readyz" => (READ, |routes, _| Ok(probe(routes.monitor.is_ready(), "ready"))),
            "/status" => (READ, Self::status),
            "/pause" => ("POST", Self::pause),
            "/resume" => ("POST", Self::resume),
            "/reload" => ("POST", Self::reload),
            _ => {
                let paths = "the paths are /metrics, /healthz, /readyz, /status, /pause, /resume and /reload";
                return Response::error(404, paths);
            }
        };
        if !methods.split(", ").any(|method| method == request.method) {
            return Response::error(405, &format!("this path takes {methods}"))
                .with("Allow", methods);
        }
        route(self, request).unwrap_or_else(|refusal| refusal)
    }

    fn metrics(&self, _: &Request) -> Result<Response, Response> {
        let body = self.metrics.get(|| Ok(metrics::render(&self.monitor.status())))?;
        Ok(Response::new(200, PROMETHEUS, body))
    }

    fn status(&self, request: &Request) -> Result<Response, Response> {
        self.access.admit(request)?;
        Ok(Response::new(200, JSON, self.status.get(|| json_line(&self.monitor.status()))?))
    }

    fn pause(&self, request: &Request) -> Result<Response, Response> {
        let selector = self.selector(request)?;
        let paused = self.wait_for("pauses", || self.monitor.pause(&selector))?;
        Response::json(&paused.map_err(|why| Response::error(404, &why))?)
    }

    fn reload(&self, request: &Request) -> Result<Response, Response> {
        self.access.admit(request)?;
        if request.has_body() || !request.query.is_empty() {
            let why = "send no body and no query: the connector reads its own config files";
            return Err(Response::error(400, why));
        }
        let no_file =
            || Response::error(409, "it has no config file to read again; start it with -c");
        let reload = self.reload.as_ref().ok_or_else(no_file)?;
        let answer = self.wait_for("reloads", || reload.reload())?;
        Ok(Response::new(if answer.reloaded { 200 } else { 422 }, JSON, json_line(&answer)?))
    }

    fn wait_for<T>(&self, what: &str, work: impl FnOnce() -> T) -> Result<T, Response> {
        let has_room = self.waiting.fetch_add(1, Ordering::Relaxed) < MAX_WAITING;
        let done = has_room.then(work);
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        done.ok_or_else(|| {
            Response::error(503, &format!("too many {what} are under way; try again"))
        })
    }

    fn resume(&self, request: &Request) -> Result<Response, Response> {
        let resumed = self.monitor.resume(&self.selector(request)?);
        Response::json(&resumed.map_err(|why| Response::error(404, &why))?)
    }

    /// Strict, since whatever it overlooked would widen the request to every partition.
    fn selector(&self, request: &Request) -> Result<Selector, Response> {
        self.access.admit(request)?;
        let malformed = || {
            let forms = "send no body, and as the query nothing, ?topic=T or ?topic=T&partition=N";
            Response::error(400, forms)
        };
        let mut selector = Selector::default();
        for pair in request.query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            let value = percent_decode_str(value).decode_utf8_lossy();
            match name {
                "topic" if selector.topic.is_none() && !value.is_empty() => {
                    selector.topic = Some(value.into());
                }
                "partition" if selector.partition.is_none() => {
                    let number = value.parse().ok().filter(|number| *number >= 0);
                    selector.partition = Some(number.ok_or_else(malformed)?);
                }
                _ => return Err(malformed()),
            }
        }
        if request.has_body() || selector.topic.is_none() && selector.partition.is_some() {
            return Err(malformed());
        }
        Ok(selector)
    }
}

fn probe(holds: bool, what: &str) -> Response {
    let (status, not) = if holds { (200, "") } else { (503, "not ") };
    Response::new(status, "text/plain; charset=utf-8", format!("{not}{what}\n"))
}

/// Who may read the status, pause, resume and reload.
enum Access {
    Token(Watched<Secret>),
    /// Any program on this machine. Holds the name under which the listener was set up.
    Local(String),
    Nobody,
}

impl Access {
    fn admit(&self, request: &Request) -> Result<(), Response> {
        // A browser says `none` for an address that its user typed.
        let site = request.header("sec-fetch-site");
        if request.header("origin").is_some() || site.is_some_and(|site| site != "none") {
            return Err(Response::error(403, "a request from a web page is refused"));
        }
        match self {
            Self::Token(token) if has_token(request, &token.get(true)) => Ok(()),
            Self::Token(_) => {
                let why = format!(
                    "the token is missing or wrong; give the connector's with --{} or {}, or as \
                     Authorization: Bearer",
                    ADMIN_TOKEN_FILE.flag,
                    ADMIN_TOKEN.variable()
                );
                Err(Response::error(401, &why).with("WWW-Authenticate", "Bearer"))
            }
            Self::Local(name) if request.header("host").is_none_or(|h| is_ours(&h, name)) => Ok(()),
            Self::Local(_) => Err(Response::error(
                403,
                "the Host header names another machine; call localhost, or set a token",
            )),
            Self::Nobody => {
                let why = format!(
                    "off loopback this needs a token, and the connector has none; start it with \
                     {ADMIN_TOKEN_FILE}"
                );
                Err(Response::error(403, &why))
            }
        }
    }
}

fn has_token(request: &Request, token: &Secret) -> bool {
    let value = request.header("authorization").unwrap_or_default();
    value.split_once(' ').is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.expose().as_bytes()).into()
    })
}

/// A page can point its own name at 127.0.0.1. The browser then takes us for the page's origin and
/// sends no `Origin`, but it still sends that name.
fn is_ours(host: &str, name: &str) -> bool {
    let host = host.parse::<Authority>().map(|authority| bare_host(authority.host()));
    host.is_ok_and(|host| host == name || is_loopback(&host))
}

/// No `Debug`: a header may hold the token.
struct Request<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    headers: &'a [httparse::Header<'a>],
}

impl Request<'_> {
    fn header(&self, name: &str) -> Option<String> {
        let header = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value).trim().into())
    }

    fn has_body(&self) -> bool {
        self.header("transfer-encoding").is_some()
            || self.header("content-length").is_some_and(|length| length != "0")
    }
}

struct Response {
    status: u16,
    headers: Vec<(&'static str, &'static str)>,
    body: Arc<String>,
}

fn json_line(value: &impl serde::Serialize) -> Result<String, Response> {
    let text = serde_json::to_string(value);
    text.map(|text| text + "\n").map_err(|error| Response::error(500, &error.to_string()))
}

impl Response {
    fn new(status: u16, content_type: &'static str, body: impl Into<Arc<String>>) -> Self {
        Self { status, headers: vec![("Content-Type", content_type)], body: body.into() }
    }

    fn json(value: &impl serde::Serialize) -> Result<Self, Self> {
        Ok(Self::new(200, JSON, json_line(value)?))
    }

    fn error(status: u16, why: &str) -> Self {
        Self::new(status, JSON, format!("{}\n", json!({ "error": why })))
    }

    fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    fn finish(self, with_body: bool) -> Answer {
        let Self { status, headers, body } = self;
        let reason = StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason());
        let mut head = format!(
            "HTTP/1.1 {status} {}\r\nContent-Length: {}\r\nConnection: close\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n",
            reason.unwrap_or_default(),
            body.len()
        );
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        (head + "\r\n", if with_body { body } else { Arc::default() })
    }
}
