//! Makes events for every command: the pure steps of `event`, with the schema registry around them.

use std::cell::Cell;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::config::settings::REGISTRY_URL;
use crate::event::schema::framing::Frame;
use crate::event::schema::{Kind, Missing, Side};
use crate::event::{Expression, Outcome, Shape, Split, Surroundings, most_bytes};
use crate::ffi::trim_heap;
use crate::record::{Header, Record};
use crate::registry::{Lookup, Registry};
use crate::threads::{bytes_in, cgroups, number_in};
use crate::verdict::Failure;

/// The tree of a record that is all small numbers or objects, as a multiple of its text.
const TREE_FACTOR: usize = 40;

/// What an evaluation frees stays with its thread's arena, where the next thread can't use it. One
/// that took this long has freed megabytes, and giving them back adds little to its time.
const TRIM_AFTER: Duration = Duration::from_millis(50);

pub struct Shaper {
    shape: Shape,
    registry: Option<Arc<Registry>>,
    permits: Arc<Permits>,
}

impl Shaper {
    /// All shapers of a process are to have the same `permits`.
    pub fn new(shape: Shape, registry: Option<Arc<Registry>>, permits: Arc<Permits>) -> Self {
        Self { shape, registry, permits }
    }

    pub fn registry(&self) -> Option<Arc<Registry>> {
        self.registry.clone()
    }

    /// May wait for the registry. Calls `headers` only if a format or an expression reads them.
    /// `kept` takes the place of the shape's own split.
    pub fn event(
        &self,
        record: &Record,
        headers: &dyn Fn() -> Vec<Header>,
        kept: Option<&Split>,
    ) -> Outcome {
        let split = kept.or(self.shape.split.as_ref());
        self.surround(record, headers, |around| self.shape.event_under(split, record, around))
    }

    /// See [`Shape::matches`].
    pub fn matches(
        &self,
        condition: &Expression,
        record: &Record,
        headers: &dyn Fn() -> Vec<Header>,
    ) -> Result<bool, Outcome> {
        self.surround(record, headers, |around| self.shape.matches(condition, record, around))
    }

    fn surround<T>(
        &self,
        record: &Record,
        headers: &dyn Fn() -> Vec<Header>,
        work: impl FnOnce(&Surroundings) -> T,
    ) -> T {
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
        work(&Surroundings { headers, decode: &decode, before_heavy_work: &before_heavy_work })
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

/// Bounds how many heavy evaluations run at once. Each may take many times its record's size, and
/// more of them than there are cores would finish no sooner. Light ones take no permit, so a record
/// that uses up its budget holds none of them up.
pub struct Permits {
    take: Sender<()>,
    taken: Receiver<()>,
}

struct Permit<'a> {
    permits: &'a Permits,
    since: Instant,
}

impl Permits {
    pub fn new(max_record_bytes: usize) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let tree = max_record_bytes.saturating_mul(TREE_FACTOR);
        let fitting = memory_limit() / tree.saturating_add(most_bytes(max_record_bytes));
        let (take, taken) = bounded(fitting.clamp(1, cores));
        Self { take, taken }
    }

    fn acquire(&self) -> Permit<'_> {
        _ = self.take.send(());
        Permit { permits: self, since: Instant::now() }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.since.elapsed() >= TRIM_AFTER {
            trim_heap();
        }
        _ = self.permits.taken.recv();
    }
}

/// The least of the machine's memory and the limits of the process's cgroups.
fn memory_limit() -> usize {
    let limits = cgroups().into_iter().filter_map(|group| number_in(group.join("memory.max")));
    let least = limits.chain(bytes_in("/proc/meminfo", "MemTotal")).min();
    least.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}
