//! One run: a storm of faults, then calm until all is committed, then a clean stop.
//!
//! A thread is a chain of steps, each of which parks the next. A step is atomic, and between any two
//! other threads may run and the process may crash.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::clock::{Clock, Parked};
use crate::coordinator::Message;
use crate::endpoint::Endpoint;
use crate::faults::Odds;
use crate::group::Group;
use crate::history::{Event, History, Member};
use crate::log::Log;
use crate::process::Process;
use crate::settings::{self, DEADLINE, Settings};
use crate::transactions::TransactionalId;

/// Many times what the longest sound run takes.
const MOST_STEPS: usize = 1_000_000;

struct Work {
    /// It waits while this process is frozen, and is dropped once it is gone.
    of: Option<Member>,
    run: Box<dyn FnOnce(&mut World)>,
}

pub struct World {
    pub settings: Settings,
    pub clock: Rc<Clock>,
    pub rng: SmallRng,
    pub history: History,
    parked: Vec<Option<Work>>,

    pub odds: Odds,
    pub stormy: bool,
    /// When the last fault so far will have ended.
    quiet_at: Instant,
    /// No process is started any more.
    pub closing: bool,

    pub logs: Vec<Log>,
    pub group: Group,
    pub transactional_ids: Vec<TransactionalId>,
    pub endpoint: Endpoint,
    /// By member, the dead ones too.
    pub processes: Vec<Rc<Process>>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (settings, clock) = (Settings::draw(&mut rng), Rc::new(Clock::new(rng.random())));
        Self {
            history: History::new(),
            parked: Vec::new(),
            odds: Odds::draw(&mut rng, settings.long),
            stormy: true,
            quiet_at: clock.now() + settings.storm,
            closing: false,
            logs: (0..settings.partitions).map(|_| Log::default()).collect(),
            group: Group::default(),
            transactional_ids: (0..settings.partitions).map(|_| Default::default()).collect(),
            endpoint: Endpoint::default(),
            processes: Vec::new(),
            settings,
            clock,
            rng,
        }
    }

    pub fn run(&mut self) {
        self.plan_producing();
        for _ in 0..self.settings.members {
            let delay = self.millis(0..=600);
            self.after(delay, Self::start_process);
        }
        self.after(self.settings.storm, Self::end_storm);
        while let Some(work) = self.clock.advance() {
            self.step(work);
            assert!(self.parked.len() < MOST_STEPS, "a thread spins");
        }
    }

    fn end_storm(&mut self) {
        self.stormy = false;
        self.after(self.quiet_at - self.now(), |world| {
            world.note(Event::Calm);
            world.close_by(world.now() + DEADLINE);
        });
    }

    fn close_by(&mut self, deadline: Instant) {
        if self.is_committed_to_the_end() || self.now() > deadline {
            self.closing = true;
            self.processes.iter().for_each(|process| process.send(Message::Signal));
        } else {
            self.after(Duration::from_millis(100), move |world| world.close_by(deadline));
        }
    }

    pub fn is_committed_to_the_end(&self) -> bool {
        self.logs.iter().all(|log| log.committed == Some(log.end()))
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn note(&mut self, event: Event) {
        self.history.push((self.clock.elapsed(), event));
    }

    pub fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        settings::millis(&mut self.rng, range)
    }

    /// Draws how long a fault lasts. The calm waits for its end.
    pub fn lasting(&mut self, millis: RangeInclusive<u64>) -> Duration {
        let length = self.millis(millis);
        self.quiet_at = self.quiet_at.max(self.now() + length);
        length
    }

    pub fn park(&mut self, of: Option<Member>, run: impl FnOnce(&mut Self) + 'static) -> Parked {
        self.parked.push(Some(Work { of, run: Box::new(run) }));
        (self.parked.len() - 1) as Parked
    }

    /// Something that happens outside every process.
    pub fn after(&mut self, delay: Duration, run: impl FnOnce(&mut Self) + 'static) {
        let work = self.park(None, run);
        self.clock.run_at(work, self.now() + delay);
    }

    /// A step of one of the member's threads.
    pub fn later(&mut self, of: Member, delay: Duration, run: impl FnOnce(&mut Self) + 'static) {
        let work = self.park(Some(of), run);
        self.clock.run_near(work, self.now() + delay);
    }

    pub fn soon(&mut self, of: Member, run: impl FnOnce(&mut Self) + 'static) {
        self.later(of, Duration::ZERO, run);
    }

    /// Runs parked work now, if it has not run and its process can.
    pub fn step(&mut self, parked: Parked) {
        let Some(work) = self.parked[parked as usize].take() else { return };
        let Some(member) = work.of else { return (work.run)(self) };
        let process = self.process(member);
        if !process.alive.get() {
            return;
        }
        if self.now() < process.thaws_at.get() {
            self.parked[parked as usize] = Some(work);
            return self.clock.run_near(parked, process.thaws_at.get());
        }
        (work.run)(self);
        if let Some(fault) = self.fault_of_a_step()
            && self.afflict(&process, fault)
        {
            self.fired(fault);
        }
    }
}
