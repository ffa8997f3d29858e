//! The first contact with the cluster. It comes before the group is joined, because only an outsider
//! can commit where a new group starts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use log::{error, info, warn};

use super::buffer::Buffer;
use super::metadata::Survey;
use super::monitor::Monitor;
use super::ports::{Consumer, KafkaError, Ports};
use super::report;
use super::settings::{MAX_PARTITIONS, START_TIMEOUT, Settings, Source, Speed};
use super::starts::{self, History, Seeds, StartPlan};
use super::state::Totals;
use super::stopping::{Exit, Watchdog};
use crate::runtime::{self, Random, select, spawn};

/// Files besides one connection a request: brokers, their wake-up pipes, and the standard streams.
const SPARE_FILES: u64 = 256;

/// What outlives one Kafka client.
pub struct Run {
    pub settings: Arc<Settings>,
    pub ports: Ports,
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
    pub fn new(monitor: Arc<Monitor>, ports: Ports, watchdog: Watchdog) -> Self {
        let settings = monitor.settings.clone();
        Self {
            give_up_at: settings.exit_at_end.then(|| runtime::now() + START_TIMEOUT),
            buffer: Buffer::new(settings.buffer_memory),
            settings,
            ports,
            monitor,
            watchdog,
            predecessor: Predecessor::None,
            survey: Survey::default(),
            seeds: Seeds::default(),
            history: History::default(),
            totals: Totals::default(),
        }
    }
}

/// Fills in the survey and the seeds, or says how the process ends instead.
pub fn reach_cluster(run: &mut Run) -> Result<(), Exit> {
    let mut announce = true;
    (run.survey, run.seeds) = loop {
        if let Some(found) = try_with_current_credentials(run, std::mem::take(&mut announce))? {
            break found;
        }
    };
    run.history.note(&run.survey.ids);

    let count = run.survey.partitions.len();
    if count > MAX_PARTITIONS && matches!(run.settings.source, Source::Assign(_)) {
        return Err(fail(
            run,
            Exit::BadConfig,
            format!(
                "duraton.assign (--assign) comes to {count} partitions, and one process takes at most \
                 {MAX_PARTITIONS}: split them between processes"
            ),
        ));
    }
    raise_file_limit(count.min(MAX_PARTITIONS), &run.settings.speed);
    Ok(())
}

fn fail(run: &Run, exit: Exit, problem: String) -> Exit {
    // First, so that the process ends even if the line can't be written.
    run.watchdog.ending(exit);
    error!("{problem}");
    exit
}

/// `None` if the credentials were replaced first.
fn try_with_current_credentials(
    run: &Run,
    announce: bool,
) -> Result<Option<(Survey, Seeds)>, Exit> {
    let (cluster, (wake, woken)) = (&run.ports.cluster, bounded(1));
    let credentials = cluster.credentials();
    let client = cluster
        .outsider(wake)
        .map_err(|error| fail(run, Exit::BadConfig, report::no_client("consumer", &error)))?;
    if announce {
        report::start(&run.settings);
    }
    let ((tell, told), (_wanted, unwanted)) = (bounded(1), bounded(0));
    let (monitor, asker) = (run.monitor.clone(), client.clone());
    spawn("startup", move || ask(&monitor, &*asker, &tell, &unwanted))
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
                info!("stopping on a signal");
                break Err(Exit::Clean);
            }
            Some(Err(exit)) => break Err(exit),
            None if run.give_up_at.is_some_and(|at| at <= runtime::now()) => {
                break Err(fail(run, Exit::Fatal, report::gave_up()));
            }
            None if cluster.credentials() != credentials => break Ok(None),
            None => {}
        }
    };
    client.discard();
    result
}

/// The error says why the start must end.
type Findings = Result<(Survey, Seeds), String>;

fn ask(monitor: &Monitor, client: &dyn Consumer, tell: &Sender<Findings>, wanted: &Receiver<()>) {
    let settings = &*monitor.settings;
    _ = client.connect();
    let (mut reported, mut last_problem) = (Survey::default(), String::new());
    for failures in 1.. {
        let problem = match monitor.survey(client) {
            Err(error) => format!(
                "cannot reach Kafka at {}: {}",
                settings.brokers.join(","),
                client.last_error().unwrap_or(error).explained()
            ),
            Ok(survey) => {
                survey.report_since(&reported);
                match settle(settings, client, &survey) {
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
            warn!("{problem} (the connector keeps trying)");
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
    client: &dyn Consumer,
    survey: &Survey,
) -> Result<Findings, KafkaError> {
    let plan = StartPlan::find(settings, client, survey)?;
    if let Some(problem) = plan.lacks_commits(settings, survey) {
        return Ok(Err(format!("{problem}; {}", StartPlan::REMEDY)));
    }
    // At once: it would overwrite the commits of a member that came and went in the meantime.
    let seeds = starts::seed(settings, client, &plan)?;
    plan.describe(settings, client).inspect(|line| info!("{line}"));
    Ok(Ok((survey.clone(), seeds)))
}

fn raise_file_limit(partitions: usize, speed: &Speed) {
    // Idle senders keep their connections for a while, so about as many again may be open.
    let further = (partitions * (speed.concurrency - 1)).min(2 * speed.max_in_flight);
    let needed = (partitions + further) as u64 + SPARE_FILES;
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(limit) if limit >= needed => {}
        Ok(limit) => warn!(
            "the open-file limit is {limit}, and {partitions} partitions at --concurrency {} may \
             need {needed}: raise it (ulimit -Hn)",
            speed.concurrency
        ),
        Err(error) => warn!("cannot raise the open-file limit: {error}"),
    }
}
