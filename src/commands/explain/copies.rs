//! Searches the poison topic for a record's copy, for a bounded time.

use std::time::{Duration, Instant};

use crate::commands::group_offsets::Clients;
use crate::commands::setup::{KAFKA_TIMEOUT, retry};
use crate::kafka::provenance::{self, Provenance};
use crate::kafka::{KafkaError, Metadata, Place, Scan, Stretch};
use crate::record::{Mark, Offset, Partition};

/// The time allowed grows with the limit, so that raising the limit is the one remedy.
const TIME_PER_RECORD: Duration = Duration::from_micros(100);
const LEAST_TIME: Duration = Duration::from_secs(10);

pub(super) struct Original<'a> {
    pub partition: &'a Partition,
    pub offset: Offset,
    /// Where known, this and the timestamp tell the record from one in a log that was replaced.
    pub mark: Option<Mark>,
    pub timestamp: Option<i64>,
}

pub(super) enum Search {
    Found {
        partition: Partition,
        offset: Offset,
        provenance: Provenance,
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

pub(super) fn search(clients: &Clients, topic: &str, original: &Original, limit: u32) -> Search {
    read(clients, topic, original, limit).unwrap_or_else(|error| Search::Failed(error.explained()))
}

fn read(
    clients: &Clients,
    topic: &str,
    original: &Original,
    limit: u32,
) -> Result<Search, KafkaError> {
    let (later, earlier) = retry(|| halves(clients, topic, original.timestamp))?;
    let trimmed = earlier.iter().any(|(_, range)| range.start.0 > 0)
        || super::evidence::is_compacted(&clients.committed, topic) == Some(true);
    let deadline = Instant::now() + LEAST_TIME.max(TIME_PER_RECORD * limit);
    let mut read = 0;
    for stretches in [later, earlier] {
        for copy in Scan::new(&clients.committed, stretches, KAFKA_TIMEOUT) {
            let (copy, headers) = copy?;
            if read == limit || Instant::now() > deadline {
                return Ok(Search::CutShort { read });
            }
            read += 1;
            if let Some(provenance) = provenance::read(&headers.to_vec())
                && (&provenance.partition, provenance.offset)
                    == (original.partition, original.offset)
                && original.mark.is_none_or(|mark| Some(mark) == provenance.mark)
                && original.timestamp.is_none_or(|timestamp| timestamp == provenance.timestamp)
            {
                return Ok(Search::Found {
                    partition: copy.partition,
                    offset: copy.offset,
                    provenance,
                });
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
    let indices = 0..clients.partition_count(topic)?;
    let partitions = Vec::from_iter(indices.map(|index| Partition::new(topic, index)));
    let oldest = client.locate(&partitions, Place::Oldest)?;
    let middles = client.locate(&partitions, Place::Time(timestamp.unwrap_or(0).max(0)))?;
    let ends = client.locate(&partitions, Place::End)?.into_values();
    let halves = oldest.into_iter().zip(ends).map(|((partition, oldest), end)| {
        let middle = *middles.get(&partition).unwrap_or(&end);
        ((partition.clone(), middle..end), (partition, oldest..middle))
    });
    Ok(halves.unzip())
}
