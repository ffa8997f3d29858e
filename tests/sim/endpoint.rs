//! The model of Duraton, and of a request's way there and back.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use duraton_kafka::rules::answer;
use duraton_kafka::rules::verdict::{Failure, StatusRules, Verdict};

use crate::clock::{JITTER, Parked};
use crate::faults::Fault;
use crate::history::{Answer, Event, Place};
use crate::log::Record;
use crate::partition::Slot;
use crate::settings::OnPoison;
use crate::world::World;

const ACCEPTED: u16 = 202;
const REFUSED: u16 = 422;

#[derive(Default)]
pub struct Endpoint {
    requests: u64,
    down_until: Option<Instant>,
    stuck_until: BTreeMap<Place, Instant>,
    /// Bad records that it now accepts, since an operator saw to them after a halt.
    pub mended: BTreeSet<Place>,
}

#[derive(Clone, Copy)]
enum Reply {
    TimedOut,
    Broken,
    Status(u16),
}

impl Reply {
    fn verdict(self) -> Verdict {
        match self {
            Self::TimedOut => Verdict::Retry(Failure { timed_out: true, ..Failure::default() }),
            Self::Broken => Verdict::Retry(Failure::default()),
            Self::Status(status) => {
                let retry_after = (status == 429).then_some("1");
                let answer = answer::Answer { status, retry_after, ..Default::default() };
                StatusRules::default().judge(&answer, SystemTime::UNIX_EPOCH, |_| String::new())
            }
        }
    }
}

struct Request {
    slot: Rc<Slot>,
    record: Record,
    times_out_at: Instant,
    sender: Parked,
    reply: Rc<Cell<Reply>>,
}

impl World {
    /// A fence aborts no request here, as it aborts none that is stuck in DNS: its verdict comes late.
    pub fn post(
        &mut self,
        slot: &Rc<Slot>,
        record: Record,
        then: impl FnOnce(&mut Self, Verdict) + 'static,
    ) {
        let reply = Rc::new(Cell::new(Reply::TimedOut));
        let (read, times_out_at) = (reply.clone(), self.now() + self.settings.request_timeout);
        let sender = self.park(Some(slot.member), move |world| then(world, read.get().verdict()));
        self.clock.run_at(sender, times_out_at);
        let (request, delay) =
            (Request { slot: slot.clone(), record, times_out_at, sender, reply }, self.hop());
        self.after(delay, |world| world.receive(request));
    }

    fn receive(&mut self, request: Request) {
        self.endpoint.requests += 1;
        let (number, Record { place, data, .. }) = (self.endpoint.requests, request.record);
        let by = request.slot.member;
        self.note(Event::Requested { number, by, place, mark: None, data, body: data });
        let delay = match self.one_of(&[Fault::Hang, Fault::SlowAnswer]) {
            Some(Fault::Hang) => {
                return self.note(Event::Answered {
                    number,
                    answer: Answer::Unjudged,
                    heard: false,
                });
            }
            Some(_) => self.lasting(150..=2_000),
            None => Duration::from_millis(1) + self.millis(0..=self.settings.latency),
        };
        self.after(delay, move |world| world.answer(number, &request));
    }

    fn status_for(&mut self, record: Record) -> u16 {
        use Fault::{Outage, RateLimited, ServerError, Stuck, WrongKey};
        let now = self.now();
        if self.endpoint.down_until > Some(now)
            || self.endpoint.stuck_until.get(&record.place) > Some(&now)
        {
            return 503;
        }
        match self.one_of(&[ServerError, RateLimited, WrongKey, Stuck, Outage]) {
            Some(RateLimited) => 429,
            Some(WrongKey) => 401,
            Some(Stuck) => {
                let until = now + self.lasting(300..=3_000);
                self.endpoint.stuck_until.insert(record.place, until);
                500
            }
            Some(Outage) => {
                self.endpoint.down_until = Some(now + self.lasting(100..=1_500));
                503
            }
            Some(_) => 500,
            None if !record.bad || self.endpoint.mended.contains(&record.place) => ACCEPTED,
            None if self.settings.on_poison == OnPoison::Halt && !self.stormy => ACCEPTED,
            None => REFUSED,
        }
    }

    fn answer(&mut self, number: u64, request: &Request) {
        let Request { slot, record, times_out_at, sender, reply } = request;
        let (status, lost) = (self.status_for(*record), self.strikes(Fault::AnswerLost));
        let answer = match status {
            ACCEPTED => Answer::Accepted,
            // Under `halt` a refusal settles nothing, and the next start is to send the record again.
            REFUSED if self.settings.on_poison != OnPoison::Halt => Answer::Refused,
            _ => Answer::Unjudged,
        };
        let process = self.process(slot.member);
        let read_by = self.now().max(process.thaws_at.get() + JITTER);
        // The fence may come a little after the deadline, and an answer that beats it counts.
        let in_time = slot.deadline.get().is_none_or(|deadline| read_by < deadline)
            || (read_by == self.now() && !slot.with(|machine| machine.is_over()));
        let heard = !lost && process.alive.get() && read_by < *times_out_at && in_time;
        self.note(Event::Answered { number, answer, heard });
        // A sender that thaws too late times out, so that it knows no more than is written down.
        if heard || read_by == self.now() {
            reply.set(if lost { Reply::Broken } else { Reply::Status(status) });
            self.step(*sender);
        }
    }
}
