//! Each partition's recent lag, and what follows from it.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::telemetry::whole_span;
use crate::telemetry::{PartitionStatus, Status};

const SAMPLES: usize = 12;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

type Samples = VecDeque<(Instant, i64)>;

#[derive(Default)]
pub(super) struct Trends(HashMap<(String, i32), Samples>);

impl Trends {
    /// Forgets the partitions that have gone.
    pub(super) fn add(&mut self, status: &Status, now: Instant) {
        let mut earlier = std::mem::take(&mut self.0);
        for one in &status.partitions {
            let mut samples = earlier.remove(&key(one)).unwrap_or_default();
            samples.extend(one.lag.map(|lag| (now, lag.max(0))));
            samples.drain(..samples.len().saturating_sub(SAMPLES));
            self.0.insert(key(one), samples);
        }
    }

    /// Scaled from the least to the most, so that a slow change in a large lag shows. Always of one
    /// width, so that the table keeps still.
    pub(super) fn bars(&self, one: &PartitionStatus) -> String {
        let lags = || self.0.get(&key(one)).into_iter().flatten().map(|(_, lag)| *lag);
        let (least, most) = (lags().min().unwrap_or(0), lags().max().unwrap_or(0));
        let height = |lag: i64| (lag - least) as f64 / (most - least).max(1) as f64;
        let bars: String = lags().map(|lag| BARS[(height(lag) * 7.0).round() as usize]).collect();
        format!("{bars:SAMPLES$}")
    }

    /// By how fast the lag falls, not by the rate: records keep arriving.
    pub(super) fn catch_up(&self, one: &PartitionStatus) -> String {
        let samples = self.0.get(&key(one));
        let ends = samples.and_then(|samples| samples.front().zip(samples.back()));
        match ends {
            Some((_, (_, 0))) => "caught up".into(),
            Some(((then, before), (now, lag))) if lag < before && one.rate > 0.0 => {
                let fall = (before - lag) as f64 / (*now - *then).as_secs_f64();
                whole_span((*lag as f64 / fall).ceil() as u64)
            }
            Some(((_, before), (_, lag))) if lag > before => "growing".into(),
            _ => "-".into(),
        }
    }
}

fn key(one: &PartitionStatus) -> (String, i32) {
    (one.topic.clone(), one.partition)
}
