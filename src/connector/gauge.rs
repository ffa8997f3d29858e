//! Measures what a partition's thread can't know: where its log ends, which a stalled partition has
//! stopped fetching, and how near retention is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use jiff::Timestamp;
use log::debug;

use super::monitor::Monitor;
use super::slot::{InHand, Slot};
use super::{lock, report};
use crate::kafka::{Consumer, Place, Positions};
use crate::observe::metrics;
use crate::record::{Partition, Position, Selector};
use crate::rules::partition::View;
use crate::rules::retention::{Outlook, Retention};

const EVERY: Duration = Duration::from_secs(1);
/// Soon enough to see that an operator has raised the retention.
const REREAD_SETTINGS: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default)]
pub struct Gauge {
    pub end: Option<Position>,
    pub rate: f64,
    pub outlook: Outlook,
    /// How many records had settled, and when.
    counted: Option<(u64, Instant)>,
    warned: Option<Instant>,
}

/// With nobody listening, it asks only about partitions that stand still. Ends when `wanted` closes.
pub fn watch(monitor: &Monitor, client: &Consumer, wanted: &Receiver<()>) {
    let mut retentions = BTreeMap::new();
    let mut wait = EVERY / 10;
    while wanted.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
        let now = Instant::now();
        let view = |slot: Arc<Slot>| (slot.with(|machine| machine.view(now)), slot);
        let mut slots: Vec<_> = monitor.held(&Selector::default()).into_iter().map(view).collect();
        wait = if slots.is_empty() { EVERY / 10 } else { EVERY };
        slots.retain(|(view, slot)| {
            metrics::is_enabled() || stands_still(view) || lock(&slot.gauge).outlook.is_risky()
        });

        let ends = ends(client, slots.iter().map(|(_, slot)| slot.partition.clone()).collect());
        let still = slots
            .iter()
            .filter(|(view, _)| stands_still(view))
            .map(|(_, slot)| &*slot.partition.topic);
        read_retentions(client, still.collect(), &mut retentions);

        for (view, slot) in slots {
            let mut gauge = *lock(&slot.gauge);
            gauge.end = ends.get(&slot.partition).copied().or(gauge.end);
            gauge.count(view.totals.accepted + view.totals.skipped + view.totals.poison, now);
            let retention = retentions.get(&*slot.partition.topic).filter(|_| stands_still(&view));
            gauge.outlook = retention.map_or_else(Outlook::default, |(retention, _)| {
                outlook(retention, &slot, &view, gauge.end)
            });
            if !gauge.outlook.is_risky() {
                gauge.warned = None;
            } else if gauge.warned.is_none_or(|at| now >= at + WARN_EVERY) {
                gauge.warned = Some(now);
                report::retention(&slot.partition, view.position, gauge.outlook);
            }
            *lock(&slot.gauge) = gauge;
        }
    }
}

impl Gauge {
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

/// One partition with no leader fails the question for all, so it is asked again without those.
fn ends(client: &Consumer, mut partitions: Vec<Partition>) -> Positions {
    let ends = client.locate(&partitions, Place::End).or_else(|_| {
        let names: BTreeSet<_> = partitions.iter().map(|partition| &*partition.topic).collect();
        let topics = client.describe_topics(names)?;
        partitions.retain(|partition| {
            matches!(topics.get(&*partition.topic), Some(Ok(topic)) if !topic.leaderless.contains(&partition.index))
        });
        client.locate(&partitions, Place::End)
    });
    ends.inspect_err(|error| debug!("cannot read the ends: {error}")).unwrap_or_default()
}

fn stands_still(view: &View<Arc<InHand>>) -> bool {
    view.paused || view.hold_up.is_some()
}

/// Reading a topic's settings takes a right that the connector does not need otherwise. Without it
/// there is no limit to warn of.
fn read_retentions(
    client: &Consumer,
    topics: BTreeSet<&str>,
    known: &mut BTreeMap<String, (Retention, Instant)>,
) {
    known.retain(|_, (_, read)| read.elapsed() < REREAD_SETTINGS);
    let new: Vec<_> = topics.into_iter().filter(|topic| !known.contains_key(*topic)).collect();
    for (topic, config) in client.topic_configs(new).unwrap_or_default() {
        known.insert(
            topic,
            (config.map(|config| Retention::of_topic(&config)).unwrap_or_default(), Instant::now()),
        );
    }
}

fn outlook(
    retention: &Retention,
    slot: &Slot,
    view: &View<Arc<InHand>>,
    end: Option<Position>,
) -> Outlook {
    let backlog = end.zip(view.position).map_or(0, |(end, position)| (end.0 - position.0).max(0));
    // A partition that can't fetch has no record in hand. The one before is as old, or older.
    let before = || (backlog > 0).then(|| slot.last_timestamp.load(Ordering::Relaxed));
    let written = view
        .oldest
        .as_ref()
        .map(|hand| hand.record.timestamp)
        .or_else(before)
        .filter(|millis| *millis >= 0);
    let age = written.map(|millis| Timestamp::now().as_millisecond().saturating_sub(millis).max(0));
    retention.outlook(
        age.map(|age| Duration::from_millis(age as u64)),
        (backlog as u64).saturating_mul(view.mean_record_bytes),
    )
}
