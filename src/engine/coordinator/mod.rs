//! The coordinator: one loop that answers rebalances, signals and halts, for the life of one Kafka
//! client. It never waits for anything but its own channels; other threads ask the cluster.

mod finish;
mod group;
mod rejoining;
mod static_member;

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{error, info, warn};

use super::committer::Committer;
use super::limits::Limits;
use super::poison::PoisonWriter;
use super::shared::Event;
use super::shared::Shared;
use super::topics;
use super::workers::Workers;
use super::{Exit, Run, discard, lag_monitor, report, spawn};
use crate::engine::stopping::Ending;
use crate::runtime::{self, Random, select};
use finish::Ends;
use group::GroupState;
pub use rejoining::Predecessor;

pub struct Coordinator<'a> {
    run: &'a mut Run,
    shared: Arc<Shared>,
    workers: Workers,
    /// The generation of the credentials that the clients were made with.
    credentials: u64,
    _watching: Sender<()>,
    group: GroupState,
    subscribed: Vec<String>,
    denied: bool,
    /// The group still held our `group.instance.id` for the client before this one.
    turned_away: bool,
    /// A static member gives up its place when this client ends.
    leaving: bool,
    ends: Ends,
    /// `None` while the other members' partitions are being checked.
    check_others_at: Option<Instant>,
}

impl<'a> Coordinator<'a> {
    pub fn run(run: &'a mut Run) -> Ending {
        let ((wake, woken), (tell, events)) = (bounded(1), bounded(64));
        for failures in 1.. {
            match Coordinator::new(run, wake.clone(), tell.clone()) {
                Ok(coordinator) => return coordinator.turn(&woken, &events),
                // The settings made clients at start-up, so this is a shortage that may pass.
                Err(problem) if failures == 1 => warn!("{problem} (the connector keeps trying)"),
                Err(_) => {}
            }
            if run.give_up_at.is_some_and(|at| at <= runtime::now()) {
                error!("{}", report::gave_up());
                return Ending::Exit(Exit::Fatal);
            }
            let wait = run.settings.backoff.wait(failures, None, &mut Random);
            if runtime::recv_timeout(&run.watchdog.stop, wait).is_ok() {
                break;
            }
        }
        Ending::Exit(Exit::Clean)
    }

    fn new(run: &'a mut Run, wake: Sender<()>, events: Sender<Event>) -> Result<Self, String> {
        let (settings, credentials) = (run.settings.clone(), run.ports.cluster.credentials());
        let (ports, monitor) = (run.ports.clone(), run.monitor.clone());
        let poison = PoisonWriter::new(&settings, &ports.cluster)?;
        let consumer = ports.cluster.consumer(run.survey.partitions.len(), wake);
        let consumer = consumer.map_err(|error| report::no_client("consumer", &error))?;
        let committer = Committer::start(&settings, consumer.clone())?;
        let ((survey, asks), (watching, unwanted)) = (bounded(1), bounded(0));
        run.watchdog.ping(consumer.clone(), unwanted.clone())?;
        let parts = || (monitor.clone(), consumer.clone(), unwanted.clone());
        let ((board, client, _), tell) = (parts(), events.clone());
        let complete = run.survey.missing.is_empty();
        spawn("topics", move || topics::watch(&board, &*client, complete, &asks, &tell))?;
        let ((board, client, until), resurvey) = (parts(), survey.clone());
        spawn("connectivity", move || board.connectivity.watch(&*client, &resurvey, &until))?;
        let (board, client, until) = parts();
        spawn("lag-monitor", move || lag_monitor::watch(&board, &*client, &until))?;
        let limits = Limits::new(&settings.speed);
        let shared = Arc::new(Shared {
            settings,
            ports,
            monitor,
            limits,
            consumer,
            poison,
            committer,
            events,
            survey,
        });
        let coordinator = Self {
            group: GroupState::default(),
            run,
            workers: Workers::new(shared.clone()),
            shared,
            credentials,
            _watching: watching,
            subscribed: Vec::new(),
            denied: false,
            turned_away: false,
            leaving: false,
            ends: Ends::default(),
            check_others_at: Some(runtime::now()),
        };
        coordinator.watch_owners(unwanted)?;
        Ok(coordinator)
    }

    fn turn(mut self, woken: &Receiver<()>, events: &Receiver<Event>) -> Ending {
        let mut event = Event::Surveyed(self.run.survey.clone());
        loop {
            if let Err(problem) = self.handle(event).and_then(|()| self.advance(runtime::now())) {
                self.end(Ending::Exit(Exit::Fatal));
                error!("{problem}");
            }
            // A thread that halts at the last moment still decides the exit code.
            if self.has_drained()
                && events.is_empty()
                && let Some(ending) = self.close()
            {
                discard((self.workers, self.shared));
                return rejoining::after(self.run, ending, self.turned_away, self.leaving);
            }
            event = select! {
                recv(self.run.watchdog.stop) -> _ => Event::Signal,
                recv(*events) -> event => event.unwrap_or(Event::Tick),
                recv(*woken) -> _ => Event::Tick,
                until(Some(runtime::now() + self.group.tick())) => Event::Tick,
            };
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Tick => {}
            Event::Signal => {
                self.end(Ending::Exit(Exit::Clean));
                info!("stopping on a signal");
            }
            Event::Halted => self.end(Ending::Exit(Exit::Halted)),
            Event::Surveyed(survey) => self.surveyed(survey)?,
            Event::Found(found) => self.found(found)?,
            Event::Unowned(why) => self.force_rebalance(&why),
            Event::OthersChecked { changes, done } => self.others_checked(changes, done),
        }
        Ok(())
    }

    fn advance(&mut self, now: Instant) -> Result<(), String> {
        self.run.monitor.turned();
        self.serve_group()?;
        self.run.monitor.set_steady(self.group.is_steady());
        self.workers.tend(now);
        if !self.group.is_ending() && self.credentials != self.run.ports.cluster.credentials() {
            self.end(Ending::Renew);
        }
        if self.run.settings.exit_at_end && !self.group.is_ending() {
            self.watch_for_end(now)?;
        }
        Ok(())
    }
}
