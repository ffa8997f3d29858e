//! A second broker to share, with TLS, logins, access rules and short sessions for
//! `group.protocol=consumer`.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use super::access::{self, Acl};
use super::{Authority, Broker, BrokerSpec, KAFKA_4, Launch, Scene, Topic, free_port};

/// How long a login on [`Listener::SaslTls`] lasts before the broker wants it again.
pub const LOGIN_LIFETIME: Duration = Duration::from_secs(4);
/// The one user of the PLAIN mechanism, and its password.
pub const PLAIN_LOGIN: (&str, &str) = ("plain", "Zt4QmW8xKv2NcR7yHb5J");
/// The broker refuses a token that has expired or lacks this scope. It wants no signature.
pub const TOKEN_SCOPE: &str = "records";

#[derive(Clone, Copy, Debug)]
pub enum Listener {
    /// SCRAM-SHA-256, in clear text.
    Sasl,
    /// Asks for no certificate, and allows anything.
    Tls,
    /// The user is the common name in the client's certificate.
    MutualTls,
    /// PLAIN, both kinds of SCRAM, and OAUTHBEARER.
    SaslTls,
}

pub struct Strict {
    /// Its plain listener needs no login, and may do anything.
    pub broker: Broker,
    /// The authority behind the broker's certificate, in PEM.
    pub ca: String,
    authority: Authority,
    addresses: [String; 4],
}

/// Its one SCRAM user at first is `reader`, whose password is `right`.
pub fn strict() -> &'static Strict {
    static STRICT: LazyLock<Strict> = LazyLock::new(Strict::start);
    &STRICT
}

impl Strict {
    fn start() -> Self {
        let authority = Authority::new();
        let ca = fs::read_to_string(authority.file()).unwrap();
        // A static is never dropped, so nothing else would remove it.
        fs::remove_dir_all(authority.file().parent().unwrap()).unwrap();
        let (certificate, key) = authority.issue("127.0.0.1");
        let one_line = |pem: &str| pem.replace('\n', "\\n");

        let spec = BrokerSpec::new(KAFKA_4);
        let addresses = [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
        let [sasl, tls, mutual, sasl_tls] = &addresses;
        let listeners = format!(
            "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{},SASL_PLAINTEXT://{sasl},\
             SSL://{tls},MUTUAL://{mutual},SASL_SSL://{sasl_tls}",
            spec.port, spec.controller_port
        );
        let scram = "scram.ScramLoginModule required";
        let plain =
            format!("plain.PlainLoginModule required user_{}={:?}", PLAIN_LOGIN.0, PLAIN_LOGIN.1);
        let bearer = format!(
            "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\" \
             unsecuredValidatorRequiredScope={TOKEN_SCOPE:?}"
        );
        let modules = [
            ("sasl_plaintext.scram-sha-256", scram),
            ("sasl_ssl.scram-sha-256", scram),
            ("sasl_ssl.scram-sha-512", scram),
            ("sasl_ssl.plain", &plain),
            ("sasl_ssl.oauthbearer", &bearer),
        ];
        let spec = modules.into_iter().fold(spec, |spec, (place, module)| {
            spec.property(
                &format!("listener.name.{place}.sasl.jaas.config"),
                &format!("org.apache.kafka.common.security.{module};"),
            )
        });
        let broker = spec
            .property("listeners", &listeners)
            .property(
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,\
                 SSL:SSL,MUTUAL:SSL,SASL_SSL:SASL_SSL",
            )
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.key", &one_line(&key.serialize_pem()))
            .property("ssl.keystore.certificate.chain", &one_line(&certificate.pem()))
            .property("ssl.truststore.type", "PEM")
            .property("ssl.truststore.certificates", &one_line(&ca))
            .property("ssl.principal.mapping.rules", "RULE:^CN=(.*)$/$1/")
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property("sasl.enabled.mechanisms", "SCRAM-SHA-256")
            .property(
                "listener.name.sasl_ssl.sasl.enabled.mechanisms",
                "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            )
            .property(
                "listener.name.sasl_ssl.connections.max.reauth.ms",
                &LOGIN_LIFETIME.as_millis().to_string(),
            )
            .property(
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            )
            .property("super.users", "User:ANONYMOUS")
            .property("allow.everyone.if.no.acl.found", "true")
            .property("group.consumer.min.session.timeout.ms", "3000")
            .property("group.consumer.session.timeout.ms", "3000")
            .format_option("--add-scram", "SCRAM-SHA-256=[name=reader,password=right]")
            .start();
        Self { broker, ca, authority, addresses }
    }

    pub fn address(&self, listener: Listener) -> &str {
        &self.addresses[listener as usize]
    }

    pub fn scene(&self, partitions: i32) -> Scene {
        Scene::on(self.broker.topic(partitions))
    }

    /// A member of the scene's group that logs in.
    pub fn connector(&self, scene: &Scene, user: &str, password: &str) -> Launch {
        let launch = Launch::new(self.address(Listener::Sasl), &scene.duraton.url());
        launch.args(["-G", &scene.group.name, "-t", &scene.topic.name]).scram(user, password)
    }

    /// A certificate for `user`, and its key, in PEM.
    pub fn identity(&self, user: &str) -> (String, String) {
        let (certificate, key) = self.authority.issue(user);
        (certificate.pem(), key.serialize_pem())
    }

    /// For both kinds of SCRAM. It makes the user if there is none.
    pub fn set_password(&self, user: &str, password: &str) {
        access::set_password(&self.broker, user, password);
    }

    /// A topic is open to all until its first rule, which shuts out everyone else.
    pub fn allow(&self, user: &str, topic: &Topic) {
        self.add_rules(user, &[Acl::topic("Read", &topic.name)]);
    }

    pub fn add_rules(&self, user: &str, rules: &[Acl]) {
        access::add_rules(&self.broker, user, rules);
    }
}

impl Launch {
    /// Logs in as [`Listener::Sasl`] wants.
    pub fn scram(self, user: &str, password: &str) -> Self {
        self.args(["-X", "security.protocol=sasl_plaintext", "-X", "sasl.mechanism=SCRAM-SHA-256"])
            .env("DURATON_KAFKA_X_SASL_USERNAME", user)
            .env("DURATON_KAFKA_X_SASL_PASSWORD", password)
    }
}
