//! `pause` and `resume`: hold and release partitions, of a whole group or of one running connector.

use clap::{ArgMatches, Command};
use serde_json::json;

use super::arguments::{Subcommand, all, json, reason, selected, selector};
use super::group::{Group, signature};
use super::group_offsets::require;
use super::output::{BAD_USAGE, FATAL, counted, fatal, json_line, print, report};
use super::status;
use crate::admin::Client;
use crate::config::Typed;
use crate::engine::orders::Action;
use crate::engine::owner_status::PausedFor;
use crate::record::Selector;
use crate::telemetry::{PartitionStatus, State, Status, escaped};

pub(super) const PAUSE: Subcommand = Subcommand {
    name: "pause",
    define: |command| {
        define(command).about("Stop a group's or a connector's sending, until resume")
    },
    takes_settings: true,
    run: |own, typed| match status::is_for_group(own, typed) {
        true => order(own, typed, Action::Pause),
        false => call(own, typed, Client::pause, paused),
    },
};

pub(super) const RESUME: Subcommand = Subcommand {
    name: "resume",
    define: |command| define(command).about("End a pause, and cut short the wait for a retry"),
    takes_settings: true,
    run: |own, typed| match status::is_for_group(own, typed) {
        true => order(own, typed, Action::Resume),
        false => call(own, typed, Client::resume, resumed),
    },
};

const MOST_NAMED: usize = 10;

const STILL_BUSY: &str = "the pause holds, but a request from before it is still in flight; run pause again to wait for it";

fn define(command: Command) -> Command {
    command.args([selector(), reason(), all(), json()])
}

fn order(own: &ArgMatches, typed: &Typed, action: Action) -> Result<u8, u8> {
    let (selector, signature) = (selected(own), signature(own));
    let mut group = Group::open(
        typed,
        [selector.clone().err(), signature.clone().err()].into_iter().flatten().collect(),
    )?;
    let (selector, signature) = selector.ok().zip(signature.ok()).ok_or(BAD_USAGE)?;
    group.find_topics().map_err(fatal)?;
    group.snapshot().map_err(fatal)?;
    // A slip in a name must not pass for a pause, but a topic that is gone may be resumed.
    if action == Action::Pause {
        require(&group.client, &selector).map_err(fatal)?;
    }
    let order = group.give(action, &selector, signature).map_err(fatal)?;
    let now =
        group.await_until(|now| now.unconfirmed(&selector, order).is_empty()).map_err(fatal)?;
    let unconfirmed = now.unconfirmed(&selector, order);
    let chosen = now.partitions.iter().filter(|it| selector.matches(it));
    let partitions = Vec::from_iter(chosen.map(|it| PartitionStatus {
        topic: it.topic.to_string(),
        partition: it.index,
        offset: now.commits.get(it).map(|commit| commit.position.0),
        ..PartitionStatus::default()
    }));
    let verb = if action == Action::Pause { "paused" } else { "resumed" };
    let printed = print(&if own.get_flag("json") {
        let row = |it: &PartitionStatus| json!({"topic": it.topic, "partition": it.partition, "offset": it.offset});
        json_line(&json!({
            "group": group.name(),
            "members": now.members,
            "partitions": Vec::from_iter(partitions.iter().map(row)),
            "unconfirmed": now.owners_json(&unconfirmed),
        }))
    } else {
        let mut text = match partitions.is_empty() {
            true => format!(
                "{verb} {selector}, of which the group has read none so far; check the names\n"
            ),
            false => listed(verb, &partitions),
        };
        let said =
            || now.commits.iter().filter(|it| selector.matches(it.0)).filter_map(|it| it.1.status);
        if action == Action::Resume
            && now.members > 0
            && said().any(|it| it.paused == Some(PausedFor::Process))
        {
            text += "Some are still paused in their owners alone; resume those through their listeners.\n";
        }
        if now.members == 0
            && said().filter_map(|it| it.orders).any(|it| it.0 != 0 && it.0 != order.0)
        {
            text += "The group last read its orders in another topic, or an earlier one; check --control-topic.\n";
        }
        if now.members == 0 && now.commits.is_empty() {
            text += &format!(
                "The group {} has no live member, and has never committed; check its name.\n",
                escaped(group.name())
            );
        } else if now.members == 0 {
            text += &format!(
                "The group {} has no live member. One that starts will obey.\n",
                escaped(group.name())
            );
        }
        text + if action == Action::Pause {
            "The pause lasts until resume, through restarts and rebalances.\n"
        } else {
            ""
        }
    });
    if unconfirmed.is_empty() { Ok(printed) } else { Err(fatal(now.name_owners(&unconfirmed))) }
}

fn call(
    own: &ArgMatches,
    typed: &Typed,
    call: fn(&Client, &Selector) -> Result<Status, String>,
    words: fn(&Status) -> String,
) -> Result<u8, u8> {
    let selector = selected(own).map_err(|why| report(typed, &why, BAD_USAGE))?;
    if own.contains_id("reason") {
        return Err(report(
            typed,
            "--reason is kept only for the whole group; add --all",
            BAD_USAGE,
        ));
    }
    let now = call(&status::client(typed)?, &selector).map_err(|why| report(typed, &why, FATAL))?;
    let printed = print(&if own.get_flag("json") { json_line(&now) } else { words(&now) });
    // Such a request may not have reached Duraton yet, so `pause && …` must not go on.
    let busy = now.partitions.iter().any(|one| one.state == State::Paused && one.in_flight > 0);
    if busy { Err(report(typed, STILL_BUSY, FATAL)) } else { Ok(printed) }
}

fn paused(status: &Status) -> String {
    let mut text = listed("paused", &status.partitions);
    let in_flight = status.partitions.iter().fold(0, |sum, p| p.in_flight.saturating_add(sum));
    if in_flight > 0 {
        text +=
            &format!("still in flight from before the pause: {}\n", counted(in_flight, "request"));
    }
    text + "The pause lasts until resume, or until the connector restarts.\n"
}

fn resumed(status: &Status) -> String {
    let kept = status.partitions.iter().filter(|one| one.pause.is_some()).count();
    let kept = (kept > 0)
        .then(|| format!("The whole group has {kept} of them paused, until resume --all.\n"));
    listed("resumed", &status.partitions) + &kept.unwrap_or_default()
}

fn listed(verb: &str, partitions: &[PartitionStatus]) -> String {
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
