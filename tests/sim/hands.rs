//! What the rules act on in place of a Kafka client, and the witness that writes their tenures down.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use duraton_kafka::record;
use duraton_kafka::rules::course::{Change, Host, News, Notice};
use duraton_kafka::rules::crew::Crew;

use crate::coordinator::Lookup;
use crate::faults::Fault;
use crate::history::{Event, Partition};
use crate::partition::{Handle, Slot, named, numbered};
use crate::process::Process;
use crate::world::World;

/// How long past `shutdownTimeout` a member must wait for its last commit, to count as cut off.
const COMMIT_GRACE: Duration = Duration::from_millis(500);

pub struct Hands<'a> {
    pub world: &'a mut World,
    pub process: &'a Rc<Process>,
    pub crew: &'a mut BTreeMap<record::Partition, Handle>,
    pub closing: bool,
}

impl Hands<'_> {
    /// Writes down what the member has learned, whatever the rules make of it.
    pub fn witness(&mut self, news: &News) {
        let member = self.process.member;
        let slots = |partitions: &[record::Partition]| -> Vec<_> {
            numbered(partitions).into_iter().filter_map(|p| self.process.tenure(p)).collect()
        };
        match news {
            News::Rebalance(Change::Assigned, _) => {}
            News::Rebalance(change, partitions) => {
                let slots = slots(partitions);
                let lost = *change == Change::Lost;
                if slots.iter().any(|slot| slot.requests.get() > 0) {
                    let fault =
                        if lost { Fault::LossInMidRequest } else { Fault::RevokeInMidRequest };
                    self.world.fired(fault);
                }
                let notice =
                    if lost { Duration::ZERO } else { self.world.settings.shutdown_timeout };
                let deadline = self.world.now() + notice;
                slots.iter().for_each(|slot| slot.give_notice(deadline));
                self.process.busy_at.set(self.world.now());
                if lost {
                    self.end_tenures(&numbered(partitions));
                }
            }
            News::Overtaken => unreachable!("the model's topics never change"),
            News::Stray if self.process.stopping.get() => {}
            News::Stray | News::Fatal(_) => {
                self.world.note(Event::CutOff { member, partition: None });
                self.end_all_tenures();
            }
        }
    }

    pub fn take_on(&mut self, starts: &[(Partition, Option<i64>)]) {
        let (process, member) = (self.process, self.process.member);
        let is_dropped = !self.world.group.has(process.credentials().id);
        for &(partition, start) in starts {
            self.world.note(Event::Took { member, partition });
            if is_dropped {
                self.world.note(Event::CutOff { member, partition: Some(partition) });
            }
            let slot = Rc::new(Slot::new(self.world, member, partition, start));
            if process.is_paused(partition) {
                slot.with(|machine| machine.pause());
            }
            process.tenures.borrow_mut().insert(partition, slot.clone());
            self.crew.insert(named(partition), Handle(slot.clone()));
            process.committer.roll.borrow_mut().follow([(named(partition), Handle(slot.clone()))]);
            self.world.go_on(slot);
        }
        self.assign(&starts.iter().map(|start| start.0).collect::<Vec<_>>());
        process.committer.hurry();
    }

    fn assign(&mut self, partitions: &[Partition]) {
        // librdkafka would take that commit's refusal for the loss of every partition.
        let generation = self.process.credentials().generation;
        let is_stale = self.process.committer.under_way.get().is_some_and(|of| of < generation);
        assert!(self.closing || !is_stale, "an assignment is answered before an older commit is");
        self.world.answer_group(self.process, true, partitions);
    }

    /// A member that gave up on its last commit too soon is not cut off, so its repeats count.
    fn end_tenures(&mut self, partitions: &[Partition]) {
        let (member, now) = (self.process.member, self.world.now());
        for &partition in partitions {
            let Some(slot) = self.process.tenures.borrow_mut().remove(&partition) else { continue };
            let out_of_time = slot.deadline.get().is_some_and(|at| at + COMMIT_GRACE <= now);
            if slot.with(|machine| machine.is_unconfirmed())
                && (out_of_time || slot.refused_for_good.get())
            {
                self.world.fired(Fault::LastCommitUnconfirmed);
                self.world.note(Event::CutOff { member, partition: Some(partition) });
            }
            self.world.note(Event::LetGo { member, partition });
        }
    }

    fn end_all_tenures(&mut self) {
        let all: Vec<_> = self.process.tenures.borrow().keys().copied().collect();
        self.end_tenures(&all);
    }
}

impl Crew for Hands<'_> {
    type Slot = Handle;

    fn partitions(&self) -> Vec<record::Partition> {
        self.crew.keys().cloned().collect()
    }

    fn slot(&self, partition: &record::Partition) -> Option<&Handle> {
        self.crew.get(partition)
    }

    fn has_thread(&self, partition: &record::Partition) -> bool {
        self.slot(partition).is_some_and(|slot| slot.0.has_thread.get())
    }

    fn remove(&mut self, partition: &record::Partition) -> Option<Handle> {
        self.crew.remove(partition).inspect(|slot| *slot.0.feed.borrow_mut() = None)
    }

    fn hurry_commit(&mut self) {
        self.process.committer.hurry();
    }

    fn commit_no_more(&mut self, partition: &record::Partition) {
        self.process.committer.roll.borrow_mut().forget(partition);
    }

    fn is_committing(&self) -> bool {
        self.process.committer.under_way.get().is_some()
    }
}

impl Host for Hands<'_> {
    type Lookup = Lookup;

    fn look_up(&mut self, partitions: &[record::Partition]) -> Result<Lookup, String> {
        Ok(self.world.start_lookup(self.process, numbered(partitions)))
    }

    fn assign_idle(&mut self, partitions: Vec<record::Partition>) {
        self.assign(&numbered(&partitions));
    }

    fn unassign(&mut self, partitions: &[record::Partition]) -> Result<(), String> {
        self.end_tenures(&numbered(partitions));
        self.world.answer_group(self.process, false, &numbered(partitions));
        Ok(())
    }

    fn leave(&mut self, _: Instant) {
        self.end_all_tenures();
        let (id, delay) = (self.process.credentials().id, self.world.hop());
        self.world.after(delay, move |world| world.leave(id));
    }

    fn tell(&mut self, notice: Notice) {
        match notice {
            Notice::LookupOverdue => self.world.fired(Fault::LookupOverdue),
            Notice::Ending(_) if !self.process.stopping.replace(true) => {
                let deadline = self.world.now() + self.world.settings.shutdown_timeout;
                self.process.tenures.borrow().values().for_each(|slot| slot.give_notice(deadline));
                self.process.busy_at.set(self.world.now());
                self.world.start_watchdog(self.process.clone());
            }
            _ => {}
        }
    }
}
