//! Tells the `deduped` answers that a crash or a handover explains from those that may be lost records.

use std::time::{Duration, Instant};

use super::checkpoint::Resume;
use super::settings::{RouteSettings, Settings};
use super::state::Policy;
use crate::record::{Offset, Position};

const WARN_EVERY: Duration = Duration::from_secs(600);

/// One partition's answers, from its assignment on.
#[derive(Debug)]
pub struct DedupeWatch {
    /// The last owner had read this far at its last commit.
    read_before: Option<Position>,
    /// How many more records the last owner may have sent after that.
    may_repeat: u64,
    /// How many it may have sent beyond one that it had not.
    window: u64,
    /// The shortest run that counts.
    least: u64,
    run: u64,
    warned_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unexplained {
    /// Answers that were not reported before.
    pub more: u64,
    /// The length of the run, if a warning is due.
    pub warn: Option<u64>,
}

/// A template may be meant to drop some repeats, while the default id never repeats.
fn least(route: &RouteSettings) -> u64 {
    if route.has_dedupe_template { 10 } else { 3 }
}

impl DedupeWatch {
    pub fn resume(settings: &Settings, route: &RouteSettings, start: &Resume) -> Self {
        let window = Policy::new(settings, route).window_records() as u64 - 1;
        Self::new(start, settings.commit_records, window, least(route))
    }

    pub fn follow(&mut self, route: &RouteSettings) {
        self.least = least(route);
    }

    /// `window` is 0 where records go one at a time.
    fn new(resume: &Resume, commit_records: u64, window: u64, least: u64) -> Self {
        let read_before = resume.furthest.filter(|_| resume.after_owner).map(|read| read.after);
        let may_repeat = if resume.after_owner { commit_records.saturating_add(window) } else { 0 };
        Self { read_before, may_repeat, window, least, run: 0, warned_at: None }
    }

    /// For an accept of a record that this owner had not sent before.
    pub fn answered(
        &mut self,
        offset: Offset,
        deduped: bool,
        now: impl FnOnce() -> Instant,
    ) -> Option<Unexplained> {
        if Some(offset.at()) < self.read_before {
            return None;
        }
        let is_explained = self.may_repeat > 0;
        self.may_repeat = self.may_repeat.saturating_sub(1);
        if !deduped {
            self.may_repeat = self.may_repeat.min(self.window);
        }
        self.run = if deduped && !is_explained { self.run + 1 } else { 0 };
        if self.run < self.least {
            return None;
        }
        let now = now();
        let warns = self.warned_at.is_none_or(|at| now >= at + WARN_EVERY);
        if warns {
            self.warned_at = Some(now);
        }
        let more = if self.run == self.least { self.least } else { 1 };
        Some(Unexplained { more, warn: warns.then_some(self.run) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `d` is a deduped answer, and `s` one that started a run. Returns how many were reported.
    fn unexplained(after_owner: bool, window: u64, answers: &str) -> u64 {
        let resume = Resume { after_owner, ..Resume::default() };
        let mut watch = DedupeWatch::new(&resume, 4, window, 3);
        let answers = (0..).zip(answers.chars());
        let found =
            answers.filter_map(|(at, it)| watch.answered(Offset(at), it == 'd', Instant::now));
        found.map(|found| found.more).sum()
    }

    #[test]
    fn only_what_the_last_owner_could_have_sent_is_explained() {
        let cases = [
            (false, 0, "ddddd", 5),
            (false, 0, "ddsdds", 0),
            (true, 0, "dddddd", 0),
            (true, 0, "ddddddd", 3),
            (true, 0, "sddd", 3),
            (true, 3, "sddddd", 0),
            (true, 3, "sdddddd", 3),
        ];
        for (after_owner, window, answers, expected) in cases {
            assert_eq!(unexplained(after_owner, window, answers), expected, "{answers}");
        }
    }
}
