//! Builds the argument parser, its help and its completions from the table of settings.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use crate::commands;
use crate::commands::arguments::{EXAMPLE, Subcommand, flag};
use crate::commands::output::print;
use crate::config::settings::*;
use crate::config::{Secrecy, Setting, Subject};

const NAME: &str = "duraton-kafka";

const ABOUT_POISON: &str = "A record that Duraton refuses is poison. It is logged and discarded, or copied \
to a poison topic, which is a dead-letter queue (DLQ).";

const SYNTAX: &str = "\
A flag beats its variable, and an empty variable counts as unset. A duration needs a unit: 250ms, \
1.5s, 2m. A list takes commas or a repeated flag, and any other value is given once.";

const AFTER_RUN: &str = "\
The API key comes from DURATON_API_KEY or --api-key-file.

Exit status:
  0  stopped by a signal, or reached the end
  1  a fatal error
  2  bad usage or settings; nothing was consumed
  3  halted on a poison record

The manual has the delivery rules: man duraton-kafka";

const AFTER_OTHERS: &str = "\
It accepts every option of run. The manual has its exit statuses: man duraton-kafka";

const COMPLETIONS: Subcommand = Subcommand {
    name: "completions",
    define: |command| {
        let shell = Arg::new("shell").value_name("SHELL").value_parser(value_parser!(Shell));
        command.about("Print completions for a shell").arg(shell.required(true))
    },
    takes_settings: false,
    run: |matches, _| Ok(print(&completions(matches))),
};

pub(super) fn subcommands() -> impl Iterator<Item = &'static Subcommand> {
    commands::ALL.iter().chain([&COMPLETIONS])
}

/// The settings that a command's `-h` shows, the most used first.
fn common_settings(command: &str) -> Vec<&'static Setting> {
    let source = [&CONFIG, &BROKERS, &GROUP, &TOPICS];
    let (before, after): (&[_], &[_]) = match command {
        "reload" => (&[], &[&LISTEN, &CONFIG, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE]),
        "status" | "pause" | "resume" => (
            &[&CONFIG, &BROKERS, &GROUP, &PROPERTY],
            &[&LISTEN, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE],
        ),
        "skip" => (&[&CONFIG, &BROKERS, &GROUP], &[&PROPERTY, &PROPERTIES_FILE]),
        "find" => (&source, &[&VALUE_FORMAT, &KEY_FORMAT, &POISON_TOPIC, &PROPERTY]),
        "backfill" => (
            &[&FROM, &CONFIG, &BROKERS, &GROUP, &TOPICS],
            &[&URL, &API_KEY_FILE, &CONCURRENCY, &RATE_LIMIT, &PROPERTY],
        ),
        "offsets" => (&source, &[&FROM, &PROPERTY, &PROPERTIES_FILE]),
        "explain" => (&source, &[&POISON_TOPIC, &FILTER, &PROPERTY, &LOG_PAYLOADS]),
        "preview" => {
            (&source, &[&FILTER, &TRANSFORM, &EVENT_NAME, &VALUE_FORMAT, &FROM, &PROPERTY])
        }
        "replay" => (
            &[&POISON_TOPIC, &CONFIG, &BROKERS, &TOPICS],
            &[&URL, &API_KEY_FILE, &RATE_LIMIT, &PROPERTY, &VERBOSE],
        ),
        "check" => (&source, &[&URL, &API_KEY_FILE, &POISON_TOPIC, &PROPERTY, &VERBOSE]),
        _ => (
            &source,
            &[
                &TOPIC_PATTERN,
                &ASSIGN,
                &FROM,
                &EXIT_AT_END,
                &PROPERTY,
                &URL,
                &API_KEY_FILE,
                &ON_POISON,
                &POISON_TOPIC,
                &VERBOSE,
            ],
        ),
    };
    [before, after].concat()
}

/// Whether a setting has a flag that means something to a command, and so is in its `--help`.
fn applies(command: &str, setting: &Setting) -> bool {
    use Subject::{Duraton, Events, File, Kafka, Logs, Poison, Registry, Retries, Speed};
    let is_in = |list: &[&Setting]| list.iter().any(|it| it.flag == setting.flag);
    let is_about = |subjects: &[Subject]| subjects.contains(&setting.subject);
    let reads_kafka = is_about(&[File, Kafka, Logs]) && !is_in(&[&TOPIC_REFRESH, &EXIT_AT_END]);
    let makes_events = reads_kafka || is_about(&[Events, Registry]);
    match command {
        _ if setting.secrecy == Secrecy::NoFlag => false,
        _ if *setting == CONTROL_TOPIC => {
            matches!(command, "run" | "check" | "status" | "pause" | "resume" | "skip")
        }
        "reload" => is_in(&common_settings(command)) || is_in(&[&LOG_FORMAT]),
        "status" | "pause" | "resume" | "skip" => {
            is_in(&common_settings(command)) || is_in(&[&TOPICS, &PROPERTIES_FILE, &LOG_FORMAT])
        }
        "backfill" => {
            let sends = is_about(&[Duraton, Retries, Poison, Speed]) || is_in(&[&SHUTDOWN_TIMEOUT]);
            (makes_events || sends) && !is_in(&[&POISON_EXACTLY_ONCE])
        }
        "offsets" => reads_kafka && !is_in(&[&ASSIGN, &LOG_PAYLOADS]),
        "explain" | "find" => makes_events || is_in(&[&ON_POISON, &POISON_TOPIC]),
        "preview" => makes_events || is_in(&[&URL, &API_KEY_FILE, &HTTP_HEADER]),
        "replay" => {
            let sends = is_about(&[Duraton, Retries])
                || is_in(&[&POISON_TOPIC, &POISON_STATUSES, &RATE_LIMIT, &SHUTDOWN_TIMEOUT]);
            (makes_events || sends) && !is_in(&[&FROM])
        }
        _ => true,
    }
}

/// A setting's own summary is the connector's view, which would mislead those who call its listener.
fn summary(command: &str, setting: &Setting) -> &'static str {
    match setting.flag {
        "from" if command == "backfill" => {
            "earliest, a time, a span such as 2h, an offset, or TOPIC:P=OFFSET,..."
        }
        "group" if !matches!(command, "run" | "check" | "preview") => {
            "The connector's consumer group"
        }
        _ if !matches!(command, "status" | "pause" | "resume" | "reload") => setting.summary,
        "listen" => "Where one connector listens",
        "admin-cert-file" => "Use HTTPS, and trust this certificate",
        _ => setting.summary,
    }
}

/// For parsing, and for `--help`. A setting that a command does not show is accepted all the same.
pub(super) fn command() -> Command {
    command_with(|command| {
        let described = |setting: &&Setting| {
            let facts =
                setting.facts().into_iter().map(|(name, fact)| format!("\n[{name}: {fact}]"));
            let (summary, facts) = (summary(command, setting), String::from_iter(facts));
            flag(setting)
                .long_help(format!("{summary}. {}{facts}", setting.details))
                .help_heading(setting.subject.title())
                .hide(!applies(command, setting))
        };
        ALL.iter().map(described).collect()
    })
}

/// For `-h`: the common options in one block and the commands by name, so that they fit a screen.
pub(super) fn for_short_help() -> Command {
    let names: Vec<_> = subcommands().map(|subcommand| subcommand.name).collect();
    let lines: Vec<_> = names.chunks(7).map(|line| line.join(", ")).collect();
    let flags = |command: &str| {
        let common = common_settings(command);
        let others = ALL.iter().filter(|it| common.iter().all(|common| common.flag != it.flag));
        let shown = common.iter().map(|setting| summarised(command, setting));
        shown.chain(others.map(|setting| flag(setting).hide(true))).collect()
    };
    command_with(flags)
        .max_term_width(80)
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .after_help(format!("Commands: {}", lines.join(",\n          ")))
}

/// For completions, which offer a setting's choices, and would offer a hidden flag too.
fn for_completions() -> Command {
    command_with(|command| {
        let offered = ALL.iter().filter(|setting| applies(command, setting));
        let flags = offered.map(|setting| match setting.choices {
            [] => summarised(command, setting),
            choices => {
                summarised(command, setting).value_parser(PossibleValuesParser::new(choices))
            }
        });
        flags.collect()
    })
}

fn summarised(command: &str, setting: &Setting) -> Arg {
    let default = setting.default.filter(|_| (command, setting.flag) != ("backfill", "from"));
    let default = default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
    flag(setting).help(format!("{}{default}", summary(command, setting)))
}

/// `flags` gives the settings' flags for the command of that name.
fn command_with(flags: impl Fn(&str) -> Vec<Arg>) -> Command {
    let with_settings = |command, name| {
        let after = if name == "run" { AFTER_RUN } else { AFTER_OTHERS };
        with_flags(command, &flags(name), &format!("{SYNTAX} {after}"))
    };
    let subcommands = subcommands().map(|subcommand| {
        let command = (subcommand.define)(Command::new(subcommand.name));
        if subcommand.takes_settings { with_settings(command, subcommand.name) } else { command }
    });
    let description = env!("CARGO_PKG_DESCRIPTION");
    with_settings(Command::new(NAME), "run")
        .bin_name(NAME)
        .no_binary_name(true)
        .version(env!("CARGO_PKG_VERSION"))
        .long_version(format!(
            "{}\ncommit {}\nlibrdkafka {}",
            env!("CARGO_PKG_VERSION"),
            env!("DURATON_KAFKA_COMMIT"),
            crate::kafka::librdkafka_version()
        ))
        .about("Send the records of Kafka topics to Duraton as events")
        .long_about(format!("{description}.\n{ABOUT_POISON}\n\nExample:\n  {EXAMPLE}"))
        .override_usage("duraton-kafka [run] -G <NAME> -t <TOPICS> [OPTIONS]")
        .disable_help_subcommand(true)
        .max_term_width(100)
        .subcommands(subcommands)
}

/// The flags are not `global`, which would let those after a subcommand replace a list begun
/// before it.
fn with_flags(command: Command, flags: &[Arg], after_help: &str) -> Command {
    let command = command.mut_subcommands(|nested| with_flags(nested, flags, after_help));
    command.args(flags).after_long_help(after_help.to_owned())
}

fn completions(matches: &ArgMatches) -> String {
    let shell = *matches.get_one::<Shell>("shell").expect("the parser requires it");
    // The generator panics when a write fails, so it never sees stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut for_completions(), NAME, &mut script);
    // For bash it spells a hyphenated program's name in two ways, so nothing after a subcommand
    // would complete.
    String::from_utf8_lossy(&script).replace("duraton__subcmd__kafka", "duraton__kafka")
}
