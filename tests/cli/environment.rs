//! Variables: their forms, and how they rank against flags.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use duraton_kafka::config::{Kind, settings};

use crate::process::{check_refusals, command, run, run_until};

const NOT_UTF8: &[u8] = b"a\xff";

#[test]
fn every_setting_has_a_variable_and_survives_bytes_that_are_not_utf8() {
    for setting in settings::ALL.iter() {
        let key = if setting.kind == Kind::Properties { "CLIENT_ID" } else { "" };
        let variable = setting.variable() + key;
        let mut commands = vec![(command("run"), format!("from the variable {variable}"))];
        commands[0].0.env(&variable, OsStr::from_bytes(NOT_UTF8));
        if setting.takes_value() {
            commands
                .push((command(&format!("--{}", setting.flag)), "from the command line".into()));
            commands[1].0.arg(OsStr::from_bytes(NOT_UTF8));
        }
        for (mut command, origin) in commands {
            let ran = run(&mut command);
            assert!(ran.code == Some(2) && ran.stderr.contains(&origin), "{ran:#?}");
        }
    }
    let mut stray = command("-G g");
    stray
        .env(OsStr::from_bytes(b"DURATON_KAFKA_\xff"), "1")
        .env("RUST_LOG", OsStr::from_bytes(NOT_UTF8));
    run(&mut stray).refused(&["nothing to read"]);
    run(stray.arg(OsStr::from_bytes(NOT_UTF8))).refused(&["argument 3"]);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_default() {
    check_refusals(&[
        (
            "DURATON_KAFKA_RETRY_MAX=1ms",
            &["'500ms' by default", "'1ms' from the variable DURATON_KAFKA_RETRY_MAX"],
        ),
        ("DURATON_KAFKA_RETRY_MAX=junk --retry-max 2ms", &["'2ms' from the command line"]),
        ("DURATON_KAFKA_RETRY_MIN= --retry-max 2ms", &["'500ms' by default"]),
        ("DURATON_KAFKA_TOPICS=a/b -t c/d", &["'c/d'"]),
        ("DURATON_KAFKA_X_PRODUCER_ACKS=all -X acks=1", &["'1' from the command line"]),
        ("DURATON_KAFKA_X_ACKS=0 -X request.required.acks=all --from 1", &["duraton.from"]),
    ]);
}

#[test]
fn variables_hold_lists_lines_and_switches() {
    check_refusals(&[
        ("DURATON_KAFKA_RETRY_STATUSES=409,200", &["has '200'"]),
        ("DURATON_KAFKA_EXIT_AT_END=maybe", &["duraton.exitAtEnd", "true or false"]),
        ("DURATON_KAFKA_EXIT_AT_END=YES DURATON_KAFKA_LOG_PAYLOADS=0 --from 1", &["duraton.from"]),
    ]);
    run(&mut command("DURATON_KAFKA_ASSIGN=a:0,1\nb\nc:x\n")).refused(&["has 'c:x'"]);
}

#[test]
fn what_has_no_effect_draws_a_warning_and_the_connector_starts() {
    for (line, warning) in [
        ("DURATON_KAFKA_RETRY_MN=1s", "did you mean DURATON_KAFKA_RETRY_MIN?"),
        ("DURATON_KAFKA_URL=x", "did you mean DURATON_URL?"),
        ("DURATON_KAFKA_API_KEY=x", "did you mean DURATON_API_KEY?"),
        ("DURATON_KAFKA_PORT=tcp://service.invalid:80", "DURATON_KAFKA_PORT names no setting"),
        ("RUST_LOG=a=b=c", "RUST_LOG is 'a=b=c', which is ignored"),
        ("--poison-topic p --on-poison commit-and-log", "nothing is copied there"),
        ("DURATON_KAFKA_FILTER=.key --filter .value", "replaces the whole list from the variable"),
        (
            "--event-name {{.type}}",
            r"'{{.type}}' is sent as written; for a field of the record, write \(.value.type)",
        ),
        ("--session s-${value.user.id}", r"write \(.value.user.id)"),
        ("--tag a=%{topic}", r"write \(.topic)"),
        (r"--dedupe-id \(.key){{f(x)}}", r"write \(.value.NAME)"),
        (r"--app \(.key)", "is no template"),
        ("--exclude-topics x", "has no effect"),
    ] {
        let ran =
            run_until(&mut command(&format!("{line} -G g -t t")), |log| log.contains(" INFO "));
        let warned = |line: &str| line.contains(" WARN ") && line.contains(warning);
        assert!(ran.code.is_none() && ran.stderr.lines().any(warned), "{ran:#?}");
    }
}
