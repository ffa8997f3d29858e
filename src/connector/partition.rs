//! A partition's thread: fetch, deliver, commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender as Tell, select};

use super::committer::Committer;
use super::coordinator::Event;
use super::report;
use super::slot::Slot;
use crate::config::Config;
use crate::duraton::Sender;
use crate::event::Outcome;
use crate::kafka::{Consumer, Feed, Fetched, Headers, KafkaError, PoisonTopic};
use crate::record::Record;
use crate::rules::partition::{Machine, Step};
use crate::rules::verdict::{Refusal, Verdict};

/// How long an idle partition trusts its queue to ring.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What every partition's thread needs.
pub struct Shared {
    pub config: Arc<Config>,
    pub consumer: Arc<Consumer>,
    pub poison: Option<PoisonTopic>,
    pub committer: Committer,
    pub events: Tell<Event>,
    /// Asks for the topics to be looked at now.
    pub survey: Tell<()>,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub slot: Arc<Slot>,
    pub woken: Receiver<()>,
    pub http: Sender,
}

/// The record that is not settled yet. Its body is built once, so that every attempt is the same.
struct InHand {
    record: Record,
    headers: Headers,
    body: Vec<u8>,
}

impl Worker {
    pub fn run(mut self) {
        let mut hand = None;
        loop {
            match (self.slot.with(|machine| machine.step(Instant::now())), &hand) {
                (Step::FindEnd, _) => self.find_end(),
                (Step::Fetch, _) => {
                    // The last record is settled, and may be large: it is not kept through the wait.
                    drop(hand.take());
                    hand = self.fetch();
                }
                (Step::Refetch(from), _) => {
                    // The topic may have been made anew while nothing was being fetched.
                    _ = self.shared.survey.try_send(());
                    if let Some(Err(error)) = self.slot.feed(|feed| feed.restart(from)) {
                        self.fail(error);
                    }
                }
                (Step::Send, Some(hand)) => {
                    let verdict = self.http.send(&hand.body);
                    if verdict == Verdict::Accepted {
                        report::settled(&hand.record, "accepted");
                    }
                    self.judge(verdict);
                }
                (Step::Log(why), Some(hand)) => self.set_aside(hand, &why),
                (Step::Copy(why), Some(hand)) => self.copy(hand, &why),
                (Step::Halt(why), Some(hand)) => {
                    report::poison(&self.shared.config, &hand.record, &why);
                    _ = self.shared.events.send(Event::Halted);
                    self.slot.with(Machine::fence);
                }
                (Step::AwaitCommit, _) => {
                    self.shared.committer.hurry();
                    _ = self.woken.recv();
                }
                (Step::Wait(until), _) => _ = self.woken.recv_deadline(until),
                (Step::Exit, _) => return self.shared.committer.hurry(),
                (step, None) => unreachable!("{step:?} with no record in hand"),
            }
        }
    }

    fn find_end(&self) {
        match self.shared.consumer.bounds(&self.slot.partition) {
            Ok((oldest, end)) => {
                self.slot.with(|machine| machine.found_end(oldest, end, Instant::now()))
            }
            Err(error) => self.fail(error),
        }
        self.shared.committer.wake();
    }

    fn fetch(&self) -> Option<InHand> {
        let oldest = || self.slot.feed(|feed| feed.oldest()).flatten();
        match self.slot.feed(|feed| feed.poll()).flatten() {
            None if self.woken.recv_timeout(LOOK_AGAIN).is_err() => _ = self.slot.feed(Feed::nudge),
            None => {}
            Some(Fetched::Failed(error)) => self.fail(error),
            Some(Fetched::CaughtUp(position)) => {
                self.slot.with(|machine| machine.caught_up(position, oldest, Instant::now()));
                self.shared.committer.wake();
            }
            Some(Fetched::Record(record, headers)) => {
                let taken = self
                    .slot
                    .with(|machine| machine.fetched(record.offset, oldest, Instant::now()));
                self.shared.committer.wake();
                if taken {
                    return self.prepare(record, headers);
                }
            }
        }
        None
    }

    fn prepare(&self, record: Record, headers: Headers) -> Option<InHand> {
        let body = match self.shared.config.shape.event(&record) {
            Outcome::Deliver(body) => body,
            Outcome::Poison(reason) => {
                self.judge(Verdict::Poison(Refusal { status: None, reason }));
                Vec::new()
            }
            Outcome::Skip => {
                report::settled(&record, "skipped a tombstone");
                self.slot.with(|machine| machine.skipped(Instant::now()));
                self.shared.committer.wake();
                return None;
            }
        };
        Some(InHand { record, headers, body })
    }

    fn judge(&self, verdict: Verdict) {
        self.slot.with(|machine| machine.judged(verdict, Instant::now(), &mut rand::rng()));
        self.shared.committer.wake();
    }

    fn copy(&self, hand: &InHand, why: &Refusal) {
        let topic = self.shared.poison.as_ref().expect("the copy rule comes with a poison topic");
        let fail = |error: KafkaError| self.fail(error.about(&topic.name()));
        let ack = match topic.copy(&hand.record, &hand.headers, why) {
            Ok(ack) => ack,
            Err(error) => return fail(error),
        };
        // A stop lets the copy finish. Only the fence at its deadline ends this wait.
        while !self.slot.with(|machine| machine.is_over()) {
            select! {
                recv(self.woken) -> _ => {}
                recv(ack) -> ack => return match ack {
                    Ok(Ok(())) => self.set_aside(hand, why),
                    Ok(Err(error)) => fail(error),
                    Err(_) => fail(KafkaError::producer_replaced()),
                },
            }
        }
    }

    /// The line comes first: under `commit-and-log` it is all that is left of the record.
    fn set_aside(&self, hand: &InHand, why: &Refusal) {
        report::poison(&self.shared.config, &hand.record, why);
        self.slot.with(|machine| machine.set_aside(Instant::now()));
        self.shared.committer.wake();
    }

    fn fail(&self, error: KafkaError) {
        self.slot.with(|machine| machine.failed(error.into(), Instant::now(), &mut rand::rng()));
    }
}
