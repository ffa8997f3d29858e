//! The partitions that this process holds, and their threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use crossbeam_channel::bounded;

use super::partition::{Shared, Worker};
use super::slot::{Machine, Slot};
use super::{Run, lock, report, spawn};
use crate::engine::ports::Checkpoints;
use crate::engine::settings::{OnPoison, Settings, Source};
use crate::record::Partition;
use crate::rules::checkpoint::Resume;
use crate::rules::dedupes::DedupeWatch;
use crate::rules::ledger::Ledger;
use crate::rules::partition::{Completion, Policy};
use crate::rules::refusals::RefusalRuns;

pub struct Crew {
    shared: Arc<Shared>,
    members: BTreeMap<Partition, Member>,
    /// By topic.
    refusals: BTreeMap<Arc<str>, Arc<RefusalRuns>>,
}

struct Member {
    slot: Arc<Slot>,
    /// Its thread holds the other end until it returns.
    thread: Weak<()>,
}

impl Crew {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, members: BTreeMap::new(), refusals: BTreeMap::new() }
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.members.keys().cloned().collect()
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        self.members.contains_key(partition)
    }

    /// Takes the partitions on. Their threads start last, because they may seek.
    pub fn start(
        &mut self,
        starts: &[(Partition, Resume)],
        commits: &Checkpoints,
    ) -> Result<(), String> {
        let Shared { settings, consumer, committer, .. } = &*self.shared;
        let mut workers = Vec::new();
        for (partition, start) in starts {
            let (wake, woken) = bounded(1);
            let feed = consumer
                .clone()
                .queue(partition, wake.clone())
                .map_err(|error| format!("cannot open the queue of {partition}: {error}"))?;
            let committed = commits.get(partition).map(|commit| commit.position);
            let mut machine = Machine::new(policy(settings), Ledger::resume(start, committed));
            if settings.on_poison == OnPoison::Log {
                let runs = self.refusals.entry(partition.topic.clone());
                let runs = runs.or_insert_with(|| Arc::new(RefusalRuns::new(settings.hold_after)));
                machine = machine.holding(runs.clone());
            }
            let dedupes = dedupe_watch(settings, start);
            let slot = Arc::new(Slot::new(partition.clone(), machine, dedupes, feed, wake));
            self.shared.monitor.add(&slot);
            workers.push(Worker { shared: self.shared.clone(), slot, woken });
        }
        let positions = starts.iter().map(|(partition, start)| (partition.clone(), start.position));
        consumer
            .assign(&Vec::from_iter(positions))
            .map_err(|error| format!("cannot take an assignment: {}", error.explained()))?;
        committer.follow(workers.iter().map(|worker| &worker.slot));
        for worker in workers {
            let slot = worker.slot.clone();
            let running = Arc::new(());
            let thread = Arc::downgrade(&running);
            spawn(&slot.partition.to_string(), move || {
                worker.run();
                drop(running);
            })?;
            self.members.insert(slot.partition.clone(), Member { slot, thread });
        }
        Ok(())
    }

    pub fn slot(&self, partition: &Partition) -> Option<&Arc<Slot>> {
        self.members.get(partition).map(|member| &member.slot)
    }

    pub fn has_thread(&self, partition: &Partition) -> bool {
        self.members.get(partition).is_some_and(|member| member.thread.strong_count() > 0)
    }

    /// Takes a fenced partition's queue away, and adds its figures to the run's.
    pub fn remove(&mut self, partition: &Partition, run: &mut Run) -> Option<Arc<Slot>> {
        let Member { slot, .. } = self.members.remove(partition)?;
        self.shared.monitor.remove(partition);
        self.shared.poison.iter().for_each(|copier| copier.given_up(partition));
        slot.drop_feed();
        let (totals, position) = slot.with(|machine| (machine.totals(), machine.position()));
        if let Some(offset) = lock(&slot.untold_halts).iter().min() {
            report::halt_drained(&run.settings, partition, *offset, position);
        }
        run.totals += totals;
        run.history.left(partition, position.map(|at| slot.with(|machine| machine.checkpoint(at))));
        Some(slot)
    }

    /// Runs `change` on each partition's machine.
    pub fn each(&self, mut change: impl FnMut(&Partition, &mut Machine)) {
        for (partition, member) in &self.members {
            member.slot.with(|machine| change(partition, machine));
        }
    }

    pub fn any(&self, test: impl Fn(&Machine) -> bool) -> bool {
        self.members.values().any(|member| member.slot.with(|machine| test(machine)))
    }

    /// That of the partition that has come least far.
    pub fn completion(&self) -> Completion {
        let each = self.members.values().map(|member| member.slot.with(|it| it.completion()));
        each.min().unwrap_or(Completion::Finished)
    }

    pub fn discard_refused(&self) {
        for Member { slot, .. } in self.members.values() {
            slot.with(Machine::discard_refused);
            slot.wake();
        }
    }

    /// Does for stalled partitions what their threads can't, being perhaps inside a request.
    pub fn tend(&self, now: Instant) {
        for (partition, Member { slot, .. }) in &self.members {
            let stall = slot.with(|machine| {
                // Under the machine's lock, or the pause could land after the thread's next restart.
                if machine.take_shed(now) {
                    slot.feed(|feed| feed.shed());
                }
                if machine.is_behind_its_run() {
                    slot.wake();
                }
                machine.overdue(now)
            });
            if let Some(stall) = stall {
                report::stall(partition, &stall);
            }
        }
    }
}

fn dedupe_watch(settings: &Settings, start: &Resume) -> DedupeWatch {
    let window = policy(settings).window_records() as u64 - 1;
    // A template may be meant to drop some repeats, while the default id never repeats.
    let least = if settings.has_dedupe_template { 10 } else { 3 };
    DedupeWatch::new(start, settings.commit_records, window, least)
}

fn policy(settings: &Settings) -> Policy {
    Policy {
        backoff: settings.backoff,
        stall_warning: settings.stall_warning,
        commit_records: matches!(settings.source, Source::Group { .. })
            .then_some(settings.commit_records),
        concurrency: settings.speed.concurrency,
        paced: settings.speed.request_gap.is_some(),
        halt_at_refusal: if settings.on_poison == OnPoison::Halt {
            Some(1)
        } else {
            settings.max_consecutive_poison
        },
        exit_at_end: settings.exit_at_end,
        exactly_once: settings.poison_exactly_once,
    }
}
