//! Gathers what Kafka and the settings have to say of one offset.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use super::copies::{self, Search};
use crate::commands::group_offsets::{Clients, Standing};
use crate::commands::setup::KAFKA_TIMEOUT;
use crate::commands::setup::ask;
use crate::config::{Config, OnPoison};
use crate::event::Outcome;
use crate::kafka::{Consumer, Headers, Scan};
use crate::record::{Offset, Partition, Position, Record, Selector, default_id};
use crate::shaper::Shaper;

pub(super) struct Evidence {
    pub standing: Standing,
    pub offset: Offset,
    pub slot: Slot,
    /// `None` with no poison topic, or where no record can have been sent.
    pub search: Option<Search>,
    pub dedupe_id: Option<String>,
}

/// What the log holds at the offset.
pub(super) enum Slot {
    Unwritten,
    /// At or after the start of a transaction that is still open.
    Unstable,
    Expired,
    Aborted(Record),
    /// No reader is shown a record. `compacted` is `None` where the topic's settings can't be read.
    Gap {
        compacted: Option<bool>,
    },
    /// `is_next` if no other record stands between the group's place and this one.
    Held {
        record: Record,
        outcome: Outcome,
        is_next: bool,
    },
}

impl Evidence {
    pub fn record(&self) -> Option<&Record> {
        match &self.slot {
            Slot::Aborted(record) | Slot::Held { record, .. } => Some(record),
            _ => None,
        }
    }

    /// Whether the group has committed past the offset in this log, and not in one that it replaced.
    pub fn is_passed(&self) -> bool {
        let Standing { committed, written, .. } = self.standing;
        let kept = committed.and(self.standing.resume.position);
        kept.is_some_and(|at| self.offset.at() < at && at <= written)
    }
}

pub(super) fn gather(
    config: &Config,
    clients: &Clients,
    shaper: &Shaper,
    selector: &Selector,
    offset: Offset,
    search_limit: u32,
) -> Result<Evidence, String> {
    let mut all = clients.standings(config, selector)?.all.into_iter();
    let standing = (all.find(|standing| selector.matches(&standing.partition)))
        .ok_or_else(|| format!("{selector} is no longer there"))?;
    let slot = slot(clients, shaper, &standing, offset)?;
    let mut evidence = Evidence { standing, offset, slot, search: None, dedupe_id: None };
    let partition = &evidence.standing.partition;
    let mark = evidence.standing.resume.log.mark_at(offset);

    let is_gone =
        matches!(evidence.slot, Slot::Expired | Slot::Gap { compacted: None | Some(true) });
    if let OnPoison::Produce { topic } = &config.engine.on_poison
        && (is_gone || matches!(evidence.slot, Slot::Held { .. }))
    {
        let timestamp = evidence.record().map(|record| record.timestamp);
        let original = copies::Original { partition, offset, mark, timestamp };
        evidence.search = Some(copies::search(clients, topic, &original, search_limit));
    }
    evidence.dedupe_id = match &evidence.slot {
        Slot::Held { outcome: Outcome::Deliver(body), .. } => dedupe_id(body),
        _ if is_gone && config.shape.dedupe_id.is_none() => {
            Some(format!("{}{}", config.shape.dedupe_prefix, default_id(partition, mark, offset)))
        }
        _ => None,
    };
    Ok(evidence)
}

fn slot(
    clients: &Clients,
    shaper: &Shaper,
    standing: &Standing,
    offset: Offset,
) -> Result<Slot, String> {
    let (partition, at) = (&standing.partition, offset.at());
    if at >= standing.written {
        return Ok(Slot::Unwritten);
    } else if at < standing.oldest {
        return Ok(Slot::Expired);
    } else if at >= standing.end {
        return Ok(Slot::Unstable);
    }
    if let Some((mut record, headers)) = first(&clients.committed, partition, at..offset.after())? {
        record.mark = standing.resume.log.mark_at(offset);
        let outcome = shaper.event(&record, &|| headers.to_vec());
        let is_next = standing.next <= at
            && first(&clients.committed, partition, standing.next..at)?.is_none();
        return Ok(Slot::Held { record, outcome, is_next });
    }
    if let Some((record, _)) = first(&clients.uncommitted, partition, at..offset.after())? {
        return Ok(Slot::Aborted(record));
    }
    // Retention may have come by since the log was measured.
    let (oldest, _) = ask("read the offsets", || clients.committed.bounds(partition))?;
    if at < oldest {
        return Ok(Slot::Expired);
    }
    Ok(Slot::Gap { compacted: is_compacted(&clients.committed, &partition.topic) })
}

fn first(
    client: &Arc<Consumer>,
    partition: &Partition,
    range: Range<Position>,
) -> Result<Option<(Record, Headers)>, String> {
    let read = Scan::new(client, [(partition.clone(), range)], KAFKA_TIMEOUT).next();
    read.transpose().map_err(|error| format!("cannot read {}", error.explained()))
}

pub(super) fn is_compacted(client: &Consumer, topic: &str) -> Option<bool> {
    let settings = client.topic_configs([topic]).ok()?.remove(topic)?.ok()?;
    Some(settings.get("cleanup.policy")?.contains("compact"))
}

/// Read from the request itself, so that it can't differ from the one that is sent.
fn dedupe_id(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Request {
        dedupe_id: String,
    }
    serde_json::from_slice::<Request>(body).ok().map(|request| request.dedupe_id)
}
