//! The way to a URL: TCP, then a proxy if there is one, then TLS; and what to check when it fails.

use std::fmt;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustls::CertificateError;
use ureq::config::Config;
use ureq::http::{HeaderMap, HeaderValue, Request, Response, Uri, header, response};
use ureq::typestate::WithBody;
use ureq::unversioned::transport::{ConnectionDetails, Connector};
use ureq::{Agent, AsSendBody, Body, Error, RequestBuilder};

use super::dns::CachingResolver;
use super::excerpt::Excerpts;
use super::proxy::Proxy;
use super::transport::{
    BUFFER_BYTES, ConnectionState, Link, RequestWriter, Roots, Socket, Tls, buffered_config,
    exhausted, is_hang_up, redirected, system_roots,
};
use super::{REREAD_EVERY, USER_AGENT, basic, host_and_port, is_https};
use crate::config::{Secret, TlsFiles, Url};
use crate::verdict::{Answer, Failure};

pub const MAX_ANSWER_BYTES: u64 = 64 * 1024;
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
pub struct Peer {
    pub name: &'static str,
    pub url_setting: &'static str,
    pub ca_setting: &'static str,
    pub timeout_setting: Option<&'static str>,
    pub identity_settings: Option<&'static str>,
}

impl Peer {
    /// `address` with `query` after any that it has.
    pub fn uri(&self, address: &str, query: Option<&Secret>) -> Result<Uri, String> {
        let joint = if address.contains('?') { '&' } else { '?' };
        let query = query.map(|query| format!("{joint}{}", query.expose())).unwrap_or_default();
        format!("{address}{query}").parse().map_err(|error| {
            format!(
                "{} is not a URL ({error}): percent-encode spaces and other special characters in \
             {address} and its query",
                self.url_setting
            )
        })
    }
}

/// The routes of one `Network` share their TLS settings, so a file is watched once.
pub struct Network<'a> {
    pub files: &'a TlsFiles,
    pub roots: &'a dyn Fn() -> Result<Roots, String>,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Made by the first route that needs it.
    pub tls: Option<Arc<Tls>>,
}

impl<'a> Network<'a> {
    pub fn of_this_machine(files: &'a TlsFiles) -> Self {
        let variable = &|name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self { files, roots: &system_roots, variable, tls: None }
    }

    /// Makes no connection. An error is a mistake in the settings, and says how to fix it.
    pub fn route(
        &mut self,
        to: &Url,
        peer: &'static Peer,
        timeout: Duration,
    ) -> Result<Arc<Route>, String> {
        let url = peer.uri(&to.address, to.query.as_ref())?;
        let proxy = Proxy::choose(&url, self.variable)?;
        let first_hop = proxy.as_ref().map_or(&url, |proxy| &proxy.url);
        let secure = is_https(&url) || is_https(first_hop);
        if secure && self.tls.is_none() {
            self.tls = Some(Arc::new(Tls::new(self.files, (self.roots)())?));
        }
        let config = buffered_config()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(USER_AGENT)
            .accept("application/json")
            .accept_encoding("identity")
            .max_idle_age(MAX_IDLE)
            .timeout_global(Some(timeout.min(MAX_TIMEOUT)))
            .timeout_await_100(Some(AWAIT_CONTINUE.min(timeout / 4)))
            .timeout_recv_body(Some(AWAIT_BODY))
            .build();
        let forwarded = url.authority().filter(|_| proxy.is_some() && !is_https(&url));
        let proxy_login = proxy.as_ref().and_then(|proxy| proxy.login.as_ref());
        Ok(Arc::new(Route {
            excerpts: Excerpts::new(to, proxy_login),
            query: to.query.clone(),
            tls: self.tls.clone().filter(|_| secure),
            resolver: CachingResolver::new(host_and_port(first_hop)),
            forwarded_to: forwarded.map(|authority| format!("http://{authority}")),
            proxy_authorization: forwarded.and(proxy_login).map(basic),
            closes_unannounced: Arc::default(),
            url,
            peer,
            timeout,
            proxy,
            config,
        }))
    }
}

pub struct Route {
    pub excerpts: Excerpts,
    /// With its query, so not for printing.
    pub(super) url: Uri,
    pub(super) peer: &'static Peer,
    pub(super) timeout: Duration,
    query: Option<Secret>,
    /// Only where some hop is https.
    tls: Option<Arc<Tls>>,
    proxy: Option<Proxy>,
    resolver: CachingResolver,
    /// Set when requests are handed to the proxy, not tunnelled through it.
    forwarded_to: Option<String>,
    /// Only for requests that the proxy reads: inside a tunnel the login would reach the server.
    proxy_authorization: Option<HeaderValue>,
    /// Once set, every connection is probed before it is used again.
    closes_unannounced: Arc<AtomicBool>,
    config: Config,
}

impl Route {
    /// It holds no socket and no buffer until its first request.
    pub fn connection(self: &Arc<Self>) -> Connection {
        let (route, state) = (Arc::clone(self), Arc::<ConnectionState>::default());
        let dialler = Dialler { route: Arc::clone(self), state: Arc::clone(&state) };
        let agent = Agent::with_parts(self.config.clone(), dialler, self.resolver.clone());
        Connection { agent, state, route, tls_checked: Instant::now() }
    }

    /// Asks for another address on the same server, with the query of the route's URL.
    pub fn get(
        self: &Arc<Self>,
        address: &str,
        headers: HeaderMap,
        max_bytes: u64,
    ) -> Result<Reply, Failure> {
        let mut request = Request::new(());
        *request.uri_mut() = (self.peer.uri(address, self.query.as_ref()))
            .map_err(|cause| Failure { cause, ..Failure::default() })?;
        *request.headers_mut() = headers;
        self.exchange(request, max_bytes)
    }

    /// One request on a connection of its own, for what is asked too seldom to keep one open.
    pub fn exchange(
        self: &Arc<Self>,
        mut request: Request<impl AsSendBody>,
        max_bytes: u64,
    ) -> Result<Reply, Failure> {
        if let Some(value) = self.proxy_authorization.clone() {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value);
        }
        let agent = self.connection().agent;
        // Here the body is what was asked for, so it gets the whole timeout.
        let request = agent.configure_request(request).timeout_recv_body(None).build();
        let response = agent.run(request).map_err(|error| self.unanswered(&error))?;
        Ok(Reply::read(response, Vec::new(), max_bytes))
    }

    /// Learns from a request that got no answer, and explains it.
    pub fn unanswered(&self, error: &Error) -> Failure {
        self.resolver.invalidate();
        self.closes_unannounced.fetch_or(is_hang_up(error), Ordering::Relaxed);
        let (cause, remedy) = cause_and_remedy(error, self);
        let timed_out = matches!(error, Error::Timeout(_));
        Failure { cause, remedy: Some(remedy), timed_out, ..Failure::default() }
    }
}

/// One connection that is kept between requests, and opened again when it has ended.
pub struct Connection {
    /// An agent of its own lets one connection be shut down while the others go on.
    pub agent: Agent,
    pub state: Arc<ConnectionState>,
    route: Arc<Route>,
    tls_checked: Instant,
}

impl Connection {
    /// Begins a request to the route's URL.
    pub fn post(&mut self) -> RequestBuilder<WithBody> {
        if let Some(tls) = self.route.tls.as_ref().filter(|tls| tls.has_files())
            && self.tls_checked.elapsed() >= REREAD_EVERY
        {
            tls.settings();
            self.tls_checked = Instant::now();
        }
        self.state.begin_request();
        let request = self.agent.post(self.route.url.clone());
        match &self.route.proxy_authorization {
            Some(value) => request.header(header::PROXY_AUTHORIZATION, value),
            None => request,
        }
    }
}

/// An answer, with the start of its body.
pub struct Reply {
    pub head: response::Parts,
    pub body: Vec<u8>,
    pub cut_short: bool,
}

impl Reply {
    /// Reads into `body`, which must be empty.
    pub fn read(response: Response<Body>, mut body: Vec<u8>, max_bytes: u64) -> Self {
        let (head, stream) = response.into_parts();
        let cut_short = stream.into_reader().take(max_bytes).read_to_end(&mut body).is_err();
        Self { head, body, cut_short }
    }

    pub fn answer(&self) -> Answer<'_> {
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

struct Dialler {
    route: Arc<Route>,
    state: Arc<ConnectionState>,
}

impl Connector for Dialler {
    type Out = RequestWriter;

    fn connect(&self, to: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, Error> {
        let Route { tls, proxy, forwarded_to, closes_unannounced, .. } = &*self.route;
        let secure = |to: &ConnectionDetails, link| match to.needs_tls() {
            true => tls.as_ref().ok_or(Error::TlsRequired)?.connect(to, link),
            false => Ok(link),
        };
        let input_bytes = if tls.is_some() { CIPHERTEXT_INPUT_BYTES } else { BUFFER_BYTES };
        let socket = Socket::connect(to, input_bytes, &self.state, Arc::clone(closes_unannounced))?;
        let mut link = Link::new(socket, &self.state);
        if let Some(proxy) = proxy {
            // ureq must not see the TLS to a proxy, or it would skip the handshake with the server.
            link = Link::new(secure(&redirected(to, &proxy.url), link)?, &self.state);
            if forwarded_to.is_none() {
                proxy.open_tunnel(&mut link, to)?;
            }
        }
        Ok(Some(RequestWriter::new(secure(to, link)?, forwarded_to.clone())))
    }
}

impl fmt::Debug for Dialler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialler").finish_non_exhaustive()
    }
}

/// Says in plain words why a request got no answer, and what to check.
fn cause_and_remedy(error: &Error, route: &Route) -> (String, String) {
    let Peer { name, url_setting, timeout_setting, .. } = route.peer;
    let host = route.resolver.name();
    let (peer, setting) = match &route.proxy {
        Some(proxy) => (format!("the proxy {host}"), proxy.variable),
        None => (host.to_owned(), *url_setting),
    };
    if let Some(error) = source::<rustls::Error>(error) {
        return tls_failure(error, route.peer);
    }
    if let Some(Failure { cause, remedy, .. }) = source(error) {
        let check = || format!("check the host name in {setting}, and this machine's DNS");
        return (
            format!("the DNS lookup of {peer} failed: {cause}"),
            remedy.clone().unwrap_or_else(check),
        );
    }
    if let Error::Io(error) = error
        && let Some(remedy) = exhausted(error)
    {
        return (format!("cannot open a connection to {peer}: {error}"), remedy);
    }
    if let Error::StatusCode(status) = error {
        return (
            format!("{peer} refused a tunnel to {name} with HTTP {status}"),
            match status {
                401 | 407 => format!("check the login in {setting}"),
                _ => format!("check that the proxy may reach {name}, or list the host in no_proxy"),
            },
        );
    }
    let reachable = format!("check the address in {setting}, the network and any firewall");
    match error {
        Error::Timeout(_) => (
            format!("timed out: no answer from {peer} within {:?}", route.timeout),
            match timeout_setting {
                Some(timeout) => format!("{reachable}; if {name} is only slow, raise {timeout}"),
                None => reachable,
            },
        ),
        Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => (
            format!("connection refused by {peer}"),
            format!("check that it is running, and the host and port in {setting}"),
        ),
        _ if is_hang_up(error) => (
            format!("{peer} closed the connection without an answer"),
            format!(
                "it may be restarting; if this lasts, check the scheme (http or https) and the port in {setting}"
            ),
        ),
        Error::Io(error) => (format!("cannot reach {peer}: {error}"), reachable),
        Error::Protocol(_) | Error::LargeResponseHeader(..) => (
            format!("the exchange with {peer} is not usable HTTP/1.1 ({error})"),
            format!("check the scheme (http or https) and the port in {setting}"),
        ),
        // Its text may hold the whole URL.
        Error::BadUri(_) => ("the URL cannot be used".into(), format!("check {setting}")),
        _ => (format!("the request to {peer} failed: {error}"), reachable),
    }
}

fn tls_failure(error: &rustls::Error, peer: &Peer) -> (String, String) {
    use CertificateError as Certificate;
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    let Peer { url_setting, ca_setting, .. } = peer;
    let remedy = match error {
        InvalidMessage(_) => {
            return (
                "the server does not speak TLS on this port".into(),
                format!("start {url_setting} with http://, or give it the TLS port"),
            );
        }
        InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => format!("use a host name in {url_setting} that the certificate lists"),
        InvalidCertificate(
            Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. },
        ) => "renew the server's certificate, or correct this machine's clock".into(),
        InvalidCertificate(_) => format!(
            "name the PEM file of the authority that signed the server's certificate in \
             {ca_setting}, or add it to the system's store or SSL_CERT_FILE and restart"
        ),
        _ => match peer.identity_settings {
            Some(settings) => format!(
                "if the server wants a client certificate, give one that it trusts in {settings}; \
                 and check that it takes TLS 1.2 or 1.3"
            ),
            None => {
                "check that the server takes TLS 1.2 or 1.3 and needs no client certificate".into()
            }
        },
    };
    (format!("TLS failed: {error}"), remedy)
}

/// The error that ureq has wrapped, if it is a `T`.
fn source<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    match error {
        Error::Io(error) => error.get_ref()?.downcast_ref(),
        Error::Other(error) => error.downcast_ref(),
        _ => None,
    }
}
