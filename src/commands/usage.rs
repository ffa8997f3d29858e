//! Words a command line that could not be parsed. clap's own text repeats what was typed, and a
//! misplaced word may be a password.

use std::ffi::OsString;

use clap::error::{ContextKind, Error, ErrorKind};

use super::command::{EXAMPLE, command};
use crate::config::{nearest, settings};

pub(super) fn without_arguments() -> String {
    format!(
        "duraton-kafka sends the records of Kafka topics to Duraton as events.

Name a consumer group and what to read:
  {EXAMPLE}

Or watch it work with no broker and no Duraton:
  duraton-kafka demo

-h lists the common options, and --help all of them.
"
    )
}

pub(super) fn explain(error: &Error, arguments: &[OsString]) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    // Except for an unknown one, this is the argument as we defined it.
    let argument = context(ContextKind::InvalidArg);
    let problem = match error.kind() {
        ErrorKind::UnknownArgument if argument.starts_with('-') => unknown_flag(&argument),
        ErrorKind::UnknownArgument => stray_word(&argument, arguments),
        ErrorKind::InvalidSubcommand => {
            stray_word(&context(ContextKind::InvalidSubcommand), arguments)
        }
        ErrorKind::InvalidValue => match context(ContextKind::ValidValue).as_str() {
            "" => format!("{argument} needs a value"),
            choices => format!("{argument} must be one of {choices}"),
        },
        ErrorKind::MissingRequiredArgument => format!("{argument} is missing"),
        ErrorKind::MissingSubcommand => {
            let command = context(ContextKind::InvalidSubcommand);
            format!("{command} needs one of {}", context(ContextKind::ValidSubcommand))
        }
        ErrorKind::ArgumentConflict if argument == context(ContextKind::PriorArg) => {
            format!("{argument} is given more than once, and takes one value; keep one of them")
        }
        ErrorKind::TooManyValues => format!("{argument} takes no value"),
        kind => kind.as_str().unwrap_or("the command line can't be read").to_owned(),
    };
    format!("{problem} (see duraton-kafka --help)")
}

fn unknown_flag(typed: &str) -> String {
    let flag = typed.split(['=', ' ', ':']).next().unwrap_or_default();
    let command = command();
    let arguments = every_subcommand(&command).flat_map(clap::Command::get_arguments);
    let flags = arguments.filter_map(clap::Arg::get_long).chain(["help", "version"]);
    match nearest(flag.trim_start_matches('-'), flags) {
        Some(meant) if flag == typed && flag.strip_prefix("--") == Some(meant) => {
            format!("this command does not take {flag}")
        }
        Some(meant) => format!("there is no option {flag}; did you mean --{meant}?"),
        None => format!("there is no option {flag}"),
    }
}

fn every_subcommand(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command.get_subcommands().flat_map(|outer| [outer].into_iter().chain(outer.get_subcommands()))
}

fn stray_word(word: &str, arguments: &[OsString]) -> String {
    let at = arguments.iter().rposition(|argument| argument.to_string_lossy() == word);
    let which = at.map_or("an argument".into(), |at| format!("argument {}", at + 1));
    let command = command();
    let advice = match nearest(word, every_subcommand(&command).map(clap::Command::get_name)) {
        Some(meant) if meant != word => format!("did you mean the command {meant}?"),
        _ => "separate a list with commas, quote a value that has spaces, and write -X KEY=VALUE"
            .into(),
    };
    format!("{which} is neither a command nor the value of an option; {advice}")
}

/// The log format that an unparsable command line asks for.
pub(super) fn log_format(arguments: &[OsString]) -> Option<OsString> {
    let flag = format!("--{}", settings::LOG_FORMAT.flag);
    arguments.iter().enumerate().rev().find_map(|(at, argument)| {
        match argument.to_str()?.strip_prefix(&flag)? {
            "" => arguments.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').map(OsString::from),
        }
    })
}
