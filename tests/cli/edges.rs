//! The limit of 1 MiB on a file, at its edge and past it, with a cap on the process's memory.

use std::fs;
use std::os::unix::process::CommandExt;

use rlimit::Resource;
use tempfile::NamedTempFile;

use crate::process::{Ran, command, run};

const MIB: usize = 1 << 20;
const MEMORY: u64 = 128 << 20;

/// `FILE` in `flags` stands for the file.
fn start(flags: &str, file: &NamedTempFile) -> Ran {
    let flags = flags.replace("FILE", file.path().to_str().unwrap());
    let mut command = command(&format!("preview --stdin {flags}"));
    let record = holding("1");
    command.stdin(record.reopen().unwrap());
    let cap = || Resource::CORE.set(0, 0).and(Resource::DATA.set(MEMORY, MEMORY));
    // SAFETY: these are bare system calls, which are allowed between fork and exec.
    run(unsafe { command.pre_exec(cap) })
}

fn holding(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_file_has_up_to_1_mib() {
    let huge = holding("");
    huge.as_file().set_len(8 * MEMORY).unwrap();
    for (flags, text, sign) in [
        ("-c FILE", "duraton: {app: shop}", r#""app":"shop""#),
        ("-F FILE", "key.serializer=a", "ignored: key.serializer"),
        ("--app ${file:FILE}", "shop", r#""app":"shop""#),
    ] {
        let ending = |bytes: usize| holding(&(" ".repeat(bytes - text.len()) + text));
        let ran = start(flags, &ending(MIB));
        assert!(ran.code == Some(0) && (ran.stdout + &ran.stderr).contains(sign), "{flags}");
        start(flags, &ending(MIB + 1)).refused(&["over 1 MiB"]);
        start(flags, &huge).refused(&["over 1 MiB"]);
    }
}

/// As when a log or an export is given by mistake.
#[test]
fn a_wrong_file_within_the_limit_is_refused_in_a_few_lines() {
    let many = String::from_iter((0..MIB / 16).map(|n| format!("key.{n:05x}: text\n")));
    let long = format!("? {}\n: text\n", "k".repeat(MIB - 16));
    let name = format!("{}=text", "k.".repeat(MIB / 4));
    for (flag, text) in [("-c", &many), ("-F", &many), ("-c", &long), ("-F", &name)] {
        let ran = start(&format!("{flag} FILE"), &holding(text));
        assert!(
            ran.code == Some(2) && ran.stderr.len() < 32 << 10,
            "{:.2000}",
            format!("{ran:#?}")
        );
    }
}

#[test]
fn references_bring_at_most_1_mib_into_a_value() {
    let part = holding(&"x".repeat(MIB / 2));
    let times = |count| format!("--dedupe-prefix {}", "${file:FILE}".repeat(count));
    assert_eq!(start(&times(2), &part).code, Some(0));
    start(&(times(2) + "${env:UNSET:-x}"), &part).refused(&["over 1 MiB"]);
    start(&times(1000), &part).refused(&["over 1 MiB"]);
}
