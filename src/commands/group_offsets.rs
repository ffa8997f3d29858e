//! A group's offsets in each partition, and where a connector would go on from them: what
//! `offsets`, `explain` and `preview` begin with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::output::counted;
use super::setup::{self, KAFKA_TIMEOUT, ask, retry};
use crate::config::{Config, Source};
use crate::engine::checkpoint::{Replacement, Resume};
use crate::engine::{History, Stored, Survey, starting_positions};
use crate::kafka::{Consumer, KafkaError, Metadata, Place, Stretch, divergences};
use crate::record::{Partition, Position, Selector};

/// One partition's log, and the group's place in it.
#[derive(Clone, Debug)]
pub(super) struct PartitionOffsets {
    pub partition: Partition,
    pub oldest: Position,
    /// As far as the connector can read: the start of the oldest open transaction, if there is one.
    pub end: Position,
    /// The offset that the next record written will get.
    pub written: Position,
    pub committed: Option<Position>,
    /// Where a connector with these settings would begin now.
    pub next: Position,
    /// The marks that it would use.
    pub resume: Resume,
    /// Where the log was truncated since the commit, or why that is unknown.
    divergence: Option<Result<Position, KafkaError>>,
}

impl PartitionOffsets {
    /// Offsets, of which compaction and transactions may have left some without a record.
    pub fn lag(&self) -> i64 {
        (self.end.0 - self.next.0).max(0)
    }

    /// Says why the connector would not simply go on from the commit.
    pub fn notes(&self) -> impl Iterator<Item = String> + use<> {
        self.replaced_log().into_iter().chain(self.stray_commit())
    }

    /// Says what an open transaction keeps from a reader that stops `at` the end.
    pub fn held_back(&self, at: Position) -> Option<String> {
        let Self { partition, end, written, .. } = self;
        let held = counted(written.0 - end.0, "more offset");
        (at == *end && written > end)
            .then(|| format!("A transaction that is open at {partition}:{end} holds back {held}."))
    }

    /// Says why it is unknown whether the log was truncated, if it is.
    pub fn unvalidated(&self) -> Option<String> {
        let error = self.divergence.as_ref()?.as_ref().err()?.explained();
        Some(format!(
            "Whether {} was truncated since its commit is unknown, so the connector may go back \
             further and mark its ids: {error}.",
            self.partition
        ))
    }

    fn replaced_log(&self) -> Option<String> {
        let Self { partition, next, .. } = self;
        let what = match (self.resume.replaced, &self.divergence) {
            (Some(Replacement::NewTopic), _) => {
                format!("The topic of {partition} was deleted and made again")
            }
            (Some(Replacement::NewCluster), _) => {
                format!("The commit of {partition} was made on another cluster")
            }
            (None, Some(Ok(at))) => {
                format!("The log of {partition} has lost the records that were read from {at} on")
            }
            (None, _) => return self.unvalidated(),
        };
        let mark = self.resume.log.latest_mark()?;
        Some(format!(
            "{what}. The connector goes on from {next}, and marks the new records' default dedupe \
             ids with {mark}."
        ))
    }

    fn stray_commit(&self) -> Option<String> {
        let Self { partition, oldest, written, .. } = self;
        let committed = self.committed.filter(|committed| *committed != self.next)?;
        if self.resume.position != Some(committed) {
            return None;
        }
        Some(if committed < *oldest {
            format!(
                "Retention has removed offsets {committed} to {} of {partition}, which the group \
                 had not committed. The connector goes on from {oldest}.",
                oldest.0 - 1
            )
        } else {
            format!(
                "The commit of {partition}, {committed}, lies past the end of its log, {written}. \
                 The connector goes back to {oldest}."
            )
        })
    }
}

/// Two clients that join no group.
pub(super) struct Clients {
    /// Sees what the connector sees.
    pub committed: Arc<Consumer>,
    /// Sees open and aborted transactions too.
    pub uncommitted: Arc<Consumer>,
}

impl Clients {
    pub fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            committed: setup::kafka_client(config)?,
            uncommitted: setup::served(config, Consumer::uncommitted)?,
        })
    }

    /// Covers the topics of the settings and of the selector, which must exist. Where neither names
    /// any, it covers those on which the group has a commit. They may be more than the selector
    /// names. Beside them is a sentence for each thing in the settings that can't be read.
    pub fn offsets(
        &self,
        config: &Config,
        selector: &Selector,
    ) -> Result<(Vec<PartitionOffsets>, BTreeSet<String>), String> {
        let client = &self.committed;
        retry(|| client.connect().and_then(|()| self.uncommitted.connect()))
            .map_err(|error| unreachable(client, config, error))?;
        let mut config = config.clone();
        match &selector.topic {
            Some(topic) => {
                require(client, selector)?;
                include(&mut config.engine.source, topic);
            }
            None => default_to_committed_topics(client, &mut config.engine.source)?,
        }
        let survey = ask("list the topics", || Survey::take(&config.engine, &**client))?;
        let all = ask("read the offsets", || self.measure(&config, &survey, selector))?;
        Ok((all, survey.missing))
    }

    /// Only the partitions that the selector names and the settings read. It is an error if any of
    /// them can't be read.
    pub fn chosen(
        &self,
        config: &Config,
        selector: &Selector,
    ) -> Result<Vec<PartitionOffsets>, String> {
        let (mut all, missing) = self.offsets(config, selector)?;
        all.retain(|it| {
            selector.matches(&it.partition) && !leaves_out(&config.engine.source, &it.partition)
        });
        if selector.topic.is_none() && !missing.is_empty() {
            return Err(Vec::from_iter(missing).join("; "));
        }
        let none = || format!("these settings read none of {selector}; name the topics with -t");
        Some(all).filter(|all| !all.is_empty()).ok_or_else(none)
    }

    /// The order matters, since all of these move: no commit may seem to lie past the end, and no
    /// new record in an open transaction. Only the partitions that `selector` names are checked for a
    /// truncation.
    pub fn measure(
        &self,
        config: &Config,
        survey: &Survey,
        selector: &Selector,
    ) -> Result<Vec<PartitionOffsets>, KafkaError> {
        let (client, partitions) = (&self.committed, &survey.partitions);
        let starts = starting_positions(&config.engine, &**client, survey)?;
        let (mut commits, mut resumes) = (BTreeMap::new(), BTreeMap::new());
        if config.engine.source.group().is_some() {
            let stored = Stored::read(&**client, partitions)?;
            let mut history = History::default();
            history.note(&stored.ids);
            resumes.extend(history.resume(partitions, &stored.commits));
            commits = stored.commits;
        }
        let read = resumes.iter().filter(|(partition, _)| selector.matches(partition));
        let read = read.filter_map(|(partition, it)| Some((partition.clone(), it.furthest?)));
        let mut divergences = divergences(client, &Vec::from_iter(read), KAFKA_TIMEOUT);
        let oldest = client.locate(partitions, Place::Oldest)?;
        let written = self.uncommitted.locate(partitions, Place::End)?.into_values();
        let ends = client.locate(partitions, Place::End)?.into_values();
        let offsets = oldest.into_iter().zip(written.zip(ends));
        let offsets = offsets.map(|((partition, oldest), (written, end))| {
            let written = written.max(end);
            let committed = commits.get(&partition).map(|commit| commit.position);
            let mut resume = resumes.remove(&partition).unwrap_or_default();
            let divergence = divergences.remove(&partition);
            if let Some(Ok(at)) = divergence {
                resume.truncate(at);
            }
            // From a position that the log does not have, the connector goes to the oldest record.
            let start = resume.position.or(starts.get(&partition).copied());
            let next = start.filter(|at| (oldest..=written).contains(at)).unwrap_or(oldest);
            PartitionOffsets {
                partition,
                oldest,
                end,
                written,
                committed,
                next,
                resume,
                divergence,
            }
        });
        Ok(offsets.collect())
    }
}

/// For a request that got no answer, of which the client may know the cause.
pub(super) fn unreachable(client: &Consumer, config: &Config, error: KafkaError) -> String {
    let cause = client.last_error().unwrap_or(error).explained();
    format!("cannot reach Kafka at {}: {cause}", config.cluster.brokers.join(","))
}

pub(super) fn partition_count(client: &Consumer, topic: &str) -> Result<i32, KafkaError> {
    client.topics(Some(topic))?.remove(topic).ok_or_else(KafkaError::unanswered)?
}

/// An error unless the topic and the partition that the selector names exist.
pub(super) fn require(client: &Consumer, selector: &Selector) -> Result<(), String> {
    let Some(topic) = &selector.topic else { return Ok(()) };
    let count = ask(&format!("read the topic {topic}"), || partition_count(client, topic))?;
    match selector.partition >= Some(count) {
        true => Err(format!(
            "the partition {selector} does not exist: the topic has {count}, counted from 0"
        )),
        false => Ok(()),
    }
}

/// Where the settings name no topic, takes those on which the group has a commit.
pub(super) fn default_to_committed_topics(
    client: &Consumer,
    source: &mut Source,
) -> Result<(), String> {
    let Some(group) = source.group().filter(|_| !names_topics(source)) else { return Ok(()) };
    let commits = ask("read the group's commits", || {
        let partitions = client.topics(None)?.into_iter().flat_map(|(name, count)| {
            (0..count.unwrap_or(0)).map(move |index| Partition::new(name.as_str(), index))
        });
        client.committed_so_far(group, &Vec::from_iter(partitions))
    })?;
    commits.keys().for_each(|partition| include(source, &partition.topic));
    Ok(())
}

/// From the oldest record of each partition to its end.
pub(super) fn log_ranges(
    client: &Consumer,
    partitions: &[Partition],
) -> Result<Vec<Stretch>, KafkaError> {
    let oldest = client.locate(partitions, Place::Oldest)?;
    let ends = client.locate(partitions, Place::End)?.into_values();
    Ok(oldest.into_iter().zip(ends).map(|((partition, at), end)| (partition, at..end)).collect())
}

fn names_topics(source: &Source) -> bool {
    match source {
        Source::Group { topics, .. } => !topics.listed.is_empty() || !topics.patterns.is_empty(),
        Source::Assign(_) => true,
    }
}

/// Whether the settings say what to read, and this is not among it.
pub(super) fn leaves_out(source: &Source, partition: &Partition) -> bool {
    let topic = &*partition.topic;
    match source {
        Source::Group { topics, .. } => names_topics(source) && !topics.takes(topic),
        Source::Assign(topics) => (topics.get(topic))
            .is_none_or(|chosen| !chosen.is_empty() && !chosen.contains(&partition.index)),
    }
}

/// A topic that the pattern takes stays the pattern's, since `from` treats the two kinds differently.
pub(super) fn include(source: &mut Source, topic: &str) {
    match source {
        Source::Group { topics, .. } if topics.matches(topic) => {}
        Source::Group { topics, .. } => _ = topics.listed.insert(topic.into()),
        Source::Assign(topics) => _ = topics.insert(topic.into(), BTreeSet::new()),
    }
}
