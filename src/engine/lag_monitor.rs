//! Measures what a partition's thread can't know: where its log ends, which a stalled partition has
//! stopped fetching, whether records are there that don't arrive, and how near retention is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use jiff::Timestamp;
use log::{Level, debug};

use super::handle::PartitionHandle;
use super::lag::{Lag, Outlook, Retention, Watermarks};
use super::metadata::Connectivity;
use super::monitor::Monitor;
use super::ports::{Consumer, KafkaError, Place, Positions, QUERY_TIMEOUT};
use super::report::{self, Subject, line};
use super::state::{Completion, View};
use crate::record::{Partition, Position, Selector};
use crate::runtime::{self, lock};
use crate::telemetry::{metrics, span};

const EVERY: Duration = Duration::from_secs(1);
/// Soon enough to see that an operator has raised the retention.
const REREAD_SETTINGS: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(600);
const WARN_OF_STALL_EVERY: Duration = Duration::from_secs(60);
/// The longest that an idle partition's end goes unread.
const SWEEP_EVERY: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(40);

/// One partition, in one round of measuring.
struct Sample {
    handle: Arc<PartitionHandle>,
    view: View,
    lag: Lag,
    /// It has waited for records at one position since the last round.
    is_unfed: bool,
    /// Only of a partition that is unfed.
    high: Option<Position>,
}

impl Sample {
    fn take(handle: Arc<PartitionHandle>, steady: bool, now: Instant) -> Self {
        let (view, finished) =
            handle.with(|it| (it.view(now), it.completion() != Completion::Working));
        let mut lag = *lock(&handle.lag);
        let is_waiting =
            steady && !finished && !view.paused && view.hold_up.is_none() && view.oldest.is_none();
        let is_unfed = lag.progress.stands_still(is_waiting, view.next_to_read);
        let high = is_unfed.then(|| handle.queue(|queue| queue.high_watermark())?).flatten();
        // At once, since the cluster may take long to answer what follows.
        lock(&handle.lag).progress = lag.progress;
        Self { handle, view, lag, is_unfed, high }
    }

    fn is_held_up(&self) -> bool {
        self.view.paused || self.view.hold_up.is_some() || self.lag.stalled.is_some()
    }

    /// Whether there is a sign of records that it has not been given.
    fn seems_behind(&self) -> bool {
        self.lag.progress.is_stuck() || self.high > self.view.next_to_read
    }
}

/// With nobody listening, it asks only about partitions that are held up or seem so, and now and then
/// about all idle ones at once: a fetch that gets no answer gives no sign. Ends when `wanted` closes.
pub fn watch(monitor: &Monitor, client: &dyn Consumer, wanted: &Receiver<()>) {
    let connectivity = &monitor.connectivity;
    let mut locator = Locator { client, connectivity, timeout: QUERY_TIMEOUT };
    let (mut retentions, mut wait, mut swept) = (BTreeMap::new(), EVERY / 10, runtime::now());
    while runtime::stays_open(wanted, wait) {
        let (now, steady) = (runtime::now(), monitor.is_steady());
        let handles = monitor.held(&Selector::default()).into_iter();
        let mut samples: Vec<_> = handles.map(|handle| Sample::take(handle, steady, now)).collect();
        wait = if samples.is_empty() { EVERY / 10 } else { EVERY };
        let settings = monitor.settings();
        let warnings = settings.routes.iter().map(|route| route.stall_warning);
        let sweep = now >= swept + warnings.fold(SWEEP_EVERY, Duration::min);
        if sweep {
            swept = now;
        }
        samples.retain(|it| {
            metrics::is_enabled()
                || it.is_held_up()
                || it.lag.outlook.is_risky()
                || (it.is_unfed && (sweep || it.seems_behind()))
        });

        let ends = locator.locate(samples.iter(), Place::End);
        let unstarted = samples.iter().filter(|it| it.is_unfed && it.view.next_to_read.is_none());
        let starts = locator.locate(unstarted, Place::Oldest);
        let held_up = samples.iter().filter(|it| it.is_held_up());
        let topics = held_up.map(|it| &*it.handle.partition.topic).collect();
        read_retentions(client, topics, &mut retentions);

        let answered = runtime::now();
        for sample in samples {
            let is_held_up = sample.is_held_up();
            let Sample { handle, view, mut lag, is_unfed, high } = sample;
            let stable = ends.get(&handle.partition).copied();
            lag.end = stable.or(lag.end);
            lag.count(view.totals.accepted + view.totals.filtered + view.totals.poison, now);
            let at = view.next_to_read.or(starts.get(&handle.partition).copied());
            if let Some(at) = at.filter(|_| is_unfed) {
                lag.progress.compare(at, Watermarks { stable, high }, answered);
            }
            let route = handle.route();
            lag.report_stall(handle.subject(&route), at, answered);
            let retention = retentions.get(&*handle.partition.topic).filter(|_| is_held_up);
            lag.outlook = retention.map_or_else(Outlook::default, |(retention, _)| {
                outlook(retention, &handle, &view, lag.end)
            });
            if !lag.outlook.is_risky() {
                lag.warned = None;
            } else if lag.warned.is_none_or(|at| now >= at + WARN_EVERY) {
                lag.warned = Some(now);
                report::retention(handle.subject(&route), view.position, lag.outlook);
            }
            *lock(&handle.lag) = lag;
        }
    }
}

impl Lag {
    fn report_stall(&mut self, subject: Subject, at: Option<Position>, now: Instant) {
        let Some((cause, lasted)) = self.progress.stall(subject.route.stall_warning, now) else {
            if let Some((since, _)) = self.stalled.take() {
                let message = format!("no longer waiting for records, after {}", span(now - since));
                line(Level::Info, "recovered", subject, at, &[], &message);
            }
            return;
        };
        if self.stalled.is_none_or(|(_, told)| now >= told + WARN_OF_STALL_EVERY) {
            self.stalled = Some((now - lasted, now));
            let why = cause.explain(subject.process, subject.partition);
            line(
                Level::Warn,
                "stalled",
                subject,
                at,
                &[],
                &format!("stalled for {}: {why}", span(lasted)),
            );
        }
    }

    fn count(&mut self, settled: u64, now: Instant) {
        if let Some((before, then)) = self.counted.replace((settled, now)) {
            let latest = (settled - before) as f64 / (now - then).as_secs_f64();
            // A second with nothing settled reads as 0, so that a stall shows at once.
            let smoothed =
                if latest == 0.0 || self.rate == 0.0 { latest } else { (self.rate + latest) / 2.0 };
            self.rate = (smoothed * 10.0).round() / 10.0;
        }
    }
}

/// Asks where logs begin and end. The timeout follows how long answers take, so that a slow broker
/// is heard in the end.
struct Locator<'a> {
    client: &'a dyn Consumer,
    connectivity: &'a Connectivity,
    timeout: Duration,
}

impl Locator<'_> {
    /// One partition with no leader fails the question for all, so it is asked again without those.
    fn locate<'a>(&mut self, samples: impl Iterator<Item = &'a Sample>, place: Place) -> Positions {
        let mut partitions: Vec<_> = samples.map(|it| it.handle.partition.clone()).collect();
        let found = self.ask(&partitions, place).or_else(|error| {
            let names: BTreeSet<_> = partitions.iter().map(|partition| &*partition.topic).collect();
            let (topics, before) = (self.client.describe_topics(&Vec::from_iter(names))?, partitions.len());
            partitions.retain(|partition| {
                matches!(topics.get(&*partition.topic), Some(Ok(topic)) if !topic.leaderless.contains(&partition.index))
            });
            if partitions.len() == before {
                return Err(error);
            }
            self.timeout = QUERY_TIMEOUT;
            self.ask(&partitions, place)
        });
        found.inspect_err(|error| debug!("cannot read the ends: {error}")).unwrap_or_default()
    }

    fn ask(&mut self, partitions: &[Partition], place: Place) -> Result<Positions, KafkaError> {
        if partitions.is_empty() {
            return Ok(Positions::new());
        }
        let began = runtime::now();
        let found = self.client.locate_within(partitions, place, self.timeout);
        self.timeout = (2 * runtime::since(began)).clamp(QUERY_TIMEOUT, LONGEST_TIMEOUT);
        self.connectivity.noted(found)
    }
}

/// Reading a topic's settings takes a right that the connector does not need otherwise. Without it
/// there is no limit to warn of.
fn read_retentions(
    client: &dyn Consumer,
    topics: BTreeSet<&str>,
    known: &mut BTreeMap<String, (Retention, Instant)>,
) {
    known.retain(|_, (_, read)| runtime::since(*read) < REREAD_SETTINGS);
    let new: Vec<_> = topics.into_iter().filter(|topic| !known.contains_key(*topic)).collect();
    for (topic, config) in client.topic_configs(&new).unwrap_or_default() {
        let retention = config.map(|config| Retention::of_topic(&config)).unwrap_or_default();
        known.insert(topic, (retention, runtime::now()));
    }
}

fn outlook(
    retention: &Retention,
    handle: &PartitionHandle,
    view: &View,
    end: Option<Position>,
) -> Outlook {
    let backlog = end.zip(view.position).map_or(0, |(end, position)| (end.0 - position.0).max(0));
    // A partition that can't fetch has no record in hand. The one before is as old, or older.
    let before = || (backlog > 0).then(|| handle.last_timestamp.load(Ordering::Relaxed));
    let written =
        view.oldest.map(|(_, timestamp)| timestamp).or_else(before).filter(|millis| *millis >= 0);
    let age = written.map(|millis| Timestamp::now().as_millisecond().saturating_sub(millis).max(0));
    retention.outlook(
        age.map(|age| Duration::from_millis(age as u64)),
        (backlog as u64).saturating_mul(view.mean_record_bytes),
    )
}
