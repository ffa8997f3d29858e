//! `reload`: has a running connector read its config files again, and says what came of it.

use clap::ArgMatches;
use log::Level;

use super::arguments::{Subcommand, json};
use super::output::{BAD_USAGE, FATAL, json_line, log_format, print, report};
use super::status;
use crate::config::{Logging, Typed};
use crate::telemetry;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "reload",
    define: |command| {
        command.about("Have a running connector read its config files again").arg(json())
    },
    takes_settings: true,
    run,
};

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let answer = status::client(typed)?.reload().map_err(|why| report(typed, &why, FATAL))?;
    let status = if answer.reloaded { 0 } else { BAD_USAGE };
    if own.get_flag("json") {
        return Ok(status.max(print(&json_line(&answer))));
    }
    let format = log_format(&Logging::of(typed));
    answer
        .warnings
        .iter()
        .for_each(|text| telemetry::report(format, Level::Warn, "settings_warning", text));
    answer
        .refusals
        .iter()
        .for_each(|text| telemetry::report(format, Level::Error, "reload_refused", text));
    Ok(status.max(print(&format!("{}\n", answer.summary()))))
}
