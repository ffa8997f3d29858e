//! `pause` and `resume`: hold and release partitions of a running connector.

use clap::{Arg, ArgMatches, Command};

use super::arguments::{Subcommand, json};
use super::output::{BAD_USAGE, FATAL, counted, json_line, print, report};
use super::status;
use crate::admin::Client;
use crate::config::Typed;
use crate::record::Selector;
use crate::telemetry::{State, Status, escaped};

pub(super) const PAUSE: Subcommand = Subcommand {
    name: "pause",
    define: |command| define(command).about("Stop a running connector's sending, until resume"),
    takes_settings: true,
    run: |own, typed| run(own, typed, Client::pause, paused),
};

pub(super) const RESUME: Subcommand = Subcommand {
    name: "resume",
    define: |command| define(command).about("End a pause, and cut short the wait for a retry"),
    takes_settings: true,
    run: |own, typed| run(own, typed, Client::resume, |status| listed("resumed", status)),
};

const MOST_NAMED: usize = 10;

const STILL_BUSY: &str = "the pause holds, but a request from before it is still in flight; run pause again to wait for it";

fn define(command: Command) -> Command {
    let which = Arg::new("which").value_name("TOPIC[:P]").help("The partitions [default: all]");
    command.args([which, json()])
}

fn run(
    own: &ArgMatches,
    typed: &Typed,
    call: fn(&Client, &Selector) -> Result<Status, String>,
    words: fn(&Status) -> String,
) -> Result<u8, u8> {
    let selector = own.get_one::<String>("which").map(|text| text.parse::<Selector>());
    let selector = selector.transpose().map_err(|why| report(typed, &why, BAD_USAGE))?;
    let now = call(&status::client(typed)?, &selector.unwrap_or_default())
        .map_err(|why| report(typed, &why, FATAL))?;
    let printed = print(&if own.get_flag("json") { json_line(&now) } else { words(&now) });
    // Such a request may not have reached Duraton yet, so `pause && …` must not go on.
    let busy = now.partitions.iter().any(|one| one.state == State::Paused && one.in_flight > 0);
    if busy { Err(report(typed, STILL_BUSY, FATAL)) } else { Ok(printed) }
}

fn paused(status: &Status) -> String {
    let mut text = listed("paused", status);
    let in_flight = status.partitions.iter().fold(0, |sum, p| p.in_flight.saturating_add(sum));
    if in_flight > 0 {
        text +=
            &format!("still in flight from before the pause: {}\n", counted(in_flight, "request"));
    }
    text + "The pause lasts until resume, or until the connector restarts.\n"
}

fn listed(verb: &str, Status { partitions, .. }: &Status) -> String {
    if partitions.is_empty() {
        return format!("{verb}, though the connector holds no such partition at the moment\n");
    }
    let mut text = format!("{verb} {}\n", counted(partitions.len(), "partition"));
    for one in partitions.iter().take(MOST_NAMED) {
        let at = one.offset.map(|offset| format!(" at offset {offset}")).unwrap_or_default();
        text += &format!("  {}:{}{at}\n", escaped(&one.topic), one.partition);
    }
    if partitions.len() > MOST_NAMED {
        text += &format!("  and {} more\n", partitions.len() - MOST_NAMED);
    }
    text
}
