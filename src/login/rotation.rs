//! Adopts Kafka credentials that have changed in their files.
//!
//! Half a password looks like a whole one, so a change is adopted only after a broker has accepted it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use log::{info, warn};

use super::Probe;
use crate::config::{Cluster, Snapshot};
use crate::kafka::{Access, Consumer};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What the files held when they last could not be used.
struct Rejected {
    reading: Result<Snapshot, String>,
    failures: u64,
    try_again_at: Instant,
}

pub fn watch(cluster: &Cluster, probe: &Probe, access: &Access, closed: &Receiver<()>) {
    let mut rejected: Option<Rejected> = None;
    while closed.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
        let reading = Snapshot::take(cluster);
        let same = rejected.take().filter(|rejected| rejected.reading == reading);
        if reading.as_ref().is_ok_and(|new| *new == access.snapshot()) {
            continue;
        }
        if same.as_ref().is_some_and(|same| Instant::now() < same.try_again_at) {
            rejected = same;
            continue;
        }
        match reading
            .clone()
            .and_then(|new| verify(cluster, probe, access, new))
            .map(|new| access.adopt(new))
        {
            Ok(true) => info!("the new Kafka credentials are in use"),
            Ok(false) => {
                info!("the new Kafka credentials work; draining, to make new clients with them")
            }
            Err(problem) => {
                let failures = same.map_or(1, |same| same.failures + 1);
                if failures == 1 {
                    warn!(
                        "the Kafka credentials have changed and can't be used, so the old ones stay in use: {problem}"
                    );
                }
                // The file may have been changed before the broker was.
                let try_again_at =
                    Instant::now() + cluster.backoff.wait(failures, None, &mut rand::rng());
                rejected = Some(Rejected { reading, failures, try_again_at });
            }
        }
    }
}

fn verify(
    cluster: &Cluster,
    probe: &Probe,
    access: &Access,
    new: Snapshot,
) -> Result<Snapshot, String> {
    let producer = new.as_producer().filter(|_| probe.has_producer);
    for snapshot in [new.clone()].into_iter().chain(producer) {
        let client = Consumer::probe(cluster, &access.trial(snapshot), bounded(1).0)
            .map_err(|error| error.to_string())?;
        let answer = client.connect().or_else(|_| {
            // With a cause in hand there is no need to wait out a second request.
            client.poll();
            client.last_error().map_or_else(|| client.topics(probe.topic.as_deref()).map(drop), Err)
        });
        Arc::new(client).discard();
        answer.map_err(|error| error.explained())?;
    }
    Ok(new)
}
