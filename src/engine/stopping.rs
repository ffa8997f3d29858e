//! How partitions are given up, on a revoke or a stop, and how the life of a Kafka client ends.

use std::time::{Duration, Instant};

/// Past `shutdownTimeout`: how long the last commit, leaving the group, and the whole process may take.
const COMMIT_GRACE: Duration = Duration::from_millis(500);
const LEAVE_GRACE: Duration = Duration::from_millis(750);
pub const EXIT_GRACE: Duration = Duration::from_millis(900);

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
