//! Keeps Kafka's credentials current: tokens are renewed, and files are watched.

mod rotation;
mod tokens;

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::config::{Cluster, Config, KafkaOAuth, OnPoison, Snapshot, Source};
use crate::http::TokenClient;
use crate::kafka::Access;
use crate::threads::spawn;

/// Its threads end when it is dropped.
pub struct Login {
    access: Arc<Access>,
    _open: Sender<()>,
    closed: Receiver<()>,
}

/// What a broker is asked, to find out whether new credentials work.
pub struct Probe {
    pub topic: Option<String>,
    pub has_producer: bool,
}

pub fn open(config: &Config) -> Result<Login, String> {
    Login::open(&config.cluster)
}

/// Finds the mistakes that [`Login::open`] would find in these settings, and fetches no token.
pub fn check_oauth(oauth: &KafkaOAuth) -> Result<(), String> {
    TokenClient::new(&oauth.client, oauth.ca_file.as_deref(), tokens::TIMEOUT).map(drop)
}

impl Login {
    /// Reads the credentials, and starts to fetch tokens if they are used. An error is a mistake in
    /// the settings.
    pub fn open(cluster: &Cluster) -> Result<Self, String> {
        let (open, closed) = bounded(0);
        let login = Self { access: Access::new(Snapshot::take(cluster)?), _open: open, closed };
        if let Some(oauth) = cluster.oauth.clone() {
            let client =
                TokenClient::new(&oauth.client, oauth.ca_file.as_deref(), tokens::TIMEOUT)?;
            let backoff = cluster.backoff;
            login.start("kafka-token", move |access, closed| {
                tokens::renew(&client, &oauth, backoff, access, closed)
            })?;
        }
        Ok(login)
    }

    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    pub fn watch_files(&self, config: Arc<Config>) -> Result<(), String> {
        let topic = match &config.engine.source {
            Source::Group { topics, .. } => topics.listed.first(),
            Source::Assign(topics) => topics.keys().next(),
        };
        let has_producer = matches!(config.engine.on_poison, OnPoison::Produce { .. });
        self.watch(&config.cluster, Probe { topic: topic.cloned(), has_producer })
    }

    /// Follows changes to the files that credentials come from.
    pub fn watch(&self, cluster: &Cluster, probe: Probe) -> Result<(), String> {
        if !self.access.snapshot().can_change(cluster) {
            return Ok(());
        }
        let cluster = cluster.clone();
        self.start("rotation", move |access, closed| {
            rotation::watch(&cluster, &probe, access, closed)
        })
    }

    fn start(
        &self,
        name: &str,
        work: impl FnOnce(&Access, &Receiver<()>) + Send + 'static,
    ) -> Result<(), String> {
        let (access, closed) = (self.access.clone(), self.closed.clone());
        spawn(name, move || work(&access, &closed)).map(drop)
    }
}
