//! Delivers one record until it is judged, with the connector's pace, backoff and log lines.

use std::sync::Arc;
use std::time::Instant;

use log::Level;

use super::pass::Pass;
use crate::duraton::{Abort, Sender};
use crate::engine::limits::Pace;
use crate::engine::record_log;
use crate::engine::state::{Note, RetryState, Task};
use crate::event::Outcome;
use crate::record::{Header, Record};
use crate::shaper::Shaper;
use crate::verdict::{Failure, Refusal, Verdict};

pub(super) struct Courier {
    pass: Arc<Pass>,
    shaper: Shaper,
    http: Sender,
    pace: Option<Pace>,
}

pub(super) enum Fate {
    Accepted,
    Filtered,
    Refused(Refusal),
}

impl Courier {
    pub(super) fn new(pass: &Arc<Pass>, shaper: Shaper, http: Sender) -> Self {
        let pace = pass.config.engine.speed.request_gap.map(|gap| Pace::new(gap, Instant::now()));
        Self { pass: pass.clone(), shaper, http, pace }
    }

    pub(super) fn abort_handle(&self) -> Abort {
        self.http.abort_handle()
    }

    /// `None` if the replay stops first.
    pub(super) fn deliver(&mut self, record: &Record, headers: &[Header]) -> Option<Fate> {
        let at = Some(record.offset.at());
        let in_hand = (record.partition.clone(), record.offset, RetryState::default());
        self.pass.state().in_hand = Some(in_hand);
        let fate = loop {
            let verdict = match self.shaper.event(record, &|| headers.to_vec()) {
                Outcome::Deliver(body) => self.send(&body)?,
                Outcome::Poison(reason) => Verdict::Poison(Refusal { status: None, reason }),
                Outcome::Unavailable(failure) => Verdict::Retry(failure),
                Outcome::Skip(why) => {
                    record_log::dropped(record, &why);
                    break Fate::Filtered;
                }
            };
            match verdict {
                Verdict::Accepted => {
                    record_log::settled(record, "accepted");
                    break Fate::Accepted;
                }
                Verdict::Poison(why) => {
                    record_log::refusal(
                        Level::Warn,
                        self.pass.config.engine.log_payloads,
                        record,
                        &why,
                        "refused again",
                    );
                    break Fate::Refused(why);
                }
                Verdict::Retry(failure) => self.back_off(record, failure)?,
            }
        };
        if let Some((failures, after)) = self.trouble(|it| it.clear(Instant::now())).flatten() {
            record_log::note(&record.partition, Note::Recovered { at, failures, after });
        }
        Some(fate)
    }

    fn send(&mut self, body: &[u8]) -> Option<Verdict> {
        let now = Instant::now();
        self.pass.go_on_at(self.pace.as_mut().map_or(now, |pace| pace.reserve(now)))?;
        self.trouble(|trouble| trouble.begin(Instant::now()));
        Some(self.http.send(body))
    }

    fn back_off(&self, record: &Record, failure: Failure) -> Option<()> {
        let (now, at) = (Instant::now(), Some(record.offset.at()));
        // A stop may itself have cut the request short, which is no news.
        self.pass.go_on_at(now)?;
        let (attempt, wait, told) = self.trouble(|trouble| {
            let backoff = self.pass.config.engine.backoff;
            let (attempt, wait) = trouble.fail(&failure, backoff, now, &mut rand::rng());
            (attempt, wait, trouble.tell_if(attempt == 1))
        })?;
        let note = Note::Failed { task: Task::Send, at, attempt, failure, wait, told };
        record_log::note(&record.partition, note);
        self.pass.go_on_at(now + wait)
    }

    fn trouble<T>(&self, change: impl FnOnce(&mut RetryState) -> T) -> Option<T> {
        self.pass.state().in_hand.as_mut().map(|(.., trouble)| change(trouble))
    }
}

/// For another thread than the courier's, which may be waiting for an answer.
pub(super) fn warn_if_stalled(pass: &Pass) {
    let stalled = pass.state().in_hand.as_mut().and_then(|(partition, offset, trouble)| {
        let (at, after) = (Some(offset.at()), pass.config.engine.stall_warning);
        Some((partition.clone(), trouble.overdue(Task::Send, at, after, Instant::now())?))
    });
    if let Some((partition, stall)) = stalled {
        record_log::stall(&partition, &stall);
    }
}
