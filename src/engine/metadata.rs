//! What the cluster's metadata tells: which of the chosen topics exist, and whether any broker answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use log::{info, warn};

use super::checkpoint::ClusterIds;
use super::ports::{Consumer, KafkaError, Metadata};
use super::settings::{Settings, Source};
use crate::record::Partition;
use crate::runtime::{self, lock};
use crate::telemetry::span;

/// Up to this many topics are asked for by name: on a large cluster the whole list is costly.
const FEW: usize = 8;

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
    /// A sentence for each topic that several routes would take.
    pub overlaps: BTreeSet<String>,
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
        let patterns = subscription.map_or(&[][..], |topics| &topics.patterns);
        let mut survey = Self::default();
        let mut topics = |only| {
            let listing = connectivity.noted(client.listing(only))?;
            survey.brokers.extend(listing.brokers);
            Ok::<_, KafkaError>(listing.topics)
        };
        let mut all =
            if !patterns.is_empty() || named.len() > FEW { topics(None)? } else { BTreeMap::new() };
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
        survey.overlaps = survey.topics.keys().filter_map(|it| settings.overlap(it)).collect();
        for pattern in patterns.iter().filter(|_| survey.topics.is_empty()) {
            survey.missing.insert(format!(
                "no topic that this user may see matches the pattern {}, which must match the whole name",
                pattern.text
            ));
        }
        let facts = client.facts(&Vec::from_iter(survey.topics.keys().map(String::as_str)))?;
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
            warn!(event = "topic_missing"; "{missing} (the connector keeps looking)");
        }
        self.overlaps
            .difference(&earlier.overlaps)
            .for_each(|overlap| warn!(event = "routes_overlap"; "{overlap}"));
    }
}

const ASK_AFTER: Duration = Duration::from_secs(3);

/// Long enough to have tried more than one broker.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// The start-up's client and each later one all add to it.
#[derive(Default)]
pub struct Connectivity(Mutex<Known>);

#[derive(Default)]
struct Known {
    connected: bool,
    answered: Option<Instant>,
}

impl Connectivity {
    /// Takes note of a request that only a broker can have answered, and hands its result on.
    pub fn noted<T>(&self, result: Result<T, KafkaError>) -> Result<T, KafkaError> {
        let mut known = lock(&self.0);
        if result.is_ok() {
            (known.connected, known.answered) = (true, Some(runtime::now()));
        } else if known.answered.is_none_or(|at| runtime::since(at) >= SILENCE_TIMEOUT) {
            known.connected = false;
        }
        result
    }

    pub fn is_connected(&self) -> bool {
        lock(&self.0).connected
    }

    /// Keeps asking, since an open connection says nothing of a broker that hangs. Ends when `wanted`
    /// closes.
    pub fn watch(&self, client: &dyn Consumer, survey: &Sender<()>, wanted: &Receiver<()>) {
        let mut warned = false;
        while runtime::stays_open(wanted, ASK_AFTER) {
            let is_due =
                lock(&self.0).answered.is_none_or(|at| runtime::since(at) >= ASK_AFTER / 2);
            if is_due && let Err(error) = self.noted(client.connect()) {
                // That request goes to one certain broker, and a survey to any.
                _ = survey.try_send(());
                if !self.is_connected() && !std::mem::replace(&mut warned, true) {
                    let why = client.last_error().unwrap_or(error).explained();
                    warn!(event = "kafka_disconnected"; "no Kafka broker has answered for {}: {why}", span(SILENCE_TIMEOUT));
                }
            }
            if self.is_connected() && std::mem::take(&mut warned) {
                info!(event = "kafka_connected"; "Kafka answers again");
            }
        }
    }
}
