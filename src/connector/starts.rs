//! Where each partition starts: at the group's commit, at `from`, or at its beginning.

use std::collections::BTreeSet;
use std::sync::Arc;

use log::warn;

use super::topics::Survey;
use crate::config::{Config, Source, Start, Subscription};
use crate::kafka::{Consumer, KafkaError, Place, Positions, QUERY_TIMEOUT};
use crate::record::{Partition, Position};

/// The positions that `from` gave at start-up, for as long as the group does not hold them.
pub type Seeds = Positions;

/// Applies `from`, and commits the result where the group allows it. Returns what is left uncommitted.
pub fn seed(config: &Config, outsider: &Consumer, survey: &Survey) -> Result<Seeds, KafkaError> {
    let seeds = seeds(config, outsider, survey)?;
    if config.source.group().is_none() {
        return Ok(seeds);
    }
    match commit(outsider, &seeds) {
        Ok(()) => Ok(Seeds::new()),
        // A group with live members takes commits only from them. Each then commits the seeds of its
        // own partitions: one that wrote the others' could pass a record that their owner is sending.
        Err(error) if error.is_membership() => Ok(seeds),
        Err(error) => Err(error),
    }
}

/// Where a start would begin to read now. It changes nothing. A partition that is left out begins at
/// its oldest record.
pub fn starting_positions(
    config: &Config,
    client: &Consumer,
    survey: &Survey,
) -> Result<Positions, KafkaError> {
    let mut positions = seeds(config, client, survey)?;
    if config.source.group().is_some() {
        positions.append(&mut client.committed(&survey.partitions)?);
    }
    Ok(positions)
}

fn seeds(config: &Config, client: &Consumer, survey: &Survey) -> Result<Seeds, KafkaError> {
    match &config.source {
        Source::Group { topics, .. } if config.source.group().is_some() => {
            resolve(config.from, client, &unread(config, topics, client, survey)?)
        }
        _ => resolve(config.from, client, &survey.partitions),
    }
}

/// The partitions that `from` applies to.
fn unread(
    config: &Config,
    subscription: &Subscription,
    client: &Consumer,
    survey: &Survey,
) -> Result<Vec<Partition>, KafkaError> {
    // A transaction that a crash left open is ended only by the assignment that follows this. It is
    // never a partition's first commit.
    let committed = |partitions: &[Partition]| match config.source.group() {
        Some(group) if config.poison_exactly_once => client.committed_so_far(group, partitions),
        _ => client.committed(partitions),
    };
    let begun = topics_of(committed(&survey.partitions)?.keys());
    let listed = |partition: &Partition| subscription.listed.contains(&*partition.topic);
    let group_is_new = begun.is_empty() && !survey.partitions.iter().all(listed) && {
        let topics = client.topics(None)?.into_iter();
        let everything: Vec<_> = topics
            .flat_map(|(name, count)| {
                (0..count.unwrap_or(0)).map(move |index| Partition::new(name.as_str(), index))
            })
            .collect();
        committed(&everything)?.is_empty()
    };
    let applies = |partition: &&Partition| {
        if listed(partition) { !begun.contains(&partition.topic) } else { group_is_new }
    };
    Ok(survey.partitions.iter().filter(applies).cloned().collect())
}

fn resolve(
    from: Start,
    client: &Consumer,
    partitions: &[Partition],
) -> Result<Positions, KafkaError> {
    if from == Start::Earliest {
        return client.locate(partitions, Place::Oldest);
    }
    // The end is read first. Read second, it could pass a record written after the search by time.
    let mut positions = client.locate(partitions, Place::End)?;
    match from {
        Start::Time(millis) => {
            positions.append(&mut client.locate(partitions, Place::Time(millis))?)
        }
        Start::Offset(offset) => {
            for (partition, end) in &mut positions {
                if end.0 < offset {
                    warn!(
                        "{partition} ends at {end}, before --from {offset}, so it starts at its end"
                    );
                }
                *end = Position(offset).min(*end);
            }
        }
        Start::Earliest | Start::Latest => {}
    }
    Ok(positions)
}

fn commit(client: &Consumer, seeds: &Seeds) -> Result<(), KafkaError> {
    if seeds.is_empty() {
        return Ok(());
    }
    let positions: Vec<_> = seeds.clone().into_iter().collect();
    let refused = client.start_commit(&positions)?.wait(Some(QUERY_TIMEOUT))?;
    refused.into_values().next().map_or(Ok(()), Err)
}

fn topics_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> BTreeSet<Arc<str>> {
    partitions.into_iter().map(|partition| partition.topic.clone()).collect()
}
