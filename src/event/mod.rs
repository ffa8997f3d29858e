//! Turns a record into the body of `POST /events`: decode, filter, transform, fill in.
//! Pure: one record always gives the same bytes.

mod body;
mod jq;
pub mod schema;
mod scope;
mod template;
mod value;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use jaq_core::ValT;

use crate::record::{Header, Record};
use crate::verdict::{Failure, MAX_REASON_BYTES};
pub use jq::{Expression, HashKeys, catches_panics, most_bytes};
use schema::{MAX_DEPTH, Side};
use scope::Scope;
pub use template::Template;

/// The settings that decide what a record's event looks like.
#[derive(Clone, Debug)]
pub struct Shape {
    pub filters: Vec<Expression>,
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
pub enum ValueFormat {
    Json,
    Text,
    Base64,
    Registry,
    /// `Registry` where a record names a schema, else `Json` for a value and `Text` for a key.
    Auto,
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
    /// Settled without a request.
    Skip(Dropped),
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
    Transform(Arc<str>),
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tombstone => f.write_str("it is a tombstone"),
            Self::Filter(label) => write!(f, "{label} is not true"),
            Self::Transform(label) => write!(f, "{label} gave no output"),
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
    pub fn event(&self, record: &Record, around: &Surroundings) -> Outcome {
        self.body(record, around).map_or_else(|outcome| outcome, Outcome::Deliver)
    }

    fn has_placeholders(&self) -> bool {
        self.templates().any(|template| template.fixed().is_none())
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        let fields =
            [&self.event_name, &self.dedupe_id, &self.runner, &self.target_app, &self.session];
        fields.into_iter().flatten().chain(self.tags.iter().map(|tag| &tag.1))
    }

    /// The names that the expressions pass to `hmac_sha256`.
    pub fn hash_keys_used(&self) -> impl Iterator<Item = &String> {
        let placeholders = self.templates().flat_map(Template::placeholders);
        self.filters.iter().chain(&self.transforms).chain(placeholders).flat_map(|it| &it.hash_keys)
    }

    fn body(&self, record: &Record, around: &Surroundings) -> Result<Vec<u8>, Outcome> {
        let mut scope = Scope::new(self, record, around);
        if self.tombstones == Tombstones::Skip && scope.value.is_none() {
            return Err(Outcome::Skip(Dropped::Tombstone));
        }
        for filter in &self.filters {
            let verdict = scope.run(filter, "combine them with any(...; .) or all(...; .)")?;
            if !verdict.is_some_and(|verdict| verdict.as_bool()) {
                return Err(Outcome::Skip(Dropped::Filter(filter.label().clone())));
            }
        }
        let mut transformed = None;
        for (position, transform) in (1..).zip(&self.transforms) {
            scope.is_ending = position == self.transforms.len() && !self.has_placeholders();
            let Some(result) = scope.run(transform, "gather them with [...]")? else {
                return Err(Outcome::Skip(Dropped::Transform(transform.label().clone())));
            };
            if !scope.is_ending {
                scope.replace_value(result.clone());
            }
            transformed = Some((transform, result));
        }
        body::write(self, record, &mut scope, transformed)
    }
}
