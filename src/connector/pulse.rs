//! Ends the process when librdkafka's own thread stops answering.
//!
//! That thread keeps every timer, so a client without it neither fetches, nor fails, nor learns that
//! its group has dropped it. Nor can such a client be given up, since that waits for the same thread.
//!
//! In librdkafka 2.16, `rd_kafka_toppar_undelegate` on a decommissioned broker's thread and
//! `rd_kafka_toppar_handle_OffsetForLeaderEpoch` on the main one take the client's lock and a
//! partition's in opposite orders. `kafka::bootstrap` avoids the usual way there, and a broker that
//! is stopped or has left is the other.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded, select};

use crate::kafka::Consumer;
use crate::observe::exit_with;
use crate::threads::spawn;

const EVERY: Duration = Duration::from_secs(2);

/// Counted in waits and not by the clock, so that time in which the whole process stood still counts once.
const MOST_MISSED: u32 = 15;

/// Watches until `wanted` closes.
pub fn watch(client: Arc<Consumer>, wanted: Receiver<()>) -> Result<(), String> {
    let ((beat, beats), asking) = (bounded(1), wanted.clone());
    spawn("pulse", move || {
        while asking.recv_timeout(EVERY) == Err(RecvTimeoutError::Timeout) {
            client.ping();
            _ = beat.try_send(());
        }
    })?;
    spawn("pulse", move || {
        let mut missed = 0;
        while missed < MOST_MISSED {
            select! {
                recv(wanted) -> _ => return,
                recv(beats) -> _ => missed = 0,
                default(EVERY) => missed += 1,
            }
        }
        exit_with(&format!(
            "the Kafka client has been stuck inside librdkafka for {}s, so the process ends; nothing \
             is lost, and starting again is safe",
            (EVERY * MOST_MISSED).as_secs()
        ));
    })?;
    Ok(())
}
