//! The first contact with the cluster. It comes before the group is joined, because only an outsider
//! can commit where a new group starts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{error, info, warn};

use super::buffer::Buffer;
use super::checkpoint::LogIdentity;
use super::metadata::Survey;
use super::monitor::Monitor;
use super::order_reader::OrderReader;
use super::ports::{Consumer, KafkaError};
use super::report;
use super::routing::Routing;
use super::settings::{MAX_PARTITIONS, START_TIMEOUT, Settings, Source, Speed};
use super::starts::{self, History, Seeds, StartPlan};
use super::state::{Splits, Totals};
use super::stopping::{Exit, Watchdog};
use crate::record::Partition;
use crate::runtime::{self, Random, select, spawn};

/// Files besides one connection a request: brokers, their wake-up pipes, and the standard streams.
const SPARE_FILES: u64 = 256;

/// What outlives one Kafka client.
pub struct Run {
    /// The coordinator follows a reload within a turn.
    pub routing: Arc<Routing>,
    pub monitor: Arc<Monitor>,
    pub buffer: Arc<Buffer>,
    pub watchdog: Watchdog,
    /// When a start with `exitAtEnd` must have reached its topics.
    pub give_up_at: Option<Instant>,
    pub predecessor: Predecessor,
    pub survey: Survey,
    pub seeds: Seeds,
    pub history: History,
    pub totals: Totals,
    pub orders: Arc<Mutex<OrderReader>>,
    /// The split records that were begun in partitions which it let go of, and may be given again.
    pub splits: BTreeMap<Partition, (LogIdentity, Splits)>,
}

/// An earlier client of this process. One that could not leave its group keeps its
/// `group.instance.id` until its session ends, and a broker's restart begins that session again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Predecessor {
    None,
    GivenUp,
    /// It left its group, to force a rebalance.
    Left,
    /// The group has refused the id since then.
    Holding(Instant),
}

impl Run {
    pub fn new(monitor: Arc<Monitor>, watchdog: Watchdog) -> Self {
        let routing = monitor.routing();
        let settings = &routing.settings;
        Self {
            give_up_at: settings.exit_at_end.then(|| runtime::now() + START_TIMEOUT),
            buffer: Buffer::new(settings.buffer_memory),
            routing,
            monitor,
            watchdog,
            predecessor: Predecessor::None,
            survey: Survey::default(),
            seeds: Seeds::default(),
            history: History::default(),
            totals: Totals::default(),
            orders: Arc::default(),
            splits: BTreeMap::new(),
        }
    }

    /// Takes the settings that are in force.
    pub fn follow(&mut self, routing: Arc<Routing>) {
        self.watchdog.set_shutdown_timeout(routing.settings.shutdown_timeout);
        self.routing = routing;
    }

    /// Whether a reload has called for new clients.
    pub fn is_outdated(&self) -> bool {
        self.monitor.routing().generation != self.routing.generation
    }
}

/// Fills in the survey and the seeds, or says how the process ends instead. After a reload,
/// `earlier` is what was read before it, to which `from` does not apply again.
pub fn reach_cluster(run: &mut Run, earlier: Option<&Source>) -> Result<(), Exit> {
    let mut announce = true;
    let (survey, mut seeds) = loop {
        announce |= run.is_outdated();
        run.follow(run.monitor.routing());
        if let Some(found) =
            try_with_current_credentials(run, earlier, std::mem::take(&mut announce))?
        {
            break found;
        }
    };
    run.seeds.append(&mut seeds);
    run.survey = survey;
    if run.buffer.limit() != run.routing.settings.buffer_memory {
        run.buffer = Buffer::new(run.routing.settings.buffer_memory);
    }
    // Later, it is for the coordinator to act on what the ids show.
    if earlier.is_none() {
        run.history.note(&run.survey.ids);
    }

    if let Some(problem) = assigns_too_many(&run.routing.settings, &run.survey) {
        return Err(fail(run, Exit::BadConfig, problem));
    }
    raise_file_limit(&run.routing.settings, &run.survey.partitions);
    Ok(())
}

pub fn assigns_too_many(settings: &Settings, survey: &Survey) -> Option<String> {
    let count = survey.partitions.len();
    (count > MAX_PARTITIONS && matches!(settings.source, Source::Assign(_))).then(|| {
        format!(
            "duraton.assign (--assign) comes to {count} partitions, and one process takes at most \
             {MAX_PARTITIONS}: split them between processes"
        )
    })
}

fn fail(run: &Run, exit: Exit, problem: String) -> Exit {
    // First, so that the process ends even if the line can't be written.
    run.watchdog.ending(exit);
    match exit {
        Exit::BadConfig => error!(event = "settings_refused"; "{problem}"),
        _ => error!(event = "failed"; "{problem}"),
    }
    exit
}

/// `None` if the credentials or the settings were replaced first.
fn try_with_current_credentials(
    run: &Run,
    earlier: Option<&Source>,
    announce: bool,
) -> Result<Option<(Survey, Seeds)>, Exit> {
    let (cluster, (wake, woken)) = (&run.routing.cluster, bounded(1));
    let credentials = cluster.credentials();
    let client = cluster
        .outsider(wake)
        .map_err(|error| fail(run, Exit::BadConfig, report::no_client("consumer", &error)))?;
    if announce {
        report::start(&run.routing.settings);
    }
    let ((tell, told), (_wanted, unwanted)) = (bounded(1), bounded(0));
    let (monitor, settings, asker) =
        (run.monitor.clone(), run.routing.settings.clone(), client.clone());
    let earlier = earlier.cloned();
    spawn("startup", move || ask(&monitor, &settings, earlier.as_ref(), &*asker, &tell, &unwanted))
        .map_err(|problem| fail(run, Exit::Fatal, problem))?;

    let result = loop {
        run.monitor.turned();
        // Only for the client's log lines and errors.
        client.poll();
        let answer = select! {
            recv(run.watchdog.stop) -> _ => Some(Err(Exit::Clean)),
            recv(told) -> answer => Some(answer.ok_or(Exit::Fatal)),
            recv(woken) -> _ => None,
            until(Some(runtime::now() + Duration::from_millis(100))) => None,
        };
        match answer {
            Some(Ok(found)) => break found.map(Some).map_err(|why| fail(run, Exit::Fatal, why)),
            Some(Err(Exit::Clean)) => {
                info!(event = "stopping"; "stopping on a signal");
                break Err(Exit::Clean);
            }
            Some(Err(exit)) => break Err(exit),
            None if run.give_up_at.is_some_and(|at| at <= runtime::now()) => {
                break Err(fail(run, Exit::Fatal, report::gave_up()));
            }
            None if cluster.credentials() != credentials || run.is_outdated() => break Ok(None),
            None => {}
        }
    };
    client.discard();
    result
}

/// The error says why the start must end.
type Findings = Result<(Survey, Seeds), String>;

fn ask(
    monitor: &Monitor,
    settings: &Settings,
    earlier: Option<&Source>,
    client: &dyn Consumer,
    tell: &Sender<Findings>,
    wanted: &Receiver<()>,
) {
    _ = client.connect();
    let (mut reported, mut last_problem) = (Survey::default(), String::new());
    for failures in 1.. {
        let problem = match monitor.survey(settings, client) {
            Err(error) => format!(
                "cannot reach Kafka at {}: {}",
                settings.brokers.join(","),
                client.last_error().unwrap_or(error).explained()
            ),
            Ok(survey) => {
                survey.report_since(&reported);
                match settle(settings, earlier, client, &survey) {
                    Ok(answer) => {
                        _ = tell.send(answer);
                        return;
                    }
                    Err(error) => {
                        reported = survey;
                        format!("cannot settle the starting positions: {}", error.explained())
                    }
                }
            }
        };
        // What librdkafka puts in brackets differs from one attempt to the next.
        let gist: String = problem.split('(').next().unwrap_or_default().into();
        if gist != last_problem {
            warn!(event = "start_waiting"; "{problem} (the connector keeps trying)");
            last_problem = gist;
        }
        let wait = settings.backoff.wait(failures, None, &mut Random);
        if !runtime::stays_open(wanted, wait) {
            return;
        }
    }
}

fn settle(
    settings: &Settings,
    earlier: Option<&Source>,
    client: &dyn Consumer,
    survey: &Survey,
) -> Result<Findings, KafkaError> {
    let plan = StartPlan::find(settings, client, survey)?.but_for(earlier);
    // A reload has been refused for that before it came so far.
    if let Some(problem) = plan.lacks_commits(settings, survey).filter(|_| earlier.is_none()) {
        return Ok(Err(format!("{problem}; {}", StartPlan::REMEDY)));
    }
    // At once: it would overwrite the commits of a member that came and went in the meantime.
    let seeds = starts::seed(settings, client, &plan)?;
    plan.describe(settings, client).inspect(|line| info!(event = "start_position"; "{line}"));
    if let Some(group) = settings.source.group().filter(|group| client.has_connect_tasks(group)) {
        warn!(event = "group_shared"; "the group {group} is shared, and {}", StartPlan::BESIDE_CONNECT);
    }
    Ok(Ok((survey.clone(), seeds)))
}

fn raise_file_limit(settings: &Settings, partitions: &[Partition]) {
    let mut counts = vec![0; settings.routes.len()];
    let routed = partitions.iter().filter_map(|it| settings.route_index(&it.topic));
    routed.take(MAX_PARTITIONS).for_each(|route| counts[route] += 1);
    let speeds = settings.routes.iter().map(|route| route.speed);
    // Idle senders keep their connections for a while, so about as many again may be open.
    let further = |(speed, count): (Speed, &usize)| {
        (count * (speed.concurrency - 1)).min(2 * speed.max_in_flight)
    };
    let partitions: usize = counts.iter().sum();
    let needed =
        (partitions + speeds.clone().zip(&counts).map(further).sum::<usize>()) as u64 + SPARE_FILES;
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit >= needed => {}
        Ok(limit) => warn!(
            event = "file_limit_low";
            "the open-file limit is {limit}, and {partitions} partitions at --concurrency {} may \
             need {needed}: raise it (ulimit -Hn)",
            speeds.map(|speed| speed.concurrency).max().unwrap_or(1)
        ),
        Err(error) => warn!(event = "file_limit_low"; "cannot raise the open-file limit: {error}"),
    }
}
