//! How a connection to a URL is made: TCP, then a proxy if there is one, then TLS.

use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ureq::config::{Config, ConfigBuilder};
use ureq::http::{HeaderValue, Request, Response, Uri, header, response};
use ureq::typestate::AgentScope;
use ureq::unversioned::transport::{ConnectionDetails, Connector, LazyBuffers, Transport};
use ureq::{Agent, AsSendBody, Body, Error};

use super::connection::ConnectionState;
use super::excerpt::Excerpts;
use super::gather::Gather;
use super::link::{Carries, Link};
use super::proxy::Proxy;
use super::resolver::CachingResolver;
use super::socket::Socket;
use super::tls::Tls;
use super::{USER_AGENT, credentials, fault};
use crate::answer::Answer;
use crate::config::Secret;
use crate::verdict::Failure;

pub(crate) const MAX_ANSWER_BYTES: u64 = 64 * 1024;
/// Each way, for each connection. One TLS record.
const BUFFER_BYTES: usize = 16 * 1024;
/// rustls reads no more than this at a time.
const CIPHERTEXT_INPUT_BYTES: usize = 4096;
/// Under the 5 s of Node, Apache and uvicorn. A request that crosses the server's close costs a
/// whole backoff, since nothing is retried sooner.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// For a server that ignores `Expect: 100-continue`.
const AWAIT_CONTINUE: Duration = Duration::from_millis(500);
/// The status has decided by then, so a body that hangs should not hold the partition for long.
const AWAIT_BODY: Duration = Duration::from_secs(1);
/// Far enough to mean never, and near enough to add to a clock without overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What messages call the server at the end of a route, and the settings that lead to it.
pub(crate) struct Peer {
    pub(crate) name: &'static str,
    pub(crate) url_setting: &'static str,
    pub(crate) ca_setting: &'static str,
    pub(crate) timeout_setting: Option<&'static str>,
    pub(crate) identity_settings: Option<&'static str>,
}

pub(crate) struct Route {
    /// With its query, so not for printing.
    pub(crate) url: Uri,
    pub(crate) peer: &'static Peer,
    pub(crate) excerpts: Excerpts,
    /// Only where some hop is https.
    pub(crate) tls: Option<Arc<Tls>>,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) resolver: CachingResolver,
    pub(crate) timeout: Duration,
    /// Set when requests are handed to the proxy, not tunnelled through it.
    forwarded_to: Option<String>,
    /// Once set, every connection is probed before it is used again.
    closes_unannounced: Arc<AtomicBool>,
    config: Config,
}

/// An answer, with the start of its body.
pub(crate) struct Reply {
    pub(crate) head: response::Parts,
    pub(crate) body: Vec<u8>,
    cut_short: bool,
}

impl Reply {
    /// Reads into `body`, which must be empty.
    pub(crate) fn read(response: Response<Body>, body: Vec<u8>) -> Self {
        Self::read_up_to(response, body, MAX_ANSWER_BYTES)
    }

    fn read_up_to(response: Response<Body>, mut body: Vec<u8>, max_bytes: u64) -> Self {
        let (head, stream) = response.into_parts();
        let cut_short = stream.into_reader().take(max_bytes).read_to_end(&mut body).is_err();
        Self { head, body, cut_short }
    }

    pub(crate) fn answer(&self) -> Answer<'_> {
        let text = |name| self.head.headers.get(name).and_then(|value| value.to_str().ok());
        Answer {
            status: self.head.status.as_u16(),
            content_type: text(header::CONTENT_TYPE),
            content_encoding: text(header::CONTENT_ENCODING),
            location: text(header::LOCATION),
            retry_after: text(header::RETRY_AFTER),
            challenges: self.head.headers.contains_key(header::WWW_AUTHENTICATE),
            body: &self.body,
            cut_short: self.cut_short,
            early: false,
            request: b"",
        }
    }
}

impl Route {
    pub(crate) fn new(
        url: Uri,
        peer: &'static Peer,
        proxy: Option<Proxy>,
        tls: Option<Arc<Tls>>,
        excerpts: Excerpts,
        timeout: Duration,
    ) -> Self {
        let first_hop = proxy.as_ref().map_or(&url, |proxy| &proxy.url);
        let config = agent_config()
            .timeout_global(Some(timeout.min(MAX_TIMEOUT)))
            .timeout_await_100(Some(AWAIT_CONTINUE.min(timeout / 4)))
            .timeout_recv_body(Some(AWAIT_BODY))
            .build();
        let forwarded = url.authority().filter(|_| proxy.is_some() && !is_https(&url));
        Self {
            resolver: CachingResolver::new(host_and_port(first_hop)),
            forwarded_to: forwarded.map(|authority| format!("http://{authority}")),
            closes_unannounced: Arc::default(),
            proxy,
            timeout,
            config,
            url,
            peer,
            excerpts,
            tls,
        }
    }

    /// One request on a connection of its own, for what is asked too seldom to keep one open.
    pub(crate) fn exchange(
        self: &Arc<Self>,
        request: Request<impl AsSendBody>,
    ) -> Result<Reply, Failure> {
        self.exchange_up_to(request, MAX_ANSWER_BYTES)
    }

    pub(crate) fn exchange_up_to(
        self: &Arc<Self>,
        mut request: Request<impl AsSendBody>,
        max_bytes: u64,
    ) -> Result<Reply, Failure> {
        if let Some(value) = self.proxy_authorization() {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value);
        }
        let agent = self.agent(&Arc::default());
        // Here the body is what was asked for, so it gets the whole timeout.
        let request = agent.configure_request(request).timeout_recv_body(None).build();
        let response = agent.run(request).map_err(|error| self.unanswered(&error))?;
        Ok(Reply::read_up_to(response, Vec::new(), max_bytes))
    }

    pub(crate) fn unanswered(&self, error: &Error) -> Failure {
        self.resolver.doubt();
        if fault::is_hang_up(error) {
            self.closes_unannounced.store(true, Ordering::Relaxed);
        }
        fault::explain(error, self)
    }

    /// An agent of its own lets one sender be shut down while the others go on.
    pub(crate) fn agent(self: &Arc<Self>, state: &Arc<ConnectionState>) -> Agent {
        let dialler = Dialler { route: Arc::clone(self), state: Arc::clone(state) };
        Agent::with_parts(self.config.clone(), dialler, self.resolver.clone())
    }

    /// Only for a request that the proxy reads: inside a tunnel the login would reach Duraton.
    pub(crate) fn proxy_authorization(&self) -> Option<HeaderValue> {
        self.forwarded_to.as_ref()?;
        self.proxy.as_ref()?.login.as_ref().map(credentials::basic)
    }
}

struct Dialler {
    route: Arc<Route>,
    state: Arc<ConnectionState>,
}

impl Connector for Dialler {
    type Out = Gather;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Gather>, Error> {
        self.open(details).map(Gather::new).map(Some)
    }
}

impl Dialler {
    fn open(&self, details: &ConnectionDetails) -> Result<Link, Error> {
        let input = if self.route.tls.is_some() { CIPHERTEXT_INPUT_BYTES } else { BUFFER_BYTES };
        let buffers = LazyBuffers::new(input, BUFFER_BYTES);
        let socket = Socket::connect(details, buffers, Arc::clone(&self.route.closes_unannounced))?;
        self.state.opened(socket.stream());
        let mut link = self.link(socket, Carries::Bytes);
        if let Some(proxy) = &self.route.proxy {
            link = self.secure(&redirected(details, &proxy.url), link)?;
            if let Some(origin) = &self.route.forwarded_to {
                return Ok(self.link(link, Carries::RequestsFor(origin.clone())));
            }
            link = self.link(link, Carries::Bytes);
            proxy.open_tunnel(&mut link, details)?;
        }
        self.secure(details, link)
    }

    fn link(&self, inner: impl Transport, carries: Carries) -> Link {
        Link::new(inner, carries, &self.state)
    }

    fn secure(&self, details: &ConnectionDetails, link: Link) -> Result<Link, Error> {
        if !details.needs_tls() {
            return Ok(link);
        }
        let edition = self.route.tls.as_ref().ok_or(Error::TlsRequired)?.edition();
        let details = ConnectionDetails {
            config: &edition.config,
            request_level: false,
            ..redirected(details, details.uri)
        };
        let secured = edition.connector.connect(&details, Some(link))?;
        let carries = Carries::Tls(Arc::clone(&edition.retired));
        Ok(self.link(secured.ok_or(Error::ConnectionFailed)?, carries))
    }
}

impl fmt::Debug for Dialler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialler").finish_non_exhaustive()
    }
}

/// The same details for a layer above the socket, which may lead to another `uri`.
fn redirected<'a>(details: &ConnectionDetails<'a>, uri: &'a Uri) -> ConnectionDetails<'a> {
    ConnectionDetails {
        uri,
        addrs: details.resolver.empty(),
        current_time: Arc::clone(&details.current_time),
        run_connector: Arc::clone(&details.run_connector),
        register_shutdown: Arc::clone(&details.register_shutdown),
        ..*details
    }
}

pub(crate) fn agent_config() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .user_agent(USER_AGENT)
        .accept("application/json")
        .accept_encoding("identity")
        .max_idle_age(MAX_IDLE)
        .input_buffer_size(BUFFER_BYTES)
        .output_buffer_size(BUFFER_BYTES)
}

/// `address` with `query` after any that it has.
pub(crate) fn uri(address: &str, query: Option<&Secret>, peer: &Peer) -> Result<Uri, String> {
    let joint = if address.contains('?') { '&' } else { '?' };
    let query = query.map(|query| format!("{joint}{}", query.expose())).unwrap_or_default();
    format!("{address}{query}").parse().map_err(|error| {
        format!(
            "{} is not a URL ({error}): percent-encode spaces and other special characters in \
             {address} and its query",
            peer.url_setting
        )
    })
}

pub(crate) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub(crate) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

pub(crate) fn host_and_port(url: &Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), port(url))
}
