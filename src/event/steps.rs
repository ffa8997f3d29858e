//! The steps from a record to its bodies: filters, the split, transforms and templates.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_core::ValT;
use jaq_json::{Map, Rc, Val};

use super::jq::{
    Expression, FIELDS, RAW_FIELDS, Reads, Settings, integer, json, most_ticks, object,
};
use super::schema::{MAX_DEPTH, Side};
use super::split::{self, Part, Parts, Split};
use super::template::Template;
use super::value::{Data, Encoded, ValueFormat};
use super::{Dropped, Outcome, Shape, Surroundings, Tombstones};
use crate::record::{Header, MAX_PARTS, Record, default_id};

/// Covers the fields around `data`, so that a usual body is allocated once.
const ENVELOPE_BYTES: usize = 256;

/// The position of `value` in [`FIELDS`].
const VALUE: usize = FIELDS.len() - 1;

const DEDUPE_ID: &str = "dedupe id";

impl Shape {
    pub fn event(&self, record: &Record, around: &Surroundings) -> Outcome {
        self.event_under(self.split.as_ref(), record, around)
    }

    /// With `split` in place of its own.
    pub fn event_under(
        &self,
        split: Option<&Split>,
        record: &Record,
        around: &Surroundings,
    ) -> Outcome {
        let outcome = self.filtered(record, around).and_then(|mut scope| match split {
            Some(split) => scope.parts(split).map(Outcome::Split),
            None => scope.transformed(None).map(Outcome::Deliver),
        });
        outcome.unwrap_or_else(|outcome| outcome)
    }

    /// Whether the condition would pass the record as a filter. The error is never a way to deliver it.
    pub fn matches(
        &self,
        condition: &Expression,
        record: &Record,
        around: &Surroundings,
    ) -> Result<bool, Outcome> {
        self.scope(record, around).passes(condition)
    }

    fn scope<'a>(&'a self, record: &'a Record, around: &'a Surroundings) -> Scope<'a> {
        let (bytes, format) = (record.value.as_deref(), self.value_format);
        Scope {
            shape: self,
            record,
            around,
            value: Encoded::of(Side::Value, bytes, format, around.headers),
            data: None,
            original: None,
            input: None,
            filled: [false; FIELDS.len()],
            is_last: false,
            index: None,
            part_ids: HashMap::new(),
            shared_id: None,
            ticks_spent: Cell::new(0),
        }
    }

    fn filtered<'a>(
        &'a self,
        record: &'a Record,
        around: &'a Surroundings,
    ) -> Result<Scope<'a>, Outcome> {
        let mut scope = self.scope(record, around);
        if self.tombstones == Tombstones::Skip && scope.value.is_none() {
            return Err(Outcome::Filtered(Dropped::Tombstone));
        }
        for filter in &self.filters {
            if !scope.passes(filter)? {
                return Err(Outcome::Filtered(Dropped::Filter(filter.label.clone())));
            }
        }
        Ok(scope)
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
    /// Of the part that is being made.
    index: Option<u32>,
    /// The ids that a template has given to parts, by their digests, and two parts that share one.
    part_ids: HashMap<[u8; 16], u32>,
    shared_id: Option<[u32; 2]>,
    ticks_spent: Cell<usize>,
}

/// The bodies of a record's parts may come to so many times `max_record_bytes`, with their envelopes,
/// and their steps to so many times those of one expression.
const SPLIT_GROWTH: usize = 4;

/// A split counts as heavy work from so many bytes of bodies on.
const HEAVY_BYTES: usize = 256 << 10;

impl<'a> Scope<'a> {
    fn passes(&mut self, filter: &Expression) -> Result<bool, Outcome> {
        let result = self.run(filter, "combine them with any(...; .) or all(...; .)")?;
        Ok(result.is_some_and(|result| result.as_bool()))
    }

    /// Runs the transforms, and writes the body. `last` is the expression that gave the value, if any.
    fn transformed<'e>(
        &mut self,
        mut last: Option<(&'e Expression, Val)>,
    ) -> Result<Vec<u8>, Outcome>
    where
        'a: 'e,
    {
        let shape = self.shape;
        for (position, transform) in (1..).zip(&shape.transforms) {
            self.is_last = position == shape.transforms.len()
                && self.index.is_none()
                && shape.templates().all(|it| it.pieces.is_empty());
            let Some(result) = self.run(transform, "gather them with [...], or use --split")?
            else {
                return Err(Outcome::Filtered(Dropped::NoOutput(transform.label.clone())));
            };
            if !self.is_last {
                self.set(VALUE, result.clone());
            }
            last = Some((transform, result));
        }
        self.write_body(last)
    }

    fn parts(&mut self, split: &Split) -> Result<Parts, Outcome> {
        let expression = &*split.expression;
        let (input, original) = self.arguments(expression)?;
        let values = expression.outputs(input, original, self.settings(), MAX_PARTS as usize + 1);
        let values = values.map_err(|cause| failed(expression, &cause))?;
        if values.len() > MAX_PARTS as usize {
            let cause = format!("it gave more than {MAX_PARTS} outputs; group them into arrays");
            return Err(failed(expression, &cause));
        }
        let most_bytes = SPLIT_GROWTH * self.shape.max_record_bytes + values.len() * ENVELOPE_BYTES;
        let (mut parts, mut bytes) = (Vec::new(), 0);
        let mut dropped = Dropped::NoOutput(expression.label.clone());
        for (index, value) in (0..).zip(values) {
            if self.ticks_spent.get() / SPLIT_GROWTH > most_ticks(self.shape.max_record_bytes) {
                return Err(Outcome::poison(
                    "its parts take too many steps in all; look for a loop that does not end, or \
                     raise duraton.maxRecordBytes (--max-record-bytes), which sets the limit"
                        .into(),
                ));
            }
            self.index = Some(index);
            self.set(VALUE, value.clone());
            let body = match self.transformed(Some((expression, value))) {
                Ok(body) => Ok(body),
                Err(Outcome::Poison(why)) => Err(why),
                Err(Outcome::Filtered(why)) => {
                    dropped = why;
                    continue;
                }
                Err(other) => return Err(other),
            };
            if let Some([first, second]) = self.shared_id {
                return Err(Outcome::poison(format!(
                    "parts {first} and {second} have the same dedupe id, so Duraton would drop one; \
                     put \\($index) in --dedupe-id"
                )));
            }
            bytes += body.as_ref().map_or(0, Vec::len);
            if bytes > most_bytes {
                return Err(Outcome::poison(format!(
                    "its parts come to over {SPLIT_GROWTH} times duraton.maxRecordBytes \
                     (--max-record-bytes); repeat less of the record in each, or raise that"
                )));
            } else if bytes > HEAVY_BYTES {
                (self.around.before_heavy_work)();
            }
            parts.push(Part { index, body });
        }
        if parts.is_empty() {
            return Err(Outcome::Filtered(dropped));
        }
        Ok(Parts { split: split.clone(), parts })
    }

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
        let (input, original) = self.arguments(expression)?;
        if self.is_last {
            (self.input, self.original, self.filled) = Default::default();
        }
        let output = expression.run(input, original, self.settings(), remedy);
        output.map_err(|cause| failed(expression, &cause))
    }

    /// The expression's input, and its `$original`.
    fn arguments(&mut self, expression: &Expression) -> Result<(Val, Val), Outcome> {
        let input = self.input(expression.reads)?;
        Ok((input, if expression.reads_original { self.original()? } else { Val::Null }))
    }

    fn settings(&self) -> Settings<'_> {
        Settings {
            max_bytes: self.shape.max_record_bytes,
            may_quote: self.shape.quote_payloads,
            hash_keys: &self.shape.hash_keys,
            before_heavy_work: self.around.before_heavy_work,
            index: self.index,
            ticks_spent: &self.ticks_spent,
        }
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
            Some(_) if self.index.is_some() => 0,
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
                if let Some(index) = self.index
                    && let Some(earlier) = self.part_ids.insert(split::digest(&id), index)
                {
                    self.shared_id = Some([earlier, index]);
                }
                serde_json::to_writer(&mut body, &format_args!("{prefix}{id}"))
            }
            None => {
                let id = default_id(&record.partition, record.mark, record.offset);
                let part =
                    fmt::from_fn(|f| self.index.iter().try_for_each(|it| write!(f, "#{it}")));
                serde_json::to_writer(&mut body, &format_args!("{prefix}{id}{part}"))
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
