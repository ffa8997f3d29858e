//! The coordinator: one loop that answers rebalances, signals and halts, for the life of one Kafka
//! client. It never waits for anything but its own channels; other threads ask the cluster.

mod exit_at_end;
mod group;
mod topics;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{error, info, warn};

use super::committer::Committer;
use super::metadata::Survey;
use super::monitor::Monitor;
use super::poison::PoisonWriter;
use super::ports::{PoisonLog, Positions};
use super::report::Subject;
use super::routing::Routing;
use super::shared::{Listener, Shared};
use super::starts::Stored;
use super::startup::{self, Predecessor, Run};
use super::stopping::{Ending, Exit, Release, Watchdog, discard};
use super::workers::Workers;
use super::{lag_monitor, order_reader, report};
use crate::record::{Partition, Record};
use crate::runtime::{self, Random, select};
use crate::telemetry::metrics::Rebalance;
use crate::verdict::{Failure, Refusal};

/// Runs with the monitor's settings until a signal, a halt, a fatal error or the end.
pub fn run(monitor: Arc<Monitor>, watchdog: Watchdog) -> Exit {
    let (mut run, started) = (Run::new(monitor, watchdog), runtime::now());
    let mut reached = startup::reach_cluster(&mut run, None);
    let exit = loop {
        if let Err(exit) = reached {
            break exit;
        } else if run.is_outdated() {
            let earlier = run.routing.settings.source.clone();
            reached = startup::reach_cluster(&mut run, Some(&earlier));
        } else if let Ending::Exit(exit) = Coordinator::run(&mut run) {
            break exit;
        }
    };
    report::summary(run.totals, runtime::since(started), exit);
    exit
}

enum Event {
    Signal,
    /// Time has passed, or the Kafka client has something to say.
    Tick,
    Halted,
    Surveyed(Survey),
    Found(Found),
    /// Chosen partitions have had no owner for longer than a handover takes.
    Unowned(String),
    /// Whether the partitions that were not ours after `changes` assignment changes are seen to.
    OthersChecked {
        changes: u64,
        done: bool,
    },
}

/// What the coordinator needs to answer an assignment.
struct Found {
    partitions: Vec<Partition>,
    stored: Stored,
    /// Some of the partitions may be another member's by now.
    overtaken: bool,
}

struct Coordinator<'a> {
    run: &'a mut Run,
    shared: Arc<Shared>,
    workers: Workers,
    events: Sender<Event>,
    /// Asks for the topics to be looked at now.
    survey: Sender<()>,
    /// Asks for the orders to be read now. What is sent is dropped when that is done.
    read_orders: Sender<Sender<()>>,
    publish_at: Instant,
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
    /// The end of each partition, as it was when first asked for.
    ends: Arc<Mutex<Positions>>,
    /// `None` while the other members' partitions are being checked.
    check_others_at: Option<Instant>,
}

impl<'a> Coordinator<'a> {
    fn run(run: &'a mut Run) -> Ending {
        let ((wake, woken), (tell, events)) = (bounded(1), bounded(64));
        for failures in 1.. {
            match Coordinator::new(run, wake.clone(), tell.clone()) {
                Ok(coordinator) => return coordinator.turn(&woken, &events),
                // The settings made clients at start-up, so this is a shortage that may pass.
                Err(problem) if failures == 1 => {
                    warn!(event = "start_waiting"; "{problem} (the connector keeps trying)")
                }
                Err(_) => {}
            }
            if run.is_outdated() {
                return Ending::Renew;
            }
            if run.give_up_at.is_some_and(|at| at <= runtime::now()) {
                error!(event = "failed"; "{}", report::gave_up());
                return Ending::Exit(Exit::Fatal);
            }
            let wait = run.routing.settings.backoff.wait(failures, None, &mut Random);
            if is_stopped_within(run, wait) {
                break;
            }
        }
        Ending::Exit(Exit::Clean)
    }

    fn new(run: &'a mut Run, wake: Sender<()>, events: Sender<Event>) -> Result<Self, String> {
        let (Routing { settings, cluster, poison_log, .. }, monitor) =
            (&*run.routing, run.monitor.clone());
        let credentials = cluster.credentials();
        let poison = Some(PoisonWriter::new(settings, cluster)?);
        let consumer = cluster.consumer(&run.buffer, wake);
        let consumer = consumer.map_err(|error| report::no_client("consumer", &error))?;
        let committer = Committer::start(settings, consumer.clone())?;
        let ((survey, asks), (watching, unwanted)) = (bounded(1), bounded(0));
        run.watchdog.ping(consumer.clone(), unwanted.clone())?;
        let listener = Box::new(Relay {
            poison_log: *poison_log,
            events: events.clone(),
            survey: survey.clone(),
        });
        let (refusals, (read_orders, orders_asked)) = (Mutex::default(), bounded(4));
        let shared = Arc::new(Shared { consumer, poison, committer, listener, refusals });
        let coordinator = Self {
            group: GroupState::default(),
            workers: Workers::new(shared.clone(), monitor, run.buffer.clone()),
            run,
            shared,
            events,
            survey,
            read_orders,
            publish_at: runtime::now(),
            credentials,
            _watching: watching,
            subscribed: Vec::new(),
            denied: false,
            turned_away: false,
            leaving: false,
            ends: Arc::default(),
            check_others_at: Some(runtime::now()),
        };
        coordinator.watch_topics(asks)?;
        coordinator.watch_owners(unwanted.clone())?;
        let (survey, until) = (coordinator.survey.clone(), unwanted.clone());
        coordinator.spawn("connectivity", move |monitor, shared, _| {
            monitor.connectivity.watch(&*shared.consumer, &survey, &until)
        })?;
        if coordinator.run.routing.settings.orders().is_some() {
            let (reader, until) = (coordinator.run.orders.clone(), unwanted.clone());
            coordinator.spawn("orders", move |monitor, shared, _| {
                order_reader::watch(&reader, (monitor, &*shared.consumer), &orders_asked, &until)
            })?;
        }
        coordinator.spawn("lag-monitor", move |monitor, shared, _| {
            lag_monitor::watch(monitor, &*shared.consumer, &unwanted)
        })?;
        Ok(coordinator)
    }

    /// Starts a thread that asks the cluster something on the coordinator's behalf.
    fn spawn(
        &self,
        name: &str,
        work: impl FnOnce(&Monitor, &Shared, &Sender<Event>) + Send + 'static,
    ) -> Result<(), String> {
        let (monitor, shared) = (self.run.monitor.clone(), self.shared.clone());
        let events = self.events.clone();
        runtime::spawn(name, move || work(&monitor, &shared, &events))
    }

    fn turn(mut self, woken: &Receiver<()>, events: &Receiver<Event>) -> Ending {
        let mut event = Event::Surveyed(self.run.survey.clone());
        loop {
            // First, since a survey may be of the new settings' topics.
            self.follow_reload();
            if let Err(problem) = self.handle(event).and_then(|()| self.advance(runtime::now())) {
                self.end(Ending::Exit(Exit::Fatal));
                error!(event = "failed"; "{problem}");
            }
            // A thread that halts at the last moment still decides the exit code.
            if self.has_drained()
                && events.is_empty()
                && let Some(ending) = self.close()
            {
                discard((self.workers, self.shared));
                return between_clients(self.run, ending, self.turned_away, self.leaving);
            }
            event = select! {
                recv(self.run.watchdog.stop) -> _ => Event::Signal,
                recv(*events) -> event => event.unwrap_or(Event::Tick),
                recv(*woken) -> _ => Event::Tick,
                until(Some(runtime::now() + self.group.tick())) => Event::Tick,
            };
        }
    }

    /// The partitions follow by themselves, unless the Kafka clients are to be replaced.
    fn follow_reload(&mut self) {
        let routing = self.run.monitor.routing();
        if routing.generation != self.run.routing.generation {
            self.end(Ending::Renew);
        } else if !Arc::ptr_eq(&routing, &self.run.routing) && !self.group.is_ending() {
            self.shared.committer.reload(&routing.settings);
            self.run.follow(routing);
            _ = self.survey.try_send(());
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Tick => {}
            Event::Signal => {
                self.end(Ending::Exit(Exit::Clean));
                info!(event = "stopping"; "stopping on a signal");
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
        if self.publish_at <= now {
            self.publish_at = now + PUBLISH_EVERY;
            if self.run.monitor.publish() {
                self.shared.committer.hurry();
            }
        }
        if !self.group.is_ending() && self.credentials != self.run.routing.cluster.credentials() {
            self.end(Ending::Renew);
        }
        if self.run.routing.settings.exit_at_end && !self.group.is_ending() {
            self.watch_for_end(now)?;
        }
        Ok(())
    }
}

/// How often the partitions' status is brought up to date for their commits.
const PUBLISH_EVERY: Duration = Duration::from_millis(500);

const BETWEEN_JOINS: Duration = Duration::from_secs(3);

/// Comes between the end of one client and the start of the next.
fn between_clients(run: &mut Run, ending: Ending, turned_away: bool, left: bool) -> Ending {
    if !turned_away {
        run.predecessor = if left { Predecessor::Left } else { Predecessor::GivenUp };
    } else if ending == Ending::Renew && is_stopped_within(run, BETWEEN_JOINS) {
        info!(event = "stopping"; "stopping on a signal");
        return Ending::Exit(Exit::Clean);
    }
    ending
}

/// Waits for a signal while there is no client. It keeps turning, or a long backoff would pass for a hang.
fn is_stopped_within(run: &Run, mut time: Duration) -> bool {
    loop {
        run.monitor.turned();
        let step = time.min(BETWEEN_JOINS);
        time -= step;
        let is_stopped = runtime::recv_timeout(&run.watchdog.stop, step).is_ok();
        if is_stopped || time.is_zero() {
            return is_stopped;
        }
    }
}

/// Passes on what the partitions' threads have to tell.
struct Relay {
    poison_log: PoisonLog,
    events: Sender<Event>,
    survey: Sender<()>,
}

impl Listener for Relay {
    fn poison(
        &self,
        subject: Subject,
        record: &Record,
        why: &Refusal,
        copied_to: Option<&str>,
    ) -> Result<(), Failure> {
        report::poison(subject, record, why, copied_to, self.poison_log)
    }

    fn halted(&self) {
        runtime::send(&self.events, Event::Halted);
    }

    fn refetching(&self) {
        _ = self.survey.try_send(());
    }
}

/// How often the coordinator turns by itself: at rest, and while partitions are being given up.
const TICK: Duration = Duration::from_millis(100);
const BUSY_TICK: Duration = Duration::from_millis(4);

#[derive(Default)]
struct GroupState {
    waiting: VecDeque<(Rebalance, Vec<Partition>)>,
    owed: Option<Owed>,
    ending: Option<(Ending, Release)>,
    /// Assignments and revokes so far.
    changes: u64,
}

/// The rebalance that the group is waiting for us to answer.
enum Owed {
    /// Dropping the sender calls the look-up off.
    Assign {
        partitions: Vec<Partition>,
        due: Instant,
        _lookup: Sender<()>,
    },
    Unassign {
        partitions: Vec<Partition>,
        release: Release,
    },
}

impl GroupState {
    fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether it has had an assignment, and nothing is under way that would change it.
    fn is_steady(&self) -> bool {
        self.changes > 0 && self.owed.is_none() && !self.is_ending()
    }

    /// The longest wait before the next turn.
    fn tick(&self) -> Duration {
        let busy = self.is_ending() || matches!(self.owed, Some(Owed::Unassign { .. }));
        if busy { BUSY_TICK } else { TICK }
    }
}
