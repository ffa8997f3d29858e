//! Where each partition starts: at the group's commit, at `from`, or at the beginning of a log that is
//! new or was replaced.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use log::warn;

use super::checkpoint::{Checkpoint, ClusterIds, Furthest, Replacement, Resume, TopicId};
use super::metadata::Survey;
use super::ports::{Checkpoints, Consumer, KafkaError, Metadata, Place, Positions, QUERY_TIMEOUT};
use super::settings::{Settings, Source, Start, Subscription};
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

    pub const BESIDE_CONNECT: &str = "a Kafka Connect sink keeps its share of the partitions, even \
        while it is paused: to take over, stop it with PUT /connectors/NAME/stop";

    /// It changes nothing.
    pub fn find(
        settings: &Settings,
        client: &dyn Metadata,
        survey: &Survey,
    ) -> Result<Self, KafkaError> {
        if settings.backfill.is_some() {
            return Ok(Self { seeds: Seeds::new(), later: Vec::new() });
        }
        let (first, later) = match &settings.source {
            Source::Group { topics, .. } if settings.source.group().is_some() => {
                uncommitted(settings, topics, client, survey)?
            }
            _ => (survey.partitions.clone(), Vec::new()),
        };
        Ok(Self { seeds: resolve(settings.from, client, &first)?, later })
    }

    /// Leaves out the partitions that were read before a reload.
    pub fn but_for(mut self, earlier: Option<&Source>) -> Self {
        let is_new = |it: &Partition| match earlier {
            Some(Source::Assign(topics)) => topics
                .get(&*it.topic)
                .is_none_or(|chosen| !chosen.is_empty() && !chosen.contains(&it.index)),
            _ => !earlier.is_some_and(|source| source.takes(&it.topic)),
        };
        self.seeds.retain(|partition, _| is_new(partition));
        self.later.retain(is_new);
        self
    }

    /// Why `--from committed` forbids this start. A topic that can't be read shows no commit either.
    pub fn lacks_commits(&self, settings: &Settings, survey: &Survey) -> Option<String> {
        let Source::Group { group, topics } = &settings.source else { return None };
        let mut lacking = topics_of(self.seeds.keys());
        let unseen = topics.listed.iter().filter(|topic| !survey.topics.contains_key(*topic));
        lacking.extend(unseen.map(String::as_str));
        lacking.sort_unstable();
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

fn named(topics: &[&str]) -> String {
    let first = topics[..topics.len().min(MOST_NAMED)].join(", ");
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
        Some(group) if settings.uses_transactions() => client.committed_so_far(group, partitions),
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
        if listed(partition) {
            begun.binary_search(&&*partition.topic).is_err()
        } else {
            group_is_new
        }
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
                        event = "start_position";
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

/// What this process remembers of the logs that it has seen.
#[derive(Default)]
pub struct History {
    ids: ClusterIds,
    /// Ids of deleted topics. A late answer or a lagging broker can still give one.
    retired: BTreeSet<TopicId>,
    replaced: BTreeMap<String, Replacement>,
    /// Where each partition was when this process last let go of it.
    left_at: Checkpoints,
}

/// What Kafka holds for some partitions.
#[derive(Default)]
pub struct Stored {
    pub ids: ClusterIds,
    /// Where one has no commit, also those of its topic's other partitions.
    pub commits: Checkpoints,
}

impl Stored {
    pub fn read(client: &dyn Metadata, partitions: &[Partition]) -> Result<Self, KafkaError> {
        let mut commits = client.checkpoints(partitions)?;
        let uncommitted = partitions.iter().filter(|partition| !commits.contains_key(partition));
        let others =
            client.facts(&topics_of(uncommitted))?.into_iter().flat_map(|(name, facts)| {
                (0..facts.partitions).map(move |index| Partition::new(name.as_str(), index))
            });
        let asked = BTreeSet::from_iter(partitions);
        let others = Vec::from_iter(others.filter(|other| !asked.contains(other)));
        commits.append(&mut client.checkpoints(&others)?);
        Ok(Self { commits, ids: client.ids(&topics_of(partitions))? })
    }
}

/// In order, and each once.
fn topics_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<&'a str> {
    let topics = partitions.into_iter().map(|partition| &*partition.topic);
    BTreeSet::from_iter(topics).into_iter().collect()
}

impl History {
    pub fn left(&mut self, partition: &Partition, at: Option<Checkpoint>) {
        // Another cluster's offsets say nothing of this one's.
        let now = self.ids.log(&partition.topic);
        let at = at.filter(|at| at.log.replacement(&now) != Some(Replacement::NewCluster));
        self.left_at.extend(at.map(|at| (partition.clone(), at)));
    }

    /// Takes note of the ids, and returns the topics that were replaced since they were last seen.
    pub fn note(&mut self, ids: &ClusterIds) -> Vec<(String, Replacement)> {
        let mut replaced = Vec::new();
        if self.ids.cluster.is_some() && ids.cluster.is_some() && self.ids.cluster != ids.cluster {
            let topics = std::mem::take(self).ids.topics.into_keys();
            replaced.extend(topics.map(|topic| (topic, Replacement::NewCluster)));
        }
        self.ids.cluster = ids.cluster.clone().or(self.ids.cluster.take());
        for (topic, id) in &ids.topics {
            if !self.retired.contains(id)
                && let Some(old) = self.ids.topics.insert(topic.clone(), *id)
                && old != *id
            {
                self.retired.insert(old);
                replaced.push((topic.clone(), Replacement::NewTopic));
            }
        }
        self.replaced.extend(replaced.clone());
        replaced
    }

    pub fn saw_replaced(&self, topic: &str) -> bool {
        self.replaced.contains_key(topic)
    }

    /// Where a partition that stands at `at` goes on, by the ids that were noted last.
    pub fn check(&self, partition: &Partition, at: Option<&Checkpoint>) -> Resume {
        let topic = &*partition.topic;
        Resume::new(at, &self.ids.log(topic), self.replaced.get(topic).copied())
    }

    /// Where each partition begins, given the group's `commits`.
    pub fn resume(
        &self,
        partitions: &[Partition],
        commits: &Checkpoints,
    ) -> Vec<(Partition, Resume)> {
        let marked = commits.iter().filter(|(partition, commit)| {
            self.check(partition, Some(commit)).log.stands_in_for_another()
        });
        let marked = topics_of(marked.map(|(partition, _)| partition));
        let resume = |partition: &Partition| {
            let left = self.left_at.get(partition);
            let Some(mut at) = commits.get(partition).or(left).cloned() else {
                // The old topic may have had a partition of this number, and used its ids.
                return match marked.binary_search(&&*partition.topic).is_ok() {
                    true => {
                        let now = self.ids.log(&partition.topic);
                        Resume::new(None, &now, Some(Replacement::NewTopic))
                    }
                    false => self.check(partition, None),
                };
            };
            // What we sent and could not commit has used its ids all the same.
            let unconfirmed = left.filter(|left| left.log == at.log).and_then(|left| left.furthest);
            // Under another epoch we may have read a log that had replaced the commit's.
            let is_same_leader =
                |read: &Furthest| at.furthest.is_none_or(|it| it.epoch == read.epoch);
            let unconfirmed = unconfirmed.filter(|it| it.after > at.position && is_same_leader(it));
            at.furthest = at.furthest.max(unconfirmed);
            let mut resume = self.check(partition, Some(&at));
            // A mark that only this process knows must be committed before it is used.
            if !commits.contains_key(partition) && at.log.stands_in_for_another() {
                resume.replaced = resume.replaced.or(Some(Replacement::NewTopic));
            }
            resume
        };
        partitions.iter().map(|partition| (partition.clone(), resume(partition))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Position;

    fn ids(cluster: &str, id: i64) -> ClusterIds {
        ClusterIds { cluster: Some(cluster.into()), topics: [("t".into(), TopicId(0, id))].into() }
    }

    #[test]
    fn a_topic_is_replaced_once_however_its_ids_arrive() {
        let mut history = History::default();
        let seen = [1, 1, 2, 1, 2].map(|id| history.note(&ids("east", id)).len());
        assert_eq!(seen, [0, 0, 1, 0, 0]);
        assert_eq!(history.note(&ids("west", 3)), [("t".into(), Replacement::NewCluster)]);
    }

    #[test]
    fn a_member_that_never_saw_the_old_topic_takes_the_mark_from_another_partitions_commit() {
        let [first, second] = [0, 1].map(|index| [Partition::new("t", index)]);
        let (mut witness, mut newcomer) = (History::default(), History::default());
        witness.note(&ids("east", 1));
        witness.note(&ids("east", 2));
        newcomer.note(&ids("east", 2));
        let (partition, marked) = witness.resume(&first, &Checkpoints::new()).remove(0);
        let commits = [(partition, marked.moved_to(Position(3)))].into();
        assert!(marked.log.latest_mark().is_some());
        assert_eq!(newcomer.resume(&second, &commits)[0].1, marked);
    }
}
