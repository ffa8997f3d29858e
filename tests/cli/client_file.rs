//! `-F`: what the files of kcat and Java clients become.

use std::fs;

use duraton_kafka::config::{Config, RegistryLogin, Source, Typed, resolve, settings};
use duraton_kafka::kafka::properties::check;
use tempfile::TempDir;

use crate::process::{Ran, command, run};
use crate::resolved::config;

const PLAIN: &str = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n";
const JAAS: &str =
    "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";
const PEM: &str = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----\n";

/// Holds `client`, where `@` stands for the directory, and the first bytes of each kind of store.
struct Files(TempDir);

impl Files {
    fn new(text: &str) -> Self {
        let files = Self(TempDir::new().unwrap());
        let stores: [(_, &[u8]); 4] = [
            ("pem", PEM.as_bytes()),
            ("p12", &[0x30, 0x82, 9, 9, 2, 1, 3]),
            ("jks", &[0xfe, 0xed, 0xfe, 0xed, 0]),
            ("der", &[0x30, 0x82, 9, 9, 0x30, 0x82]),
        ];
        for (name, bytes) in stores {
            fs::write(files.0.path().join(name), bytes).unwrap();
        }
        files.write("client", text);
        files
    }

    fn placed(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), self.placed(text)).unwrap();
    }

    #[track_caller]
    fn config(&self, flags: &str) -> Config {
        config(&self.placed(&format!("-F @/client {flags}")))
    }

    fn run(&self, flags: &str) -> Ran {
        run(&mut command(&self.placed(&format!("-F @/client {flags}"))))
    }
}

fn value(config: &Config, name: &str) -> Option<String> {
    config.cluster.consumer.get(name).map(|live| live.read().unwrap().expose().to_owned())
}

#[test]
fn each_spelling_becomes_librdkafkas() {
    let password = |options: &str| format!("{JAAS} username=u {options};");
    for (text, name, expected) in [
        (&*password("\\\n   password='a b;c'"), "sasl.password", "a b;c"),
        (&password(r#"/* x */ password = "q\\"\\\\\\101\u00e9""#), "sasl.password", "q\"\\Aé"),
        (&password("password=\"${file:pem}\""), "sasl.password", PEM.trim()),
        ("sasl.username=u\nsasl.password=a\\nb\\\nclient.id=c", "sasl.password", "a\\nb\\"),
        ("\u{feff}! note\r\nclient.id : a\\\r\n  b \r\n", "client.id", "ab"),
        ("fetch.max.wait.ms 7", "fetch.wait.max.ms", "7"),
        ("ssl.endpoint.identification.algorithm=", "ssl.endpoint.identification.algorithm", "none"),
        ("ssl.truststore.type=JKS\nssl.truststore.location=@/pem", "ssl.ca.location", "@/pem"),
        ("ssl.keystore.location=@/pem", "ssl.key.location", "@/pem"),
        ("ssl.keystore.location=@/pem", "ssl.certificate.location", "@/pem"),
        ("ssl.keystore.type=JKS\nssl.keystore.location=@/p12", "ssl.keystore.location", "@/p12"),
        (&format!("ssl.truststore.certificates={}", PEM.replace('\n', " \\\n")), "ssl.ca.pem", PEM),
        (&format!("ssl.keystore.key={}", PEM.replace('\n', "\\n")), "ssl.key.pem", PEM),
        (
            "partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor,\
             org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
            "partition.assignment.strategy",
            "range",
        ),
    ] {
        let files = Files::new(text);
        assert_eq!(value(&files.config("-G g -t t"), name), Some(files.placed(expected)), "{text}");
    }
}

#[test]
fn a_confluent_cloud_file_works_and_one_warning_names_what_is_ignored() {
    let files = Files::new(&format!(
        "# Required\nbootstrap.servers=pkc.invalid:9092\n{PLAIN}{JAAS} username='KEY' password='s/+';\n\
         client.dns.lookup=use_all_dns_ips\nsession.timeout.ms=45000\nacks=all\n\
         schema.registry.url=https://sr.invalid\nbasic.auth.credentials.source=USER_INFO\n\
         basic.auth.user.info=k:hush\nenable.auto.commit=true\nauto.offset.reset=latest\n"
    ));
    let config = files.config("-G g -t t");
    assert_eq!(config.cluster.brokers, ["pkc.invalid:9092"]);
    assert_eq!(value(&config, "sasl.password").unwrap(), "s/+");
    assert_eq!(value(&config, "enable.auto.commit"), None);

    let ran = files.run("-G g");
    ran.refused(&["nothing to read"]);
    let warnings: Vec<_> = ran.stderr.lines().filter(|l| l.starts_with("warning")).collect();
    assert!(warnings.len() == 1 && !ran.stderr.contains("hush"), "{ran:#?}");
    for name in ["schema.registry.url", "basic.auth.user.info", "enable.auto.commit", "--from"] {
        assert!(warnings[0].contains(name), "{ran:#?}");
    }
}

#[test]
fn javas_oauth_settings_become_client_credentials() {
    let files = Files::new(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url=https://idp.invalid/token\n\
         sasl.login.callback.handler.class=\
         org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler\n\
         sasl.oauthbearer.client.credentials.client.id=new\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
         required clientId='old' clientSecret='s' scope='a b' extension_pool='p';",
    );
    let oauth = files.config("-G g -t t").cluster.oauth.unwrap();
    assert_eq!(
        (oauth.client.client_id.read().unwrap().expose(), oauth.client.scope.as_deref()),
        ("new", Some("a b"))
    );
    assert_eq!(oauth.client.client_secret.read().unwrap().expose(), "s");
    assert_eq!(oauth.extensions, [("pool".to_owned(), "p".to_owned())]);
}

#[test]
fn the_file_is_the_weakest_layer_and_a_later_one_wins() {
    let files = Files::new(
        "bootstrap.servers=a.invalid\ngroup.id=theirs\nclient.id=1\nclient.rack=1\n\
         ssl.truststore.location=@/jks",
    );
    files.write("second", "metadata.broker.list=b.invalid\nclient.id=2\nclient.rack=2");
    let config = files.config("-t t -X client.id=3 -F @/second -X ssl.ca.location=@/pem");
    assert_eq!(config.cluster.brokers, ["b.invalid"]);
    assert_eq!(["client.rack", "client.id"].map(|n| value(&config, n).unwrap()), ["2", "3"]);
    assert!(matches!(config.engine.source, Source::Group { group, .. } if group == "theirs"));
    let config = files.config("--assign t -b c.invalid -X ssl.ca.location=@/pem");
    assert_eq!(config.cluster.brokers, ["c.invalid"]);
}

#[test]
fn what_cannot_be_translated_is_refused_with_a_remedy_and_no_secret() {
    for (text, words) in [
        ("ssl.truststore.location=@/jks", "keytool -list -rfc -keystore /"),
        ("ssl.truststore.location=@/p12", "openssl pkcs12 -in /"),
        ("ssl.keystore.location=@/jks", "keytool -importkeystore"),
        ("ssl.keystore.location=@/der", "is not PEM, PKCS12 or JKS"),
        (
            "ssl.keystore.location=@/p12\nssl.keystore.password=hush\nssl.key.password=b",
            "one password",
        ),
        ("ssl.keystore.type=PKCS11", "PEM files"),
        ("ssl.keystore.key=hush", "not PEM"),
        ("ssl.enabled.protocols=TLSv1.3", "MinProtocol"),
        ("ssl.cipher.suites=TLS_AES_256_GCM_SHA384", "openssl ciphers"),
        ("security.providers=hush", "not known to be safe"),
        ("securty.protocol=SSL", "did you mean security.protocol?"),
        ("sasl.login.callback.handler.class=com.example.Hush", "can't run here"),
        (
            "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;",
            "useKeyTab=true",
        ),
        ("sasl.jaas.config=Krb5LoginModule required ticketCache=hush;", "KRB5CCNAME"),
        ("sasl.jaas.config=Krb5LoginModule required useTicketCache=true hush=a;", "keep only"),
        (
            "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=IAMLoginModule required hush=a;",
            "awsRoleArn",
        ),
        (&format!("{JAAS} password=\"hush;"), "not a JAAS entry"),
        (&format!("{JAAS} password=\"a\" hush=\"b\";"), "keep only username and password"),
        (&format!("{JAAS} password=\"hush\" tokenauth=true;"), "delegation tokens"),
        ("client.id=a\nhush.hush", "client line 2"),
        ("hushHUSH==", "no known property"),
        ("ssl.key.password=hush\\n", "backslash"),
        ("topic.blacklist=a", "--exclude-topics"),
        ("session.timeout.ms=x", "session.timeout.ms (-F) is 'x'"),
    ] {
        let ran = Files::new(text).run("-G g -t t");
        ran.refused(&[words]);
        assert!(!ran.stderr.to_lowercase().contains("hush"), "{ran:#?}");
    }
    Files::new("").run("-G g -t t -F @/absent").refused(&["absent can't be read"]);
}

#[test]
#[cfg(feature = "kerberos")]
fn javas_switches_choose_between_the_keytab_and_the_cache() {
    for (options, keytab) in [
        ("useKeyTab=true useTicketCache=true keyTab='file:///k'", Some("/k")),
        ("useKeyTab=false useTicketCache=true keyTab='/k'", None),
        ("useTicketCache=true renewTGT=true", None),
    ] {
        let text = format!(
            "security.protocol=SASL_SSL\nsasl.kerberos.kinit.cmd=/usr/bin/kinit\n\
             sasl.jaas.config=Krb5LoginModule required {options} serviceName=bus;"
        );
        let config = Files::new(&text).config("-G g -t t");
        assert_eq!(value(&config, "sasl.kerberos.service.name").unwrap(), "bus");
        assert_eq!(value(&config, "sasl.kerberos.min.time.before.relogin").unwrap(), "0");
        assert_eq!(config.cluster.kerberos.unwrap().keytab, keytab.map(Into::into));
    }
}

#[test]
fn a_password_follows_the_file_and_its_references_and_a_torn_file_is_an_error() {
    let text = |password: &str| format!("{PLAIN}{JAAS} username='u' password='{password}';");
    let files = Files::new(&text("one"));
    let config = files.config("-G g -t t");
    files.write("client", &text("${file:secret}"));
    for password in ["two", "it's three"] {
        files.write("secret", password);
        assert_eq!(value(&config, "sasl.password").unwrap(), password);
    }
    for torn in ["", text("hush").trim_end_matches("';")] {
        files.write("client", torn);
        let why = config.cluster.consumer["sasl.password"].read().unwrap_err();
        assert!(why.contains("/client") && !why.contains("hush"), "{why}");
    }
}

#[test]
fn the_effective_settings_show_translations_masked_with_their_lines() {
    let files = Files::new(&format!("{PLAIN}{JAAS} username=u password=p;\nfetch.max.wait.ms=7"));
    let mut typed = Typed::default();
    typed.add_flag(&settings::PROPERTIES_FILE, files.placed("@/client"));
    let effective = resolve(&typed, check).effective;
    let lines: Vec<_> =
        effective.iter().map(|e| format!("{} {} {}", e.key, e.value, e.origin)).collect();
    for line in [
        "kafka.sasl.password [hidden] from @/client line 3",
        "kafka.fetch.wait.max.ms 7 from @/client line 4",
    ] {
        assert!(lines.contains(&files.placed(line)), "{lines:#?}");
    }
}

#[test]
fn the_registry_can_inherit_kafkas_oauth_client_and_its_own_properties_win() {
    let files = Files::new(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url=https://login.invalid/token\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule \
         required clientId='c' clientSecret='hush' scope='kafka' extension_logicalCluster='lkc-1' \
         extension_identityPoolId='pool-1';\n\
         schema.registry.url=https://sr.invalid\nschema.registry.bearer.auth.scope=schemas\n\
         bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT\n\
         bearer.auth.logical.cluster=lsrc-1\n",
    );
    let registry =
        files.config("-G g -t t --value-format auto").routes[0].clone().schema_registry.unwrap();
    let Some(RegistryLogin::OAuth(oauth)) = registry.login else { panic!("{registry:?}") };
    let client = [oauth.client_id, oauth.client_secret].map(|live| live.read().unwrap());
    assert_eq!([client[0].expose(), client[1].expose()], ["c", "hush"]);
    assert_eq!(oauth.token_url.address, "https://login.invalid/token");
    assert_eq!(oauth.scope.as_deref(), Some("schemas"));
    let headers = registry.headers.iter();
    let headers = headers.map(|(name, live)| format!("{name}: {}", live.read().unwrap().expose()));
    assert_eq!(
        Vec::from_iter(headers),
        ["confluent-identity-pool-id: pool-1", "target-sr-cluster: lsrc-1"]
    );
    let ran = files.run("check --offline -G g -t t --value-format auto");
    assert!(
        ran.code == Some(0) && ran.stderr.is_empty() && !ran.stdout.contains("hush"),
        "{ran:?}"
    );
}

#[test]
fn another_login_for_the_registry_leaves_the_files_oauth_client_unread() {
    let partial = "bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.client.id=c\n\
        bearer.auth.issuer.endpoint.url=https://login.invalid/token\n";
    for (more, flags) in [
        ("", "--schema-registry-login-file @/login"),
        ("", "--schema-registry https://me:hush%40sr.invalid"),
        ("bearer.auth.client.secret=${file:/no/such:key}", "--schema-registry-login-file @/login"),
        ("bearer.auth.client.secret=s\nbasic.auth.user.info=me:hush", ""),
    ] {
        let files = Files::new(&format!("schema.registry.url=https://sr.invalid\n{partial}{more}"));
        files.write("login", "me:hush");
        // `placed` would take the URL's `@` for the directory.
        let flags = files.placed(&format!("-F @/client -G g -t t --value-format registry {flags}"));
        let flags = flags.replace("%40", "@");
        let login = config(&flags).routes[0].clone().schema_registry.unwrap().login;
        assert!(matches!(login, Some(RegistryLogin::Basic(_))), "{flags}: {login:?}");
        let ran = run(&mut command(&format!("check --offline {flags}")));
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert!(ran.code == Some(0) && said.contains("has another login"), "{ran:?}");
    }
}
