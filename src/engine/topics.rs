//! Finds out which of the chosen topics exist, and keeps looking.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use log::{debug, warn};

use super::connectivity::Connectivity;
use super::identity::ClusterIds;
use super::monitor::Monitor;
use super::ports::{KafkaError, Metadata};
use super::settings::{Settings, Source};
use super::shared::Event;
use crate::record::Partition;
use crate::runtime::{self, Random};

/// Up to this many topics are asked for by name: on a large cluster the whole list is costly.
const FEW: usize = 8;

/// The least time between two surveys, however many partitions ask for one.
const REST: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The chosen topics that exist, with their partition counts.
    pub topics: BTreeMap<String, i32>,
    /// Those of their partitions that are chosen.
    pub partitions: Vec<Partition>,
    pub ids: ClusterIds,
    /// Each broker's address.
    pub brokers: BTreeMap<i32, String>,
    /// A sentence for each thing that was asked for and can't be read.
    pub missing: BTreeSet<String>,
    /// The listed topics that are absent, incomplete or unreadable.
    pub missing_topics: Vec<String>,
}

impl Survey {
    pub fn take(settings: &Settings, client: &dyn Metadata) -> Result<Self, KafkaError> {
        Self::take_noting(settings, client, &Connectivity::default())
    }

    pub(super) fn take_noting(
        settings: &Settings,
        client: &dyn Metadata,
        connectivity: &Connectivity,
    ) -> Result<Self, KafkaError> {
        let (named, subscription): (Vec<&String>, _) = match &settings.source {
            Source::Group { topics, .. } => (topics.listed.iter().collect(), Some(topics)),
            Source::Assign(topics) => (topics.keys().collect(), None),
        };
        let pattern = subscription.and_then(|topics| topics.pattern.as_ref());
        let mut survey = Self::default();
        let mut topics = |only| {
            let listing = connectivity.noted(client.listing(only))?;
            survey.brokers.extend(listing.brokers);
            Ok::<_, KafkaError>(listing.topics)
        };
        let mut all =
            if pattern.is_some() || named.len() > FEW { topics(None)? } else { BTreeMap::new() };
        all.retain(|name, count| {
            count.is_ok()
                && (named.contains(&name) || subscription.is_some_and(|s| s.matches(name)))
        });
        // Only a question by name tells a topic that is missing from one that is forbidden.
        for &name in &named {
            if !all.contains_key(name) {
                all.append(&mut topics(Some(name))?);
            }
        }

        for (name, count) in all {
            match count {
                Ok(count) => survey.add(&settings.source, name, count),
                Err(error) if error.is_about_a_topic() => {
                    survey
                        .missing
                        .insert(format!("cannot read the topic {name}: {}", error.explained()));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(pattern) = pattern.filter(|_| survey.topics.is_empty()) {
            survey.missing.insert(format!(
                "no topic that this user may see matches the pattern {}, which must match the whole name",
                pattern.text
            ));
        }
        let facts = client.facts(&Vec::from_iter(survey.topics.keys().map(String::as_str)));
        survey.ids = client.ids_among(&facts);
        let is_missing = |name: &&String| {
            !survey.has_all_of(&settings.source, name)
                || facts.get(*name).and_then(|it| it.rights).is_some_and(|may| !may.read)
        };
        survey.missing_topics = named.into_iter().filter(is_missing).cloned().collect();
        Ok(survey)
    }

    /// Whether the topic exists, with every partition that is asked for by number.
    fn has_all_of(&self, source: &Source, name: &str) -> bool {
        let highest = match source {
            Source::Assign(topics) => topics.get(name).and_then(BTreeSet::last),
            Source::Group { .. } => None,
        };
        self.topics.get(name).is_some_and(|count| highest < Some(count))
    }

    fn add(&mut self, source: &Source, name: String, count: i32) {
        let topic: Arc<str> = name.as_str().into();
        let chosen = match source {
            Source::Assign(topics) => topics.get(&name).filter(|chosen| !chosen.is_empty()),
            Source::Group { .. } => None,
        };
        let wanted = (0..count).filter(|index| chosen.is_none_or(|chosen| chosen.contains(index)));
        self.partitions.extend(wanted.map(|index| Partition::new(topic.clone(), index)));
        for index in chosen.into_iter().flat_map(|chosen| chosen.range(count..)) {
            self.missing.insert(format!(
                "the partition {name}:{index} does not exist: the topic has {count}, counted from 0"
            ));
        }
        self.topics.insert(name, count);
    }

    /// Warns of what is missing now and was not in `earlier`.
    pub fn report_since(&self, earlier: &Self) {
        for missing in self.missing.difference(&earlier.missing) {
            warn!("{missing} (the connector keeps looking)");
        }
    }
}

/// Surveys every `topicRefresh`, sooner while something is missing or when asked. Ends when `asks` closes.
pub fn watch(
    monitor: &Monitor,
    client: &dyn Metadata,
    mut complete: bool,
    asks: &Receiver<()>,
    events: &Sender<Event>,
) {
    _ = client.connect();
    let (settings, mut misses) = (&*monitor.settings, 0);
    loop {
        misses = if complete { 0 } else { misses + 1 };
        let wait = match misses {
            0 => settings.topic_refresh,
            _ => settings.backoff.wait(misses, None, &mut Random).min(settings.topic_refresh),
        };
        runtime::sleep(REST.min(wait));
        if !runtime::stays_open(asks, wait.saturating_sub(REST)) {
            return;
        }
        match monitor.survey(client) {
            Ok(survey) => {
                complete = survey.missing.is_empty();
                runtime::send(events, Event::Surveyed(survey));
            }
            Err(error) => {
                complete = false;
                debug!("cannot list the topics: {error}");
            }
        }
    }
}
