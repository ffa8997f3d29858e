//! Where each partition starts: at the group's commit, at `from`, or at its beginning.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use log::warn;

use super::checkpoint::Checkpoint;
use super::ports::{Consumer, KafkaError, Metadata, Place, Positions, QUERY_TIMEOUT};
use super::settings::{Settings, Source, Start, Subscription};
use super::topics::Survey;
use crate::record::{Partition, Position};

const MOST_NAMED: usize = 10;

/// The positions that `from` gave at start-up, for as long as the group does not hold them.
pub type Seeds = Positions;

/// What a start does about the partitions that have no commit.
pub struct StartPlan {
    /// Where `from` puts those that it applies to.
    seeds: Seeds,
    /// The rest came after the group began, and start at their oldest record.
    later: Vec<Partition>,
}

impl StartPlan {
    /// For what [`Self::lacks_commits`] finds.
    pub const REMEDY: &str = "check --group and the topics; if the group is new or its commits \
        have expired, choose a start with offsets reset, or with another --from";

    /// It changes nothing.
    pub fn find(
        settings: &Settings,
        client: &dyn Metadata,
        survey: &Survey,
    ) -> Result<Self, KafkaError> {
        let (first, later) = match &settings.source {
            Source::Group { topics, .. } if settings.source.group().is_some() => {
                uncommitted(settings, topics, client, survey)?
            }
            _ => (survey.partitions.clone(), Vec::new()),
        };
        Ok(Self { seeds: resolve(settings.from, client, &first)?, later })
    }

    /// Why `--from committed` forbids this start. A topic that can't be read shows no commit either.
    pub fn lacks_commits(&self, settings: &Settings, survey: &Survey) -> Option<String> {
        let Source::Group { group, topics } = &settings.source else { return None };
        let mut lacking = topics_of(self.seeds.keys());
        let unseen = topics.listed.iter().filter(|topic| !survey.topics.contains_key(*topic));
        lacking.extend(unseen.map(|topic| topic.as_str().into()));
        (settings.needs_commits && !lacking.is_empty()).then(|| {
            let topics = named(&lacking);
            format!("--from is committed, but the group {group} has no commit on {topics}")
        })
    }

    /// Where it begins, and what that sends and skips. `None` if every partition has a commit.
    pub fn describe(&self, settings: &Settings, client: &dyn Metadata) -> Option<String> {
        let all: Vec<_> = self.seeds.keys().chain(&self.later).cloned().collect();
        let plural = if all.len() == 1 { "" } else { "s" };
        let which = format!("{} partition{plural} of {}", all.len(), named(&topics_of(&all)));
        let from = match settings.from {
            Start::Earliest => "the oldest record (--from earliest)".to_owned(),
            Start::Latest => "the end (--from latest)".to_owned(),
            Start::Offset(offset) => format!("offset {offset} (--from)"),
            Start::Time(millis) => {
                format!("{} (--from)", Timestamp::from_millisecond(millis).unwrap_or_default())
            }
        };
        let place = match (self.seeds.len(), self.later.len()) {
            (0, 0) => return None,
            (0, _) => "the oldest record".to_owned(),
            (_, 0) => from,
            (_, later) => format!("{from}, and in {later} of them at the oldest record"),
        };
        let effect = match self.count(client, &all) {
            Ok((sends, skips)) => format!("sends {} and skips {}", up_to(sends), up_to(skips)),
            Err(error) => format!("sends an unknown number of records ({error})"),
        };
        Some(format!("no commit on {which}: reading begins at {place}, which {effect}"))
    }

    /// The offsets after the starts, and those before them.
    fn count(&self, client: &dyn Metadata, all: &[Partition]) -> Result<(i64, i64), KafkaError> {
        let oldest = client.locate(all, Place::Oldest)?;
        let ends = client.locate(all, Place::End)?.into_values();
        Ok(oldest.iter().zip(ends).fold((0, 0), |(sends, skips), ((partition, oldest), end)| {
            let start = self.seeds.get(partition).unwrap_or(oldest).max(oldest);
            (sends + (end.0 - start.0).max(0), skips + start.0 - oldest.0)
        }))
    }
}

/// Compaction and transactions leave some offsets without a record.
fn up_to(offsets: i64) -> String {
    match offsets {
        0 => "no records".into(),
        1 => "up to 1 record".into(),
        _ => format!("up to {offsets} records"),
    }
}

fn named(topics: &BTreeSet<Arc<str>>) -> String {
    let first = Vec::from_iter(topics.iter().take(MOST_NAMED).map(|topic| &**topic)).join(", ");
    match topics.len().saturating_sub(MOST_NAMED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Commits the plan where the group allows it. Returns what is left uncommitted.
pub fn seed(
    settings: &Settings,
    outsider: &dyn Consumer,
    plan: &StartPlan,
) -> Result<Seeds, KafkaError> {
    let seeds = plan.seeds.clone();
    if settings.source.group().is_none() {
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
    settings: &Settings,
    client: &dyn Metadata,
    survey: &Survey,
) -> Result<Positions, KafkaError> {
    let mut positions = StartPlan::find(settings, client, survey)?.seeds;
    if settings.source.group().is_some() {
        positions.append(&mut client.committed(&survey.partitions)?);
    }
    Ok(positions)
}

/// The partitions with no commit: those that `from` applies to, and the others.
fn uncommitted(
    settings: &Settings,
    subscription: &Subscription,
    client: &dyn Metadata,
    survey: &Survey,
) -> Result<(Vec<Partition>, Vec<Partition>), KafkaError> {
    // A transaction that a crash left open is ended only by the assignment that follows this. It is
    // never a partition's first commit.
    let committed = |partitions: &[Partition]| match settings.source.group() {
        Some(group) if settings.poison_exactly_once => client.committed_so_far(group, partitions),
        _ => client.committed(partitions),
    };
    let commits = committed(&survey.partitions)?;
    let begun = topics_of(commits.keys());
    let listed = |partition: &Partition| subscription.listed.contains(&*partition.topic);
    let group_is_new = begun.is_empty() && !survey.partitions.iter().all(listed) && {
        let topics = client.listing(None)?.topics.into_iter();
        let everything: Vec<_> = topics
            .flat_map(|(name, count)| {
                (0..count.unwrap_or(0)).map(move |index| Partition::new(name.as_str(), index))
            })
            .collect();
        committed(&everything)?.is_empty()
    };
    let applies = |partition: &Partition| {
        if listed(partition) { !begun.contains(&partition.topic) } else { group_is_new }
    };
    Ok(survey.partitions.iter().filter(|it| !commits.contains_key(it)).cloned().partition(applies))
}

fn resolve(
    from: Start,
    client: &dyn Metadata,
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

fn commit(client: &dyn Consumer, seeds: &Seeds) -> Result<(), KafkaError> {
    if seeds.is_empty() {
        return Ok(());
    }
    let bare =
        |(partition, at): (&Partition, &Position)| (partition.clone(), Checkpoint::bare(*at));
    let positions: Vec<_> = seeds.iter().map(bare).collect();
    let refused = client.start_commit(&positions)?(Some(QUERY_TIMEOUT))?;
    refused.into_values().next().map_or(Ok(()), Err)
}

fn topics_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> BTreeSet<Arc<str>> {
    partitions.into_iter().map(|partition| partition.topic.clone()).collect()
}
