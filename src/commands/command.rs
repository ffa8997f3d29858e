//! Builds the argument parser and its help from the table of settings.

use std::ffi::{OsStr, OsString};

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use super::SUBCOMMANDS;
use crate::config::{Kind, Secrecy, Setting, Typed, settings};

pub(super) const NAME: &str = "duraton-kafka";
pub(super) const EXAMPLE: &str =
    "duraton-kafka -b localhost:9092 -G orders-to-duraton -t orders --url http://localhost:6770";

const AFTER_LONG_HELP: &str = "\
A flag beats its variable, and an empty variable counts as unset. The API key comes from \
DURATON_API_KEY or --api-key-file. A duration needs a unit: 250ms, 1.5s, 2m. A list takes commas \
or a repeated flag, and any other value is given once.

Exit status:
  0  stopped by a signal, or reached the end; for check, no probe failed
  1  a fatal error; for check, a failed probe; for preview, a failed read
  2  bad usage or settings; nothing was consumed
  3  halted on a poison record

The manual has the delivery rules: man duraton-kafka";

/// Values stay raw here. Were clap to judge them, it would stop at the first bad one, and echo it.
pub(super) fn command() -> Command {
    command_with(settings::ALL.iter().map(|setting| argument(setting)).collect())
}

fn command_with(flags: Vec<Arg>) -> Command {
    let subcommands = SUBCOMMANDS.iter().map(|subcommand| {
        let command = (subcommand.define)(Command::new(subcommand.name));
        if subcommand.takes_settings { with_settings(command, &flags) } else { command }
    });
    with_settings(Command::new(NAME), &flags)
        .version(env!("CARGO_PKG_VERSION"))
        .about("Send the records of Kafka topics to Duraton as events")
        .long_about(format!("{}.\n\nExample:\n  {EXAMPLE}", env!("CARGO_PKG_DESCRIPTION")))
        .override_usage("duraton-kafka [run] -G <NAME> -t <TOPICS> [OPTIONS]")
        .disable_help_subcommand(true)
        .max_term_width(100)
        .subcommands(subcommands)
}

/// The flags are not `global`, which would let those after a subcommand replace a list begun
/// before it.
fn with_settings(command: Command, flags: &[Arg]) -> Command {
    let command = command.mut_subcommands(|nested| with_settings(nested, flags));
    command.args(flags).after_long_help(AFTER_LONG_HELP)
}

/// A subcommand's own flag that takes no value.
pub(super) fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue).overrides_with(name)
}

pub(super) fn json() -> Arg {
    switch("json", "Print the result as JSON")
}

fn argument(setting: &Setting) -> Arg {
    let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
    let facts: Vec<_> = setting.facts().iter().map(|(k, v)| format!("[{k}: {v}]")).collect();
    let arg = Arg::new(setting.flag)
        .long(setting.flag)
        .short(setting.short)
        .help(format!("{}{default}", setting.summary))
        .long_help(format!("{}. {}\n{}", setting.summary, setting.details, facts.join("\n")))
        .help_heading(setting.subject.title())
        .hide(setting.secrecy == Secrecy::NoFlag);
    match setting.kind {
        Kind::Switch => return arg.action(ArgAction::SetTrue).overrides_with(setting.flag),
        Kind::Count => return arg.action(ArgAction::Count),
        _ => {}
    }
    arg.action(ArgAction::Append)
        .value_name(setting.value_name)
        .value_parser(value_parser!(OsString))
        .value_hint(if setting.kind == Kind::Path { ValueHint::FilePath } else { ValueHint::Other })
        .allow_hyphen_values(setting.kind == Kind::Number || setting.secrecy == Secrecy::NoFlag)
}

/// For `-h`: the common options in one block and the commands by name, so that they fit a screen.
pub(super) fn for_short_help() -> Command {
    let flags = settings::ALL.iter().map(|s| argument(s).help_heading(None).hide(!s.common));
    let names: Vec<_> = SUBCOMMANDS.iter().map(|subcommand| subcommand.name).collect();
    let lines: Vec<_> = names.chunks(7).map(|line| line.join(", ")).collect();
    command_with(flags.collect())
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .after_help(format!("Commands: {}", lines.join(",\n          ")))
}

/// For completions, which offer a setting's choices, and would offer a hidden flag too.
pub(super) fn for_completions() -> Command {
    let offered = settings::ALL.iter().filter(|setting| setting.secrecy != Secrecy::NoFlag);
    let flags = offered.map(|setting| match setting.choices {
        [] => argument(setting),
        choices => argument(setting).value_parser(PossibleValuesParser::new(choices)),
    });
    command_with(flags.collect())
}

/// Adds the flags that were given at one level of the command line.
pub(super) fn add_flags(matches: &ArgMatches, typed: &mut Typed) {
    let on = OsStr::new("true");
    for setting in settings::ALL.iter() {
        let values = match setting.kind {
            Kind::Switch => vec![on; matches.get_flag(setting.flag).into()],
            Kind::Count => vec![on; matches.get_count(setting.flag).into()],
            _ => matches.get_raw(setting.flag).into_iter().flatten().collect(),
        };
        values.into_iter().for_each(|value| typed.add_flag(setting, value));
    }
}
