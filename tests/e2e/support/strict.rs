//! A second broker to share, with logins, access rules and short sessions for `group.protocol=consumer`.

use std::process::Command;
use std::sync::LazyLock;

use super::{Broker, BrokerSpec, KAFKA_4, Launch, Scene, Topic, free_port};

pub struct Strict {
    /// Its plain listener needs no login, and may do anything.
    pub broker: Broker,
    login_address: String,
}

/// Its one user at first is `reader`, whose password is `right`.
pub fn strict() -> &'static Strict {
    static STRICT: LazyLock<Strict> = LazyLock::new(|| {
        let spec = BrokerSpec::new(KAFKA_4);
        let login_address = format!("127.0.0.1:{}", free_port());
        let listeners = format!(
            "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{},SASL_PLAINTEXT://{login_address}",
            spec.port, spec.controller_port
        );
        let broker = spec
            .property("listeners", &listeners)
            .property(
                "listener.security.protocol.map",
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
            )
            .property("sasl.enabled.mechanisms", "SCRAM-SHA-256")
            .property(
                "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config",
                "org.apache.kafka.common.security.scram.ScramLoginModule required;",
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
        Strict { broker, login_address }
    });
    &STRICT
}

impl Strict {
    pub fn scene(&self, partitions: i32) -> Scene {
        Scene::on(self.broker.topic(partitions))
    }

    /// A member of the scene's group that logs in.
    pub fn connector(&self, scene: &Scene, user: &str, password: &str) -> Launch {
        Launch::new(&self.login_address, &scene.duraton.url())
            .args(["-G", &scene.group.name, "-t", &scene.topic.name])
            .args(["-X", "security.protocol=sasl_plaintext", "-X", "sasl.mechanism=SCRAM-SHA-256"])
            .env("DURATON_KAFKA_X_SASL_USERNAME", user)
            .env("DURATON_KAFKA_X_SASL_PASSWORD", password)
    }

    pub fn set_password(&self, user: &str, password: &str) {
        let credential = format!("SCRAM-SHA-256=[password={password}]");
        self.tool(
            "org.apache.kafka.tools.ConfigCommand",
            &["--alter", "--user", user, "--add-config", &credential],
        );
    }

    /// A topic is open to all until its first rule, which shuts out everyone else.
    pub fn allow(&self, user: &str, topic: &Topic) {
        let user = format!("User:{user}");
        self.tool(
            "org.apache.kafka.tools.AclCommand",
            &["--add", "--allow-principal", &user, "--operation", "Read", "--topic", &topic.name],
        );
    }

    fn tool(&self, class: &str, args: &[&str]) {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"))
            .args(["tool", KAFKA_4, class, "--bootstrap-server", self.broker.address()])
            .args(args)
            .output()
            .unwrap();
        assert!(output.status.success(), "{class}: {output:?}");
    }
}
