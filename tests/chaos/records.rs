//! The records that are produced, and the digests that stand for them in a history.

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::Rng;

use crate::history::{Digest, Event, Place};
use crate::support::Record;

/// The endpoint refuses a value that begins with this.
pub const REFUSE: &str = r#"{"refuse":true"#;

/// Puts two small parts before every fifth record. The last part is the record's value, and stands for
/// it in the history.
pub const SPLIT: &str = "if (.value.pad | length) % 5 == 0 then 0, 1, .value else .value end";

pub fn digest(of: &(impl Hash + ?Sized)) -> Digest {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

pub fn make(rng: &mut impl Rng) -> Record {
    let (refuse, id, pad) = (rng.random_bool(0.01), rng.random::<u64>(), rng.random_range(0..120));
    let record =
        Record::new(format!(r#"{{"refuse":{refuse},"id":{id},"pad":"{}"}}"#, "x".repeat(pad)));
    // A few keys are busy, so that records do wait for each other.
    let record = match rng.random_range(0..4) {
        0 => record,
        1 => record.key(format!("busy-{}", rng.random_range(0..8))),
        _ => record.key(format!("key-{}", rng.random_range(0..500))),
    };
    match rng.random_range(0..3) {
        0 => record,
        1 => record.header("trace", id.to_be_bytes()),
        _ => record.header("twice", "first").null_header("null").header("twice", ""),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    key: Option<Digest>,
    pub data: Digest,
    pub whole: Digest,
}

impl Fingerprint {
    pub fn of(record: &Record) -> Self {
        Self {
            key: record.key.as_ref().map(digest),
            data: digest(record.value.as_deref().unwrap_or_default()),
            whole: digest(&(&record.key, &record.value, &record.headers)),
        }
    }

    pub fn produced(self, place: Place, aborted: bool) -> Event {
        Event::Produced { place, key: self.key, data: self.data, whole: self.whole, aborted }
    }
}
