//! The first contact with the cluster. It comes before the consumer is made, because the consumer's
//! fetch sizes depend on how many partitions there are.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, at, bounded, never, select};
use log::{error, info, warn};

use super::starts::{self, Seeds, StartPlan};
use super::topics::Survey;
use super::{Exit, Run, report, spawn};
use crate::config::{Config, MAX_PARTITIONS, Source, Speed};
use crate::kafka::{Consumer, KafkaError};

/// How long a start with `exitAtEnd` may take to reach its topics.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Files besides one connection a request: brokers, their wake-up pipes, and the standard streams.
const SPARE_FILES: u64 = 256;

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
    if count > MAX_PARTITIONS && matches!(run.config.source, Source::Assign(_)) {
        return Err(fail(
            run,
            Exit::BadConfig,
            format!(
                "duraton.assign (--assign) comes to {count} partitions, and one process takes at most \
                 {MAX_PARTITIONS}: split them between processes"
            ),
        ));
    }
    raise_file_limit(count.min(MAX_PARTITIONS), &run.config.speed);
    Ok(())
}

fn fail(run: &Run, exit: Exit, problem: String) -> Exit {
    // First, so that the process ends even if the line can't be written.
    run.stop.ending(exit);
    error!("{problem}");
    exit
}

/// `None` if the credentials were replaced first.
fn try_with_current_credentials(
    run: &Run,
    announce: bool,
) -> Result<Option<(Survey, Seeds)>, Exit> {
    let (access, (wake, woken)) = (run.login.access(), bounded(1));
    let credentials = access.generation();
    let client = Consumer::outsider(&run.config, access, wake)
        .map_err(|error| fail(run, Exit::BadConfig, report::no_client("consumer", &error)))?;
    if announce {
        report::start(&run.config);
    }
    let (client, (tell, told), (_wanted, unwanted)) = (Arc::new(client), bounded(1), bounded(0));
    let (config, asker) = (run.config.clone(), client.clone());
    spawn("startup", move || ask(&config, &asker, &tell, &unwanted))
        .map_err(|problem| fail(run, Exit::Fatal, problem))?;

    let give_up = run.give_up_at.map_or_else(never, at);
    let result = loop {
        run.monitor.turned();
        // Only for the client's log lines and errors.
        client.poll();
        select! {
            recv(woken) -> _ => {}
            recv(told) -> answer => break match answer {
                Ok(Ok(found)) => Ok(Some(found)),
                Ok(Err(problem)) => Err(fail(run, Exit::Fatal, problem)),
                Err(_) => Err(Exit::Fatal),
            },
            recv(give_up) -> _ => break Err(fail(run, Exit::Fatal, report::gave_up())),
            recv(run.stop.asked) -> _ => {
                info!("stopping on a signal");
                break Err(Exit::Clean);
            }
            default(Duration::from_millis(100)) => {}
        }
        if access.generation() != credentials {
            break Ok(None);
        }
    };
    client.discard();
    result
}

/// The error says why the start must end.
type Answer = Result<(Survey, Seeds), String>;

fn ask(config: &Config, client: &Consumer, tell: &Sender<Answer>, wanted: &Receiver<()>) {
    _ = client.connect();
    let (mut reported, mut last_problem) = (Survey::default(), String::new());
    for failures in 1.. {
        let problem = match Survey::take(config, client) {
            Err(error) => format!(
                "cannot reach Kafka at {}: {}",
                config.cluster.brokers.join(","),
                client.last_error().unwrap_or(error).explained()
            ),
            Ok(survey) => {
                survey.report_since(&reported);
                match settle(config, client, &survey) {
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
        let wait = config.backoff.wait(failures, None, &mut rand::rng());
        if wanted.recv_timeout(wait) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

fn settle(config: &Config, client: &Consumer, survey: &Survey) -> Result<Answer, KafkaError> {
    let plan = StartPlan::find(config, client, survey)?;
    if let Some(problem) = plan.lacks_commits(config, survey) {
        return Ok(Err(format!("{problem}; {}", StartPlan::REMEDY)));
    }
    let line = plan.describe(config, client);
    let seeds = starts::seed(config, client, &plan)?;
    line.inspect(|line| info!("{line}"));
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
