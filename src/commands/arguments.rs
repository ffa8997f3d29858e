//! What a subcommand declares of itself, and the flags that stand for the settings.

use std::ffi::{OsStr, OsString};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};

use crate::config::{Config, Kind, Secrecy, Setting, Typed, resolve, settings};
use crate::kafka;
use crate::record::Selector;

pub const EXAMPLE: &str =
    "duraton-kafka -b localhost:9092 -G orders-to-duraton -t orders --url http://localhost:6770";

pub struct Subcommand {
    pub name: &'static str,
    /// Adds its description and its own arguments.
    pub define: fn(Command) -> Command,
    /// Whether it takes the connector's flags, before or after its name.
    pub takes_settings: bool,
    /// Gets its own arguments and the settings, and returns the exit status. An error is the exit
    /// status of a command that ended early, and has said why.
    pub run: fn(&ArgMatches, &Typed) -> Result<u8, u8>,
}

/// A subcommand's own flag that takes no value.
pub fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue).overrides_with(name)
}

/// A subcommand's own flag that takes a value.
pub fn option(name: &'static str, value_name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value_name).help(help)
}

pub fn route() -> Arg {
    option("route", "NAME", "Only this route; repeat it for more").action(ArgAction::Append)
}

pub fn selector() -> Arg {
    Arg::new("which").value_name("TOPIC[:P]").help("The partitions [default: all]")
}

pub fn selected(own: &ArgMatches) -> Result<Selector, String> {
    own.get_one::<String>("which").map_or(Ok(Selector::default()), |text| text.parse())
}

pub fn all() -> Arg {
    switch("all", "The whole group, through Kafka; the default with no --listen")
}

pub fn reason() -> Arg {
    option("reason", "TEXT", "Why, for whoever comes across it")
}

pub fn json() -> Arg {
    switch("json", "Print the result as JSON")
}

/// Values stay raw here. Were clap to judge them, it would stop at the first bad one, and echo it.
pub fn flag(setting: &Setting) -> Arg {
    let arg = Arg::new(setting.flag).long(setting.flag).short(setting.short);
    match setting.kind {
        Kind::Switch => return arg.action(ArgAction::SetTrue).overrides_with(setting.flag),
        Kind::Count => return arg.action(ArgAction::Count),
        _ => {}
    }
    arg.action(ArgAction::Append)
        .value_name(setting.value_name)
        .value_parser(value_parser!(OsString))
        .value_hint(if matches!(setting.kind, Kind::Path | Kind::Paths) {
            ValueHint::FilePath
        } else {
            ValueHint::Other
        })
        .allow_hyphen_values(setting.kind == Kind::Number || setting.secrecy == Secrecy::NoFlag)
}

/// Adds the flags that were given at one level of the command line.
pub fn add_flags(matches: &ArgMatches, typed: &mut Typed) {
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

/// The connector's settings from its flags alone, whatever the environment holds. The list has no
/// program name, and the error has every refusal.
pub fn config_from_arguments(
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> Result<Config, String> {
    let flags = settings::ALL.iter().map(|setting| flag(setting));
    let parser = Command::new("run").no_binary_name(true).args(flags);
    let matches = parser.try_get_matches_from(arguments).map_err(|it| it.kind().to_string())?;
    let mut typed = Typed::default();
    add_flags(&matches, &mut typed);
    if let refusals @ [_, ..] = &typed.repeated_flags()[..] {
        return Err(refusals.join("\n"));
    }
    let resolution = resolve(&typed, kafka::properties::check);
    resolution.config.ok_or_else(|| resolution.findings.refusals.join("\n"))
}
