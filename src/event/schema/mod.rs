//! Decodes what a schema registry's serializers write into JSON text. Pure: fetching is elsewhere.

mod avro;
mod codec;
pub mod framing;
mod protobuf;

#[cfg(test)]
mod tests;

use serde_json::value::RawValue;

use crate::verdict::Failure;
use avro::Avro;
pub(super) use codec::needs_escapes;
pub use codec::{Kind, MAX_DEPTH, Source};
use codec::{MAX_NAME_BYTES, text, too_large};
pub use framing::Side;
use protobuf::Plan;

/// Why there is no schema for an id.
#[derive(Clone, Debug)]
pub enum Missing {
    /// The registry has no such id, or its schema can't be used.
    Unknown(String),
    /// Asking again may help.
    Unavailable(Failure),
}

#[derive(Debug)]
pub enum Schema {
    Avro(Avro),
    Protobuf(Plan),
    Json,
}

impl Schema {
    pub fn compile(source: &Source) -> Result<Self, String> {
        let schema = match source.kind {
            Kind::Avro => Avro::compile(source).map(Self::Avro),
            Kind::Protobuf => Plan::compile(source).map(Self::Protobuf),
            // The payload describes itself, and is not validated.
            Kind::Json => Ok(Self::Json),
        };
        schema.map_err(|why| {
            // The parsers quote what they refuse, which can be most of the schema.
            let why = &why[..why.floor_char_boundary(MAX_NAME_BYTES)];
            format!("the {:?} schema cannot be used: {why}", source.kind)
        })
    }

    /// What its user should know, though it decodes.
    pub fn warning(&self) -> Option<String> {
        match self {
            Self::Protobuf(plan) => plan.warning(),
            Self::Avro(_) | Self::Json => None,
        }
    }

    /// Gives JSON text of at most `max_bytes`, or a reason that holds none of the payload.
    pub fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, String> {
        let (format, decoded) = match self {
            Self::Avro(avro) => ("Avro", avro.decode(payload, max_bytes)),
            Self::Protobuf(plan) => ("Protobuf", protobuf::decode(plan, payload, max_bytes)),
            Self::Json => ("JSON", json(payload, max_bytes)),
        };
        decoded.map_err(|why| format!("the {format} data cannot be decoded: {why}"))
    }
}

fn json(payload: &[u8], max_bytes: usize) -> Result<String, String> {
    if payload.len() > max_bytes {
        return Err(too_large(max_bytes));
    }
    let text = text(payload)?;
    // A syntax error gives a fixed phrase and a position, and quotes none of the input.
    serde_json::from_str::<&RawValue>(text.strip_prefix('\u{FEFF}').unwrap_or(text))
        .map(|json| json.get().to_owned())
        .map_err(|error| error.to_string())
}
