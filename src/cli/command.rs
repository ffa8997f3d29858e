//! Builds the argument parser and its help from the table of settings.

use std::ffi::OsString;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use clap_complete::Shell;

use crate::config::{Kind, Secrecy, Setting, Typed, settings};

pub(super) const NAME: &str = "duraton-kafka";
pub(super) const EXAMPLE: &str =
    "duraton-kafka -b localhost:9092 -G orders-to-duraton -t orders --url http://localhost:6770";

const AFTER_LONG_HELP: &str = "\
A flag beats its variable, and an empty variable counts as unset. The API key comes from \
DURATON_API_KEY or --api-key-file. A duration needs a unit: 250ms, 1.5s, 2m. A list takes commas \
or a repeated flag.

Exit status:
  0  stopped by a signal, or reached the end
  1  a fatal error
  2  bad usage or settings; nothing was consumed
  3  halted on a poison record

The manual has the delivery rules: man duraton-kafka";

/// Values stay raw here. Were clap to judge them, it would stop at the first bad one, and echo it.
pub(super) fn command() -> Command {
    let run = Command::new("run").about("Run the connector (the default)");
    let demo = Command::new("demo").about("See it work, with no broker and no Duraton");
    let completions = Command::new("completions").about("Print completions for a shell").arg(
        Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell)),
    );
    with_settings(Command::new(NAME))
        .version(env!("CARGO_PKG_VERSION"))
        .about("Send the records of Kafka topics to Duraton as events")
        .long_about(format!("{}.\n\nExample:\n  {EXAMPLE}", env!("CARGO_PKG_DESCRIPTION")))
        .override_usage("duraton-kafka [run] -G <NAME> -t <TOPICS> [OPTIONS]")
        .disable_help_subcommand(true)
        .max_term_width(100)
        .subcommand(with_settings(run))
        .subcommand(demo)
        .subcommand(completions)
}

/// The flags are not `global`, which would let those after a subcommand replace a list begun
/// before it.
fn with_settings(command: Command) -> Command {
    command
        .args(settings::ALL.iter().map(|setting| argument(setting)))
        .after_help("These are the common options; --help has them all.")
        .after_long_help(AFTER_LONG_HELP)
}

fn argument(setting: &Setting) -> Arg {
    let default = setting.default.map(|value| format!(" [default: {value}]")).unwrap_or_default();
    let facts: Vec<_> = facts(setting).iter().map(|(k, v)| format!("[{k}: {v}]")).collect();
    let arg = Arg::new(setting.flag)
        .long(setting.flag)
        .short(setting.short)
        .help(format!("{}{default}", setting.summary))
        .long_help(format!("{}. {}\n{}", setting.summary, setting.details, facts.join("\n")))
        .help_heading(setting.subject.title())
        .hide(setting.secrecy == Secrecy::NoFlag);
    if !setting.takes_value() {
        return arg.action(ArgAction::Count);
    }
    arg.action(ArgAction::Append)
        .value_name(setting.value_name)
        .value_parser(value_parser!(OsString))
        .value_hint(if setting.kind == Kind::Path { ValueHint::FilePath } else { ValueHint::Other })
        .allow_hyphen_values(setting.kind == Kind::Number || setting.secrecy == Secrecy::NoFlag)
}

/// What the help and the manual list under a setting's description.
pub(super) fn facts(setting: &Setting) -> Vec<(&'static str, String)> {
    let suffix = if setting.kind == Kind::Properties { "<KEY>" } else { "" };
    let choices = (!setting.choices.is_empty()).then(|| ("values", setting.choices.join(", ")));
    let default = setting.default.map(|value| ("default", value.to_owned()));
    let variable = Some(("variable", setting.variable() + suffix));
    [choices, default, variable].into_iter().flatten().collect()
}

/// Applies `change` to each setting's argument, here and in the subcommands.
fn restyled(command: Command, change: fn(Arg, &Setting) -> Arg) -> Command {
    command.mut_subcommands(|subcommand| restyled(subcommand, change)).mut_args(|arg| {
        match settings::ALL.iter().find(|setting| arg.get_id() == setting.flag) {
            Some(setting) => change(arg, setting),
            None => arg,
        }
    })
}

/// For `-h`: the common options in one block, so that they fit a screen.
pub(super) fn for_short_help() -> Command {
    restyled(command(), |arg, setting| arg.help_heading(None).hide(!setting.common))
}

/// For completions, which offer a setting's choices.
pub(super) fn for_completions() -> Command {
    restyled(command(), |arg, setting| match setting.choices {
        [] => arg,
        choices => arg.value_parser(PossibleValuesParser::new(choices)),
    })
}

/// Adds the flags that were given at one level of the command line.
pub(super) fn add_flags(matches: &ArgMatches, typed: &mut Typed) {
    for setting in settings::ALL {
        if setting.takes_value() {
            let values = matches.get_raw(setting.flag).into_iter().flatten();
            values.for_each(|value| typed.add_flag(setting, value));
        } else {
            (0..matches.get_count(setting.flag)).for_each(|_| typed.add_flag(setting, "true"));
        }
    }
}
