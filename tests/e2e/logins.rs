//! Each way of logging in to Kafka, for the consumer and the poison producer alike.

mod aws;
#[cfg_attr(not(feature = "kerberos"), expect(dead_code, reason = "only IAM is tested"))]
mod broker;
mod iam;
#[cfg_attr(not(feature = "kerberos"), expect(dead_code, reason = "only IAM is tested"))]
mod kdc;
#[cfg(feature = "kerberos")]
mod kerberos;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::support::Listener::{self, MutualTls, SaslTls, Tls};
use crate::support::{
    Authority, Connector, Launch, PLAIN_LOGIN, TOKEN_LIFETIME, TOKEN_SCOPE, TokenServer, Trial,
    side_by_side, strict,
};

const PASSWORD: &str = "Gx7VbQ3nZk9WmT2cYr6P";

/// A name, the listener, and properties in which `USER`, `DIR` and the like are filled in.
type Case = (&'static str, Listener, &'static str);

const NATIVE: [Case; 7] = [
    ("TLS", Tls, "security.protocol=ssl\nssl.ca.location=DIR/ca.pem"),
    (
        "mTLS",
        MutualTls,
        "security.protocol=ssl\nssl.ca.location=DIR/ca.pem
         ssl.certificate.location=DIR/client.crt\nssl.key.location=DIR/client.key",
    ),
    (
        "PKCS12",
        MutualTls,
        "security.protocol=ssl\nssl.ca.location=DIR/ca.pem
         ssl.keystore.location=DIR/client.p12\nssl.keystore.password=PASSWORD",
    ),
    (
        "PLAIN",
        SaslTls,
        "security.protocol=sasl_ssl\nssl.ca.location=DIR/ca.pem\nsasl.mechanisms=PLAIN
         sasl.username=USER\nsasl.password=PASSWORD",
    ),
    (
        "SCRAM-SHA-256",
        SaslTls,
        "security.protocol=sasl_ssl\nssl.ca.location=DIR/ca.pem\nsasl.mechanism=SCRAM-SHA-256
         sasl.username=USER\nsasl.password=PASSWORD",
    ),
    (
        "SCRAM-SHA-512",
        SaslTls,
        "security.protocol=sasl_ssl\nssl.ca.location=DIR/ca.pem\nsasl.mechanism=SCRAM-SHA-512
         sasl.username=USER\nsasl.password=PASSWORD",
    ),
    OAUTH,
];

const OAUTH: Case = (
    "OAUTHBEARER",
    SaslTls,
    "security.protocol=sasl_ssl\nssl.ca.location=DIR/ca.pem\nsasl.mechanism=OAUTHBEARER
     sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url=TOKENS
     sasl.oauthbearer.client.id=USER\nsasl.oauthbearer.client.secret=PASSWORD
     sasl.oauthbearer.scope=SCOPE\nsasl.oauthbearer.extensions=logicalCluster=one,pool=two",
);

const JAVA: [Case; 5] = [
    (
        "PLAIN",
        SaslTls,
        r#"security.protocol=SASL_SSL
           ssl.truststore.type=PEM
           ssl.truststore.location=DIR/ca.pem
           sasl.mechanism=PLAIN
           sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username='USER' password='PASSWORD';"#,
    ),
    (
        "SCRAM",
        SaslTls,
        r#"# As Kafka's manual lays it out.
           security.protocol = SASL_SSL
           ssl.truststore.type = PEM
           ssl.truststore.location = DIR/ca.pem
           sasl.mechanism = SCRAM-SHA-512
           sasl.jaas.config = org.apache.kafka.common.security.scram.ScramLoginModule required \
               username="USER" \
               password="PASSWORD";"#,
    ),
    (
        "PEM keystore",
        MutualTls,
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=DIR/ca.pem
         ssl.keystore.type=PEM\nssl.keystore.location=DIR/client.pem",
    ),
    (
        "PEM in the file",
        MutualTls,
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=DIR/ca.pem
         ssl.keystore.type=PEM\nssl.keystore.key=KEY\nssl.keystore.certificate.chain=CHAIN",
    ),
    (
        "PKCS12 keystore",
        MutualTls,
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=DIR/ca.pem
         ssl.keystore.type=PKCS12\nssl.keystore.location=DIR/client.p12
         ssl.keystore.password=PASSWORD\nssl.key.password=PASSWORD",
    ),
];

/// A user with every kind of credential, whom alone the trial's topics and group admit.
struct Login {
    trial: Trial,
    tokens: TokenServer,
    listener: Listener,
    properties: String,
    secrets: Vec<String>,
}

impl Login {
    fn new((name, listener, template): Case) -> Self {
        let trial = Trial::new();
        let (user, password) = if name == "PLAIN" { PLAIN_LOGIN } else { (&*trial.user, PASSWORD) };
        strict().add_rules(user, &trial.rules());
        strict().set_password(&trial.user, password);
        let key = trial.write_identity("client", user);
        trial.write_pkcs12("client", password);
        let tokens = TokenServer::start(user, password);
        let chain = std::fs::read_to_string(trial.path("client.crt")).unwrap();
        let inline = |pem: &str| format!("={}", pem.trim().replace('\n', " \\\n"));
        let properties = template
            .replace("USER", user)
            .replace("PASSWORD", password)
            .replace("SCOPE", TOKEN_SCOPE)
            .replace("TOKENS", &tokens.url())
            .replace("DIR/", &trial.path(""))
            .replace("=CHAIN", &inline(&chain))
            .replace("=KEY", &inline(&key));
        let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
        // What comes before and after this part of the key is public.
        let private = key.lines().skip(1).collect::<String>()[48..90].into();
        let secrets = vec![password.into(), basic, private];
        Self { trial, tokens, listener, properties, secrets }
    }

    fn by_flags(&self) -> Launch {
        let flags = self.properties.lines().flat_map(|line| ["-X", line.trim()]);
        self.trial.launch(self.listener).args(flags)
    }

    fn by_file(&self) -> Launch {
        let file = self.trial.write("client.properties", &self.properties);
        self.trial.launch(self.listener).args(["-F", &file])
    }

    /// Delivers, copies and commits with every log turned on, and none shows a secret.
    fn check(&self, launch: Launch) {
        let mut connector = launch.env("RUST_LOG", "trace").args(["-X", "debug=all"]).start();
        self.trial.expect_flow();
        connector.stop();
        self.trial.expect_each_once();
        self.expect_discretion(&connector);
    }

    /// Looks for pieces, since a dump of the wire breaks a secret across lines.
    fn expect_discretion(&self, connector: &Connector) {
        let output = connector.stdout() + &connector.log();
        for secret in self.secrets.iter().chain(&self.tokens.issued()) {
            for piece in (8..=secret.len()).map(|end| &secret[end - 8..end]) {
                let line = || output.lines().find(|line| line.contains(piece));
                assert!(!output.contains(piece), "a piece of {secret} is in {:?}", line());
            }
        }
    }

    fn wait_token_trouble(&self, connector: &Connector) {
        self.trial.feed_until("the log to name the token server", || {
            !connector.lines(&["warn", "token server", "503"]).is_empty()
        });
    }
}

#[test]
fn each_login_works_from_flags_and_shows_no_secret() {
    side_by_side(NATIVE, |case| {
        let login = Login::new(case);
        login.check(login.by_flags());
    });
}

#[test]
fn each_login_works_from_a_kcat_file_and_shows_no_secret() {
    side_by_side(NATIVE, |case| {
        let login = Login::new(case);
        login.check(login.by_file());
    });
}

#[test]
fn each_login_works_from_a_java_file_and_shows_no_secret() {
    side_by_side(JAVA, |case| {
        let login = Login::new(case);
        login.check(login.by_file());
    });
}

#[test]
fn delivery_outlives_several_tokens() {
    let login = Login::new(OAUTH);
    let mut connector = login.by_flags().start();
    login.trial.expect_flow();
    login.trial.feed_past(3 * TOKEN_LIFETIME);
    login.trial.expect_flow();
    connector.stop();

    login.trial.expect_each_once();
    assert!(login.tokens.issued().len() >= 3);
    assert_eq!(connector.lines(&["authentication"]), [""; 0], "a token was renewed too late");
}

#[test]
fn an_outage_of_the_token_server_is_named_and_ridden_out() {
    side_by_side(["at the start", "in mid-run"], |when| {
        let login = Login::new(OAUTH);
        if when == "at the start" {
            login.tokens.fail();
        }
        let mut connector = login.by_flags().start();
        if when == "in mid-run" {
            login.trial.expect_flow();
            login.tokens.fail();
            login.trial.feed_past(2 * TOKEN_LIFETIME);
        }
        login.wait_token_trouble(&connector);
        login.trial.feed();
        assert!(login.trial.committed() < Some(login.trial.topic.end(0)));

        login.tokens.accept(PASSWORD);
        login.trial.expect_flow();
        connector.stop();
        login.trial.expect_each_once();
        login.expect_discretion(&connector);
    });
}

#[test]
fn a_failed_handshake_is_named_with_the_setting_to_check() {
    let cases = [
        (Tls, true, ["certificate verify failed", "ssl.ca.location"]),
        (MutualTls, false, ["client certificate", "ssl."]),
    ];
    side_by_side(cases, |(listener, wrong_ca, words)| {
        let (trial, stranger) = (Trial::new(), Authority::new());
        trial.feed();
        let ca = if wrong_ca { stranger.file() } else { trial.path("ca.pem").into() };
        let launch = trial.launch(listener).args(["-X", "security.protocol=ssl"]);
        let mut connector = launch.env("DURATON_KAFKA_X_SSL_CA_LOCATION", ca).start();
        connector.wait_log(&words);
        connector.stop();
        assert_eq!(trial.duraton.count(), 0);
    });
}
