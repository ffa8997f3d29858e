//! Signals, and the watchdog that holds a stop to its deadline.

use std::process;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, never, select};
use log::warn;

use super::{Exit, spawn};
use crate::rules::release::EXIT_GRACE;

/// Gets a message at the first SIGTERM, SIGINT or SIGHUP. The second ends the process at once.
pub fn signals() -> Receiver<()> {
    let (tell, told) = bounded(1);
    let mut seen = false;
    let handler = ctrlc::set_handler(move || {
        if std::mem::replace(&mut seen, true) {
            process::exit(Exit::Fatal.code().into());
        }
        _ = tell.try_send(());
    });
    if let Err(error) = handler {
        warn!("cannot handle signals, so one will end the process without a last commit: {error}");
    }
    told
}

/// The request to stop. It passes through the watchdog, whose clock therefore starts even when the
/// coordinator is stuck, as it is when nobody reads the log's pipe. Dropping it calls the watchdog off.
pub struct Stop {
    pub asked: Receiver<()>,
    ending: Sender<Exit>,
}

impl Stop {
    pub fn watch(mut request: Receiver<()>, shutdown_timeout: Duration) -> Result<Self, String> {
        let (pass_on, asked) = bounded(1);
        let (ending, endings) = bounded(4);
        spawn("watchdog", move || {
            let (mut exit, mut alarm) = (Exit::Clean, None);
            loop {
                select! {
                    recv(request) -> message => {
                        request = never();
                        if message.is_err() {
                            continue;
                        }
                        _ = pass_on.try_send(());
                    }
                    recv(endings) -> message => match message {
                        Ok(ending) => exit = ending,
                        Err(_) => return,
                    },
                    // It logs nothing, since a blocked log may be why it is needed.
                    recv(alarm.map_or_else(never, crossbeam_channel::at)) -> _ => process::exit(exit.code().into()),
                }
                alarm.get_or_insert(Instant::now() + shutdown_timeout + EXIT_GRACE);
            }
        })?;
        Ok(Self { asked, ending })
    }

    /// The process is on its way out with this code.
    pub fn ending(&self, exit: Exit) {
        _ = self.ending.try_send(exit);
    }
}
