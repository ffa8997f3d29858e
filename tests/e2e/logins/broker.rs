//! A broker with listeners for Kerberos and for IAM tokens, and its KDC.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::{fs, io, thread};

use super::kdc::{Kdc, REALM};
use crate::support::{Authority, Broker, BrokerSpec, KAFKA_4, fetched, free_port, output_of};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Site {
    /// Its plain listener needs no login, and may do anything.
    pub broker: Broker,
    pub kdc: Kdc,
    pub ca: String,
    /// GSSAPI in clear text.
    pub kerberos: String,
    /// The same, for the one test that calls [`cut`].
    pub relayed: String,
    /// OAUTHBEARER over TLS, judged by `IamValidator.java`. A login lasts as long as its credentials.
    pub iam: String,
}

static LINES: Mutex<Vec<TcpStream>> = Mutex::new(Vec::new());

pub fn site() -> &'static Site {
    static SITE: LazyLock<Site> = LazyLock::new(start);
    &SITE
}

/// Ends every connection to [`Site::relayed`].
pub fn cut() {
    let lines = std::mem::take(&mut *LINES.lock().unwrap());
    assert!(!lines.is_empty());
    lines.iter().for_each(|line| _ = line.shutdown(Shutdown::Both));
}

fn start() -> Site {
    let kdc = Kdc::start();
    let keytab = kdc.path("broker.keytab");
    kdc.add("kafka/127.0.0.1", &[], &keytab);
    let authority = Authority::new();
    let (certificate, key) = authority.issue("127.0.0.1");
    let one_line = |pem: String| pem.replace('\n', "\\n");

    let spec = BrokerSpec::new(KAFKA_4);
    let [kerberos, behind, iam] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let relayed = relay(behind.clone());
    let listeners = format!(
        "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{},KERBEROS://{kerberos},IAM://{iam}",
        spec.port, spec.controller_port
    );
    let acceptor = format!(
        "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
         isInitiator=false keyTab={keytab:?} principal=\"kafka/127.0.0.1@{REALM}\";"
    );
    let bearer = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
    let broker = spec
        .env("JAVA_TOOL_OPTIONS", &format!("-Djava.security.krb5.conf={}", kdc.path("krb5.conf")))
        .env("KAFKA_PLUGINS", &validator())
        .property("listeners", &format!("{listeners},RELAYED://{behind}"))
        .property("advertised.listeners", &format!("{listeners},RELAYED://{relayed}"))
        .property(
            "listener.security.protocol.map",
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,KERBEROS:SASL_PLAINTEXT,\
             RELAYED:SASL_PLAINTEXT,IAM:SASL_SSL",
        )
        .property("sasl.kerberos.service.name", "kafka")
        .property("listener.name.kerberos.gssapi.sasl.jaas.config", &acceptor)
        .property("listener.name.relayed.gssapi.sasl.jaas.config", &acceptor)
        .property("listener.name.relayed.connections.max.reauth.ms", "3000")
        .property("listener.name.iam.sasl.enabled.mechanisms", "OAUTHBEARER")
        .property("listener.name.iam.oauthbearer.sasl.jaas.config", bearer)
        .property(
            "listener.name.iam.oauthbearer.sasl.server.callback.handler.class",
            "IamValidator",
        )
        .property("listener.name.iam.connections.max.reauth.ms", "3600000")
        .property("ssl.keystore.type", "PEM")
        .property("ssl.keystore.key", &one_line(key.serialize_pem()))
        .property("ssl.keystore.certificate.chain", &one_line(certificate.pem()))
        .property(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .property("super.users", "User:ANONYMOUS")
        .start();
    Site { broker, kdc, ca: fs::read_to_string(authority.file()).unwrap(), kerberos, relayed, iam }
}

/// The directory of its classes.
fn validator() -> String {
    let classes = fetched("iam-validator", include_str!("IamValidator.java"), |dir| {
        let jars =
            output_of(Command::new(format!("{ROOT}/scripts/kafka")).args(["fetch", KAFKA_4]));
        let jars = format!("{}/*", String::from_utf8(jars).unwrap().trim());
        let source = format!("{ROOT}/tests/e2e/logins/IamValidator.java");
        let mut javac = Command::new("javac");
        output_of(
            javac.args(["--release", "17", "-proc:none", "-cp", &jars, &source, "-d"]).arg(dir),
        );
    });
    classes.to_str().unwrap().into()
}

fn relay(behind: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let broker = TcpStream::connect(&behind).unwrap();
            for (from, to) in [(&client, &broker), (&broker, &client)] {
                let [mut from, mut to] = [from, to].map(|it| it.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
            LINES.lock().unwrap().push(client);
        }
    });
    address
}
