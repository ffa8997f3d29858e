//! The schema registry as all threads share it: each schema is fetched once, and then kept.

mod api;
mod single_flight;

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;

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

#[derive(Clone)]
struct TextBytes;

impl Weighter<Lookup, Arc<Compiled>> for TextBytes {
    /// The least weight bounds the number of schemas.
    fn weight(&self, _: &Lookup, schema: &Arc<Compiled>) -> u64 {
        schema.bytes.max(CACHED_BYTES / CACHED_SCHEMAS) as u64
    }
}

/// What `check` should say of one version of a subject.
pub struct Remark {
    /// The subject's latest version can't be used, so new records are likely to stall.
    pub is_grave: bool,
    pub text: String,
}

pub struct Registry {
    api: Api,
    cache: Cache<Lookup, Arc<Compiled>, TextBytes>,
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
            // So few expected entries make one shard, which has room for the largest schema.
            cache: Cache::with_weighter(32, CACHED_BYTES as u64, TextBytes),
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
                log::warn!(event = "schema_warning"; "{warning}");
            }
        }
        self.cache.insert(lookup.clone(), Arc::clone(&compiled));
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
