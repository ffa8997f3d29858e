//! Builds the argument parser, its help and its completions from the table of settings.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;

use crate::commands;
use crate::commands::arguments::{EXAMPLE, Subcommand, flag};
use crate::commands::output::print;
use crate::config::{Secrecy, Setting, settings};

const NAME: &str = "duraton-kafka";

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

pub(super) fn command() -> Command {
    command_with(settings::ALL.iter().map(|setting| argument(setting)).collect())
}

fn command_with(flags: Vec<Arg>) -> Command {
    let subcommands = subcommands().map(|subcommand| {
        let command = (subcommand.define)(Command::new(subcommand.name));
        if subcommand.takes_settings { with_settings(command, &flags) } else { command }
    });
    with_settings(Command::new(NAME), &flags)
        .bin_name(NAME)
        .no_binary_name(true)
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

fn argument(setting: &Setting) -> Arg {
    let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
    let facts: Vec<_> = setting.facts().iter().map(|(k, v)| format!("[{k}: {v}]")).collect();
    flag(setting)
        .help(format!("{}{default}", setting.summary))
        .long_help(format!("{}. {}\n{}", setting.summary, setting.details, facts.join("\n")))
        .help_heading(setting.subject.title())
        .hide(setting.secrecy == Secrecy::NoFlag)
}

/// For `-h`: the common options in one block and the commands by name, so that they fit a screen.
pub(super) fn for_short_help() -> Command {
    let flags = settings::ALL.iter().map(|s| argument(s).help_heading(None).hide(!s.common));
    let names: Vec<_> = subcommands().map(|subcommand| subcommand.name).collect();
    let lines: Vec<_> = names.chunks(7).map(|line| line.join(", ")).collect();
    command_with(flags.collect())
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .after_help(format!("Commands: {}", lines.join(",\n          ")))
}

/// For completions, which offer a setting's choices, and would offer a hidden flag too.
fn for_completions() -> Command {
    let offered = settings::ALL.iter().filter(|setting| setting.secrecy != Secrecy::NoFlag);
    let flags = offered.map(|setting| match setting.choices {
        [] => argument(setting),
        choices => argument(setting).value_parser(PossibleValuesParser::new(choices)),
    });
    command_with(flags.collect())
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
