//! The way to Duraton: TLS, names and proxies.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::{Authority, Duraton, Launch, Scene};

fn over_tls(authority: &Authority, host: &str) -> Scene {
    Scene { duraton: Duraton::start_tls(authority.server(host)), ..Scene::abc() }
}

#[test]
fn https_trusts_the_roots_of_the_system() {
    let authority = Authority::new();
    let scene = over_tls(&authority, "localhost");
    let url = format!("https://localhost:{}", scene.duraton.port());
    scene.connector().url(&url).env("SSL_CERT_FILE", authority.file()).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

/// No request may arrive, and the log must hold `cause`.
#[track_caller]
fn check_stall(scene: &Scene, launch: Launch, cause: &str) {
    let connector = launch.args(["--stall-warning", "300ms"]).start();
    connector.wait_log(&["stalled", "offset=0"]);
    connector.wait_log(&["offset=0", cause]);
    assert_eq!(scene.duraton.count(), 0);
    assert_eq!(scene.committed().unwrap_or(0), 0);
}

#[test]
fn a_certificate_from_an_unknown_authority_is_a_stall() {
    let (scene, trusted) = (over_tls(&Authority::new(), "127.0.0.1"), Authority::new());
    check_stall(&scene, scene.connector().env("SSL_CERT_FILE", trusted.file()), "certificate");
}

#[test]
fn a_certificate_for_another_host_is_a_stall() {
    let authority = Authority::new();
    let scene = over_tls(&authority, "other.test");
    check_stall(&scene, scene.connector().env("SSL_CERT_FILE", authority.file()), "certificate");
}

#[test]
fn plain_http_to_a_tls_port_is_a_stall_that_points_at_the_url() {
    let scene = over_tls(&Authority::new(), "127.0.0.1");
    check_stall(
        &scene,
        scene.connector().url(&format!("http://127.0.0.1:{}", scene.duraton.port())),
        "url",
    );
}

#[test]
fn a_name_that_does_not_resolve_is_a_stall() {
    let scene = Scene::abc();
    // A label too long for DNS fails in the C library, so no query leaves the machine.
    let url = format!("http://{}.invalid:{}", "x".repeat(70), scene.duraton.port());
    check_stall(&scene, scene.connector().url(&url), "url");
}

#[test]
#[cfg(target_os = "linux")]
fn being_out_of_files_is_a_stall_that_names_the_limit() {
    use rlimit::{Resource, prlimit};
    for host in ["127.0.0.1", "localhost"] {
        // The first record is dropped, so Kafka's connections are open and Duraton's is not.
        let scene = Scene::with(["0"]);
        let url = format!("http://{host}:{}", scene.duraton.port());
        let connector = scene.connector().url(&url).args(["--filter", ".offset > 0"]).start();
        scene.wait_committed(1);
        let (pid, mut usual) = (connector.pid() as i32, (0, 0));
        prlimit(pid, Resource::NOFILE, None, Some((&mut usual.0, &mut usual.1))).unwrap();
        prlimit(pid, Resource::NOFILE, Some((3, usual.1)), None).unwrap();

        scene.topic.produce(["1"]);
        let line = connector.wait_log(&["offset=1", "limit of 3 open files", "ulimit -n"]);
        assert!(!line.contains("--url"), "{line}");
        prlimit(pid, Resource::NOFILE, Some(usual), None).unwrap();
        scene.wait_committed(2);
    }
}

/// Passes every tunnel and plain request to one loopback port, whatever host was asked for.
struct Proxy {
    address: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { address: listener.local_addr().unwrap().to_string(), heads: Arc::default() };
        let heads = proxy.heads.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let heads = heads.clone();
                thread::spawn(move || Self::relay(client, port, &heads));
            }
        });
        proxy
    }

    fn relay(mut client: TcpStream, port: u16, heads: &Mutex<Vec<String>>) -> io::Result<()> {
        let mut requests = BufReader::new(client.try_clone()?);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && requests.read_line(&mut head)? > 0 {}
        heads.lock().unwrap().push(head.clone());
        let mut server = TcpStream::connect(("127.0.0.1", port))?;
        if head.starts_with("CONNECT ") {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        } else {
            server.write_all(head.as_bytes())?;
        }
        let mut answers = server.try_clone()?;
        thread::spawn(move || io::copy(&mut answers, &mut client));
        io::copy(&mut requests, &mut server)?;
        server.shutdown(Shutdown::Both)
    }
}

/// To the connector, a name like any other. The C library reads it as 127.0.0.1, so neither a lookup
/// nor a direct connection leaves this machine.
const REMOTE: &str = "0x7f000001";
/// TLS takes no such name. The kernel refuses TCP to a multicast address, so only a tunnel gets there.
const BEHIND_PROXY: &str = "224.0.0.1";

/// Delivers three records with `variables` set, and returns what the proxy was asked.
fn through_proxy(scheme: &str, host: &str, variables: &[(&str, &str)]) -> String {
    let authority = Authority::new();
    let scene = if scheme == "https" { over_tls(&authority, host) } else { Scene::abc() };
    let proxy = Proxy::to(scene.duraton.port());
    let mut launch = scene.connector().url(&format!("{scheme}://{host}:{}", scene.duraton.port()));
    for (name, value) in variables {
        launch = launch.env(name, value.replace("PROXY", &proxy.address));
    }
    launch.env("SSL_CERT_FILE", authority.file()).env("DURATON_API_KEY", "key-1").run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    proxy.heads.lock().unwrap().concat()
}

#[test]
fn each_scheme_takes_its_own_proxy_variable() {
    for variable in ["HTTPS_PROXY", "ALL_PROXY"] {
        let asked = through_proxy("https", BEHIND_PROXY, &[(variable, "http://PROXY")]);
        assert!(asked.starts_with(&format!("CONNECT {BEHIND_PROXY}:")), "{variable}: {asked}");
        assert!(!asked.contains("key-1"), "{asked}");
    }
    let asked = through_proxy("http", REMOTE, &[("http_proxy", "http://PROXY")]);
    assert!(asked.starts_with(&format!("POST http://{REMOTE}:")), "{asked}");
    assert_eq!(through_proxy("http", REMOTE, &[("HTTPS_PROXY", "http://PROXY")]), "");
}

#[test]
fn loopback_and_hosts_in_no_proxy_are_reached_directly() {
    let proxy = [("http_proxy", "http://PROXY"), ("ALL_PROXY", "http://PROXY")];
    assert_eq!(through_proxy("http", "127.0.0.1", &proxy), "");
    assert_eq!(through_proxy("http", "localhost", &proxy), "");
    assert_eq!(
        through_proxy("http", REMOTE, &[proxy[0], ("NO_PROXY", &format!("other.test, {REMOTE}"))]),
        ""
    );
}
