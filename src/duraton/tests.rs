//! The client against scripted servers on loopback.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::config::{Live, OAuth, Secret, TlsFiles, Url, header_text};
use crate::verdict::Verdict;

type Roots = Vec<CertificateDer<'static>>;

const BODY: &[u8] = br#"{"name":"orders"}"#;
const TIMEOUT: Duration = Duration::from_secs(20);

/// Runs `script`, which takes each connection by calling its argument.
fn serve<T: Send + 'static>(
    script: impl FnOnce(&dyn Fn() -> TcpStream) -> T + Send + 'static,
) -> (SocketAddr, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let accept = move || {
        let (stream, _) = listener.accept().unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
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
    let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: 2\r\n\r\n{{}}");
    stream.write_all(answer.as_bytes()).unwrap();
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
        request_timeout: TIMEOUT,
        statuses: StatusRules::default(),
    }
}

fn client(destination: &Destination, roots: Roots, proxy: Option<String>) -> Client {
    let variable = &|name: &str| proxy.clone().filter(|_| name == "all_proxy");
    let network =
        Network { files: &destination.tls, roots: &|| Ok(roots.clone()), variable, tls: None };
    Client::over(network, destination, false).unwrap()
}

fn sender(destination: &Destination) -> Sender {
    client(destination, vec![], None).sender()
}

fn plain(address: SocketAddr) -> Sender {
    sender(&destination(&format!("http://{address}")))
}

/// Answers the first request's head with `status`.
fn refuse(status: u16) -> SocketAddr {
    let script = move |accept: &dyn Fn() -> TcpStream| {
        let mut stream = accept();
        head(&mut stream);
        answer(&mut stream, status);
        await_close(stream);
    };
    serve(script).0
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

#[test]
fn one_connection_serves_request_after_request() {
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        [202, 503, 202].map(|status| exchange(&mut stream, status))
    });
    let mut destination = destination(&format!("http://localhost:{}", address.port()));
    destination.url.login = Some(Secret::new("ann:p@ss"));
    destination.url.query = Some(Secret::new("a=b%20c"));
    let mut sender = sender(&destination);
    assert_eq!(sender.send(BODY, Forwarded::default()), Verdict::Accepted);
    assert_retry(sender.send(BODY, Forwarded::default()), "HTTP 503");
    assert_eq!(sender.send(BODY, Forwarded::default()), Verdict::Accepted);
    for head in server.join().unwrap() {
        assert!(head.starts_with("POST /events?a=b%20c HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("authorization: Basic YW5uOnBAc3M=\r\n"), "{head}");
        assert!(head.contains("user-agent: duraton-kafka/"), "{head}");
    }
}

#[test]
fn an_abort_ends_the_request_in_flight_and_all_later_ones() {
    let (arrived, arrival) = crossbeam_channel::bounded(1);
    let (address, server) = serve(move |accept| {
        let mut stream = accept();
        request(&mut stream);
        arrived.send(()).unwrap();
        stream.read(&mut [0]).ok()
    });
    let mut sender = plain(address);
    let abort = sender.abort_handle();
    let sending = thread::spawn(move || {
        [sender.send(BODY, Forwarded::default()), sender.send(BODY, Forwarded::default())]
    });
    arrival.recv().unwrap();
    abort.abort();
    assert_eq!(server.join().unwrap(), Some(0), "the socket was not closed");
    sending.join().unwrap().into_iter().for_each(|verdict| assert_retry(verdict, "aborted"));
}

#[test]
fn the_timeout_covers_an_answer_that_trickles() {
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        stream.write_all(b"HTTP/1.1 202 ").unwrap();
        while stream.write_all(b"x").is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
    });
    let mut destination = destination(&format!("http://{address}"));
    destination.request_timeout = Duration::from_millis(200);
    assert_retry(sender(&destination).send(BODY, Forwarded::default()), "--request-timeout");
    server.join().unwrap();
}

#[test]
fn the_timeout_covers_a_server_that_is_silent_or_reads_slowly() {
    for (size, bytes_per_read) in [(BODY.len(), 0), (64 << 20, 0), (64 << 20, 4096)] {
        let (done, finished) = crossbeam_channel::bounded::<()>(0);
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            while finished.recv_timeout(Duration::from_millis(5)).is_err_and(|why| why.is_timeout())
            {
                let _ = (&mut stream).take(bytes_per_read).read_to_end(&mut Vec::new());
            }
        });
        let mut destination = destination(&format!("http://{address}"));
        // Longer than the socket's first wait, which must not end the request.
        destination.request_timeout = Duration::from_millis(800);
        let (body, started) = (vec![0; size], Instant::now());
        let verdict = sender(&destination).send(&body, Forwarded::default());
        assert!(matches!(verdict, Verdict::Retry(Failure { timed_out: true, .. })), "{verdict:?}");
        assert!(started.elapsed() >= destination.request_timeout, "it gave up early");
        drop(done);
        server.join().unwrap();
    }
}

/// Has a server close each connection unannounced after `answers`, and counts the failures of a
/// sender that comes back `pause` after each close.
fn failures_over_closes(answers: usize, pause: Duration) -> usize {
    const CONNECTIONS: usize = 4;
    let (closed, close) = crossbeam_channel::unbounded();
    let (address, server) = serve(move |accept| {
        for _ in 0..CONNECTIONS {
            let mut stream = accept();
            (0..answers).for_each(|_| drop(exchange(&mut stream, 202)));
            stream.shutdown(std::net::Shutdown::Both).unwrap();
            closed.send(()).unwrap();
        }
    });
    let (mut sender, mut failures) = (plain(address), 0);
    for _ in 0..CONNECTIONS {
        for _ in 0..answers {
            while sender.send(BODY, Forwarded::default()) != Verdict::Accepted {
                failures += 1;
                assert!(failures <= CONNECTIONS);
            }
        }
        close.recv().unwrap();
        thread::sleep(pause);
    }
    server.join().unwrap();
    failures
}

#[test]
fn a_connection_that_the_server_closed_costs_one_attempt_at_most() {
    assert_eq!(failures_over_closes(3, Duration::from_millis(20)), 0, "closed while idle");
    assert_eq!(failures_over_closes(1, Duration::ZERO), 0, "never kept alive");
    assert!(failures_over_closes(3, Duration::ZERO) <= 1, "closed while busy");
}

#[test]
fn nothing_after_the_status_undoes_a_202() {
    let big = "x".repeat(40_000);
    let cases = [
        ("content-length: 9\r\n\r\n{".to_owned(), false),
        ("content-length: 9\r\n\r\n{".to_owned(), true),
        ("transfer-encoding: chunked\r\n\r\nnonsense\r\n".to_owned(), false),
        (format!("content-length: 999999999\r\n\r\n{big}{big}"), true),
        (format!("x-big: {big}\r\ncontent-length: 0\r\n\r\n"), true),
    ];
    for (rest, stays_open) in cases {
        let label = format!("{rest:.40}");
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            request(&mut stream);
            let _ = stream.write_all(format!("HTTP/1.1 202 X\r\n{rest}").as_bytes());
            if stays_open {
                await_close(stream);
            }
        });
        assert_eq!(plain(address).send(BODY, Forwarded::default()), Verdict::Accepted, "{label}");
        server.join().unwrap();
    }
}

#[test]
fn an_answer_to_half_an_upload_can_refuse_it_but_not_accept_it() {
    let body = vec![b'1'; 16 << 20];
    for (continues, status) in [(false, 413), (true, 413), (true, 202)] {
        let (address, server) = serve(move |accept| {
            let mut stream = accept();
            stream.set_nodelay(true).unwrap();
            assert!(head(&mut stream).contains("expect: 100-continue"));
            if continues {
                stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
                stream.read_exact(&mut [0; 100]).unwrap();
            }
            answer(&mut stream, status);
        });
        match plain(address).send(&body, Forwarded::default()) {
            Verdict::Poison(refusal) => assert_eq!(refusal.status, Some(status)),
            other if status == 202 => assert_retry(other, "closed the connection"),
            other => panic!("{other:?}"),
        }
        server.join().unwrap();
    }
}

#[test]
fn a_hang_up_turns_expect_on_and_a_417_turns_it_off() {
    let (address, server) = serve(|accept| {
        let first = request(&mut accept());
        let mut stream = accept();
        let second = head(&mut stream);
        answer(&mut stream, 417);
        [first, second, exchange(&mut accept(), 202)].map(|head| head.contains("expect:"))
    });
    let mut destination = destination(&format!("http://{address}"));
    destination.statuses.poison.insert(417);
    let mut sender = sender(&destination);
    assert_retry(sender.send(BODY, Forwarded::default()), "closed the connection");
    assert_retry(sender.send(BODY, Forwarded::default()), "417");
    assert_eq!(sender.send(BODY, Forwarded::default()), Verdict::Accepted);
    assert_eq!(server.join().unwrap(), [false, true, false]);
}

#[test]
fn a_body_of_any_size_arrives_whole_even_when_the_reader_pauses() {
    let sizes = [1, 16_000, 16_300, 16_384, 16_385, 40_000, 16 << 20];
    let body = |size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let (address, server) = serve(move |accept| {
        let mut stream = accept();
        for expected in sizes.map(body) {
            if head(&mut stream).contains("expect:") {
                stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
                // The fault under test: a pause that outlasts the socket's first wait.
                thread::sleep(Duration::from_millis(700));
            }
            let mut got = vec![0; expected.len()];
            stream.read_exact(&mut got).unwrap();
            assert!(got == expected, "{} bytes", got.len());
            answer(&mut stream, 202);
        }
    });
    let mut sender = plain(address);
    for body in sizes.map(body) {
        assert_eq!(
            sender.send(&body, Forwarded::default()),
            Verdict::Accepted,
            "{} bytes",
            body.len()
        );
    }
    server.join().unwrap();
}

/// The server that takes the events gives the tokens too.
fn with_oauth(address: SocketAddr) -> Destination {
    let mut destination = destination(&format!("http://{address}"));
    destination.oauth = Some(OAuth {
        token_url: destination.url.clone(),
        client_id: Live::fixed("id"),
        client_secret: Live::fixed("secret"),
        scope: None,
        audience: None,
        params: Vec::new(),
    });
    destination
}

#[test]
fn a_token_server_that_fails_is_named_by_its_address() {
    let address = refuse(503);
    let verdict = sender(&with_oauth(address)).send(BODY, Forwarded::default());
    assert_retry(verdict, &format!("the token server {address} answered HTTP 503"));
}

#[test]
fn the_attempt_after_a_failure_carries_the_last_good_key() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("key");
    let (address, server) = serve(|accept| {
        let mut stream = accept();
        [403; 4].map(|status| exchange(&mut stream, status))
    });
    let mut destination = destination(&format!("http://{address}"));
    fs::write(&path, "one\n").unwrap();
    let file = Live::file(path.clone()).unwrap();
    destination.api_key = Some(Live::new(move || header_text(file.read()?.expose())));
    let mut sender = sender(&destination);
    for next in ["two\n", "", "3\n4", ""] {
        assert_retry(sender.send(BODY, Forwarded::default()), "API key");
        fs::write(&path, next).unwrap();
    }
    for (head, key) in server.join().unwrap().iter().zip(["one", "two", "two", "two"]) {
        assert!(head.contains(&format!("authorization: Bearer {key}\r\n")), "{head}");
    }
}

#[test]
fn an_abort_wakes_a_sender_that_waits_for_a_token() {
    let (address, server) = serve(|accept| accept());
    let mut destination = with_oauth(address);
    destination.request_timeout = Duration::from_secs(3600);
    let mut sender = sender(&destination);
    let (abort, (done, verdict)) = (sender.abort_handle(), crossbeam_channel::bounded(1));
    thread::spawn(move || done.send(sender.send(BODY, Forwarded::default())));
    let _unanswered = server.join().unwrap();
    abort.abort();
    assert_retry(verdict.recv_timeout(TIMEOUT).unwrap(), "aborted");
}

#[test]
fn a_request_is_one_tls_record_and_a_new_sender_resumes_the_session() {
    let (config, roots) = identity(&["127.0.0.1"]);
    let (address, server) = serve(move |accept| {
        [(); 2].map(|()| {
            let mut stream = secure(&config, accept());
            // This reader hands over one record at a time.
            assert!(io::BufRead::fill_buf(&mut stream).unwrap().ends_with(BODY));
            exchange(&mut stream, 202);
            stream.conn.handshake_kind().unwrap()
        })
    });
    let client = client(&destination(&format!("https://{address}")), roots, None);
    for _ in 0..2 {
        assert_eq!(client.sender().send(BODY, Forwarded::default()), Verdict::Accepted);
    }
    assert_eq!(server.join().unwrap()[1], rustls::HandshakeKind::Resumed);
}

#[test]
fn tls_faults_say_what_to_fix() {
    let cases = [("127.0.0.1", false, "SSL_CERT_FILE"), ("other.test", true, "certificate lists")];
    for (name, trusted, says) in cases {
        let (config, roots) = identity(&[name]);
        let roots = if trusted { roots } else { identity(&["stranger.test"]).1 };
        let (address, server) = serve(move |accept| secure(&config, accept()).read(&mut [0]));
        let client = client(&destination(&format!("https://{address}")), roots, None);
        assert_retry(client.sender().send(BODY, Forwarded::default()), says);
        assert!(server.join().unwrap().is_err(), "a request was sent");
    }
    let (address, _) = serve(|accept| {
        let mut stream = accept();
        answer(&mut stream, 400);
        await_close(stream);
    });
    let client = client(&destination(&format!("https://{address}")), identity(&["x"]).1, None);
    assert_retry(client.sender().send(BODY, Forwarded::default()), "does not speak TLS");
}

#[test]
fn plain_requests_are_handed_to_a_proxy_without_a_tunnel() {
    let (address, proxy) = serve(|accept| {
        let mut stream = accept();
        [202, 202].map(|status| exchange(&mut stream, status))
    });
    let through = Some(format!("http://ann:p%40ss@{address}"));
    let mut sender = client(&destination("http://d.test:6770"), vec![], through).sender();
    assert_eq!(
        [sender.send(BODY, Forwarded::default()), sender.send(BODY, Forwarded::default())],
        [Verdict::Accepted, Verdict::Accepted]
    );
    for head in proxy.join().unwrap() {
        assert!(head.starts_with("POST http://d.test:6770/events HTTP/1.1\r\n"), "{head}");
        assert!(head.contains("proxy-authorization: Basic YW5uOnBAc3M=\r\n"), "{head}");
    }
}

#[test]
fn a_probe_goes_the_way_of_a_delivery() {
    let (address, proxy) = serve(|accept| {
        let mut stream = accept();
        let head = head(&mut stream);
        stream.write_all(b"HTTP/1.1 401 X\r\n\r\n[\"the-key\"]").unwrap();
        head
    });
    let mut destination = destination("http://d.test/api");
    destination.url.query = Some(Secret::new("v=2"));
    destination.api_key = Some(Live::fixed("the-key"));
    let probe =
        client(&destination, vec![], Some(address.to_string())).get("/events?limit=1").unwrap();
    assert_eq!((probe.status, &*probe.excerpt, probe.is_json), (401, r#"["[hidden]"]"#, true));
    let head = proxy.join().unwrap();
    assert!(head.starts_with("GET http://d.test/api/events?limit=1&v=2 "), "{head}");
    assert!(head.contains("authorization: Bearer the-key\r\n"), "{head}");
}

#[test]
fn https_is_tunnelled_and_the_proxys_login_stays_outside() {
    fn tunnel(mut stream: impl Read + Write, config: &Arc<ServerConfig>) -> (String, String) {
        let connect = head(&mut stream);
        let established = format!("HTTP/1.1 200 OK\r\n{}\r\n", "via: x\r\n".repeat(30));
        stream.write_all(established.as_bytes()).unwrap();
        (connect, exchange(&mut secure(config, stream), 202))
    }
    for scheme in ["http", "https"] {
        let (config, roots) = identity(&["d.test", "127.0.0.1"]);
        let (address, proxy) = serve(move |accept| match scheme {
            "http" => tunnel(accept(), &config),
            _ => tunnel(secure(&config, accept()), &config),
        });
        let through = Some(format!("{scheme}://ann:p%40ss@{address}"));
        let client = client(&destination("https://d.test"), roots, through);
        assert_eq!(client.sender().send(BODY, Forwarded::default()), Verdict::Accepted);
        let (connect, inside) = proxy.join().unwrap();
        assert!(connect.starts_with("CONNECT d.test:443 ") && connect.contains("YW5uOnBAc3M="));
        assert!(inside.starts_with("POST /events "), "{inside}");
        assert!(!inside.contains("YW5uOnBAc3M="), "{inside}");
    }
}

#[test]
fn a_refused_tunnel_is_never_poison() {
    let client = client(&destination("https://d.test"), vec![], Some(refuse(400).to_string()));
    assert_retry(
        client.sender().send(BODY, Forwarded::default()),
        "refused a tunnel to Duraton with HTTP 400",
    );
}
