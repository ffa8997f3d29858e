//! Gathers what Kafka and the settings have to say of one offset, and of its copy in the poison topic.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use crate::commands::group_offsets::{Clients, PartitionOffsets, log_ranges, partition_count};
use crate::commands::setup::{KAFKA_TIMEOUT, ask, retry};
use crate::config::Config;
use crate::event::Outcome;
use crate::kafka::provenance::{self, Provenance};
use crate::kafka::{Consumer, GroupMember, Headers, KafkaError, Metadata, Place, Scan, Stretch};
use crate::record::{Offset, Partition, Position, Record, Selector, default_id};
use crate::shaper::Shaper;

/// The time for a search grows with the limit, so that raising the limit is the one remedy.
const TIME_PER_RECORD: Duration = Duration::from_micros(100);
const LEAST_TIME: Duration = Duration::from_secs(10);

pub struct Evidence {
    pub offsets: PartitionOffsets,
    pub offset: Offset,
    pub found: AtOffset,
    /// `None` with no poison topic, or where no record can have been sent.
    pub search: Option<Search>,
    /// Of its event, or of each of its parts.
    pub dedupe_ids: Vec<String>,
}

/// What the log holds at the offset.
pub enum AtOffset {
    Unwritten,
    /// At or after the start of a transaction that is still open.
    Unstable,
    Expired,
    Aborted(Record),
    /// No route takes its topic.
    Unrouted(Record),
    /// No reader is shown a record. `compacted` is `None` where the topic's settings can't be read.
    Gap {
        compacted: Option<bool>,
    },
    /// `is_next` if no other record stands between the group's place and this one.
    Record {
        record: Record,
        outcome: Outcome,
        is_next: bool,
    },
}

/// How the search of the poison topic for a copy ended.
#[derive(Clone)]
pub enum Search {
    Found {
        partition: Partition,
        offset: Offset,
        provenance: Provenance,
    },
    /// There is only another sink's dead letter, or with no `sink` a record that is like this one
    /// and does not say where it came from.
    Uncertain {
        partition: Partition,
        offset: Offset,
        sink: Option<String>,
    },
    /// `trimmed` if retention has removed some of the poison topic, or compaction may have.
    Absent {
        trimmed: bool,
    },
    CutShort {
        read: u32,
    },
    Failed(String),
}

impl Evidence {
    /// With no search yet.
    pub fn new(
        config: &Config,
        offsets: PartitionOffsets,
        offset: Offset,
        found: AtOffset,
    ) -> Self {
        let mut evidence = Self { offsets, offset, found, search: None, dedupe_ids: Vec::new() };
        let PartitionOffsets { partition, resume, .. } = &evidence.offsets;
        let shape = config.route(&partition.topic).map(|route| &route.shape);
        let plain = shape.filter(|it| it.dedupe_id.is_none() && it.split.is_none());
        evidence.dedupe_ids = match (&evidence.found, plain) {
            (AtOffset::Record { outcome: Outcome::Deliver(body), .. }, _) => {
                Vec::from_iter(dedupe_id(body))
            }
            (AtOffset::Record { outcome: Outcome::Split(made), .. }, _) => {
                made.parts.iter().filter_map(|part| dedupe_id(part.body.as_ref().ok()?)).collect()
            }
            (_, Some(shape)) if evidence.is_gone() => {
                let id = default_id(partition, resume.log.mark_at(offset), offset);
                vec![format!("{}{id}", shape.dedupe_prefix)]
            }
            _ => Vec::new(),
        };
        evidence
    }

    /// What a record of the poison topic says of this one, if anything.
    fn judge(
        &self,
        group: Option<&str>,
        copy: &Record,
        provenance: Option<&Provenance>,
    ) -> Option<Search> {
        let at = || (copy.partition.clone(), copy.offset);
        let Some(provenance) = provenance else {
            self.record().filter(|it| it.timestamp == copy.timestamp && is_alike(it, copy))?;
            let (partition, offset) = at();
            return Some(Search::Uncertain { partition, offset, sink: None });
        };
        let (partition, offset) = self.is_source_of(copy, provenance).then(at)?;
        Some(match provenance.other_sink(group) {
            Some(sink) => Search::Uncertain { partition, offset, sink: Some(sink.into()) },
            None => Search::Found { partition, offset, provenance: provenance.clone() },
        })
    }

    /// Where known, the mark and the timestamp tell the record from one in a log that was replaced.
    /// A dead letter has no mark, and the broker may have stamped it, so there the contents tell.
    fn is_source_of(&self, copy: &Record, origin: &Provenance) -> bool {
        let mark = self.offsets.resume.log.mark_at(self.offset);
        (origin.offset, &origin.partition) == (self.offset, &self.offsets.partition)
            && match self.record() {
                Some(record) if origin.sink.is_some() => is_alike(record, copy),
                record => {
                    mark.is_none_or(|it| Some(it) == origin.mark)
                        && record.is_none_or(|it| it.timestamp == origin.timestamp)
                }
            }
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.found {
            AtOffset::Aborted(record)
            | AtOffset::Unrouted(record)
            | AtOffset::Record { record, .. } => Some(record),
            _ => None,
        }
    }

    /// Whether a record may have been here, and is no longer.
    pub fn is_gone(&self) -> bool {
        matches!(self.found, AtOffset::Expired | AtOffset::Gap { compacted: None | Some(true) })
    }

    /// Whether the group has committed past the offset in this log, and not in one that it replaced.
    pub fn is_passed(&self) -> bool {
        let PartitionOffsets { committed, written, .. } = self.offsets;
        let kept = committed.and(self.offsets.resume.position);
        kept.is_some_and(|at| self.offset.at() < at && at <= written) || self.is_in_offset_map()
    }

    pub fn is_in_offset_map(&self) -> bool {
        self.offsets.resume.done.contains(&self.offset.at())
    }
}

fn is_alike(record: &Record, copy: &Record) -> bool {
    (&record.key, &record.value) == (&copy.key, &copy.value)
}

pub fn gather(
    config: &Config,
    clients: &Clients,
    shapers: &[Shaper],
    selector: &Selector,
    offset: Offset,
    search_limit: u32,
) -> Result<Evidence, String> {
    let mut all = clients.offsets(config, selector)?.0.into_iter();
    let offsets = (all.find(|offsets| selector.matches(&offsets.partition)))
        .ok_or_else(|| format!("{selector} is no longer there"))?;
    let shaper = config.engine.route_index(&offsets.partition.topic).map(|at| &shapers[at]);
    let found = look_up(clients, shaper, &offsets, offset)?;
    let mut evidence = Evidence::new(config, offsets, offset, found);
    search(config, clients, std::slice::from_mut(&mut evidence), search_limit);
    Ok(evidence)
}

/// Looks for the records' copies, in one pass over each poison topic.
pub fn search(config: &Config, clients: &Clients, all: &mut [Evidence], limit: u32) {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for one in
        all.iter_mut().filter(|it| it.is_gone() || matches!(it.found, AtOffset::Record { .. }))
    {
        let topic =
            config.route(&one.offsets.partition.topic).and_then(|it| it.engine.poison_topic());
        topic
            .into_iter()
            .zip([one])
            .for_each(|(topic, one)| by_topic.entry(topic).or_default().push(one));
    }
    for (topic, mut open) in by_topic {
        let rest = find_copies(clients, config.engine.source.group(), topic, &mut open, limit);
        let rest = rest.unwrap_or_else(|error| Search::Failed(error.explained()));
        // A search that did not end says more than a doubt does.
        let is_whole = matches!(rest, Search::Absent { .. });
        let unanswered = open.into_iter().filter(|one| !is_whole || one.search.is_none());
        unanswered.for_each(|one| one.search = Some(rest.clone()));
    }
}

fn look_up(
    clients: &Clients,
    shaper: Option<&Shaper>,
    offsets: &PartitionOffsets,
    offset: Offset,
) -> Result<AtOffset, String> {
    let (partition, at) = (&offsets.partition, offset.at());
    if at >= offsets.written {
        return Ok(AtOffset::Unwritten);
    } else if at < offsets.oldest {
        return Ok(AtOffset::Expired);
    } else if at >= offsets.end {
        return Ok(AtOffset::Unstable);
    }
    if let Some((mut record, headers)) = first(&clients.committed, partition, at..offset.after())? {
        record.mark = offsets.resume.log.mark_at(offset);
        let Some(shaper) = shaper else { return Ok(AtOffset::Unrouted(record)) };
        let outcome = shaper.event(&record, &|| headers.to_vec(), None);
        let is_next =
            offsets.next <= at && first(&clients.committed, partition, offsets.next..at)?.is_none();
        return Ok(AtOffset::Record { record, outcome, is_next });
    }
    if let Some((record, _)) = first(&clients.uncommitted, partition, at..offset.after())? {
        return Ok(AtOffset::Aborted(record));
    }
    // Retention may have come by since the log was measured.
    let (oldest, _) = ask("read the offsets", || clients.committed.bounds(partition))?;
    if at < oldest {
        return Ok(AtOffset::Expired);
    }
    Ok(AtOffset::Gap { compacted: is_compacted(&clients.committed, &partition.topic) })
}

pub fn first(
    client: &Arc<Consumer>,
    partition: &Partition,
    range: Range<Position>,
) -> Result<Option<(Record, Headers)>, String> {
    let read = Scan::new(client, [(partition.clone(), range)], KAFKA_TIMEOUT).next();
    read.transpose().map_err(|error| format!("cannot read {}", error.explained()))
}

fn is_compacted(client: &Consumer, topic: &str) -> Option<bool> {
    let settings = client.topic_configs(&[topic]).ok()?.remove(topic)?.ok()?;
    Some(settings.get("cleanup.policy")?.contains("compact"))
}

/// Read from the request itself, so that it can't differ from the one that is sent.
fn dedupe_id(body: &[u8]) -> Option<String> {
    let request: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    serde_json::from_str(request.get("dedupeId")?.get()).ok()
}

/// Takes those that have a copy out of `open`, and returns how the search ended for the rest.
fn find_copies(
    clients: &Clients,
    group: Option<&str>,
    topic: &str,
    open: &mut Vec<&mut Evidence>,
    limit: u32,
) -> Result<Search, KafkaError> {
    let timestamp =
        open.iter().map(|it| it.record().map(|record| record.timestamp)).min().flatten();
    let (later, earlier) = retry(|| halves(clients, topic, timestamp))?;
    let trimmed = earlier.iter().any(|(_, range)| range.start.0 > 0)
        || is_compacted(&clients.committed, topic) == Some(true);
    let deadline = Instant::now() + LEAST_TIME.max(TIME_PER_RECORD * limit);
    let mut read = 0;
    for stretches in [later, earlier] {
        for copy in Scan::new(&clients.committed, stretches, KAFKA_TIMEOUT) {
            let (copy, headers) = copy?;
            if read == limit || Instant::now() > deadline {
                return Ok(Search::CutShort { read });
            }
            read += 1;
            let provenance = provenance::read(&headers.to_vec(), copy.timestamp);
            open.retain_mut(|one| {
                let Some(said) = one.judge(group, &copy, provenance.as_ref()) else { return true };
                !matches!(one.search.insert(said), Search::Found { .. })
            });
            if open.is_empty() {
                return Ok(Search::Absent { trimmed });
            }
        }
    }
    Ok(Search::Absent { trimmed })
}

/// The topic from the original's time on, and before it. A copy is nearly always in the first, but
/// a producer may stamp a record with any time.
fn halves(
    clients: &Clients,
    topic: &str,
    timestamp: Option<i64>,
) -> Result<(Vec<Stretch>, Vec<Stretch>), KafkaError> {
    let client = &clients.committed;
    let indices = 0..partition_count(client, topic)?;
    let partitions = Vec::from_iter(indices.map(|index| Partition::new(topic, index)));
    let middles = client.locate(&partitions, Place::Time(timestamp.unwrap_or(0).max(0)))?;
    let halves = log_ranges(client, &partitions)?.into_iter().map(|(partition, log)| {
        let middle = *middles.get(&partition).unwrap_or(&log.end);
        ((partition.clone(), middle..log.end), (partition, log.start..middle))
    });
    Ok(halves.unzip())
}
