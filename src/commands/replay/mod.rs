//! `replay`: sends the poison topic's copies to Duraton again, and changes nothing in Kafka.
//!
//! A worker reads and sends. This thread only watches it, so that neither a request nor a broker
//! that hangs can keep the summary from being printed.

mod backlog;
mod choice;
mod courier;
mod output;
mod pass;
mod tally;

use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Arg, ArgAction, ArgMatches};
use crossbeam_channel::{Receiver, bounded, select};
use jiff::Timestamp;
use log::{error, info, warn};

use super::arguments::{Subcommand, json, switch};
use super::output::{BAD_USAGE, FATAL};
use super::setup::{self, ClientWarnings};
use crate::commands::run::signals;
use crate::config::{Needs, Typed};
use crate::duraton::Client;
use crate::engine::{Exit, Watchdog};
use crate::telemetry;
use crate::threads::spawn;
use choice::Choice;
use courier::Courier;
use output::Summary;
use pass::Pass;

pub(super) const SUBCOMMAND: Subcommand = Subcommand {
    name: "replay",
    define: |command| {
        let valued = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
        command.about("Send the poison topic's records to Duraton again").args([
            switch("dry-run", "Count the copies by status and reason; send nothing"),
            valued("status", "CODES", "Only copies with these statuses, such as 400,422,none")
                .action(ArgAction::Append),
            valued("since", "TIME", "Only copies made at or after this RFC 3339 time"),
            valued("until", "TIME", "Only copies made before this time"),
            json(),
        ])
    },
    takes_settings: true,
    run,
};

const REDRAW_EVERY: Duration = Duration::from_millis(100);

/// How far past `shutdownTimeout` the last look at the topic may go. The watchdog comes after it.
const LAST_LOOK_GRACE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Finished,
    Interrupted,
    Failed,
}

/// The error is an exit status too, and its cause has been told.
fn run(matches: &ArgMatches, typed: &Typed) -> Result<u8, u8> {
    let (choice, dry_run) = (Choice::parse(matches), matches.get_flag("dry-run"));
    let refusals = choice.as_ref().err().cloned().unwrap_or_default();
    let config = setup::begin(typed, Needs::Copies, ClientWarnings::Logged, |_| refusals).config;
    let (config, choice) = config.zip(choice.ok()).ok_or(BAD_USAGE)?;
    let unfit = |problem: String| {
        error!("{problem}");
        BAD_USAGE
    };
    let watchdog = Watchdog::start(signals(), config.engine.shutdown_timeout).map_err(unfit)?;
    let (halt, halted) = bounded(0);
    let pass = Arc::new(Pass::new(config, choice, halted).map_err(unfit)?);
    let config = &pass.config;
    let courier = (!dry_run).then(|| {
        let http = Client::new(&config.destination, config.engine.log_payloads)?;
        Ok(Courier::new(&pass, setup::shaper(config)?, http.sender()))
    });
    let courier = courier.transpose().map_err(unfit)?;
    let abort = courier.as_ref().map(Courier::abort_handle);

    let work = in_background("replay", &pass, |pass| pass.run(courier));
    let ending = watch(&pass, &work, &watchdog.stop);
    drop(halt);
    let (mut patience, mut last_look) = (pass::PATIENCE, None);
    if ending == Ending::Interrupted {
        // Should the watchdog end the process, no summary has been printed.
        watchdog.ending(Exit::Fatal);
        info!("stopping; a request in flight may finish");
        patience = config.engine.shutdown_timeout + LAST_LOOK_GRACE;
    }
    let (deadline, looked_at) = (Instant::now() + patience, Timestamp::now());
    if !dry_run && pass.state().counted {
        last_look = Some(in_background("last-look", &pass, Pass::oldest_newcomer));
    }
    if ending == Ending::Interrupted && pass.state().in_hand.is_some() {
        _ = work.recv_timeout(config.engine.shutdown_timeout);
        abort.inspect(|abort| abort.abort());
    }
    let newcomer = last_look.and_then(|look| {
        let found = look.recv_deadline(deadline).unwrap_or(Err("Kafka did not answer".into()));
        found.unwrap_or_else(|problem| {
            warn!("cannot tell what was copied meanwhile, so the --since below is not moved on: {problem}");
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
    let summary = Summary { topic: &pass.topic, state: &state, ending, dry_run, since };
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
                    error!("{problem}");
                    break Ending::Failed;
                }
                _ => break Ending::Finished,
            },
            recv(stop) -> _ => break Ending::Interrupted,
            default(REDRAW_EVERY) => {
                courier::warn_if_stalled(pass);
                let bar = output::bar(&pass.state());
                telemetry::footer(&bar);
            }
        }
    };
    telemetry::footer("");
    ending
}
