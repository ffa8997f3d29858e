//! Certificates, headers and keys for Duraton, and their rotation.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::{Answer, Authority, Duraton, Launch, Request, Scene, wait_until};

/// Keeps records coming until an accepted request `matches`.
#[track_caller]
pub fn feed_until(scene: &Scene, matches: impl Fn(&Request) -> bool) {
    let writer = scene.topic.writer(&[]);
    let before = scene.duraton.count();
    wait_until("such a request", || {
        writer.write(0, ["1"]);
        scene.duraton.requests()[before..].iter().any(|sent| sent.accepted() && matches(sent))
    });
}

/// Every record so far was accepted once, in order, and is committed.
#[track_caller]
pub fn assert_all_delivered(scene: &Scene) {
    let end = scene.topic.end(0);
    scene.wait_committed(end);
    let accepted: Vec<_> = scene.duraton.accepted().iter().map(Request::offset).collect();
    assert_eq!(accepted, Vec::from_iter(0..end));
}

/// Writes a new pair, and returns its certificate.
fn write_pair(authority: &Authority, dir: &Path) -> Vec<u8> {
    let (certificate, key) = authority.issue("client");
    fs::write(dir.join("cert"), certificate.pem()).unwrap();
    fs::write(dir.join("key"), key.serialize_pem()).unwrap();
    certificate.der().to_vec()
}

fn with_pair(launch: Launch, dir: &Path) -> Launch {
    launch.args([
        Path::new("--cert-file"),
        &dir.join("cert"),
        Path::new("--key-file"),
        &dir.join("key"),
    ])
}

#[test]
fn a_ca_file_adds_to_the_systems_roots_and_needs_none() {
    let (signer, other, empty) = (Authority::new(), Authority::new(), TempDir::new().unwrap());
    for (system, extra) in [(signer.file(), &other), (empty.path().join("none"), &signer)] {
        let scene =
            Scene { duraton: Duraton::start_tls(signer.server("127.0.0.1")), ..Scene::abc() };
        let launch =
            scene.connector().env("SSL_CERT_FILE", system).env("SSL_CERT_DIR", empty.path());
        launch.args([Path::new("--ca-file"), &extra.file()]).run_to_end();
        assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    }
}

#[test]
fn a_stall_over_tls_ends_when_the_files_are_mended() {
    let (servers, clients, stranger) = (Authority::new(), Authority::new(), Authority::new());
    let duraton = Duraton::start_tls(servers.mutual_server("127.0.0.1", &clients));
    let (scene, dir) = (Scene { duraton, ..Scene::abc() }, TempDir::new().unwrap());
    let ca = dir.path().join("ca");
    fs::copy(stranger.file(), &ca).unwrap();
    write_pair(&stranger, dir.path());
    let launch = with_pair(scene.connector(), dir.path()).args([Path::new("--ca-file"), &ca]);
    let connector = launch.args(["-v", "--stall-warning", "100ms"]).start();
    connector.wait_log(&["TLS failed", "--ca-file"]);

    fs::copy(servers.file(), &ca).unwrap();
    connector.wait_log(&["TLS failed", "alert"]);
    assert_eq!(scene.duraton.count(), 0);

    write_pair(&clients, dir.path());
    assert_all_delivered(&scene);
}

#[test]
fn a_new_client_certificate_retires_a_busy_connection_once_it_matches_its_key() {
    let (authority, dir) = (Authority::new(), TempDir::new().unwrap());
    let duraton = Duraton::start_tls(authority.mutual_server("127.0.0.1", &authority));
    let scene = Scene { duraton, ..Scene::new(1) };
    let first = write_pair(&authority, dir.path());
    let launch = with_pair(scene.connector(), dir.path());
    let connector = launch.args([Path::new("--ca-file"), &authority.file()]).start();
    let shows_first = |sent: &Request| sent.certificate.as_ref() == Some(&first);
    feed_until(&scene, shows_first);

    let (second, key) = authority.issue("client");
    fs::write(dir.path().join("cert"), second.pem()).unwrap();
    feed_until(&scene, |_| !connector.lines(&["does not match"]).is_empty());
    assert!(scene.duraton.requests().iter().all(shows_first));

    fs::write(dir.path().join("key"), key.serialize_pem()).unwrap();
    feed_until(&scene, |sent| sent.certificate.as_deref() == Some(second.der()));
    assert_all_delivered(&scene);
    assert_eq!(connector.lines(&["stays as it was"]).len(), 1);
}

#[test]
fn headers_and_a_referenced_key_are_sent_follow_their_files_and_stay_out_of_the_log() {
    let (scene, dir) = (Scene::new(1), TempDir::new().unwrap());
    let (gate, key) = (dir.path().join("gate"), dir.path().join("key"));
    fs::write(&gate, "Zx81Qm4Tt7\n").unwrap();
    fs::write(&key, "key-1\n").unwrap();
    let connector = (scene.connector().env("RUST_LOG", "trace"))
        .env("DURATON_API_KEY", format!("${{file:{}}}", key.display()))
        .args(["--http-header", "User-Agent: a, b: c", "--http-header"])
        .args([format!("X-Gate:${{file:{}}}", gate.display())])
        .start();
    feed_until(&scene, |sent| sent.header("x-gate") == Some("Zx81Qm4Tt7"));
    assert_eq!(scene.duraton.requests()[0].header("user-agent"), Some("a, b: c"));

    fs::write(&gate, "Wv52Lp9Kd3\n").unwrap();
    fs::write(&key, "key-2\n").unwrap();
    feed_until(&scene, |sent| {
        (sent.header("x-gate"), sent.header("authorization"))
            == (Some("Wv52Lp9Kd3"), Some("Bearer key-2"))
    });
    assert_all_delivered(&scene);

    scene.duraton.answer(|_| Answer::status(400).body("neither Zx81Qm4Tt7 nor Wv52Lp9Kd3"));
    scene.topic.produce(["1"]);
    connector.wait_log(&["neither [hidden] nor [hidden]"]);
    assert!(!connector.log().contains("Zx81Qm") && !connector.log().contains("Wv52Lp"));
}

#[test]
fn a_key_that_is_cut_short_poisons_nothing_and_the_old_one_goes_on() {
    for status in [400, 401] {
        let (scene, file) = (Scene::new(1), tempfile::NamedTempFile::new().unwrap());
        scene.duraton.answer(move |sent| match sent.header("authorization") {
            Some("Bearer old-key" | "Bearer new-key") => Answer::accept(),
            _ => Answer::status(status),
        });
        fs::write(&file, "old-key").unwrap();
        let launch = scene.connector().args([Path::new("--api-key-file"), file.path()]);
        let connector = launch.args(["--poison-statuses", "401"]).start();
        feed_until(&scene, |_| true);

        fs::write(&file, "new-k").unwrap();
        feed_until(&scene, |_| !connector.lines(&["refuses the new API key"]).is_empty());
        fs::write(&file, "new-key").unwrap();
        feed_until(&scene, |sent| sent.header("authorization") == Some("Bearer new-key"));
        assert_all_delivered(&scene);
        assert_eq!(connector.lines(&["refuses the new API key"]).len(), 1);
    }
}

#[test]
fn a_bad_record_is_still_poison_when_it_is_the_first_under_a_new_key() {
    let (scene, file) = (Scene::abc(), tempfile::NamedTempFile::new().unwrap());
    scene.duraton.answer(|sent| match (sent.header("authorization"), sent.offset()) {
        (Some("Bearer new-key"), 0) => Answer::status(422),
        (Some("Bearer new-key"), _) => Answer::accept(),
        _ => Answer::status(401),
    });
    fs::write(&file, "revoked").unwrap();
    let _connector = scene.connector().args([Path::new("--api-key-file"), file.path()]).start();
    scene.duraton.wait_requests(1);
    fs::write(&file, "new-key").unwrap();
    scene.wait_committed(3);
    assert_eq!(scene.duraton.accepted().len(), 2);
}
