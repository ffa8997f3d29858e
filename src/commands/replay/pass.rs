//! Goes over the poison topics: once to choose the copies and learn their times, and again to send them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use log::{debug, info, warn};

use super::backlog::{Backlog, SinkNames, Tally};
use super::choice::{Choice, LeftOut, made_at};
use crate::commands::deliveries::{as_ports, deliveries};
use crate::commands::group_offsets::log_ranges;
use crate::commands::setup::{self, retry};
use crate::config::Config;
use crate::engine::state::Progress;
use crate::engine::{Link, Replay, Replayed};
use crate::kafka::provenance::Provenance;
use crate::kafka::{Consumer, KafkaError, Metadata, Place, Scan, Stretch};
use crate::record::{Partition, Position, Record};
use crate::threads::lock;
use crate::verdict::Refusal;

pub(super) struct Pass {
    pub config: Config,
    pub choice: Choice,
    pub topics: Vec<String>,
    client: Arc<Consumer>,
    /// `None` in a dry run.
    pub engine: Option<Replay>,
    state: Mutex<State>,
}

/// How far the work has come. At any moment it is fit to be summed up.
#[derive(Default)]
pub(super) struct State {
    /// Where each partition ended at the start.
    ends: BTreeMap<Partition, Position>,
    pub read: u64,
    /// Whether the first reading is complete.
    pub counted: bool,
    /// The copies that are taken, by their first refusal.
    pub chosen: Tally,
    /// The dead letters among them.
    pub sinks: SinkNames,
    /// What is left out. Other times go uncounted, as most are never read.
    pub other_source: u64,
    pub other_sinks: SinkNames,
    pub other_status: u64,
    pub not_a_copy: u64,
    pub backlog: Backlog,
    pub accepted: u64,
    pub filtered: u64,
    pub refused: Tally,
}

impl State {
    pub(super) fn done(&self) -> u64 {
        self.accepted + self.filtered + self.refused.total()
    }
}

impl Pass {
    pub(super) fn new(config: Config, choice: Choice, dry_run: bool) -> Result<Self, String> {
        let topics = config.engine.poison_topics().into_iter().map(String::from).collect();
        let client = setup::kafka_client(&config)?;
        let engine = (!dry_run).then(|| deliveries(&config, &[])).transpose()?.map(|deliveries| {
            Replay::new(config.engine.clone(), as_ports(&deliveries), client.clone())
        });
        Ok(Self { config, choice, topics, client, engine, state: Mutex::default() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn run(&self) -> Result<(), String> {
        self.count().map_err(|error| self.unreadable(error))?;
        self.require_one_sink()?;
        self.state().counted = true;
        let Some(engine) = &self.engine else { return Ok(()) };
        let copies = self.state().chosen.total();
        let urls = BTreeSet::from_iter(self.config.routes.iter().map(|it| it.engine.url.as_str()));
        info!(event = "started", copies; "replaying {} to {}", self.topics.join(", "), Vec::from_iter(urls).join(", "));
        self.send(engine).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: KafkaError) -> String {
        let cause = match error.is_about_a_topic() {
            true => error,
            false => self.client.last_error().unwrap_or(error),
        };
        let brokers = self.config.cluster.brokers.join(",");
        format!(
            "cannot read the poison topic {} at {brokers}: {}",
            self.topics.join(" or "),
            cause.explained()
        )
    }

    /// Each partition, from the first record that `--since` admits to its present end.
    fn stretches(&self, client: &Consumer) -> Result<Vec<Stretch>, KafkaError> {
        client.connect()?;
        let mut partitions = Vec::new();
        for topic in &self.topics {
            let count = client.topics(Some(topic))?.into_values().next().unwrap_or(Ok(0))?;
            partitions.extend((0..count).map(|index| Partition::new(topic.as_str(), index)));
        }
        let mut logs = log_ranges(client, &partitions)?;
        if let Some(since) = self.choice.since.filter(|since| *since > 0) {
            let starts = client.locate(&partitions, Place::Time(since))?;
            for (partition, log) in &mut logs {
                log.start = *starts.get(partition).unwrap_or(&log.end);
            }
        }
        Ok(logs)
    }

    fn count(&self) -> Result<(), KafkaError> {
        let stretches = retry(|| self.stretches(&self.client))?;
        self.state().ends = stretches.iter().map(|(it, log)| (it.clone(), log.end)).collect();
        for read in Scan::new(&self.client, stretches, Scan::LONG_TIMEOUT) {
            let (copy, headers) = read?;
            let judged = self.choice.judge(&self.config.engine.source, &copy, &headers.to_vec());
            if let Err(LeftOut::NotACopy) = judged {
                debug!(
                    "{}:{} has no readable headers that name its original",
                    copy.partition, copy.offset
                );
            }
            let mut state = self.state();
            state.read += 1;
            match judged {
                Ok(origin) => {
                    match self.begun(&origin) {
                        Ok(_) => state.chosen.add(origin.status, &origin.reason),
                        Err(why) => state.chosen.add(origin.status, why),
                    }
                    origin.sink.into_iter().for_each(|sink| state.sinks.add(sink));
                    state.backlog.add(&copy.partition, copy.offset, made_at(&copy));
                }
                Err(LeftOut::OtherTime) => {}
                Err(LeftOut::OtherSource) => state.other_source += 1,
                Err(LeftOut::OtherSink(sink)) => state.other_sinks.add(sink),
                Err(LeftOut::OtherStatus) => state.other_status += 1,
                Err(LeftOut::NotACopy) => state.not_a_copy += 1,
            }
        }
        Ok(())
    }

    /// With no group, nothing says which of several sinks delivered to Duraton.
    fn require_one_sink(&self) -> Result<(), String> {
        let sinks = &self.state().sinks;
        if sinks.names.len() < 2 || self.choice.names_sinks() {
            return Ok(());
        }
        Err(format!(
            "{} holds dead letters of {sinks}; choose with --sink NAME, or with the group connect-NAME",
            self.topics.join(" or ")
        ))
    }

    fn send(&self, engine: &Replay) -> Result<(), KafkaError> {
        let (mut scans, mut link) = (BTreeMap::new(), Link::default());
        while !engine.is_stopping() {
            let Some((partition, rest)) = self.state().backlog.next() else { break };
            let open =
                || Scan::new(&self.client, [(partition.clone(), rest.clone())], Scan::LONG_TIMEOUT);
            let read = scans.entry(partition.clone()).or_insert_with(open).next().transpose()?;
            let Some((copy, headers)) = read else {
                // Compaction has taken the rest since it was counted.
                self.state().backlog.advance(&partition, rest.end);
                continue;
            };
            let (after, mut headers, mut fate) = (copy.offset.after(), headers.to_vec(), None);
            if let Ok(origin) = self.choice.judge(&self.config.engine.source, &copy, &headers) {
                headers.truncate(origin.own_headers);
                let begun = self.begun(&origin);
                let Provenance { partition, offset, mark, timestamp, .. } = origin;
                let original = Record { partition, offset, mark, timestamp, ..copy };
                fate = match begun {
                    Ok(begun) => engine.deliver(&mut link, original, headers, begun),
                    Err(why) => {
                        warn!(event = "refused_again"; "{}:{offset} is not sent: {why}", original.partition);
                        Some(Replayed::Refused(Refusal::new(None, why.into())))
                    }
                };
                if fate.is_none() {
                    break;
                }
            }
            let mut state = self.state();
            match fate {
                Some(Replayed::Accepted) => state.accepted += 1,
                Some(Replayed::Filtered) => state.filtered += 1,
                Some(Replayed::Refused(why)) => state.refused.add(why.status, &why.reason),
                None => {}
            }
            state.backlog.advance(&partition, after);
        }
        Ok(())
    }

    /// What is left to send of a split record.
    fn begun(&self, origin: &Provenance) -> Result<Option<Progress>, &'static str> {
        let Some(parts) = &origin.parts else { return Ok(None) };
        let split =
            self.config.route(&origin.partition.topic).and_then(|it| it.shape.split.as_ref());
        let split = split.filter(|split| split.hash() == parts.split_hash).ok_or(
            "the split has changed since the copy was made, so its refused parts can't be found; \
             replay it with the split as it was written then",
        )?;
        Ok(Some(Progress::but_for(split, &parts.indexes)))
    }

    /// The oldest time among the copies that have come since the start. One that was slow to be
    /// written, or whose transaction is still open, can be older than those that were replayed.
    pub(super) fn oldest_newcomer(&self) -> Result<Option<i64>, String> {
        let client = setup::served(&self.config, Consumer::uncommitted)?;
        let mut later =
            retry(|| self.stretches(&client)).map_err(|error| self.unreadable(error))?;
        later.retain_mut(|(partition, log)| {
            log.start = log.start.max(*self.state().ends.get(partition).unwrap_or(&log.start));
            !log.is_empty()
        });
        let mut oldest = None::<i64>;
        for read in Scan::new(&client, later, Scan::LONG_TIMEOUT) {
            let (copy, headers) = read.map_err(|error| self.unreadable(error))?;
            if self.choice.judge(&self.config.engine.source, &copy, &headers.to_vec()).is_ok() {
                oldest = Some(oldest.unwrap_or(i64::MAX).min(made_at(&copy)));
            }
        }
        Ok(oldest)
    }
}
