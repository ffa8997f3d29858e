//! The command line: parses the arguments, and hands over to one file for each subcommand.

mod check;
mod command;
mod completions;
mod demo;
mod explain;
mod offsets;
mod palette;
mod pause;
mod preview;
mod prose;
mod replay;
mod run;
mod setup;
mod standing;
mod status;
mod usage;

use std::ffi::OsString;
use std::io::{self, Write};
use std::{env, iter};

use clap::error::ErrorKind;
use clap::{ArgMatches, Command};
use log::Level;

use crate::config::{Config, Logging, Typed, resolve, settings};
use crate::kafka;
use crate::telemetry::{self, Format};
pub use preview::Input as PreviewInput;

/// In the order of the help.
const SUBCOMMANDS: &[Subcommand] = &[
    run::SUBCOMMAND,
    check::SUBCOMMAND,
    preview::SUBCOMMAND,
    offsets::SUBCOMMAND,
    explain::SUBCOMMAND,
    status::SUBCOMMAND,
    pause::PAUSE,
    pause::RESUME,
    replay::SUBCOMMAND,
    demo::SUBCOMMAND,
    completions::SUBCOMMAND,
];

struct Subcommand {
    name: &'static str,
    /// Adds its description and its own arguments.
    define: fn(Command) -> Command,
    /// Whether it takes the connector's flags, before or after its name.
    takes_settings: bool,
    /// Gets its own arguments and the settings, and returns the exit status.
    run: fn(&ArgMatches, &Typed) -> u8,
}

const FATAL: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Runs the process, and returns its exit status.
pub fn main() -> u8 {
    telemetry::exit_on_panic();
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let mut typed = Typed::from_environment(env::vars_os());
    // Under a supervisor there are often no arguments, and everything is in the environment.
    if arguments.is_empty() && typed.is_blank() {
        let _ = io::stderr().write_all(usage::without_arguments().as_bytes());
        return BAD_USAGE;
    }
    let matches = match parse(command::command(), &arguments) {
        Ok(matches) => matches,
        Err(error) => return unparsed(&error, &arguments, typed),
    };
    let (subcommand, own) = chosen(&matches);
    if subcommand.takes_settings {
        add_connector_flags(&matches, &mut typed);
    } else if arguments[0] != subcommand.name {
        let problem = format!("{} takes none of the connector's options", subcommand.name);
        return refuse(&problem, &arguments, typed);
    }
    match &typed.repeated_flags()[..] {
        [] => (subcommand.run)(own, &typed),
        refusals => refuse(&refusals.join("; "), &arguments, typed),
    }
}

fn chosen(matches: &ArgMatches) -> (&'static Subcommand, &ArgMatches) {
    let named = matches.subcommand().and_then(|(name, own)| {
        Some((SUBCOMMANDS.iter().find(|subcommand| subcommand.name == name)?, own))
    });
    named.unwrap_or((&run::SUBCOMMAND, matches))
}

/// The connector's settings from its flags alone, whatever the environment holds. The list has no
/// program name, and the error has every refusal.
pub fn config_from_arguments(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<Config, String> {
    let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let matches = parse(command::command(), &arguments)
        .map_err(|error| usage::explain(&error, &arguments))?;
    let mut typed = Typed::default();
    add_connector_flags(&matches, &mut typed);
    if let refusals @ [_, ..] = &typed.repeated_flags()[..] {
        return Err(refusals.join("\n"));
    }
    let resolution = resolve(&typed, kafka::properties::check);
    resolution.config.ok_or_else(|| resolution.findings.refusals.join("\n"))
}

fn parse(command: Command, arguments: &[OsString]) -> Result<ArgMatches, clap::Error> {
    command.try_get_matches_from([command::NAME.into()].iter().chain(arguments))
}

fn add_connector_flags(matches: &ArgMatches, typed: &mut Typed) {
    let depth = if chosen(matches).0.takes_settings { usize::MAX } else { 1 };
    let levels = iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
    levels.take(depth).for_each(|level| command::add_flags(level, typed));
}

/// clap reports a request for help or for the version as an error too.
fn unparsed(error: &clap::Error, arguments: &[OsString], typed: Typed) -> u8 {
    match error.kind() {
        ErrorKind::DisplayHelp if !arguments.iter().any(|argument| argument == "--help") => {
            let short = parse(command::for_short_help(), arguments).err();
            print(short.as_ref().unwrap_or(error).to_string().as_bytes())
        }
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => print(error.to_string().as_bytes()),
        _ => refuse(&usage::explain(error, arguments), arguments, typed),
    }
}

fn refuse(message: &str, arguments: &[OsString], mut typed: Typed) -> u8 {
    if let Some(format) = usage::log_format(arguments) {
        typed.add_flag(&settings::LOG_FORMAT, format);
    }
    telemetry::report(log_format(Logging::of(&typed).json), Level::Error, message);
    BAD_USAGE
}

fn log_format(json: bool) -> Format {
    if json { Format::Json } else { Format::Text }
}

/// Writes a result to stdout, and returns the exit status. A reader that has left is no failure.
fn print(bytes: &[u8]) -> u8 {
    emit(bytes).err().unwrap_or(0)
}

/// Writes part of a result. The error is the exit status, when nothing more can be written.
fn emit(bytes: &[u8]) -> Result<(), u8> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return 0;
        }
        telemetry::report(Format::Text, Level::Error, &format!("can't write to stdout: {error}"));
        FATAL
    })
}
