//! No output holds a secret, however wrongly it was given.

use crate::process::{Ran, SILENT, command, run, run_until};

const SECRET: &str = "hunter2";

#[track_caller]
fn assert_no_secret(ran: &Ran) {
    let output = format!("{}{}", ran.stdout, ran.stderr);
    assert!(!output.is_empty() && !output.to_lowercase().contains("hunter"), "{ran:#?}");
}

fn with_secrets(line: &str) -> std::process::Command {
    let line = format!(
        "RUST_LOG=trace,ureq=trace DURATON_API_KEY=$ DURATON_KAFKA_X_SASL_PASSWORD=$ \
         DURATON_KAFKA_APIKEY=$ DURATON_URL=http://u:$@{}/?token=$ {line}",
        *SILENT
    );
    command(&line.replace('$', SECRET))
}

#[test]
fn no_refusal_repeats_a_secret() {
    for line in [
        "--retry-min 5",
        "--api-key=$",
        "--api-key $",
        "--api-key -$",
        "--apikey=$",
        "--apikey:$",
        "--log-payloads=$",
        "$",
        "run $",
        "completions $",
        "DURATON_API_KEY=$\n$",
        "--api-key-file missing",
        "--url ftp://u:$@h.invalid",
        "--url u:$@h.invalid",
        "--url http://u:$@h.invalid:99999",
        "--url http://u:1/$@h.invalid",
        "--url http://u:1#$@h.invalid",
        "--url http://h.invalid:0?token=$",
        "-b u:$@h.invalid",
        "-b u:$,x@h.invalid",
        "-X $",
        "-X sasl.password $",
        "-X sasl.password:$=",
        "-X sasl.pasword=$",
        "-X sasl.jaas.config=$",
        "-X sasl.oauthbearer.grant.type=$",
        "-X bootstrap.servers=u:$@h.invalid",
        "DURATON_KAFKA_X_SASL_PASWORD=$",
    ] {
        let ran = run(&mut with_secrets(&format!("{line} -G g -t t")));
        assert_eq!(ran.code, Some(2), "{ran:#?}");
        assert_no_secret(&ran);
    }
}

#[test]
fn help_shows_no_variables_value() {
    for line in ["-h", "--help", "run --help", "completions bash"] {
        assert_no_secret(&run(&mut with_secrets(line)));
    }
}

#[test]
fn a_start_at_trace_level_shows_no_secret() {
    let line = "-G g -t t -X security.protocol=sasl_plaintext -X sasl.mechanism=PLAIN \
                -X sasl.username=u -X debug=conf,broker";
    let ran = run_until(&mut with_secrets(line), |log| {
        log.contains("sasl.password") && log.contains("/events")
    });
    assert_eq!(ran.code, None, "{ran:#?}");
    assert_no_secret(&ran);
}

#[test]
fn the_secret_of_an_overridden_property_need_not_be_there() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("c.yaml");
    std::fs::write(&file, "kafka.client.id: ${file:missing}").unwrap();
    let check = |flags| run(command(&format!("check --offline -G g -t t {flags} -c")).arg(&file));
    assert_eq!(check("-X client.id=a").code, Some(0));
    assert_eq!(check("-X client.rack=a").code, Some(2));
}
