//! MSK's IAM login, against a real broker that verifies the signature. The broker lets a user have only
//! its own trial's topics, so a flow of records shows who logged in.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::aws::{Aws, Keys, PROOF, ROLE, field};
use super::broker::site;
use crate::check::check;
use crate::support::{Duraton, Launch, Python, Trial, add_rules, side_by_side};

const HOUR: Duration = Duration::from_secs(3600);
const REGION: &str = "eu-west-1";
const IAM: [&str; 2] = ["-X", "sasl.mechanism=AWS_MSK_IAM"];

const JAVA: &str = "security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
    sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required";

const JAVA_BEARER: &str = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER
    sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
    sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";

struct Login {
    trial: Trial,
    aws: Aws,
}

impl Login {
    fn new(lifetime: Duration) -> Self {
        let trial = Trial::on(&site().broker);
        add_rules(&site().broker, &trial.user, &trial.rules());
        trial.write("ca.pem", &site().ca);
        Self { aws: Aws::start(&trial.user, lifetime), trial }
    }

    /// Has no mechanism and no credentials.
    fn launch(&self) -> Launch {
        (self.trial.launch_at(&site().iam))
            .env("DURATON_KAFKA_X_SSL_CA_LOCATION", self.trial.path("ca.pem"))
            .env("AWS_ENDPOINT_URL_STS", self.aws.http.url())
            .env("AWS_REGION", REGION)
    }

    fn with_keys(&self, keys: &Keys) -> Launch {
        (self.launch().env("AWS_ACCESS_KEY_ID", &keys.id))
            .env("AWS_SECRET_ACCESS_KEY", &keys.secret)
            .env("AWS_SESSION_TOKEN", &keys.session)
    }

    fn with_config(&self, text: &str) -> Launch {
        self.launch().env("AWS_CONFIG_FILE", self.trial.write("config", text))
    }

    fn in_container(&self, proof: &str) -> Launch {
        let url = format!("{}/v1/credentials", self.aws.http.url());
        (self.launch().env("AWS_CONTAINER_CREDENTIALS_FULL_URI", url))
            .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", self.trial.write("proof", proof))
    }

    fn java(&self, start: &str, options: &str) -> [String; 2] {
        ["-F".into(), self.trial.write("client.properties", &format!("{start} {options};"))]
    }
}

fn on_instance(launch: Launch, url: &str) -> Launch {
    launch.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", url).env("AWS_EC2_METADATA_DISABLED", "false")
}

#[test]
fn each_source_of_credentials_logs_in_and_shows_no_secret() {
    let cases = [
        "environment",
        "home",
        "role of a profile",
        "process",
        "web identity",
        "container",
        "instance",
        "Java's profile",
        "Java's role",
    ];
    side_by_side(cases, |case| {
        let (login, next) = (Login::new(HOUR), Duraton::start());
        let Login { trial, aws } = &login;
        let [own, caller] = [&*trial.user, "caller"].map(|user| Keys::new(user, HOUR));
        let launch = match case {
            "environment" => login.with_keys(&own),
            "home" => {
                fs::create_dir(trial.path(".aws")).unwrap();
                trial.write(".aws/config", &format!("[default] # ours\ns3 =\n  a = b\noutput =\nregion = {REGION}\n"));
                let text = format!("\u{feff}  ; Saved on Windows.\n[default]\n{}", own.profile());
                trial.write(".aws/credentials", &text.replace('\n', "\r\n"));
                let unset = ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_REGION"];
                unset.iter().fold(login.launch(), |it, name| it.env(name, "")).env("HOME", trial.path(""))
            }
            "role of a profile" => {
                let role = format!("[profile a]\nrole_arn = {ROLE}\nsource_profile = b");
                login.with_config(&format!("{role}\n[profile b]\n{}", caller.profile())).env("AWS_PROFILE", "a")
            }
            "process" => {
                let file = trial.write("the keys", &own.json("SessionToken"));
                login.with_config(&format!("[default]\ncredential_process = /bin/cat \"{file}\""))
            }
            "web identity" => (login.launch().env("AWS_ROLE_ARN", ROLE))
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", trial.write("proof", &format!("{PROOF}\n"))),
            "container" => login.in_container(PROOF),
            // Loopback, in a spelling that is not exempt from proxies.
            "instance" => on_instance(login.launch(), &format!("http://127.1:{}/", aws.http.port()))
                .env("http_proxy", next.url()),
            "Java's profile" => (login.with_keys(&caller))
                .env("AWS_CONFIG_FILE", trial.write("config", &format!("[profile my own]\n{}", own.profile())))
                .args(login.java(JAVA, "awsProfileName=\"my own\"")),
            _ => login.with_keys(&caller).args(login.java(JAVA_BEARER, &format!(
                "awsRoleArn=\"{ROLE}\" awsRoleSessionName=\"shop\" awsStsRegion=\"us-east-2\" awsDebugCreds=true"
            ))),
        };
        let launch = if case.starts_with("Java") { launch } else { launch.args(IAM) };
        let launch = if case == "instance" { launch } else { on_instance(launch, &next.url()) };
        let mut connector = launch.env("RUST_LOG", "trace").args(["-X", "debug=all"]).start();
        trial.expect_flow();
        connector.stop();
        trial.expect_each_once();

        assert_eq!(next.count(), 0, "a later source or a proxy was asked");
        assert_eq!(connector.lines(&["hush"]), [""; 0]);
        let token = token_of(&trial.user);
        assert_eq!(connector.lines(&[&token[token.len() - 120..][..40]]), [""; 0]);
        if case == "Java's role" {
            let request = &aws.http.requests()[0];
            assert_eq!(field(request, "RoleSessionName").unwrap(), "shop");
            assert!(request.header("authorization").unwrap().contains("/us-east-2/sts/"));
        }
    });
}

/// The first that the broker accepted.
fn token_of(user: &str) -> String {
    let log = fs::read_to_string(site().broker.dir().join("broker.log")).unwrap();
    let start = format!("IAM token of {user}: ");
    log.lines().find_map(|line| line.strip_prefix(&start)).unwrap().into()
}

#[test]
fn the_token_and_the_request_for_a_role_are_signed_as_awss_python_libraries_sign_them() {
    let python = Python::with(
        "msk-signer",
        &["aws-msk-iam-sasl-signer-python==1.0.2", "boto3==1.45.11", "botocore==1.45.11"],
    );
    let sign = |time: &str, keys: &Keys, request: &[&str]| {
        let inputs = [time, REGION, &keys.id, &keys.secret, &keys.session];
        String::from_utf8(python.run("logins/sign.py", &[&inputs, request].concat())).unwrap()
    };
    // The order of the parameters means nothing, and the unsigned User-Agent names the library.
    let parts = |token: &str| {
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        let (signed, _) = url.split_once("&User-Agent=").unwrap();
        BTreeSet::from_iter(signed.split(['?', '&']).map(String::from))
    };
    let login = Login::new(HOUR);
    login.trial.duraton.accept_all();
    for kind in ["AKIA", "ASIA"] {
        let user = format!("{kind}{}", login.trial.user);
        let keys = Keys::new(&user, HOUR);
        let launch = login.with_keys(&keys).args(IAM);
        let found = ("AWS credentials", "ok", &["the environment", REGION][..]);
        let denied = ("topic", "fail", &["IAM policy", "DescribeTopic and ReadData"][..]);
        let group = ("group", "fail", &["AlterGroup"][..]);
        check(launch, 1, &[found, ("brokers", "ok", &["IAM login over SASL_SSL"]), denied, group]);
        let ours = parts(&token_of(&user));
        let time = ours.iter().find_map(|it| it.strip_prefix("X-Amz-Date=")).unwrap();
        assert_eq!(ours, parts(&sign(time, &keys, &[])));
    }

    let caller = Keys::new("caller", HOUR);
    let options = format!("sasl.oauthbearer.config=awsRoleArn={ROLE} awsRoleExternalId=a+b");
    let _connector = login.with_keys(&caller).args(IAM).args(["-X", &options]).start();
    let request = &login.aws.http.wait_requests(1)[0];
    let [time, ours] = ["x-amz-date", "authorization"].map(|name| request.header(name).unwrap());
    assert_eq!(ours, sign(time, &caller, &[&login.aws.http.url(), &request.body]));
    assert_eq!(field(request, "ExternalId").unwrap(), "a+b");
}

#[test]
fn delivery_outlives_its_credentials_and_an_outage_of_their_source() {
    const LIFETIME: Duration = Duration::from_secs(4);
    let login = Login::new(LIFETIME);
    let Login { trial, aws } = &login;
    let mut connector = login.in_container(PROOF).args(IAM).start();
    trial.expect_flow();
    trial.feed_past(2 * LIFETIME);
    trial.expect_flow();
    assert_eq!(connector.lines(&["authentication"]), [""; 0], "they were renewed too late");

    aws.set_down(true);
    connector.wait_log(&["stay in use until they expire", "container", "503"]);
    connector.wait_log(&["cannot get a token", "container", "503"]);
    aws.set_down(false);
    connector.wait_log(&["a token for Kafka again"]);
    trial.expect_flow();
    connector.stop();
    trial.expect_each_once();
}

#[test]
fn a_reload_waits_for_the_token_of_a_slow_source_and_names_one_that_fails() {
    let login = Login::new(HOUR);
    let trial = &login.trial;
    let keys = trial.write("keys", &Keys::new(&trial.user, HOUR).json("SessionToken"));
    let profiles = format!(
        "[profile slow]\ncredential_process = /bin/sh -c '/bin/sleep 1; /bin/cat {keys}'\n\
         [profile bad]\ncredential_process = /bin/false\n\
         [profile first]\ncredential_process = /bin/cat {keys}"
    );
    let write = |name| {
        trial.write("c.yaml", &format!("kafka:\n  sasl.oauthbearer.config: awsProfileName={name}"))
    };
    let mut connector =
        login.with_config(&profiles).args(IAM).args(["-c", &write("first")]).start();
    trial.expect_flow();
    write("slow");
    connector.signal(libc::SIGHUP);
    let line = connector.wait_log(&["reload"]);
    assert!(!line.contains("refused"), "{line}");
    trial.expect_flow();
    write("bad");
    connector.signal(libc::SIGHUP);
    connector.wait_log(&["reload is refused", "credential_process /bin/false ended"]);
    connector.stop();
}

#[test]
fn check_and_the_log_explain_each_failure() {
    let cases: [(&str, &str, &[&str]); 9] = [
        (
            "none",
            "AWS",
            &["AWS_ACCESS_KEY_ID", "profile default", "WEB_IDENTITY", "CONTAINER", "turns"],
        ),
        ("no role", "AWS", &["no AWS credentials", "instance metadata service answered HTTP 503"]),
        ("STS", "AWS", &[ROLE, "AccessDenied: It isn't authorized", "trust policy"]),
        ("container", "AWS", &["container's credential service answered HTTP 401", "association"]),
        ("process", "AWS", &["credential_process /bin/false ended", "by hand"]),
        ("quotes", "AWS", &["malformed", "no quotes"]),
        ("expired", "AWS", &["have expired", "clock"]),
        ("region", "brokers", &["kafka-cluster:Connect", "--aws-region"]),
        ("listener", "brokers", &["no IAM login", "BootstrapBrokerStringSaslIam"]),
    ];
    side_by_side(cases, |(case, probe, words)| {
        let login = Login::new(if case == "expired" { Duration::ZERO } else { HOUR });
        let own = login.with_keys(&Keys::new(&login.trial.user, HOUR));
        login.trial.duraton.accept_all();
        login.aws.set_down(case == "no role");
        let launch = match case {
            "none" | "no role" => login.launch(),
            "STS" => own.args(login.java(JAVA, &format!("awsRoleArn=\"{ROLE}\""))),
            "container" => login.in_container("hush-proof-of-another"),
            "process" => login.with_config("[default]\ncredential_process = /bin/false hush"),
            "quotes" => own.env("AWS_SECRET_ACCESS_KEY", "\"hush\""),
            "expired" => login.in_container(PROOF),
            "region" => own.args(["--aws-region", "us-east-1"]),
            _ => (login.trial.launch_at(&site().kerberos).env("AWS_REGION", REGION))
                .args(["-X", "security.protocol=sasl_plaintext"])
                .env("AWS_ACCESS_KEY_ID", "id")
                .env("AWS_SECRET_ACCESS_KEY", "hush"),
        };
        // Where an earlier source fails, this one would work, and must not be asked.
        let launch =
            if case == "none" { launch } else { on_instance(launch, &login.aws.http.url()) };
        let connector = launch.clone().args(IAM).start();
        let probes = check(launch.args(IAM), 1, &[(probe, "fail", words)]);
        connector.wait_log(words);
        assert!(!format!("{probes:?}{}", connector.log()).contains("hush"));
    });
}
