//! Reads the config files again for a running connector. All that can go wrong is found out before
//! anything changes.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use crossbeam_channel::bounded;
use log::{error, info, warn};

use super::deliveries::{Duraton, as_ports, deliveries};
use super::setup::{login_probe, retry};
use crate::admin::{Reload, Reloaded};
use crate::config::settings::{
    AWS_REGION, BROKERS, CONTROL_TOPIC, EXIT_AT_END, GROUP, LOG_FORMAT, PROPERTY, TOPIC_REFRESH,
};
use crate::config::{
    Config, Live, Resolution, Setting, Subject, Typed, refuse_further_pipes, resolve,
};
use crate::engine::buffer::Buffer;
use crate::engine::ports::{Cluster, KafkaError, PoisonLog, Ports};
use crate::engine::{
    Monitor, Settings, StartPlan, Survey, assigns_too_many, discard, no_client, trial_producer,
};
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

    /// Finds what would end a start. A start on another cluster is left to be one, since `from` must
    /// apply to it.
    fn examine(&self, engine: &Settings, cluster_id: Option<String>) -> Result<(), String> {
        let client =
            self.cluster.outsider(bounded(1).0).map_err(|it| no_client("consumer", &it))?;
        let problem = retry(|| {
            let survey = client.connect().and_then(|()| Survey::take(engine, &*client))?;
            if cluster_id.as_ref().zip(survey.ids.cluster.as_ref()).is_some_and(|(a, b)| a != b) {
                return Ok(Some(takes_restart(format_args!("the cluster behind {BROKERS}"))));
            }
            let plan = StartPlan::find(engine, &*client, &survey)?;
            let lacking = plan.lacks_commits(engine, &survey);
            let lacking = lacking.map(|problem| format!("{problem}; {}", StartPlan::REMEDY));
            Ok(lacking.or_else(|| assigns_too_many(engine, &survey)))
        });
        client.discard();
        let unread =
            |error: KafkaError| format!("cannot look at the topics: {}", error.explained());
        problem.map_err(unread)?.map_or(Ok(()), Err)
    }
}

fn takes_restart(what: impl Display) -> String {
    format!("{what} has changed, which takes a restart; restart the connector, or change it back")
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

    fn next(&self, config: Config, cluster_id: Option<String>) -> Result<Self, String> {
        let old = &self.config;
        let deliveries = deliveries(&config, &self.deliveries)?;
        let is_of_clients =
            |setting| [&BROKERS, &PROPERTY, &AWS_REGION, &TOPIC_REFRESH].contains(&setting);
        let has_new_clients = old.written.changed(&config.written).any(is_of_clients);
        let kafka = match has_new_clients {
            true => Kafka::open(&config)?.verified(&config)?,
            false => self.kafka.clone(),
        };
        discard(trial_producer(&config.engine, &*kafka.cluster)?);
        if has_new_clients || !old.engine.source.chooses_as(&config.engine.source) {
            kafka.examine(&config.engine, cluster_id)?;
        }
        Ok(Self { config, deliveries, kafka })
    }

    fn needs_restart(&self, new: &Config) -> Vec<String> {
        let old = &self.config;
        let is_fixed = |setting: &&Setting| {
            setting.subject == Subject::Admin
                || [&GROUP, &CONTROL_TOPIC, &LOG_FORMAT].contains(setting)
                || (**setting == EXIT_AT_END && old.engine.exit_at_end != new.engine.exit_at_end)
        };
        // What is wrong with these shows only at the join, where it ends the process.
        let of_membership = ["group.instance.id", "group.protocol"].into_iter().filter(|key| {
            let [old, new] = [old, new].map(|it| it.cluster.consumer.get(*key).map(Live::read));
            old != new
        });
        let settings = old.written.changed(&new.written).filter(is_fixed).map(takes_restart);
        settings
            .chain(of_membership.map(|key| takes_restart(format_args!("kafka.{key}"))))
            .collect()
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
        refuse_further_pipes();
        let typed = typed.cloned().unwrap_or_default();
        Self { typed, monitor, poison_log, running: Mutex::new(running) }
    }

    fn prepare(&self, running: &Running) -> Result<(Running, Vec<String>), Vec<String>> {
        let files = &running.config.files;
        if let Some(pipe) = files.iter().find(|file| file.is_pipe) {
            let name = pipe.path.display();
            return Err(vec![format!(
                "{name} is a pipe, and can be read only once; restart the connector"
            )]);
        }
        let Resolution { config, findings, .. } = resolve(&self.typed, kafka::properties::check);
        let config = config.ok_or(findings.refusals)?;
        // A mask or a filter would be gone, if the other layers are enough to run on.
        let mut both = files.iter().zip(&config.files);
        if let Some((file, _)) = both.find(|(old, new)| new.is_empty && !old.is_empty) {
            let name = file.path.display();
            return Err(vec![format!(
                "{name} holds no settings, and may be half written; reload once it is whole"
            )]);
        }
        if let refusals @ [_, ..] = &running.needs_restart(&config)[..] {
            return Err(refusals.to_vec());
        }
        let next = running.next(config, self.monitor.cluster_id());
        Ok((next.map_err(|why| vec![why])?, findings.warnings))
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
                warnings.iter().for_each(|warning| warn!(event = "settings_warning"; "{warning}"));
                let reloaded =
                    Reloaded { reloaded: true, rebalances, warnings, refusals: Vec::new() };
                info!(event = "reloaded"; "{}", reloaded.summary());
                reloaded
            }
            Err(refusals) => {
                self.monitor.refuse_reload(refusals.join("; "));
                refusals
                    .iter()
                    .for_each(|why| error!(event = "reload_refused"; "the reload is refused, and nothing changes: {why}"));
                Reloaded { refusals, ..Reloaded::default() }
            }
        }
    }
}
