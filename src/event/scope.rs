//! One record as its expressions see it. A field is decoded when the first of them can read it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::{Map, Num, Rc, Val};

use super::jq::{Expression, FIELDS, Output, RAW_FIELDS, Reads, Settings, json};
use super::schema::Side;
use super::template::{Piece, Template};
use super::value::{Data, Encoded};
use super::{Outcome, Shape, Surroundings, ValueFormat};
use crate::record::{Header, Record};

const VALUE: usize = FIELDS.len() - 1;

pub(super) struct Scope<'a> {
    shape: &'a Shape,
    record: &'a Record,
    around: &'a Surroundings<'a>,
    /// `None` for a tombstone.
    pub value: Option<Encoded<'a>>,
    /// The record's value, once it has been checked or decoded.
    data: Option<Data<'a>>,
    /// The same, once it has been built into a tree.
    original: Option<Val>,
    /// The input of every expression, with only the fields that are `filled`.
    input: Option<Rc<Map>>,
    filled: [bool; FIELDS.len()],
    /// The next expression is the last. As the only owner of its input, it changes it with no copy.
    pub is_ending: bool,
}

/// A template, filled in.
pub(super) enum Filled<'t> {
    Text(Cow<'t, str>),
    /// This placeholder gave null, or nothing.
    Null(&'t Expression),
}

/// What becomes of a placeholder that gives an empty text, or a null that was turned into text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blanks {
    Allowed,
    Poison,
}

impl<'a> Scope<'a> {
    pub fn new(shape: &'a Shape, record: &'a Record, around: &'a Surroundings<'a>) -> Self {
        let filled = [false; FIELDS.len()];
        let value = record.value.as_deref();
        Self {
            shape,
            record,
            around,
            value: Encoded::of(Side::Value, value, shape.value_format, around.headers),
            data: None,
            original: None,
            input: None,
            filled,
            is_ending: false,
        }
    }

    /// `None` for a tombstone.
    pub fn data(&mut self) -> Result<Option<&Data<'a>>, Outcome> {
        if self.data.is_none()
            && let Some(value) = self.value
        {
            self.data = Some(self.read(value)?);
        }
        Ok(self.data.as_ref())
    }

    fn read(&self, encoded: Encoded<'a>) -> Result<Data<'a>, Outcome> {
        Data::read(encoded, self.shape.max_record_bytes, self.around.decode)
    }

    /// `None` if the expression has no output. `remedy` is for one that has several.
    pub fn run(&mut self, expression: &Expression, remedy: &str) -> Result<Option<Val>, Outcome> {
        let input = self.input(expression.reads)?;
        let original = if expression.reads.original() { self.original()? } else { Val::Null };
        if self.is_ending {
            (self.input, self.original, self.filled) = Default::default();
        }
        let settings = Settings {
            max_bytes: self.shape.max_record_bytes,
            may_quote: self.shape.quote_payloads,
            hash_keys: &self.shape.hash_keys,
            before_heavy_work: self.around.before_heavy_work,
        };
        match expression.run(input, original, settings) {
            Ok(Output::Nothing) => Ok(None),
            Ok(Output::One(value)) => Ok(Some(value)),
            Ok(Output::Several) => {
                Err(failed(expression, &format!("it gave more than one output; {remedy}")))
            }
            Err(cause) => Err(failed(expression, &cause)),
        }
    }

    pub fn replace_value(&mut self, value: Val) {
        self.set(VALUE, value);
    }

    pub fn fill<'t>(
        &mut self,
        template: &'t Template,
        blanks: Blanks,
    ) -> Result<Filled<'t>, Outcome> {
        if let Some(text) = template.fixed() {
            return Ok(Filled::Text(text.into()));
        }
        let mut text = Vec::new();
        for piece in &template.0 {
            let placeholder = match piece {
                Piece::Text(fixed) => {
                    text.extend_from_slice(fixed.as_bytes());
                    continue;
                }
                Piece::Placeholder(placeholder) => placeholder,
            };
            let start = text.len();
            let room = self.shape.max_record_bytes.saturating_sub(start);
            let written = match self.run(placeholder, "pick one with first(...), or join them")? {
                None | Some(Val::Null) => return Ok(Filled::Null(placeholder)),
                Some(Val::TStr(bytes) | Val::BStr(bytes)) if bytes.len() > room => {
                    Err(json::TOO_LARGE)
                }
                Some(Val::TStr(bytes) | Val::BStr(bytes)) => {
                    json::text(&bytes).map(|piece| text.extend_from_slice(piece.as_bytes()))
                }
                Some(value) => json::write(&value, &mut text, room),
            };
            written.map_err(|why| unfit(placeholder, why))?;
            if blanks == Blanks::Poison && matches!(&text[start..], b"" | b"null") {
                let cause = "it gave an empty text or the text null, so records could share the \
                    dedupe id; give them another in that case, as from .partition and .offset";
                return Err(failed(placeholder, cause));
            }
        }
        Ok(Filled::Text(String::from_utf8_lossy(&text).into_owned().into()))
    }

    fn input(&mut self, reads: Reads) -> Result<Val, Outcome> {
        for (index, name) in FIELDS.into_iter().enumerate() {
            if reads.field(index) && !self.filled[index] {
                let value = self.field(name)?;
                self.set(index, value);
            }
        }
        let mut input = self.map().clone();
        for name in RAW_FIELDS.into_iter().filter(|name| reads.raw_field(name)) {
            let value = self.field(name)?;
            Rc::make_mut(&mut input).insert(Val::utf8_str(name), value);
        }
        Ok(Val::Obj(input))
    }

    fn map(&mut self) -> &mut Rc<Map> {
        self.input.get_or_insert_default()
    }

    fn set(&mut self, index: usize, value: Val) {
        let at = self.filled[..index].iter().filter(|filled| **filled).count();
        Rc::make_mut(self.map()).shift_insert(at, Val::utf8_str(FIELDS[index]), value);
        self.filled[index] = true;
    }

    fn field(&mut self, name: &str) -> Result<Val, Outcome> {
        let integer = |number: i64| Val::Num(Num::from_integral(number));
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
                    let entry = [("name", readable(name)), ("value", base64(value.as_deref()))];
                    Val::obj(entry.into_iter().map(|it| (Val::utf8_str(it.0), it.1)).collect())
                };
                (self.around.headers)().into_iter().map(entry).collect()
            }
            _ => self.original()?,
        })
    }

    fn original(&mut self) -> Result<Val, Outcome> {
        if self.original.is_none() {
            let around = self.around;
            self.original = self.data()?.map(|data| data.tree(Side::Value, around)).transpose()?;
        }
        Ok(self.original.clone().unwrap_or_default())
    }

    fn key(&self) -> Result<Val, Outcome> {
        let key = self.record.key.as_deref();
        match Encoded::of(Side::Key, key, self.shape.key_format, self.around.headers) {
            None => Ok(Val::Null),
            Some(key) if key.format == ValueFormat::Text => Ok(readable(key.bytes.to_vec())),
            Some(key) => self.read(key)?.tree(Side::Key, self.around),
        }
    }
}

fn base64(bytes: Option<&[u8]>) -> Val {
    bytes.map_or(Val::Null, |bytes| Val::utf8_str(BASE64_STANDARD.encode(bytes)))
}

/// The text, or base64 if it is not UTF-8.
fn readable(bytes: Vec<u8>) -> Val {
    let text = String::from_utf8(bytes);
    Val::utf8_str(text.unwrap_or_else(|error| BASE64_STANDARD.encode(error.as_bytes())))
}

pub(super) fn failed(expression: &Expression, cause: &str) -> Outcome {
    Outcome::poison(format!("{} failed: {cause}", expression.label()))
}

pub(super) fn unfit(expression: &Expression, why: json::Unfit) -> Outcome {
    failed(expression, &format!("its result {why}"))
}
