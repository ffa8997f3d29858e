mod holding;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::engine::buffer::{Allocation, RECORD_OVERHEAD};
use crate::verdict::Verdict;

const MIN: Duration = Duration::from_millis(100);
const MAX: Duration = Duration::from_secs(2);

fn policy(concurrency: usize) -> Policy {
    Policy {
        backoff: Backoff::new(MIN, MAX).unwrap(),
        stall_warning: Duration::from_secs(30),
        commit_records: Some(5_000),
        concurrency,
        order: if concurrency > 1 { Order::Key } else { Order::Partition },
        paced: false,
        halt_at_refusal: None,
        exit_at_end: false,
        copies: true,
        exactly_once: false,
        seek_bytes: 1_000_000,
    }
}

/// A record that is its own offset.
fn arrival(record: i64, epoch: Option<i32>, lane: Option<u64>, bytes: usize) -> Arrival<i64> {
    let (offset, memory) = (Offset(record), Allocation::uncounted(bytes));
    Arrival { offset, timestamp: -1, epoch, lane, memory, record }
}

fn refusal() -> Verdict {
    Verdict::Poison(Refusal::new(Some(400), "no".into()))
}

fn failure(status: u16) -> Verdict {
    Verdict::Retry(Failure { status: Some(status), ..Failure::default() })
}

/// A state whose records are their offsets, with a clock and an endless log.
struct Rig {
    state: PartitionState<i64>,
    now: Instant,
    rng: StdRng,
    next: i64,
    bytes: usize,
    lane: fn(i64) -> Option<u64>,
    out: BTreeMap<i64, Ticket>,
}

impl Rig {
    fn new(start: i64, policy: Policy) -> Self {
        let ledger = Ledger::new(Some(Position(start)), Some(Position(start)));
        let (state, now, rng) =
            (PartitionState::new(policy, ledger), Instant::now(), StdRng::seed_from_u64(0));
        Self { state, now, rng, next: start, bytes: 1, lane: |_| None, out: BTreeMap::new() }
    }

    fn step(&mut self) -> Step<i64> {
        self.state.step(self.now, |_, wants| wants)
    }

    fn fetch(&mut self, offset: i64, oldest: i64) {
        let arrival = arrival(offset, None, (self.lane)(offset), self.bytes);
        self.state.fetched(arrival, || Some(Position(oldest)), self.now);
    }

    /// Fetches the next record, and takes its job without beginning it.
    fn hand_out(&mut self) -> Ticket {
        self.fetch(self.next, 0);
        self.next += 1;
        let Step::Start(job) = self.step() else { panic!("nothing started") };
        job.ticket
    }

    /// Runs until the state would wait, and returns what it sent.
    fn run(&mut self) -> Vec<i64> {
        let mut sent = Vec::new();
        loop {
            match self.step() {
                Step::Fetch(_) => {
                    self.fetch(self.next, 0);
                    self.next += 1;
                }
                Step::Start(job) => {
                    assert!(self.state.begin(job.ticket, self.now));
                    self.out.insert(job.record, job.ticket);
                    sent.push(job.record);
                }
                _ => return sent,
            }
        }
    }

    fn answer(&mut self, offset: i64, verdict: Verdict) {
        let ticket = self.out.remove(&offset).unwrap();
        if self.state.judged(ticket, verdict, self.now, &mut self.rng).is_some() {
            self.state.set_aside(ticket, self.now);
        }
    }

    /// Answers everything as it comes, until nothing more is sent. Returns how many were.
    fn drain(&mut self, verdict: impl Fn(i64) -> Verdict) -> usize {
        let mut count = 0;
        loop {
            let sent = self.run();
            if sent.is_empty() {
                return count;
            }
            count += sent.len();
            sent.into_iter().for_each(|offset| self.answer(offset, verdict(offset)));
        }
    }

    fn is_finished(&self) -> bool {
        self.state.completion() == Completion::Finished
    }

    fn position(&self) -> i64 {
        self.state.position().unwrap().0
    }
}

/// A log with gaps, a queue that skips what it can't read as librdkafka does, and an endpoint, a
/// poison topic and a committer that all fail at random.
fn run(seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let log: Vec<i64> = (0..60).filter(|_| rng.random_bool(0.7)).collect();
    let (end, concurrency, faults) =
        (Position(62), [1, 4][rng.random_range(0..2)], [0.0, 0.3][rng.random_range(0..2)]);
    let policy = Policy {
        commit_records: Some(rng.random_range(1..10)),
        exit_at_end: true,
        ..policy(concurrency)
    };
    let stop_at = rng.random_range(0..600);
    let Rig { mut state, mut now, .. } = Rig::new(0, policy);
    let lane = |offset: i64| if concurrency == 1 { 0 } else { offset % 5 };
    let (mut queue, mut out) = (Some(0), Vec::<Job<i64>>::new());
    let (mut settled, mut refused, mut not_before) =
        (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    let mut committed = 0;

    for turn in 0.. {
        assert!(turn < 20_000, "seed {seed} does not end");
        if turn == stop_at {
            state.stop(now);
        }
        if rng.random_bool(0.5) && state.take_shed(now) {
            queue = None;
        }
        let fails = rng.random_bool(faults);
        match state.step(now, |_, wants| wants) {
            Step::FindEnd | Step::Fetch(_) if fails => {
                queue = queue.map(|next| next + 1);
                state.fetch_failed(Failure::default(), now, rng);
            }
            Step::FindEnd => state.found_end(Position(0), end, now),
            Step::Fetch(_) => match log.get(queue.expect("fetched while shed")) {
                Some(&record) => {
                    queue = queue.map(|next| next + 1);
                    let arrival = arrival(record, None, Some(lane(record) as u64), 1);
                    state.fetched(arrival, || Some(Position(0)), now);
                }
                None => state.caught_up(end, || Some(Position(0)), now),
            },
            Step::Refetch(from) => queue = Some(log.partition_point(|o| *o < from.unwrap().0)),
            Step::Start(job) => {
                let (at, ahead) = (job.record, |other: &&i64| {
                    **other < job.record && lane(**other) == lane(job.record)
                });
                assert!(
                    log.iter().filter(ahead).all(|other| settled.contains(other)),
                    "seed {seed}: out of order"
                );
                assert!(
                    !settled.contains(&at) && refused.contains(&at) == job.refusal.is_some(),
                    "seed {seed}: sent again"
                );
                assert!(
                    not_before.get(&at).is_none_or(|at| now >= *at),
                    "seed {seed}: retried too soon"
                );
                let highest = out.iter().map(|job| job.record).chain(settled.iter().copied()).max();
                assert!(
                    turn < stop_at || Some(at) < highest,
                    "seed {seed}: {at} started after the stop"
                );
                let repeats = settled.range(committed..).count() as u64 + 1;
                assert!(
                    concurrency > 1 || Some(repeats) <= policy.commit_records,
                    "seed {seed}: {repeats} repeats"
                );
                assert!(state.begin(job.ticket, now) && out.len() < concurrency, "seed {seed}");
                out.push(job);
            }
            Step::Exit => break,
            _ if !out.is_empty() => {
                let Job { ticket, record, refusal: copying, is_repeat, is_begun, .. } =
                    out.swap_remove(rng.random_range(0..out.len()));
                if fails {
                    not_before.insert(record, now + MIN);
                    state.failed(
                        ticket,
                        Failure { status: Some(503), ..Failure::default() },
                        now,
                        rng,
                    );
                } else if copying.is_some() {
                    settled.insert(record);
                    state.set_aside(ticket, now);
                } else if rng.random_bool(faults / 3.0) {
                    refused.insert(record);
                    let refusal =
                        state.judged(ticket, refusal(), now, rng).map(|refused| refused.why);
                    if state.begin(ticket, now) {
                        out.push(Job {
                            ticket,
                            record,
                            refusal,
                            discards: false,
                            is_repeat,
                            is_begun,
                        });
                    }
                } else {
                    settled.insert(record);
                    state.judged(ticket, Verdict::Accepted, now, rng);
                }
            }
            Step::Wait(until) => {
                now = until.filter(|until| *until <= now + MAX).expect("a bounded wait").max(now)
            }
            Step::Log(_) => unreachable!("nothing is held"),
            Step::AwaitCommit(_) => assert!(state.due().is_some()),
        }
        if let Some(mark) = state.due() {
            let unsettled =
                log.iter().find(|offset| !settled.contains(offset)).map_or(end.0, |offset| *offset);
            assert!(
                mark.checkpoint.position.0 <= unsettled,
                "seed {seed}: {mark:?} passes {unsettled}"
            );
            if rng.random_bool(0.2) {
                committed = mark.checkpoint.position.0;
                state.confirm(&mark, now);
            }
        }
    }
    let position = state.position().unwrap().0;
    assert!(out.is_empty(), "seed {seed}: ended with a request in flight");
    if concurrency == 1 || faults == 0.0 {
        assert!(settled.iter().all(|offset| *offset < position), "seed {seed}: would repeat");
    }
    if !state.stopping {
        assert_eq!((Vec::from_iter(settled), position), (log, end.0), "seed {seed}");
    }
}

#[test]
fn no_run_commits_past_an_unsettled_record_or_breaks_order() {
    (0..1_000).for_each(run);
}

#[test]
fn a_gap_is_a_loss_only_below_the_start_of_the_log() {
    let removed = |from, to| Some(Jump::Removed { from: Position(from), to: Position(to) });
    for (arrives, oldest, expected) in [
        (2, 0, None),
        (2, 9, None),
        (5, 2, None),
        (5, 5, removed(2, 5)),
        (7, 5, removed(2, 5)),
        (5, 9, removed(2, 5)),
    ] {
        let mut rig = Rig::new(2, policy(1));
        rig.fetch(arrives, oldest);
        assert_eq!(rig.state.take_notes().pop(), expected.map(Note::Jumped), "{arrives}, {oldest}");
        assert_eq!(rig.position(), arrives);
    }
}

#[test]
fn a_step_back_is_believed_only_when_a_second_fetch_shows_it() {
    let back = Note::Jumped(Jump::Back { from: Position(2), to: Position(0) });
    for (second, expected) in [(2, None), (0, Some(back))] {
        let mut rig = Rig::new(2, policy(1));
        rig.fetch(0, 0);
        assert_eq!(rig.step(), Step::Refetch(Some(Position(2))));
        rig.fetch(second, 0);
        assert_eq!((rig.state.take_notes().pop(), rig.run()), (expected, vec![second]));
    }
}

#[test]
fn a_stall_is_warned_of_on_time_then_once_a_minute_and_its_recovery_once() {
    let mut rig = Rig::new(0, policy(1));
    let start = rig.now;
    let after = |seconds| start + Duration::from_secs(seconds);
    rig.run();
    let warned: Vec<u64> = (0..160).filter(|s| rig.state.overdue(after(*s)).is_some()).collect();
    assert_eq!(warned, [30, 90, 150]);

    rig.now = after(160);
    rig.answer(0, Verdict::Accepted);
    let recovered =
        Note::Recovered { at: Some(Position(0)), failures: 0, after: Duration::from_secs(160) };
    assert_eq!(rig.state.take_notes(), [recovered]);
    assert_eq!(rig.state.overdue(after(1_000)), None);
}

#[test]
fn an_answer_settles_its_record_after_a_stop_but_not_after_a_fence() {
    for (fenced, expected) in [(false, 1), (true, 0)] {
        let mut rig = Rig::new(0, policy(1));
        rig.run();
        if fenced {
            rig.state.fence()
        } else {
            rig.state.stop(rig.now)
        }
        rig.answer(0, Verdict::Accepted);
        assert_eq!((rig.position(), rig.step()), (expected, Step::Exit));
    }
}

#[test]
fn a_start_beyond_the_end_is_not_the_end() {
    let mut rig = Rig::new(5, Policy { exit_at_end: true, ..policy(1) });
    rig.state.found_end(Position(0), Position(3), rig.now);
    assert_eq!((rig.is_finished(), rig.step()), (false, Step::Fetch(None)));
}

#[test]
fn others_pass_a_stuck_record_as_far_as_the_window_and_an_outage_pulls_in_little() {
    let first_is_stuck = |offset| if offset == 0 { failure(500) } else { Verdict::Accepted };
    for (concurrency, expected) in [(1, 1), (4, 1_000), (300, 1_200)] {
        let mut rig = Rig::new(0, policy(concurrency));
        assert_eq!((rig.drain(first_is_stuck), rig.position()), (expected, 0));
    }
    let mut rig = Rig::new(0, policy(64));
    rig.bytes = 4 * 1024 * 1024;
    assert_eq!(rig.run(), [0, 1, 2, 3]);

    let mut rig = Rig::new(0, policy(4));
    for (pause, expected) in [(Duration::ZERO, 16), (MIN, 32), (2 * MIN, 48)] {
        rig.now += pause;
        rig.drain(|_| failure(500));
        assert_eq!(rig.next, expected);
    }
}

#[test]
fn a_halt_fills_the_gaps_below_its_record_and_none_above() {
    for sent in [&[0, 2][..], &[0, 2, 4]] {
        let mut rig = Rig::new(0, policy(sent.len()));
        rig.lane = |offset| Some([0, 0, 1, 0, 2][offset as usize]);
        assert_eq!(rig.run(), sent);
        let ticket = rig.out.remove(&2).unwrap();
        rig.state.judged(ticket, refusal(), rig.now, &mut rig.rng);
        rig.state.halted(ticket, rig.now);
        rig.out.clone().into_keys().for_each(|offset| rig.answer(offset, Verdict::Accepted));
        assert_eq!(
            (rig.drain(|_| Verdict::Accepted), rig.position(), rig.step()),
            (1, 2, Step::Exit)
        );
    }
}

#[test]
fn a_pause_starts_nothing_and_a_resume_cuts_the_backoff_short() {
    let mut rig = Rig::new(0, policy(1));
    rig.drain(|_| failure(503));
    let view = rig.state.view(rig.now);
    assert_eq!((view.in_flight, view.hold_up.unwrap().retry_at), (0, Some(rig.now + MIN)));
    rig.state.resume(rig.now);
    assert_eq!((rig.run(), rig.state.view(rig.now).in_flight), (vec![0], 1));

    rig.state.pause();
    rig.answer(0, failure(503));
    rig.now += 100 * MAX;
    assert_eq!(
        (rig.run(), rig.step(), rig.state.overdue(rig.now)),
        (vec![], Step::Wait(None), None)
    );
    rig.state.resume(rig.now);
    assert_eq!(rig.run(), [0]);
}

#[test]
fn under_a_rate_limit_a_record_waits_until_the_one_before_has_begun() {
    let mut rig = Rig::new(0, Policy { paced: true, ..policy(3) });
    rig.fetch(0, 0);
    rig.next = 1;
    let Step::Start(job) = rig.step() else { panic!("nothing started") };
    assert_eq!(rig.step(), Step::Wait(None));
    assert!(rig.state.begin(job.ticket, rig.now));
    assert_eq!(rig.run(), [1, 2]);
}

fn exactly_once(concurrency: usize) -> Rig {
    Rig::new(0, Policy { exactly_once: true, ..policy(concurrency) })
}

impl Rig {
    fn confirm(&mut self) -> bool {
        let mark = self.state.due().unwrap();
        self.state.confirm(&mark, self.now)
    }

    fn next_copy(&mut self) -> Option<i64> {
        let Step::Start(job) = self.step() else { return None };
        assert!(job.refusal.is_some(), "{} was sent", job.record);
        assert_eq!(self.state.due(), None);
        self.state.set_aside(job.ticket, self.now);
        Some(job.record)
    }
}

#[test]
fn a_copy_that_commits_waits_until_the_position_at_its_record_is_confirmed() {
    let mut rig = exactly_once(1);
    assert_eq!(rig.run(), [0]);
    rig.answer(0, refusal());
    assert_eq!(rig.position(), 1, "the position at the first record was confirmed already");

    assert_eq!(rig.run(), [1]);
    rig.answer(1, refusal());
    assert_eq!((rig.step(), rig.position()), (Step::AwaitCommit(None), 1));
    let stall = rig.state.overdue(rig.now + Duration::from_secs(30)).unwrap();
    assert_eq!((stall.task, stall.at), (Task::Commit, Some(Position(1))));
    assert!(rig.confirm(), "the thread is woken");
    assert_eq!((rig.next_copy(), rig.position()), (Some(1), 2));
}

#[test]
fn copies_that_commit_go_lowest_first_and_a_stop_waits_for_those_below_an_accepted_record() {
    let mut rig = exactly_once(5);
    assert_eq!(rig.run(), [0, 1, 2, 3, 4]);
    rig.state.stop(rig.now);
    [4, 2, 1].into_iter().for_each(|offset| rig.answer(offset, refusal()));
    rig.answer(3, Verdict::Accepted);
    assert_eq!((rig.step(), rig.position()), (Step::Wait(None), 0));

    rig.answer(0, Verdict::Accepted);
    for offset in [1, 2] {
        assert_eq!(rig.step(), Step::AwaitCommit(None));
        rig.confirm();
        assert_eq!(rig.next_copy(), Some(offset));
    }
    assert_eq!((rig.step(), rig.position()), (Step::Exit, 4));
}

#[test]
fn a_record_that_is_refused_unsent_and_waits_for_a_commit_counts_as_a_stall() {
    let mut rig = exactly_once(1);
    rig.fetch(7, 0);
    let Step::Start(job) = rig.step() else { panic!("nothing started") };
    assert!(rig.state.judged(job.ticket, refusal(), rig.now, &mut rig.rng).is_none());
    assert_eq!(rig.step(), Step::AwaitCommit(None));
    let stall = rig.state.overdue(rig.now + Duration::from_secs(30));
    assert_eq!(stall.map(|stall| stall.task), Some(Task::Commit));
}

#[test]
fn reading_waits_while_many_copies_do_and_their_wait_for_a_turn_is_no_stall() {
    let mut rig = exactly_once(2);
    assert_eq!(rig.run(), [0, 1]);
    rig.answer(1, refusal());
    assert_eq!(rig.drain(|_| refusal()), 31);

    rig.now += Duration::from_secs(60);
    rig.answer(0, Verdict::Accepted);
    assert_eq!((rig.step(), rig.state.overdue(rig.now)), (Step::AwaitCommit(None), None));
    rig.confirm();
    assert_eq!(rig.next_copy(), Some(1));
    rig.confirm();
    assert_eq!(rig.run(), [2, 33]);
}

#[test]
fn a_doubted_position_is_committed_again_but_never_beside_a_transaction() {
    let mut rig = exactly_once(1);
    assert_eq!(rig.run(), [0]);
    rig.state.doubt_commit();
    rig.answer(0, refusal());
    assert_eq!(rig.step(), Step::AwaitCommit(None));
    rig.confirm();
    assert!(matches!(rig.step(), Step::Start(_)));
    rig.state.doubt_commit();
    assert_eq!(rig.state.due(), None);
}

impl<R: Clone> PartitionState<R> {
    fn pause(&mut self) {
        self.set_paused(true);
    }

    fn resume(&mut self, now: Instant) {
        self.set_paused(false);
        self.end_backoffs(now);
    }
}
