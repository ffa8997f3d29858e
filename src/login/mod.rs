//! Keeps Kafka's credentials current: tokens are renewed, and files are watched.

mod rotation;
mod tokens;

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::config::{Config, Snapshot};
use crate::http::TokenClient;
use crate::kafka::Access;
use crate::threads::spawn;

/// Its threads end when it is dropped.
pub struct Login {
    access: Arc<Access>,
    _open: Sender<()>,
    closed: Receiver<()>,
}

/// Reads the credentials, and starts to fetch tokens if they are used. An error is a mistake in the
/// settings.
pub fn open(config: &Config) -> Result<Login, String> {
    let (open, closed) = bounded(0);
    let login =
        Login { access: Access::new(Snapshot::take(&config.cluster)?), _open: open, closed };
    if let Some(oauth) = config.cluster.oauth.clone() {
        let client = TokenClient::new(&oauth.client, oauth.ca_file.as_deref(), tokens::TIMEOUT)?;
        let backoff = config.engine.backoff;
        login.start("kafka-token", move |access, closed| {
            tokens::renew(&client, &oauth, backoff, access, closed)
        })?;
    }
    Ok(login)
}

impl Login {
    pub fn access(&self) -> &Arc<Access> {
        &self.access
    }

    /// Follows changes to the files that credentials come from.
    pub fn watch_files(&self, config: Arc<Config>) -> Result<(), String> {
        if !self.access.snapshot().can_change(&config.cluster) {
            return Ok(());
        }
        self.start("rotation", move |access, closed| rotation::watch(&config, access, closed))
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
