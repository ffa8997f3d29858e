//! Makes events for every command: the pure steps of `event`, with the schema registry around them.

mod permits;

use std::cell::Cell;
use std::time::Duration;

use crate::backoff::Backoff;
use crate::config::settings::REGISTRY_URL;
use crate::config::{Config, OnPoison, SchemaRegistry};
use crate::event::schema::framing::Frame;
use crate::event::schema::{Kind, Missing, Side};
use crate::event::{Outcome, Shape, Surroundings};
use crate::record::{Header, Record};
use crate::registry::{Lookup, Registry};
use crate::verdict::Failure;
use permits::Permits;

pub struct Settings {
    pub shape: Shape,
    pub registry: Option<SchemaRegistry>,
    pub backoff: Backoff,
    /// How long the registry must lack a schema before its records are poison. `None` is never.
    pub poison_after: Option<Duration>,
}

pub struct Shaper {
    shape: Shape,
    registry: Option<Registry>,
    permits: Permits,
}

impl Shaper {
    pub fn new(config: &Config) -> Result<Self, String> {
        Self::open(Settings {
            shape: config.shape.clone(),
            registry: config.schema_registry.clone(),
            backoff: config.engine.backoff,
            poison_after: (config.engine.on_poison != OnPoison::Log)
                .then_some(config.engine.stall_warning),
        })
    }

    /// Makes no connection. An error is a mistake in the settings.
    pub fn open(settings: Settings) -> Result<Self, String> {
        let Settings { shape, registry, backoff, poison_after } = settings;
        let registry = registry.map(|it| Registry::new(&it, backoff)).transpose()?;
        if let (Some(registry), Some(wait)) = (&registry, poison_after) {
            registry.poison_after(wait);
        }
        let permits = Permits::new(shape.max_record_bytes);
        Ok(Self { shape, registry, permits })
    }

    /// May wait for the registry. Calls `headers` only if a format or an expression reads them.
    pub fn event(&self, record: &Record, headers: &dyn Fn() -> Vec<Header>) -> Outcome {
        let permit = Cell::new(None);
        let before_heavy_work =
            || permit.set(Some(permit.take().unwrap_or_else(|| self.permits.acquire())));
        let decode = |side, bytes: &[u8]| {
            let frame = Frame::read(side, bytes, headers()).map_err(Outcome::Poison)?;
            // A wait for the registry must hold up no other partition.
            let was_heavy = permit.take().is_some();
            let decoded = self.decode(record, side, &frame);
            was_heavy.then(before_heavy_work);
            decoded
        };
        self.shape.event(
            record,
            &Surroundings { headers, decode: &decode, before_heavy_work: &before_heavy_work },
        )
    }

    fn decode(&self, record: &Record, side: Side, frame: &Frame) -> Result<String, Outcome> {
        let (id, name) = (frame.id, side.name());
        // Only under `auto`. The settings are at fault and not the record, so it waits.
        let Some(registry) = &self.registry else {
            return Err(Outcome::Unavailable(Failure {
                cause: format!("the {name} names schema {id}, but no schema registry is set"),
                remedy: Some(format!(
                    "set {REGISTRY_URL}, or pass the bytes on with --{name}-format base64"
                )),
                ..Failure::default()
            }));
        };
        let lookup = Lookup { topic: record.partition.topic.clone(), side, id };
        let found = registry.schema(&lookup).map_err(|missing| match missing {
            Missing::Unknown(reason) => Outcome::Poison(reason),
            Missing::Unavailable(failure) => Outcome::Unavailable(failure),
        })?;
        let payload = match found.kind {
            Kind::Protobuf => frame.protobuf(),
            Kind::Avro | Kind::Json => Ok(frame.payload.into()),
        };
        payload
            .and_then(|payload| found.schema.decode(&payload, self.shape.max_record_bytes))
            .map_err(|why| Outcome::Poison(format!("{why} (schema {id})")))
    }
}
