//! What the endpoint saw and what the connectors logged, as events.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::endpoint::{Exchange, Receipt};
use crate::history::{Answer, Event, History, Place};
use crate::lane::Lane;
use crate::{clock, faults};

pub const LOST: &str = "WARN  lost ";
pub const SET_ASIDE: &str = "set aside with skip";
const UNCONFIRMED: &str = "WARN  the last commit of ";
const REVOKED: &str = "INFO  revoked ";
const DISCARDED: &str = "poison record, discarded";
const COMMIT_FAILED: &str = "WARN  a commit failed";

/// How long a connector on a busy machine may take to act on an answer.
const SLACK: Duration = Duration::from_millis(500);

pub fn exchanges(lane: &Lane) -> History {
    let (state, mut notes) = (lane.endpoint.state(), lane.notes());
    notes
        .problems
        .extend(state.malformed.iter().map(|request| format!("a bad request: {request}")));

    let mut proven = HashMap::new();
    let mut history = vec![];
    for (number, exchange) in (0..).zip(&state.exchanges) {
        let &Exchange { by, place, mark, data, body, .. } = exchange;
        let &Exchange { key, arrived, answered, answer, receipt, .. } = exchange;
        let absent = || {
            let mut absences = notes.absences.iter().filter(|(member, _)| *member == by);
            absences.any(|(_, away)| {
                away.start < answered + SLACK && arrived.saturating_sub(SLACK) < away.end
            })
        };
        let read = receipt == Receipt::Read || (receipt == Receipt::Unknown && !absent());
        if read && answer == Answer::Accepted {
            proven.entry((by, key)).or_insert(answered);
        }
        // A new key is on trial until it draws an accept, and a refusal under it is not final.
        let on_trial =
            key > 0 && proven.get(&(by, key)).is_none_or(|since| arrived < *since + SLACK);
        let heard = read && !(answer == Answer::Refused && on_trial);
        history.push((arrived, Event::Requested { number, by, place, mark, data, body }));
        history.push((answered, Event::Answered { number, answer, heard }));
    }
    history
}

/// A member is excused for repeats only where it says itself that it was cut off, and a fault can
/// account for that.
pub fn cut_offs(lane: &Lane) -> History {
    let mut history = vec![];
    for member in 0..lane.members.load(Ordering::Relaxed) {
        for line in lane.log(member).since(0).lines() {
            if line.contains("panicked") {
                lane.notes().problems.push(format!("member {member}: {line}"));
            }
            if line.contains(COMMIT_FAILED) {
                history.push((time_of(line), Event::CommitFailed));
            }
            for partition in partitions_after([LOST, UNCONFIRMED], line, &lane.source.name) {
                let time = time_of(line);
                if !has_cause(lane, time) {
                    let problem = format!("member {member} was cut off with no fault near: {line}");
                    lane.notes().problems.push(problem);
                }
                history.push((time, Event::CutOff { member, partition: Some(partition) }));
            }
        }
    }
    history
}

/// Under the default policy: each record that a member discarded, and each partition that it gave up.
pub fn discards(lane: &Lane) -> History {
    let mut history = vec![];
    for member in 0..lane.members.load(Ordering::Relaxed) {
        for line in lane.log(member).since(0).lines() {
            if line.contains(DISCARDED) {
                let place =
                    lane.expect(place_in(line).ok_or(format!("no record is named: {line}")));
                // Rounded down, so that it is never later than the commit that follows it.
                let time = time_of(line) - Duration::from_millis(1);
                history.extend(place.map(|place| (time, Event::Discarded { by: member, place })));
            }
            for partition in partitions_after([LOST, REVOKED], line, &lane.source.name) {
                history.push((time_of(line), Event::LetGo { member, partition }));
            }
        }
    }
    history
}

fn place_in(line: &str) -> Option<Place> {
    let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
    Some(Place {
        partition: field("partition=")?.parse().ok()?,
        offset: field("offset=")?.parse().ok()?,
    })
}

fn time_of(line: &str) -> Duration {
    let time: jiff::Timestamp = line.split(' ').next().unwrap().parse().unwrap();
    clock::at(time.as_millisecond() + 1)
}

fn has_cause(lane: &Lane, time: Duration) -> bool {
    lane.notes().tried.iter().any(|(during, name, _)| {
        faults::cuts_off_within(name)
            .is_some_and(|after| (during.start..during.end + after).contains(&time))
    })
}

/// The numbers of a line such as `lost topic:0,2: …` or `the last commit of topic:0,2 was …`.
fn partitions_after(openings: [&str; 2], line: &str, topic: &str) -> Vec<u32> {
    let after = |words| line.split_once(words)?.1.strip_prefix(topic)?.strip_prefix(':');
    let list = openings.into_iter().find_map(after).and_then(|rest| rest.split([':', ' ']).next());
    list.into_iter()
        .flat_map(|list| list.split(','))
        .filter_map(|number| number.parse().ok())
        .collect()
}
