//! The client against scripted servers on loopback.

mod bodies;
mod connections;
mod logins;
mod routes;

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::config::{Live, OAuth, Secret, TlsFiles, header_text};
use crate::http::tls::Roots;
use crate::verdict::{Failure, Verdict};

const BODY: &[u8] = br#"{"name":"orders"}"#;
const PATIENT: Duration = Duration::from_secs(20);

/// Runs `script`, which takes each connection by calling its argument.
fn serve<T: Send + 'static>(
    script: impl FnOnce(&dyn Fn() -> TcpStream) -> T + Send + 'static,
) -> (SocketAddr, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let accept = move || {
        let (stream, _) = listener.accept().unwrap();
        stream.set_read_timeout(Some(PATIENT)).unwrap();
        stream
    };
    (address, thread::spawn(move || script(&accept)))
}

fn head(stream: &mut impl Read) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

/// Reads a request for [`BODY`], and returns its head.
fn request(stream: &mut impl Read) -> String {
    let head = head(stream);
    let mut body = [0; BODY.len()];
    stream.read_exact(&mut body).unwrap();
    assert_eq!(body, BODY);
    head
}

fn answer(stream: &mut impl Write, status: u16) {
    stream
        .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 2\r\n\r\n{{}}").as_bytes())
        .unwrap();
}

fn exchange(stream: &mut (impl Read + Write), status: u16) -> String {
    let head = request(stream);
    answer(stream, status);
    head
}

fn await_close(mut stream: TcpStream) {
    let _ = io::copy(&mut stream, &mut io::sink());
}

fn destination(base: &str) -> Destination {
    Destination {
        url: Url { address: format!("{base}/events"), query: None, login: None },
        api_key: None,
        oauth: None,
        headers: Vec::new(),
        tls: TlsFiles::default(),
        request_timeout: PATIENT,
        statuses: StatusRules::default(),
    }
}

fn sender(destination: &Destination, roots: Roots, proxy: Option<String>) -> Sender {
    let variable = |name: &str| proxy.clone().filter(|_| name == "all_proxy");
    let (files, roots) = (&TlsFiles::default(), &|| Ok(roots.clone()));
    Client::over(Network { files, roots, variable: &variable, tls: None }, destination, false)
        .unwrap()
        .sender()
}

fn plain(address: SocketAddr) -> Sender {
    sender(&destination(&format!("http://{address}")), vec![], None)
}

/// A TLS server's settings for these names, and the roots that trust it.
fn identity(names: &[&str]) -> (Arc<ServerConfig>, Roots) {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let made = rcgen::generate_simple_self_signed(names).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated)]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
    (Arc::new(config), vec![made.cert.der().clone()])
}

fn secure<S: Read + Write>(
    config: &Arc<ServerConfig>,
    stream: S,
) -> StreamOwned<ServerConnection, S> {
    StreamOwned::new(ServerConnection::new(Arc::clone(config)).unwrap(), stream)
}

#[track_caller]
fn assert_retry(verdict: Verdict, says: &str) {
    let Verdict::Retry(Failure { cause, remedy, .. }) = verdict else { panic!("{verdict:?}") };
    let said = format!("{cause}; {}", remedy.unwrap_or_default());
    assert!(said.contains(says), "{said}");
}
