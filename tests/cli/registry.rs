//! The schema registry's settings: what is refused, what draws a warning, and what stays hidden.

use crate::process::{check_refusals, command, run};

const FORMAT: &str = "--value-format registry";
const LOGIN: &str = "DURATON_KAFKA_SCHEMA_REGISTRY_LOGIN";
const TOKEN: &str = "DURATON_KAFKA_SCHEMA_REGISTRY_TOKEN";
const OAUTH: &str = "DURATON_KAFKA_SCHEMA_REGISTRY_OAUTH_CLIENT_SECRET=hush \
    --schema-registry-oauth-client-id i --schema-registry-oauth-token-url";

#[test]
fn registry_settings_that_cannot_work_are_refused() {
    let url = format!("{FORMAT} --schema-registry http://sr.invalid");
    check_refusals(&[
        (FORMAT, &["duraton.valueFormat", "set duraton.schemaRegistry.url (--schema-registry)"]),
        ("--key-format registry", &["duraton.keyFormat", "--schema-registry"]),
        (&format!("{FORMAT} --schema-registry sr.invalid:8081"), &["http:// or https://"]),
        (&format!("{url},http://other.invalid"), &["one URL"]),
        (&format!("{LOGIN}=hush {url}"), &["a hidden value", "USER:PASSWORD"]),
        (&format!("{LOGIN}=a:b {TOKEN}=c {url}"), &[LOGIN, TOKEN, "only one"]),
        (&format!("{url} --schema-registry-token hush"), &["a hidden value", TOKEN]),
        (&format!("{url} --schema-registry-token-file /no/such"), &["/no/such", "can't be read"]),
        (&format!("{url} --schema-registry-ca-file /no/such"), &["schemaRegistry.caFile"]),
        (&format!("{url} --schema-registry-header hush"), &["a hidden value", "'Name: value'"]),
        (
            &format!("{TOKEN}=c {url} --schema-registry-oauth-scope s"),
            &["schemaRegistry.oauth.clientId"],
        ),
        (
            &format!("{TOKEN}=c DURATON_KAFKA_SCHEMA_REGISTRY_HEADER=Authorization:hush {url}"),
            &["only one"],
        ),
        (
            &format!("{OAUTH} http://localhost {url} --schema-registry-header Authorization:hush"),
            &["only one"],
        ),
        (
            &format!("{OAUTH} http://localhost {url} --schema-registry-oauth-param hush"),
            &["a hidden value", "NAME=VALUE"],
        ),
        (
            &format!(
                "{OAUTH} http://localhost {url} --schema-registry-oauth-param client_secret=hush"
            ),
            &["already give client_secret"],
        ),
    ]);
}

#[test]
fn doubtful_registry_settings_draw_a_warning_and_no_secret_shows() {
    let bearer = format!("{TOKEN}=hush");
    for (variable, format, url, warning) in [
        ("", FORMAT, "http://me:hush@sr.invalid", Some("clear text")),
        (&*bearer, FORMAT, "http://sr.invalid", Some("clear text")),
        (&bearer, FORMAT, "https://sr.invalid?key=hush", None),
        (&bearer, FORMAT, "http://localhost:1", None),
        ("", FORMAT, "http://sr.invalid", None),
        ("", "--key-format auto", "http://sr.invalid", None),
        (
            "",
            "--key-format auto --schema-registry-header A:hush",
            "http://sr.invalid",
            Some("clear text"),
        ),
        ("", "--key-format auto --schema-registry-header A:hush", "", Some("has no effect")),
        (
            &format!("{OAUTH} http://t.invalid"),
            FORMAT,
            "https://sr.invalid",
            Some("clear text to http://t.invalid"),
        ),
        (
            &format!("{OAUTH} https://t.invalid --schema-registry-oauth-param a=hush"),
            FORMAT,
            "https://sr.invalid",
            None,
        ),
        ("", "", "http://sr.invalid", Some("has no effect")),
    ] {
        let flag = if url.is_empty() { "" } else { "--schema-registry" };
        let line = format!("{variable} check --offline -G g -t t {format} {flag} {url}");
        let ran = run(&mut command(&line));
        assert!(ran.code == Some(0) && !(ran.stdout.clone() + &ran.stderr).contains("hush"));
        assert!(warning.map_or(ran.stderr.is_empty(), |w| ran.stderr.contains(w)), "{ran:#?}");
    }
}
