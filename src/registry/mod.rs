//! The schema registry as all threads share it: each schema is fetched once, and then kept.

mod api;
mod single_flight;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use crate::backoff::Backoff;
use crate::config::SchemaRegistry;
use crate::event::schema::framing::SchemaId;
use crate::event::schema::{Kind, Missing, Schema, Side};
use crate::threads::lock;
use crate::verdict::Failure;
use api::{Api, Document};
use single_flight::{SingleFlight, Turn};

const CACHED_SCHEMAS: usize = 4096;
/// Counted in the schemas' text, with their references.
const CACHED_BYTES: usize = 32 * 1024 * 1024;
/// Beyond the timeout, so that those who wait hear why the request failed.
const GRACE: Duration = Duration::from_secs(1);

/// A schema as a record names it. One id can be another schema in each of a registry's contexts,
/// and the topic's subject tells the registry which is meant.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub topic: Arc<str>,
    pub side: Side,
    pub id: SchemaId,
}

/// As Confluent's serializers name it by default.
fn subject(topic: &str, side: Side) -> String {
    format!("{topic}-{}", side.name())
}

pub struct Compiled {
    pub kind: Kind,
    pub schema: Schema,
    warnings: Vec<String>,
    /// Of its text, with its references.
    bytes: usize,
}

/// What `check` should say of one version of a subject.
pub struct Remark {
    /// The subject's latest version can't be used, so new records are likely to stall.
    pub is_grave: bool,
    pub text: String,
}

pub struct Registry {
    api: Api,
    cache: Cache<Lookup, Arc<Compiled>>,
    turns: Mutex<SingleFlight<Lookup>>,
    warned: Mutex<HashSet<String>>,
    fetch_ended: Condvar,
    wait_timeout: Duration,
}

impl Registry {
    /// Makes no connection. An error is a mistake in the settings, and says how to fix it.
    pub fn new(settings: &SchemaRegistry, backoff: Backoff) -> Result<Self, String> {
        Ok(Self {
            api: Api::new(settings)?,
            cache: Cache::new(CACHED_SCHEMAS, CACHED_BYTES),
            turns: Mutex::new(SingleFlight::new(backoff)),
            warned: Mutex::default(),
            fetch_ended: Condvar::new(),
            wait_timeout: settings.timeout.saturating_add(GRACE),
        })
    }

    /// Lets [`Self::schema`] call an id unknown, once the registry has done so for this long.
    pub fn poison_after(&self, wait: Duration) {
        lock(&self.turns).poison_after = Some(wait);
    }

    /// Blocks while the schema is fetched, by this thread or by another. An unknown id is only
    /// unavailable, unless [`Self::poison_after`] has passed.
    pub fn schema(&self, lookup: &Lookup) -> Result<Arc<Compiled>, Missing> {
        if let Some(schema) = self.cache.get(lookup) {
            return Ok(schema);
        }
        let began = Instant::now();
        let mut turns = lock(&self.turns);
        loop {
            // A fetch fills the cache before it gives up its turn, so none is repeated.
            if let Some(schema) = self.cache.get(lookup) {
                return Ok(schema);
            }
            match turns.ask(lookup, Instant::now()) {
                Turn::Fetch => break,
                Turn::Refused(missing) => return Err(missing),
                Turn::Wait => {
                    let left = self.wait_timeout.checked_sub(began.elapsed());
                    let left = left.ok_or_else(|| still_fetching(lookup.id))?;
                    let woken = self.fetch_ended.wait_timeout(turns, left);
                    turns = woken.unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
        drop(turns);
        let fetched = self.fetch(lookup);
        let outcome = lock(&self.turns).ended(lookup, fetched, Instant::now(), &mut rand::rng());
        self.fetch_ended.notify_all();
        outcome
    }

    /// Whether the registry answers as one, and lets this client in.
    pub fn probe(&self) -> Result<(), Failure> {
        match self.api.by_id(SchemaId::Number(1), None) {
            Ok(_) | Err(Missing::Unknown(_)) => Ok(()),
            Err(Missing::Unavailable(failure)) => Err(failure),
        }
    }

    /// Compiles each version of a topic's subject, the latest first, and gives `tell` what is
    /// wrong. Returns how many versions there are.
    pub fn review(
        &self,
        topic: &str,
        side: Side,
        tell: &mut dyn FnMut(Remark),
    ) -> Result<usize, Failure> {
        let (subject, versions) = self.api.versions(&subject(topic, side))?;
        for (age, version) in versions.iter().enumerate() {
            let name = format!("version {version} of {}", self.api.quote(&subject));
            let compiled = (self.api.by_version(&subject, *version, &name, None))
                .and_then(|document| self.compile(document, side, &name));
            match compiled {
                Ok(it) => {
                    it.warnings.into_iter().for_each(|text| tell(Remark { is_grave: false, text }))
                }
                Err(Missing::Unknown(text)) => tell(Remark { is_grave: age == 0, text }),
                Err(Missing::Unavailable(failure)) => return Err(failure),
            }
        }
        Ok(versions.len())
    }

    fn fetch(&self, lookup: &Lookup) -> Result<Arc<Compiled>, Missing> {
        let Lookup { topic, side, id } = lookup;
        let document = self.api.by_id(*id, Some(&subject(topic, *side)))?;
        let compiled = Arc::new(self.compile(document, *side, &format!("schema {id}"))?);
        log::debug!("fetched schema {id} from the registry");
        for warning in &compiled.warnings {
            if lock(&self.warned).insert(warning.clone()) {
                log::warn!("{warning}");
            }
        }
        self.cache.put(lookup.clone(), Arc::clone(&compiled), compiled.bytes);
        Ok(compiled)
    }

    /// `name` is what messages call the schema.
    fn compile(&self, mut document: Document, side: Side, name: &str) -> Result<Compiled, Missing> {
        let unusable = |why: String| {
            let remedy = format!("--{}-format base64 passes the bytes on", side.name());
            Missing::Unknown(format!("{name}: {why}; {remedy}"))
        };
        let rules = document.rule_set.take().unwrap_or_default();
        let of_rules = rules.judge(&|said| self.api.quote(said)).map_err(unusable)?;
        let (source, bytes) = api::with_references(&self.api, document, name)?;
        let schema = Schema::compile(&source).map_err(unusable)?;
        let warnings = of_rules.into_iter().chain(schema.warning());
        let warnings = warnings.map(|warning| format!("{name}: {warning}")).collect();
        Ok(Compiled { kind: source.kind, schema, warnings, bytes })
    }
}

fn still_fetching(id: SchemaId) -> Missing {
    Missing::Unavailable(Failure {
        cause: format!("the schema registry is slow, and has not given schema {id} yet"),
        remedy: Some("if this lasts, check the registry's health".into()),
        ..Failure::default()
    })
}

/// Values by key, bounded in number and in bytes. A hit takes only a shared lock.
struct Cache<K, T> {
    max_entries: usize,
    max_bytes: usize,
    held: RwLock<Held<K, T>>,
}

struct Held<K, T> {
    entries: HashMap<K, Entry<T>>,
    /// The next to be considered for eviction comes first.
    queue: VecDeque<K>,
    bytes: usize,
}

struct Entry<T> {
    value: T,
    bytes: usize,
    /// Spares the entry once. An exact order of use would need a write on every hit.
    used: AtomicBool,
}

impl<K: Clone + Eq + Hash, T: Clone> Cache<K, T> {
    fn new(max_entries: usize, max_bytes: usize) -> Self {
        let held = Held { entries: HashMap::new(), queue: VecDeque::new(), bytes: 0 };
        Self { max_entries, max_bytes, held: RwLock::new(held) }
    }

    fn get(&self, key: &K) -> Option<T> {
        let held = self.held.read().unwrap_or_else(PoisonError::into_inner);
        let entry = held.entries.get(key)?;
        if !entry.used.load(Ordering::Relaxed) {
            entry.used.store(true, Ordering::Relaxed);
        }
        Some(entry.value.clone())
    }

    /// `key` must not be there already.
    fn put(&self, key: K, value: T, bytes: usize) {
        let held = &mut *self.held.write().unwrap_or_else(PoisonError::into_inner);
        while (held.entries.len() >= self.max_entries || held.bytes + bytes > self.max_bytes)
            && let Some(oldest) = held.queue.pop_front()
        {
            if held.entries.get(&oldest).is_some_and(|e| e.used.swap(false, Ordering::Relaxed)) {
                held.queue.push_back(oldest);
            } else if let Some(evicted) = held.entries.remove(&oldest) {
                held.bytes -= evicted.bytes;
            }
        }
        held.entries.insert(key.clone(), Entry { value, bytes, used: AtomicBool::new(false) });
        held.queue.push_back(key);
        held.bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_bounds_hold_and_what_is_in_use_stays() {
        for (bytes, kept) in [(1, vec![0, 7, 8, 9]), (30, vec![0, 8, 9])] {
            let cache = Cache::new(4, 100);
            for id in 0..10 {
                cache.put(id, id, bytes);
                assert_eq!(cache.get(&0), Some(0));
            }
            assert_eq!(Vec::from_iter((0..10).filter_map(|id| cache.get(&id))), kept);
        }
    }
}
