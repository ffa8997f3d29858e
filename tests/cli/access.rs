//! The settings for certificates, headers and OAuth: what is refused, and what draws a warning.

use std::fs;

use crate::process::{check_refusals, command, run};

#[test]
fn unusable_tls_files_are_refused_with_a_remedy() {
    let dir = tempfile::tempdir().unwrap();
    let [one, two] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["c".into()]).unwrap());
    let (certificate, key) = (one.cert.pem(), one.signing_key.serialize_pem());
    let block = |label| format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n").into();
    let files: [(_, Vec<u8>); 9] = [
        ("half", certificate[..200].into()),
        ("cert", certificate.into()),
        ("key", key.into()),
        ("other", two.signing_key.serialize_pem().into()),
        ("der", one.cert.der().to_vec()),
        ("locked", block("ENCRYPTED PRIVATE KEY")),
        ("junk-key", block("PRIVATE KEY")),
        ("junk-cert", block("CERTIFICATE")),
        ("empty", vec![]),
    ];
    files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    let cases: &[(&str, &[&str])] = &[
        ("--ca-file missing", &["duraton.tls.caFile", "can't be read"]),
        ("--ca-file empty", &["is empty"]),
        ("--ca-file key", &["no BEGIN CERTIFICATE"]),
        ("--ca-file half", &["cut short"]),
        ("--ca-file der", &["to PEM"]),
        ("--ca-file junk-cert", &["certificate 1", "unusable"]),
        ("--cert-file cert", &["--key-file"]),
        ("--key-file key", &["--cert-file"]),
        ("--cert-file cert --key-file cert", &["no BEGIN PRIVATE KEY"]),
        ("--cert-file cert --key-file other", &["does not match"]),
        ("--cert-file cert --key-file locked", &["encrypted", "openssl pkey"]),
        ("--cert-file cert --key-file junk-key", &["key in junk-key is unusable"]),
        ("--cert-file junk-cert --key-file key", &["certificate in junk-cert is unusable"]),
    ];
    for (line, words) in cases {
        run(command(&format!("{line} -G g -t t")).current_dir(&dir)).refused(words);
    }
}

const OAUTH: &str = "DURATON_KAFKA_OAUTH_CLIENT_SECRET=s --oauth-client-id i --oauth-token-url";

#[test]
fn headers_and_oauth_settings_that_cannot_work_are_refused() {
    check_refusals(&[
        ("--http-header Content-Length:5", &["duraton.httpHeaders", "content-length", "break"]),
        ("--http-header token", &["hidden", "Name: value"]),
        ("--http-header A:", &["in a,", "empty"]),
        ("--http-header A:1\r\nB:2", &["one line"]),
        ("--http-header A:1 --http-header a:2", &["twice"]),
        ("DURATON_KAFKA_HTTP_HEADER=A:1\nB:", &["in b,", "empty"]),
        ("DURATON_API_KEY=k --http-header authorization:x", &["Authorization", "DURATON_API_KEY"]),
        (&format!("DURATON_API_KEY=k {OAUTH} http://localhost"), &["Authorization"]),
        (&format!("{OAUTH} http://u:p@localhost"), &["hidden", "login"]),
        (
            "--oauth-scope s",
            &["--oauth-token-url", "--oauth-client-id", "--oauth-client-secret-file"],
        ),
        (
            &format!("{OAUTH} http://localhost --oauth-client-secret s"),
            &["DURATON_KAFKA_OAUTH_CLIENT_SECRET", "command line"],
        ),
    ]);
}

#[test]
fn a_secret_in_clear_text_draws_a_warning_unless_it_stays_on_this_machine() {
    let cases = [
        ("DURATON_API_KEY=k --url http://d.test".into(), Some("the API key")),
        ("--http-header A:1 --url http://192.0.2.1".into(), Some("the extra headers")),
        ("--url http://u:p@d.test".into(), Some("the URL's login")),
        (format!("{OAUTH} https://t.test --url http://d.test"), Some("the OAuth token")),
        (format!("{OAUTH} http://t.test --url https://d.test"), Some("the OAuth client secret")),
        ("--url http://d.test".into(), None),
        ("DURATON_API_KEY=k --url https://d.test".into(), None),
        (format!("{OAUTH} http://[::1]:1 --url http://localhost:1"), None),
    ];
    for (line, exposed) in cases {
        // With no group the start is refused, so no connection is made.
        let ran = run(&mut command(&format!("{line} -t t")));
        ran.refused(&["--group"]);
        let warning = ran.stderr.lines().find(|line| line.contains("in clear text"));
        assert_eq!(warning.is_some(), exposed.is_some(), "{ran:#?}");
        assert!(warning.unwrap_or_default().contains(exposed.unwrap_or_default()), "{ran:#?}");
    }
}

#[test]
fn a_key_file_flag_beats_the_config_files_key_and_headers_may_be_a_map() {
    let dir = tempfile::tempdir().unwrap();
    let (yaml, key) = (dir.path().join("c.yaml"), dir.path().join("key"));
    fs::write(&yaml, "duraton:\n  apiKey: weak\n  httpHeaders:\n    X-Gate: ${file:key}\n")
        .unwrap();
    fs::write(&key, "one").unwrap();
    let line = format!("-G g -t t -c {} --api-key-file {}", yaml.display(), key.display());
    let destination = crate::resolved::config(&line).routes[0].clone().destination;
    fs::write(&key, "two").unwrap();
    let [(name, value)] = &destination.headers[..] else { panic!("{destination:#?}") };
    assert_eq!((name.as_str(), value.read().unwrap().expose()), ("x-gate", "two"));
    assert_eq!(destination.api_key.unwrap().read().unwrap().expose(), "two");
}
