//! Chooses the records of a preview, and reads them from Kafka.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use log::warn;

use super::Specimen;
use crate::commands::group_offsets::{log_ranges, resumptions, unvalidated};
use crate::commands::setup::{KAFKA_TIMEOUT, retry};
use crate::config::{Config, Source};
use crate::engine::{Survey, starting_positions};
use crate::kafka::{Consumer, KafkaError, Scan, Stretch};
use crate::record::{Partition, Position, Selector};

pub(super) struct Sample {
    /// Says which records these are.
    pub description: String,
    pub records: Vec<Specimen>,
}

/// For each partition, records with none missing between them, in order.
type Runs = BTreeMap<Partition, VecDeque<Specimen>>;

#[derive(Clone, Copy)]
enum Side {
    First,
    Last,
}

pub(super) fn take(
    config: &Config,
    client: &Arc<Consumer>,
    count: usize,
    from_is_given: bool,
) -> Result<Sample, String> {
    let survey =
        retry(|| client.connect().and_then(|()| Survey::take(&config.engine.clone(), &**client)));
    let survey = survey.map_err(|error| {
        let cause = client.last_error().unwrap_or(error).explained();
        format!("cannot reach Kafka at {}: {cause}", config.cluster.brokers.join(","))
    })?;
    if !survey.missing.is_empty() {
        return Err(Vec::from_iter(survey.missing).join("; "));
    }
    let reader = match (config.engine.source.group(), &config.engine.source) {
        (Some(group), _) => Some(format!("the group {group}")),
        (None, Source::Assign(_)) => Some("the connector".into()),
        (None, Source::Group { .. }) => from_is_given.then(|| "a new group".into()),
    };
    let unplaced = |error: KafkaError| format!("cannot find where to read: {}", error.explained());
    let unread = |error: KafkaError| format!("cannot read {}", error.explained());

    // The ends are read last, so that no start lies past one merely because it is newer.
    let starts = reader
        .as_ref()
        .map(|_| retry(|| starting_positions(&config.engine.clone(), &**client, &survey)));
    let starts = starts.transpose().map_err(unplaced)?;
    let resumptions =
        retry(|| resumptions(config, client, &survey.partitions, &Selector::default()))
            .map_err(unplaced)?;
    for (partition, resumption) in &resumptions {
        if let Some(Err(error)) = &resumption.divergence {
            warn!("{}", unvalidated(partition, error));
        }
    }
    let resume = |partition: &Partition| Some(&resumptions.get(partition)?.resume);
    let choose = |stretches: &[Stretch], side| {
        let mut records = choose(client, stretches, count, side).map_err(unread)?;
        for (record, _) in &mut records {
            record.mark = resume(&record.partition).and_then(|it| it.log.mark_at(record.offset));
        }
        Ok::<_, String>(records)
    };
    let logs = retry(|| log_ranges(client, &survey.partitions)).map_err(unplaced)?;

    if let Some((reader, starts)) = reader.as_ref().zip(starts) {
        let ahead = logs.iter().map(|(partition, log)| {
            // From a position that the log does not have, the connector goes to the oldest record.
            let start =
                resume(partition).and_then(|it| it.position).or(starts.get(partition).copied());
            let start = start.filter(|at| (log.start..=log.end).contains(at));
            (partition.clone(), start.unwrap_or(log.start)..log.end)
        });
        let records = choose(&Vec::from_iter(ahead), Side::First)?;
        if !records.is_empty() {
            let description = format!("The next {} that {reader} would get", counted(&records));
            return Ok(Sample { description, records });
        }
    }
    let records = choose(&logs, Side::Last)?;
    let description = match reader {
        _ if records.is_empty() => "There are no records to show".into(),
        Some(reader) => format!("The latest {}, since none awaits {reader}", counted(&records)),
        None => format!("The latest {}, since no group is given", counted(&records)),
    };
    Ok(Sample { description, records })
}

fn counted(records: &[Specimen]) -> String {
    match records.len() {
        1 => "record".into(),
        count => format!("{count} records"),
    }
}

/// The `count` records at one side of all the stretches, oldest first. A few partitions are read at
/// a time, so that memory does not grow with their number.
fn choose(
    client: &Arc<Consumer>,
    stretches: &[Stretch],
    count: usize,
    side: Side,
) -> Result<Vec<Specimen>, KafkaError> {
    let mut chosen = BTreeMap::new();
    let stretches: Vec<_> = stretches.iter().filter(|(_, all)| !all.is_empty()).cloned().collect();
    for batch in stretches.chunks(Scan::WIDTH) {
        let runs = match side {
            Side::First => heads(client, batch, count)?,
            Side::Last => tails(client, batch, count)?,
        };
        for run in runs.into_values() {
            // Timestamps may go back, and must not reorder a partition.
            let mut time = i64::MIN;
            for (record, headers) in run {
                time = time.max(record.timestamp);
                chosen.insert((time, record.partition.clone(), record.offset), (record, headers));
            }
        }
        while chosen.len() > count {
            match side {
                Side::First => chosen.pop_last(),
                Side::Last => chosen.pop_first(),
            };
        }
    }
    Ok(chosen.into_values().collect())
}

fn heads(client: &Arc<Consumer>, batch: &[Stretch], count: usize) -> Result<Runs, KafkaError> {
    let (mut runs, mut scan) = (Runs::new(), Scan::new(client, batch.to_vec(), KAFKA_TIMEOUT));
    while let Some((record, headers)) = scan.next().transpose()? {
        let run = runs.entry(record.partition.clone()).or_default();
        if run.len() + 1 == count {
            scan.leave(&record.partition);
        }
        run.push_back((record, headers.to_vec()));
    }
    Ok(runs)
}

/// Not every offset holds a record, so this reaches further back until it has enough.
fn tails(client: &Arc<Consumer>, batch: &[Stretch], count: usize) -> Result<Runs, KafkaError> {
    let (mut runs, mut unread, mut reach) = (Runs::new(), batch.to_vec(), count as i64);
    while !unread.is_empty() {
        let step = unread.iter_mut().map(|(partition, rest)| {
            let end = rest.end;
            rest.end = Position(end.0.saturating_sub(reach)).max(rest.start);
            (partition.clone(), rest.end..end)
        });
        let mut earlier = Runs::new();
        for read in Scan::new(client, step, KAFKA_TIMEOUT) {
            let (record, headers) = read?;
            let room = count - runs.get(&record.partition).map_or(0, VecDeque::len);
            let run = earlier.entry(record.partition.clone()).or_default();
            if run.len() == room {
                run.pop_front();
            }
            run.push_back((record, headers.to_vec()));
        }
        for (partition, mut run) in earlier {
            run.extend(runs.remove(&partition).unwrap_or_default());
            runs.insert(partition, run);
        }
        unread.retain(|(partition, rest)| {
            !rest.is_empty() && runs.get(partition).is_none_or(|run| run.len() < count)
        });
        reach = reach.saturating_mul(8);
    }
    Ok(runs)
}
