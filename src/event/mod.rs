//! Turns a record into the body of `POST /events`: decode, filter, split, transform, fill in.
//! Pure: one record always gives the same bytes.

mod jq;
pub mod schema;
mod split;
mod steps;
mod template;
mod value;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use crate::record::Header;
use crate::verdict::{Failure, MAX_REASON_BYTES};
pub use jq::{Expression, HashKeys, catches_panics, most_bytes};
use schema::Side;
pub use split::{Part, Parts, Split};
pub use template::Template;
pub use value::ValueFormat;

/// The settings that decide what a record's event looks like.
#[derive(Clone, Debug)]
pub struct Shape {
    pub filters: Vec<Expression>,
    pub split: Option<Split>,
    pub transforms: Vec<Expression>,
    pub app: Option<String>,
    /// The topic, when unset.
    pub event_name: Option<Template>,
    /// The record's coordinates, when unset.
    pub dedupe_id: Option<Template>,
    pub dedupe_prefix: String,
    pub runner: Option<Template>,
    pub target_app: Option<Template>,
    pub session: Option<Template>,
    pub tags: Vec<(String, Template)>,
    pub value_format: ValueFormat,
    pub key_format: ValueFormat,
    pub tombstones: Tombstones,
    pub max_record_bytes: usize,
    pub hash_keys: HashKeys,
    /// Whether the reason why an expression failed may quote the record.
    pub quote_payloads: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tombstones {
    Deliver,
    Skip,
}

/// What becomes of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The request's body.
    Deliver(Vec<u8>),
    /// One request for each part. There is at least one.
    Split(Parts),
    /// An expression or the tombstone setting dropped it, so it needs no request.
    Filtered(Dropped),
    /// Why it cannot be an event. The reason holds none of the record's bytes, unless asked to.
    Poison(String),
    /// Its schema can't be had for now.
    Unavailable(Failure),
}

impl Outcome {
    fn poison(mut reason: String) -> Self {
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Self::Poison(reason)
    }
}

/// Why a record makes no event. An expression is given by its label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dropped {
    Tombstone,
    Filter(Arc<str>),
    /// The split or a transform.
    NoOutput(Arc<str>),
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tombstone => f.write_str("it is a tombstone"),
            Self::Filter(label) => write!(f, "{label} is not true"),
            Self::NoOutput(label) => write!(f, "{label} gave no output"),
        }
    }
}

/// Turns bytes in a schema registry's framing into JSON text, or says what becomes of the record.
pub type Decode<'a> = &'a dyn Fn(Side, &[u8]) -> Result<String, Outcome>;

/// What making an event needs from outside. Each is called only when there is cause.
pub struct Surroundings<'a> {
    pub headers: &'a dyn Fn() -> Vec<Header>,
    pub decode: Decode<'a>,
    /// Called before a large tree is built, and when an expression has done much. It may wait.
    pub before_heavy_work: &'a dyn Fn(),
}

impl Shape {
    fn templates(&self) -> impl Iterator<Item = &Template> {
        let fields =
            [&self.event_name, &self.dedupe_id, &self.runner, &self.target_app, &self.session];
        fields.into_iter().flatten().chain(self.tags.iter().map(|tag| &tag.1))
    }

    /// The names that the expressions pass to `hmac_sha256`.
    pub fn hash_keys_used(&self) -> impl Iterator<Item = &String> {
        let placeholders = self.templates().flat_map(|it| &it.pieces).map(|piece| &piece.1);
        let split = self.split.iter().map(|split| &*split.expression);
        let steps = self.filters.iter().chain(split).chain(&self.transforms);
        steps.chain(placeholders).flat_map(|it| &it.hash_keys)
    }
}
