//! One life of a connector: the real engine on the model's ports, and what can befall it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use duraton_kafka::engine::orders::SKIP_REASON;
use duraton_kafka::engine::ports::{ErrorKind, GroupEvent, Ports};
use duraton_kafka::engine::{self, Exit, Monitor, Watchdog};
use duraton_kafka::record::Selector;
use duraton_kafka::runtime::{self, now};
use log::kv::Key;
use rand::Rng;

use crate::client::Cluster;
use crate::endpoint::Duraton;
use crate::faults::Fault;
use crate::history::{Event, Member, Place};
use crate::network::error;
use crate::scheduler;
use crate::settings::Settings;
use crate::world::{World, world};

pub struct Process {
    alive: bool,
    pub thaws_at: Instant,
    monitor: Arc<Monitor>,
    cluster: Arc<Cluster>,
    /// As the last reload has left it.
    buffer_memory: usize,
    reloading: bool,
    signals: Sender<()>,
    signalled: bool,
    /// And after the session of every process that the faults ended.
    started_in_calm: bool,
    lingers_until: Option<Instant>,
    pub credentials: u64,
    /// Its latest consumer.
    pub client: Option<usize>,
    pausing: bool,
    pub paused: Option<Selector>,
    /// The refusals under `halt`, each with the place of its answer in the history.
    pub refusals: Vec<(Place, usize)>,
}

impl Process {
    /// `None` once it is gone.
    pub fn runs_from(&self) -> Option<Instant> {
        self.alive.then_some(self.thaws_at)
    }
}

impl World {
    pub fn process(&mut self, member: Member) -> &mut Process {
        &mut self.processes[member as usize]
    }

    pub fn start_process(&mut self) {
        if self.closing {
            return;
        }
        let (member, (signals, signalled)) = (self.processes.len() as Member, bounded(1));
        let (cluster, timeout) = (Arc::new(Cluster(member)), self.settings.shutdown_timeout);
        let monitor = Monitor::new(self.settings.engine(), ports(&cluster, &self.settings));
        let started_in_calm =
            self.is_calm && self.processes.iter().all(|it| it.lingers_until < Some(now()));
        self.processes.push(Process {
            alive: true,
            thaws_at: now() - Duration::from_secs(10),
            monitor: monitor.clone(),
            cluster,
            buffer_memory: self.settings.buffer_memory,
            reloading: false,
            signals,
            signalled: false,
            started_in_calm,
            lingers_until: None,
            credentials: 0,
            client: None,
            pausing: false,
            paused: None,
            refusals: Vec::new(),
        });
        scheduler::spawn(member, move || {
            let watchdog = Watchdog::start(signalled, timeout).unwrap();
            let exit = engine::run(monitor, watchdog);
            world(|world| world.exited(member, exit));
        });
    }

    pub fn after_a_step(&mut self, member: Member) {
        if let Some(fault) = self.fault_of_a_step()
            && self.process(member).alive
            && self.afflict(member, fault).is_some()
        {
            self.fired(fault);
        }
    }

    /// `None` if the fault took no effect.
    fn afflict(&mut self, member: Member, fault: Fault) -> Option<()> {
        let client = self.process(member).client;
        match fault {
            Fault::Crash | Fault::Signal | Fault::FatalError if self.lacks_proof_of_new_topic() => {
                return None;
            }
            Fault::Crash => self.kill(member),
            Fault::Signal => self.signal(member),
            Fault::Renewal => {
                self.process(member).credentials += 1;
                self.may_be_stopping(member);
            }
            Fault::Reload => self.reload(member, false)?,
            Fault::ReloadRenews => self.reload(member, true)?,
            Fault::Freeze => self.freeze(member),
            Fault::Eviction => self.evict(self.member_id(client?))?,
            Fault::Reshuffle => self.reshuffle(),
            Fault::Growth => self.grow()?,
            Fault::Retention => self.expire()?,
            Fault::Election => self.change_leader(),
            Fault::Truncation => self.truncate()?,
            Fault::Recreation => self.recreate()?,
            Fault::Pause => self.pause(member)?,
            Fault::GroupPause => self.pause_group()?,
            Fault::Skip => self.skip()?,
            Fault::FatalError => {
                self.break_client(client?, GroupEvent::Fatal(error(ErrorKind::Other)))
            }
            _ => unreachable!("{fault:?} does not strike at a step"),
        }
        Some(())
    }

    /// Whether every member has met the cluster, and none is about to end.
    pub fn are_all_steady(&self) -> bool {
        let is_sound = |client: usize| !self.clients[client].is_broken;
        let is_steady =
            |it: &&Process| it.alive && !it.signalled && it.client.is_some_and(is_sound);
        !self.settings.exit_at_end
            && self.processes.iter().filter(is_steady).count() == self.settings.members as usize
    }

    pub fn signal(&mut self, member: Member) {
        self.may_be_stopping(member);
        self.process(member).signalled = true;
        self.later(member, Duration::ZERO, move |it| _ = it.process(member).signals.try_send(()));
    }

    fn kill(&mut self, member: Member) {
        if let Some(client) = self.process(member).client {
            let held = Vec::from_iter(self.clients[client].readers.keys().copied());
            held.into_iter().for_each(|partition| self.stop_reading(client, partition, true));
        }
        self.end_process(member);
    }

    fn end_process(&mut self, member: Member) {
        self.process(member).alive = false;
        // A client that has left is not in the group any more.
        if let Some(id) = self.process(member).client.map(|client| self.member_id(client)) {
            self.after(self.settings.session, move |world| world.leave(id));
        }
        self.process(member).lingers_until = (!self.is_calm).then(|| now() + self.settings.session);
        // Members that exit at the end and come back at once would never let a rebalance rest.
        let delay = self.millis(if self.is_calm { 1_500..=3_500 } else { 0..=1_000 });
        self.after(delay, Self::start_process);
    }

    fn freeze(&mut self, member: Member) {
        let length = self.lasting(20..=2_500);
        self.process(member).thaws_at = now() + length;
        if let Some(client) = self.process(member).client.filter(|_| length > self.settings.session)
        {
            let id = self.member_id(client);
            self.after(self.settings.session, move |world| {
                world.evict(id).inspect(|()| world.fired(Fault::FrozenPastSession));
            });
        }
    }

    fn reload(&mut self, member: Member, renews: bool) -> Option<()> {
        (!std::mem::replace(&mut self.process(member).reloading, true)).then_some(())?;
        let mut settings = self.settings.changed(&mut self.rng);
        self.has_changed_hold |= settings.hold_after != self.settings.hold_after;
        let process = self.process(member);
        process.buffer_memory += usize::from(renews);
        settings.buffer_memory = process.buffer_memory;
        let (monitor, ports) = (process.monitor.clone(), ports(&process.cluster, &settings));
        scheduler::spawn(member, move || {
            let stops = |world: &mut World| renews.then(|| world.may_be_stopping(member));
            world(stops);
            assert_eq!(monitor.reload(settings.engine(), ports), renews);
            world(stops);
            world(|world| world.process(member).reloading = false);
        });
        Some(())
    }

    fn pause(&mut self, member: Member) -> Option<()> {
        (!std::mem::replace(&mut self.process(member).pausing, true)).then_some(())?;
        let one = self.rng.random_range(0..self.settings.partitions) as i32;
        let selector =
            Selector { topic: None, partition: self.rng.random_bool(0.5).then_some(one) };
        let (length, monitor) = (self.lasting(10..=1_500), self.process(member).monitor.clone());
        scheduler::spawn(member, move || {
            let paused = monitor.pause(&selector).is_ok().then(|| selector.clone());
            world(|world| world.process(member).paused = paused);
            runtime::sleep(length);
            world(|world| world.process(member).paused = None);
            _ = monitor.resume(&selector);
            world(|world| world.process(member).pausing = false);
        });
        Some(())
    }

    /// Whether a freeze may have eaten the time that a stop or a revoke had.
    pub fn was_frozen(&mut self, member: Member) -> bool {
        now()
            < self.process(member).thaws_at
                + self.settings.shutdown_timeout
                + Duration::from_secs(1)
    }

    /// Whether it may not know yet that another has its partitions.
    pub fn is_dropped(&mut self, member: Member) -> bool {
        let id = self.process(member).client.map(|client| self.member_id(client));
        self.was_frozen(member) || id.is_some_and(|id| self.group.has_dropped(id))
    }

    pub fn ended_by_watchdog(&mut self, member: Member) {
        assert!(self.was_frozen(member), "a stop overran");
        self.fired(Fault::Watchdog);
        self.kill(member);
    }

    fn exited(&mut self, member: Member, exit: Exit) {
        let refusals = std::mem::take(&mut self.process(member).refusals);
        let is_heard =
            |at: usize| matches!(self.history[at].1, Event::Answered { heard: true, .. });
        assert!(
            exit != Exit::Clean || !refusals.iter().any(|it| is_heard(it.1)),
            "a halt ended cleanly"
        );
        if exit == Exit::Halted {
            self.fired(Fault::Halt);
            self.endpoint.fixed.extend(refusals.iter().map(|(place, _)| *place));
        }
        let is_broken = self.clients.iter().any(|it| it.member == member && it.is_broken);
        let may_give_up = self.settings.exit_at_end;
        assert!(exit != Exit::Fatal || is_broken || may_give_up, "it failed for no reason");
        let Process { signalled, started_in_calm, .. } = *self.process(member);
        if exit == Exit::Clean && !signalled {
            assert!(self.settings.exit_at_end, "it ended by itself");
            self.fired(Fault::ReachedEnd);
            if started_in_calm && self.settings.members == 1 {
                self.reached_end(member);
            }
        }
        self.end_process(member);
    }

    /// With no group, the claim to have reached the end is judged as a commit would be.
    fn reached_end(&mut self, member: Member) {
        if self.settings.assign {
            self.commit_all(member);
        }
        assert!(self.is_committed_to_the_end(), "--exit-at-end ended before the end");
    }
}

fn ports(cluster: &Arc<Cluster>, settings: &Settings) -> Ports {
    let duraton = Arc::new(Duraton { member: cluster.0, split: settings.split });
    Ports { cluster: cluster.clone(), deliveries: vec![duraton], poison_log }
}

fn poison_log(line: &log::Record) -> io::Result<()> {
    let field = |name| line.key_values().get(Key::from_str(name)).unwrap().to_i64().unwrap();
    let place = Place { partition: field("partition") as u32, offset: field("offset") };
    let is_ordered = line
        .key_values()
        .get(Key::from_str("reason"))
        .unwrap()
        .to_string()
        .starts_with(SKIP_REASON);
    let (by, _) = scheduler::running().expect("a thread logs");
    world(|world| {
        if world.strikes(Fault::LogFails) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        // Under concurrency, others may be waiting for their turn.
        world.log(place.partition).is_copying &= world.settings.concurrency > 1;
        if is_ordered {
            world.fired(Fault::SetAside);
        }
        world.note(if is_ordered {
            Event::SetAside { by, place }
        } else {
            Event::Discarded { by, place }
        });
        Ok(())
    })
}
