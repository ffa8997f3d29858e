//! The rules under [`Poison::Held`](super::Poison::Held), where the endpoint may refuse good records
//! and a log may be replaced. An offset then no longer names one record, nor an answer its fate.

mod commits;
mod ids;
mod logs;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::log::Log;
use super::{Answer, Digest, Event, Findings, Member, Place, Plan, Rule};
use logs::Logs;

/// How long a member on a busy machine may take to act on an answer, or a request to arrive.
const SLACK: Duration = Duration::from_millis(500);

type Events<'a> = [&'a (Duration, Event)];

/// A request for a record of one of the logs, with its answer.
struct Exchange {
    record: usize,
    by: Member,
    place: Place,
    mark: Option<Digest>,
    body: Digest,
    arrived: Duration,
    answered: Duration,
    answer: Answer,
    heard: bool,
}

impl Exchange {
    fn is_refusal(&self) -> bool {
        matches!(self.answer, Answer::Refused | Answer::WronglyRefused)
    }
}

pub(super) fn check(
    plan: &Plan,
    hold_after: usize,
    last: &Log,
    events: &Events,
    findings: &mut Findings,
) {
    let logs = Logs::read(last, events, findings);
    let mut exchanges = exchanges(&logs, events, findings);
    let noticed = ids::check_marks(&logs, &exchanges, findings);

    exchanges.sort_by_key(|exchange| exchange.answered);
    let stored = ids::check_collisions(&logs, &exchanges, findings);
    let discarded = runs::check(hold_after, &logs, &noticed, events, &exchanges, findings);
    let earlier = |(stored, discarded): (Option<_>, _)| stored.into_iter().chain(discarded).min();
    let mut settled = Vec::from_iter(stored.into_iter().zip(discarded).map(earlier));
    settle_skipped(&logs, events, &mut settled, findings);
    commits::check(plan, &logs, &noticed, &settled, events, findings);
}

/// A skip settles only the record that it named, and none that has taken that one's place.
fn settle_skipped(
    logs: &Logs,
    events: &Events,
    settled: &mut [Option<Duration>],
    findings: &mut Findings,
) {
    let mut ordered = BTreeMap::new();
    for &&(at, ref event) in events {
        match *event {
            Event::SkipOrdered { place, data } => {
                ordered.extend(data.and_then(|it| Some((place, logs.find(place, it)?))))
            }
            Event::SetAside { by, place } => match ordered.get(&place) {
                Some(&record) => {
                    settled[record] = Some(settled[record].map_or(at, |then| then.min(at)))
                }
                None => {
                    let detail = format!("member {by} set it aside, and no skip named it");
                    findings.of_record(Rule::DiscardUncalledFor, place, at, detail);
                }
            },
            _ => {}
        }
    }
}

/// In the order of their arrival.
fn exchanges(logs: &Logs, events: &Events, findings: &mut Findings) -> Vec<Exchange> {
    let (mut exchanges, mut unanswered) = (Vec::<Exchange>::new(), BTreeMap::new());
    for &&(at, ref event) in events {
        match *event {
            Event::Requested { number, by, place, mark, data, body } => {
                findings.summary.requests += 1;
                let record = logs.find(place, data);
                if unanswered.insert(number, record.map(|_| exchanges.len())).is_some() {
                    let detail = format!("two requests have the number {number}");
                    findings.of_record(Rule::Malformed, place, at, detail);
                }
                let Some(record) = record else {
                    let detail = format!("member {by} sent data that no log had at this offset");
                    findings.of_record(Rule::SentUnproduced, place, at, detail);
                    continue;
                };
                let (arrived, answered, answer, heard) = (at, at, Answer::Unjudged, false);
                exchanges.push(Exchange {
                    record,
                    by,
                    place,
                    mark,
                    body,
                    arrived,
                    answered,
                    answer,
                    heard,
                });
            }
            Event::Answered { number, answer, heard } => match unanswered.remove(&number) {
                Some(Some(index)) => {
                    let exchange = &mut exchanges[index];
                    (exchange.answered, exchange.answer, exchange.heard) = (at, answer, heard);
                }
                Some(None) => {}
                None => {
                    let detail = format!("request {number} was answered twice, or before it came");
                    findings.of_moment(Rule::Malformed, at, detail);
                }
            },
            _ => {}
        }
    }
    let refusals = exchanges.iter().filter(|exchange| exchange.is_refusal());
    let refused = BTreeSet::from_iter(refusals.map(|exchange| exchange.record));
    findings.summary.refused = refused.len() as u64;
    exchanges
}
