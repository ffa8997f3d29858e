//! The coordinator's loop, in the steps of `connector/coordinator`. All that it decides, the
//! production [`Course`](duraton_kafka::rules::course::Course) decides.

use std::rc::{Rc, Weak};
use std::time::Duration;

use duraton_kafka::rules::ending::{Ending, Exit};
use rand::Rng;

use crate::faults::Fault;
use crate::hands::Hands;
use crate::history::{Member, Partition};
use crate::log::Feed;
use crate::network::{Mishap, Mishaps};
use crate::partition::Handle;
use crate::process::Process;
use crate::world::World;

const OF_A_LOOKUP: Mishaps = &[
    (Fault::LookupFails, Mishap::Fails),
    (Fault::LookupSlow, Mishap::Slow),
    (Fault::LookupHangs, Mishap::Hangs),
];

/// A look-up is tried again for as long as this is kept.
pub type Lookup = Rc<()>;

pub enum Message {
    Signal,
    Halted,
    NewCredentials,
    Found(Vec<(Partition, Option<i64>)>),
}

impl World {
    pub fn turn(&mut self, process: Rc<Process>) {
        let (mut course, now) = (process.course.borrow_mut(), self.now());
        let mut crew = process.crew.borrow_mut();
        let hands = &mut Hands { world: self, process: &process, crew: &mut crew, closing: false };
        let message = process.inbox.borrow_mut().pop_front();
        match message {
            Some(Message::Signal) => course.end(hands, Ending::Exit(Exit::Clean), now),
            Some(Message::Halted) => course.end(hands, Ending::Exit(Exit::Halted), now),
            Some(Message::NewCredentials) => course.end(hands, Ending::Renew, now),
            Some(Message::Found(starts)) if course.found() => hands.take_on(&starts),
            Some(Message::Found(_)) | None => {}
        }
        let news = std::mem::take(&mut process.membership.borrow_mut().news);
        news.iter().for_each(|news| hands.witness(news));
        if course.serve(hands, news, now).is_err() {
            course.end(hands, Ending::Exit(Exit::Fatal), now);
        }
        for Handle(slot) in hands.crew.values() {
            if slot.with(|machine| machine.take_shed(now)) {
                slot.feed.borrow_mut().iter_mut().for_each(Feed::shed);
            }
        }
        let is_idle = process.inbox.borrow().is_empty();
        hands.closing = course.wind_up(hands, now) && is_idle;
        if hands.closing
            && let Some(ending) = course.close(hands, now)
        {
            return self.exit(&process, ending);
        }
        // Under concurrency it may also wait for a backoff to end.
        assert!(self.settings.concurrency > 1 || !process.dawdles(now), "a release dawdles");
        // As on a busy machine, which also spares the run most of its idle turns.
        let tick =
            if is_idle { course.tick() * self.rng.random_range(1..=8) } else { Duration::ZERO };
        drop((course, crew));
        process.woken.clone().wait(self, process.member, Some(now + tick), |w, _| w.turn(process));
    }

    /// It begins once the commit that is on its way has been answered.
    pub fn start_lookup(&mut self, process: &Process, partitions: Vec<Partition>) -> Lookup {
        let (member, lookup) = (process.member, Lookup::default());
        self.fence_ids(member, &partitions);
        let wanted = Rc::downgrade(&lookup);
        let work = self.park(Some(member), move |world| world.look_up(member, partitions, wanted));
        match process.committer.under_way.get() {
            Some(_) => process.committer.waiting_out.set(Some(work)),
            None => self.clock.run_near(work, self.now()),
        }
        lookup
    }

    fn look_up(&mut self, member: Member, partitions: Vec<Partition>, wanted: Weak<()>) {
        let asked = partitions.clone();
        let read = move |world: &mut Self| {
            asked
                .iter()
                .map(|partition| Ok((*partition, world.stable_commit(*partition)?)))
                .collect()
        };
        self.call(member, OF_A_LOOKUP, read, move |world, starts| match starts {
            Ok(starts) => world.process(member).send(Message::Found(starts)),
            Err(_) => world.later(member, Duration::from_millis(500), move |world| {
                if wanted.strong_count() > 0 {
                    world.look_up(member, partitions, wanted);
                }
            }),
        });
    }
}
