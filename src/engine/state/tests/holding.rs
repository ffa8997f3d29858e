//! Several partitions of one topic under `commit-and-log`, through outages and bad records.

use std::ops::Range;
use std::sync::Arc;

use super::*;
use crate::engine::state::hold::RefusalRuns;

const HOLD_AFTER: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Good,
    Bad,
    Filtered,
    /// It draws a 500.
    Failing,
    /// Its batch is corrupt.
    Unreadable,
}

struct Reader {
    state: PartitionState<i64>,
    log: Vec<Kind>,
    /// The next offset in the queue. The end of the log is told once, as by librdkafka.
    queue: Option<i64>,
    out: Vec<Job<i64>>,
    accepted: Vec<i64>,
    logged: Vec<i64>,
    /// It waits, until this time or a wake.
    asleep: Option<Option<Instant>>,
}

struct Topic {
    readers: Vec<Reader>,
    began: Instant,
    now: Instant,
    rng: StdRng,
    /// When the endpoint refuses everything, but for the lone requests of these numbers.
    outage: Range<Duration>,
    lone_accepts: Vec<u64>,
    requests: u64,
}

impl Topic {
    fn new(seed: u64, concurrency: usize, logs: Vec<Vec<Kind>>) -> Self {
        let runs = Arc::new(RefusalRuns::new(Some(HOLD_AFTER)));
        let reader = |log| {
            let ledger = Ledger::new(Some(Position(0)), Some(Position(0)));
            Reader {
                state: PartitionState::new(policy(concurrency), ledger).holding(runs.clone()),
                log,
                queue: Some(0),
                out: Vec::new(),
                accepted: Vec::new(),
                logged: Vec::new(),
                asleep: None,
            }
        };
        let (readers, now) = (logs.into_iter().map(reader).collect(), Instant::now());
        let (rng, outage) = (StdRng::seed_from_u64(seed), Duration::ZERO..Duration::ZERO);
        Self { readers, began: now, now, rng, outage, lone_accepts: Vec::new(), requests: 0 }
    }

    /// Only its time, an answer or the coordinator's look ends a wait, so a missed wake is a hang.
    fn run_for(&mut self, time: Duration) {
        while self.now < self.began + time {
            let mut is_idle = true;
            for index in 0..self.readers.len() {
                let reader = &mut self.readers[index];
                let is_due =
                    reader.asleep.is_some_and(|until| until.is_some_and(|at| at <= self.now));
                if is_due || reader.state.is_behind_its_run() {
                    reader.asleep = None;
                }
                is_idle &= reader.asleep.is_some() && reader.out.is_empty();
                if !reader.out.is_empty() && self.rng.random_bool(0.4) {
                    self.answer(index);
                } else if reader.asleep.is_none() {
                    self.step(index);
                }
                self.readers[index].check_commit(self.now);
            }
            self.now += if is_idle { MIN / 2 } else { Duration::from_micros(100) };
        }
    }

    fn step(&mut self, index: usize) {
        let (reader, now) = (&mut self.readers[index], self.now);
        let state = &mut reader.state;
        match state.step(now, |_, wants| wants) {
            Step::Refetch(from) => reader.queue = from.map(|at| at.0),
            Step::Fetch(until) => match reader.queue.take() {
                None => reader.asleep = Some(until),
                Some(end) if end == reader.log.len() as i64 => {
                    state.caught_up(Position(end), || None, now);
                }
                Some(record) if reader.log[record as usize] == Kind::Unreadable => {
                    state.fetch_failed(Failure::default(), now, &mut self.rng);
                }
                Some(record) => {
                    reader.queue = Some(record + 1);
                    let arrival = arrival(record, Some(0), Some(record as u64 % 7), 1);
                    state.fetched(arrival, || None, now);
                }
            },
            Step::Start(job) if reader.log[job.record as usize] == Kind::Filtered => {
                state.filtered(job.ticket, now);
            }
            Step::Start(job) => reader.out.extend(state.begin(job.ticket, now).then_some(job)),
            Step::Log(poison) => {
                if state.logged(poison.offset, Ok(()), now, &mut self.rng) {
                    reader.logged.push(poison.record);
                }
            }
            Step::Wait(until) => reader.asleep = Some(until),
            step => panic!("{step:?}"),
        }
    }

    fn answer(&mut self, index: usize) {
        let reader = &mut self.readers[index];
        let job = reader.out.swap_remove(self.rng.random_range(0..reader.out.len()));
        self.requests += 1;
        let is_up = !self.outage.contains(&(self.now - self.began))
            || self.lone_accepts.contains(&self.requests);
        let verdict = if is_up && reader.log[job.record as usize] == Kind::Good {
            reader.accepted.push(job.record);
            Verdict::Accepted
        } else if reader.log[job.record as usize] == Kind::Failing {
            failure(500)
        } else {
            refusal()
        };
        assert!(reader.state.judged(job.ticket, verdict, self.now, &mut self.rng).is_none());
        reader.asleep = None;
    }
}

impl Reader {
    fn offsets(&self, kind: Kind) -> Vec<i64> {
        (0..).zip(&self.log).filter(|(_, it)| **it == kind).map(|(offset, _)| offset).collect()
    }

    fn check_commit(&mut self, now: Instant) {
        let Some(due) = self.state.due() else { return };
        let from = self.state.view(now).committed.unwrap().0;
        assert!(from <= due.checkpoint.position.0, "the commit goes back");
        for offset in from..due.checkpoint.position.0 {
            let is_done = self.accepted.contains(&offset) || self.logged.contains(&offset);
            assert!(is_done || self.log[offset as usize] == Kind::Filtered, "{offset} is passed");
        }
        self.state.confirm(&due, now);
    }

    /// Every good record has arrived, and every bad one has been logged once.
    fn check_end(&mut self, seed: u64) {
        let accepted = Vec::from_iter(BTreeSet::from_iter(self.accepted.clone()));
        self.logged.sort();
        assert_eq!(accepted, self.offsets(Kind::Good), "seed {seed}");
        assert_eq!(self.logged, self.offsets(Kind::Bad), "seed {seed}");
        assert_eq!(self.state.position(), Some(Position(self.log.len() as i64)), "seed {seed}");
        assert_eq!(self.state.totals().filtered, self.offsets(Kind::Filtered).len() as u64);
        let view = self.state.view(Instant::now());
        assert_eq!((view.held, view.hold_up), (0, None), "seed {seed}");
    }
}

fn log(stretches: &[(usize, Kind)]) -> Vec<Kind> {
    stretches.iter().flat_map(|(count, kind)| vec![*kind; *count]).collect()
}

#[test]
fn an_outage_discards_nothing_even_with_a_lone_accept_in_it() {
    for seed in 0..150 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (concurrency, partitions) = ([1, 4, 16][seed as usize % 3], rng.random_range(1..=4));
        let mut kind = |_| if rng.random_bool(0.2) { Kind::Filtered } else { Kind::Good };
        let logs = (0..partitions).map(|_| (0..120).map(&mut kind).collect()).collect();
        let mut topic = Topic::new(seed, concurrency, logs);
        topic.outage = Duration::ZERO..Duration::from_millis(rng.random_range(100..3_000));
        // Late enough that no request from before the hold is still out.
        topic.lone_accepts.extend(rng.random_bool(0.5).then(|| rng.random_range(90..200)));
        topic.run_for(Duration::from_secs(15));
        topic.readers.iter_mut().for_each(|reader| reader.check_end(seed));
    }
}

#[test]
fn bad_records_between_good_ones_pass_whatever_their_number() {
    use Kind::{Bad, Filtered, Good};
    for seed in 0..150 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (concurrency, bad) = ([1, 4, 16][seed as usize % 3], rng.random_range(1..150));
        let stretches =
            [(5, Good), (bad, Bad), (3, Filtered), (bad / 2, Bad), (20, Good), (1, Bad)];
        let mut topic = Topic::new(seed, concurrency, vec![log(&stretches)]);
        topic.run_for(Duration::from_secs(30));
        topic.readers[0].check_end(seed);
    }
}

#[test]
fn an_outage_that_ends_during_a_wait_keeps_the_order() {
    let mut topic = Topic::new(0, 1, vec![log(&[(50, Kind::Good)])]);
    topic.outage = Duration::ZERO..Duration::MAX;
    topic.run_for(Duration::from_secs(10));
    assert_eq!(topic.readers[0].state.view(topic.now).held, 50);
    while topic.readers[0].asleep.is_none() || !topic.readers[0].out.is_empty() {
        topic.run_for(topic.now - topic.began + Duration::from_micros(1));
    }
    topic.outage = Duration::ZERO..Duration::ZERO;
    topic.run_for(Duration::from_secs(20));
    assert_eq!(topic.readers[0].accepted, Vec::from_iter(0..50));
}

#[test]
fn one_accept_after_a_bad_stretch_discards_none_of_it() {
    let mut topic = Topic::new(0, 1, vec![log(&[(30, Kind::Bad), (1, Kind::Good)])]);
    topic.run_for(Duration::from_secs(30));
    let reader = &mut topic.readers[0];
    assert_eq!((reader.logged.len(), reader.state.position()), (0, Some(Position(0))));

    reader.log.push(Kind::Good);
    topic.run_for(Duration::from_secs(40));
    topic.readers[0].check_end(0);
    assert_eq!(topic.readers[0].accepted, [30, 31]);
}

#[test]
fn a_flapping_endpoint_discards_no_held_record() {
    for (seed, partitions, period) in [(0, 1, 1_000), (1, 4, 1_000), (2, 1, 97), (3, 3, 150)] {
        let logs = vec![log(&[(1_500 / partitions, Kind::Good)]); partitions];
        let mut topic = Topic::new(seed, 1, logs);
        topic.outage = Duration::ZERO..Duration::from_secs(30);
        topic.lone_accepts = (1..20).map(|count| count * period).collect();
        topic.run_for(Duration::from_secs(45));
        topic.readers.iter_mut().for_each(|reader| reader.check_end(seed));
    }
}

#[test]
fn a_bad_stretch_passes_though_no_two_good_records_follow_each_other() {
    let mut records = log(&[(30, Kind::Bad)]);
    records.extend([Kind::Good, Kind::Bad].repeat(100));
    let mut topic = Topic::new(0, 1, vec![records]);
    topic.run_for(Duration::from_secs(15));
    topic.readers[0].check_end(0);
    assert!(topic.readers[0].accepted.len() <= 102, "few are sent twice");
}

#[test]
fn a_stall_further_on_does_not_keep_the_held_records_from_their_turn() {
    for (concurrency, kind) in [(1, Kind::Failing), (4, Kind::Failing), (1, Kind::Unreadable)] {
        let mut topic = Topic::new(0, concurrency, vec![log(&[(15, Kind::Good), (1, kind)])]);
        topic.outage = Duration::ZERO..Duration::from_secs(20);
        topic.run_for(Duration::from_secs(30));
        let stall = topic.readers[0].state.view(topic.now).hold_up.unwrap();
        assert_eq!((topic.readers[0].accepted.len(), stall.at), (15, Some(Position(15))));
    }
}

#[test]
fn pauses_failures_and_shed_queues_change_no_outcome() {
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (concurrency, partitions) = ([1, 4, 16][seed as usize % 3], rng.random_range(1..=3));
        let kinds = [Kind::Good, Kind::Bad, Kind::Filtered];
        let mut stretch = |_| (rng.random_range(1..30), kinds[rng.random_range(0..3)]);
        let logs = (0..partitions).map(|_| log(&Vec::from_iter((0..5).map(&mut stretch))));
        let mut topic = Topic::new(seed, concurrency, logs.collect());
        for _ in 0..600 {
            topic.run_for(topic.now - topic.began + Duration::from_micros(300));
            let (now, reader) = (topic.now, &mut topic.readers[rng.random_range(0..partitions)]);
            match rng.random_range(0..10) {
                0 => reader.state.pause(),
                1 | 2 => reader.state.resume(now),
                3..=5 if let Some(job) = reader.out.pop() => {
                    let failure = failure([500, 503][rng.random_range(0..2)]);
                    reader.state.judged(job.ticket, failure, now, rng);
                }
                6 if reader.state.take_shed(now) => reader.queue = None,
                _ => continue,
            }
            reader.asleep = None;
        }
        for _ in 0..8 {
            for reader in &mut topic.readers {
                reader.state.resume(topic.now);
                reader.queue.get_or_insert(reader.log.len() as i64);
                reader.log.push(Kind::Good);
                reader.asleep = None;
            }
            topic.run_for(topic.now - topic.began + Duration::from_secs(8));
        }
        topic.readers.iter_mut().for_each(|reader| reader.check_end(seed));
    }
}
