//! Carries out what the [`Course`] decides, on the Kafka client and the threads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Sender, bounded};
use log::{info, warn};

use super::Coordinator;
use crate::engine::crew::Crew;
use crate::engine::lookup::{self, Found};
use crate::engine::partition::Shared;
use crate::engine::ports::{Checkpoints, ErrorKind, GroupEvent};
use crate::engine::settings::MAX_PARTITIONS;
use crate::engine::slot::Slot;
use crate::engine::{Run, report, spawn};
use crate::observe::metrics::{self, Rebalance};
use crate::record::Partition;
use crate::rules::course::{Change, Course, Host, News, Notice};
use crate::rules::crew;
use crate::rules::ending::Ending;

impl Coordinator<'_> {
    pub(super) fn steer<T>(
        &mut self,
        decide: impl FnOnce(&mut Course<Sender<()>>, &mut Hands) -> T,
    ) -> T {
        let Self { course, run, shared, crew, leaving, .. } = self;
        decide(course, &mut Hands { run, shared, crew, leaving: *leaving })
    }

    pub(super) fn serve_group(&mut self, now: Instant) -> Result<(), String> {
        let events = self.shared.consumer.poll();
        let news = events.into_iter().filter_map(|event| {
            Some(match event {
                GroupEvent::Assigned(partitions) => {
                    self.refuse_unchosen(&partitions);
                    News::Rebalance(Change::Assigned, partitions)
                }
                GroupEvent::Revoked(partitions) => News::Rebalance(Change::Revoked, partitions),
                GroupEvent::Lost(partitions) => News::Rebalance(Change::Lost, partitions),
                GroupEvent::Overtaken => News::Overtaken,
                GroupEvent::Stray => News::Stray,
                GroupEvent::Fatal(error)
                    if error.kind == ErrorKind::InstanceHeld && self.may_hold_own_id() =>
                {
                    self.wait_for_own_id();
                    return None;
                }
                GroupEvent::Fatal(error) => News::Fatal(error.explained()),
                GroupEvent::Denied => {
                    self.denied = true;
                    return None;
                }
                // The brokers may come back at other addresses.
                GroupEvent::CutOff => {
                    _ = self.shared.survey.try_send(());
                    return None;
                }
                GroupEvent::Stranded => {
                    self.start_over();
                    return None;
                }
            })
        });
        let news: Vec<_> = news.collect();
        self.steer(|course, hands| course.serve(hands, news, now))
    }

    pub(super) fn found(&mut self, found: Found) -> Result<(), String> {
        self.compare_ids(&found.stored.ids);
        if found.overtaken && !self.course.is_ending() {
            self.end(Ending::Renew);
            info!("an assignment changed before it could be taken, so the group is joined afresh");
        }
        if !self.course.found() {
            return Ok(());
        }
        self.take_on(&found.partitions, &found.stored.commits)
    }

    pub(super) fn take_on(
        &mut self,
        partitions: &[Partition],
        commits: &Checkpoints,
    ) -> Result<(), String> {
        let mut starts = self.run.history.resume(partitions, commits);
        for (partition, start) in &mut starts {
            start.position = start.position.or(self.run.seeds.remove(partition));
        }
        let replaced = starts.iter().filter_map(|(it, start)| Some((&*it.topic, start.replaced?)));
        for (topic, how) in BTreeSet::from_iter(replaced) {
            if !self.run.history.saw_replaced(topic) {
                report::replaced(topic, how);
            }
        }
        self.crew.start(&starts, commits)?;
        self.run.monitor.set_ready(true);
        let held = self.crew.partitions().len();
        if !partitions.is_empty() || held == 0 {
            report::change("assigned", partitions, held);
        }
        if held > MAX_PARTITIONS && !partitions.is_empty() {
            warn!(
                "this process holds {held} partitions, and is built for {MAX_PARTITIONS}: add members to the group"
            );
        }
        Ok(())
    }
}

pub(super) struct Hands<'a> {
    run: &'a mut Run,
    shared: &'a Arc<Shared>,
    crew: &'a mut Crew,
    leaving: bool,
}

impl crew::Crew for Hands<'_> {
    type Slot = Arc<Slot>;

    fn partitions(&self) -> Vec<Partition> {
        self.crew.partitions()
    }

    fn slot(&self, partition: &Partition) -> Option<&Arc<Slot>> {
        self.crew.slot(partition)
    }

    fn has_thread(&self, partition: &Partition) -> bool {
        self.crew.has_thread(partition)
    }

    fn remove(&mut self, partition: &Partition) -> Option<Arc<Slot>> {
        self.crew.remove(partition, self.run)
    }

    fn hurry_commit(&mut self) {
        self.shared.committer.hurry();
    }

    fn commit_no_more(&mut self, partition: &Partition) {
        self.shared.committer.forget(partition);
    }

    fn is_committing(&self) -> bool {
        !self.shared.committer.is_idle()
    }
}

impl Host for Hands<'_> {
    type Lookup = Sender<()>;

    fn look_up(&mut self, partitions: &[Partition]) -> Result<Sender<()>, String> {
        let (wanted, unwanted) = bounded(0);
        let (shared, asked) = (self.shared.clone(), partitions.to_vec());
        spawn("lookup", move || lookup::look_up(&shared, asked, &unwanted))?;
        Ok(wanted)
    }

    fn assign_idle(&mut self, partitions: Vec<Partition>) {
        let starts: Vec<_> = partitions.into_iter().map(|partition| (partition, None)).collect();
        _ = self.shared.consumer.assign(&starts);
    }

    fn unassign(&mut self, partitions: &[Partition]) -> Result<(), String> {
        let result = self.shared.consumer.unassign(partitions);
        result.map_err(|error| format!("cannot give up an assignment: {}", error.explained()))
    }

    fn leave(&mut self, deadline: Instant) {
        self.shared.consumer.close(deadline, self.leaving);
    }

    fn tell(&mut self, notice: Notice) {
        match notice {
            Notice::Began(Change::Assigned, _) => metrics::rebalanced(Rebalance::Assigned),
            Notice::Began(Change::Revoked, _) => metrics::rebalanced(Rebalance::Revoked),
            Notice::Began(Change::Lost, _) => {
                metrics::rebalanced(Rebalance::Lost);
                self.run.monitor.set_ready(false);
            }
            Notice::Revoked(partitions) => {
                report::change("revoked", partitions, self.crew.partitions().len());
            }
            Notice::Lost(partitions) => report::lost(partitions),
            Notice::Unconfirmed(partitions) => report::unconfirmed(partitions),
            Notice::LookupOverdue => warn!(
                "the commits of a new assignment could not be read, so the group is joined afresh"
            ),
            Notice::Overtaken => warn!(
                "the topics changed during a rebalance, and the group went on without this member's \
                 answer, so it is joined afresh"
            ),
            Notice::Ending(ending) => {
                if let Ending::Exit(exit) = ending {
                    self.run.watchdog.ending(exit);
                }
                self.run.monitor.set_ready(false);
            }
        }
    }
}
