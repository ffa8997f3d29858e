//! Every record that a partition ever had. The other parts name a record by its index here.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Events;
use crate::history::log::Log;
use crate::history::{Digest, Event, Findings, Partition, Place, Rule};

/// A partition, and how many replacements it had been through when a record was written to it.
pub type Generation = (Partition, usize);

pub struct Record {
    pub place: Place,
    data: Digest,
    pub generation: Generation,
    pub removed: Option<Duration>,
}

pub struct Logs {
    /// In order of place.
    pub records: Vec<Record>,
    /// For each partition, when each replacement began and from which offset.
    replacements: BTreeMap<Partition, Vec<(Duration, i64)>>,
}

impl Logs {
    /// `last` is the log as it is at the end.
    pub fn read(last: &Log, events: &Events, findings: &mut Findings) -> Self {
        let mut logs = Self { records: vec![], replacements: BTreeMap::new() };
        for (at, event) in events {
            match *event {
                Event::Replaced { partition, from } => {
                    logs.replacements.entry(partition).or_default().push((*at, from));
                }
                Event::Removed { place, data } => match logs.replacements(place.partition) {
                    [before @ .., (then, from)] if *from <= place.offset => {
                        let (generation, removed) = (generation(before, place), Some(*then));
                        logs.records.push(Record { place, data, generation, removed });
                    }
                    _ => {
                        let detail = "it was removed, and its log was not replaced".into();
                        findings.of_record(Rule::Malformed, place, *at, detail);
                    }
                },
                _ => {}
            }
        }
        for record in &last.records {
            let (place, data) = (record.place, record.data);
            let generation = generation(logs.replacements(place.partition), place);
            logs.records.push(Record { place, data, generation, removed: None });
        }
        logs.records.sort_by_key(|record| (record.place, record.data));
        findings.summary.records = logs.records.len() as u64;
        logs
    }

    pub fn replacements(&self, partition: Partition) -> &[(Duration, i64)] {
        self.replacements.get(&partition).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, place: Place, data: Digest) -> Option<usize> {
        self.records.binary_search_by_key(&(place, data), |record| (record.place, record.data)).ok()
    }
}

/// A record was written after the last replacement that reached down to its offset.
fn generation(replacements: &[(Duration, i64)], place: Place) -> Generation {
    let last = replacements.iter().rposition(|(_, from)| *from <= place.offset);
    (place.partition, last.map_or(0, |index| index + 1))
}
