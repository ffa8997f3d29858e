//! The rule of the hold: a run of refusals that reaches `holdAfter` discards no good record.
//!
//! A member counts its runs by what it has read, and the history has the endpoint's order. So a run
//! here holds only refusals that the member surely counted together: a doubt can excuse a discard,
//! but never makes a false one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ids::Noticed;
use super::logs::Logs;
use super::{Events, Exchange, SLACK};
use crate::history::{Answer, Event, Findings, Member, Place, Rule};

/// After this long with nothing to send, a run below `holdAfter` is logged and committed.
const IDLE: Duration = Duration::from_secs(5);

/// From a revoke's discards until its end.
const LONGEST_REVOKE: Duration = Duration::from_secs(4);

struct Refusal<'a> {
    exchange: &'a Exchange,
    /// The run that it surely belongs to.
    run: Option<usize>,
    /// How many accepts may have ended a run before it.
    accepts: usize,
    /// The last of those may have been read after it.
    near_accept: bool,
}

/// What one member was refused.
#[derive(Default)]
struct Runs<'a> {
    refusals: BTreeMap<Place, Vec<Refusal<'a>>>,
    /// For each run that reached `holdAfter`, when it did.
    reached: BTreeMap<usize, Duration>,
}

/// Returns when each record was first discarded, given `exchanges` in the order of their answers.
pub fn check(
    hold_after: usize,
    logs: &Logs,
    noticed: &Noticed,
    events: &Events,
    exchanges: &[Exchange],
    findings: &mut Findings,
) -> Vec<Option<Duration>> {
    let mut discarded = vec![None; logs.records.len()];
    let mut members = BTreeMap::<Member, Runs>::new();
    let mut second_tries = BTreeMap::<_, usize>::new();
    for &&(at, ref event) in events {
        let Event::Discarded { by, place } = *event else { continue };
        let runs = members.entry(by).or_insert_with(|| {
            let own = exchanges.iter().filter(|exchange| exchange.by == by);
            Runs::trace(hold_after, own, &restarts(by, noticed, events))
        });
        let refusals = runs.refusals_before(place, at);
        let Some((last, earlier)) = refusals.split_last() else {
            let detail = format!("member {by} logged it as poison, and had not been refused it");
            findings.of_record(Rule::DiscardUncalledFor, place, at, detail);
            continue;
        };
        let &Exchange { record, answer, answered, .. } = last.exchange;
        discarded[record].get_or_insert(at);

        let Some(&reached) = last.run.and_then(|run| runs.reached.get(&run)) else { continue };
        let is_gone = logs.records[record].removed.is_some_and(|removed| removed <= at);
        let was_idle = at + SLACK >= answered + IDLE;
        let was_short = at < reached + SLACK && (was_idle || lets_go(by, place, at, events));
        if answer == Answer::Refused || is_gone || was_short {
            continue;
        }
        // One that is refused again after an accept is poison, unless that happens in bulk.
        let was_first_try = |first: &Refusal| {
            first.exchange.record == record && (first.near_accept || first.accepts < last.accepts)
        };
        if earlier.iter().any(was_first_try) {
            let count = second_tries.entry((by, last.run, place.partition)).or_default();
            *count += 1;
            if *count < hold_after {
                continue;
            }
        }
        let detail = format!(
            "member {by} was refused it in an outage at {answered:?}, and discarded it, though \
             that run reached {hold_after} at {reached:?}"
        );
        findings.of_record(Rule::DiscardedInHeldRun, place, at, detail);
    }
    discarded
}

/// Whether the member was giving up the record's partition.
fn lets_go(member: Member, place: Place, at: Duration, events: &Events) -> bool {
    let let_go = Event::LetGo { member, partition: place.partition };
    let later = &events[events.partition_point(|(then, _)| *then < at)..];
    later
        .iter()
        .take_while(|(then, _)| *then <= at + LONGEST_REVOKE)
        .any(|(_, event)| *event == let_go)
}

/// When the member may have begun to count afresh: it gave up a partition, or a log was replaced.
fn restarts(by: Member, noticed: &Noticed, events: &Events) -> Vec<Duration> {
    let let_go = events.iter().filter_map(|(at, event)| {
        matches!(event, Event::LetGo { member, .. } if *member == by).then_some(at)
    });
    let mut restarts = Vec::from_iter(let_go.chain(noticed.values()).copied());
    restarts.sort();
    restarts
}

impl<'a> Runs<'a> {
    fn trace(
        hold_after: usize,
        exchanges: impl Iterator<Item = &'a Exchange>,
        restarts: &[Duration],
    ) -> Self {
        let mut runs = Self::default();
        let mut records = BTreeMap::<usize, BTreeSet<usize>>::new();
        // The first and the last refusal that no accept has surely followed.
        let mut open: Option<(Duration, Duration)> = None;
        let (mut accepts, mut accepted) = (0, None);
        for exchange in exchanges {
            let &Exchange { record, place, arrived, answered, answer, heard, .. } = exchange;
            if exchange.is_refusal() {
                open = Some((open.map_or(answered, |(first, _)| first), answered));
                let near_accept = accepted.is_some_and(|at| answered <= at + SLACK);
                let passed = restarts.partition_point(|at| *at + SLACK < answered);
                let near_restart = restarts.get(passed).is_some_and(|at| *at <= answered + SLACK);
                let run = (heard && !near_accept && !near_restart).then_some(accepts + passed);
                if let Some(run) = run {
                    let records = records.entry(run).or_default();
                    if records.insert(record) && records.len() == hold_after {
                        runs.reached.insert(run, answered);
                    }
                }
                let refusal = Refusal { exchange, run, accepts, near_accept };
                runs.refusals.entry(place).or_default().push(refusal);
            } else if answer == Answer::Accepted && open.is_some_and(|(first, _)| first < arrived) {
                (accepts, accepted) = (accepts + 1, Some(answered));
                open.take_if(|(_, last)| heard && *last + SLACK < arrived);
            }
        }
        runs
    }

    /// A log line's time is rounded down to the millisecond.
    fn refusals_before(&self, place: Place, at: Duration) -> &[Refusal<'a>] {
        let all = self.refusals.get(&place).map_or(&[][..], Vec::as_slice);
        let end = at + Duration::from_millis(1);
        let mut before = &all[..all.partition_point(|refusal| refusal.exchange.answered < end)];
        // The member had given up on a request that a later one overtook.
        while let [.., earlier, last] = before
            && last.exchange.arrived < earlier.exchange.arrived
        {
            before = &before[..before.len() - 1];
        }
        before
    }
}
