//! `import connect`: prints the config file that takes the place of a Kafka Connect HTTP sink.

mod chain;
mod converters;
mod document;
mod endpoint;
mod input;
mod jaas;
mod jq;
mod kafka;
mod outcomes;
mod secrets;
mod sink;
mod transforms;

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};
use log::Level;

use self::input::Properties;
use self::sink::Sink;
use super::arguments::{Subcommand, option};
use super::output::{BAD_USAGE, counted, log_format, print, report};
use crate::config::{Logging, Typed};
use crate::telemetry;

pub(super) const SUBCOMMAND: Subcommand =
    Subcommand { name: "import", define, takes_settings: false, run };

fn define(command: Command) -> Command {
    let path = |arg: Arg| arg.value_parser(value_parser!(PathBuf)).value_hint(ValueHint::FilePath);
    let file = Arg::new("file").value_name("FILE").required(true);
    let worker = "The worker's properties: brokers, login and converters";
    let connect = Command::new("connect")
        .about("Print the config file for a Kafka Connect HTTP sink")
        .arg(path(file.help("The sink's JSON or properties, or - for standard input")))
        .arg(path(option("worker", "FILE", worker)))
        .after_long_help(
            "It knows Confluent's and Aiven's HTTP sinks. Secrets become references. What has no \
             equivalent is listed on stderr and in the file, which is refused while anything that \
             could change or expose data is unresolved.\n\nExample:\n  \
             duraton-kafka import connect sink.json --worker worker.properties > orders.yaml",
        );
    command
        .about("Make a config file of another tool's settings")
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommand(connect)
}

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let own = own.subcommand().map_or(own, |(_, own)| own);
    let refuse = |why: String| report(typed, &why, BAD_USAGE);
    let read = |name| own.get_one::<PathBuf>(name).map(|path| Properties::read(path)).transpose();
    let config = read("file").map_err(refuse)?.unwrap_or_default();
    let mut sink = Sink::new(config, read("worker").map_err(refuse)?).map_err(refuse)?;

    kafka::translate(&mut sink);
    endpoint::translate(&mut sink);
    chain::translate(&mut sink);
    outcomes::translate(&mut sink);
    let document = sink.finish();

    let status = print(&document.yaml());
    let format = log_format(&Logging::of(typed));
    let warn = |text: &str| telemetry::report(format, Level::Warn, "command_note", text);
    document.notes.iter().chain(&document.variables()).for_each(|text| warn(text));
    document.unresolved.iter().for_each(|item| warn(&format!("unresolved: {item}")));
    if !document.unresolved.is_empty() {
        let items = counted(document.unresolved.len(), "item");
        warn(&format!("the file is refused until you settle and delete {items} under unresolved:"));
    }
    Ok(status)
}
