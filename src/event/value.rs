//! Reads a record's value or key in its format.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::Val;
use serde_json::value::RawValue;

use super::jq::json;
use super::schema::Side;
use super::schema::framing::is_framed;
use super::{Decode, MAX_DEPTH, Outcome, Surroundings, ValueFormat};
use crate::record::Header;

/// The tree of a text up to this long takes a mebibyte at most.
const LIGHT_BYTES: usize = 24 << 10;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A key or a value that is there, with the format that applies to it, which is never `Auto`.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub side: Side,
    pub bytes: &'a [u8],
    pub format: ValueFormat,
}

impl<'a> Encoded<'a> {
    /// `None` for a null, and for no bytes in a format that has no such value.
    pub fn of(
        side: Side,
        bytes: Option<&'a [u8]>,
        format: ValueFormat,
        headers: &dyn Fn() -> Vec<Header>,
    ) -> Option<Self> {
        let bytes = bytes?;
        let format = match (format, side) {
            (ValueFormat::Auto, _) if is_framed(side, bytes, headers) => ValueFormat::Registry,
            (ValueFormat::Auto, Side::Value) => ValueFormat::Json,
            (ValueFormat::Auto, Side::Key) => ValueFormat::Text,
            _ => format,
        };
        let is_absent = match format {
            ValueFormat::Json => bytes.is_empty() || bytes == BYTE_ORDER_MARK,
            // A Protobuf message of defaults has no bytes, when a header names its schema.
            ValueFormat::Registry => bytes.is_empty() && !is_framed(side, bytes, headers),
            _ => false,
        };
        (!is_absent).then_some(Self { side, bytes, format })
    }
}

pub(super) enum Data<'a> {
    /// Checked and then copied. Unless an expression reads it, it is never built into a tree, so
    /// its depth costs no stack and has no limit.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

impl<'a> Data<'a> {
    /// The error is what becomes of the record instead.
    pub(super) fn read(
        Encoded { side, bytes, format }: Encoded<'a>,
        max_bytes: usize,
        decode: Decode,
    ) -> Result<Self, Outcome> {
        let (which, side) = (side, side.name());
        if bytes.len() > max_bytes {
            return Err(Outcome::poison(format!(
                "the {side} is {} bytes, over the {max_bytes} that duraton.maxRecordBytes \
                 (--max-record-bytes) allows",
                bytes.len(),
            )));
        }
        let unmarked = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let text = || {
            str::from_utf8(unmarked).map_err(|error| {
                let at = error.valid_up_to() + (bytes.len() - unmarked.len());
                format!("the {side} is not UTF-8 (at byte {at}); {}", use_base64(side))
            })
        };
        let json = || {
            let text = str::from_utf8(unmarked).map_err(|_| {
                format!("the {side} is not JSON, nor any UTF-8 text; {}", use_base64(side))
            })?;
            // A syntax error gives a fixed phrase and a position, and quotes none of the input.
            serde_json::from_str(text).map(RawValue::get).map_err(|error| {
                format!(
                    "the {side} is not JSON ({error}); --{side}-format text reads it as a string"
                )
            })
        };
        Ok(match format {
            ValueFormat::Json | ValueFormat::Auto => {
                let json = json().map_err(|why| framing(side, bytes).unwrap_or(why));
                Self::Json(json.map_err(Outcome::poison)?.into())
            }
            ValueFormat::Text => Self::Text(text().map_err(Outcome::poison)?.into()),
            ValueFormat::Base64 => Self::Text(BASE64_STANDARD.encode(bytes).into()),
            ValueFormat::Registry => match decode(which, bytes) {
                Ok(json) => Self::Json(json.into()),
                Err(Outcome::Poison(why)) => {
                    return Err(Outcome::poison(format!("the {side} can't be decoded: {why}")));
                }
                Err(outcome) => return Err(outcome),
            },
        })
    }

    pub(super) fn len(&self) -> usize {
        let (Self::Json(text) | Self::Text(text)) = self;
        text.len()
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
            Self::Text(text) => json::write_string(text, out),
        }
    }

    pub(super) fn tree(&self, side: Side, around: &Surroundings) -> Result<Val, Outcome> {
        if self.len() > LIGHT_BYTES {
            (around.before_heavy_work)();
        }
        match self {
            Self::Text(text) => Ok(Val::utf8_str(text.to_string())),
            Self::Json(text) => json::read(text).ok_or_else(|| {
                Outcome::poison(format!(
                    "the {} nests deeper than the {MAX_DEPTH} levels that an expression can read",
                    side.name()
                ))
            }),
        }
    }
}

fn use_base64(side: &str) -> String {
    format!("--{side}-format base64 takes the bytes as they are")
}

/// Names the schema registry whose header these bytes seem to start with.
fn framing(side: &str, bytes: &[u8]) -> Option<String> {
    let (registry, remedy) = match bytes {
        // A zero, then a schema id of four bytes.
        [0, _, _, _, _, ..] => {
            ("Confluent's", format!("--{side}-format registry decodes it, given --schema-registry"))
        }
        // A version, a compression mark, then a schema id of sixteen bytes.
        [3, 0 | 5, rest @ ..] if rest.len() >= 16 => ("AWS Glue's", use_base64(side)),
        _ => return None,
    };
    Some(format!(
        "the {side} is not JSON: it looks like Avro, Protobuf or JSON Schema data in a schema \
         registry's framing ({registry}); {remedy}"
    ))
}
