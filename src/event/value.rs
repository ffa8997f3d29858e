//! Reads a record's value or key in its format.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jaq_json::Val;
use serde_json::value::RawValue;

use super::jq::json;
use super::schema::framing::{Side, is_framed};
use crate::record::Header;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFormat {
    Json,
    Text,
    Base64,
    Registry,
    /// `Registry` where a record names a schema, else `Json` for a value and `Text` for a key.
    Auto,
}

/// The tree of a text up to this long takes a mebibyte at most.
const LIGHT_BYTES: usize = 24 << 10;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A key or a value that is there, with the format that applies to it, which is never `Auto`.
#[derive(Clone, Copy)]
pub struct Encoded<'a> {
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

pub enum Data<'a> {
    /// Checked and then copied. Unless an expression reads it, it is never built into a tree, so
    /// its depth costs no stack and has no limit.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

impl<'a> Data<'a> {
    /// For every format but `Registry`.
    pub fn read(Encoded { side, bytes, format }: Encoded<'a>) -> Result<Self, String> {
        let side = side.name();
        let unmarked = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        match format {
            ValueFormat::Base64 => Ok(Self::Text(BASE64_STANDARD.encode(bytes).into())),
            ValueFormat::Text => {
                str::from_utf8(unmarked).map(Cow::from).map(Self::Text).map_err(|error| {
                    let at = error.valid_up_to() + (bytes.len() - unmarked.len());
                    format!("the {side} is not UTF-8 (at byte {at}); {}", use_base64(side))
                })
            }
            _ => match check_json(side, unmarked) {
                Ok(json) => Ok(Self::Json(json.into())),
                Err(why) => Err(framing(side, bytes).unwrap_or(why)),
            },
        }
    }

    pub fn len(&self) -> usize {
        let (Self::Json(text) | Self::Text(text)) = self;
        text.len()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
            Self::Text(text) => json::write_string(text, out),
        }
    }

    /// `None` if it nests too deep.
    pub fn tree(&self, before_heavy_work: &dyn Fn()) -> Option<Val> {
        if self.len() > LIGHT_BYTES {
            before_heavy_work();
        }
        match self {
            Self::Text(text) => Some(Val::utf8_str(text.to_string())),
            Self::Json(text) => json::read(text),
        }
    }
}

fn check_json<'a>(side: &str, bytes: &'a [u8]) -> Result<&'a str, String> {
    let text = str::from_utf8(bytes)
        .map_err(|_| format!("the {side} is not JSON, nor any UTF-8 text; {}", use_base64(side)))?;
    // A syntax error gives a fixed phrase and a position, and quotes none of the input.
    serde_json::from_str(text).map(RawValue::get).map_err(|error| {
        format!("the {side} is not JSON ({error}); --{side}-format text reads it as a string")
    })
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
