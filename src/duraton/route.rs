//! How a connection to Duraton is made: TCP, then a proxy if there is one, then TLS.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ureq::config::Config;
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::transport::{
    ConnectionDetails, Connector, RustlsConnector, TcpConnector, Transport,
};
use ureq::{Agent, Error};

use super::link::{Carries, Link};
use super::proxy::Proxy;
use super::resolver::CachingResolver;
use super::{USER_AGENT, credentials};

/// Each way, for each connection. One TLS record.
const BUFFER_BYTES: usize = 16 * 1024;
/// Under the 5 s of Node, Apache and uvicorn. A request that crosses the server's close costs a
/// whole backoff, since nothing is retried sooner.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// For a server that ignores `Expect: 100-continue`.
const AWAIT_CONTINUE: Duration = Duration::from_millis(500);
/// The status has decided by then, so a body that hangs should not hold the partition for long.
const AWAIT_BODY: Duration = Duration::from_secs(1);
/// Far enough to mean never, and near enough to add to a clock without overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) type Roots = Vec<Certificate<'static>>;

pub(super) struct Route {
    pub(super) proxy: Option<Proxy>,
    pub(super) resolver: CachingResolver,
    pub(super) timeout: Duration,
    /// Set when requests are handed to the proxy, not tunnelled through it.
    forwarded_to: Option<String>,
    config: Config,
    /// It builds rustls's configuration, roots and all, on first use: so there is only this one.
    tls: RustlsConnector,
}

impl Route {
    pub(super) fn new(
        url: &Uri,
        proxy: Option<Proxy>,
        timeout: Duration,
        roots: impl FnOnce() -> Result<Roots, String>,
    ) -> Result<Self, String> {
        let first_hop = proxy.as_ref().map_or(url, |proxy| &proxy.url);
        let roots = if is_https(url) || is_https(first_hop) { roots()? } else { Vec::new() };
        // Deprecated for its lack of post-quantum key exchange. The provider that has it is a C
        // library eight times the size.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(USER_AGENT)
            .accept("application/json")
            .tls_config(tls)
            .timeout_global(Some(timeout.min(MAX_TIMEOUT)))
            .timeout_await_100(Some(AWAIT_CONTINUE.min(timeout / 4)))
            .timeout_recv_body(Some(AWAIT_BODY))
            .max_idle_age(MAX_IDLE)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .build();
        let forwarded = url.authority().filter(|_| proxy.is_some() && !is_https(url));
        Ok(Self {
            resolver: CachingResolver::new(host_and_port(first_hop)),
            forwarded_to: forwarded.map(|authority| format!("http://{authority}")),
            proxy,
            timeout,
            config,
            tls: RustlsConnector::default(),
        })
    }

    /// An agent of its own lets one sender be shut down while the others go on.
    pub(super) fn agent(self: &Arc<Self>, upload_cut: &Arc<AtomicBool>) -> Agent {
        let dialler = Dialler { route: Arc::clone(self), upload_cut: Arc::clone(upload_cut) };
        Agent::with_parts(self.config.clone(), dialler, self.resolver.clone())
    }

    /// Only for a request that the proxy reads: inside a tunnel the login would reach Duraton.
    pub(super) fn proxy_authorization(&self) -> Option<HeaderValue> {
        self.forwarded_to.as_ref()?;
        self.proxy.as_ref()?.login.as_ref().map(credentials::basic)
    }
}

struct Dialler {
    route: Arc<Route>,
    upload_cut: Arc<AtomicBool>,
}

impl Connector for Dialler {
    type Out = Link;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Link>, Error> {
        // This fails once the agent is shut down, so an abort during the handshake stops it here.
        let socket = TcpConnector::default().connect(details, None::<()>)?;
        let mut link = self.link(socket.ok_or(Error::ConnectionFailed)?, Carries::Bytes);
        if let Some(proxy) = &self.route.proxy {
            let to_proxy = ConnectionDetails {
                uri: &proxy.url,
                addrs: details.resolver.empty(),
                current_time: Arc::clone(&details.current_time),
                run_connector: Arc::clone(&details.run_connector),
                register_shutdown: Arc::clone(&details.register_shutdown),
                ..*details
            };
            link = self.secure(&to_proxy, link)?;
            if let Some(origin) = &self.route.forwarded_to {
                return Ok(Some(self.link(link, Carries::RequestsFor(origin.clone()))));
            }
            link = self.link(link, Carries::Bytes);
            proxy.open_tunnel(&mut link, details)?;
        }
        self.secure(details, link).map(Some)
    }
}

impl Dialler {
    fn link(&self, inner: impl Transport, carries: Carries) -> Link {
        Link::new(inner, carries, &self.upload_cut)
    }

    fn secure(&self, details: &ConnectionDetails, link: Link) -> Result<Link, Error> {
        if !details.needs_tls() {
            return Ok(link);
        }
        let secured = self.route.tls.connect(details, Some(link))?;
        Ok(self.link(secured.ok_or(Error::ConnectionFailed)?, Carries::Tls))
    }
}

impl fmt::Debug for Dialler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialler").finish_non_exhaustive()
    }
}

pub(super) fn system_roots() -> Result<Roots, String> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(format!(
            "https needs trusted root certificates, and none were found{why}: install the \
             ca-certificates package, or set SSL_CERT_FILE to a PEM file that holds them"
        ));
    }
    for error in &found.errors {
        log::warn!("some trusted root certificates could not be read: {error}");
    }
    Ok(found.certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub(super) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

pub(super) fn host_and_port(url: &Uri) -> String {
    format!("{}:{}", url.host().unwrap_or_default(), port(url))
}
