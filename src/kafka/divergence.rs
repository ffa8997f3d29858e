//! Finds where a log diverges from what a group has read of it, for the commands.
//!
//! It seeks as a partition's thread does, and believes the same landings, so both find one mark.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use super::commits::leader_epochs;
use super::consumer::list;
use super::scan::Assigned;
use super::{Consumer, Fetched, KafkaError, QUERY_TIMEOUT, Scan};
use crate::engine::checkpoint::Furthest;
use crate::record::{Partition, Position};

/// Leaves out each partition whose log is intact. The client is one that a [`Scan`] could use.
pub fn divergences(
    client: &Arc<Consumer>,
    read: &[(Partition, Furthest)],
    patience: Duration,
) -> BTreeMap<Partition, Result<Position, KafkaError>> {
    // A seek takes several round trips, so one request rules out all that it can.
    let ends = ends(client, read).unwrap_or_default();
    let has_same_leader = |(partition, furthest): &(Partition, Furthest)| {
        ends.get(partition)
            .is_some_and(|end| end.epoch == furthest.epoch && end.after >= furthest.after)
    };
    let read = Vec::from_iter(read.iter().filter(|it| !has_same_leader(it)).cloned());

    let (wake, woken) = bounded(1);
    let mut wait = Wait { woken, patience, deadline: Instant::now() + patience };
    let mut found = BTreeMap::new();
    for batch in read.chunks(Scan::WIDTH) {
        // Each step is begun for the whole batch before the next waits for any of it.
        let assign = |(partition, _): &_| Assigned::new(client, partition, Offset::End, &wake);
        let assigned = Vec::from_iter(batch.iter().map(assign));
        let sought = Vec::from_iter(assigned.into_iter().zip(batch).map(|(it, (_, furthest))| {
            let mut it = it?;
            // A seek fails until the partition is being fetched.
            wait.landing(&it)?;
            seek(&mut it, *furthest).map(|()| it)
        }));
        for (it, (partition, furthest)) in sought.into_iter().zip(batch) {
            let at = it.and_then(|mut it| wait.divergence(&mut it, *furthest));
            found.extend(at.transpose().map(|at| (partition.clone(), at)));
        }
    }
    found
}

/// Each log's end, with the epoch of its present leader.
fn ends(
    client: &Consumer,
    read: &[(Partition, Furthest)],
) -> Option<BTreeMap<Partition, Furthest>> {
    read.first()?;
    let asked = list(read.iter().map(|(partition, _)| (partition, Offset::End))).ok()?;
    let answer = client.client.offsets_for_times(asked, QUERY_TIMEOUT).ok()?;
    let ends =
        answer.elements().into_iter().zip(leader_epochs(&answer)).filter_map(|(it, epoch)| {
            let after = Position(it.error().ok().and(it.offset().to_raw())?);
            Some((Partition::new(it.topic(), it.partition()), Furthest { after, epoch }))
        });
    Some(ends.collect())
}

fn seek(assigned: &mut Assigned, furthest: Furthest) -> Result<(), KafkaError> {
    assigned.queue.restart(Some(furthest.after), Some(furthest.epoch))
}

struct Wait {
    woken: Receiver<()>,
    patience: Duration,
    /// Only a landing puts it off, so silent brokers cost one wait in all.
    deadline: Instant,
}

impl Wait {
    fn divergence(
        &mut self,
        assigned: &mut Assigned,
        furthest: Furthest,
    ) -> Result<Option<Position>, KafkaError> {
        let (mut at, epoch) = self.landing(assigned)?;
        if at < furthest.after && epoch <= Some(furthest.epoch) {
            seek(assigned, furthest)?;
            (at, _) = self.landing(assigned)?;
        }
        Ok((at < furthest.after).then_some(at))
    }

    /// The next record's position and leader epoch, or the end of the log.
    fn landing(&mut self, assigned: &Assigned) -> Result<(Position, Option<i32>), KafkaError> {
        let landing = loop {
            match assigned.queue.poll() {
                Some(Fetched::Record(record, _, epoch)) => break (record.offset.at(), epoch),
                Some(Fetched::CaughtUp(at)) => break (at, None),
                Some(Fetched::Failed(error)) => return Err(error),
                None => self.woken.recv_deadline(self.deadline).map_err(|_| assigned.silence())?,
            }
        };
        self.deadline = Instant::now() + self.patience;
        Ok(landing)
    }
}
