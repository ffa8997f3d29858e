//! `status`: shows what each partition of a connector or of a whole group is doing, once or each second.

mod of_group;
mod table;
mod watch;

use std::thread;
use std::time::{Duration, Instant};

use clap::ArgMatches;

use super::arguments::{Subcommand, all, json, switch};
use super::group::Group;
use super::output::{BAD_USAGE, FATAL, WIDTH, print, report};
use crate::admin::Client;
use crate::config::{Remote, Typed};
use crate::telemetry::{PartitionStatus, State};
use table::{Overview, table};

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "status",
    define: |command| {
        command.about("Show the partitions of a group or a connector, stuck ones first").args([
            switch("watch", "Redraw each second, with the lag's trend"),
            switch("check", "Exit 1 if anything is stuck").conflicts_with("watch"),
            all(),
            switch("ready", "Only ask whether one connector is ready; exit 1 if not")
                .conflicts_with_all(["watch", "json", "check", "all"]),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

/// How long `--check` waits for a rebalance, in which partitions have no owner.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(15);

type Ask = Box<dyn FnMut() -> Result<Overview, String> + Send>;

fn run(own: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (json, checks) = (own.get_flag("json"), own.get_flag("check"));
    let fail = |why: String| report(typed, &why, FATAL);
    if own.get_flag("ready") {
        let is_ready = client(typed)?.is_ready().map_err(fail)?;
        return Ok(if is_ready { print("ready\n") } else { print("not ready\n").max(FATAL) });
    }
    let (title, mut ask): (_, Ask) = if is_for_group(own, typed) {
        let mut group = Group::open(typed, Vec::new())?;
        group.find_topics().map_err(fail)?;
        let (name, mut reader) = (group.name().to_owned(), of_group::Reader::new(group));
        (name, Box::new(move || reader.read()))
    } else {
        let client = client(typed)?;
        let title = client.address().to_string();
        (title, Box::new(move || Ok(Overview { status: client.status()?, group: None })))
    };
    let (mut overview, deadline) = (ask().map_err(fail)?, Instant::now() + REBALANCE_TIMEOUT);
    if own.get_flag("watch") {
        return watch::watch(title, ask, overview, json).map_err(fail);
    }
    while checks
        && overview.group.as_ref().is_some_and(|it| it.is_rebalancing)
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(500));
        overview = ask().map_err(fail)?;
    }
    let text = || table(&overview, None, WIDTH, None).iter().map(|line| line.show(WIDTH)).collect();
    let printed = print(&if json { overview.json() } else { text() });
    Ok(if checks && is_stuck(&overview) { FATAL } else { printed })
}

/// A pause is meant, and a retry may yet pass.
fn is_stuck(Overview { status, .. }: &Overview) -> bool {
    let is_stuck = |one: &PartitionStatus| match one.state {
        State::Stalled | State::Unowned => true,
        State::Unknown => one.lag != Some(0),
        _ => false,
    };
    status.connected == Some(false)
        || status.missing_topics.iter().any(|names| !names.is_empty())
        || status.partitions.iter().any(is_stuck)
}

pub(super) fn is_for_group(own: &ArgMatches, typed: &Typed) -> bool {
    own.get_flag("all") || !Remote::is_named(typed)
}

/// For the listener of a running connector.
pub(super) fn client(typed: &Typed) -> Result<Client, u8> {
    let refuse = |status, why: &String| report(typed, why, status);
    Remote::resolve(typed).map(Client::new).map_err(|all| all.iter().fold(BAD_USAGE, refuse))
}
