//! Goes over the poison topic: once to count the copies and learn their times, and again to send them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use log::{debug, info};

use super::backlog::Backlog;
use super::choice::{Choice, Skip, made_at};
use super::courier::{Courier, Fate};
use super::tally::Tally;
use crate::commands::group_offsets::log_ranges;
use crate::commands::setup::{self, retry};
use crate::config::{Config, OnPoison};
use crate::engine::state::RetryState;
use crate::kafka::provenance::Provenance;
use crate::kafka::{Consumer, KafkaError, Metadata, Place, Scan, Stretch};
use crate::record::{Offset, Partition, Position, Record};
use crate::threads::lock;

/// How long a read may stand still. It outlasts a change of leader.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Pass {
    pub config: Config,
    pub choice: Choice,
    pub topic: String,
    client: Arc<Consumer>,
    /// Closes when nothing new may start.
    halted: Receiver<()>,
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
    /// By [`Skip`].
    pub skipped: [u64; 4],
    pub backlog: Backlog,
    /// The original that is being delivered.
    pub in_hand: Option<(Partition, Offset, RetryState)>,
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
    pub(super) fn new(
        config: Config,
        choice: Choice,
        halted: Receiver<()>,
    ) -> Result<Self, String> {
        let OnPoison::Produce { topic } = config.engine.on_poison.clone() else {
            return Err("replay needs duraton.poisonTopic (--poison-topic)".into());
        };
        let client = setup::kafka_client(&config)?;
        Ok(Self { config, choice, topic, client, halted, state: Mutex::default() })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits until `time`. `None` means that the replay is stopping.
    pub(super) fn go_on_at(&self, time: Instant) -> Option<()> {
        (self.halted.recv_deadline(time) == Err(RecvTimeoutError::Timeout)).then_some(())
    }

    /// With no courier it only counts.
    pub(super) fn run(&self, courier: Option<Courier>) -> Result<(), String> {
        self.count().map_err(|error| self.unreadable(error))?;
        let Some(courier) = courier else { return Ok(()) };
        let copies = self.state().chosen.total();
        info!(copies; "replaying {} to {}", self.topic, self.config.destination.url.address);
        self.send(courier).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: KafkaError) -> String {
        let cause = match error.is_about_a_topic() {
            true => error,
            false => self.client.last_error().unwrap_or(error),
        };
        let brokers = self.config.cluster.brokers.join(",");
        format!("cannot read the poison topic {} at {brokers}: {}", self.topic, cause.explained())
    }

    /// Each partition, from the first record that `--since` admits to its present end.
    fn stretches(&self, client: &Consumer) -> Result<Vec<Stretch>, KafkaError> {
        client.connect()?;
        let count = client.topics(Some(&self.topic))?.into_values().next().unwrap_or(Ok(0))?;
        let partitions =
            Vec::from_iter((0..count).map(|index| Partition::new(&*self.topic, index)));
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
        for read in Scan::new(&self.client, stretches, PATIENCE) {
            let (copy, headers) = read?;
            let judged = self.choice.judge(&self.config.engine.source, &copy, &headers.to_vec());
            if let Err(Skip::NotACopy) = judged {
                debug!("{}:{} has no readable duraton.* headers", copy.partition, copy.offset);
            }
            let mut state = self.state();
            state.read += 1;
            match judged {
                Ok(origin) => {
                    state.chosen.add(origin.status, &origin.reason);
                    state.backlog.add(&copy.partition, copy.offset, made_at(&copy));
                }
                Err(why) => state.skipped[why as usize] += 1,
            }
        }
        self.state().counted = true;
        Ok(())
    }

    fn send(&self, mut courier: Courier) -> Result<(), KafkaError> {
        let mut scans = BTreeMap::new();
        while self.go_on_at(Instant::now()).is_some() {
            let Some((partition, rest)) = self.state().backlog.next() else { break };
            let open = || Scan::new(&self.client, [(partition.clone(), rest.clone())], PATIENCE);
            let read = scans.entry(partition.clone()).or_insert_with(open).next().transpose()?;
            let Some((copy, headers)) = read else {
                // Compaction has taken the rest since it was counted.
                self.state().backlog.advance(&partition, rest.end);
                continue;
            };
            let (after, mut headers, mut fate) = (copy.offset.after(), headers.to_vec(), None);
            if let Ok(origin) = self.choice.judge(&self.config.engine.source, &copy, &headers) {
                headers.truncate(origin.own_headers);
                let Provenance { partition, offset, mark, timestamp, .. } = origin;
                let original = Record { partition, offset, mark, timestamp, ..copy };
                let Some(settled) = courier.deliver(&original, &headers) else { break };
                fate = Some(settled);
            }
            let mut state = self.state();
            match fate {
                Some(Fate::Accepted) => state.accepted += 1,
                Some(Fate::Filtered) => state.filtered += 1,
                Some(Fate::Refused(why)) => state.refused.add(why.status, &why.reason),
                None => {}
            }
            state.backlog.advance(&partition, after);
            state.in_hand = None;
        }
        Ok(())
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
        for read in Scan::new(&client, later, PATIENCE) {
            let (copy, headers) = read.map_err(|error| self.unreadable(error))?;
            if self.choice.judge(&self.config.engine.source, &copy, &headers.to_vec()).is_ok() {
                oldest = Some(oldest.unwrap_or(i64::MAX).min(made_at(&copy)));
            }
        }
        Ok(oldest)
    }
}
