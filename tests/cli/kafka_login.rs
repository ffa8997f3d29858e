//! The Kafka login as a whole: what is gathered for OAuth, refused, and warned of.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};

use crate::process::{SILENT, check_refusals, command, run, run_until};
use crate::resolved::config;

const BEARER: &str = "-X security.protocol=sasl_ssl -X sasl.mechanism=OAUTHBEARER";
const IAM: &str = "-X sasl.mechanism=AWS_MSK_IAM";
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
        #[cfg(not(feature = "kerberos"))]
        (&format!("{sasl} -X sasl.mechanism=GSSAPI"), &["no Kerberos", "default features"]),
        #[cfg(feature = "kerberos")]
        (
            &format!("{sasl} -X sasl.mechanism=GSSAPI -X producer.sasl.kerberos.keytab=a"),
            &["share one GSSAPI login"],
        ),
        #[cfg(feature = "kerberos")]
        (
            &format!(
                "check --offline {sasl} -X sasl.kerberos.kinit.cmd=a%{{sasl.kerberos.principal}}"
            ),
            &["kinit.cmd", "no property that is set"],
        ),
        (&whole("producer.sasl.mechanism=AWS_MSK_IAM"), &["share one token"]),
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
        (format!("{plain} -X sasl.kerberos.service.name=k"), Some("service.name unused")),
        (format!("{plain} --aws-region eu-west-1"), Some("is unused")),
        (format!("{IAM} -b k.invalid -X security.protocol=sasl_plaintext"), Some("token would")),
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

/// The settings are only resolved, so none of these names is looked up.
#[test]
fn the_region_is_the_one_that_is_set_or_else_in_a_brokers_name() {
    for (flags, region) in [
        ("-b b-1.shop.a1.c2.kafka.eu-west-1.amazonaws.com.invalid:9098", Some("eu-west-1")),
        (
            "-b a.invalid,boot-a.c1.KAFKA-SERVERLESS.us-gov-east-1.amazonaws.invalid",
            Some("us-gov-east-1"),
        ),
        ("-b b-1.kafka.eu-west-1.amazonaws.invalid --aws-region eu-north-1", Some("eu-north-1")),
        ("-b kafka.eu-west-1.invalid", None),
    ] {
        let cluster = config(&format!("-G g -t t {IAM} {flags}")).cluster;
        assert_eq!(cluster.iam.unwrap().region.as_deref(), region);
        assert_eq!(cluster.producer["security.protocol"].read().unwrap().expose(), "sasl_ssl");
    }
}

#[test]
fn an_iam_login_that_is_not_supported_is_refused_by_name_and_no_other_identity_is_tried() {
    let role = "role_arn = arn:aws:iam::1:role/r";
    let cases: [(&str, &str, &[&str]); 15] = [
        ("AWS_REGION=", "", &["region", "--aws-region"]),
        ("AWS_REGION=a/b", "", &["AWS_REGION names no AWS region"]),
        ("DURATON_KAFKA_AWS_REGION=Ireland", "", &["such as eu-west-1"]),
        ("AWS_ACCESS_KEY_ID=hush", "", &["without AWS_SECRET_ACCESS_KEY"]),
        ("AWS_WEB_IDENTITY_TOKEN_FILE=a", "", &["without AWS_ROLE_ARN"]),
        ("AWS_PROFILE=shop", "[shop]\nregion = eu-west-1", &["profile shop is not in"]),
        ("", "[default]\nsso_session = work", &["SSO (sso_session)", "export-credentials"]),
        ("", &format!("[default]\n{role}\nmfa_serial = a"), &["MFA"]),
        ("", &format!("[default]\n{role}"), &["just one of source_profile"]),
        ("", &format!("[default]\n{role}\nsource_profile = default"), &["circle"]),
        ("", &format!("[default]\n{role}\ncredential_source = Environment"), &["not set up"]),
        ("", &format!("[default]\nhush\n{role}"), &["not an AWS config file, at line 2"]),
        (
            "DURATON_KAFKA_X_SASL_OAUTHBEARER_CONFIG=awsProfileName=a",
            "[profile a]",
            &["no credentials"],
        ),
        (
            "DURATON_KAFKA_X_SASL_OAUTHBEARER_CONFIG=awsRoleExternalId=hush",
            "",
            &["needs awsRoleArn"],
        ),
        (
            "DURATON_KAFKA_X_SASL_OAUTHBEARER_CONFIG=awsProfileName=a\tawsRoleArn=b",
            "",
            &["keep one"],
        ),
    ];
    for (variables, profiles, words) in cases {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, profiles).unwrap();
        let mut command =
            command(&format!("AWS_REGION=eu-west-1 {variables} check --offline -G g -t t {IAM}"));
        // It would be next in the chain.
        command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("http://{}", *SILENT));
        let ran = run(command.env("AWS_CONFIG_FILE", file.path()));
        ran.refused(words);
        assert!(!ran.stderr.contains("hush"), "{ran:#?}");
    }
}

/// The connector's log, up to its first word on AWS credentials.
fn first_fetch(variables: &str, profiles: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, profiles).unwrap();
    let mut command = command(&format!("{variables} -G g -t t {IAM} --aws-region eu-west-1"));
    let is_told = |log: &str| log.contains("credentials come from") || log.contains("get a token");
    run_until(command.env("AWS_CONFIG_FILE", file.path()), is_told).stderr
}

#[test]
fn a_profile_means_what_it_means_to_awss_own_tools() {
    let process = "credential_process = /bin/sh -c 'exit 7'";
    for profiles in [
        format!("[profile other]\nca_bundle = C:\\certs\\\n[default]\n{process}"),
        format!("[default] ; ours\n  output = json\n  {process}\n"),
        format!("[default]\r\n{process}\r\ns3 =\r\n  credential_process = /bin/false\r\n"),
        "[default]\ncredential_process = /bin/sh -c 'true ; exit 7'".into(),
        "[default]\ncredential_process = /bin/sh\n  -c 'exit 7'".into(),
        format!("[default]\nrole_arn = r\nsource_profile = a b # c\n[profile 'a b']\n{process}"),
    ] {
        let log = first_fetch("", &profiles);
        assert!(log.contains("/bin/sh ended with exit status: 7"), "{profiles}\n{log}");
    }
}

#[test]
fn a_credential_process_is_waited_for_and_not_what_it_leaves_running() {
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, r#"{"Version": 1, "AccessKeyId": "a", "SecretAccessKey": "b"}"#).unwrap();
    let keys = keys.path().display();
    let with_agent = format!("/bin/cat {keys}; while [ -e {keys} ]; do /bin/sleep 0.2; done &");
    for (script, words) in
        [(&*with_agent, "come from the profile default"), ("exec /usr/bin/yes", "64 KiB or more")]
    {
        let log =
            first_fetch("", &format!("[default]\ncredential_process = /bin/sh -c '{script}'"));
        assert!(log.contains(words), "{log}");
    }
}

#[test]
fn credentials_that_break_off_are_not_taken_for_a_wrong_address() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = stream.read(&mut [0; 4096]);
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{");
            _ = stream.shutdown(Shutdown::Write).and_then(|()| stream.read_to_end(&mut Vec::new()));
        }
    });
    let log = first_fetch(&format!("AWS_CONTAINER_CREDENTIALS_FULL_URI={url}"), "");
    assert!(log.contains("too slow, or broke off"), "{log}");
}

#[test]
fn a_containers_credentials_are_not_asked_for_in_clear_text_at_any_other_host() {
    // Another spelling of the tests' own listener, which AWS's rule does not take for loopback.
    let url = format!("http://{}", SILENT.replace("127.0.0.1", "127.1"));
    let line = format!(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI={url} check --offline {IAM} --aws-region eu-west-1"
    );
    check_refusals(&[(&line, &["not an address that AWS allows"])]);
}
