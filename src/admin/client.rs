//! Calls a running connector's listener, directly and never through a proxy.
//!
//! It does without ureq, which has no way to trust one certificate whatever its name.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    StreamOwned,
};
use serde_json::Value;

use super::Timed;
use super::routes::{MAX_HEADERS, Reloaded};
use crate::config::settings::{ADMIN_CERT_FILE, LISTEN};
use crate::config::{Address, Remote, crypto_provider};
use crate::record::Selector;
use crate::telemetry::Status;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A pause waits for requests in flight, for as long as the connector's own settings say.
pub(super) const PAUSE_TIMEOUT: Duration = Duration::from_secs(300);
pub(super) const MAX_ANSWER_BYTES: u64 = 64 * 1024 * 1024;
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
        self.partitions("GET /status", TIMEOUT)
    }

    pub fn pause(&self, selector: &Selector) -> Result<Status, String> {
        self.partitions(&format!("POST /pause{}", query(selector)), PAUSE_TIMEOUT)
    }

    pub fn resume(&self, selector: &Selector) -> Result<Status, String> {
        self.partitions(&format!("POST /resume{}", query(selector)), PAUSE_TIMEOUT)
    }

    pub fn reload(&self) -> Result<Reloaded, String> {
        let (code, body) = self.call("POST /reload", PAUSE_TIMEOUT)?;
        serde_json::from_slice(&body).map_err(|_| self.refusal(code, &body))
    }

    pub fn is_ready(&self) -> Result<bool, String> {
        match self.call("GET /readyz", TIMEOUT)? {
            (200, _) => Ok(true),
            (503, _) => Ok(false),
            (code, _) => Err(self.not_a_connector(&format!("answered {code}"))),
        }
    }

    fn partitions(&self, request: &str, timeout: Duration) -> Result<Status, String> {
        let (code, body) = self.call(request, timeout)?;
        if code == 200 {
            return serde_json::from_slice(&body)
                .map_err(|_| self.not_a_connector("gave no status"));
        }
        Err(self.refusal(code, &body))
    }

    fn refusal(&self, code: u16, body: &[u8]) -> String {
        let refusal: Value = serde_json::from_slice(body).unwrap_or_default();
        match refusal["error"].as_str() {
            Some(why) => format!("the connector at {} answered {code}: {why:.500}", self.address()),
            None => self.not_a_connector(&format!("answered {code}")),
        }
    }

    fn call(&self, request: &str, timeout: Duration) -> Result<(u16, Vec<u8>), String> {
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
        let plain = Timed::new(&socket, timeout);
        let answer = match trusted {
            None => exchange(plain, &head),
            Some(trusted) => client_session(&address.host, trusted)
                .and_then(|session| exchange(StreamOwned::new(session, plain), &head)),
        };
        self.parse(&answer.map_err(|error| self.unanswered(&error))?)
    }

    fn parse(&self, answer: &[u8]) -> Result<(u16, Vec<u8>), String> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        match (head.parse(answer), head.code) {
            (Ok(httparse::Status::Complete(end)), Some(code)) => Ok((code, answer[end..].to_vec())),
            _ if answer.first() == Some(&ALERT) => Err(format!(
                "{} speaks TLS; give its certificate in {ADMIN_CERT_FILE}",
                self.address()
            )),
            _ => Err(self.not_a_connector("gave no HTTP answer")),
        }
    }

    fn unanswered(&self, error: &io::Error) -> String {
        let remedy = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidMessage(_)) => {
                format!("it does not speak TLS, so leave {ADMIN_CERT_FILE} unset")
            }
            Some(_) => format!("give the certificate that it serves in {ADMIN_CERT_FILE}"),
            None => "check that the connector still runs, and try again".into(),
        };
        format!("no answer from {}: {error}; {remedy}", self.address())
    }

    fn not_a_connector(&self, what: &str) -> String {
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
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, TIMEOUT));
    }
    outcome
}

fn exchange(mut stream: impl Read + Write, head: &str) -> io::Result<Vec<u8>> {
    stream.write_all(head.as_bytes())?;
    stream.flush()?;
    let mut answer = Vec::new();
    match stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer) {
        // A reset may follow a whole answer, and JSON that is cut short won't parse.
        Err(error) if answer.is_empty() => Err(error),
        _ => Ok(answer),
    }
}

fn client_session(
    host: &str,
    trusted: Vec<CertificateDer<'static>>,
) -> io::Result<ClientConnection> {
    let provider = Arc::new(crypto_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = Pinned { trusted, usual: usual.build().map_err(io::Error::other)? };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    ClientConnection::new(config.into(), name).map_err(io::Error::other)
}

/// Takes the very certificate that is configured under any name, since it is seldom issued for the
/// 127.0.0.1 on which a command calls. Any other must be issued for the host by one in the file.
#[derive(Debug)]
struct Pinned {
    trusted: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusted.first() == Some(shown) {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(shown, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
