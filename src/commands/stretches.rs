//! Places in a log as an operator names them, and the stretch between two of them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::group_offsets::PartitionOffsets;
use super::setup::ask;
use crate::config::{self, Start, TIME_FORMS};
use crate::kafka::{Consumer, Metadata, Place};
use crate::record::{Partition, Position, Selector};

pub(super) fn place(flag: &str, text: &str) -> Result<Start, String> {
    match (text.trim(), text.trim().parse(), config::time(text)) {
        ("earliest", ..) => Ok(Start::Earliest),
        ("latest", ..) => Ok(Start::Latest),
        (_, Ok(offset @ 0..), _) => Ok(Start::Offset(offset)),
        (.., Some(millis @ 0..)) => Ok(Start::Time(millis)),
        _ => Err(format!("{flag} takes earliest, latest, an offset from 0 up, {TIME_FORMS}")),
    }
}

/// One end of a stretch.
#[derive(Clone)]
pub(super) enum Bound {
    All(Start),
    /// An offset for each of some partitions.
    Each(BTreeMap<Partition, Position>),
}

impl Bound {
    pub fn parse(flag: &str, text: &str) -> Result<Self, String> {
        if !text.contains('=') {
            return place(flag, text).map(Self::All);
        }
        let item = |item: &str| {
            let (partition, offset) = item.trim().split_once('=')?;
            let Selector { topic, partition } = partition.parse().ok()?;
            Some((
                Partition::new(topic?, partition?),
                Position(offset.parse().ok().filter(|it| *it >= 0)?),
            ))
        };
        let each: Option<_> = text.split(',').map(item).collect();
        each.map(Self::Each)
            .ok_or_else(|| format!("{flag} takes offsets as in orders:0=42,orders:1=17"))
    }

    pub fn list(each: impl Iterator<Item = (Partition, Position)>) -> String {
        Vec::from_iter(each.map(|(partition, at)| format!("{partition}={at}"))).join(",")
    }

    /// Within each log. `None` for a partition that a list leaves out.
    fn locate(
        &self,
        client: &Consumer,
        logs: &[PartitionOffsets],
    ) -> Result<Vec<Option<Position>>, String> {
        let by_time = match self {
            Self::All(Start::Time(millis)) => {
                let partitions = Vec::from_iter(logs.iter().map(|log| log.partition.clone()));
                ask("look the time up", || client.locate(&partitions, Place::Time(*millis)))?
            }
            _ => BTreeMap::new(),
        };
        let locate = |log: &PartitionOffsets| match self {
            Self::All(Start::Earliest) => Some(log.oldest),
            Self::All(Start::Offset(offset)) => Some(Position(*offset)),
            Self::All(Start::Latest | Start::Time(_)) => {
                Some(*by_time.get(&log.partition).unwrap_or(&log.end))
            }
            Self::Each(each) => each.get(&log.partition).copied(),
        };
        Ok(logs.iter().map(|log| locate(log).map(|at| at.min(log.end).max(log.oldest))).collect())
    }
}

/// For each log, what lies from the first bound up to the second. That may be nothing.
pub(super) fn between(
    client: &Consumer,
    logs: &[PartitionOffsets],
    [from, until]: [&Bound; 2],
) -> Result<Vec<Range<Position>>, String> {
    let bounds = from.locate(client, logs)?.into_iter().zip(until.locate(client, logs)?);
    let range = |((from, until), log): ((Option<_>, Option<_>), &PartitionOffsets)| {
        let until: Position = until.unwrap_or(log.end);
        from.unwrap_or(until).min(until)..until
    };
    Ok(bounds.zip(logs).map(range).collect())
}
