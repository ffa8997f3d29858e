//! Reads the commits of an assignment, off the coordinator's thread.

use std::time::Duration;

use crossbeam_channel::Receiver;
use log::{debug, warn};

use super::history::Stored;
use super::ports::KafkaError;
use super::shared::Event;
use super::shared::Found;
use super::shared::Shared;
use crate::record::Partition;
use crate::runtime::{self};

/// Finds the commits of newly assigned partitions, and keeps trying until `wanted` closes.
pub fn look_up(shared: &Shared, partitions: Vec<Partition>, wanted: &Receiver<()>) {
    debug!(partitions = partitions.len(); "looking up the commits of an assignment");
    shared.poison.iter().for_each(|writer| writer.assigned(&partitions, &*shared.consumer));
    shared.committer.wait_out();
    for failures in 1.. {
        match find(shared, &partitions) {
            Ok(found) => {
                runtime::send(&shared.events, Event::Found(found));
                return;
            }
            Err(error) if failures == 1 => {
                warn!("cannot read the group's commits, and will retry: {}", error.explained());
            }
            Err(_) => {}
        }
        // Not the backoff: librdkafka holds every partition still until the assignment is answered.
        if !runtime::stays_open(wanted, Duration::from_millis(500)) {
            return;
        }
    }
}

fn find(shared: &Shared, partitions: &[Partition]) -> Result<Found, KafkaError> {
    let stored = Stored::read(&*shared.consumer, partitions)?;
    // Last, so that it speaks for all the time before.
    let group = shared.settings.source.group().unwrap_or_default();
    let overtaken = shared.consumer.is_overtaken(group, partitions)?;
    Ok(Found { partitions: partitions.to_vec(), stored, overtaken })
}
