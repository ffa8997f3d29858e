//! The committer's thread, in the steps of `connector/committer.rs`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use duraton_kafka::rules::commits::{Cadence, Commit, Roll};
use duraton_kafka::rules::doubt::{Doubt, REST_BEFORE_SECOND};

use crate::clock::{Bell, Clock, Parked};
use crate::faults::Fault;
use crate::history::{Event, Partition};
use crate::network::{KafkaError, Mishap, Mishaps};
use crate::partition::{Handle, named};
use crate::process::Process;
use crate::settings::Settings;
use crate::world::World;

/// None lands after a later one.
const OF_A_COMMIT: Mishaps = &[
    (Fault::CommitFails, Mishap::Fails),
    (Fault::CommitSlow, Mishap::Slow),
    (Fault::CommitAnswerLost, Mishap::AnswerLost),
];

type Refusals = Result<Vec<(Partition, KafkaError)>, KafkaError>;

pub struct Committer {
    pub roll: RefCell<Roll<Handle>>,
    cadence: RefCell<Cadence>,
    doubt: RefCell<Doubt>,
    /// Rings at a wake and at a hurry.
    stirred: Rc<Bell>,
    hurried: Rc<Bell>,
    /// The generation of the commit that is on its way.
    pub under_way: Cell<Option<u32>>,
    /// A look-up that waits for its answer.
    pub waiting_out: Cell<Option<Parked>>,
}

impl Committer {
    pub fn new(settings: &Settings, clock: &Rc<Clock>) -> Self {
        Self {
            roll: RefCell::default(),
            cadence: RefCell::new(Cadence::new(settings.commit_interval, settings.backoff)),
            doubt: RefCell::default(),
            stirred: Bell::new(clock),
            hurried: Bell::new(clock),
            under_way: Cell::new(None),
            waiting_out: Cell::new(None),
        }
    }

    pub fn wake(&self) {
        self.stirred.ring();
    }

    pub fn hurry(&self) {
        self.stirred.ring();
        self.hurried.ring();
    }
}

impl World {
    pub fn run_committer(&mut self, process: Rc<Process>) {
        let (member, committer) = (process.member, &process.committer);
        let began = self.now();
        committer.roll.borrow().doubt(&committer.doubt.borrow_mut().take_due(began));
        let Some(due) = committer.roll.borrow().due() else {
            let (stirred, until) =
                (committer.stirred.clone(), committer.doubt.borrow().next_repeat());
            let process = process.clone();
            return stirred.wait(self, member, until, |world, _| {
                process.committer.hurried.clear();
                world.run_committer(process);
            });
        };
        self.send_commit(process.clone(), due, began, true);
    }

    fn send_commit(
        &mut self,
        process: Rc<Process>,
        due: Commit<Handle>,
        began: Instant,
        first: bool,
    ) {
        let (member, committer) = (process.member, &process.committer);
        let positions: Vec<_> =
            due.positions().iter().map(|(named, at)| (named.index as Partition, at.0)).collect();
        for &(partition, _) in &positions {
            self.note(Event::Acted { member, partition });
        }
        if process.membership.borrow().lost {
            return self.committed(process.clone(), due, began, Err(KafkaError::Membership));
        }
        let sender = process.credentials();
        committer.under_way.set(Some(sender.generation));
        let process = process.clone();
        let serve = move |world: &mut Self| world.commit(sender, &positions);
        self.call(member, OF_A_COMMIT, serve, move |world, reply| {
            let twice = process.committer.doubt.borrow().needs_second(world.now() - began);
            if !(first && reply.is_ok() && twice) {
                return world.committed(process, due, began, reply);
            }
            world.later(member, REST_BEFORE_SECOND, move |world| {
                let second = process.committer.roll.borrow().due();
                match second {
                    Some(due) => world.send_commit(process, due, began, false),
                    None => world.committed(process, due, began, reply),
                }
            });
        });
    }

    fn committed(
        &mut self,
        process: Rc<Process>,
        due: Commit<Handle>,
        began: Instant,
        reply: Refusals,
    ) {
        let (member, committer) = (process.member, &process.committer);
        for (named, _) in due.positions() {
            let partition = named.index as Partition;
            let for_good = match &reply {
                Ok(refused) => refused.contains(&(partition, KafkaError::Lasting)),
                Err(error) => *error == KafkaError::Lasting,
            };
            process.tenure(partition).iter().for_each(|slot| slot.refused_for_good.set(for_good));
        }
        let reply = reply.map(|refused| refused.iter().map(|(p, why)| (named(*p), *why)).collect());
        let sent = due.positions();
        let round = due.answered(reply, self.now(), |_, _| {});
        committer.doubt.borrow_mut().note(sent, &round, self.now() - began, self.now());
        committer.under_way.set(None);
        process.busy_at.set(self.now());
        if let Some(lookup) = committer.waiting_out.take() {
            self.clock.run_near(lookup, self.now());
        }
        let pause = committer.cadence.borrow_mut().pause_after(&round, &mut self.rng);
        self.later(member, pause.rest, move |world| {
            let (hurried, until) = (process.committer.hurried.clone(), world.now() + pause.linger);
            hurried.wait(world, member, Some(until), |world, _| world.run_committer(process));
        });
    }
}
