//! A partition's thread, in the steps of `connector/partition.rs`, and what it shares.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use duraton_kafka::record::{self, Offset, Position};
use duraton_kafka::rules::crew::Held;
use duraton_kafka::rules::ledger::Ledger;
use duraton_kafka::rules::partition::{Arrival, Machine, Step};

use crate::attempt::Attempt;
use crate::clock::Bell;
use crate::history::{Member, Partition};
use crate::log::{Feed, Fetched, Record};
use crate::process::Process;
use crate::transactions::Producer;
use crate::world::World;

/// The most records that a partition may hold, from its lowest unsettled one on.
const WINDOW: usize = 1_000;

pub fn named(partition: Partition) -> record::Partition {
    record::Partition::new("events", partition as i32)
}

pub fn numbered(partitions: &[record::Partition]) -> Vec<Partition> {
    partitions.iter().map(|partition| partition.index as Partition).collect()
}

/// One member's one tenure of a partition.
pub struct Slot {
    id: u64,
    pub member: Member,
    pub partition: Partition,
    machine: RefCell<Machine<Record>>,
    /// `None` once the coordinator has taken it away.
    pub feed: RefCell<Option<Feed>>,
    pub woken: Rc<Bell>,
    pub jolted: Rc<Bell>,
    pub has_thread: Cell<bool>,
    pub producer: Cell<Option<Producer>>,
    barred: Cell<bool>,

    // What the history is written from. The rules can't see these, so they can't excuse themselves.
    pub requests: Cell<usize>,
    /// For answers: `shutdownTimeout` after the revoke or the stop, or the moment of the loss.
    pub deadline: Cell<Option<Instant>>,
    pub refused_for_good: Cell<bool>,
}

impl Slot {
    pub fn new(world: &World, member: Member, partition: Partition, start: Option<i64>) -> Self {
        let ledger = Ledger::new(start.map(Position), start.map(Position));
        Self {
            // Each tenure adds to the history, so no two have the same.
            id: world.history.len() as u64,
            member,
            partition,
            machine: RefCell::new(Machine::new(world.settings.policy(), ledger)),
            feed: RefCell::new(Some(Feed::from(start))),
            woken: Bell::new(&world.clock),
            jolted: Bell::new(&world.clock),
            has_thread: Cell::new(true),
            producer: Cell::new(None),
            barred: Cell::new(false),
            requests: Cell::new(0),
            deadline: Cell::new(None),
            refused_for_good: Cell::new(false),
        }
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Machine<Record>) -> T) -> T {
        change(&mut self.machine.borrow_mut())
    }

    pub fn interrupt(&self) {
        self.woken.ring();
        self.jolted.ring();
    }

    pub fn give_notice(&self, deadline: Instant) {
        self.deadline.update(|set| Some(set.map_or(deadline, |set| set.min(deadline))));
    }
}

/// A slot, as the rules hold it.
#[derive(Clone)]
pub struct Handle(pub Rc<Slot>);

impl Held for Handle {
    type Record = Record;

    fn with<T>(&self, change: impl FnOnce(&mut Machine<Record>) -> T) -> T {
        self.0.with(change)
    }

    fn wake(&self) {
        self.0.woken.ring();
    }

    fn interrupt(&self) {
        self.0.interrupt();
    }

    fn fence(&self) {
        self.with(Machine::fence);
        self.interrupt();
    }

    fn is_barred(&self) -> bool {
        self.0.barred.get()
    }

    fn set_barred(&self, barred: bool) {
        self.0.barred.set(barred);
    }
}

impl Process {
    fn claim(&self, slot: &Slot, using: usize, wants_more: bool) -> bool {
        let Some(seats) = &self.seats else { return false };
        let (seats, waiting) = &mut *seats.borrow_mut();
        let granted = seats.claim(slot.id, using, wants_more);
        if wants_more && !granted {
            waiting.insert(slot.id, slot.woken.clone());
        } else {
            waiting.remove(&slot.id);
        }
        if let Some(next) = seats.next_in_line().and_then(|next| waiting.get(&next)) {
            next.ring();
        }
        granted
    }
}

impl World {
    pub fn go_on(&mut self, slot: Rc<Slot>) {
        self.soon(slot.member, |world| world.work(slot));
    }

    fn work(&mut self, slot: Rc<Slot>) {
        let (process, now) = (self.process(slot.member), self.now());
        let claim = |using, wants_more| process.claim(&slot, using, wants_more);
        match slot.with(|machine| machine.step(now, claim)) {
            Step::FindEnd => unreachable!("no run exits at the end"),
            Step::Log(_) => unreachable!("no run holds its refusals"),
            Step::Fetch(until) => self.fetch(slot, until),
            Step::Refetch(from) => {
                let from = from.map(|position| position.0);
                slot.feed.borrow_mut().iter_mut().for_each(|feed| *feed = Feed::from(from));
                self.go_on(slot);
            }
            Step::Start(job) => {
                if self.settings.concurrency > 1 {
                    self.go_on(slot.clone());
                }
                self.soon(slot.member, |world| Attempt::run(world, slot, job));
            }
            Step::AwaitCommit(until) => {
                process.committer.hurry();
                self.wait(slot, until);
            }
            Step::Wait(until) => self.wait(slot, until),
            Step::Exit => {
                claim(0, false);
                process.committer.hurry();
                slot.has_thread.set(false);
            }
        }
    }

    /// Nothing but its bell or its time ends it, so a wake that the rules miss is a stall.
    fn wait(&mut self, slot: Rc<Slot>, until: Option<Instant>) {
        slot.woken.clone().wait(self, slot.member, until, |world, _| world.work(slot));
    }

    fn fetch(&mut self, slot: Rc<Slot>, until: Option<Instant>) {
        let polled =
            slot.feed.borrow_mut().as_mut().and_then(|feed| feed.poll(self, slot.partition));
        let Some(fetched) = polled else { return self.wait(slot, until) };
        let (now, oldest) = (self.now(), || Some(Position(0)));
        slot.with(|machine| match fetched {
            Fetched::Failed(error) => machine.fetch_failed(error.into(), now, &mut self.rng),
            Fetched::CaughtUp(end) => machine.caught_up(Position(end), oldest, now),
            Fetched::Record(record) => {
                let lane = record.key.filter(|_| self.settings.concurrency > 1);
                let offset = Offset(record.place.offset);
                machine.fetched(
                    Arrival { offset, epoch: None, lane, bytes: 100, record },
                    oldest,
                    now,
                );
                let log = &self.logs[slot.partition as usize];
                let held = machine.position().and_then(|lowest| log.span(lowest.0, record));
                assert!(held <= Some(WINDOW), "the window holds {held:?} records");
            }
        });
        self.process(slot.member).committer.wake();
        self.go_on(slot);
    }
}
