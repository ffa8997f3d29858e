//! When a partition fetches, gives its backlog back, waits for a commit and is finished.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_backlog_is_given_back_once_sooner_after_a_failure_and_is_then_fetched_again() {
    for (fails, patience) in [(false, 5 * SECOND), (true, SECOND)] {
        let mut rig = Rig::new(0, policy(1));
        rig.run();
        if fails {
            rig.answer(0, failure(500));
        }
        let shed = [patience - MIN, patience, patience].map(|t| rig.state.take_shed(rig.now + t));
        assert_eq!(shed, [false, true, false]);

        rig.now += patience;
        rig.run();
        rig.answer(0, Verdict::Accepted);
        assert_eq!(rig.step(), Step::Refetch(Some(Position(1))));
        assert!(!rig.state.take_shed(rig.now + 60 * SECOND));
    }
}

#[test]
fn a_partition_is_finished_once_all_below_its_end_is_settled_and_confirmed() {
    let mut rig = Rig::new(0, Policy { exit_at_end: true, ..policy(4) });
    assert_eq!(rig.step(), Step::FindEnd);
    rig.state.found_end(Position(0), Position(2), rig.now);
    assert_eq!((rig.run(), rig.is_finished()), (vec![0, 1], false));
    [0, 1].into_iter().for_each(|offset| rig.answer(offset, Verdict::Accepted));
    assert_eq!((rig.step(), rig.is_finished()), (Step::Exit, false));
    rig.confirm();
    assert_eq!((rig.is_finished(), rig.state.is_over()), (true, false));
    rig.state.fence();
    assert_eq!((rig.is_finished(), rig.state.is_over()), (false, true));
}

#[test]
fn failed_fetches_are_told_of_once_and_so_is_their_end() {
    let mut rig = Rig::new(0, policy(1));
    let fail = |rig: &mut Rig| {
        rig.state.fetch_failed(Failure::default(), rig.now, &mut rig.rng);
        let [Note::Failed { attempt, told, .. }] = rig.state.take_notes()[..] else { panic!() };
        (attempt, told, rig.state.is_unreached())
    };
    assert!(!rig.state.is_unreached());
    assert_eq!([fail(&mut rig), fail(&mut rig)], [(1, true, true), (2, false, true)]);
    assert!(matches!(rig.step(), Step::Wait(Some(_))));
    rig.state.resume(rig.now);
    assert_eq!(rig.step(), Step::Refetch(Some(Position(0))));

    rig.state.caught_up(Position(0), || None, rig.now);
    assert!(matches!(rig.state.take_notes()[..], [Note::Recovered { failures: 2, .. }]));
    assert_eq!(fail(&mut rig), (1, true, false));
}

#[test]
fn a_wait_for_a_commit_is_a_stall_until_enough_is_confirmed() {
    let mut rig = Rig::new(0, Policy { commit_records: Some(2), ..policy(1) });
    rig.state.caught_up(Position(3), || None, rig.now);
    let (before_any_record, after) = (rig.state.due().unwrap(), 30 * SECOND);
    rig.next = 3;
    assert_eq!((rig.drain(|_| Verdict::Accepted), rig.step()), (2, Step::AwaitCommit(None)));
    rig.now += after;
    assert_eq!(rig.state.overdue(rig.now).unwrap().task, Task::Commit);

    rig.state.confirm(&before_any_record, rig.now);
    assert_eq!((rig.state.take_notes(), rig.step()), (vec![], Step::AwaitCommit(None)));
    assert!(rig.confirm(), "the thread is woken");
    let recovered = Note::Recovered { at: Some(Position(5)), failures: 0, after };
    assert_eq!((rig.state.take_notes(), rig.run()), (vec![recovered], vec![5]));
}

#[test]
fn a_settled_record_gives_its_bytes_back_to_the_window() {
    let mut rig = Rig::new(0, policy(64));
    rig.bytes = 8 * 1024 * 1024;
    assert_eq!(rig.run(), [0, 1]);
    rig.answer(1, Verdict::Accepted);
    assert_eq!(rig.run(), [2]);
}

#[test]
fn a_paused_partition_reads_one_record_and_no_more() {
    let mut rig = Rig::new(0, policy(4));
    rig.state.pause();
    assert_eq!((rig.run(), rig.next), (vec![], 1));
}
