//! OAuth2 client credentials for Duraton, against a stand-in token server.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::NamedTempFile;

use crate::access::{assert_all_delivered, feed_until};
use crate::support::{Answer, Authority, Duraton, Launch, Request, Scene};

const SECRET: &str = "Hj3+Rw8 Yc/5Nb";
const ENCODED: &str = "Hj3%2BRw8+Yc%2F5Nb";
const TOKEN: &str = "Tq9Vz4Mx7Ge2";

struct Issuer {
    server: Duraton,
    secret: NamedTempFile,
}

impl Issuer {
    fn on(server: Duraton) -> Self {
        let secret = NamedTempFile::new().unwrap();
        fs::write(&secret, format!("{SECRET}\n")).unwrap();
        Self { server, secret }
    }

    fn lasting(seconds: u32) -> Self {
        let issuer = Self::on(Duraton::start());
        issuer.grant(seconds, |asked| has_login(asked, ENCODED));
        issuer
    }

    /// Tokens are numbered from 0.
    fn grant(&self, seconds: u32, admits: fn(&Request) -> bool) {
        let issued = AtomicUsize::new(self.server.accepted().len());
        self.server.answer(move |asked| {
            if !admits(asked) {
                return Answer::status(401).body(r#"{"error":"invalid_client"}"#);
            }
            let number = issued.fetch_add(1, Ordering::SeqCst);
            Answer::status(200)
                .body(format!(r#"{{"access_token":"{TOKEN}-{number}","expires_in":{seconds}}}"#))
        });
    }

    fn connector(&self, scene: &Scene) -> Launch {
        (scene.connector().args(["--oauth-client-id", "shop:1", "--stall-warning", "100ms"]))
            .args(["--oauth-token-url", &format!("{}/token/", self.server.url())])
            .args([Path::new("--oauth-client-secret-file"), self.secret.path()])
    }
}

fn has_login(asked: &Request, secret: &str) -> bool {
    let login = BASE64_STANDARD.encode(format!("shop%3A1:{secret}"));
    asked.header("authorization") == Some(&format!("Basic {login}"))
}

fn token_number(sent: &Request) -> usize {
    let token = sent.header("authorization").unwrap();
    token.strip_prefix(&format!("Bearer {TOKEN}-")).unwrap().parse().unwrap()
}

#[test]
fn all_partitions_share_one_token_and_one_renewal_after_a_denial() {
    for status in [401, 403] {
        let (scene, issuer) = (Scene::new(8), Issuer::lasting(3600));
        (0..8).for_each(|partition| scene.topic.produce_to(partition, ["1"]));
        scene.duraton.answer(move |sent| match token_number(sent) {
            0 => Answer::status(status),
            _ => Answer::accept(),
        });
        let launch = issuer.connector(&scene).args(["--oauth-scope", "events:write a"]);
        launch.args(["--poison-statuses", "403"]).run_to_end();
        assert_eq!(scene.duraton.accepted().len(), 8);
        let asked = issuer.server.requests();
        assert_eq!(asked.len(), 2);
        assert_eq!((&*asked[0].method, &*asked[0].path), ("POST", "/token/"));
        assert_eq!(asked[0].body, "grant_type=client_credentials&scope=events%3Awrite+a");
    }
}

#[test]
fn the_audience_and_the_parameters_are_sent_and_an_echo_of_one_is_hidden() {
    let (scene, issuer) = (Scene::abc(), Issuer::on(Duraton::start()));
    issuer.server.answer(|asked| Answer::status(400).body(asked.body.clone()));
    let mut connector = (issuer.connector(&scene).args(["--oauth-audience", "https://d/", "-e"]))
        .args(["--oauth-param", "resource=hush-a=b", "--oauth-param", "resource=hush&c"])
        .start();
    connector.wait_log(&["HTTP 400", "audience="]);
    issuer.grant(3600, |asked| has_login(asked, ENCODED));
    connector.expect_exit(0);
    assert_eq!(
        issuer.server.requests()[0].body,
        "grant_type=client_credentials&audience=https%3A%2F%2Fd%2F&resource=hush-a%3Db&resource=hush%26c"
    );
    assert!(!connector.log().contains("hush"), "{}", connector.log());
}

#[test]
fn a_server_behind_a_private_ca_that_refuses_basic_gets_the_secret_in_the_body() {
    let (scene, authority) = (Scene::abc(), Authority::new());
    let issuer = Issuer::on(Duraton::start_tls(authority.server("127.0.0.1")));
    issuer.grant(3600, |asked| {
        asked.header("authorization").is_none()
            && asked.body.ends_with(&format!("&client_id=shop%3A1&client_secret={ENCODED}"))
    });
    issuer.connector(&scene).args([Path::new("--ca-file"), &authority.file()]).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn tokens_are_renewed_unasked_and_a_new_secret_is_used_once_it_works() {
    let (scene, issuer) = (Scene::abc(), Issuer::lasting(1));
    let connector = issuer.connector(&scene).start();
    issuer.server.wait_accepted(2);

    fs::write(&issuer.secret, "second").unwrap();
    connector.wait_log(&["refuses the new OAuth client secret"]);
    let issued = issuer.server.accepted().len();
    feed_until(&scene, |sent| token_number(sent) >= issued);

    issuer.grant(1, |asked| has_login(asked, "second"));
    issuer.server.wait_matching(1, |asked| asked.accepted() && has_login(asked, "second"));
    assert_all_delivered(&scene);
    assert_eq!(connector.lines(&["refuses the new OAuth client secret"]).len(), 1);
}

#[test]
fn a_token_server_in_trouble_is_a_stall_that_names_it_and_shows_no_secret() {
    let troubles = [
        Answer::status(400).body(format!("no client has {SECRET} or {ENCODED}")),
        Answer::status(200).body(format!(r#"{{"token":"{TOKEN}"}}"#)),
        Answer::Close,
    ];
    for trouble in troubles {
        let (scene, issuer) = (Scene::abc(), Issuer::on(Duraton::start()));
        issuer.server.answer(move |_| trouble.clone());
        let connector = issuer.connector(&scene).env("RUST_LOG", "trace").start();
        connector.wait_log(&["stalled", "offset=0", "token server"]);
        assert_eq!((scene.duraton.count(), scene.committed().unwrap_or(0)), (0, 0));

        issuer.grant(3600, |_| true);
        assert_all_delivered(&scene);
        for piece in ["Hj3+Rw", "Hj3%2B", TOKEN] {
            assert_eq!(connector.lines(&[piece]), [""; 0]);
        }
    }
}

#[test]
fn a_valid_token_outlasts_an_outage_of_its_server() {
    let (scene, issuer) = (Scene::abc(), Issuer::lasting(3600));
    let connector = issuer.connector(&scene).start();
    scene.wait_committed(3);
    issuer.server.answer(|_| Answer::status(503));
    scene.duraton.answer_first(|_| Answer::status(401));
    scene.topic.produce(["1"; 20]);
    connector.wait_log(&["token server", "503", "stays in use"]);
    assert_all_delivered(&scene);
}

#[test]
fn endless_denials_do_not_hammer_the_token_server_or_show_the_token() {
    let (scene, issuer) = (Scene::abc(), Issuer::lasting(3600));
    scene.duraton.answer(|sent| Answer::status(401).body(sent.header("authorization").unwrap()));
    let connector = issuer.connector(&scene).start();
    let asked = issuer.server.wait_requests(4);
    assert!(asked[3].time - asked[2].time >= Duration::from_secs(1));
    connector.wait_log(&["Bearer [hidden]", "--oauth-scope"]);
    assert_eq!(connector.lines(&[TOKEN]), [""; 0]);
}

#[test]
fn a_stop_does_not_wait_for_a_token_server_that_hangs() {
    let (scene, issuer) = (Scene::abc(), Issuer::on(Duraton::start()));
    issuer.server.answer(|_| Answer::Hang);
    let launch = issuer.connector(&scene);
    let mut connector =
        launch.args(["--request-timeout", "1h", "--shutdown-timeout", "2s"]).start();
    issuer.server.wait_requests(1);
    connector.stop();
    assert_eq!(scene.duraton.count(), 0);
}
