//! The coordinator's and the committer's decisions, one case at a time. The simulation tries them in combination.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::*;
use crate::record::Position;
use crate::rules::backoff::Backoff;
use crate::rules::commits::{CommitError, Roll, Round};
use crate::rules::crew::Held;
use crate::rules::ending::Exit;
use crate::rules::ledger::Ledger;
use crate::rules::partition::{Machine, Policy};

const TIMEOUT: Duration = Duration::from_secs(5);
const CLEAN: Ending = Ending::Exit(Exit::Clean);

#[derive(Clone)]
struct Slot(Rc<(RefCell<Machine<()>>, Cell<bool>)>);

impl Held for Slot {
    type Record = ();

    fn with<T>(&self, change: impl FnOnce(&mut Machine<()>) -> T) -> T {
        change(&mut self.0.0.borrow_mut())
    }

    fn wake(&self) {}

    fn interrupt(&self) {}

    fn fence(&self) {
        self.with(Machine::fence);
    }

    fn is_barred(&self) -> bool {
        self.0.1.get()
    }

    fn set_barred(&self, barred: bool) {
        self.0.1.set(barred);
    }
}

/// Writes down what is asked of it.
#[derive(Default)]
struct Recorder {
    slots: BTreeMap<Partition, Slot>,
    has_threads: bool,
    is_committing: bool,
    calls: Vec<&'static str>,
}

impl Crew for Recorder {
    type Slot = Slot;

    fn partitions(&self) -> Vec<Partition> {
        self.slots.keys().cloned().collect()
    }

    fn slot(&self, partition: &Partition) -> Option<&Slot> {
        self.slots.get(partition)
    }

    fn has_thread(&self, _: &Partition) -> bool {
        self.has_threads
    }

    fn remove(&mut self, partition: &Partition) -> Option<Slot> {
        self.slots.remove(partition)
    }

    fn hurry_commit(&mut self) {
        self.calls.push("hurry");
    }

    fn commit_no_more(&mut self, _: &Partition) {
        self.calls.push("commit no more");
    }

    fn is_committing(&self) -> bool {
        self.is_committing
    }
}

impl Host for Recorder {
    type Lookup = ();

    fn look_up(&mut self, _: &[Partition]) -> Result<(), String> {
        self.calls.push("look up");
        Ok(())
    }

    fn assign_idle(&mut self, _: Vec<Partition>) {
        self.calls.push("assign idle");
    }

    fn unassign(&mut self, _: &[Partition]) -> Result<(), String> {
        self.calls.push("unassign");
        Ok(())
    }

    fn leave(&mut self, _: Instant) {
        self.calls.push("leave");
    }

    fn tell(&mut self, notice: Notice) {
        match notice {
            Notice::Unconfirmed([_, ..]) => self.calls.push("warn of repeats"),
            Notice::LookupOverdue => self.calls.push("warn of the look-up"),
            Notice::Overtaken => self.calls.push("warn of the group"),
            _ => {}
        }
    }
}

struct Rig {
    course: Course<()>,
    host: Recorder,
    now: Instant,
}

fn orders() -> Partition {
    Partition::new("orders", 0)
}

impl Rig {
    fn new() -> Self {
        Self { course: Course::new(TIMEOUT), host: Recorder::default(), now: Instant::now() }
    }

    /// With a partition whose thread runs, and whose position is unconfirmed.
    fn holding() -> (Self, Slot) {
        let policy = Policy {
            backoff: Backoff::new(TIMEOUT, TIMEOUT).unwrap(),
            stall_warning: TIMEOUT,
            commit_records: Some(1),
            concurrency: 1,
            paced: false,
            halt_at_refusal: None,
            exit_at_end: false,
            exactly_once: false,
        };
        let machine = Machine::new(policy, Ledger::new(Some(Position(1)), None));
        let (mut rig, slot) = (Self::new(), Slot(Rc::new((machine.into(), false.into()))));
        rig.host.slots.insert(orders(), slot.clone());
        rig.host.has_threads = true;
        (rig, slot)
    }

    /// Takes one turn, and returns what the host was asked to do since the last.
    fn turn(&mut self, changes: &[Change]) -> Vec<&'static str> {
        let news = changes.iter().map(|change| News::Rebalance(*change, vec![orders()]));
        self.course.serve(&mut self.host, news, self.now).unwrap();
        std::mem::take(&mut self.host.calls)
    }

    fn end(&mut self) {
        self.course.end(&mut self.host, CLEAN, self.now);
    }

    fn close(&mut self) -> Option<Ending> {
        self.course.close(&mut self.host, self.now)
    }
}

#[test]
fn it_is_steady_only_between_rebalances_and_before_its_end() {
    let mut rig = Rig::new();
    let state = |rig: &Rig| (rig.course.is_steady(), rig.course.changes(), rig.course.tick());
    assert_eq!(state(&rig), (false, 0, TICK));
    assert_eq!(rig.turn(&[Change::Assigned]), ["look up"]);
    assert_eq!(state(&rig), (false, 1, TICK));
    assert!(rig.course.found());
    assert_eq!(state(&rig), (true, 1, TICK));
    rig.course.assigned_by_hand();
    rig.end();
    assert_eq!(state(&rig), (false, 2, BUSY_TICK));
}

#[test]
fn a_revoke_waits_for_the_thread_and_then_for_the_commit_and_later_news_waits_for_it() {
    let (mut rig, slot) = Rig::holding();
    assert!(rig.turn(&[Change::Revoked, Change::Assigned]).iter().all(|call| *call == "hurry"));
    assert_eq!((slot.with(|machine| machine.is_over()), rig.course.tick()), (false, BUSY_TICK));
    rig.host.has_threads = false;
    assert_eq!(rig.turn(&[]), ["hurry"]);
    slot.with(|machine| machine.confirm(&machine.due().unwrap(), rig.now));
    assert_eq!(rig.turn(&[]), ["commit no more", "unassign", "look up"]);
}

#[test]
fn a_revoke_waits_neither_for_a_fenced_thread_nor_for_a_commit_that_is_barred() {
    let (mut rig, slot) = Rig::holding();
    slot.set_barred(true);
    assert!(rig.turn(&[Change::Revoked]).is_empty());
    slot.fence();
    assert_eq!(rig.turn(&[]), ["commit no more", "unassign", "warn of repeats"]);
}

#[test]
fn a_loss_fences_at_once_and_commits_nothing() {
    let (mut rig, slot) = Rig::holding();
    assert_eq!(rig.turn(&[Change::Lost]), ["commit no more", "unassign"]);
    assert!(slot.with(|machine| machine.is_over()));
}

#[test]
fn a_revoke_that_the_group_did_not_wait_for_ends_at_once_and_so_does_the_client() {
    let (mut rig, slot) = Rig::holding();
    slot.with(|machine| machine.confirm(&machine.due().unwrap(), rig.now));
    assert!(rig.turn(&[Change::Revoked]).is_empty());
    rig.course.serve(&mut rig.host, [News::Overtaken], rig.now).unwrap();
    let calls = ["commit no more", "warn of the group", "warn of repeats", "unassign"];
    assert_eq!((rig.turn(&[]), rig.close()), (calls.into(), Some(Ending::Renew)));
}

#[test]
fn a_stray_record_is_fatal_unless_a_stop_has_begun() {
    for ending in [false, true] {
        let (mut rig, slot) = Rig::holding();
        if ending {
            rig.end();
        }
        let fatal = rig.course.serve(&mut rig.host, [News::Stray], rig.now).is_err();
        assert_eq!((fatal, slot.with(|machine| machine.is_over())), (!ending, !ending));
    }
}

#[test]
fn a_look_up_that_outlasts_its_patience_renews_the_client() {
    let mut rig = Rig::new();
    rig.turn(&[Change::Assigned]);
    rig.now += LOOKUP_PATIENCE - TICK;
    assert_eq!((rig.turn(&[]), rig.close()), (vec![], None));
    rig.now += TICK;
    assert_eq!(rig.turn(&[]), ["warn of the look-up", "assign idle"]);
    assert_eq!(rig.close(), Some(Ending::Renew));
}

#[test]
fn during_a_stop_an_assignment_starts_nothing_and_is_answered_between_commits_or_at_the_close() {
    let assigned_while_committing = || {
        let mut rig = Rig::new();
        rig.host.is_committing = true;
        rig.end();
        assert!(rig.turn(&[Change::Assigned]).is_empty() && !rig.course.found());
        rig
    };
    let mut rig = assigned_while_committing();
    rig.host.is_committing = false;
    assert_eq!(rig.turn(&[]), ["assign idle"]);

    let mut rig = assigned_while_committing();
    assert_eq!((rig.close(), rig.turn(&[])), (Some(CLEAN), vec!["assign idle", "leave"]));
}

#[test]
fn a_stop_is_over_at_its_deadline_whatever_hangs() {
    let (mut rig, _) = Rig::holding();
    assert!(!rig.course.wind_up(&mut rig.host, rig.now + 2 * TIMEOUT));
    rig.end();
    let over = [1, 2].map(|times| rig.course.wind_up(&mut rig.host, rig.now + times * TIMEOUT));
    assert_eq!(over, [false, true]);
    rig.host.calls.clear();
    rig.close();
    assert_eq!(rig.host.calls, ["commit no more", "warn of repeats", "leave"]);
}

#[derive(Clone, Copy)]
enum Refused {
    InRebalance,
    ForNow,
    ForGood,
}

impl CommitError for Refused {
    fn is_membership(&self) -> bool {
        matches!(self, Self::InRebalance)
    }

    fn is_lasting(&self) -> bool {
        matches!(self, Self::ForGood)
    }
}

#[test]
fn a_refused_commit_confirms_nothing_and_a_lasting_refusal_bars_its_partition() {
    let (rig, slot) = Rig::holding();
    let mut roll = Roll::default();
    roll.follow([(orders(), slot.clone())]);
    let commit = |reply| roll.due().unwrap().answered(reply, rig.now, |_, _| {});
    assert!(matches!(commit(Err(Refused::InRebalance)), Round::MetRebalance(_)));
    assert!(matches!(commit(Err(Refused::ForNow)), Round::Failed(_)) && !slot.is_barred());
    let partly = commit(Ok([(orders(), Refused::ForGood)].into()));
    assert!(matches!(partly, Round::Partly(_)) && slot.is_barred());
    assert!(matches!(commit(Ok([].into())), Round::Confirmed) && !slot.is_barred());
    assert!(roll.due().is_none());
    roll.doubt(&[orders()]);
    assert!(roll.due().is_some());
}
