//! `status`: shows what each partition of a running connector is doing.

mod line;
mod table;
mod trend;
mod watch;

use clap::ArgMatches;
use log::Level;

use super::arguments::{Subcommand, json, switch};
use super::output::{BAD_USAGE, FATAL, WIDTH, log_format, print};
use crate::admin::Client;
use crate::config::{Logging, Remote, Typed};
use crate::telemetry::Status;
use crate::telemetry::{self, escaped};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "status",
    define: |command| {
        command.about("Show the partitions of a running connector, trouble first").args([
            switch("watch", "Redraw each second, with the lag's trend"),
            switch("ready", "Only ask whether it is ready; exit 1 if not")
                .conflicts_with_all(["watch", "json"]),
            json(),
        ])
    },
    takes_settings: true,
    run: |matches, typed| Ok(run(matches, typed)),
};

fn run(own: &ArgMatches, typed: &Typed) -> u8 {
    let Some(client) = client(typed) else { return BAD_USAGE };
    let json = own.get_flag("json");
    let outcome = if own.get_flag("ready") {
        client.is_ready().map(|ready| if ready { print("ready\n") } else { not_ready() })
    } else {
        client.status().and_then(|status| match (own.get_flag("watch"), json) {
            (true, _) => watch::watch(client, status, json),
            (false, true) => Ok(print(&as_json(&status))),
            (false, false) => {
                let lines = table::table(&status, None, WIDTH, None);
                let text: String = lines.iter().map(|line| line.show(WIDTH)).collect();
                Ok(print(&text))
            }
        })
    };
    outcome.unwrap_or_else(|why| fail(typed, &why, FATAL))
}

fn not_ready() -> u8 {
    print("not ready\n");
    FATAL
}

/// `None` once what is wrong with the settings has been written.
pub(super) fn client(typed: &Typed) -> Option<Client> {
    let refuse = |all: Vec<String>| all.iter().for_each(|why| _ = fail(typed, why, BAD_USAGE));
    Remote::resolve(typed).map(Client::new).map_err(refuse).ok()
}

/// Writes to stderr, and hands `exit` back.
pub(super) fn fail(typed: &Typed, message: &str, exit: u8) -> u8 {
    telemetry::report(log_format(&Logging::of(typed)), Level::Error, message);
    exit
}

/// One line. serde leaves in some characters that a terminal acts on.
pub(super) fn as_json(status: &Status) -> String {
    escaped(&serde_json::to_string(status).unwrap_or_default()) + "\n"
}
