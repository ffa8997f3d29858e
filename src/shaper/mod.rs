//! Makes events for every command: the pure steps of `event`, with the schema registry around them.

use crate::config::{Config, OnPoison};
use crate::duraton::Registry;
use crate::event::schema::Missing;
use crate::event::schema::framing::unframe;
use crate::event::{Outcome, Shape, Surroundings};
use crate::record::{Header, Record};

pub struct Shaper {
    shape: Shape,
    registry: Option<Registry>,
}

impl Shaper {
    pub fn new(config: &Config) -> Result<Self, String> {
        let shape = config.shape.clone();
        let registry = config.schema_registry.as_ref().filter(|_| shape.uses_registry());
        let registry = registry.map(|it| Registry::new(it, config.backoff)).transpose()?;
        // Duraton never refused a record whose schema is missing, so no policy may discard it.
        if let Some(registry) = registry.as_ref().filter(|_| config.on_poison != OnPoison::Log) {
            registry.poison_after(config.stall_warning);
        }
        Ok(Self { shape, registry })
    }

    /// May wait for the registry. Calls `headers` only if an expression can read them.
    pub fn event(&self, record: &Record, headers: &dyn Fn() -> Vec<Header>) -> Outcome {
        let around = Surroundings { headers, decode: &|_side, bytes| self.decode(bytes) };
        self.shape.event(record, &around)
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, Outcome> {
        let Some(registry) = &self.registry else {
            return Err(Outcome::Poison("there is no registry; set --schema-registry".into()));
        };
        let (id, payload) = unframe(bytes).map_err(Outcome::Poison)?;
        let schema = registry.schema(id).map_err(|missing| match missing {
            Missing::Unknown(reason) => Outcome::Poison(reason),
            Missing::Unavailable(failure) => Outcome::Unavailable(failure),
        })?;
        schema
            .decode(payload, self.shape.max_record_bytes)
            .map_err(|why| Outcome::Poison(format!("{why} (schema {id})")))
    }
}
