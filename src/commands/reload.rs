//! `reload`: has a running connector read its config files again, and says what came of it.

use std::path::PathBuf;

use clap::{ArgMatches, value_parser};

use super::arguments::{Subcommand, json, option};
use super::output::{BAD_USAGE, FATAL, json_line, log_format, print, report, report_findings};
use super::status;
use crate::admin;
use crate::config::{Logging, Typed};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "reload",
    define: |command| {
        let socket =
            option("socket", "FILE", "Ask through a systemd unit's socket, not the listener")
                .value_parser(value_parser!(PathBuf))
                .hide_short_help(true);
        command.about("Have a running connector read its config files again").args([socket, json()])
    },
    takes_settings: true,
    run,
};

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let answer = match own.get_one::<PathBuf>("socket") {
        Some(socket) => admin::reload_through(socket),
        None => status::client(typed)?.reload(),
    };
    let answer = answer.map_err(|why| report(typed, &why, FATAL))?;
    let status = if answer.reloaded { 0 } else { BAD_USAGE };
    if own.get_flag("json") {
        return Ok(status.max(print(&json_line(&answer))));
    }
    let format = log_format(&Logging::of(typed));
    report_findings(format, &answer.warnings, &answer.refusals, "reload_refused");
    Ok(status.max(print(&format!("{}\n", answer.summary()))))
}
