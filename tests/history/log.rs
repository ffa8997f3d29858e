//! The records that were produced. The other parts name a record by its index here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::{Digest, Event, Findings, History, Partition, Place, Plan, Rule};

#[derive(PartialEq, Eq)]
pub(super) struct Record {
    pub place: Place,
    key: Option<Digest>,
    pub data: Digest,
    pub whole: Digest,
    aborted: bool,
    /// The record that must be settled before this one is sent.
    pub waits_for: Option<usize>,
}

pub(super) struct Log {
    /// In order of place and without the aborted ones, so a difference of indices counts records
    /// as the bounds do.
    pub records: Vec<Record>,
    pub partitions: BTreeMap<Partition, Range<usize>>,
    /// Of `records`. An unoptimised search is several times as fast over these.
    offsets: Vec<i64>,
    aborted: Vec<Place>,
    /// When a skip first named each of these.
    pub ordered: BTreeMap<Place, Duration>,
}

impl Log {
    pub fn read(plan: &Plan, history: &History, findings: &mut Findings) -> Self {
        let mut produced = BTreeMap::<_, Vec<_>>::new();
        let mut ordered = BTreeMap::new();
        for (at, event) in history {
            if let Event::SkipOrdered { place, .. } = event {
                ordered.entry(*place).or_insert(*at);
            }
            if let Event::Produced { place, key, data, whole, aborted } = *event {
                let record = Record { place, key, data, whole, aborted, waits_for: None };
                produced.entry(place.partition).or_default().push(record);
            }
        }
        let mut log = Self {
            records: vec![],
            partitions: BTreeMap::new(),
            offsets: vec![],
            aborted: vec![],
            ordered,
        };
        for (partition, mut records) in produced {
            records.sort_by_key(|record| record.place.offset);
            records.dedup_by(|second, first| {
                let offset = first.place.offset;
                if offset == second.place.offset && first != second {
                    let detail = format!("two records were produced at {partition}:{offset}");
                    findings.of_run(Rule::Malformed, detail);
                }
                offset == second.place.offset
            });
            log.add(plan, partition, records);
        }
        findings.summary.records = log.records.len() as u64;
        findings.summary.aborted = log.aborted.len() as u64;
        log
    }

    fn add(&mut self, plan: &Plan, partition: Partition, records: Vec<Record>) {
        let first = self.records.len();
        let mut last_of_key = BTreeMap::new();
        for record in records {
            if record.aborted {
                self.aborted.push(record.place);
                continue;
            }
            let index = self.records.len();
            let waits_for = if plan.concurrency > 1 {
                record.key.and_then(|key| last_of_key.insert(key, index))
            } else {
                (index > first).then(|| index - 1)
            };
            self.offsets.push(record.place.offset);
            self.records.push(Record { waits_for, ..record });
        }
        self.partitions.insert(partition, first..self.records.len());
    }

    pub fn of_partition(&self, partition: Partition) -> Range<usize> {
        self.partitions.get(&partition).cloned().unwrap_or_default()
    }

    pub fn find(&self, place: Place) -> Option<usize> {
        let range = self.of_partition(place.partition);
        let first = range.start;
        self.offsets[range].binary_search(&place.offset).ok().map(|index| first + index)
    }

    pub fn is_ordered(&self, place: Place, at: Duration) -> bool {
        self.ordered.get(&place).is_some_and(|since| *since <= at)
    }

    pub fn is_aborted(&self, place: Place) -> bool {
        self.aborted.binary_search(&place).is_ok()
    }
}
