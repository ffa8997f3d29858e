//! Kerberos, against a real KDC. The connector has no `PATH`, and the broker lets a principal use only
//! its own trial's topics.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::time::Duration;

use super::broker::{cut, site};
use super::kdc::{Kdc, REALM, TICKET_LIFETIME, client_config};
use crate::check::check;
use crate::support::{Launch, Trial, add_rules, free_port, output_of, side_by_side, wait_until};

const KCAT: &str = "security.protocol=sasl_plaintext\nsasl.mechanisms=GSSAPI
    sasl.kerberos.service.name=kafka\nsasl.kerberos.keytab=KEYTAB\nsasl.kerberos.principal=USER";

const JAVA: &str = r#"security.protocol=SASL_PLAINTEXT
    sasl.kerberos.service.name=kafka
    sasl.kerberos.kinit.cmd=/usr/bin/kinit
    sasl.kerberos.ticket.renew.jitter=0.05
    sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \
        useKeyTab=true storeKey=true useTicketCache=false \
        keyTab="KEYTAB" \
        principal="USER@REALM";"#;

const CACHE: &str = "security.protocol=sasl_plaintext\nsasl.mechanisms=GSSAPI";

/// No shell would take it as it is.
const KEYTAB: &str = "a $(name)'s.keytab";

/// Its user is the second in the keytab, after one who may do nothing.
fn trial(options: &[&str]) -> Trial {
    let (trial, kdc) = (Trial::on(&site().broker), &site().kdc);
    kdc.add(&format!("other-{}", trial.user), &[], &trial.path(KEYTAB));
    kdc.add(&trial.user, &[&["+requires_preauth"], options].concat(), &trial.path(KEYTAB));
    add_rules(&site().broker, &trial.user, &trial.rules());
    trial
}

fn launch(trial: &Trial, address: &str, properties: &str) -> Launch {
    let text = properties.replace("USER", &trial.user).replace("REALM", REALM);
    let file = trial.write("client.properties", &text.replace("KEYTAB", &trial.path(KEYTAB)));
    (trial.launch_at(address).args(["-F", &file]))
        .env("KRB5_CONFIG", site().kdc.path("krb5.conf"))
        .env("KRB5CCNAME", trial.path("cache"))
        .env("PATH", trial.path("nothing"))
}

fn kinit(trial: &Trial, user: &str) -> Command {
    let mut kinit = site().kdc.tool("kinit");
    kinit.args(["-c", &trial.path("cache"), "-kt", &trial.path(KEYTAB), user]);
    kinit
}

#[test]
fn a_keytab_logs_in_from_either_kind_of_file_and_leaves_the_users_own_tickets_alone() {
    side_by_side([KCAT, JAVA], |properties| {
        let trial = trial(&[]);
        output_of(&mut kinit(&trial, &format!("other-{}", trial.user)));
        let tickets = fs::read(trial.path("cache")).unwrap();
        let mut connector = launch(&trial, &site().kerberos, properties).start();
        trial.expect_flow();
        connector.stop();
        trial.expect_each_once();
        assert_eq!(fs::read(trial.path("cache")).unwrap(), tickets);
        assert_eq!(connector.lines(&["warn", "Kafka:"]), [""; 0]);
    });
}

#[test]
fn without_a_keytab_the_tickets_are_the_users_own_or_those_of_their_command() {
    side_by_side([false, true], |has_command| {
        let trial = trial(&[]);
        let mut launch = launch(&trial, &site().kerberos, CACHE);
        if has_command {
            let keytab = trial.path("*.keytab");
            launch =
                with_command(launch, &format!("kinit -kt {keytab} %{{sasl.kerberos.principal}}"))
                    .args(["-X", &format!("sasl.kerberos.principal={}", trial.user)]);
        } else {
            output_of(&mut kinit(&trial, &trial.user));
        }
        let mut connector = launch.start();
        trial.expect_flow();
        connector.stop();
        assert_eq!(connector.lines(&["warn", "Kerberos"]), [""; 0]);
    });
}

fn with_command(launch: Launch, command: &str) -> Launch {
    (launch.env("DURATON_KAFKA_X_SASL_KERBEROS_KINIT_CMD", command))
        .env("PATH", std::env::var("PATH").unwrap())
}

#[test]
fn a_command_that_hangs_holds_up_neither_delivery_nor_a_stop() {
    let trial = trial(&[]);
    let [keytab, hang, hung] = ["*.keytab", "hang", "hung"].map(|name| trial.path(name));
    // It ends when the trial's directory goes.
    let command = format!(
        "kinit -kt {keytab} {}; while [ -e {hang} ]; do touch {hung}; sleep 0.2; done",
        trial.user
    );
    let launch = with_command(launch(&trial, &site().kerberos, CACHE), &command);
    let mut connector = launch.args(["-X", "sasl.kerberos.min.time.before.relogin=500"]).start();
    trial.expect_flow();
    trial.write("hang", "");
    wait_until("the command to hang", || fs::exists(&hung).unwrap());
    trial.feed_past(Duration::from_secs(1));
    trial.expect_flow();
    connector.stop();
    trial.expect_each_once();
}

#[test]
fn a_command_that_fails_is_explained_and_not_shown() {
    let trial = trial(&[]);
    trial.duraton.accept_all();
    let command = format!("echo hush | kinit {}", trial.user);
    let launch = with_command(launch(&trial, &site().kerberos, CACHE), &command);
    let connector = launch.clone().args(["-vv", "-X", "debug=all"]).start();
    let words = ["kinit.cmd ended with", "Password incorrect", "by hand"];
    let probes = check(launch, 1, &[("brokers", "fail", &words)]);
    connector.wait_log(&words);
    assert!(!format!("{probes:?}{}", connector.log()).contains("hush"));
}

#[test]
fn delivery_outlives_its_tickets_its_connections_its_kdc_and_its_keys() {
    let trial = trial(&["-maxlife", &format!("{}sec", TICKET_LIFETIME.as_secs())]);
    let config = trial.write("krb5.conf", &client_config(site().kdc.port));
    let launch = launch(&trial, &site().relayed, KCAT).env("KRB5_CONFIG", config);
    let mut connector = launch.start();
    trial.expect_flow();
    trial.feed_past(TICKET_LIFETIME + TICKET_LIFETIME / 4);
    trial.expect_flow();
    cut();
    trial.expect_flow();
    assert_eq!(connector.lines(&["Kerberos"]), [""; 0]);

    trial.write("krb5.conf", &client_config(free_port()));
    trial.feed_until("the log to name the KDC", || !connector.lines(&["warn", "KDC"]).is_empty());
    site().kdc.new_keys(&trial.user, &trial.path(KEYTAB));
    trial.write("krb5.conf", &client_config(site().kdc.port));
    cut();
    trial.expect_flow();
    connector.stop();
}

#[test]
fn a_keytab_that_cannot_work_is_refused_at_the_start() {
    let trial = trial(&[]);
    trial.write("text", "no keytab");
    let (absent, text, held) =
        (trial.path("absent"), trial.path("text"), format!("{}@", trial.user));
    for (property, words) in [
        (format!("keytab={absent}"), [&*absent, "can't be read"]),
        (format!("keytab={}", trial.path("")), ["keytab", "not a regular file"]),
        (format!("keytab={text}"), [&*text, "is no keytab"]),
        ("principal=nobody".into(), ["no key for nobody", &held]),
        ("principal=".into(), ["several principals", &held]),
    ] {
        let launch = launch(&trial, &site().kerberos, KCAT);
        let launch = launch.args(["-X", &format!("sasl.kerberos.{property}")]);
        for command in ["run", "check"] {
            let mut ran = launch.clone().args([command]).start();
            ran.expect_exit(2);
            ran.wait_log(&words);
        }
    }
}

#[test]
fn check_names_a_kdc_that_never_answers() {
    let (trial, port) = (trial(&[]), free_port());
    let at = ("127.0.0.1", port);
    let _silent = (UdpSocket::bind(at).unwrap(), TcpListener::bind(at).unwrap());
    trial.duraton.accept_all();
    let launch = launch(&trial, &site().kerberos, KCAT);
    let launch = launch.env("KRB5_CONFIG", trial.write("conf", &client_config(port)));
    let mut connector = launch.start();
    check(launch, 1, &[("brokers", "fail", &["no answer", "the KDC answers"])]);
    connector.stop();
}

#[test]
fn a_reload_to_another_principal_is_refused() {
    let trial = trial(&[]);
    let write =
        |user| trial.write("c.yaml", &format!("kafka:\n  sasl.kerberos.principal: {user}\n"));
    let file = write(trial.user.clone());
    let mut connector = launch(&trial, &site().kerberos, KCAT).args(["-c", &file]).start();
    trial.expect_flow();
    write(format!("other-{}", trial.user));
    connector.signal(libc::SIGHUP);
    connector.wait_log(&["reload is refused", "principal", "restart"]);
    trial.expect_flow();
    connector.stop();
}

#[test]
fn another_principal_in_a_watched_file_is_not_said_to_be_in_use() {
    let trial = trial(&[]);
    let reference = format!("${{file:{}}}", trial.write("principal", &trial.user));
    let mut connector = launch(&trial, &site().kerberos, &KCAT.replace("USER", &reference)).start();
    trial.expect_flow();
    trial.write("principal", &format!("other-{}", trial.user));
    let line = connector.wait_log(&["Kafka credentials"]);
    assert!(line.contains("old ones stay in use") && line.contains("takes a restart"), "{line}");
    connector.stop();
}

#[test]
fn check_and_the_log_explain_each_failure() {
    let mut cases = vec![
        ("no KDC", ["Cannot contact any KDC", "krb5.conf"]),
        ("unknown service", ["not found in Kerberos database", "sasl.kerberos.service.name"]),
        ("another's service", ["the broker refuses the ticket", "sasl.kerberos.service.name"]),
        ("old keys", ["Preauthentication failed", "export it again"]),
        ("deleted", ["not found in Kerberos database", "sasl.kerberos.principal"]),
        ("skew", ["Clock skew too great", "clocks"]),
        ("no ticket", ["No Kerberos credentials", "kinit"]),
    ];
    // A vendored build holds the plugin.
    if !cfg!(feature = "vendored") && std::env::var_os("E2E_BINARY").is_none() {
        cases.push(("no plugin", ["GSSAPI plugin", "libsasl2-modules-gssapi-mit"]));
    }
    side_by_side(cases, |(case, words)| {
        let (trial, kdc) = (trial(&[]), &site().kdc);
        let usual =
            launch(&trial, &site().kerberos, if case == "no ticket" { CACHE } else { KCAT });
        let service = ["-X", &format!("sasl.kerberos.service.name={}", trial.user)];
        match case {
            "old keys" => kdc.new_keys(&trial.user, &trial.path("newer")),
            "deleted" => kdc.admin(&["delprinc", &trial.user]),
            "another's service" => {
                kdc.add(&format!("{}/127.0.0.1", trial.user), &[], &trial.path("s"))
            }
            _ => {}
        }
        let launch = match case {
            "no KDC" => usual.env("KRB5_CONFIG", trial.write("conf", &client_config(free_port()))),
            "unknown service" | "another's service" => usual.args(service),
            "no plugin" => usual.env("SASL_PATH", trial.path("nothing")),
            _ => usual,
        };
        let ahead = (case == "skew").then(Kdc::an_hour_ahead);
        let launch = ahead.iter().fold(launch, |launch, kdc| {
            fs::remove_file(trial.path(KEYTAB)).unwrap();
            kdc.add(&trial.user, &["+requires_preauth"], &trial.path(KEYTAB));
            launch.env("KRB5_CONFIG", kdc.path("krb5.conf"))
        });
        trial.duraton.accept_all();
        let connector = launch.start();
        check(launch, 1, &[("brokers", "fail", &[&["the login failed"], &words[..]].concat())]);
        connector.wait_log(&words);
    });
}
