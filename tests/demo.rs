//! `duraton-kafka demo`, through the binary. It needs no broker.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

fn demo() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
    command.arg("demo").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A demo that has shown its first accepted record.
fn under_way() -> (Child, BufReader<ChildStdout>) {
    let mut child = demo().spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let started = stdout.by_ref().lines().any(|line| line.unwrap().contains("202 accepted"));
    assert!(started, "{:?}", child.wait_with_output());
    (child, stdout)
}

#[track_caller]
fn assert_clean_end(child: Child) {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_demo_accounts_for_every_record_whatever_the_environment_says() {
    let output = demo()
        .env("DURATON_URL", "not a URL")
        .env("DURATON_APP", "from-the-environment")
        .env("DURATON_KAFKA_RETRY_MIN", "never")
        .env("DURATON_KAFKA_X_SECURITY_PROTOCOL", "ssl")
        .env("http_proxy", "not a proxy")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert!(!stdout.contains("from-the-environment") && !stdout.contains('\x1b'), "{stdout}");

    let shown = [
        "202 accepted",
        "503 unavailable",
        "Committed offset: still 4.",
        "422 refused",
        "shop: north",
        "duraton.source.offset: 7",
        "duraton.status: 422",
    ];
    let mut rest = &*stdout;
    for text in shown {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("no {text:?} in turn:\n{stdout}")).1;
    }
    let total = |label: &str| -> usize {
        let row = rest.lines().find_map(|line| line.trim().strip_prefix(label)).expect(label);
        row.split_whitespace().next().unwrap().parse().unwrap()
    };
    let totals = ["produced", "accepted", "poison copies", "committed", "lost"].map(total);
    assert_eq!(totals, [9, 8, 1, 9, 0], "{stdout}");
    assert_eq!(total("retried"), stdout.matches("503 unavailable").count(), "{stdout}");
}

#[test]
fn ctrl_c_ends_the_demo_cleanly() {
    let (child, stdout) = under_way();
    // SAFETY: the id is that of our own child, which has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id().try_into().unwrap(), libc::SIGINT) }, 0);
    let rest = std::io::read_to_string(stdout).unwrap();
    assert!(rest.contains("Stopped before the end") && !rest.contains("Totals"), "{rest}");
    assert_clean_end(child);
}

#[test]
fn a_closed_stdout_ends_the_demo_cleanly() {
    let (child, stdout) = under_way();
    drop(stdout);
    assert_clean_end(child);
}
