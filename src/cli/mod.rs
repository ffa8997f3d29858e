//! The command line: parses the arguments, and hands over to a subcommand.

mod parser;

use std::ffi::OsString;
use std::io::{self, Write};
use std::{env, iter};

use clap::error::{ContextKind, Error, ErrorKind};
use clap::{Arg, Command};

use crate::commands::arguments::{EXAMPLE, add_flags};
use crate::commands::output::{BAD_USAGE, print, report};
use crate::config::{Typed, nearest, settings};
use crate::{commands, telemetry};

/// Runs the process, and returns its exit status.
pub fn main() -> u8 {
    telemetry::exit_on_panic();
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let mut typed = Typed::from_environment(env::vars_os());
    // Under a supervisor there are often no arguments, and everything is in the environment.
    if arguments.is_empty() && typed.is_blank() {
        _ = io::stderr().write_all(without_arguments().as_bytes());
        return BAD_USAGE;
    }
    let matches = match parser::command().try_get_matches_from(&arguments) {
        Ok(matches) => matches,
        Err(error) => return unparsed(&error, &arguments, typed),
    };
    let named = matches.subcommand().and_then(|(name, own)| {
        Some((parser::subcommands().find(|subcommand| subcommand.name == name)?, own))
    });
    let (subcommand, own) = named.unwrap_or((&commands::ALL[0], &matches));
    if subcommand.takes_settings {
        let levels = iter::successors(Some(&matches), |level| Some(level.subcommand()?.1));
        levels.for_each(|level| add_flags(level, &mut typed));
    } else if arguments[0] != subcommand.name {
        let problem = format!("{} takes none of the connector's options", subcommand.name);
        return refuse(&problem, &arguments, typed);
    }
    match &typed.repeated_flags()[..] {
        [] => (subcommand.run)(own, &typed).unwrap_or_else(|status| status),
        refusals => refuse(&refusals.join("; "), &arguments, typed),
    }
}

/// clap reports a request for help or for the version as an error too.
fn unparsed(error: &Error, arguments: &[OsString], typed: Typed) -> u8 {
    match error.kind() {
        ErrorKind::DisplayHelp if !arguments.iter().any(|argument| argument == "--help") => {
            let short = parser::for_short_help().try_get_matches_from(arguments).err();
            print(&short.as_ref().unwrap_or(error).to_string())
        }
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => print(&error.to_string()),
        _ => refuse(&usage_error(error, arguments), arguments, typed),
    }
}

fn refuse(message: &str, arguments: &[OsString], mut typed: Typed) -> u8 {
    if let Some(format) = log_format(arguments) {
        typed.add_flag(&settings::LOG_FORMAT, format);
    }
    report(&typed, message, BAD_USAGE)
}

fn without_arguments() -> String {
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

/// clap's own text repeats what was typed, and a misplaced word may be a password.
fn usage_error(error: &Error, arguments: &[OsString]) -> String {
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
    let command = parser::command();
    let arguments = every_subcommand(&command).flat_map(Command::get_arguments);
    let flags = arguments.filter_map(Arg::get_long).chain(["help", "version"]);
    match nearest(flag.trim_start_matches('-'), flags) {
        Some(meant) if flag == typed && flag.strip_prefix("--") == Some(meant) => {
            format!("this command does not take {flag}")
        }
        Some(meant) => format!("there is no option {flag}; did you mean --{meant}?"),
        None => format!("there is no option {flag}"),
    }
}

fn every_subcommand(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().flat_map(|outer| [outer].into_iter().chain(outer.get_subcommands()))
}

fn stray_word(word: &str, arguments: &[OsString]) -> String {
    let at = arguments.iter().rposition(|argument| argument.to_string_lossy() == word);
    let which = at.map_or("an argument".into(), |at| format!("argument {}", at + 1));
    let command = parser::command();
    let advice = match nearest(word, every_subcommand(&command).map(Command::get_name)) {
        Some(meant) if meant != word => format!("did you mean the command {meant}?"),
        _ => "separate a list with commas, quote a value that has spaces, and write -X KEY=VALUE"
            .into(),
    };
    format!("{which} is neither a command nor the value of an option; {advice}")
}

/// The log format that an unparsable command line asks for.
fn log_format(arguments: &[OsString]) -> Option<OsString> {
    let flag = format!("--{}", settings::LOG_FORMAT.flag);
    arguments.iter().enumerate().rev().find_map(|(at, argument)| {
        match argument.to_str()?.strip_prefix(&flag)? {
            "" => arguments.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').map(OsString::from),
        }
    })
}
