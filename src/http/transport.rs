//! The layers of a connection under ureq, from the bottom up: a [`Socket`], a [`Link`] around it and
//! around each layer of [`Tls`], and a [`RequestWriter`].

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, RustlsConnector, Transport,
};
use ureq::{Agent, Error};

use super::Watched;
use crate::config::{Pair, TlsFiles, crypto_provider};
use crate::threads::lock;

/// Each way, for each connection. One TLS record.
pub(super) const BUFFER_BYTES: usize = 16 * 1024;
/// Room that stays allocated between requests. More would add up over thousands of connections.
const KEPT_BYTES: usize = 4096;
/// How long a server's close may lag behind its last answer.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(20);
/// Nearly every call ends within this, so the socket keeps it as its timeout. Only a call that
/// outlasts it has the time that is really left set for it.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// Far below any server's limit on idle connections.
const JUST_USED: Duration = Duration::from_millis(5);
/// A busy connection would otherwise stay on its address for ever after DNS has changed.
const LIFETIME: Duration = Duration::from_secs(300);

/// What a client knows of its one connection, which ureq keeps out of its reach.
#[derive(Debug, Default)]
pub struct ConnectionState {
    stream: Mutex<Weak<TcpStream>>,
    /// It was opened for the current request.
    is_new: AtomicBool,
    upload_cut: AtomicBool,
    /// It must carry no other request.
    retired: AtomicBool,
    outlived_a_refusal: AtomicBool,
}

impl ConnectionState {
    pub(super) fn begin_request(&self) {
        self.is_new.store(false, Relaxed);
        self.upload_cut.store(false, Relaxed);
    }

    /// Whether the server hung up on the current request while it was being written.
    pub fn upload_was_cut(&self) -> bool {
        self.upload_cut.load(Relaxed)
    }

    /// Whether the refusal that was just read may have been written before the request came: some
    /// servers end an idle connection with a 400. If so, the next request opens a new connection.
    pub fn retire_if_refusal_was_unasked(&self) -> bool {
        if self.is_new.load(Relaxed) {
            return false;
        }
        // Only a connection's first refusal waits, or a topic of bad records would crawl.
        let wait = !self.outlived_a_refusal.swap(true, Relaxed);
        // ureq has dropped the stream already if the answer announced the close.
        let stream: Option<Arc<TcpStream>> = lock(&self.stream).upgrade();
        let closed = stream.is_none_or(|stream| !stays_silent(&stream, wait).unwrap_or(false));
        self.retired.fetch_or(closed, Relaxed);
        closed
    }
}

/// Bytes that nobody asked for rule a connection out as much as its end does.
fn stays_silent(stream: &TcpStream, wait: bool) -> std::io::Result<bool> {
    let peek = || stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    let silent;
    if wait {
        let usual = stream.read_timeout()?;
        stream.set_read_timeout(Some(CLOSE_TIMEOUT))?;
        silent = peek();
        stream.set_read_timeout(usual)?;
    } else {
        stream.set_nonblocking(true)?;
        silent = peek();
        stream.set_nonblocking(false)?;
    }
    Ok(silent)
}

/// A TCP connection on which a request costs one write and one read, and no other system call.
#[derive(Debug)]
pub(super) struct Socket {
    /// Shared with the agent, whose shutdown ends a call that blocks.
    stream: Arc<TcpStream>,
    buffers: LazyBuffers,
    read_timeout: SocketTimeout,
    write_timeout: SocketTimeout,
    /// ureq asks whether a connection is open twice: as it enters the pool, and as it leaves.
    pooled_at: Option<Instant>,
    /// A probe has found this connection open after an answer.
    kept_alive: bool,
    /// Shared by a route's sockets: its server has hung up on a request before.
    closes_unannounced: Arc<AtomicBool>,
}

impl Socket {
    pub(super) fn connect(
        details: &ConnectionDetails,
        input_bytes: usize,
        state: &ConnectionState,
        closes_unannounced: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let stream = Arc::new(dial(&details.addrs, details.timeout)?);
        stream.set_nodelay(true)?;
        // This fails once the agent is shut down, so an abort during the handshake stops it here.
        (details.register_shutdown)(Arc::<TcpStream>::downgrade(&stream))?;
        *lock(&state.stream) = Arc::downgrade(&stream);
        state.is_new.store(true, Relaxed);
        state.retired.store(false, Relaxed);
        state.outlived_a_refusal.store(false, Relaxed);
        Ok(Self {
            stream,
            buffers: LazyBuffers::new(input_bytes, BUFFER_BYTES),
            read_timeout: SocketTimeout { current: None, set: TcpStream::set_read_timeout },
            write_timeout: SocketTimeout { current: None, set: TcpStream::set_write_timeout },
            pooled_at: None,
            kept_alive: false,
            closes_unannounced,
        })
    }
}

impl Transport for Socket {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let mut rest = &self.buffers.output()[..amount];
        self.write_timeout.run(&self.stream, timeout, |mut stream| {
            rest = &rest[stream.write(rest)?..];
            if rest.is_empty() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
        })
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let input = self.buffers.input_append_buf();
        let amount =
            self.read_timeout.run(&self.stream, timeout, |mut stream| stream.read(input))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// A probe is three system calls. It is spared only where it has next to nothing to find,
    /// since a request on a closed connection costs a backoff.
    fn is_open(&mut self) -> bool {
        let Some(pooled) = self.pooled_at.take() else {
            self.pooled_at = Some(Instant::now());
            return true;
        };
        let trusted = self.kept_alive
            && pooled.elapsed() < JUST_USED
            && !self.closes_unannounced.load(Relaxed);
        self.kept_alive = trusted || stays_silent(&self.stream, false).unwrap_or(false);
        self.kept_alive
    }
}

/// The timeout that a socket has for one direction.
#[derive(Debug)]
struct SocketTimeout {
    current: Option<Duration>,
    set: fn(&TcpStream, Option<Duration>) -> io::Result<()>,
}

impl SocketTimeout {
    /// Repeats `call` for as long as it would block, up to `timeout` in all.
    fn run<T>(
        &mut self,
        stream: &TcpStream,
        timeout: NextTimeout,
        mut call: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> Result<T, Error> {
        use ErrorKind::{Interrupted, WouldBlock};
        let started = Instant::now();
        let mut wait = FIRST_WAIT.min(*timeout.after);
        while !wait.is_zero() {
            if self.current != Some(wait) {
                match (self.set)(stream, Some(wait)) {
                    Ok(()) => self.current = Some(wait),
                    // macOS says this after a reset, when an answer may still be there to read.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                    Err(error) => return Err(error.into()),
                }
            }
            match call(stream) {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => break,
                ended => return Ok(ended?),
            }
            wait = timeout.after.saturating_sub(started.elapsed());
        }
        Err(Error::Timeout(timeout.reason))
    }
}

/// Each address but the last gets half of the time that is left, so a dead one hides no other.
fn dial(addresses: &[SocketAddr], timeout: NextTimeout) -> Result<TcpStream, Error> {
    let started = Instant::now();
    let mut failure = Error::HostNotFound;
    for (tried, address) in addresses.iter().enumerate() {
        let left = timeout.after.saturating_sub(started.elapsed());
        let share = if tried + 1 == addresses.len() { left } else { left / 2 };
        if share.is_zero() {
            return Err(Error::Timeout(timeout.reason));
        }
        failure = match TcpStream::connect_timeout(address, share) {
            Ok(stream) => return Ok(stream),
            Err(error) if error.kind() == ErrorKind::TimedOut => Error::Timeout(timeout.reason),
            Err(error) => error.into(),
        };
    }
    Err(failure)
}

/// One layer of an open connection, with the few things changed that would stall a partition.
#[derive(Debug)]
pub(super) struct Link {
    inner: Box<dyn Transport>,
    opened: Instant,
    state: Arc<ConnectionState>,
    /// Only on a layer of TLS. Set once the certificates have changed.
    tls_retired: Option<Arc<AtomicBool>>,
    /// The last wait for input went to the socket.
    just_read: bool,
}

impl Link {
    pub(super) fn new(inner: impl Transport, state: &Arc<ConnectionState>) -> Self {
        let (inner, state) = (Box::new(inner), Arc::clone(state));
        Self { inner, opened: Instant::now(), state, tls_retired: None, just_read: false }
    }

    pub(super) fn write_all(
        &mut self,
        bytes: &[u8],
        timeout: NextTimeout,
        started: Instant,
    ) -> Result<(), Error> {
        for piece in bytes.chunks(self.buffers().output().len()) {
            self.buffers().output()[..piece.len()].copy_from_slice(piece);
            self.transmit_output(piece.len(), left(timeout, started))?;
        }
        Ok(())
    }
}

impl Transport for Link {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    /// A server may refuse a large body and hang up while it is being written, even after a
    /// `100 Continue`. ureq would return the broken pipe and never read the 413, and the record
    /// would be retried for ever. So the rest is dropped, and the read that follows finds the
    /// answer or the hang-up.
    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        if self.state.upload_was_cut() {
            return Ok(());
        }
        match self.inner.transmit_output(amount, timeout) {
            Err(error) if is_hang_up(&error) => {
                self.state.upload_cut.store(true, Relaxed);
                self.state.retired.store(true, Relaxed);
                Ok(())
            }
            other => other,
        }
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        // A refusal in place of `100 Continue` is left in the buffer, and ureq then waits for more
        // before it looks again. A server that keeps the connection open sends no more.
        if std::mem::take(&mut self.just_read) && !self.buffers().input().is_empty() {
            return Ok(true);
        }
        self.just_read = true;
        // The buffer is small, and an answer's head has to fit in it whole. Asking for scratch
        // space is the one call that makes ureq grow it; its limit on heads bounds the growth.
        if self.buffers().input_append_buf().is_empty() {
            self.buffers().tmp_and_output();
        }
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        !self.state.retired.load(Relaxed)
            && !self.tls_retired.as_ref().is_some_and(|retired| retired.load(Relaxed))
            && self.opened.elapsed() < LIFETIME
            && self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.tls_retired.is_some()
    }
}

pub(super) type Roots = Vec<CertificateDer<'static>>;

/// The trusted roots and the client certificate, kept in step with their files.
pub struct Tls {
    system: Roots,
    authorities: Option<Watched<Roots>>,
    pair: Option<Watched<Pair>>,
    current: Mutex<Option<Arc<TlsSettings>>>,
}

/// The settings made from one state of the files.
pub(super) struct TlsSettings {
    made_from: (Option<Roots>, Option<Pair>),
    config: Config,
    /// It builds rustls's configuration on first use and keeps it, resumable sessions included.
    connector: RustlsConnector,
    /// Set once the files have changed, so that connections made before are not used again.
    retired: Arc<AtomicBool>,
}

impl Tls {
    pub(super) fn new(files: &TlsFiles, system: Result<Roots, String>) -> Result<Self, String> {
        let authorities = files.authorities.clone().map(|file| {
            Watched::new(format!("the CA file {}", file.path.display()), move || file.authorities())
        });
        let pair = (files.identity.clone())
            .map(|identity| Watched::new("the client certificate", move || identity.pair()));
        Ok(Self {
            system: if authorities.is_some() { system.unwrap_or_default() } else { system? },
            authorities: authorities.transpose()?,
            pair: pair.transpose()?,
            current: Mutex::default(),
        })
    }

    pub(super) fn has_files(&self) -> bool {
        self.authorities.is_some() || self.pair.is_some()
    }

    /// Shakes hands with the host of `details` over `link`.
    pub(super) fn connect(&self, details: &ConnectionDetails, link: Link) -> Result<Link, Error> {
        let (settings, state) = (self.settings(), Arc::clone(&link.state));
        let details = ConnectionDetails {
            config: &settings.config,
            request_level: false,
            ..redirected(details, details.uri)
        };
        let inner =
            settings.connector.connect(&details, Some(link))?.ok_or(Error::ConnectionFailed)?;
        Ok(Link { tls_retired: Some(Arc::clone(&settings.retired)), ..Link::new(inner, &state) })
    }

    /// Looks at the files once a second at most, and retires the connections that older ones made.
    pub(super) fn settings(&self) -> Arc<TlsSettings> {
        let mut current = lock(&self.current);
        let files = (
            self.authorities.as_ref().map(|roots| roots.get(false)),
            self.pair.as_ref().map(|pair| pair.get(false)),
        );
        if let Some(old) = current.take_if(|settings| settings.made_from != files) {
            old.retired.store(true, Relaxed);
        }
        Arc::clone(current.get_or_insert_with(|| Arc::new(self.make(files))))
    }

    fn make(&self, made_from: (Option<Roots>, Option<Pair>)) -> TlsSettings {
        let owned = |der: &CertificateDer| Certificate::from_der(der).to_owned();
        let roots = self.system.iter().chain(made_from.0.iter().flatten()).map(owned).collect();
        let client = made_from.1.as_ref().and_then(|Pair { chain, key }| {
            let key = PrivateKey::from_pem(key.expose().as_bytes()).ok()?;
            Some(ClientCert::new_with_certs(&chain.iter().map(owned).collect::<Vec<_>>(), key))
        });
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .client_cert(client)
            .unversioned_rustls_crypto_provider(Arc::new(crypto_provider()))
            .build();
        let config = buffered_config().tls_config(tls).build();
        TlsSettings { made_from, config, connector: Default::default(), retired: Arc::default() }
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
        log::warn!(event = "settings_warning"; "some trusted root certificates could not be read: {error}");
    }
    Ok(found.certs)
}

/// Joins a request's head and body, which ureq writes apart, into one packet and one TLS record.
#[derive(Debug)]
pub(super) struct RequestWriter {
    link: Link,
    /// For plain requests to a proxy, which needs this `http://host:port` before each path.
    origin: Option<String>,
    /// Written by ureq, and sent once it fills a buffer or ureq waits for the server.
    held: Vec<u8>,
    /// That of the last write. The wait's own may be the short one for `100 Continue`.
    timeout: NextTimeout,
}

impl RequestWriter {
    pub(super) fn new(link: Link, origin: Option<String>) -> Self {
        Self { link, origin, held: Vec::new(), timeout: NextTimeout::default() }
    }

    fn flush(&mut self, started: Instant) -> Result<(), Error> {
        self.link.write_all(&self.held, self.timeout, started)?;
        self.held.clear();
        self.held.shrink_to(KEPT_BYTES);
        Ok(())
    }
}

impl Transport for RequestWriter {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.link.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let buffers = self.link.buffers();
        // With input in the buffer ureq may never wait, and what is held would never be sent.
        let will_wait = buffers.input().is_empty();
        let output = buffers.output();
        let hold = will_wait && self.held.len() + amount < output.len();
        let head = self.origin.as_ref().and_then(|it| absolute_form(&output[..amount], it));
        if !hold && self.held.is_empty() && head.is_none() {
            return self.link.transmit_output(amount, timeout);
        }
        self.held.extend_from_slice(head.as_deref().unwrap_or(&output[..amount]));
        self.timeout = timeout;
        if hold { Ok(()) } else { self.flush(Instant::now()) }
    }

    fn await_input(&mut self, mut timeout: NextTimeout) -> Result<bool, Error> {
        if !self.held.is_empty() {
            let started = Instant::now();
            self.flush(started)?;
            timeout = left(timeout, started);
        }
        self.link.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.link.is_open()
    }

    fn is_tls(&self) -> bool {
        self.link.is_tls()
    }
}

/// `output` with `origin` before its path, if it starts with a request line. No piece of a body
/// can pass for one: in JSON these words stand only inside a string, and a line break never does.
fn absolute_form(output: &[u8], origin: &str) -> Option<Vec<u8>> {
    let method = ["POST ", "GET "].into_iter().find(|word| output.starts_with(word.as_bytes()))?;
    let target = &output[method.len()..];
    let path = target.split(|byte| *byte == b'\r').next()?.strip_suffix(b" HTTP/1.1")?;
    let ends_line = target.len() > path.len() + " HTTP/1.1".len();
    ends_line.then(|| [method.as_bytes(), origin.as_bytes(), target].concat())
}

pub(super) fn buffered_config() -> ConfigBuilder<AgentScope> {
    Agent::config_builder().input_buffer_size(BUFFER_BYTES).output_buffer_size(BUFFER_BYTES)
}

/// The same details for a layer above the socket, which may lead to another `uri`.
pub(super) fn redirected<'a>(
    details: &ConnectionDetails<'a>,
    uri: &'a Uri,
) -> ConnectionDetails<'a> {
    ConnectionDetails {
        uri,
        addrs: details.resolver.empty(),
        current_time: Arc::clone(&details.current_time),
        run_connector: Arc::clone(&details.run_connector),
        register_shutdown: Arc::clone(&details.register_shutdown),
        ..*details
    }
}

/// What remains of a timeout that began at `started`.
pub(super) fn left(timeout: NextTimeout, started: Instant) -> NextTimeout {
    NextTimeout { after: timeout.after.saturating_sub(started.elapsed()).into(), ..timeout }
}

/// The remedy, if `error` says that this process or machine has run out of something.
pub(super) fn exhausted(error: &io::Error) -> Option<String> {
    Some(match error.raw_os_error()? {
        libc::EMFILE => {
            let limit = rlimit::Resource::NOFILE.get().map(|(soft, _)| format!(" of {soft}"));
            format!(
                "raise this process's limit{} open files (ulimit -n), or lower --concurrency",
                limit.unwrap_or_else(|_| " on".into())
            )
        }
        libc::ENFILE => "raise this machine's limit on open files (sysctl fs.file-max)".into(),
        libc::ENOMEM | libc::ENOBUFS => {
            "free memory, or raise this process's limit on it (ulimit -v and -d, or the container's)"
                .into()
        }
        _ => return None,
    })
}

/// Whether a connection was made, and the other side then ended it.
pub fn is_hang_up(error: &Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error, Error::Io(error)
        if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn an_address_that_refuses_hides_no_other() {
        let [closed, open] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [closed.local_addr().unwrap(), open.local_addr().unwrap()];
        drop(closed);
        let timeout = NextTimeout { after: Duration::from_secs(20).into(), ..Default::default() };
        assert_eq!(dial(&addresses, timeout).unwrap().peer_addr().unwrap(), addresses[1]);
    }
}
