//! Getting in to the registry: logins, their rotation, TLS, and what `check` makes of them.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use super::stand_in::{Registry, error, framed, reading};
use crate::check::{check, healthy};
use crate::support::*;

const LOGIN: &str = "reader:hush/p@ss:word";
const TOKEN: &str = "hush-t0ken-value";

fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

fn write(dir: &TempDir, name: &str, text: &str) -> String {
    let path = dir.path().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}

#[track_caller]
fn expect_no_secret(connector: &Connector) {
    let log = connector.log();
    assert!(!log.contains("hush") && !log.contains(&BASE64_STANDARD.encode("reader:hush/")));
}

#[test]
fn each_way_to_log_in_works_and_the_strongest_layer_wins() {
    let (registry, dir) = (Registry::start(), TempDir::new().unwrap());
    let scene = Scene::with([framed(registry.add("a", json!("int"), &[]))]);
    let url = registry.http.url();
    let with_login = url.replace("//", "//reader:hush%2Fp%40ss:word@") + "/";
    let properties = format!(
        "schema.registry.url={url},{url}/second\nbasic.auth.credentials.source=USER_INFO\n\
         basic.auth.user.info={LOGIN}\n"
    );
    let properties = write(&dir, "client.properties", &properties);
    let stale = write(&dir, "stale.properties", "basic.auth.user.info=reader:hush-old\n");
    let (login_file, token_file) = (write(&dir, "login", LOGIN), write(&dir, "token", TOKEN));

    let assigned = ["--assign", &scene.topic.name, "--value-format", "registry", "-vv"];
    let bare = scene.bare_connector().args(assigned);
    let launch = || bare.clone().args(["--schema-registry", &url]);
    let bearer = format!("Bearer {TOKEN}");
    let cases = [
        (bare.clone().args(["--schema-registry", &with_login, "-F", &stale]), basic(LOGIN)),
        (launch().env("DURATON_KAFKA_SCHEMA_REGISTRY_LOGIN", LOGIN), basic(LOGIN)),
        (launch().args(["--schema-registry-login-file", &login_file]), basic(LOGIN)),
        (bare.clone().args(["-F", &properties]), basic(LOGIN)),
        (launch().env("DURATON_KAFKA_SCHEMA_REGISTRY_TOKEN", TOKEN), bearer.clone()),
        (launch().args(["--schema-registry-token-file", &token_file, "-F", &properties]), bearer),
    ];
    for (done, (launch, authorization)) in cases.into_iter().enumerate() {
        registry.admit(authorization);
        let connector = launch.env("DURATON_API_KEY", "for-duraton").run_to_end();
        expect_no_secret(&connector);
        assert_eq!(connector.lines(&["from -F", "ignored"]), [""; 0]);
        let sent = &scene.duraton.requests()[done];
        assert_eq!(sent.header("authorization"), Some("Bearer for-duraton"));
    }
}

#[test]
fn a_refused_login_is_a_stall_that_a_new_file_ends() {
    let (registry, dir) = (Registry::start(), TempDir::new().unwrap());
    let id = registry.add("a", json!("int"), &[]);
    let old = "reader:hush/old";
    for (flag, key, new, authorization) in [
        ("--schema-registry-login-file", "", LOGIN, basic(LOGIN)),
        ("--schema-registry-token-file", "", TOKEN, format!("Bearer {TOKEN}")),
        ("-F", "schema.registry.basic.auth.user.info=", LOGIN, basic(LOGIN)),
    ] {
        registry.admit(authorization);
        let scene = Scene::with([framed(id)]);
        let file = write(&dir, "secret", &format!("{key}{old}"));
        let mut connector = registry.connector(&scene).args([flag, &file, "-e", "-v"]).start();
        connector.wait_log(&["HTTP 401", "Unauthorized", "login or token"]);
        write(&dir, "secret", &format!("{key}{new}\n"));
        connector.expect_exit(0);
        assert_eq!(scene.duraton.offsets(), [0]);
        expect_no_secret(&connector);
    }
}

#[test]
fn an_identity_pool_is_reached_by_flags_or_by_a_client_file() {
    let (registry, dir) = (Registry::start(), TempDir::new().unwrap());
    let scene = Scene::with([framed(registry.add("a", json!("int"), &[]))]);
    let tokens = TokenServer::start("reader", "hush-secret");
    let (url, token_url) = (registry.http.url(), tokens.url());
    let properties = format!(
        "schema.registry.url={url}\nbearer.auth.credentials.source=OAUTHBEARER\n\
         bearer.auth.issuer.endpoint.url={token_url}\nbearer.auth.client.id=reader\n\
         bearer.auth.client.secret=hush-secret\nbearer.auth.scope=schemas\n\
         bearer.auth.logical.cluster=lsrc-1\nschema.registry.bearer.auth.identity.pool.id=hush-pool\n"
    );
    let assigned = ["--assign", &scene.topic.name, "--value-format", "auto", "-vv"];
    let bare = scene.bare_connector().args(assigned);
    let by_file = bare.clone().args(["-F", &write(&dir, "client.properties", &properties)]);
    let by_flags = (bare.args(["--schema-registry", &url]))
        .args(["--schema-registry-oauth-token-url", &token_url])
        .args(["--schema-registry-oauth-client-id", "reader"])
        .env("DURATON_KAFKA_SCHEMA_REGISTRY_OAUTH_CLIENT_SECRET", "hush-secret")
        .args(["--schema-registry-header", "target-sr-cluster: lsrc-1"])
        .args(["--schema-registry-header", "Confluent-Identity-Pool-Id: hush-pool"]);
    for launch in [by_file, by_flags] {
        // The first token is turned away, by an answer that echoes the request.
        let first = std::sync::OnceLock::new();
        registry.intercept(move |request| {
            let sent = ["authorization", "target-sr-cluster", "confluent-identity-pool-id"];
            let sent = sent.map(|name| request.header(name).unwrap_or_default().to_owned());
            let is_first = *first.get_or_init(|| sent[0].clone()) == sent[0];
            (is_first || sent[1..] != ["lsrc-1", "hush-pool"]).then(|| error(401, &sent.join(" ")))
        });
        tokens.fail();
        let mut connector = launch.args(["--exit-at-end"]).start();
        connector.wait_log(&["did not give schema 1", "token server", "HTTP 503"]);
        tokens.accept("hush-secret");
        connector.expect_exit(0);
        expect_no_secret(&connector);
        assert_eq!(connector.lines(&["from -F", "ignored"]), [""; 0]);
        assert!(!connector.lines(&["HTTP 401"]).is_empty());
        assert!(tokens.issued().iter().all(|token| !connector.log().contains(token)));
        let shown = registry.http.requests().pop().unwrap();
        let token = shown.header("authorization").unwrap().strip_prefix("Bearer ").unwrap();
        assert!(tokens.issued().contains(&token.to_owned()));
    }
    let sent = scene.duraton.requests();
    let is_bare = |sent: &Request| {
        sent.header("authorization").or(sent.header("target-sr-cluster")).is_none()
    };
    assert!(sent.len() == 2 && sent.iter().all(is_bare));
}

#[test]
fn a_private_authority_is_trusted_only_when_named_for_the_registry() {
    let (authority, dir) = (Authority::new(), TempDir::new().unwrap());
    let registry =
        Registry::on(Duraton::start_tls(authority.mutual_server("127.0.0.1", &authority)));
    let scene = Scene::with([framed(registry.add("a", json!("int"), &[]))]);
    let ca = authority.file().display().to_string();
    let (certificate, key) = authority.issue("reader");
    let pair = write(&dir, "pair.pem", &(certificate.pem() + &key.serialize_pem()));
    let identity = ["--schema-registry-cert-file", &pair, "--schema-registry-key-file", &pair];
    let launch = registry.connector(&scene).args(identity);

    let other = Authority::new();
    let wary = launch.clone().args(["--ca-file", &ca]).env("SSL_CERT_FILE", other.file());
    let mut connector = wary.start();
    connector.wait_log(&["TLS failed", "--schema-registry-ca-file"]);
    connector.stop();
    assert_eq!((registry.http.count(), scene.duraton.count()), (0, 0));

    launch.args(["--schema-registry-ca-file", &ca]).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0]);
}

#[test]
fn check_probes_the_registry() {
    const PROBE: &str = "schema registry";
    let (registry, scene) = (Registry::start(), healthy(Scene::new(1)));
    let anonymous = || registry.connector(&scene);
    let known = || anonymous().env("DURATON_KAFKA_SCHEMA_REGISTRY_LOGIN", LOGIN);
    check(anonymous(), 0, &[(PROBE, "ok", &["no login"])]);
    let astray = reading(&scene, &format!("{}/api", registry.http.url()));
    check(astray, 1, &[(PROBE, "fail", &["404", "base of"])]);

    registry.add("a", json!("int"), &[]);
    registry.admit(basic(LOGIN));
    check(known(), 0, &[(PROBE, "ok", &["accepted"])]);
    check(anonymous(), 1, &[(PROBE, "fail", &["401", "DURATON_KAFKA_SCHEMA_REGISTRY_LOGIN"])]);
    registry.intercept(|_| Some(error(40301, "User is denied operation Read")));
    check(known(), 0, &[(PROBE, "warn", &["403", "may read"])]);
}
