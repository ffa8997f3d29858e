//! Cargo's build script. It tells the binary which commit it is built from.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    let commit = of_crate().or_else(of_checkout).unwrap_or_else(|| "unknown".into());
    println!("cargo::rerun-if-changed=scripts/build.rs");
    println!("cargo::rustc-env=DURATON_KAFKA_COMMIT={commit:.12}");
}

/// `cargo package` leaves the commit in a file.
fn of_crate() -> Option<String> {
    let info = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(info.split_once("\"sha1\"")?.1.split('"').nth(1)?.into())
}

fn of_checkout() -> Option<String> {
    // A source archive may lie inside another project's repository.
    fs::symlink_metadata(".git").ok()?;
    // Only for a release, or each commit would rebuild every test.
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let logs = git(&["rev-parse", "--git-path", "logs/HEAD"]);
        let head = git(&["rev-parse", "--git-path", "HEAD"]);
        for path in [logs, head].into_iter().flatten().filter(|path| Path::new(path).exists()) {
            println!("cargo::rerun-if-changed={path}");
        }
    } else {
        println!("cargo::rerun-if-changed=src");
    }
    git(&["rev-parse", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
