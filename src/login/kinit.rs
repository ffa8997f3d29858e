//! Runs `sasl.kerberos.kinit.cmd`, once for all the clients. librdkafka would run it for each, on the
//! thread that keeps the group's heartbeat, and would log the command with any password in it.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use log::{info, warn};

use super::program;
use crate::config::{Cluster, KINIT, Live, Secret};
use crate::threads::{lock, spawn};

/// How long the first login is put off for the first ticket. After that it fails, and is retried.
const FIRST_RUN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) const REMEDY: &str = "run sasl.kerberos.kinit.cmd by hand, as this user";

/// Held during a run, since two at once can damage the cache.
static RUNNING: Mutex<()> = Mutex::new(());
static LAST_FAILURE: Mutex<Option<String>> = Mutex::new(None);

pub(super) struct Kinit {
    /// Those of a client that has the command.
    properties: BTreeMap<String, Live>,
    interval: Duration,
}

impl Kinit {
    /// Runs nothing. An error is a mistake in the settings.
    pub fn of(cluster: &Cluster) -> Result<Option<Self>, String> {
        let kinit = cluster.kerberos.as_ref().and_then(|it| it.kinit.as_ref());
        let properties =
            [&cluster.consumer, &cluster.producer].into_iter().find(|it| it.contains_key(KINIT));
        let Some((&(_, interval), properties)) = kinit.zip(properties) else { return Ok(None) };
        let kinit = Self { properties: properties.clone(), interval };
        kinit.line().map(|_| Some(kinit))
    }

    /// Goes on until `closed` is.
    pub fn start(self, closed: Receiver<()>) -> Result<(), String> {
        let (ran, has_run) = bounded(1);
        spawn("kinit", move || {
            loop {
                report(self.run().err());
                _ = ran.try_send(());
                if closed.recv_timeout(self.interval) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        })?;
        _ = has_run.recv_timeout(FIRST_RUN_TIMEOUT);
        Ok(())
    }

    /// As in librdkafka, `%{NAME}` stands for a property's value.
    fn line(&self) -> Result<Secret, String> {
        let unset = || format!("kafka.{KINIT} has a %{{NAME}} of no property that is set; set it");
        let value = |name: &str| self.properties.get(name).ok_or_else(unset)?.read();
        let template = value(KINIT)?;
        let (mut line, mut rest) = (String::new(), template.expose());
        while let Some((before, after)) = rest.split_once("%{") {
            let (name, after) = after.split_once('}').ok_or_else(unset)?;
            line.extend([before, value(name)?.expose()]);
            rest = after;
        }
        Ok(Secret::new(line + rest))
    }

    fn run(&self) -> Result<(), String> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", self.line()?.expose()]);
        let _alone = lock(&RUNNING);
        let (status, errors) =
            program::run(shell, Command::stderr).map_err(|why| format!("{KINIT} {why}"))?;
        // The shell's own complaints quote the command.
        match errors.lines().rfind(|line| line.starts_with("kinit: ")) {
            _ if status.success() => Ok(()),
            Some(said) => Err(format!("{KINIT} ended with {status} ({said})")),
            None => Err(format!("{KINIT} ended with {status}")),
        }
    }
}

fn report(failure: Option<String>) {
    let earlier = std::mem::replace(&mut *lock(&LAST_FAILURE), failure.clone());
    match (earlier, failure) {
        (None, Some(why)) => {
            warn!(event = "token_failed"; "cannot get a Kerberos ticket, and will retry: {why}; {REMEDY}")
        }
        (Some(_), None) => info!(event = "token_recovered"; "there is a Kerberos ticket again"),
        _ => {}
    }
}

/// Why the last run failed, if it did.
#[cfg(feature = "kerberos")]
pub(super) fn last_failure() -> Option<String> {
    lock(&LAST_FAILURE).clone()
}
