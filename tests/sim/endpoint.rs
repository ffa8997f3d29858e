//! The model of Duraton, and of a request's way there and back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Sender, bounded};
use duraton_kafka::engine::ports::{self, Abort, Headers};
use duraton_kafka::event::{self, Outcome, Parts, Split};
use duraton_kafka::record::Record;
use duraton_kafka::runtime::{self, now};
use duraton_kafka::verdict;
use duraton_kafka::verdict::{AcceptResult, Failure, StatusRules, Verdict};
use rand::Rng;

use crate::faults::Fault;
use crate::history::{Answer, Digest, Event, Member, Partition, Place};
use crate::log::{identify, named};
use crate::parts::{self, Part, SPLITS};
use crate::scheduler::{self, ThreadId};
use crate::settings::OnPoison;
use crate::world::{World, world};

const ACCEPTED: u16 = 202;
const REFUSED: u16 = 422;

#[derive(Default)]
pub struct Endpoint {
    requests: u64,
    down_until: Option<Instant>,
    refuses_all_until: Option<Instant>,
    stuck_until: BTreeMap<Place, Instant>,
    /// Bad records that it now accepts, since an operator saw to them after a halt.
    pub fixed: BTreeSet<Place>,
    /// The requests whose sender may not know yet that another has its partition.
    pub of_dropped_members: BTreeSet<(Place, Duration)>,
    connections: Vec<ConnectionState>,
}

/// The status, and the place of the answer in the history. `None` for a broken connection.
type Reply = Option<(u16, usize)>;

#[derive(Default)]
struct ConnectionState {
    aborted: bool,
    /// Set while a request is in flight.
    sending: Option<(Member, Partition)>,
    reply: Option<Sender<Reply>>,
    /// The last answer's place in the history, who read it, and how often that had waited by then.
    read: Option<(usize, ThreadId, Option<u64>)>,
}

pub struct Duraton {
    pub member: Member,
    pub split: Option<usize>,
}

impl ports::Delivery for Duraton {
    fn event(&self, record: &Record, _: &dyn Headers, kept: Option<&Split>) -> Outcome {
        let (Place { partition, offset }, data) = identify(record);
        let mark = record.mark.map_or(0, |mark| u64::from(mark.0) + 1);
        let body = [partition.into(), offset as u64, mark, data].map(u64::to_le_bytes).concat();
        let Some(wanted) = self.split else { return Outcome::Deliver(body) };
        let split = SPLITS.iter().position(|it| Some(it) == kept).unwrap_or(wanted);
        let part = |index| {
            // Some are too large for a small buffer to keep with the others.
            let mut body = [&body[..], &[split as u8, index as u8, wanted as u8]].concat();
            body.reserve(if data % 5 == 0 { 20_000 } else { 0 });
            event::Part { index, body: Ok(body) }
        };
        let parts = (0..parts::count(split, data)).map(part).collect();
        Outcome::Split(Parts { split: SPLITS[split].clone(), parts })
    }

    fn connection(&self) -> Box<dyn ports::Connection> {
        world(|world| {
            world.endpoint.connections.push(ConnectionState::default());
            Box::new(Connection {
                member: self.member,
                number: world.endpoint.connections.len() - 1,
            })
        })
    }
}

struct Connection {
    member: Member,
    number: usize,
}

struct Request {
    by: Member,
    place: Place,
    mark: Option<Digest>,
    data: Digest,
    /// Set for a part that is not its record's last.
    leading: Option<Part>,
    reply: Sender<Reply>,
}

impl ports::Connection for Connection {
    fn last_left_out(&self) -> u64 {
        0
    }

    fn send(&mut self, body: &[u8], _: &dyn Headers) -> Verdict {
        let [partition, offset, mark, data] =
            [0, 1, 2, 3].map(|at| u64::from_le_bytes(body.as_chunks().0[at]));
        let (place, (reply, replied)) =
            (Place { partition: partition as u32, offset: offset as i64 }, bounded(1));
        let part = body[32..].first_chunk().map(|&[split, index, wanted]| Part {
            split: split.into(),
            index: index.into(),
            wanted: wanted.into(),
        });
        // Until a new topic is noticed, its record can be fetched in place of an evicted one. It goes again,
        // whole and marked.
        let is_unnoticed = mark == 0 && world(|world| world.topic_id > 0);
        part.filter(|_| !is_unnoticed)
            .inspect(|part| world(|world| world.check_part(self.member, place, data, *part)));
        let leading = part.filter(|part| part.index + 1 < parts::count(part.split, data));
        let mark = mark.checked_sub(1);
        let request = Request { by: self.member, place, mark, data, leading, reply };
        let timeout = world(|world| world.post(self.number, request));
        let reply = runtime::recv_timeout(&replied, timeout);
        world(|world| world.endpoint.connections[self.number].sending = None);
        let (status, at) = match reply {
            Ok(Some(answer)) => answer,
            reply => {
                return Verdict::Retry(Failure { timed_out: reply.is_err(), ..Failure::default() });
            }
        };
        world(|world| {
            let is_aborted = world.endpoint.connections[self.number].aborted;
            match leading {
                Some(part) if status == ACCEPTED && !is_aborted => {
                    return world.parts.heard_accept(self.member, place, data, part);
                }
                Some(_) => return,
                None if matches!(status, ACCEPTED | REFUSED) => {
                    world.parts.heard_last(self.member, place, data)
                }
                None => {}
            }
            let (thread, connection) =
                (scheduler::running().unwrap(), &mut world.endpoint.connections[self.number]);
            connection.read = Some((at, thread, scheduler::waits(thread)));
            let heard = !connection.aborted;
            world.set_heard(at, heard);
            let is_transactional = world.settings.on_poison == OnPoison::ProduceExactlyOnce;
            world.log(place.partition).is_copying |= status == REFUSED && is_transactional;
            if status == REFUSED && world.settings.on_poison == OnPoison::Halt {
                world.process(self.member).refusals.push((place, at));
                world.may_be_stopping(self.member);
            }
        });
        let answer = verdict::Answer {
            status,
            retry_after: (status == 429).then_some("1"),
            ..Default::default()
        };
        StatusRules::default().judge(&answer, SystemTime::UNIX_EPOCH, |_| String::new())
    }

    fn last_status(&self) -> Option<u16> {
        None
    }

    fn last_result(&self) -> AcceptResult {
        AcceptResult::Started
    }

    fn abort_handle(&self) -> Abort {
        let number = self.number;
        Box::new(move || world(|world| world.abort(number)))
    }
}

impl World {
    /// Some requests go on regardless, as one does that is stuck in DNS: their verdicts come late.
    fn abort(&mut self, connection: usize) {
        let connection = &mut self.endpoint.connections[connection];
        connection.aborted = true;
        if let Some(reply) = connection.reply.take().filter(|_| self.rng.random()) {
            _ = reply.try_send(None);
        }
        // A thread that has not waited since may not have acted on the answer yet.
        if let Some((at, ..)) =
            connection.read.filter(|(_, by, waits)| scheduler::waits(*by) == *waits)
        {
            self.set_heard(at, false);
        }
    }

    fn set_heard(&mut self, at: usize, to: bool) {
        if let Event::Answered { heard, .. } = &mut self.history[at].1 {
            *heard = to;
        }
    }

    /// Returns how long the sender waits.
    fn post(&mut self, connection: usize, request: Request) -> Duration {
        let (member, partition) = (request.by, request.place.partition);
        self.note(Event::Acted { member, partition });
        self.check_not_paused(member, partition);
        let paused = &self.process(member).paused;
        assert!(
            !paused.as_ref().is_some_and(|it| it.matches(&named(partition))),
            "a paused partition sends"
        );
        self.endpoint.connections[connection].reply = Some(request.reply.clone());
        self.endpoint.connections[connection].sending = Some((member, partition));
        self.check_in_flight(member);
        let delay = self.hop();
        self.after(delay, |world| world.receive(request));
        self.settings.request_timeout
    }

    fn check_in_flight(&self, member: Member) {
        let mut each = BTreeMap::<_, usize>::new();
        let open = self.endpoint.connections.iter().filter(|it| !it.aborted);
        for sending in open.filter_map(|it| it.sending).filter(|(by, _)| *by == member) {
            *each.entry(sending).or_default() += 1;
        }
        assert!(
            each.values().all(|count| *count <= self.settings.concurrency),
            "over --concurrency"
        );
        let further: usize = each.values().map(|count| count - 1).sum();
        assert!(further <= self.settings.max_in_flight, "over --max-in-flight");
    }

    /// A bad record of three parts has the first refused too.
    fn receive_leading(&mut self, part: Part, Request { by, place, data, reply, .. }: Request) {
        let is_bad = data % 2 == 1 && parts::count(part.split, data) - part.index == 3;
        let status = match self.status_for(place, false) {
            ACCEPTED if is_bad && self.settings.on_poison != OnPoison::Halt => REFUSED,
            REFUSED => 503,
            status => status,
        };
        if matches!(status, ACCEPTED | REFUSED) {
            self.parts.judged(place, data, part);
        }
        let answer = (!self.strikes(Fault::AnswerLost)).then_some((status, 0));
        let delay = self.millis(0..=self.settings.latency / 4);
        self.later(by, delay, move |_| _ = reply.try_send(answer));
    }

    fn receive(&mut self, request: Request) {
        if let Some(part) = request.leading {
            return self.receive_leading(part, request);
        }
        self.endpoint.requests += 1;
        let (number, Request { by, place, mark, data, .. }) = (self.endpoint.requests, &request);
        self.note(Event::Requested {
            number,
            by: *by,
            place: *place,
            mark: *mark,
            data: *data,
            body: *data,
        });
        if self.is_dropped(*by) {
            self.endpoint.of_dropped_members.insert((*place, scheduler::elapsed()));
        }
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
        self.after(delay, move |world| world.answer(number, request));
    }

    fn status_for(&mut self, place: Place, is_bad: bool) -> u16 {
        use Fault::{Outage, RateLimited, RefusalStorm, ServerError, Stuck, WrongKey};
        let now = now();
        if self.endpoint.down_until > Some(now)
            || (!self.was_replaced && self.operator.hopeless.contains(&place))
            || self.endpoint.stuck_until.get(&place) > Some(&now)
        {
            return 503;
        }
        if self.endpoint.refuses_all_until > Some(now) {
            return REFUSED;
        }
        match self.one_of(&[ServerError, RateLimited, WrongKey, Stuck, Outage, RefusalStorm]) {
            Some(RateLimited) => 429,
            Some(WrongKey) => 401,
            Some(Stuck) => {
                let until = now + self.lasting(300..=3_000);
                self.endpoint.stuck_until.insert(place, until);
                500
            }
            Some(Outage) => {
                self.endpoint.down_until = Some(now + self.lasting(100..=1_500));
                503
            }
            Some(RefusalStorm) => {
                self.endpoint.refuses_all_until = Some(now + self.lasting(500..=4_000));
                REFUSED
            }
            Some(_) => 500,
            None if is_bad => REFUSED,
            None => ACCEPTED,
        }
    }

    fn answer(&mut self, number: u64, Request { by, place, data, reply, .. }: Request) {
        let halts = self.settings.on_poison == OnPoison::Halt;
        let is_bad =
            data % 2 == 1 && !self.endpoint.fixed.contains(&place) && (self.stormy || !halts);
        let status = self.status_for(place, is_bad);
        let answer = match status {
            ACCEPTED => Answer::Accepted,
            REFUSED if !is_bad => Answer::WronglyRefused,
            // Under `halt` a refusal settles nothing, and the next start is to send the record again.
            REFUSED if !halts => Answer::Refused,
            _ => Answer::Unjudged,
        };
        let at = (!self.strikes(Fault::AnswerLost)).then_some(self.history.len());
        self.note(Event::Answered { number, answer, heard: false });
        self.later(by, Duration::ZERO, move |_| _ = reply.try_send(at.map(|at| (status, at))));
    }
}
