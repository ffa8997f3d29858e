//! Ends the process when a stop overruns its deadline, or when librdkafka's own thread is stuck.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, never};

use super::ports::Consumer;
use super::stopping::EXIT_GRACE;
use super::stopping::Exit;
use crate::runtime::{self, lock, select, spawn};
use crate::telemetry::exit_with;

const PING_INTERVAL: Duration = Duration::from_secs(2);

/// Counted in waits and not by the clock, so that time in which the whole process stood still counts once.
const MOST_MISSED: u32 = 15;

/// The request to stop passes through here, so the clock starts even when the coordinator is stuck,
/// as it is when nobody reads the log's pipe. Dropping it calls the watchdog off.
pub struct Watchdog {
    pub stop: Receiver<()>,
    ending: Sender<Exit>,
    /// Of the latest client.
    missed: Arc<Mutex<Arc<Missed>>>,
}

/// The intervals for which a ping has gone unanswered, if one is out.
type Missed = Mutex<Option<u32>>;

enum Event {
    Signal(Option<()>),
    Ending(Option<Exit>),
    Timeout,
}

impl Watchdog {
    pub fn start(mut signals: Receiver<()>, shutdown_timeout: Duration) -> Result<Self, String> {
        let ((pass_on, stop), (ending, endings)) = (bounded(1), bounded(4));
        let watchdog = Self { stop, ending, missed: Arc::default() };
        let missed = watchdog.missed.clone();
        spawn("watchdog", move || {
            let (mut exit, mut deadline) = (Exit::Clean, None);
            loop {
                let next_count = runtime::now() + PING_INTERVAL;
                let event = select! {
                    recv(endings) -> ending => Event::Ending(ending),
                    recv(signals) -> signal => Event::Signal(signal),
                    until(Some(next_count.min(deadline.unwrap_or(next_count)))) => Event::Timeout,
                };
                match event {
                    Event::Ending(None) => return,
                    Event::Ending(Some(ending)) => exit = ending,
                    Event::Signal(signal) => {
                        signals = never();
                        let Some(signal) = signal else { continue };
                        _ = pass_on.try_send(signal);
                    }
                    // It logs nothing, since a blocked log may be why it is needed.
                    Event::Timeout if deadline.is_some_and(|at| at <= runtime::now()) => {
                        return runtime::current().exit(exit.code());
                    }
                    Event::Timeout => {
                        count_missed_ping(&lock(&missed));
                        continue;
                    }
                }
                deadline.get_or_insert(runtime::now() + shutdown_timeout + EXIT_GRACE);
            }
        })?;
        Ok(watchdog)
    }

    /// The process is on its way out with this code.
    pub fn ending(&self, exit: Exit) {
        _ = self.ending.try_send(exit);
    }

    /// Pings librdkafka's own thread until `wanted` closes. That thread keeps every timer, so a client
    /// without it neither fetches, nor fails, nor learns that its group has dropped it. Nor can such
    /// a client be given up, since that waits for the same thread.
    ///
    /// In librdkafka 2.16, `rd_kafka_toppar_undelegate` on a decommissioned broker's thread and
    /// `rd_kafka_toppar_handle_OffsetForLeaderEpoch` on the main one take the client's lock and a
    /// partition's in opposite orders. `kafka::bootstrap` avoids the usual way there, and a broker
    /// that is stopped or has left is the other.
    pub(super) fn ping(
        &self,
        client: Arc<dyn Consumer>,
        wanted: Receiver<()>,
    ) -> Result<(), String> {
        let missed = Arc::new(Missed::default());
        *lock(&self.missed) = missed.clone();
        spawn("ping", move || {
            while runtime::stays_open(&wanted, PING_INTERVAL) {
                *lock(&missed) = Some(0);
                client.ping();
                *lock(&missed) = None;
            }
        })
    }
}

fn count_missed_ping(missed: &Missed) {
    if let Some(missed) = &mut *lock(missed) {
        *missed += 1;
        if *missed >= MOST_MISSED {
            exit_with(&format!(
                "the Kafka client has been stuck inside librdkafka for {}s, so the process ends; \
                 nothing is lost, and starting again is safe",
                (PING_INTERVAL * MOST_MISSED).as_secs()
            ));
        }
    }
}
