//! Virtual time, and the channel on which a model thread waits.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use crate::history::Member;
use crate::world::World;

/// Work that [`World::park`] holds. It runs at the first time that it is due, and only then.
pub type Parked = u32;

/// The longest that a thread which can run waits for a core.
pub const JITTER: Duration = Duration::from_micros(500);

pub struct Clock {
    start: Instant,
    now: Cell<Instant>,
    /// Nanoseconds above the work's number. One integer compares far faster in a debug build.
    due: RefCell<BinaryHeap<Reverse<u128>>>,
    rng: RefCell<SmallRng>,
}

impl Clock {
    pub fn new(seed: u64) -> Self {
        let (start, rng) = (Instant::now(), RefCell::new(SmallRng::seed_from_u64(seed)));
        Self { start, now: Cell::new(start), due: RefCell::default(), rng }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn elapsed(&self) -> Duration {
        self.now() - self.start
    }

    pub fn run_at(&self, work: Parked, at: Instant) {
        let nanos = (at.max(self.now()) - self.start).as_nanos();
        self.due.borrow_mut().push(Reverse(nanos << Parked::BITS | u128::from(work)));
    }

    /// A little after `at`, so that threads run in any order.
    pub fn run_near(&self, work: Parked, at: Instant) {
        let late = 1 + self.rng.borrow_mut().next_u32() % JITTER.subsec_nanos();
        self.run_at(work, at.max(self.now()) + Duration::new(0, late));
    }

    /// Moves on to the next work that is due.
    pub fn advance(&self) -> Option<Parked> {
        let Reverse(key) = self.due.borrow_mut().pop()?;
        self.now.set(self.start + Duration::from_nanos((key >> Parked::BITS) as u64));
        Some(key as Parked)
    }
}

/// A channel with room for one empty message, and one receiver.
pub struct Bell {
    clock: Rc<Clock>,
    rung: Cell<bool>,
    waiter: Cell<Option<Parked>>,
}

impl Bell {
    pub fn new(clock: &Rc<Clock>) -> Rc<Self> {
        Rc::new(Self { clock: clock.clone(), rung: Cell::new(false), waiter: Cell::new(None) })
    }

    pub fn ring(&self) {
        self.rung.set(true);
        if let Some(waiter) = self.waiter.take() {
            self.clock.run_near(waiter, self.clock.now());
        }
    }

    pub fn clear(&self) {
        self.rung.set(false);
    }

    /// `then` is told whether the bell rang.
    pub fn wait(
        self: &Rc<Self>,
        world: &mut World,
        member: Member,
        until: Option<Instant>,
        then: impl FnOnce(&mut World, bool) + 'static,
    ) {
        let bell = self.clone();
        let waiter = world.park(Some(member), move |world| {
            bell.waiter.set(None);
            then(world, bell.rung.take());
        });
        assert!(self.waiter.replace(Some(waiter)).is_none(), "two threads wait for one message");
        if self.rung.get() {
            self.ring();
        } else if let Some(until) = until {
            self.clock.run_near(waiter, until);
        }
    }
}
