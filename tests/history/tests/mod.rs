//! The checker's own tests. Each writes a history by hand, and names the rules that it breaks.

mod delivery;
mod held;
mod repeats;
mod replaced;

use std::ops::Range;
use std::time::Duration;

use crate::history::{
    Answer, Event, History, Member, Partition, Place, Plan, Poison, Rule, Summary, Violation, check,
};

const TICK: Duration = Duration::from_millis(1);
const COMMIT_RECORDS: i64 = 3;
const DEADLINE: Duration = Duration::from_secs(60);

/// A history being written, one tick an event, on one partition at a time.
#[derive(Clone)]
struct Run {
    plan: Plan,
    history: History,
    now: Duration,
    partition: Partition,
    requests: u64,
    /// Of the ids that are sent from now on.
    mark: Option<u64>,
    /// Whether it says who holds what, as the simulation does.
    stated: bool,
}

impl Run {
    /// The records have no key, and their digests are their offsets.
    fn of(records: i64) -> Self {
        let plan = Plan {
            concurrency: 1,
            commit_records: COMMIT_RECORDS as u64,
            poison: Poison::Logged,
            deadline: DEADLINE,
            least_records: 1,
            faults: vec![],
        };
        let (history, now) = (vec![], Duration::ZERO);
        Self { plan, history, now, partition: 0, requests: 0, mark: None, stated: false }
            .produce(0..records)
    }

    fn plan(mut self, change: impl FnOnce(&mut Plan)) -> Self {
        change(&mut self.plan);
        self
    }

    fn concurrency(self, concurrency: usize) -> Self {
        self.plan(|plan| plan.concurrency = concurrency)
    }

    fn poison(self, poison: Poison) -> Self {
        self.plan(|plan| plan.poison = poison)
    }

    fn on(self, partition: Partition) -> Self {
        Self { partition, ..self }
    }

    fn wait(self, time: Duration) -> Self {
        Self { now: self.now + time, ..self }
    }

    fn then(mut self, event: Event) -> Self {
        self.history.push((self.now, event));
        self.wait(TICK)
    }

    fn place(&self, offset: i64) -> Place {
        Place { partition: self.partition, offset }
    }

    fn record(self, offset: i64, key: Option<u64>, aborted: bool) -> Self {
        let (place, data) = (self.place(offset), offset as u64);
        self.then(Event::Produced { place, key, data, whole: data, aborted })
    }

    fn produce(self, offsets: Range<i64>) -> Self {
        offsets.fold(self, |run, offset| run.record(offset, None, false))
    }

    fn request_with(mut self, by: Member, offset: i64, data: u64, body: u64) -> Self {
        self.requests += 1;
        let (number, place, mark) = (self.requests, self.place(offset), self.mark);
        self.then(Event::Requested { number, by, place, mark, data, body })
    }

    fn request(self, by: Member, offset: i64) -> Self {
        self.request_with(by, offset, offset as u64, offset as u64)
    }

    /// Answers the last request.
    fn answer(self, answer: Answer, heard: bool) -> Self {
        let number = self.requests;
        self.then(Event::Answered { number, answer, heard })
    }

    fn accept(self, by: Member, offsets: Range<i64>) -> Self {
        offsets.fold(self, |run, offset| run.request(by, offset).answer(Answer::Accepted, true))
    }

    fn refuse(self, by: Member, offset: i64) -> Self {
        self.request(by, offset).answer(Answer::Refused, true)
    }

    fn fail(self, by: Member, offset: i64) -> Self {
        self.request(by, offset).answer(Answer::Unjudged, true)
    }

    fn discard(self, by: Member, offset: i64) -> Self {
        let place = self.place(offset);
        self.then(Event::Discarded { by, place })
    }

    fn copy(self, offset: i64) -> Self {
        let place = self.place(offset);
        self.then(Event::Copied { place, whole: offset as u64 })
    }

    fn commit(self, position: i64) -> Self {
        let partition = self.partition;
        self.then(Event::Committed { partition, position, by: None })
    }

    fn took(self, member: Member) -> Self {
        let partition = self.partition;
        if self.stated { self.then(Event::Took { member, partition }) } else { self }
    }

    fn let_go(self, member: Member) -> Self {
        let partition = self.partition;
        if self.stated { self.then(Event::LetGo { member, partition }) } else { self }
    }

    fn hand_over(self, from: Member, to: Member) -> Self {
        self.let_go(from).wait(Duration::from_secs(2)).took(to)
    }

    fn cut_off(self, member: Member) -> Self {
        self.then(Event::CutOff { member, partition: None })
    }

    fn end(self, position: i64) -> Self {
        self.then(Event::Calm).commit(position)
    }

    fn check(&self) -> Result<Summary, Vec<Violation>> {
        check(&self.plan, &self.history)
    }

    /// These rules fire, and no others.
    #[track_caller]
    fn breaks(&self, expected: &[Rule]) {
        let violations = self.check().err().unwrap_or_default();
        let mut rules: Vec<_> = violations.iter().map(|violation| violation.rule).collect();
        rules.sort();
        rules.dedup();
        assert_eq!(rules, expected, "stated: {}, {violations:#?}", self.stated);
    }

    #[track_caller]
    fn passes(&self) {
        self.breaks(&[]);
    }
}

/// The same start twice, with member 1 as the owner: as the simulation writes it, and as the chaos
/// run does.
fn both_ways(records: i64) -> [Run; 2] {
    [true, false].map(|stated| Run { stated, ..Run::of(records) }.took(1))
}
