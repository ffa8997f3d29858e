//! The partitions that this process holds, and how their threads are started, stopped and given up.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use crossbeam_channel::bounded;

use super::buffer::Buffer;
use super::checkpoint::Resume;
use super::dedupes::DedupeWatch;
use super::handle::{Link, PartitionHandle, PartitionState};
use super::ledger::Ledger;
use super::monitor::Monitor;
use super::partition::Worker;
use super::ports::Checkpoints;
use super::report;
use super::shared::Shared;
use super::startup::Run;
use super::state::{Completion, Policy};
use super::stopping::{Next, Release};
use crate::record::Partition;
use crate::runtime::{self, lock, spawn};

pub struct Workers {
    shared: Arc<Shared>,
    monitor: Arc<Monitor>,
    buffer: Arc<Buffer>,
    running: BTreeMap<Partition, Running>,
}

struct Running {
    handle: Arc<PartitionHandle>,
    /// Its thread holds the other end until it returns.
    thread: Weak<()>,
}

impl Workers {
    pub fn new(shared: Arc<Shared>, monitor: Arc<Monitor>, buffer: Arc<Buffer>) -> Self {
        Self { shared, monitor, buffer, running: BTreeMap::new() }
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.running.keys().cloned().collect()
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        self.running.contains_key(partition)
    }

    /// Takes the partitions on, and answers the group.
    pub fn start(
        &mut self,
        starts: &[(Partition, Resume)],
        commits: &Checkpoints,
        run: &mut Run,
    ) -> Result<(), String> {
        let Shared { consumer, committer, .. } = &*self.shared;
        let mut workers = Vec::new();
        for (partition, start) in starts {
            let route = run.routing.routes.of(&partition.topic);
            let route = route.ok_or_else(|| format!("no route takes {partition}"))?.clone();
            let ((wake, woken), share) = (bounded(1), self.buffer.share());
            let queue = consumer.queue(partition, start.position, share.clone(), wake.clone());
            let committed = commits.get(partition).map(|commit| commit.position);
            let policy = Policy::new(&route.process, &route.settings);
            let mut state = PartitionState::new(policy, Ledger::resume(start, committed));
            if let Some(runs) = self.shared.refusals_of(&partition.topic, &route.settings) {
                state = state.holding(runs);
            }
            if let Some((_, mut splits)) =
                run.splits.remove(partition).filter(|it| it.0 == *start.log)
            {
                splits.retain(|offset, _| Some(offset.at()) >= start.position);
                state = state.resuming(splits);
            }
            let dedupes = DedupeWatch::resume(&route.process, &route.settings, start);
            let handle = PartitionHandle::new(
                partition.clone(),
                route,
                state,
                dedupes,
                Some(queue),
                share,
                wake,
            );
            let handle = Arc::new(handle);
            self.monitor.add(&handle);
            workers.push(Worker::new(self.shared.clone(), handle, woken));
        }
        consumer
            .assign(&Vec::from_iter(starts.iter().map(|(partition, _)| partition.clone())))
            .map_err(|error| format!("cannot take an assignment: {}", error.explained()))?;
        committer.follow(workers.iter().map(|worker| &worker.handle));
        for worker in workers {
            let handle = worker.handle.clone();
            let running = Arc::new(());
            let thread = Arc::downgrade(&running);
            spawn(&handle.partition.to_string(), move || {
                worker.run(&mut Link::default());
                drop(worker);
                drop(running);
            })?;
            self.running.insert(handle.partition.clone(), Running { handle, thread });
        }
        Ok(())
    }

    fn among<'a>(&'a self, partitions: &'a [Partition]) -> impl Iterator<Item = &'a Running> {
        partitions.iter().filter_map(|partition| self.running.get(partition))
    }

    /// Has the threads start nothing new.
    pub fn stop(&self, partitions: &[Partition]) {
        self.among(partitions).for_each(|it| it.handle.stop());
    }

    /// Moves the release of stopped partitions on, and returns whether it is over.
    pub fn drain(&self, partitions: &[Partition], release: Release) -> bool {
        // In this order, since only a thread that has ended can't settle one more record.
        let running = self.among(partitions).any(|Running { handle, thread }| {
            thread.strong_count() > 0 && !handle.with(|state| state.is_over())
        });
        if !running {
            self.among(partitions).for_each(|it| it.handle.with(PartitionState::prepare_handover));
        }
        let unconfirmed = self.among(partitions).any(|Running { handle, .. }| {
            handle.with(|state| state.is_unconfirmed()) && !handle.is_commit_denied()
        });
        if unconfirmed {
            self.shared.committer.hurry();
        }
        let next = release.next(runtime::now(), running, unconfirmed);
        if next == Next::Commit {
            self.among(partitions).for_each(|it| it.handle.fence());
        }
        next == Next::LetGo
    }

    /// Cuts the partitions off from their queues and the committer, whatever their threads are doing.
    /// Returns those whose last position was never confirmed.
    pub fn let_go(&mut self, partitions: &[Partition], run: &mut Run) -> Vec<Partition> {
        for Running { handle, .. } in self.among(partitions) {
            handle.fence();
            self.shared.committer.forget(&handle.partition);
        }
        let removed = partitions.iter().filter_map(|partition| self.remove(partition, run));
        let unconfirmed = removed.filter(|handle| handle.with(|state| state.is_unconfirmed()));
        unconfirmed.map(|handle| handle.partition.clone()).collect()
    }

    /// Takes a fenced partition's queue away, and adds its figures to the run's.
    fn remove(&mut self, partition: &Partition, run: &mut Run) -> Option<Arc<PartitionHandle>> {
        let Running { handle, .. } = self.running.remove(partition)?;
        self.monitor.remove(partition);
        self.shared.poison.iter().for_each(|writer| writer.given_up(partition));
        handle.drop_queue();
        let (totals, position) = handle.with(|state| (state.totals(), state.position()));
        if let Some(offset) = lock(&handle.untold_halts).iter().min() {
            report::halt_drained(handle.subject(&handle.route()), *offset, position);
        }
        let (log, splits) = handle.with(|state| (state.log().clone(), state.take_splits()));
        if !splits.is_empty() {
            run.splits.insert(partition.clone(), (log, splits));
        }
        run.totals += totals;
        run.history.left(partition, position.map(|at| handle.with(|state| state.checkpoint(at))));
        Some(handle)
    }

    /// Runs `change` on each partition's state.
    pub fn each(&self, mut change: impl FnMut(&Partition, &mut PartitionState)) {
        for (partition, it) in &self.running {
            it.handle.with(|state| change(partition, state));
        }
    }

    pub fn any(&self, test: impl Fn(&PartitionState) -> bool) -> bool {
        self.running.values().any(|it| it.handle.with(|state| test(state)))
    }

    /// That of the partition that has come least far.
    pub fn completion(&self) -> Completion {
        let each = self.running.values().map(|it| it.handle.with(|state| state.completion()));
        each.min().unwrap_or(Completion::Finished)
    }

    pub fn discard_refused(&self) {
        for Running { handle, .. } in self.running.values() {
            handle.with(PartitionState::discard_refused);
            handle.wake();
        }
    }

    /// Does for stalled partitions what their threads can't, being perhaps inside a request.
    pub fn tend(&self, now: Instant) {
        let allowance = self.buffer.allowance();
        for Running { handle, .. } in self.running.values() {
            let stall = handle.with(|state| {
                // Under the state's lock, or it could land after the thread's next restart.
                if state.take_shed(now) {
                    handle.queue(|queue| queue.shed());
                }
                if let Some(allowance) = allowance {
                    state.evict(allowance, now);
                }
                if state.is_behind_its_run() {
                    handle.wake();
                }
                state.overdue(now)
            });
            if let Some(stall) = stall {
                report::stall(handle.subject(&handle.route()), &stall);
            }
        }
    }
}
