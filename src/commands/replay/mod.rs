//! `replay`: sends the poison topic's copies to Duraton again, Kafka Connect's dead letters among
//! them, and changes nothing in Kafka.
//!
//! A worker reads and sends. This thread only watches it, so that neither a request nor a broker
//! that hangs can keep the summary from being printed.

mod backlog;
mod choice;
mod output;
mod pass;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{ArgAction, ArgMatches};
use crossbeam_channel::{Receiver, bounded, select};
use jiff::Timestamp;
use log::{error, info, warn};

use super::arguments::{Subcommand, json, option, route, switch};
use super::output::{BAD_USAGE, FATAL, bad_usage};
use super::run::signals;
use super::setup::{self, ClientWarnings};
use crate::config::{Needs, Typed};
use crate::engine::{Exit, Replay, Watchdog};
use crate::kafka::Scan;
use crate::telemetry;
use crate::threads::spawn;
use choice::Choice;
use output::{Ending, Summary};
use pass::Pass;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "replay",
    define: |command| {
        command.about("Send the poison topic's records to Duraton again").args([
            switch("dry-run", "Count the copies by status and reason; send nothing"),
            option("status", "CODES", "Only copies with these statuses, such as 400,422,none")
                .action(ArgAction::Append),
            option("since", "TIME", "Only copies made at or after this time, or as 2h ago"),
            option("until", "TIME", "Only copies made before this time"),
            option("sink", "NAME", "Take this Kafka Connect sink's dead letters, not the group's")
                .action(ArgAction::Append),
            route(),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// How far past `shutdownTimeout` the last look at the topic may go. The watchdog comes after it.
const LAST_LOOK_GRACE: Duration = Duration::from_millis(400);

/// The error is an exit status too, and its cause has been told.
fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (choice, dry_run) = (Choice::parse(matches), matches.get_flag("dry-run"));
    let refusals = choice.as_ref().err().cloned().unwrap_or_default();
    let typed = &setup::with_routes(typed, matches);
    let config = setup::begin(typed, Needs::Copies, ClientWarnings::Logged, |_| refusals).config;
    let (config, choice) = config.zip(choice.ok()).ok_or(BAD_USAGE)?;
    let watchdog = Watchdog::start(signals(), config.engine.shutdown_timeout).map_err(bad_usage)?;
    let pass = Arc::new(Pass::new(config, choice, dry_run).map_err(bad_usage)?);
    let shutdown_timeout = pass.config.engine.shutdown_timeout;

    let work = in_background("replay", &pass, Pass::run);
    let ending = watch(&pass, &work, &watchdog.stop);
    let delivering = pass.engine.as_ref().filter(|engine| engine.stop());
    let (mut timeout, mut last_look) = (Scan::LONG_TIMEOUT, None);
    if ending == Ending::Interrupted {
        // Should the watchdog end the process, no summary has been printed.
        watchdog.ending(Exit::Fatal);
        info!(event = "stopping"; "stopping; a request in flight may finish");
        timeout = shutdown_timeout + LAST_LOOK_GRACE;
    }
    let (deadline, looked_at) = (Instant::now() + timeout, Timestamp::now());
    if !dry_run && pass.state().counted {
        last_look = Some(in_background("last-look", &pass, Pass::oldest_newcomer));
    }
    if let Some(engine) = delivering {
        _ = work.recv_timeout(shutdown_timeout);
        engine.abort();
    }
    let newcomer = last_look.and_then(|look| {
        let found = look.recv_deadline(deadline).unwrap_or(Err("Kafka did not answer".into()));
        found.unwrap_or_else(|problem| {
            warn!(event = "command_note"; "cannot tell what was copied meanwhile, so the --since below is not moved on: {problem}");
            Some(pass.choice.since.unwrap_or(0))
        })
    });

    let state = pass.state();
    if ending == Ending::Failed && !state.counted {
        return Err(FATAL);
    }
    // A copy from a clock that runs ahead must not hide those that are yet to be made.
    let limit = newcomer.unwrap_or(i64::MAX).min(looked_at.as_millisecond());
    let since = state.backlog.mark().filter(|_| state.counted).map(|mark| mark.min(limit));
    let since = since.max(pass.choice.since);
    let summary = Summary { topics: &pass.topics, state: &state, ending, dry_run, since };
    let unprinted = summary.print(matches.get_flag("json")) != 0;
    Ok(if unprinted || ending == Ending::Failed || state.refused.total() > 0 { FATAL } else { 0 })
}

fn in_background<T: Send + 'static>(
    name: &str,
    pass: &Arc<Pass>,
    work: impl FnOnce(&Pass) -> Result<T, String> + Send + 'static,
) -> Receiver<Result<T, String>> {
    let (tell, told) = bounded(1);
    let (pass, report) = (pass.clone(), tell.clone());
    if let Err(problem) = spawn(name, move || _ = report.send(work(&pass))) {
        _ = tell.send(Err(problem));
    }
    told
}

/// Keeps the operator informed until the work ends or a signal comes.
fn watch(pass: &Pass, work: &Receiver<Result<(), String>>, stop: &Receiver<()>) -> Ending {
    let ending = loop {
        select! {
            recv(work) -> result => match result {
                Ok(Err(problem)) => {
                    error!(event = "failed"; "{problem}");
                    break Ending::Failed;
                }
                _ => break Ending::Finished,
            },
            recv(stop) -> _ => break Ending::Interrupted,
            default(REDRAW_EVERY) => {
                let retrying = pass.engine.as_ref().and_then(Replay::watch);
                output::draw(&pass.state(), retrying);
            }
        }
    };
    telemetry::progress().finish_and_clear();
    ending
}
