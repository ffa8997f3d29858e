//! The listener: its probes, who may use it, and that no caller can hold anything up.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use crate::support::{Answer, Authority, Clog, Launch, Operator, Scene, free_port, wait_until};

const GUARDED: [&str; 3] = ["GET /status", "POST /pause", "POST /resume"];
const OPEN: [&str; 2] = ["GET /metrics", "GET /healthz"];

#[test]
fn a_stall_is_healthy_and_ready() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(503));
    let (_connector, operator) =
        Operator::start(&scene.connector().args(["--stall-warning", "100ms"]));
    operator.wait_status("a stall", |all| all[0]["state"] == "stalled");
    assert_eq!([operator.code("GET /healthz"), operator.code("GET /readyz")], [200, 200]);
    operator.run("status --ready").expect(0, "ready");
}

#[test]
fn a_coordinator_that_is_blocked_on_the_log_is_unhealthy_until_it_turns_again() {
    let (scene, operator) = (Scene::abc(), Operator { port: free_port() });
    let port = operator.port.to_string();
    let flags = ["--listen", &port, "--stall-warning", "100ms", "--shutdown-timeout", "100ms"];
    let clog = Clog::start(&scene, &flags);
    scene.wait_committed(3);
    assert_eq!(operator.code("GET /healthz"), 200);

    // It is the coordinator that warns of a stall.
    clog.fill();
    scene.duraton.answer(|_| Answer::status(503));
    scene.topic.produce(["3"]);
    wait_until("the probe to fail", || operator.code("GET /healthz") == 503);

    clog.drain();
    wait_until("the probe to pass", || operator.code("GET /healthz") == 200);
}

#[test]
fn readiness_needs_the_group_or_an_assignment() {
    let scene = Scene::abc();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let launch = Launch::new(&silent.local_addr().unwrap().to_string(), &scene.duraton.url());
    let (_waiting, operator) = Operator::start(&launch.args(["-G", "g", "-t", "t"]));
    assert_eq!([operator.code("GET /healthz"), operator.code("GET /readyz")], [200, 503]);
    assert_eq!(operator.run("status --ready").code, Some(1));
    operator.run("status").expect(0, "no partitions");

    let assigned = scene.bare_connector().args(["--assign", &scene.topic.name]);
    let (_assigned, operator) = Operator::start(&assigned);
    wait_until("readiness", || operator.code("GET /readyz") == 200);
}

#[test]
fn a_port_in_use_stops_the_start() {
    let (scene, taken) = (Scene::abc(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let mut connector = scene.connector().args(["--listen", &address]).start();
    connector.expect_exit(2);
    connector.wait_log(&[&address, "in use", "another port"]);
    assert_eq!(scene.duraton.count(), 0);
}

#[test]
fn web_pages_and_slips_are_refused_and_pause_nothing() {
    let scene = Scene::abc();
    let (_connector, operator) = Operator::start(&scene.connector());
    scene.wait_committed(3);
    for request in ["GET /status", "POST /pause"] {
        for header in [
            "Origin: http://page.test",
            "Origin: null",
            "Sec-Fetch-Site: cross-site",
            "Host: page.test:9464",
        ] {
            assert_eq!(operator.ask(request, &[header]).0, 403, "{request} with {header}");
        }
    }
    let (large, topic) = (format!("Large: {}", "x".repeat(100_000)), &scene.topic.name);
    let cases: [(&str, &[&str], u16); 14] = [
        ("GET /status", &["Host: localhost:9464", "Sec-Fetch-Site: none"], 200),
        ("GET /status", &["Host: [::1]:9464"], 200),
        ("GET /metrics", &["Host: connector.test"], 200),
        ("GET /pause", &[], 405),
        ("POST /skip", &[], 404),
        ("POST /pause?topics=a", &[], 400),
        ("POST /pause?topic=", &[], 400),
        ("POST /pause?partition=0", &[], 400),
        ("POST /pause", &["Content-Length: 7"], 400),
        ("POST /pause?topic=other", &[], 404),
        (&format!("POST /pause?topic={topic}&partition=1"), &[], 404),
        ("POST /pause", &[&large], 431),
        ("POST /pause", &["Many: x"; 100], 431),
        ("\u{1} nonsense", &[], 400),
    ];
    for (request, headers, code) in cases {
        assert_eq!(operator.ask(request, headers).0, code, "{request}");
    }
    assert_eq!(operator.ask("HEAD /healthz", &[]), (200, String::new()));
    assert_ne!(operator.partitions()[0]["state"], "paused");
    assert_eq!(operator.ask("POST /pause", &["Host: 127.0.0.1:9464", "Accept: */*"]).0, 200);
    assert_eq!(operator.partitions()[0]["state"], "paused");
}

#[test]
fn off_loopback_nobody_gets_in_without_a_token() {
    let scene = Scene::abc();
    let (connector, operator) = Operator::start_on(&scene.connector(), ":0");
    connector.wait_log(&["no token", "refused", "--admin-token-file"]);
    assert_eq!(
        GUARDED.map(|request| operator.ask(request, &["Authorization: Bearer "]).0),
        [403; 3]
    );
    assert_eq!(OPEN.map(|request| operator.code(request)), [200; 2]);
    operator.run("pause").expect(1, "--admin-token-file");
}

#[test]
fn the_token_is_needed_and_follows_its_file() {
    for address in ["0.0.0.0:0", "127.0.0.1:0"] {
        let (scene, dir) = (Scene::abc(), tempfile::tempdir().unwrap());
        let file = dir.path().join("token");
        fs::write(&file, "first-secret\n").unwrap();
        let launch = scene.connector().args(["-vv", "--admin-token-file"]).args([&file]);
        let (connector, operator) = Operator::start_on(&launch, address);
        let with = |token: &str| {
            GUARDED.map(|request| {
                operator.ask(request, &[&format!("Authorization: Bearer {token}")]).0
            })
        };
        assert_eq!(GUARDED.map(|request| operator.code(request)), [401; 3]);
        assert_eq!(OPEN.map(|request| operator.code(request)), [200; 2]);
        assert_eq!(
            ["first", "first-secreT", "first-secret"].map(with),
            [[401; 3], [401; 3], [200; 3]]
        );
        fs::write(&file, "").unwrap();
        assert_eq!(["", "first-secret"].map(with), [[401; 3], [200; 3]]);
        fs::write(&file, "second-secret").unwrap();
        assert_eq!(["first-secret", "second-secret"].map(with), [[401; 3], [200; 3]]);
        operator.run("status").expect(1, "401");
        operator
            .run(&format!("status --admin-token-file {}", file.display()))
            .expect(0, "partition");
        assert!(!connector.log().contains("-secret"));
    }
}

#[test]
fn the_commands_trust_the_configured_certificate_and_no_other() {
    let (scene, dir, authority) = (Scene::abc(), tempfile::tempdir().unwrap(), Authority::new());
    let issue = |name: &str, host: &str| {
        let ((certificate, key), path) = (authority.issue(host), dir.path().join(name));
        fs::write(&path, certificate.pem() + &key.serialize_pem()).unwrap();
        path.display().to_string()
    };
    let (served, other) = (issue("served", "connector.test"), issue("other", "127.0.0.1"));
    let launch =
        scene.connector().args(["--admin-cert-file", &served, "--admin-key-file", &served]);
    let (_connector, operator) = Operator::start(&launch);
    let trusting = |file: &str| operator.run(&format!("status --admin-cert-file {file}"));
    let issuer = authority.file().display().to_string();
    trusting(&served).expect(0, "partition");
    trusting(&other).expect(1, "certificate");
    trusting(&issuer).expect(1, "certificate");
    operator.run("status").expect(1, "speaks TLS");

    issue("served", "127.0.0.1");
    wait_until("the new certificate", || trusting(&issuer).code == Some(0));
}

#[test]
fn idle_connections_hold_up_no_request_delivery_or_stop() {
    let scene = Scene::abc();
    let (mut connector, operator) = Operator::start(&scene.connector());
    scene.wait_committed(3);
    let mut idle: Vec<_> = (0..100).map(|_| operator.connect()).collect();
    assert_eq!(operator.code("GET /healthz"), 200);
    // The oldest made room, and the answer did not wait for the newest to run out of time.
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    idle[99].set_nonblocking(true).unwrap();
    let still_open = || idle[99].peek(&mut [0]).is_err_and(|e| e.kind() == ErrorKind::WouldBlock);
    assert!(still_open());
    scene.topic.produce(["3"]);
    scene.wait_committed(4);
    connector.stop();
}

#[test]
fn a_request_that_drips_is_cut_off() {
    let scene = Scene::abc();
    let (_connector, operator) = Operator::start(&scene.connector());
    let mut slow = operator.connect();
    slow.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    slow.write_all(b"GET /healthz HTTP/1.1\r\nSlow: ").unwrap();
    wait_until("the listener to hang up", || {
        assert_eq!(operator.code("GET /healthz"), 200);
        slow.write_all(b"x").is_err() || matches!(slow.read(&mut [0]), Ok(0))
    });
    scene.wait_committed(3);
}
