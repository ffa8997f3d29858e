use rand::SeedableRng;
use rand::rngs::StdRng;

use super::*;

const MIN: Duration = Duration::from_millis(100);
const MAX: Duration = Duration::from_secs(2);

fn policy(poison: PoisonRule) -> Policy {
    Policy {
        backoff: Backoff::new(MIN, MAX).unwrap(),
        stall_warning: Duration::from_secs(30),
        commit_records: Some(1_000),
        poison,
        exit_at_end: false,
    }
}

fn at(position: i64, policy: Policy) -> Machine {
    Machine::new(policy, Ledger::new(Some(Position(position)), Some(Position(position))))
}

fn refusal() -> Verdict {
    Verdict::Poison(Refusal { status: Some(400), reason: "no".into() })
}

/// A log with gaps, a queue that skips what it can't read as librdkafka does, and an endpoint, a
/// poison topic and a committer that all fail at random.
fn run(seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let log: Vec<i64> = (0..60).filter(|_| rng.random_bool(0.7)).collect();
    let end = Position(62);
    let most = rng.random_range(1..10);
    let poison = [PoisonRule::Log, PoisonRule::Copy, PoisonRule::Halt][rng.random_range(0..3)];
    let policy = Policy { commit_records: Some(most), exit_at_end: true, ..policy(poison) };
    let stop_at = rng.random_range(0..600);
    let mut machine = at(0, policy);
    let (mut now, mut not_before) = (Instant::now(), None);
    let (mut queue, mut hand, mut refused) = (Some(0), 0, None);
    let (mut settled, mut committed, mut halted) = (Vec::new(), 0, false);

    for turn in 0.. {
        assert!(turn < 5_000, "seed {seed} does not end");
        if turn == stop_at {
            machine.stop();
        }
        if rng.random_bool(0.5) && machine.take_shed(now) {
            queue = None;
        }
        let step = machine.step(now);
        let fails = rng.random_bool(0.3);
        if matches!(step, Step::Send | Step::Copy(_) | Step::Fetch | Step::FindEnd) {
            assert!(turn < stop_at, "seed {seed}: {step:?} after the stop");
            assert!(not_before.is_none_or(|at| now >= at), "seed {seed}: retried too soon");
            not_before = fails.then_some(now + MIN);
        }
        match step {
            Step::Fetch if fails => {
                queue = queue.map(|next| next + 1);
                machine.failed(Failure::default(), now, rng);
            }
            Step::FindEnd | Step::Copy(_) if fails => machine.failed(Failure::default(), now, rng),
            Step::FindEnd => machine.found_end(Position(0), end, now),
            Step::Fetch => match log.get(queue.expect("fetched while shed")) {
                Some(&offset) => {
                    (hand, queue) = (offset, queue.map(|next| next + 1));
                    assert!(machine.fetched(Offset(offset), || Some(Position(0)), now));
                }
                None => machine.caught_up(end, || Some(Position(0)), now),
            },
            Step::Refetch(from) => queue = Some(log.partition_point(|o| *o < from.unwrap().0)),
            Step::Send => {
                assert_eq!(Some(&hand), log.get(settled.len()), "seed {seed}: out of order");
                assert_ne!(refused, Some(hand), "seed {seed}: sent again after its refusal");
                let repeats = settled.iter().filter(|offset| **offset >= committed).count() + 1;
                assert!(repeats as u64 <= most, "seed {seed}: a crash would repeat {repeats}");
                if fails {
                    machine.judged(Verdict::Retry(Failure::default()), now, rng);
                } else if rng.random_bool(0.05) {
                    refused = Some(hand);
                    machine.judged(refusal(), now, rng);
                } else {
                    settled.push(hand);
                    machine.judged(Verdict::Accepted, now, rng);
                }
            }
            Step::Log(_) | Step::Copy(_) => {
                settled.push(hand);
                machine.set_aside(now);
            }
            Step::Halt(_) => {
                halted = true;
                machine.fence();
            }
            Step::Wait(until) => {
                assert!(until > now && until <= now + MAX, "seed {seed}: a wait out of bounds");
                now = until;
            }
            Step::AwaitCommit => assert!(machine.unconfirmed().is_some()),
            Step::Exit => break,
        }
        if let Some(mark) = machine.unconfirmed() {
            let unsettled = log.get(settled.len()).map_or(end.0, |offset| *offset);
            assert!(mark.position.0 <= unsettled, "seed {seed}: {mark:?} passes {unsettled}");
            if rng.random_bool(0.2) {
                committed = mark.position.0;
                machine.confirm(mark, now);
            }
        }
    }
    let position = machine.position().unwrap().0;
    assert!(settled.iter().all(|offset| *offset < position), "seed {seed}: would repeat");
    if !halted && !machine.stopping {
        assert_eq!((&settled, position), (&log, end.0), "seed {seed}");
    }
}

#[test]
fn no_run_commits_past_an_unsettled_record_or_breaks_order() {
    (0..1_000).for_each(run);
}

#[test]
fn a_gap_is_a_loss_only_below_the_start_of_the_log() {
    let (p, removed) =
        (Position, |from, to| Jump::Removed { from: Position(from), to: Position(to) });
    for (arrives, oldest, expected) in [
        (2, 0, None),
        (2, 9, None),
        (5, 2, None),
        (5, 5, Some(removed(2, 5))),
        (7, 5, Some(removed(2, 5))),
        (5, 9, Some(removed(2, 5))),
    ] {
        let mut machine = at(2, policy(PoisonRule::Log));
        machine.fetched(Offset(arrives), || Some(p(oldest)), Instant::now());
        assert_eq!(machine.take_notes().pop(), expected.map(Note::Jumped), "{arrives}, {oldest}");
        assert_eq!(machine.position(), Some(p(arrives)));
    }
}

#[test]
fn a_step_back_is_believed_only_when_a_second_fetch_shows_it() {
    let back = Note::Jumped(Jump::Back { from: Position(2), to: Position(0) });
    for (second, expected) in [(2, None), (0, Some(back))] {
        let (now, mut machine) = (Instant::now(), at(2, policy(PoisonRule::Log)));
        assert!(!machine.fetched(Offset(0), || None, now));
        assert_eq!(machine.step(now), Step::Refetch(Some(Position(2))));
        assert!(machine.fetched(Offset(second), || None, now));
        assert_eq!(machine.take_notes().pop(), expected);
    }
}

#[test]
fn a_stall_is_warned_of_on_time_then_once_a_minute_and_its_recovery_once() {
    let start = Instant::now();
    let after = |seconds| start + Duration::from_secs(seconds);
    let mut machine = at(0, policy(PoisonRule::Log));
    machine.fetched(Offset(0), || None, start);
    let warned: Vec<u64> = (0..160).filter(|s| machine.overdue(after(*s)).is_some()).collect();
    assert_eq!(warned, [30, 90, 150]);

    machine.judged(Verdict::Accepted, after(160), &mut StdRng::seed_from_u64(0));
    let lasted = Duration::from_secs(160);
    let recovered = Note::Recovered { at: Some(Position(0)), failures: 0, after: lasted };
    assert_eq!(machine.take_notes(), [recovered]);
    assert_eq!(machine.overdue(after(1_000)), None);
}

#[test]
fn a_run_of_poison_is_reported_once_with_its_first_offset() {
    let (now, rng) = (Instant::now(), &mut StdRng::seed_from_u64(0));
    let mut machine = at(0, policy(PoisonRule::Log));
    for offset in 0..350 {
        machine.fetched(Offset(offset), || None, now);
        machine.judged(if offset == 99 { Verdict::Accepted } else { refusal() }, now, rng);
        machine.set_aside(now);
    }
    assert_eq!(machine.take_notes(), [Note::SuspectRun { first: Offset(100) }]);
}

#[test]
fn an_answer_settles_its_record_after_a_stop_but_not_after_a_fence() {
    for (end, expected) in [(Machine::stop as fn(&mut Machine), 1), (Machine::fence, 0)] {
        let now = Instant::now();
        let mut machine = at(0, policy(PoisonRule::Log));
        machine.fetched(Offset(0), || None, now);
        end(&mut machine);
        machine.judged(Verdict::Accepted, now, &mut StdRng::seed_from_u64(0));
        assert_eq!((machine.position(), machine.step(now)), (Some(Position(expected)), Step::Exit));
    }
}

#[test]
fn a_start_beyond_the_end_is_not_the_end() {
    let now = Instant::now();
    let mut machine = at(5, Policy { exit_at_end: true, ..policy(PoisonRule::Log) });
    machine.found_end(Position(0), Position(3), now);
    assert_eq!((machine.is_finished(), machine.step(now)), (false, Step::Fetch));
}
