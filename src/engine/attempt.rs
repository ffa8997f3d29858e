//! One attempt at a record, or at one of its parts: make the event, send it, and set aside what is
//! refused.

use std::collections::VecDeque;
use std::sync::Arc;

use super::dedupes::Unexplained;
use super::handle::{Job, NextParts, PartitionHandle, Unsettled};
use super::poison::{Begun, NotCopied, Writing};
use super::ports::Connection;
use super::report::{self, Subject};
use super::routing::Route;
use super::settings::OnPoison;
use super::shared::Shared;
use super::state::{Progress, Refused, Ticket};
use crate::event::{Outcome, Part, Parts};
use crate::runtime::{self, Random, lock};
use crate::telemetry::metrics;
use crate::verdict::{AcceptResult, Failure, Refusal, Verdict};

/// A record may always keep this much of its parts' bodies, and twice its own size.
const LEAST_KEPT_BYTES: usize = 16 * 1024;

pub struct Attempt<'a> {
    shared: &'a Shared,
    handle: &'a PartitionHandle,
    route: &'a Arc<Route>,
    ticket: Ticket,
    unsettled: &'a Unsettled,
    is_repeat: bool,
    is_begun: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(
        shared: &'a Shared,
        handle: &'a PartitionHandle,
        Job { work, route }: &'a Job,
    ) -> Self {
        let (ticket, unsettled) = (work.ticket, &*work.record);
        let (is_repeat, is_begun) = (work.is_repeat, work.is_begun);
        Self { shared, handle, route, ticket, unsettled, is_repeat, is_begun }
    }

    fn subject(&self) -> Subject<'a> {
        self.handle.subject(self.route).of_record(&*self.unsettled.headers)
    }

    /// The body is made afresh after each failure, so that a waiting record is held only once, and
    /// follows a reload. Making it is pure, so the bytes are otherwise the same.
    pub fn deliver(&self, http: &mut dyn Connection) -> Option<Refused> {
        let Unsettled { record, headers, next_parts } = self.unsettled;
        let mut progress = None;
        if self.is_begun {
            let kept = lock(next_parts).take();
            if let Some(next) = kept.filter(|it| Arc::ptr_eq(&it.made_by, self.route)) {
                return self.deliver_part(http, next);
            }
            progress = self.handle.with(|state| state.progress(record.offset));
        }
        let kept_split = progress.as_ref().and_then(Progress::kept_split);
        let verdict = match self.route.delivery.event(record, &**headers, kept_split) {
            Outcome::Deliver(body) => self.request(http, &body)?,
            Outcome::Split(parts) => match self.next_parts(parts, progress.as_ref()) {
                Some(next) => return self.deliver_part(http, next),
                None => match self.handle.with(|it| it.take_refusal_of_parts(record.offset)) {
                    Some(why) => Verdict::Poison(why),
                    None => return self.drop_record(&"none of its parts is left to send"),
                },
            },
            Outcome::Poison(reason) => Verdict::Poison(Refusal::new(None, reason)),
            Outcome::Unavailable(failure) => self
                .begin(true)
                .then_some(Verdict::Retry(Failure { lacks_schema: true, ..failure }))?,
            Outcome::Filtered(why) => return self.drop_record(&why),
        };
        self.judge(http, verdict)
    }

    fn drop_record(&self, why: &dyn std::fmt::Display) -> Option<Refused> {
        if self.handle.with(|state| state.filtered(self.ticket, runtime::now())) {
            report::dropped(self.subject(), &self.unsettled.record, why);
            self.handle.meter.settled(metrics::Outcome::Filtered);
        }
        None
    }

    fn judge(&self, http: &dyn Connection, mut verdict: Verdict) -> Option<Refused> {
        match &mut verdict {
            Verdict::Accepted => self.accepted(http.last_result()),
            Verdict::Retry(failure) => failure.trace_id = self.subject().trace.id(),
            Verdict::Poison(_) => {}
        }
        self.handle.with(|state| state.judged(self.ticket, verdict, runtime::now(), &mut Random))
    }

    /// Those with no verdict yet, as far as the partition's share of the buffer holds them.
    fn next_parts(&self, made: Parts, progress: Option<&Progress>) -> Option<Box<NextParts>> {
        let (Parts { split, parts }, record) = (made, &self.unsettled.record);
        let least = 2 * record.value.as_ref().map_or(0, Vec::len) + LEAST_KEPT_BYTES;
        let room =
            least.max(self.handle.share.guaranteed() / self.route.settings.speed.concurrency);
        let is_open = |part: &Part| !progress.is_some_and(|it| it.has_verdict(&split, part.index));
        let (mut open, mut kept, mut bytes) =
            (parts.into_iter().filter(is_open), VecDeque::new(), 0);
        while bytes < room
            && let Some(part) = open.next()
        {
            bytes += size_of::<Part>() + part.body.as_ref().map_or_else(String::len, Vec::capacity);
            kept.push_back(part);
        }
        kept.front()?;
        let (has_more, _memory) = (open.next().is_some(), self.handle.share.allocate(bytes));
        Some(Box::new(NextParts {
            made_by: self.route.clone(),
            split,
            parts: kept,
            has_more,
            _memory,
        }))
    }

    fn deliver_part(&self, http: &mut dyn Connection, mut next: Box<NextParts>) -> Option<Refused> {
        let Part { index, body } = next.parts.pop_front().expect("there is at least one");
        let refusal = match body {
            Err(reason) => Some(Refusal::new(None, reason)),
            Ok(body) => match self.request(http, &body)? {
                Verdict::Accepted => None,
                Verdict::Poison(why) => Some(why),
                failed => return self.judge(http, failed),
            },
        };
        let (split, is_last) = (next.split.clone(), next.parts.is_empty() && !next.has_more);
        // Before the verdict, after which another sender may have the record.
        *lock(&self.unsettled.next_parts) = Some(next).filter(|next| !next.parts.is_empty());
        let part = (&split, index, is_last);
        let verdict =
            self.handle.with(|it| it.part_judged(self.ticket, part, refusal, runtime::now()));
        self.judge(http, verdict?)
    }

    /// `None` if the request may not start, which ends the job.
    fn request(&self, http: &mut dyn Connection, body: &[u8]) -> Option<Verdict> {
        self.begin(self.await_turn()).then(|| self.send(http, body))
    }

    /// Waits until the rate limit allows one more request, or until this one may no longer start.
    /// Each partition has one such job at most, so partitions take turns. Returns false if a reload
    /// has come meanwhile.
    fn await_turn(&self) -> bool {
        let (handle, mut turn) = (self.handle, None);
        while self.route.settings.speed.request_gap.is_some()
            && handle.with(|state| state.may_start(self.ticket))
        {
            turn = turn.or_else(|| self.route.limits.reserve_turn());
            if runtime::recv(&handle.interrupted, turn).is_err() {
                break;
            }
            let (current, next) = handle.routes();
            if next.is_some() || !Arc::ptr_eq(&current, self.route) {
                return false;
            }
        }
        true
    }

    /// Of the record, which for a split one is its last part.
    fn accepted(&self, result: AcceptResult) {
        let (record, meter) = (&self.unsettled.record, &self.handle.meter);
        report::accepted(self.subject(), record);
        meter.settled(metrics::Outcome::Accepted);
        meter.delivered(record.timestamp);
        // An earlier attempt may have been stored, with its answer lost. A backfill is meant to repeat.
        if self.is_repeat || self.route.process.backfill.is_some() {
            return;
        }
        let deduped = result == AcceptResult::Deduped;
        let found = lock(&self.handle.dedupes).answered(record.offset, deduped, runtime::now);
        if let Some(Unexplained { more, warn }) = found {
            meter.unexplained_dedupes(more);
            warn.into_iter().for_each(|run| report::deduped(self.subject(), record, run));
        }
    }

    fn send(&self, http: &mut dyn Connection, body: &[u8]) -> Verdict {
        let began = runtime::now();
        let verdict = http.send(body, &*self.unsettled.headers);
        self.handle.meter.answered(http.last_status(), runtime::since(began));
        if verdict == Verdict::Accepted {
            self.handle.meter.accepted(http.last_result());
            self.handle.meter.headers_left_out(http.last_left_out());
        }
        verdict
    }

    /// Unless it `is_wanted` and the state allows it, the job is over.
    fn begin(&self, is_wanted: bool) -> bool {
        let begun = self.handle.with(|state| {
            if !is_wanted {
                state.give_back(self.ticket, runtime::now());
            }
            is_wanted && state.begin(self.ticket, runtime::now())
        });
        // The next record may now wait for its turn.
        if self.route.settings.speed.request_gap.is_some() {
            self.handle.wake();
        }
        begun
    }

    pub fn halt(&self, why: &Refusal) {
        let record = &self.unsettled.record;
        let position = self.handle.with(|state| state.position());
        let subject = self.subject();
        if subject.route.on_poison != OnPoison::Halt {
            report::brake(subject, record, why, position);
        } else if position == Some(record.offset.at()) {
            report::halt(subject, record, why, true);
        } else {
            report::halt(subject, record, why, false);
            lock(&self.handle.untold_halts).push(record.offset);
        }
        self.shared.listener.halted();
        self.handle.with(|state| state.halted(self.ticket, runtime::now()));
    }

    fn writing(&self) -> Writing<'a> {
        let (consumer, route) = (&*self.shared.consumer, &self.route.settings);
        let topic = route.poison_topic().expect("no other policy leads to a copy");
        Writing { consumer, handle: self.handle, topic, exactly_once: route.poison_exactly_once }
    }

    pub fn begin_copy(&self, why: &Refusal) -> Result<Begun, NotCopied> {
        match &self.shared.poison {
            Some(_) if !self.begin(true) => Err(NotCopied::Stopped),
            Some(writer) => writer.begin(&self.writing(), self.unsettled, why),
            None => {
                assert!(!self.handle.with(|state| state.commits()));
                Ok(Begun::Done)
            }
        }
    }

    /// Settles a skip's record once its line is written.
    pub fn discard(&self, why: &Refusal) {
        let Self { shared, handle, ticket, .. } = *self;
        if !self.begin(true) {
            return;
        }
        match shared.listener.poison(self.subject(), &self.unsettled.record, why, None) {
            Ok(()) => {
                handle.meter.settled(metrics::Outcome::Poison);
                handle.with(|state| state.set_aside(ticket, runtime::now()));
            }
            Err(error) => handle.with(|it| it.failed(ticket, error, runtime::now(), &mut Random)),
        }
    }

    /// Settles the record once the broker has its copy.
    pub fn set_aside(&self, why: &Refusal, begun: Result<Begun, NotCopied>) {
        let Self { shared, handle, ticket, .. } = *self;
        let finish = |begun| match &shared.poison {
            Some(writer) => writer.finish(&self.writing(), begun),
            None => Ok(()),
        };
        match begun.and_then(finish) {
            Ok(()) => {
                // The copy is the record now, so a log that fails holds nothing up.
                let topic = self.route.settings.poison_topic();
                _ = shared.listener.poison(self.subject(), &self.unsettled.record, why, topic);
                handle.meter.settled(metrics::Outcome::Poison);
                handle.with(|state| state.set_aside(ticket, runtime::now()));
            }
            Err(NotCopied::Failed(error)) => {
                let error = Failure { trace_id: self.subject().trace.id(), ..error };
                handle.with(|state| state.failed(ticket, error, runtime::now(), &mut Random));
            }
            Err(NotCopied::Stopped) => {}
        }
    }
}
