//! Turns a record into the body of `POST /events`: decode, filter, transform, fill in.
//! Pure: one record always gives the same bytes.

mod jq;
pub mod schema;
mod template;
mod value;

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_core::ValT;
use jaq_json::{Map, Rc, Val};

use crate::record::{Header, Record, default_id};
use crate::verdict::{Failure, MAX_REASON_BYTES};
pub use jq::{Expression, HashKeys, catches_panics, most_bytes};
use jq::{FIELDS, RAW_FIELDS, Reads, Settings, integer, json, object};
use schema::{MAX_DEPTH, Side};
pub use template::Template;
pub use value::ValueFormat;
use value::{Data, Encoded};

/// Covers the fields around `data`, so that a usual body is allocated once.
const ENVELOPE_BYTES: usize = 256;

/// The position of `value` in [`FIELDS`].
const VALUE: usize = FIELDS.len() - 1;

const DEDUPE_ID: &str = "dedupe id";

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
pub enum Tombstones {
    Deliver,
    Skip,
}

/// What becomes of a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The request's body.
    Deliver(Vec<u8>),
    /// A filter, a transform or the tombstone setting dropped it, so it needs no request.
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

    fn templates(&self) -> impl Iterator<Item = &Template> {
        let fields =
            [&self.event_name, &self.dedupe_id, &self.runner, &self.target_app, &self.session];
        fields.into_iter().flatten().chain(self.tags.iter().map(|tag| &tag.1))
    }

    /// The names that the expressions pass to `hmac_sha256`.
    pub fn hash_keys_used(&self) -> impl Iterator<Item = &String> {
        let placeholders = self.templates().flat_map(|it| &it.pieces).map(|piece| &piece.1);
        self.filters.iter().chain(&self.transforms).chain(placeholders).flat_map(|it| &it.hash_keys)
    }

    fn body(&self, record: &Record, around: &Surroundings) -> Result<Vec<u8>, Outcome> {
        let (bytes, format) = (record.value.as_deref(), self.value_format);
        let mut scope = Scope {
            shape: self,
            record,
            around,
            value: Encoded::of(Side::Value, bytes, format, around.headers),
            data: None,
            original: None,
            input: None,
            filled: [false; FIELDS.len()],
            is_last: false,
        };
        if self.tombstones == Tombstones::Skip && scope.value.is_none() {
            return Err(Outcome::Filtered(Dropped::Tombstone));
        }
        for filter in &self.filters {
            let result = scope.run(filter, "combine them with any(...; .) or all(...; .)")?;
            if !result.is_some_and(|result| result.as_bool()) {
                return Err(Outcome::Filtered(Dropped::Filter(filter.label.clone())));
            }
        }
        let mut transformed = None;
        for (position, transform) in (1..).zip(&self.transforms) {
            scope.is_last = position == self.transforms.len()
                && self.templates().all(|it| it.pieces.is_empty());
            let Some(result) = scope.run(transform, "gather them with [...]")? else {
                return Err(Outcome::Filtered(Dropped::Transform(transform.label.clone())));
            };
            if !scope.is_last {
                scope.set(VALUE, result.clone());
            }
            transformed = Some((transform, result));
        }
        scope.write_body(transformed)
    }
}

/// One record as its expressions see it. A field is decoded when the first of them can read it.
struct Scope<'a> {
    shape: &'a Shape,
    record: &'a Record,
    around: &'a Surroundings<'a>,
    /// `None` for a tombstone.
    value: Option<Encoded<'a>>,
    /// The record's value, once it has been checked or decoded.
    data: Option<Data<'a>>,
    /// The same, once it has been built into a tree.
    original: Option<Val>,
    /// The input of every expression, with only the fields that are `filled`.
    input: Option<Rc<Map>>,
    filled: [bool; FIELDS.len()],
    /// The next expression is the last. As the only owner of its input, it changes it with no copy.
    is_last: bool,
}

impl<'a> Scope<'a> {
    /// `None` for a tombstone.
    fn data(&mut self) -> Result<Option<&Data<'a>>, Outcome> {
        if self.data.is_none()
            && let Some(value) = self.value
        {
            self.data = Some(self.read(value)?);
        }
        Ok(self.data.as_ref())
    }

    fn read(&self, encoded: Encoded<'a>) -> Result<Data<'a>, Outcome> {
        let (side, length) = (encoded.side.name(), encoded.bytes.len());
        let max_bytes = self.shape.max_record_bytes;
        if length > max_bytes {
            return Err(Outcome::poison(format!(
                "the {side} is {length} bytes, over the {max_bytes} that duraton.maxRecordBytes \
                 (--max-record-bytes) allows"
            )));
        }
        if encoded.format != ValueFormat::Registry {
            return Data::read(encoded).map_err(Outcome::poison);
        }
        match (self.around.decode)(encoded.side, encoded.bytes) {
            Err(Outcome::Poison(why)) => {
                Err(Outcome::poison(format!("the {side} can't be decoded: {why}")))
            }
            decoded => decoded.map(|json| Data::Json(json.into())),
        }
    }

    /// `None` if the expression has no output. `remedy` is for one that has several.
    fn run(&mut self, expression: &Expression, remedy: &str) -> Result<Option<Val>, Outcome> {
        let input = self.input(expression.reads)?;
        let original = if expression.reads_original { self.original()? } else { Val::Null };
        if self.is_last {
            (self.input, self.original, self.filled) = Default::default();
        }
        let settings = Settings {
            max_bytes: self.shape.max_record_bytes,
            may_quote: self.shape.quote_payloads,
            hash_keys: &self.shape.hash_keys,
            before_heavy_work: self.around.before_heavy_work,
            remedy,
        };
        expression.run(input, original, settings).map_err(|cause| failed(expression, &cause))
    }

    fn input(&mut self, reads: Reads) -> Result<Val, Outcome> {
        for (index, name) in FIELDS.into_iter().enumerate() {
            if reads & (1 << index) != 0 && !self.filled[index] {
                let value = self.field(name)?;
                self.set(index, value);
            }
        }
        let mut input = self.input.get_or_insert_default().clone();
        for (index, name) in (FIELDS.len()..).zip(RAW_FIELDS) {
            if reads & (1 << index) != 0 {
                Rc::make_mut(&mut input).insert(Val::utf8_str(name), self.field(name)?);
            }
        }
        Ok(Val::Obj(input))
    }

    fn set(&mut self, index: usize, value: Val) {
        let at = self.filled[..index].iter().filter(|filled| **filled).count();
        let input = Rc::make_mut(self.input.get_or_insert_default());
        input.shift_insert(at, Val::utf8_str(FIELDS[index]), value);
        self.filled[index] = true;
    }

    fn field(&mut self, name: &str) -> Result<Val, Outcome> {
        let record = self.record;
        Ok(match name {
            "topic" => Val::utf8_str(record.partition.topic.to_string()),
            "partition" => integer(record.partition.index.into()),
            "offset" => integer(record.offset.0),
            "timestamp" => integer(record.timestamp),
            "key" => self.key()?,
            "headers" => {
                let headers = (self.around.headers)().into_iter();
                let entry = |header: Header| {
                    (readable(header.name), header.value.map_or(Val::Null, readable))
                };
                Val::obj(headers.map(entry).collect())
            }
            "rawKey" => base64(record.key.as_deref()),
            "rawHeaders" => {
                let entry = |Header { name, value }| {
                    object([("name", readable(name)), ("value", base64(value.as_deref()))])
                };
                (self.around.headers)().into_iter().map(entry).collect()
            }
            _ => self.original()?,
        })
    }

    fn original(&mut self) -> Result<Val, Outcome> {
        if self.original.is_none() {
            let around = self.around;
            self.original = self.data()?.map(|data| tree(data, Side::Value, around)).transpose()?;
        }
        Ok(self.original.clone().unwrap_or_default())
    }

    fn key(&self) -> Result<Val, Outcome> {
        let key = self.record.key.as_deref();
        match Encoded::of(Side::Key, key, self.shape.key_format, self.around.headers) {
            None => Ok(Val::Null),
            Some(key) if key.format == ValueFormat::Text => Ok(readable(key.bytes.to_vec())),
            Some(key) => tree(&self.read(key)?, Side::Key, self.around),
        }
    }

    /// The fields are in the order of Duraton's SDK. `transformed` is the last transform,
    /// with its result.
    fn write_body(&mut self, transformed: Option<(&Expression, Val)>) -> Result<Vec<u8>, Outcome> {
        let Self { shape, record, value, .. } = *self;
        let data_bytes = match transformed {
            Some(_) => value.map_or(0, |value| value.bytes.len()).min(shape.max_record_bytes),
            None => self.data()?.map_or(0, Data::len),
        };
        let mut body = Vec::with_capacity(data_bytes + ENVELOPE_BYTES);
        let name = match &shape.event_name {
            Some(template) => self.fill(template, Some("name"))?.unwrap_or_default(),
            None => Cow::Borrowed(&*record.partition.topic),
        };
        write_field(&mut body, b"{\"name\":", &name);
        if let Some(app) = &shape.app {
            write_field(&mut body, b",\"app\":", app);
        }
        match transformed {
            // A tombstone that no transform gave a value is still one.
            Some((_, Val::Null)) if value.is_none() => {}
            Some((transform, result)) => {
                body.extend_from_slice(b",\"data\":");
                json::write(&result, &mut body, shape.max_record_bytes)
                    .map_err(|why| unwritable(transform, why))?;
            }
            None => {
                if let Some(data) = self.data()? {
                    body.extend_from_slice(b",\"data\":");
                    data.write(&mut body);
                }
            }
        }
        body.extend_from_slice(b",\"dedupeId\":");
        let prefix = &shape.dedupe_prefix;
        _ = match &shape.dedupe_id {
            Some(template) => {
                let id = self.fill(template, Some(DEDUPE_ID))?.unwrap_or_default();
                serde_json::to_writer(&mut body, &format_args!("{prefix}{id}"))
            }
            None => {
                let id = default_id(&record.partition, record.mark, record.offset);
                serde_json::to_writer(&mut body, &format_args!("{prefix}{id}"))
            }
        };
        let optional = [
            ("runner", &shape.runner),
            ("targetApp", &shape.target_app),
            ("session", &shape.session),
        ];
        for (name, template) in optional {
            if let Some(template) = template
                && let Some(text) = self.fill(template, None)?
            {
                _ = write!(body, ",\"{name}\"");
                write_field(&mut body, b":", &text);
            }
        }
        let mut tagged = false;
        for (name, template) in &shape.tags {
            if let Some(text) = self.fill(template, None)? {
                write_field(&mut body, if tagged { b"," } else { b",\"tags\":{" }, name);
                write_field(&mut body, b":", &text);
                tagged = true;
            }
        }
        body.extend_from_slice(if tagged { b"}}" } else { b"}" });
        Ok(body)
    }

    /// `None` if a placeholder gave null or nothing, unless `required` names the field. An id that
    /// is null or empty would be shared by many records, and Duraton would keep only one.
    fn fill<'t>(
        &mut self,
        template: &'t Template,
        required: Option<&str>,
    ) -> Result<Option<Cow<'t, str>>, Outcome> {
        let mut text = Vec::new();
        for (before, placeholder) in &template.pieces {
            text.extend_from_slice(before.as_bytes());
            let start = text.len();
            let room = self.shape.max_record_bytes.saturating_sub(start);
            let written = match self.run(placeholder, "pick one with first(...), or join them")? {
                None | Some(Val::Null) => {
                    let Some(what) = required else { return Ok(None) };
                    let cause = format!(
                        "it gave null or nothing, and an event needs its {what}; add a fallback with //"
                    );
                    return Err(failed(placeholder, &cause));
                }
                Some(Val::TStr(bytes) | Val::BStr(bytes)) if bytes.len() > room => {
                    Err(json::TOO_LARGE)
                }
                Some(Val::TStr(bytes) | Val::BStr(bytes)) => {
                    json::text(&bytes).map(|piece| text.extend_from_slice(piece.as_bytes()))
                }
                Some(value) => json::write(&value, &mut text, room),
            };
            written.map_err(|why| unwritable(placeholder, why))?;
            if required == Some(DEDUPE_ID) && matches!(&text[start..], b"" | b"null") {
                let cause = "it gave an empty text or the text null, so records could share the \
                    dedupe id; give them another in that case, as from .partition and .offset";
                return Err(failed(placeholder, cause));
            }
        }
        let text = match template.fixed() {
            Some(fixed) => Cow::Borrowed(fixed),
            None => [&*String::from_utf8_lossy(&text), &template.tail].concat().into(),
        };
        match required {
            Some(what) if text.is_empty() => Err(Outcome::poison(format!(
                "the event's {what} is empty once its placeholders are filled"
            ))),
            _ => Ok(Some(text)),
        }
    }
}

fn write_field(body: &mut Vec<u8>, before: &[u8], text: &str) {
    body.extend_from_slice(before);
    json::write_string(text, body);
}

fn tree(data: &Data, side: Side, around: &Surroundings) -> Result<Val, Outcome> {
    data.tree(around.before_heavy_work).ok_or_else(|| {
        Outcome::poison(format!(
            "the {} nests deeper than the {MAX_DEPTH} levels that an expression can read",
            side.name()
        ))
    })
}

fn base64(bytes: Option<&[u8]>) -> Val {
    bytes.map_or(Val::Null, |bytes| Val::utf8_str(BASE64_STANDARD.encode(bytes)))
}

/// The text, or base64 if it is not UTF-8.
fn readable(bytes: Vec<u8>) -> Val {
    let text = String::from_utf8(bytes);
    Val::utf8_str(text.unwrap_or_else(|error| BASE64_STANDARD.encode(error.as_bytes())))
}

fn failed(expression: &Expression, cause: &str) -> Outcome {
    Outcome::poison(format!("{} failed: {cause}", expression.label))
}

fn unwritable(expression: &Expression, why: json::Unwritable) -> Outcome {
    failed(expression, &format!("its result {why}"))
}
