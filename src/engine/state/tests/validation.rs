//! What the state makes of a step back, and of a newer leader epoch.

use super::*;

impl Rig {
    /// Returns whether the record was taken, in which case it is accepted too.
    fn offer(&mut self, record: i64, epoch: i32) -> bool {
        let (offset, epoch) = (Offset(record), Some(epoch));
        let arrival = Arrival { offset, epoch, lane: None, bytes: 1, record };
        self.state.fetched(arrival, || None, self.now);
        let is_taken = !self.state.window.is_empty();
        if is_taken {
            let Step::Start(job) = self.step() else { panic!("nothing started") };
            self.state.judged(job.ticket, Verdict::Accepted, self.now, &mut self.rng);
        }
        is_taken
    }

    fn expect_validation(&mut self) {
        assert_eq!(self.step(), Step::Refetch(Some(Position(10))));
        assert_eq!(self.state.fetch_start(), (Some(Position(10)), Some(3)));
    }
}

/// Ten records of epoch 3 are done.
fn rig() -> Rig {
    let mut rig = Rig::new(0, policy(1));
    assert!((0..10).all(|offset| rig.offer(offset, 3)));
    rig
}

#[test]
fn a_clean_election_and_a_record_handed_over_twice_change_no_id() {
    for (offset, epoch) in [(10, 4), (9, 3)] {
        let mut rig = rig();
        assert!(!rig.offer(offset, epoch));
        rig.expect_validation();
        assert!(rig.offer(10, 4) && rig.offer(11, 4));
        assert_eq!((rig.position(), rig.state.log().latest_mark()), (12, None));
    }
}

#[test]
fn a_truncation_is_followed_back_and_its_mark_is_committed_before_the_next_fetch() {
    // What the queue gave first: a record beyond our position, or librdkafka's own seek.
    for first in [10, 5] {
        let mut rig = rig();
        assert!(!rig.offer(first, 4));
        let mut seeks = 0;
        while rig.state.log().latest_mark().is_none() {
            rig.expect_validation();
            assert!(!rig.offer(5, 4));
            seeks += 1;
        }
        assert_eq!((seeks, rig.position()), (1 + i32::from(first == 10), 5));
        assert_eq!([4, 5].map(|at| rig.state.mark_at(Offset(at)).is_some()), [false, true]);
        assert_eq!(rig.step(), Step::AwaitCommit(None));
        rig.confirm();
        assert_eq!(rig.step(), Step::Refetch(Some(Position(5))));
        assert!(rig.offer(5, 4));
    }
}

#[test]
fn a_seek_that_falls_short_once_is_no_proof() {
    let mut rig = rig();
    for _ in 0..2 {
        assert!(!rig.offer(2, 1));
        rig.expect_validation();
    }
    assert!(rig.offer(10, 3));
    assert_eq!(rig.state.log().latest_mark(), None);
}

#[test]
fn the_end_is_found_again_after_a_truncation() {
    let mut rig = Rig::new(0, Policy { exit_at_end: true, ..policy(1) });
    rig.state.found_end(Position(0), Position(20), rig.now);
    assert!((0..10).all(|offset| rig.offer(offset, 3)));
    assert!(!rig.offer(5, 4));
    rig.expect_validation();
    assert!(!rig.offer(5, 4));
    assert_eq!(rig.step(), Step::FindEnd);
}
