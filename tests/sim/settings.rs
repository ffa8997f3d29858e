//! What a seed draws before its run begins.

use std::ops::RangeInclusive;
use std::time::Duration;

use duraton_kafka::backoff::Backoff;
use duraton_kafka::engine::{self, RouteSettings, Source, Speed, Start, Subscription};
use rand::Rng;

use crate::history::{Plan, Poison};
use crate::log::TOPIC;
use crate::orders::GROUP;

/// From the end of the faults until all is committed. An abandoned transaction can take 15 s of it.
const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnPoison {
    Log,
    Produce,
    ProduceExactlyOnce,
    Halt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Eager,
    Cooperative,
    Consumer,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub partitions: u32,
    pub members: u32,
    pub records: u32,
    pub keys: u64,
    /// The share of records that the endpoint refuses.
    pub refused: f64,
    /// How long faults are drawn and records produced.
    pub storm: Duration,
    /// The longest that a sound endpoint takes, in milliseconds.
    pub latency: u64,
    /// A few runs are long enough to fill a partition's window.
    pub long: bool,

    pub protocol: Protocol,
    /// `--assign`, and so no group.
    pub assign: bool,
    pub exit_at_end: bool,
    pub hold_after: Option<u64>,
    pub session: Duration,
    pub concurrency: usize,
    pub max_in_flight: usize,
    /// A small one has records evicted, and fetched again.
    pub buffer_memory: usize,
    pub request_gap: Option<Duration>,
    pub request_timeout: Duration,
    pub backoff: Backoff,
    pub commit_records: u64,
    pub commit_interval: Duration,
    pub shutdown_timeout: Duration,
    pub on_poison: OnPoison,
    /// Which of the model's splits is in use, if any.
    pub split: Option<usize>,
}

pub fn millis(rng: &mut impl Rng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_micros(rng.random_range(range.start() * 1_000..=range.end() * 1_000))
}

fn any<T: Copy>(rng: &mut impl Rng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

impl Settings {
    pub fn draw(rng: &mut impl Rng) -> Self {
        use OnPoison::{Halt, Log, Produce, ProduceExactlyOnce};
        let on_poison = any(
            rng,
            &[Log, Log, Log, Produce, Produce, ProduceExactlyOnce, ProduceExactlyOnce, Halt],
        );
        let backoff = Backoff::new(millis(rng, 10..=150), millis(rng, 150..=2_500));
        let assign = on_poison != ProduceExactlyOnce && rng.random_ratio(1, 12);
        let usual = Self {
            partitions: rng.random_range(1..=4),
            members: if assign { 1 } else { rng.random_range(1..=3) },
            records: rng.random_range(30..=90),
            keys: any(rng, &[1, 3, 12, 1_000]),
            refused: any(rng, &[0.03, 0.1, 0.3]) / if on_poison == Halt { 3.0 } else { 1.0 },
            storm: millis(rng, 2_000..=5_000),
            latency: any(rng, &[5, 40, 150]),
            long: false,
            protocol: any(rng, &[Protocol::Eager, Protocol::Cooperative, Protocol::Consumer]),
            assign,
            exit_at_end: assign || rng.random_ratio(1, 8),
            hold_after: any(rng, &[None, Some(3), Some(10)])
                .filter(|_| on_poison == Log && !assign),
            session: millis(rng, 400..=1_500),
            concurrency: any(rng, &[1, 1, 1, 2, 4, 16]),
            max_in_flight: any(rng, &[1, 4, 256]),
            buffer_memory: any(rng, &[200, 4_000, 32 << 20]),
            request_gap: rng.random_bool(0.25).then(|| millis(rng, 2..=40)),
            request_timeout: millis(rng, 300..=1_500),
            backoff: backoff.expect("the ranges are in order"),
            commit_records: any(rng, &[1, 2, 5, 100]),
            commit_interval: millis(rng, 10..=600),
            shutdown_timeout: millis(rng, 100..=1_500),
            on_poison,
            split: any(rng, &[None, None, Some(0)]),
        };
        if !rng.random_ratio(1, 250) {
            return usual;
        }
        Self {
            partitions: 1,
            records: 2_500,
            keys: 1_000,
            refused: 0.002,
            latency: 5,
            long: true,
            concurrency: 16,
            request_gap: None,
            ..usual
        }
    }

    /// What a reload brings. It stays within what the run's plan promises.
    pub fn changed(&self, rng: &mut impl Rng) -> Self {
        let other = Self::draw(rng);
        // At 1, a record may overtake the copy of the refused one before it, whatever its key.
        let least = if self.on_poison == OnPoison::Produce { 2 } else { 1 };
        Self {
            concurrency: any(rng, &[least, 2, self.concurrency]).min(self.concurrency),
            hold_after: self.hold_after.map(|usual| any(rng, &[usual, usual, usual, usual + 1])),
            request_gap: other.request_gap.filter(|_| !self.long),
            backoff: other.backoff,
            commit_interval: other.commit_interval,
            split: self.split.map(|_| rng.random_range(0..2)),
            ..self.clone()
        }
    }

    pub fn engine(&self) -> engine::Settings {
        let topics = Subscription { listed: [TOPIC.into()].into(), patterns: Vec::new() };
        let Self { concurrency, max_in_flight, request_gap, .. } = *self;
        let route = RouteSettings {
            name: None,
            topics: topics.clone(),
            on_poison: match self.on_poison {
                OnPoison::Log => engine::OnPoison::Log,
                OnPoison::Halt => engine::OnPoison::Halt,
                _ => engine::OnPoison::Produce { topic: "poison".into() },
            },
            poison_exactly_once: self.on_poison == OnPoison::ProduceExactlyOnce,
            hold_after: self.hold_after,
            max_consecutive_poison: None,
            backoff: self.backoff,
            stall_warning: Duration::from_secs(1),
            speed: Speed { concurrency, by_key: true, max_in_flight, request_gap },
            has_dedupe_template: false,
            url: String::new(),
        };
        engine::Settings {
            source: match self.assign {
                true => Source::Assign([(TOPIC.into(), [].into())].into()),
                false => Source::Group { group: GROUP.into(), topics },
            },
            routes: vec![route],
            from: Start::Earliest,
            needs_commits: false,
            topic_refresh: Duration::from_secs(2),
            exit_at_end: self.exit_at_end,
            backoff: self.backoff,
            commit_interval: self.commit_interval,
            commit_records: self.commit_records,
            shutdown_timeout: self.shutdown_timeout,
            buffer_memory: self.buffer_memory,
            control_topic: Some(engine::control_topic_of(GROUP)),
            backfill: None,
            log_payloads: false,
            brokers: Vec::new(),
        }
    }

    /// A long run may have thousands of records left, each with its own commit.
    pub fn deadline(&self) -> Duration {
        DEADLINE * if self.long { 3 } else { 1 }
    }

    pub fn plan(&self) -> Plan {
        Plan {
            concurrency: self.concurrency,
            commit_records: self.commit_records,
            poison: match self.on_poison {
                _ if let Some(after) = self.hold_after => Poison::Held { after: after as usize },
                OnPoison::Log | OnPoison::Halt => Poison::Logged,
                OnPoison::Produce => Poison::Copied,
                OnPoison::ProduceExactlyOnce => Poison::CopiedExactlyOnce,
            },
            deadline: self.deadline(),
            // Retention may take the others.
            least_records: 1,
            // One seed promises no fault. That each fires is asked of the seeds together.
            faults: Vec::new(),
        }
    }
}
