//! One life of a connector: how it starts, what can befall it, and how it ends.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use duraton_kafka::record::{self, Selector};
use duraton_kafka::rules::course::{Course, News};
use duraton_kafka::rules::ending::{Ending, Exit};
use duraton_kafka::rules::pauses::Pauses;
use duraton_kafka::rules::release::EXIT_GRACE;
use duraton_kafka::rules::sharing::{Pace, Seats};
use rand::Rng;

use crate::clock::{Bell, JITTER};
use crate::committer::Committer;
use crate::coordinator::{Lookup, Message};
use crate::faults::Fault;
use crate::group::Credentials;
use crate::history::{Event, Member, Partition, Place};
use crate::membership::Membership;
use crate::partition::{Handle, Slot, named};
use crate::world::World;

/// Longer than the committer's rest and a few turns of the coordinator.
const DAWDLING: Duration = Duration::from_millis(150);

/// The bells of the partitions that were refused a seat.
type Waiting = BTreeMap<u64, Rc<Bell>>;

pub struct Process {
    pub member: Member,
    pub alive: Cell<bool>,
    pub thaws_at: Cell<Instant>,
    pub membership: RefCell<Membership>,
    pub committer: Committer,
    pub seats: Option<RefCell<(Seats, Waiting)>>,
    pub pace: Option<RefCell<Pace>>,
    pauses: RefCell<Pauses>,

    pub course: RefCell<Course<Lookup>>,
    pub inbox: RefCell<VecDeque<Message>>,
    /// The coordinator's.
    pub woken: Rc<Bell>,
    /// What the rules hold.
    pub crew: RefCell<BTreeMap<record::Partition, Handle>>,
    /// What the group has given it, and it has neither given back nor learned to be lost.
    pub tenures: RefCell<BTreeMap<Partition, Rc<Slot>>>,
    pub stopping: Cell<bool>,
    pub attempts: Cell<usize>,
    /// When a release last began, or an attempt or a commit last ended.
    pub busy_at: Cell<Instant>,
    pub halted_at: RefCell<Vec<Place>>,
}

impl Process {
    pub fn send(&self, message: Message) {
        self.inbox.borrow_mut().push_back(message);
        self.woken.ring();
    }

    pub fn tenure(&self, partition: Partition) -> Option<Rc<Slot>> {
        self.tenures.borrow().get(&partition).cloned()
    }

    pub fn credentials(&self) -> Credentials {
        self.membership.borrow().credentials(self.member)
    }

    pub fn is_paused(&self, partition: Partition) -> bool {
        self.pauses.borrow().holds(&named(partition))
    }

    /// Whether a release goes on with nothing to wait for.
    pub fn dawdles(&self, now: Instant) -> bool {
        self.attempts.get() == 0
            && self.committer.under_way.get().is_none()
            && self.tenures.borrow().values().any(|slot| slot.deadline.get().is_some())
            && now > self.busy_at.get().max(self.thaws_at.get()) + DAWDLING
    }

    fn pause(&self, selector: &Selector, paused: bool, now: Instant) {
        self.pauses.borrow_mut().set(selector, paused);
        for (_, Handle(slot)) in self.crew.borrow().iter().filter(|held| selector.matches(held.0)) {
            slot.with(|machine| if paused { machine.pause() } else { machine.resume(now) });
            slot.interrupt();
        }
    }

    fn tell(&self, news: News) {
        self.membership.borrow_mut().news.push(news);
        self.woken.ring();
    }
}

impl World {
    pub fn process(&self, member: Member) -> Rc<Process> {
        self.processes[member as usize].clone()
    }

    pub fn start_process(&mut self) {
        if self.closing {
            return;
        }
        let Self { settings, clock, .. } = &*self;
        let process = Rc::new(Process {
            member: self.processes.len() as Member,
            alive: Cell::new(true),
            thaws_at: Cell::new(clock.now()),
            membership: RefCell::default(),
            committer: Committer::new(settings, clock),
            seats: (settings.concurrency > 1)
                .then(|| RefCell::new((Seats::new(settings.max_in_flight), Waiting::new()))),
            pace: settings.request_gap.map(|gap| RefCell::new(Pace::new(gap, clock.now()))),
            pauses: RefCell::default(),
            course: RefCell::new(Course::new(settings.shutdown_timeout)),
            inbox: RefCell::default(),
            woken: Bell::new(clock),
            crew: RefCell::default(),
            tenures: RefCell::default(),
            stopping: Cell::new(false),
            attempts: Cell::new(0),
            busy_at: Cell::new(clock.now()),
            halted_at: RefCell::default(),
        });
        self.processes.push(process.clone());
        self.keep_membership(&process);
        self.run_committer(process.clone());
        self.turn(process);
    }

    /// Returns whether the fault took effect.
    pub fn afflict(&mut self, process: &Rc<Process>, fault: Fault) -> bool {
        match fault {
            _ if !process.alive.get() => return false,
            Fault::Crash => self.kill(process),
            Fault::Signal => process.send(Message::Signal),
            Fault::Renewal => process.send(Message::NewCredentials),
            Fault::Freeze => return self.freeze(process),
            Fault::Eviction => return self.evict(process.credentials().id),
            Fault::Reshuffle => self.reshuffle(),
            Fault::Pause => self.pause(process.clone()),
            Fault::FatalError => process.tell(News::Fatal("fenced".into())),
            Fault::StrayRecord => process.tell(News::Stray),
            _ => unreachable!("{fault:?} does not strike at a step"),
        }
        true
    }

    fn kill(&mut self, process: &Process) {
        self.note(Event::CutOff { member: process.member, partition: None });
        process.alive.set(false);
        let id = process.credentials().id;
        self.after(self.settings.session, move |world| world.leave(id));
        self.restart();
    }

    fn restart(&mut self) {
        let delay = self.millis(0..=1_000);
        self.after(delay, Self::start_process);
    }

    fn freeze(&mut self, process: &Process) -> bool {
        // What piled up in the last freeze comes first, or an answer written down as heard is not.
        if self.now() <= process.thaws_at.get() + JITTER {
            return false;
        }
        let (length, id) = (self.lasting(20..=2_500), process.credentials().id);
        process.thaws_at.set(self.now() + length);
        if length > self.settings.session {
            self.after(self.settings.session, move |world| {
                if world.evict(id) {
                    world.fired(Fault::FrozenPastSession);
                }
            });
        }
        true
    }

    fn pause(&mut self, process: Rc<Process>) {
        let one = self.rng.random_range(0..self.settings.partitions) as i32;
        let selector =
            Selector { topic: None, partition: self.rng.random_bool(0.5).then_some(one) };
        process.pause(&selector, true, self.now());
        let length = self.lasting(10..=1_500);
        self.later(process.member, length, move |world| {
            process.pause(&selector, false, world.now());
        });
    }

    /// Only a freeze may make a stop overrun.
    pub fn start_watchdog(&mut self, process: Rc<Process>) {
        let began = self.now();
        self.later(process.member, self.settings.shutdown_timeout + EXIT_GRACE, move |world| {
            assert!(process.thaws_at.get() > began, "a stop overran");
            world.fired(Fault::Watchdog);
            world.kill(&process);
        });
    }

    /// The coordinator has closed its client. The next client is a new member, as a new process is.
    pub fn exit(&mut self, process: &Process, ending: Ending) {
        process.alive.set(false);
        let halted_at = process.halted_at.take();
        match ending {
            Ending::Exit(Exit::Fatal) => {}
            Ending::Exit(Exit::Halted) => self.endpoint.mended.extend(halted_at),
            _ => assert!(halted_at.is_empty(), "a halt ended in {ending:?}"),
        }
        if ending == Ending::Renew {
            self.after(Duration::ZERO, Self::start_process);
        } else {
            self.restart();
        }
    }
}
