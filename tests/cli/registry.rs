//! The schema registry's settings: what is refused, what draws a warning, and what stays hidden.

use crate::process::{check_refusals, command, run};

const FORMAT: &str = "--value-format registry";
const LOGIN: &str = "DURATON_KAFKA_SCHEMA_REGISTRY_LOGIN";
const TOKEN: &str = "DURATON_KAFKA_SCHEMA_REGISTRY_TOKEN";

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
        ("", "", "http://sr.invalid", Some("has no effect")),
    ] {
        let line = format!("{variable} check --offline -G g -t t {format} --schema-registry {url}");
        let ran = run(&mut command(&line));
        assert!(ran.code == Some(0) && !(ran.stdout.clone() + &ran.stderr).contains("hush"));
        assert!(warning.map_or(ran.stderr.is_empty(), |w| ran.stderr.contains(w)), "{ran:#?}");
    }
}
