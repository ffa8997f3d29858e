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

/// Every subcommand that the help lists, nested ones too.
fn subcommands(parent: &str) -> Vec<String> {
    let help = stdout(&format!("{parent} --help"));
    let listed = help.split_once("\nCommands:\n").map_or("", |(_, rest)| rest).lines();
    let names = listed.map_while(|line| line.split_whitespace().next());
    let names = names.map(|name| format!("{parent} {name}").trim().to_owned());
    names.flat_map(|name| [vec![name.clone()], subcommands(&name)].concat()).collect()
}

/// The long flags that a help lists, in its order.
fn flags(help: &str) -> Vec<&str> {
    let entries = help.lines().filter_map(|line| line.get(6..)?.strip_prefix("--"));
    entries.map(|entry| entry.split([' ', '.']).next().unwrap()).collect()
}

#[test]
fn each_command_shows_its_own_flags() {
    // The first flags of -h; settings that only --help shows; settings that neither shows.
    let cases = [
        ("run", "config brokers group topics", "listen concurrency", ""),
        ("check", "offline route json config brokers", "listen filter", ""),
        ("preview", "count stdin route json config", "tag schema-registry", "listen retry-min"),
        ("offsets", "config brokers group", "topic-pattern", "url filter assign"),
        ("offsets show", "json config brokers group", "topic-pattern", "url filter assign"),
        ("offsets reset", "to execute json config", "topic-pattern", "url filter assign"),
        ("explain", "search-limit json config", "on-poison transform", "url listen"),
        ("find", "key where since until count route json config", "transform", "url listen"),
        ("status", "watch check all ready json config brokers group", "control-topic", "url"),
        ("pause", "reason all json config brokers group", "log-format", "url admin-key-file"),
        ("resume", "reason all json config brokers group", "log-format", "url from"),
        ("skip", "execute reason discard json config", "control-topic", "url listen"),
        ("reload", "json listen config admin-token-file", "log-format", "brokers url"),
        (
            "replay",
            "dry-run status since until sink route json poison-topic",
            "transform group",
            "listen from",
        ),
        (
            "backfill",
            "until again execute route json from",
            "transform",
            "listen poison-exactly-once",
        ),
        ("import", "help", "", "config"),
        ("import connect", "worker", "", "config"),
        ("demo", "help", "", "config"),
        ("completions", "help", "", "config"),
    ];
    assert_eq!(subcommands(""), cases.map(|case| case.0));
    for (name, first, only_long, neither) in cases {
        for columns in ["", "COLUMNS=80", "COLUMNS=200"] {
            let help = stdout(&format!("{columns} {name} -h"));
            assert!(help.lines().count() <= 60 && help.lines().all(|l| l.len() <= 80), "{help}");
        }
        let (short, long) = (stdout(&format!("{name} -h")), stdout(&format!("{name} --help")));
        let (short, long) = (flags(&short), flags(&long));
        assert!(short.starts_with(&Vec::from_iter(first.split(' '))), "{name}: {short:?}");
        assert!(short.iter().all(|flag| long.contains(flag)), "{name}: {long:?}");
        for flag in only_long.split_whitespace() {
            assert!(long.contains(&flag) && !short.contains(&flag), "{name} --{flag}");
        }
        for flag in neither.split_whitespace() {
            assert!(!long.contains(&flag), "{name} --{flag}");
        }
    }
    assert!(stdout("status --help").lines().count() <= 120);
}

#[test]
fn a_command_accepts_the_settings_that_it_does_not_show() {
    // The parser stops at a flag that it does not know, before it comes to -h.
    let all = settings::ALL.iter().map(|setting| match setting.takes_value() {
        true => format!("--{}=1 ", setting.flag),
        false => format!("--{} ", setting.flag),
    });
    let all = String::from_iter(all);
    let takes_none = ["import", "import connect", "demo", "completions"];
    for name in subcommands("").iter().filter(|it| !takes_none.contains(&&it[..])) {
        assert_eq!(stdout(&format!("{name} {all} -h")), stdout(&format!("{name} -h")));
    }
    run(&mut command("status --no-such-flag -h")).refused(&["no option"]);
}

#[test]
fn help_calls_the_poison_topic_a_dead_letter_queue() {
    for line in ["-h", "--help"] {
        assert!(stdout(line).contains("dead-letter"), "{line}");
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
    let short = stdout("-V");
    assert_eq!(short, format!("duraton-kafka {}\n", env!("CARGO_PKG_VERSION")));
    let built = r"^commit ([0-9a-f]{12}|unknown)\nlibrdkafka \d+\.\d+\.\d+\S*\n$";
    let long = stdout("--version");
    assert!(
        regex::Regex::new(built).unwrap().is_match(long.strip_prefix(&short).unwrap()),
        "{long}"
    );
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
    let ran = run(cargo.args([
        "tree",
        "--locked",
        "--edges",
        "normal",
        "--prefix",
        "none",
        "--format",
        "{p} [{f}]",
    ]));
    let crates: Vec<_> = ran.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"rdkafka"), "{ran:#?}");
    // AWS's signer names a lock of tokio's. The runtime is the feature `rt`.
    for tokio in ran.stdout.lines().filter(|line| line.starts_with("tokio ")) {
        assert!(tokio.contains(" [default,sync]") || tokio.contains(" [sync]"), "{tokio}");
    }
    for runtime in ["async-std", "smol", "async-executor"] {
        assert!(!crates.contains(&runtime), "{runtime}");
    }
}
