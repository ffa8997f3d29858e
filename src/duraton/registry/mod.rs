//! The schema registry as all threads share it: each schema is fetched once, and then kept.

mod api;
mod cache;
mod references;
mod turns;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::config::SchemaRegistry;
use crate::event::schema::{Missing, Schema};
use crate::rules::backoff::Backoff;
use crate::rules::verdict::Failure;
use crate::threads::lock;
use api::Api;
use cache::Cache;
use turns::{Turn, Turns};

const CACHED_SCHEMAS: usize = 4096;
/// Counted in the schemas' text, with their references.
const CACHED_BYTES: usize = 32 * 1024 * 1024;
/// Beyond the timeout, so that those who wait hear why the request failed.
const GRACE: Duration = Duration::from_secs(1);

pub struct Registry {
    api: Api,
    cache: Cache<Arc<Schema>>,
    turns: Mutex<Turns>,
    fetch_ended: Condvar,
    patience: Duration,
}

impl Registry {
    /// Makes no connection. An error is a mistake in the settings, and says how to mend it.
    pub fn new(settings: &SchemaRegistry, backoff: Backoff) -> Result<Self, String> {
        Ok(Self {
            api: Api::new(settings)?,
            cache: Cache::new(CACHED_SCHEMAS, CACHED_BYTES),
            turns: Mutex::new(Turns::new(backoff)),
            fetch_ended: Condvar::new(),
            patience: settings.timeout.saturating_add(GRACE),
        })
    }

    /// Lets [`Self::schema`] call an id unknown, once the registry has done so for this long.
    pub fn poison_after(&self, wait: Duration) {
        self.turns().poison_after = Some(wait);
    }

    /// Blocks while the schema is fetched, by this thread or by another. An unknown id is only
    /// unavailable, unless [`Self::poison_after`] has passed.
    pub fn schema(&self, id: u32) -> Result<Arc<Schema>, Missing> {
        if let Some(schema) = self.cache.get(id) {
            return Ok(schema);
        }
        let began = Instant::now();
        let mut turns = self.turns();
        loop {
            // A fetch fills the cache before it gives up its turn, so none is repeated.
            if let Some(schema) = self.cache.get(id) {
                return Ok(schema);
            }
            match turns.ask(id, Instant::now()) {
                Turn::Fetch => break,
                Turn::Refused(missing) => return Err(missing),
                Turn::Wait => {
                    let left = self.patience.checked_sub(began.elapsed());
                    let left = left.ok_or_else(|| api::still_fetching(id))?;
                    let woken = self.fetch_ended.wait_timeout(turns, left);
                    turns = woken.unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
        drop(turns);
        let fetched = self.fetch(id);
        let outcome = self.turns().ended(id, fetched, Instant::now(), &mut rand::rng());
        self.fetch_ended.notify_all();
        outcome
    }

    /// Whether the registry answers as one, and lets this client in.
    pub fn probe(&self) -> Result<(), Failure> {
        match self.api.by_id(1) {
            Ok(_) | Err(Missing::Unknown(_)) => Ok(()),
            Err(Missing::Unavailable(failure)) => Err(failure),
        }
    }

    fn fetch(&self, id: u32) -> Result<Arc<Schema>, Missing> {
        let (source, bytes) = references::gather(&self.api, id)?;
        let schema = Schema::compile(&source)
            .map_err(|why| Missing::Unknown(format!("schema {id}: {why}")))?;
        log::debug!("fetched schema {id} from the registry");
        let schema = Arc::new(schema);
        self.cache.put(id, Arc::clone(&schema), bytes);
        Ok(schema)
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        lock(&self.turns)
    }
}
