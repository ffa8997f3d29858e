//! Reads the config files again for a running connector. All that can go wrong is found out before
//! anything changes.

use std::sync::{Arc, Mutex};

use crossbeam_channel::bounded;
use log::{error, info, warn};

use super::deliveries::{Duraton, as_ports, deliveries};
use super::setup::{login_probe, retry};
use crate::admin::{Reload, Reloaded};
use crate::config::settings::{BROKERS, EXIT_AT_END, GROUP, LOG_FORMAT, PROPERTY, TOPIC_REFRESH};
use crate::config::{Config, HOLDS_NOTHING, Resolution, Setting, Subject, Typed, resolve};
use crate::engine::buffer::Buffer;
use crate::engine::ports::{Cluster, PoisonLog, Ports};
use crate::engine::{Monitor, StartPlan, Survey, discard, no_client, trial_producer};
use crate::kafka::{self, Clients};
use crate::login::Login;
use crate::threads::lock;

/// The settings in force, and the clients that were made of them.
pub(super) struct Running {
    config: Config,
    deliveries: Vec<Arc<Duraton>>,
    kafka: Kafka,
}

#[derive(Clone)]
struct Kafka {
    login: Arc<Login>,
    cluster: Arc<dyn Cluster>,
}

impl Kafka {
    fn open(config: &Config) -> Result<Self, String> {
        let login = Arc::new(Login::open(&config.cluster)?);
        login.watch(&config.cluster, login_probe(config))?;
        Ok(Self { cluster: Arc::new(Clients::new(&config.cluster, login.access())), login })
    }

    /// A start waits for a cluster that does not answer. A reload would leave one that does.
    fn verified(self, config: &Config) -> Result<Self, String> {
        let consumer =
            self.cluster.consumer(&Buffer::new(config.engine.buffer_memory), bounded(1).0);
        consumer.map_err(|error| no_client("consumer", &error))?.discard();
        self.login.verify(&config.cluster, &login_probe(config)).map_err(|why| {
            format!(
                "cannot reach Kafka at {} with the new settings: {why}",
                config.cluster.brokers.join(",")
            )
        })?;
        Ok(self)
    }

    /// What would end a start under `--from committed`.
    fn require_commits(&self, Config { engine, .. }: &Config) -> Result<(), String> {
        let client =
            self.cluster.outsider(bounded(1).0).map_err(|it| no_client("consumer", &it))?;
        let lacking = retry(|| {
            let survey = client.connect().and_then(|()| Survey::take(engine, &*client))?;
            Ok(StartPlan::find(engine, &*client, &survey)?.lacks_commits(engine, &survey))
        });
        client.discard();
        match lacking
            .map_err(|error| format!("cannot read the group's commits: {}", error.explained()))?
        {
            Some(problem) => Err(format!("{problem}; {}", StartPlan::REMEDY)),
            None => Ok(()),
        }
    }
}

impl Running {
    pub fn start(config: Config) -> Result<Self, String> {
        let (deliveries, kafka) = (deliveries(&config, &[])?, Kafka::open(&config)?);
        discard(trial_producer(&config.engine, &*kafka.cluster)?);
        Ok(Self { config, deliveries, kafka })
    }

    pub fn ports(&self, poison_log: PoisonLog) -> Ports {
        Ports {
            cluster: self.kafka.cluster.clone(),
            deliveries: as_ports(&self.deliveries),
            poison_log,
        }
    }

    fn next(&self, config: Config) -> Result<Self, String> {
        let old = &self.config;
        let deliveries = deliveries(&config, &self.deliveries)?;
        let is_of_clients = |setting| [&BROKERS, &PROPERTY, &TOPIC_REFRESH].contains(&setting);
        let kafka = match old.written.changed(&config.written).any(is_of_clients) {
            true => Kafka::open(&config)?.verified(&config)?,
            false => self.kafka.clone(),
        };
        discard(trial_producer(&config.engine, &*kafka.cluster)?);
        if config.engine.needs_commits && !old.engine.source.chooses_as(&config.engine.source) {
            kafka.require_commits(&config)?;
        }
        Ok(Self { config, deliveries, kafka })
    }

    fn needs_restart(&self, new: &Config) -> Vec<String> {
        let old = &self.config;
        let is_fixed = |setting: &&Setting| {
            setting.subject == Subject::Admin
                || [&GROUP, &LOG_FORMAT].contains(setting)
                || (**setting == EXIT_AT_END && old.engine.exit_at_end != new.engine.exit_at_end)
        };
        let refusal = |setting| {
            format!(
                "{setting} has changed, which takes a restart; restart the connector, or change it back"
            )
        };
        old.written.changed(&new.written).filter(is_fixed).map(refusal).collect()
    }
}

pub(super) struct Reloader {
    /// The flags and the variables, which name the files.
    typed: Typed,
    monitor: Arc<Monitor>,
    poison_log: PoisonLog,
    running: Mutex<Running>,
}

impl Reloader {
    pub fn new(
        running: Running,
        typed: Option<&Typed>,
        monitor: Arc<Monitor>,
        poison_log: PoisonLog,
    ) -> Self {
        let typed = typed.cloned().unwrap_or_default();
        Self { typed, monitor, poison_log, running: Mutex::new(running) }
    }

    fn prepare(&self, running: &Running) -> Result<(Running, Vec<String>), Vec<String>> {
        let Resolution { config, findings, .. } = resolve(&self.typed, kafka::properties::check);
        // Without it a mask or a filter would be gone, if the flags are enough to run on.
        if let Some(empty) = findings.warnings.iter().find(|it| it.ends_with(HOLDS_NOTHING)) {
            return Err(vec![format!("{empty}, and may be half written; reload once it is whole")]);
        }
        let config = config.ok_or(findings.refusals)?;
        if let refusals @ [_, ..] = &running.needs_restart(&config)[..] {
            return Err(refusals.to_vec());
        }
        Ok((running.next(config).map_err(|why| vec![why])?, findings.warnings))
    }
}

impl Reload for Reloader {
    fn reload(&self) -> Reloaded {
        let mut running = lock(&self.running);
        match self.prepare(&running) {
            Ok((next, warnings)) => {
                let rebalances =
                    self.monitor.reload(next.config.engine.clone(), next.ports(self.poison_log));
                *running = next;
                warnings.iter().for_each(|warning| warn!("{warning}"));
                let reloaded =
                    Reloaded { reloaded: true, rebalances, warnings, refusals: Vec::new() };
                info!("{}", reloaded.summary());
                reloaded
            }
            Err(refusals) => {
                self.monitor.refuse_reload(refusals.join("; "));
                refusals
                    .iter()
                    .for_each(|why| error!("the reload is refused, and nothing changes: {why}"));
                Reloaded { refusals, ..Reloaded::default() }
            }
        }
    }
}
