//! How partitions are given up on a revoke or a stop, and how the life of a Kafka client or the process
//! ends.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, never};

use super::ports::Consumer;
use crate::runtime::{self, lock, select, spawn};
use crate::telemetry::exit_with;

/// Past `shutdownTimeout`: how long the last commit, leaving the group, and the whole process may take.
const COMMIT_GRACE: Duration = Duration::from_millis(500);
const LEAVE_GRACE: Duration = Duration::from_millis(750);
const EXIT_GRACE: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug)]
pub struct Release {
    abort_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Requests are in flight, and have time left.
    Wait,
    /// Fence what still runs, and press for the last commit.
    Commit,
    /// Let go, whether or not the last commit is confirmed.
    LetGo,
}

impl Release {
    pub fn begin(now: Instant, shutdown_timeout: Duration) -> Self {
        Self { abort_at: now + shutdown_timeout }
    }

    pub fn next(&self, now: Instant, running: bool, unconfirmed: bool) -> Next {
        if running && now < self.abort_at {
            Next::Wait
        } else if (running || unconfirmed) && now < self.abort_at + COMMIT_GRACE {
            Next::Commit
        } else {
            Next::LetGo
        }
    }

    pub fn leave_by(&self) -> Instant {
        self.abort_at + LEAVE_GRACE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Asked to stop, or the end was reached.
    Clean,
    Fatal,
    /// Nothing was consumed.
    BadConfig,
    /// Stopped at a poison record.
    Halted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Fatal => 1,
            Self::BadConfig => 2,
            Self::Halted => 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exit(Exit),
    /// Go on with a new Kafka client.
    Renew,
}

impl Ending {
    /// Any exit overrules a renewal, and the first failure overrules all else.
    pub fn then(self, later: Self) -> Self {
        match (self, later) {
            (Self::Renew | Self::Exit(Exit::Clean), Self::Exit(_)) => later,
            _ => self,
        }
    }
}

const PING_INTERVAL: Duration = Duration::from_secs(2);

/// Counted in waits and not by the clock, so that time in which the whole process stood still counts once.
const MOST_MISSED: u32 = 15;

/// Ends the process when a stop overruns its deadline, or when librdkafka's own thread is stuck.
///
/// The request to stop passes through here, so the clock starts even when the coordinator is stuck,
/// as it is when nobody reads the log's pipe. Dropping it calls the watchdog off.
pub struct Watchdog {
    pub stop: Receiver<()>,
    ending: Sender<Exit>,
    /// Of the latest client.
    missed: Arc<Mutex<Arc<Missed>>>,
    shutdown_timeout: Arc<Mutex<Duration>>,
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
        let (missed, timeout) =
            (Arc::<Mutex<Arc<Missed>>>::default(), Arc::new(Mutex::new(shutdown_timeout)));
        let watchdog =
            Self { stop, ending, missed: missed.clone(), shutdown_timeout: timeout.clone() };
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
                deadline.get_or_insert(runtime::now() + *lock(&timeout) + EXIT_GRACE);
            }
        })?;
        Ok(watchdog)
    }

    pub(super) fn set_shutdown_timeout(&self, timeout: Duration) {
        *lock(&self.shutdown_timeout) = timeout;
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
    /// partition's in opposite orders. `kafka::quirks::Rebootstrap` avoids the usual way there, and a broker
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

/// Destroying a Kafka client can wait on a silent broker, so it gets a thread of its own.
pub fn discard(clients: impl Send + 'static) {
    _ = spawn("discard", move || drop(clients));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_waits_only_for_requests_and_the_last_commit_and_never_past_its_deadline() {
        let start = Instant::now();
        let release = Release::begin(start, Duration::from_secs(5));
        for (millis, running, unconfirmed, expected) in [
            (0, false, false, Next::LetGo),
            (0, false, true, Next::Commit),
            (4_999, true, false, Next::Wait),
            (5_000, true, false, Next::Commit),
            (5_499, false, true, Next::Commit),
            (5_500, true, true, Next::LetGo),
        ] {
            let now = start + Duration::from_millis(millis);
            assert_eq!(release.next(now, running, unconfirmed), expected, "at {millis} ms");
        }
        let leaving = release.leave_by() - start - Duration::from_secs(5);
        assert!(COMMIT_GRACE < leaving && leaving < EXIT_GRACE);
    }

    #[test]
    fn an_ending_only_gets_graver_and_the_first_failure_stands() {
        let [clean, fatal, halted] = [Exit::Clean, Exit::Fatal, Exit::Halted].map(Ending::Exit);
        for (first, later, expected) in [
            (Ending::Renew, clean, clean),
            (clean, Ending::Renew, clean),
            (clean, halted, halted),
            (halted, clean, halted),
            (halted, fatal, halted),
            (fatal, halted, fatal),
        ] {
            assert_eq!(first.then(later), expected, "{first:?}, then {later:?}");
        }
    }

    #[test]
    fn the_exit_codes_are_those_of_the_manual() {
        let exits = [Exit::Clean, Exit::Fatal, Exit::BadConfig, Exit::Halted];
        assert_eq!(exits.map(Exit::code), [0, 1, 2, 3]);
    }
}
