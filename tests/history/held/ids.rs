//! The rules on dedupe ids. The checker does not know how a mark is made. It asks only that a
//! partition's first log has none, and that each replacement brings one that is new to the partition.

use std::collections::BTreeMap;
use std::time::Duration;

use super::logs::{Generation, Logs};
use super::{Exchange, SLACK};
use crate::history::{Answer, Digest, Findings, Rule};

/// For each replacement, when the first request with its mark arrived.
pub type Noticed = BTreeMap<Generation, Duration>;

/// `exchanges` are in the order of their arrival.
pub fn check_marks(logs: &Logs, exchanges: &[Exchange], findings: &mut Findings) -> Noticed {
    let mut marks = BTreeMap::<Generation, (Digest, Duration)>::new();
    let mut bodies = BTreeMap::new();
    for &Exchange { record, by, place, mark, body, arrived, .. } in exchanges {
        let mut broke = |rule, what: String| {
            findings.of_record(rule, place, arrived, format!("member {by} sent it {what}"));
        };
        let (first, then) = *bodies.entry((record, mark)).or_insert((body, arrived));
        if first != body {
            broke(Rule::WrongBody, format!("with a body unlike the one at {then:?}"));
        }

        let generation = logs.records[record].generation;
        let mut earlier = marks.range((place.partition, 0)..generation);
        let is_new = |mark: &Digest| earlier.all(|(_, (old, _))| old != mark);
        match (mark.filter(is_new), marks.get(&generation)) {
            (Some(_), _) if generation.1 == 0 => {
                broke(Rule::IdChanged, "with a mark, and its log was not replaced".into());
            }
            (Some(new), None) => _ = marks.insert(generation, (new, arrived)),
            (Some(new), Some((own, since))) if new != *own => {
                broke(Rule::IdChanged, format!("with a mark unlike its log's since {since:?}"));
            }
            // Until the replacement is noticed, its records go under the ids of the log before.
            (None, Some((_, since))) if arrived > *since + SLACK => {
                broke(Rule::IdChanged, format!("without the mark of its log since {since:?}"));
            }
            _ => {}
        }
    }
    marks.into_iter().map(|(generation, (_, since))| (generation, since)).collect()
}

/// The endpoint keeps the first event of each id. Returns when each record was stored, given
/// `exchanges` in the order of their answers.
pub fn check_collisions(
    logs: &Logs,
    exchanges: &[Exchange],
    findings: &mut Findings,
) -> Vec<Option<Duration>> {
    let (mut stored, mut ids) = (vec![None; logs.records.len()], BTreeMap::new());
    let mut dropped = BTreeMap::new();
    for exchange in exchanges.iter().filter(|exchange| exchange.answer == Answer::Accepted) {
        let &Exchange { record, place, mark, answered, .. } = exchange;
        let (holder, since) = *ids.entry((place, mark)).or_insert((record, answered));
        if holder == record {
            findings.summary.repeats += u64::from(stored[record].is_some());
            stored[record].get_or_insert(answered);
        } else {
            dropped.entry(record).or_insert((answered, since, mark));
        }
    }
    // One that is judged under another id has had its chance.
    for refusal in exchanges.iter().filter(|exchange| exchange.is_refusal()) {
        if dropped.get(&refusal.record).is_some_and(|(.., mark)| *mark != refusal.mark) {
            dropped.remove(&refusal.record);
        }
    }
    for (index, (at, since, _)) in dropped {
        let record = &logs.records[index];
        if stored[index].is_none() && record.removed.is_none() {
            let detail = format!("it was dropped: another record has had its id since {since:?}");
            findings.of_record(Rule::IdCollided, record.place, at, detail);
        }
    }
    stored
}
