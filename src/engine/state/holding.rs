//! What a partition does about refusals under `commit-and-log`: it holds the commit, looks on for a
//! record that is accepted, tries the held ones again, and logs those that are poison.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::Rng;

use super::hold::{Hold, Part, Poison, RefusalRuns, Try, held_up_by};
use super::{Arrival, Completion, Note, PartitionState, Queue, Step, Ticket};
use crate::engine::buffer::Allocation;
use crate::record::{Offset, Position};
use crate::verdict::{Failure, Refusal};

/// How long a round waits for a further record, before the first held one has its turn again.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

impl<R: Clone> PartitionState<R> {
    /// Has refusals counted with the topic's other partitions, and logged through [`Step::Log`].
    pub fn holding(self, runs: Arc<RefusalRuns>) -> Self {
        Self { hold: Some(Hold::new(runs)), ..self }
    }

    /// Whether the thread must be woken for what another partition did to the run.
    pub fn is_behind_its_run(&self) -> bool {
        self.hold.as_ref().is_some_and(Hold::is_behind_its_run)
    }

    /// No accept will come any more to end a short run.
    pub fn discard_refused(&mut self) {
        self.hold.iter_mut().for_each(Hold::discard);
    }

    pub fn completion(&self) -> Completion {
        let hold = self.hold.as_ref();
        if self.over || !self.reached_end() || self.is_behind_its_run() {
            Completion::Working
        } else if let Some(held) = hold.and_then(|hold| hold.held.as_ref()) {
            if held.at_end && self.jobs == 0 { Completion::HeldAtEnd } else { Completion::Working }
        } else if !self.window.is_empty() {
            Completion::Working
        } else if self.due().is_some() || hold.is_some_and(|hold| hold.lowest().is_some()) {
            Completion::AtEnd
        } else {
            Completion::Finished
        }
    }

    /// Whether a run's end may yet call for second tries.
    pub(super) fn is_in_a_run(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.part.is_some())
    }

    pub(super) fn try_of(&self, offset: Offset) -> Try {
        self.hold.as_ref().map_or(Try::First, |hold| hold.try_of(offset))
    }

    /// Whether records are being read again for their second try.
    pub(super) fn is_trying_again(&self) -> bool {
        let next = self.window.lowest().map(Offset::at).or(self.ledger.next_to_read());
        self.hold.as_ref().is_some_and(|hold| next.is_some() && next < hold.second_below)
    }

    /// Whether requests go one at a time, so that only one accept overtakes the held records.
    pub(super) fn is_looking(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.held.is_some()) && !self.is_trying_again()
    }

    pub(super) fn accepted_in_run(&mut self, ticket: Ticket) {
        let Some(hold) = &mut self.hold else { return };
        let is_front = self.window.is_front(ticket);
        let entry = self.window.entry(ticket);
        // A record below it may yet be refused, and begin a run.
        if hold.part.is_some() || !is_front {
            hold.accepted.insert(entry.offset);
            if hold.part.is_none() && hold.accepted.len() > self.policy.window_records() {
                hold.accepted.pop_first();
            }
        }
        let this_try = hold.try_of(entry.offset);
        if this_try != Try::First {
            hold.waiting = hold.waiting.saturating_sub(1);
        }
        hold.untried.remove(&entry.offset);
        hold.held.iter_mut().for_each(|held| held.may_resend = true);
    }

    /// Takes a refused record out of the window.
    pub(super) fn hold_refused(
        &mut self,
        ticket: Ticket,
        why: Refusal,
        now: Instant,
        rng: &mut impl Rng,
    ) {
        let entry = self.window.entry(ticket);
        let (Some(hold), Some(record)) = (&mut self.hold, entry.record().cloned()) else { return };
        let (offset, started_in) = (entry.offset, entry.started_in.take());
        let (timestamp, is_logged) = (entry.timestamp, hold.logged.contains(&offset));
        let poison = Poison { offset, timestamp, epoch: entry.epoch, record, why, is_logged };
        let this_try = hold.try_of(offset);
        hold.untried.remove(&offset);
        if let Some(held) = &mut hold.held {
            held.left = held.left.map(|left| left.saturating_sub(1));
            held.ends_by = now + FETCH_TIMEOUT;
            if held.first.offset == offset {
                let failure = held_up_by(&poison.why);
                held.wait = hold.retry.fail(&failure, self.policy.backoff, now, rng).1;
            }
        }
        if this_try == Try::Last {
            hold.waiting = hold.waiting.saturating_sub(1);
            hold.to_log.insert(offset, poison);
        } else {
            // It may lie among records that are on their last try, and its next is not its last.
            hold.last_below = hold.last_below.min(Some(offset.at()));
            let run = hold.runs.refused(started_in, this_try);
            // Before this record joins, since the run that the partition knows may be an older one.
            self.end_short_run();
            let Some(hold) = &mut self.hold else { return };
            let new = || Part { run, first: offset, refusals: 0, last_answer: now };
            let part = hold.part.get_or_insert_with(new);
            (part.first, part.last_answer) = (part.first.min(offset), now);
            part.refusals += 1;
            hold.waiting += u64::from(this_try == Try::First);
            if this_try == Try::Second {
                hold.refused_twice_below = hold.refused_twice_below.max(Some(offset.after()));
            }
            hold.undecided.insert(offset, poison);
        }
        self.ledger.hold_at(self.hold.as_ref().and_then(Hold::lowest));
        self.end_job(ticket);
        self.retire(ticket, false, now);
    }

    /// The process halts in this partition's run, and the next start must meet all of it again.
    pub(super) fn halt_in_run(&mut self) {
        self.end_short_run();
        let Some(hold) = &self.hold else { return };
        hold.runs.open().inspect(|run| run.hold());
        if let Some(part) = &hold.part {
            self.ledger.go_back(part.first.at());
        }
    }

    fn end_short_run(&mut self) {
        let Some(hold) = &mut self.hold else { return };
        if let Some(part) = hold.part.take_if(|part| part.run.has_ended() && !part.run.is_held()) {
            hold.discard();
            hold.waiting = hold.waiting.saturating_sub(part.refusals);
            hold.refused_twice_below = None;
        }
    }

    /// Catches up with the run and the clock. Comes before each step.
    pub(super) fn follow_run(&mut self, now: Instant) {
        self.end_short_run();
        let (is_trying_again, position) = (self.is_trying_again(), self.ledger.lowest_open());
        let Some(hold) = &mut self.hold else { return };
        if let Some(needed) = position.map(|position| hold.forget_below(position)) {
            while let Some(done) = self.splits.first_entry().filter(|it| it.key().at() < needed) {
                done.remove();
            }
        }
        if hold.held.is_none() && !is_trying_again && hold.retry.since().is_some() {
            hold.waiting = hold.undecided.len() as u64;
            let ended = hold.retry.clear(now);
            let at = self.ledger.next_to_read();
            self.notes.extend(ended.map(|(failures, after)| Note::Recovered {
                at,
                failures,
                after,
            }));
        }
        let Some(run) = hold.part.as_ref().map(|part| part.run.clone()) else { return };
        if !run.is_held() {
            let is_quiet = self.window.is_empty() && hold.quiet_at().is_some_and(|at| at <= now);
            if is_quiet || (self.stopping && self.jobs == 0) || hold.runs.hold_after().is_none() {
                hold.discard();
            }
        } else if hold.keep_first(self.policy.backoff.min(), now)
            && let Some(held) = hold.held.as_ref().filter(|_| !self.stopping && !run.has_ended())
        {
            hold.retry.tell_if(true);
            let (first, failure) = (held.first.offset, held_up_by(&held.first.why));
            self.notes.push(Note::Held { first, refusals: run.length(), failure });
        }
        if self.stopping || self.jobs > 0 {
            return;
        }
        if hold.is_outdated && !hold.owes_second_tries() {
            let runs = hold.runs.clone();
            return self.start_over(Some(runs));
        }
        if hold.owes_second_tries() {
            return self.read_again(now);
        }
        if self.is_first_held_skipped() {
            self.stop_looking(now);
            self.hold.iter_mut().for_each(|hold| hold.retry.move_retry(now));
        } else if self.failing > 0 || self.retry.retry_at() > Some(now) {
            self.stop_looking(now);
        }
        if self.window.is_empty() && self.is_looking() && !self.is_kept_by_pause() {
            self.take_round_on(now);
        }
    }

    /// Lets go of the window's records, none of which is out. They are to be read again.
    fn clear_window(&mut self) {
        let Some(hold) = &mut self.hold else { return };
        for offset in self.window.entries().map(|entry| entry.offset) {
            if hold.try_of(offset) == Try::First {
                hold.untried.insert(offset);
            }
        }
        self.window.forget_from(Position(i64::MIN));
        self.rewind.at = None;
        hold.tried_below = hold.tried_below.max(self.ledger.next_to_read());
        (self.failing, self.admit_at, self.queue) = (0, None, Queue::Spoiled);
    }

    /// A further record or its fetch has failed, which must not keep the held ones from their turn.
    fn stop_looking(&mut self, now: Instant) {
        let (lowest, retry_at) = (self.window.lowest(), self.window.next_retry());
        let Some(hold) = &mut self.hold else { return };
        let Some(held) = hold.held.as_mut().filter(|held| lowest != Some(held.first.offset)) else {
            return;
        };
        let next = lowest.map(Offset::at).or(self.ledger.next_to_read());
        if held.left.take().is_some() || lowest.is_some() {
            hold.retry.move_retry(retry_at.unwrap_or(now).max(now + held.wait));
        }
        hold.end_second_tries_at(next);
        if let Some(lowest) = lowest {
            self.clear_window();
            self.ledger.read_again(lowest.at());
        }
    }

    /// A held run has ended, and no request is out.
    fn read_again(&mut self, now: Instant) {
        self.clear_window();
        self.splits.values_mut().for_each(|begun| _ = begun.take_refusal());
        let Some(hold) = &mut self.hold else { return };
        let Some(part) = hold.part.take() else { return };
        let from = self.ledger.lowest_open().map_or(part.first.at(), |at| at.min(part.first.at()));
        hold.second_below = hold.tried_below;
        hold.last_below = hold.refused_twice_below.take().filter(|_| part.run.is_confirmed());
        (hold.held, hold.is_outdated) = (None, false);
        hold.undecided.clear();
        hold.retry.begin(now);
        // These are poison already, and only their lines are still to be written.
        hold.accepted.extend(hold.to_log.keys());
        self.notes.push(Note::TryingAgain { from, records: hold.waiting });
        self.ledger.read_again(from);
        self.ledger.hold_at(hold.lowest());
    }

    /// Begins or ends a round of a held partition, whose window is empty.
    fn take_round_on(&mut self, now: Instant) {
        let reached_end = self.reached_end();
        let Some(hold) = &mut self.hold else { return };
        let Some(held) = &mut hold.held else { return };
        hold.tried_below = hold.tried_below.max(self.ledger.next_to_read());
        let Some(left) = held.left else {
            if hold.retry.retry_at() <= Some(now) {
                let Poison { offset, timestamp, epoch, record, .. } = held.first.clone();
                let (lane, memory) = (None, Allocation::uncounted(0));
                self.window.push(
                    Arrival { offset, timestamp, epoch, lane, memory, record },
                    self.policy.order,
                    now,
                );
                (held.left, held.at_end) = (Some(held.reach.saturating_add(1)), false);
                held.ends_by = now + FETCH_TIMEOUT;
                // A queue that is at the end of the log says so only once.
                self.queue = Queue::Spoiled;
            }
            return;
        };
        held.at_end |= reached_end;
        // The good records after a bad stretch may have been sent before the run could use their
        // accepts, or be too far apart to end it. Where there were two, one of them serves again.
        let has_two = hold.accepted.range(held.first.offset..).nth(1).is_some();
        if (held.at_end || (left == 0 && hold.refused_twice_below.is_some()))
            && has_two
            && std::mem::take(&mut held.may_resend)
            && let Some(accepted) = hold.accepted.pop_last()
        {
            (held.left, held.at_end) = (Some(1), false);
            hold.end_second_tries_at(Some(accepted.at()));
            self.ledger.read_again(accepted.at());
            self.ledger.unsettle(accepted);
            (self.rewind.at, self.queue) = (None, Queue::Spoiled);
        } else if held.at_end || left == 0 || held.ends_by <= now {
            held.left = None;
            held.reach = held.reach.saturating_mul(if left == 0 { 2 } else { 1 });
            hold.retry.move_retry(now + held.wait);
        }
    }

    /// The wait that takes the place of reading on, if there is one.
    pub(super) fn held_wait(&self, retry_at: Option<Instant>) -> Option<Step<R>> {
        let hold = self.hold.as_ref()?;
        let until = if !hold.to_log.is_empty() {
            hold.log_retry.retry_at()
        } else if hold.owes_second_tries() {
            None
        } else {
            let held = hold.held.as_ref()?;
            if self.ledger.next_to_read() < hold.second_below {
                return None;
            } else if !self.window.is_empty() || self.is_kept_by_pause() {
                None
            } else if held.left.is_some() {
                return None;
            } else {
                hold.retry.retry_at()
            }
        };
        Some(Step::Wait(until.into_iter().chain(retry_at).min()))
    }

    /// The queue gave a record. Returns whether it is done already.
    pub(super) fn came_upon(&mut self, offset: Offset) -> bool {
        let is_done = self.ledger.done_until(offset.at()).is_some();
        let Some(hold) = &mut self.hold else { return is_done };
        hold.held.iter_mut().for_each(|held| held.at_end = false);
        // One that was logged early in a run still gets its second try.
        let is_done = is_done && !hold.logged.contains(&offset);
        // What an earlier owner got accepted may be all that there is to end a run with.
        if is_done && hold.accepted.len() < self.policy.window_records().max(2) {
            hold.accepted.insert(offset);
        }
        is_done || hold.accepted.contains(&offset)
    }

    pub(super) fn came_to_end(&mut self) {
        let held = self.hold.as_mut().and_then(|hold| hold.held.as_mut());
        held.into_iter().for_each(|held| held.at_end = held.left.is_some());
    }

    /// The log has gone back to `at`, so its end must be found again too. No record is in memory.
    pub(super) fn forget_from(&mut self, at: Position) {
        (self.end, self.rewind.at) = (None, None);
        self.window.forget_from(at);
        self.splits.retain(|offset, _| offset.at() < at);
        self.ledger.set_lowest_unsettled(self.window.lowest());
        self.failing = self.window.entries().filter(|entry| entry.retry.has_failed()).count();
        self.parked = self.window.entries().filter(|entry| entry.parked).count();
        if let Some(hold) = &mut self.hold {
            hold.forget_from(at);
            self.ledger.hold_at(hold.lowest());
        }
    }

    pub(super) fn next_to_log(&self, now: Instant) -> Option<Poison<R>> {
        let hold = self.hold.as_ref().filter(|hold| hold.log_retry.retry_at() <= Some(now))?;
        hold.to_log.values().next().cloned()
    }

    /// The line of [`Step::Log`] is being written. A log that blocks is a stall too.
    pub(super) fn begin_to_log(&mut self, now: Instant) {
        self.hold.iter_mut().for_each(|hold| hold.log_retry.begin(now));
    }

    /// The result of [`Step::Log`]. Returns whether the record now counts as poison.
    pub fn logged(
        &mut self,
        offset: Offset,
        result: Result<(), Failure>,
        now: Instant,
        rng: &mut impl Rng,
    ) -> bool {
        let Some(hold) = self.hold.as_mut().filter(|_| !self.over) else { return false };
        if let Err(failure) = result {
            hold.log_retry.fail(&failure, self.policy.backoff, now, rng);
            return false;
        }
        if let Some((failures, after)) = hold.log_retry.clear(now) {
            self.notes.push(Note::Recovered { at: Some(offset.at()), failures, after });
        }
        let is_new = hold.to_log.remove(&offset).is_some_and(|poison| !poison.is_logged);
        if hold.runs.hold_after().is_some() {
            hold.logged.insert(offset);
        }
        self.totals.poison += u64::from(is_new);
        self.ledger.hold_at(hold.lowest());
        self.ledger.set_lowest_unsettled(self.window.lowest());
        self.ledger.settle(offset);
        self.ledger.count_deferred();
        is_new
    }
}
