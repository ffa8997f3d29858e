//! Keys that change, and secrets that must not be shown.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::support::{Answer, Connector, Launch, Scene, free_port, shared};

/// `replace` gets the path of a link to a file with the old key, and must leave the new key there.
#[track_caller]
fn check_rotation(replace: impl Fn(&Path)) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("key");
    fs::write(dir.path().join("first"), "key-1\n").unwrap();
    symlink("first", &path).unwrap();
    let scene = Scene::abc();
    scene.duraton.answer(|request| match request.header("authorization") {
        Some("Bearer key-2") => Answer::accept(),
        _ => Answer::status(403),
    });
    let _connector = scene.connector().args([Path::new("--api-key-file"), &path]).start();
    assert_eq!(scene.duraton.wait_requests(2)[0].header("authorization"), Some("Bearer key-1"));

    replace(&path);
    let before = scene.duraton.count();
    scene.wait_committed(3);
    // One request may have been on its way.
    assert!(scene.duraton.requests()[before + 1].accepted());
}

#[test]
fn the_attempt_after_a_key_file_is_replaced_carries_the_new_key() {
    check_rotation(|path| {
        fs::write(path.with_extension("new"), "key-2\r\n").unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    });
    check_rotation(|path| {
        fs::write(path.with_file_name("second"), "key-2\n").unwrap();
        symlink("second", path.with_extension("new")).unwrap();
        fs::rename(path.with_extension("new"), path).unwrap();
    });
    check_rotation(|path| fs::write(path, "key-2\n").unwrap());
}

const API_KEY: &str = "Kq7ZxW2mVt9RbN4yLc6H";
const URL_PASSWORD: &str = "Pw3JhG8sDf5TuY1eXo0M";
const QUERY_VALUE: &str = "Qv6BnC9kAz2WiE7rUj4S";
const SASL_PASSWORD: &str = "Sa5FgT0pOl8MdR3vIh1Y";

fn basic_credentials() -> String {
    BASE64_STANDARD.encode(format!("user:{URL_PASSWORD}"))
}

/// Looks for pieces, since a dump of the wire breaks a secret across lines.
#[track_caller]
fn assert_no_secret(text: &str) {
    for secret in [API_KEY, URL_PASSWORD, QUERY_VALUE, SASL_PASSWORD, &basic_credentials()] {
        for piece in (6..=secret.len()).map(|end| &secret[end - 6..end]) {
            let line = text.lines().find(|line| line.contains(piece));
            assert_eq!(line, None, "a piece of {secret} is shown");
        }
    }
}

#[track_caller]
fn assert_discreet(connector: &Connector) {
    assert_no_secret(&(connector.stdout() + &connector.log()));
}

/// With the key and with the URL's password, since a request can carry only one of them.
fn with_secrets(launch: Launch, port: u16) -> [Launch; 2] {
    let launch =
        launch.env("RUST_LOG", "trace").env("DURATON_KAFKA_X_SASL_PASSWORD", SASL_PASSWORD);
    let place = format!("127.0.0.1:{port}/?token={QUERY_VALUE}");
    [
        launch.clone().url(&format!("http://{place}")).env("DURATON_API_KEY", API_KEY),
        launch.url(&format!("http://user:{URL_PASSWORD}@{place}")),
    ]
}

#[test]
fn a_refused_connection_shows_no_secret() {
    let scene = Scene::abc();
    for launch in with_secrets(scene.connector().args(["--stall-warning", "100ms"]), free_port()) {
        let mut connector = launch.start();
        connector.wait_log(&["stalled"]);
        connector.stop();
        assert_discreet(&connector);
    }
}

#[test]
fn an_answer_that_echoes_the_request_shows_no_secret() {
    let (scene, poison) = (Scene::new(1), shared().topic(1));
    scene.duraton.answer(|request| {
        Answer::status(400).body(format!(
            "bad call to {} by {:?}",
            request.path,
            request.header("authorization")
        ))
    });
    let sent = [format!("Bearer {API_KEY}"), format!("Basic {}", basic_credentials())];
    let launches = with_secrets(scene.connector().poison_to(&poison), scene.duraton.port());
    for (launch, authorization) in launches.into_iter().zip(sent) {
        scene.topic.produce(["1"]);
        assert_discreet(&launch.run_to_end());

        let request = scene.duraton.requests().pop().unwrap();
        assert_eq!(request.header("authorization"), Some(&*authorization));
        assert_eq!(request.path, format!("/events?token={QUERY_VALUE}"));
        let copy = poison.read(0).pop().unwrap();
        assert_no_secret(copy.header_text("duraton.error").unwrap());
    }
}

#[test]
fn a_failed_login_to_kafka_shows_no_secret() {
    let scene = Scene::new(1);
    let login = [
        "security.protocol=SASL_PLAINTEXT",
        "sasl.mechanism=PLAIN",
        "sasl.username=user",
        "debug=all",
    ];
    let launch = scene.connector().args(login.iter().flat_map(|property| ["-X", property]));
    let [launch, _] = with_secrets(launch, scene.duraton.port());
    let mut connector = launch.start();
    connector.wait_log(&["sasl", "handshake", "failed"]);
    connector.kill();
    assert_discreet(&connector);
}

#[test]
fn help_and_refused_settings_show_no_secret() {
    let scene = Scene::new(1);
    let port = scene.duraton.port();
    let url = format!("http://user:{URL_PASSWORD}@127.0.0.1:{port}/?token={QUERY_VALUE}");
    let [launch, _] = with_secrets(scene.connector().env("DURATON_URL", &url), port);
    let cases = [
        (0, launch.clone().args(["--help"])),
        (2, launch.clone().args(["--retry-min", "5"])),
        (2, launch.clone().url(&url.replace("http:", "ftp:"))),
        (2, launch.clone().url(&url.replace("/?", "x/?"))),
        (2, launch.clone().url(&url.replace("http://", ""))),
        (2, launch.clone().env("DURATON_API_KEY", format!("{API_KEY}\n{API_KEY}"))),
        (2, launch.clone().args(["-X", &format!("sasl.pasword={SASL_PASSWORD}")])),
        (2, launch.clone().args(["-X", &format!("sasl.password:{SASL_PASSWORD}")])),
    ];
    for (code, launch) in cases {
        let mut connector = launch.start();
        connector.expect_exit(code);
        assert_discreet(&connector);
    }
}

#[test]
fn an_escaped_echo_of_the_record_is_hidden_unless_payloads_are_logged() {
    const ECHO: &str =
        r"Zo\u00eb, Zo&euml;, Zo%C3%AB of Smith \u0026 Sons, Smith &amp; Sons, Smith+%26+Sons";
    const HIDDEN: &str = "[payload], [payload], [payload] of [payload], [payload], [payload]";
    for (args, shown) in [(&[][..], HIDDEN), (&["--log-payloads"], ECHO)] {
        let scene = Scene::with([r#"{"name":"Zoë","firm":"Smith & Sons"}"#]);
        let poison = shared().topic(1);
        scene.duraton.answer(|_| Answer::status(422).body(ECHO));
        let log = scene.connector().poison_to(&poison).args(args).run_to_end().log();

        let reason = format!("HTTP 422: {shown}");
        assert_eq!(poison.read(0)[0].header_text("duraton.error"), Some(&*reason));
        assert_eq!([log.contains("Zo"), log.contains("Smith")], [shown == ECHO; 2]);
    }
}
