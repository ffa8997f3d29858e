//! The Kafka login as a whole: what is gathered for OAuth, refused, and warned of.

use crate::process::{check_refusals, command, run};
use crate::resolved::config;

const BEARER: &str = "-X security.protocol=sasl_ssl -X sasl.mechanism=OAUTHBEARER";
const OIDC: &str = "-X sasl.oauthbearer.method=OIDC -X sasl.oauthbearer.client.id=me \
    -X sasl.oauthbearer.client.credentials.client.secret=hush \
    -X sasl.oauthbearer.token.endpoint.url=http://127.0.0.1:1/token";

#[test]
fn client_credentials_are_gathered_and_kept_from_librdkafka() {
    let cluster = config(&format!(
        "-G g -t t {BEARER} {OIDC} -X sasl.oauthbearer.scope=kafka \
         -X sasl.oauthbearer.extensions=logicalCluster=lkc-1,pool=a=b -X https.ca.location=Cargo.toml"
    ))
    .cluster;
    for map in [&cluster.consumer, &cluster.producer] {
        assert_eq!(Vec::from_iter(map.keys()), ["sasl.mechanisms", "security.protocol"]);
    }
    let oauth = cluster.oauth.unwrap();
    let client = oauth.client;
    assert_eq!(client.token_url.address, "http://127.0.0.1:1/token");
    assert_eq!(
        (client.client_id.read().unwrap().expose(), client.scope.as_deref()),
        ("me", Some("kafka"))
    );
    assert_eq!(client.client_secret.read().unwrap().expose(), "hush");
    let extensions = [("logicalCluster", "lkc-1"), ("pool", "a=b")];
    assert_eq!(oauth.extensions, extensions.map(|(k, v)| (k.to_owned(), v.to_owned())));
    assert_eq!(oauth.ca_file, Some("Cargo.toml".into()));
}

#[test]
fn a_login_that_cannot_work_is_refused_with_a_remedy() {
    let sasl = "-X security.protocol=sasl_ssl";
    let whole = |extra: &str| format!("{BEARER} {OIDC} -X {extra}");
    check_refusals(&[
        (sasl, &["Kerberos", "set sasl.mechanism"]),
        (&format!("{sasl} -X sasl.mechanism=GSSAPI"), &["no Kerberos", "SCRAM-SHA-512"]),
        (&format!("{sasl} -X sasl.mechanism=plain"), &["capitals"]),
        (&format!("{sasl} -X sasl.mechanism=PLAIN -X sasl.username=u"), &["needs sasl.password"]),
        (BEARER, &["no way to get a token", "method=oidc", "token.endpoint.url"]),
        (&whole("sasl.oauthbearer.client.id="), &["set sasl.oauthbearer.client.id"]),
        (&whole("producer.sasl.oauthbearer.scope=a"), &["drop the prefix"]),
        (&whole("sasl.oauthbearer.assertion.file=a"), &["only with client credentials"]),
        (&whole("sasl.oauthbearer.metadata.authentication.type=azure_imds"), &["only with client"]),
        (&whole("sasl.oauthbearer.extensions=auth=x"), &["NAME=VALUE"]),
        (&whole("sasl.oauthbearer.token.endpoint.url=file:///t"), &["https://"]),
        (&whole("https.ca.location=absent.pem"), &["absent.pem can't be read"]),
        (&whole("enable.sasl.oauthbearer.unsecure.jwt=true"), &["drop one"]),
    ]);
}

#[test]
fn a_secret_in_clear_text_or_an_unused_setting_is_warned_of_once() {
    let login = "-X security.protocol=sasl_plaintext -X sasl.username=u -X sasl.password=p";
    let plain = format!("{login} -X sasl.mechanism=PLAIN");
    let bearer = format!("{BEARER} {OIDC}");
    for (flags, warning) in [
        (format!("{plain} -b k.invalid"), Some("password would cross the network to k.invalid")),
        (format!("{plain} -b localhost,127.0.0.2:1,[::1]:1"), None),
        (format!("{plain} -b k.invalid -X security.protocol=sasl_ssl"), None),
        (format!("{login} -b k.invalid -X sasl.mechanism=SCRAM-SHA-256"), None),
        (format!("{bearer} -b k.invalid -X security.protocol=sasl_plaintext"), Some("token would")),
        (
            format!("{bearer} -X sasl.oauthbearer.token.endpoint.url=http://i.invalid"),
            Some("client secret would"),
        ),
        ("-X sasl.username=u".into(), Some("leaves sasl.username unused")),
        (format!("{plain} -X ssl.ca.location=a"), Some("leaves ssl.ca.location unused")),
    ] {
        // With no topic the start is refused, so nothing is ever dialled.
        let ran = run(&mut command(&format!("-G g {flags}")));
        ran.refused(&["nothing to read"]);
        let warnings: Vec<_> = ran.stderr.lines().filter(|l| l.starts_with("warning")).collect();
        assert_eq!(warnings.len(), warning.iter().len(), "{ran:#?}");
        assert!(warning.is_none_or(|words| warnings[0].contains(words)), "{ran:#?}");
    }
}
