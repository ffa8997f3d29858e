//! Help, completions, log levels, and streams that nobody reads.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread;

use duraton_kafka::config::{Secrecy, settings};

use crate::process::{PATIENCE, bare, command, run, run_until};

fn stdout(line: &str) -> String {
    let ran = run(&mut command(line));
    assert!(ran.code == Some(0) && ran.stderr.is_empty(), "{ran:#?}");
    ran.stdout
}

#[test]
fn no_arguments_give_a_short_usage() {
    let ran = run(bare().env("DURATON_API_KEY", "for the SDK"));
    assert!(ran.code == Some(2) && ran.stderr.lines().count() < 12, "{ran:#?}");
    assert!(ran.stderr.contains("-t orders") && ran.stderr.contains("--help"), "{ran:#?}");
}

#[test]
fn short_help_fits_a_screen() {
    for line in ["-h", "run -h"] {
        let help = stdout(line);
        assert!(help.lines().count() <= 24 && help.lines().all(|l| l.len() <= 80), "{help}");
        assert!(help.contains("--topics") && help.contains("'--help'"), "{help}");
    }
}

#[test]
fn long_help_has_every_setting_under_its_subject() {
    let help = stdout("--help");
    for setting in settings::ALL.iter() {
        assert!(help.contains(&setting.variable()), "{setting}");
        if setting.secrecy != Secrecy::NoFlag {
            let (_, section) =
                help.split_once(&format!("\n{}:\n", setting.subject.title())).unwrap();
            let mut section = section.lines().take_while(|l| l.is_empty() || l.starts_with(' '));
            assert!(section.any(|l| l.contains(&format!(" --{}", setting.flag))), "{setting}");
        }
    }
}

#[test]
fn the_version_is_the_packages() {
    assert_eq!(stdout("-V"), format!("duraton-kafka {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn completions_offer_flags_and_their_choices() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(stdout(&format!("completions {shell}")).contains("poison-topic"), "{shell}");
    }
    for (words, offered) in [
        ("--poison-t", "--poison-topic"),
        ("--api", "--api-key-file"),
        ("--on-poison h", "halt"),
        ("run --tombstones s", "skip"),
    ] {
        let script = format!(
            "{}\nCOMP_WORDS=(duraton-kafka {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             read -ra spec <<<\"$(complete -p duraton-kafka)\"
             \"${{spec[${{#spec[@]}}-2]}}\" duraton-kafka \"${{COMP_WORDS[COMP_CWORD]}}\" \"${{COMP_WORDS[COMP_CWORD-1]}}\"
             echo \"${{COMPREPLY[*]}}\"",
            stdout("completions bash")
        );
        // The script is longer than one argument may be.
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        let ran = run(Command::new("bash").arg(file.path()));
        assert_eq!(ran.stdout.trim(), offered, "{words}: {}", ran.stderr);
    }
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    for (line, code) in [
        ("-h", 0),
        ("--help", 0),
        ("-V", 0),
        ("completions zsh", 0),
        ("--no-such-flag", 2),
        ("RUST_LOG=a=b=c -G g", 2),
    ] {
        let status = command(line).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{line}");
    }
    assert_eq!(bare().stderr(closed()).status().unwrap().code(), Some(2));
}

#[test]
fn the_connector_runs_and_stops_cleanly_with_its_log_closed() {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("-G g -t t -vv --shutdown-timeout 1s -b {}", broker.local_addr().unwrap());
    let mut child = command(&line).stderr(std::io::pipe().unwrap().1).spawn().unwrap();
    // Each connection is dropped, so by the second there has been a failure to log.
    let (sender, tried_twice) = crossbeam_channel::bounded(1);
    thread::spawn(move || sender.send(broker.incoming().take(2).count()));
    let tried_twice = tried_twice.recv_timeout(PATIENCE);
    Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap();
    assert_eq!((child.wait().unwrap().code(), tried_twice), (Some(0), Ok(2)));
}

#[test]
fn the_level_comes_from_flags_then_rust_log() {
    // A timeout this short has the broker's silence logged at once, after all the start-up lines.
    let noisy = "-G g -t t -X debug=broker -X api.version.request.timeout.ms=50";
    for (line, shown, hidden) in [
        ("", "INFO", "DEBUG"),
        ("RUST_LOG=another_program=debug", "INFO", "DEBUG"),
        ("RUST_LOG=warn", "WARN", "INFO"),
        ("RUST_LOG=trace -q", "WARN", "INFO"),
        ("DURATON_KAFKA_VERBOSE=2 -q", "WARN", "INFO"),
        ("RUST_LOG=off -v", "DEBUG", "TRACE"),
        ("DURATON_KAFKA_QUIET=1 -v run -v", "TRACE", "no level"),
    ] {
        let has = |log: &str, level| log.lines().any(|l| l.split(' ').nth(1) == Some(level));
        let ran = run_until(&mut command(&format!("{line} {noisy}")), |log| {
            has(log, shown) && (has(log, "WARN") || has(log, "ERROR"))
        });
        assert!(has(&ran.stderr, shown) && !has(&ran.stderr, hidden), "{ran:#?}");
    }
}

#[test]
fn no_async_runtime_is_linked() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    let ran = run(cargo.args(["tree", "--locked", "--edges", "normal", "--prefix", "none"]));
    let crates: Vec<_> = ran.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"rdkafka"), "{ran:#?}");
    for runtime in ["tokio", "async-std", "smol", "async-executor"] {
        assert!(!crates.contains(&runtime), "{runtime}");
    }
}
