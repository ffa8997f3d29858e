//! Finds where a log diverges from what a group has read of it, for the commands.
//!
//! It seeks as a partition's thread does, and believes the same landings, so both find one mark.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use rdkafka::Offset;

use super::scan::Assigned;
use super::{Consumer, Fetched, KafkaError, Scan};
use crate::record::{Partition, Position};
use crate::rules::checkpoint::Furthest;

/// Leaves out each partition whose log is intact. The client is one that a [`Scan`] could use.
pub fn divergences(
    client: &Arc<Consumer>,
    read: &[(Partition, Furthest)],
    patience: Duration,
) -> BTreeMap<Partition, Result<Position, KafkaError>> {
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

fn seek(assigned: &mut Assigned, furthest: Furthest) -> Result<(), KafkaError> {
    assigned.feed.restart(Some(furthest.after), Some(furthest.epoch))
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
            match assigned.feed.poll() {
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
