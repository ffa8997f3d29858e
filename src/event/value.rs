//! Reads a record's value as an event's `data`.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::RawValue;

use super::ValueFormat;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const USE_BASE64: &str = "--value-format base64 delivers the bytes as they are";

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Data<'a> {
    /// Checked and then copied, never built into a tree: no number is rounded, and depth costs no
    /// stack, so the nesting limit for parsed values has nothing to guard here.
    Json(&'a RawValue),
    Text(Cow<'a, str>),
}

impl<'a> Data<'a> {
    /// `None` is a tombstone, and an error is the reason why the record is poison.
    pub(super) fn read(value: &'a [u8], format: ValueFormat) -> Result<Option<Self>, String> {
        let unmarked = value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value);
        let text = || {
            str::from_utf8(unmarked).map_err(|error| {
                let at = error.valid_up_to() + (value.len() - unmarked.len());
                format!("the value is not UTF-8 (at byte {at}); {USE_BASE64}")
            })
        };
        let json = || {
            let text = str::from_utf8(unmarked)
                .map_err(|_| format!("the value is not JSON, nor any UTF-8 text; {USE_BASE64}"))?;
            // A syntax error gives a fixed phrase and a position, and quotes none of the input.
            serde_json::from_str(text).map_err(|error| {
                format!(
                    "the value is not JSON ({error}); --value-format text delivers it as a string"
                )
            })
        };
        Ok(Some(match format {
            ValueFormat::Json if unmarked.is_empty() => return Ok(None),
            ValueFormat::Json => Self::Json(json().map_err(|why| framing(value).unwrap_or(why))?),
            ValueFormat::Text => Self::Text(text()?.into()),
            ValueFormat::Base64 => Self::Text(BASE64_STANDARD.encode(value).into()),
        }))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Json(json) => json.get().len(),
            Self::Text(text) => text.len(),
        }
    }
}

/// Names the schema registry whose header this value seems to start with.
fn framing(value: &[u8]) -> Option<String> {
    let registry = match value {
        // A zero, then a schema id of four bytes.
        [0, _, _, _, _, ..] => "Confluent's",
        // A version, a compression mark, then a schema id of sixteen bytes.
        [3, 0 | 5, rest @ ..] if rest.len() >= 16 => "AWS Glue's",
        _ => return None,
    };
    Some(format!(
        "the value is not JSON: it looks like Avro, Protobuf or JSON Schema data in a schema \
         registry's framing ({registry}); {USE_BASE64}"
    ))
}
