//! An operator who pauses the group, skips records and resumes it, with the real commands.

use std::process::{Command, Output};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::Value;

use super::{SIGN, last, shows};
use crate::clock;
use crate::history::{Event, Place};
use crate::lane::{FIRST_PARTITIONS, Lane};
use crate::support::{PATIENCE, poll};
use crate::testimony::{LOST, SET_ASIDE};

fn command(lane: &Lane, line: &str) -> Output {
    let mut command = Command::new(&lane.options.binary);
    command.env_clear().args(line.split(' ')).args([
        "-b",
        &lane.brokers.proxied,
        "-G",
        &lane.group.name,
    ]);
    command.args(["-t", &lane.source.name, "--json"]).output().unwrap()
}

pub fn resume(lane: &Lane) {
    poll(5 * PATIENCE, || (!command(lane, "resume").stdout.is_empty()).then_some(()))
        .expect("a resume is written");
}

/// It counts if every owner confirms the pause, and where there is a poison topic, a record is skipped.
pub fn pause_and_skip(lane: &Lane, rng: &mut StdRng) -> bool {
    let members = 0..lane.members.load(Ordering::Relaxed);
    let logs = Vec::from_iter(members.map(|member| lane.log(member)).map(|log| (log.len(), log)));
    let paused = command(lane, "pause");
    let began = clock::now();
    last(rng, 1_000..2_000);
    let stood =
        serde_json::from_slice::<Value>(&paused.stdout).ok().filter(|_| paused.status.success());
    let has_skipped = stood.as_ref().is_some_and(|stood| {
        lane.setup.holds()
            || (skip(lane, stood, rng)
                && shows(SIGN / 3, || {
                    logs.iter().any(|(at, log)| log.since(*at).contains(SET_ASIDE))
                }))
    });
    let during = began + Duration::from_millis(500)..clock::now();
    resume(lane);
    let rows = stood.as_ref().map_or(&[][..], |stood| stood["partitions"].as_array().unwrap());
    let sent = lane
        .endpoint
        .state()
        .exchanges
        .iter()
        .rev()
        .take_while(|it| it.answered > began)
        .find(|it| during.contains(&it.arrived) && (it.place.partition as usize) < rows.len())
        .cloned();
    // A member that the group had dropped was no owner, and did not know.
    if let Some(sent) = sent.filter(|it| {
        logs.get(it.by as usize)
            .is_none_or(|(at, log)| !shows(SIGN, || log.since(*at).contains(LOST)))
    }) {
        lane.notes().problems.push(format!(
            "member {} sent {:?} during a pause, at {:?}",
            sent.by, sent.place, sent.arrived
        ));
    }
    has_skipped
}

fn skip(lane: &Lane, stood: &Value, rng: &mut StdRng) -> bool {
    let partition = rng.random_range(0..FIRST_PARTITIONS as u32);
    // The commit may still have been on its way, or have waited behind a copy.
    let Some(first) = lane
        .group
        .committed(&lane.source, partition as i32)
        .max(stood["partitions"][partition as usize]["offset"].as_i64())
    else {
        return false;
    };
    let last = first + rng.random_range(0..4);
    (first..=last).for_each(|offset| {
        lane.note(Event::SkipOrdered { place: Place { partition, offset }, data: None })
    });
    !command(lane, &format!("skip {}:{partition}:{first}-{last} --execute", lane.source.name))
        .stdout
        .is_empty()
}
